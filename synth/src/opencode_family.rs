//! What Zuno and OpenCode have in common: their core tables, event log and snapshot stores.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Value, json};
use sha1::{Digest, Sha1};

use crate::schema::{Table, table};
use crate::spec::merge;
use crate::{Database, Home, Spec};

pub(crate) const TIMES: &str = "time_created! time_updated!";

/// The columns and indexes that every table of sessions has.
pub(crate) fn sessions(name: &'static str) -> Table {
    of_project(table(name).id("id"))
        .text("workspace_id parent_id slug! directory! path title version! share_url summary_diffs metadata")
        .text("revert permission agent model")
        .int("summary_additions summary_deletions summary_files")
        .real("cost=0")
        .int("tokens_input=0 tokens_output=0 tokens_reasoning=0 tokens_cache_read=0 tokens_cache_write=0")
        .int(TIMES)
        .int("time_compacting time_archived")
        .index("project_id")
        .index("workspace_id")
        .index("parent_id")
}

pub(crate) fn of_project(table: Table) -> Table {
    table.text("project_id!").cascade("project_id", "project(id)")
}

pub(crate) fn of_session(table: Table) -> Table {
    table.text("session_id!").cascade("session_id", "session(id)")
}

/// The messages of the newer engine, which belong to the sessions in `parent`.
pub(crate) fn session_message(parent: &str) -> Table {
    table("session_message")
        .id("id")
        .text("session_id! type! data!")
        .int("seq!")
        .int(TIMES)
        .cascade("session_id", parent)
        .unique("session_id, seq")
        .index("session_id, type, seq")
        .index("session_id, time_created, id")
}

pub(crate) fn session_context_epoch() -> Table {
    of_session(table("session_context_epoch")).text("baseline snapshot").int("baseline_seq").key("session_id")
}

pub(crate) fn tables() -> [Table; 11] {
    [
        table("project").id("id").text("worktree! vcs name sandboxes!").int(TIMES),
        of_project(table("project_directory")).text("directory!").int("time_created").key("project_id, directory"),
        of_project(table("permission").id("id")).text("action resource"),
        of_project(table("workspace").id("id")).text("type directory"),
        table("account").id("id").text("email url access_token refresh_token"),
        table("account_state")
            .int("id")
            .key("id")
            .text("active_account_id active_org_id")
            .set_null("active_account_id", "account(id)"),
        of_session(table("message").id("id")).int(TIMES).text("data!").index("session_id, time_created, id"),
        table("part")
            .id("id")
            .text("message_id! session_id!")
            .int(TIMES)
            .text("data!")
            .cascade("message_id", "message(id)")
            .index("message_id, id")
            .index("session_id"),
        of_session(table("session_share")).key("session_id").text("id! secret! url!").int(TIMES),
        table("event_sequence").id("aggregate_id").int("seq!").text("owner_id"),
        table("event")
            .id("id")
            .text("aggregate_id!")
            .int("seq!")
            .text("type! data!")
            .cascade("aggregate_id", "event_sequence(aggregate_id)")
            .unique("aggregate_id, seq")
            .index("aggregate_id, type, seq"),
    ]
}

/// `row`, created and updated at `at`.
pub(crate) fn stamped(at: i64, row: Value) -> Value {
    merge(json!({"time_created": at, "time_updated": at}), row)
}

/// Adds the session's project, whose id is its name, and its share; returns the session's own row.
pub(crate) fn begin_session(sql: &mut Database, home: &Home, id: &str, spec: &Spec) -> Result<Value> {
    let at = home.millis(spec.days);
    let directory = home.project(&spec.project);
    fs::create_dir_all(&directory)?;
    let directory = directory.to_string_lossy();
    sql.ensure(
        "project",
        stamped(at, json!({"id": spec.project, "worktree": directory, "vcs": "git", "sandboxes": []})),
    )?;
    let url = spec.shared.then(|| format!("https://share.example.invalid/{}", spec.name));
    if spec.shared {
        let share = json!({"session_id": id, "id": spec.name, "secret": format!("secret-{}", spec.name), "url": url});
        sql.insert("session_share", stamped(at, share))?;
    }
    Ok(spec.overriding(json!({
        "id": id, "project_id": spec.project, "parent_id": spec.parent, "slug": spec.name, "directory": directory,
        "title": spec.title_or_name(), "version": "1", "share_url": url, "agent": "build",
        "model": {"id": "large", "providerID": "example"},
        "cost": spec.cost(), "tokens_input": spec.tokens() * 9 / 10, "tokens_output": spec.tokens() / 10,
        "time_created": home.millis(spec.created_days()), "time_updated": at,
        "time_archived": spec.archived.then_some(at),
    })))
}

pub(crate) fn message_id(session: &str, number: usize) -> String {
    format!("msg_{session}_{number:04}")
}

/// The events of one aggregate, numbered without gaps.
pub(crate) struct EventLog {
    aggregate: String,
    length: i64,
}

impl EventLog {
    pub(crate) fn of(aggregate: &str) -> Self {
        Self { aggregate: aggregate.to_owned(), length: 0 }
    }

    pub(crate) fn push(&mut self, sql: &mut Database, kind: &str, data: Value) -> Result<()> {
        let aggregate = &self.aggregate;
        let seq = self.length;
        self.length += 1;
        let id = format!("evt_{aggregate}_{seq:05}");
        sql.insert("event", json!({"id": id, "aggregate_id": aggregate, "seq": seq, "type": kind, "data": data}))
    }

    pub(crate) fn finish(self, sql: &mut Database) -> Result<()> {
        sql.insert("event_sequence", json!({"aggregate_id": self.aggregate, "seq": self.length - 1}))
    }
}

/// Writes the snapshot store of a project's checkout and returns its folder.
pub(crate) fn snapshot(home: &Home, data: &Path, project: &str, days: f64) -> Result<PathBuf> {
    let worktree = home.project(project);
    let key = hex::encode(Sha1::digest(worktree.as_os_str().as_encoded_bytes()));
    let store = data.join("snapshot").join(project).join(key);
    home.put(store.join("HEAD"), "ref: refs/heads/main\n", days)?;
    home.put(store.join("config"), format!("[core]\n\tworktree = {}\n", worktree.display()), days)?;
    home.put(store.join("objects/pack/pack-0.pack"), "trees ".repeat(200), days)?;
    Ok(store)
}
