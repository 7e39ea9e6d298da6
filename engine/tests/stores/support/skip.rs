//! Skipping a test. The tests of the `cli` crate include this file too.

use std::io::{self, Write};

/// Notes that a test cannot run on this machine. With `RETAIN_TEST_ALL` set, as in CI, that fails it.
#[track_caller]
pub(crate) fn skip(why: &str) {
    assert!(std::env::var_os("RETAIN_TEST_ALL").is_none(), "this test may not be skipped: {why}");
    // The harness hides what a test that passes prints with `eprintln!`.
    let notice = format!("skipped {}: {why}\n", std::thread::current().name().unwrap_or("a test"));
    io::stderr().write_all(notice.as_bytes()).unwrap();
}
