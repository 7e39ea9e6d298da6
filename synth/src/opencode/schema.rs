//! OpenCode's tables. Columns that only carry a payload are mostly left out.

use super::Version;
use crate::opencode_family::{self, TIMES, of_session};
use crate::schema::{Table, table};

pub(super) fn tables(version: Version) -> impl Iterator<Item = Table> {
    let todo = of_session(table("todo")).text("content! status! priority!").int("position!").int(TIMES);
    let common = [
        opencode_family::sessions("session"),
        todo.key("session_id, position").index("session_id"),
        table("migration").id("id").int("time_completed!"),
    ];
    let own = match version {
        Version::V1 => first(),
        Version::V2 => second(),
    };
    opencode_family::tables().into_iter().chain(common).chain(own)
}

fn first() -> Vec<Table> {
    let input = of_session(table("session_input").id("id"))
        .text("prompt! delivery!")
        .int("admitted_seq! promoted_seq time_created!")
        .unique("session_id, admitted_seq")
        .unique("session_id, promoted_seq");
    vec![input, opencode_family::session_message("session(id)"), opencode_family::session_context_epoch()]
}

fn second() -> Vec<Table> {
    let owned = |name| table(name).text("session_id").cascade("session_id", "session_v2(id)");
    vec![
        opencode_family::sessions("session_v2")
            .text("fork_session_id fork_boundary idle_outcome")
            .int("time_suspended resume_attempts=0 time_idle time_viewed time_busy"),
        opencode_family::session_message("session_v2(id)"),
        owned("session_part")
            .text("message_id! type! data!")
            .int("ordinal!")
            .int(TIMES)
            .key("message_id, ordinal")
            .cascade("message_id", "session_message(id)")
            .index("session_id, message_id, ordinal"),
        owned("session_inbox")
            .id("id")
            .text("type payload")
            .int("enqueued_seq! time_created!")
            .unique("session_id, enqueued_seq"),
        owned("instruction_entry").text("key! value").key("session_id, key"),
        owned("instruction_state").key("session_id").text("initial_values='{}' current_values='{}'"),
        table("instruction_blob").id("hash").text("value"),
        table("blob").id("hash").text("mime!").int("bytes! time_created!").blob("data!"),
        owned("blob_ref")
            .text("message_id! hash!")
            .int("seq=0")
            .key("session_id, message_id, hash")
            .cascade("hash", "blob(hash)")
            .index("hash"),
        owned("schedule").id("id").text("name status='active'").int("next_due_at").index("session_id"),
        table("job")
            .id("notification_id")
            .text("id session_id! child_session_id status!")
            .index("session_id")
            .index("child_session_id"),
        table("kv").id("key").text("value!").int(TIMES),
    ]
}
