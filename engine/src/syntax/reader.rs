//! Reading typed values out of KDL. Whatever the caller does not ask for is reported, and reading never stops early.

use std::cell::{Cell, RefCell};
use std::fmt::Display;

use jiff::SignedDuration;
use kdl::KdlValue;

use super::tree::{self, Node, Scalar};
use super::{Code, Diagnostics, Finding, Severity, Source, Span, parse_duration, quote};

/// One file, and the findings in it so far.
pub(crate) struct Reader<'a> {
    source: &'a Source,
    nodes: Option<Vec<Node>>,
    findings: RefCell<Vec<Finding>>,
    /// How often reading has met an error.
    flaws: Cell<usize>,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(source: &'a Source) -> Self {
        let mut findings = Vec::new();
        let nodes = tree::parse(source.text(), &mut findings);
        Self { source, flaws: Cell::new(0), nodes, findings: findings.into() }
    }

    pub(crate) fn source(&self) -> &Source {
        self.source
    }

    /// Visits the top-level lines, which must have one of `names`. Tells whether all of them did.
    pub(crate) fn lines(&self, names: &[&str], visit: impl FnMut(&mut Line<'_>)) -> bool {
        self.nodes.as_ref().is_some_and(|nodes| self.visit(nodes, "at the top level", names, visit))
    }

    /// Visits the top-level lines called `name`, ahead of the others.
    pub(crate) fn lines_named(&self, name: &str, visit: impl FnMut(&mut Line<'_>)) {
        self.visit(self.nodes.iter().flatten().filter(|node| node.name.as_str() == Some(name)), "", &[name], visit);
    }

    /// Reads a text of exactly one `name` block.
    pub(crate) fn only<T>(
        source: &'a Source,
        name: &str,
        read: impl Fn(&mut Line<'_>) -> Option<T>,
    ) -> Result<T, Diagnostics> {
        let reader = Self::new(source);
        let mut found = None;
        if reader.lines(&[name], |line| found = Some(read(line.once()))) && found.is_none() {
            reader.report(Finding::new(Code::Missing, Span::default(), format!("there is no `{name}` block")));
        }
        let diagnostics = reader.finish();
        found.flatten().filter(|_| !diagnostics.has_errors()).ok_or(diagnostics)
    }

    pub(crate) fn report(&self, finding: Finding) {
        if finding.code.severity() == Severity::Error {
            self.flaws.update(|flaws| flaws + 1);
        }
        self.findings.borrow_mut().push(finding);
    }

    /// What `read` gives, if it met no error: a part that was misread must not be judged as a whole.
    pub(crate) fn flawless<T>(&self, read: impl FnOnce() -> T) -> Option<T> {
        let before = self.flaws.get();
        Some(read()).filter(|_| self.flaws.get() == before)
    }

    pub(crate) fn finish(self) -> Diagnostics {
        Diagnostics::new(self.source, self.findings.into_inner())
    }

    fn visit<'n>(
        &self,
        nodes: impl IntoIterator<Item = &'n Node>,
        place: &str,
        names: &[&str],
        mut visit: impl FnMut(&mut Line<'_>),
    ) -> bool {
        let (mut all_known, mut seen) = (true, Vec::new());
        for node in nodes {
            let name = Entry { reader: self, scalar: &node.name }.text();
            let Some(name) = name.filter(|name| names.contains(name)) else {
                if let Some(name) = name {
                    let message = format!("there is no `{name}` {place}");
                    let finding = Finding::new(Code::UnknownName, node.name.span, message);
                    self.report(finding.suggest(name, names, str::to_owned));
                }
                all_known = false;
                continue;
            };
            let repeated = seen.contains(&name);
            seen.extend((!repeated).then_some(name));
            let (asked, lacks) = Default::default();
            let mut line = Line { reader: self, node, name, repeated, taken: 0, asked, lacks, has_block: false };
            visit(&mut line);
            line.finish();
        }
        all_known
    }
}

/// One node, while it is being read.
pub(crate) struct Line<'a> {
    pub(crate) reader: &'a Reader<'a>,
    pub(crate) name: &'a str,
    node: &'a Node,
    repeated: bool,
    /// How many arguments have been read.
    taken: usize,
    /// The properties that this line may have.
    asked: Vec<&'static str>,
    lacks: Option<Finding>,
    has_block: bool,
}

impl<'a> Line<'a> {
    /// The node without its block.
    pub(crate) fn head(&self) -> Span {
        let values = self.node.arguments.iter().chain(self.node.properties.iter().map(|(_, value)| value));
        self.node.name.span.through(values.map(|value| value.span).max().unwrap_or(self.node.name.span))
    }

    /// The node as it was written.
    pub(crate) fn written(&self) -> &'a str {
        self.reader.source.slice(self.node.span)
    }

    /// Reports a finding on the node's head.
    pub(crate) fn report(&self, code: Code, message: impl Display, help: impl Display) {
        self.reader.report(Finding::new(code, self.head(), message).help(help));
    }

    /// Reports that the line lacks `what`, unless a misspelt property or a stray value may be it.
    pub(crate) fn lacks(&mut self, what: &str, example: impl Display) {
        let finding = Finding::new(Code::Missing, self.head(), format!("`{}` needs {what}", self.name));
        self.lacks.get_or_insert(finding.help(format!("for example: {example}")));
        self.reader.flaws.update(|flaws| flaws + 1);
    }

    /// Refuses a second line of this name in one block.
    pub(crate) fn once(&mut self) -> &mut Self {
        if self.repeated {
            self.report(Code::Repeated, format!("there is already a `{}` here", self.name), "merge the two");
        }
        self
    }

    pub(crate) fn optional_argument(&mut self) -> Option<Entry<'a>> {
        let scalar = self.node.arguments.get(self.taken)?;
        self.taken += 1;
        Some(Entry { reader: self.reader, scalar })
    }

    /// The next argument. `usage` is an example of the whole line.
    pub(crate) fn argument(&mut self, what: &str, usage: &str) -> Option<Entry<'a>> {
        let argument = self.optional_argument();
        if argument.is_none() {
            self.lacks(what, usage);
        }
        argument
    }

    /// All remaining arguments, of which there must be one.
    pub(crate) fn arguments(&mut self, what: &str, usage: &str) -> Vec<Entry<'a>> {
        std::iter::successors(self.argument(what, usage), |_| self.optional_argument()).collect()
    }

    pub(crate) fn property(&mut self, key: &'static str) -> Option<Entry<'a>> {
        self.asked.push(key);
        let mut given = self.node.properties.iter().filter(|(name, _)| name.as_str() == Some(key));
        let (_, scalar) = given.next()?;
        for (name, value) in given {
            let finding =
                Finding::new(Code::Repeated, name.span.through(value.span), format!("`{key}` is given twice"));
            self.reader.report(finding.help("remove one of them"));
        }
        Some(Entry { reader: self.reader, scalar })
    }

    /// A property of text, which may be absent.
    pub(crate) fn text(&mut self, key: &'static str) -> Option<String> {
        self.property(key)?.string()
    }

    /// A property that is `#false` by default.
    pub(crate) fn flag(&mut self, key: &'static str) -> bool {
        self.property(key).and_then(Entry::flag).unwrap_or(false)
    }

    /// Whether the node has no line below it.
    pub(crate) fn is_leaf(&self) -> bool {
        self.node.children.as_ref().is_none_or(Vec::is_empty)
    }

    /// Visits the lines of the block, which must have one of `names`.
    pub(crate) fn lines(&mut self, names: &[&str], visit: impl FnMut(&mut Line<'_>)) {
        self.lines_but(names, &[], "", visit);
    }

    /// Like [`Self::lines`], but a line named in `strays` is told to move into a block called `home`.
    pub(crate) fn lines_but(&mut self, names: &[&str], strays: &[&str], home: &str, visit: impl FnMut(&mut Line<'_>)) {
        self.has_block = true;
        let is_stray = |node: &&Node| node.name.as_str().is_some_and(|name| strays.contains(&name));
        let (misplaced, children): (Vec<_>, Vec<_>) = self.node.children.iter().flatten().partition(is_stray);
        for node in misplaced {
            let finding = Finding::new(Code::Unexpected, node.span, format!("this line belongs in a `{home}` block"));
            self.reader.report(finding.fix(format!("{home} {{ {} }}", self.reader.source.slice(node.span))));
        }
        self.reader.visit(children, &format!("in `{}`", self.name), names, visit);
    }

    /// Gives up on a line that has been reported, so that its values cause no more findings.
    pub(crate) fn abandon(&mut self) {
        self.taken = usize::MAX;
    }

    fn finish(mut self) {
        let Some(extra) = self.node.arguments.get(self.taken..) else { return };
        let mut strays = Vec::new();
        if let [first, .., last] | [first @ last] = extra {
            let finding = Finding::new(
                Code::Unexpected,
                first.span.through(last.span),
                format!("`{}` does not take this value", self.name),
            );
            strays.push(match self.asked.as_slice() {
                [] => finding.help("remove it; two lines on one need a `;` between them"),
                keys => finding.help(format!("a property is written `key=value`; this line takes {}", keys.join(", "))),
            });
        }
        for (scalar, _) in &self.node.properties {
            if let Some(key) = (Entry { reader: self.reader, scalar }).text().filter(|key| !self.asked.contains(key)) {
                let finding = Finding::new(Code::UnknownName, scalar.span, format!("`{}` has no `{key}=`", self.name));
                strays.push(finding.suggest(key, &self.asked, str::to_owned));
            }
        }
        if !self.has_block && self.node.children.is_some() {
            self.report(Code::Unexpected, format!("`{}` takes no block", self.name), "remove the `{ … }`");
        }
        strays.extend(self.lacks.take().filter(|_| strays.is_empty()));
        for finding in strays {
            self.reader.report(finding);
        }
    }
}

/// An argument, or a property's value. Each way to read it reports what is wrong, and then gives `None`.
#[derive(Clone, Copy)]
pub(crate) struct Entry<'a> {
    reader: &'a Reader<'a>,
    scalar: &'a Scalar,
}

impl<'a> Entry<'a> {
    pub(crate) fn span(self) -> Span {
        self.scalar.span
    }

    /// The value as it was written, with its quotes.
    pub(crate) fn written(self) -> &'a str {
        self.reader.source.slice(self.span())
    }

    /// Whether it is this word, in any case.
    pub(crate) fn is(self, text: &str) -> bool {
        self.scalar.as_str().is_some_and(|own| own.eq_ignore_ascii_case(text))
    }

    /// Reports a finding on this value, after `advise` has added the help.
    pub(crate) fn refuse<T>(self, code: Code, why: impl Display, advise: impl FnOnce(Finding) -> Finding) -> Option<T> {
        self.reader.report(advise(Finding::new(code, self.span(), why)));
        None
    }

    fn value(self) -> Option<&'a KdlValue> {
        if self.scalar.value.is_none() {
            self.reader.flaws.update(|flaws| flaws + 1);
        }
        self.scalar.value.as_ref()
    }

    fn expected<T>(self, what: &str, advise: impl FnOnce(Finding) -> Finding) -> Option<T> {
        self.refuse(Code::InvalidValue, format!("expected {what}, found `{}`", self.written()), advise)
    }

    /// Text that is not empty.
    pub(crate) fn text(self) -> Option<&'a str> {
        match self.value()?.as_string() {
            Some("") => self.expected("some text", |finding| finding.help("fill it in, or leave it out")),
            Some(text) => Some(text),
            None => self.expected("text", |finding| finding.fix(quote(self.written()))),
        }
    }

    pub(crate) fn string(self) -> Option<String> {
        self.text().map(str::to_owned)
    }

    pub(crate) fn flag(self) -> Option<bool> {
        self.value()?.as_bool().or_else(|| {
            self.expected("`#true` or `#false`", |finding| match &*self.written().trim_matches('"').to_lowercase() {
                "false" | "no" | "off" | "0" => finding.fix("#false"),
                _ => finding.fix("#true"),
            })
        })
    }

    /// A whole number of at least `least`.
    pub(crate) fn count(self, least: usize) -> Option<usize> {
        let count = self.value()?.as_integer().and_then(|count| usize::try_from(count).ok());
        count.filter(|count| *count >= least).or_else(|| {
            self.expected("a whole number", |finding| finding.help(format!("write {least} or more, without quotes")))
        })
    }

    /// A number from 0 to `most`.
    pub(crate) fn number(self, most: f64) -> Option<f64> {
        let value = self.value()?;
        let number = value.as_float().or(value.as_integer().map(|whole| whole as f64));
        number.filter(|number| (0.0..=most).contains(number)).or_else(|| {
            self.expected("a number", |finding| finding.help(format!("write one from 0 to {most}, without quotes")))
        })
    }

    /// What `parse` makes of the text. Its error is `what is wrong: what to do`.
    pub(crate) fn parse<T>(self, code: Code, parse: impl FnOnce(&str) -> Result<T, String>) -> Option<T> {
        let error = match parse(self.value()?.as_string().unwrap_or(self.written())) {
            Ok(value) => return Some(value),
            Err(error) => error,
        };
        let (message, help) = error.rsplit_once(": ").unwrap_or((&error, "see docs/policy.md"));
        self.refuse(code, message, |finding| finding.help(help))
    }

    pub(crate) fn duration(self) -> Option<SignedDuration> {
        self.parse(Code::InvalidDuration, parse_duration)
    }

    /// The choice that the text names. `what` is a noun for the choices.
    pub(crate) fn one_of<T: Copy>(self, what: &str, choices: &[(&str, T)]) -> Option<T> {
        let text = self.text()?;
        choices.iter().find(|(name, _)| *name == text).map(|(_, choice)| *choice).or_else(|| {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            self.refuse(Code::UnknownName, format!("`{text}` is not {what}"), |finding| {
                finding.suggest(text, &names, quote)
            })
        })
    }

    /// Where `part` of this string's value was written. `part` counts bytes of the value.
    pub(crate) fn locate(self, part: Span) -> Span {
        let value = self.scalar.as_str().unwrap_or_default();
        let written = self.written();
        // Escapes and indentation only add to what is written, so the value's visible characters appear in order.
        let body = written.trim_start_matches('#').strip_prefix("\"\"\"");
        let mut rest = body.or(written.split_once('"').map(|(_, body)| body)).unwrap_or(written);
        let mut found: Option<Span> = None;
        for (at, character) in
            value.char_indices().filter(|(at, character)| *at < part.end && !character.is_whitespace())
        {
            let Some(skipped) = rest.find(character) else { return self.span() };
            let start = self.span().end - rest.len() + skipped;
            let here = Span::new(start, start + character.len_utf8());
            rest = &rest[skipped + character.len_utf8()..];
            if at >= part.start {
                found = Some(found.unwrap_or(here).through(here));
            }
        }
        found.unwrap_or(self.span())
    }
}
