//! A restore on another machine, or under another home.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use retain_engine::Selection;
use retain_engine::host::Step;
use retain_engine::job::{PathMap, RestoreSource, Task};
use retain_synth::{Spec, inspect};

use crate::support::{KEEP, Kind, Sample, TRASH, Watcher, World, failure, for_each_kind};

fn from(old: &World, maps: &[(PathBuf, PathBuf)]) -> Task {
    let maps = maps.iter().cloned().map(|(old, new)| PathMap { old, new }).collect();
    Task::RestoreFrom(Selection::All, RestoreSource { from: Some(old.path.clone()), maps })
}

/// A home whose trash has one session of `project`, and its id.
fn trashed(kind: Kind, project: &str) -> (World, Sample, String) {
    let (world, mut sample) = kind.empty();
    let id = sample.add(Spec::new("old").days(200).project(project));
    world.apply(TRASH);
    (world, sample, id)
}

fn rows(sample: &Sample, sql: &str) -> Vec<String> {
    inspect::column(&sample.db(), sql).unwrap()
}

/// The name of the folder that has a session's transcript.
fn folder_of(world: &World, id: &str) -> String {
    let transcript =
        world.paths().into_iter().find(|path| path.to_string_lossy().ends_with(&format!("{id}.jsonl"))).unwrap();
    transcript.parent().unwrap().file_name().unwrap().to_str().unwrap().to_owned()
}

fn a_new_store_takes_the_bundles_of_another_home(kind: Kind) {
    let (old, _, ids) = kind.filled();
    old.apply(TRASH);
    let (new, sample) = kind.empty();
    assert_eq!(new.perform(&from(&old, &[])).restored.len(), 2);
    assert!(sample.has(&ids[0]) && sample.has(&ids[1]));
    sample.assert_sound();
}
for_each_kind!(a_new_store_takes_the_bundles_of_another_home: databases);

#[test]
fn a_missing_project_comes_back_under_the_new_home() {
    let (old, ..) = trashed(Kind::OpenCode, "billing");
    let (new, sample) = Kind::OpenCode.empty();
    new.perform(&from(&old, &[]));
    let worktrees = rows(&sample, "SELECT worktree FROM project WHERE id IN (SELECT project_id FROM session)");
    assert_eq!(worktrees, [new.project("billing").to_str().unwrap()]);
}

#[test]
fn a_codex_subagents_address_is_no_path() {
    let (old, sample, _) = Kind::Codex.filled();
    sample.execute("UPDATE threads SET agent_path = '/root/worker', cwd = '/root/shop'");
    old.apply(TRASH);
    let (new, sample) = Kind::Codex.empty();
    new.perform(&from(&old, &[("/root".into(), "/home/ana".into())]));
    assert_eq!(rows(&sample, "SELECT DISTINCT agent_path || cwd FROM threads"), ["/root/worker/home/ana/shop"]);
}

#[test]
fn parent_rows_come_back_only_as_far_as_they_are_missing() {
    let (world, sample, ids) = Kind::Hermes.filled();
    sample.execute(
        "CREATE TABLE shelf (name TEXT PRIMARY KEY, above TEXT REFERENCES shelf, note TEXT);
         INSERT INTO shelf VALUES ('top', 'top', 'a'), ('middle', 'top', 'b'), ('low', 'middle', 'c'), ('far', NULL, 'd');
         ALTER TABLE sessions ADD COLUMN shelf TEXT REFERENCES shelf;
         UPDATE sessions SET shelf = 'low'",
    );
    world.apply(TRASH);
    let start = world.image();
    let after = |change: &str| {
        world.go_back_to(&start);
        sample.execute(&format!("UPDATE sessions SET shelf = NULL; {change}"));
        world.restore_all();
        assert!(sample.has(&ids[0]) && world.trash().is_empty());
        rows(&sample, "SELECT name || note FROM shelf ORDER BY name")
    };
    assert_eq!(after("DELETE FROM shelf"), ["lowc", "middleb", "topa"]);
    assert_eq!(after("UPDATE shelf SET above = NULL, note = '!'; DELETE FROM shelf WHERE name <> 'low'"), ["low!"]);
}

fn a_project_folder_is_renamed_for_the_new_home(kind: Kind) {
    let (old, _, id) = trashed(kind, "billing");
    let (new, mut sample) = kind.empty();
    let native = sample.add(Spec::new("native").project("billing"));
    new.perform(&from(&old, &[]));
    assert_eq!(folder_of(&new, &id), folder_of(&new, &native));
}
for_each_kind!(a_project_folder_is_renamed_for_the_new_home: claude_code ClaudeCode, wave Wave, qwen QwenCode, pi Pi);

fn records_name_the_new_project_and_what_was_said_stays(kind: Kind) {
    let (old, mut sample) = kind.empty();
    let id = sample.add(Spec::new("old").days(200).project("billing"));
    let path = sample.transcript(&id).unwrap();
    let (new, _) = kind.empty();
    let [then, now] = [&old, &new].map(|world| serde_json::json!(world.project("billing")).to_string());
    let records = fs::read_to_string(&path).unwrap();
    let last = |cwd| format!("{{\"args\":{{\"cwd\":{then}}}, \"type\":\"session\",\"cwd\":{cwd}}}\n{{\"cwd\":{then}");
    old.put(&path, format!("{records}{}", last(&then)), 200).unwrap();
    old.apply(TRASH);

    new.perform(&from(&old, &[]));
    let restored = new.paths().into_iter().find(|it| it.file_name() == path.file_name()).unwrap();
    let expected = [records.replace(&then, &now), last(&now)].concat();
    assert_eq!(fs::read_to_string(new.path.join(restored)).unwrap(), expected);
}
for_each_kind!(records_name_the_new_project_and_what_was_said_stays: qwen QwenCode, pi Pi);

#[test]
fn a_long_project_folder_is_cut_as_its_agent_cuts_it() {
    let long = format!("/{}", "a".repeat(210));
    let names = [
        (Kind::Wave, format!("{}-f2130df4", "a".repeat(191))),
        (Kind::ClaudeCode, format!("-{}-djaaup", "a".repeat(199))),
    ];
    for (kind, expected) in names {
        let (old, _, id) = trashed(kind, "billing");
        let (new, _) = kind.empty();
        new.perform(&from(&old, &[(old.project("billing"), long.clone().into())]));
        assert_eq!(folder_of(&new, &id), expected);
    }
}

#[test]
fn a_folder_that_was_cut_is_known_whatever_its_hash() {
    let (old, mut sample) = Kind::ClaudeCode.empty();
    let project = "a".repeat(180);
    let id = sample.add(Spec::new("old").days(200).project(&project));
    let folder = sample.transcript(&id).unwrap().parent().unwrap().to_owned();
    let cut = format!("{}-another1hash", &folder_of(&old, &id)[..200]);
    fs::rename(&folder, folder.with_file_name(cut)).unwrap();
    old.apply(TRASH);

    let (new, _) = Kind::ClaudeCode.empty();
    new.perform(&from(&old, &[(old.project(&project), "/srv/shop".into())]));
    assert_eq!(folder_of(&new, &id), "-srv-shop");
}

#[test]
fn the_narrowest_map_comes_before_the_home() {
    let (old, ..) = trashed(Kind::OpenCode, "billing");
    let (new, sample) = Kind::OpenCode.empty();
    new.perform(&from(&old, &[(old.path.join("work"), "/work".into()), (old.project("billing"), "/srv/b".into())]));
    assert_eq!(rows(&sample, "SELECT directory FROM session"), ["/srv/b"]);
}

#[test]
fn recovery_finishes_a_restore_from_elsewhere_with_its_maps() {
    let (old, _, id) = trashed(Kind::ClaudeCode, "billing");
    let (new, _) = Kind::ClaudeCode.empty();
    let failing = new.watched(Watcher::before(Step::RestoreFile, |_| Err(io::Error::other("a fault"))));
    assert!(
        failure(failing.run(KEEP, &from(&old, &[(old.project("billing"), "/srv/shop".into())]))).contains("a fault")
    );

    new.apply(KEEP);
    assert_eq!((folder_of(&new, &id), old.trash().len()), ("-srv-shop".to_owned(), 1));
}

/// Makes a bundle like those of the first release, which do not say where they were written.
fn drop_origin(bundle: &Path) {
    let bytes = zstd::decode_all(&fs::read(bundle).unwrap()[..]).unwrap();
    let mut copy = tar::Builder::new(Vec::new());
    for entry in tar::Archive::new(&bytes[..]).entries().unwrap() {
        let (mut entry, mut content) = (entry.unwrap(), Vec::new());
        let (path, mut header) = (entry.path().unwrap().into_owned(), entry.header().clone());
        entry.read_to_end(&mut content).unwrap();
        if path == Path::new("manifest.json") {
            let mut manifest: serde_json::Value = serde_json::from_slice(&content).unwrap();
            assert!(manifest.as_object_mut().unwrap().remove("origin").is_some());
            content = manifest.to_string().into_bytes();
            header.set_size(content.len() as u64);
        }
        copy.append_data(&mut header, path, &content[..]).unwrap();
    }
    fs::write(bundle, zstd::encode_all(&copy.into_inner().unwrap()[..], 0).unwrap()).unwrap();
}

#[test]
fn a_bundle_without_an_origin_is_repointed() {
    let (old, old_store, _) = trashed(Kind::Codex, "billing");
    drop_origin(old.trash()[0].bundle.as_ref());
    let has_its_rollout = |new: &World, sample: &Sample| {
        let rollout = PathBuf::from(rows(sample, "SELECT rollout_path FROM threads").remove(0));
        rollout.starts_with(&new.path) && rollout.is_file()
    };

    let has_its_project = |new: &World, sample: &Sample| {
        rows(sample, "SELECT cwd FROM threads") == [new.project("billing").to_str().unwrap()]
    };
    let (state, start) = (old_store.data.join(".retain"), old.image());

    let (new, sample) = Kind::Codex.empty();
    new.perform(&from(&old, &[]));
    assert!(has_its_rollout(&new, &sample) && has_its_project(&new, &sample));

    let (new, sample) = Kind::Codex.empty();
    fs::rename(&state, sample.data.join(".retain")).unwrap();
    new.restore_all();
    assert!(has_its_rollout(&new, &sample) && has_its_project(&new, &sample));

    // Without its run's receipt, only the bundle's own files are known.
    old.go_back_to(&start);
    fs::remove_dir_all(state.join("runs")).unwrap();
    let (new, sample) = Kind::Codex.empty();
    new.perform(&from(&old, &[]));
    assert!(has_its_rollout(&new, &sample));
}

#[test]
fn the_beginning_of_an_id_chooses_among_bundles_from_elsewhere() {
    let (old, _, id) = trashed(Kind::Wave, "billing");
    let (new, _) = Kind::Wave.empty();
    let starts = [id[..8].to_owned(), "none".to_owned()];
    assert_eq!(new.job(KEEP).whole_ids_in(&old.path, &starts, &new.host).unwrap(), [&id, "none"]);
}
