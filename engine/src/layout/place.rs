//! Where an agent keeps its data: paths that start at a variable, at the home directory or at the root.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use crate::error::Result;
use crate::host::Host;

/// `home "PATH"… database="$VARIABLE"`
#[derive(Clone, Debug, PartialEq)]
pub struct UsualHome {
    /// The data directory.
    pub folder: Place,
    /// The variable that names the one database to use, from the data directory.
    pub database: Option<String>,
}

/// `root "NAME" "PATH"…`: a folder that the environment can set apart from the data directory.
#[derive(Clone, Debug, PartialEq)]
pub struct FixedRoot {
    /// What `root=` calls it.
    pub name: String,
    /// Where it is for a store in a usual home, of any user. For any other store it is the data directory.
    pub folder: Place,
}

/// Paths in the order in which an agent tries them. The first whose variable is set counts, whether or not it exists.
#[derive(Clone, Debug, PartialEq)]
pub struct Place(pub Vec<Candidate>);

/// `$VARIABLE/rest`, `~/rest` or `/rest`.
#[derive(Clone, Debug, PartialEq)]
pub struct Candidate {
    start: Start,
    rest: PathBuf,
}

#[derive(Clone, Debug, PartialEq)]
enum Start {
    Variable(String),
    Home,
    Root,
}

impl Place {
    /// `None` if every path starts at a variable that is not set.
    pub(crate) fn find(&self, host: &Host) -> Result<Option<PathBuf>> {
        self.0.iter().find_map(|candidate| candidate.find(host).transpose()).transpose()
    }

    /// The variables at which its paths start.
    pub(crate) fn variables(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|candidate| match &candidate.start {
            Start::Variable(name) => Some(&**name),
            Start::Home | Start::Root => None,
        })
    }

    /// Where it is for the user of `home`, with no variable set.
    pub(crate) fn in_home(&self, home: &Path) -> Option<PathBuf> {
        Some(home.join(self.below_home()?))
    }

    /// The home in which it is `folder`.
    pub(crate) fn home_around<'p>(&self, folder: &'p Path) -> Option<&'p Path> {
        let rest = self.below_home().filter(|rest| folder.ends_with(rest))?;
        folder.ancestors().nth(rest.iter().count())
    }

    fn below_home(&self) -> Option<&Path> {
        self.0.iter().find(|candidate| candidate.start == Start::Home).map(|candidate| &*candidate.rest)
    }
}

impl Candidate {
    /// Whether it always gives a path, so that none after it is tried.
    pub(super) fn is_certain(&self) -> bool {
        !matches!(self.start, Start::Variable(_))
    }

    fn find(&self, host: &Host) -> Result<Option<PathBuf>> {
        let start = match &self.start {
            Start::Variable(name) => host.path_var(name),
            Start::Home => Some(host.home()?),
            Start::Root => Some("/".into()),
        };
        Ok(start.map(|start| start.components().chain(self.rest.components()).collect()))
    }
}

impl FromStr for Candidate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (first, rest) = text.split_once('/').unwrap_or((text, ""));
        let start = match first {
            "~" => Start::Home,
            "" if !rest.is_empty() => Start::Root,
            _ if first.starts_with('$') => Start::Variable(variable(first)?),
            _ => {
                return Err(
                    "this path has no start: begin it with `~/`, `/` or a variable such as `$AGENT_HOME`".into()
                );
            }
        };
        if rest.contains(['$', '*', '?', '{']) {
            return Err(
                "this path names no single folder: only its first part can be a variable, and none a wildcard".into()
            );
        }
        Ok(Self { start, rest: rest.trim_start_matches('/').into() })
    }
}

/// The name in `$NAME`.
pub(super) fn variable(text: &str) -> Result<String, String> {
    let is_name = |name: &&str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let name = text.strip_prefix('$').filter(is_name).map(str::to_owned);
    name.ok_or_else(|| format!("`{text}` is no variable: write one like `$AGENT_HOME`"))
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    fn find(paths: &[&str], env: &[(&str, &str)]) -> Option<PathBuf> {
        let env = env.iter().map(|(name, value)| (name.into(), value.into()));
        let place = Place(paths.iter().map(|path| path.parse().unwrap()).collect());
        place.find(&Host::new(env, "/cwd".into(), Timestamp::UNIX_EPOCH)).unwrap()
    }

    #[test]
    fn the_first_path_whose_variable_is_set_counts() {
        let paths = ["$DATA", "$BASE/data", "~/.agent"];
        assert_eq!(find(&paths, &[("HOME", "/h"), ("DATA", " ")]), Some("/h/.agent".into()));
        assert_eq!(find(&paths, &[("HOME", "/h"), ("BASE", "b")]), Some("/cwd/b/data".into()));
        assert_eq!(find(&paths, &[("DATA", "/d"), ("BASE", "/b")]), Some("/d".into()));
        assert_eq!(find(&["$DATA"], &[("HOME", "/h")]), None);
    }

    #[test]
    fn a_path_has_one_start_and_no_wildcard() {
        for text in ["data", "/", "~ana/x", "${HOME}/x", "$", "~/$X", "~/a/*"] {
            assert!(text.parse::<Candidate>().is_err(), "{text}");
        }
    }
}
