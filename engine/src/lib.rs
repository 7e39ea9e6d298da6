//! A retention engine for the session stores of coding agents.
//!
//! [`policy::compile`] turns KDL text into a [`policy::Policy`]. A [`Job`] finds that policy's stores on a [`Host`],
//! previews it as a [`report::Report`], and begins a [`Run`] that carries it out. [`decide`] is the pure core of both.
//!
//! The engine has no terminal, environment or clock of its own. `docs/architecture.md` has the layers.
//!
//! The modules that read a store may not drop an error in silence: `clippy.toml` lists the methods that would.

#[warn(clippy::disallowed_methods)]
pub mod conversation;
pub mod decide;
#[warn(clippy::disallowed_methods)]
pub mod host;
pub mod job;
pub mod layout;
pub mod one_off;
pub mod policy;
pub mod report;
pub mod review;
pub mod session;
pub mod syntax;

#[warn(clippy::disallowed_methods)]
mod agents;
mod apply;
#[warn(clippy::disallowed_methods)]
mod database;
mod error;
#[warn(clippy::disallowed_methods)]
mod fs;
mod plan;
#[warn(clippy::disallowed_methods)]
mod postgres;
mod rows;
#[warn(clippy::disallowed_methods)]
mod sql;
#[warn(clippy::disallowed_methods)]
mod sqlite;
#[warn(clippy::disallowed_methods)]
mod state;
#[warn(clippy::disallowed_methods)]
mod store;
mod warning;

pub use agents::{built_in_layout, has_debris, kinds, usual_kinds};
pub use error::{DatabaseFailure, Error, Refusal, Result};
pub use fs::probe::may_be_unmounted;
pub use fs::process::prepare_process;
pub use host::Host;
pub use job::{Job, Run};
pub use plan::purge::Selection;
pub use state::outbox::Outbox;
pub use state::receipt::{Provenance, Receipt};
pub use warning::{Warning, WarningCode};
