//! The other names of what a hold's `project` and `repo` lines name. A hold covers those too.
//!
//! A rule does not, since there a wider glob would remove more.

use std::collections::BTreeSet;
use std::io::ErrorKind::PermissionDenied;
use std::path::Path;

use super::condition::{Doubt, Test};
use super::glob::{Glob, Globs, Places, escape_glob, tidy_directory, translate};
use super::hold::Hold;
use super::remotes::spellings;
use crate::error::{IoContext, Result};
use crate::fs::platform::leads_nowhere;
use crate::session::FactName;

/// Symlinks, each with where it leads or has led.
type Links = BTreeSet<(String, String)>;

/// Gives `hold` one more meaning, if its globs have other names. The symlinks that they match now are added to `links`;
/// with none, the disk is not looked at.
pub(crate) fn add_to(hold: &mut Hold, places: Places, mut links: Option<&mut Links>) {
    let mut wider = None;
    for (at, clause) in hold.condition.clauses.iter().enumerate() {
        let Test::Text { fact, globs } = &clause.test else { continue };
        let globs = match widened(*fact, globs, places, links.as_deref_mut()) {
            Ok(None) => continue,
            Ok(Some(wider)) => wider,
            Err(why) => globs.doubted(Doubt::Unfollowed(why.into())),
        };
        let wider = wider.get_or_insert_with(|| hold.condition.clone());
        wider.clauses[at].test = Test::Text { fact: *fact, globs: globs.into() };
    }
    hold.other_meanings.extend(wider);
}

/// `globs` with their other names, if they have any. The error says why those are not known.
fn widened(fact: FactName, globs: &Globs, places: Places, links: Option<&mut Links>) -> Result<Option<Globs>, String> {
    let mut aliases = BTreeSet::new();
    match (fact, links) {
        (FactName::Repo, _) => aliases.extend(globs.patterns().iter().flat_map(|pattern| spellings(pattern))),
        (FactName::Project, Some(links)) => {
            for pattern in globs.patterns() {
                for each in alternatives(pattern)? {
                    aliases.extend(behind_links(&each, each != *pattern, places, links).map_err(|it| it.to_string())?);
                }
            }
        }
        _ => {}
    }
    (!aliases.is_empty())
        .then(|| Globs::new(&aliases | globs.patterns(), fact == FactName::Project, places))
        .transpose()
}

/// The globs that `pattern` stands for, with each pair of braces that has a slash in it written out.
fn alternatives(pattern: &str) -> Result<Vec<String>, String> {
    const MOST: usize = 1000;
    let (mut found, mut waiting) = (Vec::new(), vec![pattern.to_owned()]);
    while let Some(pattern) = waiting.pop() {
        if found.len() == MOST {
            return Err(format!("its braces stand for more than {MOST} directories"));
        }
        let innermost = pattern.match_indices('}').find_map(|(end, _)| {
            let (before, inside) = pattern[..end].rsplit_once('{')?;
            (inside.contains('/') && !inside.contains('}')).then_some((before, inside, &pattern[end + 1..]))
        });
        match innermost {
            Some((before, inside, after)) => waiting.extend(inside.split(',').map(|it| [before, it, after].concat())),
            None => found.push(pattern),
        }
    }
    Ok(found)
}

/// What `pattern` stands for behind each symlink that it matches before any `**`. Those before its first wildcard are
/// followed anyway, unless it `is_wild` as a whole.
fn behind_links(pattern: &str, mut is_wild: bool, places: Places, links: &mut Links) -> Result<Vec<String>> {
    let Some(pattern) = places.with_home(pattern).filter(|pattern| pattern.starts_with('/')) else {
        return Ok(Vec::new());
    };
    let names: Vec<_> = pattern.split('/').skip(1).collect();
    let (mut aliases, mut level) = (Vec::new(), vec![String::new()]);
    for (depth, name) in names.iter().enumerate().take_while(|(_, name)| !name.contains("**")) {
        level = match translate(name, false) {
            Ok(Glob::Literal(name)) => level.iter().map(|folder| format!("{folder}/{name}")).collect(),
            Ok(Glob::Wild { .. }) => matching(&level, std::mem::replace(&mut is_wild, true), name, links)?,
            Err(_) => break,
        };
        for path in level.iter().filter(|_| is_wild) {
            if Path::new(path).is_symlink() {
                match (places.real)(path) {
                    Ok(target) => drop(links.insert((path.clone(), target))),
                    Err(error) if leads_nowhere(&error) => {}
                    Err(error) => return Err(error).io_context("follow", path),
                }
            }
            let targets = links.range((path.clone(), String::new())..).take_while(|(link, _)| link == path);
            let rest = names[depth + 1..].join("/");
            aliases.extend(targets.map(|(_, target)| tidy_directory(&format!("{}/{rest}", escape_glob(target)))));
        }
    }
    Ok(aliases)
}

/// The paths in `folders` whose names match `glob`, and those on the way to `links` that are gone.
fn matching(folders: &[String], is_among_many: bool, glob: &str, links: &Links) -> Result<Vec<String>> {
    let mut found = BTreeSet::new();
    for folder in folders {
        let start = format!("{folder}/");
        let former = links.iter().filter_map(|(link, _)| link.strip_prefix(&start)?.split('/').next());
        found.extend(former.map(|name| (folder, name.to_owned())));
        match Path::new(&start).read_dir() {
            // No agent of this user has come through one of several folders that cannot be entered.
            Err(error)
                if (is_among_many || error.kind() != PermissionDenied) && !Path::new(&format!("{start}.")).is_dir() => {
            }
            entries => {
                for entry in entries.io_context("list", &start)? {
                    let entry = entry.io_context("list", &start)?;
                    if !entry.file_type().io_context("list", &start)?.is_file() {
                        found.insert((folder, entry.file_name().to_string_lossy().into_owned()));
                    }
                }
            }
        }
    }
    if !found.is_empty()
        && let Ok(globs) = Globs::new([glob.to_owned()].into(), false, Places::default())
    {
        found.retain(|(_, name)| globs.matches(name) == Ok(true));
    }
    Ok(found.into_iter().map(|(folder, name)| format!("{folder}/{name}")).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn braces_are_written_out_whole_or_not_at_all() {
        assert_eq!(alternatives("/{a/b,c}/{d,e}").unwrap(), ["/c/{d,e}", "/a/b/{d,e}"]);
        assert!(alternatives(&"/{a/b,c}".repeat(10)).is_err());
    }
}
