//! What a layout asks of a database in vain.

use super::connection::quoted;
use super::database::Database;
use super::schema::Schema;
use super::sessions::SessionQuery;
use crate::error::{Error, Result};
use crate::layout::id::SEPARATOR;
use crate::session::FactSet;
use crate::syntax::nearest;

pub(super) fn faults_in(database: &Database) -> Result<Vec<String>> {
    let columns = named_columns(database).into_iter();
    let mut faults: Vec<_> = columns.filter_map(|(table, column)| absence(&database.schema, table, column)).collect();
    let unmet = database.layout.needs.iter().filter(|need| !database.has(need));
    faults.extend(unmet.map(|need| format!("there is no `{need}`, which the `database` line needs")));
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

/// Each table and column that the layout names outside SQL.
fn named_columns(database: &Database) -> Vec<(&String, &String)> {
    let layout = &database.layout;
    let mut columns = Vec::new();
    if let Some(sessions) = &layout.sessions {
        columns.push((sessions, &layout.id));
        columns.extend(layout.archive.iter().map(|archive| (sessions, &archive.column)));
    }
    columns.extend(layout.tables.rows.iter().map(|line| (&line.table, &line.column)));
    for line in &layout.tables.detaches {
        columns.push((&line.table, &line.column));
        columns.extend(line.also.iter().map(|also| (&line.table, also)));
    }
    columns.extend(layout.trims.iter().flat_map(|line| line.tables.iter().map(|table| (table, &line.column))));
    columns.extend(database.applicable(&layout.guards).filter_map(|line| Some((line.table.as_ref()?, &line.sql))));
    for line in database.applicable(&layout.mentions) {
        columns.extend([(&line.table, &line.text_column), (&line.table, &line.session_column)]);
    }
    columns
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

/// The fault, if the schema lacks this table or one of these columns.
fn absence(schema: &Schema, name: &str, columns: &str) -> Option<String> {
    let Some(table) = schema.relation(name) else {
        let hint = suggestion(name, schema.tables.iter().map(|table| &table.name));
        return Some(format!("there is no table `{name}`{hint}"));
    };
    let column = columns.split(SEPARATOR).find(|column| !table.has(column) && !table.has(columns))?;
    Some(format!("`{name}` has no column `{column}`{}", suggestion(column, table.columns.iter())))
}

fn suggestion<'a>(name: &str, known: impl DoubleEndedIterator<Item = &'a String>) -> String {
    nearest(name, known.map(String::as_str)).map_or_else(String::new, |nearest| format!("; did you mean `{nearest}`?"))
}
