//! Compacts a database on a disk with no room, from a copy on another disk.
//!
//! This is the one place where retain writes a database's bytes itself. The header is spoilt first and written last,
//! so that no agent can use a half-written file, and while it is spoilt it names the whole copy.
//!
//! That name holds the digests of the database before and after. They prove that a copy is undamaged before it is
//! written back, and that the store has its content before it is removed.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use super::compact::{COPY, DRAFT, ScratchDatabase, TWIN, remove_database};
use crate::error::{Error, IoContext, Refusal, Result};
use crate::fs::dir::{Dir, Owner, split};
use crate::fs::{FileInfo, Positioned, open_to_overwrite, path_from_bytes, platform};
use crate::host::{Host, Step};
use crate::sqlite::Database;
use crate::sqlite::connection::Db;
use crate::sqlite::health::expect_ok;
use crate::sqlite::locks::handle::Handle;

/// One disk sector, which is written whole or not at all.
const HEADER: usize = 512;

const MARKER: &[u8] = b"Run `retain optimize` to finish. This database is whole in\n";

/// A whole copy is called `whole-BEFORE-AFTER.db`. In format 1 it is [`COPY`], and the header names only its folder.
const WHOLE: &str = "whole-";

/// Refuses a folder that a restart would empty, unless the database would go with it.
pub(crate) fn expect_lasting(folder: &Path, database: &Path) -> Result<()> {
    let device = |path: &Path| path.metadata().map(|file| file.file_id().0).io_context("open", path);
    if platform::is_in_memory(folder).io_context("open", folder)? && device(folder)? != device(database)? {
        let why = "is in memory, where a restart would destroy the only whole copy of the database";
        return Err(Refusal::Unsafe(format!("`{}` {why}; give `--via` a folder on a disk", folder.display())).into());
    }
    Ok(())
}

/// Replaces the bytes of a database with a verified compact copy, built in `folder`.
/// Gives the indexes that may still have erased words.
pub(crate) fn compact_via(database: Database, folder: &Dir, erases: bool, host: &Host) -> Result<Vec<String>> {
    let db = &database.db;
    let path = db.path().to_owned();
    let is_wal = db.is_wal()?;
    db.run("PRAGMA main.locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT")?;
    if !db.empty_wal()? {
        return Err(Refusal::Unsafe(format!("`{}` is in use; stop its agent first", path.display())).into());
    }

    let scratch = ScratchDatabase::named(DRAFT, folder, host)?;
    let mut in_doubt = Vec::new();
    if database.schema.search_indexes.is_empty() && !database.schema.has_samples {
        scratch.fill_from(db)?;
    } else {
        // Only in a copy is there room to merge the search indexes. A plain `VACUUM` of that would change rowids.
        let twin = ScratchDatabase::named(TWIN, folder, host)?;
        twin.fill_from(db)?;
        let merged = Db::write(&twin.path, host.now)?;
        merged.set_stops_at_nul(db.stops_at_nul());
        in_doubt = database.merge_indexes(&merged, erases)?;
        scratch.fill_from(&merged)?;
    }
    let copy = Db::write(&scratch.path, host.now)?;
    copy.set_stops_at_nul(db.stops_at_nul());
    if is_wal {
        copy.run("PRAGMA journal_mode = WAL")?;
    }
    expect_ok(&copy, "PRAGMA integrity_check")?;
    drop(copy);
    folder.sync_files(&[DRAFT])?;

    let name = format!("{WHOLE}{}-{}.db", digest_of_database(&path)?, digest_of_copy(folder, DRAFT)?);
    let mut marker = [MARKER, scratch.path.with_file_name(&name).as_os_str().as_encoded_bytes()].concat();
    if marker.len() >= HEADER {
        return Err(Error::Usage(format!("the path `{}` is too long; choose a shorter one", folder.path().display())));
    }
    marker.resize(HEADER, 0);
    let file = open_to_overwrite(&path)?;
    // Under its new name the copy outlives any failure.
    folder.rename(DRAFT, &name)?;
    folder.sync()?;
    let finished = host
        .before(Step::WriteBack, &path)
        .and_then(|()| file.write_all_at(&marker, 0).and_then(|()| file.sync_all()).io_context("write", &path))
        .and_then(|()| write_over(&file, &path, folder, &name, host));
    // Closing `file` first would drop SQLite's lock.
    drop(database);
    finished.and_then(|()| folder.remove(name)).map(|()| in_doubt)
}

/// The whole copy, if writing `path` over was interrupted.
pub(crate) fn unfinished(path: &Path) -> Option<PathBuf> {
    // A file that cannot be read is not written over either, and its copy stays for want of proof.
    let Ok(file) = path.canonicalize().and_then(|real| Handle::open(&real)) else { return None };
    named_copy(&file)
}

fn named_copy(database: &File) -> Option<PathBuf> {
    let mut header = [0; HEADER];
    let Ok(()) = database.read_exact_at(&mut header, 0) else { return None };
    let named = path_from_bytes(header.strip_prefix(MARKER)?.split(|byte| *byte == 0).next()?);
    Some(if digests_in(named.file_name()?).is_some() { named.to_owned() } else { named.join(COPY) })
}

/// Finishes writing `path` over from its whole `copy`, which [`discard_spare_copies`] can then remove.
pub(crate) fn finish(path: &Path, copy: &Path, owner: Option<Owner>, host: &Host) -> Result<()> {
    let (folder, name) = split(copy)?;
    let folder = Dir::open_for(folder, owner)?;
    let found = digest_of_copy(&folder, name)?;
    let is_sound = match digests_in(name) {
        Some([_, after]) => found == after,
        None => match Db::read(copy, host.now).and_then(|db| {
            expect_ok(&db, "PRAGMA integrity_check")?;
            Ok(db.pages()?.total > 0)
        }) {
            Err(Error::Damaged(_)) => false,
            other => other?,
        },
    };
    if !is_sound {
        return Err(Error::Usage(format!(
            "the compaction of `{}` was interrupted, and its only copy, `{}`, is damaged; repair that copy or take a \
             backup, and put it in the database's place",
            path.display(),
            copy.display()
        )));
    }
    let file = open_to_overwrite(&path.canonicalize().io_context("open", path)?)?;
    // Checking the copy takes time, in which the agent may have started afresh.
    if named_copy(&file).as_deref() == Some(copy) { write_over(&file, path, &folder, name, host) } else { Ok(()) }
}

/// Removes the copies in `folder` whose content is provably in one of the `databases`. Gives those that stay.
pub(crate) fn discard_spare_copies(folder: &Dir, databases: &[PathBuf]) -> Result<Vec<PathBuf>> {
    [DRAFT, TWIN].iter().try_for_each(|name| remove_database(folder, name))?;
    let mut copies = folder.names_ending(".db")?;
    copies.retain(|name| name == COPY || digests_in(name.as_ref()).is_some());
    if copies.is_empty() {
        return Ok(Vec::new());
    }
    let in_store = databases.iter().map(|path| digest_of_database(path)).collect::<Result<Vec<_>>>()?;
    let is_in_store = |digest: &str| in_store.iter().any(|found| found == digest);
    let mut kept = Vec::new();
    for name in copies {
        let is_spare = match digests_in(name.as_ref()) {
            Some(digests) => digests.into_iter().any(is_in_store),
            None => is_in_store(&digest_of_copy(folder, &name)?),
        };
        if is_spare { remove_database(folder, &name)? } else { kept.push(folder.path().join(name)) }
    }
    Ok(kept)
}

fn digests_in(name: &OsStr) -> Option<[&str; 2]> {
    name.to_str()?.strip_prefix(WHOLE)?.strip_suffix(".db")?.split_once('-').map(Into::into)
}

/// The file is synced too, so that what the digest proves outlasts a power cut.
fn digest_of_database(path: &Path) -> Result<String> {
    let read = || {
        let file = Handle::open(&path.canonicalize()?)?;
        file.sync_all()?;
        digest(&file)
    };
    read().io_context("read", path)
}

fn digest_of_copy(folder: &Dir, name: impl AsRef<OsStr>) -> Result<String> {
    digest(&folder.open_file(&name)?.0).io_context("read", folder.path().join(name.as_ref()))
}

fn digest(file: &File) -> io::Result<String> {
    let (mut hasher, mut buffer) = (blake3::Hasher::new(), vec![0; 1 << 20]);
    while let count @ 1.. = file.read_at(&mut buffer, hasher.count())? {
        hasher.update(&buffer[..count]);
    }
    Ok(hasher.finalize().to_hex()[..16].to_owned())
}

fn write_over(mut file: &File, path: &Path, folder: &Dir, name: impl AsRef<OsStr>, host: &Host) -> Result<()> {
    let (mut copy, meta) = folder.open_file(name)?;
    let mut header = [0; HEADER];
    host.before(Step::WriteBack, path)?;
    let mut write_body = || {
        io::Read::read_exact(&mut copy, &mut header)?;
        // First, so that a file system that never writes in place has room.
        file.set_len(HEADER as u64)?;
        file.seek(SeekFrom::Start(HEADER as u64))?;
        io::copy(&mut copy, &mut file)?;
        file.set_len(meta.bytes)?;
        file.sync_all()
    };
    write_body().io_context("write", path)?;
    host.before(Step::Commit, path)?;
    file.write_all_at(&header, 0).and_then(|()| file.sync_all()).io_context("write", path)
}
