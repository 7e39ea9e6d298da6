//! Checks a policy's own layouts against the databases that are there.

use super::Job;
use crate::error::Result;
use crate::host::Host;
use crate::plan::Target;
use crate::session::{FactSet, Text};
use crate::store::rows::sessions::SessionQuery;
use crate::store::rows::{Access, Database};
use crate::store::sqlite::quoted;

impl Job {
    /// What each layout of the policy's own asks of a store in vain: the layout's name, and the fault.
    pub fn check_layouts(&self, host: &Host) -> Vec<(Text, String)> {
        let check = |target: &Target| -> Result<Vec<String>> {
            let mut faults = Vec::new();
            for database in target.store.open_databases(Access::Read, host.now)? {
                let path = database.db.path().display();
                faults.extend(faults_in(&database)?.into_iter().map(|fault| format!("in `{path}`, {fault}")));
            }
            Ok(faults)
        };
        let own = self.located.targets.iter().filter(|target| self.policy.layouts.contains(&target.store.layout));
        let faults = own.map(|target| (target, check(target).unwrap_or_else(|error| vec![error.to_string()])));
        faults.flat_map(|(target, faults)| faults.into_iter().map(|fault| (target.spec.kind.clone(), fault))).collect()
    }
}

fn faults_in(database: &Database) -> Result<Vec<String>> {
    let (layout, schema) = (&database.layout, &database.schema);
    let mut columns: Vec<(&String, &String)> =
        Vec::from_iter(layout.sessions.as_ref().map(|table| (table, &layout.id)));
    columns.extend(layout.sessions.iter().zip(&layout.archive).map(|(table, archive)| (table, &archive.column)));
    columns.extend(layout.tables.rows.iter().map(|line| (&line.table, &line.column)));
    columns.extend(layout.tables.detaches.iter().flat_map(|line| {
        [Some(&line.column), line.also.as_ref()].into_iter().flatten().map(|column| (&line.table, column))
    }));
    columns.extend(layout.trim.iter().map(|line| (&line.table, &line.column)));
    columns.extend(
        database
            .applicable(&layout.mentions)
            .flat_map(|line| [(&line.table, &line.text_column), (&line.table, &line.session_column)]),
    );
    let mut faults = Vec::new();
    for (name, column) in columns {
        faults.extend(match schema.table(name) {
            None => Some(format!(
                "there is no table `{name}`{}",
                nearest(name, schema.tables.iter().map(|table| &table.name))
            )),
            Some(table) if !table.has(column) => {
                Some(format!("`{name}` has no column `{column}`{}", nearest(column, table.columns.iter())))
            }
            Some(_) => None,
        });
    }
    faults.extend(
        SessionQuery::new(database, FactSet::ALL)?
            .into_iter()
            .flat_map(|query| query.problems)
            .map(|problem| problem.message),
    );
    let keys = database.keys().map(|key| {
        (format!("the key `{}`", key.name), format!("WITH k(session, value) AS ({}\n) SELECT * FROM k", key.query))
    });
    let roots =
        database.applicable(&layout.roots).map(|root| (format!("the root `{}`", root.name), root.query.clone()));
    let orphans = layout.orphans.iter().map(|line| {
        ("an `orphans` line".to_owned(), format!("SELECT 1 FROM {} WHERE {}", quoted(&line.table), line.condition))
    });
    for (what, sql) in keys.chain(roots).chain(orphans) {
        faults.extend(database.db.objection(&sql)?.map(|objection| format!("{what} cannot be read ({objection})")));
    }
    Ok(faults)
}

fn nearest<'a>(name: &str, known: impl DoubleEndedIterator<Item = &'a String>) -> String {
    crate::syntax::nearest(name, known.map(String::as_str))
        .map_or_else(String::new, |nearest| format!("; did you mean `{nearest}`?"))
}
