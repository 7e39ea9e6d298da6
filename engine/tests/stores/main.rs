//! The engine at work on generated stores, through its public API. Every test has a scratch home of its own.

#![allow(clippy::unwrap_used, reason = "a helper that cannot go on fails its test")]

mod agents;
mod postgres;
mod safety;
mod support;
