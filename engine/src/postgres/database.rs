//! An open database, and the operations on it.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::ops::Deref;
use std::sync::Arc;

use jiff::Timestamp;

use super::catalog::{self, Column, Relation};
use super::connection::{Connection, Purpose, Transaction};
use super::proof::Changes;
use super::text::{Ids, array, id_of, quoted, translated};
use super::{Footprint, Server, SessionQuery};
use crate::error::{Error, Result};
use crate::layout::{self, Archive, ID_KEY, Requirement, Tables, id};
use crate::rows::Size;
use crate::session::FactSet;
use crate::sql::graph::{Edge, Graph, Referent};
use crate::sql::schema::{Schema, Table, joined, same};
use crate::sql::trims::TrimmedTables;
use crate::sql::{Charge, LabelledSize, Shape};

/// What bundles and messages call it. Its own name can differ from host to host.
pub(crate) const NAME: &str = "postgresql";

/// An open database, with what the layout and its own schema say about it.
pub(crate) struct Database {
    pub(super) connection: Arc<Connection>,
    shape: Shape,
    added: Tables,
    relations: Vec<Relation>,
    pub(super) trimmed: TrimmedTables,
    pub(super) now: Timestamp,
    /// See [`catalog::signature`].
    signature: String,
    snapshot: OnceCell<Transaction>,
}

impl Deref for Database {
    type Target = Shape;

    fn deref(&self) -> &Shape {
        &self.shape
    }
}

impl Server {
    /// Reads the schema, and takes the one of `candidates` that fits it.
    pub(crate) fn open(&self, candidates: &[&layout::Database], added: &Tables, now: Timestamp) -> Result<Database> {
        Database::open(&self.connection, candidates, added, now)
    }
}

impl Database {
    fn open(
        connection: &Arc<Connection>,
        candidates: &[&layout::Database],
        added: &Tables,
        now: Timestamp,
    ) -> Result<Self> {
        let _transaction = connection.begin(Purpose::Read)?;
        let relations = catalog::read(connection)?;
        let schema = Schema { elsewhere: catalog::elsewhere(connection)?, ..catalog::schema(&relations) };
        let mut tables = candidates.iter().filter_map(|layout| layout.sessions.as_ref());
        if let Some(table) = tables.find(|table| schema.elsewhere.get(&table.to_lowercase()) == Some(&true)) {
            let why = format!("the search path has `{table}` in a schema that the role may not use; grant it USAGE");
            return Err(Error::Unreadable(why));
        }
        let mut shape = Shape::new(NAME.to_owned(), schema, candidates, added);
        if shape.sessions().is_none() {
            return Err(absent(&shape));
        }
        refer_to_sessions_by_id(&mut shape);
        let (connection, added, trimmed) = (Arc::clone(connection), added.clone(), Ok(Vec::new()));
        let (signature, snapshot) = Default::default();
        let mut database = Self { connection, shape, added, relations, trimmed, now, signature, snapshot };
        database.trimmed = database.find_trimmed_tables(&database)?;
        database.signature = database.read_signature()?;
        Ok(database)
    }

    /// From now on it is read as of one moment, in a transaction that cannot write.
    pub(crate) fn begin_snapshot(&self) -> Result<()> {
        let transaction = self.connection.begin(Purpose::Read)?;
        self.snapshot.get_or_init(|| transaction);
        Ok(())
    }

    /// The same database as it is now, on a connection of its own. That goes on showing it so, whatever this one writes.
    pub(crate) fn snapshot_apart(&self) -> Result<Self> {
        let apart = Self::open(&Connection::to(&self.connection.address), &[&self.layout], &self.added, self.now)?;
        apart.begin_snapshot()?;
        // A snapshot is taken by its first query.
        apart.connection.run("SELECT")?;
        self.connection.expect_backend().map(|()| apart)
    }

    pub(super) fn relation(&self, table: &Table) -> &Relation {
        self.relations.iter().find(|it| it.name == table.name).expect("each table of the schema is a relation")
    }

    /// The table of sessions, and the columns of its id.
    pub(super) fn session_table(&self) -> Result<(&Relation, Vec<&Column>)> {
        let (table, columns) = self.sessions().zip(self.id_columns()).ok_or_else(|| self.lacks_sessions())?;
        let relation = self.relation(table);
        Ok((relation, relation.columns_named(&columns)?))
    }

    /// The tables that a run may change.
    pub(super) fn changed_relations(&self) -> impl Iterator<Item = &Relation> {
        let detached = self.graph.detaches.iter().map(|detach| &detach.edge.table);
        self.graph.nodes.iter().map(|node| &node.table).chain(detached).map(|table| self.relation(table))
    }

    fn read_signature(&self) -> Result<String> {
        self.connection.value(&catalog::signature(self.changed_relations()))
    }

    pub(super) fn expect_same_schema(&self) -> Result<()> {
        if self.read_signature()? != self.signature {
            return Err(Error::InUse("the schema of the database changed during the run; run again".to_owned()));
        }
        Ok(())
    }

    /// A piece of the layout's SQL, in parentheses.
    pub(super) fn piece(&self, sql: &str) -> String {
        format!("({}\n)", translated(sql, self.now, Ids::Joined))
    }

    /// SQL that is true where the `columns` of row `alias` hold one of these session ids.
    pub(super) fn holds_id_among(&self, alias: &str, columns: &[&Column], ids: &[&str]) -> Result<String> {
        let (_, sources) = self.session_table()?;
        let (mut own, mut wanted) = (Vec::new(), Vec::new());
        for (at, (column, source)) in columns.iter().zip(&sources).enumerate() {
            let type_name = column.compared_as(Some(source));
            let parts: Vec<_> = ids.iter().map(|id| part(id, at, columns.len())).collect();
            own.push(column.of(alias) + if type_name.is_some() { "" } else { "::text" });
            wanted.push(format!("{}::{}[]", array(parts.iter().map(String::as_str)), type_name.unwrap_or("text")));
        }
        Ok(match (&own[..], &wanted[..]) {
            ([own], [wanted]) => format!("{own} = ANY({wanted})"),
            _ => format!("({}) IN (SELECT * FROM unnest({}))", own.join(", "), wanted.join(", ")),
        })
    }

    /// Visits the id of every session.
    pub(crate) fn each_id(&self, mut visit: impl FnMut(&str)) -> Result<()> {
        let (table, columns) = self.session_table()?;
        self.connection.each(&format!("SELECT DISTINCT {} FROM {} c", id_in("c", &columns), table.sql), &[], |row| {
            row.try_get::<_, Option<&str>>(0)?.map(&mut visit);
            Ok(())
        })
    }

    /// The message of the first `require` line that it does not meet.
    pub(crate) fn unmet_requirement(&self) -> Result<Option<&str>> {
        for Requirement { query, message } in &self.layout.requirements {
            let test = format!("coalesce({}::text IN ('true', '1'), false)", self.piece(query));
            if self.connection.prepare_error(&format!("SELECT {test}"))?.is_some() || !self.connection.value(&test)? {
                return Ok(Some(message));
            }
        }
        Ok(None)
    }

    /// Why no rows can be removed from it, if its schema or the role's rights rule that out.
    pub(crate) fn obstacle(&self) -> Option<String> {
        let of_table = |table: &Table| {
            let (relation, name) = (self.relation(table), &table.name);
            let loses_rows = self.graph.position(name).is_some();
            let can_be_left = !loses_rows && table.foreign_keys.is_empty();
            let leave =
                if can_be_left { format!(", or under `store`, add `ignore \"{name}\"`") } else { String::new() };
            Some(if relation.has_row_security {
                format!("row-level security may hide rows of `{name}`; use a role with BYPASSRLS{leave}")
            } else if !relation.is_readable {
                format!(
                    "`{name}` names sessions, and the role may not read it; grant it SELECT, and USAGE on its schema{leave}"
                )
            } else if relation.has_heirs && loses_rows {
                format!("other tables inherit from `{name}`, and their rows could not be restored")
            } else if let Some(column) = relation.columns.iter().find(|it| loses_rows && it.names_large_objects()) {
                format!("`{name}.{}` refers to large objects, which retain can neither bundle nor erase", column.name)
            } else if self.relations.iter().filter(|other| same(&other.name, name)).count() > 1 {
                format!("several tables are called `{name}`, in different cases")
            } else if relation.primary_key.is_empty()
                && self.graph.detaches.iter().any(|it| it.edge.table.name == *name)
            {
                format!(
                    "`{name}` has no primary key, so a restore could not find the rows whose references are cleared"
                )
            } else {
                return None;
            })
        };
        self.unreachable_table().or_else(|| self.graph.edges().find_map(|edge| of_table(&edge.table)))
    }

    /// What the layout asks of it in vain.
    pub(crate) fn layout_faults(&self) -> Result<Vec<String>> {
        let mut faults = self.absences();
        faults.extend(SessionQuery::new(self, FactSet::ALL)?.problems.into_iter().map(|problem| problem.message));
        let keys = self.keys().map(|key| (format!("the key `{}`", key.name), &key.query));
        let requirements = self.layout.requirements.iter().map(|line| ("a `require` line".to_owned(), &line.query));
        for (what, query) in keys.chain(requirements) {
            let why = self.connection.prepare_error(&self.piece(query))?;
            faults.extend(why.map(|why| format!("{what} cannot be read ({why})")));
        }
        Ok(if faults.is_empty() { Vec::from_iter(self.obstacle()) } else { faults })
    }

    /// Sets or clears the agent's archive marker, if it has one, within a transaction that writes.
    pub(crate) fn set_archived<'s>(&self, ids: impl Iterator<Item = &'s str>, is_archived: bool) -> Result<()> {
        let Some(Archive { column, set, clear }) = &self.layout.archive else { return Ok(()) };
        let (table, id_columns) = self.session_table()?;
        let (alias, column) = (quoted(&table.name), table.column(column)?);
        let chosen = self.holds_id_among(&alias, &id_columns, &ids.collect::<Vec<_>>())?;
        let value = format!("{}::{}", self.piece(if is_archived { set } else { clear }), column.type_name);
        let update = format!("UPDATE {} AS {alias} SET {} = {value} WHERE {chosen}", table.sql, quoted(&column.name));
        let rows = format!("{} AS {alias} WHERE {chosen}", table.sql);
        let expected = self.connection.count(&rows)?;
        let change = || self.connection.change(&update, &[]).map(|_| Changes::default().updating(table, expected));
        self.prove_only(column, table, &rows, || self.prove(change))
    }

    /// The size of what sessions own of each table. `charge` is told each session's bytes.
    pub(crate) fn owned_sizes(&self, charge: Charge) -> Result<Vec<LabelledSize>> {
        let mut ids = Vec::new();
        self.each_id(|id| ids.push(id.to_owned()))?;
        let footprint = Footprint::new(self, (0..).zip(ids.iter().map(String::as_str)), false, &[])?;
        let mut sizes = vec![Size::default(); ids.len()];
        let tables = footprint.measure(&mut sizes)?;
        ids.iter().zip(sizes).for_each(|(id, size)| charge(id, size.bytes));
        Ok(footprint.tables(&tables).map(|(label, size)| LabelledSize { label, size, estimated: false }).collect())
    }

    /// What the tables that sessions own take on the server's disk, with their indexes and their free space.
    pub(crate) fn disk_bytes(&self) -> Result<u64> {
        let oids = catalog::oids(self.graph.nodes.iter().map(|node| self.relation(&node.table)));
        let sum = "coalesce(sum(pg_total_relation_size(oid)), 0)::int8";
        let from = format!("pg_class WHERE relkind = 'r' AND coalesce(pg_partition_root(oid), oid) = ANY({oids})");
        self.connection.value(&format!("SELECT {sum} FROM {from}")).map(i64::unsigned_abs)
    }
}

/// The id in these columns of the row `alias`, as text.
pub(super) fn id_in(alias: &str, columns: &[&Column]) -> String {
    id_of(&columns.iter().map(|column| column.of(alias)).collect::<Vec<_>>())
}

/// One of the `count` parts of an id.
pub(super) fn part(id: &str, at: usize, count: usize) -> String {
    if count == 1 { id.to_owned() } else { id::part(id, at).unwrap_or_default() }
}

/// An address names a database on purpose, so one without the tables is a mistake and no empty store.
fn absent(shape: &Shape) -> Error {
    let table = shape.layout.sessions.as_deref().unwrap_or_default();
    let what = match shape.schema.relation(table) {
        Some(_) => format!("`{table}` is not the table of sessions that this kind knows"),
        None => format!("there is no table `{table}`"),
    };
    Error::Unreadable(format!(
        "{what}; check the kind and the database, and name another schema with `?options=-csearch_path%3DSCHEMA`"
    ))
}

/// A foreign key to all columns of the id needs no look at the table of sessions, and often repeats a `rows` line.
fn refer_to_sessions_by_id(shape: &mut Shape) {
    let (Some(sessions), Some(id)) = (shape.sessions().map(|table| table.name.clone()), shape.id_columns()) else {
        return;
    };
    let by_id = |edge: &mut Edge| {
        let Referent::Row { table, columns: targets } = &edge.referent else { return };
        let own = |part: &String| Some(edge.columns.get(targets.iter().position(|it| same(it, part))?)?.clone());
        if let Some(columns) =
            id.iter().map(own).collect::<Option<_>>().filter(|_| *table == sessions && targets.len() == id.len())
        {
            (edge.columns, edge.referent) = (columns, Referent::Key(ID_KEY.to_owned()));
        }
    };
    let Graph { nodes, detaches, blockers, .. } = &mut shape.graph;
    detaches.iter_mut().map(|it| &mut it.edge).chain(blockers.iter_mut().map(|it| &mut it.edge)).for_each(by_id);
    for node in nodes {
        node.claims.iter_mut().for_each(by_id);
        let mut seen = BTreeSet::new();
        node.claims.retain(|edge| seen.insert(format!("{} {:?}", joined(edge.columns.clone(), "/"), edge.referent)));
    }
}
