//! Synthetic session stores, laid out as the agents lay out theirs.
//!
//! Every generator is a [`Store`]: it writes under the home it is given, names no path outside it, and gives the
//! same content for the same calls.
//!
//! ```
//! use retain_synth::{Spec, Store, Zuno, inspect};
//!
//! let home = tempfile::tempdir()?;
//! let mut zuno = Zuno::create(home.path(), 15, "2027-01-01T00:00:00Z".parse()?)?;
//! let old = zuno.add(Spec::new("old").days(100).learning())?;
//! zuno.add(Spec::new("helper").days(100).parent(&old))?;
//! zuno.close()?;
//!
//! assert_eq!(zuno.ids()?, ["ses_helper", "ses_old"]);
//! inspect::check_sound(&zuno.db)?;
//! # anyhow::Ok(())
//! ```

pub mod claude_code;
pub mod codex;
pub mod google_adk;
pub mod hermes;
pub mod inspect;
pub mod langgraph;
pub mod opencode;
pub mod postgres;
pub mod wave;
pub mod zuno;

mod cline;
mod copilot_cli;
mod database;
mod demo;
mod gemini_cli;
mod home;
mod openai_agents;
mod opencode_family;
mod pi;
mod qwen_code;
mod random;
mod schema;
mod spec;

use anyhow::Result;

pub use claude_code::ClaudeCode;
pub use cline::Cline;
pub use codex::Codex;
pub use copilot_cli::CopilotCli;
pub use database::Database;
pub use demo::demo;
pub use gemini_cli::GeminiCli;
pub use google_adk::GoogleAdk;
pub use hermes::Hermes;
pub use home::Home;
pub use langgraph::LangGraph;
pub use openai_agents::OpenAiAgents;
pub use opencode::OpenCode;
pub use pi::Pi;
pub use qwen_code::QwenCode;
pub use spec::{Shape, Spec};
pub use wave::Wave;
pub use zuno::Zuno;

/// A store that is being generated.
pub trait Store {
    /// The size of this agent's typical session.
    const SHAPE: Shape;

    /// Adds a session and returns the id that the agent knows it by.
    fn add(&mut self, spec: Spec) -> Result<String>;

    /// Commits what was added and lets go of the databases. Adding more opens them again.
    fn close(&mut self) -> Result<()> {
        Ok(())
    }

    /// Adds `count` sessions of heavy-tailed size, spread evenly over the past year, oldest first.
    fn fill(&mut self, count: usize) -> Result<()> {
        Spec::series(count, Self::SHAPE).try_for_each(|spec| self.add(spec).map(drop))
    }
}
