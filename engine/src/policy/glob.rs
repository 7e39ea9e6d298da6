//! Globs over text and over directories.
//!
//! `globset` matches bytes and reads its subject as a file name, so `?` misses `é`. Titles need characters.

use std::collections::BTreeSet;

use foldhash::HashSet;
use regex_automata::meta::Regex;

use super::Doubt;

/// A glob that matches exactly `text`.
pub fn escape_glob(text: &str) -> String {
    text.chars()
        .flat_map(|character| r"\*?[]{}".contains(character).then_some('\\').into_iter().chain([character]))
        .collect()
}

/// What the directories in `project` globs mean on one machine.
#[derive(Clone, Copy)]
pub(crate) struct Places<'a> {
    /// What `~` stands for.
    pub(crate) home: Option<&'a str>,
    /// Where a directory is once its symlinks are followed.
    pub(crate) real: &'a dyn Fn(&str) -> std::io::Result<String>,
}

impl Places<'_> {
    /// The glob with the home in the place of a leading `~`; `None` if that is unknown.
    pub(super) fn with_home(self, pattern: &str) -> Option<String> {
        let Some(rest) = pattern.strip_prefix('~') else { return Some(pattern.to_owned()) };
        Some(tidy_directory(&(escape_glob(self.home.filter(|home| home.starts_with('/'))?) + rest)))
    }

    /// The glob with the symlinks in its leading folders followed, if there are any. Agents record real paths.
    fn followed(self, pattern: &str) -> Result<Option<String>, Doubt> {
        let ends = pattern.match_indices('/').map(|(end, _)| end).chain([pattern.len()]);
        let literal = |end: usize| match translate(&pattern[..end], true) {
            Ok(Glob::Literal(folder)) if folder.starts_with('/') => Some((folder, &pattern[end..])),
            _ => None,
        };
        let Some((folder, rest)) = ends.rev().find_map(literal) else { return Ok(None) };
        let real = (self.real)(&folder).map_err(|error| Doubt::Unfollowed(format!("`{folder}`: {error}").into()))?;
        Ok((real != folder).then(|| tidy_directory(&(escape_glob(&real) + rest))))
    }
}

impl Default for Places<'_> {
    fn default() -> Self {
        Self { home: None, real: &|path| Ok(path.to_owned()) }
    }
}

/// Any number of globs, any of which may match.
#[derive(Clone, Debug, Default)]
pub(super) struct Globs {
    /// As written, but for the slashes that mean nothing in a directory.
    patterns: BTreeSet<String>,
    directories: bool,
    literals: HashSet<String>,
    wildcards: Option<Regex>,
    /// For each pattern with a wildcard, its longest stretch without one.
    stems: Vec<String>,
    /// What every pattern begins with, as it is written and as it is placed, before any wildcard.
    head: Option<String>,
    /// Why a pattern may mean more than is known: a `~` that has no meaning yet, or a link that cannot be followed.
    doubt: Option<Doubt>,
}

impl Globs {
    /// With `directories`, a `*` stays within a folder and a pattern covers all that is below it.
    pub(super) fn new(patterns: BTreeSet<String>, directories: bool, places: Places) -> Result<Self, String> {
        let mut globs = Self { directories, ..Self::default() };
        let mut alternatives = Vec::new();
        for pattern in &patterns {
            globs.shorten_head(pattern);
            let Some(pattern) = (if directories { places.with_home(pattern) } else { Some(pattern.clone()) }) else {
                globs.doubt = Some(Doubt::NoHome);
                continue;
            };
            let followed = places.followed(&pattern).unwrap_or_else(|doubt| {
                globs.doubt = Some(doubt);
                None
            });
            for pattern in followed.into_iter().chain([pattern]) {
                globs.shorten_head(&pattern);
                match translate(&pattern, directories)? {
                    Glob::Literal(text) => globs.literals.extend([text]),
                    Glob::Wild { regex, stem } => {
                        alternatives.push(regex);
                        globs.stems.push(stem);
                    }
                }
            }
        }
        if !alternatives.is_empty() {
            let below = if directories { "(?:/.*)?" } else { "" };
            let regex = Regex::new(&format!("(?s)^(?:{}){below}$", alternatives.join("|")));
            globs.wildcards = Some(regex.map_err(|_| "these globs are too many or too intricate".to_owned())?);
        }
        Ok(Self { patterns, ..globs })
    }

    fn shorten_head(&mut self, pattern: &str) {
        let own = head_of(pattern);
        let shared = |head: &String| head.chars().zip(own.chars()).map_while(|(a, b)| (a == b).then_some(a)).collect();
        self.head = Some(self.head.as_ref().map_or_else(|| own.to_owned(), shared));
    }

    /// The same globs, which may match any other value too.
    pub(super) fn doubted(&self, doubt: Doubt) -> Self {
        Self { doubt: Some(doubt), ..self.clone() }
    }

    pub(super) fn patterns(&self) -> &BTreeSet<String> {
        &self.patterns
    }

    /// The texts that patterns without a wildcard stand for, sorted.
    pub(super) fn literals(&self) -> Vec<&str> {
        let mut literals: Vec<_> = self.literals.iter().map(String::as_str).collect();
        literals.sort_unstable();
        literals
    }

    /// Texts of which whatever matches contains one. `None` where a miss proves nothing.
    pub(super) fn stems(&self) -> Option<Vec<String>> {
        self.doubt.is_none().then(|| self.literals.iter().chain(&self.stems).cloned().collect())
    }

    pub(super) fn place(&mut self, places: Places) {
        if self.directories
            && let Ok(globs) = Self::new(self.patterns.clone(), true, places)
        {
            *self = globs;
        }
    }

    /// Whether a glob matches, or why that cannot be told.
    pub(super) fn matches(&self, text: &str) -> Result<bool, Doubt> {
        let is_untidy = self.directories && (text.ends_with('/') || text.contains("//"));
        let tidied = is_untidy.then(|| tidy_directory(text));
        let text = tidied.as_deref().unwrap_or(text);
        let mut folders = text.match_indices('/').map(|(end, _)| if end == 0 { "/" } else { &text[..end] });
        let found = self.literals.contains(text)
            || (self.directories && folders.any(|folder| self.literals.contains(folder)))
            || self.wildcards.as_ref().is_some_and(|regex| regex.is_match(text));
        self.doubt.as_ref().filter(|_| !found).map_or(Ok(found), |doubt| Err(doubt.clone()))
    }

    /// Whether these are sure to match all that `other` does.
    pub(super) fn cover(&self, other: &Self) -> bool {
        other.patterns.iter().all(|pattern| {
            // Every pair of rules is compared, and this settles nearly all.
            if !self.head.as_ref().is_some_and(|head| pattern.starts_with(head)) {
                return false;
            }
            // What a pattern matches begins with its head, so a glob that takes anything after that covers it.
            let head = head_of(pattern);
            let is_prefix = |own: &String| {
                let open_ended = own.strip_suffix('*').is_some_and(|prefix| head.starts_with(prefix));
                let above = head.strip_prefix(own.as_str()).is_some_and(|rest| rest.starts_with('/'));
                open_ended || (self.directories && above)
            };
            self.patterns.contains(pattern)
                || (head == pattern && self.matches(pattern) == Ok(true))
                || ((self.wildcards.is_some() || self.directories) && self.patterns.iter().any(is_prefix))
        })
    }

    /// Whether no value can match both these and `other`.
    pub(super) fn exclude(&self, other: &Self) -> bool {
        let is_plain = |globs: &Self| globs.wildcards.is_none() && globs.doubt.is_none();
        let misses = |one: &Self, other: &Self| one.literals.iter().all(|text| other.matches(text) == Ok(false));
        if self.directories {
            is_plain(self) && is_plain(other) && misses(self, other) && misses(other, self)
        } else {
            (is_plain(self) && misses(self, other)) || (is_plain(other) && misses(other, self))
        }
    }
}

/// What comes before the first wildcard or escape.
fn head_of(pattern: &str) -> &str {
    pattern.split(['\\', '*', '?', '[', '{']).next().unwrap_or_default()
}

/// Drops doubled and trailing slashes, `.` and a trailing `**`, none of which changes what a directory covers.
pub(super) fn tidy_directory(pattern: &str) -> String {
    let mut parts: Vec<_> = pattern.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    while parts.len() > 1 && parts.last() == Some(&"**") {
        parts.pop();
    }
    format!("{}{}", if pattern.starts_with('/') { "/" } else { "" }, parts.join("/"))
}

pub(super) enum Glob {
    Literal(String),
    /// Whatever matches `regex` contains `stem`.
    Wild {
        regex: String,
        stem: String,
    },
}

/// Reads one glob. The error is `what is wrong: what to do`.
pub(super) fn translate(pattern: &str, directories: bool) -> Result<Glob, String> {
    let unclosed =
        |opening| format!("a `{opening}` in this glob is never closed: write `[{opening}]` for the character");
    let any = if directories { "[^/]" } else { "." };
    let mut regex = String::new();
    // The stretches between wildcards, outside braces.
    let (mut literal, mut stretches) = (String::new(), Vec::new());
    let mut braces = 0;
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        let rest = characters.as_str();
        let (wild, skip) = match character {
            '/' if directories && rest.starts_with("**/") => ("(?:/.*)?".to_owned(), 2),
            '*' if rest.starts_with('*') => (".*".to_owned(), 1),
            '*' => (format!("{any}*"), 0),
            '?' => (any.to_owned(), 0),
            '[' => class(rest).ok_or_else(|| unclosed('['))??,
            '{' => {
                braces += 1;
                ("(?:".to_owned(), 0)
            }
            ',' if braces > 0 => ("|".to_owned(), 0),
            '}' if braces > 0 => {
                braces -= 1;
                (")".to_owned(), 0)
            }
            _ => {
                let character = if character == '\\' { characters.next().unwrap_or('\\') } else { character };
                literal.extend((braces == 0).then_some(character));
                regex += &escaped(character);
                continue;
            }
        };
        regex += &wild;
        characters = rest[skip..].chars();
        stretches.push(std::mem::take(&mut literal));
    }
    match (braces, stretches.into_iter().max_by_key(String::len)) {
        (0, Some(stem)) => Ok(Glob::Wild { regex, stem: std::cmp::max_by_key(stem, literal, String::len) }),
        (0, None) => Ok(Glob::Literal(literal)),
        _ => Err(unclosed('{')),
    }
}

/// The class whose `[` came before `rest`, and the bytes that it takes; `None` if it never closes.
fn class(rest: &str) -> Option<Result<(String, usize), String>> {
    let body = rest.strip_prefix(['!', '^']).unwrap_or(rest);
    let (end, _) = body.char_indices().skip(1).find(|(_, character)| *character == ']')?;
    let members: Vec<char> = body[..end].chars().collect();
    let mut regex = String::from(if body.len() < rest.len() { "[^" } else { "[" });
    let mut left = members.as_slice();
    while let [first, others @ ..] = left {
        regex += &escaped(*first);
        left = match others {
            ['-', last, ..] if last < first => {
                return Some(Err(format!("the range `{first}-{last}` runs backwards: write `[[]` for a plain `[`")));
            }
            ['-', last, others @ ..] => {
                regex += &format!("-{}", escaped(*last));
                others
            }
            _ => others,
        };
    }
    Some(Ok((regex + "]", rest.len() - body.len() + end + 1)))
}

fn escaped(character: char) -> String {
    if character.is_alphanumeric() { character.into() } else { format!("\\x{{{:x}}}", u32::from(character)) }
}
