//! GitHub Copilot CLI.

use std::path::{Path, PathBuf};

use anyhow::Result;
use jiff::Timestamp;
use serde_json::json;

use crate::home::jsonl;
use crate::random::uuid;
use crate::schema::table;
use crate::{Database, Home, Shape, Spec, Store};

/// A Copilot home: a folder for each session, and a database with a second copy of its text. A name pins a session.
pub struct CopilotCli {
    /// The home that it is in.
    pub home: Home,
    /// Copilot's own folder.
    pub data: PathBuf,
    /// The database.
    pub db: PathBuf,
    database: Database,
}

impl CopilotCli {
    /// Creates an empty store where Copilot keeps it.
    pub fn create(home: &Path, now: Timestamp) -> Result<Self> {
        let data = home.join(".copilot");
        std::fs::create_dir_all(data.join("session-state"))?;
        let db = data.join("session-store.db");
        let mut database = Database::at(&db);
        database.create([
            table("sessions").id("id").text("cwd branch summary created_at updated_at"),
            table("turns")
                .serial("id")
                .text("session_id user_message")
                .references("session_id", "sessions", "NO ACTION")
                .index("session_id"),
        ])?;
        database.execute("CREATE VIRTUAL TABLE search_index USING fts5(content, session_id UNINDEXED)")?;
        Ok(Self { home: Home::new(home, now), data, db, database })
    }

    /// Where a session's events are.
    pub fn transcript(&self, id: &str) -> PathBuf {
        self.data.join("session-state").join(id).join("events.jsonl")
    }

    /// Writes a file of a session's scratch space.
    pub fn files(&self, id: &str, days: impl Into<f64>) -> Result<PathBuf> {
        self.home.put(self.transcript(id).with_file_name("files/notes.md"), "Prices are in cents.\n", days)
    }
}

impl Store for CopilotCli {
    const SHAPE: Shape = Shape { messages: 8, passage: 150 };

    fn add(&mut self, spec: Spec) -> Result<String> {
        let id = uuid(&spec.name, 4);
        let project = self.home.project(&spec.project).to_string_lossy().into_owned();
        let (created, updated) = (self.home.iso(spec.created_days())?, self.home.iso(spec.days)?);
        let row = json!({"id": id, "cwd": project, "summary": spec.name, "created_at": created, "updated_at": updated});
        self.database.insert("sessions", spec.overriding(row))?;

        let mut events = jsonl(&json!({"type": "session.start", "timestamp": created, "data": {"sessionId": id}}));
        for message in spec.conversation() {
            events += &jsonl(&json!({
                "type": format!("{}.message", message.role), "timestamp": self.home.iso(message.days)?,
                "data": {"content": message.text},
            }));
            self.database.insert("turns", json!({"session_id": id, "user_message": message.text}))?;
            self.database.insert("search_index", json!({"session_id": id, "content": message.text}))?;
        }
        let workspace = format!(
            "id: {id}\ncwd: {project}\nname: {}\nuser_named: {}\ncreated_at: {created}\nupdated_at: {updated}\n",
            json!(spec.title_or_name()),
            spec.pinned
        );
        let transcript = self.home.put(self.transcript(&id), events, spec.days)?;
        self.home.put(transcript.with_file_name("workspace.yaml"), workspace, spec.days)?;
        self.home.put(self.data.join(format!("session-state/.session-operation-locks/{id}.lock")), "", spec.days)?;
        Ok(id)
    }

    fn close(&mut self) -> Result<()> {
        self.database.close()
    }
}
