//! The other names of what a hold's `project` and `repo` lines name. A hold covers those too.
//!
//! A rule does not, since there a wider glob would remove more.

use std::collections::BTreeSet;
use std::io::ErrorKind::PermissionDenied;
use std::path::Path;

use super::condition::{Doubt, Test};
use super::glob::{Glob, Globs, Places, escape_glob, tidy_directory, translate};
use super::hold::Hold;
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
        (FactName::Repo, _) => aliases.extend(globs.patterns().iter().filter_map(|pattern| any_spelling(pattern))),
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

/// A glob for the remotes of `pattern` in either case, by any protocol, user and port, and with or without `.git`.
/// The settings of ssh can make any name stand for a host, so where either side is for ssh, a path that is more than
/// wildcards is enough.
fn any_spelling(pattern: &str) -> Option<String> {
    let (scheme, address) = pattern.split_once("://").map_or((None, pattern), |(scheme, rest)| (Some(scheme), rest));
    let (host, path) = if scheme.is_some() { address.split_once('/') } else { address.split_once([':', '/']) }?;
    let host = host.rsplit('@').next()?.split(':').next().filter(|host| !host.is_empty())?;
    let path = path.trim_matches('/');
    let path = path.strip_suffix(".git").unwrap_or(path);
    let is_for_ssh = scheme.map_or(address.contains(':'), |scheme| scheme.ends_with("ssh"));
    let ssh_alias = match (path.contains(char::is_alphanumeric), is_for_ssh) {
        (false, _) => "",
        (true, false) => ",*:,*:/,*ssh://*/",
        (true, true) => ",*:,*/",
    };
    let [host, path] = [host, &by_any_protocol(path)].map(in_either_case);
    let glob = format!("{{{{*://,}}{{*@,}}{host}{{:,/,:*/}}{ssh_alias}}}{path}{{.git,}}{{/,}}");
    translate(&glob, false).is_ok().then_some(glob)
}

/// A glob for a remote's `path` on servers where it depends on the protocol. Azure DevOps has `v3/A/B/C` for ssh and
/// `A/B/_git/C` for HTTPS, and Bitbucket Data Center puts `scm/` first for HTTPS.
fn by_any_protocol(path: &str) -> String {
    let after = |prefix| path.strip_prefix(prefix).filter(|rest| rest.contains('/'));
    let bare = after("v3/").or(after("scm/")).unwrap_or(path);
    match bare.split_once("/_git/").or(after("v3/").and_then(|rest| rest.rsplit_once('/'))) {
        Some((project, name)) => format!("{{v3/,scm/,}}{project}/{{_git/,}}{name}"),
        None => format!("{{v3/,scm/,}}{bare}"),
    }
}

/// A glob that has classes or escapes of its own is left as it is.
fn in_either_case(glob: &str) -> String {
    let either = |letter: char| match letter {
        'a'..='z' | 'A'..='Z' => format!("[{}{}]", letter.to_ascii_lowercase(), letter.to_ascii_uppercase()),
        other => other.into(),
    };
    if glob.contains(['[', '\\']) { glob.to_owned() } else { glob.chars().map(either).collect() }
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

    #[test]
    fn a_remote_is_known_by_its_host_and_its_path() {
        let spellings = [
            "https://example.com/acme/billing.git",
            "https://ana@example.com/acme/billing/",
            "git@example.com:Acme/Billing.git",
            "ssh://git@example.com:2222/acme/billing",
        ];
        for written in spellings.into_iter().chain(["example.com/acme/billing"]) {
            let globs = Globs::new(any_spelling(written).into_iter().collect(), false, Places::default()).unwrap();
            assert_eq!(spellings.map(|url| globs.matches(url)), [const { Ok(true) }; 4], "{written}");
            for alias in [
                "work:acme/billing",
                "work:/acme/billing",
                "git@example.com-work:acme/billing.git",
                "ssh://git@work/acme/billing",
            ] {
                assert_eq!(globs.matches(alias), Ok(true), "{written} {alias}");
            }
            let is_for_ssh = written.contains("git@");
            assert_eq!(globs.matches("https://example.org/acme/billing"), Ok(is_for_ssh), "{written}");
            for other in ["https://example.com/acme/billing-2.git", "work:acme/shop"] {
                assert_eq!(globs.matches(other), Ok(false), "{written} {other}");
            }
        }
        assert_eq!(any_spelling("/srv/git/billing.git"), None);
        let whole_host = Globs::new(any_spelling("example.com/*").into_iter().collect(), false, Places::default());
        assert_eq!(whole_host.unwrap().matches("git@example.org:acme/billing"), Ok(false));
    }

    #[test]
    fn a_remote_is_known_where_its_path_depends_on_the_protocol() {
        let covers = |written, url: &str| {
            Globs::new(any_spelling(written).into_iter().collect(), false, Places::default()).unwrap().matches(url)
        };
        let azure = ["https://example.com/acme/Shop/_git/billing", "git@ssh.example.com:v3/acme/shop/billing"];
        let bitbucket = ["https://example.com/scm/acme/billing.git", "ssh://git@example.com:7999/acme/billing.git"];
        for spellings in [azure, bitbucket] {
            for (written, url) in spellings.into_iter().flat_map(|written| spellings.map(|url| (written, url))) {
                assert_eq!(covers(written, url), Ok(true), "{written} {url}");
                assert_eq!(
                    covers(written, &url.replace("scm", "SCM").replace("v3", "V3")),
                    Ok(true),
                    "{written} {url}"
                );
                assert_eq!(covers(written, &url.replace("billing", "mail")), Ok(false), "{written} {url}");
            }
        }
        for written in ["example.com/acme/*", "git@ssh.example.com:v3/acme/*"] {
            assert_eq!(azure.map(|url| covers(written, url)), [const { Ok(true) }; 2], "{written}");
        }
        assert_eq!(covers("example.com/scm/*", "https://example.com/acme/billing"), Ok(false));
    }
}
