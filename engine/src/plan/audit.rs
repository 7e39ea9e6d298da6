//! Finds the backups that their names pass for current, and that are damaged or lack an edit to a row.
//!
//! Only a backup that there is reason to doubt is opened: its file has changed, or a database has.

use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use foldhash::HashSet;
use jiff::Timestamp;
use rayon::prelude::*;

use super::Judgement;
use crate::database::{Database, Exporter};
use crate::error::{IoContext, Result};
use crate::fs::probe;
use crate::rows::{ROWS_FOLDER, RowsHeader, VALUES_FOLDER};
use crate::session::SessionIdx;
use crate::state::backups::BackupFile;
use crate::state::bundle;
use crate::store::Store;

/// About how much of its databases a plan compares with their backups. Where that is not all, each day has its share.
const BUDGET: u64 = 64 << 20;

/// A session with its last backup.
pub(super) type BackedUp<'a> = (SessionIdx, &'a BackupFile);

/// Those of `sessions` that need a new backup.
pub(super) fn failing(
    sessions: &[BackedUp],
    judgement: &Judgement,
    databases: &[Database],
    now: Timestamp,
) -> Result<HashSet<SessionIdx>> {
    let survey = &judgement.survey;
    let written: Vec<_> = sessions.par_iter().map(|(_, backup)| backup.sound_since()).collect();
    let with_times = || sessions.iter().zip(&written);
    let mut failing: HashSet<_> = with_times().filter(|(_, time)| time.is_err()).map(|((at, _), _)| *at).collect();

    let Some(last_write) = last_write(survey.store)? else { return Ok(failing) };
    let predating = with_times().filter(|(_, time)| time.as_ref().is_ok_and(|time| *time <= last_write));
    let mut doubted: Vec<BackedUp> = predating.map(|(session, _)| *session).collect();
    let mean = databases.iter().map(Database::disk_bytes).sum::<Result<u64>>()?
        / survey.inventory.sessions.len().max(1) as u64;
    let shares = (mean * doubted.len() as u64).div_ceil(BUDGET);
    doubted.retain(|(at, _)| shares <= 1 || lot(survey.id(*at), now).is_multiple_of(shares));
    if !doubted.is_empty() {
        failing.extend(edited(&doubted, judgement, databases)?);
    }
    Ok(failing)
}

/// When any of a store's databases was last written to.
fn last_write(store: &Store) -> Result<Option<Timestamp>> {
    let mut last = None;
    for path in store.database_paths()? {
        let Some(database) = probe::real(&path)? else { continue };
        let mut wal = database.clone();
        wal.as_mut_os_string().push("-wal");
        for path in [database, wal] {
            if let Some(file) = probe::metadata(&path)?.filter(|file| file.len() > 0) {
                let modified = file.modified().io_context("read", &path)?;
                last = last.max(Some(Timestamp::try_from(modified).unwrap_or(Timestamp::MAX)));
            }
        }
    }
    Ok(last)
}

/// A number for a session that is drawn anew each day, so that no schedule of runs keeps missing it.
fn lot(id: &str, now: Timestamp) -> u64 {
    number(&blake3::hash(format!("{} {id}", now.as_second() / 86_400).as_bytes()))
}

fn number(hash: &blake3::Hash) -> u64 {
    hash.as_bytes()[..8].iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

/// Those of `sessions` whose rows are not those in their backups.
fn edited(sessions: &[BackedUp], judgement: &Judgement, databases: &[Database]) -> Result<Vec<SessionIdx>> {
    let Judgement { survey, verdicts, .. } = judgement;
    // Whole families are marked, as they are for a backup.
    let roots: HashSet<_> = sessions.iter().map(|(at, _)| verdicts.sessions[*at].root()).collect();
    let members = || survey.inventory.indices().filter(|at| roots.contains(&verdicts.sessions[*at].root()));
    let footprints = databases.iter().map(|database| {
        database.footprint(members().flat_map(|at| survey.ids_in(database, at).map(move |id| (at.raw(), id))))
    });
    let footprints = footprints.collect::<Result<Vec<_>>>()?;
    let exporters = footprints.iter().map(Exporter::new).collect::<Result<Vec<_>>>()?;

    let in_backup = |(_, BackupFile { folder, name }): &BackedUp| {
        let mut digest = RowsDigest::default();
        bundle::read_entries(folder, name, |path, entry| digest.add(path, entry).io_context("read", path))?;
        Ok(digest)
    };
    let in_backups: Vec<Result<_>> = sessions.par_iter().map(in_backup).collect();
    let mut edited = Vec::new();
    for ((at, _), in_backup) in sessions.iter().zip(in_backups) {
        let mut in_store = RowsDigest::default();
        bundle::copy_rows(&exporters, &(at.raw()..at.raw() + 1), &mut |name, _, content| {
            in_store.add(name.as_ref(), content).io_context("read", name)
        })?;
        edited.extend((!in_backup.is_ok_and(|it| it == in_store)).then_some(*at));
    }
    Ok(edited)
}

/// Stands for a session's own rows, whatever their order and their row numbers.
#[derive(Default, PartialEq, Eq)]
struct RowsDigest(u64);

impl RowsDigest {
    /// Takes any entry of a bundle.
    fn add(&mut self, name: &Path, content: &mut dyn Read) -> io::Result<()> {
        if name.starts_with(VALUES_FOLDER) {
            self.add_hash(&blake3::Hasher::new().update_reader(content)?.finalize());
        } else if name.starts_with(ROWS_FOLDER) {
            let mut lines = BufReader::new(content).split(b'\n');
            let header: RowsHeader = serde_json::from_slice(&lines.next().transpose()?.unwrap_or_default())?;
            for line in lines.take_while(|_| !header.shared) {
                let line = line?;
                let after_row_number = &line[memchr::memchr(b',', &line).unwrap_or(0)..];
                self.add_hash(&blake3::hash(after_row_number));
            }
        }
        Ok(())
    }

    fn add_hash(&mut self, hash: &blake3::Hash) {
        self.0 = self.0.wrapping_add(number(hash));
    }
}
