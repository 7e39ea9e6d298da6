//! Google's Agent Development Kit: ids of several columns.

use std::sync::Arc;

use retain_engine::one_off::{Remove, RemoveRequest};
use retain_engine::session::Fact;
use retain_synth::google_adk::Service;
use retain_synth::{GoogleAdk, Spec, Store, inspect};

use crate::support::process::Agent;
use crate::support::process::Order;
use crate::support::{Check, DELETE, KEEP, NOW, TRASH, Watcher, World};

const STORE: &str = r#"store "google-adk" path="app/.adk/session.db""#;

/// Each session by its user, its own id and its age.
fn sessions(service: Service, sessions: &[(&str, &str, u32)]) -> (World, GoogleAdk) {
    let world = World::new(STORE);
    let mut adk = GoogleAdk::create(&world.path, service, NOW).unwrap();
    for &(user, id, days) in sessions {
        adk.add_for(user, &Spec::new(id).days(days)).unwrap();
    }
    adk.close().unwrap();
    (world, adk)
}

fn execute(adk: &mut GoogleAdk, sql: &str) {
    adk.database.execute(sql).and_then(|()| adk.close()).unwrap();
}

fn users_with_state(adk: &GoogleAdk) -> Vec<String> {
    inspect::column(&adk.db, "SELECT user_id FROM user_states").unwrap()
}

#[test]
fn sessions_that_share_a_part_or_a_spelling_stay_apart() {
    for service in [Service::Database, Service::Sqlite] {
        let all = [("ann", "s1", 200), ("bob", "s1", 2), ("a/b", "c", 200), ("a", "b/c", 2), ("a%2Fb", "c", 2)];
        let (world, adk) = sessions(service, &all);
        let facts = world.facts("shop/a%2Fb/c");
        assert_eq!((facts.user, facts.messages), (Fact::Known("a/b".into()), Fact::Known(2)));
        assert_eq!(facts.updated, Fact::Known("2026-06-15T00:00:00Z".parse().unwrap()));
        let before = world.tree();
        let report = world.apply(TRASH);
        assert_eq!((report.gone(), report.rows("events")), (vec!["shop/a%2Fb/c", "shop/ann/s1"], 4));
        assert_eq!(inspect::column(&adk.db, "SELECT user_id FROM sessions").unwrap(), ["a", "a%2Fb", "bob"]);
        inspect::check_sound(&adk.db).unwrap();
        world.restore_all();
        world.assert_is(&before);
    }
}

#[test]
fn an_event_that_is_dated_long_ago_does_not_age_its_session() {
    let (world, mut adk) = sessions(Service::Database, &[]);
    adk.add(Spec::new("imported").created(1).days(400).messages(0)).unwrap();
    adk.add(Spec::new("resumed").created(400).set("update_time", "2025-01-01 00:00:00.000000")).unwrap();
    adk.close().unwrap();
    assert_eq!(world.apply(DELETE).gone(), [""; 0]);
}

#[test]
fn a_users_state_outlives_their_sessions() {
    for rules in [DELETE, TRASH] {
        let (world, adk) = sessions(Service::Sqlite, &[("ann", "s1", 200), ("ann", "s2", 2), ("bob", "s1", 200)]);
        assert_eq!(world.apply(rules).gone(), ["shop/ann/s1", "shop/bob/s1"]);
        assert_eq!(users_with_state(&adk), ["ann", "bob"]);
    }
}

#[test]
fn a_users_state_goes_only_when_their_last_session_is_erased() {
    let all = [("ann", "s1", 200), ("ann", "s2", 2), ("bob", "s1", 200), ("eve", "s1", 200)];
    let (world, adk) = sessions(Service::Sqlite, &all);
    let rules = format!(r#"rule "asked" {{ match {{ user "ann" "bob" }}; delete after="90d" erase=#true }}; {DELETE}"#);
    assert_eq!(world.plan(&rules).rows("user_states"), 1);
    assert_eq!(world.apply(&rules).gone().len(), 3);
    assert_eq!(users_with_state(&adk), ["ann", "eve"]);

    let request = RemoveRequest { user: Some("eve".into()), erase: true, ..RemoveRequest::default() };
    let refusal = Remove::new(world.job(KEEP), request, &world.host).err().unwrap();
    assert!(refusal.to_string().contains("`user_states` stays"));
}

#[test]
fn a_users_state_stays_if_one_of_their_sessions_is_only_deleted_in_an_earlier_batch() {
    let (world, mut adk) = sessions(Service::Sqlite, &[("ann", "large", 200), ("ann", "small", 200)]);
    execute(&mut adk, "PRAGMA journal_mode = WAL; UPDATE sessions SET state = hex(zeroblob(1e6)) WHERE id = 'large'");
    let _agent = Agent::connect(&adk.db);
    let rules = format!(r#"rule "small" {{ match {{ id "*/small" }}; delete after="90d" erase=#true }}; {DELETE}"#);
    assert_eq!((world.apply(&rules).gone().len(), users_with_state(&adk)), (2, vec!["ann".to_owned()]));
}

#[test]
fn a_restore_brings_a_users_state_back_only_if_that_is_gone() {
    let (world, mut adk) = sessions(Service::Sqlite, &[("ann", "s1", 200), ("bob", "s1", 200)]);
    execute(&mut adk, "UPDATE user_states SET state = 'then'");
    world.apply(TRASH);
    execute(&mut adk, "DELETE FROM user_states WHERE user_id = 'bob'; UPDATE user_states SET state = 'now'");
    world.restore_all();
    assert_eq!(inspect::column(&adk.db, "SELECT user_id || state FROM user_states").unwrap(), ["annnow", "bobthen"]);
}

#[test]
fn artifacts_go_with_the_session_whose_whole_id_they_bear() {
    let (world, _) = sessions(Service::Sqlite, &[("ann", "s1", 200), ("bob", "s1", 2)]);
    for owner in ["ann/sessions/s1", "bob/sessions/s1", "eve/sessions/s1", "ann"] {
        world
            .put(format!("app/.adk/artifacts/apps/shop/users/{owner}/artifacts/map/versions/0/map"), "x", 200)
            .unwrap();
    }
    let before = world.tree();
    let own = world.path.join("app/.adk/artifacts/apps/shop/users/ann/sessions/s1/artifacts");
    assert_eq!(world.apply(TRASH).paths(), [own]);
    world.restore_all();
    world.assert_is(&before);
}

#[test]
fn a_hold_names_the_whole_id() {
    let (world, _) = sessions(Service::Sqlite, &[("ann", "s1", 200), ("bob", "s1", 200)]);
    let rules = format!(r#"hold "case" reason="Legal" {{ match {{ id "shop/ann/s1" }} }}; {DELETE}"#);
    assert_eq!(world.apply(&rules).gone(), ["shop/bob/s1"]);
}

#[test]
fn an_unknown_table_keeps_the_sessions_that_it_may_name() {
    let (world, mut adk) = sessions(Service::Sqlite, &[("ann", "s1", 200), ("bob", "s1", 200), ("bob", "s2", 200)]);
    execute(
        &mut adk,
        "CREATE TABLE feedback (app_name, user_id, session_id); INSERT INTO feedback VALUES ('shop', 'ann', 's1')",
    );
    let plan = world.plan(DELETE);
    assert_eq!(plan.gone(), ["shop/bob/s1", "shop/bob/s2"]);
    let line = r#"rows "feedback" column="app_name/user_id/session_id""#;
    assert!(plan.warning("unknown-table").unwrap().contains(line));
    assert_eq!(world.with_stores(&format!("{STORE} {{ {line} }}")).plan(DELETE).rows("feedback"), 1);

    let partial = world.with_stores(&format!(r#"{STORE} {{ rows "feedback" }}"#)).plan(DELETE);
    assert_eq!(partial.gone(), [""; 0]);
    assert!(partial.warnings.iter().any(|warning| warning.message.contains("one column for each part")));

    execute(&mut adk, "ALTER TABLE feedback DROP COLUMN user_id");
    assert_eq!(world.plan(DELETE).gone(), ["shop/bob/s2"]);
}

#[test]
fn tables_of_the_same_names_in_another_application_are_left_alone() {
    let (world, mut adk) = sessions(Service::Sqlite, &[("ann", "s1", 200)]);
    execute(&mut adk, "ALTER TABLE events DROP COLUMN invocation_id");
    let before = world.tree();
    assert_eq!(world.apply(DELETE).gone(), [""; 0]);
    world.assert_is(&before);
}

#[test]
fn a_part_that_is_not_text_keeps_its_session() {
    let (world, mut adk) = sessions(Service::Sqlite, &[("ann", "s1", 200), ("bob", "s1", 200)]);
    execute(&mut adk, "UPDATE sessions SET user_id = CAST(user_id AS BLOB) WHERE user_id = 'ann'");
    assert_eq!(world.apply(DELETE).gone(), ["shop/bob/s1"]);
}

#[test]
fn a_run_that_is_killed_at_any_step_loses_no_session() {
    let (world, _) = sessions(Service::Database, &[("a/b", "s1", 200), ("bob", "s1", 2)]);
    let (start, before, counter) = (world.image(), world.tree(), Arc::new(Watcher::default()));
    world.watched(counter.clone()).apply(TRASH);
    for step in 0..counter.steps().len() {
        world.go_back_to(&start);
        Order::Apply(TRASH.into()).die_at(step, &world);
        world.apply(KEEP);
        world.apply(TRASH);
        world.restore_all();
        world.assert_is(&before);
    }
}
