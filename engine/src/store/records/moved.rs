//! Makes transcripts fit a project that has moved. An agent that records a project in them also looks for it there.

use std::ffi::OsStr;
use std::io::{self, BufRead, Cursor, Read};
use std::path::{Path, PathBuf};

use memchr::memmem;
use serde_json::Value;

use super::format::{self, Format};
use crate::layout::{FileRole, Gives, JsonPath, Layout};
use crate::session::FactName;

/// The ways in which agents name a folder after a project's path.
const FOLDER_NAMES: [fn(&str) -> String; 2] = [
    |project| {
        let plain = |unit| char::from_u32(u32::from(unit)).filter(char::is_ascii_alphanumeric).unwrap_or('-');
        project.encode_utf16().map(plain).collect()
    },
    |project| format!("-{}--", project.replace(['/', '\\', ':'], "-")),
];

/// The projects of one bundle that have moved, for a layout that reads `project` from its transcripts.
pub(crate) struct MovedProjects<'a> {
    layout: &'a Layout,
    /// Where a record has its project.
    fields: Vec<&'a JsonPath>,
    /// Each one's path then and now.
    projects: Vec<(String, String)>,
}

impl<'a> MovedProjects<'a> {
    pub(crate) fn new(layout: &'a Layout, projects: impl Iterator<Item = (String, String)>) -> Self {
        let lines = layout.facts_blocks.iter().filter(|block| block.file.is_none()).flat_map(|block| &block.lines);
        let fields: Vec<_> =
            lines.filter(|line| line.gives == Gives::Fact(FactName::Project)).flat_map(|line| &line.paths).collect();
        let projects = projects.filter(|(old, new)| !fields.is_empty() && old != new).collect();
        Self { layout, fields, projects }
    }

    /// What a path in the data directory is now.
    pub(crate) fn inside(&self, path: &Path) -> PathBuf {
        let renamed = |name: &OsStr| {
            let mut names = self.projects.iter().flat_map(|(old, new)| FOLDER_NAMES.map(|of| (of(old), of(new))));
            names.find(|(old, _)| name == &**old).map_or_else(|| name.to_owned(), |(_, new)| new.into())
        };
        path.iter().map(renamed).collect()
    }

    /// Whether the file at `path` has records to rewrite.
    pub(crate) fn rewrites(&self, path: &Path) -> bool {
        let mut transcripts = self.layout.files.iter().filter(|line| line.role == FileRole::Transcript);
        !self.projects.is_empty()
            && Format::of(path.as_os_str()) == Format::Lines
            && transcripts.any(|line| line.pattern.matches(path.as_os_str().as_encoded_bytes()))
    }

    /// A transcript in which each record names its project's new path. No other byte changes.
    pub(crate) fn rewritten(&self, transcript: impl BufRead) -> impl Read {
        Rewritten { moved: self, transcript, line: Cursor::default() }
    }

    /// The old path can also be in what was said, so each place that has it is tried.
    fn repointed(&self, line: &[u8]) -> Option<Vec<u8>> {
        self.projects.iter().find_map(|(old, new)| {
            let [from, to] = [old, new].map(|path| Value::from(&**path).to_string().into_bytes());
            let mut places = memmem::find_iter(line, &from).peekable();
            places.peek().filter(|_| self.names(line, old))?;
            let mut tries = places.map(|at| [&line[..at], &to, &line[at + from.len()..]].concat());
            tries.find(|tried| self.names(tried, new))
        })
    }

    fn names(&self, line: &[u8], project: &str) -> bool {
        let is_project = |value: &Value| (value == project).then_some(());
        format::json(line).is_some_and(|it| self.fields.iter().any(|field| field.first(&it, is_project).is_some()))
    }
}

struct Rewritten<'a, R> {
    moved: &'a MovedProjects<'a>,
    transcript: R,
    /// The line that is being read.
    line: Cursor<Vec<u8>>,
}

impl<R: BufRead> Read for Rewritten<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.line.fill_buf()?.is_empty() {
            let mut line = Vec::new();
            self.transcript.read_until(b'\n', &mut line)?;
            self.line = Cursor::new(self.moved.repointed(&line).unwrap_or(line));
        }
        self.line.read(buffer)
    }
}
