//! The agents that retain knows. Each is a layout, in the language of a policy's own, and a small adapter.

use std::sync::{Arc, LazyLock, OnceLock};

use crate::layout::Layout;
use crate::policy::Kind;
use crate::store::adapter::AgentAdapter;
use crate::syntax::Source;

mod claude_code;
mod codex;
mod hermes;
mod jsonl;
mod opencode;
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

static AGENTS: [&Agent; 6] =
    [&zuno::AGENT, &hermes::AGENT, &wave::AGENT, &opencode::AGENT, &claude_code::AGENT, &codex::AGENT];

impl Agent {
    const fn new(kind: Kind, layout_text: &'static str, adapter: &'static dyn AgentAdapter) -> Self {
        Self { kind, layout_text, layout: OnceLock::new(), adapter }
    }

    pub(crate) fn named(kind: &str) -> Option<&'static Self> {
        AGENTS.into_iter().find(|agent| agent.kind.name == kind)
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
    static KINDS: LazyLock<Vec<Kind>> = LazyLock::new(|| AGENTS.iter().map(|agent| agent.kind).collect());
    &KINDS
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::session::FactName;

    #[test]
    fn each_kind_says_what_its_layout_does() {
        for agent in AGENTS {
            let kind = agent.kind;
            let layout = agent.layout();
            assert_eq!(layout.name, kind.name);
            assert_eq!(
                layout.session_databases().any(|database| database.archive.is_some()),
                kind.archives,
                "{}",
                kind.name
            );
            assert_eq!(layout.session_databases().any(|database| database.trim.is_some()), kind.trims, "{}", kind.name);
            for fact in FactName::STORED.iter().filter(|fact| layout.facts().contains(**fact)) {
                assert!(kind.facts.contains(*fact), "{} lacks {}", kind.name, fact.name());
            }
        }
    }
}
