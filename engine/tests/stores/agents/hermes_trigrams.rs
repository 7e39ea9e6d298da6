//! Hermes begins structured content with a NUL. Its SQLite indexes what follows only if it is a newer one.

use std::fs;
use std::os::unix::fs::FileExt;

use retain_engine::job::Task;
use retain_synth::hermes::Schema::{self, V22, V33};
use retain_synth::{Hermes, Spec, Store};
use rusqlite::Connection;
use rusqlite::config::DbConfig;

use crate::support::chats::ERASE;
use crate::support::{Check, NOW, TRASH, World};

const OF_IMAGE: &str = r#"content = char(0) || 'json:[{"text": "an invoice"}]' WHERE session_id = 'image'"#;

/// The sessions `image`, of this age, `plain`, which is due, and `young`.
fn with_an_image(schema: Schema, days: u32, is_indexed: bool) -> (World, Hermes) {
    let world = World::of("hermes");
    let mut hermes = Hermes::create(&world.path, schema, NOW).unwrap();
    for (name, days) in [("image", days), ("plain", 100), ("young", 1)] {
        hermes.add(Spec::new(name).days(days).text("pay the invoice")).unwrap();
    }
    hermes.close().unwrap();
    let db = Connection::open(&hermes.db).unwrap();
    if !is_indexed {
        db.execute_batch("UPDATE messages SET content = '' WHERE session_id = 'image'").unwrap();
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, false).unwrap();
    }
    db.execute_batch(&format!("UPDATE messages SET {OF_IMAGE}")).unwrap();
    if !is_indexed && schema == V22 {
        let own = "SELECT content FROM messages WHERE messages.id = it.id AND session_id = 'image'";
        db.execute_batch(&format!("UPDATE messages_fts_trigram_content AS it SET c0 = coalesce(({own}), c0)")).unwrap();
    }
    (world, hermes)
}

/// Puts the version of a SQLite into the header that `reads_on` after a NUL, or does not.
fn set_last_writer(hermes: &Hermes, reads_on: bool) {
    let version: u32 = if reads_on { 3_050_004 } else { 3_045_001 };
    fs::File::options().write(true).open(&hermes.db).unwrap().write_all_at(&version.to_be_bytes(), 96).unwrap();
}

/// Each trigram with its number.
fn trigrams(hermes: &Hermes) -> String {
    let db = Connection::open(&hermes.db).unwrap();
    db.execute_batch("CREATE VIRTUAL TABLE temp.terms USING fts5vocab(main, messages_fts_trigram, row)").unwrap();
    db.query_row("SELECT group_concat(term || cnt) FROM terms", [], |row| row.get(0)).unwrap()
}

#[test]
fn a_restore_and_a_rebuild_index_as_hermes_did() {
    for (schema, is_indexed) in [V22, V33].into_iter().flat_map(|schema| [(schema, false), (schema, true)]) {
        let (world, hermes) = with_an_image(schema, 100, is_indexed);
        let before = trigrams(&hermes);
        assert_eq!(world.apply(TRASH).gone(), ["image", "plain"]);
        world.restore_all();
        assert_eq!((trigrams(&hermes), before.contains("jso")), (before.clone(), is_indexed));

        let (world, hermes) = with_an_image(schema, 2, is_indexed);
        set_last_writer(&hermes, !is_indexed);
        assert_eq!(world.apply(ERASE).gone(), ["plain"]);
        world.perform(&Task::Optimize { via: Some(world.outside("disk")) });
        assert_eq!(trigrams(&hermes).contains("jso"), is_indexed);
    }
}

#[test]
fn the_first_image_of_a_store_is_indexed_as_its_last_writer_would() {
    for reads_on in [false, true] {
        let (world, hermes) = with_an_image(V33, 100, !reads_on);
        world.apply(TRASH);
        set_last_writer(&hermes, reads_on);
        world.restore_all();
        assert_eq!(trigrams(&hermes).contains("jso"), reads_on);
    }
}
