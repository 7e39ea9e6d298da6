//! Gemini CLI.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::json;

use crate::home::jsonl;
use crate::random::uuid;
use crate::{Home, Shape, Spec, Store};

/// A Gemini CLI home. A transcript's name has only the start of its id; `Spec::set("sessionId", …)` chooses the id.
pub struct GeminiCli {
    /// The home that it is in.
    pub home: Home,
    /// Gemini's own folder.
    pub data: PathBuf,
    transcripts: HashMap<String, PathBuf>,
}

impl GeminiCli {
    /// Creates an empty store where Gemini keeps it.
    pub fn create(home: &Path, now: Timestamp) -> Result<Self> {
        let data = home.join(".gemini");
        std::fs::create_dir_all(data.join("tmp"))?;
        Ok(Self { home: Home::new(home, now), data, transcripts: HashMap::new() })
    }

    /// Where a session's transcript was written.
    pub fn transcript(&self, id: &str) -> Result<PathBuf> {
        self.transcripts.get(id).cloned().with_context(|| format!("no session `{id}` was added"))
    }

    /// Writes a session's long tool output, its log and a plan.
    pub fn files(&self, id: &str, days: impl Into<f64>) -> Result<Vec<PathBuf>> {
        let (transcript, days) = (self.transcript(id)?, days.into());
        let project = transcript.ancestors().nth(2).context("it is in no project")?;
        [
            format!("tool-outputs/session-{id}/shell_0.txt"),
            format!("logs/session-{id}.jsonl"),
            format!("{id}/plans/a.md"),
        ]
        .iter()
        .map(|name| self.home.put(project.join(name), "{}\n", days))
        .collect()
    }
}

impl Store for GeminiCli {
    const SHAPE: Shape = Shape { messages: 8, passage: 150 };

    fn add(&mut self, spec: Spec) -> Result<String> {
        let began = self.home.iso(spec.created_days())?;
        let kind = if spec.parent.is_some() { "subagent" } else { "main" };
        let header = spec.overriding(json!({
            "sessionId": uuid(&spec.name, 4), "startTime": began, "lastUpdated": began, "kind": kind,
        }));
        let id = header["sessionId"].as_str().context("an id is text")?.to_owned();
        let mut lines = jsonl(&header);
        lines += &jsonl(&json!({
            "id": "context", "timestamp": began, "type": "user", "content": [{"text": "<session_context>\nLinux"}],
        }));
        for message in spec.conversation() {
            let (id, time) = (format!("m{}", message.number), self.home.iso(message.days)?);
            lines += &match message.role {
                "user" => {
                    jsonl(&json!({"id": id, "timestamp": time, "type": "user", "content": [{"text": message.text}]}))
                }
                // A reply is written again as it is completed.
                _ => jsonl(&json!({
                    "id": id, "timestamp": time, "type": "gemini", "content": message.text,
                    "tokens": {"input": 1_500, "output": 500, "total": 2_000}, "model": "gemini-test",
                }))
                .repeat(2),
            };
            lines += &jsonl(&json!({"$set": {"lastUpdated": time}}));
        }

        let folder = self.data.join("tmp").join(spec.project.replace('/', "-"));
        if !folder.exists() {
            let project = self.home.project(&spec.project);
            self.home.put(folder.join(".project_root"), project.to_string_lossy().as_bytes(), 365)?;
        }
        let (minute, start) = (began[..16].replace(':', "-"), id.chars().take(8).collect::<String>());
        let names = ["", "-1", "-2"].map(|clash| format!("chats/session-{minute}{clash}-{start}.jsonl"));
        let name = match &spec.parent {
            Some(parent) => format!("chats/{parent}/{id}.jsonl"),
            None => names.into_iter().find(|name| !folder.join(name).exists()).context("too many names clash")?,
        };
        self.transcripts.insert(id.clone(), self.home.put(folder.join(name), lines, spec.days)?);
        Ok(id)
    }
}
