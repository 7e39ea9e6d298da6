//! Bytes that belong to no session: what goes by age, and what keeps it.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use retain_engine::job::{Approval, Task};
use retain_synth::Spec;

use super::backups::{agent_deletes, backups};
use crate::support::chats::chats;
use crate::support::{Check, DELETE, KEEP, Kind, World, only, skip};

fn sweeping(world: &World, kind: &str) -> World {
    world.with_stores(&format!(r#"store "{kind}" sweep="14d""#))
}

#[test]
fn old_debris_goes_only_with_sweep_and_a_hold_keeps_its_own() {
    let (world, mut sample) = Kind::ClaudeCode.empty();
    let [held, other] = ["held", "other"].map(|name| sample.add(Spec::new(name).days(30)));
    let log = |id: &str, days| world.put(sample.data.join(format!("debug/{id}.txt")), "log", days).unwrap();
    let logs = [log(&held, 30), log(&other, 30), log("gone", 30), log("young", 2)];
    let there = || logs.each_ref().map(|log| log.exists());
    let hold = format!(r#"hold "h" reason="Audit" {{ match {{ id "{held}" }} }}; {KEEP}"#);

    world.apply(&hold);
    assert_eq!(there(), [true; 4]);
    let world = sweeping(&world, "claude-code");
    let planned = world.plan(&hold);
    assert_eq!(world.apply(&hold).files, planned.files);
    assert_eq!(there(), [true, false, false, true]);
}

#[test]
fn a_hold_on_the_whole_store_keeps_its_logs() {
    let (world, sample, _) = Kind::OpenCode.filled();
    let log = world.put(sample.data.join("log/old.log"), "log", 100).unwrap();
    sweeping(&world, "opencode")
        .apply(&format!(r#"hold "all" reason="Audit" {{ match {{ kind "opencode" }} }}; {KEEP}"#));
    assert!(log.exists());
}

#[test]
fn a_hold_on_a_stores_former_name_keeps_its_logs() {
    let (world, sample, _) = Kind::OpenCode.filled();
    let log = world.put(sample.data.join("log/old.log"), "log", 100).unwrap();
    let policy = format!(r#"hold "all" reason="Audit" {{ match {{ store "laptop" }} }}; {KEEP}"#);
    world.with_stores(r#"store "laptop" kind="opencode""#).apply(&policy);
    world.with_stores(r#"store "opencode" sweep="14d"; store "laptop" kind="zuno""#).apply(&policy);
    assert!(log.exists());
}

#[test]
fn named_output_and_debris_that_has_changed_stay() {
    let (world, mut sample) = Kind::OpenCode.empty();
    let put = |name: &str| world.put(sample.data.join(name), "text", 100).unwrap();
    let files = ["tool-output/tool_named", "tool-output/tool_unnamed", "log/reopened.log"].map(put);
    sample.add(Spec::new("reader").text(format!("The rest is in {}", files[0].display())));
    let world = sweeping(&world, "opencode");

    let job = world.job(KEEP);
    let run = job.begin(&Task::Apply, "test", &world.host).unwrap();
    fs::write(&files[2], "more text").unwrap();
    assert!(only(run.execute(Approval::default()).unwrap()).warning("deferred").is_some());
    assert_eq!(files.map(|file| file.exists()), [true, false, true]);
}

#[test]
fn each_cron_job_keeps_its_newest_output_and_checkpoints_are_named() {
    let (world, sample, _) = Kind::Hermes.filled();
    let outputs = [("a/1.md", 90), ("a/2.md", 80), ("b/1.md", 90)]
        .map(|(name, days)| world.put(sample.data.join("cron/output").join(name), "text", days).unwrap());
    world.put(sample.data.join("checkpoints/store/pack"), vec![0; 6 << 20], 90).unwrap();

    let report = sweeping(&world, "hermes").apply(KEEP);
    assert_eq!(outputs.map(|file| file.exists()), [false, true, true]);
    assert!(report.warning("large-leftover").unwrap().contains("hermes checkpoints prune"));
}

#[test]
fn in_the_temporary_folder_only_the_owners_files_of_known_sessions_go() {
    let (world, mut sample) = Kind::ClaudeCode.empty();
    let [old, kept] = [("old", 200), ("kept", 30)].map(|(name, days)| sample.add(Spec::new(name).days(days)));
    let temp = world.outside("tmp");
    let project = temp.join(format!("claude-{}/-shop", temp.metadata().unwrap().uid()));
    let put = |id: &str, name: &str, days| world.put(project.join(id).join("tasks").join(name), "text", days).unwrap();
    let files = [put(&old, "a.output", 2), put(&kept, "a.output", 30), put("unknown", "a.output", 30)];
    let foreign = put(&kept, "foreign.output", 30);
    let is_foreign = std::os::unix::fs::chown(&foreign, Some(4321), None).is_ok();
    let linked = world.put(world.outside("elsewhere").join("tasks/a.output"), "text", 30).unwrap();
    fs::create_dir(project.with_file_name("-other")).unwrap();
    symlink(world.outside("elsewhere"), project.with_file_name("-other").join(&kept)).unwrap();

    sweeping(&world, "claude-code").with_var("TMPDIR", &temp).apply(DELETE);
    assert_eq!(files.map(|file| file.exists()), [false, false, true]);
    assert!(linked.exists());
    if is_foreign { assert!(foreign.exists()) } else { skip("only root can make another user's file") }
}

#[test]
fn output_that_does_not_say_whose_it_is_stays_while_any_session_is_held() {
    for (kind, name) in [(Kind::Hermes, ".hermes/cron/output/job/old.md"), (Kind::Pi, "tmp/pi-bash-1.log")] {
        let (world, _sample, [first, ..]) = kind.filled();
        let world = sweeping(&world, kind.name()).with_var("TMPDIR", world.path.join("tmp"));
        world.put(".hermes/cron/output/job/new.md", "newest", 1).unwrap();
        let output = world.put(name, "output", 100).unwrap();
        let plan = |id| world.plan(&format!(r#"hold "h" reason="Audit" {{ match {{ id "{id}" }} }}; {KEEP}"#));
        assert_eq!((plan("none").paths(), plan(&first).paths()), (vec![&*output], vec![]));
        world.with_stores(&format!("store {:?}", kind.name())).apply(crate::support::TRASH);
        assert_eq!((plan("none").paths(), plan(&first).paths()), (vec![&*output], vec![]));
    }
}

#[test]
fn a_second_store_leaves_the_usual_ones_output_in_the_temporary_folder() {
    let (world, ..) = Kind::Pi.filled();
    let output = world.put("tmp/pi-bash-1.log", "output", 100).unwrap();
    let other = world.with_stores(&format!(r#"store "pi" path={:?} sweep="14d""#, world.outside("other")));
    other.with_var("TMPDIR", world.path.join("tmp")).apply(KEEP);
    assert!(output.exists());
}

#[test]
fn task_output_goes_with_an_erased_bundle_and_not_with_a_copy_of_its_session() {
    let (world, sample, [_, second, _]) = Kind::ClaudeCode.filled();
    let world = world.with_var("TMPDIR", world.path.join("tmp"));
    let uid = world.path.metadata().unwrap().uid();
    let output = world.put(format!("tmp/claude-{uid}/shop/{second}/tasks/a.output"), "output", 200).unwrap();
    let (transcript, copy) = (sample.transcript(&second).unwrap(), world.outside("copy"));
    let text = fs::read_to_string(&transcript).unwrap();
    world.put(copy.join(transcript.strip_prefix(&sample.data).unwrap()), text, 200).unwrap();
    assert_eq!(world.with_stores(&format!(r#"store "claude-code" path={copy:?}"#)).apply(DELETE).gone(), [&second]);
    world.apply(crate::support::TRASH);
    assert!(output.exists());
    world.apply(r#"rule "old" { delete after="90d" erase=#true }"#);
    assert!(!output.exists());
}

#[test]
fn output_stays_for_a_trashed_session_that_is_held_through_a_symlink() {
    let (world, ..) = Kind::Hermes.filled();
    world.apply(crate::support::TRASH);
    let moved = world.outside("disk").join("billing");
    fs::create_dir_all(world.project("billing")).and_then(|()| fs::rename(world.project("billing"), &moved)).unwrap();
    symlink(&moved, world.project("billing")).unwrap();
    let [_, output] = [("new", 1), ("old", 100)]
        .map(|(name, days)| world.put(format!(".hermes/cron/output/job/{name}.md"), name, days).unwrap());
    sweeping(&world, "hermes")
        .apply(&format!(r#"hold "h" reason="Audit" {{ match {{ project {moved:?} }} }}; {KEEP}"#));
    assert!(output.exists());
}

#[test]
fn output_stays_while_the_backup_of_a_held_session_is_damaged() {
    let (world, mut sample) = Kind::Hermes.empty();
    sample.add(Spec::new("job").source("cron").days(200));
    let hold = format!(r#"hold "h" reason="Audit" {{ match {{ source "cron" }} }}; {KEEP}"#);
    world.apply(&hold);
    agent_deletes(&world, DELETE);
    fs::write(&backups(&world)[0], "garbage").unwrap();
    world.put(".hermes/cron/output/job/new.md", "newest", 1).unwrap();
    world.put(".hermes/cron/output/job/old.md", "output", 100).unwrap();
    assert_eq!(sweeping(&world, "hermes").plan(&hold).files, []);
}

#[test]
fn a_log_follows_a_deleted_session_only_if_it_can_be_no_survivors() {
    let world = chats("INSERT INTO chats (id, at) VALUES ('old-cart', '2026-12-30')", "");
    let world = world.with_stores(&world.stores.replace("database ", r#"debris "logs/{id}-*.log"; database "#));
    let logs = ["old-1", "old-cart-1"].map(|name| world.put(format!("app/logs/{name}.log"), "log", 2).unwrap());
    world.apply(DELETE);
    assert_eq!(logs.map(|log| log.exists()), [false, true]);
}

#[test]
fn no_log_goes_while_it_may_be_a_transcript_whose_id_cannot_be_read() {
    let world = World::new(
        r#"store "app" path="app" sweep="14d"
           layout "app" { transcripts "logs/session-*.log"; facts { id "id" }; debris "logs/*.log" }"#,
    );
    let [log, transcript] =
        ["app", "session-1"].map(|name| world.put(format!("app/logs/{name}.log"), "{", 100).unwrap());
    assert_eq!(world.plan(KEEP).files, []);
    fs::remove_file(transcript).unwrap();
    assert_eq!(world.plan(KEEP).paths(), [log]);
}
