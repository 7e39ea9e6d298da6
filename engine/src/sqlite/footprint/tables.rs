//! The temporary tables that hold marks: their names and their shapes.

use rusqlite::{ToSql, params_from_iter};

use super::OwnerNumber;
use crate::error::Result;
use crate::layout::ID_KEY;
use crate::sqlite::connection::{Db, quoted};
use crate::sqlite::ids::respelled;
use crate::sqlite::schema::{Table, joined, listed, qualified};

/// Starting a statement costs more than inserting a row.
const IDS_A_STATEMENT: usize = 32;

/// Fills a temporary table `name(value, owner)` with ids.
pub(crate) fn load_ids<'a>(db: &Db, name: &str, ids: impl IntoIterator<Item = (OwnerNumber, &'a str)>) -> Result<u64> {
    reset(db, name, "(value, owner, PRIMARY KEY (value, owner)) WITHOUT ROWID")?;
    let mut ids: Vec<_> = ids.into_iter().map(|(owner, id)| (id, owner)).collect();
    ids.sort_unstable();
    let insert = |rows: usize| format!("INSERT OR IGNORE INTO temp.{name} VALUES {}", vec!["(?, ?)"; rows].join(", "));
    let own_transaction = db.connection.is_autocommit().then(|| db.connection.unchecked_transaction()).transpose()?;
    let (chunks, rest) = ids.as_chunks::<IDS_A_STATEMENT>();
    let mut insert_chunk = db.connection.prepare_cached(&insert(IDS_A_STATEMENT))?;
    for chunk in chunks {
        insert_chunk.execute(params_from_iter(chunk.iter().flat_map(|(id, owner)| [id as &dyn ToSql, owner])))?;
    }
    let mut insert_one = db.connection.prepare_cached(&insert(1))?;
    for pair in rest {
        insert_one.execute(*pair)?;
    }
    for &(id, owner) in &ids {
        if let Some(number) = respelled(id.into()) {
            insert_one.execute((number, owner))?;
        }
    }
    own_transaction.map(rusqlite::Transaction::commit).transpose()?;
    Ok(ids.len() as u64)
}

fn reset(db: &Db, name: &str, definition: &str) -> Result<()> {
    db.change(&format!("CREATE TEMP TABLE IF NOT EXISTS {name} {definition}"))?;
    db.change(&format!("DELETE FROM temp.{name}")).map(drop)
}

/// The temporary table of a key's values that only leaving sessions hold. Names of keys mind case, and those of tables do not.
pub(super) fn free_values(key: &str) -> String {
    format!("retain_free_{}", hex::encode(key))
}

/// The temporary table of all of a key's values that leaving sessions hold.
pub(super) fn all_values(key: &str) -> String {
    if key == ID_KEY { free_values(key) } else { format!("retain_held_{}", hex::encode(key)) }
}

/// The columns of a marks table that hold the identity of a row of `table`.
fn identity_slots(table: &Table) -> Vec<String> {
    (0..table.identity().len()).map(|at| format!("k{at}")).collect()
}

/// The column of a marks table that remembers `column`, for rows that refer to it.
pub(super) fn remembered(column: &str) -> String {
    format!("r_{}", column.to_ascii_lowercase())
}

/// Empties a marks table. The `referred` columns are remembered with their affinity, which a foreign key compares by.
pub(super) fn reset_marks(db: &Db, name: &str, table: &Table, referred: &[String]) -> Result<()> {
    let slots = listed(&identity_slots(table));
    let slot = |column: &String| format!(", {} {}", quoted(&remembered(column)), table.column(column).affinity.sql());
    let more: String = referred.iter().map(slot).collect();
    let definition = if table.has_rowid {
        format!("(k0 INTEGER PRIMARY KEY, owner {more})")
    } else {
        format!("({slots}, owner {more}, PRIMARY KEY ({slots})) WITHOUT ROWID")
    };
    reset(db, name, &definition)
}

/// `FROM` the rows `c` of `table` that the marks `g` name.
pub(super) fn marked_rows(marks: &str, table: &Table) -> String {
    let row = qualified("c", &table.identity());
    let mark = qualified("g", &identity_slots(table));
    format!("temp.{marks} g CROSS JOIN {} c ON ({row}) = ({mark})", table.sql())
}

pub(super) fn among_marks(marks: &str, table: &Table) -> String {
    format!("({}) IN (SELECT {} FROM temp.{marks})", listed(&table.identity()), listed(&identity_slots(table)))
}

/// SQL that is true where the row `alias` of `table` is marked.
pub(super) fn is_marked(marks: &str, table: &Table, alias: &str) -> String {
    let row = joined(table.identity().iter().map(|column| format!("+{alias}.{}", quoted(column))), ", ");
    let mark = qualified("m", &identity_slots(table));
    format!("EXISTS (SELECT 1 FROM (SELECT * FROM temp.{marks}) m WHERE ({mark}) = ({row}))")
}

/// The marks of the rows that go from one node of the graph.
pub(super) fn gone_table(node: usize) -> String {
    format!("retain_gone_{node}")
}

/// The marks of the rows that one detach of the graph changes.
pub(super) fn edit_table(detach: usize) -> String {
    format!("retain_edit_{detach}")
}
