//! The lists that the server searches and pages: sessions by their text, and the trash with the backups.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use askama::Template;
use jiff::Timestamp;
use retain_engine::conversation::{Match, Needle};
use retain_engine::job::{Listed, Query, SessionList, StoreTrash, Whereabouts};
use retain_engine::report::TrashEntry;
use retain_engine::session::Text;
use retain_engine::{Host, Job};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::render::{html, sessions, words};
use crate::serve::Server;

const PAGE: usize = 50;
/// How many of the newest runs can be undone from the list.
const MOST_RUNS: usize = 10;

/// A page of a list.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(in crate::serve) struct Lookup {
    /// What to look for, in any case.
    #[serde(default)]
    text: String,
    /// How many to pass over.
    #[serde(default)]
    offset: usize,
}

#[derive(Default, Template)]
#[template(path = "live/list.html")]
struct List {
    rows: Vec<Row>,
    offset: usize,
    total: usize,
    /// What to say if there is no row.
    empty: &'static str,
    errors: Vec<String>,
    /// The newest first.
    runs: Vec<TrashingRun>,
}

/// A session, or a bundle by its root.
struct Row {
    id: Text,
    title: Option<Text>,
    project: Option<Text>,
    store: Text,
    store_path: String,
    whereabouts: Whereabouts,
    bytes: Option<u64>,
    /// When it was last used, or trashed.
    time: Option<Timestamp>,
    /// What becomes of it.
    fate: String,
    matches: Vec<Match>,
}

/// What is still in the trash of all that one run put there.
struct TrashingRun {
    id: String,
    time: Timestamp,
    conversations: u64,
}

pub(in crate::serve) fn search(server: &Server, host: &Host, lookup: Lookup) -> Result<String> {
    let job = server.job(None, host)?;
    let text = Some(Needle::literal(&lookup.text)?);
    let query = Query { text, offset: lookup.offset, limit: Some(PAGE), ..Query::default() };
    let SessionList { sessions, total, errors } = job.sessions(&query, host);
    Ok(html::document(&List {
        rows: sessions.into_iter().map(|session| Row::of_session(session, &job, host)).collect(),
        offset: lookup.offset,
        total,
        empty: "No conversation contains that text.",
        errors: errors.into_iter().map(|unread| format!("{}: {}", unread.path, unread.error)).collect(),
        runs: Vec::new(),
    }))
}

pub(in crate::serve) fn trash(server: &Server, host: &Host, lookup: Lookup) -> Result<String> {
    let job = server.job(None, host)?;
    let stores = job.trash(host);
    let mut errors: Vec<_> = stores.iter().flat_map(|store| store.errors.clone()).collect();
    let mut list = |whereabouts, text| {
        let found = job.sessions(&Query { whereabouts: Some(whereabouts), text, ..Query::default() }, host);
        errors.extend(found.errors.into_iter().map(|unread| unread.error));
        found.sessions
    };
    let text = lookup.text.trim();
    let needle = (!text.is_empty()).then(|| Needle::literal(text)).transpose()?;
    let hits = needle.into_iter().flat_map(|it| [(Whereabouts::Trash, it.clone()), (Whereabouts::Backup, it)]);
    let hits = hits.flat_map(|(place, needle)| list(place, Some(needle)));
    let hits: HashMap<_, _> = hits.map(|session| ((session.bundle, session.id), session.matches)).collect();
    let matches = |bundle: &Option<String>, ids: &[Text]| {
        ids.iter().find_map(|id| hits.get(&(bundle.clone(), id.clone()))).cloned().unwrap_or_default()
    };

    let mut rows = Vec::new();
    for store in &stores {
        rows.extend(store.bundles.iter().filter_map(|bundle| {
            Row::of_bundle(bundle, store, matches(&Some(bundle.bundle.clone()), &bundle.sessions))
        }));
    }
    for mut session in list(Whereabouts::Backup, None) {
        session.matches = matches(&session.bundle, std::slice::from_ref(&session.id));
        rows.push(Row::of_session(session, &job, host));
    }
    let lowered = text.to_lowercase();
    rows.retain(|row| !row.matches.is_empty() || row.is_named(&lowered));
    rows.sort_by(|a, b| b.time.cmp(&a.time).then_with(|| a.id.cmp(&b.id)));
    errors.sort();
    errors.dedup();

    let total = rows.len();
    // A restore can take the last row of the last page.
    let offset = lookup.offset.min(total.saturating_sub(1) / PAGE * PAGE);
    Ok(html::document(&List {
        rows: rows.into_iter().skip(offset).take(PAGE).collect(),
        offset,
        total,
        empty: match (text, &errors[..]) {
            ("", []) => "The trash is empty, and no backup stands in for a session.",
            ("", _) => "Nothing in the trash can be read.",
            _ => "Nothing in the trash or the backups has that text.",
        },
        errors,
        runs: if text.is_empty() { trashing_runs(&stores) } else { Vec::new() },
    }))
}

fn trashing_runs(stores: &[StoreTrash]) -> Vec<TrashingRun> {
    let mut runs = BTreeMap::new();
    for TrashEntry { run, trashed, .. } in stores.iter().flat_map(|store| &store.bundles) {
        let new = || TrashingRun { id: run.clone(), time: *trashed, conversations: 0 };
        runs.entry(Reverse(run)).or_insert_with(new).conversations += 1;
    }
    runs.into_values().take(MOST_RUNS).collect()
}

impl Row {
    fn of_session(session: Listed, job: &Job, host: &Host) -> Self {
        let fate = match &session.holds[..] {
            [] => session.fate.map(|fate| sessions::fate(fate, host.now)).unwrap_or_default(),
            holds => format!("held by {}", holds.join(", ")),
        };
        let store_path = job.location_of(&session).path.to_string_lossy().into_owned();
        let Listed { id, title, project, store, whereabouts, bytes, updated, matches, .. } = session;
        Self { id, title, project, store, store_path, whereabouts, bytes, time: updated, fate, matches }
    }

    fn of_bundle(bundle: &TrashEntry, store: &StoreTrash, matches: Vec<Match>) -> Option<Self> {
        Some(Self {
            id: bundle.sessions.first()?.clone(),
            title: bundle.title.clone(),
            project: bundle.project.clone(),
            store: store.name.clone(),
            store_path: store.path.clone(),
            whereabouts: Whereabouts::Trash,
            bytes: Some(bundle.bytes),
            time: Some(bundle.trashed),
            fate: match (&bundle.held_by, bundle.purge) {
                (Some(hold), _) => format!("held by {hold}"),
                (None, Some(purge)) => format!("kept until {}", words::date(purge)),
                (None, None) => "kept forever".to_owned(),
            },
            matches,
        })
    }

    /// Whether its title, its id or its project has `text`, which is in lower case.
    fn is_named(&self, text: &str) -> bool {
        [&self.id].into_iter().chain(&self.title).chain(&self.project).any(|name| name.to_lowercase().contains(text))
    }
}

impl List {
    /// The offsets of the pages before and after this one, each with its button's label.
    fn neighbours(&self) -> [(&'static str, Option<usize>); 2] {
        let previous = (self.offset > 0).then(|| self.offset.saturating_sub(PAGE));
        [("Previous", previous), ("Next", Some(self.offset.saturating_add(PAGE)).filter(|next| *next < self.total))]
    }

    /// `51 to 100 of 1,200`
    fn range(&self) -> String {
        let [first, last, total] =
            [self.offset + 1, self.offset + self.rows.len(), self.total].map(|count| words::number(count as u64));
        format!("{first} to {last} of {total}")
    }
}

/// An excerpt before its match, the match, and what follows.
fn parts(Match { excerpt, range }: &Match) -> (&str, &str, &str) {
    (&excerpt[..range.start], &excerpt[range.clone()], &excerpt[range.end..])
}
