//! Whose the sessions in a bundle are, where only their rows say. The manifests of retain 0.1 have no `user`.

use rayon::prelude::*;

use super::records::{Record, Records};
use super::source::Source;
use crate::error::Result;
use crate::layout;
use crate::session::{Fact, FactName, Text};
use crate::sqlite::Database;
use crate::state::trash::{Bundle, Trash};
use crate::store::Store;

/// Fills in each unknown user that the store's layout can tell from the session's own row. The others stay unknown.
pub(crate) fn recall_users(trash: &mut Trash, store: &Store) {
    let is_lacking = |bundle: &&mut Bundle| bundle.manifest.sessions.iter().any(|it| it.user == Fact::Unknown);
    trash.bundles.raw.par_iter_mut().filter(is_lacking).for_each(|bundle| {
        let Ok(users) = users_in(bundle, store) else { return };
        for (member, user) in users {
            let session = &mut bundle.manifest.sessions[member];
            if session.user == Fact::Unknown {
                session.user = Fact::or_not_applicable(user);
            }
        }
    });
}

fn user_lines(database: &layout::Database) -> Vec<&str> {
    database.facts.iter().filter(|line| line.says.fact == FactName::User).map(|line| &*line.says.sql).collect()
}

/// Each session's place in the manifest, with its user if it has one.
fn users_in(bundle: &Bundle, store: &Store) -> Result<Vec<(usize, Option<Text>)>> {
    let with_rows = store.layout.databases.iter().filter(|database| database.query.is_none());
    let tables = with_rows.filter_map(|database| Some((database.sessions.as_ref()?, user_lines(database))));
    let tables: Vec<_> = tables.filter(|(_, lines)| !lines.is_empty()).collect();
    let mut users = Vec::new();
    if tables.is_empty() {
        return Ok(users);
    }
    let members = bundle.manifest.sessions.iter().map(|session| session.id.clone()).collect();
    let source = Source::Bundle { bundle, data: &store.open_data()?, files: &[] };
    Records { layout: &store.layout, source, members }.each(&|_| true, &mut |member, record| {
        if let Record::Row(row) = record
            && let Some((table, lines)) = tables.iter().find(|(table, _)| row.is_of(table))
        {
            users.push((member, Database::first_text(lines, table, &row.header.columns, row.cells)?));
        }
        Ok(())
    })?;
    Ok(users)
}
