//! Pi.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::json;

use crate::home::jsonl;
use crate::random::uuid;
use crate::{Home, Shape, Spec, Store};

/// A Pi home. A session is one file; `Spec::set("id", …)` chooses its id.
pub struct Pi {
    /// The home that it is in.
    pub home: Home,
    /// Pi's own folder.
    pub data: PathBuf,
    transcripts: HashMap<String, PathBuf>,
}

impl Pi {
    /// Creates an empty store where Pi keeps it.
    pub fn create(home: &Path, now: Timestamp) -> Result<Self> {
        let data = home.join(".pi/agent");
        std::fs::create_dir_all(data.join("sessions"))?;
        Ok(Self { home: Home::new(home, now), data, transcripts: HashMap::new() })
    }

    /// Where a session's transcript was written.
    pub fn transcript(&self, id: &str) -> Result<PathBuf> {
        self.transcripts.get(id).cloned().with_context(|| format!("no session `{id}` was added"))
    }
}

impl Store for Pi {
    const SHAPE: Shape = Shape { messages: 8, passage: 150 };

    fn add(&mut self, spec: Spec) -> Result<String> {
        let project = self.home.project(&spec.project).to_string_lossy().into_owned();
        let began = self.home.iso(spec.created_days())?;
        let header = spec.overriding(json!({
            "type": "session", "version": 3, "id": uuid(&spec.name, 7), "timestamp": began, "cwd": project,
        }));
        let id = header["id"].as_str().context("an id is text")?.to_owned();
        let mut lines = jsonl(&header);
        for message in spec.conversation() {
            let mut record = json!({
                "type": "message", "id": format!("{:08x}", message.number), "timestamp": self.home.iso(message.days)?,
                "message": {"role": message.role, "content": [{"type": "text", "text": message.text}]},
            });
            if message.role == "assistant" {
                record["message"]["model"] = "pi-test".into();
                record["message"]["usage"] = json!({"totalTokens": 2_000, "cost": {"total": 0.25}});
            }
            lines += &jsonl(&record);
        }
        let folder = format!("sessions/-{}--", project.replace('/', "-"));
        let path = self.data.join(folder).join(format!("{}_{id}.jsonl", began.replace([':', '.'], "-")));
        self.transcripts.insert(id.clone(), self.home.put(path, lines, spec.days)?);
        Ok(id)
    }
}
