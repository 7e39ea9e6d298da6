//! A disk with little room: a real one, and one that only says so.

use std::path::{Path, PathBuf};
use std::process::Command;

use retain_engine::host::{Monitor, Step, Unwatched};
use retain_engine::job::Task;

use crate::support::{Check, DELETE, KEEP, Kind, TRASH, Watcher, World, failure, for_each_kind};

struct SmallDisk(PathBuf);

impl SmallDisk {
    fn mount(at: &Path) -> Option<Self> {
        let mounted = Command::new("mount").args(["-t", "tmpfs", "-o", "size=6m", "tmpfs"]).arg(at).output();
        mounted.is_ok_and(|output| output.status.success()).then(|| Self(at.to_owned()))
    }

    fn leave_free(&self, bytes: u64) {
        let filler = self.0.join("filler");
        std::fs::write(&filler, "").unwrap();
        std::fs::write(&filler, vec![1; (Unwatched.disk(&self.0).unwrap().free - bytes) as usize]).unwrap();
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).output();
    }
}

fn a_full_disk_loses_nothing(kind: Kind) {
    let scratch = World::of(kind.name());
    let Some(disk) = SmallDisk::mount(&scratch.path) else {
        return crate::support::skip("a small file system cannot be mounted here");
    };
    let world = World::at(&scratch.path.join("home"), &scratch.stores);
    let mut sample = kind.create_in(&world);
    sample.fill(12);
    let before = world.tree();
    let start = world.image();
    let mut outcomes = Vec::new();
    for kibibytes in [0, 4, 12, 40, 72, 100, 160, 260, 400, 700, 2_000] {
        println!("{kibibytes} KiB are free before step 0");
        disk.leave_free(2_500 << 10);
        world.go_back_to(&start);
        disk.leave_free(kibibytes << 10);
        let report = world.run(TRASH, &Task::Apply).unwrap().stores.remove(0);
        assert!(report.error.as_ref().is_none_or(|error| error.contains("space")), "{:?}", report.error);
        outcomes.push(report.gone().len());

        disk.leave_free(2_500 << 10);
        world.restore_all();
        world.assert_is(&before);
        sample.assert_sound();
    }
    assert_eq!((outcomes[0], outcomes[10]), (0, 9));
}
for_each_kind!(a_full_disk_loses_nothing: zuno Zuno, hermes Hermes, wave Wave, codex Codex);

#[test]
fn without_room_a_trash_never_becomes_a_delete() {
    let (world, sample, _) = Kind::Wave.filled();
    let before = world.tree();
    let disk = world.outside("disk");
    let full =
        world.watched(Watcher::with_free(move |path| if path.starts_with(&sample.data) { 100 } else { 1 << 30 }));
    assert!(failure(full.run(TRASH, &Task::Apply)).contains("`trash=\"DIR\"`"));
    world.assert_is(&before);
    assert_eq!(full.with_stores(&format!(r#"store "wave" trash={disk:?}"#)).apply(TRASH).gone().len(), 2);
}

#[test]
fn without_room_to_compact_rows_still_go_and_another_disk_gives_the_space_back() {
    let (world, mut sample) = Kind::OpenCode.empty();
    sample.fill(24);
    let data = sample.data.clone();
    let size = || sample.db().metadata().unwrap().len();
    let full = world.watched(Watcher::with_free(move |path| if path.starts_with(&data) { 200_000 } else { 1 << 30 }));
    let planned = full.plan(DELETE);
    assert!(planned.compacted.is_empty() && planned.waiting.unwrap().contains("--via"));
    let report = full.apply(DELETE);
    let bloated = size();
    let rows = world.tree();
    assert_eq!(report.gone().len(), 18);
    assert!(report.totals.bytes_waiting > 0 && report.waiting.unwrap().contains("--via"));

    assert!(failure(full.run(KEEP, &Task::Optimize { via: None })).contains("--via"));
    let compacted = full.perform(&Task::Optimize { via: Some(world.outside("disk")) }).compacted;
    assert!(compacted[0].after == size() && size() < bloated);
    world.assert_is(&rows);
}

#[test]
fn a_restore_without_room_keeps_its_bundles() {
    let (world, _, _) = Kind::Hermes.filled();
    world.apply(TRASH);
    let full = world.watched(Watcher::with_free(|_| 100));
    assert!(failure(full.restore("first")).contains("too little free space"));
    assert_eq!(world.trash().len(), 2);
}

#[test]
fn a_family_that_has_no_room_does_not_hold_up_smaller_ones() {
    let (world, sample, ids) = Kind::Wave.filled();
    let mut noise = vec![0; 2 << 20];
    blake3::Hasher::new().finalize_xof().fill(&mut noise);
    let free_beside_bundles = |folder: &Path| {
        let files = folder.read_dir().into_iter().flatten().flatten();
        (1_u64 << 20).saturating_sub(files.flat_map(|file| file.metadata()).map(|file| file.len()).sum())
    };
    for (large, small) in [(&ids[0], &ids[1]), (&ids[1], &ids[0])] {
        let start = world.image();
        world.put(sample.data.join("tasks").join(large).join("big"), &noise, 200).unwrap();
        let nearly_full = world.watched(Watcher::with_free(free_beside_bundles));
        let report = nearly_full.run(TRASH, &Task::Apply).unwrap().stores.remove(0);
        assert_eq!(report.gone(), [small]);
        assert!(report.error.unwrap().contains("too little free space"));
        world.go_back_to(&start);
    }
}

#[test]
fn a_disk_with_no_free_block_is_freed_and_the_run_is_recorded() {
    let scratch = World::of("wave");
    let Some(disk) = SmallDisk::mount(&scratch.path) else {
        return crate::support::skip("a small file system cannot be mounted here");
    };
    let world = World::at(&scratch.path.join("home"), &scratch.stores);
    let mut sample = Kind::Wave.create_in(&world);
    let large = |name| retain_synth::Spec::new(name).text("x".repeat(200_000)).days(200);
    let [held, old] = ["held", "old"].map(|name| sample.add(large(name)));
    disk.leave_free(0);

    let report = world.apply(&format!(r#"hold "h" reason="Audit" {{ match {{ id "{held}" }} }}; {DELETE}"#));

    assert_eq!(report.gone(), [&old]);
    assert_eq!(world.job(KEEP).log("", 1).unwrap().runs[0].report.stores[0].gone(), [&old]);
    assert!(world.plan(KEEP).warning("hold-dropped").is_some());
}

#[test]
fn purging_a_bundle_that_has_a_hard_link_frees_nothing() {
    let (world, ..) = Kind::Wave.filled();
    world.apply(TRASH);
    let bundles = world.trash();
    std::fs::hard_link(&bundles[0].bundle, world.outside("snapshot").join("bundle")).unwrap();
    let (planned, done) = (world.later(40).plan(KEEP).totals, world.later(40).apply(KEEP).totals);
    assert_eq!([planned.bytes_returned, done.bytes_returned], [bundles[1].bytes.next_multiple_of(4096); 2]);
}

#[test]
fn a_hold_that_a_full_disk_keeps_off_the_record_is_not_reported_as_recorded() {
    let (world, sample, _) = Kind::Hermes.filled();
    let full = world.watched(Watcher::before(Step::SaveState, |_| Err(rustix::io::Errno::NOSPC.into())));
    let job = full.job(&format!(r#"hold "case" reason="Audit"; {KEEP}"#));
    let run = job.begin(&Task::Apply, "test", &full.host).unwrap();
    std::fs::create_dir(sample.data.join(".retain/holds.json")).unwrap();
    let report = run.execute(Default::default()).unwrap().stores.remove(0);
    assert!(report.new_holds.is_empty() && report.warning("deferred").unwrap().contains("is not on record"));
}
