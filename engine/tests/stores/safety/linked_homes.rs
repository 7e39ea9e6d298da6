//! A home whose transcripts lie on another disk, behind a symlink, still speaks for them when that disk is named.

use std::fs;

use retain_synth::Spec;
use serde_json::json;

use crate::support::{Check, DELETE, KEEP, Kind, Sample, World};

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
fn a_hold_that_was_recorded_beside_its_database_holds_all_where_that_is_out_of_sight() {
    let (world, sample, _) = Kind::Codex.filled();
    let stranger = moved(&world, &sample, "sessions").with_var("HOME", world.outside("stranger"));
    let hold = r#"hold "case" reason="Audit" { match { branch "legal" } }"#;
    world.apply(&format!("{hold}; {KEEP}"));
    let report = stranger.apply(&format!("{hold}; {DELETE}"));
    assert!(report.gone().is_empty() && report.warning("hold-unanswerable").unwrap().contains("a database"));
}
