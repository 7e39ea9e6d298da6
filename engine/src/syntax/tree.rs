//! A KDL document as plain nodes with exact spans.

use kdl::{KdlDocument, KdlEntry, KdlNode, KdlValue};
use miette::SourceSpan;

use super::scan::scan;
use super::token::{Kind, Token, tokenize};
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
    let tokens = tokenize(text);
    let masked = scan(text, &tokens, findings)?;
    match KdlDocument::parse_v2(&masked) {
        Ok(document) => {
            let marks = tokens.into_iter().filter(|token| token.kind.is_value() || token.kind == Kind::Close).collect();
            Some(Lowering { masked: &masked, marks }.nodes(&document))
        }
        Err(error) => {
            let first = error.diagnostics.first();
            let at = text.floor_char_boundary(first.map_or(0, |first| first.span.offset()));
            let finding = Finding::new(Code::Syntax, Span::new(at, at), "this is not valid KDL 2");
            findings.push(finding.help(first.map_or_else(|| error.to_string(), ToString::to_string)));
            None
        }
    }
}

struct Lowering<'a> {
    masked: &'a str,
    /// The tokens that a node or an entry can end with.
    marks: Vec<Token<'a>>,
}

impl Lowering<'_> {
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

    fn scalar(&self, value: KdlValue, within: SourceSpan) -> Scalar {
        let Token { text, span, .. } = self.last_mark(within);
        Scalar { value: (self.masked[span.start..span.end] == *text).then_some(value), span }
    }

    /// The parser's spans take in keys and trailing space, but each has at least one mark.
    fn last_mark(&self, within: SourceSpan) -> Token<'_> {
        let after = self.marks.partition_point(|mark| mark.span.start < within.offset() + within.len());
        self.marks[after.saturating_sub(1)]
    }
}
