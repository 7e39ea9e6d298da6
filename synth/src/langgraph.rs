//! LangGraph's SQLite checkpointer.

use std::path::{Path, PathBuf};

use anyhow::Result;
use jiff::Timestamp;
use rusqlite::params;
use serde_json::{Value, json};

use crate::schema::table;
use crate::{Database, Home, Shape, Spec, Store};

/// The ticks of 100 ns between the start of a UUID's time and that of Unix time.
const TICKS_BEFORE_1970: i128 = 122_192_928_000_000_000;

/// A checkpointer's database. A thread's id is the name of its [`Spec`], and each of its messages is one checkpoint,
/// which holds all messages so far. [`Spec::set`] adds to the metadata, and an [open](Spec::open) thread is interrupted.
pub struct LangGraph {
    /// The home that it is in.
    pub home: Home,
    /// The database's file.
    pub db: PathBuf,
    /// For rows that no [`Spec`] describes.
    pub database: Database,
}

/// Where a checkpoint is.
#[derive(Clone, Debug)]
pub struct Checkpoint {
    /// Its thread's id.
    pub thread: String,
    /// Empty for the root graph.
    pub namespace: String,
    /// Its own id.
    pub id: String,
}

impl LangGraph {
    /// Creates an empty `app/checkpoints.sqlite`.
    pub fn create(home: &Path, now: Timestamp) -> Result<Self> {
        let db = home.join("app/checkpoints.sqlite");
        let mut database = Database::at(&db);
        let place = |name| table(name).text("thread_id! checkpoint_ns='' checkpoint_id!");
        let key = "thread_id, checkpoint_ns, checkpoint_id";
        database.create([
            place("checkpoints").text("parent_checkpoint_id type").blob("checkpoint metadata").key(key),
            place("writes")
                .text("task_id! task_path=''")
                .int("idx!")
                .text("channel! type")
                .blob("value")
                .key(&format!("{key}, task_id, idx")),
        ])?;
        Ok(Self { home: Home::new(home, now), db, database })
    }

    /// Adds a run of a graph to the thread that `spec` names, and returns its checkpoints, oldest first.
    /// `next` is a node that is left to run.
    pub fn run(&mut self, spec: &Spec, namespace: &str, next: Option<&str>) -> Result<Vec<Checkpoint>> {
        let (mut checkpoints, mut messages) = (Vec::<Checkpoint>::new(), Vec::new());
        for message in spec.conversation() {
            let id = checkpoint_id(self.home.ago(message.days)?, message.number);
            let parent = checkpoints.last();
            let said = json!({"type": if message.role == "user" { "human" } else { "ai" }, "content": message.text});
            if let Some(parent) = parent {
                self.write(parent, "messages", &said)?;
            }
            messages.push(said);
            let mut values = json!({"messages": messages});
            if let Some(next) = next.filter(|_| message.number + 1 == spec.messages) {
                values[format!("branch:to:{next}")] = Value::Null;
            }
            let versions = json!({"messages": message.number, "branch:to:answer": message.number});
            let state = packed(&json!({"v": 4, "id": id, "channel_values": values, "channel_versions": versions}));
            let metadata = spec.overriding(json!({"source": "loop", "step": message.number, "parents": {}}));
            self.database
                .connection()?
                .prepare_cached("INSERT INTO checkpoints VALUES (?, ?, ?, ?, 'msgpack', ?, ?)")?
                .execute(params![
                    spec.name,
                    namespace,
                    id,
                    parent.map(|parent| &parent.id),
                    state,
                    metadata.to_string().into_bytes()
                ])?;
            checkpoints.push(Checkpoint { thread: spec.name.clone(), namespace: namespace.to_owned(), id });
        }
        Ok(checkpoints)
    }

    /// Adds what a task wrote to a channel after this checkpoint.
    pub fn write(&mut self, after: &Checkpoint, channel: &str, value: &Value) -> Result<()> {
        let sql = "INSERT INTO writes VALUES (?1, ?2, ?3, 'task of ' || ?4, '', 0, ?4, 'msgpack', ?5)";
        let row = params![after.thread, after.namespace, after.id, channel, packed(value)];
        Ok(self.database.connection()?.prepare_cached(sql)?.execute(row).map(drop)?)
    }
}

impl Store for LangGraph {
    const SHAPE: Shape = Shape { messages: 12, passage: 250 };

    fn add(&mut self, spec: Spec) -> Result<String> {
        let checkpoints = self.run(&spec, "", None)?;
        if let Some(head) = checkpoints.last().filter(|_| spec.open) {
            self.write(head, "__interrupt__", &json!("May I?"))?;
        }
        Ok(spec.name)
    }

    fn close(&mut self) -> Result<()> {
        self.database.close()
    }
}

/// A version 6 UUID. `step` orders those of the same time.
pub fn checkpoint_id(time: Timestamp, step: usize) -> String {
    let ticks = format!("{:015x}", time.as_nanosecond() / 100 + TICKS_BEFORE_1970);
    format!("{}-{}-6{}-8000-{step:012x}", &ticks[..8], &ticks[8..12], &ticks[12..])
}

/// A value as MessagePack.
pub(crate) fn packed(value: &Value) -> Vec<u8> {
    let sized = |tag: u8, length: usize| [&[tag], &(length as u32).to_be_bytes()[..]].concat();
    match value {
        Value::Null => vec![0xc0],
        Value::Bool(flag) => vec![0xc2 + u8::from(*flag)],
        Value::Number(number) => [&[0xd3], &number.as_i64().unwrap_or_default().to_be_bytes()[..]].concat(),
        Value::String(text) if text.len() < 32 => [&[0xa0 + text.len() as u8], text.as_bytes()].concat(),
        Value::String(text) => [&sized(0xdb, text.len()), text.as_bytes()].concat(),
        Value::Array(items) => {
            [sized(0xdd, items.len())].into_iter().chain(items.iter().map(packed)).flatten().collect()
        }
        Value::Object(map) => {
            let entries = map.iter().flat_map(|(key, value)| [packed(&json!(key)), packed(value)]);
            [sized(0xdf, map.len())].into_iter().chain(entries).flatten().collect()
        }
    }
}
