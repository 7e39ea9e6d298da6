//! What can go wrong, and the safety gates that can say no.

use std::io;
use std::path::{Path, PathBuf};

use crate::syntax::Diagnostics;
use crate::warning::and_more;

/// The result of anything that touches a store.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure. Each message includes its cause.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A safety gate said no, and nothing was changed.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The command asks for something that is not there, or that makes no sense.
    #[error("{0}")]
    Usage(String),
    /// A part of a store, or a setting, cannot be reached or understood.
    #[error("{0}")]
    Unreadable(String),
    /// Another process is at work in a way that rules the operation out for now.
    #[error("{0}")]
    InUse(String),
    /// The schema would make a change do more or less than its footprint. It must be rolled back.
    #[error("{0}")]
    SideEffect(String),
    /// Something in the store is in the way of what a bundle has.
    #[error("{0}")]
    Conflict(String),
    /// A part of the work was left. What was done is whole.
    #[error("{0}")]
    Incomplete(String),
    /// A database is half overwritten by `optimize --via`. This is where its whole copy is.
    #[error("its compaction was interrupted, and the whole database is in `{}`; run `retain optimize` to finish", .0.display())]
    HalfOverwritten(PathBuf),
    /// A policy has mistakes.
    #[error(transparent)]
    Policy(Box<Diagnostics>),
    /// A file operation failed.
    #[error("cannot {doing} `{}`: {cause}{}", path.display(), advice(cause))]
    Io {
        /// What was being done.
        doing: &'static str,
        /// To what.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The database fails SQLite's own checks.
    #[error("the database is damaged ({0}); repair it with its agent, or restore a backup")]
    Damaged(String),
    /// Any other database operation failed.
    #[error("the database says: {message}{}", kind.advice())]
    Database {
        /// What sort of failure it is.
        kind: DatabaseFailure,
        /// The database's own words.
        message: String,
    },
    /// A write would fill the disk.
    #[error("too little free space for {0}")]
    NoRoom(String),
    /// Work under the write lock was given up: its time ran out, an agent arrived, or the run was asked to stop.
    #[error("the work was interrupted and rolled back")]
    Interrupted,
}

fn advice(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "; free a megabyte, then run again",
        _ => "",
    }
}

/// Why a database operation failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DatabaseFailure {
    /// Another process holds a lock.
    Busy,
    /// Another process has just opened it, and has yet to build the index of its WAL.
    Starting,
    /// The database cannot be written to.
    ReadOnly,
    /// One of its files cannot be opened.
    CannotOpen,
    /// The statement does not fit the schema.
    BadStatement,
    /// A value does not fit its column.
    BadValue,
    /// Another row, or a trigger, rules the change out.
    Constraint,
    /// The role lacks a right, or may not see every row.
    Denied,
    /// A statement ran out of time, or was stopped.
    Cancelled,
    /// Anything else. A commit that fails in this way may still have happened.
    Other,
}

impl DatabaseFailure {
    fn advice(self) -> &'static str {
        match self {
            Self::Busy => "; run again when the process that holds it has finished",
            Self::Starting => "; its agent has yet to build the `-shm` file, so run again",
            Self::ReadOnly => "; run as its owner, on a disk that can be written",
            _ => "",
        }
    }
}

/// Why a run was refused.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    /// Another run holds the store's lock.
    #[error("another run of retain is working in `{}`; try again when it has ended", .0.display())]
    Locked(PathBuf),
    /// The plan is for a moment in the future.
    #[error("a plan for a future `--now` is a forecast and cannot change a store; plan again without `--now`")]
    Forecast,
    /// The policy no longer has a hold that is recorded and live.
    #[error(
        "the hold `{hold}` is still in force in `{store}`, but the policy no longer has it. Restore it to the file; \
         to end it, give it an `until` date in the past, in the policy that placed it:\n{text}"
    )]
    DroppedHold {
        /// The hold's name.
        hold: String,
        /// Its block, as it was recorded.
        text: String,
        /// The store's path.
        store: String,
    },
    /// More would go than the limit allows, or the clock looks wrong.
    #[error("{0}; nothing was changed. Review the plan, then pass `--over-limit`")]
    OverLimit(String),
    /// A remote copy could not be revoked.
    #[error(
        "remote unshare failed for shared session {session}: {detail}; local rows were not deleted{}",
        but(revoked)
    )]
    Unshare {
        /// The session's id.
        session: String,
        /// What went wrong.
        detail: String,
        /// The sessions whose shares this run had revoked by then.
        revoked: Vec<String>,
    },
    /// The store is in no state for what was asked.
    #[error("{0}")]
    Unsafe(String),
}

fn but(revoked: &[String]) -> String {
    let clause = |first| format!(", but the share of {first}{} is revoked already", and_more(revoked.len()));
    revoked.first().map(clause).unwrap_or_default()
}

impl Error {
    /// Whether a database failed in this way.
    pub(crate) fn is_database(&self, failure: DatabaseFailure) -> bool {
        matches!(self, Self::Database { kind, .. } if *kind == failure)
    }

    /// Whether a write failed because the disk, or the owner's share of it, is full.
    pub(crate) fn is_disk_full(&self) -> bool {
        self.is_io(io::ErrorKind::StorageFull) || self.is_io(io::ErrorKind::QuotaExceeded)
    }

    /// Whether the system gave this kind of error.
    pub(crate) fn is_io(&self, kind: io::ErrorKind) -> bool {
        matches!(self, Self::Io { cause, .. } if cause.kind() == kind)
    }
}

/// Says which file an I/O error is about.
pub(crate) trait IoContext<T> {
    fn io_context(self, doing: &'static str, path: impl AsRef<Path>) -> Result<T>;
}

impl<T, E: Into<io::Error>> IoContext<T> for Result<T, E> {
    fn io_context(self, doing: &'static str, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|cause| Error::Io { doing, path: path.as_ref().to_owned(), cause: cause.into() })
    }
}

/// Turns "no such file" into `None`.
pub(crate) trait IfExists<T> {
    fn if_exists(self) -> Result<Option<T>>;
}

impl<T> IfExists<T> for Result<T> {
    fn if_exists(self) -> Result<Option<T>> {
        match self {
            Err(error) if error.is_io(io::ErrorKind::NotFound) => Ok(None),
            other => other.map(Some),
        }
    }
}

/// Turns "this text has another form" into `None`. No failed read can be dropped this way: see [`Malformed`].
pub(crate) trait IfValid<T> {
    fn if_valid(self) -> Option<T>;
}

impl<T, E: Malformed> IfValid<T> for Result<T, E> {
    fn if_valid(self) -> Option<T> {
        self.into_iter().next()
    }
}

/// An error of a pure conversion, which says nothing about the disk or the database.
pub(crate) trait Malformed {}

impl Malformed for jiff::Error {}

impl Malformed for std::ffi::OsString {}
impl Malformed for std::net::AddrParseError {}
impl Malformed for std::num::ParseFloatError {}
impl Malformed for std::num::ParseIntError {}
impl Malformed for std::num::TryFromIntError {}
impl Malformed for std::path::StripPrefixError {}
impl Malformed for std::str::Utf8Error {}
