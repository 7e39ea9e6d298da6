//! Triggers, which cannot be switched off in a server, and may do more or less than the plan.

use retain_synth::postgres::Framework::OpenAiAgents;

use super::Site;
use super::schemas::own;
use crate::support::{Check, DELETE, TRASH};

#[test]
fn archiving_waits_for_an_ignore_line_if_a_trigger_sets_another_column() {
    let Some(mut site) = own(
        "CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.updated = now(); RETURN NEW; END $$;
         CREATE TRIGGER touch BEFORE UPDATE ON chat FOR EACH ROW EXECUTE FUNCTION touch()",
    ) else {
        return;
    };
    let (before, archive) = (site.dump(), r#"rule "old" { archive after="90d" }"#);
    let warnings = site.apply(archive).warnings;
    assert!(warnings.iter().any(|it| it.message.contains(r#"ignore "chat.updated""#)), "{warnings:?}");
    assert_eq!(site.dump(), before);
    site.world.stores = site.stores.replace("archive ", r#"ignore "chat.updated"; archive "#);
    site.apply(archive);
    assert_eq!(site.sql("SELECT id FROM chat WHERE hidden ORDER BY 1"), ["1", "2"]);
}

fn trigger(when: &str, body: &str) -> String {
    format!(
        "CREATE TABLE audit (what text); INSERT INTO audit VALUES ('kept');
         CREATE FUNCTION fire() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; RETURN NEW; END $$;
         CREATE {when} EXECUTE FUNCTION fire()"
    )
}

#[test]
fn a_trigger_that_does_more_or_less_keeps_only_its_own_session() {
    let row = "ON agent_sessions FOR EACH ROW WHEN (OLD.session_id = 'first')";
    let after = format!("TRIGGER t AFTER DELETE {row}");
    let deferred =
        format!("CONSTRAINT TRIGGER t AFTER DELETE {}", row.replace("FOR EACH", "INITIALLY DEFERRED FOR EACH"));
    let before = format!("TRIGGER t BEFORE DELETE {row}");
    let cases = [
        (&after, "INSERT INTO audit VALUES ('gone')", "`audit`"),
        (&deferred, "DELETE FROM audit", "`audit`"),
        (&after, "TRUNCATE audit", "would also change"),
        (&after, "DELETE FROM agent_messages WHERE session_id = 'young'", "other rows of `agent_messages`"),
        (&after, "RAISE 'under review'", "under review"),
        (&before, "RETURN NULL", "a trigger keeps rows"),
    ];
    for ((when, body, why), rules) in cases.into_iter().flat_map(|case| [(case, DELETE), (case, TRASH)]) {
        let Some((site, [first, second, _])) = Site::filled(OpenAiAgents) else { return };
        site.sql(&trigger(when, body));
        let mut expected = site.dump();
        expected.retain(|row| !row.contains("second"));
        let done = site.apply(rules);
        assert!(done.gone() == [&second] && done.session(&first).reason.contains(why), "{body}: {:?}", done.warnings);
        assert_eq!((site.dump(), site.trash().len()), (expected, usize::from(rules == TRASH)), "{body}");
    }
}

#[test]
fn a_trigger_may_write_to_a_table_that_is_ignored() {
    let Some((site, _)) = Site::filled(OpenAiAgents) else { return };
    site.sql(&trigger("TRIGGER t AFTER DELETE ON agent_sessions FOR EACH ROW", "INSERT INTO audit VALUES ('gone')"));
    site.with_stores(&format!(r#"{} {{ ignore "audit" }}"#, site.stores)).apply(DELETE);
    assert_eq!(site.sql("SELECT count(*) FROM audit; SELECT session_id FROM agent_sessions"), ["3", "young"]);
}

#[test]
fn a_bundle_stays_if_a_trigger_changes_what_comes_back() {
    let Some((site, _)) = Site::filled(OpenAiAgents) else { return };
    site.apply(TRASH);
    site.sql(&trigger("TRIGGER t BEFORE INSERT ON agent_messages FOR EACH ROW", "NEW.created_at = now()"));
    assert!(site.restore_all().warning("bundle-kept").unwrap().contains("trigger"));
    assert_eq!(site.trash().len(), 2);
}

/// Chats 1 and 3 have a turn each, and `body` runs after each `event` on a turn.
fn with_trigger(event: &str, body: &str) -> Option<Site> {
    own(&format!(
        "CREATE TABLE turn (chat int REFERENCES chat ON DELETE CASCADE); INSERT INTO turn VALUES (1), (3);
         CREATE TABLE invoice (total int); INSERT INTO invoice VALUES (100);
         CREATE FUNCTION act() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; RETURN NULL; END $$;
         CREATE TRIGGER act AFTER {event} ON turn FOR EACH ROW EXECUTE FUNCTION act()"
    ))
}

#[test]
fn a_trigger_may_not_delete_the_rows_of_an_ignored_table() {
    let Some(mut site) = with_trigger("DELETE", "DELETE FROM invoice") else { return };
    site.world.stores = site.stores.replace("archive ", "ignore \"invoice\"; archive ");
    assert_eq!(site.apply(DELETE).gone(), ["2"]);
    assert_eq!(site.sql("SELECT total FROM invoice"), ["100"]);
}

#[test]
fn a_restore_keeps_its_bundle_if_a_trigger_reaches_other_rows() {
    for (body, is_back) in [
        ("UPDATE invoice SET total = 99", true),
        ("DELETE FROM turn WHERE chat = 3", false),
        ("INSERT INTO invoice (total) VALUES (99)", false),
    ] {
        let Some(site) = with_trigger("INSERT", body) else { return };
        site.apply(TRASH);
        let report = site.restore("1").unwrap().stores.remove(0);
        assert_eq!((report.restored.len(), site.trash().len()), (usize::from(is_back), 2), "{body}");
        assert_eq!(site.sql("SELECT count(*) FROM turn WHERE chat = 3"), ["1"]);
    }
}

#[test]
fn a_trigger_may_not_write_to_a_foreign_table() {
    let Some(site) = with_trigger("DELETE", "DELETE FROM far") else { return };
    let name = &site.database.name;
    let foreign = format!(
        "CREATE EXTENSION postgres_fdw; CREATE TABLE near AS SELECT 1 AS n;
         DO $$ BEGIN EXECUTE format('CREATE SERVER own FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host %L, port %L, dbname %L)',
             current_setting('unix_socket_directories'), current_setting('port'), '{name}'); END $$;
         CREATE USER MAPPING FOR PUBLIC SERVER own OPTIONS (user 'admin', password_required 'false');
         CREATE FOREIGN TABLE far (n int) SERVER own OPTIONS (table_name 'near'); GRANT ALL ON far, near TO PUBLIC"
    );
    site.database.connect_as("admin").unwrap().batch_execute(&foreign).unwrap();
    let report = site.apply(DELETE);
    assert!(report.gone() == ["2"] && report.session("1").reason.contains("`far`"));
    assert_eq!(site.sql("SELECT n FROM near"), ["1"]);
}

#[test]
fn an_erasure_names_the_statistics_and_each_table_that_triggers_may_fill() {
    let Some(mut site) = own("CREATE TABLE audit (entry text)") else { return };
    site.world.stores = site.world.stores.replace("archive \"hidden\"", "ignore \"audit\"; archive \"hidden\"");
    let report = site.apply(r#"rule "old" { delete after="90d" erase=#true }"#);
    assert!(["statistics", "`audit`"].iter().all(|it| report.warning("survives-erasure").unwrap().contains(it)));
}
