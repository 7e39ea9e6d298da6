//! Codex.

mod schema;

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::home::jsonl;
use crate::random::uuid;
use crate::spec::merge;
use crate::{Database, Home, Shape, Spec, Store, inspect};

const PINNED_SECTION: &str = "01984de2-8f74-7c91-a3b2-5c5e937cf318";

/// A Codex home. A thread's id is a UUID.
pub struct Codex {
    /// The home that it is in.
    pub home: Home,
    /// Codex's own home.
    pub data: PathBuf,
    /// The file of the database that lists the threads.
    pub db: PathBuf,
    /// That database, for rows that no helper writes.
    pub sql: Database,
    history: Database,
    turns: Database,
    goals: Database,
    logs: Database,
    /// Each thread's newest rollout.
    rollouts: HashMap<String, Rollout>,
}

#[derive(Clone)]
struct Rollout {
    spec: Spec,
    path: PathBuf,
    /// How a rollout that builds on this one names it.
    as_base: Value,
}

impl Codex {
    /// Creates an empty store where Codex keeps it.
    pub fn create(home: &Path, now: Timestamp) -> Result<Self> {
        let data = home.join(".codex");
        fs::create_dir_all(data.join("sessions"))?;
        let databases = schema::databases();
        for (file, sql) in &databases {
            let connection = rusqlite::Connection::open(data.join(file))?;
            let settings = "PRAGMA synchronous = OFF; PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;";
            connection.execute_batch(&format!("{settings} {sql}"))?;
        }
        let [db, history, turns, goals, logs, ..] = databases.map(|(file, _)| data.join(file));
        let [mut sql, history, turns, goals, logs] =
            [&db, &history, &turns, &goals, &logs].map(|path| Database::at(path));
        sql.insert("thread_sections", json!({"id": PINNED_SECTION, "name": "Pinned"}))?;
        Ok(Self { home: Home::new(home, now), data, db, sql, history, turns, goals, logs, rollouts: HashMap::new() })
    }

    /// The threads now in the closed store, sorted.
    pub fn ids(&self) -> Result<Vec<String>> {
        inspect::column(&self.db, "SELECT id FROM threads ORDER BY id")
    }

    /// Where a thread's newest rollout was written.
    pub fn transcript(&self, id: &str) -> Result<PathBuf> {
        Ok(self.rollout(id)?.path.clone())
    }

    /// Reverts a thread: it goes on in a second rollout that builds on the first. Returns the new file.
    pub fn revert(&mut self, id: &str) -> Result<PathBuf> {
        let Rollout { spec, as_base, .. } = self.rollout(id)?.clone();
        let path = self.write_rollout(id, &uuid(&as_base.to_string(), 7), &spec, as_base)?;
        self.sql
            .connection()?
            .execute("UPDATE threads SET rollout_path = ? WHERE id = ?", (path.to_string_lossy(), id))?;
        Ok(path)
    }

    /// Compresses a thread's newest rollout and returns the new file. Its row goes on naming the plain one.
    pub fn compress(&self, id: &str) -> Result<PathBuf> {
        let Rollout { path, spec, .. } = self.rollout(id)?;
        let packed = zstd::encode_all(fs::File::open(path)?, 0)?;
        fs::remove_file(path)?;
        self.home.put(path.with_extension("jsonl.zst"), packed, spec.days)
    }

    /// Names a thread, in its row and in the index of names.
    pub fn name(&mut self, id: &str, name: &str) -> Result<()> {
        let index = self.data.join("session_index.jsonl");
        let days = self.rollout(id)?.spec.days;
        let earlier = if index.exists() { fs::read_to_string(&index)? } else { String::new() };
        let line = jsonl(&json!({"id": id, "thread_name": name, "updated_at": self.home.iso(days)?}));
        self.sql.connection()?.execute("UPDATE threads SET name = ? WHERE id = ?", [name, id])?;
        self.home.put(index, earlier + &line, days).map(drop)
    }

    /// Gives a thread a goal.
    pub fn goal(&mut self, id: &str, status: &str) -> Result<()> {
        self.goals.insert("thread_goals", json!({"thread_id": id, "objective": "Ship it", "status": status}))?;
        self.goals.insert("thread_goal_continuation_deferrals", json!({"thread_id": id}))
    }

    /// Takes the lock that a loaded thread holds, until the file is dropped.
    pub fn load(&self, id: &str) -> Result<fs::File> {
        let file = fs::File::open(self.home.put(self.data.join(format!("thread-writer-locks/{id}.lock")), "", 0)?)?;
        file.try_lock()?;
        Ok(file)
    }

    fn rollout(&self, id: &str) -> Result<&Rollout> {
        self.rollouts.get(id).with_context(|| format!("no thread `{id}` was added"))
    }

    /// Writes a rollout of the thread `id` and the rows that are keyed by it.
    fn write_rollout(&mut self, id: &str, rollout: &str, spec: &Spec, base: Value) -> Result<PathBuf> {
        let mut ordinal = base["end_ordinal_exclusive"].as_u64().unwrap_or(0);
        let created = self.home.iso(spec.created_days())?;
        let mut meta = json!({
            "id": id, "session_id": spec.parent.as_deref().unwrap_or(id), "parent_thread_id": spec.parent,
            "forked_from_id": spec.fork_of, "timestamp": created, "source": source(spec),
            "cwd": self.home.project(&spec.project).to_string_lossy(), "history_mode": "paginated", "history_base": base,
        });
        if let Some(meta) = meta.as_object_mut() {
            meta.retain(|_, value| !value.is_null());
        }
        let mut lines =
            jsonl(&json!({"timestamp": created, "ordinal": ordinal, "type": "session_meta", "payload": meta}));
        for message in spec.conversation() {
            ordinal += 1;
            let kind = if message.role == "user" { "input_text" } else { "output_text" };
            let item =
                json!({"type": "message", "role": message.role, "content": [{"type": kind, "text": message.text}]});
            let at = self.home.iso(message.days)?;
            lines += &jsonl(&json!({"timestamp": at, "ordinal": ordinal, "type": "response_item", "payload": item}));
            let row = json!({"thread_id": rollout, "turn_id": "1", "item_id": ordinal, "item_json": item});
            self.history.insert("thread_items", row)?;
        }
        let (end, bytes) = (ordinal + 1, lines.len());
        self.add_projection(rollout, end, bytes)?;

        let began = self.home.ago(spec.created_days())?;
        let folder =
            if spec.archived { "archived_sessions".into() } else { began.strftime("sessions/%Y/%m/%d").to_string() };
        let ids = if rollout == id { id.to_owned() } else { format!("{id}_{rollout}") };
        let name = format!("{folder}/rollout-{}-{ids}.jsonl", began.strftime("%Y-%m-%dT%H-%M-%S"));
        let path = self.home.put(self.data.join(name), lines, spec.days)?;
        let as_base = json!({"thread_id": rollout, "end_ordinal_exclusive": end, "end_byte_offset": bytes});
        self.rollouts.insert(id.to_owned(), Rollout { spec: spec.clone(), path: path.clone(), as_base });
        Ok(path)
    }

    fn add_projection(&mut self, rollout: &str, end: u64, bytes: usize) -> Result<()> {
        let state = json!({"thread_id": rollout, "next_rollout_ordinal": end, "next_rollout_byte_offset": bytes});
        self.history.insert("thread_history_projection_state", state)?;
        self.history.insert("thread_turns", json!({"thread_id": rollout, "turn_id": "1", "status": "completed"}))?;
        self.history.insert("thread_realtime_items", json!({"thread_id": rollout, "item_id": "1"}))?;
        self.turns.insert("turns", json!({"rollout": rollout, "turn_id": "1"}))?;
        let turn = self.turns.connection()?.last_insert_rowid();
        self.turns.insert("facts", json!({"turn": turn}))
    }
}

fn source(spec: &Spec) -> Value {
    match &spec.parent {
        Some(parent) => json!({"subagent": {"thread_spawn": {"parent_thread_id": parent, "depth": 1}}}),
        None => spec.source.as_deref().unwrap_or("cli").into(),
    }
}

impl Store for Codex {
    const SHAPE: Shape = Shape { messages: 15, passage: 400 };

    fn add(&mut self, spec: Spec) -> Result<String> {
        let id = uuid(&spec.name, 7);
        let base = match &spec.fork_of {
            Some(base) => self.rollout(base)?.as_base.clone(),
            None => Value::Null,
        };
        let path = self.write_rollout(&id, &id, &spec, base)?;
        let created = self.home.millis(spec.created_days());
        let updated = self.home.millis(spec.days);
        let times = json!({
            "created_at": created / 1000, "updated_at": updated / 1000, "recency_at": updated / 1000,
            "created_at_ms": created, "updated_at_ms": updated, "recency_at_ms": updated,
            "archived_at": spec.archived.then_some(updated / 1000),
        });
        let row = json!({
            "id": id, "rollout_path": path.to_string_lossy(), "source": source(&spec), "title": spec.title_or_name(),
            "cwd": self.home.project(&spec.project).to_string_lossy(), "git_branch": "main", "model": "large",
            "tokens_used": spec.tokens(), "history_mode": "paginated", "archived": spec.archived,
            "thread_section_id": spec.pinned.then_some(PINNED_SECTION),
        });
        self.sql.insert("threads", spec.overriding(merge(row, times)))?;
        self.sql.insert("thread_dynamic_tools", json!({"thread_id": id}))?;
        self.sql.insert("thread_read_receipts", json!({"thread_id": id}))?;
        if let Some(parent) = &spec.parent {
            let edge = json!({"parent_thread_id": parent, "child_thread_id": id, "status": "closed"});
            self.sql.insert("thread_spawn_edges", edge)?;
        }
        self.logs
            .insert("logs", json!({"ts": updated / 1000, "thread_id": id, "feedback_log_body": "turn complete"}))?;
        Ok(id)
    }

    fn close(&mut self) -> Result<()> {
        let databases = [&mut self.sql, &mut self.history, &mut self.turns, &mut self.goals, &mut self.logs];
        databases.into_iter().try_for_each(Database::close)
    }
}
