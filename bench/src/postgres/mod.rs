//! Retain in PostgreSQL, against each library's own cleanup, plain set-based SQL, and itself on a tenth of the store.

use jiff::{SignedDuration, Timestamp};
use retain_synth::postgres::Framework::{self, GoogleAdk, LangGraph, OpenAiAgents};

use crate::case::{APPLY, Case, Goal, Job, Line, Side};
use crate::fixture::Fixture;
use crate::peers::{HALF, cutoff, delete};

mod cluster;

pub(crate) use cluster::{Cluster, run_sql};

const SESSIONS: usize = 4_000;
const FLAT_MEMORY: Goal = Goal::Megabytes(200);
const THREAD_TABLES: [&str; 3] = ["checkpoints", "checkpoint_writes", "checkpoint_blobs"];

pub(crate) fn cases() -> Vec<Case> {
    let store = |framework: Framework| format!("{} url-env=\"DATABASE_URL\"", framework.kind());
    let trim = |count| {
        let policy = format!("store {} trim=\"{HALF}d\"\n", store(LangGraph));
        Side::new(Fixture::Postgres(LangGraph, count), &policy, APPLY)
    };
    let mut cases = Vec::from(rows("langgraph-trim", trim, LangGraph, Some(4.0), plain_trim()));
    for (framework, goal) in [(LangGraph, None), (GoogleAdk, Some(10.0)), (OpenAiAgents, Some(10.0))] {
        let side = |count| delete(Fixture::Postgres(framework, count), &store(framework), HALF);
        cases.extend(rows(&format!("{}-delete", framework.kind()), side, framework, goal, plain_delete(framework)));
    }
    cases
}

/// One job, three ways. `goal` is how many times as fast as the library it is to be.
fn rows(job: &str, side: impl Fn(usize) -> Side, framework: Framework, goal: Option<f64>, sql: String) -> [Case; 3] {
    let case = |peer: &str, count| Case::new(&format!("pg/{job}{peer}"), Job::Remove, side(count));
    let library = ["self-timed", framework.kind(), "-c", include_str!("libraries.py"), job, &expired(framework)];
    let library: Line = library.map(str::to_owned).into();
    [
        Case { goals: Vec::from_iter(goal.map(Goal::Faster)), ..case("", SESSIONS).against([library]) },
        case("-sql", SESSIONS).against([vec!["bench".into(), "postgres".into(), sql]]).goal(Goal::Within(2.0)),
        Case { peer: Some(side(SESSIONS)), ..case("-10x", SESSIONS * 10) }.goal(Goal::Within(12.0)).goal(FLAT_MEMORY),
    ]
}

/// A query for the keys of the older half of the sessions.
fn expired(framework: Framework) -> String {
    let plain = |time: Timestamp| time.strftime("%F %T").to_string();
    match framework {
        LangGraph => format!(
            "SELECT thread_id FROM checkpoints GROUP BY 1 HAVING max(checkpoint_id) < '{}'",
            retain_synth::langgraph::checkpoint_id(cutoff(HALF), 0)
        ),
        GoogleAdk => {
            format!("SELECT app_name, user_id, id FROM sessions WHERE update_time < '{}'", plain(cutoff(HALF)))
        }
        // Its times have no zone, and retain takes each as the latest that it can be.
        OpenAiAgents => format!(
            "SELECT session_id FROM agent_sessions WHERE updated_at < '{}'",
            plain(cutoff(HALF) - SignedDuration::from_hours(12))
        ),
    }
}

/// Where there is a cascade, it takes the other rows.
fn plain_delete(framework: Framework) -> String {
    let expired = expired(framework);
    match framework {
        LangGraph => {
            let delete = |table| format!("DELETE FROM {table} WHERE thread_id IN (TABLE old);");
            format!("CREATE TEMP TABLE old AS {expired}; ANALYZE old; {}", THREAD_TABLES.map(delete).concat())
        }
        GoogleAdk => format!("DELETE FROM sessions WHERE (app_name, user_id, id) IN ({expired})"),
        OpenAiAgents => format!("DELETE FROM agent_sessions WHERE session_id IN ({expired})"),
    }
}

/// Keeps each head, with its writes and the blobs that it names. This would empty a delta channel.
fn plain_trim() -> String {
    let in_namespace = "USING head WHERE (old.thread_id, old.checkpoint_ns) = (head.thread_id, head.checkpoint_ns)";
    format!(
        "CREATE TEMP TABLE head AS
         SELECT DISTINCT ON (1, 2) thread_id, checkpoint_ns, checkpoint_id, checkpoint -> 'channel_versions' AS versions
         FROM checkpoints WHERE thread_id IN ({}) ORDER BY 1, 2, 3 DESC;
         ANALYZE head;
         DELETE FROM checkpoints old {in_namespace} AND old.checkpoint_id < head.checkpoint_id;
         DELETE FROM checkpoint_writes old {in_namespace} AND old.checkpoint_id < head.checkpoint_id;
         DELETE FROM checkpoint_blobs old {in_namespace} AND old.version IS DISTINCT FROM head.versions ->> old.channel",
        expired(LangGraph)
    )
}
