//! Zuno's tables, by the format that they arrived in. Columns that only carry a payload are mostly left out.

use crate::opencode_family::{self, TIMES, of_project, of_session};
use crate::schema::{SearchIndex, Table, table};

/// The optional tables that hang off a goal by `session_id`, with no foreign key.
pub(super) const GOAL_DETAILS: [&str; 10] = [
    "goal_criterion",
    "goal_kind",
    "goal_mutation_mark",
    "goal_request_usage",
    "goal_capability_claim",
    "goal_continuation_deferral",
    "goal_pending_failure_signal",
    "goal_failure_streak",
    "goal_pause",
    "goal_retry",
];

/// Tables that say nothing but whose session they belong to: the format they arrived in, and whether a foreign key
/// ties them to it.
pub(super) const PLAIN: [(&str, u8, bool); 9] = [
    ("work_plan", 7, true),
    ("provider_retry_backoff", 7, false),
    ("session_memory_policy", 9, true),
    ("learning_retrieval_snapshot", 11, true),
    ("session_context_usage", 14, true),
    ("session_work_cycle", 15, true),
    ("goal_turn_observation", 15, false),
    ("goal_turn_audit", 15, false),
    ("goal_cycle_failure", 15, false),
];

pub(super) fn tables(format: u8) -> impl Iterator<Item = Table> {
    let plain = PLAIN.map(|(name, since, keyed)| {
        let table = table(name).text("session_id!").when(keyed, |table| table.cascade("session_id", "session(id)"));
        let (more, key) = match name {
            "session_context_usage" => ("source='main'", "session_id, source"),
            "session_work_cycle" => ("cycle_id='1'", "session_id, cycle_id"),
            "goal_turn_observation" | "goal_turn_audit" => {
                ("goal_id='1' cycle_id='1' turn_id='1'", "session_id, goal_id, cycle_id, turn_id")
            }
            _ => ("", "session_id"),
        };
        (since, table.text(more).key(key))
    });
    let versioned = [conversation(format), work(), learning(), memory(), plain.into()].into_iter().flatten();
    opencode_family::tables()
        .into_iter()
        .chain(versioned.filter_map(move |(since, table)| (since <= format).then_some(table)))
}

fn conversation(format: u8) -> Vec<(u8, Table)> {
    let session = opencode_family::sessions("session")
        .int("tokens_last_prompt tokens_context_limit tokens_known=0 tokens_estimated_pending_prompt")
        .int("tokens_last_confirmed_at failed_turns=0 last_failed_at")
        .text("tokens_accounting");
    let input = of_session(table("session_input").id("id"))
        .text("prompt! delivery='queue' state!")
        .int("admitted_seq=0 promoted_seq")
        .int(TIMES)
        .when(format >= 10, |table| table.text("source_key cycle_id"))
        .unique("session_id, admitted_seq")
        .unique("session_id, promoted_seq")
        .index("session_id, state, delivery, admitted_seq");
    let feedback = of_session(table("message_feedback").id("message_id"))
        .int("rating=1")
        .cascade("message_id", "message(id)")
        .index("session_id, message_id");
    let receipt = table("session_input_receipt").id("input_id").text("state").cascade("input_id", "session_input(id)");
    vec![
        (7, table("zuno_schema").int("singleton format!").key("singleton")),
        (7, session),
        (7, input),
        (7, opencode_family::session_message("session(id)")),
        (7, opencode_family::session_context_epoch()),
        (7, feedback),
        (14, receipt),
    ]
}

fn work() -> Vec<(u8, Table)> {
    let job = table("agent_job")
        .id("id")
        .text("parent_session_id! subject_kind subject_payload status! report_input_id")
        .int("evidence_start_rowid=0")
        .int(TIMES)
        .cascade("parent_session_id", "session(id)")
        .set_null("report_input_id", "session_input(id)")
        .index("parent_session_id, status, time_created");
    let request = table("human_request")
        .id("id")
        .text("session_id! goal_id kind='input' state! payload message_id")
        .int(TIMES)
        .index("session_id, state, time_created, id");
    let delivery = of_session(table("completion_delivery").id("source_key"))
        .text("owner input_id")
        .set_null("input_id", "session_input(id)")
        .check("completion_delivery_owner_input", "owner IS NOT 'callback' OR input_id IS NOT NULL")
        .index("session_id, owner, source_key");
    let of_request = |name| table(name).text("request_id!").cascade("request_id", "human_request(id)");
    vec![
        (7, job),
        (7, request),
        (7, of_session(table("work_item").id("id")).text("status='completed'").index("session_id, status")),
        (7, of_session(table("work_plan_archive").id("id")).text("state='completed'").index("session_id, state")),
        (8, table("verification_receipt").id("id").text("session_id! outcome").index("session_id, id")),
        (10, of_session(table("session_execution_state")).key("session_id").text("mode phase!").int(TIMES)),
        (10, delivery),
        (13, of_request("question_interaction").key("request_id")),
        (13, of_request("question_action_receipt").text("command_id='1'").key("request_id, command_id")),
    ]
}

fn learning() -> Vec<(u8, Table)> {
    let job = table("learning_job")
        .id("id")
        .text("project_id session_id source_message_id kind! status! owner_id payload")
        .int("lease_expires")
        .int(TIMES)
        .cascade("project_id", "project(id)")
        .cascade("session_id", "session(id)")
        .cascade("source_message_id", "message(id)")
        .unique("session_id, source_message_id WHERE kind = 'extraction'")
        .index("project_id, kind, status");
    let experience = of_project(table("experience_record").id("id"))
        .text("session_id source_message_id extraction_job_id title! summary! resolution status!")
        .text("promoted_memory_candidate_id")
        .int("extraction_ordinal")
        .int(TIMES)
        .set_null("session_id", "session(id)")
        .set_null("source_message_id", "message(id)")
        .set_null("extraction_job_id", "learning_job(id)")
        .set_null("promoted_memory_candidate_id", "memory_candidate(id)")
        .check("experience_extraction_pair", "(extraction_job_id IS NULL) = (extraction_ordinal IS NULL)")
        .unique("extraction_job_id, extraction_ordinal WHERE extraction_job_id IS NOT NULL")
        .index("session_id, time_created, id")
        .index("project_id, status");
    let evidence = table("experience_evidence")
        .id("id")
        .text("experience_id! source_id excerpt!")
        .cascade("experience_id", "experience_record(id)")
        .index("experience_id, id");
    vec![
        (7, job),
        (7, experience),
        (7, evidence),
        (7, of_project(table("learning_pattern").id("id")).text("title evidence_ids")),
        (7, of_project(table("skill_candidate").id("id")).text("name evidence_ids")),
    ]
}

fn memory() -> Vec<(u8, Table)> {
    let reflected = "session_id, source_message_id";
    let job = table("memory_reflection_job")
        .id("id")
        .text("session_id! source_message_id! status!")
        .int("lease_expires=0")
        .cascade(reflected, &format!("memory_reflection_delivery({reflected})"))
        .unique(reflected);
    let candidate = table("memory_candidate")
        .id("id")
        .text("content source_session_id source_message_id status!")
        .set_null("source_session_id", "session(id)")
        .index("source_session_id");
    let of_document = |name| {
        table(name)
            .text("path! candidate_id")
            .cascade("path", "resident_memory_document(path)")
            .set_null("candidate_id", "memory_candidate(id)")
            .index("candidate_id")
    };
    let maintenance = of_project(table("memory_maintenance_state"))
        .text("project_path! job_id")
        .key("project_id, project_path")
        .set_null("job_id", "learning_job(id)");
    vec![
        (7, of_session(table("memory_reflection_delivery")).text("source_message_id!").key(reflected)),
        (7, job),
        (7, candidate),
        (11, table("resident_memory_document").id("path").text("scope entries")),
        (11, of_document("resident_memory_revision").int("revision!").key("path, revision")),
        (12, of_document("resident_memory_provenance").text("content! evidence!").key("path, content")),
        (12, maintenance),
    ]
}

/// The search indexes over Experiences, keyed by their implicit rowid.
pub(super) fn search_indexes() -> String {
    let index = |name, tokenizer| SearchIndex {
        name,
        tokenizer,
        follows: ("experience_record", "rowid"),
        content: Some("experience_record"),
        columns: "title, summary, resolution",
        values: "@.title, @.summary, @.resolution",
        filter: None,
        update: "UPDATE OF title, summary, resolution",
    };
    index("experience_search_fts", "unicode61").sql() + &index("experience_search_cjk_fts", "trigram").sql()
}

pub(super) fn notes() -> [Table; 2] {
    ["session_note", "session_note_operation"].map(|name| of_session(table(name)).text("name!").key("session_id, name"))
}

/// The goal tables, and the triggers that log every version of a goal.
pub(super) fn goals() -> String {
    let goal = table("goal").id("session_id").text("objective! status!");
    let history = table("goal_history").serial("sequence").text("session_id! objective status").index("session_id");
    let tables = GOAL_DETAILS.map(|name| table(name).id("session_id")).into_iter().chain([goal, history]);
    let triggers = ["insert", "update"].map(|event| {
        format!(
            "CREATE TRIGGER goal_history_{event} AFTER {event} ON goal BEGIN
                 INSERT INTO goal_history (session_id, objective, status)
                 VALUES (new.session_id, new.objective, new.status);
             END;"
        )
    });
    tables.map(Table::sql).chain(triggers).collect()
}
