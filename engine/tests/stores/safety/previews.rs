//! Reading a store changes no byte, no time and no name in it.

use retain_engine::session::FactSet;

use crate::support::process::Agent;
use crate::support::{Check, Kind, TRASH, World, for_each_kind};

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
