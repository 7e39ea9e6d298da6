//! A family is one unit also when it lies in several bundles, and partly in the store.

use retain_engine::job::{Approval, Task};
use retain_engine::one_off::{Remove, RemoveRequest};
use retain_engine::report::StoreReport;
use retain_engine::{Job, Result};
use retain_synth::Spec;

use crate::support::{Check, DELETE, KEEP, Kind, Sample, TRASH, World, only};

/// A root with a child and a grandchild, of which the last `trashed` are in a bundle each.
fn split(trashed: usize) -> (World, Sample, [String; 3]) {
    let (world, mut sample) = Kind::Zuno.empty();
    sample.add(Spec::new("other"));
    let root = sample.add(Spec::new("root").title("root").days(100));
    let child = sample.add(Spec::new("child").title("child").days(200).parent(&root));
    let grandchild = sample.add(Spec::new("grandchild").title("grandchild").days(300).parent(&child));
    let subagents = |days| format!(r#"rule "helpers" {{ match {{ subagent #true }}; trash after="{days}d" }}"#);
    for rules in [subagents(250), subagents(150), TRASH.to_owned()].iter().take(trashed) {
        assert_eq!(world.apply(rules).gone().len(), 1);
    }
    (world, sample, [root, child, grandchild])
}

fn hold_on(title: &str) -> String {
    format!(r#"hold "case" reason="Audit" {{ match {{ title "{title}" }} }}; "#)
}

fn erase(world: &World, id: &str) -> Result<StoreReport> {
    let request = RemoveRequest { ids: [id.to_owned()].into(), erase: true, ..RemoveRequest::default() };
    let remove = Remove::new(Job::for_stores(&[], &world.host)?, request, &world.host)?;
    let run = remove.job.begin(&Task::Apply, "rm", &world.host)?;
    remove.check(run.report())?;
    run.execute(Approval::default()).map(only)
}

#[test]
fn a_hold_on_any_member_keeps_every_bundle_and_the_rest_in_the_store() {
    for trashed in 1..=3 {
        let (world, _, _) = split(trashed);
        let world = world.later(40);
        assert_eq!(world.plan(DELETE).purges.len(), trashed);
        for held in ["root", "child", "grandchild"] {
            let plan = world.plan(&format!("{}{DELETE}", hold_on(held)));
            assert!(!plan.has_work() && plan.totals.overdue == 0, "{held} is held, with {trashed} in the trash");
        }
    }
}

#[test]
fn the_trash_shows_the_hold_on_each_bundle() {
    let (world, _, _) = split(3);
    world.apply(&format!("{}{KEEP}", hold_on("child")));
    assert_eq!(world.trash().iter().filter(|bundle| bundle.held_by.is_some()).count(), 3);
}

#[test]
fn the_root_picks_the_rule_that_erases() {
    let rest = r#"rule "rest" { delete after="90d" erase=#true }"#;
    let only_the_root = r#"rule "root" { match { title "root" }; delete after="90d" erase=#true }"#;
    for trashed in 1..=3 {
        let (world, _, _) = split(trashed);
        let keeping = format!(r#"rule "root" {{ match {{ title "root" }}; keep "forever" }}; {rest}"#);
        assert_eq!(world.plan(&keeping).purges, []);
        assert_eq!(world.plan(&rest.replace("90d", "150d")).purges, []);
        assert_eq!(world.plan(only_the_root).purges.len(), trashed);
    }
}

#[test]
fn erasing_by_id_reaches_every_bundle() {
    for trashed in 1..=3 {
        let (world, _, [root, ..]) = split(trashed);
        assert_eq!(erase(&world, &root).unwrap().purges.len(), trashed);
        assert_eq!(world.trash(), []);
    }
}

#[test]
fn erasing_a_held_bundle_by_id_is_refused() {
    let (world, _, [root, ..]) = split(3);
    world.apply(&format!("{}{KEEP}", hold_on("child")));
    assert!(erase(&world, &root).unwrap_err().to_string().contains("cannot be erased from the trash"));
    assert_eq!(world.trash().len(), 3);
}

#[test]
fn any_id_restores_the_whole_family() {
    for member in 0..3 {
        let (world, sample, ids) = split(3);
        world.restore(&ids[member]).unwrap();
        assert!(ids.iter().all(|id| sample.has(id)));
        sample.assert_sound();
    }
}
