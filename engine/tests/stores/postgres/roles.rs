//! What a role may not see, and the rights that it needs.

use retain_engine::job::Task;
use retain_synth::postgres::Framework::OpenAiAgents;

use super::Site;
use super::schemas::own;
use crate::support::{Check, DELETE, KEEP, TRASH, failure};

#[test]
fn rows_that_may_be_hidden_keep_every_session() {
    for table in ["agent_messages", "agent_sessions"] {
        let Some((site, _)) = Site::filled(OpenAiAgents) else { return };
        site.sql(&format!(
            "ALTER TABLE {table} ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
             CREATE POLICY p ON {table} USING (session_id <> 'young')"
        ));
        let before = site.dump();
        let store = site.run(DELETE, &Task::Apply).unwrap().stores.remove(0);
        let why = store.error.as_deref().or(store.warning("cannot-remove")).unwrap();
        assert!(why.contains("row-level security") && site.dump() == before, "{why}");
    }
}

#[test]
fn a_role_needs_only_rights_on_rows_and_a_schema_of_its_own() {
    let Some((site, _)) = Site::filled(OpenAiAgents) else { return };
    let grants = format!(
        "CREATE ROLE retain LOGIN; REVOKE TEMP ON DATABASE {} FROM PUBLIC; CREATE SCHEMA retain AUTHORIZATION retain;
         GRANT SELECT, INSERT, UPDATE, DELETE ON agent_sessions, agent_messages TO retain",
        site.database.name
    );
    site.database.connect_as("admin").unwrap().batch_execute(&grants).unwrap();
    let (before, cleaner) = (site.dump(), site.with_var("DATABASE_URL", site.database.url_as("retain")));
    assert_eq!(cleaner.apply(TRASH).gone().len(), 2);
    // Holds that cannot be read are not absent.
    assert!(failure(Ok(site.preview(KEEP))).contains("permission denied"));
    cleaner.restore_all();
    assert_eq!(site.dump(), before);
}

#[test]
fn a_guard_that_is_out_of_reach_keeps_every_session() {
    for (table, path, change) in [
        ("legal.held", "public", "ALTER TABLE held SET SCHEMA legal"),
        ("held", "public", "ALTER TABLE held SET SCHEMA legal"),
        ("held", "public,legal", "ALTER TABLE held SET SCHEMA legal; REVOKE USAGE ON SCHEMA legal FROM CURRENT_USER"),
    ] {
        let Some(mut site) = own("CREATE SCHEMA legal; CREATE TABLE held AS SELECT 1 AS id") else { return };
        site.world.stores = site.stores.replace("archive ", &format!(r#"keep "held" "id" table="{table}"; archive "#));
        if (table, path) == ("held", "public") {
            site.apply(KEEP);
        }
        site.sql(change);
        let plan = site.with_var("PGOPTIONS", format!("-c search_path={path}")).plan(DELETE);
        assert!(plan.gone().is_empty() && plan.warning("unfamiliar-schema").is_some(), "{table} {path}");
    }
}

#[test]
fn a_schema_that_the_role_may_not_use_is_not_passed_over() {
    let staging = "CREATE SCHEMA staging; CREATE TABLE staging.chat (LIKE chat); REVOKE USAGE ON SCHEMA staging FROM CURRENT_USER";
    let Some(site) = own(staging) else { return };
    assert!(failure(Ok(site.with_var("PGOPTIONS", "-c search_path=staging,public").preview(DELETE))).contains("USAGE"));

    site.sql("GRANT USAGE ON SCHEMA staging TO CURRENT_USER; DROP TABLE staging.chat");
    site.sql("CREATE TABLE staging.billing AS SELECT 1 AS session_id");
    let behind = site.with_var("PGOPTIONS", "-c search_path=public,staging");
    assert_eq!(behind.plan(DELETE).gone(), ["2"]);
    site.sql("REVOKE USAGE ON SCHEMA staging FROM CURRENT_USER");
    assert_eq!(behind.plan(DELETE).gone(), [""; 0]);
}
