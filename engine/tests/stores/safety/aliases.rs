//! A hold covers what it names under that thing's other names too: a project's, a remote's, and a store's.

use std::fs;
use std::os::unix::fs::symlink;

use retain_engine::Selection;
use retain_engine::job::{KeepRequest, Task};
use retain_engine::policy::Action;
use retain_synth::Database;

use super::identity::prune;
use super::schemas::{chats, execute, with_lines};
use super::spoiling::checkout;
use crate::support::{Check, DELETE, KEEP, Kind, TRASH, World};

fn hold(line: &str) -> String {
    format!(r#"hold "case" reason="Audit" {{ match {{ {line} }} }};"#)
}

fn keep(world: &World, id: &str) {
    world.perform(&Task::Keep(KeepRequest { ids: [id.to_owned()].into(), ..KeepRequest::default() }));
}

#[test]
fn a_wildcard_in_a_hold_leads_through_a_symlink_and_outlasts_it() {
    for glob in ["~/clients/bill*", "~/clients/{billing,other}", "~/*/billing"] {
        let (world, _sample, [_, second, _]) = Kind::Zuno.filled();
        let link = world.path.join("clients/billing");
        fs::create_dir(link.with_file_name("")).and_then(|()| symlink(world.project("billing"), &link)).unwrap();
        let policy = format!("{} {DELETE}", hold(&format!("project {glob:?}")));
        assert_eq!(world.apply(&policy).gone(), [second], "{glob}");
        fs::remove_file(link).unwrap();
        assert_eq!(world.apply(&policy).gone(), [""; 0], "{glob}");
    }
}

#[test]
fn a_wildcard_in_a_rule_does_not() {
    let (world, ..) = Kind::Zuno.filled();
    symlink(world.project("billing"), world.path.join("scratch-1")).unwrap();
    assert_eq!(world.plan(r#"rule "scratch" { match { project "~/scratch-*" }; delete after="1d" }"#).gone(), [""; 0]);
}

#[test]
fn a_hold_on_where_a_project_has_moved_covers_its_sessions_in_the_store_and_the_trash() {
    let (world, _sample, [_, second, _]) = Kind::Zuno.filled();
    let moved = world.outside("disk").join("billing");
    fs::rename(world.project("billing"), &moved).and_then(|()| symlink(&moved, world.project("billing"))).unwrap();
    let hold = hold(&format!("project {moved:?}"));
    assert_eq!(world.plan(&format!("{hold} {DELETE}")).gone(), [&second]);
    world.apply(TRASH);
    world.later(40).apply(&format!("{hold} {KEEP}"));
    assert!(matches!(&world.trash()[..], [bundle] if *bundle.sessions[0] != second));
}

#[test]
fn a_hold_on_a_remote_covers_its_other_spellings() {
    let (world, _sample, [_, second, _]) = Kind::Zuno.filled();
    ["billing", "shop"].iter().for_each(|project| checkout(&world, project));
    let policy = format!("{} {DELETE}", hold(r#"repo "git@git.example:billing""#));
    assert_eq!(world.plan(&policy).gone(), [second]);

    fs::write(world.project("shop/.git/config"), "[include]\npath = gone\n").unwrap();
    assert_eq!(world.plan(&policy).gone(), [""; 0]);
}

#[test]
fn a_keep_follows_a_symlink_to_the_transcripts_of_another_home() {
    let (world, sample, [_, second, _]) = Kind::Codex.filled();
    let other = world.path.join("second-home");
    fs::create_dir(&other).and_then(|()| fs::copy(sample.db(), other.join("state_5.sqlite"))).unwrap();
    symlink(sample.data.join("sessions"), other.join("sessions")).unwrap();
    let other = world.with_stores(&format!(r#"store "codex" path={other:?}"#));
    other.apply(KEEP);
    assert!(!sample.data.join("sessions/.retain").exists());

    let report = other.perform(&Task::Keep(KeepRequest { ids: [second.clone()].into(), ..KeepRequest::default() }));
    assert!(report.warning("backup-skipped").unwrap().contains("symlink"));
    assert_eq!(world.apply(DELETE).gone().len(), 2);
    assert!(sample.has(&second));
}

#[test]
fn a_keep_binds_a_layout_that_reads_other_ids_from_the_same_names() {
    let (world, sample, [first, ..]) = Kind::Pi.filled();
    keep(&world, &first);
    let layout = r#"layout "logs" { transcripts "sessions/*/{id}.jsonl" }"#;
    let logs = world.with_stores(&format!(r#"store "logs" path={:?}; {layout}"#, sample.data));
    assert_eq!(logs.plan(DELETE).gone(), [""; 0]);
}

#[test]
fn two_lines_that_reach_the_same_sessions_are_both_refused() {
    let (pi, sample, [first, ..]) = Kind::Pi.filled();
    let folder = sample.transcript(&first).unwrap().with_file_name("");
    let chats = chats("", "");
    let twin = r#"store "twin" path="app"
        layout "twin" { database "chats.db" sessions="chats" { fact "updated" "at" unit="iso"; rows "messages" } }"#;
    for (world, line) in [(pi, format!(r#"store "vip" kind="pi" path={folder:?}"#)), (chats, twin.to_owned())] {
        let before = world.tree();
        let report = world.with_stores(&format!("{}; {line}", world.stores)).run(DELETE, &Task::Apply).unwrap();
        let errors: Vec<_> = report.stores.iter().flat_map(|store| &store.error).collect();
        assert!(errors.len() == 2 && errors[0].contains("can have the same sessions"), "{errors:?}");
        world.assert_is(&before);
    }
}

#[test]
fn a_hold_binds_the_database_that_has_the_rest_of_its_sessions() {
    for file in ["texts.db", "sdk/texts.db"] {
        let world = chats("", &format!(r#"}}; database {file:?} {{ rows "texts" column="chat""#));
        let path = world.path.join("app").join(file);
        fs::create_dir_all(path.with_file_name("")).unwrap();
        let mut texts = Database::at(&path);
        texts
            .execute("CREATE TABLE texts (chat PRIMARY KEY, at); INSERT INTO texts VALUES ('old', '2026-01-01')")
            .unwrap();
        texts.close().unwrap();
        let sdk = world.with_stores(&format!(
            r#"store "sdk" path={path:?}
               layout "sdk" {{ database "texts.db" sessions="texts" id="chat" {{ fact "updated" "at" unit="iso" }} }}"#
        ));
        assert_eq!(sdk.plan(DELETE).gone(), ["old"]);
        world.apply(&format!("{} {KEEP}", hold(r#"id "old""#)));
        assert_eq!(prune(&sdk, sdk.job(KEEP), Action::Delete).gone(), [""; 0], "{file}");
    }
}

#[test]
fn a_fact_that_a_bundles_layout_lacked_is_unknown_to_a_later_hold() {
    let world = chats("", "");
    execute(&world, "ALTER TABLE chats ADD owner DEFAULT 'ana'");
    world.apply(TRASH);
    let richer = with_lines(&world, r#"fact "user" "owner""#);
    richer.apply(&format!("{} {KEEP}", hold(r#"user "ana""#)));
    assert_eq!((richer.perform(&Task::Purge(Some(Selection::All))).purges, world.trash().len()), (vec![], 2));
}
