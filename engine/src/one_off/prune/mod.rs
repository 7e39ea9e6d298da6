//! `prune`: everything older than a window, in one store.

mod report;
mod request;
mod run;

pub use report::{PruneAction, PruneReport};
pub use request::{Projects, Prune, PruneRequest};
