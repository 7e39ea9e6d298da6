//! Compacts a database on a disk with no room, from a copy on another disk.
//!
//! This is the one place where retain writes a database's bytes itself. The header is spoilt first and written last,
//! so that no agent can use a half-written file, and while it is spoilt it says where the whole copy is.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::Database;
use super::compact::{COPY, Scratch};
use super::health::expect_ok;
use super::search::merge_indexes;
use crate::error::{Error, IoContext, Refusal, Result};
use crate::host::{Host, Step};
use crate::store::dir::{Dir, Owner};
use crate::store::sqlite::Db;

/// One disk sector, which is written whole or not at all.
const HEADER: usize = 512;

const MARKER: &[u8] = b"Run `retain optimize` to finish. This database is whole in\n";

/// Replaces the bytes of a database with a verified compact copy, built in `folder`.
pub(crate) fn compact_via(database: Database, folder: &Dir, host: &Host) -> Result<()> {
    let db = &database.db;
    let path = db.path().to_owned();
    let is_wal = db.is_wal()?;
    db.run("PRAGMA main.locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT")?;
    if !db.empty_wal()? {
        return Err(Refusal::Unsafe(format!("`{}` is in use; stop its agent first", path.display())).into());
    }

    let scratch = Scratch::new(folder, host)?;
    let mut marker = [MARKER, scratch.path.parent().unwrap_or(folder.path()).as_os_str().as_bytes()].concat();
    if marker.len() >= HEADER {
        return Err(Error::Invalid(format!(
            "the path `{}` is too long; choose a shorter one",
            folder.path().display()
        )));
    }
    marker.resize(HEADER, 0);
    scratch.fill_from(db)?;
    let copy = Db::write(&scratch.path, host.now)?;
    // Only in the copy is there room to merge the search indexes.
    if !database.schema.search_indexes.is_empty() {
        merge_indexes(&copy, &database.schema)?;
        copy.run("VACUUM")?;
    }
    if is_wal {
        copy.run("PRAGMA journal_mode = WAL")?;
    }
    expect_ok(&copy, "PRAGMA integrity_check")?;
    drop(copy);
    folder.sync_files(&[COPY])?;

    let file = open_to_write(&path)?;
    host.before(Step::WriteBack, &path)?;
    // From here on the copy is the only whole one, and must outlive any failure.
    std::mem::forget(scratch);
    let written = file.write_all_at(&marker, 0).and_then(|()| file.sync_all()).while_("write", &path);
    let finished = written.and_then(|()| write_over(&file, &path, folder, host));
    // Closing `file` first would drop SQLite's lock.
    drop(database);
    finished
}

/// The folder of the whole copy, if writing `path` over was interrupted.
pub(crate) fn unfinished(path: &Path) -> Option<PathBuf> {
    let mut header = [0; HEADER];
    File::open(path).ok()?.read_exact_at(&mut header, 0).ok()?;
    let folder = header.strip_prefix(MARKER)?.split(|byte| *byte == 0).next()?;
    Some(OsStr::from_bytes(folder).into())
}

/// Finishes writing `path` over from the copy in `folder`.
pub(crate) fn finish(path: &Path, folder: &Path, owner: Option<Owner>, host: &Host) -> Result<()> {
    let real = path.canonicalize().while_("open", path)?;
    write_over(&open_to_write(&real)?, path, &Dir::open_for(folder, owner)?, host)
}

fn open_to_write(path: &Path) -> Result<File> {
    let no_follow = rustix::fs::OFlags::NOFOLLOW.bits().cast_signed();
    File::options().write(true).custom_flags(no_follow).open(path).while_("open", path)
}

fn write_over(mut file: &File, path: &Path, folder: &Dir, host: &Host) -> Result<()> {
    let (mut copy, meta) = folder.open_file(COPY)?;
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
    write_body().while_("write", path)?;
    host.before(Step::Commit, path)?;
    file.write_all_at(&header, 0).and_then(|()| file.sync_all()).while_("write", path)?;
    Scratch::discard(folder)
}
