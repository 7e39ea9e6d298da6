//! The sessions of a job's stores, wherever they are: listing, searching, finding by id, and opening one. Nothing changes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use self::shelf::Shelf;
use super::{Job, Location};
use crate::conversation::records::Records;
use crate::conversation::source::Source;
use crate::conversation::{Conversation, Match};
use crate::database::Exporter;
use crate::error::{Error, Result};
use crate::host::Host;
use crate::policy::Action;
use crate::report::StoreReport;
use crate::session::Text;
use crate::state::trash::Bundle;
use crate::store::files::Place;

mod bundled;
mod ids;
mod left_behind;
mod query;
mod shelf;
mod stored;

pub use ids::Ids;
pub use query::{Query, Sort};

/// Where a session is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Whereabouts {
    /// With its agent.
    Store,
    /// In a bundle that retain made when it removed the session.
    Trash,
    /// In a backup, and deleted by its agent.
    Backup,
}

/// A session in a list. A fact that it lacks, or that could not be read, is null.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Listed {
    /// The name of its `store` line.
    pub store: Text,
    /// The kind of store.
    pub kind: Text,
    /// The agent's own id for it.
    pub id: Text,
    /// A beginning of the id that no other in these stores has.
    pub short_id: Text,
    /// Its title.
    pub title: Option<Text>,
    /// The directory that it worked in.
    pub project: Option<Text>,
    /// The session that it is a subagent or a continuation of.
    pub parent: Option<Text>,
    /// Whose conversation it is, on a gateway or a server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<Text>,
    #[serde(skip)]
    pub(crate) is_user_unknown: bool,
    /// The model that it used.
    pub model: Option<Text>,
    /// The git branch that it worked on.
    pub branch: Option<Text>,
    /// When it began.
    pub created: Option<Timestamp>,
    /// Its last activity.
    pub updated: Option<Timestamp>,
    /// The size of its own rows and files, uncompressed.
    pub bytes: Option<u64>,
    /// Tokens in and out.
    pub tokens: Option<u64>,
    /// What it cost, in US dollars.
    pub cost: Option<f64>,
    /// Where it is.
    #[serde(rename = "where")]
    pub whereabouts: Whereabouts,
    /// The bundle that it is in, unless it is in the store.
    pub bundle: Option<String>,
    /// The live holds on its family.
    pub holds: Vec<Text>,
    /// What the policy has in store for it, where one is given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fate: Option<Outlook>,
    /// Why its holds and its fate are not known. A list has that among its errors.
    #[serde(skip)]
    pub unjudged: Option<Text>,
    /// The first places where a search found its text.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub matches: Vec<Match>,
    /// Its store's place in the job.
    #[serde(skip)]
    store_index: usize,
    #[serde(skip)]
    origin: Origin,
}

/// The next thing that happens to a session if nothing changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Outlook {
    /// `keep` if nothing ever does.
    pub action: Action,
    /// When it falls due. For what is due already, that is the present.
    pub date: Option<Timestamp>,
}

/// Where a session's records are.
#[derive(Clone, Debug)]
enum Origin {
    Store { aliases: Vec<String>, files: Vec<Place> },
    Bundle { bundle: Arc<Bundle>, member: usize, left_behind: Vec<Place> },
}

/// One page of the sessions that a [`Query`] asks for.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct SessionList {
    /// The page.
    pub sessions: Vec<Listed>,
    /// How many there are on all pages.
    pub total: usize,
    /// What could not be read, so that the list may lack something.
    pub errors: Vec<Unread>,
}

/// Something in a store that could not be read.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub struct Unread {
    /// The store's path.
    pub path: String,
    /// What is wrong.
    pub error: String,
}

impl Job {
    /// Lists or searches the sessions of every store, with its trash and its backups.
    pub fn sessions(&self, query: &Query, host: &Host) -> SessionList {
        let mut shelves = self.shelves(query, "", host);
        shelves.iter_mut().for_each(|shelf| shelf.add_bundled());
        let ids: Ids = shelves.iter_mut().flat_map(|shelf| std::mem::take(&mut shelf.ids)).collect();
        let errors = self.unread(&shelves);
        let mut sessions: Vec<_> = shelves.into_iter().flat_map(|shelf| shelf.sessions).collect();
        if let Some(named) = &query.ids {
            keep_with_descendants(&mut sessions, named);
        }
        sessions.retain(|session| query.accepts(session, host.now));
        query.sort.apply(&mut sessions);

        let total = sessions.len();
        let page = sessions.into_iter().skip(query.offset).take(query.limit.unwrap_or(usize::MAX));
        let sessions = page.map(|session| Listed { short_id: ids.short(&session.id).into(), ..session }).collect();
        SessionList { sessions, total, errors }
    }

    /// The session whose id is `start`, or begins so. Only its own transcripts are read. Of several copies, the one
    /// in the store counts, and otherwise the newest. Its `bytes` are left to [`Conversation::shares`].
    pub fn session(&self, start: &str, host: &Host) -> Result<Listed> {
        let query = Query::default();
        let mut shelves = if start.is_empty() { Vec::new() } else { self.shelves(&query, start, host) };
        if !shelves.iter().flat_map(|shelf| &shelf.ids).any(|id| **id == *start) {
            shelves.iter_mut().for_each(|shelf| shelf.add_bundled());
        }
        let ids: Ids = shelves.iter().flat_map(|shelf| shelf.ids.clone()).collect();
        let id = ids.resolve(start)?;
        let copies = shelves.iter().flat_map(|shelf| &shelf.sessions).filter(|session| Some(&session.id) == id);
        let best = copies.min_by_key(|session| (session.whereabouts, std::cmp::Reverse(session.updated)));
        best.cloned().ok_or_else(|| {
            let unread = self.unread(&shelves).into_iter().next();
            let unread = unread.map_or_else(String::new, |unread| format!(" that could be read ({})", unread.error));
            Error::Usage(format!("there is no session `{start}` in any store{unread}; `retain ls` lists them"))
        })
    }

    /// The whole id for each of `starts`. One that no id begins with is given back as it is, for the caller to refuse.
    pub fn whole_ids(&self, starts: &[String], host: &Host) -> Result<Vec<String>> {
        let prefix = match starts {
            [] => return Ok(Vec::new()),
            [only] => only,
            _ => "",
        };
        // What cannot be read is reported by the command that the ids are for.
        let mut ids: BTreeSet<Text> =
            self.read_each(|located| stored::ids(located, prefix, host)).into_iter().flatten().flatten().collect();
        if !starts.iter().all(|start| ids.contains(&**start)) {
            ids.extend(self.found.stores.iter().flat_map(bundled::ids).flatten());
        }
        Ids::from_iter(ids).resolve_all(starts)
    }

    /// Fails if a command would take two sessions by one id, or one while a store of its kind is `unread`. `found` has each
    /// id that it names, with the place of each store in which it has found that. Copies of one session begin alike, and all go.
    pub(crate) fn expect_one_session_each(
        &self,
        found: &BTreeSet<(&str, usize)>,
        unread: &[StoreReport],
        host: &Host,
    ) -> Result<()> {
        for (at, id) in BTreeMap::from_iter(found.iter().map(|(id, at)| (at, id))) {
            let own = self.found.stores[*at].blank_report();
            let other = unread.iter().find(|other| other.kind == own.kind && other.path != own.path);
            if let Some(other) =
                other.map(|it| it.path.clone().into()).or_else(|| self.found.hidden_from_globs(&own.kind))
            {
                return Err(Error::Usage(format!(
                    "`{id}` is in `{}`, and may also be in `{}`, which is empty or cannot be read; choose with \
                     `--store KIND=PATH`",
                    own.path,
                    other.display()
                )));
            }
        }
        let found = Vec::from_iter(found);
        let twice: Vec<_> = found.array_windows().filter(|[a, b]| a.0 == b.0).collect();
        if twice.is_empty() {
            return Ok(());
        }
        let ids = Some(twice.iter().map(|[(id, _), _]| (*id).to_owned()).collect());
        let mut beginnings = BTreeMap::<_, BTreeSet<_>>::new();
        let listed = self.sessions(&Query { ids, ..Query::default() }, host).sessions;
        for session in &listed {
            beginnings.entry((&*session.id, session.store_index)).or_default().insert(session.created);
        }
        let are_copies = |[a, b]: &&[&(&str, usize); 2]| {
            beginnings.get(a).is_some_and(|own| !own.contains(&None) && Some(own) == beginnings.get(b))
        };
        let Some([(id, first), (_, second)]) = twice.into_iter().find(|pair| !are_copies(pair)) else { return Ok(()) };
        let [first, second] = [first, second].map(|at| self.found.stores[*at].store.path().display());
        Err(Error::Usage(format!(
            "`{id}` may be two different sessions, in `{first}` and in `{second}`; choose with `--store KIND=PATH`"
        )))
    }

    /// The store of a session that this job has listed.
    pub fn location_of(&self, session: &Listed) -> Location {
        self.found.stores[session.store_index].location()
    }

    /// Opens a session that this job has listed. Every reading of it is of the same moment, where the database allows.
    pub fn open<T>(&self, session: &Listed, host: &Host, read: impl FnOnce(&Conversation) -> T) -> Result<T> {
        let store = &self.found.stores[session.store_index].store;
        let (aliases, files) = match &session.origin {
            Origin::Bundle { bundle, member, left_behind } => {
                let data = store.open_data()?;
                let records = bundled::records(&store.layout, bundle, &data, left_behind);
                return Ok(read(&Conversation { records, member: *member }));
            }
            Origin::Store { aliases, files } => (aliases, files),
        };
        let databases = store.snapshot(host.now)?;
        let footprints = databases.iter().map(|database| {
            let aliases = aliases.iter().map(String::as_str).filter(|_| !database.is_primary());
            database.footprint([&*session.id].into_iter().chain(aliases).map(|id| (0, id)))
        });
        let footprints = footprints.collect::<Result<Vec<_>>>()?;
        let rows = footprints.iter().map(Exporter::new).collect::<Result<Vec<_>>>()?;
        let source = Source::Store { rows: &rows, owner: 0, data: &store.open_data()?, files };
        let records = Records { layout: &store.layout, source, members: vec![session.id.clone()] };
        Ok(read(&Conversation { records, member: 0 }))
    }

    /// The path of the store that a listed session belongs to.
    pub(crate) fn path_of(&self, session: &Listed) -> String {
        self.found.stores[session.store_index].store.path().to_string_lossy().into_owned()
    }

    /// A shelf for each store, with what is in the store itself.
    fn shelves<'a>(&'a self, query: &'a Query, prefix: &'a str, host: &'a Host) -> Vec<Shelf<'a>> {
        self.read_each(|located| {
            let mut shelf = Shelf::new(self, located, query, prefix, host);
            shelf.add_stored();
            shelf
        })
    }

    fn unread(&self, shelves: &[Shelf]) -> Vec<Unread> {
        let unreachable =
            self.unreachable_stores().map(|store| Unread { path: store.path, error: store.error.unwrap_or_default() });
        let all: BTreeSet<_> = shelves.iter().flat_map(Shelf::unread).chain(unreachable).collect();
        all.into_iter().collect()
    }
}

fn keep_with_descendants(sessions: &mut Vec<Listed>, named: &[String]) {
    let mut kept: BTreeSet<Text> = named.iter().map(|id| Text::from(&**id)).collect();
    let mut known = 0;
    while kept.len() > known {
        known = kept.len();
        for session in &*sessions {
            if session.parent.as_ref().is_some_and(|parent| kept.contains(parent)) {
                kept.insert(session.id.clone());
            }
        }
    }
    sessions.retain(|session| kept.contains(&session.id));
}
