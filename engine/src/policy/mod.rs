//! The policy language: KDL text compiled into a typed [`Policy`]. No I/O.

mod action;
pub(crate) mod aliases;
mod compile;
mod condition;
mod glob;
mod hold;
mod import;
mod limit;
mod lints;
mod receipts;
mod remotes;
mod rule;
mod sieve;
mod store;
mod when;

use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::{Serialize, Serializer};

pub use action::{Action, Fate};
pub use compile::{compile, lint};
pub use condition::Condition;
pub(crate) use condition::Doubt;
pub(crate) use glob::Places;
pub use glob::escape_glob;
pub use hold::{Hold, parse_end, written_end};
pub use import::{Files, resolve_imports};
pub use limit::Limit;
pub use receipts::Destination;
pub use rule::{Clock, Keep, Per, Period, Protection, Rule, Step, Trigger};
pub(crate) use sieve::Sieve;
pub use store::{Backup, Compact, Kind, Notify, StoreSpec};

use crate::layout::Layout;
use crate::session::{FactName, FactSet, Text};
use crate::syntax::Span;
pub use crate::syntax::format;

/// A compiled policy.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Policy {
    /// The text that it was compiled from, with that of the files that it imports.
    #[serde(skip)]
    pub text: Text,
    /// Its `store` lines.
    pub stores: Vec<StoreSpec>,
    /// Its own kinds of store, each as it was written.
    #[serde(serialize_with = "as_written")]
    #[schemars(with = "Vec<String>")]
    pub layouts: Vec<Layout>,
    /// For each of `layouts`, where the head of its block is in `text`.
    #[serde(skip)]
    pub layout_spans: Vec<Span>,
    /// Its holds, ended ones included.
    pub holds: Vec<Hold>,
    /// The names of the rules and holds that it imports.
    #[serde(skip)]
    pub imported: Vec<Text>,
    /// Its rules. The first that matches and is not mandatory governs a session.
    pub rules: Vec<Rule>,
    /// How much one run may remove from a store.
    pub limit: Limit,
    /// Who is told about runs and about a low disk.
    pub notify: Vec<Notify>,
    /// Where a copy of each receipt is delivered.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(default)]
    pub receipts: Vec<Destination>,
}

fn as_written<S: Serializer>(layouts: &[Layout], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(layouts.iter().map(|layout| &layout.text))
}

impl Policy {
    /// A policy that names `stores` and keeps everything in them.
    pub fn for_stores(stores: Vec<StoreSpec>) -> Self {
        Self { stores, ..Self::default() }
    }

    /// The facts that its rules and holds need.
    pub fn facts(&self) -> FactSet {
        let of_rules = self.rules.iter().map(Rule::facts);
        of_rules.chain(self.holds.iter().map(Hold::facts)).fold(FactSet::default(), FactSet::union)
    }

    /// Whether the condition of a rule asks about `fact`.
    pub(crate) fn tests(&self, fact: FactName) -> bool {
        self.rules.iter().any(|rule| rule.condition.facts().contains(fact))
    }

    /// Whether an action takes its window from the agent's own settings.
    pub fn uses_native(&self) -> bool {
        self.steps().any(|step| step.trigger == Trigger::Native)
    }

    /// Whether an action has `erase=#true`.
    pub fn erases(&self) -> bool {
        self.steps().any(|step| step.fate == Fate::Delete { erase: true })
    }

    /// Whether a rule reaches into the trash: one that erases, or a mandatory one that deletes.
    pub(crate) fn reaches_trash(&self) -> bool {
        let mut mandatory = self.rules.iter().filter(|rule| rule.mandatory).flat_map(|rule| &rule.steps);
        self.erases() || mandatory.any(|step| step.fate.action() == Action::Delete)
    }

    /// Whether it has a mandatory rule of this name.
    pub(crate) fn is_mandatory(&self, name: &str) -> bool {
        self.rules.iter().any(|rule| rule.mandatory && *rule.name == *name)
    }

    /// The BLAKE3 hash of its text, in hexadecimal.
    pub fn hash(&self) -> String {
        blake3::hash(self.text.as_bytes()).to_string()
    }

    /// The same policy with no cap on a run.
    pub fn without_limit(self) -> Self {
        Self { limit: Limit::Caps { sessions: None, percent: None }, ..self }
    }

    /// The same policy with every window at zero. Ages must still be known, and protections still apply.
    pub fn at_any_age(mut self) -> Self {
        for step in self.rules.iter_mut().flat_map(|rule| &mut rule.steps) {
            step.trigger = match step.trigger {
                Trigger::After { .. } | Trigger::Native => Trigger::After { window: SignedDuration::ZERO },
                Trigger::Over { bytes, .. } => Trigger::Over { bytes, min_age: SignedDuration::ZERO },
            };
        }
        self
    }

    /// Says what `~` stands for in `project` globs. Until then, whether such a glob matches is unknown.
    pub fn with_home(self, home: &str) -> Self {
        self.placed(Places { home: Some(home), ..Places::default() })
    }

    /// Says what the directories in `project` globs mean.
    pub(crate) fn placed(mut self, places: Places) -> Self {
        for rule in &mut self.rules {
            rule.condition.place(places);
        }
        for hold in &mut self.holds {
            hold.condition.place(places);
        }
        self
    }

    fn steps(&self) -> impl Iterator<Item = &Step> {
        self.rules.iter().flat_map(|rule| &rule.steps)
    }
}
