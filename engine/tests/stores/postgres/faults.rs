//! Connections that are lost, and servers that crash, at each step of a run.

use std::sync::Arc;

use retain_engine::job::Task;
use retain_engine::{Selection, host::Step};
use retain_synth::postgres::Framework::{LangGraph, OpenAiAgents};

use super::{Site, start};
use crate::support::{DELETE, KEEP, TRASH, Watcher};

const DISCONNECT: &str = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
    WHERE datname = current_database() AND application_name = 'retain'";

impl Site {
    /// Each old session is in the store with all its rows, or in the trash with none left, before any recovery.
    #[track_caller]
    fn assert_whole(&self, before: &[String], may_be_in_both: bool) {
        for name in ["first", "second"] {
            let had: Vec<_> = before.iter().filter(|row| row.contains(name)).cloned().collect();
            let is_in_trash = self.trash().iter().any(|bundle| bundle.sessions[0].contains(name));
            let has = self.rows_with(name);
            assert!(
                if has.is_empty() { is_in_trash } else { has == had && (may_be_in_both || !is_in_trash) },
                "{name}"
            );
        }
    }

    /// The next runs finish whatever was begun, and bring all back.
    #[track_caller]
    fn assert_recovers(&self, before: &[String]) {
        self.apply(KEEP);
        self.restore_all();
        assert_eq!(self.dump(), before);
        assert_eq!(
            self.sql("SELECT name FROM retain.state_files WHERE folder = 'trash' OR name LIKE '%.journal'"),
            [""; 0]
        );
    }
}

#[test]
fn a_lost_connection_at_any_step_leaves_each_family_whole() {
    for (framework, task) in [(LangGraph, Task::Apply), (OpenAiAgents, Task::Restore(Selection::All))] {
        let Some((site, _)) = Site::filled(framework) else { return };
        let (before, is_restore) = (site.dump(), matches!(task, Task::Restore(_)));
        for number in 0.. {
            // A restored session is young again.
            let world = site.later(100 * number as i64);
            let rules = r#"rule "old" { match { id "first" "second*" }; trash after="90d" }"#;
            if is_restore {
                world.apply(rules);
            }
            let database = site.database.clone();
            let watcher =
                Watcher::at(number, move |_| database.sql(DISCONNECT).map(drop).map_err(std::io::Error::other));
            drop(world.watched(Arc::clone(&watcher)).run(rules, &task));
            site.assert_whole(&before, is_restore);
            Site { world, database: site.database.clone() }.assert_recovers(&before);
            if watcher.steps().len() <= number {
                assert!(watcher.steps().contains(&Step::Commit));
                break;
            }
        }
    }
}

#[test]
fn a_crash_of_the_server_leaves_each_family_whole() {
    let server = Arc::new(start(""));
    for step in [Step::Commit, Step::Receipt] {
        let Some(site) = Site::on(Option::as_ref(&server), "openai-agents") else { return };
        site.fill(OpenAiAgents);
        let (before, server) = (site.dump(), Arc::clone(&server));
        let crash = move |_: &Watcher| server.iter().try_for_each(|it| it.crash()).map_err(std::io::Error::other);
        assert!(site.watched(Watcher::before(step, crash)).run(TRASH, &Task::Apply).unwrap().failed());
        assert_eq!(site.trash().len(), if step == Step::Commit { 0 } else { 2 });
        site.assert_whole(&before, false);
        site.assert_recovers(&before);
    }
}

#[test]
fn a_deletion_that_loses_its_connection_is_whole_and_gets_its_receipt() {
    for (step, deleted) in [(Step::Commit, 0), (Step::Receipt, 2)] {
        let Some((site, _)) = Site::filled(OpenAiAgents) else { return };
        let database = site.database.clone();
        let watcher = Watcher::before(step, move |_| database.sql(DISCONNECT).map(drop).map_err(std::io::Error::other));
        assert!(site.watched(watcher).run(DELETE, &Task::Apply).unwrap().failed());
        assert_eq!(site.sql("SELECT count(*) FROM agent_messages"), [(4 * (3 - deleted)).to_string()]);
        site.apply(KEEP);
        assert_eq!(
            site.job(KEEP).log("", 10).unwrap().runs.iter().map(|run| run.report.totals.deleted).sum::<u64>(),
            deleted
        );
    }
}
