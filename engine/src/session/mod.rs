//! The fact table: the one typed record that every kind of store yields.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

mod index;
mod record;

pub(crate) use index::{SessionIdx, indexed_by_session};

/// Text that many sessions may share, such as a project or a model.
pub type Text = Arc<str>;

/// What is known about one property of a session.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Fact<T> {
    /// Read from the store.
    Known(T),
    /// This kind of store has no such thing, or this session has none.
    NotApplicable,
    /// It should be there and was not read. Whatever depends on it keeps the session.
    #[default]
    Unknown,
}

impl<T> Fact<T> {
    /// The value, if it is known.
    pub fn known(&self) -> Option<&T> {
        match self {
            Self::Known(value) => Some(value),
            Self::NotApplicable | Self::Unknown => None,
        }
    }

    fn is_unknown(&self) -> bool {
        matches!(self, Self::Unknown)
    }

    /// Borrows the value.
    pub fn as_ref(&self) -> Fact<&T> {
        match self {
            Self::Known(value) => Fact::Known(value),
            Self::NotApplicable => Fact::NotApplicable,
            Self::Unknown => Fact::Unknown,
        }
    }

    /// Derives another fact from a known value.
    pub fn and_then<U>(self, derive: impl FnOnce(T) -> Fact<U>) -> Fact<U> {
        match self {
            Self::Known(value) => derive(value),
            Self::NotApplicable => Fact::NotApplicable,
            Self::Unknown => Fact::Unknown,
        }
    }

    /// Converts a known value.
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Fact<U> {
        self.and_then(|value| Fact::Known(convert(value)))
    }

    /// A fact that a session may rightly lack.
    pub fn or_not_applicable(value: Option<T>) -> Self {
        value.map_or(Self::NotApplicable, Self::Known)
    }

    /// A fact that every session should have.
    pub fn or_unknown(value: Option<T>) -> Self {
        value.map_or(Self::Unknown, Self::Known)
    }
}

/// Declares each type of value once: its tag, its variant and how to get it back.
macro_rules! value_types {
    ($($(#[doc = $doc:literal])* $variant:ident($stored:ty),)*) => {
        /// The type of a fact.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum FactType { $($(#[doc = $doc])* $variant,)* }

        /// The value of any fact.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Value { $($(#[doc = $doc])* $variant($stored),)* }
    };
}

value_types! {
    /// Text.
    Text(Text),
    /// A directory.
    Path(Text),
    /// Several texts.
    List(Arc<[Text]>),
    /// A moment.
    Time(Timestamp),
    /// A length of time.
    Duration(SignedDuration),
    /// A whole number.
    Count(u64),
    /// A number with a fraction.
    Number(f64),
    /// Yes or no.
    Flag(bool),
}

/// Declares each fact once. `derived` facts come from the store or the clock; `stored` ones are fields of [`Session`].
macro_rules! facts {
    (
        derived { $($(#[doc = $ddoc:literal])* $dvariant:ident $dname:ident: $dtype:ident,)* }
        stored { $($(#[doc = $doc:literal])* $variant:ident $name:ident: $type:ident($stored:ty),)* }
    ) => {
        /// A fact that a policy can ask about.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum FactName { $($(#[doc = $ddoc])* $dvariant,)* $($(#[doc = $doc])* $variant,)* }

        impl FactName {
            /// Every fact.
            pub const ALL: &[Self] = &[$(Self::$dvariant,)* $(Self::$variant,)*];

            /// The facts that a store or a fixture supplies for each session, its id aside.
            pub const STORED: &[Self] = &[$(Self::$variant,)*];

            /// How a policy spells it.
            pub fn name(self) -> &'static str {
                match self { $(Self::$dvariant => stringify!($dname),)* $(Self::$variant => stringify!($name),)* }
            }

            /// The type of its values.
            pub fn fact_type(self) -> FactType {
                match self { $(Self::$dvariant => FactType::$dtype,)* $(Self::$variant => FactType::$type,)* }
            }

            /// Its line in the reference.
            pub fn doc(self) -> &'static str {
                match self { $(Self::$dvariant => concat!($($ddoc),*),)* $(Self::$variant => concat!($($doc),*),)* }.trim()
            }
        }

        /// One session. A fact that nobody has filled in is unknown.
        #[derive(Clone, Debug, Default, PartialEq)]
        pub struct Session {
            /// The agent's own id for it. Untrusted text.
            pub id: Text,
            $($(#[doc = $doc])* pub $name: Fact<$stored>,)*
            /// How it depends on other sessions.
            pub links: Vec<Link>,
            /// Where else it worked, and the other remotes of its checkouts. Only holds ask about these.
            pub elsewhere: Box<[Workplace]>,
            /// Whether `open` only says that its parent has not closed it, and may load it again.
            pub ends_with_parent: bool,
            /// Its last turn, where `updated` also counts file times. `keep` ranks by this.
            pub last_turn: Option<Timestamp>,
            /// Whether its last turn is torn, or its transcript shows none where others do. It then takes no other's place under `keep`.
            pub lacks_turns: bool,
            /// Whether its title outranks those of other sources, as one that the user chose does.
            pub is_named_by_user: bool,
            /// Why it counts as in use. Nothing lifts this.
            pub active: Option<Text>,
            /// Whether it is the only evidence of a long-term memory.
            pub memory_source: bool,
            /// Why its store cannot give it up. It can still be archived.
            pub blocked: Option<Text>,
        }

        impl Session {
            /// Reads one of [`FactName::STORED`]. Any other fact is unknown here: see [`Subject::fact`].
            pub fn stored(&self, name: FactName) -> Fact<Value> {
                match name {
                    $(FactName::$variant => self.$name.clone().map(Value::$type),)*
                    _ => Fact::Unknown,
                }
            }

            /// Writes one of [`FactName::STORED`]. A value of the wrong type makes it unknown.
            pub fn set(&mut self, name: FactName, fact: Fact<Value>) {
                match name {
                    $(FactName::$variant => self.$name = fact.and_then(|value| match value {
                        Value::$type(value) => Fact::Known(value),
                        _ => Fact::Unknown,
                    }),)*
                    _ => {}
                }
            }
        }
    };
}

facts! {
    derived {
        /// The name of the policy's `store` line.
        Store store: Text,
        /// The kind of store, such as the agent's name.
        Kind kind: Text,
        /// The agent's own id for the session.
        Id id: Text,
        /// The time since `updated`.
        Age age: Duration,
    }
    stored {
        /// The title, where the session has one.
        Title title: Text(Text),
        /// The directory that it worked in.
        Project project: Path(Text),
        /// The agent's own id for the project, which all clones of a repository may share.
        ProjectId project_id: Text(Text),
        /// The git remote of the project.
        Repo repo: Text(Text),
        /// What started it, such as `cli` or `cron`.
        Source source: Text(Text),
        /// Whose conversation it is, on a gateway or a server.
        User user: Text(Text),
        /// The model that it used.
        Model model: Text(Text),
        /// The git branch that it worked on.
        Branch branch: Text(Text),
        /// The labels that the user gave it.
        Tags tags: List(Arc<[Text]>),
        /// When it began.
        Created created: Time(Timestamp),
        /// The newest sign of activity in its own records and transcript.
        Updated updated: Time(Timestamp),
        /// The size of its own rows and files.
        Bytes bytes: Count(u64),
        /// How many messages it has.
        Messages messages: Count(u64),
        /// Tokens in and out.
        Tokens tokens: Count(u64),
        /// What it cost, in US dollars.
        Cost cost: Number(f64),
        /// Whether another session started it as a helper.
        Subagent subagent: Flag(bool),
        /// Whether it bears the agent's archive marker.
        Archived archived: Flag(bool),
        /// Whether the user pinned it.
        Pinned pinned: Flag(bool),
        /// Whether it has a remote copy.
        Shared shared: Flag(bool),
        /// Whether it has not ended, where the kind marks endings.
        Open open: Flag(bool),
    }
}

impl FactName {
    /// The fact that a policy spells `name`.
    pub fn parse(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|fact| fact.name() == name)
    }
}

/// A set of facts, such as those that a policy asks about.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FactSet(u32);

impl FactSet {
    /// Every fact.
    pub const ALL: Self = Self::of(FactName::ALL).union(Self::ELSEWHERE);

    /// Every fact of an agent that serves one person.
    pub const LOCAL: Self = Self::ALL.without(FactName::User);

    /// Asks for all of [`Session::elsewhere`], which can take a pass over a whole transcript.
    pub const ELSEWHERE: Self = Self(1 << 31);

    /// The set of these facts.
    pub const fn of(facts: &[FactName]) -> Self {
        match facts {
            [] => Self(0),
            [first, rest @ ..] => Self::of(rest).with(*first),
        }
    }

    /// This set and one more.
    pub const fn with(self, fact: FactName) -> Self {
        Self(self.0 | 1 << fact as u32)
    }

    /// This set but for one.
    pub const fn without(self, fact: FactName) -> Self {
        Self(self.0 & !(1 << fact as u32))
    }

    /// The facts in either set.
    pub const fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// Whether `fact` is in the set.
    pub const fn contains(self, fact: FactName) -> bool {
        self.0 & 1 << fact as u32 != 0
    }

    /// Whether all of `other` is in the set.
    pub const fn includes(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

/// A directory that a session worked in, with a remote of its checkout.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Workplace {
    /// The directory.
    pub project: Text,
    /// The remote: null if there is none, and absent if it is unknown.
    #[serde(default, skip_serializing_if = "Fact::is_unknown")]
    #[schemars(with = "Option<String>")]
    pub repo: Fact<Text>,
    /// Whether it only stands for another of the session's directories, as a symlink's target or a worktree's checkout.
    #[serde(default, rename = "alias", skip_serializing_if = "std::ops::Not::not")]
    pub is_alias: bool,
}

impl Workplace {
    pub(crate) fn new(project: Text, repo: Fact<Text>) -> Self {
        Self { project, repo, is_alias: false }
    }
}

/// A session's tie to another one, which may be gone.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Link {
    /// What the tie means.
    pub kind: LinkKind,
    /// The other session's id.
    pub to: Text,
}

/// How one session depends on another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LinkKind {
    /// It was started by the other, and is in its family.
    SubagentOf,
    /// It carries on the other's conversation, and is in its family.
    Continues,
    /// It is its own family, and cannot be resumed without the other.
    Needs,
}

impl LinkKind {
    /// Every kind of link.
    pub const ALL: [Self; 3] = [Self::SubagentOf, Self::Continues, Self::Needs];

    /// How layouts and fixtures spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::SubagentOf => "subagent-of",
            Self::Continues => "continues",
            Self::Needs => "needs",
        }
    }
}

/// Everything that deciding needs to know about one store.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Inventory {
    /// The name of the policy's `store` line.
    pub store: Text,
    /// The kind of store.
    pub kind: Text,
    /// Whether the kind has an archive marker.
    pub can_archive: bool,
    /// The window in the agent's own settings; `None` where they say never or cannot be trusted.
    pub native_window: Option<SignedDuration>,
    /// Whether a project can set a longer one, so that it is not known for a session whose project is not.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub native_needs_project: bool,
    /// The projects whose window is not known either, since their disk may be unmounted.
    #[serde(skip)]
    pub unmounted_projects: BTreeSet<Text>,
    /// When each session that has been in the trash came back. No window counts from before that.
    #[serde(skip)]
    pub restored: BTreeMap<Text, Timestamp>,
    /// The sessions, sorted by id, each id once.
    pub sessions: Vec<Session>,
}

impl Inventory {
    /// Where the session `id` is in `sessions`.
    pub fn position(&self, id: &str) -> Option<usize> {
        self.sessions.binary_search_by(|session| (*session.id).cmp(id)).ok()
    }
}

impl Session {
    /// Whether it is shown to be another session than the one with its id that has this `user` and was `created` then.
    /// An application can give an id out again.
    pub(crate) fn is_other_than(&self, user: Option<&Text>, created: Option<&Timestamp>) -> bool {
        self.user.known().zip(user).is_some_and(|(own, other)| own != other)
            || self.updated.known().or(self.created.known()).zip(created).is_some_and(|(ended, began)| ended < began)
    }

    /// Whether it began at another time and in another project than the session with its id that has these facts.
    pub(crate) fn is_of_other_project(&self, project: Option<&Text>, created: Option<&Timestamp>) -> bool {
        self.project.known().zip(project).is_some_and(|(own, other)| own != other)
            && self.created.known().zip(created).is_some_and(|(own, other)| own != other)
    }

    /// Notes a turn. Compaction can repeat old ones, and only the newest makes up for a torn line before it.
    pub(crate) fn add_turn(&mut self, time: Option<Timestamp>) {
        if time.is_some() && time >= self.last_turn {
            (self.last_turn, self.lacks_turns) = (time, false);
        }
    }

    /// Notes directories that it worked in, other than its `project`.
    pub(crate) fn add_workplaces(&mut self, projects: impl IntoIterator<Item = Text>) {
        let mut elsewhere = std::mem::take(&mut self.elsewhere).into_vec();
        for project in projects {
            if self.project.known() != Some(&project) && elsewhere.iter().all(|known| known.project != project) {
                elsewhere.push(Workplace::new(project, Fact::Unknown));
            }
        }
        self.elsewhere = elsewhere.into();
    }

    /// Its other directories and remotes, without the repositories that may have been lost. Each of those is a second
    /// entry for a directory, with an unknown remote.
    pub(crate) fn present_workplaces(&self) -> impl Iterator<Item = &Workplace> {
        let is_lost = |at: usize, Workplace { project, repo, .. }: &Workplace| {
            let is_second =
                self.project.known() == Some(project) || self.elsewhere[..at].iter().any(|it| it.project == *project);
            repo.is_unknown() && is_second
        };
        self.elsewhere.iter().enumerate().filter(move |(at, place)| !is_lost(*at, place)).map(|(_, place)| place)
    }

    /// Every directory that it is known to have worked in.
    pub(crate) fn projects(&self) -> impl Iterator<Item = Text> {
        self.project.known().into_iter().chain(self.elsewhere.iter().map(|place| &place.project)).cloned()
    }

    /// Whether it is a subagent that its parent has closed, and so does not need while it runs.
    pub(crate) fn is_closed_by_parent(&self) -> bool {
        self.ends_with_parent && self.open == Fact::Known(false)
    }

    /// The sessions that tie it into their family.
    pub(crate) fn parents(&self) -> impl Iterator<Item = &Text> {
        self.links.iter().filter(|link| link.kind != LinkKind::Needs).map(|link| &link.to)
    }

    /// The sessions that it cannot be resumed without.
    pub(crate) fn bases(&self) -> impl Iterator<Item = &Text> {
        self.links.iter().filter(|link| link.kind == LinkKind::Needs).map(|link| &link.to)
    }
}

/// A session in its store at one moment: what a condition is asked about.
#[derive(Clone, Copy, Debug)]
pub struct Subject<'a> {
    /// Its store.
    pub inventory: &'a Inventory,
    /// The session.
    pub session: &'a Session,
    /// Its last activity; for a rule, that of its family.
    pub updated: Fact<Timestamp>,
    /// The moment.
    pub now: Timestamp,
}

impl<'a> Subject<'a> {
    /// A session by itself.
    pub fn new(inventory: &'a Inventory, session: &'a Session, now: Timestamp) -> Self {
        Self { inventory, session, updated: session.updated, now }
    }

    /// Reads any fact.
    pub fn fact(&self, name: FactName) -> Fact<Value> {
        match name {
            FactName::Store => Fact::Known(Value::Text(self.inventory.store.clone())),
            FactName::Kind => Fact::Known(Value::Text(self.inventory.kind.clone())),
            FactName::Id => Fact::Known(Value::Text(self.session.id.clone())),
            FactName::Age => self.updated.map(|updated| Value::Duration(self.now.duration_since(updated))),
            FactName::Updated => self.updated.map(Value::Time),
            stored => self.session.stored(stored),
        }
    }
}
