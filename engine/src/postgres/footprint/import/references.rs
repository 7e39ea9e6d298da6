//! Optional references, which are NULL for as long as what they refer to is gone.

use std::collections::{BTreeMap, BTreeSet};

use postgres::types::Type;

use super::{Importer, Staged, text};
use crate::error::{DatabaseFailure, Error, Result};
use crate::postgres::text::{literal, quoted};
use crate::rows::{Cell, Edit};
use crate::sql::graph::Node;
use crate::sql::schema::{ForeignKey, joined, same};

impl Importer<'_> {
    /// Clears each staged reference that is optional and whose target is gone, and notes how to set it again. False if
    /// there may never have been a target.
    pub(super) fn loosen_references(&mut self) -> Result<bool> {
        let mut is_exact = true;
        let graph = &self.database.graph;
        let optional = graph.optional_references().map(|(edge, cleared)| (&edge.table, &edge.columns[..], cleared));
        let nullable = graph.nodes.iter().flat_map(|Node { table, .. }| {
            table
                .foreign_keys
                .iter()
                .filter_map(move |key| Some((table, &key.columns[..], graph.nullable(table, key)?)))
        });
        for (table, columns, cleared) in optional.chain(nullable) {
            let [column] = columns else { continue };
            let key = table.foreign_keys.iter().find(|key| key.is_on(column));
            let at = self.tables.iter().position(|staged| staged.table.name == table.name);
            let Some((key, at)) = key.zip(at) else { continue };
            for row in self.rows_without_target(&self.tables[at], key)? {
                let staged = &mut self.tables[at];
                is_exact &= !staged.table.may_dangle(column);
                let cells = |names: &[String]| {
                    let cell =
                        |name| Some(staged.values(name)?[row].clone().map_or(Cell::Null, |it| Cell::Text(it.into())));
                    names.iter().filter_map(|name| Some((name.clone(), cell(name)?))).collect()
                };
                let (key, was) = (cells(&table.primary_key), cells(cleared));
                self.edits.push(Edit { database: self.database.name.clone(), table: table.name.clone(), key, was });
                for (column, values) in staged.columns.iter_mut().flatten() {
                    values[row].take_if(|_| cleared.iter().any(|name| same(name, &column.name)));
                }
            }
        }
        Ok(is_exact)
    }

    /// The places of the `staged` rows whose `key`, of one column, leads to no row that is there or staged.
    fn rows_without_target(&self, staged: &Staged, key: &ForeignKey) -> Result<Vec<usize>> {
        let database = self.database;
        let found = staged.values(&key.columns[0]).zip(database.schema.table(&key.parent));
        let Some((values, parent)) = found.filter(|_| !staged.table.primary_key.is_empty()) else {
            return Ok(Vec::new());
        };
        let relation = database.relation(parent);
        let target = relation.column(&key.targets(parent)[0])?;
        let sql = format!(
            "SELECT u.v FROM unnest($1) u(v) WHERE u.v NOTNULL AND NOT EXISTS (SELECT FROM {} p WHERE {} = u.v::{})",
            relation.sql,
            target.of("p"),
            target.type_name
        );
        let absent = database.connection.all(&sql, &[(values as _, Type::TEXT_ARRAY)], |row| Ok(row.try_get(0)?))?;
        let mut absent: BTreeSet<String> = absent.into_iter().collect();
        let parents = self.tables.iter().filter(|it| it.table.name == parent.name);
        parents.filter_map(|it| it.values(&target.name)).flatten().flatten().for_each(|value| _ = absent.remove(value));
        Ok((0..values.len()).filter(|row| values[*row].as_ref().is_some_and(|value| absent.contains(value))).collect())
    }

    /// Sets a reference that is still NULL. False if its row, or what it refers to, is not there yet.
    pub(super) fn set_again(&self, edit: &Edit) -> Result<bool> {
        let (database, connection) = (self.database, &self.database.connection);
        let Some(table) = database.schema.table(&edit.table).map(|it| database.relation(it)) else { return Ok(true) };
        let sql_of = |cell: &Cell| Ok::<_, Error>(text(cell)?.map_or("NULL".to_owned(), |text| literal(&text)));
        let equals = |cells: &BTreeMap<String, Cell>, separator| -> Result<String> {
            let pair = |(name, cell): (&String, &Cell)| Ok(format!("{} = {}", quoted(name), sql_of(cell)?));
            Ok(joined(cells.iter().map(pair).collect::<Result<Vec<_>>>()?, separator))
        };
        let (values, row) = (equals(&edit.was, ", ")?, equals(&edit.key, " AND ")?);
        // Another detach of the same row may have set a part again.
        let is_unset = |(name, cell): (&String, &Cell)| {
            Ok(format!("({0} IS NULL OR {0}::text = {1})", quoted(name), sql_of(cell)?))
        };
        let is_cleared = joined(edit.was.iter().map(is_unset).collect::<Result<Vec<_>>>()?, " AND ");
        let update = format!("UPDATE {} SET {values} WHERE {row} AND {is_cleared}", table.sql);
        let set =
            || Ok(connection.change(&update, &[])? > 0 || connection.count(&format!("{} WHERE {row}", table.sql))? > 0);
        Ok(connection.attempt(&[DatabaseFailure::Constraint, DatabaseFailure::BadStatement], set)? == Ok(true))
    }
}
