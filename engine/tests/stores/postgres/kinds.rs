//! Each command, on each built-in kind.

use retain_engine::conversation::Needle;
use retain_engine::job::{Approval, Query, Task, Whereabouts};
use retain_engine::one_off::{Remove, RemoveRequest};
use retain_engine::{Error, Job, Refusal};
use retain_synth::Spec;
use retain_synth::postgres::Framework::{GoogleAdk, LangGraph, OpenAiAgents};

use super::{Site, for_each_framework, host_for};
use crate::support::{Check, DELETE, KEEP, TRASH, failure, only};

#[test]
fn a_preview_needs_only_to_read_and_foresees_the_run() {
    for_each_framework(|_, site, [first, second, _]| {
        let before = site.dump();
        let reader = site.with_var("PGOPTIONS", "-c default_transaction_read_only=on");
        let plan = reader.plan(DELETE);
        assert_eq!(plan.gone(), [&first, &second]);
        assert_eq!((site.dump(), site.sql("SELECT FROM pg_namespace WHERE nspname = 'retain'").len()), (before, 0));
        assert!(failure(reader.run(DELETE, &Task::Apply)).contains("read-only"));

        let young = site.rows_with("young");
        let done = site.apply(DELETE);
        assert_eq!((done.gone(), &done.tables), (plan.gone(), &plan.tables));
        assert_eq!((done.totals.bytes_returned, done.totals.bytes_waiting), (0, plan.totals.bytes_waiting));
        assert!(done.totals.bytes_waiting > 0 && done.warnings == plan.warnings, "{:?}", done.warnings);
        assert_eq!((site.rows_with("first"), site.rows_with("young")), (Vec::new(), young));
        assert_eq!(site.paths().len(), 1, "the host's own disk has nothing");
    });
}

#[test]
fn another_host_finds_the_trash_and_the_receipts() {
    for_each_framework(|framework, site, [first, ..]| {
        let before = site.dump();
        site.apply(TRASH);
        let other = host_for(&site.database, framework.kind());
        assert_eq!(other.trash().len(), 2);
        let query = Query { text: Some(Needle::regex("first").unwrap()), ..Query::default() };
        let found = other.job(KEEP).sessions(&query, &other.host).sessions;
        assert_eq!(Vec::from_iter(found.iter().map(|it| (&*it.id, it.whereabouts))), [(&*first, Whereabouts::Trash)]);

        assert_eq!(other.restore_all().restored.len(), 2);
        assert_eq!((site.dump(), site.trash().len()), (before, 0));
        assert_eq!(site.job(KEEP).log("", 10).unwrap().runs.len(), 2);
        let status = site.job(KEEP).status(&site.host).remove(0);
        assert!(status.error.is_none() && status.sessions == 3 && status.last_run.is_some(), "{status:?}");
    });
}

#[test]
fn a_bundle_is_purged_when_its_grace_ends() {
    let Some((site, _)) = Site::filled(OpenAiAgents) else { return };
    let rule = r#"rule "old" { match { id "first" }; trash after="90d" grace="5d" }"#;
    site.apply(rule);
    assert_eq!(site.later(4).apply(rule).purges.len(), 0);
    assert_eq!(site.later(6).apply(rule).purges.len(), 1);
    assert_eq!(site.sql("SELECT count(*) FROM retain.state_files WHERE folder = 'trash'"), ["0"]);
}

#[test]
fn a_hold_binds_every_host_and_its_backup_outlasts_the_application() {
    let Some((site, [first, ..])) = Site::filled(OpenAiAgents) else { return };
    let held = site.rows_with("first");
    site.apply(&format!(r#"hold "case" reason="audit" {{ match {{ id "first" }} }}; {KEEP}"#));
    let other = host_for(&site.database, "openai-agents");
    assert!(matches!(other.run(DELETE, &Task::Apply), Err(Error::Refused(Refusal::DroppedHold { .. }))));

    let stores = || Job::for_stores(&[format!("openai-agents={}", site.database.url())], &other.host).unwrap();
    let request = RemoveRequest { ids: [first.clone()].into(), ..RemoveRequest::default() };
    let remove = Remove::new(stores(), request, &other.host).unwrap();
    assert!(remove.begin(&other.host).err().unwrap().to_string().contains("case"));

    site.sql("DELETE FROM agent_sessions WHERE session_id = 'first'");
    only(other.restore(&first).unwrap());
    assert_eq!(site.rows_with("first"), held);
}

#[test]
fn erasing_a_user_takes_their_sessions_and_says_what_it_cannot_reach() {
    let Some(site) = Site::of("google-adk") else { return };
    let of = |user: &str, name: &str| Spec::new(name).days(100).set("user_id", user);
    site.add(GoogleAdk, [of("bobby", "s1"), of("bobby", "s2"), of("carol", "s1")]);
    let others = site.rows_with("carol");
    let request = RemoveRequest { user: Some("bobby".into()), erase: true, ..RemoveRequest::default() };
    let remove = Remove::new(site.job(KEEP), request, &site.host).unwrap();
    let done = only(remove.begin(&site.host).unwrap().execute(Approval::default()).unwrap());
    assert_eq!((site.rows_with("bobby"), site.rows_with("carol")), (Vec::new(), others));
    assert!(!done.erasure_pending && done.warnings.iter().any(|it| it.message.contains("replicas or backups")));
}

#[test]
fn a_time_without_a_zone_is_as_late_as_it_can_be() {
    let Some(site) = Site::of("openai-agents") else { return };
    site.add(OpenAiAgents, [Spec::new("due").days(90.6), Spec::new("west").days(90.4)]);
    assert_eq!(site.with_var("PGOPTIONS", "-c TimeZone=Asia/Tokyo -c DateStyle=German").plan(DELETE).gone(), ["due"]);
    site.sql("SET TimeZone = 'UTC'; ALTER TABLE agent_sessions ALTER updated_at TYPE timestamptz");
    assert_eq!(site.plan(DELETE).gone(), ["due", "west"]);
}

#[test]
fn a_thread_that_waits_or_has_no_date_stays() {
    let Some(site) = Site::of("langgraph") else { return };
    let old = |name| Spec::new(name).days(100);
    site.add(LangGraph, [old("due"), old("interrupted").open(), old("paused"), old("undated")]);
    site.sql(
        r#"UPDATE checkpoints SET checkpoint = jsonb_set(checkpoint, '{channel_values}', '{"branch:to:tools": null}')
           WHERE thread_id = 'paused';
           UPDATE checkpoints SET checkpoint_id = 'step-' || checkpoint_id WHERE thread_id = 'undated'"#,
    );
    assert_eq!(site.apply(DELETE).gone(), ["due"]);
}

#[test]
fn a_trim_keeps_each_head_with_all_that_it_needs() {
    let Some(site) = Site::of("langgraph") else { return };
    let old = |name| Spec::new(name).days(30).messages(5);
    let delta = old("delta").set("counters_since_delta_snapshot", 1);
    site.add(LangGraph, [old("plain"), old("waiting").open(), delta, old("snapshot"), old("young").days(1)]);
    site.sql(
        r#"UPDATE checkpoints SET checkpoint = jsonb_set(checkpoint, '{channel_values}', '{"messages": true}')
           WHERE thread_id = 'snapshot';
           INSERT INTO checkpoint_blobs VALUES ('plain', '', 'messages', lpad('6', 32, '0') || '.0.1', 'msgpack', 'early')"#,
    );
    let whole = || ["delta", "snapshot", "young"].map(|thread| site.rows_with(&format!("({thread},")));
    let (before, trimming) = (whole(), site.with_stores(&format!(r#"{} trim="7d""#, site.stores)));
    let (plan, done) = (trimming.plan(KEEP), trimming.apply(KEEP));
    assert_eq!((&done.tables, whole()), (&plan.tables, before));
    assert_eq!(["checkpoints", "checkpoint_writes", "checkpoint_blobs"].map(|table| done.rows(table)), [8, 8, 8]);

    let blobs = "SELECT channel, split_part(version, '.', 1)::int FROM checkpoint_blobs WHERE thread_id = 'plain' ORDER BY 1, 2";
    assert_eq!(site.sql(blobs), ["messages|5", "messages|6", "profile|1"]);
    assert_eq!(site.sql("SELECT channel FROM checkpoint_writes WHERE thread_id = 'waiting'"), ["__interrupt__"]);
    assert_eq!(trimming.plan(KEEP).tables, []);
}

#[test]
fn a_thread_keeps_its_user_after_a_run_that_names_none() {
    let Some(site) = Site::of("langgraph") else { return };
    site.add(LangGraph, [Spec::new("resumed").days(30).messages(5).set("user_id", "ann")]);
    site.sql("UPDATE checkpoints SET metadata = metadata - 'user_id' WHERE parent_checkpoint_id IS NOT NULL");
    assert_eq!(site.with_stores(&format!(r#"{} trim="7d""#, site.stores)).apply(KEEP).tables, []);
    assert_eq!(site.facts("resumed").user.known(), Some(&"ann".into()));
}

#[test]
fn two_kinds_share_a_database_and_a_run() {
    let Some((site, _)) = Site::filled(LangGraph) else { return };
    site.add(OpenAiAgents, ["one", "two"].map(|name| Spec::new(name).days(100)));
    let before = site.dump();
    let both = site.with_stores(&format!("{}\nstore \"openai-agents\" url={:?}", site.stores, site.database.url()));
    let done = both.run(TRASH, &Task::Apply).unwrap();
    assert_eq!(
        Vec::from_iter(done.stores.iter().map(|store| store.gone().len())),
        [2, 2],
        "{:?}",
        done.stores[0].warnings
    );
    assert_eq!(both.job(KEEP).log("", 1).unwrap().runs[0].report.stores.len(), 2);
    both.run(KEEP, &Task::Restore(retain_engine::Selection::All)).unwrap();
    assert_eq!(site.dump(), before);
}

#[test]
fn what_makes_no_sense_in_a_server_says_why() {
    let Some((site, _)) = Site::filled(OpenAiAgents) else { return };
    assert!(failure(site.run(KEEP, &Task::Optimize { via: None })).contains("nothing to optimize"));
    let with_files = Job::for_stores(&[format!("codex={}", site.database.url())], &site.host);
    assert!(with_files.err().unwrap().to_string().contains("in files"));
    let wrong_kind = host_for(&site.database, "langgraph").preview(DELETE);
    assert!(failure(Ok(wrong_kind)).contains("there is no table `checkpoints`"));
}

#[test]
fn langgraphs_json_of_another_shape_is_not_taken_to_say_nothing() {
    let Some(site) = Site::of("langgraph") else { return };
    site.add(LangGraph, ["plain", "metadata", "checkpoint"].map(|name| Spec::new(name).days(200)));
    for column in ["metadata", "checkpoint"] {
        site.sql(&format!("UPDATE checkpoints SET {column} = to_jsonb({column}::text) WHERE thread_id = '{column}'"));
    }
    let hold = r#"hold "case" reason="Audit" { match { user "ana" } }"#;
    assert_eq!(site.plan(&format!("{hold}; {DELETE}")).gone(), ["plain"]);
}
