//! The shape of the engine: its modules form layers, and only one of them knows each database, one Unix, and one any agent.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

/// Each module may use only those before it.
const LAYERS: [&str; 24] = [
    "syntax",
    "warning",
    "error",
    "fs",
    "host",
    "session",
    "layout",
    "policy",
    "decide",
    "report",
    "rows",
    "sql",
    "sqlite",
    "postgres",
    "database",
    "store",
    "agents",
    "state",
    "conversation",
    "plan",
    "apply",
    "review",
    "job",
    "one_off",
];

/// Its documentation says whose scripts its shape is for.
const MAY_NAME_AN_AGENT: &str = "one_off/prune/report.rs";

/// A file of the engine, other than its root.
struct SourceFile {
    /// Below `src/`.
    path: PathBuf,
    /// The top-level module that it is, or is in.
    module: String,
    text: String,
}

fn sources() -> Vec<SourceFile> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let pattern = format!("{}/**/*.rs", glob::Pattern::escape(&root.to_string_lossy()));
    let read = |file: PathBuf| {
        let path = file.strip_prefix(&root).unwrap().to_owned();
        let module = path.iter().next().unwrap().to_string_lossy().trim_end_matches(".rs").to_owned();
        SourceFile { path, module, text: fs::read_to_string(&file).unwrap() }
    };
    glob::glob(&pattern).unwrap().map(Result::unwrap).map(read).filter(|file| file.module != "lib").collect()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_')
}

#[test]
fn each_module_uses_only_the_layers_below_it() {
    let level = |module: &str| LAYERS.iter().position(|layer| *layer == module);
    let sources = sources();
    let modules: BTreeSet<_> = sources.iter().map(|file| &*file.module).collect();
    assert_eq!(modules, LAYERS.iter().copied().collect(), "give each module its place in LAYERS");

    for SourceFile { path, module, text } in &sources {
        let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
        for used in code.flat_map(|line| line.split("crate::").skip(1)).filter_map(|rest| words(rest).next()) {
            assert!(level(used).is_some(), "{path:?} should name the module in `crate::{used}`");
            assert!(level(used) <= level(module), "{path:?} uses `{used}`, which is above `{module}`");
        }
    }
}

#[test]
fn only_the_agents_module_names_an_agent() {
    let names: Vec<_> = retain_engine::kinds().iter().filter_map(|kind| words(kind.name).next()).collect();
    for SourceFile { path, module, text } in sources() {
        if module != "agents" && path != Path::new(MAY_NAME_AN_AGENT) {
            let text = text.to_lowercase().replace('_', " ");
            assert_eq!(words(&text).find(|word| names.contains(word)), None, "{path:?} names an agent");
        }
    }
}

/// Fails if the code of a module other than `owners` has one of `marks`.
#[track_caller]
fn assert_only_in(owners: &[&str], marks: &[&str]) {
    for SourceFile { path, module, text } in sources().iter().filter(|file| !owners.contains(&&*file.module)) {
        let (code, _tests) = text.split_once("#[cfg(test)]").unwrap_or((text, ""));
        for line in code.lines().filter(|line| !line.trim_start().starts_with("//")) {
            let mark = marks.iter().find(|mark| line.contains(**mark));
            assert_eq!(mark, None, "{path:?} is in `{module}`, and this belongs in {owners:?}");
        }
    }
}

#[test]
fn only_their_own_modules_know_the_databases() {
    assert_only_in(&["sqlite"], &["rusqlite", "PRAGMA", "VACUUM"]);
    assert_only_in(&["postgres"], &["use postgres", "rustls", "pg_"]);
    assert_only_in(&["sqlite", "postgres"], &["BEGIN", "INSERT ", "DELETE FROM"]);
    // An adapter may ask its agent's database a question, and so may the report that is shaped for one agent.
    assert_only_in(&["sqlite", "postgres", "agents", "layout", "one_off"], &["SELECT "]);
}

#[test]
fn only_the_fs_module_knows_unix() {
    assert_only_in(&["fs"], &["std::os::", "rustix", "libc::", " nix::", "target_os"]);
}

#[test]
fn the_engine_has_no_http_client() {
    assert_only_in(&[], &["ureq", "TcpStream"]);
}
