//! What the driver's errors mean to the engine.

use std::error::Error as _;

use postgres::error::SqlState;

use crate::error::{DatabaseFailure, Error};

/// The server's message, or else each cause in turn. The server's detail is left out, since it can quote a row.
pub(super) fn explained(error: &postgres::Error) -> String {
    if let Some(error) = error.as_db_error() {
        return error.message().to_owned();
    }
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    causes.fold(error.to_string(), |text, cause| format!("{text}: {cause}"))
}

impl From<postgres::Error> for Error {
    fn from(error: postgres::Error) -> Self {
        let message = explained(&error);
        let code = error.code().map_or("08", SqlState::code);
        let (kind, advice) = match (code, &code[..2]) {
            ("53100", _) => return Self::NoRoom("the database server".to_owned()),
            ("55P03", _) | (_, "40") => (DatabaseFailure::Busy, ""),
            ("57014", _) => (DatabaseFailure::Cancelled, ""),
            ("25006", _) => (DatabaseFailure::Other, "; connect to the primary, as a role that may write"),
            ("42501", _) if message.contains("row-level") => {
                (DatabaseFailure::Denied, "; retain must see every row, so use a role with BYPASSRLS")
            }
            ("42501", _) => (DatabaseFailure::Denied, "; see the grants in docs/postgres.md"),
            (_, "42" | "0A" | "3F") => (DatabaseFailure::BadStatement, ""),
            (_, "22") => (DatabaseFailure::BadValue, ""),
            (_, "09" | "23" | "27" | "P0") => (DatabaseFailure::Constraint, ""),
            (_, "08" | "57") => (DatabaseFailure::Other, "; each family is whole, so run again"),
            _ => (DatabaseFailure::Other, ""),
        };
        Self::Database { kind, message: message + advice }
    }
}
