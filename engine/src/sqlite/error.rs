//! SQLite's errors, in the engine's terms.

use rusqlite::{ErrorCode, ffi};

use crate::error::{DatabaseFailure, Error, Malformed};

impl Malformed for rusqlite::types::FromSqlError {}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        if let rusqlite::Error::SqlInputError { msg, .. } = error {
            return Self::Database { kind: DatabaseFailure::BadStatement, message: msg };
        }
        let kind = match (error.sqlite_error_code(), error.sqlite_error().map(|cause| cause.extended_code.get())) {
            (Some(ErrorCode::OperationInterrupted), _) => return Self::Interrupted,
            (Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase), _) => return Self::Damaged(error.to_string()),
            (Some(ErrorCode::DiskFull), _) => return Self::NoRoom("the database's journal".to_owned()),
            (_, Some(ffi::SQLITE_IOERR_SHMSIZE)) => {
                return Self::NoRoom("the database's `-shm` file; free a megabyte, then run again".to_owned());
            }
            (Some(ErrorCode::DatabaseBusy), _) => DatabaseFailure::Busy,
            (_, Some(ffi::SQLITE_READONLY_RECOVERY | ffi::SQLITE_READONLY_CANTINIT)) => DatabaseFailure::Starting,
            (Some(ErrorCode::ReadOnly | ErrorCode::PermissionDenied), _) => DatabaseFailure::ReadOnly,
            (Some(ErrorCode::CannotOpen), _) => DatabaseFailure::CannotOpen,
            (Some(ErrorCode::Unknown), _) => DatabaseFailure::BadStatement,
            (
                _,
                Some(ffi::SQLITE_CONSTRAINT_NOTNULL | ffi::SQLITE_CONSTRAINT_CHECK | ffi::SQLITE_CONSTRAINT_DATATYPE),
            ) => DatabaseFailure::BadValue,
            (Some(ErrorCode::ConstraintViolation), _) => DatabaseFailure::Constraint,
            _ => DatabaseFailure::Other,
        };
        Self::Database { kind, message: error.to_string() }
    }
}
