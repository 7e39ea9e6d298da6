//! Brings families back from the trash. Nothing is overwritten, and a bundle goes only once all of it is back.

use std::collections::{BTreeSet, HashMap};
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use self::files::{Targets, Unpacker};
use super::Site;
use super::batches::{Batches, Setback};
use super::writer::{Pace, Writer};
use crate::error::{Error, IoContext, Result};
use crate::report::StoreReport;
use crate::state::bundle::{self, Entry};
use crate::state::record;
use crate::state::trash::Bundle;
use crate::store::rows::copy::{Cell, EDITS_FOLDER, Edit, ROWS_FOLDER, RowsHeader, Special, VALUES_FOLDER};
use crate::store::rows::marks::Marks;
use crate::store::rows::stage::Stage;
use crate::warning::{Warning, counted};

mod files;

/// Text compresses to about a quarter.
const EXPANSION: u64 = 4;

/// Rows wait in temporary tables, and this bounds them.
const MAX_BATCH: u64 = 256 << 20;

struct Restore<'a> {
    site: &'a Site<'a>,
    writer: Writer<'a>,
    /// Whether the rows of the bundles may be back already.
    is_resuming: bool,
}

impl Site<'_> {
    /// Restores `bundles`, and lists in `report` those that came back.
    pub(crate) fn restore(&self, bundles: Vec<Bundle>, report: &mut StoreReport) -> Result<()> {
        report.restored.clear();
        Restore { site: self, writer: Writer::open(&self.target.store, self.host)?, is_resuming: false }
            .run(bundles, report)
    }
}

/// Finishes restoring the bundles of these names, as far as they are still in the trash.
pub(super) fn resume(site: &Site, names: &[String], report: &mut StoreReport) -> Result<()> {
    let names: BTreeSet<_> = names.iter().collect();
    let bundles = site.state.trash()?.bundles.into_iter().filter(|bundle| names.contains(&bundle.name)).collect();
    Restore { site, writer: Writer::open(&site.target.store, site.host)?, is_resuming: true }.run(bundles, report)
}

impl Restore<'_> {
    fn run(&self, mut bundles: Vec<Bundle>, report: &mut StoreReport) -> Result<()> {
        self.writer.check_health()?;
        // The newest first, which undoes runs in order. Some can come back only after others, hence the rounds.
        bundles.reverse();
        let conflicts = loop {
            let (mut conflicts, before) = (Vec::new(), report.restored.len());
            for of_one_run in bundles.chunk_by(|a, b| a.manifest.run == b.manifest.run) {
                let weights = of_one_run.iter().map(|bundle| bundle.bytes * EXPANSION).collect();
                let batches = Batches { disk_factor: 8, ceiling: MAX_BATCH, ..Batches::new(&self.writer, "Restoring") };
                let mut left = Vec::new();
                batches.run(weights, &mut left, |places, pace| self.attempt(of_one_run, places, pace, report))?;
                conflicts.extend(left.into_iter().map(|(place, why)| (of_one_run[place].clone(), why)));
            }
            if conflicts.is_empty() || report.restored.len() == before {
                break conflicts;
            }
            bundles = conflicts.into_iter().map(|(bundle, _)| bundle).collect();
        };
        if !self.site.state.channel_memory()?.loose.is_empty() && self.site.state.trash()?.bundles.is_empty() {
            self.site.state.update_channel(self.site.host, |memory| memory.loose.clear())?;
        }
        let conflict = |(bundle, why): &(Bundle, String)| {
            Warning::new("not-restored", format!("`{}` stays in the trash: {why}", bundle.manifest.sessions[0].id))
        };
        report.warnings.extend(conflicts.iter().map(conflict));
        if conflicts.is_empty() || self.is_resuming {
            return Ok(());
        }
        Err(Error::Invalid(format!(
            "{} could not be restored; nothing was overwritten",
            counted(conflicts.len(), "bundle")
        )))
    }

    fn attempt(&self, all: &[Bundle], places: &[usize], pace: Pace, report: &mut StoreReport) -> Result<(), Setback> {
        let (site, bundles): (_, Vec<_>) = (self.site, places.iter().map(|place| &all[*place]).collect());
        let mut stages: Vec<_> = self.writer.databases.iter().map(Stage::new).collect();
        let (mut bytes, mut incomplete) = (0, Vec::new());
        self.writer.snapshot(|| {
            let mut dropped = Vec::new();
            for (bundle, place) in bundles.iter().zip(places) {
                match self.load(bundle, &mut stages, &mut bytes) {
                    Ok(lacking) => incomplete.push(lacking),
                    Err(error) => dropped.push((*place, error.to_string())),
                }
            }
            Setback::unless_empty(dropped)
        })?;
        if bytes > self.writer.room()? {
            return Err(Error::NoRoom("what is in the bundle".to_owned()).into());
        }

        let mut is_journalled = false;
        let is_exact = match self.put_rows_back(&bundles, &mut stages, pace, &mut is_journalled) {
            Err(Error::Invalid(_)) if places.len() > 1 && !is_journalled => return Err(Setback::Split),
            Err(Error::Invalid(why)) if !is_journalled => return Err(Setback::Without(vec![(places[0], why)])),
            other => other?,
        };
        let unpacker = Unpacker::new(site, bundles.len());
        bundles.iter().try_for_each(|bundle| unpacker.unpack(bundle))?;
        unpacker.sync()?;
        let mut spent = Vec::new();
        for (bundle, lacking) in bundles.into_iter().zip(incomplete) {
            let kept = |why: &str| {
                let id = &bundle.manifest.sessions[0].id;
                Warning::new("bundle-kept", format!("`{id}` is back, and its bundle is kept: {why}"))
            };
            if !is_exact {
                report.warnings.push(kept("the session has changed since the restore was interrupted"));
            } else if !lacking.is_empty() {
                let lacking = Vec::from_iter(lacking).join("`, `");
                report.warnings.push(kept(&format!("there is no place now for `{lacking}`")));
            } else {
                spent.push(bundle);
            }
            report.restored.push(bundle.entry());
        }
        Bundle::remove_all(&spent, site.host)?;
        if !self.is_resuming {
            site.journal(&record::Entry::Settled { stayed: Vec::new() })?;
        }
        Ok(())
    }

    /// Verifies a bundle, stages its rows and checks that no file is in the way. Gives what has no place to go back to.
    fn load(&self, bundle: &Bundle, stages: &mut [Stage], bytes: &mut u64) -> Result<BTreeSet<String>> {
        let (mut lacking, mut values) = (BTreeSet::new(), HashMap::new());
        let mut targets = Targets::new(self.site, bundle);
        bundle::read_entries(&bundle.folder, &bundle.name, |path, entry| {
            *bytes += entry.size();
            let name = path.to_string_lossy();
            if name.starts_with(VALUES_FOLDER) {
                let mut value = Vec::new();
                entry.read_to_end(&mut value).while_("read", path)?;
                values.insert(name.into_owned(), value);
            } else if name.starts_with(ROWS_FOLDER) {
                stage_rows(path, entry, stages, &mut values, &mut lacking)?;
            } else if name.starts_with(EDITS_FOLDER) {
                for edit in serde_json::Deserializer::from_reader(BufReader::new(entry)).into_iter::<Edit>() {
                    let edit = edit.while_("read", path)?;
                    stages
                        .iter_mut()
                        .filter(|stage| stage.database().name == edit.database)
                        .for_each(|stage| stage.edits.push(edit.clone()));
                }
            } else {
                lacking.extend(targets.check(path, entry)?);
            }
            Ok(())
        })?;
        stages.iter_mut().for_each(|stage| lacking.append(&mut stage.homeless));
        Ok(lacking)
    }

    /// Says whether every row of the bundles is now in the store as it is in them.
    fn put_rows_back(
        &self,
        bundles: &[&Bundle],
        stages: &mut [Stage],
        pace: Pace,
        is_journalled: &mut bool,
    ) -> Result<bool> {
        let Site { state, host, .. } = self.site;
        let sessions = || bundles.iter().flat_map(|bundle| &bundle.manifest.sessions);
        let memory = state.channel_memory()?;
        for stage in stages.iter_mut() {
            let name = &stage.database().name;
            stage.edits.extend(memory.loose.iter().filter(|edit| edit.database == *name).cloned());
        }

        let mut is_exact = true;
        let loose = self.writer.turn(pace, |turn| {
            turn.change(|| {
                for stage in stages.iter_mut() {
                    let database = stage.database();
                    let rows = Marks::new(database, sessions().map(|session| (0, &*session.id)), false)?;
                    let has_session = database.is_primary() && rows.gone.first().is_some_and(|count| *count > 0);
                    // An id proves nothing, since the agent can have used it again. Only the rows themselves do.
                    if (has_session || !database.is_primary()) && stage.is_back()? {
                        continue;
                    } else if !has_session {
                        stage.insert()?;
                    } else if self.is_resuming && bundles.len() == 1 {
                        is_exact = false;
                        break;
                    } else {
                        return Err(Error::Invalid("a session with its id is in the store now".to_owned()));
                    }
                }
                Ok(())
            })?;
            let loose: Vec<_> = stages.iter_mut().flat_map(|stage| std::mem::take(&mut stage.edits)).collect();
            state.update_channel(host, |memory| {
                memory.restored.extend(sessions().map(|session| (session.id.clone(), host.now)));
                let new: Vec<_> = loose.iter().filter(|edit| !memory.loose.contains(edit)).cloned().collect();
                memory.loose.extend(new);
            })?;
            if !self.is_resuming {
                self.site
                    .journal(&record::Entry::Restoring(bundles.iter().map(|bundle| bundle.name.clone()).collect()))?;
            }
            *is_journalled = true;
            turn.commit_all().map(|()| loose)
        })?;
        state.update_channel(host, |memory| memory.loose = loose).map(|()| is_exact)
    }
}

fn stage_rows(
    path: &Path,
    entry: &mut Entry,
    stages: &mut [Stage],
    values: &mut HashMap<String, Vec<u8>>,
    lacking: &mut BTreeSet<String>,
) -> Result<()> {
    let mut lines = BufReader::with_capacity(1 << 16, entry).lines();
    let header: RowsHeader = serde_json::from_str(&lines.next().transpose().while_("read", path)?.unwrap_or_default())
        .while_("read", path)?;
    let Some(stage) = stages.iter_mut().find(|stage| stage.database().name == header.database) else {
        lacking.insert(header.database);
        return Ok(());
    };
    for line in lines {
        let mut cells: Vec<Cell> = serde_json::from_str(&line.while_("read", path)?).while_("read", path)?;
        for cell in &mut cells {
            let large = match cell {
                Cell::Special(Special::BlobEntry(name)) => values.remove(name).map(Special::Blob),
                Cell::Special(Special::TextEntry(name)) => values.remove(name).map(Special::TextBytes),
                _ => None,
            };
            if let Some(large) = large {
                *cell = Cell::Special(large);
            }
        }
        stage.add(&header, &cells)?;
    }
    Ok(())
}
