//! Reads a store's sessions from its database, its transcripts and what its adapter knows.

use std::collections::BTreeSet;
use std::path::PathBuf;

use index_vec::{IndexVec, index_vec};
use jiff::Timestamp;
use rayon::prelude::*;

use self::names::Names;
use super::Store;
use super::adapter::{CoverageGap, Signals};
use super::damaged::Damaged;
use super::files::Extent;
use super::files::listing::{self, ItemIdx, Listing, NamedRoot};
use super::records::RecordReader;
use crate::database::Database;
use crate::error::Result;
use crate::fs::probe;
use crate::host::Host;
use crate::session::{Fact, FactName, FactSet, Inventory, LinkKind, Session, SessionIdx, Text};
use crate::sql::sessions::SessionRow;
use crate::sqlite;
use crate::warning::{Warning, WarningCode};

mod bytes;
mod lost;
mod names;
mod nesting;
mod remotes;
mod signals;
mod skim;
mod transcripts;
mod unreachable;

pub(crate) use transcripts::{absorb_all, blank};

/// What was found in a store.
pub(crate) struct Survey<'a> {
    pub(crate) store: &'a Store,
    /// Only its sessions are filled in here.
    pub(crate) inventory: Inventory,
    /// For each session, what its row was like; `None` for one that has only a transcript.
    pub(crate) rows: IndexVec<SessionIdx, Option<RowState>>,
    names: Names,
    records: RecordReader,
    /// The roots that were searched.
    pub(crate) roots: BTreeSet<NamedRoot>,
    pub(crate) listing: Listing<'a>,
    /// For each item of the listing, its extent if that has been measured.
    pub(crate) extents: IndexVec<ItemIdx, Option<Extent>>,
    /// False where the schema is unfamiliar or something could not be read, so that not all who stay are known.
    /// Every session is then blocked.
    pub(crate) is_complete: bool,
    /// Whether a transcript belongs to a session whose id could not be read.
    pub(crate) has_nameless: bool,
    /// The items whose size could not be read.
    unweighed: Vec<ItemIdx>,
    /// Whether a transcript that cannot be read may need a session, which may also be one that has vanished.
    pub(crate) has_unread_ties: bool,
    /// The first transcript that only a symlink leads to.
    pub(crate) behind_symlink: Option<PathBuf>,
    /// The sessions that have lost a transcript, so that their files no longer show all their facts.
    pub(crate) recalled: BTreeSet<SessionIdx>,
    /// The sessions whose ids a sibling database has too.
    also_in_sibling: BTreeSet<SessionIdx>,
    /// The facts whose columns the database has lost.
    pub(crate) lost_facts: FactSet,
    /// The tables and the optional columns that its database has or has had, for the next run to compare with.
    pub(crate) schema_had: Option<BTreeSet<String>>,
    /// Each directory of a session that has led through a symlink, with where it led.
    pub(crate) moved_projects: BTreeSet<(Text, Text)>,
    pub(crate) signals: Signals,
    pub(crate) warnings: Vec<Warning>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct RowState {
    pub(crate) stamp: u64,
    pub(crate) trimmable: bool,
    /// What the row says, before the times of files count too.
    pub(crate) updated: Option<Timestamp>,
}

fn with_state(SessionRow { session, stamp, trimmable }: SessionRow) -> (Session, Option<RowState>) {
    let updated = session.updated.known().copied();
    (session, Some(RowState { stamp, trimmable, updated }))
}

impl<'a> Survey<'a> {
    /// Reads `facts`, other than `bytes`. `more_roots` are searched beside those that the database names.
    pub(crate) fn take(
        store: &'a Store,
        databases: &[Database],
        facts: FactSet,
        more_roots: &BTreeSet<NamedRoot>,
        host: &Host,
    ) -> Result<Self> {
        let mut survey = Self { is_complete: true, ..Self::empty(store) };
        let data = store.open_data()?;
        let mut roots = more_roots | &store.roots;
        let mut found = Vec::new();
        let mut doubt = None;

        let is_new = primary(databases).is_some_and(|database| database.is_empty());
        if let Some(primary) = primary(databases).filter(|_| !is_new) {
            doubt = survey.read_rows(primary, facts, &mut found)?;
            if doubt.is_none() {
                roots.extend(primary.file().map(listing::roots).transpose()?.into_iter().flatten());
            } else {
                // In an unfamiliar schema the marker may mean anything, so it is neither set nor cleared.
                for (session, _) in &mut found {
                    session.archived = Fact::Unknown;
                }
            }
        }
        survey.listing = Listing::take(&store.layout, &data, &roots);
        survey.listing.mark_shared(store.adapter);
        survey.roots = roots;
        survey.extents = index_vec![None; survey.listing.items.len()];
        survey.set_sessions(found);
        survey.signals = store.signals(&data, host);
        doubt = doubt.or(survey.read_transcripts(&data, facts)).or(survey.signals.doubt.clone());
        doubt = doubt.or(survey.heed_damaged(store.damaged_databases(host.now)?));
        store.adapter.supplement(store, primary_file(databases), &mut survey.inventory.sessions)?;
        if let Some(database) = primary_file(databases).filter(|_| facts.includes(FactSet::ELSEWHERE)) {
            for sql in store.adapter.workplaces_sql(database) {
                database.each_text(&sql, |[id, folder]| {
                    if let Some(at) = survey.position(id) {
                        survey.inventory.sessions[at].add_workplaces([folder.into()]);
                    }
                })?;
            }
        }
        if doubt.is_none() {
            doubt = store
                .adapter
                .coverage_gap(store, primary_file(databases))?
                .and_then(|coverage_gap| survey.note_coverage_gap(coverage_gap));
        }
        for database in databases {
            doubt = doubt.map_or_else(|| database.obstacle(), |doubt| Ok(Some(doubt)))?;
        }
        if let Err(error) = survey.look_in_siblings(databases, host.now) {
            doubt.get_or_insert_with(|| format!("another database of sessions may share their rows: {error}"));
        }
        if let Some(primary) = primary(databases).filter(|_| is_new && !survey.inventory.sessions.is_empty()) {
            doubt.get_or_insert_with(|| format!("`{}` is empty, so it cannot show which are pinned", primary.name));
        }
        if survey.rows.iter().any(Option::is_some)
            && let Err(error) = survey.expect_transcripts_in_reach()
        {
            doubt.get_or_insert_with(|| error.to_string());
        }
        survey.is_complete &= doubt.is_none() && !is_new;
        survey.heed_nesting();
        survey.complete(primary(databases), doubt);
        if facts.contains(FactName::Repo) {
            survey.look_up_remotes(facts.includes(FactSet::ELSEWHERE), host);
        }
        Ok(survey)
    }

    /// Fails if it has no transcript, and a folder for them is empty, as a mount point is without its disk.
    pub(crate) fn expect_transcripts_in_reach(&self) -> Result<()> {
        if self.transcripts().next().is_some() {
            return Ok(());
        }
        let tops = self.store.layout.transcript_patterns().filter_map(|it| it.top_folder());
        for top in tops.map(|name| self.store.data.join(name)) {
            if probe::folder(&top)?.is_some() {
                probe::expect_in_reach(&top)?;
            }
        }
        Ok(())
    }

    /// Whether all of each session's facts and files were in sight.
    pub(crate) fn is_whole(&self) -> bool {
        self.is_complete && self.listing.unread().is_none()
    }

    /// Whether a session that it lacks is provably not in the store.
    pub(crate) fn sees_all(&self) -> bool {
        self.is_complete && self.listing.diversions.is_empty() && self.behind_symlink.is_none() && !self.has_nameless
    }

    fn empty(store: &'a Store) -> Self {
        let (inventory, rows, names, extents, warnings) = Default::default();
        let (roots, listing, signals, is_complete, records) = Default::default();
        Self {
            store,
            inventory,
            rows,
            names,
            records,
            roots,
            listing,
            extents,
            is_complete,
            has_nameless: false,
            has_unread_ties: false,
            behind_symlink: None,
            unweighed: Vec::new(),
            recalled: BTreeSet::new(),
            also_in_sibling: BTreeSet::new(),
            lost_facts: FactSet::default(),
            schema_had: None,
            moved_projects: BTreeSet::new(),
            signals,
            warnings,
        }
    }

    /// Takes the sessions of rows, and adds those of the listing's transcripts.
    fn set_sessions(&mut self, mut found: Vec<(Session, Option<RowState>)>) {
        self.add_transcript_sessions(&mut found);
        // A session with a row comes before its duplicate from a transcript.
        found.par_sort_unstable_by(|(a, a_row), (b, b_row)| (&a.id, a_row.is_none()).cmp(&(&b.id, b_row.is_none())));
        found.dedup_by(|(later, row), (first, _)| {
            if later.id == first.id && row.is_some() {
                first.blocked = Some("several rows have its id".into());
            }
            later.id == first.id
        });
        self.rows = found.iter().map(|(_, row)| *row).collect();
        self.inventory.sessions = found.into_iter().map(|(session, _)| session).collect();
        self.inventory.sessions.shrink_to_fit();

        self.index_names();
    }

    /// Returns why no session can be removed, if the schema is unfamiliar.
    fn read_rows(
        &mut self,
        database: &Database,
        facts: FactSet,
        found: &mut Vec<(Session, Option<RowState>)>,
    ) -> Result<Option<String>> {
        let Some(query) = database.session_query(facts)? else {
            return Ok(Some(format!("`{}` has no table of sessions that this kind knows", database.name)));
        };
        query.all(|row| found.push(with_state(row)))?;
        self.is_complete = !query.is_unfamiliar();
        self.warnings.extend(query.into_problems());
        Ok(database.unmet_requirement()?.map(str::to_owned))
    }

    /// Returns why no session can be removed, if that is what follows.
    fn note_coverage_gap(&mut self, coverage_gap: CoverageGap) -> Option<String> {
        match coverage_gap {
            CoverageGap::Harmless(warning) => self.warnings.push(warning),
            CoverageGap::Keeps { warning, names, why, unread } => {
                self.warnings.push(warning);
                self.has_unread_ties |= names.iter().any(|name| self.named(name).next().is_none());
                for at in names.iter().flat_map(|name| self.named(name)).collect::<Vec<_>>() {
                    self.inventory.sessions[at].blocked = Some(why.into());
                }
                return self.keep_tied_to(&unread);
            }
        }
        None
    }

    /// Returns why no session can be removed, if one of these databases could have kept any.
    fn heed_damaged(&mut self, damaged: &[Damaged]) -> Option<String> {
        self.warnings.extend(damaged.iter().filter(|database| !database.can_keep_sessions).map(|database| {
            let message = format!("{}. Until then it keeps its rows, of removed sessions too", database.message());
            Warning::new(WarningCode::DatabaseDamaged, message)
        }));
        damaged.iter().find(|database| database.can_keep_sessions).map(Damaged::message)
    }

    /// Adds what follows from everything that has been read.
    fn complete(&mut self, primary: Option<&Database>, doubt: Option<String>) {
        let has_subagents = primary
            .is_some_and(|database| database.layout.links.iter().any(|line| line.says.kind == LinkKind::SubagentOf));
        let blocked = doubt.as_deref().map(Text::from);
        self.warnings.extend(
            doubt.map(|doubt| Warning::new(WarningCode::CannotRemove, format!("no session can be removed: {doubt}"))),
        );
        for at in self.inventory.indices() {
            let mut links = std::mem::take(&mut self.inventory.sessions[at].links);
            for link in &mut links {
                let named = self.named(&link.to).next();
                link.to = named.map_or(&link.to, |named| &self.inventory.sessions[named].id).clone();
            }
            let session = &mut self.inventory.sessions[at];
            links.retain(|link| link.to != session.id);
            links.dedup();
            links.shrink_to_fit();
            if links.iter().any(|link| link.kind == LinkKind::SubagentOf) {
                session.subagent = Fact::Known(true);
            } else if has_subagents && session.subagent == Fact::NotApplicable {
                session.subagent = Fact::Known(false);
            }
            session.links = links;
            for time in [&mut session.created, &mut session.updated] {
                *time = time.known().map_or(Fact::Unknown, |time| Fact::Known(*time));
            }
            self.signals.apply_to(session);
            session.blocked = blocked.clone().or(session.blocked.take());
        }
    }
}

/// The database of sessions among a store's databases.
pub(crate) fn primary(databases: &[Database]) -> Option<&Database> {
    databases.first().filter(|database| database.is_primary())
}

/// The same where it is a file, and so can have claims on the files beside it.
pub(crate) fn primary_file(databases: &[Database]) -> Option<&sqlite::Database> {
    primary(databases).and_then(Database::file)
}
