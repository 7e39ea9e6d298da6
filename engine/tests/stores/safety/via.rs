//! Compacting by way of another disk.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use retain_engine::host::Step;
use retain_engine::job::Task;
use retain_synth::inspect;

use crate::support::chats::{chats, column};
use crate::support::process::{Agent, Mount};
use crate::support::{Check, DELETE, KEEP, Kind, Watcher, World, failure, skip};

fn optimize(world: &World) -> Task {
    Task::Optimize { via: Some(world.outside("disk")) }
}

/// Stops a compaction while the database is half written, and gives the whole copy.
fn interrupt(world: &World) -> PathBuf {
    let failing = Watcher::before(Step::Commit, |_| Err(io::Error::other("the disk has failed")));
    assert!(failure(world.watched(failing).run(KEEP, &optimize(world))).contains("the disk has failed"));
    only_entry(&only_entry(&world.outside("disk")))
}

fn only_entry(folder: &Path) -> PathBuf {
    let entries: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert_eq!(entries.len(), 1, "{entries:?}");
    entries[0].clone()
}

/// Turns the copy and the database's header into what format 1 has.
fn as_in_format_1(copy: &Path, database: &Path) -> PathBuf {
    let mut bytes = fs::read(database).unwrap();
    let name = memchr::memmem::find(&bytes[..512], b"/whole-").unwrap();
    bytes[name..512].fill(0);
    fs::write(database, bytes).unwrap();
    let old = copy.with_file_name("compact-copy.db");
    fs::rename(copy, &old).unwrap();
    old
}

#[test]
fn the_only_whole_copy_outlives_a_fresh_start() {
    for is_format_1 in [false, true] {
        let (world, sample, [first, ..]) = Kind::OpenCode.filled();
        let copy = interrupt(&world);
        let copy = if is_format_1 { as_in_format_1(&copy, &sample.db()) } else { copy };
        let (_elsewhere, fresh) = Kind::OpenCode.empty();
        // Written in place, so that the inode proves nothing.
        fs::copy(fresh.db(), sample.db()).unwrap();

        for task in [Task::Apply, optimize(&world), Task::Apply] {
            let report = world.perform(&task);
            assert!(report.warning("copy-kept").unwrap().contains(copy.to_str().unwrap()));
            assert!(!sample.has(&first));
        }
        fs::copy(&copy, sample.db()).unwrap();
        assert_eq!(world.apply(KEEP).warning("copy-kept"), None);
        assert!(sample.has(&first) && !copy.exists());
    }
}

#[test]
fn the_files_that_a_kept_copy_needs_stay() {
    let (world, sample, _) = Kind::OpenCode.filled();
    let world = world.with_stores(r#"store "opencode" sweep="14d""#);
    let copy = interrupt(&world);
    let output = world.put(sample.data.join("tool-output/tool_named"), "text", 100).unwrap();
    let log = world.put(sample.data.join("log/old.log"), "text", 100).unwrap();
    let (_elsewhere, fresh, _) = Kind::OpenCode.filled();
    fresh.execute("UPDATE session SET title = 'afresh'");
    fs::copy(fresh.db(), sample.db()).unwrap();
    assert!(world.apply(DELETE).gone().is_empty() && output.exists() && log.exists());
    fs::remove_file(copy).unwrap();
    assert!(!world.apply(DELETE).gone().is_empty() && !output.exists());
}

#[test]
fn a_folder_that_is_out_of_reach_is_not_forgotten() {
    let (world, sample, _) = Kind::OpenCode.filled();
    let before = fs::read(sample.db()).unwrap();
    let copy = interrupt(&world);
    let (folder, away) = (copy.parent().unwrap(), world.outside("away").join("folder"));
    fs::write(sample.db(), before).and(fs::rename(folder, &away)).unwrap();
    assert!(world.apply(KEEP).warning("copy-kept").unwrap().contains("Mount its disk"));
    let elsewhere = Task::Optimize { via: Some(world.outside("other")) };
    for task in [elsewhere, optimize(&world)] {
        assert!(failure(world.run(KEEP, &task)).contains("may still have a copy"));
    }
    fs::remove_dir_all(away).and(fs::create_dir(folder)).unwrap();
    assert!(world.apply(KEEP).warning("copy-kept").is_none() && !folder.exists());
}

#[test]
fn only_an_undamaged_copy_is_written_back() {
    for is_format_1 in [false, true] {
        let (world, sample, [first, ..]) = Kind::OpenCode.filled();
        let copy = interrupt(&world);
        let copy = if is_format_1 { as_in_format_1(&copy, &sample.db()) } else { copy };
        let (whole, spoilt) = (fs::read(&copy).unwrap(), fs::read(sample.db()).unwrap());

        for length in [0, whole.len() / 2] {
            fs::write(&copy, &whole[..length]).unwrap();
            assert!(failure(world.run(KEEP, &Task::Apply)).contains("is damaged"));
            assert!(fs::read(sample.db()).unwrap() == spoilt && copy.exists());
        }
        fs::write(&copy, whole).unwrap();
        world.apply(KEEP);
        assert!(sample.has(&first) && !copy.exists());
    }
}

#[test]
fn a_folder_in_memory_is_refused() {
    for kind in ["tmpfs", "ramfs"] {
        let (world, _, _) = Kind::OpenCode.filled();
        let Some(_mount) = Mount::new(&["-t", kind, kind], &world.outside("disk")) else {
            return skip("a file system cannot be mounted here");
        };
        assert!(failure(world.run(KEEP, &optimize(&world))).contains("is in memory"));
    }
}

#[test]
fn an_agent_that_starts_at_the_prompt_is_not_written_over() {
    let (world, sample, _) = Kind::OpenCode.filled();
    inspect::column(&sample.db(), "PRAGMA journal_mode = DELETE").unwrap();
    let job = world.job(KEEP);
    let run = job.begin(&optimize(&world), "test", &world.host).unwrap();
    let _agent = Agent::connect(&sample.db());
    assert!(failure(run.execute(Default::default())).contains("stop its agent first"));
}

#[test]
fn rows_keep_the_numbers_by_which_a_search_index_knows_them() {
    let notes = "CREATE TABLE notes (body); INSERT INTO notes (rowid, body) VALUES (2, 'ana'), (3, 'bob');
        CREATE VIRTUAL TABLE notes_index USING fts5(body, content=notes);
        INSERT INTO notes_index (notes_index) VALUES ('rebuild')";
    let world = chats(notes, "");
    assert_eq!(world.perform(&optimize(&world)).compacted.len(), 1);
    assert_eq!(column(&world, "SELECT body FROM notes_index('ana')"), ["ana"]);
}
