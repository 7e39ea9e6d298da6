//! Wave.

use std::fs;
use std::path::PathBuf;

use retain_engine::decide::Cause;
use retain_synth::{Spec, Store, Wave};
use serde_json::json;

use crate::support::{Check, DELETE, KEEP, NOW, TRASH, World};

fn store() -> (World, Wave) {
    let world = World::of("wave");
    let wave = Wave::create(&world.path, NOW).unwrap();
    (world, wave)
}

#[test]
fn a_session_goes_with_its_side_folders_and_memory_stays() {
    let (world, mut wave) = store();
    let memory = wave.memory("shop", 300).unwrap();
    for other in ["history.jsonl", "plans/otter.md", "projects/workflows/wf_1/run.jsonl", "tasks/team/1.json"] {
        world.put(wave.data.join(other), "{}", 300).unwrap();
    }
    world.put(memory.with_file_name("notes.jsonl"), "{}", 300).unwrap();
    let untouchable = world.tree();
    let old = wave.add(Spec::new("old").days(100)).unwrap();
    wave.files(&old, 100).and(wave.add(Spec::new("helper").days(100).project("billing").parent(&old))).unwrap();
    assert_eq!(world.apply(DELETE).gone().len(), 2);
    world.assert_is(&untouchable);
    assert!(!wave.folder("billing").exists());
}

#[test]
fn age_is_the_newest_of_any_record_and_the_files_time() {
    let (world, mut wave) = store();
    let ids = ["touched", "compacted", "copied", "idle"].map(|name| wave.add(Spec::new(name).days(100)).unwrap());
    let [touched, compacted, copied, _] = ids.each_ref().map(|id| wave.transcript(id).unwrap());
    let text = fs::read_to_string(&touched).unwrap();
    world.put(&touched, &text, 3).unwrap();
    world.put(compacted, format!("{text}{{\"timestamp\":\"{}\"}}\n{text}", world.iso(3.0).unwrap()), 100).unwrap();
    world.put(wave.folder("billing").join(copied.file_name().unwrap()), &text, 3).unwrap();
    assert_eq!(world.apply(DELETE).gone(), [&ids[3]]);
}

#[test]
fn a_transcript_without_a_header_has_an_age_and_no_known_project() {
    let (world, wave) = store();
    for (name, text) in [("empty", ""), ("headless", "{\"timestamp\":\"2026-01-01T00:00:00Z\"}\n"), ("torn", "{\"ti")] {
        world.put(wave.folder("shop").join(format!("{name}.jsonl")), text, 100).unwrap();
    }
    assert_eq!(world.plan(DELETE).gone().len(), 3);
    let held = world.plan(&format!(r#"hold "case" reason="Legal" {{ match {{ project "/srv" }} }}; {DELETE}"#));
    assert!(held.sessions.iter().all(|session| session.cause == Cause::Held));
}

#[test]
fn the_native_window_follows_waves_settings() {
    let (world, mut wave) = store();
    let world = world.working_in("work/shop");
    for days in [0.5, 3.0, 30.0, 31.0, 61.0] {
        wave.add(Spec::new(days.to_string()).days(days)).unwrap();
    }
    let bad_mode = r#""permissions": {"permissionMode": "wild"}"#;
    // The user's, the project's and the local file, with `@` for the key; and how many sessions are then due.
    let table = [
        ([None, None, None], 2),
        ([Some(r#"{"cleanupPeriod": 5}"#), None, None], 2),
        ([Some("{@: 60}"), None, None], 1),
        ([Some("\u{feff}{@: 5.0}\r\n"), None, None], 3),
        ([Some("{@: 0}"), None, None], 0),
        ([Some("{@: -1}"), None, None], 0),
        ([Some("{@: 1.5}"), None, None], 0),
        ([Some(r#"{@: "60"}"#), None, None], 0),
        ([Some("{@: null}"), None, None], 0),
        ([Some("{@: 999999999999}"), None, None], 0),
        ([Some("{"), Some(""), None], 0),
        ([Some(&*format!("{{@: 5, {bad_mode}}}")), None, None], 0),
        ([Some(r#"{@: 5, "hooks": []}"#), None, None], 0),
        ([Some(r#"{@: 5, "permissions": {"allow": [1]}}"#), None, None], 0),
        ([Some("{@: 5}"), Some(r#"{"autoMemoryEnabled": "yes"}"#), None], 0),
        ([Some(&*format!("{{{bad_mode}}}")), None, None], 2),
        ([Some(r#"{@: 5, "autoMemoryFrequency": "often"}"#), None, None], 3),
        ([Some("{@: -1}"), Some("{@: 60}"), None], 1),
        ([Some("{@: 365"), Some("{}"), None], 0),
        ([Some("{@: 0}"), Some("{@: 1}"), None], 4),
        ([Some("{@: 1}"), Some("{@: 5}"), Some("{@: 60}")], 1),
    ]
    .map(|(texts, due)| (texts.map(|text| text.map(|text| text.replace('@', "\"cleanupPeriodDays\""))), due));
    for (texts, due) in table {
        let files = [".wave/settings.json", "work/shop/.wave/settings.json", "work/shop/.wave/settings.local.json"];
        for (file, text) in files.iter().zip(&texts) {
            let _ = fs::remove_file(world.path.join(file));
            if let Some(text) = text {
                drop(world.put(file, text, 1).unwrap());
            }
        }
        let plan = world.plan(r#"rule "own" { delete after="native" }"#);
        assert_eq!((plan.gone().len(), plan.warning("no-native-window").is_some()), (due, due == 0), "{texts:?}");
    }
}

#[test]
fn a_warning_says_when_waves_own_cleanup_comes_first() {
    let (world, mut wave) = store();
    wave.add(Spec::new("kept").days(20)).unwrap();
    let warning = world.plan(DELETE).warning("own-cleanup").unwrap().to_owned();
    assert!(warning.contains("on 2027-01-11") && warning.contains("`cleanupPeriodDays` to 0"), "{warning}");
    assert_eq!(world.plan(r#"rule "soon" { trash after="25d" }"#).warning("own-cleanup"), None);
    wave.cleanup_period(0).unwrap();
    assert_eq!(world.plan(KEEP).warning("own-cleanup"), None);

    // Wave falls back to 30 days when the user's file is corrupt and a project's is not.
    world.put(".wave/settings.json", "{", 1).and(world.put("work/shop/.wave/settings.json", "{}", 1)).unwrap();
    assert!(world.working_in("work/shop").plan(KEEP).warning("own-cleanup").is_some());
}

#[test]
fn a_last_record_counts_however_long_it_is() {
    let (world, wave) = store();
    let record =
        |days| format!("{{\"timestamp\":\"{}\",\"id\":\"{}\"}}\n", world.iso(days).unwrap(), "x".repeat(300_000));
    for (name, last) in [("recent", 2.0), ("idle", 100.0)] {
        world
            .put(wave.folder("shop").join(format!("{name}.jsonl")), [100.0, 100.0, last].map(record).concat(), 100)
            .unwrap();
    }
    assert_eq!(world.plan(DELETE).gone(), ["idle"]);
}

#[test]
fn a_long_title_is_cut_where_it_is_only_shown_and_whole_in_a_bundle() {
    let (world, mut wave) = store();
    let prompt = "é".repeat(500) + " audit";
    let [long, _] = [(&*prompt, 100), ("newer", 1)]
        .map(|(text, days)| wave.add(Spec::new(days.to_string()).days(days).title(text)).unwrap());
    assert_eq!(world.plan(KEEP).session(&long).title.as_deref(), Some(&prompt[..200]));
    world.apply(TRASH);
    assert_eq!(world.trash()[0].title.as_deref(), Some(&*prompt));
}

/// An old session with snapshots, the snapshot of a session 50 days idle in its folder, and that session.
fn sharing_a_folder() -> (World, String, PathBuf, String) {
    let (world, mut wave) = store();
    let [first, later] = [100, 50].map(|days| wave.add(Spec::new(days.to_string()).days(days)).unwrap());
    let snapshot = wave.files(&first, 100).unwrap().remove(0);
    let transcript = wave.transcript(&later).unwrap();
    let edit = json!({"padding": "x".repeat(3 << 20), "blocks": [{"snapshots": [{"snapshotPath": snapshot}]}]});
    world.put(&transcript, format!("{}{edit}\n", fs::read_to_string(&transcript).unwrap()), 50).unwrap();
    (world, first, snapshot, later)
}

#[test]
fn snapshots_stay_until_the_last_session_that_names_them_goes() {
    let (world, first, snapshot, later) = sharing_a_folder();
    assert_eq!(world.apply(DELETE).gone(), [&first]);
    assert!(snapshot.exists() && !world.path.join(".wave/tasks").join(first).exists());
    assert_eq!(world.later(50).apply(DELETE).gone(), [later]);
    assert!(!snapshot.exists());
}

#[test]
fn snapshots_stay_while_the_folder_of_transcripts_may_be_unmounted() {
    let (world, _, snapshot, _) = sharing_a_folder();
    world.apply(DELETE);
    let projects = world.path.join(".wave/projects");
    fs::remove_dir_all(&projects).and(fs::create_dir(&projects)).unwrap();
    world.apply(DELETE);
    assert!(snapshot.exists());
    fs::remove_dir(projects).unwrap();
    world.apply(DELETE);
    assert!(!snapshot.exists());
}

#[test]
fn a_session_comes_back_from_the_trash_with_its_snapshots_whoever_left_first() {
    for order in [[0, 1], [1, 0]] {
        let (world, first, snapshot, later) = sharing_a_folder();
        let steps = [(&first, "delete"), (&later, "trash")];
        for (id, action) in order.map(|step| steps[step]) {
            world.apply(&format!(r#"rule "one" {{ match {{ id "{id}" }}; {action} after="30d" }}"#));
        }
        assert!(!world.restore(&later).unwrap().failed() && snapshot.exists(), "{order:?}");
    }
}

#[test]
fn a_bundle_keeps_its_snapshots_although_another_transcript_could_not_be_read() {
    let (world, first, snapshot, later) = sharing_a_folder();
    let apply = |id, action| world.apply(&format!(r#"rule "one" {{ match {{ id "{id}" }}; {action} after="30d" }}"#));
    let link = world.path.join(".wave/projects/elsewhere");
    let other = "0e8c3f4a-1111-4222-8333-444455556666.jsonl";
    world.put(world.outside("disk").join(other), "{}", 1).unwrap();
    world.link(world.outside("disk"), &link, 1.0);
    assert_eq!(apply(&later, "trash").gone(), [&later]);
    fs::remove_file(link).unwrap();
    assert_eq!((apply(&first, "delete").gone(), snapshot.exists()), (vec![&*first], true));
}

#[test]
fn a_bundle_keeps_all_snapshots_if_its_own_transcript_could_not_be_read() {
    let (world, first, snapshot, later) = sharing_a_folder();
    let apply = |id, action| world.apply(&format!(r#"rule "one" {{ match {{ id "{id}" }}; {action} after="30d" }}"#));
    let transcript = world.paths().into_iter().find(|path| path.ends_with(format!("{later}.jsonl"))).unwrap();
    world.put(&transcript, format!("\0\0\0\n{}", fs::read_to_string(&transcript).unwrap()), 50).unwrap();
    assert_eq!(apply(&later, "trash").gone(), [&later]);
    assert_eq!((apply(&first, "delete").gone(), snapshot.exists()), (vec![&*first], true));
}

#[test]
fn snapshots_stay_for_the_backup_of_a_session_that_names_them() {
    for is_emptied in [true, false] {
        let (world, first, snapshot, later) = sharing_a_folder();
        let world = world.with_stores(r#"store "wave" backup=#true"#);
        world.apply(KEEP);
        let transcript = world.paths().into_iter().find(|path| path.ends_with(format!("{later}.jsonl"))).unwrap();
        if is_emptied {
            world.put(transcript, "", 50).map(drop).unwrap()
        } else {
            fs::remove_file(transcript).unwrap()
        }
        assert_eq!((world.apply(DELETE).gone(), snapshot.exists()), (vec![&*first], true));
    }
}

#[test]
fn the_settings_in_the_working_directory_do_not_shorten_another_users_window() {
    let (world, mut wave) = store();
    wave.add(Spec::new("old").days(100)).unwrap();
    let operator = world.outside("operator");
    let elsewhere = world.with_var("HOME", &operator).working_in("../operator");
    let elsewhere = elsewhere.with_stores(&format!(r#"store "wave" path={:?}"#, world.path.join(".wave")));
    for (theirs, ours, due) in [(3650, 30, 0), (0, 30, 0), (30, 3650, 0), (30, 60, 1)] {
        world.put(".wave/settings.json", json!({"cleanupPeriodDays": theirs}).to_string(), 1).unwrap();
        world.put(operator.join(".wave/settings.json"), json!({"cleanupPeriodDays": ours}).to_string(), 1).unwrap();
        assert_eq!(elsewhere.plan(r#"rule "own" { delete after="native" }"#).gone().len(), due, "{theirs} {ours}");
    }
}
