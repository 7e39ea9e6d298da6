//! Zuno, in formats 7 to 15.

mod schema;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde_json::json;

use crate::opencode_family::{self, EventLog, message_id, stamped};
use crate::random::sha256;
use crate::{Database, Home, Shape, Spec, Store, inspect};

/// A Zuno data directory. A session's id is `ses_<name>`, and it has a row in every table that a session can own.
pub struct Zuno {
    /// The home that it is in.
    pub home: Home,
    /// The data directory.
    pub data: PathBuf,
    /// The database's file.
    pub db: PathBuf,
    /// The database, for rows that no helper writes.
    pub sql: Database,
    format: u8,
}

impl Zuno {
    /// Creates an empty store where Zuno keeps it.
    pub fn create(home: &Path, format: u8, now: Timestamp) -> Result<Self> {
        Self::create_as(Home::new(home, now), "zuno.db", format)
    }

    /// Creates another release channel's database, which shares this one's files.
    pub fn channel(&self, name: &str) -> Result<Self> {
        Self::create_as(self.home.clone(), &format!("zuno-{name}.db"), self.format)
    }

    fn create_as(home: Home, file: &str, format: u8) -> Result<Self> {
        ensure!((7..=15).contains(&format), "cannot generate Zuno format {format}; choose one from 7 to 15");
        let data = home.path.join(".local/share/zuno");
        let db = data.join(file);
        let mut sql = Database::at(&db);
        sql.create(schema::tables(format))?;
        if format >= 11 {
            sql.execute(&schema::search_indexes())?;
        }
        sql.insert("zuno_schema", json!({"singleton": 1, "format": format}))?;
        Ok(Self { home, data, db, sql, format })
    }

    /// The sessions now in the closed store, sorted.
    pub fn ids(&self) -> Result<Vec<String>> {
        inspect::column(&self.db, "SELECT id FROM session ORDER BY id")
    }

    /// Gives a session a goal, creating the optional goal tables first if need be.
    pub fn goal(&mut self, id: &str, status: &str) -> Result<()> {
        if !self.sql.has("goal")? {
            self.sql.execute(&schema::goals())?;
        }
        self.sql.insert("goal", json!({"session_id": id, "objective": "Make the tests pass", "status": status}))?;
        schema::GOAL_DETAILS.iter().try_for_each(|table| self.sql.insert(table, json!({"session_id": id})))
    }

    /// Gives a session a note, creating the optional note tables first if need be.
    pub fn note(&mut self, id: &str) -> Result<()> {
        if !self.sql.has("session_note")? {
            self.sql.create(schema::notes())?;
        }
        let row = json!({"session_id": id, "name": "progress"});
        self.sql.insert("session_note", row.clone())?;
        self.sql.insert("session_note_operation", row)
    }

    /// Adds a long-term memory whose evidence is what was learned from `sources` (see [`Spec::learning`]).
    /// Needs format 12.
    pub fn memory(&mut self, content: &str, sources: &[&str]) -> Result<()> {
        let path = self.data.join("MEMORY.md");
        let path = path.to_string_lossy();
        let cite = |id: &&str| json!({"experience_id": format!("exp_{id}"), "digest": sha256(id)});
        let evidence: Vec<_> = sources.iter().map(cite).collect();
        self.sql.ensure("resident_memory_document", json!({"path": path, "scope": "global", "entries": [content]}))?;
        self.sql.insert("resident_memory_provenance", json!({"path": path, "content": content, "evidence": evidence}))
    }

    /// Writes a session's tool output: in the checkout of `project`, or with `None` in the data directory.
    pub fn tool_output(&self, id: &str, days: impl Into<f64>, project: Option<&str>) -> Result<PathBuf> {
        let root = project.map_or_else(|| self.data.clone(), |name| self.home.project(name).join(".zuno"));
        let name = format!("tool_{id}_{}", &sha256(id)[..32]);
        self.home.put(root.join("tool-output").join(name), format!("output of {id}\n").repeat(50), days)
    }

    /// Stores an attachment. Returns its path, and the reference to put in a session's [`Spec::text`].
    pub fn attachment(&self, content: &str, days: impl Into<f64>) -> Result<(PathBuf, String)> {
        let identity = sha256(self.db.as_os_str().as_encoded_bytes());
        let digest = sha256(content);
        let path = self.data.join(format!("attachments/v1/{}/objects/{}/{digest}", &identity[..32], &digest[..2]));
        Ok((self.home.put(path, content, days)?, format!("sha256:{digest}")))
    }

    /// Writes the snapshot store of a project's checkout and returns its folder.
    pub fn snapshot(&self, project: &str, days: impl Into<f64>) -> Result<PathBuf> {
        opencode_family::snapshot(&self.home, &self.data, project, days.into())
    }

    fn add_conversation(&mut self, id: &str, spec: &Spec) -> Result<()> {
        let mut log = EventLog::of(id);
        for message in spec.conversation() {
            let message_id = message_id(id, message.number);
            let at = self.home.millis(message.days);
            let row = json!({"id": message_id, "session_id": id, "data": {"role": message.role}});
            self.sql.insert("message", stamped(at, row))?;
            let text = json!({"type": "text", "text": message.text});
            for (n, data) in [json!({"type": "step-start"}), text, json!({"type": "step-finish"})].iter().enumerate() {
                let part_id = format!("prt_{id}_{:04}_{n}", message.number);
                let row = json!({"id": part_id, "message_id": message_id, "session_id": id, "data": data});
                self.sql.insert("part", stamped(at, row))?;
                log.push(&mut self.sql, "part.updated", data.clone())?;
            }
        }
        log.finish(&mut self.sql)?;
        let mut stream = EventLog::of(&format!("sse:{id}"));
        stream.push(&mut self.sql, "opened", json!({}))?;
        stream.finish(&mut self.sql)
    }

    /// One finished row in each of the other tables that a session owns.
    fn add_bookkeeping(&mut self, id: &str, at: i64) -> Result<()> {
        let [own, input, request] = ["row", "inp", "req"].map(|prefix| format!("{prefix}_{id}"));
        let message = message_id(id, 0);
        let job = json!({"id": own, "parent_session_id": id, "status": "completed", "report_input_id": input});
        let reflection = json!({"id": own, "session_id": id, "source_message_id": message, "status": "completed"});
        let delivery = json!({"source_key": own, "session_id": id, "owner": "callback", "input_id": input});
        let rows = [
            (
                "session_input",
                7,
                stamped(at, json!({"id": input, "session_id": id, "prompt": {}, "state": "consumed"})),
            ),
            (
                "session_message",
                7,
                stamped(at, json!({"id": own, "session_id": id, "type": "user", "seq": 0, "data": {}})),
            ),
            ("session_context_epoch", 7, json!({"session_id": id})),
            ("message_feedback", 7, json!({"message_id": message, "session_id": id})),
            ("agent_job", 7, stamped(at, job)),
            ("human_request", 7, stamped(at, json!({"id": request, "session_id": id, "state": "answered"}))),
            ("work_item", 7, json!({"id": own, "session_id": id})),
            ("work_plan_archive", 7, json!({"id": own, "session_id": id})),
            ("memory_reflection_delivery", 7, json!({"session_id": id, "source_message_id": message})),
            ("memory_reflection_job", 7, reflection),
            ("verification_receipt", 8, json!({"id": own, "session_id": id})),
            ("session_execution_state", 10, stamped(at, json!({"session_id": id, "phase": "idle"}))),
            ("completion_delivery", 10, delivery),
            ("question_interaction", 13, json!({"request_id": request})),
            ("question_action_receipt", 13, json!({"request_id": request})),
            ("session_input_receipt", 14, json!({"input_id": input, "state": "completed"})),
        ];
        let plain = schema::PLAIN.map(|(table, since, _)| (table, since, json!({"session_id": id})));
        let mut due = rows.into_iter().chain(plain).filter(|(_, since, _)| *since <= self.format);
        due.try_for_each(|(table, _, row)| self.sql.insert(table, row))
    }

    fn add_learning(&mut self, id: &str, project: &str, at: i64) -> Result<()> {
        let [job, experience, candidate] = ["job", "exp", "mem"].map(|prefix| format!("{prefix}_{id}"));
        let message = message_id(id, 0);
        let job_row = json!({
            "id": job, "project_id": project, "session_id": id, "source_message_id": message,
            "kind": "extraction", "status": "completed",
        });
        let candidate_row =
            json!({"id": candidate, "source_session_id": id, "source_message_id": message, "status": "applied"});
        let experience_row = json!({
            "id": experience, "project_id": project, "session_id": id, "source_message_id": message,
            "extraction_job_id": job, "extraction_ordinal": 0, "promoted_memory_candidate_id": candidate,
            "title": "Run the migrations first", "summary": "The tests need a current schema.", "status": "active",
        });
        let evidence_row = json!({"id": experience, "experience_id": experience, "excerpt": "no such column"});
        self.sql.insert("learning_job", stamped(at, job_row))?;
        self.sql.insert("memory_candidate", candidate_row)?;
        self.sql.insert("experience_record", stamped(at, experience_row))?;
        self.sql.insert("experience_evidence", evidence_row)
    }
}

impl Store for Zuno {
    const SHAPE: Shape = Shape { messages: 15, passage: 1_800 };

    fn add(&mut self, spec: Spec) -> Result<String> {
        let id = format!("ses_{}", spec.name);
        let at = self.home.millis(spec.days);
        let row = opencode_family::begin_session(&mut self.sql, &self.home, &id, &spec)?;
        self.sql.insert("session", row)?;
        if spec.messages > 0 {
            self.add_conversation(&id, &spec)?;
            self.add_bookkeeping(&id, at)?;
            if spec.learning {
                self.add_learning(&id, &spec.project, at)?;
            }
        }
        Ok(id)
    }

    fn close(&mut self) -> Result<()> {
        self.sql.close()
    }

    /// Every other session has learning drawn from it.
    fn fill(&mut self, count: usize) -> Result<()> {
        let mut specs = Spec::series(count, Self::SHAPE).enumerate();
        specs.try_for_each(|(n, spec)| self.add(if n % 2 == 0 { spec.learning() } else { spec }).map(drop))
    }
}
