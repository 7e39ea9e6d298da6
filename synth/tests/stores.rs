//! The generated stores are sound, repeatable, and have the traps of the real ones.

use std::fs;
use std::path::Path;

use anyhow::Result;
use jiff::Timestamp;
use retain_synth::inspect::{self, Entry};
use retain_synth::{Codex, Database, Hermes, OpenCode, Spec, Store, Zuno, demo, hermes, opencode};
use serde_json::Value;
use tempfile::tempdir;

const NOW: Timestamp = Timestamp::constant(1_798_761_600, 0);

/// What SQLite says to `sql` when foreign keys are on.
fn refusal(db: &Path, sql: &str) -> String {
    let attempt = rusqlite::Connection::open(db).and_then(|connection| connection.execute_batch(sql));
    attempt.err().map(|error| error.to_string()).unwrap_or_default()
}

#[test]
fn the_demo_is_small_sound_and_repeatable() -> Result<()> {
    let scratch = tempdir()?;
    let home = scratch.path().join("home");
    demo(&home, NOW)?;
    let tree = inspect::tree(&home)?;
    let mut bytes = 0;
    for (path, entry) in &tree {
        bytes += fs::metadata(home.join(path))?.len();
        if let Entry::Database(_) = entry {
            inspect::check_sound(&home.join(path))?;
        }
    }
    assert!((1 << 20..10 << 20).contains(&bytes), "{bytes} bytes");

    fs::remove_dir_all(&home)?;
    demo(&home, NOW)?;
    assert!(tree == inspect::tree(&home)?);
    Ok(())
}

#[test]
fn a_zuno_session_has_a_row_in_every_table_that_names_sessions() -> Result<()> {
    for format in 7..=15 {
        let home = tempdir()?;
        let mut zuno = Zuno::create(home.path(), format, NOW)?;
        let id = zuno.add(Spec::new("a").shared().learning())?;
        zuno.goal(&id, "complete")?;
        zuno.note(&id)?;
        zuno.close()?;

        inspect::check_sound(&zuno.db)?;
        let keyed = "SELECT t.name FROM sqlite_schema t, pragma_table_info(t.name) c WHERE c.name LIKE '%session_id'";
        let tables = inspect::column(&zuno.db, keyed)?;
        assert!(tables.len() > 30, "{tables:?}");
        for table in tables {
            assert!(inspect::count(&zuno.db, &table)? > 0, "{table} is empty in format {format}");
        }
    }
    Ok(())
}

#[test]
fn zuno_has_both_constraints_that_stop_a_plain_delete() -> Result<()> {
    let home = tempdir()?;
    let mut zuno = Zuno::create(home.path(), 15, NOW)?;
    let id = zuno.add(Spec::new("a").learning())?;
    zuno.memory("Migrate first.", &[&id])?;
    zuno.close()?;

    assert!(refusal(&zuno.db, "DELETE FROM learning_job").contains("experience_extraction_pair"));
    assert!(refusal(&zuno.db, "DELETE FROM session_input").contains("completion_delivery_owner_input"));
    Ok(())
}

#[test]
fn hermes_search_indexes_follow_their_messages() -> Result<()> {
    for (schema, in_trigrams) in [(hermes::Schema::V22, 8), (hermes::Schema::V33, 3)] {
        let home = tempdir()?;
        let mut hermes = Hermes::create(home.path(), schema, NOW)?;
        let root = hermes.add(Spec::new("root").messages(4).text("marmalade"))?;
        hermes.add(Spec::new("helper").messages(4).text("marmalade").parent(root))?;
        hermes.close()?;
        assert_eq!(inspect::count(&hermes.db, "messages_fts('marmalade')")?, 8);
        assert_eq!(inspect::count(&hermes.db, "messages_fts_trigram('malad')")?, in_trigrams);

        hermes.sql.execute("DELETE FROM messages WHERE id > 2; UPDATE messages SET content = 'jam' WHERE id = 1")?;
        hermes.close()?;
        assert_eq!(inspect::count(&hermes.db, "messages_fts('marmalade')")?, 1);
        inspect::check_sound(&hermes.db)?;
    }
    Ok(())
}

#[test]
fn deleting_a_hermes_session_before_its_messages_strands_index_entries() -> Result<()> {
    let home = tempdir()?;
    let mut hermes = Hermes::create(home.path(), hermes::Schema::V33, NOW)?;
    hermes.add(Spec::new("a"))?;
    hermes.sql.execute("DELETE FROM session_model_usage; DELETE FROM sessions; DELETE FROM messages")?;
    hermes.close()?;

    assert!(inspect::check_sound(&hermes.db).is_err_and(|error| error.to_string().contains("messages_fts_trigram")));
    Ok(())
}

#[test]
fn the_hermes_ledger_guards_its_sessions() -> Result<()> {
    let home = tempdir()?;
    let mut hermes = Hermes::create(home.path(), hermes::Schema::V33, NOW)?;
    let id = hermes.add(Spec::new("a"))?;
    hermes.ledger(&id, "terminal")?;
    hermes.lease(&id, 1, 60)?;
    hermes.compression_lock(&id, 1, 60)?;
    hermes.route(&id)?;
    hermes.close()?;

    assert!(refusal(&hermes.db, "PRAGMA foreign_keys = OFF; DELETE FROM sessions").contains("runtime ledger"));
    Ok(())
}

#[test]
fn only_a_migrated_opencode_session_has_rows_of_both_generations() -> Result<()> {
    let home = tempdir()?;
    let mut opencode = OpenCode::create(home.path(), opencode::Version::V2, NOW)?;
    let native = opencode.add(Spec::new("native"))?;
    let migrated = opencode.add_migrated(Spec::new("migrated").days(2), 200)?;
    opencode.blob("a screenshot", &[&native, &migrated])?;
    opencode.tool_output("listing", &[&migrated], 200)?;
    opencode.close()?;

    inspect::check_sound(&opencode.db)?;
    assert_eq!(opencode.ids()?, ["ses_migrated", "ses_native"]);
    let lag =
        "SELECT id, (new.time_updated - old.time_updated) / 86400000 FROM session old JOIN session_v2 new USING (id)";
    assert_eq!(inspect::column(&opencode.db, lag)?, ["ses_migrated|198"]);
    Ok(())
}

#[test]
fn a_codex_fork_builds_on_the_newest_rollout_of_its_base() -> Result<()> {
    let home = tempdir()?;
    let mut codex = Codex::create(home.path(), NOW)?;
    let base = codex.add(Spec::new("base").days(100))?;
    let reverted = codex.revert(&base)?;
    let fork = codex.add(Spec::new("fork").fork_of(&base))?;
    codex.name(&fork, "Second try")?;
    codex.goal(&fork, "paused")?;
    let packed = codex.compress(&fork)?;
    codex.close()?;

    let lines = String::from_utf8(zstd::decode_all(fs::File::open(packed)?)?)?;
    let header: Value = serde_json::from_str(lines.lines().next().unwrap())?;
    let link = &header["payload"]["history_base"];
    let rollout = link["thread_id"].as_str().unwrap();
    assert!(reverted.to_string_lossy().ends_with(&format!("{base}_{rollout}.jsonl")));
    assert_eq!(link["end_byte_offset"], fs::metadata(reverted)?.len());
    Ok(())
}

#[test]
fn files_and_their_new_folders_are_backdated() -> Result<()> {
    let home = tempdir()?;
    let zuno = Zuno::create(home.path(), 9, NOW)?;
    let snapshot = zuno.snapshot("shop", 10)?;

    for path in [snapshot.join("HEAD"), snapshot.join("objects"), snapshot] {
        assert_eq!(Timestamp::try_from(fs::metadata(path)?.modified()?)?.to_string(), "2026-12-22T00:00:00Z");
    }
    Ok(())
}

#[test]
fn a_tree_sees_rows_but_not_retains_own_folder() -> Result<()> {
    let home = tempdir()?;
    let mut zuno = Zuno::create(home.path(), 9, NOW)?;
    zuno.fill(3)?;
    zuno.close()?;
    let before = inspect::tree(home.path())?;

    zuno.home.put(zuno.data.join(".retain/lock"), "", 0)?;
    assert!(before == inspect::tree(home.path())?);

    let mut database = Database::at(&zuno.db);
    database.execute("UPDATE session SET time_archived = 1")?;
    database.close()?;
    assert!(before != inspect::tree(home.path())?);
    Ok(())
}
