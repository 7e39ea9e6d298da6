//! A kill, and then a second mishap.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use retain_engine::Selection;
use retain_engine::host::Step;
use retain_engine::job::Task;
use retain_synth::Spec;

use crate::support::process::Order;
use crate::support::{Check, DELETE, KEEP, Kind, TRASH, Watcher, World, failure, for_each_kind};

/// Kills `order` before the last step of this sort, or with `first` before the first.
fn kill(world: &World, order: &Order, step: Step, first: bool) {
    let (start, counter) = (world.image(), Arc::new(Watcher::default()));
    order.run(&world.watched(Arc::clone(&counter))).unwrap();
    world.go_back_to(&start);
    let steps = counter.steps();
    let mut places = (0..steps.len()).filter(|at| steps[*at] == step);
    order.die_at(if first { places.next() } else { places.next_back() }.unwrap(), world);
}

fn files(world: &World, ending: &str) -> Vec<PathBuf> {
    world.paths().into_iter().filter(|path| path.to_string_lossy().ends_with(ending)).collect()
}

fn no_damage_to_a_journal_loses_a_session(kind: Kind) {
    let (world, ..) = kind.filled();
    let before = world.tree();
    kill(&world, &Order::Apply(TRASH.into()), Step::PublishBundle, true);
    let (killed, journal) = (world.image(), files(&world, ".journal").remove(0));
    let whole = fs::read(&journal).unwrap();
    let intent = whole.iter().position(|byte| *byte == b'\n').unwrap() + 1;
    let id = intent + whole[intent..].windows(6).position(|bytes| bytes == br#""id":""#).unwrap() + 6;
    let changed = |at: usize, byte| Some([&whole[..at], &[byte], &whole[at + 1..]].concat());
    let cut = |at: usize| Some(whole[..at].to_vec());

    for damaged in [None, cut(0), cut(intent - 1), cut(id), changed(0, b'#'), changed(intent, b'#'), changed(id, b'Z')]
    {
        world.go_back_to(&killed);
        damaged.map_or_else(|| fs::remove_file(&journal), |bytes| fs::write(&journal, bytes)).unwrap();
        world.restore_all();
        world.assert_is(&before);
        assert_eq!((files(&world, ".pending"), files(&world, ".journal")), (vec![], vec![]));
    }
}
for_each_kind!(no_damage_to_a_journal_loses_a_session);

#[test]
fn a_journal_of_a_newer_release_stops_the_store_and_keeps_its_bundles() {
    let (world, ..) = Kind::Hermes.filled();
    kill(&world, &Order::Apply(TRASH.into()), Step::PublishBundle, true);
    let journal = files(&world, ".journal").remove(0);
    fs::write(&journal, fs::read_to_string(&journal).unwrap().replace(r#""format":1"#, r#""format":9"#)).unwrap();

    assert!(failure(world.run(KEEP, &Task::Apply)).contains("upgrade retain"));
    assert_eq!(files(&world, ".pending").len(), 2);
}

#[test]
fn a_changed_id_in_a_journal_removes_no_file_of_a_session_that_stayed() {
    let (world, _, [first, ..]) = Kind::Hermes.filled();
    let before = world.tree();
    kill(&world, &Order::Apply(DELETE.into()), Step::Commit, true);
    let journal = files(&world, ".journal").remove(0);
    let text = fs::read_to_string(&journal).unwrap();
    let renamed =
        text.replace(&format!(r#""id":"{first}""#), r#""id":"other""#).replace(r#""id":"helper""#, r#""id":"x""#);
    assert_ne!(text, renamed);
    fs::write(&journal, renamed).unwrap();

    world.apply(KEEP);
    world.assert_is(&before);
}

#[test]
fn a_bundle_that_was_cut_short_by_the_kill_is_dropped() {
    let (world, ..) = Kind::Zuno.filled();
    kill(&world, &Order::Apply(TRASH.into()), Step::Journal, true);
    for (bundle, length) in files(&world, ".pending").iter().zip([0, 40]) {
        fs::File::options().write(true).open(bundle).unwrap().set_len(length).unwrap();
    }

    assert_eq!(world.apply(KEEP).warnings, []);
    assert_eq!(files(&world, ".pending").len() + files(&world, ".tar.zst").len(), 0);
}

#[test]
fn a_killed_purge_is_in_the_log_and_leaves_no_draft() {
    let (world, sample, _) = Kind::Wave.filled();
    world.apply(TRASH);
    kill(&world, &Order::Purge, Step::Receipt, true);
    world.put(sample.data.join(".retain/runs/half.json.zst.draft"), "", 0).unwrap();

    world.apply(KEEP);

    let runs = world.job(KEEP).log("", 9).unwrap().runs;
    assert_eq!(runs.iter().flat_map(|run| &run.report.stores).flat_map(|store| &store.purges).count(), 2);
    assert_eq!(files(&world, ".draft").len(), 0);
}

fn a_root_that_is_resumed_after_the_plan_keeps_its_trashed_subagent(kind: Kind) {
    let (world, sample, [first, ..]) = kind.filled();
    world.apply(r#"rule "helpers" { match { subagent #true }; trash after="90d" grace="forever" }"#);
    let job = world.job(r#"rule "old" { delete after="90d" erase=#true }"#);
    let run = job.begin(&Task::Apply, "test", &world.host).unwrap();
    assert_eq!(run.report().totals.purged, 1);

    sample.resume(&first);

    assert_eq!(run.execute(Default::default()).unwrap().totals.purged, 0);
    assert!(sample.has(&first) && world.trash().len() == 1);
}
for_each_kind!(a_root_that_is_resumed_after_the_plan_keeps_its_trashed_subagent: zuno Zuno, hermes Hermes, codex Codex);

#[test]
fn a_bundle_that_fails_its_checksum_is_not_purged() {
    let (world, ..) = Kind::Hermes.filled();
    world.apply(TRASH);
    let damaged = files(&world, ".tar.zst").remove(0);
    let mut bytes = fs::read(&damaged).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(&damaged, bytes).unwrap();

    let report = world.later(40).apply(KEEP);

    assert!(report.purges.len() == 1 && report.warning("trash-unreadable").is_some());
    assert_eq!(files(&world, ".tar.zst"), [damaged]);
}

#[test]
fn a_trash_that_is_not_mounted_is_not_made_again() {
    let (world, sample, [_, second, _]) = Kind::Zuno.filled();
    let disk = world.outside("disk");
    let world = world.with_stores(&format!(r#"store "zuno" trash={:?}"#, disk.join("retain")));
    let before = world.tree();
    world.apply(r#"rule "oldest" { trash after="150d" }"#);
    fs::rename(&disk, disk.with_extension("unplugged")).unwrap();
    fs::create_dir(&disk).unwrap();

    assert!(failure(world.run(TRASH, &Task::Apply)).contains("mount its disk"));
    assert!(sample.has(&second) && disk.read_dir().unwrap().count() == 0);

    fs::rename(disk.with_extension("unplugged"), &disk).unwrap();
    world.restore_all();
    world.assert_is(&before);
}

#[test]
fn a_hold_binds_the_store_while_a_trashed_relative_cannot_be_read() {
    let (world, ..) = Kind::Zuno.filled();
    world.apply(r#"rule "helpers" { match { subagent #true }; trash after="90d" }"#);
    fs::write(files(&world, ".tar.zst").remove(0), "garbage").unwrap();

    let plan = world.plan(&format!(r#"hold "h" reason="Audit" {{ match {{ title "helper" }} }}; {DELETE}"#));
    assert_eq!(plan.gone(), [""; 0]);
}

#[test]
fn a_transcript_whose_id_is_also_in_the_trash_goes_as_planned() {
    let (world, mut sample, [_, second, _]) = Kind::Wave.filled();
    world.apply(TRASH);
    sample.add_with_files(Spec::new("second").text("Another conversation"), 95);

    let plan = world.plan(TRASH);
    assert!(plan.gone() == [&second] && plan.files.len() > 1);
    assert_eq!(world.apply(TRASH).files, plan.files);
    assert_eq!(world.trash().len(), 3);
}

#[test]
fn a_file_that_appears_during_a_restore_does_not_cost_the_bundle() {
    let (world, sample, [_, second, _]) = Kind::Wave.filled();
    let path = sample.transcript(&second).unwrap();
    world.apply(TRASH);
    let appear = move |_: &Watcher| fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, "new"));

    let watched = world.watched(Watcher::before(Step::RestoreFile, appear));
    assert!(failure(watched.run(KEEP, &Task::Restore(Selection::Ids([second].into())))).contains("in the way"));
    assert_eq!(world.trash().len(), 2);
}

#[test]
fn a_transcript_stays_if_its_pending_bundle_has_been_damaged() {
    let (world, sample, [first, ..]) = Kind::Codex.filled();
    let rollout = sample.transcript(&first).unwrap();
    kill(&world, &Order::Apply(TRASH.into()), Step::MoveAside, true);
    for bundle in files(&world, ".pending") {
        let bytes = fs::read(&bundle).unwrap();
        fs::write(bundle, &bytes[..bytes.len() / 2]).unwrap();
    }
    world.apply(KEEP);
    assert!(rollout.exists() && files(&world, ".journal").is_empty());
}

#[test]
fn a_session_that_is_made_anew_with_its_old_time_does_not_stand_for_its_messages() {
    let (world, sample, [_, second, _]) = Kind::Zuno.filled();
    sample.execute("CREATE TABLE remembered AS SELECT * FROM session");
    kill(&world, &Order::Apply(TRASH.into()), Step::PublishBundle, true);
    fs::remove_file(files(&world, ".journal").remove(0)).unwrap();
    sample.execute(&format!("INSERT INTO session SELECT * FROM remembered WHERE id = '{second}'"));

    world.apply(KEEP);
    assert!(world.trash().iter().any(|bundle| *bundle.sessions[0] == second));
}

#[test]
fn a_restore_is_finished_once_its_trash_can_be_reached_again() {
    let (world, sample, [first, ..]) = Kind::Codex.filled();
    let (rollout, shelf) = (sample.transcript(&first).unwrap(), world.path.join("shelf"));
    fs::create_dir(&shelf).unwrap();
    let world = world.with_stores(&format!(r#"store "codex" trash={shelf:?}"#));
    world.apply(TRASH);
    kill(&world, &Order::Restore, Step::RestoreFile, true);

    fs::rename(&shelf, world.path.join("unmounted")).unwrap();
    assert!(world.run(KEEP, &Task::Apply).unwrap().stores[0].warning("unfinished-run").is_some());
    fs::rename(world.path.join("unmounted"), &shelf).unwrap();
    world.perform(&Task::Purge(Some(Selection::All)));
    assert!(rollout.exists());
}

#[test]
fn a_restore_from_the_trash_does_not_wait_for_the_backups() {
    let (world, ..) = Kind::Codex.filled();
    let shelf = world.path.join("shelf");
    fs::create_dir(&shelf).unwrap();
    world.apply(TRASH);
    let world = world.with_stores(&format!(r#"store "codex" backup={shelf:?}"#));
    world.apply(KEEP);
    kill(&world, &Order::Restore, Step::Unlink, false);
    fs::remove_file(files(&world, ".tar.zst").iter().find(|it| !it.starts_with(&shelf)).unwrap()).unwrap();
    fs::rename(&shelf, world.path.join("unmounted")).unwrap();
    world.run(KEEP, &Task::Apply).unwrap();
    assert!(files(&world, ".journal").is_empty());
}
