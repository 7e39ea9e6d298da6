//! Findings, and their presentation through miette.

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::sync::Arc;

use miette::{LabeledSpan, NamedSource, SourceCode};
use schemars::JsonSchema;
use serde::Serialize;

use super::{Code, Position, Severity, Source, Span};

/// More findings than this help nobody, and each takes a pass over the text to place.
const MAX_FINDINGS: usize = 200;
/// Source is not quoted from a file with a line of more bytes than this.
const MAX_QUOTED_LINE: usize = 4096;
const MAX_MESSAGE_CHARS: usize = 400;

/// Something that is wrong at one place in a text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Finding {
    /// Its kind.
    pub code: Code,
    /// The text at fault.
    pub span: Span,
    /// What is wrong.
    pub message: String,
    /// What to do about it.
    pub help: Option<String>,
    /// The likely correction, where there is one.
    pub fix: Option<Fix>,
}

/// An edit that corrects a [`Finding`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Fix {
    /// The text to replace.
    pub span: Span,
    /// What to write there.
    pub replacement: String,
}

impl Finding {
    /// A finding with no help yet.
    pub fn new(code: Code, span: Span, message: impl Display) -> Self {
        Self { code, span, message: printable(message), help: None, fix: None }
    }

    /// Says what to do.
    pub fn help(self, help: impl Display) -> Self {
        Self { help: Some(printable(help)), ..self }
    }

    /// Offers `replacement` for the text at fault.
    pub fn fix(self, replacement: impl Into<String>) -> Self {
        let fix = Fix { span: self.span, replacement: replacement.into() };
        let help = format!("write `{}`", fix.replacement);
        Self { fix: Some(fix), ..self }.help(help)
    }

    /// The same finding with its spans translated.
    pub(crate) fn moved(self, place: impl Fn(Span) -> Span) -> Self {
        let fix = self.fix.map(|fix| Fix { span: place(fix.span), ..fix });
        Self { span: place(self.span), fix, ..self }
    }

    /// Offers the name nearest to `written` in the form that `spell` gives it, or else lists the names.
    pub(crate) fn suggest(self, written: &str, names: &[&str], spell: impl Fn(&str) -> String) -> Self {
        match nearest(written, names.iter().copied()) {
            Some(name) => self.fix(spell(name)).help(format!("did you mean `{name}`?")),
            None if names.is_empty() => self.help("remove it"),
            None => self.help(format!("expected one of: {}", names.join(", "))),
        }
    }
}

/// The name that `written` is most likely a misspelling of, if any is near.
pub(crate) fn nearest<'a>(written: &str, names: impl DoubleEndedIterator<Item = &'a str>) -> Option<&'a str> {
    let written: String = written.to_lowercase().chars().take(64).collect();
    let scored = names.map(|name| (strsim::normalized_damerau_levenshtein(&written, name), name));
    scored.rev().max_by(|a, b| a.0.total_cmp(&b.0)).filter(|(score, _)| *score >= 0.6).map(|(_, name)| name)
}

/// Messages quote what the user wrote, which must neither drive a terminal nor fill it.
fn printable(message: impl Display) -> String {
    let mut text = String::new();
    for (index, character) in message.to_string().chars().enumerate() {
        match character {
            _ if index == MAX_MESSAGE_CHARS => return text + "…",
            _ if character.is_control() => text.extend(character.escape_default()),
            _ => text.push(character),
        }
    }
    text
}

/// A [`Finding`] with its place in a file.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Diagnostic {
    /// The name of the file.
    pub file: String,
    /// Whether it stops the file from being used.
    pub severity: Severity,
    /// Where the text at fault begins.
    pub start: Position,
    /// Where it ends.
    pub end: Position,
    /// What is wrong.
    #[serde(flatten)]
    pub finding: Finding,
    #[serde(skip)]
    quoted: Option<Arc<NamedSource<String>>>,
}

/// Every finding in one file and those that it imports, in the order of the text.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
#[serde(transparent)]
pub struct Diagnostics(Vec<Diagnostic>);

impl Diagnostics {
    /// Places `findings` in `source`.
    pub fn new(source: &Source, findings: impl IntoIterator<Item = Finding>) -> Self {
        let mut findings: Vec<_> = findings.into_iter().collect();
        if findings.is_empty() {
            return Self::default();
        }
        findings.sort_by_key(|finding| (finding.code.severity(), finding.span));
        findings.truncate(MAX_FINDINGS);
        findings.sort_by_key(|finding| finding.span);
        let mut quoted = HashMap::new();
        let place = |finding: Finding| {
            let (file, span) = source.origin(finding.span);
            Diagnostic {
                file: file.name().to_owned(),
                severity: finding.code.severity(),
                start: file.position(span.start),
                end: file.position(span.end),
                quoted: quoted.entry(file.name()).or_insert_with(|| quotable(file).map(Arc::new)).clone(),
                finding: finding.moved(|span| source.origin(span).1),
            }
        };
        Self(findings.into_iter().map(place).collect())
    }

    /// These findings, and then `more`.
    pub fn and(mut self, more: Self) -> Self {
        self.0.extend(more.0);
        self
    }

    /// The findings.
    pub fn iter(&self) -> std::slice::Iter<'_, Diagnostic> {
        self.0.iter()
    }

    /// Whether nothing was found.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The errors, without the warnings.
    pub fn errors(mut self) -> Self {
        self.0.retain(|diagnostic| diagnostic.severity == Severity::Error);
        self
    }

    /// Drops each warning whose code is in a comment `// allow: CODE, …` at the end of its line, or alone above it.
    pub(crate) fn without_allowed(mut self, source: &Source) -> Self {
        let files = source.imported().chain([source.own()]);
        let lines: HashMap<_, Vec<_>> = files.map(|file| (file.name(), file.text().lines().collect())).collect();
        self.0.retain(|Diagnostic { file, severity, start, finding, .. }| {
            let line = |number: usize| lines.get(&**file)?.get(number.checked_sub(1)?);
            let above = line(start.line - 1).filter(|line| line.trim_start().starts_with("//"));
            let comments = line(start.line).into_iter().chain(above).filter_map(|line| line.rsplit_once("//"));
            let mut codes = comments
                .filter_map(|(_, comment)| comment.trim().strip_prefix("allow:"))
                .flat_map(|codes| codes.split([',', ' ']));
            *severity == Severity::Error || !codes.any(|code| code == finding.code.name())
        });
        self
    }

    /// Whether any finding is an error.
    pub fn has_errors(&self) -> bool {
        self.iter().any(|diagnostic| diagnostic.severity == Severity::Error)
    }

    fn worst(&self) -> Option<&Diagnostic> {
        self.iter().min_by_key(|diagnostic| diagnostic.severity)
    }
}

/// The text with its control characters and passwords masked byte for byte, so that spans still fit.
fn quotable(source: &Source) -> Option<NamedSource<String>> {
    if source.text().lines().any(|line| line.len() > MAX_QUOTED_LINE) {
        return None;
    }
    let mut text = String::new();
    for line in super::mask_passwords(source.text()).split_inclusive('\n') {
        let content = line.trim_end_matches('\n');
        let content = content.strip_suffix('\r').unwrap_or(content);
        for character in content.chars() {
            if character.is_control() && character != '\t' {
                text.extend(std::iter::repeat_n('?', character.len_utf8()))
            } else {
                text.push(character)
            }
        }
        text.push_str(&line[content.len()..]);
    }
    Some(NamedSource::new(printable(source.name()), text))
}

impl Diagnostic {
    /// `FILE:LINE:COLUMN`
    pub fn location(&self) -> String {
        format!("{}:{}:{}", printable(&self.file), self.start.line, self.start.column)
    }
}

impl Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.quoted {
            Some(_) => f.write_str(&self.finding.message),
            None => write!(f, "{}: {}", self.location(), self.finding.message),
        }
    }
}

impl std::error::Error for Diagnostic {}

impl miette::Diagnostic for Diagnostic {
    fn code(&self) -> Option<Box<dyn Display + '_>> {
        Some(Box::new(self.finding.code))
    }

    fn severity(&self) -> Option<miette::Severity> {
        Some(match self.severity {
            Severity::Error => miette::Severity::Error,
            Severity::Warning => miette::Severity::Warning,
        })
    }

    fn help(&self) -> Option<Box<dyn Display + '_>> {
        Some(Box::new(self.finding.help.as_ref()?))
    }

    fn source_code(&self) -> Option<&dyn SourceCode> {
        Some(self.quoted.as_deref()?)
    }

    fn labels(&self) -> Option<Box<dyn Iterator<Item = LabeledSpan> + '_>> {
        let Span { start, end } = self.finding.span;
        Some(Box::new(std::iter::once(LabeledSpan::new_primary_with_span(None, start..end))))
    }
}

/// The first of the worst findings, in one line that stands alone. Through miette it comes in full, then the others.
impl Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.worst() {
            Some(worst) => write!(f, "{}: {}", worst.location(), worst.finding.message),
            None => f.write_str("no findings"),
        }
    }
}

impl std::error::Error for Diagnostics {}

impl miette::Diagnostic for Diagnostics {
    fn code(&self) -> Option<Box<dyn Display + '_>> {
        self.worst()?.code()
    }

    fn severity(&self) -> Option<miette::Severity> {
        self.worst()?.severity()
    }

    fn help(&self) -> Option<Box<dyn Display + '_>> {
        self.worst()?.help()
    }

    fn source_code(&self) -> Option<&dyn SourceCode> {
        self.worst()?.source_code()
    }

    fn labels(&self) -> Option<Box<dyn Iterator<Item = LabeledSpan> + '_>> {
        self.worst()?.labels()
    }

    fn related(&self) -> Option<Box<dyn Iterator<Item = &dyn miette::Diagnostic> + '_>> {
        let worst = self.worst()?;
        let others = self.iter().filter(move |other| !std::ptr::eq(*other, worst));
        Some(Box::new(others.map(|other| other as &dyn miette::Diagnostic)))
    }
}
