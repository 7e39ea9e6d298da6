//! Recorded holds, and the gates before a run.

use retain_engine::job::{Approval, KeepRequest, Task};
use retain_engine::one_off::{Projects, Prune, PruneRequest, Remove, RemoveRequest};
use retain_engine::policy::Action;
use retain_engine::{Error, Job, Refusal, Selection};

use crate::support::{Check, DELETE, KEEP, Kind, TRASH, World, failure, for_each_kind, only};

fn hold(project: &str, more: &str) -> String {
    format!(r#"hold "case" reason="Legal request" {more} {{ match {{ project "~/work/{project}" }} }}; "#)
}

/// The stores as a command without a policy finds them.
fn found(world: &World) -> Job {
    Job::for_stores(&[], &world.host).unwrap()
}

fn prune(world: &World) -> Vec<String> {
    let older_than = jiff::SignedDuration::from_hours(90 * 24);
    let request = PruneRequest { older_than, scope: Projects::All, action: Action::Delete, ..PruneRequest::default() };
    let prune = Prune::new(found(world), request, &world.host).unwrap();
    let report = prune.job.begin(&Task::Apply, "prune", &world.host).unwrap().execute(Approval::default());
    only(report.unwrap()).gone().into_iter().map(str::to_owned).collect()
}

fn a_hold_is_recorded_before_any_gate_and_binds_one_off_commands(kind: Kind) {
    let (world, _, [first, second, _]) = kind.filled();
    let refused = world.run(&format!("{} limit percent=1; {DELETE}", hold("billing", "")), &Task::Apply);
    assert!(matches!(refused, Err(Error::Refused(Refusal::OverLimit(_)))));

    let request = RemoveRequest { ids: [first].into(), ..RemoveRequest::default() };
    let remove = Remove::new(found(&world), request, &world.host).unwrap();
    let refusal = remove.check(&remove.job.plan(Default::default(), &world.host)).unwrap_err();
    assert!(refusal.to_string().contains("case"), "{refusal}");
    assert_eq!(prune(&world), [second]);
}
for_each_kind!(a_hold_is_recorded_before_any_gate_and_binds_one_off_commands);

#[test]
fn a_policy_that_has_dropped_a_hold_is_refused() {
    let (world, _, [_, second, _]) = Kind::Wave.filled();
    world.apply(&format!("{}{KEEP}", hold("billing", "")));
    let before = world.tree();
    let plan = world.plan(DELETE);
    assert!(plan.gone() == [second] && plan.warning("hold-dropped").is_some());
    assert!(matches!(world.run(DELETE, &Task::Apply), Err(Error::Refused(Refusal::DroppedHold { .. }))));
    world.assert_is(&before);
}

#[test]
fn both_versions_of_a_changed_hold_bind() {
    let (world, _, _) = Kind::Wave.filled();
    world.apply(&format!("{}{KEEP}", hold("billing", "")));
    for _ in 0..2 {
        let report = world.apply(&format!("{}{DELETE}", hold("shop", "")));
        assert!(report.gone().is_empty() && report.warning("hold-changed").is_some());
    }
}

#[test]
fn a_hold_ends_when_its_date_has_passed_or_is_brought_forward() {
    for (days, edited) in [(11, String::new()), (0, hold("billing", r#"until="2026-12-01""#))] {
        let (world, _, _) = Kind::Wave.filled();
        world.apply(&format!("{}{KEEP}", hold("billing", r#"until="2027-01-10""#)));
        assert!(failure(world.later(5).run(DELETE, &Task::Apply)).contains("the policy no longer has it"));
        assert_eq!(world.later(days).apply(&format!("{edited}{DELETE}")).gone().len(), 2);
        assert_eq!(world.later(days).apply(DELETE).holds, []);
    }
}

fn a_hold_placed_later_binds_the_trash(kind: Kind) {
    let (world, _, [first, ..]) = kind.filled();
    world.apply(TRASH);
    let world = world.later(40);
    assert_eq!(world.apply(&format!("{}{KEEP}", hold("billing", ""))).purges.len(), 1);
    assert_eq!(world.perform(&Task::Purge(Some(Selection::All))).purges, []);
    let by_name = Task::Purge(Some(Selection::Ids([first].into())));
    assert!(failure(world.run(KEEP, &by_name)).contains("the hold `case` covers"));
    assert_eq!(world.trash()[0].held_by.as_deref(), Some("case"));
}
for_each_kind!(a_hold_placed_later_binds_the_trash);

#[test]
fn a_hold_on_a_stores_name_binds_commands_that_do_not_know_the_name() {
    let (world, _, _) = Kind::Zuno.filled();
    let hold = r#"hold "all" reason="Audit" { match { store "ci" } }"#;
    world.with_stores(r#"store "ci" kind="zuno""#).apply(&format!("{hold}; {DELETE}"));
    assert_eq!(prune(&world), [""; 0]);
}

#[test]
fn renaming_a_store_does_not_free_it_from_a_hold() {
    let (world, _, _) = Kind::Zuno.filled();
    let rules = |name| format!(r#"hold "all" reason="Audit" {{ match {{ store "{name}" }} }}; {DELETE}"#);
    world.with_stores(r#"store "ci" kind="zuno""#).apply(&rules("ci"));
    let renamed = world.with_stores(r#"store "builds" kind="zuno"; store "ci" kind="wave""#);
    assert_eq!(renamed.plan(&rules("ci")).gone(), [""; 0]);
    for _ in 0..2 {
        assert_eq!(renamed.apply(&rules("ci")).gone(), [""; 0]);
    }
    assert_eq!(prune(&world), [""; 0]);
}

#[test]
fn a_hold_keeps_its_meaning_under_another_home() {
    let (world, sample, [_, second, _]) = Kind::Wave.filled();
    let rules = format!("{}{DELETE}", hold("billing", ""));
    world.apply(&format!("{}{KEEP}", hold("billing", "")));
    let admin = world.with_var("HOME", world.outside("admin"));
    assert_eq!(admin.with_stores(&format!(r#"store "wave" path={:?}"#, sample.data)).apply(&rules).gone(), [second]);
}

#[test]
fn a_clock_that_has_jumped_needs_approval() {
    let (world, _, _) = Kind::Wave.filled();
    world.apply(KEEP);
    assert!(failure(world.later(-1).run(DELETE, &Task::Apply)).contains("is before the last run"));
    let future = world.later(400);
    assert!(failure(future.run(DELETE, &Task::Apply)).contains("over a year past"));

    let mut past = world.clone();
    past.host.now = world.later(-500).host.now;
    assert_eq!(past.apply(DELETE).gone(), [""; 0]);

    let job = future.job(DELETE);
    let run = job.begin(&Task::Apply, "test", &future.host).unwrap();
    assert_eq!(run.execute(Approval { over_limit: true, force: false }).unwrap().totals.deleted, 3);
    future.apply(DELETE);
}

#[test]
fn a_forecast_changes_nothing() {
    let (world, _, _) = Kind::Wave.filled();
    let mut ahead = world.clone();
    ahead.host.now = world.later(100).host.now;
    let forecast = Task::ApplySaved(ahead.preview(DELETE));
    for outcome in [ahead.run(DELETE, &Task::Apply), world.later(200).run(DELETE, &forecast)] {
        assert!(matches!(outcome, Err(Error::Refused(Refusal::Forecast))));
    }
}

#[test]
fn a_hold_that_matches_only_in_the_trash_is_not_called_idle() {
    let (world, _, _) = Kind::Wave.filled();
    world.apply(TRASH);
    let is_idle =
        |project| world.plan(&format!("{}{KEEP}", hold(project, ""))).warning("hold-matches-nothing").is_some();
    assert_eq!((is_idle("billing"), is_idle("typo")), (false, true));
}

#[test]
fn a_project_can_be_named_through_a_symlink() {
    for project in ["~/link/billing", "~/link/bill*"] {
        let (world, _, [_, second, _]) = Kind::Wave.filled();
        std::fs::create_dir_all(world.path.join("work")).unwrap();
        std::os::unix::fs::symlink("work", world.path.join("link")).unwrap();
        let condition = format!("match {{ project {project:?} }}");
        assert_eq!(
            world.plan(&format!(r#"rule "mine" {{ {condition}; keep "forever" }}; {DELETE}"#)).gone(),
            [&second]
        );
        world.apply(&format!(r#"hold "case" reason="Audit" {{ {condition} }}; {KEEP}"#));
        assert_eq!(prune(&world), [second]);
    }
}

#[test]
fn a_refused_run_does_not_end_a_hold() {
    let (world, _, [_, second, _]) = Kind::Wave.filled();
    world.apply(&format!("{}{KEEP}", hold("billing", "")));
    let ending = format!("{} limit percent=1; {DELETE}", hold("billing", r#"until="2026-12-01""#));
    assert!(world.plan(&ending).warning("hold-shortened").is_some());
    assert!(matches!(world.run(&ending, &Task::Apply), Err(Error::Refused(Refusal::OverLimit(_)))));
    assert_eq!(prune(&world), [second]);
}

#[test]
fn a_saved_plan_ends_a_hold_only_as_it_was_then() {
    let ending = format!("{}{DELETE}", hold("billing", r#"until="2026-12-01""#));
    for (since, gone) in [("2030-01-01", 2), ("2099-01-01", 1)] {
        let (world, _, _) = Kind::Wave.filled();
        let until = |date| format!("{}{KEEP}", hold("billing", &format!(r#"until="{date}""#)));
        world.apply(&until("2030-01-01"));
        let saved = Task::ApplySaved(world.preview(&ending));
        world.apply(&until(since));
        assert_eq!(only(world.run(&ending, &saved).unwrap()).gone().len(), gone);
        assert_eq!(world.plan(KEEP).warning("hold-dropped").is_some(), gone == 1);
    }
}

fn a_hold_on_a_span_of_time_outlasts_a_restore(kind: Kind) {
    let (world, sample, [old, ..]) = kind.filled();
    if kind == Kind::Hermes {
        world.put(sample.data.join(format!("sessions/{old}.jsonl")), "{}", 200).unwrap();
    }
    world.apply(TRASH);
    world.restore(&old).unwrap();
    let hold = format!(
        r##"hold "span" reason="Audit" {{ when #"session.updated < date("{}")"# }}"##,
        &world.iso(30.0).unwrap()[..10]
    );
    assert!(!world.later(100).plan(&format!("{hold}; {DELETE}")).gone().contains(&&*old));
    assert!(world.later(100).plan(DELETE).gone().contains(&&*old));
}
for_each_kind!(a_hold_on_a_span_of_time_outlasts_a_restore: hermes Hermes, claude_code ClaudeCode, codex Codex);

#[test]
fn a_run_that_is_refused_for_its_clock_ends_no_hold() {
    let (world, _sample, [old, ..]) = Kind::Zuno.filled();
    world.apply(KEEP);
    let until = Some(world.later(500).host.now);
    world.perform(&Task::Keep(KeepRequest { ids: [old.clone()].into(), until, ..KeepRequest::default() }));
    let (ahead, job) = (world.later(800), world.job(DELETE));
    assert!(job.begin(&Task::Apply, "test", &ahead.host).unwrap().execute(Approval::default()).is_err());
    assert!(!world.plan(DELETE).gone().contains(&&*old));
}

#[test]
fn a_held_session_has_a_backup_once_it_is_restored() {
    let (world, _sample, [old, ..]) = Kind::GeminiCli.filled();
    world.apply(TRASH);
    world.perform(&Task::Keep(KeepRequest { ids: [old.clone()].into(), ..KeepRequest::default() }));
    assert!(world.restore(&old).unwrap().totals.backed_up > 0);
    assert!(!super::backups::backups(&world).is_empty());
}

#[test]
fn a_store_that_is_missing_keeps_no_hold_out_of_the_others() {
    for disk in ["unmounted", "unmounted/zuno"] {
        let (world, ..) = Kind::Hermes.filled();
        let path = world.outside("unmounted").with_file_name(disk);
        let both = world.with_stores(&format!(r#"store "hermes"; store "zuno" path={path:?}"#));
        assert!(both.run(&format!(r#"hold "case" reason="Audit"; {KEEP}"#), &Task::Apply).unwrap().failed());
        assert_eq!(world.plan(DELETE).gone(), [""; 0]);
    }
}

#[test]
fn the_policy_of_one_projects_folder_does_not_end_a_hold_on_the_whole_store() {
    let (world, sample, [first, ..]) = Kind::Pi.filled();
    let hold = |until| format!(r#"hold "case" reason="Audit" {until} {{ match {{ project "/**" }} }}; {KEEP}"#);
    world.apply(&hold(""));
    let folder = sample.transcript(&first).unwrap().parent().unwrap().to_owned();
    world.with_stores(&format!(r#"store "pi" path={folder:?}"#)).apply(&hold(r#"until="2020-01-01""#));
    assert_eq!(world.plan(DELETE).gone(), [""; 0]);
    world.apply(&hold(r#"until="2020-01-01""#));
    assert_eq!(world.plan(DELETE).gone().len(), 2);
}
