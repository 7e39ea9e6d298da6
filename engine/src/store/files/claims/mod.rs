//! Decides which files go. An item goes when a leaving session claims it and no survivor does: not in this database,
//! not in a sibling, not in the trash.

use std::collections::BTreeSet;

use bytesize::ByteSize;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use self::holders::{Holders, Leaver, Ledger};
use super::Doomed;
use super::listing::{Item, NamedRoot, inside_any};
use crate::error::Result;
use crate::layout::{FileRole, ID_KEY};
use crate::store::rows::Database;
use crate::store::survey::Survey;
use crate::syntax::short_duration;
use crate::warning::{Warning, counted};

mod gaps;
mod holders;

/// A key and one of its values.
pub(crate) type Claim = (String, String);

/// Claims of sessions that are gone, on files that could not go with them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Owed {
    pub(crate) claims: BTreeSet<Claim>,
    /// Roots that could not be searched, and that the database may no longer name.
    pub(crate) roots: BTreeSet<NamedRoot>,
}

/// How a session leaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Departure {
    /// The same for sessions that go together.
    pub(crate) family: usize,
    pub(crate) to_trash: bool,
}

/// Who is leaving, and who else has a say.
pub(crate) struct Situation<'a> {
    /// For each session of the survey.
    pub(crate) departures: &'a [Option<Departure>],
    /// What bundles in the trash still need; `None` if some of the trash cannot be read.
    pub(crate) in_trash: &'a Option<BTreeSet<Claim>>,
    pub(crate) owed: &'a Owed,
    /// Whether items that nobody claims may go.
    pub(crate) takes_unclaimed: bool,
    pub(crate) now: Timestamp,
}

/// An item that goes.
#[derive(Clone, Debug)]
pub(crate) struct Going {
    pub(crate) file: Doomed,
    pub(crate) role: FileRole,
    pub(crate) label: Option<String>,
    pub(crate) why: Why,
}

/// Why an item goes.
#[derive(Clone, Debug)]
pub(crate) enum Why {
    /// It is this session's alone, and goes with it.
    Owned(usize),
    /// Only sessions that have gone by the end of the run claim it. One of them may take it into its bundle.
    Shared { claims: Vec<Claim>, bundled_by: Option<usize> },
    /// Nobody claims it, and it is older than this.
    Unclaimed(String),
}

impl Why {
    /// The claims that stay owed for as long as the item has not gone.
    pub(crate) fn claims(&self) -> &[Claim] {
        match self {
            Self::Shared { claims, .. } => claims,
            Self::Owned(_) | Self::Unclaimed(_) => &[],
        }
    }
}

/// A trashed session's need for an item that stays where it is.
#[derive(Clone, Debug)]
pub(crate) struct LeftBehind {
    pub(crate) session: usize,
    pub(crate) claim: Claim,
    pub(crate) only_keeps: bool,
}

/// What becomes of a store's files.
#[derive(Debug, Default)]
pub(crate) struct FilePlan {
    pub(crate) going: Vec<Going>,
    pub(crate) left_behind: Vec<LeftBehind>,
    /// What is still owed once `going` has gone.
    pub(crate) owed: Owed,
    pub(crate) warnings: Vec<Warning>,
}

/// What becomes of one item.
enum Fate {
    Goes(Why),
    Stays,
    /// It stays only because free text names it.
    OnlyMentioned,
    /// It stays because its line needs a survivor, and there is none.
    NoSurvivor,
}

/// A value that an item bears, and who holds it.
struct Held<'a> {
    key: &'a str,
    value: &'a str,
    holders: &'a Holders,
}

impl Held<'_> {
    fn claim(&self) -> Claim {
        (self.key.to_owned(), self.value.to_owned())
    }
}

impl Situation<'_> {
    /// Decides the fate of each item of the survey, and weighs those that go.
    pub(crate) fn share_out(&self, survey: &mut Survey, primary: Option<&Database>) -> Result<FilePlan> {
        let mut plan = FilePlan::default();
        if !survey.is_complete {
            plan.owed = self.owed.clone();
            return Ok(plan);
        }
        let has_survivor = self.departures.iter().any(Option::is_none);
        let none_leaves = self.departures.iter().all(Option::is_none);
        if has_survivor && none_leaves && self.owed.claims.is_empty() && !self.takes_unclaimed {
            return Ok(plan);
        }
        let ledger = Ledger::take(self, survey, primary, &mut plan.warnings)?;

        let mut candidates = Vec::new();
        let mut only_mentioned = Vec::new();
        let mut without_survivor = BTreeSet::new();
        for (at, item) in survey.listing.items.iter().enumerate() {
            let values = item.values.iter();
            let held: Vec<_> = values.map(|(key, value)| Held { key, value, holders: ledger.of(key, value) }).collect();
            let lacks_survivor = item.line.needs_survivor && !has_survivor;
            match self.judge(item, &held, lacks_survivor, &mut plan) {
                Fate::Goes(why) => candidates.push((at, why)),
                Fate::OnlyMentioned => only_mentioned.push(at),
                Fate::NoSurvivor => {
                    without_survivor.insert(noun(item));
                }
                Fate::Stays => {}
            }
        }
        let mut weighed: Vec<_> = candidates.iter().map(|(at, _)| *at).chain(only_mentioned.iter().copied()).collect();
        weighed.sort_unstable();
        survey.weigh(weighed.into_iter())?;
        self.collect(survey, candidates, &mut plan);

        plan.warnings.extend(free_text_warning(survey, &only_mentioned));
        plan.warnings.extend(without_survivor.iter().map(|noun| no_survivor_warning(noun)));
        gaps::note(self, survey, &mut plan);
        Ok(plan)
    }

    /// Decides one item's fate. If it stays, notes in `plan` who will still want it.
    fn judge(&self, item: &Item, held: &[Held], lacks_survivor: bool, plan: &mut FilePlan) -> Fate {
        let may_go = !lacks_survivor && held.iter().all(|value| value.holders.is_released());
        if may_go && let Some(why) = self.reason_to_go(item, held) {
            return Fate::Goes(why);
        }
        for (value, leaver) in leavers(held).filter(|(_, leaver)| leaver.departure.to_trash) {
            let Leaver { session, only_keeps, .. } = leaver;
            plan.left_behind.push(LeftBehind { session, claim: value.claim(), only_keeps });
        }
        if held.iter().any(|value| value.holders.claimed) {
            return Fate::Stays;
        }
        if held.iter().any(|value| value.holders.mentioned) {
            return Fate::OnlyMentioned;
        }
        let claims = self.claims_on(held);
        // A database with no session at all may well be the wrong one.
        let is_wanted = !claims.is_empty() || self.departures.is_empty();
        plan.owed.claims.extend(claims);
        if is_wanted && lacks_survivor { Fate::NoSurvivor } else { Fate::Stays }
    }

    /// Why an item that nothing staying holds should go, if it should.
    fn reason_to_go(&self, item: &Item, held: &[Held]) -> Option<Why> {
        let leaving = || leavers(held).map(|(_, leaver)| leaver);
        let trashed = || leaving().filter(|leaver| leaver.departure.to_trash);
        let is_named_by_id = leavers(held).all(|(value, leaver)| value.key == ID_KEY && !leaver.only_keeps);
        if is_named_by_id && let Some(first) = first_of_one_family(leaving()) {
            return Some(Why::Owned(trashed().next().map_or(first, |leaver| leaver.session)));
        }
        // Only one bundle can take it, so it stays for as long as several families in the trash need it.
        let bundled_by = match trashed().next() {
            Some(_) => Some(first_of_one_family(trashed())?),
            None => None,
        };
        let claims = self.claims_on(held);
        if !claims.is_empty() {
            return Some(Why::Shared { claims, bundled_by });
        }
        let age = item.line.unclaimed?;
        let is_orphan = item.is_file() && leaving().next().is_none();
        (is_orphan && self.takes_unclaimed).then(|| Why::Unclaimed(short_duration(age)))
    }

    /// The claims of sessions that leave now, or left in an earlier run.
    fn claims_on(&self, held: &[Held]) -> Vec<Claim> {
        let owed = &self.owed.claims;
        let is_claimed = |value: &&Held| {
            value.holders.leaving.iter().any(|leaver| !leaver.only_keeps)
                || (!owed.is_empty() && owed.contains(&value.claim()))
        };
        held.iter().filter(is_claimed).map(Held::claim).collect()
    }

    /// Puts the weighed `candidates` into the plan, but for young orphans and what goes with its folder anyway.
    fn collect(&self, survey: &Survey, candidates: Vec<(usize, Why)>, plan: &mut FilePlan) {
        let items = &survey.listing.items;
        let chosen: Vec<_> = candidates.iter().map(|(at, _)| &items[*at]).collect();
        let is_inside_another = inside_any(chosen.into_iter());
        for (at, why) in candidates {
            let item = &items[at];
            let Some(extent) = survey.extents[at] else {
                plan.owed.claims.extend(item.values.iter().map(|(key, value)| ((*key).to_owned(), value.to_string())));
                continue;
            };
            let age = extent.newest.map(|newest| self.now.duration_since(newest));
            let is_young = matches!(why, Why::Unclaimed(_)) && age <= item.line.unclaimed;
            if !is_young && !is_inside_another(item) {
                let file = survey.listing.doomed(item, extent);
                plan.going.push(Going { file, role: item.line.role, label: item.line.label.clone(), why });
            }
        }
    }
}

/// Each leaving session that holds one of these values, with the value.
fn leavers<'a>(held: &'a [Held<'a>]) -> impl Iterator<Item = (&'a Held<'a>, Leaver)> {
    held.iter().flat_map(|value| value.holders.leaving.iter().map(move |leaver| (value, *leaver)))
}

/// The first of these sessions, if there is one and they all leave together.
fn first_of_one_family(mut leavers: impl Iterator<Item = Leaver>) -> Option<usize> {
    let first = leavers.next()?;
    leavers.all(|other| other.departure.family == first.departure.family).then_some(first.session)
}

fn noun(item: &Item) -> String {
    item.line.label.as_deref().unwrap_or("file").replace('_', " ")
}

fn no_survivor_warning(noun: &str) -> Warning {
    let message = format!(
        "no session stays in this database, so each {noun} stays too: check that it is the database the agent uses. \
         A later run reclaims them once it has a session"
    );
    Warning::new("no-survivor", message)
}

fn free_text_warning(survey: &Survey, items: &[usize]) -> Option<Warning> {
    let noun = noun(&survey.listing.items[*items.first()?]);
    // One object can have several files.
    let count = items.iter().map(|at| &survey.listing.items[*at].values).collect::<BTreeSet<_>>().len();
    let bytes = ByteSize(items.iter().filter_map(|at| survey.extents[*at]).map(|extent| extent.bytes).sum());
    let (verb, object) = if count == 1 { ("stays", "it") } else { ("stay", "them") };
    let message = format!(
        "{} ({bytes}) {verb} only because free text in a session that stays names {object}",
        counted(count, &noun)
    );
    Some(Warning::new("held-by-free-text", message))
}
