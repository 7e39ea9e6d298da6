//! A session that has lost a part of itself is judged by all that it had.

use std::fs;

use retain_synth::Spec;
use serde_json::json;

use super::backups::{backing_up, backups};
use crate::support::{Check, DELETE, KEEP, Kind, TRASH};
use retain_engine::session::Fact;

#[test]
fn a_transcript_that_is_cut_anywhere_keeps_the_hold_of_its_backup() {
    let policy = format!(r#"hold "case" reason="Audit" {{ match {{ tags "legal" }} }}; {DELETE}"#);
    for rest in ["", r#"{"type": "us"#] {
        let (world, sample, [_, second, _]) = Kind::ClaudeCode.filled();
        let transcript = sample.transcript(&second).unwrap();
        let start = fs::read_to_string(&transcript).unwrap();
        world.put(&transcript, format!("{start}{}\n", json!({"type": "tag", "tag": "legal"})), 100).unwrap();
        world.apply(&policy);
        world.put(&transcript, start + rest, 100).unwrap();
        assert_eq!((world.later(1).apply(&policy).gone(), sample.has(&second)), (vec![], true));
        world.put(&transcript, fs::read_to_string(&transcript).unwrap() + "\n{}".repeat(100).as_str(), 100).unwrap();
        assert_eq!(world.later(2).apply(&policy).gone(), [""; 0]);
    }
}

#[test]
fn zeros_at_the_end_of_a_transcript_may_have_been_a_pin() {
    let (world, sample, [_, second, _]) = Kind::ClaudeCode.filled();
    let transcript = sample.transcript(&second).unwrap();
    world.put(&transcript, [fs::read(&transcript).unwrap(), vec![0; 500]].concat(), 100).unwrap();
    assert!(!world.plan(DELETE).gone().contains(&&*second));
}

#[test]
fn a_session_that_has_lost_its_newer_transcript_is_as_old_as_its_backup() {
    let (world, sample, [_, second, _]) = backing_up(Kind::ClaudeCode);
    let stale = fs::read(sample.transcript(&second).unwrap()).unwrap();
    let newer = world.put(sample.data.join(format!("projects/worktree/{second}.jsonl")), stale, 5).unwrap();
    world.apply(KEEP);
    fs::remove_file(newer).unwrap();
    assert!(!world.plan(DELETE).gone().contains(&&*second));
    assert!(world.later(90).plan(DELETE).gone().contains(&&*second));
}

#[test]
fn an_emptied_transcript_does_not_take_the_place_of_the_last_session() {
    for kind in [Kind::ClaudeCode, Kind::Codex] {
        let (world, mut sample) = kind.empty();
        let [_, emptied, middle] = [100, 200, 150].map(|days| sample.add(Spec::new(days.to_string()).days(days)));
        world.put(sample.transcript(&emptied).unwrap(), "", 2).unwrap();
        assert_eq!(world.plan(r#"rule "old" { keep last=1 per="store"; delete after="90d" }"#).gone(), [middle]);
    }
}

#[test]
fn a_damaged_backup_outlasts_the_trashing_of_its_emptied_session() {
    let (world, mut sample) = Kind::Wave.empty();
    let world = world.with_stores(r#"store "wave" backup=#true"#);
    let id = sample.add(Spec::new("old").days(200));
    world.apply(KEEP);
    let backup = backups(&world).remove(0);
    let mut bytes = fs::read(&backup).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(&backup, bytes).unwrap();
    world.put(sample.transcript(&id).unwrap(), "", 200).unwrap();
    assert_eq!((world.apply(TRASH).gone(), backup.exists()), (vec![&*id], true));
}

#[test]
fn a_transcript_that_makes_no_sense_is_backed_up_as_it_is() {
    let (world, sample, [_, second, _]) = backing_up(Kind::ClaudeCode);
    world.put(sample.transcript(&second).unwrap(), "noise", 100).unwrap();
    let report = world.apply(KEEP);
    assert_eq!((report.totals.backed_up, report.error), (report.totals.kept, None));
}

#[test]
fn a_damaged_backup_beside_an_earlier_one_stops_no_store() {
    let (world, sample, [_, second, _]) = backing_up(Kind::Wave);
    world.later(-1).apply(KEEP);
    let earlier = backups(&world);
    let transcript = sample.transcript(&second).unwrap();
    let lines = fs::read_to_string(&transcript).unwrap();
    world.put(&transcript, format!("{}\n", lines.lines().next().unwrap()), 100).unwrap();
    world.apply(KEEP);
    fs::write(backups(&world).into_iter().find(|backup| !earlier.contains(backup)).unwrap(), "noise").unwrap();
    let report = world.later(1).apply(KEEP);
    assert_eq!((report.error, report.totals.backed_up), (None, 1));
}

#[test]
fn a_folder_that_has_shrunk_has_not_lost_its_conversation() {
    let (world, sample, [_, second, _]) = backing_up(Kind::CopilotCli);
    let folder = sample.data.join("session-state").join(&second);
    let pins = fs::read_to_string(folder.join("workspace.yaml")).unwrap();
    let pinned =
        pins.lines().filter(|line| !line.starts_with("user_named")).chain(["user_named: true", "notes: longer\n"]);
    world.put(folder.join("workspace.yaml"), Vec::from_iter(pinned).join("\n"), 100).unwrap();
    assert!(!world.plan(DELETE).gone().contains(&&*second));
    world.apply(KEEP);
    world.put(folder.join("workspace.yaml"), pins, 100).unwrap();
    assert!(world.later(100).plan(DELETE).gone().contains(&&*second));
}

#[test]
fn a_title_from_a_row_does_not_stand_for_one_that_cannot_be_read() {
    let (world, sample, [_, second, _]) = Kind::CopilotCli.filled();
    fs::remove_file(sample.data.join(format!("session-state/{second}/workspace.yaml"))).unwrap();
    assert_eq!(world.facts(&second).title, Fact::Unknown);
}

#[test]
fn a_namesake_that_has_lost_its_header_may_be_of_another_project() {
    let (world, sample, [_, second, _]) = Kind::Pi.filled();
    let transcript = sample.transcript(&second).unwrap();
    let lines = fs::read_to_string(&transcript).unwrap();
    let namesake = sample.data.join("sessions/--other--").join(transcript.file_name().unwrap());
    world.put(namesake, lines.split_once('\n').unwrap().1, 100).unwrap();
    assert!(!world.plan(DELETE).gone().contains(&&*second));
}

#[test]
fn a_line_of_zeros_may_have_named_a_held_project() {
    let policy = format!(r#"hold "case" reason="Audit" {{ match {{ project "/srv/audit" }} }}; {DELETE}"#);
    let (world, sample, [_, second, _]) = Kind::QwenCode.filled();
    assert!(world.plan(&policy).gone().contains(&&*second));
    let transcript = sample.transcript(&second).unwrap();
    let lines = fs::read_to_string(&transcript).unwrap();
    world.put(&transcript, lines.replacen('\n', "\n\0\0\0\n", 1), 100).unwrap();
    assert!(!world.plan(&policy).gone().contains(&&*second));
}

#[test]
fn a_side_file_that_has_gone_says_nothing_about_the_transcript() {
    let (world, sample, [_, second, _]) = backing_up(Kind::ClaudeCode);
    let task = world.put(sample.data.join(format!("tasks/{second}/1.json")), "{}", 100).unwrap();
    world.later(-1).apply(KEEP);
    fs::remove_file(task).unwrap();
    let transcript = sample.transcript(&second).unwrap();
    let lines = fs::read_to_string(&transcript).unwrap();
    world.put(&transcript, format!("{lines}{}\n", json!({"type": "custom-title", "customTitle": "new"})), 100).unwrap();
    world.apply(KEEP);
    assert_eq!(world.plan(r#"rule "new" { match { title "new" }; delete after="90d" }"#).gone(), [second]);
}

#[test]
fn rows_that_have_gone_back_in_time_keep_the_age_of_their_backup() {
    let (world, sample, [_, second, _]) = backing_up(Kind::Hermes);
    let earlier = fs::read(sample.db()).unwrap();
    sample.execute(&sample.touch_sql(&second).unwrap());
    world.later(1).apply(KEEP);
    fs::write(sample.db(), earlier).unwrap();
    assert!(!world.later(2).apply(DELETE).gone().contains(&&*second));
    // An undo looks the same.
    assert_ne!(world.facts(&second).messages, Fact::Unknown);
    backups(&world).iter().for_each(|backup| fs::write(backup, "garbage").unwrap());
    assert!(!world.later(2).apply(DELETE).gone().contains(&&*second));
    backups(&world).iter().for_each(|backup| fs::remove_file(backup).unwrap());
    assert!(world.later(2).apply(DELETE).gone().contains(&&*second));
}

#[test]
fn a_backup_whose_start_is_damaged_outlasts_its_trashing() {
    let (world, ..) = backing_up(Kind::Hermes);
    world.apply(KEEP);
    let damaged = backups(&world);
    damaged.iter().for_each(|backup| fs::write(backup, "garbage").unwrap());
    assert_eq!(world.with_stores(r#"store "hermes""#).apply(TRASH).totals.trashed, 3);
    assert_eq!(backups(&world), damaged);
}

#[test]
fn a_pin_that_a_row_has_lost_with_its_last_write_counts_beside_a_transcript_too() {
    let (world, sample, [_, id, _]) = backing_up(Kind::Codex);
    let set = |pin, days| {
        format!("UPDATE threads SET is_pinned = {pin}, updated_at_ms = {} WHERE id = '{id}'", world.millis(days))
    };
    sample.execute(&set(1, 95.0));
    world.apply(KEEP);
    sample.execute(&set(0, 100.0));
    assert!(!world.plan(DELETE).gone().contains(&&*id));
}

#[test]
fn a_hold_outlasts_damage_to_the_events_in_a_sessions_folder() {
    let policy = format!(r#"hold "case" reason="Audit" {{ match {{ project "/audit" }} }}; {DELETE}"#);
    let line = json!({"type": "session.resume", "data": {"context": {"cwd": "/audit"}}}).to_string();
    for has_backup in [false, true] {
        let (world, sample, [_, id, _]) = Kind::CopilotCli.filled();
        let events = sample.data.join("session-state").join(&id).join("events.jsonl");
        let start = fs::read_to_string(&events).unwrap();
        if has_backup {
            let later = json!({"type": "user.message", "timestamp": "2026-10-01T00:00:00Z"});
            world.put(&events, format!("{start}{line}\n{later}\n"), 100).unwrap();
            world.apply(&policy);
        }
        let rest = if has_backup { "" } else { line.split_once("dit").unwrap().0 };
        world.put(&events, format!("{start}{rest}\n"), 100).unwrap();
        assert!(!world.plan(&policy).gone().contains(&&*id), "{has_backup}");
    }
}
