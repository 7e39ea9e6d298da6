//! A KDL document as plain nodes with exact spans.

use std::iter::Peekable;
use std::vec;

use kdl::KdlValue;

use super::scan::{decode, scan};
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
    Some(nodes(&mut scan(text, findings)?.into_iter().peekable()))
}

/// The tokens are known to be in order. The `kdl` crate's own parser takes a microsecond a byte, and the built-in
/// layouts are read on every run, so it only decodes the values that need it.
type Tokens<'a> = Peekable<vec::IntoIter<Token<'a>>>;

/// Takes the nodes up to the `}` of their block, or to the end.
fn nodes(tokens: &mut Tokens) -> Vec<Node> {
    let mut nodes = Vec::new();
    let mut is_disabled = false;
    while let Some(token) = tokens.next_if(|token| token.kind != Kind::Close) {
        match token.kind {
            Kind::Newline => {}
            Kind::Slashdash => is_disabled = true,
            _ => nodes.extend(Some(node(token, tokens)).filter(|_| !std::mem::take(&mut is_disabled))),
        }
    }
    nodes
}

/// Takes the rest of the line that begins with `name`.
fn node(name: Token, tokens: &mut Tokens) -> Node {
    let mut node =
        Node { span: name.span, name: scalar(name), arguments: Vec::new(), properties: Vec::new(), children: None };
    let mut is_disabled = false;
    while let Some(token) = tokens.next_if(|token| !matches!(token.kind, Kind::Newline | Kind::Close)) {
        if token.kind == Kind::Slashdash {
            is_disabled = true;
            continue;
        }
        let children = (token.kind == Kind::Open).then(|| nodes(tokens));
        let is_property = children.is_none() && tokens.next_if(|next| next.kind == Kind::Equals).is_some();
        // The `}`, or the property's value.
        let last = if children.is_some() || is_property { tokens.next().unwrap_or(token) } else { token };
        node.span = node.span.through(last.span);
        match children {
            _ if std::mem::take(&mut is_disabled) => {}
            Some(children) => node.children = Some(children),
            None if is_property => node.properties.push((scalar(token), scalar(last))),
            None => node.arguments.push(scalar(token)),
        }
    }
    node
}

fn scalar(token: Token) -> Scalar {
    Scalar { value: (token.kind != Kind::Malformed).then(|| decode(&token)).flatten(), span: token.span }
}

#[cfg(test)]
mod tests {
    use kdl::KdlDocument;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    const PIECES: [&str; 24] = [
        " \"\"\"\n  \"a\" \n    b\n  \"\"\"",
        " \"\"\"\n  a\n\n  \\tb\n  \"\"\"",
        " a",
        " b",
        " \"c d\"",
        " k=",
        "=",
        " 7",
        " -0x1f",
        " #true",
        " #null",
        " #\"r\\\"#",
        " \"\\t\"",
        " \"\"",
        " {",
        "}",
        ";",
        "\n",
        "\n",
        " /-",
        " /* c */",
        " // c\n",
        " \\\n",
        " \"\"\"\n  x\n  \"\"\"",
    ];

    fn ours(nodes: &[Node]) -> String {
        let value = |scalar: &Scalar| scalar.value.clone().unwrap();
        let node = |node: &Node| {
            let arguments: Vec<_> = node.arguments.iter().map(value).collect();
            let properties: Vec<_> =
                node.properties.iter().map(|(key, it)| (key.as_str().unwrap(), value(it))).collect();
            format!("{:?};", (node.name.as_str().unwrap(), arguments, properties, node.children.as_deref().map(ours)))
        };
        nodes.iter().map(node).collect()
    }

    fn theirs(document: &KdlDocument) -> String {
        let node = |node: &kdl::KdlNode| {
            let arguments: Vec<_> = node.iter().filter(|it| it.name().is_none()).map(|it| it.value()).collect();
            let properties: Vec<_> = node.iter().filter_map(|it| Some((it.name()?.value(), it.value()))).collect();
            format!("{:?};", (node.name().value(), arguments, properties, node.children().map(theirs)))
        };
        document.nodes().iter().map(node).collect()
    }

    proptest! {
        #![proptest_config(Config { cases: 4000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn the_tree_is_the_one_that_the_kdl_crate_reads(pieces in prop::collection::vec(prop::sample::select(&PIECES[..]), 0..9)) {
            let mut findings = Vec::new();
            for text in [format!("n{}", pieces.concat()), format!("n {{{}\n}}", pieces.concat())] {
                if let (Some(nodes), [], Ok(document)) = (parse(&text, &mut findings), &findings[..], KdlDocument::parse_v2(&text)) {
                    prop_assert_eq!(ours(&nodes), theirs(&document), "{}", text);
                }
                findings.clear();
            }
        }
    }
}
