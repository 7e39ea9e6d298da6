//! `retain rm`

use retain_synth::Spec;

use crate::world::{World, chosen};

const KEEP: &str = "--keep-derived-experiences";
const CLEANUP: &str = "--cleanup-derived-experiences";

#[test]
fn deletes_a_family_at_any_age() {
    let world = World::new();
    let zuno = world.zuno([Spec::new("a").days(0.1), Spec::new("kid").parent("ses_a"), Spec::new("b")]);
    world.run(&format!("rm ses_a {KEEP}")).exits(3).complains("--yes");
    world.run(&format!("rm ses_a ses_typo {KEEP} --yes")).exits(1).complains("no session `ses_typo`");
    assert_eq!(chosen(&world.json(&format!("rm ses_a {KEEP} --yes")), "delete"), ["ses_a", "ses_kid"]);
    assert_eq!(zuno.ids().unwrap(), ["ses_b"]);
}

#[test]
fn on_zuno_it_must_be_told_about_experiences() {
    let world = World::new();
    let zuno = world.zuno([Spec::new("taught").learning(), Spec::new("plain")]);
    world.run("rm ses_plain --yes").exits(2).complains(KEEP);
    world.run(&format!("rm ses_plain --yes {KEEP} {CLEANUP}")).exits(2);
    world.run(&format!("rm ses_taught --yes {CLEANUP}")).exits(3).complains(KEEP);
    world.run(&format!("rm ses_plain --yes {CLEANUP}")).exits(0);
    assert_eq!(zuno.ids().unwrap(), ["ses_taught"]);
    world.run(&format!("rm ses_taught --yes {KEEP}")).exits(0).snapshot("rm");
    assert_eq!(retain_synth::inspect::count(&zuno.db, "experience_record").unwrap(), 1);
}

#[test]
fn a_protection_refuses_all_and_names_the_flag_that_lifts_it() {
    let world = World::new();
    world.hermes([Spec::new("pinned").pinned(), Spec::new("open").open(), Spec::new("recent").days(0.01)]);
    let mut zuno = world.zuno([Spec::new("memory-source").learning(), Spec::new("plain")]);
    zuno.memory("Run the tests first.", &["ses_memory-source"]).unwrap();
    zuno.sql.close().unwrap();
    for id in ["pinned", "open", "recent", "ses_memory-source"] {
        let before = world.tree();
        let flag = format!("--include-{}", id.trim_start_matches("ses_"));
        world.run(&format!("rm ses_plain {id} {KEEP} --yes")).exits(3).complains(&flag);
        assert_eq!(world.tree(), before);
        assert_eq!(chosen(&world.json(&format!("rm {id} {KEEP} {flag} --yes")), "delete"), [id]);
    }
}

#[test]
fn a_shared_session_needs_both_flags() {
    let world = World::new();
    world.zuno([Spec::new("public").shared()]);
    world.run(&format!("rm ses_public {KEEP} --yes --force")).exits(3).complains("--include-shared");
    world.run(&format!("rm ses_public {KEEP} --yes --include-shared")).exits(3).complains("unshare failed");
    world.run(&format!("rm ses_public {KEEP} --yes --include-shared --force")).exits(0).prints("1 deleted");
}

#[test]
fn can_trash_or_erase() {
    let world = World::new();
    let hermes = world.hermes([Spec::new("mistake"), Spec::new("secret").text("the password is zqxjkvbwpfhg")]);
    let before = world.tree();
    world.run("rm mistake --trash --erase").exits(2);
    world.run("rm mistake --trash --yes").exits(0).prints("retain restore --run");
    world.run("restore mistake --yes").exits(0);
    assert_eq!(world.tree(), before);
    let has_secret = || String::from_utf8_lossy(&std::fs::read(&hermes.db).unwrap()).contains("jkvbwpfhg");
    assert!(has_secret());
    world.run("rm secret --erase --yes").exits(0);
    assert!(!has_secret());
}

#[test]
fn an_id_that_two_stores_have_for_different_sessions_needs_a_choice() {
    let world = World::new();
    let zuno = world.zuno([Spec::new("a").days(10)]);
    world.hermes([Spec::new("ses_a").days(20)]);
    world.run(&format!("rm ses_a {KEEP} --yes")).exits(1).complains("two different sessions");
    world.run("rm ses_a --store hermes --yes").exits(0);
    assert_eq!(zuno.ids().unwrap(), ["ses_a"]);
}

#[test]
fn an_id_that_two_stores_keep_or_have_in_the_trash_needs_a_choice() {
    let world = World::new();
    let (zuno, hermes) = (world.zuno([Spec::new("a").days(10)]), world.hermes([Spec::new("ses_a").days(20)]));
    let is_refused = |command| world.run(&format!("{command} ses_a --yes")).exits(1).complains("two different");
    world.run("keep ses_a").exits(0);
    is_refused("keep --remove");
    world.run("keep --remove ses_ --store zuno --yes").exits(1).complains("needs the whole id");
    for kind in ["zuno", "hermes"] {
        world.run(&format!("keep --remove ses_a --store {kind} --yes")).exits(0);
        world.policy(kind, r#"trash after="1d""#);
        world.run("apply policy.kdl --yes").exits(0);
        is_refused("rm --erase");
    }
    is_refused("trash purge");
    world.run("restore ses_a --yes").exits(0);
    assert_eq!([zuno.ids().unwrap(), hermes.ids().unwrap()], [["ses_a"], ["ses_a"]]);
}

#[test]
fn an_empty_path_is_not_the_working_directory() {
    World::new().run("rm a --store hermes= --yes").exits(1).complains("has no path");
}
