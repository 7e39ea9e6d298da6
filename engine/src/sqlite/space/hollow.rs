//! Gives a database's WAL and free pages back to a disk that has no free block.
//!
//! Every other way writes first, if only a `-shm`. This one keeps the WAL's index in memory, and punches holes where the
//! free list has its leaves. SQLite never reads those, so no content changes, and a kill at any moment is harmless.

use std::fs::File;
use std::path::Path;

use jiff::Timestamp;

use crate::error::{Error, IoContext, Result};
use crate::fs::{Positioned, open_to_overwrite, platform};
use crate::sqlite::connection::Db;
use crate::sqlite::health::expect_ok;

/// Where the file's header has the number of the first trunk page of the free list.
const FIRST_TRUNK: u64 = 32;

/// Fails, with nothing changed, if another process has the database open or it is damaged.
pub(crate) fn hollow(path: &Path, now: Timestamp) -> Result<()> {
    let real = path.canonicalize().io_context("open", path)?;
    // Closing this drops the locks of the connection, so it is opened first and closed last.
    let file = open_to_overwrite(&real)?;
    let db = Db::alone(&real, now)?;
    if db.lock_probe()?.is_open_elsewhere() || db.pragma("PRAGMA main.wal_checkpoint(TRUNCATE)")? {
        return Err(Error::InUse("an agent has the database open".to_owned()));
    }
    if db.pages()?.free == 0 || !platform::CAN_PUNCH_HOLES {
        return Ok(());
    }
    // This proves that no page is both free and in use, and that the list ends.
    db.run("PRAGMA ignore_check_constraints = ON")?;
    expect_ok(&db, "PRAGMA main.quick_check(1)")?;
    punch_leaves(&file, db.pragma::<u32>("PRAGMA main.page_size")?.into()).io_context("free the unused pages of", path)
}

/// A trunk page has the number of the next, a count, and so many numbers of leaves.
fn punch_leaves(file: &File, page_size: u64) -> std::io::Result<()> {
    let number_at = |offset| {
        let mut bytes = [0; 4];
        file.read_exact_at(&mut bytes, offset).map(|()| u64::from(u32::from_be_bytes(bytes)))
    };
    let start_of = |page: u64| (page - 1) * page_size;
    let mut trunk = number_at(FIRST_TRUNK)?;
    while trunk != 0 {
        let start = start_of(trunk);
        let leaves = (0..number_at(start + 4)?).map(|nth| number_at(start + 8 + 4 * nth));
        let mut leaves = leaves.collect::<std::io::Result<Vec<_>>>()?;
        leaves.sort_unstable();
        for run in leaves.chunk_by(|page, next| page + 1 == *next) {
            platform::punch_hole(file, start_of(run[0]), run.len() as u64 * page_size)?;
        }
        trunk = number_at(start)?;
    }
    Ok(())
}
