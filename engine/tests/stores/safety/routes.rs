//! A database that lies outside its home is reached from both, and no route keeps less than another.

use std::fs;

use retain_engine::Selection;
use retain_engine::job::Task;
use retain_engine::one_off::{Remove, RemoveRequest};
use retain_synth::Spec;

use crate::support::{Check, DELETE, KEEP, Kind, TRASH, World, failure, only};

const HOLD: &str = r#"hold "case" reason="Legal" { match { id "ses_helper" } }"#;

/// A run that is never approved.
fn begin_and_give_up(world: &World) {
    drop(world.job(DELETE).begin(&Task::Apply, "apply", &world.host).unwrap());
}

fn trash_helper(world: &World) {
    let request = RemoveRequest { ids: ["ses_helper".to_owned()].into(), to_trash: true, ..RemoveRequest::default() };
    let remove = Remove::new(world.job(KEEP), request, &world.host).unwrap();
    remove.begin(&world.host).unwrap().execute(Default::default()).unwrap();
}

/// A home whose agent is pointed to a database on another disk, and the same home when a policy names just that file.
fn two_routes() -> [World; 2] {
    let (world, mut sample) = Kind::OpenCode.empty();
    let root = sample.add(Spec::new("root").days(200));
    sample.add(Spec::new("helper").days(200).parent(&root));
    let database = world.outside("disk").join("opencode.db");
    fs::rename(sample.db(), &database).unwrap();
    [world.with_var("OPENCODE_DB", &database), world.with_stores(&format!(r#"store "opencode" path={database:?}"#))]
}

#[test]
fn a_restore_counts_under_every_route_to_its_database() {
    for (trashing, restoring) in [(0, 0), (1, 0), (1, 1)] {
        let routes = two_routes();
        assert_eq!(routes[trashing].apply(TRASH).gone().len(), 2);
        assert_eq!(routes[restoring].perform(&Task::Restore(Selection::All)).restored.len(), 1);
        assert_eq!(routes[1 - restoring].plan(DELETE).gone(), [""; 0]);
    }
}

#[test]
fn a_restore_counts_after_its_database_is_renamed() {
    let (world, sample, _) = Kind::OpenCode.filled();
    world.apply(TRASH);
    world.restore_all();
    fs::rename(sample.db(), sample.db().with_file_name("opencode-stable.db")).unwrap();
    assert_eq!(world.plan(DELETE).gone(), [""; 0]);
}

#[test]
fn a_bundle_outlasts_its_grace_on_every_route_once_a_restore_has_met_a_damaged_database() {
    let [shell, cron] = two_routes();
    cron.apply(TRASH);
    let database = shell.outside("disk").join("opencode.db");
    let content = fs::read(&database).unwrap();
    fs::write(&database, "garbage").unwrap();
    failure(cron.restore("ses_root"));
    fs::write(database, content).unwrap();
    assert!([&shell, &cron].iter().all(|world| world.later(60).apply(KEEP).purges.is_empty()));
    cron.later(60).restore_all();
    assert_eq!(shell.outside("disk").join(".retain/trash").read_dir().unwrap().count(), 0);
}

#[test]
fn no_session_goes_from_a_database_while_its_home_is_out_of_reach() {
    let [shell, cron] = two_routes();
    shell.apply(KEEP);
    let home = shell.path.join(".local/share/opencode");
    fs::rename(&home, shell.outside("away").join("home")).and(fs::create_dir(home)).unwrap();
    let plan = cron.plan(DELETE);
    assert!(plan.gone().is_empty() && plan.warning("cannot-remove").unwrap().contains("homes.json"));
}

#[test]
fn a_lost_column_is_still_missed_after_a_run_from_another_home() {
    let (world, sample, [_, pinned, _]) = Kind::Hermes.filled();
    sample.execute(&format!("UPDATE sessions SET pinned = 1 WHERE id = '{pinned}'"));
    let database = world.outside("disk").join("state.db");
    fs::rename(sample.db(), &database).unwrap();
    let cron = world.with_var("HOME", world.outside("service"));
    let cron = cron.with_stores(&format!(r#"store "hermes" path={database:?}"#));
    cron.apply(KEEP);
    world.link(&database, sample.db(), 1.0);
    sample.execute("ALTER TABLE sessions RENAME pinned TO starred");
    world.apply(KEEP);
    assert!(!cron.plan(DELETE).gone().contains(&&*pinned));
}

#[test]
fn the_pins_and_the_held_bundles_of_a_home_count_where_only_its_database_is_named() {
    let [shell, cron] = two_routes();
    let cron = cron.with_var("HOME", shell.outside("service"));
    trash_helper(&shell);
    assert_eq!(cron.plan(DELETE).gone(), ["ses_root"]);
    assert_eq!(cron.plan(&format!("{HOLD}; {DELETE}")).gone(), [""; 0]);
    shell.put(".local/state/opencode/session.json", r#"{"pinned": ["ses_root"]}"#, 1).unwrap();
    assert_eq!(cron.plan(DELETE).gone(), [""; 0]);
}

#[test]
fn a_held_bundle_in_the_home_keeps_that_of_its_root_beside_the_database() {
    let [shell, cron] = two_routes();
    trash_helper(&shell);
    assert_eq!(cron.apply(TRASH).gone(), ["ses_root"]);
    assert_eq!(cron.later(60).plan(&format!("{HOLD}; {KEEP}")).purges, []);
}

#[test]
fn the_bundles_beside_a_database_count_in_a_home_that_has_another_of_its_name() {
    let [shell, cron] = two_routes();
    fs::copy(shell.outside("disk").join("opencode.db"), shell.path.join(".local/share/opencode/opencode.db")).unwrap();
    World::at(&shell.path, &shell.stores).apply(KEEP);
    trash_helper(&cron);
    assert_eq!(shell.plan(&format!("{HOLD}; {DELETE}")).gone(), [""; 0]);
}

#[test]
fn no_rows_go_by_a_route_that_cannot_see_the_transcripts() {
    let (world, sample, _) = Kind::CopilotCli.filled();
    let database = world.outside("disk").join("session-store.db");
    fs::rename(sample.db(), &database).unwrap();
    world.link(&database, sample.db(), 1.0);
    begin_and_give_up(&world);
    let cron = world.with_var("HOME", world.outside("service"));
    let plan = cron.with_stores(&format!(r#"store "copilot-cli" path={database:?}"#)).plan(DELETE);
    assert!(plan.gone().is_empty() && plan.warning("cannot-remove").unwrap().contains("name that folder"));
}

#[test]
fn pins_that_a_run_has_found_by_a_variable_count_without_it() {
    let (world, _, [first, second, _]) = Kind::OpenCode.filled();
    let state = world.outside("state");
    world.put(state.join("opencode/session.json"), format!(r#"{{"pinned": ["{first}"]}}"#), 1).unwrap();
    begin_and_give_up(&world.with_var("XDG_STATE_HOME", &state));
    assert_eq!(world.plan(DELETE).gone(), [second]);
    fs::remove_dir_all(state.join("opencode")).unwrap();
    assert_eq!(world.plan(DELETE).gone(), [""; 0], "an empty folder may be a mount point");
}

#[test]
fn a_stale_codex_database_does_not_count_in_a_run_that_lacks_the_variable() {
    let (world, sample, _) = Kind::Codex.filled();
    let moved = world.outside("disk");
    fs::copy(sample.db(), moved.join("state_5.sqlite")).unwrap();
    world.with_var("CODEX_SQLITE_HOME", &moved).apply(DELETE);
    assert_eq!(world.plan(DELETE).gone(), [""; 0]);
    fs::remove_dir_all(moved).unwrap();
    assert_eq!(world.plan(DELETE).gone().len(), 3);
}

#[test]
fn a_restore_counts_by_the_path_of_a_database_in_a_subfolder_of_its_home() {
    let (world, sample, _) = Kind::OpenCode.filled();
    let database = sample.data.join("db/opencode.db");
    fs::create_dir(sample.data.join("db")).and(fs::rename(sample.db(), &database)).unwrap();
    let shell = world.with_var("OPENCODE_DB", &database);
    shell.apply(TRASH);
    shell.restore_all();
    assert_eq!(world.with_stores(&format!(r#"store "opencode" path={database:?}"#)).plan(DELETE).gone(), [""; 0]);
}

#[test]
fn an_erasure_names_the_other_home_of_its_database() {
    let [shell, cron] = two_routes();
    trash_helper(&shell);
    let request = RemoveRequest { ids: ["ses_root".to_owned()].into(), erase: true, ..RemoveRequest::default() };
    let remove = Remove::new(cron.job(KEEP), request, &cron.host).unwrap();
    let report = only(remove.begin(&cron.host).unwrap().execute(Default::default()).unwrap());
    assert!(report.searched.unwrap().remains.iter().any(|it| it.place.ends_with(".local/share/opencode")));
}
