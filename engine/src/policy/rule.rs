//! Rules: what happens to the sessions that match, and when.

use std::fmt;

use bytesize::ByteSize;
use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::Serialize;

use super::condition::{Condition, Doubt, body};
use super::{Action, Fate};
use crate::session::{FactName, FactSet, Subject, Text};
use crate::syntax::{Code, Entry, Finding, Line, Span, parse_size, short_duration};

const DEFAULT_GRACE: SignedDuration = SignedDuration::from_hours(30 * 24);
const DEFAULT_MIN_AGE: SignedDuration = SignedDuration::from_hours(24);

/// `rule "NAME" { … }`
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Rule {
    /// Its name.
    pub name: Text,
    /// Whether it applies on top of the rule that governs, wherever it stands.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[schemars(default)]
    pub mandatory: bool,
    /// The sessions that it matches. With no condition it matches all.
    pub condition: Condition,
    /// `keep "forever"`: every family is exempt from its actions.
    pub forever: bool,
    /// The families that are exempt from its actions.
    pub keeps: Vec<Keep>,
    /// The protections that it lifts.
    pub lifted: Vec<Protection>,
    /// Its actions. The strongest that is due happens.
    pub steps: Vec<Step>,
    #[serde(skip)]
    pub(super) span: Span,
}

/// One `archive`, `trash` or `delete` line.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct Step {
    /// What happens.
    #[serde(flatten)]
    pub fate: Fate,
    /// When it happens.
    pub trigger: Trigger,
    /// The time that a family's age is measured from.
    pub by: Clock,
    #[serde(skip)]
    pub(super) span: Span,
}

/// What makes an action due.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub enum Trigger {
    /// `after="90d"`
    After {
        /// A family is due when it is strictly older than this.
        window: SignedDuration,
    },
    /// `after="native"`: the window in the agent's own settings.
    Native,
    /// `over="5GiB"`: the oldest families are due until the rest fit.
    Over {
        /// The size that the rule's families in one store must fit.
        bytes: u64,
        /// No younger family is taken.
        min_age: SignedDuration,
    },
}

/// The time that an age is measured from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Clock {
    /// The last activity of any member.
    #[default]
    Updated,
    /// The start of the newest member.
    Created,
}

/// One count of a `keep` line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Keep {
    /// What is counted.
    pub period: Period,
    /// How many are kept.
    pub count: usize,
    /// What families are ranked within.
    pub per: Per,
}

/// What a `keep` counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Period {
    /// The newest families.
    Last,
    /// The newest family of each UTC day that has one.
    Daily,
    /// The newest family of each ISO week that has one.
    Weekly,
    /// The newest family of each month that has one.
    Monthly,
}

/// What a `keep` ranks families within.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Per {
    /// Each project apart.
    #[default]
    Project,
    /// Each user apart.
    User,
    /// The whole store.
    Store,
}

/// A reason for a family to stay although an action is due.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Protection {
    /// A member is in use. No rule lifts this.
    Active,
    /// A member was touched within the hour.
    Recent,
    /// A member is pinned.
    Pinned,
    /// A member has a remote copy.
    Shared,
    /// A member has not ended.
    Open,
    /// A member is the only evidence of a long-term memory.
    MemorySource,
}

impl Protection {
    /// Every protection.
    pub const ALL: [Self; 6] = [Self::Active, Self::Recent, Self::Pinned, Self::Shared, Self::Open, Self::MemorySource];

    /// How `include` spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Active => "active",
            Self::Recent => "recent",
            Self::Pinned => "pinned",
            Self::Shared => "shared",
            Self::Open => "open",
            Self::MemorySource => "memory-source",
        }
    }
}

impl Per {
    /// The fact that families are grouped by.
    pub(crate) fn fact(self) -> Option<FactName> {
        match self {
            Self::Project => Some(FactName::Project),
            Self::User => Some(FactName::User),
            Self::Store => None,
        }
    }
}

impl Period {
    const ALL: [Self; 4] = [Self::Last, Self::Daily, Self::Weekly, Self::Monthly];

    fn name(self) -> &'static str {
        match self {
            Self::Last => "last",
            Self::Daily => "daily",
            Self::Weekly => "weekly",
            Self::Monthly => "monthly",
        }
    }
}

impl fmt::Display for Keep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let per = self.per.fact().map_or("store", FactName::name);
        write!(f, "keep {}={} per {per}", self.period.name(), self.count)
    }
}

/// In words, such as `trash after 90d`.
impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let action = self.fate.action();
        match self.trigger {
            Trigger::After { window } => write!(f, "{action} after {}", short_duration(window))?,
            Trigger::Native => write!(f, "{action} after the agent's own window")?,
            Trigger::Over { bytes, .. } => write!(f, "{action} over {}", ByteSize(bytes))?,
        }
        f.write_str(if self.by == Clock::Created { " by created" } else { "" })
    }
}

impl Rule {
    pub(super) fn facts(&self) -> FactSet {
        let of_steps = self.steps.iter().flat_map(|step| {
            let time = if step.by == Clock::Created { FactName::Created } else { FactName::Updated };
            [Some(time), matches!(step.trigger, Trigger::Over { .. }).then_some(FactName::Bytes)]
        });
        let of_keeps = self.keeps.iter().map(|keep| keep.per.fact());
        let of_condition = if self.only_keeps() { self.condition.facts_anywhere() } else { self.condition.facts() };
        of_steps.chain(of_keeps).flatten().fold(of_condition, FactSet::with)
    }

    /// Whether its condition is true of a session. A rule that only keeps tries every directory that it worked in.
    pub(crate) fn matches(&self, subject: Subject<'_>) -> Result<bool, Doubt> {
        if self.only_keeps() {
            // Another name for a directory does not bring back a session that `unless` leaves out wherever it worked.
            let places = subject.session.present_workplaces();
            self.condition
                .holds_anywhere(subject, places.filter(|it| !it.is_alias || !self.condition.leaves_out(subject)))
        } else {
            self.condition.holds(subject)
        }
    }

    /// Any other rule would remove more by matching more.
    fn only_keeps(&self) -> bool {
        self.forever || self.steps.is_empty()
    }

    /// Reads a `rule` line whose name has been taken.
    pub(super) fn read(line: &mut Line<'_>, name: &str) -> Self {
        let mut rule =
            Self { name: name.into(), mandatory: line.flag("mandatory"), span: line.head(), ..Self::default() };
        body(line, &["keep", "include", "archive", "trash", "delete"], |line| match line.name {
            "keep" => rule.read_keep(line),
            "include" => rule.read_include(line),
            "archive" | "trash" | "delete" => rule.steps.extend(read_step(line)),
            _ => rule.condition.read_line(line),
        });
        rule
    }

    fn read_keep(&mut self, line: &mut Line<'_>) {
        if let Some(word) = line.optional_argument() {
            self.forever = word.is("forever");
            if !self.forever {
                let help = r#"write `keep "forever"`, or a count such as `keep last=10`; a window goes on an action"#;
                line.report(Code::InvalidValue, format!("`keep` does not take `{}`", word.written()), help);
            }
            return;
        }
        let counts = Period::ALL.map(|period| line.property(period.name()).map(|count| (period, count)));
        let scopes = [("project", Per::Project), ("user", Per::User), ("store", Per::Store)];
        let per = line.property("per").and_then(|per| per.one_of("a scope", &scopes)).unwrap_or_default();
        if counts.iter().all(Option::is_none) {
            line.lacks("`\"forever\"` or a count", "keep last=10");
        }
        for (period, count) in counts.into_iter().flatten() {
            self.keeps.extend(count.count(1).map(|count| Keep { period, count, per }));
        }
    }

    fn read_include(&mut self, line: &mut Line<'_>) {
        let liftable: Vec<_> = Protection::ALL[1..].iter().map(|protection| (protection.name(), *protection)).collect();
        for entry in line.arguments("a protection", r#"include "shared" "open""#) {
            if entry.is(Protection::Active.name()) {
                let finding = Finding::new(Code::InvalidValue, entry.span(), "`active` can never be lifted");
                line.reader.report(finding.help("remove it: a session in use goes on a later run"));
            } else if let Some(protection) = entry.one_of("a protection", &liftable) {
                self.lifted.push(protection);
                let message = format!("this rule also removes sessions that are `{}`", protection.name());
                let finding = Finding::new(Code::LiftedProtection, entry.span(), message);
                line.reader.report(
                    finding
                        .help("remove it or, if those should go too, end the line with `// allow: lifted-protection`"),
                );
            }
        }
    }
}

fn read_step(line: &mut Line<'_>) -> Option<Step> {
    let after = line.property("after");
    let over = line.property("over");
    let clocks = [("updated", Clock::Updated), ("created", Clock::Created)];
    let by = line.property("by").and_then(|by| by.one_of("a time to count from", &clocks)).unwrap_or_default();
    let fate = match line.name {
        "archive" => Fate::Archive,
        "trash" => Fate::Trash { grace: line.property("grace").map_or(Some(DEFAULT_GRACE), read_grace) },
        _ => Fate::Delete { erase: line.flag("erase") },
    };
    let min_age = line.property("min-age");
    let trigger = match (after, over, min_age) {
        (None, None, _) => {
            line.lacks("`after=` or `over=`", format!("{} after=\"90d\"", line.name));
            None
        }
        (Some(_), Some(over), _) => {
            over.refuse(Code::Unexpected, "a line takes `after=` or `over=`, not both", |finding| {
                finding.help("give each a line of its own, or set the least age for `over=` with `min-age=`")
            })
        }
        (Some(_), None, Some(min_age)) => {
            min_age.refuse(Code::Unexpected, "`min-age=` goes with `over=`", |finding| finding.help("remove it"))
        }
        (Some(after), None, None) if after.is("native") => Some(Trigger::Native),
        (Some(after), None, None) => after.duration().map(|window| Trigger::After { window }),
        (None, Some(over), _) if fate.action() == Action::Archive => {
            let help = "use `after=` here, or `over=` on `trash` or `delete`";
            over.refuse(Code::Unexpected, "archiving frees no space", |finding| finding.help(help))
        }
        (None, Some(over), _) => {
            let min_age = min_age.map_or(Some(DEFAULT_MIN_AGE), Entry::duration);
            over.parse(Code::InvalidValue, parse_size)
                .zip(min_age)
                .map(|(bytes, min_age)| Trigger::Over { bytes, min_age })
        }
    };
    Some(Step { fate, trigger: trigger?, by, span: line.head() })
}

fn read_grace(grace: Entry<'_>) -> Option<SignedDuration> {
    if grace.is("forever") { None } else { grace.duration() }
}
