//! A run from plan to notification: consent, execution, and who is told how it ended.

pub(crate) mod context;
pub(crate) mod gate;
pub(crate) mod http;
pub(crate) mod metrics;
pub(crate) mod notify;
pub(crate) mod outcome;
