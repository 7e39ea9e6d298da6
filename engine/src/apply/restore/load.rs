//! The first reading of a bundle: it is verified, its rows are staged, and no file may be in the way.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use serde::de::DeserializeOwned;

use super::files::Destinations;
use super::repoint::{Repointing, path_cells};
use crate::apply::StoreRun;
use crate::database::Importer;
use crate::error::{IoContext, Result};
use crate::rows::{Cell, EDITS_FOLDER, Edit, ROWS_FOLDER, RowsHeader, Special, VALUES_FOLDER};
use crate::state::bundle::{self, BundleEntry};
use crate::state::trash::Bundle;
use crate::store::adapter::AgentAdapter;

/// What reading a bundle has shown.
#[derive(Default)]
pub(super) struct Loaded {
    /// Its size, unpacked.
    pub(super) bytes: u64,
    /// The databases, tables, columns and folders that it has something for, and that are not there now.
    pub(super) unplaced: BTreeSet<String>,
}

/// Reads a whole bundle into `stages`, of which there is one for each database. The store is not changed.
pub(super) fn load(
    store_run: &StoreRun,
    bundle: &Bundle,
    repointing: &Repointing,
    stages: &mut [Importer],
) -> Result<Loaded> {
    let (large_values, shared_rows, loaded) = Default::default();
    let mut loader =
        Loader { adapter: store_run.located.store.adapter, stages, repointing, large_values, shared_rows, loaded };
    let mut destinations = Destinations::new(store_run, bundle, repointing);
    bundle::read_entries(&bundle.folder, &bundle.name, |path, entry| {
        loader.loaded.bytes += entry.size();
        let name = path.to_string_lossy();
        if name.starts_with(VALUES_FOLDER) {
            let mut value = Vec::new();
            entry.read_to_end(&mut value).io_context("read", path)?;
            loader.large_values.insert(name.into_owned(), value);
        } else if name.starts_with(ROWS_FOLDER) {
            loader.stage_rows(path, entry)?;
        } else if name.starts_with(EDITS_FOLDER) {
            loader.stage_edits(path, entry)?;
        } else {
            loader.loaded.unplaced.extend(destinations.check(path, entry)?);
        }
        Ok(())
    })?;
    for stage in loader.stages {
        loader.loaded.unplaced.append(stage.unplaced());
    }
    Ok(loader.loaded)
}

struct Loader<'s, 'a> {
    adapter: &'static dyn AgentAdapter,
    stages: &'s mut [Importer<'a>],
    repointing: &'s Repointing,
    /// Values with entries of their own, by the entry's name, until the row that they are in is read.
    large_values: HashMap<String, Vec<u8>>,
    /// The rowid of each shared row, by a digest of its table and its values.
    shared_rows: HashMap<blake3::Hash, Cell<'static>>,
    loaded: Loaded,
}

impl Loader<'_, '_> {
    fn stage_rows(&mut self, path: &Path, entry: &mut BundleEntry) -> Result<()> {
        let mut lines = BufReader::with_capacity(1 << 16, entry).lines();
        let header: RowsHeader =
            lines.next().unwrap_or(Ok(String::new())).and_then(|line| parse(&line)).io_context("read", path)?;
        let Some(stage) = self.stages.iter_mut().find(|stage| stage.database().goes_by(&header.database)) else {
            self.loaded.unplaced.insert(header.database);
            return Ok(());
        };
        let paths = path_cells(&header.columns, self.adapter);
        for line in lines {
            let line = line.io_context("read", path)?;
            let mut cells: Vec<Cell> = parse(&line).io_context("read", path)?;
            // Shared rows with equal values come back as one, since several bundles can have the same row.
            if let Some(((_, values), rowid)) = line.split_once(',').zip(cells.first()).filter(|_| header.shared) {
                let digest = blake3::Hasher::new().update(header.table.as_bytes()).update(values.as_bytes()).finalize();
                if self.shared_rows.entry(digest).or_insert_with(|| rowid.clone()) != rowid {
                    self.loaded.unplaced.insert(header.table.clone());
                }
            }
            for cell in &mut cells {
                let large = match cell {
                    Cell::Special(Special::BlobEntry(name)) => self.large_values.remove(name).map(Special::Blob),
                    Cell::Special(Special::TextEntry(name)) => self.large_values.remove(name).map(Special::TextBytes),
                    _ => None,
                };
                if let Some(large) = large {
                    *cell = Cell::Special(large);
                }
            }
            for at in &paths {
                cells.get_mut(*at).into_iter().for_each(|cell| self.repointing.cell(cell));
            }
            stage.add(&header, cells)?;
        }
        Ok(())
    }

    fn stage_edits(&mut self, path: &Path, entry: &mut BundleEntry) -> Result<()> {
        for edit in serde_json::Deserializer::from_reader(BufReader::new(entry)).into_iter::<Edit>() {
            let edit = edit.io_context("read", path)?;
            match self.stages.iter_mut().find(|stage| stage.database().goes_by(&edit.database)) {
                Some(stage) => stage.add_edit(edit),
                None => self.loaded.unplaced.extend([edit.database]),
            }
        }
        Ok(())
    }
}

fn parse<T: DeserializeOwned>(line: &str) -> io::Result<T> {
    Ok(serde_json::from_str(line)?)
}
