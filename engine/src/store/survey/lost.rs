//! Keeps whatever depends on a table or a column that the database has lost.

use std::collections::BTreeSet;

use super::Survey;
use crate::database::Database;
use crate::session::{Fact, FactName, Text, Value};
use crate::store::Store;

use crate::sql::optional::Lost;
use crate::warning::{Warning, WarningCode};

impl Survey<'_> {
    /// `had` is what earlier runs have seen of the schema of `database`.
    pub(crate) fn heed_losses(&mut self, database: Option<&Database>, had: BTreeSet<String>) {
        let Some(database) = database.filter(|database| !database.is_empty()) else {
            return self.heed_lost_database(database.is_none() && !had.is_empty());
        };
        let mut told = BTreeSet::new();
        for Lost { name, fact } in database.lost(&had) {
            let effect = match fact {
                Some(fact) => {
                    self.forget(fact);
                    format!("whatever depends on `{}` stays", fact.name())
                }
                None => {
                    self.is_complete = false;
                    self.block_all("the schema is unfamiliar");
                    "every session stays".to_owned()
                }
            };
            let message = format!(
                "`{name}` has been renamed or dropped, or is out of reach, so {effect}. Upgrade retain; or, if nothing has taken its place, \
                 add `ignore \"{name}\"` under `store`"
            );
            if told.insert(message.clone()) {
                self.warnings.push(Warning::new(WarningCode::UnfamiliarSchema, message));
            }
        }
        self.schema_had = Some(database.has_had(had));
    }

    /// A database that `is_gone` may come back, with its pins.
    fn heed_lost_database(&mut self, is_gone: bool) {
        let Store { layout, added, .. } = self.store;
        let tables: Vec<_> = layout.session_databases().filter_map(|database| database.sessions.as_ref()).collect();
        let is_accepted = tables.iter().any(|table| added.ignored.contains(table));
        if let Some(table) = tables.first().filter(|_| is_gone && !is_accepted) {
            self.is_complete = false;
            self.block_all("its database, which may pin it, is gone");
            let message = format!(
                "the database that earlier runs saw is gone, so every session stays. Put it back; or, if it is gone \
                 for good, add `ignore \"{table}\"` under `store`"
            );
            self.warnings.push(Warning::new(WarningCode::UnfamiliarSchema, message));
        }
    }

    /// Keeps every session, for this reason unless it has one already.
    pub(crate) fn block_all(&mut self, why: &str) {
        let why = Text::from(why);
        for session in &mut self.inventory.sessions {
            session.blocked.get_or_insert_with(|| why.clone());
        }
    }

    /// No other source can make up for the lost one, unless it has already set a flag.
    fn forget(&mut self, fact: FactName) {
        self.lost_facts = self.lost_facts.with(fact);
        for session in &mut self.inventory.sessions {
            if session.stored(fact) != Fact::Known(Value::Flag(true)) {
                session.set(fact, Fact::Unknown);
            }
        }
    }
}
