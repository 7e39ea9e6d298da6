//! The engine at work on generated stores, through its public API. Every test has a scratch home of its own.

#![allow(dead_code, unused_imports, reason = "not every helper has a test yet")]
#![allow(clippy::unwrap_used, reason = "a helper that cannot go on fails its test")]

mod safety;
mod support;
