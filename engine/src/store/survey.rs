//! Reads a store's sessions from its database, its transcripts and what its reader knows.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::Store;
use super::dir::Dir;
use super::files::Extent;
use super::files::listing::{self, Item, Listing, NamedRoot};
use super::reader::{Signals, Transcript};
use super::rows::Database;
use super::rows::sessions::{SessionQuery, SessionRow, combine};
use super::rows::sizes::TableSize;
use crate::error::{IfExists, IoContext, Result};
use crate::host::Host;
use crate::layout::{FileRole, ID_KEY};
use crate::session::{Fact, FactName, FactSet, Inventory, Link, LinkKind, Session, Text};
use crate::warning::Warning;

/// What was found in a store.
pub(crate) struct Survey<'a> {
    pub(crate) store: &'a Store,
    /// Only its sessions are filled in here.
    pub(crate) inventory: Inventory,
    /// For each session, what its row was like; `None` for one that has only a transcript.
    pub(crate) rows: Vec<Option<RowState>>,
    /// Each alias with its session, sorted by session.
    aliases: Vec<(usize, String)>,
    /// The sessions that go by each alias.
    by_alias: HashMap<String, Vec<usize>>,
    /// The roots that were searched.
    pub(crate) roots: BTreeSet<NamedRoot>,
    pub(crate) listing: Listing<'a>,
    /// For each item of the listing, its extent if that has been measured.
    pub(crate) extents: Vec<Option<Extent>>,
    /// False where the schema is unfamiliar or something could not be read, so that not all who stay are known.
    pub(crate) is_complete: bool,
    pub(crate) signals: Signals,
    pub(crate) warnings: Vec<Warning>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct RowState {
    pub(crate) stamp: u64,
    pub(crate) trimmable: bool,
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
        let (inventory, rows, aliases, extents, warnings) = Default::default();
        let (by_alias, roots, listing, signals, is_complete) = Default::default();
        let mut survey =
            Self { store, inventory, rows, aliases, by_alias, roots, listing, extents, is_complete, signals, warnings };
        let (data, mut roots, mut found) = (store.open_data()?, more_roots.clone(), Vec::new());
        let mut doubt = None;
        // An agent creates the file before its tables.
        let is_new = primary(databases).is_some_and(|database| database.schema.tables.is_empty());
        if let Some(primary) = primary(databases).filter(|_| !is_new) {
            doubt = survey.read_rows(primary, facts, &mut found)?;
            if doubt.is_none() {
                roots.extend(listing::roots(primary)?);
            }
        }
        survey.listing = Listing::take(&store.layout, &data, &roots);
        survey.roots = roots;
        survey.extents = vec![None; survey.listing.items.len()];
        survey.add_transcript_sessions(&mut found);
        // A session with a row comes before its duplicate from a transcript.
        found.par_sort_unstable_by(|(a, a_row), (b, b_row)| (&a.id, a_row.is_none()).cmp(&(&b.id, b_row.is_none())));
        found.dedup_by(|(later, row), (first, _)| {
            if later.id == first.id && row.is_some() {
                first.blocked = Some("several rows have its id".into());
            }
            later.id == first.id
        });
        survey.rows = found.iter().map(|(_, row)| *row).collect();
        survey.inventory.sessions = found.into_iter().map(|(session, _)| session).collect();
        survey.inventory.sessions.shrink_to_fit();

        survey.name_aliases();
        survey.signals = store.signals(&data, host);
        doubt = doubt.or(survey.read_transcripts(&data, facts)).or(survey.signals.doubt.clone());
        for database in databases {
            doubt = doubt.or_else(|| database.unreachable_table());
            doubt = doubt.map_or_else(|| database.unwritable_index(), |doubt| Ok(Some(doubt)))?;
        }
        survey.is_complete = doubt.is_none() && !is_new;
        survey.complete(primary(databases), doubt);
        if facts.contains(FactName::Repo) {
            survey.look_up_remotes(host);
        }
        Ok(survey)
    }

    /// Returns why no session can be removed, if the schema is unfamiliar.
    fn read_rows(
        &mut self,
        database: &Database,
        facts: FactSet,
        found: &mut Vec<(Session, Option<RowState>)>,
    ) -> Result<Option<String>> {
        let Some(query) = SessionQuery::new(database, facts)? else {
            return Ok(Some(format!("`{}` has no table of sessions that this kind knows", database.name)));
        };
        query.all(|SessionRow { session, stamp, trimmable }| {
            found.push((session, Some(RowState { stamp, trimmable })))
        })?;
        self.warnings.extend(query.problems);
        for requirement in &database.layout.requirements {
            let met = database.db.objection(&requirement.query)?.is_none()
                && database.db.value(&format!("SELECT ({}\n) IS TRUE", requirement.query))?;
            if !met {
                return Ok(Some(requirement.message.clone()));
            }
        }
        Ok(None)
    }

    fn transcripts(&self) -> impl Iterator<Item = (usize, &str)> {
        let transcripts =
            self.listing.items.iter().enumerate().filter(|(_, item)| item.line.role == FileRole::Transcript);
        transcripts
            .filter_map(|(at, item)| Some((at, item.ids().next().filter(|id| self.store.reader.is_session(id))?)))
    }

    fn add_transcript_sessions(&self, found: &mut Vec<(Session, Option<RowState>)>) {
        let blank = blank();
        found.extend(self.transcripts().map(|(_, id)| (Session { id: id.into(), ..blank.clone() }, None)));
    }

    fn name_aliases(&mut self) {
        let items = &self.listing.items;
        let mut names: Vec<_> =
            self.transcripts().filter_map(|(at, id)| Some((self.position(id)?, items[at].place.name()))).collect();
        names.sort_unstable();
        let mut rest = &names[..];
        for (at, session) in self.inventory.sessions.iter().enumerate() {
            let own = rest.split_off(..rest.iter().take_while(|(owner, _)| *owner == at).count()).unwrap_or_default();
            let own: Vec<_> = own.iter().map(|(_, name)| *name).collect();
            for alias in self.store.reader.aliases(&session.id, &own).into_iter().filter(|alias| **alias != *session.id)
            {
                self.by_alias.entry(alias.clone()).or_default().push(at);
                self.aliases.push((at, alias));
            }
        }
    }

    /// Returns why no session can be removed, if that depends on a transcript that cannot be read.
    fn read_transcripts(&mut self, data: &Dir, facts: FactSet) -> Option<String> {
        let is_sign = |item: &Item| item.line.role != FileRole::Side && self.holders(item).next().is_some();
        let chosen: Vec<_> = (0..self.listing.items.len()).filter(|at| is_sign(&self.listing.items[*at])).collect();
        let needs_all = self.store.reader.transcripts_need_each_other();
        let mut doubt = self.listing.gaps.first().filter(|_| needs_all).map(|gap| gap.error.to_string());
        let mut unreadable = Vec::new();
        // In parts, so that only some descriptions are in memory beside the sessions.
        for part in chosen.chunks(1 << 14) {
            let described = self.listing.each(data, part, |folder, item| self.describe(folder, item, facts));
            for (&at, described) in part.iter().zip(described) {
                let (description, extent) = described.unwrap_or_else(|error| {
                    unreadable.push(error.to_string());
                    (Session::default(), None)
                });
                self.extents[at] = extent;
                for holder in self.holders(&self.listing.items[at]).collect::<Vec<_>>() {
                    absorb(&mut self.inventory.sessions[holder], &description);
                }
            }
        }
        if let Some(first) = unreadable.first() {
            let others =
                if unreadable.len() > 1 { format!(" (and {} more)", unreadable.len() - 1) } else { String::new() };
            self.warnings.push(Warning::new("transcript-unreadable", format!("{first}{others}; its session stays")));
            doubt = doubt.or_else(|| needs_all.then(|| first.clone()));
        }
        doubt.map(|doubt| format!("a transcript that cannot be read may depend on any other: {doubt}"))
    }

    /// The titles in the transcripts of these sessions. One that cannot be read has none.
    pub(crate) fn read_titles(&self, sessions: &[usize]) -> Result<Vec<(usize, Text)>> {
        let by_id: HashMap<_, _> = sessions.iter().map(|at| (&*self.inventory.sessions[*at].id, *at)).collect();
        let (items, owners): (Vec<_>, Vec<usize>) =
            self.transcripts().filter_map(|(item, id)| Some((item, by_id.get(id)?))).unzip();
        let read = |folder: &Dir, item: &Item| self.describe(folder, item, FactSet::of(&[FactName::Title]));
        let described = owners.into_iter().zip(self.listing.each(&self.store.open_data()?, &items, read));
        Ok(described.filter_map(|(at, described)| Some((at, described.ok()?.0.title.known()?.clone()))).collect())
    }

    /// What one transcript, or one folder of a session's activity, says about its session.
    pub(crate) fn describe(&self, folder: &Dir, item: &Item, facts: FactSet) -> Result<(Session, Option<Extent>)> {
        let (mut session, name) = (blank(), item.place.name());
        let extent = if item.line.role == FileRole::Transcript {
            let (file, meta) = folder.open_file(name)?;
            let transcript = Transcript { name, file, bytes: meta.bytes, modified: meta.modified };
            self.store
                .reader
                .describe(transcript, facts, &mut session)
                .or_else(|cause| Err(cause).while_("read", folder.path().join(name)))?;
            Some(Extent { bytes: meta.bytes, newest: Some(meta.modified) })
        } else {
            Extent::of(folder, name, |target| {
                session.links.extend(self.sessions_in(&target).map(|to| Link { kind: LinkKind::Needs, to }))
            })?
        };
        session.updated = Fact::or_not_applicable(extent.and_then(|extent| extent.newest).max(session.last_turn));
        Ok((session, extent))
    }

    /// The sessions whose folders a symlink's target leads through.
    fn sessions_in(&self, target: &Path) -> impl Iterator<Item = Text> {
        let names = target.iter().filter_map(|name| name.to_str());
        names.filter_map(|name| self.position(name)).map(|at| self.inventory.sessions[at].id.clone())
    }

    /// Adds what follows from everything that has been read.
    fn complete(&mut self, primary: Option<&Database>, doubt: Option<String>) {
        let has_subagents = primary
            .is_some_and(|database| database.layout.links.iter().any(|line| line.says.kind == LinkKind::SubagentOf));
        let blocked = doubt.as_deref().map(Text::from);
        self.warnings
            .extend(doubt.map(|doubt| Warning::new("cannot-remove", format!("no session can be removed: {doubt}"))));
        for at in 0..self.inventory.sessions.len() {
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

    /// Asks git once for each project, where the store itself records no remote.
    fn look_up_remotes(&mut self, host: &Host) {
        let lacking = || self.inventory.sessions.iter().filter(|session| session.repo == Fact::NotApplicable);
        let projects: BTreeSet<_> = lacking().filter_map(|session| session.project.known().cloned()).collect();
        let remote = |project: Text| {
            // Reading one setting runs nothing of the repository's, so it is safe in another user's.
            let asked = host
                .git(&PathBuf::from(&*project), &["-c", "safe.directory=*", "config", "--get", "remote.origin.url"]);
            (project, asked.map_or(Fact::Unknown, |url| Fact::or_not_applicable(url.map(|url| Text::from(url.trim())))))
        };
        let remotes: HashMap<_, _> = projects.into_par_iter().map(remote).collect::<Vec<_>>().into_iter().collect();
        for session in self.inventory.sessions.iter_mut().filter(|session| session.repo == Fact::NotApplicable) {
            session.repo = session.project.as_ref().and_then(|project| remotes[project].clone());
        }
    }

    pub(crate) fn position(&self, id: &str) -> Option<usize> {
        self.inventory.position(id)
    }

    pub(crate) fn id(&self, session: usize) -> &str {
        &self.inventory.sessions[session].id
    }

    /// The sessions that have this id or alias.
    pub(crate) fn named(&self, name: &str) -> impl Iterator<Item = usize> {
        self.position(name).into_iter().chain(self.by_alias.get(name).into_iter().flatten().copied())
    }

    /// The sessions whose id or alias an item bears.
    pub(crate) fn holders(&self, item: &Item) -> impl Iterator<Item = usize> {
        item.ids().flat_map(|id| self.named(id))
    }

    pub(crate) fn aliases_of(&self, session: usize) -> impl Iterator<Item = &str> {
        let first = self.aliases.partition_point(|(owner, _)| *owner < session);
        self.aliases[first..].iter().take_while(move |(owner, _)| *owner == session).map(|(_, alias)| alias.as_str())
    }

    /// The values of the id key that a session holds in `database`.
    pub(crate) fn ids_in(&self, database: &Database, session: usize) -> impl Iterator<Item = &str> {
        let takes_aliases = !database.is_primary();
        [&*self.inventory.sessions[session].id]
            .into_iter()
            .chain(self.aliases_of(session).filter(move |_| takes_aliases))
    }

    /// The sessions that have gained a transcript since the survey, or that a new transcript depends on.
    pub(crate) fn newly_touched(&self, data: &Dir) -> Result<BTreeSet<usize>> {
        let mut touched = BTreeSet::new();
        if !self.store.layout.has_transcripts() {
            return Ok(touched);
        }
        let known: HashSet<_> = self.listing.items.iter().map(|item| item.place.path.0.as_os_str()).collect();
        let listing = Listing::take(&self.store.layout, data, &BTreeSet::new());
        for item in listing
            .items
            .iter()
            .filter(|item| item.line.role != FileRole::Side && !known.contains(item.place.path.0.as_os_str()))
        {
            touched.extend(self.holders(item));
            let described =
                item.place.open_folder(data).and_then(|folder| self.describe(&folder, item, FactSet::default()));
            let links = described.if_exists()?.map(|(session, _)| session.links).unwrap_or_default();
            touched.extend(links.iter().flat_map(|link| self.named(&link.to)));
        }
        Ok(touched)
    }

    /// Measures those of the chosen items that have not been. One that cannot be read stays unmeasured.
    pub(crate) fn weigh(&mut self, chosen: impl Iterator<Item = usize>) -> Result<()> {
        let chosen: Vec<_> = chosen.filter(|at| self.extents[*at].is_none()).collect();
        let data = self.store.open_data()?;
        let weighed = self.listing.each(&data, &chosen, |folder, item| Extent::of(folder, item.place.name(), drop));
        for (at, extent) in chosen.into_iter().zip(weighed) {
            match extent {
                Ok(extent) => self.extents[at] = extent,
                Err(error) => self.warnings.push(Warning::new("file-unreadable", format!("{error}; it stays"))),
            }
        }
        Ok(())
    }

    /// Fills in every session's `bytes`, from a `sample` of each large table if one is given.
    /// Gives the size of each database's tables on the way.
    pub(crate) fn measure_bytes<'d>(
        &mut self,
        databases: &'d [Database],
        sample: Option<u64>,
    ) -> Result<Vec<Vec<TableSize<'d>>>> {
        let mut bytes = vec![0_u64; self.inventory.sessions.len()];
        let mut last: (String, Option<usize>) = Default::default();
        let mut charge = |id: &str, size| {
            if last.0 != id {
                last = (id.to_owned(), self.named(id).next());
            }
            if let Some(session) = last.1 {
                bytes[session] += size;
            }
        };
        let mut tables = Vec::new();
        for database in databases {
            tables.push(database.sizes(
                database.graph.nodes.iter().map(|node| &*node.table),
                sample,
                Some(&mut charge),
            )?);
        }
        let owned: Vec<_> = (0..self.listing.items.len())
            .filter_map(|at| Some((at, self.holders(&self.listing.items[at]).next()?)))
            .collect();
        self.weigh(owned.iter().map(|(item, _)| *item))?;
        for (item, session) in owned {
            bytes[session] += self.extents[item].map_or(0, |extent| extent.bytes);
        }
        self.inventory.sessions.iter_mut().zip(bytes).for_each(|(session, bytes)| session.bytes = Fact::Known(bytes));
        Ok(tables)
    }
}

impl Item<'_> {
    /// Each session id that its path can be read to bear.
    pub(crate) fn ids(&self) -> impl Iterator<Item = &str> {
        self.values.iter().filter(|(key, _)| *key == ID_KEY).map(|(_, id)| &**id)
    }
}

impl Store {
    /// What its reader and its lock files say now.
    pub(crate) fn signals(&self, data: &Dir, host: &Host) -> Signals {
        let mut signals = self.reader.signals(self, host);
        match self.layout.lock.as_ref().map(|lock| lock.loaded(data)).transpose() {
            Ok(loaded) => {
                signals.active.extend(loaded.into_iter().flatten().map(|id| (id, "a running process has it loaded")))
            }
            Err(error) => signals.doubt = Some(error.to_string()),
        }
        signals
    }
}

impl Signals {
    pub(crate) fn apply_to(&self, session: &mut Session) {
        if let Some(why) = self.active.get(&*session.id) {
            session.active = Some((*why).into());
        }
        if let Some(pins) = &self.pinned {
            let pinned = Fact::Known(crate::session::Value::Flag(pins.contains(&*session.id)));
            session.set(FactName::Pinned, combine(session.stored(FactName::Pinned), pinned));
        }
        if let Some(why) = self.kept_while_open.get(&*session.id).filter(|_| session.open != Fact::Known(false)) {
            session.blocked = Some((*why).into());
        }
    }
}

/// The database of sessions among a store's databases.
pub(crate) fn primary(databases: &[Database]) -> Option<&Database> {
    databases.first().filter(|database| database.is_primary())
}

/// A session about which nothing applies yet.
pub(crate) fn blank() -> Session {
    let mut session = Session::default();
    FactName::STORED
        .iter()
        .filter(|fact| **fact != FactName::Bytes)
        .for_each(|fact| session.set(*fact, Fact::NotApplicable));
    session
}

/// Adds what one more source says about a session.
pub(crate) fn absorb(session: &mut Session, description: &Session) {
    for &fact in FactName::STORED {
        let said = description.stored(fact);
        if said != Fact::NotApplicable {
            session.set(fact, combine(session.stored(fact), said));
        }
    }
    session.links.extend(description.links.iter().cloned());
    session.last_turn = session.last_turn.max(description.last_turn);
}
