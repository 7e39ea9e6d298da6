//! Lists and searches the sessions that are with their agent.

use std::collections::BTreeSet;

use index_vec::{IndexSlice, IndexVec};
use rayon::prelude::*;

use super::shelf::{Shelf, mark_unjudged};
use super::{Listed, Origin, Outlook, Whereabouts};
use crate::conversation::records::Records;
use crate::conversation::source::Source;
use crate::conversation::{Match, Needle};
use crate::database::{Database, Exporter};
use crate::decide::Verdict;
use crate::error::{Error, Result};
use crate::host::Host;
use crate::plan::LocatedStore;
use crate::policy::Action;
use crate::session::FactName::{Branch, Cost, Created, Model, Project, Subagent, Title, Tokens, Updated, User};
use crate::session::{FactSet, SessionIdx, Text};
use crate::state::State;
use crate::store::files::Place;
use crate::store::survey::{Survey, primary_file};

/// What the ends of a transcript tell. They give a title too, which is nearly always the last.
const AT_A_GLANCE: FactSet = FactSet::of(&[Project, Created, Updated, Subagent]);
/// These cost nothing to read from a row, but a pass over a whole transcript.
const IN_FULL: FactSet = AT_A_GLANCE.union(FactSet::of(&[Title, Model, Branch, Tokens, Cost, User]));

type Matches = IndexVec<SessionIdx, Vec<Match>>;

/// The ids in a store, at least those that begin with `prefix`.
pub(super) fn ids(LocatedStore { store, .. }: &LocatedStore, prefix: &str, host: &Host) -> Result<Vec<Text>> {
    let survey = store.reading(host, || Survey::skim(store, &store.snapshot(host.now)?, prefix, FactSet::default()))?;
    Ok(survey.inventory.sessions.into_iter().map(|session| session.id).collect())
}

impl Shelf<'_> {
    pub(super) fn add_stored(&mut self) {
        let located = self.located;
        self.host.monitor.progress(&format!("Reading {}", located.spec.name), 0, 0);
        let added = located.store.reading(self.host, || self.read_store()).and_then(|()| self.add_verdicts());
        if let Err(error) = added {
            mark_unjudged(&mut self.sessions, &error);
            self.errors.push(error.to_string());
        }
    }

    fn read_store(&mut self) -> Result<()> {
        let (store, query, host) = (&self.located.store, self.query, self.host);
        let is_one = !self.prefix.is_empty();
        let databases = store.snapshot(host.now)?;
        let mut survey = Survey::skim(store, &databases, self.prefix, IN_FULL)?;
        self.ids = survey.inventory.sessions.iter().map(|session| session.id.clone()).collect();
        self.errors = survey.blind_spots().collect();
        self.knows_the_store = survey.listing.blind_spot().is_none();
        if !query.looks_in(Whereabouts::Store) {
            return Ok(());
        }
        let reads_everything = query.text.is_some() || query.with_named_files;
        if reads_everything {
            self.errors.extend(store.damaged_databases(host.now)?.iter().map(|database| database.message()));
        }
        let mut files = survey.files_by_session(primary_file(&databases).filter(|_| reads_everything))?;
        let mut matches = query.text.as_ref().map(|text| self.search(text, &survey, &databases, &files)).transpose()?;
        let is_chosen = |at: &SessionIdx| {
            survey.id(*at).starts_with(self.prefix) && matches.as_ref().is_none_or(|all| !all[*at].is_empty())
        };
        let chosen: BTreeSet<_> = survey.inventory.indices().filter(is_chosen).collect();
        if chosen.is_empty() {
            return Ok(());
        }

        let wanted = if is_one && chosen.len() == 1 { IN_FULL } else { AT_A_GLANCE };
        let wanted = if store.layout.facts().contains(User) { wanted.with(User) } else { wanted };
        let undescribed = survey.describe_only(&chosen, &databases, wanted, host)?;
        // A search has read these transcripts, or has said why not.
        self.errors.extend(undescribed.iter().filter(|_| query.text.is_none()).map(ToString::to_string));
        if !is_one {
            survey.measure_bytes(&databases, None)?;
        }
        let origins: Vec<_> = (chosen.iter())
            .map(|at| Origin::Store {
                aliases: survey.aliases_of(*at).map(str::to_owned).collect(),
                files: std::mem::take(&mut files[*at]),
            })
            .collect();
        let listed = |(at, origin): (SessionIdx, _)| Listed {
            matches: matches.as_mut().map(|all| std::mem::take(&mut all[at])).unwrap_or_default(),
            ..self.listed(&survey.inventory.sessions[at], Whereabouts::Store, origin)
        };
        self.sessions = chosen.into_iter().zip(origins).map(listed).collect();
        Ok(())
    }

    /// Gives the listed sessions their holds and fates. That takes the survey of a plan, so it is done only on need.
    fn add_verdicts(&mut self) -> Result<()> {
        let has_holds = || Ok::<_, Error>(!self.live_holds(&State::of(&self.located.store)?)?.is_empty());
        if !self.sessions.is_empty() && (self.has_policy() || has_holds()?) { self.judge_stored() } else { Ok(()) }
    }

    /// A hold on any member of a family binds all, so the whole store is judged even for one session.
    pub(super) fn judge_stored(&mut self) -> Result<()> {
        let judgement = self.job.planner(self.located, self.host)?.judge(self.located)?;
        let inventory = &judgement.survey.inventory;
        let holds = self.holds_on(inventory, &judgement.effective_holds.holds);
        let held = inventory.sessions.iter().zip(holds).filter(|(_, holds)| !holds.is_empty());
        self.held = held.map(|(session, holds)| (session.id.clone(), holds)).collect();
        let has_policy = self.has_policy();
        for session in &mut self.sessions {
            if let Some(at) = inventory.position(&session.id) {
                session.holds = self.held.get(&session.id).cloned().unwrap_or_default();
                session.fate = has_policy.then(|| outlook(&judgement.verdicts.sessions[at], self.host));
            }
        }
        Ok(())
    }

    /// Searches the rows of one session after another, and then the files of the rest side by side.
    fn search(
        &mut self,
        needle: &Needle,
        survey: &Survey,
        databases: &[Database],
        files: &IndexSlice<SessionIdx, [Vec<Place>]>,
    ) -> Result<Matches> {
        let (layout, data) = (&*survey.store.layout, &survey.store.open_data()?);
        let sessions = &survey.inventory.sessions;
        let search = |at: usize, source: Source, found: &mut Vec<Match>| {
            let records = Records { layout, source, members: vec![sessions[at].id.clone()] };
            needle.search(&records, std::slice::from_mut(found))
        };
        let mut found = vec![Vec::new(); sessions.len()];
        for database in databases {
            let ids =
                survey.inventory.indices().flat_map(|at| survey.ids_in(database, at).map(move |id| (at.raw(), id)));
            let footprint = database.footprint(ids)?;
            let rows = &[Exporter::new(&footprint)?];
            for (at, found) in survey.inventory.indices().zip(&mut found).filter(|(_, found)| found.is_empty()) {
                search(at.index(), Source::Store { rows, owner: at.raw(), data, files: &[] }, found)?;
            }
        }
        let in_files = |(at, found): (usize, &mut Vec<Match>)| {
            let mut errors = Vec::new();
            for files in files.raw[at].chunks(1) {
                if found.is_empty()
                    && let Err(error) = search(at, Source::Store { rows: &[], owner: 0, data, files }, found)
                {
                    errors.push(error.to_string());
                }
            }
            errors
        };
        self.errors.par_extend(found.par_iter_mut().enumerate().flat_map_iter(in_files));
        Ok(found.into())
    }
}

pub(super) fn outlook(verdict: &Verdict, host: &Host) -> Outlook {
    match (verdict.fate.action(), verdict.next) {
        (Action::Keep, Some(due)) => Outlook { action: due.action, date: Some(due.at) },
        (Action::Keep, None) => Outlook { action: Action::Keep, date: None },
        (action, _) => Outlook { action, date: Some(host.now) },
    }
}
