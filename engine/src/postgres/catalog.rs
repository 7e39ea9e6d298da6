//! Reads what a database says about itself: the tables on the search path, and those with foreign keys to them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;

use super::connection::Connection;
use super::text::quoted;
use crate::error::{Error, Result};
use crate::sql::schema::{self, Dialect, ForeignKey, OnDelete, Schema, Table, TableKind, joined, same};

/// A table or a view. A partitioned table is one, whatever its partitions.
#[derive(Deserialize)]
pub(super) struct Relation {
    pub(super) oid: u32,
    /// What a layout calls it: with its schema only if it is not on the search path.
    pub(super) name: String,
    schema: String,
    /// Its name as SQL.
    pub(super) sql: String,
    is_table: bool,
    /// Whether the role may read every row of it.
    pub(super) is_readable: bool,
    pub(super) has_row_security: bool,
    pub(super) has_heirs: bool,
    pub(super) has_triggers: bool,
    pub(super) columns: Vec<Column>,
    pub(super) primary_key: Vec<String>,
    foreign_keys: Vec<Reference>,
}

#[derive(Deserialize)]
pub(super) struct Column {
    pub(super) name: String,
    /// Its type without any length, since a cast to one would cut a value short.
    pub(super) type_name: String,
    /// `pg_type.typcategory`.
    category: char,
    is_generated: bool,
    /// Whether it has a varying length, and was added with a default that older rows do not store.
    has_unstored_default: bool,
    is_required: bool,
    /// Whether its collation takes different texts for equal.
    pub(super) is_inexact: bool,
}

#[derive(Deserialize)]
struct Reference {
    columns: Vec<String>,
    parent: String,
    parent_columns: Vec<String>,
    /// `pg_constraint.confdeltype`.
    on_delete: char,
    /// The columns that `SET NULL` names, if any.
    cleared: Vec<String>,
    /// Whether the server has checked every row against it.
    is_valid: bool,
}

/// SQL that is true where the search path names the schema `n`, and the role may not use it. The server passes over such a
/// schema in silence.
const IS_CLOSED: &str = "NOT has_schema_privilege(n.oid, 'USAGE') AND lower(nspname) IN (
    SELECT lower(replace(btrim(name, ' \"'), '$user', current_user))
    FROM unnest(string_to_array(current_setting('search_path'), ',')) name)";

/// SQL for what a layout calls the relation `oid`.
pub(super) fn name_of(oid: &str) -> String {
    format!(
        "(SELECT CASE WHEN pg_table_is_visible(named.oid) THEN relname::text ELSE nspname || '.' || relname END
          FROM pg_class named JOIN pg_namespace space ON space.oid = relnamespace WHERE named.oid = {oid})"
    )
}

pub(super) fn read(connection: &Connection) -> Result<Vec<Relation>> {
    let names = |table: &str, numbers: &str| {
        format!(
            "ARRAY(SELECT attname FROM unnest({numbers}) WITH ORDINALITY u(number, place)
             JOIN pg_attribute ON attrelid = {table} AND attnum = number ORDER BY place)"
        )
    };
    let (name, parent) = (name_of("c.oid"), name_of("k.confrelid"));
    let (own, theirs) = (names("k.conrelid", "k.conkey"), names("k.confrelid", "k.confkey"));
    // Servers before version 15 have no such column.
    let cleared = names("k.conrelid", "translate(to_jsonb(k) ->> 'confdelsetcols', '[]', '{}')::int2[]");
    let sql = format!(
        "WITH RECURSIVE reached(oid) AS (
            SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
            WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND nspname NOT IN ('pg_catalog', 'retain')
                AND (nspname = ANY(current_schemas(false)) AND pg_table_is_visible(c.oid)
                    OR {IS_CLOSED} AND to_regclass(quote_ident(relname)) IS NULL)
            UNION SELECT conrelid FROM pg_constraint JOIN reached ON confrelid = reached.oid
        )
        SELECT json_build_object(
            'oid', c.oid::int8, 'name', {name}, 'schema', (SELECT nspname FROM pg_namespace WHERE oid = relnamespace),
            'sql', format('%s.%I', relnamespace::regnamespace, relname),
            'is_table', relkind IN ('r', 'p'), 'has_row_security', row_security_active(c.oid),
            'is_readable', has_schema_privilege(relnamespace, 'USAGE') AND has_table_privilege(c.oid, 'SELECT'),
            'has_heirs', relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid),
            'has_triggers', relkind = 'p' OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal),
            'columns', ARRAY(
                SELECT json_build_object(
                    'name', attname, 'type_name', format_type(atttypid, -1), 'is_generated', attgenerated <> '',
                    'is_inexact', EXISTS (SELECT FROM pg_collation WHERE oid = attcollation AND NOT collisdeterministic),
                    'has_unstored_default', atthasmissing AND attlen = -1,
                    'is_required', attnotnull, 'category', (SELECT typcategory FROM pg_type WHERE oid = atttypid))
                FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
            'primary_key', coalesce((SELECT {own} FROM pg_constraint k WHERE conrelid = c.oid AND contype = 'p'), '{{}}'),
            'foreign_keys', ARRAY(
                SELECT json_build_object(
                    'columns', {own}, 'parent', {parent}, 'parent_columns', {theirs}, 'on_delete', confdeltype,
                    'cleared', {cleared}, 'is_valid', convalidated)
                FROM pg_constraint k WHERE conrelid = c.oid AND contype = 'f' AND conparentid = 0 ORDER BY conname)
        )::text FROM pg_class c JOIN reached USING (oid) WHERE NOT relispartition ORDER BY relname, c.oid"
    );
    let unfamiliar = |error| Error::Unreadable(format!("the server's catalog is unfamiliar: {error}"));
    connection.all(&sql, &[], |row| serde_json::from_str(row.try_get(0)?).map_err(unfamiliar))
}

/// See [`Schema::elsewhere`].
pub(super) fn elsewhere(connection: &Connection) -> Result<BTreeMap<String, bool>> {
    let sql = format!(
        "SELECT lower(relname), bool_or({IS_CLOSED})
        FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND nspname <> ALL(current_schemas(true))
            AND nspname <> 'information_schema' GROUP BY 1"
    );
    Ok(connection.all(&sql, &[], |row| Ok((row.try_get(0)?, row.try_get(1)?)))?.into_iter().collect())
}

/// SQL for a text that changes with the columns of these relations, and with the keys that refer to them.
pub(super) fn signature<'a>(relations: impl Iterator<Item = &'a Relation>) -> String {
    let oids = oids(relations);
    format!(
        "concat(
            ARRAY(SELECT (attrelid, attname, atttypid)::text FROM pg_attribute
                WHERE attrelid = ANY({oids}) AND attnum > 0 ORDER BY attrelid, attnum),
            ARRAY(SELECT oid FROM pg_constraint WHERE confrelid = ANY({oids}) AND conparentid = 0 ORDER BY oid))"
    )
}

/// A constant of the type `oid[]`.
pub(super) fn oids<'a>(relations: impl Iterator<Item = &'a Relation>) -> String {
    format!("'{{{}}}'::oid[]", joined(relations.map(|relation| relation.oid.to_string()), ","))
}

pub(super) fn schema(relations: &[Relation]) -> Schema {
    let (tables, others) = relations.iter().map(|it| Arc::new(it.table())).partition(|it| it.kind != TableKind::View);
    Schema { dialect: Dialect::Postgres, tables, others, ..Schema::default() }
}

impl Relation {
    fn table(&self) -> Table {
        let key = |Reference { columns, parent, parent_columns, on_delete, cleared, .. }: &Reference| ForeignKey {
            cleared: (!cleared.is_empty()).then(|| cleared.clone()),
            columns: columns.clone(),
            parent: parent.clone(),
            parent_columns: parent_columns.clone(),
            on_delete: match on_delete {
                'c' => OnDelete::Cascade,
                'n' => OnDelete::SetNull,
                _ => OnDelete::Block,
            },
        };
        let definition = |column: &Column| schema::Column {
            name: column.name.clone(),
            is_required: column.is_required,
            ..Default::default()
        };
        Table {
            schema: Some(self.schema.clone()),
            name: self.name.clone(),
            kind: if self.is_table { TableKind::Ordinary } else { TableKind::View },
            columns: self.stored().map(|column| column.name.clone()).collect(),
            definitions: self.columns.iter().map(definition).collect(),
            primary_key: self.primary_key.clone(),
            foreign_keys: self.foreign_keys.iter().map(key).collect(),
            ..Table::default()
        }
    }

    /// Whether a value of `column` may have led nowhere all along, under a key that is `NOT VALID`.
    pub(super) fn may_dangle(&self, column: &str) -> bool {
        self.foreign_keys.iter().any(|key| !key.is_valid && key.columns.iter().any(|own| own == column))
    }

    /// The columns that an insert gives a value.
    pub(super) fn stored(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|column| !column.is_generated)
    }

    /// A layout's names ignore case, as in SQLite.
    pub(super) fn column(&self, name: &str) -> Result<&Column> {
        let exact = self.columns.iter().find(|column| column.name == name);
        let found = exact.or_else(|| self.columns.iter().find(|column| same(&column.name, name)));
        found.ok_or_else(|| Error::Unreadable(format!("`{}` has no column `{name}`", self.name)))
    }

    pub(super) fn columns_named(&self, names: &[String]) -> Result<Vec<&Column>> {
        names.iter().map(|name| self.column(name)).collect()
    }

    /// The size of row `c`. No large value is fetched or decompressed for it, so JSON counts as it is stored.
    pub(super) fn size_sql(&self) -> String {
        let size = |column: &Column| {
            let value = column.of("c");
            if column.is_text() || column.is_bytes() {
                format!("coalesce(octet_length({value}), 0)")
            } else if column.has_unstored_default {
                // The header of such a value depends on the query, which would make its row seem to grow.
                let stored = format!("pg_column_size({value})");
                format!("coalesce(CASE WHEN {stored} < 256 THEN octet_length({value}::text) ELSE {stored} END, 0)")
            } else {
                format!("coalesce(pg_column_size({value}), 0)")
            }
        };
        joined(["0::int8".to_owned()].into_iter().chain(self.stored().map(size)), " + ")
    }
}

impl Column {
    /// It in the row `alias`.
    pub(super) fn of(&self, alias: &str) -> String {
        format!("{alias}.{}", quoted(&self.name))
    }

    fn is_text(&self) -> bool {
        matches!(&*self.type_name, "text" | "character varying")
    }

    pub(super) fn is_bytes(&self) -> bool {
        self.type_name == "bytea"
    }

    /// Whether its values are the numbers of large objects, whose bytes are in the server's own catalog.
    pub(super) fn names_large_objects(&self) -> bool {
        matches!(self.type_name.trim_end_matches("[]").rsplit('.').next(), Some("oid" | "lo"))
    }

    pub(super) fn is_integer(&self) -> bool {
        matches!(&*self.type_name, "smallint" | "integer" | "bigint")
    }

    /// The type in which it is compared with values that were read from `source`. Where the two are not alike, that is
    /// text, so that no value can fail to be cast.
    pub(super) fn compared_as<'a>(&self, source: Option<&'a Self>) -> Option<&'a str> {
        let is_alike = |source: &&Self| {
            source.type_name == self.type_name
                || (source.category == self.category && matches!(self.category, 'N' | 'S'))
        };
        source.filter(|source| !source.is_text()).filter(is_alike).map(|source| &*source.type_name)
    }
}
