//! The tables of three agent frameworks, as they lay them out in PostgreSQL.

use anyhow::Result;
use jiff::Timestamp;
use postgres::Client;
use postgres::types::Type;
use serde_json::{Value, json};

use super::Database;
use crate::langgraph::checkpoint_id;
use crate::{Home, Shape, Spec, Store};

/// Rows are inserted once this many are waiting.
const WAITING: usize = 2000;

/// Whose tables a store has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framework {
    /// A thread's id is the name of its [`Spec`], and each message is one checkpoint. An open thread is interrupted.
    LangGraph,
    /// A session's id is `PROJECT/ann/NAME`. Setting `user_id` names another user.
    GoogleAdk,
    /// A session's id is the name of its [`Spec`].
    OpenAiAgents,
}

impl Framework {
    /// All three.
    pub const ALL: [Self; 3] = [Self::LangGraph, Self::GoogleAdk, Self::OpenAiAgents];

    /// What retain calls it.
    pub fn kind(self) -> &'static str {
        match self {
            Self::LangGraph => "langgraph",
            Self::GoogleAdk => "google-adk",
            Self::OpenAiAgents => "openai-agents",
        }
    }

    /// Each table with its definition, parents first, and then the indexes.
    fn schema(self) -> (Vec<(&'static str, String)>, &'static [&'static str]) {
        match self {
            Self::LangGraph => {
                let table = |columns: &str, key: &str| {
                    format!(
                        "thread_id text, checkpoint_ns text DEFAULT '', {columns}, \
                         PRIMARY KEY (thread_id, checkpoint_ns, {key})"
                    )
                };
                let state = "checkpoint_id text, parent_checkpoint_id text, type text, checkpoint jsonb NOT NULL, \
                             metadata jsonb NOT NULL DEFAULT '{}'";
                let write = "checkpoint_id text, task_id text, idx int, channel text NOT NULL, type text, \
                             blob bytea NOT NULL, task_path text NOT NULL DEFAULT ''";
                let value = "channel text, version text, type text NOT NULL, blob bytea";
                let tables = vec![
                    ("checkpoints", table(state, "checkpoint_id")),
                    ("checkpoint_writes", table(write, "checkpoint_id, task_id, idx")),
                    ("checkpoint_blobs", table(value, "channel, version")),
                    ("checkpoint_migrations", "v int PRIMARY KEY".to_owned()),
                ];
                (tables, &["checkpoints (thread_id)", "checkpoint_writes (thread_id)", "checkpoint_blobs (thread_id)"])
            }
            Self::GoogleAdk => {
                let user = "app_name varchar(128), user_id varchar(128)";
                let state = "state json NOT NULL, update_time timestamp NOT NULL";
                let session = "id varchar(128), create_time timestamp NOT NULL, PRIMARY KEY (app_name, user_id, id)";
                let event = "session_id varchar(128), invocation_id varchar(256) NOT NULL, timestamp timestamp NOT NULL, \
                             event_data json, PRIMARY KEY (id, app_name, user_id, session_id), \
                             FOREIGN KEY (app_name, user_id, session_id) REFERENCES sessions ON DELETE CASCADE";
                let tables = vec![
                    ("app_states", format!("app_name varchar(128) PRIMARY KEY, {state}")),
                    ("user_states", format!("{user}, {state}, PRIMARY KEY (app_name, user_id)")),
                    ("sessions", format!("{user}, {state}, {session}")),
                    ("events", format!("id varchar(128), {user}, {event}")),
                ];
                (tables, &["events (app_name, user_id, session_id, timestamp)"])
            }
            Self::OpenAiAgents => {
                let created = "created_at timestamp NOT NULL DEFAULT now()";
                let session = "session_id varchar PRIMARY KEY, updated_at timestamp NOT NULL DEFAULT now()";
                let message = "id serial PRIMARY KEY, message_data text NOT NULL, \
                               session_id varchar NOT NULL REFERENCES agent_sessions ON DELETE CASCADE";
                let tables = vec![
                    ("agent_sessions", format!("{session}, {created}")),
                    ("agent_messages", format!("{message}, {created}")),
                ];
                (tables, &["agent_messages (session_id, id)"])
            }
        }
    }
}

/// A framework's store. [`Store::close`] inserts what was added, and disconnects.
pub struct Sessions {
    /// The database that it is in.
    pub database: Database,
    framework: Framework,
    /// Only its clock is used.
    home: Home,
    /// The rows that wait for each table.
    waiting: Vec<(&'static str, Vec<Value>)>,
    client: Option<Client>,
}

impl Sessions {
    /// Creates the framework's tables, empty.
    pub fn create(database: &Database, framework: Framework, now: Timestamp) -> Result<Self> {
        let (tables, indexes) = framework.schema();
        let creates = tables.iter().map(|(name, definition)| format!("CREATE TABLE {name} ({definition});"));
        database.sql(&creates.chain(indexes.iter().map(|on| format!("CREATE INDEX ON {on};"))).collect::<String>())?;
        let waiting = tables.iter().map(|(name, _)| (*name, Vec::new())).collect();
        Ok(Self {
            database: database.clone(),
            framework,
            home: Home::new(&database.socket, now),
            waiting,
            client: None,
        })
    }

    fn insert(&mut self, table: &str, row: Value) {
        self.waiting.iter_mut().find(|(name, _)| *name == table).expect("the table is in the schema").1.push(row);
    }

    fn flush(&mut self) -> Result<()> {
        let mut client = self.client.take().map_or_else(|| self.database.connect(), Ok)?;
        for (table, rows) in &mut self.waiting {
            let Some(first) = rows.first().and_then(Value::as_object) else { continue };
            let columns = first.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
            let source = format!("SELECT {columns} FROM json_populate_recordset(NULL::{table}, $1::json)");
            let sql = format!("INSERT INTO {table} ({columns}) {source} ON CONFLICT DO NOTHING");
            client.query_typed(&sql, &[(&Value::from(std::mem::take(rows)).to_string(), Type::TEXT)])?;
        }
        self.client = Some(client);
        Ok(())
    }

    fn time(&self, days: f64) -> Result<String> {
        Ok(self.home.ago(days)?.strftime("%F %T%.6f").to_string())
    }

    fn add_thread(&mut self, spec: &Spec) -> Result<String> {
        let in_thread = |mut row: Value| {
            row["thread_id"] = json!(spec.name);
            row
        };
        let blob = |channel: &str, step: usize, value: &Value| {
            in_thread(json!({"channel": channel, "version": version(step), "type": "msgpack", "blob": bytea(value)}))
        };
        let write = |after: &str, channel: &str, value: &Value| {
            in_thread(json!({
                "checkpoint_id": after, "task_id": channel, "idx": 0, "channel": channel, "type": "msgpack",
                "blob": bytea(value),
            }))
        };
        // Every checkpoint names this one blob.
        self.insert("checkpoint_blobs", blob("profile", 0, &json!({"likes": "tea"})));
        let (mut parent, mut messages) = (None::<String>, Vec::new());
        for message in spec.conversation() {
            let (id, step) = (checkpoint_id(self.home.ago(message.days)?, message.number), message.number);
            let said = json!({"type": if message.role == "user" { "human" } else { "ai" }, "content": message.text});
            if let Some(parent) = &parent {
                self.insert("checkpoint_writes", write(parent, "messages", &said));
            }
            messages.push(said);
            self.insert("checkpoint_blobs", blob("messages", step, &json!(messages)));
            let versions = json!({"messages": version(step), "profile": version(0)});
            let checkpoint = json!({
                "checkpoint_id": id, "parent_checkpoint_id": parent,
                "checkpoint": {"v": 4, "id": id, "channel_values": {}, "channel_versions": versions},
                "metadata": spec.overriding(json!({"source": "loop", "step": step, "parents": {}})),
            });
            self.insert("checkpoints", in_thread(checkpoint));
            parent = Some(id);
        }
        if let Some(head) = parent.filter(|_| spec.open) {
            self.insert("checkpoint_writes", write(&head, "__interrupt__", &json!("May I?")));
        }
        Ok(spec.name.clone())
    }

    fn add_adk_session(&mut self, spec: &Spec) -> Result<String> {
        let (app, id, updated) = (&spec.project, &spec.name, self.time(spec.days)?);
        let session = spec.overriding(json!({
            "app_name": app, "user_id": "ann", "id": id, "state": {},
            "create_time": self.time(spec.created_days())?, "update_time": updated,
        }));
        let user = session["user_id"].as_str().unwrap_or_default().to_owned();
        self.insert("app_states", json!({"app_name": app, "state": {}, "update_time": updated}));
        let state = json!({"likes": format!("tea for {user}")});
        self.insert("user_states", json!({"app_name": app, "user_id": user, "state": state, "update_time": updated}));
        self.insert("sessions", session);
        for message in spec.conversation() {
            let (author, role) = if message.role == "user" { ("user", "user") } else { ("helper", "model") };
            let event = json!({
                "id": format!("event-{}", message.number), "app_name": app, "user_id": user, "session_id": id,
                "invocation_id": format!("turn-{}", message.number / 2), "timestamp": self.time(message.days)?,
                "event_data": {"author": author, "content": {"role": role, "parts": [{"text": message.text}]}},
            });
            self.insert("events", event);
        }
        Ok([app, &user, id].map(|part| part.replace('%', "%25").replace('/', "%2F")).join("/"))
    }

    fn add_conversation(&mut self, spec: &Spec) -> Result<String> {
        let (created, updated) = (self.time(spec.created_days())?, self.time(spec.days)?);
        let session = json!({"session_id": spec.name, "created_at": created, "updated_at": updated});
        self.insert("agent_sessions", spec.overriding(session));
        for message in spec.conversation() {
            let item = json!({"role": message.role, "content": message.text}).to_string();
            let row = json!({"session_id": spec.name, "message_data": item, "created_at": self.time(message.days)?});
            self.insert("agent_messages", row);
        }
        Ok(spec.name.clone())
    }
}

impl Store for Sessions {
    const SHAPE: Shape = Shape { messages: 10, passage: 200 };

    fn add(&mut self, spec: Spec) -> Result<String> {
        let id = match self.framework {
            Framework::LangGraph => self.add_thread(&spec),
            Framework::GoogleAdk => self.add_adk_session(&spec),
            Framework::OpenAiAgents => self.add_conversation(&spec),
        }?;
        if self.waiting.iter().any(|(_, rows)| rows.len() >= WAITING) {
            self.flush()?;
        }
        Ok(id)
    }

    fn close(&mut self) -> Result<()> {
        self.flush()?;
        self.client = None;
        Ok(())
    }
}

/// The version of a channel at a step.
fn version(step: usize) -> String {
    format!("{:032}.0.5", step + 1)
}

/// A value as MessagePack, in the text of a `bytea`.
fn bytea(value: &Value) -> String {
    format!("\\x{}", hex::encode(crate::langgraph::packed(value)))
}
