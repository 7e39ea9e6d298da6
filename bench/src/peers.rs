//! Retain against the agents' own cleanup, and against the plainest way to do the same.

use jiff::SignedDuration;

use crate::case::{APPLY, Case, Goal, Job, Line, Side, line, policy};
use crate::fixture::{Fixture, NOW, OPENCODE_DB, ZUNO_DB, scaled};

/// Windows in days, by the share of a year's sessions that they expire.
pub(crate) const THREE_QUARTERS: i64 = 91;
const TWO_THIRDS: i64 = 122;
pub(crate) const HALF: i64 = 182;
const A_TENTH: i64 = 328;

pub(crate) fn cases(scale: f64) -> Vec<Case> {
    let hermes = Fixture::RealHermes(2_000);
    let prune = |days, flag| line(&format!("hermes sessions prune --before {} {flag}", cutoff(days).strftime("%FT%T")));
    let preview = Side { timed: vec![line("retain plan policy.kdl")], ..delete(hermes, "hermes", TWO_THIRDS) };
    let trim = Side::new(Fixture::OpenCode(1_600), "store \"opencode\" trim=\"1h\"\n", APPLY);
    let find = format!("find .wave/projects -name *.jsonl ! -newermt @{} -delete", cutoff(HALF).as_second());
    vec![
        Case::new("peer/hermes-most", Job::Shrink, delete(hermes, "hermes", TWO_THIRDS))
            .against([prune(TWO_THIRDS, "--yes"), line("hermes sessions optimize")])
            .goal(Goal::Faster(7.0)),
        Case::new("peer/hermes-tenth", Job::Remove, delete(hermes, "hermes compact=never", A_TENTH))
            .against([prune(A_TENTH, "--yes")])
            .goal(Goal::Faster(2.0)),
        Case::new("peer/hermes-preview", Job::Preview, preview)
            .against([prune(TWO_THIRDS, "--dry-run")])
            .goal(Goal::Faster(3.0)),
        Case::new("peer/zuno", Job::Shrink, delete(Fixture::Zuno(3_000), "zuno", THREE_QUARTERS))
            .against([sql(ZUNO_DB, zunos_method(THREE_QUARTERS))])
            .goal(Goal::Faster(5.0)),
        Case::new("peer/opencode-trim", Job::Shrink, trim)
            .against([sql(OPENCODE_DB, "DELETE FROM event; VACUUM".into())])
            .goal(Goal::Faster(1.0)),
        Case::new(
            "peer/opencode-delete",
            Job::Remove,
            delete(Fixture::RealOpenCode(400), "opencode compact=never", HALF),
        )
        .against(expired(scaled(400, scale), HALF).map(|n| line(&format!("opencode session delete ses_{n:026}"))))
        .goal(Goal::Faster(100.0)),
        Case::new("peer/transcripts", Job::Remove, delete(Fixture::Transcripts(50_000), "wave", HALF))
            .against([line(&find)])
            .goal(Goal::Faster(1.7)),
    ]
}

pub(crate) fn delete(fixture: Fixture, store: &str, days: i64) -> Side {
    Side::new(fixture, &policy(store, &format!("delete after=\"{days}d\"")), APPLY)
}

pub(crate) fn cutoff(days: i64) -> jiff::Timestamp {
    NOW - SignedDuration::from_hours(24 * days)
}

/// The numbers of the sessions older than `days`, in a series of `count`.
fn expired(count: usize, days: i64) -> impl Iterator<Item = usize> {
    0..(count as f64 * (1.0 - days as f64 / 365.0)).round() as usize
}

fn sql(db: &str, sql: String) -> Line {
    vec!["bench".into(), "sql".into(), db.into(), sql]
}

/// Zuno's documented order as set-based SQL, after the two statements without which its CHECK constraints abort it.
fn zunos_method(days: i64) -> String {
    let ordered = "completion_delivery memory_reflection_job memory_reflection_delivery learning_job message_feedback
        agent_job work_item work_plan work_plan_archive session_context_epoch session_input session_message part
        message session_share session_memory_policy session event_sequence event verification_receipt
        goal_cycle_failure goal_turn_audit goal_turn_observation human_request provider_retry_backoff";
    let deletes = ordered.split_whitespace().map(|table| {
        let condition = match table {
            "session" => "id IN leaving",
            "agent_job" => "parent_session_id IN leaving",
            "event_sequence" | "event" => {
                "aggregate_id IN (SELECT id FROM leaving UNION SELECT 'sse:' || id FROM leaving)"
            }
            _ => "session_id IN leaving",
        };
        format!("DELETE FROM {table} WHERE {condition};")
    });
    format!(
        "BEGIN IMMEDIATE;
         CREATE TEMP TABLE leaving (id TEXT PRIMARY KEY);
         INSERT INTO leaving SELECT id FROM session WHERE time_updated < {cutoff};
         UPDATE experience_record SET extraction_job_id = NULL, extraction_ordinal = NULL
         WHERE extraction_job_id IN (SELECT id FROM learning_job WHERE session_id IN leaving);
         {deletes}
         DELETE FROM part WHERE session_id NOT IN (SELECT id FROM session);
         COMMIT;
         PRAGMA wal_checkpoint(TRUNCATE);
         VACUUM;",
        cutoff = cutoff(days).as_millisecond(),
        deletes = deletes.collect::<String>(),
    )
}

#[cfg(test)]
mod tests {
    use retain_synth::{Store, Zuno, inspect};

    use super::*;
    use crate::helper::Helper;

    #[test]
    fn zunos_method_removes_the_expired_and_keeps_their_learning() -> anyhow::Result<()> {
        let home = tempfile::tempdir()?;
        let mut zuno = Zuno::create(home.path(), 15, NOW)?;
        zuno.fill(8)?;
        zuno.close()?;
        let all = zuno.ids()?;

        Helper::Sql { db: zuno.db.clone(), sql: zunos_method(THREE_QUARTERS) }.run()?;

        assert_eq!(expired(8, THREE_QUARTERS).count(), 6);
        assert_eq!(zuno.ids()?, all[6..]);
        assert_eq!(inspect::count(&zuno.db, "event_sequence")?, 4);
        assert_eq!(inspect::count(&zuno.db, "experience_record")?, 4);
        inspect::check_sound(&zuno.db)
    }
}
