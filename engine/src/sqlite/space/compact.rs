//! Gives free pages back: a compact copy is built without a lock, and written back through SQLite.
//!
//! `VACUUM` would do the same under the write lock throughout, and its last phase cannot be interrupted.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{io, thread};

use rusqlite::backup::{Backup, Progress, StepResult};
use rusqlite::{Connection, Row};

use crate::error::{DatabaseFailure, Error, IoContext, Result};
use crate::fs::dir::Dir;
use crate::host::{Host, Step};
use crate::sqlite::connection::{Db, literal, uri};
use crate::sqlite::locks::{BUSY_TIMEOUT, bytes_beside};
use crate::sqlite::watchdog::{PAUSE, Watchdog, flushing};

/// The name of a compact copy in its scratch folder.
pub(super) const COPY: &str = "compact-copy.db";

/// The name of a second copy, in which a search index is built or merged.
pub(super) const TWIN: &str = "compact-twin.db";

/// The name of a copy on another disk, until it is whole.
pub(super) const DRAFT: &str = "compact-draft.db";

/// How much of a WAL is cut off under one write lock. A file system can take a second to free two gigabytes.
const WAL_CUT: u64 = 128 << 20;

/// So many frames can be moved into the database under the write lock.
const FEW_FRAMES: i64 = 4096;

/// How many pages are written back between two looks at the limit.
const PAGES_A_STEP: i32 = 1024;

/// A database being built in a scratch folder. It is removed when this is dropped.
pub(crate) struct ScratchDatabase<'a> {
    folder: &'a Dir,
    name: &'static str,
    pub(crate) path: PathBuf,
}

impl<'a> ScratchDatabase<'a> {
    /// An empty file for the store's owner alone.
    pub(crate) fn new(folder: &'a Dir, host: &Host) -> Result<Self> {
        Self::discard(folder)?;
        Self::named(COPY, folder, host)
    }

    pub(super) fn named(name: &'static str, folder: &'a Dir, host: &Host) -> Result<Self> {
        let path = folder.path().canonicalize().io_context("open", folder.path())?.join(name);
        host.before(Step::Copy, &path)?;
        remove_database(folder, name)?;
        folder.create(name, 0o600)?;
        Ok(Self { folder, name, path })
    }

    /// A second file with what this one holds now. No connection may have this one open.
    pub(crate) fn twin(&self) -> Result<Self> {
        let twin = Self { folder: self.folder, name: TWIN, path: self.path.with_file_name(TWIN) };
        let (mut source, _) = self.folder.open_file(self.name)?;
        io::copy(&mut source, &mut self.folder.create(TWIN, 0o600)?).io_context("write", &twin.path)?;
        Ok(twin)
    }

    /// Removes the copies that a killed run has left.
    pub(crate) fn discard(folder: &Dir) -> Result<()> {
        [COPY, TWIN].iter().try_for_each(|name| remove_database(folder, name))
    }

    /// Fills it with all of `db` but the free pages. `VACUUM INTO` keeps rowids and the header's settings.
    pub(crate) fn fill_from(&self, db: &Db) -> Result<()> {
        db.run("PRAGMA main.synchronous = OFF")?;
        let filled = db.run(&format!("VACUUM main INTO {}", literal(&uri(&self.path))));
        db.run("PRAGMA main.synchronous = FULL")?;
        filled
    }
}

impl Drop for ScratchDatabase<'_> {
    fn drop(&mut self) {
        // A copy that stays is discarded by the next run.
        drop(remove_database(self.folder, self.name));
    }
}

pub(super) fn remove_database(folder: &Dir, name: &str) -> Result<()> {
    ["-journal", "-wal", "-shm", ""].iter().try_for_each(|suffix| folder.remove(format!("{name}{suffix}")))
}

/// Replaces a database's content with that of a copy, if nobody has written since the copy was begun.
pub(crate) struct WriteBack {
    /// A second connection: the one that is written to cannot be asked anything meanwhile.
    witness: Db,
    version: i64,
}

impl WriteBack {
    /// Call this before reading what the copy is made from.
    pub(crate) fn prepare(path: &Path, host: &Host) -> Result<Self> {
        let witness = Db::write(path, host.now)?;
        Ok(Self { version: witness.version()?, witness })
    }

    /// One transaction, which is rolled back when `watchdog` is reached, or if `before_commit` fails.
    pub(crate) fn run(
        self,
        copy: &ScratchDatabase,
        mut watchdog: Watchdog,
        host: &Host,
        before_commit: impl FnOnce(&mut Watchdog) -> Result<()>,
    ) -> Result<()> {
        let path = self.witness.path();
        let unchanged = || if self.witness.version()? == self.version { Ok(()) } else { Err(Error::Interrupted) };
        let source = Connection::open_with_flags(
            &copy.path,
            rusqlite::OpenFlags::SQLITE_OPEN_READ_ONLY | rusqlite::OpenFlags::SQLITE_OPEN_NOFOLLOW,
        )?;
        host.before(Step::WriteBack, path)?;
        let mut target = Db::write(path, host.now)?;
        target.run("PRAGMA wal_autocheckpoint = 0")?;
        let is_wal = target.is_wal()?;
        if !is_wal {
            // Here the backup's lock shuts out readers too, the witness among them. So lock first, and stay locked.
            target.run("BEGIN IMMEDIATE")?;
            unchanged()?;
            target.run("PRAGMA main.locking_mode = EXCLUSIVE; COMMIT")?;
        }
        let backup = Backup::new(&source, &mut target.connection)?;
        let step = |pages| match backup.step(pages)? {
            StepResult::Done | StepResult::More => Ok(()),
            _ => Err(Error::Interrupted),
        };
        step(0)?;
        if is_wal {
            unchanged()?;
        }
        flushing([path], || {
            // The step that copies the last page commits.
            while let Progress { remaining, pagecount } = backup.progress()
                && remaining > PAGES_A_STEP
            {
                let done = (pagecount - remaining).unsigned_abs();
                let total = pagecount.unsigned_abs();
                host.monitor.progress("Compacting", done.into(), total.into());
                watchdog.check()?;
                step(PAGES_A_STEP)?;
            }
            before_commit(&mut watchdog)?;
            watchdog.check()?;
            step(-1)
        })?;
        drop(backup);
        // At once, or an agent that has waited for the commit would have to move the whole WAL itself. The write is
        // done whatever comes of this, and `empty_wal` tries again.
        drop(target.checkpoint());
        Ok(())
    }
}

impl Db {
    /// Moves the WAL into the database and empties it, waiting for nobody. False if a reader is in the way.
    pub(crate) fn empty_wal(&self) -> Result<bool> {
        // This pass does the work and shuts out no writer; the later ones then hold the lock for a moment only.
        if self.checkpoint()? > FEW_FRAMES {
            return Ok(false);
        }
        self.connection.busy_timeout(Duration::ZERO)?;
        let is_emptied = self
            .cut_wal_down(WAL_CUT)
            .and_then(|is_small| Ok(is_small && !self.pragma::<bool>("PRAGMA main.wal_checkpoint(TRUNCATE)")?));
        self.roll_back()?;
        self.run("PRAGMA main.journal_size_limit = -1")?;
        self.connection.busy_timeout(BUSY_TIMEOUT)?;
        match is_emptied {
            Err(error) if error.is_database(DatabaseFailure::Busy) => Ok(false),
            other => other,
        }
    }

    /// Moves what it can of the WAL into the database, with no lock. Gives how many frames are left.
    fn checkpoint(&self) -> Result<i64> {
        // The first column says that another process is doing the same.
        let left = |row: &Row| Ok(if row.get(0)? { i64::MAX } else { row.get::<_, i64>(1)? - row.get::<_, i64>(2)? });
        Ok(self.connection.query_row("PRAGMA main.wal_checkpoint(PASSIVE)", [], left)?)
    }

    /// Shortens a large WAL a piece at a time. False if a reader is in the way.
    ///
    /// SQLite cuts a WAL to `journal_size_limit` in the first commit after a checkpoint, so each piece takes a commit
    /// that changes nothing.
    fn cut_wal_down(&self, piece: u64) -> Result<bool> {
        let size = || Ok::<_, Error>(bytes_beside(self.path(), "-wal")?.unwrap_or(0));
        let probes = self.lock_probe()?;
        while let before = size()?
            && before > piece
        {
            if probes.holds_lock() {
                thread::sleep(PAUSE);
            }
            self.checkpoint()?;
            self.connection.busy_timeout(PAUSE)?;
            self.run(&format!("PRAGMA main.journal_size_limit = {}; BEGIN IMMEDIATE", before - piece))?;
            self.connection.busy_timeout(Duration::ZERO)?;
            let version: i64 = self.pragma("PRAGMA main.user_version")?;
            self.run(&format!("PRAGMA main.user_version = {version}; COMMIT"))?;
            if size()? >= before {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    #[test]
    fn a_wal_is_cut_in_pieces_and_nothing_else_changes() {
        const PIECE: u64 = 100_000;
        for end in ["COMMIT", "ROLLBACK"] {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("test.db");
            std::fs::write(&path, "").unwrap();
            let db = Db::write(&path, Timestamp::UNIX_EPOCH).unwrap();
            db.run("PRAGMA journal_mode = WAL; PRAGMA cache_size = 10; PRAGMA user_version = 7").unwrap();
            db.run(&format!("CREATE TABLE t (x); BEGIN; INSERT INTO t VALUES (zeroblob(1000000)); {end}")).unwrap();
            let wal = || bytes_beside(db.path(), "-wal").unwrap().unwrap();
            assert!(wal() > PIECE * 5);

            db.checkpoint().unwrap();
            assert!(db.cut_wal_down(PIECE).unwrap());
            assert!((1..=PIECE).contains(&wal()));
            assert!(db.empty_wal().unwrap() && wal() == 0);
            assert_eq!(db.pragma::<u64>("PRAGMA user_version").unwrap(), 7);
            assert_eq!(db.value::<bool>("SELECT count(*) FROM t").unwrap(), end == "COMMIT");
        }
    }
}
