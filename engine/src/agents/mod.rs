//! The agents that retain knows. Each is a layout, in the language of a policy's own, in `layouts/`.
//! Those that need more than a layout can say have a small adapter, and their layout lies beside it.

use std::sync::{Arc, LazyLock, OnceLock};

use crate::error::Result;
use crate::host::Host;
use crate::layout::Layout;
use crate::policy::Kind;
use crate::store::adapter::{AgentAdapter, Home};
use crate::syntax::Source;

mod claude_code;
mod codex;
mod hermes;
mod jsonl;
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

fn agents() -> impl Iterator<Item = &'static Agent> {
    static FROM_FILES: LazyLock<Vec<Agent>> = LazyLock::new(|| {
        LAYOUT_FILES.iter().map(|file| Agent::new(outline::kind(file.0, file.1), file.1, file)).collect()
    });
    WITH_ADAPTERS.into_iter().chain(FROM_FILES.iter())
}

impl AgentAdapter for (&str, &str) {
    fn home(&self, host: &Host) -> Result<Option<Home>> {
        let Some(home) = outline::homes(self.0, self.1).into_iter().next() else { return Ok(None) };
        let database = home.database.and_then(|variable| host.var(&variable)).filter(|name| *name != ":memory:");
        Ok(home.folder.find(host)?.map(|data| Home { database: database.map(|name| data.join(name)), data }))
    }
}

impl Agent {
    const fn new(kind: Kind, layout_text: &'static str, adapter: &'static dyn AgentAdapter) -> Self {
        Self { kind, layout_text, layout: OnceLock::new(), adapter }
    }

    pub(crate) fn named(kind: &str) -> Option<&'static Self> {
        agents().find(|agent| agent.kind.name == kind)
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::session::FactName;

    #[test]
    fn each_kind_says_what_its_layout_does() {
        for agent in agents() {
            let kind = agent.kind;
            let layout = agent.layout();
            assert_eq!(layout.name, kind.name);
            assert_eq!(layout.homes, outline::homes(kind.name, agent.layout_text), "{}", kind.name);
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
