//! Backups outlast the agent's own cleanup, and go when the policy says.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use retain_engine::host::Step;
use retain_engine::job::{KeepRequest, RestoreSource, Task};
use retain_engine::one_off::{Free, FreeRequest};
use retain_engine::report::StoreReport;
use retain_engine::{Selection, WarningCode};
use retain_synth::inspect;

use crate::support::{DELETE, KEEP, Kind, Sample, TRASH, Watcher, World, for_each_kind, only};

const HOLD: &str = r#"hold "all" reason="audit""#;

/// A filled store whose line has `backup=#true`.
pub(super) fn backing_up(kind: Kind) -> (World, Sample, [String; 3]) {
    let (world, sample, ids) = kind.filled();
    (world.with_stores(&format!("store \"{}\" backup=#true", kind.name())), sample, ids)
}

pub(super) fn backups(world: &World) -> Vec<PathBuf> {
    let is_backup = |path: &PathBuf| path.parent().is_some_and(|folder| folder.ends_with(".retain/backups"));
    world.paths().into_iter().filter(is_backup).map(|path| world.path.join(path)).collect()
}

/// Deletes the old families as an agent would: nothing in `.retain/` knows of it.
pub(super) fn agent_deletes_the_old(world: &World) {
    assert!(agent_deletes(world, DELETE) >= 2);
}

/// The same for the sessions that `rules` take. Gives their number.
pub(super) fn agent_deletes(world: &World, rules: &str) -> u64 {
    let state = world.path.join(world.paths().into_iter().find(|path| path.ends_with(".retain")).unwrap());
    let aside = state.with_file_name("aside");
    fs::rename(&state, &aside).unwrap();
    let deleted = world.apply(rules).totals.deleted;
    fs::remove_dir_all(&state).and_then(|()| fs::rename(&aside, &state)).unwrap();
    deleted
}

fn warns(report: &StoreReport, code: WarningCode) -> bool {
    report.warnings.iter().any(|warning| warning.code == code)
}

fn a_backup_brings_back_what_the_agent_deleted(kind: Kind) {
    let (world, sample, ids) = backing_up(kind);
    let planned = world.plan(KEEP).totals;
    assert_eq!((world.apply(KEEP).totals.backed_up, planned.backed_up), (planned.kept, planned.kept));
    agent_deletes_the_old(&world);
    world.restore_all();
    assert!(ids.iter().all(|id| sample.has(id)));
    sample.assert_sound();
    assert_eq!(backups(&world).len() as u64, planned.kept);
}
for_each_kind!(a_backup_brings_back_what_the_agent_deleted);

fn a_run_with_nothing_new_writes_no_bundle(kind: Kind) {
    let (world, ..) = backing_up(kind);
    world.apply(KEEP);
    let watcher = Arc::new(Watcher::default());
    let asks_more = r#"rule "all" { match { title "*" }; keep "forever" }"#;
    assert_eq!(world.watched(Arc::clone(&watcher)).apply(asks_more).totals.backed_up, 0);
    assert!(!watcher.steps().contains(&Step::WriteBundle));
}
for_each_kind!(a_run_with_nothing_new_writes_no_bundle);

fn the_policy_governs_a_stand_in(kind: Kind) {
    let (world, sample, ids) = backing_up(kind);
    world.apply(KEEP);
    agent_deletes_the_old(&world);
    let start = world.image();

    let held = world.apply(&format!("{HOLD}\n{DELETE}"));
    assert!(held.purges.is_empty() && warns(&held, WarningCode::HeldVanished));

    world.go_back_to(&start);
    let kept = world.apply(DELETE).totals.kept;
    assert_eq!(backups(&world).len() as u64, kept);

    world.go_back_to(&start);
    assert_eq!(world.apply(TRASH).trashed_backups.len(), world.trash().len());
    assert_eq!(backups(&world).len() as u64, kept);
    world.restore_all();
    assert!(ids.iter().all(|id| sample.has(id)));
}
for_each_kind!(the_policy_governs_a_stand_in);

#[test]
fn a_longer_transcript_replaces_its_backup_and_a_truncated_one_does_not() {
    let (world, sample, ids) = backing_up(Kind::ClaudeCode);
    let transcript = sample.transcript(&ids[0]).unwrap();
    let (short, time) = (fs::read(&transcript).unwrap(), transcript.metadata().unwrap().modified().unwrap());
    let rewrite = |text: &[u8]| {
        fs::write(&transcript, text).unwrap();
        fs::File::open(&transcript).unwrap().set_modified(time).unwrap();
        assert_eq!(world.apply(KEEP).totals.backed_up, 1);
        backups(&world).len() as u64
    };
    let count = world.apply(KEEP).totals.backed_up;
    let long = short.repeat(2);
    assert_eq!((rewrite(&long), rewrite(&short)), (count, count + 1));

    fs::remove_file(&transcript).unwrap();
    only(world.restore(&ids[0]).unwrap());
    assert_eq!(fs::read(&transcript).unwrap(), long);
}

#[test]
fn a_session_behind_a_symlink_has_not_vanished() {
    let (world, sample, ids) = backing_up(Kind::ClaudeCode);
    world.apply(KEEP);
    let project = sample.transcript(&ids[0]).unwrap().parent().unwrap().to_owned();
    let moved = world.path.join("moved");
    fs::rename(&project, &moved).and_then(|()| std::os::unix::fs::symlink(&moved, &project)).unwrap();
    assert_eq!(world.apply(DELETE).purges, []);
}

#[test]
fn status_does_not_warn_of_the_cleanup_of_what_is_backed_up() {
    let (world, ..) = Kind::ClaudeCode.filled();
    let warns = || world.job(KEEP).status(&world.host)[0].warnings.iter().any(|it| it.code == WarningCode::OwnCleanup);
    assert!(warns());
    world.with_stores(r#"store "claude-code" backup=#true"#).apply(KEEP);
    assert!(!warns());
}

#[test]
fn a_backup_leaves_a_full_disk_alone() {
    let (world, ..) = backing_up(Kind::Zuno);
    let report = world.watched(Watcher::with_free(|_| 2_000)).apply(KEEP);
    assert!(warns(&report, WarningCode::BackupSkipped) && report.totals.backed_up == 0 && backups(&world).is_empty());
}

#[test]
fn a_held_session_that_vanishes_without_a_backup_is_reported() {
    let (world, sample, ids) = Kind::Wave.filled();
    let world = world.with_stores(r#"store "wave" backup=#false"#);
    let rules = format!("{HOLD}\n{KEEP}");
    assert_eq!(world.apply(&rules).totals.backed_up, 0);
    fs::remove_file(sample.transcript(&ids[0]).unwrap()).unwrap();
    assert!(warns(&world.apply(&rules), WarningCode::HeldVanished));
}

fn keep_binds_until_it_is_removed(kind: Kind) {
    let (world, sample, ids) = kind.filled();
    let kept = world.perform(&Task::Keep(KeepRequest { ids: [ids[0].clone()].into(), ..KeepRequest::default() }));
    assert_eq!(kept.totals.backed_up as usize, kept.kept[0].sessions.len());
    world.apply(DELETE);
    assert_eq!([sample.has(&ids[0]), sample.has(&ids[1])], [true, false]);

    world.perform(&Task::Release([ids[0].clone()].into()));
    world.apply(DELETE);
    assert!(!sample.has(&ids[0]) && backups(&world).is_empty());
}
for_each_kind!(keep_binds_until_it_is_removed);

#[test]
fn a_restore_from_another_home_repoints_rollouts_and_leaves_the_bundles() {
    let (old, _, ids) = Kind::Codex.filled();
    old.apply(TRASH);
    let (new, sample) = Kind::Codex.empty();
    let source = RestoreSource { from: Some(old.path.clone()), maps: Vec::new() };
    let restored = new.perform(&Task::RestoreFrom(Selection::All, source)).restored;
    assert_eq!(restored.len(), old.trash().len());

    let database = rusqlite::Connection::open(sample.db()).unwrap();
    let sql = "SELECT rollout_path FROM threads WHERE id = ?1";
    let rollout = PathBuf::from(database.query_row(sql, [&ids[0]], |row| row.get::<_, String>(0)).unwrap());
    assert!(rollout.starts_with(&new.path) && rollout.is_file(), "{}", rollout.display());
}

fn a_damaged_backup_is_written_again(kind: Kind) {
    let (world, ..) = backing_up(kind);
    world.apply(KEEP);
    let all = backups(&world);
    let mut flipped = fs::read(&all[0]).unwrap();
    *flipped.last_mut().unwrap() ^= 1;
    fs::write(&all[0], flipped).and(fs::write(&all[1], "")).unwrap();
    // A copy has another time, and nothing wrong with it.
    fs::write(&all[2], fs::read(&all[2]).unwrap()).unwrap();

    assert_eq!((world.apply(KEEP).totals.backed_up, world.apply(KEEP).totals.backed_up), (2, 0));
    assert_eq!((backups(&world).len(), all[0].exists(), all[1].exists()), (all.len(), false, false));
}
for_each_kind!(a_damaged_backup_is_written_again: wave Wave, hermes Hermes);

#[test]
fn an_edit_to_a_row_is_copied_though_no_time_shows_it() {
    let (world, sample, ids) = backing_up(Kind::Hermes);
    world.apply(KEEP);
    let of_first = format!("WHERE session_id = '{}'", ids[0]);
    sample.execute(&format!("UPDATE messages SET content = upper(content) {of_first}"));
    let texts = || inspect::column(&sample.db(), &format!("SELECT content FROM messages {of_first}")).unwrap();
    let edited = texts();

    assert_eq!((world.apply(KEEP).totals.backed_up, world.apply(KEEP).totals.backed_up), (1, 0));
    agent_deletes_the_old(&world);
    world.restore_all();
    assert_eq!(texts(), edited);
}

fn a_write_that_changes_no_session_renews_no_backup(kind: Kind) {
    let (world, sample, _) = backing_up(kind);
    world.apply(KEEP);
    rusqlite::Connection::open(sample.db()).unwrap().execute_batch("CREATE TABLE unrelated (value); VACUUM").unwrap();
    assert_eq!(world.apply(KEEP).totals.backed_up, 0);
}
for_each_kind!(a_write_that_changes_no_session_renews_no_backup: databases);

#[test]
fn a_backup_knows_its_size_and_stores_a_repeated_image_once() {
    let (world, sample, ids) = backing_up(Kind::ClaudeCode);
    let mut image = vec![0; 1_200_000];
    blake3::Hasher::new().finalize_xof().fill(&mut image);
    let record = format!("{{\"image\":\"{}\"}}\n", hex::encode(image));
    let transcript = sample.transcript(&ids[1]).unwrap();
    world.put(&transcript, [fs::read_to_string(&transcript).unwrap(), record.repeat(3)].concat(), 100).unwrap();
    world.apply(KEEP);
    assert!(backups(&world).iter().all(|backup| backup.metadata().unwrap().len() < 2_000_000));

    fs::remove_file(transcript).unwrap();
    let listed = world.job(KEEP).sessions(&Default::default(), &world.host).sessions;
    assert!(listed.iter().find(|session| *session.id == ids[1]).unwrap().bytes > Some(7_200_000));
}

#[test]
fn the_policy_of_free_keeps_backups_on() {
    let (world, ..) = backing_up(Kind::Wave);
    let free = Free::new(world.job(KEEP), FreeRequest { bytes: 1, keep_last_in: &[] }, &world.host).unwrap();
    assert!(free.policy_text.lines().next().unwrap().ends_with(" backup=#true"), "{}", free.policy_text);
}

fn the_figures_count_backups_in_a_folder_of_their_own(kind: Kind) {
    let (world, mut sample) = kind.empty();
    sample.fill(20);
    let world = world.with_stores(&format!(r#"store "{}" backup="~/history""#, kind.name()));
    let on_disk = || {
        let files = world.paths().into_iter().filter(|it| it.starts_with(world.path.join("history")) && it.is_file());
        files.map(|file| file.metadata().unwrap().len().next_multiple_of(4096)).collect::<Vec<_>>()
    };
    let is_near = |figure: u64, truth: u64| figure.abs_diff(truth) <= truth / 5;

    let (planned, done) = (world.plan(KEEP).totals, world.apply(KEEP).totals);
    let taken = on_disk().iter().sum();
    assert_eq!((on_disk().len(), backups(&world).len()), (20, 0));
    assert!(
        is_near(planned.bytes_taken, taken) && is_near(done.bytes_taken, taken),
        "{planned:?} {done:?} {:?}",
        on_disk()
    );
    assert!(world.job(KEEP).status(&world.host)[0].folders.iter().any(|part| part.name.contains("history")));

    let (planned, done) = (world.plan(DELETE).totals, world.apply(DELETE).totals);
    assert_eq!(on_disk().len() as u64, done.kept);
    assert!(is_near(planned.bytes_returned, done.bytes_returned), "{planned:?} {done:?}");
}
for_each_kind!(the_figures_count_backups_in_a_folder_of_their_own: wave Wave, hermes Hermes);

#[test]
fn a_saved_plan_does_no_worse_to_a_stand_in_than_it_said() {
    let trash = |grace: &str| format!(r#"rule "old" {{ trash after="90d" grace="{grace}" }}"#);
    for (saved, now, moves) in
        [("30d", trash("30d"), true), ("forever", trash("1h"), false), ("30d", DELETE.into(), false)]
    {
        let (world, ..) = backing_up(Kind::ClaudeCode);
        world.apply(KEEP);
        agent_deletes_the_old(&world);
        let done = only(world.later(1).run(&now, &Task::ApplySaved(world.preview(&trash(saved)))).unwrap());
        assert_eq!((done.purges.len(), !done.trashed_backups.is_empty()), (0, moves), "{now}");
    }
}

#[test]
fn a_named_folder_gets_every_backup_and_loses_none_to_a_copy_elsewhere() {
    let (world, sample, [_, id, _]) = backing_up(Kind::ClaudeCode);
    let shelf = world.outside("shelf");
    let count = world.apply(KEEP).totals.backed_up as usize;
    let shelving = world.with_stores(&format!(r#"store "claude-code" backup={shelf:?}"#));
    let counts = || {
        let shelved = fs::read_dir(&shelf).unwrap().flat_map(|store| store.unwrap().path().read_dir().unwrap());
        (shelved.count(), backups(&world).len())
    };
    shelving.apply(KEEP);
    assert_eq!(counts(), (count, 0));

    let transcript = sample.transcript(&id).unwrap();
    world.put(&transcript, fs::read_to_string(&transcript).unwrap() + "{}\n", 50).unwrap();
    world.perform(&Task::Keep(KeepRequest { ids: [id].into(), ..KeepRequest::default() }));
    assert_eq!(counts(), (count, 1));
    shelving.apply(KEEP);
    assert_eq!(counts(), (count, 0));
}

#[test]
fn a_subagents_file_in_its_parents_folder_is_copied_when_it_changes_and_comes_back_with_that() {
    let (world, _, [parent, ..]) = backing_up(Kind::Cline);
    let file = world.paths().into_iter().find(|path| path.to_string_lossy().contains("/agent_")).unwrap();
    world.apply(KEEP);
    let grown = fs::read_to_string(&file).unwrap() + "\n";
    world.put(&file, &grown, 90).unwrap();
    assert_eq!(world.apply(KEEP).totals.backed_up, 2);
    fs::remove_dir_all(file.parent().unwrap()).unwrap();
    assert!(!world.restore(&parent).unwrap().failed());
    assert_eq!(fs::read_to_string(file).unwrap(), grown);
}

#[test]
fn the_sessions_behind_a_linked_folder_of_projects_have_not_vanished() {
    let (world, sample, _) = backing_up(Kind::ClaudeCode);
    world.apply(KEEP);
    let (before, disk) = (backups(&world), world.outside("disk").join("projects"));
    std::fs::rename(sample.data.join("projects"), &disk).unwrap();
    world.link(disk, sample.data.join("projects"), 1.0);
    world.apply(DELETE);
    assert_eq!((before.len(), backups(&world)), (3, before));
}
