//! Decides which files go. An item goes when a leaving session claims it and no survivor does: not in this database,
//! not in a sibling, not in the trash.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::Path;

use bytesize::ByteSize;
use foldhash::HashMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Doomed;
use super::listing::{Gap, Item, NamedRoot, inside_any};
use crate::error::Result;
use crate::layout::{FileRole, ID_KEY};
use crate::store::rows::{Access, Database};
use crate::store::sqlite::{self, quoted};
use crate::store::survey::Survey;
use crate::syntax::short_duration;
use crate::warning::{Warning, counted};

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

#[derive(Clone, Debug)]
pub(crate) enum Why {
    /// It is this session's alone, and goes with it.
    Owned(usize),
    /// Only sessions that have gone by the end of the run claim it. One of them may take it into its bundle.
    Shared { claims: Vec<Claim>, bundled_by: Option<usize> },
    /// Nobody claims it, and it is older than this.
    Unclaimed(String),
}

/// A trashed session's need for an item that stays where it is.
#[derive(Clone, Debug)]
pub(crate) struct LeftBehind {
    pub(crate) session: usize,
    pub(crate) claim: Claim,
    pub(crate) only_keeps: bool,
}

#[derive(Debug, Default)]
pub(crate) struct FilePlan {
    pub(crate) going: Vec<Going>,
    pub(crate) left_behind: Vec<LeftBehind>,
    /// What is still owed once `going` has gone.
    pub(crate) owed: Owed,
    pub(crate) warnings: Vec<Warning>,
}

/// Who holds one value of a key.
#[derive(Clone, Debug, Default)]
struct Holders {
    /// Sessions that leave, each with whether it only keeps.
    leaving: Vec<(usize, bool)>,
    /// A session that stays claims it for certain.
    claimed: bool,
    /// A session that stays mentions it in free text.
    mentioned: bool,
    /// Something else needs it: a line that only keeps, a sibling database or the trash.
    kept: bool,
}

type HoldersByValue<'a> = HashMap<&'a str, HashMap<Box<str>, Holders>>;

impl Situation<'_> {
    pub(crate) fn share_out(&self, survey: &mut Survey, primary: Option<&Database>) -> Result<FilePlan> {
        if !survey.is_complete {
            return Ok(FilePlan { owed: self.owed.clone(), ..FilePlan::default() });
        }
        let mut plan = FilePlan::default();
        let (has_survivor, none_leaves) =
            (self.departures.iter().any(Option::is_none), self.departures.iter().all(Option::is_none));
        if has_survivor && none_leaves && self.owed.claims.is_empty() && !self.takes_unclaimed {
            return Ok(plan);
        }
        let mut holders = self.holders(survey, primary)?;
        let siblings = if holders.is_empty() { Vec::new() } else { survey.store.siblings()? };
        for sibling in &siblings {
            if let Err(error) = note_sibling(survey, sibling, self.now, &mut holders) {
                let message =
                    format!("`{}` cannot be read, so the files that it may share stay: {error}", sibling.display());
                plan.warnings.push(Warning::new("sibling-unreadable", message));
                holders.values_mut().flat_map(HashMap::values_mut).for_each(|holders| holders.kept = true);
            }
        }

        let (mut candidates, mut only_mentioned, mut without_survivor) = (Vec::new(), Vec::new(), BTreeSet::new());
        for (at, item) in survey.listing.items.iter().enumerate() {
            let held: Vec<_> =
                item.values.iter().map(|(key, value)| ((*key, &**value), &holders[key][value])).collect();
            match self.judge(item, &held, has_survivor, &mut plan) {
                Outcome::Goes(why) => candidates.push((at, why)),
                Outcome::OnlyMentioned => only_mentioned.push(at),
                Outcome::NoSurvivor => drop(without_survivor.insert(noun(item))),
                Outcome::Stays => {}
            }
        }
        let mut weighed: Vec<_> = candidates.iter().map(|(at, _)| *at).chain(only_mentioned.iter().copied()).collect();
        weighed.sort_unstable();
        survey.weigh(weighed.into_iter())?;
        self.collect(survey, candidates, &mut plan);

        plan.warnings.extend(free_text_warning(survey, &only_mentioned));
        plan.warnings.extend(without_survivor.into_iter().map(|noun| {
            let message = format!(
                "no session stays in this database, so each {noun} stays too: check that it is the database the agent \
                 uses. A later run reclaims them once it has a session"
            );
            Warning::new("no-survivor", message)
        }));
        self.note_gaps(survey, &mut plan);
        Ok(plan)
    }

    /// The holders, in this store and in the trash, of each value that an item bears.
    fn holders<'a>(&self, survey: &Survey<'a>, primary: Option<&Database>) -> Result<HoldersByValue<'a>> {
        let mut holders = HoldersByValue::default();
        for (key, value) in survey.listing.items.iter().flat_map(|item| &item.values) {
            holders.entry(key).or_default().entry(value.clone()).or_default();
        }
        let note = |holders: &mut Holders, session: Option<usize>, only_keeps: bool, in_free_text: bool| match session
            .filter(|session| self.departures[*session].is_some())
        {
            Some(session) if holders.leaving.last() == Some(&(session, only_keeps)) => {}
            Some(session) => holders.leaving.push((session, only_keeps)),
            None if only_keeps => holders.kept = true,
            None if in_free_text => holders.mentioned = true,
            None => holders.claimed = true,
        };
        for (id, holders) in holders.get_mut(ID_KEY).into_iter().flatten() {
            survey.named(id).for_each(|session| note(holders, Some(session), false, false));
        }
        if let Some(primary) = primary {
            each_holding(primary, &mut holders, |holders, session, only_keeps, in_free_text| {
                note(holders, survey.position(session), only_keeps, in_free_text);
            })?;
        }
        for (_, values) in holders.iter_mut().filter(|(key, _)| self.in_trash.is_none() && **key != ID_KEY) {
            values.values_mut().for_each(|holders| holders.kept = true);
        }
        for (key, value) in self.in_trash.iter().flatten() {
            if let Some(holders) = holders.get_mut(&**key).and_then(|values| values.get_mut(&**value)) {
                holders.kept = true;
            }
        }
        Ok(holders)
    }

    fn judge(
        &self,
        item: &Item,
        held: &[((&str, &str), &Holders)],
        has_survivor: bool,
        plan: &mut FilePlan,
    ) -> Outcome {
        let claim = |(key, value): (&str, &str)| (key.to_owned(), value.to_owned());
        let any = |test: fn(&Holders) -> bool| held.iter().any(|(_, holders)| test(holders));
        let leaving = || {
            held.iter().flat_map(|(value, holders)| {
                holders.leaving.iter().map(move |(session, only_keeps)| (*value, *session, *only_keeps))
            })
        };
        let is_trashed = |session: usize| self.departures[session].is_some_and(|departure| departure.to_trash);
        let one_family = |sessions: &mut dyn Iterator<Item = usize>| {
            let first = sessions.next()?;
            let family = |session: usize| self.departures[session].map(|departure| departure.family);
            sessions.map(family).all(|other| other == family(first)).then_some(first)
        };
        let is_held = any(|holders| holders.claimed || holders.mentioned || holders.kept);
        let lacks_survivor = item.line.needs_survivor && !has_survivor;
        if !is_held
            && !lacks_survivor
            && leaving().all(|((key, _), _, only_keeps)| key == ID_KEY && !only_keeps)
            && let Some(first) = one_family(&mut leaving().map(|(_, session, _)| session))
        {
            return Outcome::Goes(Why::Owned(
                leaving().map(|(_, session, _)| session).find(|session| is_trashed(*session)).unwrap_or(first),
            ));
        }

        let is_claimed = |(value, holders): &&((&str, &str), &Holders)| {
            holders.leaving.iter().any(|(_, only_keeps)| !only_keeps)
                || (!self.owed.claims.is_empty() && self.owed.claims.contains(&claim(*value)))
        };
        let claims: Vec<_> = held.iter().filter(is_claimed).map(|(value, _)| claim(*value)).collect();
        let trashed = || leaving().filter(|(_, session, _)| is_trashed(*session));
        let bundled_by = one_family(&mut trashed().map(|(_, session, _)| session));
        let is_free = !is_held && !lacks_survivor && (bundled_by.is_some() || trashed().next().is_none());
        if is_free && !claims.is_empty() {
            return Outcome::Goes(Why::Shared { claims, bundled_by });
        }
        if let Some(age) = item
            .line
            .unclaimed
            .filter(|_| is_free && self.takes_unclaimed && item.is_file && leaving().next().is_none())
        {
            return Outcome::Goes(Why::Unclaimed(short_duration(age)));
        }

        plan.left_behind.extend(trashed().map(|(value, session, only_keeps)| LeftBehind {
            session,
            claim: claim(value),
            only_keeps,
        }));
        if any(|holders| holders.claimed) {
            Outcome::Stays
        } else if any(|holders| holders.mentioned) {
            Outcome::OnlyMentioned
        } else {
            // A database with no session at all may well be the wrong one.
            let is_wanted = !claims.is_empty() || self.departures.is_empty();
            plan.owed.claims.extend(claims);
            if is_wanted && lacks_survivor { Outcome::NoSurvivor } else { Outcome::Stays }
        }
    }

    fn collect(&self, survey: &Survey, candidates: Vec<(usize, Why)>, plan: &mut FilePlan) {
        let items = &survey.listing.items;
        let is_inside_another =
            inside_any(candidates.iter().map(|(at, _)| &items[*at]).collect::<Vec<_>>().into_iter());
        for (at, why) in candidates {
            let item = &items[at];
            let Some(extent) = survey.extents[at] else {
                plan.owed.claims.extend(item.values.iter().map(|(key, value)| ((*key).to_owned(), value.to_string())));
                continue;
            };
            let age = extent.newest.map(|newest| self.now.duration_since(newest));
            let is_young = matches!(why, Why::Unclaimed(_)) && age <= item.line.unclaimed;
            if !is_young && !is_inside_another(item) {
                let (role, label) = (item.line.role, item.line.label.clone());
                plan.going.push(Going { file: item.doomed(extent), role, label, why });
            }
        }
    }

    /// Remembers the leaving sessions for each folder that could not be searched.
    fn note_gaps(&self, survey: &Survey, plan: &mut FilePlan) {
        let leaving: Vec<_> = (0..survey.inventory.sessions.len())
            .filter(|at| self.departures[*at].is_some() && !survey.listing.gaps.is_empty())
            .collect();
        let mut by_project: Vec<_> = leaving
            .iter()
            .filter_map(|at| Some((Path::new(&**survey.inventory.sessions[*at].project.known()?), *at)))
            .collect();
        by_project.sort_unstable();
        let (mut absent, mut owing, mut keeps_older) = (Vec::new(), BTreeSet::new(), false);
        for Gap { root, error } in &survey.listing.gaps {
            let was_owed = root.as_ref().is_none_or(|root| self.owed.roots.contains(root));
            keeps_older |= was_owed;
            let concerned = match root.as_ref().filter(|_| error.is_io(ErrorKind::NotFound)) {
                // Checkouts get deleted all the time. Only sessions that worked in one can have left files there.
                Some(NamedRoot { path, .. }) => {
                    let inside = &by_project[by_project.partition_point(|(project, _)| *project < &*path.0)..];
                    let inside: Vec<_> = inside
                        .iter()
                        .take_while(|(project, _)| project.starts_with(&path.0))
                        .map(|(_, at)| *at)
                        .collect();
                    absent.extend(inside.first().map(|_| format!("`{}`", path.0.display())));
                    inside
                }
                None => {
                    plan.warnings.push(Warning::new(
                        "root-unreadable",
                        format!("{error}; it is skipped, and tried again by the next run"),
                    ));
                    leaving.clone()
                }
            };
            plan.owed.roots.extend(root.clone().filter(|_| was_owed || !concerned.is_empty()));
            owing.extend(concerned);
        }
        for at in owing {
            let ids = [&*survey.inventory.sessions[at].id].into_iter().chain(survey.aliases_of(at));
            plan.owed.claims.extend(ids.map(|id| (ID_KEY.to_owned(), id.to_owned())));
        }
        if keeps_older {
            plan.owed.claims.extend(self.owed.claims.iter().cloned());
        }
        if !absent.is_empty() {
            let more =
                if absent.len() > 3 { format!(" and {} more", absent.split_off(3).len()) } else { String::new() };
            let message = format!(
                "not there now: {}{more}; what leaving sessions left there goes if it comes back",
                absent.join(", ")
            );
            plan.warnings.push(Warning::new("root-absent", message));
        }
    }
}

enum Outcome {
    Goes(Why),
    Stays,
    OnlyMentioned,
    NoSurvivor,
}

/// Calls `note` with each value's holders, a session that holds it, whether it only keeps, and whether in free text.
fn each_holding(
    database: &Database,
    holders: &mut HoldersByValue,
    mut note: impl FnMut(&mut Holders, &str, bool, bool),
) -> Result<()> {
    for key in database.keys() {
        let Some(values) = holders.get_mut(&*key.name) else { continue };
        database.db.each(&key.query, |row| {
            if let Some(holders) = sqlite::text(row.get_ref(1)?).and_then(|value| values.get_mut(&*value)) {
                note(holders, &sqlite::text(row.get_ref(0)?).unwrap_or_default(), key.only_keeps, false);
            }
            Ok(())
        })?;
    }
    for mention in database.applicable(&database.layout.mentions) {
        let Some(values) = holders.get_mut(&*mention.key) else { continue };
        database.find_mentions(mention, |found| {
            if let Some(holders) = values.get_mut(found.value) {
                note(holders, found.session, false, found.in_free_text);
            }
        })?;
    }
    Ok(())
}

/// Every session of a sibling database is a survivor.
fn note_sibling(survey: &Survey, path: &Path, now: Timestamp, holders: &mut HoldersByValue) -> Result<()> {
    let sibling = survey.store.open_sessions(path, Access::Read, now)?;
    if sibling.schema.tables.is_empty() {
        return Ok(());
    }
    let table = quoted(sibling.layout.sessions.as_deref().unwrap_or_default());
    sibling.db.each(&format!("SELECT {} FROM {table}", quoted(&sibling.layout.id)), |row| {
        let id = sqlite::text(row.get_ref(0)?).unwrap_or_default();
        for name in survey.store.reader.aliases(&id, &[]).iter().map(String::as_str).chain([&*id]) {
            if let Some(holders) = holders.get_mut(ID_KEY).and_then(|ids| ids.get_mut(name)) {
                holders.kept = true;
            }
        }
        Ok(())
    })?;
    each_holding(&sibling, holders, |holders, _, _, _| holders.kept = true)
}

fn noun(item: &Item) -> String {
    item.line.label.as_deref().unwrap_or("file").replace('_', " ")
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
