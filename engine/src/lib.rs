//! A retention engine for the session stores of coding agents.

pub mod decide;
pub mod layout;
pub mod policy;
pub mod session;
pub mod syntax;
