//! The lines of a layout that read an agent's own files: `facts`, `marks` and `cleanup`.

use jiff::SignedDuration;

use super::{GuardEffect, JsonPath, Pattern};
use crate::session::{FactName, FactType, LinkKind};

/// In the pattern of a `marks` block, the process that wrote the file.
pub(crate) const PID_KEY: &str = "pid";

/// `facts "FILE" { … }`: what one file says about the session of each transcript.
#[derive(Clone, Debug, PartialEq)]
pub struct FactsBlock {
    /// `None` for the transcript itself.
    pub file: Option<NearbyFile>,
    /// Its lines, in order.
    pub lines: Vec<ValueLine>,
}

/// A file that is found from the folder that a transcript is, or is in.
#[derive(Clone, Debug, PartialEq)]
pub struct NearbyFile {
    /// How often its path begins with `../`.
    pub up: usize,
    /// The rest of its path, which can have `{id}` and no wildcard.
    pub path: Pattern,
}

/// `id "PATH"…`, `fact "NAME" "PATH"…`, `link "KIND" "PATH"…` or `key "NAME" "PATH"…`
#[derive(Clone, Debug, PartialEq)]
pub struct ValueLine {
    /// What its values are to the session.
    pub gives: Gives,
    /// Where they are in a record. With none, the file is plain text, and that is the value.
    pub paths: Vec<JsonPath>,
    /// How the values of several records make one.
    pub take: Take,
    /// `skip="TEXT"`: a value that begins so is passed over.
    pub skip: Option<String>,
    /// `once="PATH"`: of the records that agree in this, only the first with a value counts.
    pub once: Option<JsonPath>,
}

/// What a [`ValueLine`] reads.
#[derive(Clone, Debug, PartialEq)]
pub enum Gives {
    /// The session's id, from the first record of a transcript whose name has none.
    Id,
    /// One of [`FactName::STORED`], other than `bytes`.
    Fact(FactName),
    /// The ids of other sessions.
    Link(LinkKind),
    /// Values that claim files.
    Key {
        /// What `{NAME}` calls them.
        name: String,
        /// `keeps=#true`: they keep files for survivors, and claim nothing for those that leave.
        only_keeps: bool,
    },
}

/// Which values count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Take {
    /// The first.
    First,
    /// The last: for `updated`, and with `last=#true`.
    Last,
    /// How many there are.
    Count,
    /// Their sum.
    Sum,
    /// Whether any is true.
    Any,
    /// Each of them.
    All,
}

impl Gives {
    /// How its values are taken where the line does not say.
    pub(super) fn usual_take(&self) -> Take {
        match self {
            Self::Id => Take::First,
            Self::Link(_) | Self::Key { .. } => Take::All,
            Self::Fact(FactName::Updated) => Take::Last,
            Self::Fact(FactName::Messages) => Take::Count,
            Self::Fact(fact) => match fact.fact_type() {
                FactType::Count | FactType::Number => Take::Sum,
                FactType::Flag => Take::Any,
                FactType::List => Take::All,
                FactType::Text | FactType::Path | FactType::Time | FactType::Duration => Take::First,
            },
        }
    }
}

impl ValueLine {
    /// False only where a record with these bytes has no value for it. Much quicker than reading the record.
    pub(crate) fn may_be_in(&self, record: &[u8]) -> bool {
        self.paths.iter().any(|path| path.may_be_in(record))
    }
}

impl FactsBlock {
    /// Whether its file is one piece of text, and has no records.
    pub(crate) fn is_text(&self) -> bool {
        self.lines.iter().all(|line| line.paths.is_empty())
    }
}

/// `marks "PATTERN" root="NAME" pid="PATH" pid-namespace="PATH" locked=#true { … }`: files that name sessions which must stay.
#[derive(Clone, Debug, PartialEq)]
pub struct Marks {
    /// The files. It can have `{id}` and `{pid}`.
    pub pattern: Pattern,
    /// The `root` line that stands for the data directory.
    pub root: Option<String>,
    /// Where a file names its process. It then counts only while that runs.
    pub pid: Option<JsonPath>,
    /// Where a file names the namespace of its pid. A process of another is never shown to have ended.
    pub pid_namespace: Option<JsonPath>,
    /// Whether a file counts only while a process has an `flock` on it.
    pub only_locked: bool,
    /// Its lines.
    pub lines: Vec<MarkLine>,
}

/// `pin "PATH"…`, `active "REASON" "PATH"…` or `keep "REASON" "PATH"…`
#[derive(Clone, Debug, PartialEq)]
pub struct MarkLine {
    /// `None` for a pin.
    pub effect: Option<GuardEffect>,
    /// Where a file names the sessions. With none, its own name does.
    pub paths: Vec<IdPath>,
}

/// A way to ids in a JSON document.
#[derive(Clone, Debug, PartialEq)]
pub enum IdPath {
    /// The values at a path.
    Values(JsonPath),
    /// `before.{id}.after`: the keys of the object at `before`, where `after` leads from them to something true.
    Keys {
        /// `None` for the document itself.
        before: Option<JsonPath>,
        /// `None` takes every key.
        after: Option<JsonPath>,
    },
}

/// `cleanup "FILE"… period="PATH" default="30d" enabled="PATH" count="PATH" root="NAME"`: the agent's own deletion of old sessions.
#[derive(Clone, Debug, PartialEq)]
pub struct Cleanup {
    /// Its files of settings, the weakest first: from the data directory, or `./` from the working one, or `/`.
    pub files: Vec<String>,
    /// The `root` line that stands for the data directory.
    pub root: Option<String>,
    /// The setting with the period.
    pub period: Setting,
    /// The period where none is set.
    pub default: Option<SignedDuration>,
    /// The setting that turns it off when it is false.
    pub enabled: Option<Setting>,
    /// The setting with the most sessions that the agent keeps of one project.
    pub count: Option<Setting>,
}

/// A place in a file of settings.
#[derive(Clone, Debug, PartialEq)]
pub struct Setting {
    /// As it was written, for messages.
    pub name: String,
    /// The way to it.
    pub path: JsonPath,
}
