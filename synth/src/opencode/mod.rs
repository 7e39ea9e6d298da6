//! OpenCode 1.x and 2.x.

mod schema;

use std::path::{Path, PathBuf};

use anyhow::Result;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::opencode_family::{self, EventLog, message_id, stamped};
use crate::random::sha256;
use crate::spec::{Message, merge};
use crate::{Database, Home, Shape, Spec, Store, inspect};

/// A generation of OpenCode's database.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    /// Sessions in `session`, and a copy of every change in `event`.
    V1,
    /// Sessions in `session_v2`, beside the tables of 1.x.
    V2,
}

/// An OpenCode data directory. A session's id is `ses_<name>`.
pub struct OpenCode {
    /// The home that it is in.
    pub home: Home,
    /// The data directory.
    pub data: PathBuf,
    /// The database's file.
    pub db: PathBuf,
    /// The database, for rows that no helper writes.
    pub sql: Database,
    version: Version,
    pins: Vec<String>,
}

impl OpenCode {
    /// Creates an empty store where OpenCode keeps it.
    pub fn create(home: &Path, version: Version, now: Timestamp) -> Result<Self> {
        Self::at(Home::new(home, now), "opencode.db", version).with_tables()
    }

    /// Adds to the database that OpenCode 1.x itself created.
    pub fn open(home: &Path, now: Timestamp) -> Self {
        Self::at(Home::new(home, now), "opencode.db", Version::V1)
    }

    /// Creates another release channel's database, which shares this one's files.
    pub fn channel(&self, name: &str) -> Result<Self> {
        Self::at(self.home.clone(), &format!("opencode-{name}.db"), self.version).with_tables()
    }

    fn at(home: Home, file: &str, version: Version) -> Self {
        let data = home.path.join(".local/share/opencode");
        let db = data.join(file);
        Self { sql: Database::at(&db), home, data, db, version, pins: Vec::new() }
    }

    fn with_tables(mut self) -> Result<Self> {
        self.sql.create(schema::tables(self.version))?;
        let at = self.home.millis(400.0);
        self.sql.insert("migration", json!({"id": "20260622202450_simplify_session_input", "time_completed": at}))?;
        if self.version == Version::V2 {
            self.sql.insert("migration", json!({"id": "20261030054400_job", "time_completed": at}))?;
            self.sql.insert("kv", stamped(at, json!({"key": "migration.v1-v2", "value": {"phase": "completed"}})))?;
        }
        Ok(self)
    }

    /// The sessions now in the closed store's newest table, sorted.
    pub fn ids(&self) -> Result<Vec<String>> {
        let table = if self.version == Version::V2 { "session_v2" } else { "session" };
        inspect::column(&self.db, &format!("SELECT id FROM {table} ORDER BY id"))
    }

    /// Adds a session that 2.x took over from 1.x, whose old rows stopped changing `legacy_days` ago.
    pub fn add_migrated(&mut self, spec: Spec, legacy_days: impl Into<f64>) -> Result<String> {
        let mut legacy = spec.clone().days(legacy_days);
        legacy.shared = false;
        let id = self.add(spec)?;
        let row = opencode_family::begin_session(&mut self.sql, &self.home, &id, &legacy)?;
        self.sql.ensure("session", row)?;
        legacy.conversation().try_for_each(|message| self.add_message(&id, &legacy, &message).map(drop))?;
        Ok(id)
    }

    /// Writes a tool's full output, and a part that names it in each of the 1.x sessions `owners`.
    pub fn tool_output(&mut self, name: &str, owners: &[&str], days: impl Into<f64>) -> Result<PathBuf> {
        let days = days.into();
        let path =
            self.home.put(self.data.join(format!("tool-output/tool_{name}")), "a long listing\n".repeat(200), days)?;
        let state = json!({"status": "completed", "metadata": {"outputPath": path.to_string_lossy()}});
        for id in owners {
            let row = json!({
                "id": format!("prt_{id}_{name}"), "message_id": message_id(id, 0), "session_id": id,
                "data": {"type": "tool", "tool": "bash", "state": state},
            });
            self.sql.insert("part", stamped(self.home.millis(days), row))?;
        }
        Ok(path)
    }

    /// Stores a 2.x blob that the sessions `owners` share, and returns its hash.
    pub fn blob(&mut self, content: &str, owners: &[&str]) -> Result<String> {
        let hash = sha256(content);
        let at = self.home.millis(400.0);
        let row =
            json!({"hash": hash, "mime": "text/plain", "bytes": content.len(), "data": content, "time_created": at});
        self.sql.insert("blob", row)?;
        for id in owners {
            self.sql.insert("blob_ref", json!({"session_id": id, "message_id": message_id(id, 0), "hash": hash}))?;
        }
        Ok(hash)
    }

    /// Writes the diff that reverting a session leaves.
    pub fn session_diff(&self, id: &str, days: impl Into<f64>) -> Result<PathBuf> {
        self.home.put(self.data.join(format!("storage/session_diff/{id}.json")), "[]", days)
    }

    /// Writes the plan of the session `spec` in the data directory.
    pub fn plan(&self, spec: &Spec) -> Result<PathBuf> {
        let name = format!("plans/{}-{}.md", self.home.millis(spec.created_days()), spec.name);
        self.home.put(self.data.join(name), "# Plan\n", spec.days)
    }

    /// Writes the snapshot store of a project's checkout and returns its folder.
    pub fn snapshot(&self, project: &str, days: impl Into<f64>) -> Result<PathBuf> {
        opencode_family::snapshot(&self.home, &self.data, project, days.into())
    }

    /// Writes what a failed `git gc` leaves in the snapshot store `snapshot`.
    pub fn abandoned_pack(&self, snapshot: &Path, days: impl Into<f64>) -> Result<PathBuf> {
        self.home.put(snapshot.join("objects/pack/tmp_pack_a1B2c3"), "half a pack ".repeat(500), days)
    }

    /// Adds a 1.x message with its one part, and returns the data of both.
    fn add_message(&mut self, id: &str, spec: &Spec, message: &Message) -> Result<(Value, Value)> {
        let at = self.home.millis(message.days);
        let own = message_id(id, message.number);
        let directory = self.home.project(&spec.project);
        let directory = directory.to_string_lossy();
        let info = match message.role {
            "user" => json!({"time": {"created": at}, "model": {"providerID": "example", "modelID": "large"}}),
            _ => json!({
                "time": {"created": at, "completed": at}, "parentID": message_id(id, message.number - 1),
                "mode": "build", "providerID": "example", "modelID": "large", "finish": "stop",
                "path": {"cwd": directory, "root": directory}, "cost": 0,
                "tokens": {"input": 0, "output": 0, "reasoning": 0, "cache": {"read": 0, "write": 0}},
            }),
        };
        let info = merge(info, json!({"role": message.role, "agent": "build"}));
        let part = json!({"type": "text", "text": message.text});
        let row =
            json!({"id": format!("prt_{id}_{:04}", message.number), "message_id": own, "session_id": id, "data": part});
        self.sql.insert("message", stamped(at, json!({"id": own, "session_id": id, "data": info})))?;
        self.sql.insert("part", stamped(at, row))?;
        Ok((info, part))
    }

    /// The log repeats each message with its diffs, which makes it about seven eighths of the store.
    fn add_first_generation(&mut self, id: &str, spec: &Spec) -> Result<()> {
        let mut log = EventLog::of(id);
        log.push(
            &mut self.sql,
            "session.created.1",
            json!({"sessionID": id, "info": {"title": spec.title_or_name()}}),
        )?;
        for message in spec.conversation() {
            let (info, part) = self.add_message(id, spec, &message)?;
            log.push(&mut self.sql, "message.part.updated.1", json!({"sessionID": id, "part": part}))?;
            let info = merge(info, json!({"summary": {"diffs": [{"file": "src/main.rs", "patch": message.text}]}}));
            for _ in 0..6 {
                log.push(&mut self.sql, "message.updated.1", json!({"sessionID": id, "info": info}))?;
            }
        }
        log.finish(&mut self.sql)?;
        let todo =
            json!({"session_id": id, "position": 0, "content": "Test it", "status": "completed", "priority": "low"});
        self.sql.insert("todo", stamped(self.home.millis(spec.days), todo))
    }

    fn add_second_generation(&mut self, id: &str, spec: &Spec) -> Result<()> {
        for Message { number, role, days, text } in spec.conversation() {
            let at = self.home.millis(days);
            let own = message_id(id, number);
            let row =
                json!({"id": own, "session_id": id, "type": role, "seq": number, "data": {"time": {"created": at}}});
            self.sql.insert("session_message", stamped(at, row))?;
            let part =
                json!({"message_id": own, "session_id": id, "ordinal": 0, "type": "text", "data": {"text": text}});
            self.sql.insert("session_part", stamped(at, part))?;
        }
        self.sql.insert("instruction_state", json!({"session_id": id}))?;
        self.sql.insert("event_sequence", json!({"aggregate_id": id, "seq": spec.messages - 1}))
    }
}

impl Store for OpenCode {
    const SHAPE: Shape = Shape { messages: 15, passage: 1_800 };

    fn add(&mut self, spec: Spec) -> Result<String> {
        let id = format!("ses_{}", spec.name);
        let row = opencode_family::begin_session(&mut self.sql, &self.home, &id, &spec)?;
        match self.version {
            Version::V1 => self.sql.insert("session", row)?,
            Version::V2 => {
                // A share's row hangs off the 1.x table, so only a migrated session can have one.
                if spec.shared {
                    self.sql.insert("session", row.clone())?;
                }
                self.sql.insert("session_v2", merge(json!({"fork_session_id": spec.fork_of}), row))?;
            }
        }
        match self.version {
            _ if spec.messages == 0 => {}
            Version::V1 => self.add_first_generation(&id, &spec)?,
            Version::V2 => self.add_second_generation(&id, &spec)?,
        }
        if spec.pinned {
            self.pins.push(id.clone());
            self.home.put(".local/state/opencode/session.json", json!({"pinned": self.pins}).to_string(), spec.days)?;
        }
        Ok(id)
    }

    fn close(&mut self) -> Result<()> {
        self.sql.close()
    }
}
