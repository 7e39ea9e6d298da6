//! The SQLite sessions of the OpenAI Agents SDK.

use std::path::{Path, PathBuf};

use anyhow::Result;
use jiff::Timestamp;
use serde_json::json;

use crate::schema::table;
use crate::{Database, Home, Shape, Spec, Store};

/// A database of conversations. A session's id is the name of its [`Spec`].
pub struct OpenAiAgents {
    /// The home that it is in.
    pub home: Home,
    /// The database's file.
    pub db: PathBuf,
    /// For rows that no [`Spec`] describes.
    pub database: Database,
}

impl OpenAiAgents {
    /// Creates an empty `app/conversations.db`.
    pub fn create(home: &Path, now: Timestamp) -> Result<Self> {
        let db = home.join("app/conversations.db");
        let mut database = Database::at(&db);
        database.create([
            table("agent_sessions").id("session_id").text("created_at updated_at"),
            table("agent_messages")
                .serial("id")
                .text("session_id! message_data! created_at")
                .cascade("session_id", "agent_sessions(session_id)")
                .index("session_id, id"),
        ])?;
        Ok(Self { home: Home::new(home, now), db, database })
    }

    fn time(&self, days: f64) -> Result<String> {
        Ok(self.home.ago(days)?.strftime("%F %T").to_string())
    }
}

impl Store for OpenAiAgents {
    const SHAPE: Shape = Shape { messages: 10, passage: 200 };

    fn add(&mut self, spec: Spec) -> Result<String> {
        let (created, updated) = (self.time(spec.created_days())?, self.time(spec.days)?);
        let session = json!({"session_id": spec.name, "created_at": created, "updated_at": updated});
        self.database.insert("agent_sessions", spec.overriding(session))?;
        for message in spec.conversation() {
            let content = match message.role {
                "user" => json!(message.text),
                _ => json!([{"type": "output_text", "text": message.text}]),
            };
            let item = json!({"role": message.role, "content": content});
            let row = json!({"session_id": spec.name, "message_data": item, "created_at": self.time(message.days)?});
            self.database.insert("agent_messages", row)?;
        }
        Ok(spec.name)
    }

    fn close(&mut self) -> Result<()> {
        self.database.close()
    }
}
