//! A symlink on the way to a project or a database changes nothing about what stays.

use std::fs;
use std::os::unix::fs::symlink;

use retain_synth::Spec;

use crate::support::{Check, DELETE, Kind, TRASH};

#[test]
fn a_hold_follows_a_link_that_leads_nowhere_and_binds_where_it_cannot_follow() {
    let (world, mut sample) = Kind::Wave.empty();
    let [_, other] = ["billing", "shop"].map(|name| sample.add(Spec::new(name).days(200).project(name)));
    symlink(world.project("unmounted/.."), world.path.join("link")).unwrap();
    symlink("loop", world.path.join("loop")).unwrap();
    let plan =
        |path: &str| world.plan(&format!(r#"hold "h" reason="Audit" {{ match {{ project "{path}" }} }}; {DELETE}"#));

    assert_eq!(plan("~/link/billing").gone(), [other]);
    assert_eq!(plan("~/loop/billing").gone(), [""; 0]);
}

#[test]
fn a_link_to_a_database_leads_to_its_data_directory() {
    let (world, mut sample) = Kind::Codex.empty();
    let [pinned, other] = ["pinned", "other"].map(|name| sample.add(Spec::new(name).days(200)));
    world
        .put(sample.data.join(".codex-global-state.json"), format!(r#"{{"pinned-thread-ids":["{pinned}"]}}"#), 1)
        .unwrap();
    let link = world.outside("links").join("state_5.sqlite");
    symlink(sample.db(), &link).unwrap();
    let linked = world.with_stores(&format!(r#"store "codex" path={link:?}"#));

    assert_eq!(linked.plan(DELETE).gone(), [&other]);
    assert_eq!(linked.with_var("HOME", world.outside("admin")).plan(DELETE).gone(), [&other]);

    fs::rename(sample.db(), &link).unwrap();
    let apart = linked.plan(DELETE);
    assert!(apart.gone().is_empty() && apart.warning("cannot-remove").unwrap().contains("rollouts lie outside"));
}

#[test]
fn a_database_has_one_trash_under_every_name() {
    let (world, sample, _) = Kind::Hermes.filled();
    let named = |path: std::path::PathBuf| {
        symlink(sample.db(), &path).unwrap();
        world.with_stores(&format!(r#"store "hermes" path={path:?}"#)).with_var("HOME", world.outside("admin"))
    };
    let names = [named(sample.data.join("current.db")), named(world.outside("links").join("chats.db"))];
    world.apply(TRASH);
    let bundles = world.trash().len();

    assert!(bundles > 0 && names.iter().all(|name| name.trash().len() == bundles));
    names[0].restore_all();
    assert!(world.trash().is_empty());
}

#[test]
fn a_trash_on_a_disk_that_is_away_is_not_made_again_through_a_link() {
    let (world, mut sample, _) = Kind::Wave.filled();
    let (mount, alias) = (world.outside("mount"), world.path.join("alias"));
    symlink(&sample.data, &alias).unwrap();
    let at = |path| world.with_stores(&format!(r#"store "wave" path={path:?} trash={:?}"#, mount.join("trash")));
    at(sample.data.clone()).apply(TRASH);
    fs::remove_dir_all(mount.join("trash")).unwrap();
    let id = sample.add(Spec::new("later").days(200));

    drop(at(alias).run(TRASH, &retain_engine::job::Task::Apply));
    assert!(sample.has(&id) && !mount.join("trash").exists());
}

#[test]
fn a_link_to_a_data_directory_leads_to_the_pins_and_the_home_of_its_user() {
    let (world, sample, _) = Kind::OpenCode.filled();
    world.put(".local/state/opencode/session.json", r#"{"pinned":["ses_second"]}"#, 1).unwrap();
    // The world itself lies in a hidden folder, which would be taken for an agent's.
    let links = tempfile::Builder::new().prefix("links").tempdir().unwrap();
    let link = links.path().join("alias");
    symlink(&sample.data, &link).unwrap();
    let admin =
        world.with_stores(&format!(r#"store "opencode" path={link:?}"#)).with_var("HOME", world.outside("admin"));

    assert_eq!(admin.plan(DELETE).gone(), ["ses_first", "ses_helper"]);
    let hold = r#"hold "h" reason="Audit" { match { project "~/work" } }"#;
    assert_eq!(admin.plan(&format!("{hold}; {DELETE}")).gone(), [""; 0]);
}

#[test]
fn a_database_on_another_disk_keeps_the_trash_that_it_had_there_and_the_holds_of_its_home() {
    let (world, sample, _) = Kind::OpenCode.filled();
    let real = world.outside("disk").join("chats.db");
    fs::rename(sample.db(), &real).unwrap();
    let named = world.with_stores(&format!(r#"store "opencode" path={real:?}"#));
    named.apply(TRASH);
    symlink(&real, sample.db()).unwrap();
    named.restore_all();
    assert!(sample.has("ses_first") && world.trash().is_empty());

    let recorded = r#"{"format":1,"holds":[{"text":"hold \"old\" reason=\"Audit\"","until":null,"home":null}]}"#;
    world.put(sample.data.join(".retain/holds.json"), recorded, 1).unwrap();
    assert!(named.plan(DELETE).warning("hold-dropped").unwrap().contains("`old`"));
}
