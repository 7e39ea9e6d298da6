//! The shipped policies.

use retain_engine::policy::lint;
use retain_engine::syntax::Source;
use retain_synth::Spec;

use crate::world::{NOW, World, chosen};

const PROD: &str = include_str!("../../../policies/prod.kdl");

#[test]
fn prod_has_no_findings() {
    let findings = lint(&Source::new("prod.kdl", PROD), retain_engine::kinds(), NOW);
    assert_eq!(findings.iter().count(), 0, "{findings:?}");
}

#[test]
fn prod_trashes_in_every_store_and_deletes_only_routine_cron() {
    let plan = World::demo().json("plan prod.kdl");
    let stores = plan["stores"].as_array().unwrap();
    assert_eq!(stores.len(), 6);
    for store in stores {
        assert_ne!(store["totals"]["trashed"], 0, "{}", store["name"]);
        let deleted = store["sessions"].as_array().unwrap().iter().filter(|session| session["action"] == "delete");
        for session in deleted {
            assert_eq!(session["rule"], "routine-cron");
        }
    }
    assert_eq!(plan["totals"]["deleted"], 3);
    assert_ne!(plan["totals"]["trimmed"], 0);
}

#[test]
fn prod_keeps_what_is_marked_and_the_last_five() {
    let world = World::new();
    let marked = [Spec::new("marked").title("Design [KEEP]").days(900)];
    world.zuno((0..6).map(|n| Spec::new(format!("s{n}")).days(100 + n)).chain(marked));
    world.write("prod.kdl", PROD);
    assert_eq!(chosen(&world.json("plan prod.kdl"), "trash"), ["ses_s5"]);
}
