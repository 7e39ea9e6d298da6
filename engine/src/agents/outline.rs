//! What every command needs to know of a built-in layout, read without parsing it, so that a kind costs nothing for
//! someone who does not have it. Built-in layouts are formatted, and a test compares each outline with the full parse.

use crate::layout::{Place, UsualHome};
use crate::policy::Kind;
use crate::session::{FactName, FactSet};

/// The first word of each line, with the string that follows it.
fn heads(text: &str) -> impl Iterator<Item = (&str, &str)> {
    // Searching for a character costs a fraction of searching for a string, and every command does this.
    let lines = text.lines().filter_map(|line| line.split_once('"'));
    lines.map(|(word, rest)| (word.trim_ascii(), rest.split('"').next().unwrap_or_default()))
}

/// What the kind can do.
pub(super) fn kind(name: &'static str, text: &str) -> Kind {
    let mut kind = Kind { name, facts: FactSet::of(&[FactName::Bytes]), archives: false, trims: false, native: false };
    for head in heads(text) {
        let facts: &[FactName] = match head {
            ("fact", "project") => &[FactName::Project, FactName::Repo],
            ("fact", name) => {
                FactName::STORED.iter().find(|fact| fact.name() == name).map_or(&[], std::slice::from_ref)
            }
            ("link", "subagent-of") => &[FactName::Subagent],
            ("transcripts", _) => &[FactName::Created, FactName::Updated],
            ("pin", _) => &[FactName::Pinned],
            ("archive", _) => &[FactName::Archived],
            _ => &[],
        };
        kind.facts = kind.facts.union(FactSet::of(facts));
        kind.archives |= head.0 == "archive";
        kind.trims |= head.0 == "trim";
        kind.native |= head.0 == "cleanup";
    }
    if text.contains(" archived=#true") {
        kind.facts = kind.facts.with(FactName::Archived);
    }
    kind
}

/// The kind that it is `like`.
pub(super) fn original(text: &str) -> Option<&str> {
    text.split_once("\n    like \"")?.1.split('"').next()
}

/// Its `home` lines.
pub(super) fn homes(text: &str) -> Vec<UsualHome> {
    let home = |line: &str| {
        let (paths, database) =
            line.split_once(" database=\"$").map_or((line, None), |(paths, name)| (paths, Some(name)));
        let paths = paths.split('"').skip(1).step_by(2).flat_map(str::parse);
        UsualHome {
            folder: Place(paths.collect()),
            database: database.map(|name| name.trim_end_matches('"').to_owned()),
        }
    };
    text.lines().filter(|line| line.starts_with("    home ")).map(home).collect()
}
