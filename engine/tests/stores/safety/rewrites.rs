//! Copying the rows that stay gives the same database as deleting the others.

use std::sync::Arc;

use retain_synth::inspect;

use crate::support::{DELETE, Kind, Watcher, for_each_kind};

/// What a copy could get wrong, and no agent's own schema has.
const ODDITIES: &str = "
    PRAGMA application_id = 77; PRAGMA user_version = 5;
    CREATE TABLE gaps (value); INSERT INTO gaps (rowid, value) VALUES (3, x'00'), (9, 9e999), (-4, CAST(x'ff' AS TEXT));
    CREATE TABLE counted (id INTEGER PRIMARY KEY AUTOINCREMENT, twice AS (id * 2) STORED);
    INSERT INTO counted VALUES (1), (50); DELETE FROM counted WHERE id = 50;
    CREATE TABLE keyed (a, b, PRIMARY KEY (a, b)) WITHOUT ROWID; INSERT INTO keyed VALUES (1, 2);
    CREATE VIRTUAL TABLE boxes USING rtree(id, low, high); INSERT INTO boxes VALUES (1, 2, 3);
    CREATE VIEW seen AS SELECT * FROM gaps; CREATE INDEX lowered ON gaps (lower(value)) WHERE value NOTNULL;
    ANALYZE gaps";

fn both_ways_give_the_same_database(kind: Kind) {
    let (world, sample, _) = kind.mostly_old();
    sample.execute(ODDITIES);
    let start = world.image();
    let [copied, deleted] = [("auto", true), ("never", false)].map(|(compact, rewrites)| {
        world.go_back_to(&start);
        let watcher = Arc::new(Watcher::default());
        let watched = world.with_stores(&format!("{} compact={compact:?}", world.stores)).watched(Arc::clone(&watcher));
        let report = watched.apply(DELETE);
        assert_eq!(watcher.saw_a_rewrite(), rewrites);
        sample.assert_sound();
        let (_, sessions) = sample.database().unwrap();
        let queries = [
            "SELECT * FROM pragma_application_id, pragma_user_version, pragma_auto_vacuum, pragma_journal_mode",
            &format!("SELECT rowid, id FROM {sessions} UNION ALL SELECT rowid, hex(value) FROM gaps"),
            "SELECT * FROM boxes",
        ];
        (world.tree(), (report.tables, report.detached, queries.map(|sql| inspect::column(&sample.db(), sql).unwrap())))
    });
    assert_eq!(inspect::differences(&deleted.0, &copied.0), [""; 0]);
    assert_eq!(copied.1, deleted.1);
}
for_each_kind!(both_ways_give_the_same_database: zuno Zuno, hermes_19 Hermes19, hermes Hermes, opencode OpenCode);
