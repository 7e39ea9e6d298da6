//! Reading a store changes no byte, no time and no name in it.

use std::fs;

use retain_engine::job::Task;
use retain_engine::session::FactSet;

use crate::support::process::{Agent, Mount};
use crate::support::{Check, Kind, TRASH, World, failure, for_each_kind, skip};

fn read_in_every_way(world: &World) {
    let before = world.image();
    let job = world.job(TRASH);
    assert_eq!(world.preview(TRASH), world.preview(TRASH));
    assert!(job.judge(FactSet::ALL, &world.host)[0].is_ok());
    assert_eq!(job.status(&world.host)[0].error, None);
    assert!(world.trash().is_empty() && job.log("", 1).unwrap().runs.is_empty());
    assert!(world.image() == before, "{:#?}", world.paths());
}

fn a_preview_leaves_no_trace(kind: Kind) {
    read_in_every_way(&kind.filled().0);
}
for_each_kind!(a_preview_leaves_no_trace);

fn a_preview_reads_a_leftover_wal_and_leaves_it(kind: Kind) {
    let (world, sample, [first, second, _]) = kind.filled();
    Agent::connect(&sample.db()).execute(&sample.touch_sql(&first).unwrap());
    assert!(world.paths().iter().any(|path| path.to_string_lossy().ends_with("-wal")));
    read_in_every_way(&world);
    assert_eq!(world.plan(TRASH).gone(), [&second]);

    // A `-wal` does not mean that the agent runs.
    let world = world.with_stores(&format!(r#"{} compact="always""#, world.stores));
    assert!(world.apply(TRASH).waiting.is_none_or(|why| !why.contains("agent")));
    assert!(sample.has(&first) && !sample.has(&second));
}
for_each_kind!(a_preview_reads_a_leftover_wal_and_leaves_it: zuno Zuno, hermes Hermes, codex Codex);

#[test]
fn a_wal_that_a_kill_has_cut_anywhere_stops_nothing() {
    for (length, is_garbled) in [(0, false), (20, false), (32, false), (33, false), (4000, false), (4000, true)] {
        let (world, sample, _) = Kind::Zuno.filled();
        Agent::connect(&sample.db()).execute("CREATE TABLE unfinished (x)");
        let wal = sample.db().with_extension("db-wal");
        let bytes = if is_garbled { vec![0xab; length] } else { fs::read(&wal).unwrap()[..length].to_vec() };
        fs::write(&wal, &bytes).unwrap();
        assert_eq!(world.plan(TRASH).gone().len(), 3, "{length}");
        assert_eq!(fs::read(&wal).unwrap(), bytes);
        assert_eq!(world.apply(TRASH).gone().len(), 3, "{length}");
    }
}

#[test]
fn a_store_on_a_read_only_mount_can_be_previewed() {
    for leftovers in [&[][..], &["db-wal"], &["db-wal", "db-shm"]] {
        let (world, sample, [first, second, _]) = Kind::Zuno.filled();
        let mut agent = Agent::connect(&sample.db());
        agent.execute(&sample.touch_sql(&first).unwrap());
        if leftovers.is_empty() {
            agent.quit()
        } else {
            drop(agent)
        }
        if leftovers.len() == 1 {
            fs::remove_file(sample.db().with_extension("db-shm")).unwrap();
        }
        let Some(_mount) = Mount::new(&["--bind", "-o", "ro", sample.data.to_str().unwrap()], &sample.data) else {
            return skip("a file system cannot be mounted here");
        };
        assert_eq!(world.plan(TRASH).gone(), [&second], "{leftovers:?}");
        assert!(failure(world.run(TRASH, &Task::Apply)).contains("Read-only file system"));
    }
}

#[test]
fn a_run_leaves_nothing_of_its_own_in_or_beside_the_database() {
    let (world, mut sample) = Kind::Hermes.empty();
    sample.fill(30);
    sample.execute("PRAGMA application_id = 77; PRAGMA user_version = 5");
    let state = || {
        let queries = ["SELECT sql FROM sqlite_schema ORDER BY 1", "PRAGMA application_id", "PRAGMA user_version"];
        queries.map(|sql| retain_synth::inspect::column(&sample.db(), sql).unwrap())
    };
    let before = state();
    let size = sample.db().metadata().unwrap().len();
    let report = world.apply(&format!("limit percent=100; {TRASH}"));
    assert_eq!(report.compacted[0].after, sample.db().metadata().unwrap().len());
    assert!(report.compacted[0].after < size);
    assert_eq!(sample.data.read_dir().unwrap().count(), 2, "only the database and `.retain`");
    assert_eq!(state(), before);
}
