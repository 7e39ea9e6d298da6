//! Reading `home`, `root` and `split-by` lines.

use crate::layout::place::{Candidate, variable};
use crate::layout::{FixedRoot, Place, UsualHome};
use crate::syntax::{Code, Entry, Finding, Line};

pub(super) fn home(line: &mut Line<'_>) -> Option<UsualHome> {
    let folder = place(line, r#"home "$AGENT_HOME" "~/.agent""#);
    let database = line.property("database").and_then(|entry| entry.parse(Code::InvalidValue, variable));
    Some(UsualHome { folder: folder?, database })
}

pub(super) fn root(line: &mut Line<'_>) -> Option<FixedRoot> {
    let usage = r#"root "config" "$AGENT_CONFIG" "~/.agent""#;
    let (name, folder) = (super::text(line, "a name", usage), place(line, usage));
    Some(FixedRoot { name: name?, folder: folder? })
}

pub(super) fn variables(line: &mut Line<'_>) -> Vec<String> {
    let entries = line.arguments("a variable", r#"split-by "$AGENT_SESSIONS""#);
    entries.into_iter().filter_map(|entry| entry.parse(Code::InvalidValue, variable)).collect()
}

/// The remaining arguments.
fn place(line: &mut Line<'_>, usage: &str) -> Option<Place> {
    let entries = line.arguments("a path", usage);
    let read = |entry: &Entry<'_>| entry.parse(Code::InvalidValue, str::parse::<Candidate>);
    let candidates: Vec<_> = entries.iter().map(read).collect();
    let certain = candidates.iter().position(|candidate| candidate.as_ref().is_some_and(Candidate::is_certain));
    if let Some(unreached) = certain.and_then(|at| entries.get(at + 1)) {
        let finding = Finding::new(Code::InvalidLayout, unreached.span(), "this path would never be tried");
        line.reader
            .report(finding.help("put the paths with a variable first; a second folder takes a line of its own"));
    }
    candidates.into_iter().collect::<Option<_>>().map(Place)
}
