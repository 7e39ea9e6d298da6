//! Holds and the lock, where the same tables are reached in another way.

use retain_engine::job::Task;
use retain_engine::{Error, Refusal};
use retain_synth::postgres::Framework::OpenAiAgents;

use super::Site;
use super::schemas::own;
use crate::support::{Check, DELETE, KEEP, TRASH, World};

const HOLD: &str = r#"hold "case" reason="Audit""#;
const RUNS: &str = r#"layout "runs" { database "app.db" sessions="run" { fact "updated" "at" unit="iso" } }"#;

/// A site with a table of runs, which has these constraints on its ids, and a host whose store is that table.
fn with_runs(constraints: &str) -> Option<(Site, World)> {
    let site = own(&format!(
        "CREATE TABLE run (id int PRIMARY KEY {constraints}, at timestamptz); INSERT INTO run VALUES (1, '2026-01-01')"
    ))?;
    let runs = site.with_stores(&format!(r#"store "runs" url-env="DATABASE_URL"; {RUNS}"#));
    Some((site, runs))
}

#[test]
fn a_hold_binds_its_rows_from_another_schema() {
    for change in [
        "ALTER TABLE agent_sessions SET SCHEMA other; ALTER TABLE agent_messages SET SCHEMA other",
        "ALTER TABLE agent_sessions SET SCHEMA other; ALTER TABLE agent_messages SET SCHEMA other;
         CREATE TABLE public.agent_sessions (LIKE other.agent_sessions)",
        "CREATE TABLE other.agent_sessions (LIKE agent_sessions INCLUDING ALL); INSERT INTO other.agent_sessions TABLE agent_sessions",
    ] {
        let Some((site, _)) = Site::filled(OpenAiAgents) else { return };
        site.apply(&format!(r#"hold "case" reason="Audit"; {KEEP}"#));
        site.sql(&format!("CREATE SCHEMA other; {change}"));
        assert_eq!(site.with_var("PGOPTIONS", "-c search_path=other,public").plan(DELETE).gone(), [""; 0], "{change}");
    }
}

#[test]
fn a_hold_follows_its_table_to_a_new_name() {
    let Some(mut site) = own("") else { return };
    site.apply(&format!(r#"hold "case" reason="Audit"; {KEEP}"#));
    site.sql("ALTER TABLE chat RENAME TO talk");
    site.world.stores = site.stores.replace(r#"sessions="chat""#, r#"sessions="talk""#);
    let plan = site.plan(DELETE);
    assert_eq!((plan.gone(), &plan.error), (vec![], &None));
}

#[test]
fn the_lock_and_the_holds_bind_a_layout_whose_table_a_cascade_reaches() {
    for is_held_below in [false, true] {
        let Some((site, below)) = with_runs("REFERENCES chat ON DELETE CASCADE") else { return };
        let (holding, other) = if is_held_below { (&below, &site.world) } else { (&site.world, &below) };
        assert!(!other.plan(DELETE).gone().is_empty());

        let job = holding.job(&format!(r#"hold "case" reason="Audit" {{ match {{ id "1" }} }}; {KEEP}"#));
        let run = job.begin(&Task::Apply, "test", &holding.host).unwrap();
        assert!(matches!(other.run(KEEP, &Task::Apply), Err(Error::Refused(Refusal::Locked(_)))));
        drop(run);
        assert_eq!(other.plan(DELETE).gone(), [""; 0]);
    }
}

#[test]
fn a_hold_binds_a_store_that_reaches_its_table_by_a_line_of_its_own() {
    let Some((site, runs)) = with_runs("") else { return };
    let reaching = site.with_stores(&site.stores.replace(r#"URL""#, r#"URL" { rows "run" column="id" }"#));
    assert_eq!(reaching.plan(DELETE).rows("run"), 1);
    runs.apply(HOLD);
    assert_eq!(reaching.plan(DELETE).gone(), [""; 0]);
}

#[test]
fn two_stores_that_reach_one_table_remove_nothing() {
    for (constraints, gone) in [("", 3), ("REFERENCES chat ON DELETE CASCADE", 0)] {
        let Some((site, runs)) = with_runs(constraints) else { return };
        let report = site.with_stores(&format!("{}; {}", site.stores, runs.stores)).preview(DELETE);
        assert_eq!(report.stores.iter().map(|store| store.gone().len()).sum::<usize>(), gone);
    }
}

#[test]
fn a_hold_binds_a_cascade_after_its_table_is_made_again() {
    let Some((site, runs)) = with_runs("") else { return };
    runs.apply(HOLD);
    site.sql(
        "DROP TABLE run; CREATE TABLE run (id int PRIMARY KEY REFERENCES chat ON DELETE CASCADE, at timestamptz);
         INSERT INTO run VALUES (1, '2026-01-01')",
    );
    assert_eq!(site.plan(DELETE).gone(), [""; 0]);
}

#[test]
fn a_namesake_does_not_end_the_hold_of_another_store() {
    let Some((site, runs)) = with_runs("REFERENCES chat ON DELETE CASCADE") else { return };
    runs.apply(HOLD);
    assert_eq!(site.apply(&format!(r#"{HOLD} until="2026-01-01"; {DELETE}"#)).gone(), [""; 0]);
}

#[test]
fn a_hold_binds_a_layout_that_names_its_table_with_a_schema() {
    let Some((site, _)) = with_runs("") else { return };
    site.sql(
        "ALTER TABLE chat ADD run int DEFAULT 1 REFERENCES run; CREATE SCHEMA agent; ALTER TABLE chat SET SCHEMA agent",
    );
    site.with_var("PGOPTIONS", "-c search_path=agent").apply(&format!("{HOLD}; {KEEP}"));
    let layout = RUNS.replace(r#"unit="iso""#, r#"unit="iso"; rows "agent.chat" column="run""#);
    assert_eq!(
        site.with_stores(&format!(r#"store "runs" url-env="DATABASE_URL"; {layout}"#)).plan(DELETE).gone(),
        [""; 0]
    );
}

#[test]
fn a_restore_still_counts_as_use_in_another_schema() {
    let Some(site) = own("") else { return };
    site.apply(TRASH);
    site.restore_all();
    site.sql("CREATE SCHEMA other; ALTER TABLE chat SET SCHEMA other");
    assert_eq!(site.with_var("PGOPTIONS", "-c search_path=other").plan(DELETE).gone(), [""; 0]);
}
