//! Beside an application that is writing, and beside another host.

use std::thread;
use std::time::Duration;

use retain_engine::host::Step;
use retain_engine::job::{Approval, Task};
use retain_engine::{Error, Refusal};
use retain_synth::postgres::Framework::{LangGraph, OpenAiAgents};

use super::{Site, for_each_framework, host_for};
use crate::support::{Check, DELETE, TRASH, Watcher, World, failure};

/// The next step of a run that has read the head of the thread `first`.
fn next_step(site: &Site) -> String {
    let head = site.sql("SELECT max(checkpoint_id) FROM checkpoints WHERE thread_id = 'first'").remove(0);
    format!("INSERT INTO checkpoints VALUES ('first', '', '1f2{}', '{head}', NULL, '{{}}')", &head[3..])
}

impl Site {
    /// The application runs `sql` just before `step`.
    fn with_write(&self, step: Step, sql: String) -> World {
        let database = self.database.clone();
        let write = move |_: &Watcher| database.sql(&sql).map(drop).map_err(std::io::Error::other);
        self.watched(Watcher::before(step, write))
    }
}

#[test]
fn a_session_that_changes_before_its_lock_stays_whole() {
    let writes = [
        "UPDATE agent_sessions SET updated_at = '2027-01-01' WHERE session_id = 'first'",
        "INSERT INTO agent_messages (session_id, message_data) VALUES ('first', 'more')",
        "UPDATE agent_messages SET message_data = message_data || ' ' WHERE session_id = 'first'",
    ];
    for (write, rules) in writes.into_iter().flat_map(|write| [(write, DELETE), (write, TRASH)]) {
        let Some((site, [first, second, _])) = Site::filled(OpenAiAgents) else { return };
        let rows = site.rows_with("first").len();
        let done = site.with_write(Step::Lock, write.to_owned()).apply(rules);
        assert!(done.gone() == [&second] && done.session(&first).reason.contains("changed"), "{write}");
        assert!(site.rows_with("first").len() >= rows && site.trash().len() == usize::from(rules == TRASH), "{write}");
    }
}

#[test]
fn a_session_that_a_writer_has_locked_is_passed_over() {
    for table in ["agent_sessions", "agent_messages"] {
        let Some((site, [first, second, _])) = Site::filled(OpenAiAgents) else { return };
        let mut writer = site.database.connect().unwrap();
        writer.batch_execute(&format!("BEGIN; SELECT FROM {table} WHERE session_id = 'first' FOR UPDATE")).unwrap();
        let done = site.apply(TRASH);
        assert!(done.gone() == [&second] && done.session(&first).reason.contains("another transaction"), "{table}");
        writer.batch_execute("UPDATE agent_messages SET message_data = '' WHERE session_id = 'first'; COMMIT").unwrap();
    }
}

#[test]
fn a_migration_during_the_run_stops_it() {
    let Some((site, _)) = Site::filled(OpenAiAgents) else { return };
    let migrating = site.with_write(Step::Lock, "ALTER TABLE agent_messages ADD more int DEFAULT 1".to_owned());
    assert!(failure(migrating.run(TRASH, &Task::Apply)).contains("schema"));
    assert_eq!((site.sql("SELECT count(*) FROM agent_sessions"), site.trash().len()), (vec!["3".to_owned()], 0));
}

#[test]
fn a_thread_that_is_written_to_at_any_step_of_its_removal_stays_whole() {
    for (rules, step) in
        [(DELETE, Step::Lock), (DELETE, Step::ChangeRows), (DELETE, Step::Commit), (TRASH, Step::Commit)]
    {
        let Some((site, [first, second, _])) = Site::filled(LangGraph) else { return };
        let before = site.rows_with("(first,");
        let done = site.with_write(step, next_step(&site)).apply(rules);
        let after = site.rows_with("(first,");
        assert!(after.len() == before.len() + 1 && before.iter().all(|row| after.contains(row)), "{step:?}");
        assert_eq!((done.gone(), done.rows("checkpoints")), (vec![&*second], 4), "{step:?}");
        assert!(site.trash().iter().all(|bundle| *bundle.sessions[0] != *first));
    }
}

#[test]
fn a_thread_is_put_back_for_a_writer_that_read_it_before_it_went() {
    let Some((site, [first, ..])) = Site::filled(LangGraph) else { return };
    let (before, write) = (site.rows_with("(first,").len(), next_step(&site));
    let mut writer = site.database.connect().unwrap();
    let done = thread::scope(|scope| {
        let run = scope.spawn(|| site.apply(DELETE));
        while !run.is_finished()
            && !writer.query("SELECT FROM checkpoints WHERE thread_id = 'first'", &[]).unwrap().is_empty()
        {
            thread::sleep(Duration::from_millis(5));
        }
        writer.batch_execute(&write).unwrap();
        run.join().unwrap()
    });
    assert!(done.session(&first).reason.contains("put back"));
    assert_eq!(site.rows_with("(first,").len(), before + 1);
}

#[test]
fn a_new_thread_with_the_id_of_one_that_just_went_gets_none_of_its_rows() {
    let Some((site, [first, ..])) = Site::filled(LangGraph) else { return };
    let write = "INSERT INTO checkpoints VALUES ('first', '', 'new', NULL, NULL, '{}')";
    let done = site.with_write(Step::Commit, write.to_owned()).apply(TRASH);
    assert_eq!((done.gone().len(), site.rows_with("(first,").len()), (2, 1));
    assert!(site.trash().iter().any(|bundle| *bundle.sessions[0] == *first));
}

#[test]
fn no_thread_goes_while_a_write_is_in_flight() {
    let Some((site, _)) = Site::filled(LangGraph) else { return };
    let (before, mut writer) = (site.dump(), site.database.connect().unwrap());
    writer.batch_execute(&format!("BEGIN; {}", next_step(&site))).unwrap();
    assert!(failure(site.run(DELETE, &Task::Apply)).contains("has been writing"));
    assert_eq!(site.dump(), before);
}

#[test]
fn a_restore_mends_a_thread_that_was_carried_on_much_later_and_no_namesake() {
    let Some((site, [first, second, _])) = Site::filled(LangGraph) else { return };
    let (before, write) = (site.rows_with("(first,").len(), next_step(&site));
    site.apply(TRASH);
    site.sql(&write);
    site.sql(&format!("INSERT INTO checkpoints VALUES ($${second}$$, '', 'new', NULL, NULL, '{{}}')"));
    assert!(failure(site.run(TRASH, &Task::Restore(retain_engine::Selection::All))).starts_with("1 bundle could not"));
    assert_eq!((site.rows_with("(first,").len(), site.rows_with("second").len()), (before + 1, 1));
    assert!(site.trash().iter().all(|bundle| *bundle.sessions[0] != *first));
}

#[test]
fn a_row_that_yields_to_a_carried_on_thread_keeps_its_bundle_and_no_other_thread_yields() {
    let Some((mut site, [first, second, _])) = Site::filled(LangGraph) else { return };
    site.sql(&format!(
        "CREATE TABLE threads (thread_id text PRIMARY KEY, slug text UNIQUE);
         INSERT INTO threads VALUES ('{first}', 'one'), ($${second}$$, 'two')"
    ));
    site.world.stores += r#" { rows "threads" column="thread_id" }"#;
    let write = next_step(&site);
    site.apply(TRASH);
    site.sql(&format!("{write}; INSERT INTO threads VALUES ('{first}', 'untitled'), ('new', 'two')"));
    assert!(failure(site.run(TRASH, &Task::Restore(retain_engine::Selection::All))).starts_with("1 bundle could not"));
    assert_eq!(site.trash().len(), 2);
}

#[test]
fn two_hosts_never_run_at_once() {
    for_each_framework(|framework, site, _| {
        let (job, other) = (site.job(DELETE), host_for(&site.database, framework.kind()));
        let run = job.begin(&Task::Apply, "test", &site.host).unwrap();
        assert!(matches!(other.run(DELETE, &Task::Apply), Err(Error::Refused(Refusal::Locked(_)))));
        assert_eq!(other.plan(DELETE).gone().len(), 2);
        drop(run);
        assert_eq!(other.apply(DELETE).gone().len(), 2);
    });
}

#[test]
fn a_run_that_has_lost_its_lock_writes_nothing_more() {
    let Some((site, _)) = Site::filled(OpenAiAgents) else { return };
    let (before, job) = (site.dump(), site.job(DELETE));
    let run = job.begin(&Task::Apply, "test", &site.host).unwrap();
    site.sql(
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
         WHERE datname = current_database() AND state = 'idle in transaction'",
    );
    site.apply(r#"hold "late" reason="audit" { match { id "*" } }"#);
    assert!(failure(run.execute(Approval::default())).contains("lock is lost"));
    assert_eq!(site.dump(), before);
}
