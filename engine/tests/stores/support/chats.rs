//! A small store of chats with a layout of its own, to which a test adds tables, triggers and lines.

use retain_synth::{Database, inspect};

use super::process::Agent;
use super::{Check, TRASH, World};

pub(crate) const ERASE: &str = r#"rule "old" { delete after="90d" erase=#true }"#;

/// The sessions `old` and `older`, which are due, and `young`.
pub(crate) const CHATS: &str = "
    CREATE TABLE chats (id TEXT PRIMARY KEY, at, hidden DEFAULT 0);
    CREATE TABLE messages (id INTEGER PRIMARY KEY, session_id TEXT, body);
    INSERT INTO chats (id, at) VALUES ('old', '2026-01-01'), ('older', '2025-01-01'), ('young', '2026-12-30');
    INSERT INTO messages VALUES (1, 'young', 'hello'), (2, 'old', 'zqxjkvbw'), (3, 'older', 'goodbye');";

/// A store with these statements run in its database, and these lines added to its layout.
pub(crate) fn store(sql: &str, lines: &str) -> World {
    let world = with_lines(&World::new(""), lines);
    execute(&world, sql);
    world
}

pub(crate) fn chats(more: &str, lines: &str) -> World {
    store(&format!("{CHATS} {more}"), lines)
}

pub(crate) fn with_lines(world: &World, lines: &str) -> World {
    world.with_stores(&format!(
        r#"store "app" path="app"
           layout "app" {{
               database "chats.db" sessions="chats" {{
                   fact "updated" "at" unit="iso"; archive "hidden"; rows "messages"
                   {lines}
               }}
           }}"#
    ))
}

pub(crate) fn db(world: &World) -> std::path::PathBuf {
    world.path.join("app/chats.db")
}

pub(crate) fn execute(world: &World, sql: &str) {
    let mut database = Database::at(&db(world));
    database.execute(sql).and_then(|()| database.close()).unwrap();
}

/// Leaves a `-wal` beside the database, as a running or a killed agent does. retain then opens it read-only to plan.
pub(crate) fn leave_wal(world: &World) {
    Agent::connect(&db(world)).execute("PRAGMA user_version = 0");
    assert!(db(world).with_extension("db-wal").is_file());
}

pub(crate) fn column(world: &World, sql: &str) -> Vec<String> {
    inspect::column(&db(world), sql).unwrap()
}

/// Whether any page still has the end of what `old` said.
pub(crate) fn has_traces(world: &World) -> bool {
    std::fs::read(db(world)).unwrap().windows(5).any(|bytes| bytes == b"jkvbw")
}

/// Trashes `gone`, as the plan says, and restores them. Gives the plan's warnings.
#[track_caller]
pub(crate) fn round_trip(world: &World, gone: &[&str]) -> String {
    let before = world.tree();
    let plan = world.plan(TRASH);
    let done = world.apply(TRASH);
    assert_eq!((done.gone(), &done.tables, &done.warnings), (gone.to_vec(), &plan.tables, &plan.warnings));
    if !gone.is_empty() {
        world.restore_all();
    }
    world.assert_is(&before);
    plan.warnings.iter().map(|warning| &*warning.message).collect()
}
