//! Families of which the agent has deleted a part, for which a backup stands in.

use retain_engine::Job;
use retain_engine::job::{KeepRequest, Task};
use retain_engine::one_off::{Remove, RemoveRequest};
use retain_engine::policy::Action;
use retain_synth::{Database, Spec};

use super::backups::backups;
use crate::support::{Check, DELETE, KEEP, Kind, TRASH, World};

const HOLD: &str = r#"hold "case" reason="Audit" { match { title "audit" } }"#;

const DELETE_ROOT: &str =
    "UPDATE sessions SET parent_session_id = NULL; DELETE FROM messages WHERE session_id = 'root';
    DELETE FROM session_model_usage WHERE session_id = 'root'; DELETE FROM sessions WHERE id = 'root'";

fn back_up(world: &World) {
    world.with_stores(r#"store "hermes" backup=#true"#).apply(KEEP);
}

fn execute(world: &World, sql: &str) {
    let mut database = Database::at(&world.path.join(".hermes/state.db"));
    database.execute(sql).and_then(|()| database.close()).unwrap();
}

/// Hermes deletes `root` and clears the parent of its continuation `tip`.
fn without_its_root(protect: impl FnOnce(&World)) -> World {
    let (world, mut sample) = Kind::Hermes.empty();
    sample.add(Spec::new("root").title("audit").days(300));
    sample.add(Spec::new("tip").continues("root").days(200));
    protect(&world);
    sample.execute(DELETE_ROOT);
    world
}

#[test]
fn a_continuation_stays_held_when_the_agent_deletes_its_root() {
    let policy = format!("{HOLD}; {DELETE}");
    let world = without_its_root(|world| drop(world.apply(&policy)));
    for days in 1..4 {
        assert_eq!(world.later(days).apply(&policy).gone(), [""; 0]);
    }
    world.later(4).restore("root").unwrap();
    execute(&world, "UPDATE sessions SET title = 'on' WHERE id = 'tip'");
    world.later(5).apply(&policy);
    assert_eq!(world.later(200).apply(&policy).gone(), [""; 0]);
}

#[test]
fn keeping_a_family_again_drops_no_member() {
    let keep = Task::Keep(KeepRequest { ids: ["root".to_owned()].into(), ..KeepRequest::default() });
    let world = without_its_root(|world| drop(world.perform(&keep)));
    world.perform(&keep);
    backups(&world).iter().for_each(|backup| std::fs::remove_file(backup).unwrap());
    assert_eq!(world.plan(DELETE).gone(), [""; 0]);
}

#[test]
fn a_pin_on_a_continuation_keeps_the_backup_of_its_deleted_root() {
    let world = without_its_root(back_up);
    execute(&world, "UPDATE sessions SET pinned = 1");
    assert_eq!(world.plan(DELETE).purges, []);
}

#[test]
fn the_rule_of_a_deleted_root_keeps_its_continuation_also_after_a_restore() {
    let world = without_its_root(back_up);
    let keeping = |rule| format!(r#"rule "dear" {{ match {{ title "audit" }}; keep "forever" }}; {rule}"#);
    for rule in [DELETE, r#"rule "size" { delete over="1B" }"#] {
        assert_eq!(world.plan(&keeping(rule)).gone(), [""; 0], "{rule}");
    }
    assert_eq!(world.plan(DELETE).gone(), ["tip"]);
    world.restore("root").unwrap();
    assert_eq!(world.later(200).plan(&keeping(DELETE)).gone(), [""; 0]);
}

#[test]
fn a_continuation_has_the_milder_fate_of_its_deleted_root() {
    let world = without_its_root(back_up);
    let plan = |step, rest| world.plan(&format!(r#"rule "dear" {{ match {{ title "audit" }}; {step} }}; {rest}"#));
    assert_eq!(plan(r#"trash after="90d" grace="forever""#, DELETE).session("tip").action, Action::Trash);
    assert_eq!(plan(r#"delete after="7y""#, r#"rule "size" { delete over="1B" }"#).gone(), [""; 0]);
}

#[test]
fn the_children_of_a_deleted_root_take_one_place_among_the_newest() {
    let (world, mut sample) = Kind::Hermes.empty();
    sample.add(Spec::new("other").days(300));
    sample.add(Spec::new("root").days(200));
    for child in ["a", "b"] {
        sample.add(Spec::new(child).parent("root").days(200));
    }
    back_up(&world);
    sample.execute(DELETE_ROOT);
    assert_eq!(world.plan(r#"rule "old" { keep last=2 per="store"; delete after="90d" }"#).gone(), [""; 0]);
}

#[test]
fn a_pin_on_a_deleted_root_binds_a_command_without_a_policy() {
    let world = without_its_root(|world| {
        execute(world, "UPDATE sessions SET pinned = 1 WHERE id = 'root'");
        back_up(world);
    });
    let stores = Job::for_stores(&["hermes".to_owned()], &world.host).unwrap();
    let request = RemoveRequest { ids: ["tip".to_owned()].into(), ..RemoveRequest::default() };
    let removal = Remove::new(stores, request, &world.host).unwrap();
    let refusal = removal.begin(&world.host).map(drop).unwrap_err().to_string();
    assert!(refusal.contains("what the agent has deleted"), "{refusal}");
}

#[test]
fn a_continuation_is_still_tied_to_its_deleted_root_after_the_trash() {
    let world = without_its_root(back_up);
    world.apply(TRASH);
    world.restore("root").unwrap();
    assert_eq!(world.later(200).plan(DELETE).gone(), ["root", "tip"]);
    assert_eq!(world.later(200).plan(&format!("{HOLD}; {DELETE}")).gone(), [""; 0]);
}

#[test]
fn a_backup_that_cannot_be_read_for_a_while_loses_no_child() {
    let world = without_its_root(back_up).with_stores(r#"store "hermes" backup=#true"#);
    let is_roots = |path: &&_| {
        String::from_utf8_lossy(&zstd::decode_all(std::fs::File::open(path).unwrap()).unwrap()).contains("audit")
    };
    let of_root = backups(&world).iter().find(is_roots).unwrap().clone();
    let sound = std::fs::read(&of_root).unwrap();
    std::fs::write(&of_root, "garbage").unwrap();
    execute(&world, "UPDATE sessions SET title = 'on' WHERE id = 'tip'");
    let report = world.later(1).apply(DELETE);
    assert_eq!((report.gone(), report.totals.backed_up), (vec![], 1));
    std::fs::write(&of_root, sound).unwrap();
    assert_eq!(world.later(2).plan(&format!("{HOLD}; {DELETE}")).gone(), [""; 0]);
}

#[test]
fn a_parent_stays_while_the_backup_of_its_deleted_child_is_damaged() {
    let (world, mut sample) = Kind::Hermes.empty();
    sample.add(Spec::new("parent").days(200));
    back_up(&world);
    let of_parent = backups(&world);
    sample.add(Spec::new("child").parent("parent").days(1));
    back_up(&world);
    sample.execute(&DELETE_ROOT.replace("root", "child"));
    std::fs::write(backups(&world).iter().find(|it| !of_parent.contains(it)).unwrap(), "garbage").unwrap();
    assert_eq!(world.plan(DELETE).gone(), [""; 0]);
}
