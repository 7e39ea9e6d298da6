//! The agents that retain knows. Each is a layout, in the language of a policy's own, in `layouts/`.
//! Those that need more than a layout can say have a small adapter, and their layout lies beside it.

use std::sync::{Arc, LazyLock, OnceLock};

use crate::error::Result;
use crate::host::Host;
use crate::layout::Layout;
use crate::policy::Kind;
use crate::session::{FactName, FactSet};
use crate::store::adapter::{AgentAdapter, Home, LayoutOnly};
use crate::store::jsonl;
use crate::syntax::Source;

mod claude_code;
mod codex;
mod hermes;
mod opencode;
mod outline;
mod settings;
mod uuid;
mod wave;
mod zuno;

/// A built-in kind of store.
pub(crate) struct Agent {
    /// What a policy can be checked against without parsing the layout.
    pub(crate) kind: Kind,
    layout_text: &'static str,
    layout: OnceLock<Arc<Layout>>,
    pub(crate) adapter: &'static dyn AgentAdapter,
}

static WITH_ADAPTERS: [&Agent; 6] =
    [&zuno::AGENT, &hermes::AGENT, &wave::AGENT, &opencode::AGENT, &claude_code::AGENT, &codex::AGENT];

/// The name and the text of each file in `layouts/`.
static LAYOUT_FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/layouts.rs"));

pub(crate) fn agents() -> impl Iterator<Item = &'static Agent> {
    static FROM_FILES: LazyLock<Vec<Agent>> =
        LazyLock::new(|| LAYOUT_FILES.iter().map(|(name, text)| Agent::from_file(name, text)).collect());
    WITH_ADAPTERS.into_iter().chain(FROM_FILES.iter())
}

impl Agent {
    const fn new(kind: Kind, layout_text: &'static str, adapter: &'static dyn AgentAdapter) -> Self {
        Self { kind, layout_text, layout: OnceLock::new(), adapter }
    }

    /// A fork can do what its original can, and has as much of its adapter as that lends.
    fn from_file(name: &'static str, text: &'static str) -> Self {
        let own = outline::kind(name, text);
        let original = outline::original(text);
        match WITH_ADAPTERS.into_iter().find(|agent| Some(agent.kind.name) == original) {
            Some(Self { kind, adapter, .. }) => {
                let kind = Kind { name, facts: kind.facts.union(own.facts), native: own.native, ..*kind };
                Self::new(kind, text, Box::leak(adapter.fork(name)))
            }
            None => Self::new(own, text, &LayoutOnly),
        }
    }

    pub(crate) fn named(kind: &str) -> Option<&'static Self> {
        agents().find(|agent| agent.kind.name == kind)
    }

    /// The data directories in which the agent itself would look.
    pub(crate) fn homes(&self, host: &Host) -> Result<Vec<Home>> {
        Home::all(&outline::homes(self.layout_text), host)
    }

    /// The facts that a store of this kind has beside those of `layout`, which may be a policy's version of its own.
    pub(crate) fn facts_beside(&self, layout: &Layout) -> FactSet {
        let built_in = self.layout();
        let is_lost = |fact: &&FactName| built_in.facts().contains(**fact) && !layout.facts().contains(**fact);
        FactName::STORED.iter().filter(is_lost).fold(self.kind.facts, |facts, fact| facts.without(*fact))
    }

    pub(crate) fn layout(&self) -> Arc<Layout> {
        let parse = || {
            Layout::parse(&Source::new(self.kind.name, self.layout_text)).expect("a test parses each built-in layout")
        };
        Arc::clone(self.layout.get_or_init(|| parse().into()))
    }
}

/// The built-in kinds of store.
pub fn kinds() -> &'static [Kind] {
    static KINDS: LazyLock<Vec<Kind>> = LazyLock::new(|| agents().map(|agent| agent.kind).collect());
    &KINDS
}

/// The built-in kinds that are found without a path.
pub fn usual_kinds() -> impl Iterator<Item = &'static str> {
    agents().filter(|agent| agent.layout_text.contains("\n    home ")).map(|agent| agent.kind.name)
}

/// The text of a built-in kind's layout, for a policy to copy and change.
pub fn built_in_layout(kind: &str) -> Option<&'static str> {
    Agent::named(kind).map(|agent| agent.layout_text)
}

/// Whether a built-in kind's layout names files that `sweep=` removes.
pub fn has_debris(kind: &str) -> bool {
    Agent::named(kind).is_some_and(|agent| !agent.layout().debris.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_says_what_its_layout_does() {
        for agent in agents() {
            let kind = agent.kind;
            let layout = agent.layout();
            assert_eq!(layout.name, kind.name);
            assert_eq!(layout.homes, outline::homes(agent.layout_text), "{}", kind.name);
            assert_eq!(
                layout.session_databases().any(|database| database.archive.is_some()),
                kind.archives,
                "{}",
                kind.name
            );
            assert_eq!(
                layout.session_databases().any(|database| !database.trims.is_empty()),
                kind.trims,
                "{}",
                kind.name
            );
            for fact in FactName::STORED.iter().filter(|fact| layout.facts().contains(**fact)) {
                assert!(kind.facts.contains(*fact), "{} lacks {}", kind.name, fact.name());
            }
        }
    }
}
