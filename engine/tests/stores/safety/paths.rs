//! Nothing in a store leads retain out of it.

use std::fs;
use std::os::unix::fs::{MetadataExt, lchown, symlink};

use retain_engine::job::Task;
use retain_synth::{Spec, inspect};

use crate::support::{Check, DELETE, KEEP, Kind, TRASH, World, failure, for_each_kind};

const USER: u32 = 54_321;

#[test]
fn an_odd_id_claims_only_the_files_that_bear_it() {
    let (world, mut sample) = Kind::Hermes.empty();
    for id in ["../config", "*", "job", "sessions", "a'b\"c", "%", ".", "", "nul\0", "line\nbreak"] {
        sample.add(Spec::new(id).days(100));
    }
    sample.add_with_files(Spec::new("job_2"), 2);
    let put = |name: &str| world.put(sample.data.join(name), "{}", 100).unwrap();
    let _ = put("config.json");
    let _ = put("sessions/sessions.json");
    let literal = put("sessions/*.json");
    let before = world.tree();
    let report = world.apply(TRASH);
    assert_eq!(report.gone().len(), 10);
    assert_eq!(report.files.iter().map(|file| &*file.path).collect::<Vec<_>>(), [literal.to_str().unwrap()]);
    world.restore_all();
    world.assert_is(&before);
}

#[test]
fn an_id_that_is_not_text_keeps_its_session() {
    let (world, sample, _) = Kind::OpenCode.filled();
    sample.execute("UPDATE session SET id = CAST(x'ff' AS TEXT) WHERE id = 'ses_second'");
    assert!(world.apply(DELETE).session("\\xff").reason.contains("not UTF-8"));
    assert_eq!(inspect::count(&sample.db(), "session").unwrap(), 2);
}

#[test]
#[cfg(target_os = "linux")]
fn names_that_are_long_or_not_utf8_go_and_come_back() {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;

    let (world, sample, [first, ..]) = Kind::Wave.filled();
    let odd = OsStr::from_bytes(b"caf\xe9");
    let transcript = sample.transcript(&first).unwrap();
    fs::rename(transcript.parent().unwrap(), sample.data.join("projects").join(odd)).unwrap();
    world.put(sample.data.join("tasks").join(&first).join("x".repeat(250)).join(odd), "{}", 200).unwrap();
    let before = world.tree();
    assert_eq!(world.apply(TRASH).gone().len(), 2);
    assert!(!sample.data.join("projects").join(odd).exists());
    world.restore_all();
    world.assert_is(&before);
}

#[test]
fn a_symlink_is_removed_and_restored_as_a_link() {
    let (world, sample, [first, second, _]) = Kind::Wave.filled();
    let precious = world.put("precious/old.jsonl", "{}", 300).unwrap();
    let folder = precious.parent().unwrap();
    for link in [format!("tasks/{second}"), format!("tasks/{first}/link"), "projects/linked".into()] {
        symlink(folder, sample.data.join(link)).unwrap();
    }
    symlink(&precious, sample.transcript(&first).unwrap().with_file_name("linked.jsonl")).unwrap();
    let before = world.tree();
    assert_eq!(world.apply(TRASH).gone().len(), 2);
    assert!(precious.exists() && !sample.data.join("tasks").join(second).is_symlink());
    world.restore_all();
    world.assert_is(&before);
}

#[test]
fn a_restore_does_not_write_through_a_symlink() {
    let (world, sample, [first, ..]) = Kind::Wave.filled();
    world.apply(TRASH);
    let elsewhere = world.outside("elsewhere");
    symlink(&elsewhere, sample.data.join("tasks").join(&first)).unwrap();
    assert!(failure(world.restore(&first)).contains("nothing was overwritten"));
    assert_eq!(elsewhere.read_dir().unwrap().count(), 0);
}

#[test]
fn state_is_never_kept_behind_a_symlink() {
    let (world, sample, _) = Kind::Wave.filled();
    let elsewhere = world.outside("elsewhere");
    symlink(&elsewhere, sample.data.join(".retain")).unwrap();
    assert!(failure(world.run(TRASH, &Task::Apply)).contains(".retain"));
    assert_eq!(elsewhere.read_dir().unwrap().count(), 0);
}

/// Gives the home to another user, which only root can.
fn hand_over(world: &World) -> bool {
    let is_done = world.paths().iter().all(|path| lchown(path, Some(USER), Some(USER)).is_ok());
    if !is_done {
        crate::support::skip("only root can work for another user");
    }
    is_done
}

fn root_leaves_everything_to_the_stores_owner(kind: Kind) {
    let (world, _, _) = kind.filled();
    if !hand_over(&world) {
        return;
    }
    let restore = Task::Restore(retain_engine::Selection::All);
    for task in [Task::Apply, Task::Optimize { via: None }, restore] {
        assert!(!world.run(TRASH, &task).unwrap().failed());
        for path in world.paths() {
            let entry = path.symlink_metadata().unwrap();
            assert_eq!((entry.uid(), entry.gid()), (USER, USER), "{}", path.display());
            assert!(!path.to_string_lossy().contains(".retain") || entry.mode() & 0o077 == 0);
        }
    }
}
for_each_kind!(root_leaves_everything_to_the_stores_owner);

#[test]
fn root_does_not_enter_a_checkout_that_is_not_the_owners() {
    let (world, sample, [first, ..]) = Kind::Zuno.filled();
    let foreign = world.outside("foreign");
    let file = world.put(foreign.join(format!(".zuno/tool-output/tool_{first}_1")), "theirs", 200).unwrap();
    sample.execute(&format!("UPDATE project SET worktree = '{}' WHERE id = 'billing'", foreign.display()));
    if hand_over(&world) {
        assert!(world.apply(DELETE).warning("root-unreadable").unwrap().contains("does not belong"));
        assert!(file.exists());
    }
}

#[test]
fn root_does_not_follow_a_users_link_to_anothers_database() {
    let (theirs, their_store, _) = Kind::Hermes.filled();
    let (world, sample) = Kind::Hermes.empty();
    fs::remove_file(sample.db()).and_then(|()| symlink(their_store.db(), sample.db())).unwrap();
    if hand_over(&world) {
        assert!(failure(world.run(DELETE, &Task::Apply)).contains("another user's file"));
        assert_eq!(theirs.plan(KEEP).sessions.len(), 4);
    }
}

#[test]
fn a_trash_folder_that_root_makes_in_a_home_is_the_users() {
    let (world, _, _) = Kind::Wave.filled();
    if hand_over(&world) {
        world.with_stores(r#"store "wave" trash="~/backup/trash""#).apply(TRASH);
        assert!(world.path.join("backup/trash").exists());
        assert!(world.paths().iter().all(|path| path.metadata().unwrap().uid() == USER));
    }
}

#[test]
fn a_folder_takes_no_file_along_that_is_to_stay() {
    let world = World::new(
        r#"store "runs" path="runs"
           layout "runs" {
               transcripts "{id}.jsonl"; transcripts "*/{id}.jsonl"; facts { key "image" "image" }
               files "{id}"; files "*/images/{image}"; spare "*/NOTES.md"
           }"#,
    );
    let put = |path: &str, text: &str, days| world.put(world.path.join("runs").join(path), text, days).unwrap();
    for id in ["outer", "noted", "shares", "plain"] {
        put(&format!("{id}.jsonl"), "{}\n", 200);
    }
    let young = put("outer/inner.jsonl", r#"{"image": "logo"}"#, 2);
    let kept = [young, put("noted/NOTES.md", "mine", 200), put("shares/images/logo", "pixels", 200)];
    assert_eq!(world.apply(DELETE).gone(), ["plain", "shares"]);
    assert!(kept.iter().all(|path| path.exists()));
    // Once both are due, the inner session goes first, so that it has a bundle of its own.
    let later = world.later(100);
    assert_eq!((later.apply(TRASH).gone(), later.apply(TRASH).gone()), (vec!["inner"], vec!["outer"]));
}

#[test]
fn a_shared_folder_waits_for_what_others_have_in_it() {
    let world = World::new(
        r#"store "runs" path="runs"
           layout "runs" {
               transcripts "{id}.jsonl"; facts { key "place" "place" }
               files "work/{place}"; files "work/*/{id}.out"; spare "work/*/NOTES.md"
           }"#,
    );
    let put = |path: &str, text: &str, days| world.put(world.path.join("runs").join(path), text, days).unwrap();
    for id in ["noted", "visited", "plain"] {
        put(&format!("{id}.jsonl"), &format!(r#"{{"place": "{id}"}}"#), 200);
    }
    put("young.jsonl", "{}\n", 2);
    let files = ["work/noted/NOTES.md", "work/visited/young.out", "work/plain/log"].map(|path| put(path, "text", 200));
    let start = world.image();
    assert!(world.apply(TRASH).warning("deferred").unwrap().contains("stays whole"));
    // What waits is still needed by the trash, also once the other file has gone.
    fs::remove_file(&files[1]).unwrap();
    world.apply(TRASH);
    assert!(files[1].parent().unwrap().exists());
    // A file of the same name in a shared folder is not the one in the bundle.
    put("work/plain/log", "other text", 1);
    assert!(world.restore("plain").unwrap().stores[0].warning("bundle-kept").is_some());
    world.go_back_to(&start);
    assert_eq!(world.apply(DELETE).gone(), ["noted", "plain", "visited"]);
    assert_eq!(files.map(|path| path.exists()), [true, true, false]);
}
