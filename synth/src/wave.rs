//! Wave.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::json;

use crate::home::jsonl;
use crate::random::uuid;
use crate::{Home, Shape, Spec, Store};

/// A Wave home. A session's id is a UUID; a subagent's file does not name its parent.
pub struct Wave {
    /// The home that it is in.
    pub home: Home,
    /// Wave's own folder.
    pub data: PathBuf,
    transcripts: HashMap<String, PathBuf>,
}

impl Wave {
    /// Creates an empty store where Wave keeps it.
    pub fn create(home: &Path, now: Timestamp) -> Result<Self> {
        let data = home.join(".wave");
        std::fs::create_dir_all(data.join("projects"))?;
        Ok(Self { home: Home::new(home, now), data, transcripts: HashMap::new() })
    }

    /// Where a session's transcript was written.
    pub fn transcript(&self, id: &str) -> Result<PathBuf> {
        self.transcripts.get(id).cloned().with_context(|| format!("no session `{id}` was added"))
    }

    /// The folder of a project's transcripts.
    pub fn folder(&self, project: &str) -> PathBuf {
        let directory = self.home.project(project);
        let name = directory.to_string_lossy().trim_start_matches('/').replace('/', "-");
        self.data.join("projects").join(name.split_whitespace().collect::<Vec<_>>().join("_"))
    }

    /// Writes a session's file history and task list.
    pub fn files(&self, id: &str, days: impl Into<f64>) -> Result<Vec<PathBuf>> {
        let days = days.into();
        [format!("file-history/{id}/00112233aabbccdd@v1"), format!("tasks/{id}/1.json")]
            .iter()
            .map(|name| self.home.put(self.data.join(name), "{}", days))
            .collect()
    }

    /// Writes a project's auto-memory, which lies among its transcripts.
    pub fn memory(&self, project: &str, days: impl Into<f64>) -> Result<PathBuf> {
        self.home.put(self.folder(project).join("memory/MEMORY.md"), "Prices are in cents.\n", days)
    }

    /// Sets the window of Wave's own cleanup; 0 turns it off.
    pub fn cleanup_period(&self, days: u32) -> Result<PathBuf> {
        self.home.put(self.data.join("settings.json"), json!({"cleanupPeriodDays": days}).to_string(), 1)
    }
}

impl Store for Wave {
    const SHAPE: Shape = Shape { messages: 8, passage: 150 };

    fn add(&mut self, spec: Spec) -> Result<String> {
        let id = uuid(&spec.name, 4);
        let mut lines = jsonl(&spec.overriding(json!({
            "type": "metadata", "workdir": self.home.project(&spec.project).to_string_lossy(),
            "createdAt": self.home.iso(spec.created_days())?, "gitBranch": "main",
        })));
        for message in spec.conversation() {
            lines += &jsonl(&json!({
                "timestamp": self.home.iso(message.days)?, "id": format!("m-{}", message.number),
                "role": message.role, "blocks": [{"type": "text", "content": message.text}],
            }));
        }
        let prefix = if spec.parent.is_some() { "subagent-" } else { "" };
        let path = self.home.put(self.folder(&spec.project).join(format!("{prefix}{id}.jsonl")), lines, spec.days)?;
        self.transcripts.insert(id.clone(), path);
        Ok(id)
    }
}
