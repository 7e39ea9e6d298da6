//! A session that has lost a part of itself is judged by all that it had.

use std::fs;

use retain_synth::Spec;
use serde_json::json;

use super::backups::{backing_up, backups};
use crate::support::{Check, DELETE, KEEP, Kind, TRASH};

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
        assert_eq!((world.apply(&policy).gone(), sample.has(&second)), (vec![], true));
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
    let (world, mut sample) = Kind::ClaudeCode.empty();
    let [_, emptied, middle] = [100, 200, 150].map(|days| sample.add(Spec::new(days.to_string()).days(days)));
    world.put(sample.transcript(&emptied).unwrap(), "", 2).unwrap();
    assert_eq!(world.plan(r#"rule "old" { keep last=1 per="store"; delete after="90d" }"#).gone(), [middle]);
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
