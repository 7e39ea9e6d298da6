//! The command line: flags that commands share, their order, the list of commands, and tips for mistakes.

pub(crate) mod filters;
pub(crate) mod help;
pub(crate) mod ids;
pub(crate) mod order;
pub(crate) mod paths;
pub(crate) mod protections;
pub(crate) mod run;
pub(crate) mod selection;
pub(crate) mod shared;
pub(crate) mod tips;
