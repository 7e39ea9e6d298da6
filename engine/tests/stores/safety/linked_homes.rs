//! A home whose transcripts lie on another disk, behind a symlink, still speaks for them when that disk is named.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Command;

use retain_engine::job::Task;
use retain_synth::hermes::Schema::V33;
use retain_synth::{Hermes, Spec, Store};
use serde_json::json;

use crate::support::process::Order;
use crate::support::{Check, DELETE, KEEP, Kind, NOW, Sample, World, skip};

/// Moves `folder` of the store to another disk and links to it. Gives a world that names the store on that disk.
fn moved(world: &World, sample: &Sample, folder: &str) -> World {
    let disk = world.outside("disk");
    fs::rename(sample.data.join(folder), disk.join(folder)).unwrap();
    world.link(disk.join(folder), sample.data.join(folder), 1.0);
    world.with_stores(&format!("store {:?} path={disk:?}", sample.kind.name()))
}

#[test]
fn its_processes_and_its_settings_count() {
    let (world, mut sample) = Kind::ClaudeCode.empty();
    let [loaded, idle] = ["loaded", "idle"].map(|name| sample.add(Spec::new(name).days(200)));
    let process = json!({"pid": std::process::id(), "sessionId": loaded});
    world.put(sample.data.join("sessions/1.json"), process.to_string(), 1).unwrap();
    world.put(sample.data.join("settings.json"), r#"{"cleanupPeriodDays": 3650}"#, 1).unwrap();
    let on_disk = moved(&world, &sample, "projects");
    assert_eq!(on_disk.plan(r#"rule "own" { delete after="native" }"#).gone(), [""; 0]);
    assert_eq!(on_disk.apply(DELETE).gone(), [idle]);
}

#[test]
fn its_database_keeps_every_session_also_for_a_later_run_that_lacks_that_home() {
    let (world, sample, _) = Kind::Codex.filled();
    let on_disk = moved(&world, &sample, "sessions");
    let stranger = on_disk.with_var("HOME", world.outside("stranger"));
    assert_ne!(stranger.plan(DELETE).gone(), [""; 0]);
    for world in [on_disk, stranger] {
        let report = world.apply(DELETE);
        assert!(report.gone().is_empty() && report.warning("cannot-remove").unwrap().contains("through a symlink"));
    }
}

#[test]
fn every_session_stays_while_its_disk_is_unmounted() {
    let (world, sample, [first, ..]) = Kind::ClaudeCode.filled();
    let on_disk = moved(&world, &sample, "projects");
    on_disk.apply(KEEP);
    fs::rename(&sample.data, world.outside("away").join("home")).and(fs::create_dir(&sample.data)).unwrap();
    let report = on_disk.plan(DELETE);
    assert!(report.gone().is_empty() && report.warning("cannot-remove").unwrap().contains("mount its disk"));
    fs::remove_dir(&sample.data).and(fs::write(world.path.join(".profile"), "")).unwrap();
    assert!(on_disk.plan(DELETE).gone().contains(&&*first));
}

#[test]
fn every_session_stays_while_the_folder_with_its_links_is_closed() {
    let (world, sample, [first, ..]) = Kind::ClaudeCode.filled();
    let on_disk = moved(&world, &sample, "projects");
    on_disk.apply(KEEP);
    // Root can enter any folder, unless it gives that up.
    let is_root = sample.data.metadata().unwrap().uid() == 0;
    let shell: &[_] =
        if is_root { &["setpriv", "--bounding-set=-dac_override,-dac_read_search", "sh"] } else { &["sh"] };
    for (mode, stays) in [(0o000, true), (0o700, false)] {
        fs::set_permissions(&sample.data, Permissions::from_mode(mode)).unwrap();
        Order::Apply(DELETE.to_owned()).try_after(shell, "true", &on_disk).unwrap();
        fs::set_permissions(&sample.data, Permissions::from_mode(0o700)).unwrap();
        assert_eq!(sample.has(&first), stays);
    }
}

#[test]
fn its_settings_count_on_a_shared_disk_that_shows_root_as_the_owner() {
    let (world, sample, [first, second, _]) = Kind::ClaudeCode.filled();
    world.put(sample.data.join("settings.json"), r#"{"cleanupPeriodDays": 150}"#, 1).unwrap();
    let on_disk = moved(&world, &sample, "projects");
    let run = |program, how, path| Command::new(program).args(["-R", how]).arg(path).output().unwrap().status.success();
    if !(run("chmod", "a+rwX", world.outside("")) && run("chown", "54321", world.path.clone())) {
        return skip("it needs root");
    }
    // That user may be unable to reach the binary otherwise.
    let caps = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"];
    let shell = [&["setpriv", "--reuid=54321"][..], &caps, &["sh"]].concat();
    Order::Apply(r#"rule "own" { delete after="native" }"#.into()).try_after(&shell, "true", &on_disk).unwrap();
    assert_eq!([sample.has(&first), sample.has(&second)], [false, true]);
}

#[test]
fn every_session_stays_while_the_usual_home_is_a_link_to_nowhere() {
    let (world, sample, _) = Kind::ClaudeCode.filled();
    let on_disk = moved(&world, &sample, "projects");
    fs::remove_dir_all(&sample.data).unwrap();
    world.link("/nowhere/claude", &sample.data, 1.0);
    assert!(on_disk.plan(DELETE).warning("cannot-remove").unwrap().contains("leads nowhere"));
}

#[test]
fn an_ordinary_profile_is_not_bound_to_where_its_root_was() {
    let world = World::of("hermes");
    let mut root = Hermes::create(&world.outside("disk"), V33, NOW).unwrap();
    let mut work = root.profile("work").unwrap();
    work.add(Spec::new("old").days(100)).and(work.close()).and(root.close()).unwrap();
    world.with_var("HERMES_HOME", &root.data).run(KEEP, &Task::Apply).unwrap();
    fs::rename(&root.data, world.path.join(".hermes")).unwrap();
    assert_eq!(world.preview(DELETE).stores[1].gone(), ["old"]);
}

#[test]
fn a_hold_that_was_recorded_beside_its_database_holds_all_where_that_is_out_of_sight() {
    let (world, sample, _) = Kind::Codex.filled();
    let stranger = moved(&world, &sample, "sessions").with_var("HOME", world.outside("stranger"));
    let hold = r#"hold "case" reason="Audit" { match { branch "legal" } }"#;
    world.apply(&format!("{hold}; {KEEP}"));
    let report = stranger.apply(&format!("{hold}; {DELETE}"));
    assert!(report.gone().is_empty() && report.warning("hold-unanswerable").unwrap().contains("a database"));
}
