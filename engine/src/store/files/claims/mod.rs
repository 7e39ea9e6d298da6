//! Decides which files go. An item goes when a leaving session claims it and no survivor does: not in this database,
//! not in a sibling, not in the trash.

use std::collections::BTreeSet;
use std::path::PathBuf;

use bytesize::ByteSize;
use foldhash::{HashMap, HashSet};
use index_vec::IndexVec;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use self::claimants::{ClaimIndex, Claimants, LeavingClaimant};
use super::FileToRemove;
use super::listing::{Item, ItemIdx, NamedRoot, inside_any};
use crate::error::Result;
use crate::layout::{FileRole, ID_KEY};
use crate::session::SessionIdx;
use crate::sqlite::Database;
use crate::store::Store;
use crate::store::survey::Survey;
use crate::syntax::short_duration;
use crate::warning::{Warning, WarningCode, and_more, counted};

mod claimants;
mod gaps;
mod needed;
mod unneeded;

pub(crate) use needed::needed_by;
pub(crate) use unneeded::{last_holders, unneeded};

/// A key and one of its values.
pub(crate) type Claim = (String, String);

/// Claims of sessions that are gone, on files that could not go with them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PendingClaims {
    pub(crate) claims: BTreeSet<Claim>,
    /// Roots that could not be searched, and that the database may no longer name.
    pub(crate) roots: BTreeSet<NamedRoot>,
}

/// How a session leaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Departure {
    /// The same for sessions that go together.
    pub(crate) family: SessionIdx,
    pub(crate) to_trash: bool,
}

/// For each session, how it leaves, if it does.
pub(crate) type Departures = IndexVec<SessionIdx, Option<Departure>>;

/// Inputs to file planning: the sessions to remove, and all others that may claim the same files.
pub(crate) struct FilePlanner<'a> {
    /// For each session of the survey.
    pub(crate) departures: &'a Departures,
    /// What bundles in the trash still need; `None` if some of the trash cannot be read.
    pub(crate) in_trash: &'a Option<BTreeSet<Claim>>,
    pub(crate) pending: &'a PendingClaims,
    /// Whether items that nobody claims may go.
    pub(crate) takes_unclaimed: bool,
    pub(crate) now: Timestamp,
}

index_vec::define_index_type! {
    /// A file's place in a [`FilePlan`].
    pub(crate) struct FileIdx = u32;
}

/// An item that goes.
#[derive(Clone, Debug)]
pub(crate) struct PlannedFile {
    pub(crate) file: FileToRemove,
    pub(crate) role: FileRole,
    pub(crate) label: Option<String>,
    pub(crate) why: RemovalReason,
}

/// Why an item goes.
#[derive(Clone, Debug)]
pub(crate) enum RemovalReason {
    /// It is this session's alone, and goes with it.
    Owned(SessionIdx),
    /// Only sessions that have gone by the end of the run claim it. One of them may take it into its bundle.
    /// It counts towards the size of `owner`.
    Shared { claims: Vec<Claim>, bundled_by: Option<SessionIdx>, owner: Option<SessionIdx> },
    /// Nobody claims it, and it is older than this.
    Unclaimed(String),
}

impl RemovalReason {
    /// The leaving session towards whose size the item counts.
    pub(crate) fn owner(&self) -> Option<SessionIdx> {
        match self {
            Self::Owned(session) => Some(*session),
            Self::Shared { owner, .. } => *owner,
            Self::Unclaimed(_) => None,
        }
    }

    /// The claims that stay pending for as long as the item has not gone.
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
    pub(crate) session: SessionIdx,
    pub(crate) claim: Claim,
    pub(crate) only_keeps: bool,
}

/// What becomes of a store's files.
#[derive(Debug, Default)]
pub(crate) struct FilePlan {
    pub(crate) planned: IndexVec<FileIdx, PlannedFile>,
    pub(crate) left_behind: Vec<LeftBehind>,
    /// Deleted sessions' files in the data directory that go with a folder around them, and not into its bundle.
    pub(crate) unbundled: BTreeSet<PathBuf>,
    /// The claims that are still pending once `planned` has gone.
    pub(crate) pending: PendingClaims,
    pub(crate) warnings: Vec<Warning>,
}

/// What becomes of one item.
enum ItemFate {
    Goes(RemovalReason),
    Stays,
    /// It stays only because free text names it.
    OnlyMentioned,
    /// It stays because its line needs a survivor and there is none, or because another home of the agent needs it.
    Waits,
}

/// A value that an item bears, and who holds it.
struct ClaimedValue<'a> {
    key: &'a str,
    value: &'a str,
    claimants: &'a Claimants,
}

impl ClaimedValue<'_> {
    fn claim(&self) -> Claim {
        (self.key.to_owned(), self.value.to_owned())
    }
}

impl Item<'_> {
    pub(crate) fn claims(&self) -> impl Iterator<Item = Claim> {
        self.values.iter().map(|(key, value)| ((*key).to_owned(), value.to_string()))
    }
}

impl FilePlanner<'_> {
    /// Decides the fate of each item of the survey, and weighs those that go.
    pub(crate) fn plan(&self, survey: &mut Survey, primary: Option<&Database>) -> Result<FilePlan> {
        let mut plan = FilePlan::default();
        if !survey.is_complete {
            plan.pending = self.pending.clone();
            return Ok(plan);
        }
        let has_survivor = self.departures.iter().any(Option::is_none);
        let none_leaves = self.departures.iter().all(Option::is_none);
        if has_survivor && none_leaves && self.pending.claims.is_empty() && !self.takes_unclaimed {
            return Ok(plan);
        }
        let values = survey.listing.items.iter().flat_map(|item| &item.values);
        let index = ClaimIndex::take(self, values, survey, primary, &mut plan.warnings)?;

        let mut candidates = Vec::new();
        let mut only_mentioned = Vec::new();
        let mut without_survivor = BTreeSet::new();
        let mut wanted = Vec::new();
        for (at, item) in survey.listing.items.iter_enumerated() {
            let claimed: Vec<_> = index.values_of(item).collect();
            let lacks_survivor = item.line.needs_survivor && !has_survivor;
            let is_needed_elsewhere =
                self.is_needed_elsewhere(item, &claimed, survey.store, primary, &mut plan.warnings);
            let fate = self.judge(item, &claimed, lacks_survivor || is_needed_elsewhere, &mut plan);
            let is_wanted = |value: &ClaimedValue| {
                !value.claimants.is_released() || value.claimants.leaving.iter().any(|it| it.departure.to_trash)
            };
            if is_needed_elsewhere || claimed.iter().any(is_wanted) {
                wanted.push((at, if let ItemFate::Goes(why) = &fate { self.family_of(why) } else { None }));
            }
            match fate {
                ItemFate::Goes(why) => candidates.push((at, why)),
                ItemFate::OnlyMentioned => only_mentioned.push(at),
                ItemFate::Waits => without_survivor.extend(lacks_survivor.then(|| noun(item))),
                ItemFate::Stays => {}
            }
        }
        for (claim, leaver) in index.unlisted_needs().filter(|(_, leaver)| leaver.departure.to_trash) {
            // Only a file that a later run can find here goes when the bundle does.
            let only_keeps = leaver.only_keeps || survey.listing.unread().is_none();
            plan.left_behind.push(LeftBehind { session: leaver.session, claim, only_keeps });
        }
        self.hold_back_folders(survey, &mut candidates, &wanted, &mut plan);
        let mut weighed: Vec<_> = candidates.iter().map(|(at, _)| *at).chain(only_mentioned.iter().copied()).collect();
        weighed.sort_unstable();
        survey.weigh(weighed.into_iter())?;
        self.collect(survey, candidates, &mut plan);

        plan.warnings.extend(free_text_warning(survey, &only_mentioned));
        plan.warnings.extend(without_survivor.iter().map(|noun| no_survivor_warning(noun)));
        gaps::note(self, survey, &mut plan);
        Ok(plan)
    }

    /// Whether another home of the agent has, or may have, a session that needs an item which could go.
    fn is_needed_elsewhere(
        &self,
        item: &Item,
        claimed: &[ClaimedValue],
        store: &Store,
        primary: Option<&Database>,
        warnings: &mut Vec<Warning>,
    ) -> bool {
        let is_shared = item.place.is_outside(&store.data) || (store.lends_root && item.line.root.is_some());
        if !is_shared || !claimed.iter().all(|value| value.claimants.is_released()) {
            return false;
        }
        match store.is_held_elsewhere(&item.values, primary, self.now) {
            Ok(is_held) => is_held,
            Err(error) => {
                let warning = Warning::new(
                    WarningCode::SiblingUnreadable,
                    format!("{error}, so the files that it may share stay"),
                );
                warnings.extend((!warnings.contains(&warning)).then_some(warning));
                true
            }
        }
    }

    fn family_of(&self, why: &RemovalReason) -> Option<SessionIdx> {
        Some(self.departures[why.owner()?]?.family)
    }

    /// Leaves for a later run each folder with a file that is spared, or `wanted` by others than the family that takes
    /// the folder. Each wanted file has the family that it goes with, if it goes. A transcript cannot wait, since it is
    /// the session.
    fn hold_back_folders(
        &self,
        survey: &Survey,
        candidates: &mut Vec<(ItemIdx, RemovalReason)>,
        wanted: &[(ItemIdx, Option<SessionIdx>)],
        plan: &mut FilePlan,
    ) {
        let items = &survey.listing.items;
        let can_wait = |at: ItemIdx| !items[at].is_file() && items[at].line.role != FileRole::Transcript;
        let folders = candidates.iter().filter(|(at, _)| can_wait(*at));
        let folders: HashMap<_, _> =
            folders.map(|(at, why)| (items[*at].place.key(), (*at, self.family_of(why)))).collect();
        if folders.is_empty() {
            return;
        }
        let mut waiting: HashSet<_> =
            folders.values().map(|it| it.0).filter(|at| survey.has_spared(&items[*at])).collect();
        for (inner, family) in wanted {
            let around = items[*inner].place.keys_of_folders().filter_map(|key| folders.get(&key));
            waiting.extend(around.filter(|(_, own)| family.is_none() || own != family).map(|(at, _)| *at));
        }
        let held_back: Vec<_> = candidates.extract_if(.., |(at, _)| waiting.contains(at)).collect();
        for (at, why) in &held_back {
            let trashed = why.owner().filter(|owner| self.departures[*owner].is_some_and(|it| it.to_trash));
            for claim in items[*at].claims() {
                plan.left_behind.extend(trashed.map(|session| LeftBehind {
                    session,
                    claim: claim.clone(),
                    only_keeps: false,
                }));
                plan.pending.claims.insert(claim);
            }
        }
        plan.warnings.extend(held_back.first().map(|(at, _)| {
            let first =
                format!("`{}`{}", items[*at].place.absolute(&survey.store.data).display(), and_more(held_back.len()));
            let message =
                format!("{first} stays whole, since a file in it is spared or belongs to another conversation");
            Warning::new(WarningCode::Deferred, message)
        }));
    }

    /// Decides one item's fate. If it stays, notes in `plan` who will still want it.
    fn judge(&self, item: &Item, claimed: &[ClaimedValue], must_wait: bool, plan: &mut FilePlan) -> ItemFate {
        let may_go = !must_wait && claimed.iter().all(|value| value.claimants.is_released());
        if may_go && let Some(why) = self.reason_to_go(item, claimed) {
            return ItemFate::Goes(why);
        }
        for (value, leaver) in leavers(claimed).filter(|(_, leaver)| leaver.departure.to_trash) {
            let LeavingClaimant { session, only_keeps, .. } = leaver;
            plan.left_behind.push(LeftBehind { session, claim: value.claim(), only_keeps });
        }
        if claimed.iter().any(|value| value.claimants.claimed) {
            return ItemFate::Stays;
        }
        if claimed.iter().any(|value| value.claimants.mentioned) {
            return ItemFate::OnlyMentioned;
        }
        let claims = self.claims_on(claimed);
        // A database with no session at all may well be the wrong one.
        let is_wanted = !claims.is_empty() || self.departures.is_empty();
        plan.pending.claims.extend(claims);
        if is_wanted && must_wait { ItemFate::Waits } else { ItemFate::Stays }
    }

    /// Why an item that nothing staying holds should go, if it should.
    fn reason_to_go(&self, item: &Item, claimed: &[ClaimedValue]) -> Option<RemovalReason> {
        let leaving = || leavers(claimed).map(|(_, leaver)| leaver);
        let trashed = || leaving().filter(|leaver| leaver.departure.to_trash);
        let is_named_by_id = leavers(claimed).all(|(value, leaver)| value.key == ID_KEY && !leaver.only_keeps);
        if is_named_by_id && let Some(first) = first_of_one_family(leaving()) {
            return Some(RemovalReason::Owned(trashed().next().map_or(first, |leaver| leaver.session)));
        }
        // Only one bundle can take it, so it stays for as long as several families in the trash need it.
        let bundled_by = match trashed().next() {
            Some(_) => Some(first_of_one_family(trashed())?),
            None => None,
        };
        let claims = self.claims_on(claimed);
        if !claims.is_empty() {
            let holder = leaving().find(|leaver| !leaver.only_keeps && !item.line.needs_survivor);
            let owner = bundled_by.or(holder.map(|leaver| leaver.session));
            return Some(RemovalReason::Shared { claims, bundled_by, owner });
        }
        let age = item.line.unclaimed?;
        let is_orphan = item.is_file() && leaving().next().is_none();
        (is_orphan && self.takes_unclaimed).then(|| RemovalReason::Unclaimed(short_duration(age)))
    }

    /// The claims of sessions that leave now, or left in an earlier run.
    fn claims_on(&self, claimed: &[ClaimedValue]) -> Vec<Claim> {
        let pending = &self.pending.claims;
        let is_claimed = |value: &&ClaimedValue| {
            value.claimants.leaving.iter().any(|leaver| !leaver.only_keeps)
                || (!pending.is_empty() && pending.contains(&value.claim()))
        };
        claimed.iter().filter(is_claimed).map(ClaimedValue::claim).collect()
    }

    /// Puts the weighed `candidates` into the plan, but for young orphans and what goes with its folder anyway.
    fn collect(&self, survey: &Survey, candidates: Vec<(ItemIdx, RemovalReason)>, plan: &mut FilePlan) {
        let items = &survey.listing.items;
        let chosen: Vec<_> = candidates.iter().map(|(at, _)| &items[*at]).collect();
        let is_inside_another = inside_any(chosen.into_iter());
        for (at, why) in candidates {
            let item = &items[at];
            let Some(extent) = survey.extents[at] else {
                plan.pending.claims.extend(item.claims());
                continue;
            };
            let age = extent.newest.map(|newest| self.now.duration_since(newest));
            let is_young = matches!(why, RemovalReason::Unclaimed(_)) && age <= item.line.unclaimed;
            if is_inside_another(item) {
                let is_deleted = why.owner().and_then(|owner| self.departures[owner]).is_some_and(|it| !it.to_trash);
                plan.unbundled.extend((is_deleted && item.place.root.is_none()).then(|| item.place.path.0.clone()));
            } else if !is_young {
                let file = survey.listing.to_remove(item, extent);
                plan.planned.push(PlannedFile { file, role: item.line.role, label: item.line.label.clone(), why });
            }
        }
    }
}

/// Each leaving session that holds one of these values, with the value.
fn leavers<'a>(claimed: &'a [ClaimedValue<'a>]) -> impl Iterator<Item = (&'a ClaimedValue<'a>, LeavingClaimant)> {
    claimed.iter().flat_map(|value| value.claimants.leaving.iter().map(move |leaver| (value, *leaver)))
}

/// The first of these sessions, if there is one and they all leave together.
fn first_of_one_family(mut leavers: impl Iterator<Item = LeavingClaimant>) -> Option<SessionIdx> {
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
    Warning::new(WarningCode::NoSurvivor, message)
}

fn free_text_warning(survey: &Survey, items: &[ItemIdx]) -> Option<Warning> {
    let noun = noun(&survey.listing.items[*items.first()?]);
    // One object can have several files.
    let count = items.iter().map(|at| &survey.listing.items[*at].values).collect::<BTreeSet<_>>().len();
    let bytes = ByteSize(items.iter().filter_map(|at| survey.extents[*at]).map(|extent| extent.bytes).sum());
    let (verb, object) = if count == 1 { ("stays", "it") } else { ("stay", "them") };
    let message = format!(
        "{} ({bytes}) {verb} only because free text in a session that stays names {object}",
        counted(count, &noun)
    );
    Some(Warning::new(WarningCode::HeldByFreeText, message))
}
