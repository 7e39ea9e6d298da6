//! Claude Code.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::home::jsonl;
use crate::random::{sha256, uuid};
use crate::spec::merge;
use crate::{Home, Shape, Spec, Store};

/// A Claude Code folder. A session's id is a UUID. A subagent is a file in its parent's folder, `agent-<hex>`.
pub struct ClaudeCode {
    /// The home that it is in.
    pub home: Home,
    /// Claude Code's own folder.
    pub data: PathBuf,
    /// Each transcript, and its age in days.
    transcripts: HashMap<String, (PathBuf, f64)>,
}

impl ClaudeCode {
    /// Creates an empty store where Claude Code keeps it.
    pub fn create(home: &Path, now: Timestamp) -> Result<Self> {
        let data = home.join(".claude");
        fs::create_dir_all(data.join("projects"))?;
        Ok(Self { home: Home::new(home, now), data, transcripts: HashMap::new() })
    }

    /// Where a session's transcript was written.
    pub fn transcript(&self, id: &str) -> Result<PathBuf> {
        Ok(self.added(id)?.0.clone())
    }

    /// The folder of a project's transcripts.
    pub fn folder(&self, project: &str) -> PathBuf {
        let name = self.home.project(project).to_string_lossy().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        self.data.join("projects").join(name)
    }

    /// Appends a record to a session's transcript, which stays as old as it was.
    pub fn append(&self, id: &str, record: Value) -> Result<()> {
        let (path, days) = self.added(id)?;
        let lines = fs::read_to_string(path)? + &jsonl(&merge(json!({"sessionId": id}), record));
        self.home.put(path, lines, *days).map(drop)
    }

    /// Tags a session; an empty tag clears the last.
    pub fn tag(&self, id: &str, tag: &str) -> Result<()> {
        self.append(id, json!({"type": "tag", "tag": tag}))
    }

    /// Writes one file of each kind that goes with a session.
    pub fn files(&self, id: &str, days: impl Into<f64>) -> Result<Vec<PathBuf>> {
        let days = days.into();
        let transcript = self.transcript(id)?;
        let beside =
            [transcript.with_extension("jsonl.superseded-1"), transcript.with_file_name(id).join("tool-results/1.txt")];
        let elsewhere =
            ["file-history/{}/00112233aabbccdd@v1", "session-env/{}/env", "tasks/{}/1.json", "debug/{}.txt"]
                .map(|pattern| self.data.join(pattern.replace("{}", id)));
        beside.iter().chain(&elsewhere).map(|path| self.home.put(path, "{}\n", days)).collect()
    }

    /// Writes a project's auto memory, which lies among its transcripts.
    pub fn memory(&self, project: &str, days: impl Into<f64>) -> Result<PathBuf> {
        self.home.put(self.folder(project).join("memory/MEMORY.md"), "Deploys happen on Tuesdays.\n", days)
    }

    /// Registers the process `pid` as running a session.
    pub fn running(&self, id: &str, pid: u32) -> Result<PathBuf> {
        let record = json!({"pid": pid, "sessionId": id, "status": "idle", "startedAt": self.home.millis(0.0)});
        self.home.put(self.data.join(format!("sessions/{pid}.json")), record.to_string(), 0)
    }

    /// Sets the window of Claude Code's own cleanup.
    pub fn cleanup_period(&self, days: u32) -> Result<PathBuf> {
        self.home.put(self.data.join("settings.json"), json!({"cleanupPeriodDays": days}).to_string(), 1)
    }

    fn added(&self, id: &str) -> Result<&(PathBuf, f64)> {
        self.transcripts.get(id).with_context(|| format!("no session `{id}` was added"))
    }
}

impl Store for ClaudeCode {
    const SHAPE: Shape = Shape { messages: 8, passage: 150 };

    fn add(&mut self, spec: Spec) -> Result<String> {
        let (id, folder) = match &spec.parent {
            Some(parent) => {
                let folder = self.transcript(parent)?.with_extension("").join("subagents");
                (format!("agent-{}", &sha256(&spec.name)[..7]), folder)
            }
            None => (uuid(&spec.name, 4), self.folder(&spec.project)),
        };
        let session = spec.parent.as_ref().unwrap_or(&id);
        let entrypoint = if spec.pinned { "claude-desktop" } else { spec.source.as_deref().unwrap_or("cli") };
        let mut lines = String::new();
        if spec.parent.is_none() {
            lines += &jsonl(&json!({"type": "permission-mode", "permissionMode": "default", "sessionId": id}));
        }
        for message in spec.conversation() {
            let body = match message.role {
                "user" => json!({"role": "user", "content": message.text}),
                _ => {
                    json!({"role": "assistant", "model": "large", "content": [{"type": "text", "text": message.text}]})
                }
            };
            lines += &jsonl(&spec.overriding(json!({
                "type": message.role, "uuid": uuid(&format!("{id}{}", message.number), 4), "sessionId": session,
                "isSidechain": spec.parent.is_some(), "timestamp": self.home.iso(message.days)?, "message": body,
                "cwd": self.home.project(&spec.project).to_string_lossy(), "gitBranch": "main", "entrypoint": entrypoint,
            })));
        }
        if let Some(title) = &spec.title {
            lines += &jsonl(&json!({"type": "ai-title", "aiTitle": title, "sessionId": session}));
        }
        let path = self.home.put(folder.join(format!("{id}.jsonl")), lines, spec.days)?;
        self.transcripts.insert(id.clone(), (path, spec.days));
        Ok(id)
    }
}
