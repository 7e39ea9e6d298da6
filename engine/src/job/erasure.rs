//! The end of an erasure: a search for what it removed, so that its receipt can say where text remains.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use regex_automata::meta::Regex;
use walkdir::WalkDir;

use super::Run;
use super::{Job, Listed, Query, Whereabouts};
use crate::conversation::{Message, MessageKind, Needle};
use crate::error::Result;
use crate::host::Host;
use crate::report::{Remnant, SearchReport, StoreReport};
use crate::session::Text;
use crate::state::State;
use crate::warning::and_more;

/// A shorter phrase is in anyone's text.
const MIN_PHRASE_BYTES: usize = 12;
const MAX_PHRASE_BYTES: usize = 48;
const PHRASES_PER_SESSION: usize = 8;
const MAX_PHRASES: usize = 400;
/// A shorter id is in any binary file.
const MIN_USER_BYTES: usize = 5;
const CHUNK_BYTES: u64 = 1 << 20;

/// What an erasure looks for afterwards. The phrases are only ever in memory.
#[derive(Clone, Debug, Default)]
pub(crate) struct Erasure {
    user: Option<String>,
    sessions: Vec<Sampled>,
    /// Why the user may have more sessions.
    doubts: Vec<String>,
    /// The sessions that stay, in any store: a route can lead into another profile.
    staying: BTreeSet<Text>,
}

#[derive(Clone, Debug)]
struct Sampled {
    /// The path of its store.
    store: String,
    id: Text,
    /// The error is why its conversation could not be read.
    phrases: Result<Vec<String>, String>,
}

impl Erasure {
    /// Takes phrases from `sessions`, which the job of `run` has listed.
    pub(crate) fn sample(run: &Run, sessions: &[Listed], user: Option<String>, doubts: &[String]) -> Self {
        let (job, host) = run.job_and_host();
        let planned = run.report().stores.iter().flat_map(|store| &store.sessions).filter(|_| user.is_some());
        let staying = planned.filter(|it| !it.action.removes()).map(|it| it.id.clone()).collect();
        let sample = |session: &Listed| {
            let (mut own, mut others) = (Vec::new(), Vec::new());
            let mut visit = |message: Message| {
                let phrases =
                    if message.role == "user" && message.kind == MessageKind::Text { &mut own } else { &mut others };
                if phrases.len() < PHRASES_PER_SESSION {
                    phrases.extend(phrase_in(&message.text).map(str::to_owned));
                }
                Ok(())
            };
            let read = job.open(session, host, |conversation| conversation.messages(&mut visit)).flatten();
            let phrases = read.map(|()| if own.is_empty() { others } else { own }).map_err(|error| error.to_string());
            Sampled { store: job.path_of(session), id: session.id.clone(), phrases }
        };
        Self { user, staying, doubts: doubts.to_vec(), sessions: sessions.iter().map(sample).collect() }
    }

    /// Before a person's sessions go, drops the routes to them that are kept outside the database.
    pub(super) fn unroute(&self, job: &Job, place: usize, planned: &StoreReport) -> Result<()> {
        let (store, Some(user)) = (&job.found.stores[place].store, &self.user) else { return Ok(()) };
        if planned.error.is_some() {
            return Ok(());
        }
        let leaving: BTreeSet<_> = planned.sessions.iter().filter(|it| it.action.removes()).map(|it| &*it.id).collect();
        let stays = |id: &str| self.staying.contains(id) && !leaving.contains(id);
        let own: BTreeSet<_> = self.sessions.iter().filter(|it| it.store == planned.path).map(|it| &*it.id).collect();
        store.adapter.unroute(store, &|id, owner| !stays(id) && (own.contains(id) || owner == Some(user)))
    }

    /// Searches the store that `done` reports on.
    pub(super) fn search(&self, job: &Job, done: &StoreReport, host: &Host) -> SearchReport {
        let mut report = SearchReport::default();
        report.remains.extend(self.doubts.iter().map(|doubt| Remnant::new("other sessions", doubt.clone())));
        let in_index = |index| Remnant::new(index, "this search index may keep its words".to_owned());
        report.remains.extend(done.unerased_indexes.iter().map(in_index));
        let left = job.sessions(&Query::default(), host).sessions;
        let left: Vec<_> = left.iter().filter(|session| job.path_of(session) == done.path).collect();
        let (mut stayed, mut phrases) = (BTreeSet::new(), Vec::new());
        for Sampled { id, phrases: own, .. } in self.sessions.iter().filter(|it| it.store == done.path) {
            match (left.iter().find(|session| session.id == *id), own) {
                (Some(session), _) if stayed.insert(id) => {
                    report.remains.push(in_session(session, why_kept(session, done)))
                }
                (Some(_), _) => {}
                (None, Ok(own)) => phrases.extend(own.iter().enumerate()),
                (None, Err(error)) => {
                    report.remains.push(Remnant::new(id, format!("its text was not searched for: {error}")))
                }
            }
        }
        // Each session's first phrase comes before any session's second.
        phrases.sort();
        let phrases: BTreeSet<_> = phrases.into_iter().take(MAX_PHRASES).map(|(_, phrase)| escaped(phrase)).collect();
        let mut patterns = Vec::from_iter(phrases);
        report.phrases = patterns.len() as u64;
        if !patterns.is_empty() {
            search_sessions(job, &patterns, &stayed, done, &mut report, host);
        }
        let user = self.user.as_deref().filter(|user| user.len() >= MIN_USER_BYTES);
        patterns.extend(user.map(|user| format!(r"(?-u:[^0-9A-Za-z]){}(?-u:[^0-9A-Za-z])", escaped(user))));
        let mut stores = job.found.stores.iter().map(|located| &located.store);
        if let Some(store) = stores.find(|store| store.server.is_none() && store.path().to_string_lossy() == done.path)
        {
            search_files(&store.data, &patterns, done, &mut report);
            let why =
                "this home uses the same database, and has files, a trash and backups of its own; erase there too";
            report.remains.extend(store.recorded_homes.iter().map(|home| unsearched(home.data.display(), why)));
            match State::of(store).and_then(|state| Ok((state.abandoned_bundles()?, state.via_folder()?))) {
                Ok((bundles, via)) => {
                    report.remains.extend(bundles.first().map(|first| {
                        let place = format!("{}{}", first.display(), and_more(bundles.len()));
                        unsearched(place, "it came from another database of this name, which is gone")
                    }));
                    let why = "an interrupted `optimize` may have left a copy of the database there";
                    report.remains.extend(via.map(|folder| unsearched(folder.display().to_string(), why)));
                }
                Err(error) => report.remains.push(unsearched(&done.path, error)),
            }
        }
        report
    }
}

fn why_kept(session: &Listed, done: &StoreReport) -> String {
    let entry = done.sessions.iter().find(|entry| entry.id == session.id);
    match (session.holds.first(), entry) {
        (Some(hold), _) => format!("it is held by {hold}"),
        (None, Some(entry)) => format!("it was not removed: {}", entry.reason),
        (None, None) => "its bundle was not removed".to_owned(),
    }
}

fn in_session(session: &Listed, why: String) -> Remnant {
    let place = match session.whereabouts {
        Whereabouts::Store => "",
        Whereabouts::Trash => " in the trash",
        Whereabouts::Backup => " in a backup",
    };
    Remnant::new(format!("session {}{place}", session.id), why)
}

/// Looks in the decoded text of the other sessions, those in bundles included.
fn search_sessions(
    job: &Job,
    patterns: &[String],
    stayed: &BTreeSet<&Text>,
    done: &StoreReport,
    report: &mut SearchReport,
    host: &Host,
) {
    let found = match Needle::regex(&patterns.join("|")) {
        Ok(needle) => job.sessions(&Query { text: Some(needle), ..Query::default() }, host),
        Err(error) => return report.remains.push(unsearched(&done.path, error)),
    };
    let others = found.sessions.iter().filter(|it| job.path_of(it) == done.path && !stayed.contains(&it.id));
    report.remains.extend(others.map(|it| in_session(it, "another conversation has the same words".to_owned())));
    let errors = found.errors.iter().filter(|unread| unread.path == done.path);
    report.remains.extend(errors.map(|unread| unsearched(&unread.path, &unread.error)));
}

/// Looks at the bytes of every file in the data directory, whatever the layout says of it. No database may be open,
/// since closing a file drops the process's locks on it.
fn search_files(data: &Path, patterns: &[String], done: &StoreReport, report: &mut SearchReport) {
    let syntax = regex_automata::util::syntax::Config::new().utf8(false);
    let regex = match Regex::builder().syntax(syntax).build_many(patterns) {
        Ok(regex) => regex,
        Err(error) => return report.remains.push(unsearched(data.display(), error)),
    };
    for entry in WalkDir::new(data).sort_by_file_name() {
        let path = match entry {
            Ok(entry) if entry.file_type().is_file() => entry.into_path(),
            Ok(_) => continue,
            Err(error) => {
                report.remains.push(unsearched(error.path().unwrap_or(data).display(), &error));
                continue;
            }
        };
        report.files += 1;
        let is_database =
            path.parent() == Path::new(&done.path).parent() && path.to_string_lossy().starts_with(&done.path);
        let why = match has_match(&path, &regex) {
            Ok(false) => continue,
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            Err(error) => format!("it could not be searched: {error}"),
            Ok(true) if is_database && done.erasure_pending => "its unused pages have not been cleared yet".to_owned(),
            Ok(true) if is_database => {
                "rows that belong to no erased session have the same words or user id".to_owned()
            }
            Ok(true) => "this file belongs to no erased session, and has the same words or user id".to_owned(),
        };
        report.remains.push(Remnant::new(path.display(), why));
    }
}

fn unsearched(place: impl ToString, error: impl std::fmt::Display) -> Remnant {
    Remnant::new(place, format!("it could not be searched: {error}"))
}

fn has_match(path: &Path, regex: &Regex) -> io::Result<bool> {
    /// What is kept of one chunk, so that a match across two is found.
    const OVERLAP: usize = 1024;
    let (mut file, mut window) = (File::open(path)?, vec![b'\n']);
    loop {
        let is_last = file.by_ref().take(CHUNK_BYTES).read_to_end(&mut window)? == 0;
        window.extend(is_last.then_some(b'\n'));
        let is_match = regex.is_match(&window);
        if is_match || is_last {
            return Ok(is_match);
        }
        window.drain(..window.len().saturating_sub(OVERLAP));
    }
}

/// The longest run of words in `text`. It has no character that JSON or a log would escape.
fn phrase_in(text: &str) -> Option<&str> {
    let runs = text.split(|c: char| !c.is_alphanumeric() && !" -_.,@".contains(c)).map(str::trim);
    let longest = runs.max_by_key(|run| run.len()).filter(|run| run.len() >= MIN_PHRASE_BYTES)?;
    Some(longest[..longest.floor_char_boundary(MAX_PHRASE_BYTES)].trim_end())
}

fn escaped(text: &str) -> String {
    text.chars().map(|c| format!(r"\x{{{:x}}}", u32::from(c))).collect()
}
