//! What the authorizer denies to a statement that may hold a layout's SQL.
//!
//! Whether a statement writes rows is asked of the statement itself. These are the side effects that it does not own
//! up to: a pragma acts while it is compiled, and a function can run statements of its own.

use rusqlite::hooks::AuthAction;

/// The pragmas whose argument names what to describe. That of any other is a new setting.
const DESCRIBING_PRAGMAS: [&str; 10] = [
    "foreign_key_check",
    "foreign_key_list",
    "index_info",
    "index_list",
    "index_xinfo",
    "integrity_check",
    "quick_check",
    "table_info",
    "table_list",
    "table_xinfo",
];

/// The pragmas that act without an argument.
const ACTING_PRAGMAS: [&str; 4] = ["incremental_vacuum", "optimize", "shrink_memory", "wal_checkpoint"];

const ACTING_FUNCTIONS: [&str; 3] = ["fts3_tokenizer", "load_extension", "optimize"];

pub(super) fn has_side_effect(action: AuthAction) -> bool {
    use AuthAction::{Analyze, Attach, Detach, Function, Pragma, Savepoint, Transaction, Unknown};
    let is_among = |names: &[&str], name: &str| names.iter().any(|known| known.eq_ignore_ascii_case(name));
    match action {
        Pragma { pragma_name, pragma_value: Some(_) } => !is_among(&DESCRIBING_PRAGMAS, pragma_name),
        Pragma { pragma_name, pragma_value: None } => is_among(&ACTING_PRAGMAS, pragma_name),
        Function { function_name } => is_among(&ACTING_FUNCTIONS, function_name),
        // `ATTACH` of anything but a literal comes as an unknown action.
        Analyze { .. } | Attach { .. } | Detach { .. } | Savepoint { .. } | Transaction { .. } | Unknown { .. } => true,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use rusqlite::Connection;

    use crate::sqlite::connection::Db;

    #[test]
    fn a_query_changes_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("chats.db");
        let schema = "CREATE TABLE t (a UNIQUE); INSERT INTO t VALUES (1), (2);
            CREATE VIRTUAL TABLE f USING fts4; INSERT INTO f VALUES ('a'); INSERT INTO f VALUES ('b')";
        Connection::open(&path).unwrap().execute_batch(schema).unwrap();
        let before = std::fs::read(&path).unwrap();
        let db = Db::write(&path, Timestamp::UNIX_EPOCH).unwrap();
        db.run("CREATE TEMP TABLE marks (a)").unwrap();
        let other = folder.path().join("other.db");
        for sql in [
            "DELETE FROM t RETURNING a",
            "WITH x AS (SELECT 1) INSERT INTO marks SELECT * FROM x",
            "SELECT 1; PRAGMA foreign_keys = ON",
            "SELECT 1; DELETE FROM t",
            "PRAGMA user_version = 1",
            "PRAGMA journal_mode = WAL",
            "SELECT * FROM pragma_optimize(0x10002)",
            "SELECT optimize(f) FROM f",
            "BEGIN",
            &format!("ATTACH '{}' || '' AS other", other.display()),
            &format!("VACUUM INTO '{}'", other.display()),
        ] {
            db.each(sql, |_| Ok(())).expect_err(sql);
        }
        assert!(!db.value::<bool>("PRAGMA foreign_keys").unwrap());
        drop(db);
        assert_eq!((std::fs::read(&path).unwrap(), folder.path().read_dir().unwrap().count()), (before, 1));
    }
}
