//! `holds.json`: the holds on record for a store, in its data directory and in each [neighbour](super::identity).

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::folder::Site;
use super::identity::Part;
use super::{State, load, parse_versioned, rewrite};
use crate::error::{Error, IoContext, Result};
use crate::fs::dir::Dir;
use crate::fs::{RawPath, probe};
use crate::host::Host;
use crate::session::Text;

const FILE: &str = "holds.json";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct HoldsFile {
    holds: Vec<HoldRecord>,
    /// In a server, its numbers for the tables that the holds protect.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    tables: BTreeSet<i64>,
    /// And `SCHEMA.TABLE` for each of them.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    table_names: BTreeSet<String>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct HoldRecord {
    /// The `hold` block.
    pub(super) text: String,
    /// Its end, which a later block of the same name can move.
    pub(super) until: Option<Timestamp>,
    /// What `~` in it means.
    pub(super) home: Option<String>,
    /// Each directory in it that has led through a symlink, with where it led. Agents record that path.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) followed: BTreeSet<(String, String)>,
    /// Each way in which a store was seen when the hold was recorded for it.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) views: BTreeSet<View>,
    /// Whether `keep` placed it, so that no policy has to have it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) keep: bool,
    /// Whether only a neighbour has it. It then stays there alone, so that whoever placed it can end it.
    #[serde(skip)]
    pub(super) is_neighbours: bool,
    /// Whether it was placed only on other databases in the data directory, or other tables of a server. It binds this one, which cannot end it.
    #[serde(skip)]
    pub(super) is_siblings: bool,
}

/// A store as one policy saw it. The hold must mean as much when the same sessions are reached in another way.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct View {
    /// The store's sources. In the file, those in its own data directory are relative, so that a store can move.
    pub(super) sources: Vec<RawPath>,
    pub(super) store: Text,
    pub(super) kind: Text,
    /// The facts that the hold needs, as far as the store's layout supplied them.
    pub(super) facts: Vec<String>,
    /// Where a policy's own layout read each fact that the hold tests.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) read_from: BTreeMap<String, BTreeSet<String>>,
    /// Each `TABLE.COLUMN` that could hold the ids of its sessions.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) ids: BTreeSet<String>,
    /// Each pattern of a name from which a transcript's session took its id.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) file_ids: BTreeSet<String>,
    /// The kinds of link that made its families.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) links: BTreeSet<String>,
    /// Whether it had a database beside its transcripts.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) has_database: bool,
}

impl View {
    fn with_sources(self, change: impl Fn(&Path) -> PathBuf) -> Self {
        Self { sources: self.sources.iter().map(|path| RawPath(change(&path.0))).collect(), ..self }
    }

    pub(super) fn read_in(self, folder: &Path) -> Self {
        self.with_sources(|source| folder.join(source))
    }

    pub(super) fn written_in(self, folder: &Path) -> Self {
        self.with_sources(|source| match source.strip_prefix(folder) {
            Ok(inside) => inside.to_owned(),
            Err(_) => source.to_owned(),
        })
    }
}

impl HoldRecord {
    fn with_views(self, change: impl Fn(View) -> View) -> Self {
        Self { views: self.views.into_iter().map(change).collect(), ..self }
    }

    fn read_in(self, folder: &Path) -> Self {
        self.with_views(|view| view.read_in(folder))
    }

    fn written_in(self, folder: &Path) -> Self {
        self.with_views(|view| view.written_in(folder))
    }
}

impl State {
    /// Whether a view is of this store's sessions, or of a database beside it that may have been renamed to this one.
    pub(super) fn is_seen_in(&self, view: &View) -> bool {
        let is_renamed = |source: &Path| {
            let is_beside = self.identity.database.as_ref().is_some_and(|own| own.parent() == source.parent());
            is_beside && view.kind == self.identity.kind && !matches!(probe::metadata(source), Ok(Some(_)))
        };
        view.sources.iter().any(|source| self.identity.overlaps(&source.0) || is_renamed(&source.0))
    }

    /// Whether a view is of another kind, whose sessions are in other tables.
    pub(super) fn has_other_tables_than(&self, view: &View) -> bool {
        view.kind != self.identity.kind && !view.ids.is_empty() && view.ids.is_disjoint(&self.identity.ids)
    }

    /// Whether a record in a neighbour is about this store. One without views does not say, so it may be.
    fn is_subject_of(&self, record: &HoldRecord) -> bool {
        record.views.is_empty() || record.views.iter().any(|view| self.is_seen_in(view))
    }

    /// Whether a view in `record` is of other sessions in the data directory, whose holds this command cannot end.
    fn is_of_sibling(&self, view: &View, record: &HoldRecord) -> bool {
        let own = &self.identity;
        // A database that is out of reach binds like a renamed one, and may well be there.
        let is_out_of_reach =
            |source: &RawPath| !own.overlaps(&source.0) && !matches!(probe::metadata(&source.0), Ok(Some(_) | None));
        if self.is_seen_in(view) && !self.has_other_tables_than(view) && !view.sources.iter().any(is_out_of_reach) {
            return false;
        }
        let is_companion = |source: &RawPath| {
            own.companions.iter().any(|(kind, path)| *kind == view.kind && source.0.starts_with(path))
        };
        // The pattern of another kind's transcripts is there as long as its first folders are.
        let is_there = |source: &RawPath| {
            let is_literal = |name: &&OsStr| view.kind == own.kind || !name.to_string_lossy().contains(['*', '?', '{']);
            !probe::is_gone(&PathBuf::from_iter(source.0.iter().take_while(is_literal)))
        };
        // A policy speaks for all its stores, while `keep` is about one session.
        (record.keep || !view.sources.iter().any(is_companion)) && view.sources.iter().any(is_there)
    }

    /// Marks each record that only siblings have placed. Of one that they share with this store, sets their part apart.
    fn with_siblings_apart(&self, mut records: Vec<HoldRecord>) -> Vec<HoldRecord> {
        let of_siblings: Vec<_> = records.iter_mut().filter_map(|record| self.split_off_siblings(record)).collect();
        records.extend(of_siblings);
        records
    }

    fn split_off_siblings(&self, record: &mut HoldRecord) -> Option<HoldRecord> {
        let (theirs, others): (BTreeSet<_>, BTreeSet<_>) =
            record.views.iter().cloned().partition(|view| self.is_of_sibling(view, record));
        if theirs.is_empty() || others.is_empty() {
            record.is_siblings = !theirs.is_empty();
            return None;
        }
        record.views = others;
        Some(HoldRecord { views: theirs, is_siblings: true, ..record.clone() })
    }

    /// Every hold in the data directory, and those in the neighbours that are about this store.
    pub(super) fn hold_records(&self) -> Result<Vec<HoldRecord>> {
        let read = |site: Site, real: &Path| -> Result<Vec<_>> {
            Ok(load::<HoldsFile>(site, FILE)?.holds.into_iter().map(|record| record.read_in(real)).collect())
        };
        let mut records = self.with_siblings_apart(read(self.site(), &self.identity.data)?);
        if let Some((server, _)) = &self.server {
            let others = server.files_of_others(FILE)?;
            let reached = if others.is_empty() { BTreeMap::new() } else { server.tables_reached()? };
            for (json, is_named) in others {
                let HoldsFile { holds, tables, table_names } = parse_versioned(&json).io_context("read", FILE)?;
                if !is_named
                    && !reached.iter().any(|(number, name)| tables.contains(number) || table_names.contains(name))
                {
                    continue;
                }
                let found = holds.into_iter();
                let seen_here = found
                    .map(|record| record.with_views(|view| view.with_sources(|_| self.identity.sources[0].clone())));
                records.extend(seen_here.map(|record| HoldRecord { is_neighbours: true, is_siblings: true, ..record }));
            }
        }
        // Several neighbours can have a copy of one record.
        let mut seen = BTreeSet::new();
        for neighbour in self.identity.neighbours.iter().filter(|neighbour| neighbour.has_lock()) {
            let found = read(Site::Disk(&Dir::open(&neighbour.path)?), &neighbour.path)?;
            let found = found.into_iter().filter(|record| self.is_subject_of(record) && seen.insert(record.clone()));
            // The policy of a folder below has no say over what the whole store holds.
            let is_wider = |view: &View| {
                neighbour.has == Part::State
                    && self.identity.data.starts_with(&neighbour.path)
                    && view.sources.iter().any(|source| !self.identity.sources.contains(&source.0))
            };
            records.extend(self.with_siblings_apart(found.collect()).into_iter().map(|record| {
                let is_siblings = record.is_siblings || (!record.keep && record.views.iter().any(is_wider));
                HoldRecord { is_neighbours: true, is_siblings, ..record }
            }));
        }
        Ok(records)
    }

    /// Replaces what [`Self::hold_records`] gave. The locks must be held.
    pub(super) fn replace_hold_records(&self, records: &[HoldRecord], host: &Host) -> Result<()> {
        let written_in = |folder: &Path, record: &HoldRecord| {
            HoldRecord { is_neighbours: false, is_siblings: false, ..record.clone() }.written_in(folder)
        };
        let own =
            records.iter().filter(|record| !record.is_neighbours).map(|record| written_in(&self.identity.data, record));
        let holds: Vec<_> = own.collect();
        let server = self.server.as_ref().filter(|_| !holds.is_empty());
        let reached = server.map(|(server, _)| server.tables_reached()).transpose()?.unwrap_or_default();
        rewrite(self.site(), FILE, host, |file: &mut HoldsFile| {
            // A table that has been moved away may still have the held sessions.
            let earlier = if holds.is_empty() { HoldsFile::default() } else { std::mem::take(file) };
            *file = HoldsFile { holds, ..earlier };
            file.tables.extend(reached.keys());
            file.table_names.extend(reached.into_values());
        })?;
        for neighbour in self.identity.neighbours.iter().filter(|it| it.has_lock() || !records.is_empty()) {
            let copied = rewrite(Site::Disk(&Dir::open(&neighbour.path)?), FILE, host, |file: &mut HoldsFile| {
                let before = file.holds.len();
                file.holds.retain(|record| !self.is_subject_of(&record.clone().read_in(&neighbour.path)));
                if neighbour.has != Part::State || file.holds.len() < before {
                    let (copies, mut seen) =
                        (records.iter().map(|record| written_in(&neighbour.path, record)), BTreeSet::new());
                    file.holds.extend(copies.filter(|copy| seen.insert(copy.clone())));
                }
            });
            // No run can lock a store in a folder that takes no `.retain/`.
            let is_closed = |error: &Error| {
                [ErrorKind::PermissionDenied, ErrorKind::ReadOnlyFilesystem].into_iter().any(|kind| error.is_io(kind))
            };
            copied.or_else(|error| if is_closed(&error) && !neighbour.has_lock() { Ok(()) } else { Err(error) })?;
        }
        Ok(())
    }
}
