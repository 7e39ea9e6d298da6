//! An application gives a session's id out again. The earlier session's backup or bundle is still judged by its own facts.

use retain_engine::one_off::{Remove, RemoveRequest};
use retain_synth::Spec;

use super::backups::{agent_deletes, backups};
use crate::support::chats::ERASE;
use crate::support::{Check, DELETE, KEEP, Kind, TRASH, World};

const KEEP_BILLING: &str = r#"rule "billing" { match { project "**/billing" }; keep "forever" };"#;
const HOLD_BILLING: &str = r#"hold "case" reason="Audit" { match { project "**/billing" } };"#;

/// The id `room` was in `billing`, and is now in `shop`. Each of the two has a backup.
fn reused() -> World {
    let (world, mut sample) = Kind::Hermes.empty();
    let world = world.with_stores(r#"store "hermes" backup=#true"#);
    sample.add(Spec::new("room").project("billing").days(300));
    world.apply(KEEP);
    agent_deletes(&world, DELETE);
    sample.add(Spec::new("room").project("shop").days(200));
    world.later(1).apply(KEEP);
    assert_eq!(backups(&world).len(), 2);
    world.later(2)
}

#[test]
fn the_earlier_backup_outlasts_the_later_session_until_it_is_due_itself() {
    for rule in [DELETE, TRASH] {
        let world = reused();
        let policy = format!("{KEEP_BILLING} {rule}");
        assert_eq!(world.apply(&policy).gone(), ["room"]);
        world.apply(&policy);
        assert_eq!(backups(&world).len(), 1);
        world.apply(rule);
        assert_eq!(backups(&world).len(), 0);
    }
}

#[test]
fn two_vanished_sessions_are_judged_apart_and_the_earlier_goes_no_sooner() {
    let trash_billing = KEEP_BILLING.replace(r#"keep "forever""#, r#"trash after="1d""#);
    for (kept, left) in [(KEEP_BILLING, 1), (&trash_billing, 1), (&KEEP_BILLING.replace("billing", "shop"), 2)] {
        let world = reused();
        agent_deletes(&world, DELETE);
        world.apply(&format!("{kept} {DELETE}"));
        assert_eq!(backups(&world).len(), left, "{kept}");
    }
}

#[test]
fn a_rule_erases_the_earlier_by_its_own_project_and_a_hold_on_that_keeps_both() {
    for (kept, left) in [("", 0), (KEEP_BILLING, 1), (HOLD_BILLING, 2)] {
        let (world, policy) = (reused(), format!("{kept} {ERASE}"));
        world.apply(&policy);
        world.apply(&policy);
        assert_eq!(backups(&world).len(), left, "{kept}");
    }
}

#[test]
fn an_erasure_by_name_takes_both() {
    let world = reused();
    let request = RemoveRequest { ids: ["room".into()].into(), erase: true, ..RemoveRequest::default() };
    let remove = Remove::new(world.job(KEEP), request, &world.host).unwrap();
    remove.begin(&world.host).unwrap().execute(Default::default()).unwrap();
    assert_eq!(backups(&world).len(), 0);
}

#[test]
fn a_rule_for_one_project_does_not_erase_the_bundle_of_a_namesake_in_another() {
    let (world, mut sample) = Kind::Hermes.empty();
    sample.add(Spec::new("room").project("billing").days(300));
    world.apply(TRASH);
    sample.add(Spec::new("room").project("shop").days(200));
    let report = world.apply(r#"rule "shop" { match { project "**/shop" }; delete after="90d" erase=#true }"#);
    assert_eq!((report.gone(), world.trash().len()), (vec!["room"], 1));
}

#[test]
fn under_a_hold_a_backup_that_cannot_be_read_keeps_its_id() {
    let world = reused();
    std::fs::write(&backups(&world)[0], "noise").unwrap();
    assert_eq!(world.plan(&format!("{HOLD_BILLING} {DELETE}")).gone(), [""; 0]);
}

#[test]
fn an_earlier_session_stays_for_its_family_whoever_has_its_id_now() {
    let (world, mut sample) = Kind::Hermes.empty();
    let world = world.with_stores(r#"store "hermes" backup=#true"#);
    sample.add(Spec::new("room").days(300).set("user_id", "ana"));
    sample.add(Spec::new("helper").days(300).parent("room").pinned());
    world.apply(KEEP);
    let take_all = r#"rule "all" { include "pinned"; delete after="1d" }"#;
    agent_deletes(&world, take_all);
    sample.add(Spec::new("room").days(200).set("user_id", "ben"));
    world.later(1).apply(KEEP);
    agent_deletes(&world, take_all);
    world.later(2).apply(DELETE);
    assert_eq!(backups(&world).len(), 3);
}
