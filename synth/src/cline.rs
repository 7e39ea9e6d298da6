//! Cline.

use std::path::{Path, PathBuf};

use anyhow::Result;
use jiff::Timestamp;
use serde_json::json;

use crate::random::uuid;
use crate::schema::table;
use crate::{Database, Home, Shape, Spec, Store};

/// A Cline home: a row and a folder for each session. A subagent has a row, and a file in its parent's folder.
pub struct Cline {
    /// The home that it is in.
    pub home: Home,
    /// Cline's data directory.
    pub data: PathBuf,
    /// The database of sessions.
    pub db: PathBuf,
    sessions: Database,
    search: Database,
    teams: Database,
}

impl Cline {
    /// Creates an empty store where Cline keeps it.
    pub fn create(home: &Path, now: Timestamp) -> Result<Self> {
        let data = home.join(".cline/data");
        std::fs::create_dir_all(data.join("sessions"))?;
        let [db, search, teams] =
            ["sessions", "session-search", "teams"].map(|name| data.join(format!("db/{name}.db")));
        let [mut sessions, mut search, mut teams] = [&db, &search, &teams].map(|path| Database::at(path));
        sessions.create([table("sessions")
            .id("session_id")
            .text("source status model cwd workspace_root parent_session_id agent_id prompt metadata_json")
            .text("started_at ended_at updated_at")
            .int("pid is_subagent")])?;
        search.create([table("indexed_sessions").id("session_id").text("title")])?;
        search.execute("CREATE VIRTUAL TABLE session_search USING fts5(session_id UNINDEXED, content)")?;
        teams.create([table("team_runtime_snapshot").id("team_name").text("state_json")])?;
        Ok(Self { home: Home::new(home, now), data, db, sessions, search, teams })
    }

    /// Where a session's manifest is.
    pub fn manifest(&self, id: &str) -> PathBuf {
        self.data.join(format!("sessions/{id}/{id}.json"))
    }

    /// Writes what a compaction leaves in a session's folder.
    pub fn files(&self, id: &str, days: impl Into<f64>) -> Result<PathBuf> {
        self.home.put(self.manifest(id).with_extension("compaction.json"), "{}", days)
    }
}

impl Store for Cline {
    const SHAPE: Shape = Shape { messages: 8, passage: 150 };

    fn add(&mut self, spec: Spec) -> Result<String> {
        let unique = uuid(&spec.name, 4);
        let agent = spec.parent.as_ref().map(|_| format!("agent_{unique}"));
        let id = match &spec.parent {
            Some(parent) => format!("{parent}__agent_{unique}"),
            None => format!("{}_{}", self.home.millis(spec.created_days()), &unique[..5]),
        };
        let (title, ended) = (spec.title_or_name(), self.home.iso(spec.days)?);
        let metadata = json!({
            "title": title, "isFavorited": spec.pinned, "totalCost": spec.cost(),
            "usage": {"inputTokens": spec.tokens(), "outputTokens": 0},
        });
        let project = self.home.project(&spec.project).to_string_lossy().into_owned();
        let row = spec.overriding(json!({
            "session_id": id, "source": "cli", "status": if spec.open { "idle" } else { "completed" },
            "pid": i32::MAX, "model": "cline-test", "cwd": project, "workspace_root": project, "prompt": title,
            "parent_session_id": spec.parent, "agent_id": agent, "is_subagent": spec.parent.is_some(),
            "started_at": self.home.iso(spec.created_days())?, "ended_at": ended, "updated_at": ended,
            "metadata_json": metadata,
        }));
        self.sessions.insert("sessions", row.clone())?;

        let mut messages = Vec::new();
        for message in spec.conversation() {
            self.search.insert("session_search", json!({"session_id": id, "content": message.text}))?;
            messages.push(json!({
                "role": message.role, "ts": self.home.millis(message.days),
                "content": [{"type": "text", "text": message.text}],
            }));
        }
        self.search.insert("indexed_sessions", json!({"session_id": id, "title": title}))?;
        let conversation = json!({"sessionId": id, "messages": messages}).to_string();
        let manifest = self.manifest(spec.parent.as_ref().unwrap_or(&id));
        let name = format!("{}.messages.json", agent.as_ref().unwrap_or(&id));
        self.home.put(manifest.with_file_name(name), conversation, spec.days)?;
        if spec.parent.is_none() {
            let copy = crate::spec::merge(row, json!({"metadata": metadata, "metadata_json": null}));
            self.home.put(manifest, copy.to_string(), spec.days)?;
            self.teams.insert("team_runtime_snapshot", json!({"team_name": id, "state_json": {}}))?;
        }
        Ok(id)
    }

    fn close(&mut self) -> Result<()> {
        [&mut self.sessions, &mut self.search, &mut self.teams].into_iter().try_for_each(Database::close)
    }
}
