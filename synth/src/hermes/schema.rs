//! Hermes's tables, search indexes and triggers. Columns that only carry a payload are mostly left out.

use super::Schema;
use crate::schema::{SearchIndex, Table, table};

const SESSION: &str = "sessions(id)";

pub(super) fn sql(schema: Schema) -> String {
    let tables = [sessions(schema), messages(schema)].into_iter().chain(bookkeeping());
    match schema {
        Schema::V22 => tables.map(Table::sql).chain(inline_indexes()).collect(),
        Schema::V33 => tables.chain(runtime()).map(Table::sql).chain([external_indexes(), TRIGGERS.into()]).collect(),
    }
}

fn sessions(schema: Schema) -> Table {
    table("sessions")
        .id("id")
        .text("source! user_id session_key chat_id chat_type thread_id display_name origin_json")
        .text("model model_config system_prompt parent_session_id end_reason title profile_name")
        .text("cwd git_branch git_repo_root billing_provider billing_base_url billing_mode")
        .text("cost_status cost_source pricing_version")
        .text("handoff_state handoff_platform handoff_error compression_failure_error")
        .real("started_at! ended_at estimated_cost_usd actual_cost_usd compression_failure_cooldown_until")
        .int("message_count=0 tool_call_count=0 api_call_count=0 rewind_count=0 compression_fallback_streak=0")
        .int("input_tokens=0 output_tokens=0 cache_read_tokens=0 cache_write_tokens=0 reasoning_tokens=0")
        .int("expiry_finalized=0 archived=0")
        .references("parent_session_id", SESSION, "NO ACTION")
        .index("source")
        .index("source, id")
        .index("parent_session_id")
        .index("started_at")
        .index("session_key, started_at")
        .unique("title WHERE title IS NOT NULL")
        .when(schema == Schema::V33, |table| {
            table
                .text("created_source system_prompt_hash tool_names title_source transport_profile")
                .text("last_activity_description last_activity_provenance")
                .real("last_activity_at last_read_at compression_recovery_deadline")
                .int("auto_archived=0 pinned=0 hidden=0 compression_ineffective_count=0 compression_overload_streak=0")
                .int("runtime_revision=0 runtime_generation=0 git_metadata_generation=0 transcript_revision=0")
                .references("system_prompt_hash", "system_prompts(hash)", "NO ACTION")
                .index("system_prompt_hash")
                .index("tool_names")
        })
}

fn messages(schema: Schema) -> Table {
    table("messages")
        .serial("id")
        .text("session_id! role! content tool_call_id tool_calls tool_name")
        .real("timestamp!")
        .text("reasoning")
        .int("token_count active=1 compacted=0")
        .references("session_id", SESSION, "NO ACTION")
        .named_index("idx_messages_session", "session_id, timestamp")
        .index("session_id, active, timestamp")
        .when(schema == Schema::V33, |table| {
            table
                .text("message_uid")
                .blob("display_identity")
                .int("display_order")
                .index("session_id, id")
                .index("session_id, display_identity, display_order WHERE display_identity IS NOT NULL")
        })
}

fn bookkeeping() -> [Table; 7] {
    [
        table("schema_version").int("version!"),
        table("state_meta").id("key").text("value"),
        table("session_model_usage")
            .text("session_id! model! billing_provider='' billing_base_url='' billing_mode='' task=''")
            .int("input_tokens=0 output_tokens=0")
            .real("estimated_cost_usd=0 actual_cost_usd=0")
            .key("session_id, model, billing_provider, billing_base_url, billing_mode, task")
            .cascade("session_id", SESSION)
            .index("session_id"),
        table("telegram_dm_topic_bindings")
            .text("chat_id! thread_id! session_id!")
            .key("chat_id, thread_id")
            .cascade("session_id", SESSION)
            .unique("session_id"),
        lease("compression_locks", "session_id"),
        table("async_delegations").id("delegation_id").text("origin_session! parent_session_id state!"),
        table("gateway_routing")
            .text("scope='' session_key! entry_json!")
            .real("updated_at!")
            .key("scope, session_key"),
    ]
}

fn lease(name: &'static str, key: &str) -> Table {
    table(name).id(key).text("holder!").real("acquired_at! expires_at!").index("expires_at")
}

fn runtime() -> [Table; 6] {
    [
        table("system_prompts").id("hash").text("prompt!"),
        lease("session_turn_leases", "conversation_id"),
        table("conversation_generations").text("source! session_key!").int("generation=0").key("source, session_key"),
        table("session_admissions")
            .serial("seq")
            .text("admission_id! request_id principal_id target_session_id! payload_json status!")
            .references("target_session_id", SESSION, "RESTRICT")
            .unique("admission_id")
            .index("target_session_id, status, seq"),
        table("worker_executions")
            .id("execution_id")
            .text("session_id! kind status!")
            .references("session_id", SESSION, "RESTRICT")
            .index("session_id, status"),
        table("worker_receipts")
            .text("execution_id! result_json")
            .int("sequence!")
            .key("execution_id, sequence")
            .references("execution_id", "worker_executions(execution_id)", "RESTRICT"),
    ]
}

/// Both indexes keep their own copy of every message.
fn inline_indexes() -> [String; 2] {
    [("messages_fts", "unicode61"), ("messages_fts_trigram", "trigram")].map(|(name, tokenizer)| {
        let values = "ifnull(@.content, '') || ' ' || ifnull(@.tool_name, '') || ' ' || ifnull(@.tool_calls, '')";
        let follows = ("messages", "id");
        SearchIndex {
            name,
            tokenizer,
            follows,
            content: None,
            columns: "content",
            values,
            filter: None,
            update: "UPDATE",
        }
        .sql()
    })
}

/// The word index clips tool output. The trigram index leaves out tool output and unattended sessions, so its
/// triggers need the session's row to be there. Neither covers the ids that a backfill has yet to reach.
fn external_indexes() -> String {
    let marker = |key| format!("ifnull((SELECT value + 0 FROM state_meta WHERE key = 'fts_rebuild_{key}'), -1)");
    let backfilled = format!("(@.id <= {} OR @.id > {})", marker("progress"), marker("high_water"));
    let clipped = "iif(@.role = 'tool', substr(ifnull(@.content, ''), 1, 8192), @.content)";
    let attended = "@.role != 'tool' AND EXISTS (
        SELECT 1 FROM sessions s WHERE s.id = @.session_id AND s.source NOT IN ('cron', 'subagent')
        AND iif(json_valid(s.model_config), json_extract(s.model_config, '$._delegate_from'), NULL) IS NULL)";
    let views = format!(
        "CREATE VIEW messages_fts_src AS SELECT id, {clipped} AS content, tool_name, tool_calls FROM messages m;
         CREATE VIEW messages_fts_trigram_src AS SELECT id, content, tool_name FROM messages m WHERE {attended};"
    );
    let words = SearchIndex {
        name: "messages_fts",
        tokenizer: "unicode61",
        follows: ("messages", "id"),
        content: Some("messages_fts_src"),
        columns: "content, tool_name, tool_calls",
        values: &format!("{clipped}, @.tool_name, @.tool_calls"),
        filter: Some(&backfilled),
        update: "UPDATE OF role, content, tool_name, tool_calls",
    };
    let trigrams = SearchIndex {
        name: "messages_fts_trigram",
        tokenizer: "trigram",
        content: Some("messages_fts_trigram_src"),
        columns: "content, tool_name",
        values: "@.content, @.tool_name",
        filter: Some(&format!("{attended} AND {backfilled}")),
        ..words
    };
    [views.replace("@.", "m."), words.sql(), trigrams.sql()].concat()
}

const TRIGGERS: &str = "
    CREATE TRIGGER sessions_runtime_ledger_delete_guard BEFORE DELETE ON sessions BEGIN
        SELECT RAISE(ABORT, 'the session is still in the runtime ledger')
        WHERE old.id IN (SELECT target_session_id FROM session_admissions)
           OR old.id IN (SELECT session_id FROM worker_executions);
    END;
    CREATE TRIGGER messages_display_order_insert AFTER INSERT ON messages WHEN new.display_order IS NULL BEGIN
        UPDATE messages SET display_order = id WHERE id = new.id;
    END;
    CREATE TRIGGER messages_display_identity_delete AFTER DELETE ON messages WHEN old.active OR old.compacted BEGIN
        UPDATE messages
        SET display_order = (
            SELECT min(id) FROM messages WHERE (session_id, display_identity) = (old.session_id, old.display_identity))
        WHERE (session_id, display_identity) = (old.session_id, old.display_identity);
    END;
    CREATE TRIGGER messages_transcript_revision_update AFTER UPDATE OF role, content, tool_calls ON messages BEGIN
        UPDATE sessions SET transcript_revision = transcript_revision + 1 WHERE id = new.session_id;
    END;";
