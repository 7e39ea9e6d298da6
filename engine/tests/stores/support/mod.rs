//! Scratch homes, stores of every kind, faults, and other processes.

pub(crate) mod chats;
pub(crate) mod process;

mod client;
mod reports;
mod sample;
mod server;
mod skip;
mod watcher;
mod world;

pub(crate) use reports::{Check, failure, only};
pub(crate) use sample::{Kind, Sample, for_each_kind};
pub(crate) use server::Server;
pub(crate) use skip::skip;
pub(crate) use watcher::Watcher;
pub(crate) use world::{NOW, Tree, World};

pub(crate) const DELETE: &str = r#"rule "old" { delete after="90d" }"#;
pub(crate) const TRASH: &str = r#"rule "old" { trash after="90d" }"#;
pub(crate) const KEEP: &str = r#"rule "all" { keep "forever" }"#;
