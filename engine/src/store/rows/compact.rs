//! Gives free pages back: a compact copy is built without a lock, and written back through SQLite.
//!
//! `VACUUM` would do the same under the write lock throughout, and its last phase cannot be interrupted.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::Connection;
use rusqlite::backup::{Backup, Progress, StepResult};

use super::watch::{Limit, flushing};
use crate::error::{Error, IoContext, Result};
use crate::host::{Host, Step};
use crate::store::company::PATIENCE;
use crate::store::dir::Dir;
use crate::store::sqlite::{Db, literal, uri};

/// The name of a compact copy in its scratch folder.
pub(crate) const COPY: &str = "compact-copy.db";

/// The name of a second copy, in which a search index is built meanwhile.
const TWIN: &str = "compact-twin.db";

/// How many pages are written back between two looks at the limit.
const PAGES_A_STEP: i32 = 1024;

/// A database being built in a scratch folder. It is removed when this is dropped.
pub(crate) struct Scratch<'a> {
    folder: &'a Dir,
    name: &'static str,
    pub(crate) path: PathBuf,
}

impl<'a> Scratch<'a> {
    /// An empty file for the store's owner alone.
    pub(crate) fn new(folder: &'a Dir, host: &Host) -> Result<Self> {
        let path = folder.path().canonicalize().while_("open", folder.path())?.join(COPY);
        host.before(Step::Copy, &path)?;
        Self::discard(folder)?;
        folder.create(COPY, 0o600)?;
        Ok(Self { folder, name: COPY, path })
    }

    /// A second file with what this one holds now. No connection may have this one open.
    pub(crate) fn twin(&self) -> Result<Self> {
        let twin = Self { folder: self.folder, name: TWIN, path: self.path.with_file_name(TWIN) };
        let (mut source, _) = self.folder.open_file(self.name)?;
        io::copy(&mut source, &mut self.folder.create(TWIN, 0o600)?).while_("write", &twin.path)?;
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

impl Drop for Scratch<'_> {
    fn drop(&mut self) {
        // A copy that stays is discarded by the next run.
        let _ = remove_database(self.folder, self.name);
    }
}

fn remove_database(folder: &Dir, name: &str) -> Result<()> {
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

    /// One transaction, which is rolled back when `limit` is reached, or if `before_commit` fails.
    pub(crate) fn run(
        self,
        copy: &Scratch,
        mut limit: Limit,
        host: &Host,
        before_commit: impl FnOnce(&mut Limit) -> Result<()>,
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
                limit.check()?;
                step(PAGES_A_STEP)?;
            }
            before_commit(&mut limit)?;
            limit.check()?;
            step(-1)
        })
    }
}

impl Db {
    /// Moves the WAL into the database and empties it, waiting for nobody. False if a reader is in the way.
    pub(crate) fn empty_wal(&self) -> Result<bool> {
        // The passive pass does the work and shuts out no writer; the second then holds the lock for a moment only.
        self.run("PRAGMA main.wal_checkpoint(PASSIVE)")?;
        self.connection.busy_timeout(Duration::ZERO)?;
        let busy = self.value::<bool>("PRAGMA main.wal_checkpoint(TRUNCATE)");
        self.connection.busy_timeout(PATIENCE)?;
        Ok(!busy?)
    }
}
