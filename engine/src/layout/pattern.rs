//! Path patterns whose placeholders read key values out of file names.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

/// A relative path in which `*` and `?` stay within a name, and `{key}` stands for a value of that key.
///
/// Values are read out of names that exist and never put into a path, so an id such as `../x` or `*` is inert.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pattern {
    text: String,
    segments: Vec<Segment>,
}

/// One name in a [`Pattern`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Segment {
    before: String,
    /// The placeholder's key, and what follows it.
    placeholder: Option<(String, String)>,
}

impl Pattern {
    /// The keys that its placeholders name.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.segments.iter().filter_map(Segment::key)
    }

    /// Whether it has a `*` or a `?`.
    pub fn has_wildcard(&self) -> bool {
        is_wild(&self.text)
    }

    /// Whether a `*` or a `?` stands in the name of a folder.
    pub(crate) fn has_wild_folder(&self) -> bool {
        self.segments.iter().rev().skip(1).any(|segment| segment.literal().is_none())
    }

    /// The folder from which `path` matches, if there is one.
    pub(crate) fn start_of<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        let start = path.ancestors().nth(self.segments.len())?;
        let mut names = path.iter().skip(start.iter().count()).zip(&self.segments);
        names.all(|(name, segment)| segment.matches(name.as_encoded_bytes())).then_some(start)
    }

    /// Whether it ends in a placeholder or a `*`, and so not in an extension.
    pub(crate) fn has_open_end(&self) -> bool {
        self.text.ends_with(['}', '*'])
    }

    pub(crate) fn segments(&self) -> &[Segment] {
        &self.segments
    }

    /// The folder in which it begins, if that has no wildcard.
    pub(crate) fn top_folder(&self) -> Option<&str> {
        self.segments().split_last()?.1.first()?.literal()
    }

    /// Whether the relative `path` matches.
    pub(crate) fn matches(&self, path: &[u8]) -> bool {
        let mut names = path.split(|byte| *byte == b'/');
        self.segments.iter().all(|segment| names.next().is_some_and(|name| segment.matches(name)))
            && names.next().is_none()
    }

    /// The longest value of the placeholder in the last name of `path`, if the whole of it matches.
    pub(crate) fn value_in<'a>(&'a self, path: &'a Path) -> Option<&'a [u8]> {
        let value = self.segments.last()?.values(path.file_name()?.as_encoded_bytes()).next();
        value.filter(|_| self.matches(path.as_os_str().as_encoded_bytes()))
    }
}

impl Segment {
    pub(crate) fn key(&self) -> Option<&str> {
        self.placeholder.as_ref().map(|(key, _)| key.as_str())
    }

    /// The one name that it matches, if there is only one.
    pub(crate) fn literal(&self) -> Option<&str> {
        (self.placeholder.is_none() && !is_wild(&self.before)).then_some(&self.before)
    }

    /// The name that has `value` in the placeholder.
    pub(crate) fn fill(&self, value: &str) -> String {
        match &self.placeholder {
            Some((_, after)) => format!("{}{value}{after}", self.before),
            None => self.before.clone(),
        }
    }

    pub(crate) fn matches(&self, name: &[u8]) -> bool {
        match self.placeholder {
            Some(_) => self.values(name).next().is_some(),
            None => wildcard_match(self.before.as_bytes(), name),
        }
    }

    /// Every value that the placeholder can have in `name`, longest first for each start.
    pub(crate) fn values<'a>(&'a self, name: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        let before = self.before.as_bytes();
        let after = self.placeholder.as_ref().map_or(&[][..], |(_, after)| after.as_bytes());
        let lengths = |glob: &[u8]| if glob.contains(&b'*') { 0..=name.len() } else { glob.len()..=glob.len() };
        let heads = lengths(before);
        let tails = lengths(after);
        heads.filter(move |&head| name.get(..head).is_some_and(|head| wildcard_match(before, head))).flat_map(
            move |head| {
                let ends = tails.clone().filter_map(move |tail| name.len().checked_sub(tail));
                ends.filter(move |&end| end > head && wildcard_match(after, &name[end..]))
                    .map(move |end| &name[head..end])
            },
        )
    }
}

fn is_wild(text: &str) -> bool {
    text.contains(['*', '?'])
}

/// Matches bytes, since file names need not be UTF-8. Only the last `*` is ever retried.
fn wildcard_match(glob: &[u8], name: &[u8]) -> bool {
    let (mut at_glob, mut at_name, mut retry) = (0, 0, None);
    while at_name < name.len() {
        match glob.get(at_glob) {
            Some(b'*') => {
                at_glob += 1;
                retry = Some((at_glob, at_name));
            }
            Some(&byte) if byte == b'?' || byte == name[at_name] => (at_glob, at_name) = (at_glob + 1, at_name + 1),
            _ => {
                let Some((after_star, swallowed)) = retry else { return false };
                at_glob = after_star;
                at_name = swallowed + 1;
                retry = Some((at_glob, at_name));
            }
        }
    }
    glob[at_glob..].iter().all(|byte| *byte == b'*')
}

impl FromStr for Pattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // A folder is taken whole, however that is spelt.
        let text = text.trim_start_matches("./").trim_end_matches("/**").trim_end_matches('/');
        let segments = text.split('/').map(str::parse).collect::<Result<_, _>>()?;
        Ok(Self { text: text.to_owned(), segments })
    }
}

impl FromStr for Segment {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if matches!(text, "" | "." | "..") {
            return Err("a pattern is a relative path with no `.`, `..` or empty part");
        }
        if text.contains("**") {
            return Err("`**` is not supported here: write one `*/` for each level; a folder is taken whole");
        }
        let parts: Vec<_> = text.split(['{', '}']).collect();
        match parts[..] {
            [before] => Ok(Self { before: before.to_owned(), placeholder: None }),
            [before, key, after] if !key.is_empty() && text == format!("{before}{{{key}}}{after}") => {
                Ok(Self { before: before.to_owned(), placeholder: Some((key.to_owned(), after.to_owned())) })
            }
            _ => Err("a name may have one placeholder, written like `{id}`"),
        }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(pattern: &str, name: &str) -> Vec<String> {
        let segment: Segment = pattern.parse().unwrap();
        segment.values(name.as_bytes()).map(|value| String::from_utf8_lossy(value).into_owned()).collect()
    }

    #[test]
    fn a_name_is_read_in_every_way_longest_first() {
        assert_eq!(values("dump_{id}_*.json", "dump_job_2_1.json"), ["job_2", "job"]);
        assert_eq!(values("{id}.json", "*.json"), ["*"]);
        assert_eq!(values("log-????-{id}", "log-2026-a-b"), ["a-b"]);
        assert!(values("{id}.json", ".json").is_empty());
        assert!(values("tool_{id}_*", "tool_0aaa").is_empty());
    }

    #[test]
    fn wildcards_stay_within_a_name() {
        let pattern: Pattern = "projects/*/a*b*.jsonl".parse().unwrap();
        assert!(pattern.matches(b"projects/\xff/aXbYb.jsonl"));
        assert!(!pattern.matches(b"projects/p/memory/ab.jsonl"));
        assert!(!pattern.matches(b"projects/p"));
    }

    #[test]
    fn a_folder_can_be_spelt_in_several_ways() {
        for text in ["./runs/{id}", "runs/{id}/", "runs/{id}/**"] {
            assert_eq!(text.parse::<Pattern>(), "runs/{id}".parse());
        }
    }

    #[test]
    fn a_pattern_cannot_leave_its_root() {
        for text in ["../x", "/", "./", "/**", "/etc/{id}", "a//b", "a/**/b", "{id}{id}", "}id{", "{}"] {
            assert!(text.parse::<Pattern>().is_err(), "{text}");
        }
    }
}
