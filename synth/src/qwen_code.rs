//! Qwen Code.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::home::jsonl;
use crate::random::uuid;
use crate::{Home, Shape, Spec, Store};

/// A Qwen Code home. A pin is in a file of the project, and an archived transcript in a folder of its own.
pub struct QwenCode {
    /// The home that it is in.
    pub home: Home,
    /// Qwen's own folder.
    pub data: PathBuf,
    transcripts: HashMap<String, PathBuf>,
}

impl QwenCode {
    /// Creates an empty store where Qwen keeps it.
    pub fn create(home: &Path, now: Timestamp) -> Result<Self> {
        let data = home.join(".qwen");
        std::fs::create_dir_all(data.join("projects"))?;
        Ok(Self { home: Home::new(home, now), data, transcripts: HashMap::new() })
    }

    /// Where a session's transcript was written.
    pub fn transcript(&self, id: &str) -> Result<PathBuf> {
        self.transcripts.get(id).cloned().with_context(|| format!("no session `{id}` was added"))
    }

    /// Writes a session's sidecars, file history and task list.
    pub fn files(&self, id: &str, days: impl Into<f64>) -> Result<Vec<PathBuf>> {
        let (transcript, days) = (self.transcript(id)?, days.into());
        let sidecars = ["runtime.json", "ledger.jsonl"].map(|end| transcript.with_extension(end));
        let others = [format!("file-history/{id}/0011223344556677@v2"), format!("todos/{id}.json")];
        let paths = sidecars.into_iter().chain(others.map(|name| self.data.join(name)));
        paths.map(|path| self.home.put(path, "{}\n", days)).collect()
    }

    fn pin(&self, folder: &Path, id: &str) -> Result<()> {
        let path = folder.join("session-organization.v1.json");
        let mut state: Value =
            if path.exists() { serde_json::from_slice(&std::fs::read(&path)?)? } else { json!({"schemaVersion": 1}) };
        state["sessions"][id] = json!({"groupId": null, "pinnedAt": self.home.iso(1.0)?});
        self.home.put(path, state.to_string(), 1).map(drop)
    }
}

impl Store for QwenCode {
    const SHAPE: Shape = Shape { messages: 8, passage: 150 };

    fn add(&mut self, spec: Spec) -> Result<String> {
        let id = uuid(&spec.name, 4);
        let project = self.home.project(&spec.project).to_string_lossy().into_owned();
        let mut lines = String::new();
        for message in spec.conversation() {
            let mut record = spec.overriding(json!({
                "uuid": format!("u{}", message.number), "sessionId": id, "timestamp": self.home.iso(message.days)?,
                "type": message.role, "cwd": project, "message": {"role": "user", "parts": [{"text": message.text}]},
            }));
            if message.role == "assistant" {
                record["message"]["role"] = "model".into();
                record["model"] = "qwen-test".into();
                record["usageMetadata"] = json!({"totalTokenCount": 2_000});
            }
            lines += &jsonl(&record);
        }
        let folder = self.data.join("projects").join(project.replace(|c: char| !c.is_ascii_alphanumeric(), "-"));
        let name = match &spec.parent {
            Some(parent) => format!("subagents/{parent}/agent-{id}.jsonl"),
            None if spec.archived => format!("chats/archive/{id}.jsonl"),
            None => format!("chats/{id}.jsonl"),
        };
        self.transcripts.insert(id.clone(), self.home.put(folder.join(name), lines, spec.days)?);
        if spec.pinned {
            self.pin(&folder, &id)?;
        }
        Ok(id)
    }
}
