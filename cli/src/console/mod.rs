//! Standard output, standard error and the exit status.

pub(crate) mod exit;
pub(crate) mod output;
pub(crate) mod pager;
pub(crate) mod progress;
