//! The pages in Chromium, checked against the stores and `retain log`.

#![allow(clippy::unwrap_used, reason = "a failed set-up fails its test")]

#[path = "../cli/world.rs"]
#[allow(dead_code, reason = "the `cli` tests use the rest")]
mod world;

mod support;
mod webdriver;

mod applying;
mod deciding;
mod layout;
mod trash;
mod troubles;
