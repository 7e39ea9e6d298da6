//! What a layout asks of a database in vain.

use super::connection::quoted;
use super::database::Database;
use super::sessions::SessionQuery;
use crate::error::{Error, Result};
use crate::session::FactSet;

pub(super) fn faults_in(database: &Database) -> Result<Vec<String>> {
    let mut faults = database.absences();
    match SessionQuery::new(database, FactSet::ALL) {
        Ok(query) => faults.extend(query.into_iter().flat_map(|query| query.problems).map(|problem| problem.message)),
        Err(Error::Unreadable(why)) => faults.push(why),
        Err(error) => return Err(error),
    }
    if faults.is_empty() {
        faults.extend(database.unreachable_table());
    }
    for (what, sql) in queries(database) {
        faults.extend(
            database.db.prepare_error(&sql)?.map(|prepare_error| format!("{what} cannot be read ({prepare_error})")),
        );
    }
    Ok(faults)
}

/// What the layout's other lines run, each after the words for its line.
fn queries(database: &Database) -> Vec<(String, String)> {
    let mut queries = Vec::new();
    for key in database.keys() {
        let sql = format!("WITH k(session, value) AS ({}\n) SELECT * FROM k", key.query);
        queries.push((format!("the key `{}`", key.name), sql));
    }
    for root in database.applicable(&database.layout.roots) {
        queries.push((format!("the root `{}`", root.name), root.query.clone()));
    }
    for line in &database.layout.orphans {
        let sql = format!("SELECT 1 FROM {} WHERE ({}\n)", quoted(&line.table), line.condition);
        queries.push(("an `orphans` line".to_owned(), sql));
    }
    let layout = &database.layout;
    queries.extend(layout.requirements.iter().map(|line| ("a `require` line".to_owned(), line.query.clone())));
    queries.extend(layout.search.iter().filter_map(|line| Some(("a `search` line".to_owned(), line.unless.clone()?))));
    if let Some((archive, sessions)) = layout.archive.as_ref().zip(database.sessions()) {
        queries.push((
            "the `set=` of `archive`".to_owned(),
            format!("SELECT ({}\n) FROM {}", archive.set, sessions.sql()),
        ));
    }
    queries
}
