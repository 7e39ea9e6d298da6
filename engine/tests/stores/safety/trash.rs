//! Bundles: what comes back, what is in the way, and when they go for good.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use retain_engine::Selection;
use retain_engine::job::Task;
use retain_synth::{Spec, inspect};

use crate::support::{Check, KEEP, Kind, NOW, TRASH, failure, for_each_kind, only};

#[test]
fn every_value_comes_back_with_its_type_and_its_rowid() {
    let (world, sample, _) = Kind::Zuno.filled();
    sample.execute("CREATE TABLE odd (session_id REFERENCES session ON DELETE CASCADE, value)");
    let large = "hex(randomblob(600000))";
    let values = [
        "NULL, '', x'', 0, -0.0, 1.0, 0.1, 1e308, 5e-324, 9e999, -9e999, 9223372036854775807, -9223372036854775808",
        r#"'1', '{"blob":"00"}', 'a' || char(0, 10, 13) || 'b', CAST(x'ff00fe' AS TEXT), x'ff00'"#,
        &format!("randomblob(1100000), {large}, CAST(x'ff' || {large} AS TEXT)"),
    ];
    let values = values.join(", ").replace("char(0, 10, 13)", "char(0,10,13)");
    for value in values.split(", ") {
        sample.execute(&format!("INSERT INTO odd VALUES ('ses_first', {value}), ('ses_new', 0)"));
    }
    let exactly = || inspect::column(&sample.db(), "SELECT rowid, typeof(value), hex(value), value FROM odd").unwrap();
    let before = exactly();
    assert_eq!(world.apply(TRASH).rows("odd"), 21);
    world.restore_all();
    assert!(exactly() == before);
}

fn a_restore_fits_in_with_what_the_agent_has_written_since(kind: Kind) {
    let (world, mut sample, ids) = kind.filled();
    world.apply(r#"rule "all" { trash after="1d" }"#);
    let newer = [sample.add(Spec::new("newer").learning()), sample.add(Spec::new("newest").messages(9))];
    let written = world.tree();
    assert_eq!(world.restore_all().restored.len(), 3);
    assert!(ids.iter().chain(&newer).all(|id| sample.has(id)));
    let lost = inspect::differences(&written, &world.tree()).into_iter().filter(|line| line.starts_with('-'));
    // Project learning gets its references back.
    assert_eq!(lost.filter(|line| !line.contains("_ses_first")).collect::<Vec<_>>(), [""; 0]);
    sample.assert_sound();
}
for_each_kind!(a_restore_fits_in_with_what_the_agent_has_written_since);

#[test]
fn rows_come_back_by_column_name_after_a_migration() {
    let (world, sample, [first, ..]) = Kind::Hermes.filled();
    world.apply(TRASH);
    sample.execute("ALTER TABLE sessions ADD colour TEXT NOT NULL DEFAULT 'red'; ALTER TABLE sessions DROP user_id");
    assert_eq!(world.restore_all().warnings, []);
    let row = inspect::column(&sample.db(), &format!("SELECT title, colour FROM sessions WHERE id = '{first}'"));
    assert_eq!(row.unwrap(), ["first|red"]);
    assert_eq!(world.trash(), []);
    sample.assert_sound();
}

#[test]
fn a_bundle_is_kept_while_some_of_it_has_no_place() {
    let (world, sample, [first, ..]) = Kind::OpenCode.filled();
    world.apply(TRASH);
    sample.execute("DROP TABLE todo");
    for _ in 0..2 {
        let report = only(world.restore(&first).unwrap());
        assert!(report.warning("bundle-kept").unwrap().contains("no place now for `todo`"));
        assert!(sample.has(&first));
        assert_eq!(world.trash().len(), 2);
    }
}

fn a_conflict_overwrites_nothing_and_keeps_its_bundle(kind: Kind) {
    let (world, mut sample, [first, second, _]) = kind.filled();
    world.apply(TRASH);
    sample.add(Spec::new("second").days(95).text("Another conversation"));
    let before = world.tree();
    assert!(failure(world.restore(&second)).contains("nothing was overwritten"));
    world.assert_is(&before);

    // Two bundles now have one id. The newer comes back, and so do the others.
    world.apply(TRASH);
    assert!(failure(world.run(KEEP, &Task::Restore(Selection::All))).contains("1 bundle could not be restored"));
    assert!(sample.has(&first) && sample.has(&second));
    assert_eq!(world.trash().len(), 1);
}
for_each_kind!(a_conflict_overwrites_nothing_and_keeps_its_bundle: zuno Zuno, hermes Hermes, wave Wave, claude_code ClaudeCode);

#[test]
fn a_title_that_is_taken_again_is_a_conflict() {
    let (world, mut sample, [_, second, _]) = Kind::Hermes.filled();
    world.apply(TRASH);
    sample.add(Spec::new("other").title("second"));
    let report = world.restore(&second).unwrap().stores.remove(0);
    assert!(report.warning("not-restored").unwrap().contains("sessions.title"));
    assert_eq!(world.trash().len(), 2);
}

fn what_is_restored_is_not_taken_straight_back(kind: Kind) {
    let (world, sample, [first, ..]) = kind.filled();
    world.apply(TRASH);
    world.restore_all();
    if let Some(transcript) = &sample.transcript(&first) {
        assert_eq!(transcript.metadata().unwrap().modified().unwrap(), NOW.into());
    }
    assert_eq!(world.later(1).apply(TRASH).gone(), [""; 0]);
    assert_eq!(world.later(80).apply(TRASH).gone(), [""; 0]);
    assert!(world.later(91).apply(TRASH).gone().contains(&&*first));
}
for_each_kind!(what_is_restored_is_not_taken_straight_back);

#[test]
fn bundles_go_when_their_grace_has_ended_and_never_if_it_is_forever() {
    let (world, _, [first, second, _]) = Kind::Zuno.filled();
    world.apply(&format!(r#"rule "dear" {{ match {{ id "{first}" }}; trash after="90d" grace="forever" }}; {TRASH}"#));
    assert_eq!(world.later(30).plan(KEEP).purges, []);
    let due = world.later(31).plan(KEEP).purges;
    assert_eq!(*due[0].sessions[0], *second);
    assert_eq!(world.later(31).apply(KEEP).purges, due);
    assert_eq!(world.perform(&Task::Purge(Some(Selection::All))).purges, []);
    assert_eq!(world.perform(&Task::Purge(Some(Selection::Ids([first].into())))).purges.len(), 1);
    assert_eq!(world.trash(), []);
}

#[test]
fn a_run_can_be_restored_by_itself() {
    let (world, sample, [first, second, _]) = Kind::Codex.filled();
    let run = world.run(r#"rule "oldest" { trash after="150d" }"#, &Task::Apply).unwrap().run.unwrap();
    world.apply(TRASH);
    world.perform(&Task::Restore(Selection::Run(run)));
    assert!(sample.has(&first) && !sample.has(&second));
    assert!(failure(world.restore(&first)).contains("is not in the trash"));
}

#[test]
fn bundles_in_another_folder_are_private_and_found_without_the_policy() {
    let (world, _, _) = Kind::OpenCode.filled();
    let before = world.tree();
    let disk = world.outside("disk");
    world.with_stores(&format!(r#"store "opencode" trash={disk:?}"#)).apply(TRASH);
    assert_eq!(world.trash().len(), 2);
    for bundle in world.trash() {
        assert!(bundle.bundle.starts_with(disk.to_str().unwrap()));
        assert_eq!(fs::metadata(bundle.bundle).unwrap().permissions().mode() & 0o777, 0o600);
    }

    fs::rename(&disk, disk.with_extension("unplugged")).unwrap();
    assert!(world.apply(KEEP).warning("trash-unreadable").is_some());
    fs::rename(disk.with_extension("unplugged"), &disk).unwrap();
    world.restore_all();
    world.assert_is(&before);
}

#[test]
fn a_receipt_is_the_report_without_titles() {
    let (world, _, _) = Kind::Hermes.filled();
    let mut report = world.apply(TRASH);
    let receipt = world.job(KEEP).log("", 5).unwrap().runs.remove(0);
    for session in &mut report.sessions {
        assert!(session.title.take().is_some());
    }
    assert_eq!(receipt.report.stores, [report]);
    assert_eq!(receipt.provenance.policy_hash, world.job(TRASH).policy().hash());
}

#[test]
fn a_restore_starts_a_window_from_creation_again() {
    let (world, _, [first, ..]) = Kind::Zuno.filled();
    let by_created = r#"rule "old" { trash after="90d" by="created" }"#;
    world.apply(by_created);
    world.restore(&first).unwrap();
    let plan = world.later(2).apply(by_created);
    let restored = plan.sessions.iter().find(|session| *session.id == *first).unwrap();
    assert_eq!(restored.reason, "restored 2d ago, within 90d");
    assert!(world.later(91).plan(by_created).gone().contains(&&*first));
}

#[test]
fn a_restore_does_not_push_a_newer_session_out_of_a_keep() {
    let (world, mut sample) = Kind::Zuno.empty();
    let older = sample.add(Spec::new("older").days(300));
    sample.add(Spec::new("newer").days(100));
    let rules = r#"rule "old" { keep last=1; trash after="90d" }"#;
    world.apply(rules);
    world.restore(&older).unwrap();
    assert_eq!(world.later(2).plan(rules).gone(), [""; 0]);
}

#[test]
fn a_past_now_takes_nothing_from_the_grace_that_ordinary_runs_give() {
    let (world, ..) = Kind::Zuno.filled();
    let mut backdated = world.later(40);
    backdated.host.now = NOW;
    let trashed = backdated.apply(TRASH).gone().len();
    assert_eq!(world.later(69).trash()[0].purge, Some(world.later(70).host.now));
    assert_eq!((trashed > 0, world.later(69).plan(KEEP).purges.len()), (true, 0));
    assert_ne!(world.later(71).plan(KEEP).purges, []);
    backdated.host.now = world.later(31).host.now;
    assert_ne!(backdated.plan(KEEP).purges, []);
}

#[test]
fn a_copy_of_a_store_leaves_the_originals_bundles_alone_and_a_moved_store_keeps_them() {
    let (world, ..) = Kind::Wave.filled();
    world.with_stores(&format!(r#"store "wave" trash={:?}"#, world.outside("disk"))).apply(TRASH);
    let state = fs::read(world.path.join(".wave/.retain/state.json")).unwrap();
    world.put("copy/.retain/state.json", state, 0).unwrap();
    let copy = world.with_stores(r#"store "wave" path="~/copy""#);
    assert_eq!(copy.perform(&Task::Purge(Some(Selection::All))).purges, []);
    assert_eq!(world.trash().len(), 2);

    fs::remove_dir_all(world.path.join(".wave")).unwrap();
    assert_eq!(copy.trash().len(), 2);
}

#[test]
fn a_limit_counts_the_sessions_that_a_policy_takes_from_an_everlasting_trash() {
    let erase = r#"rule "old" { delete after="90d" erase=#true }; limit sessions=2"#;
    for (grace, is_counted) in [("forever", true), ("30d", false)] {
        let (world, ..) = Kind::Hermes.filled();
        world.apply(&format!(r#"rule "old" {{ trash after="90d" grace="{grace}" }}"#));
        let plan = world.plan(erase);
        assert_eq!((plan.purges.len(), plan.over_limit.is_some()), (2, is_counted));
    }
}

#[test]
fn an_everlasting_trash_does_not_raise_a_limit() {
    let (world, mut sample) = Kind::Hermes.empty();
    for (name, days) in [("a", 400), ("b", 200), ("c", 200), ("d", 200), ("e", 5)] {
        sample.add(Spec::new(name).days(days));
    }
    world.apply(r#"rule "old" { trash after="90d" grace="forever" }"#);
    let plan = world.plan(r#"rule "some" { match { id "a" "e" }; delete after="1d" erase=#true }; limit percent=50"#);
    assert!(plan.purges.len() == 1 && plan.over_limit.unwrap().starts_with("1 of 1"));
}
