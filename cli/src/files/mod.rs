//! Reads and writes the user's own files, such as policies and saved plans. Only the engine touches a store.

pub(crate) mod export;
pub(crate) mod git;
pub(crate) mod imports;
pub(crate) mod read;
pub(crate) mod revisions;
pub(crate) mod write;
