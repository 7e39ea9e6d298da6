//! What a bundle's manifest says about its sessions: every fact, since a hold that is placed later may ask about any.

use foldhash::HashMap;

use super::StoreRun;
use crate::database::Database;
use crate::error::Result;
use crate::fs::RawPath;
use crate::layout::FileRole;
use crate::plan::StorePlan;
use crate::session::{Fact, FactName, FactSet, Session, SessionIdx, Text, Workplace};
use crate::sql::sessions::SessionRow;
use crate::state::bundle::{Manifest, Origin};
use crate::store::files::listing::ItemIdx;
use crate::store::survey::{Survey, absorb_all, blank};

pub(super) struct Describer<'a> {
    store_run: &'a StoreRun<'a>,
    plan: &'a StorePlan<'a>,
    /// Each session's transcripts, and what else shows its activity.
    sources: HashMap<SessionIdx, Vec<ItemIdx>>,
    origin: Origin,
}

impl<'a> Describer<'a> {
    pub(super) fn new(store_run: &'a StoreRun, plan: &'a StorePlan) -> Result<Self> {
        let mut sources = HashMap::<_, Vec<_>>::default();
        let items = plan.survey.listing.items.iter_enumerated();
        for (at, item) in items.filter(|(_, item)| item.line.role != FileRole::Side) {
            for session in plan.survey.claimants(item) {
                sources.entry(session).or_default().push(at);
            }
        }
        let data = &store_run.located.store.data;
        let origin = Origin { data: RawPath(data.clone()), home: store_run.located.store.homes(store_run.host)?.owner };
        Ok(Self { store_run, plan, sources, origin })
    }

    /// The manifest of a bundle that this run writes of `sessions`, with no file and no end.
    pub(super) fn manifest(&self, sessions: Vec<Session>) -> Manifest {
        let StoreRun { host, state, located, run, .. } = self.store_run;
        Manifest {
            run: (*run).to_owned(),
            kind: located.spec.kind.clone(),
            channel: state.channel.clone(),
            origin: Some(self.origin.clone()),
            backup: None,
            trashed: host.now,
            backdated: host.clock.duration_since(host.now),
            purge: None,
            sessions,
            unsupplied: state.unsupplied_facts(),
            items: Vec::new(),
            claims: Vec::new(),
            keeps: Vec::new(),
        }
    }

    /// Every fact in the rows of `sessions`.
    pub(super) fn rows(
        &self,
        primary: Option<&Database>,
        sessions: impl Iterator<Item = SessionIdx>,
    ) -> Result<HashMap<SessionIdx, Session>> {
        let survey = &self.plan.survey;
        let (ids, mut rows): (Vec<_>, _) = (sessions.map(|at| survey.id(at)).collect(), HashMap::default());
        if let Some(query) = primary.map(|database| database.session_query(FactSet::ALL)).transpose()?.flatten() {
            let add = |row: SessionRow| rows.extend(survey.position(&row.session.id).map(|at| (at, row.session)));
            query.around(ids.iter().copied(), add)?;
        }
        if let Some(database) =
            primary.and_then(Database::file).filter(|_| !self.plan.facts.includes(FactSet::ELSEWHERE))
        {
            for sql in survey.store.adapter.workplaces_sql(database) {
                database.each_text_of(&sql, &ids, |[id, folder]| {
                    if let Some(session) = survey.position(id).and_then(|at| rows.get_mut(&at)) {
                        session.add_workplaces([folder.into()]);
                    }
                })?;
            }
        }
        Ok(rows)
    }

    /// A session as planned, with the facts that the plan had no need of.
    pub(super) fn session(&self, at: SessionIdx, rows: &HashMap<SessionIdx, Session>) -> Result<Session> {
        let survey: &Survey = &self.plan.survey;
        let facts = self.plan.facts;
        let mut whole = rows.get(&at).cloned().unwrap_or_else(blank);
        let mut descriptions = Vec::new();
        for item in self.sources.get(&at).into_iter().flatten().map(|item| &survey.listing.items[*item]) {
            let open = || item.place.open_folder(&self.store_run.state.data);
            if item.line.role == FileRole::Transcript {
                descriptions.push(match survey.describe(&open()?, item, FactSet::ALL) {
                    // The plan could make no sense of it either, and has said so. Its bytes are still worth a backup.
                    Err(_) if survey.inventory.sessions[at].updated == Fact::Unknown => Session::default(),
                    described => described?.0,
                });
            } else if !facts.includes(FactSet::ELSEWHERE) {
                let found = open().and_then(|folder| survey.store.adapter.workplaces_in(&folder, item.place.name()));
                // An empty directory stands for an unknown one.
                whole.add_workplaces(found.unwrap_or_else(|_| vec![Text::default()]));
            }
        }
        absorb_all(&mut whole, descriptions);
        if whole.repo == Fact::NotApplicable {
            whole.repo = Fact::Unknown;
        }
        let mut session = survey.inventory.sessions[at].clone();
        for &fact in FactName::STORED.iter().filter(|fact| !facts.contains(**fact) && **fact != FactName::Bytes) {
            let is_lost = survey.lost_facts.contains(fact) || survey.recalled.contains(&at);
            session.set(fact, if is_lost { Fact::Unknown } else { whole.stored(fact) });
        }
        if !facts.includes(FactSet::ELSEWHERE) {
            session.add_workplaces(whole.projects());
        }
        // Only `origin` is known, and a later hold may be about another remote.
        let has_all_remotes = facts.includes(FactSet::ELSEWHERE.with(FactName::Repo));
        if let Some(project) = session.project.known().filter(|_| !has_all_remotes && session.repo != Fact::Unknown) {
            let other = Workplace::new(project.clone(), Fact::Unknown);
            session.elsewhere = session.elsewhere.iter().cloned().chain([other]).collect();
        }
        Ok(session)
    }
}
