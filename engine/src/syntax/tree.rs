//! A KDL document as plain nodes with exact spans.

use kdl::{KdlDocument, KdlEntry, KdlNode, KdlValue};
use miette::SourceSpan;

use super::scan::{is_numeric, scan};
use super::token::{Kind, Token};
use super::{Code, Finding, Span};

const MAX_MIB: usize = 4;

#[derive(Debug)]
pub(super) struct Node {
    pub(super) name: Scalar,
    pub(super) arguments: Vec<Scalar>,
    pub(super) properties: Vec<(Scalar, Scalar)>,
    pub(super) children: Option<Vec<Node>>,
    pub(super) span: Span,
}

#[derive(Debug)]
pub(super) struct Scalar {
    /// `None` where it was malformed, which has been reported.
    pub(super) value: Option<KdlValue>,
    pub(super) span: Span,
}

impl Scalar {
    pub(super) fn as_str(&self) -> Option<&str> {
        self.value.as_ref()?.as_string()
    }
}

/// The nodes of `text`, unless its structure is in doubt.
pub(super) fn parse(text: &str, findings: &mut Vec<Finding>) -> Option<Vec<Node>> {
    if text.len() > MAX_MIB << 20 {
        let finding = Finding::new(Code::TooLarge, Span::default(), format!("the file is larger than {MAX_MIB} MiB"));
        findings.push(finding.help("check that it is the right file; a glob can stand for many values"));
        return None;
    }
    let skeleton = Skeleton::new(scan(text, findings)?);
    let document = KdlDocument::parse_v2(&skeleton.text).map_err(|error| {
        let first = error.diagnostics.first();
        let span = first.map_or_else(Span::default, |first| skeleton.last_mark(first.span).span);
        let finding = Finding::new(Code::Syntax, span, "this is not valid KDL 2");
        findings.push(finding.help(first.map_or_else(|| error.to_string(), ToString::to_string)));
    });
    Some(skeleton.nodes(&document.ok()?))
}

/// What the parser is given: no comments or spare space, and `_` for each text that needs no decoding. It takes about
/// a microsecond a byte, and the built-in layouts are read on every run.
struct Skeleton<'a> {
    text: String,
    /// The tokens that a node or an entry can end with, and where each is in `text`.
    marks: Vec<(usize, Token<'a>)>,
}

/// The text that `token` stands for, where that is written out as it is.
fn verbatim<'a>(token: &Token<'a>) -> Option<&'a str> {
    match token.kind {
        Kind::Word if !is_numeric(token.text) && !token.text.starts_with('#') => Some(token.text),
        Kind::Quoted => token.text.strip_prefix('"')?.strip_suffix('"').filter(|body| !body.contains(['"', '\\'])),
        _ => None,
    }
}

impl<'a> Skeleton<'a> {
    fn new(tokens: Vec<Token<'a>>) -> Self {
        let mut text = String::new();
        let mut marks = Vec::new();
        for token in tokens {
            if !matches!(token.kind, Kind::Newline | Kind::Equals) && !text.ends_with(['\n', '=']) {
                text.push(' ');
            }
            if matches!(token.kind, Kind::Word | Kind::Quoted | Kind::Malformed | Kind::Close) {
                marks.push((text.len(), token));
            }
            text += match token.kind {
                Kind::Newline => "\n",
                _ if token.kind == Kind::Malformed || verbatim(&token).is_some() => "_",
                _ => token.text,
            };
        }
        Self { text, marks }
    }

    fn nodes(&self, document: &KdlDocument) -> Vec<Node> {
        document.nodes().iter().map(|node| self.node(node)).collect()
    }

    fn node(&self, node: &KdlNode) -> Node {
        let name = self.scalar(node.name().value().into(), node.name().span());
        let value = |entry: &KdlEntry| self.scalar(entry.value().clone(), entry.span());
        let property =
            |entry: &KdlEntry| entry.name().map(|key| (self.scalar(key.value().into(), key.span()), value(entry)));
        Node {
            span: name.span.through(self.last_mark(node.span()).span),
            name,
            arguments: node.iter().filter(|entry| entry.name().is_none()).map(value).collect(),
            properties: node.iter().filter_map(property).collect(),
            children: node.children().map(|children| self.nodes(children)),
        }
    }

    fn scalar(&self, decoded: KdlValue, within: SourceSpan) -> Scalar {
        let token = self.last_mark(within);
        let value = (token.kind != Kind::Malformed).then(|| verbatim(&token).map_or(decoded, KdlValue::from));
        Scalar { value, span: token.span }
    }

    /// The parser's spans take in keys and trailing space, but each has at least one mark.
    fn last_mark(&self, within: SourceSpan) -> Token<'a> {
        let after = self.marks.partition_point(|(at, _)| *at < within.offset() + within.len());
        self.marks[after.saturating_sub(1)].1
    }
}
