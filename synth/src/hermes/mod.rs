//! Hermes Agent, on schemas 22 and 33.

mod schema;

use std::path::{Path, PathBuf};

use anyhow::Result;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::random::{Random, sha256};
use crate::spec::merge;
use crate::{Database, Home, Shape, Spec, Store, inspect};

const MODEL: &str = "example/large";

/// A generation of Hermes's database.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Schema {
    /// Release 0.19: inline search indexes, and no pins or leases.
    V22 = 22,
    /// External-content search indexes, shared prompts, pins, leases and the runtime ledger.
    V33 = 33,
}

/// A Hermes home. A session's id is its name, and titles must be unique.
pub struct Hermes {
    /// The home that it is in.
    pub home: Home,
    /// Hermes's own home, or a profile's.
    pub data: PathBuf,
    /// The database's file.
    pub db: PathBuf,
    /// The database, for rows that no helper writes.
    pub sql: Database,
    schema: Schema,
}

impl Hermes {
    /// Creates an empty store where Hermes keeps it.
    pub fn create(home: &Path, schema: Schema, now: Timestamp) -> Result<Self> {
        Self::at(Home::new(home, now), home.join(".hermes"), schema).with_tables()
    }

    /// Adds to the database that Hermes 0.19 itself created.
    pub fn open(home: &Path, now: Timestamp) -> Self {
        Self::at(Home::new(home, now), home.join(".hermes"), Schema::V22)
    }

    /// Creates a profile, which is a store of its own.
    pub fn profile(&self, name: &str) -> Result<Self> {
        Self::at(self.home.clone(), self.data.join("profiles").join(name), self.schema).with_tables()
    }

    fn at(home: Home, data: PathBuf, schema: Schema) -> Self {
        let db = data.join("state.db");
        Self { sql: Database::at(&db), home, data, db, schema }
    }

    fn with_tables(mut self) -> Result<Self> {
        self.sql.execute(&schema::sql(self.schema))?;
        self.sql.insert("schema_version", json!({"version": self.schema as u8}))?;
        if self.schema == Schema::V33 {
            self.sql.insert("state_meta", json!({"key": "fts_storage_version", "value": "3"}))?;
        }
        Ok(self)
    }

    /// The sessions now in the closed store, sorted.
    pub fn ids(&self) -> Result<Vec<String>> {
        inspect::column(&self.db, "SELECT id FROM sessions ORDER BY id")
    }

    /// Writes one file of each kind that a session can have.
    pub fn files(&self, id: &str, days: impl Into<f64>) -> Result<Vec<PathBuf>> {
        let days = days.into();
        let content = json!({"session_id": id}).to_string();
        [format!("{id}.json"), format!("{id}.jsonl"), format!("session_{id}.json"), format!("request_dump_{id}_1.json")]
            .iter()
            .map(|name| self.home.put(self.data.join("sessions").join(name), &content, days))
            .collect()
    }

    /// Routes a chat to a session.
    pub fn route(&mut self, id: &str) -> Result<()> {
        let key = format!("agent:main:telegram:dm:{id}");
        let at = self.home.seconds(1.0);
        self.sql
            .insert("gateway_routing", json!({"session_key": key, "entry_json": {"session_id": id}, "updated_at": at}))
    }

    /// Has the process `pid` hold a conversation's turn lease for `seconds` more. Needs schema 33.
    pub fn lease(&mut self, id: &str, pid: u32, seconds: impl Into<f64>) -> Result<()> {
        self.sql.insert("session_turn_leases", merge(self.held(pid, seconds.into()), json!({"conversation_id": id})))
    }

    /// Has the process `pid` hold a session's compression lock for `seconds` more.
    pub fn compression_lock(&mut self, id: &str, pid: u32, seconds: impl Into<f64>) -> Result<()> {
        self.sql.insert("compression_locks", merge(self.held(pid, seconds.into()), json!({"session_id": id})))
    }

    /// Enters a session in the runtime ledger; `terminal` is the status of finished work. Needs schema 33.
    pub fn ledger(&mut self, id: &str, status: &str) -> Result<()> {
        self.sql
            .insert("session_admissions", json!({"admission_id": id, "target_session_id": id, "status": status}))?;
        self.sql.insert("worker_executions", json!({"execution_id": id, "session_id": id, "status": status}))?;
        self.sql.insert("worker_receipts", json!({"execution_id": id, "sequence": 1}))
    }

    fn held(&self, pid: u32, seconds: f64) -> Value {
        let expires = self.home.seconds(0.0) + seconds;
        json!({"holder": format!("pid={pid}"), "acquired_at": expires - 300.0, "expires_at": expires})
    }

    /// The columns in which the schemas differ. Sessions of one project have the same prompt and tool list.
    fn versioned_columns(&mut self, spec: &Spec) -> Result<Value> {
        let prompt = Random::seeded(&spec.project).prose(spec.passage * 40);
        if self.schema == Schema::V22 {
            return Ok(json!({"system_prompt": prompt}));
        }
        let [prompt, tools] = [prompt, json!(["terminal", spec.project]).to_string()].map(|text| {
            let hash = sha256(&text);
            self.sql.ensure("system_prompts", json!({"hash": hash, "prompt": text})).map(|()| hash)
        });
        let at = self.home.seconds(spec.days);
        Ok(json!({"system_prompt_hash": prompt?, "tool_names": tools?, "last_activity_at": at, "pinned": spec.pinned}))
    }
}

impl Store for Hermes {
    const SHAPE: Shape = Shape { messages: 31, passage: 150 };

    fn add(&mut self, spec: Spec) -> Result<String> {
        let id = &spec.name;
        let (source, config) = match (&spec.parent, &spec.fork_of) {
            (Some(parent), _) => ("subagent", json!({"_delegate_from": parent})),
            (None, Some(base)) => ("cli", json!({"_branched_from": base})),
            (None, None) => ("cli", Value::Null),
        };
        if let Some(previous) = &spec.continues {
            self.sql
                .connection()?
                .execute("UPDATE sessions SET end_reason = 'compression' WHERE id = ?", [previous])?;
        }
        let usage = json!({
            "model": MODEL, "input_tokens": spec.tokens() * 9 / 10, "output_tokens": spec.tokens() / 10,
            "estimated_cost_usd": spec.cost(),
        });
        let row = json!({
            "id": id, "source": spec.source.as_deref().unwrap_or(source), "model_config": config,
            "parent_session_id": spec.parent.as_ref().or(spec.fork_of.as_ref()).or(spec.continues.as_ref()),
            "title": spec.title_or_name(), "cwd": self.home.project(&spec.project).to_string_lossy(),
            "git_branch": "main", "message_count": spec.messages, "archived": spec.archived,
            "started_at": self.home.seconds(spec.created_days()),
            "ended_at": (!spec.open).then(|| self.home.seconds(spec.days)),
            "end_reason": (!spec.open).then_some("cli_close"),
        });
        let row = merge(merge(row, usage.clone()), self.versioned_columns(&spec)?);
        self.sql.insert("sessions", spec.overriding(row))?;
        for message in spec.conversation() {
            let tool = (message.number % 4 == 2).then_some("terminal");
            let row = json!({
                "session_id": id, "role": tool.map_or(message.role, |_| "tool"), "tool_name": tool,
                "content": message.text, "timestamp": self.home.seconds(message.days),
            });
            self.sql.insert("messages", row)?;
        }
        if spec.messages > 0 {
            self.sql.insert("session_model_usage", merge(usage, json!({"session_id": id})))?;
        }
        Ok(spec.name)
    }

    fn close(&mut self) -> Result<()> {
        self.sql.close()
    }
}
