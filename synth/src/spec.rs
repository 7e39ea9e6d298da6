//! The description of one session, the same for every agent.

use serde_json::{Map, Value};

use crate::random::Random;

const LONGEST_PASSAGE: usize = 50_000;
const MOST_MESSAGES: usize = 400;

/// The medians that sizes are drawn around.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// Messages in a session.
    pub messages: usize,
    /// Bytes in a passage of text.
    pub passage: usize,
}

/// A session to generate. An agent ignores what it has no notion of.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Spec {
    pub(crate) name: String,
    pub(crate) days: f64,
    created: Option<f64>,
    pub(crate) title: Option<String>,
    pub(crate) project: String,
    pub(crate) parent: Option<String>,
    pub(crate) fork_of: Option<String>,
    pub(crate) continues: Option<String>,
    pub(crate) source: Option<String>,
    pub(crate) messages: usize,
    pub(crate) passage: usize,
    text: Option<String>,
    pub(crate) archived: bool,
    pub(crate) pinned: bool,
    pub(crate) shared: bool,
    pub(crate) open: bool,
    pub(crate) learning: bool,
    columns: Map<String, Value>,
}

/// One message of a session.
pub(crate) struct Message {
    pub(crate) number: usize,
    pub(crate) role: &'static str,
    pub(crate) days: f64,
    pub(crate) text: String,
}

impl Spec {
    /// A day-old session of two messages in project `shop`. Its id and content derive from `name`.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), days: 1.0, project: "shop".into(), messages: 2, passage: 100, ..Self::default() }
    }

    /// `count` sessions of heavy-tailed size, spread evenly over the past year, oldest first.
    pub fn series(count: usize, shape: Shape) -> impl Iterator<Item = Self> {
        let mut random = Random::seeded("series");
        (0..count).map(move |n| {
            Self::new(format!("{n:026}"))
                .days(365.0 * (1.0 - (n as f64 + 0.5) / count as f64))
                .project(["shop", "billing", "infra"][n % 3])
                .messages(random.heavy_tailed(shape.messages, 1.0).clamp(2, MOST_MESSAGES))
                .passage(shape.passage)
        })
    }

    /// How many days ago it was last active.
    pub fn days(self, days: impl Into<f64>) -> Self {
        Self { days: days.into(), ..self }
    }

    /// How many days ago it began, if not at its last activity.
    pub fn created(self, days: impl Into<f64>) -> Self {
        Self { created: Some(days.into()), ..self }
    }

    /// Its title, which is also its first prompt.
    pub fn title(self, title: impl Into<String>) -> Self {
        Self { title: Some(title.into()), ..self }
    }

    /// The name of its project; see [`Home::project`](crate::Home::project).
    pub fn project(self, project: impl Into<String>) -> Self {
        Self { project: project.into(), ..self }
    }

    /// Makes it a subagent of the session `id`.
    pub fn parent(self, id: impl Into<String>) -> Self {
        Self { parent: Some(id.into()), ..self }
    }

    /// Makes it a Codex fork or a Hermes branch of the session `id`.
    pub fn fork_of(self, id: impl Into<String>) -> Self {
        Self { fork_of: Some(id.into()), ..self }
    }

    /// Makes it the continuation of the Hermes session `id`, which then ends by compression.
    pub fn continues(self, id: impl Into<String>) -> Self {
        Self { continues: Some(id.into()), ..self }
    }

    /// What started it, in the agent's own words: `cron`, `exec`, `sdk-py`.
    pub fn source(self, source: impl Into<String>) -> Self {
        Self { source: Some(source.into()), ..self }
    }

    /// How many messages it has. With none, a database gets the session's row alone.
    pub fn messages(self, messages: usize) -> Self {
        Self { messages, ..self }
    }

    /// The median length of a generated message, in bytes.
    pub fn passage(self, passage: usize) -> Self {
        Self { passage, ..self }
    }

    /// What its messages say, in place of generated prose.
    pub fn text(self, text: impl Into<String>) -> Self {
        Self { text: Some(text.into()), ..self }
    }

    /// Sets the agent's archive marker.
    pub fn archived(self) -> Self {
        Self { archived: true, ..self }
    }

    /// Pins it. For Claude Code, that is a Desktop session.
    pub fn pinned(self) -> Self {
        Self { pinned: true, ..self }
    }

    /// Gives it a share, with a secret and an address that cannot resolve.
    pub fn shared(self) -> Self {
        Self { shared: true, ..self }
    }

    /// Leaves a Hermes session unended.
    pub fn open(self) -> Self {
        Self { open: true, ..self }
    }

    /// Has Zuno's project learning draw an Experience from its first message.
    pub fn learning(self) -> Self {
        Self { learning: true, ..self }
    }

    /// Overrides a column of its row, or a key of its transcript's records. `()` is NULL.
    pub fn set(mut self, column: &str, value: impl Into<Value>) -> Self {
        self.columns.insert(column.into(), value.into());
        self
    }

    pub(crate) fn created_days(&self) -> f64 {
        self.created.unwrap_or(self.days)
    }

    pub(crate) fn title_or_name(&self) -> &str {
        self.title.as_deref().unwrap_or(&self.name)
    }

    pub(crate) fn tokens(&self) -> usize {
        self.messages * 1_000
    }

    pub(crate) fn cost(&self) -> f64 {
        self.messages as f64 / 250.0
    }

    /// `row` with the overrides of [`Spec::set`].
    pub(crate) fn overriding(&self, row: Value) -> Value {
        merge(row, Value::Object(self.columns.clone()))
    }

    /// Its messages, evenly spaced from its creation to its last activity.
    pub(crate) fn conversation(&self) -> impl Iterator<Item = Message> {
        let mut random = Random::seeded(&self.name);
        let step = (self.created_days() - self.days) / (self.messages.max(2) - 1) as f64;
        (0..self.messages).map(move |number| {
            let given = self.title.as_ref().filter(|_| number == 0).or(self.text.as_ref());
            let bytes = random.heavy_tailed(self.passage, 1.5).min(LONGEST_PASSAGE);
            Message {
                number,
                role: ["user", "assistant"][number % 2],
                days: self.days + step * (self.messages - 1 - number) as f64,
                text: given.cloned().unwrap_or_else(|| random.prose(bytes)),
            }
        })
    }
}

/// The keys of both JSON objects; `over` wins.
pub(crate) fn merge(mut base: Value, over: Value) -> Value {
    if let (Value::Object(base), Value::Object(over)) = (&mut base, over) {
        base.extend(over);
    }
    base
}
