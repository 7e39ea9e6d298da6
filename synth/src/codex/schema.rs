//! The tables of Codex's databases. Columns that only carry a payload are mostly left out.

use crate::schema::{Table, table};

/// A database's file name and the SQL that creates it.
pub(super) fn databases() -> [(&'static str, String); 7] {
    let sql = |tables: Vec<Table>| tables.into_iter().map(Table::sql).collect::<String>();
    let goals = vec![
        table("thread_goals").id("thread_id").text("objective! status!"),
        table("thread_goal_continuation_deferrals").id("thread_id").cascade("thread_id", "thread_goals(thread_id)"),
    ];
    let turns = vec![
        table("turns").int("id").key("id").text("rollout! turn_id!").unique("rollout, turn_id"),
        table("facts")
            .int("turn! ordinal=0 fact_index=0")
            .blob("payload")
            .key("turn, ordinal, fact_index")
            .cascade("turn", "turns(id)"),
    ];
    let logs = table("logs").serial("id").int("ts!").text("thread_id feedback_log_body").index("thread_id");
    [
        ("state_5.sqlite", sql(state())),
        ("thread_history_1.sqlite", sql(history()) + REALTIME_TRIGGER),
        ("turn_metadata_1.sqlite", sql(turns)),
        ("goals_1.sqlite", sql(goals)),
        ("logs_2.sqlite", logs.sql()),
        ("memories_1.sqlite", table("stage1_outputs").id("thread_id").text("raw_memory").sql()),
        ("queue_1.sqlite", queue()),
    ]
}

fn state() -> Vec<Table> {
    let threads = table("threads")
        .id("id")
        .text("rollout_path! source! model_provider='example' cwd! title! name preview='' first_user_message=''")
        .text("sandbox_policy='{}' approval_mode='never' memory_mode='enabled' history_mode='legacy' cli_version=''")
        .text("git_sha git_branch git_origin_url model reasoning_effort agent_nickname agent_role agent_path")
        .text("thread_source thread_section_id project_id attached_thread_parent_id")
        .text("originator creator_user_id creator_account_id")
        .int("created_at! updated_at! recency_at=0 created_at_ms updated_at_ms recency_at_ms=0")
        .int("tokens_used=0 has_user_event=0 archived=0 archived_at is_pinned=0")
        .int("section_position section_entered_at_ms daybreak_enabled")
        .set_null("thread_section_id", "thread_sections(id)")
        .set_null("project_id", "projects(id)")
        .index("archived, recency_at_ms, id");
    let owned = |name| table(name).text("thread_id!").cascade("thread_id", "threads(id)");
    vec![
        threads,
        table("thread_sections").id("id").text("name!"),
        table("projects").id("id").text("name!"),
        owned("thread_dynamic_tools").int("position=0").key("thread_id, position"),
        owned("thread_attachments").id("id").text("payload").index("thread_id, id"),
        owned("guardian_review_feedback").id("id").blob("record"),
        table("thread_read_receipts").id("thread_id").text("revision"),
        table("thread_spawn_edges")
            .id("child_thread_id")
            .text("parent_thread_id! status!")
            .index("parent_thread_id, status"),
        table("session_model_ids").text("session_id! kind! external_key!").key("session_id, kind, external_key"),
    ]
}

/// Here `thread_id` holds the id of a rollout.
fn history() -> Vec<Table> {
    vec![
        table("thread_turns").text("thread_id! turn_id! status!").key("thread_id, turn_id"),
        table("thread_items").text("thread_id! turn_id! item_id! item_json!").key("thread_id, turn_id, item_id"),
        table("thread_realtime_items").text("thread_id! item_id!").key("thread_id, item_id"),
        table("thread_history_projection_state").id("thread_id").int("next_rollout_byte_offset! next_rollout_ordinal!"),
    ]
}

const REALTIME_TRIGGER: &str = "
    CREATE TRIGGER realtime_items_follow AFTER DELETE ON thread_history_projection_state BEGIN
        DELETE FROM thread_realtime_items WHERE thread_id = old.thread_id;
    END;";

/// Any change to a thread's queue, a removal too, writes a new revision for it.
fn queue() -> String {
    let tables = [
        table("queued_items")
            .id("id")
            .text("thread_id! payload_json")
            .int("queue_order=0")
            .unique("thread_id, queue_order"),
        table("queued_thread_revisions").serial("revision").text("thread_id!").unique("thread_id"),
    ];
    let triggers = [("insert", "new"), ("update", "new"), ("delete", "old")].map(|(event, row)| {
        format!(
            "CREATE TRIGGER revise_on_{event} AFTER {event} ON queued_items BEGIN
                 REPLACE INTO queued_thread_revisions (thread_id) VALUES ({row}.thread_id);
             END;"
        )
    });
    tables.map(Table::sql).concat() + &triggers.concat()
}
