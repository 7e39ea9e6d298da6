//! What is damaged, or from a newer release, is reported and left alone.

use std::fs;
use std::path::Path;

use retain_engine::Selection;
use retain_engine::job::Task;
use retain_synth::{Spec, inspect};

use crate::support::chats::{chats, db, execute, leave_wal};
use crate::support::process::Agent;
use crate::support::{Check, DELETE, KEEP, Kind, TRASH, failure, only};

fn edit(path: impl AsRef<Path>, change: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut bytes = fs::read(&path).unwrap();
    change(&mut bytes);
    fs::write(path, &bytes).unwrap();
    bytes
}

/// Where a table begins in its file; 0 if there is no such table.
fn page_of(db: &Path, table: &str) -> usize {
    let root = format!("SELECT (rootpage - 1) * 4096 FROM sqlite_schema WHERE name = '{table}'");
    inspect::column(db, &root).unwrap().pop().map_or(0, |at| at.parse().unwrap())
}

fn raise_format(json: &mut [u8]) {
    let key = memchr::memmem::find(json, b"\"format\"").unwrap();
    *json[key..].iter_mut().find(|byte| **byte == b'1').unwrap() = b'2';
}

#[test]
fn a_damaged_store_stays_byte_for_byte_while_the_others_run() {
    for damage in ["header", "length", "part", "account"] {
        let (world, zuno, _) = Kind::Zuno.filled();
        let mut wave = Kind::Wave.create_in(&world);
        let old = wave.add(Spec::new("old").days(100));
        let page = page_of(&zuno.db(), damage);
        let damaged = edit(zuno.db(), |bytes| match damage {
            "length" => bytes.truncate(bytes.len() / 2),
            _ => bytes[page..page + 100].fill(0xab),
        });
        let files = world.paths().into_iter().filter(|path| path.starts_with(&zuno.data)).collect::<Vec<_>>();

        let report = world.with_stores(r#"store "zuno"; store "wave""#).run(TRASH, &Task::Apply).unwrap();
        assert!(report.stores[0].error.as_ref().unwrap().contains("damaged"), "{damage}");
        assert_eq!(report.stores[1].gone(), [old]);
        assert!(fs::read(zuno.db()).unwrap() == damaged, "{damage}");
        assert!(files.iter().all(|path| path.exists()) && world.trash().is_empty());
    }
}

#[test]
fn a_damaged_database_is_not_written_to_beside_an_agent() {
    for mode in ["WAL", "DELETE"] {
        let (world, sample, _) = Kind::Zuno.filled();
        inspect::column(&sample.db(), &format!("PRAGMA journal_mode = {mode}")).unwrap();
        let page = page_of(&sample.db(), "account");
        let damaged = edit(sample.db(), |bytes| bytes[page..page + 100].fill(0xab));
        let agent = Agent::connect(&sample.db());
        assert!(failure(world.run(TRASH, &Task::Apply)).contains("damaged"), "{mode}");
        agent.quit();
        assert!(fs::read(sample.db()).unwrap() == damaged, "{mode}");
    }
}

#[test]
fn a_damaged_side_database_is_the_one_that_is_named() {
    for tree in ["logs", "logs_by_0", "sqlite_sequence"] {
        let (world, sample, _) = Kind::Codex.filled();
        let logs = sample.data.join("logs_2.sqlite");
        let page = page_of(&logs, tree);
        let damaged = edit(&logs, |bytes| bytes[page..page + 100].fill(0xab));
        let resize = |bytes| fs::File::options().write(true).open(&logs).unwrap().set_len(bytes).unwrap();

        // A large one is not checked beforehand, so the damage is met while planning or just before writing.
        resize(1 << 30);
        let error = failure(world.run(DELETE, &Task::Apply));
        assert!(error.contains("damaged") && error.contains("logs_2.sqlite"), "{tree}: {error}");

        resize(damaged.len() as u64);
        assert!(world.apply(DELETE).warning("database-damaged").unwrap().contains("logs_2.sqlite"), "{tree}");
        assert!(fs::read(&logs).unwrap() == damaged, "{tree}");
    }
}

#[test]
fn nothing_is_restored_into_a_damaged_database() {
    let (world, sample, [first, ..]) = Kind::Zuno.filled();
    world.apply(TRASH);
    let page = page_of(&sample.db(), "account");
    let damaged = edit(sample.db(), |bytes| bytes[page..page + 100].fill(0xab));
    assert!(failure(world.restore(&first)).contains("damaged"));
    assert!(fs::read(sample.db()).unwrap() == damaged && world.trash().len() == 2);
}

#[test]
fn a_bundle_that_cannot_be_trusted_restores_nothing_and_stays() {
    type Damage = fn(&mut Vec<u8>);
    let newer: Damage = |bytes| {
        let mut archive = zstd::decode_all(&bytes[..]).unwrap();
        raise_format(&mut archive);
        *bytes = zstd::encode_all(&archive[..], 0).unwrap();
    };
    let flipped: Damage = |bytes| *bytes.last_mut().unwrap() ^= 1;
    for damage in [newer, flipped, |bytes| bytes.truncate(bytes.len() / 2), Vec::clear] {
        let (world, sample, [first, second, _]) = Kind::Zuno.filled();
        world.apply(TRASH);
        let bundle = world.trash().remove(0).bundle;
        let damaged = edit(&bundle, damage);
        failure(world.run(KEEP, &Task::Restore(Selection::All)));
        assert!(!sample.has(&first) && sample.has(&second));
        assert_eq!(fs::read(&bundle).unwrap(), damaged);
        assert!(!world.paths().iter().any(|path| path.to_string_lossy().contains("tool_ses_first")));
    }
}

#[test]
fn an_unreadable_bundle_is_never_purged() {
    let (world, _, _) = Kind::Wave.filled();
    world.apply(TRASH);
    let bundle = world.trash().remove(0).bundle;
    edit(&bundle, |bytes| bytes.truncate(10));
    let report = world.later(60).apply(KEEP);
    assert!(report.purges.len() == 1 && report.warning("trash-unreadable").is_some());
    assert!(Path::new(&bundle).exists());
}

#[test]
fn state_that_cannot_be_read_stops_its_store() {
    let rules = format!(r#"hold "case" reason="Legal" {{ match {{ title "x" }} }}; {DELETE}"#);
    for file in ["holds.json", "state.json"] {
        for (is_newer, says) in [(true, "upgrade retain"), (false, file)] {
            let (world, sample, _) = Kind::Wave.filled();
            world.later(-300).apply(&rules);
            let before = world.tree();
            let path = sample.data.join(".retain").join(file);
            let damaged = edit(&path, |json| if is_newer { raise_format(json) } else { json.truncate(20) });
            assert!(failure(world.run(&rules, &Task::Apply)).contains(says));
            assert_eq!(fs::read(path).unwrap(), damaged);
            world.assert_is(&before);
        }
    }
}

#[test]
fn a_journal_torn_in_its_first_line_stops_nothing() {
    let (world, sample, _) = Kind::Wave.filled();
    world.put(sample.data.join(".retain/runs/torn-0.journal"), r#"{"format":1,"ru"#, 0).unwrap();
    assert_eq!(only(world.run(DELETE, &Task::Apply).unwrap()).gone().len(), 2);
}

#[test]
fn a_damaged_receipt_hides_nothing_else_from_status() {
    let (world, sample, _) = Kind::Wave.filled();
    world.apply(DELETE);
    world.put(sample.data.join(".retain/runs/29990101-000000-0-0.json.zst"), "torn", 0).unwrap();
    let status = world.job(KEEP).status(&world.host).remove(0);
    assert_eq!((status.error, status.last_run.unwrap().totals.deleted), (None, 2));
    assert!(status.warnings.iter().any(|warning| warning.code.name() == "receipt-unreadable"));
}

#[test]
fn an_emptied_database_does_not_lose_its_wal() {
    let world = chats("", "");
    execute(&world, "PRAGMA journal_mode = WAL");
    leave_wal(&world);
    std::fs::write(db(&world), "").unwrap();
    assert!(failure(world.run(DELETE, &Task::Apply)).contains("it is empty, and its `-wal` is not"));
    assert!(db(&world).with_extension("db-wal").is_file());
}
