//! The tables and columns that a layout names, and a database lacks.

use super::Shape;
use super::schema::Schema;
use crate::layout::id::SEPARATOR;
use crate::syntax::nearest;

impl Shape {
    /// One fault for each.
    pub(crate) fn absences(&self) -> Vec<String> {
        let columns = named_columns(self).into_iter();
        let absent = columns.filter_map(|(table, column)| absence(&self.schema, table, column));
        let unmet = self.layout.needs.iter().filter(|need| !self.has(need));
        absent.chain(unmet.map(|need| format!("there is no `{need}`, which the `database` line needs"))).collect()
    }
}

/// Each table and column that the layout names outside SQL.
fn named_columns(shape: &Shape) -> Vec<(&String, &String)> {
    let layout = &shape.layout;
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
    columns.extend(shape.applicable(&layout.guards).filter_map(|line| Some((line.table.as_ref()?, &line.sql))));
    for line in shape.applicable(&layout.mentions) {
        columns.extend([(&line.table, &line.text_column), (&line.table, &line.session_column)]);
    }
    columns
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
