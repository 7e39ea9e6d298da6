//! A run is killed, fails or is stopped before each of its writes in turn, and the next run puts things right.

use std::io;
use std::sync::Arc;

use retain_engine::host::Step;
use retain_engine::policy::Action;
use retain_synth::Spec;

use super::backups::{agent_deletes_the_old, backing_up, backups};
use crate::support::process::Order;
use crate::support::{DELETE, KEEP, Kind, Sample, TRASH, Tree, Watcher, World, for_each_kind, only};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Kill,
    Error,
    Cancel,
}

const FAILURES: &[Fault] = &[Fault::Kill, Fault::Error];
const ALL: &[Fault] = &[Fault::Kill, Fault::Error, Fault::Cancel];

/// Brings about each fault at each step of `order`, starting every time from the home as it is now.
fn at_every_step(world: &World, order: &Order, faults: &[Fault], mut check: impl FnMut()) {
    let start = world.image();
    let counter = Arc::new(Watcher::default());
    only(order.run(&world.watched(Arc::clone(&counter))).unwrap());
    assert_eq!(counter.steps().last(), Some(&Step::Receipt));
    for (number, step) in counter.steps().into_iter().enumerate() {
        for &fault in faults {
            println!("{fault:?} before step {number}, {step:?}");
            world.go_back_to(&start);
            match fault {
                Fault::Kill => order.die_at(number, world),
                Fault::Error => {
                    let failing = Watcher::at(number, |_| Err(io::Error::other("the disk has failed")));
                    let error = crate::support::failure(order.run(&world.watched(failing)));
                    assert!(error.contains("the disk has failed"), "{error}");
                }
                Fault::Cancel => drop(order.run(&world.watched(Watcher::at(number, Watcher::cancel))).unwrap()),
            }
            check();
        }
    }
}

/// A run that has nothing of its own to do. Nothing of the interrupted one may be left afterwards.
#[track_caller]
fn recover(world: &World) {
    let report = world.apply(KEEP);
    assert!(report.warnings.iter().all(|warning| warning.code.name() != "unfinished-run"), "{:?}", report.warnings);
    for path in world.paths() {
        let ends = [".journal", ".pending", ".draft", "compact-copy.db", ".retain-restoring"];
        assert!(!ends.iter().any(|end| path.to_string_lossy().ends_with(end)), "{} is left", path.display());
    }
}

/// The home with neither, the first, the second and both of the old families gone.
fn whole_states(world: &World, ids: &[String; 3], action: &str) -> [Tree; 4] {
    let start = world.image();
    [["none"; 2], [&*ids[0]; 2], [&*ids[1]; 2], [&*ids[0], &*ids[1]]].map(|[a, b]| {
        world.apply(&format!(r#"rule "some" {{ match {{ id "{a}" "{b}" }}; {action} after="90d" }}"#));
        let tree = world.tree();
        world.go_back_to(&start);
        tree
    })
}

fn receipts_name(world: &World, id: &str, action: Action) -> bool {
    let receipts = world.job(KEEP).log("", 10).unwrap().runs;
    let mut sessions = receipts.iter().flat_map(|receipt| &receipt.report.stores).flat_map(|store| &store.sessions);
    sessions.any(|session| *session.id == *id && session.action == action)
}

fn removal_is_whole_or_not_at_all(filled: (World, Sample, [String; 3]), action: Action, faults: &[Fault]) {
    let (world, sample, ids) = filled;
    let rules = if action == Action::Trash { TRASH } else { DELETE };
    let states = whole_states(&world, &ids, &action.to_string());
    at_every_step(&world, &Order::Apply(rules.into()), faults, || {
        recover(&world);
        let is_gone = [!sample.has(&ids[0]), !sample.has(&ids[1])];
        world.assert_is(&states[usize::from(is_gone[0]) + 2 * usize::from(is_gone[1])]);
        for (id, is_gone) in ids.iter().zip(is_gone) {
            assert_eq!(receipts_name(&world, id, action), is_gone, "{id}");
        }
        if action == Action::Trash && is_gone.contains(&true) {
            world.restore_all();
            world.assert_is(&states[0]);
        }
        assert_eq!(world.trash(), []);
    });
}

fn an_interrupted_delete(kind: Kind) {
    removal_is_whole_or_not_at_all(kind.filled(), Action::Delete, FAILURES);
}
for_each_kind!(an_interrupted_delete);

fn an_interrupted_trash(kind: Kind) {
    removal_is_whole_or_not_at_all(kind.filled(), Action::Trash, ALL);
}
for_each_kind!(an_interrupted_trash);

#[test]
fn an_interrupted_trash_in_several_batches() {
    let (mut world, sample, ids) = Kind::Zuno.filled();
    world.free = Some(60_000);
    let start = world.image();
    let counter = Arc::new(Watcher::default());
    world.watched(Arc::clone(&counter)).apply(TRASH);
    assert_eq!(counter.steps().into_iter().filter(|step| *step == Step::Commit).count(), 2);
    world.go_back_to(&start);
    removal_is_whole_or_not_at_all((world, sample, ids), Action::Trash, &[Fault::Kill]);
}

fn an_interrupted_rewrite(kind: Kind) {
    removal_is_whole_or_not_at_all(kind.mostly_old(), Action::Trash, ALL);
}
for_each_kind!(an_interrupted_rewrite: opencode OpenCode);

fn an_interrupted_restore(kind: Kind) {
    let (world, sample, ids) = kind.filled();
    let states = whole_states(&world, &ids, "trash");
    world.apply(TRASH);
    at_every_step(&world, &Order::Restore, ALL, || {
        recover(&world);
        let is_gone = [!sample.has(&ids[0]), !sample.has(&ids[1])];
        assert_eq!(world.trash().len(), is_gone.iter().filter(|is_gone| **is_gone).count());
        if is_gone.contains(&true) {
            world.assert_is(&states[usize::from(is_gone[0]) + 2 * usize::from(is_gone[1])]);
            world.restore_all();
        }
        world.assert_is(&states[0]);
    });
}
for_each_kind!(an_interrupted_restore);

fn an_interrupted_purge(kind: Kind) {
    let (world, _, ids) = kind.filled();
    let [.., deleted] = whole_states(&world, &ids, "delete");
    world.apply(TRASH);
    at_every_step(&world, &Order::Purge, FAILURES, || {
        recover(&world);
        only(Order::Purge.run(&world).unwrap());
        assert_eq!(world.trash(), []);
        world.assert_is(&deleted);
    });
}
for_each_kind!(an_interrupted_purge);

fn compaction_changes_no_row(kind: Kind, via: bool) {
    let (world, sample, _) = kind.filled();
    world.with_stores(&format!(r#"{} compact="never""#, world.stores)).apply(DELETE);
    let before = world.tree();
    let order = Order::Optimize(via.then(|| world.outside("disk")));
    at_every_step(&world, &order, FAILURES, || {
        recover(&world);
        world.assert_is(&before);
        sample.assert_sound();
        assert_eq!(world.outside("disk").read_dir().unwrap().count(), 0);
    });
}

fn an_interrupted_optimize(kind: Kind) {
    compaction_changes_no_row(kind, false);
}
for_each_kind!(an_interrupted_optimize: zuno Zuno, hermes Hermes, opencode OpenCode, codex Codex);

fn an_interrupted_optimize_via_another_disk(kind: Kind) {
    compaction_changes_no_row(kind, true);
}
for_each_kind!(an_interrupted_optimize_via_another_disk: zuno Zuno, hermes Hermes, opencode OpenCode, codex Codex);

fn a_session_resumed_before_recovery_stays_whole(kind: Kind) {
    let (world, sample, [first, ..]) = kind.filled();
    let start = world.image();
    sample.resume(&first);
    world.apply(TRASH);
    let expected = world.tree();
    world.go_back_to(&start);
    let mut resumed = 0;
    at_every_step(&world, &Order::Apply(TRASH.into()), &[Fault::Kill], || {
        if sample.has(&first) {
            resumed += 1;
            sample.resume(&first);
            world.apply(TRASH);
            world.assert_is(&expected);
            assert_eq!(world.trash().len(), 1);
        }
    });
    assert!(resumed > 3);
}
for_each_kind!(a_session_resumed_before_recovery_stays_whole);

/// The agent uses the id of a session that has gone for a new one: neither may be lost.
fn an_id_is_reused_before_recovery(kind: Kind, restores: bool) {
    let (world, mut sample, [_, second, _]) = kind.filled();
    if restores {
        world.apply(TRASH);
    }
    let order = if restores { Order::Restore } else { Order::Apply(TRASH.into()) };
    let mut reused = 0;
    at_every_step(&world, &order, &[Fault::Kill], || {
        if !sample.has(&second) {
            reused += 1;
            sample.add(Spec::new("second").days(0).messages(0));
            recover(&world);
            assert!(sample.has(&second));
            assert!(world.trash().iter().any(|bundle| *bundle.sessions[0] == *second), "its bundle is lost");
            let others = world.trash().len() + world.plan(KEEP).sessions.iter().filter(|s| s.family.is_none()).count();
            assert_eq!(others, 4, "each family is in the store or in the trash");
        }
    });
    assert!(reused > 0);
}

fn an_id_reused_during_a_trash(kind: Kind) {
    an_id_is_reused_before_recovery(kind, false);
}
for_each_kind!(an_id_reused_during_a_trash: zuno Zuno, hermes Hermes, wave Wave, opencode OpenCode, claude_code ClaudeCode);

fn an_id_reused_during_a_restore(kind: Kind) {
    an_id_is_reused_before_recovery(kind, true);
}
for_each_kind!(an_id_reused_during_a_restore: zuno Zuno, hermes Hermes, wave Wave, opencode OpenCode, claude_code ClaudeCode);

fn an_interrupted_backup(kind: Kind) {
    let (world, sample, ids) = backing_up(kind);
    world.apply(KEEP);
    let start = world.image();
    let transcript = sample.transcript(&ids[0]).unwrap();
    let time = transcript.metadata().unwrap().modified().unwrap();
    std::fs::write(&transcript, std::fs::read(&transcript).unwrap().repeat(2)).unwrap();
    std::fs::File::open(&transcript).unwrap().set_modified(time).unwrap();
    let count = backups(&world).len();
    for is_first in [false, true] {
        if is_first {
            world.go_back_to(&start);
            backups(&world).iter().for_each(|backup| std::fs::remove_file(backup).unwrap());
        }
        let before = world.tree();
        at_every_step(&world, &Order::Apply(KEEP.into()), ALL, || {
            assert!(is_first || backups(&world).len() >= count);
            recover(&world);
            world.assert_is(&before);
            agent_deletes_the_old(&world);
            world.restore_all();
            assert!(ids.iter().all(|id| sample.has(id)));
        });
    }
}
for_each_kind!(an_interrupted_backup: codex Codex, wave Wave);

fn an_interrupted_delete_leaves_no_backup(kind: Kind) {
    let (world, ..) = backing_up(kind);
    world.apply(KEEP);
    at_every_step(&world, &Order::Apply(DELETE.into()), FAILURES, || {
        recover(&world);
        assert_eq!(backups(&world).len() as u64, world.plan(KEEP).totals.kept);
    });
}
for_each_kind!(an_interrupted_delete_leaves_no_backup: hermes Hermes, wave Wave);

#[test]
fn an_interrupted_move_of_backups_to_the_trash() {
    let (world, sample, ids) = backing_up(Kind::Wave);
    world.apply(KEEP);
    agent_deletes_the_old(&world);
    at_every_step(&world, &Order::Apply(TRASH.into()), ALL, || {
        recover(&world);
        world.restore_all();
        assert!(ids.iter().all(|id| sample.has(id)));
    });
}
