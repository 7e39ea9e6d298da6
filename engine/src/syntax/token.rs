//! KDL cut into tokens, none lost. The `kdl` crate drops comments and cannot say what a stray word was meant to be.

use super::Span;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Space,
    Newline,
    /// A backslash that joins the next line to this one.
    Continuation,
    /// From `//` to the end of the line; also from `# `, which is a mistake.
    LineComment,
    BlockComment,
    Slashdash,
    Open,
    Close,
    Semicolon,
    Equals,
    /// A string in quotes of any sort.
    Quoted,
    /// Any other run of text. It takes in slashes, so that an unquoted path is one token.
    Word,
    /// A word or a string that has been found not to be KDL.
    Malformed,
    /// A string or a comment that never ends.
    Unclosed,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Token<'a> {
    pub(super) kind: Kind,
    pub(super) text: &'a str,
    pub(super) span: Span,
}

pub(super) fn tokenize(text: &str) -> Vec<Token<'_>> {
    let mut tokens = Vec::new();
    let mut rest = text.strip_prefix('\u{feff}').unwrap_or(text);
    while let Some(first) = rest.chars().next() {
        let (mut kind, mut length) = next_token(rest, first);
        if is_path(kind, &rest[..length]) && may_take_value(&tokens) {
            (kind, length) = (Kind::Word, word_length(rest));
        }
        let start = text.len() - rest.len();
        tokens.push(Token { kind, text: &rest[..length], span: Span::new(start, start + length) });
        rest = &rest[length..];
    }
    tokens
}

fn next_token(rest: &str, first: char) -> (Kind, usize) {
    let until = |stop: fn(char) -> bool| rest.find(stop).unwrap_or(rest.len());
    match first {
        '{' => (Kind::Open, 1),
        '}' => (Kind::Close, 1),
        ';' => (Kind::Semicolon, 1),
        '=' => (Kind::Equals, 1),
        _ if rest.starts_with("\r\n") => (Kind::Newline, 2),
        _ if is_newline(first) => (Kind::Newline, first.len_utf8()),
        _ if is_space(first) => (Kind::Space, until(|character| !is_space(character))),
        _ if rest.starts_with("//") || rest.starts_with("# ") => (Kind::LineComment, until(is_newline)),
        _ if rest.starts_with("/*") => block_comment(rest),
        _ if rest.starts_with("/-") => (Kind::Slashdash, 2),
        _ if is_continuation(rest) => (Kind::Continuation, 1),
        _ if rest.trim_start_matches('#').starts_with('"') => string(rest),
        _ => (Kind::Word, word_length(rest)),
    }
}

/// Whether a comment was meant as a path, as are `//srv/work` and the start of `/**/keep`.
fn is_path(kind: Kind, text: &str) -> bool {
    match kind {
        Kind::BlockComment => text.starts_with("/**/") || (text.starts_with("/*/") && !text.contains(is_space)),
        Kind::LineComment => {
            let mut words = text.strip_prefix("//").unwrap_or_default().split(is_space);
            let first = words.next().unwrap_or_default();
            let has_folders = first.find('/').is_some_and(|slash| slash > 0 && !first[..slash].ends_with(':'));
            let is_prose =
                words.find(|word| !word.is_empty()).is_some_and(|next| !next.starts_with(['"', '/', '}', '\\']));
            has_folders && !is_prose
        }
        _ => false,
    }
}

/// Whether `tokens` end within a line, after its name or a value.
fn may_take_value(tokens: &[Token<'_>]) -> bool {
    let mut kinds = tokens.iter().rev().map(|token| token.kind).filter(|kind| *kind != Kind::Space);
    matches!(
        (kinds.next(), kinds.next()),
        (Some(Kind::Word | Kind::Quoted), _) | (Some(Kind::Newline), Some(Kind::Continuation))
    )
}

fn is_newline(character: char) -> bool {
    matches!(character, '\n'..='\r' | '\u{85}' | '\u{2028}' | '\u{2029}')
}

fn is_space(character: char) -> bool {
    character.is_whitespace() && !is_newline(character)
}

fn starts_comment(text: &str) -> bool {
    text.starts_with("//") || text.starts_with("/*")
}

fn is_continuation(text: &str) -> bool {
    let after = text.strip_prefix('\\').map(|after| after.trim_start_matches(is_space));
    after.is_some_and(|after| after.starts_with(is_newline) || starts_comment(after))
}

fn word_length(rest: &str) -> usize {
    // No path begins like a keyword or is a number, so a comment may touch those.
    let plain = if rest.starts_with('#') {
        rest.find(|character: char| !character.is_alphabetic() && character != '#')
    } else {
        rest.find(|character: char| !character.is_ascii_digit())
    };
    let ends_at = |&(at, character): &(usize, char)| {
        character.is_whitespace()
            || "{};=\"".contains(character)
            || is_continuation(&rest[at..])
            || (plain == Some(at) && starts_comment(&rest[at..]))
    };
    rest.char_indices().skip(1).find(ends_at).map_or(rest.len(), |(at, _)| at)
}

fn block_comment(rest: &str) -> (Kind, usize) {
    let (mut at, mut depth) = (2, 1);
    while depth > 0 {
        match rest.as_bytes()[at..] {
            [] => return (Kind::Unclosed, rest.len()),
            [b'/', b'*', ..] => (at, depth) = (at + 2, depth + 1),
            [b'*', b'/', ..] => (at, depth) = (at + 2, depth - 1),
            _ => at += 1,
        }
    }
    (Kind::BlockComment, at)
}

fn string(rest: &str) -> (Kind, usize) {
    let hashes = &rest[..rest.len() - rest.trim_start_matches('#').len()];
    let multiline = rest[hashes.len()..].starts_with("\"\"\"");
    let quotes = if multiline { "\"\"\"" } else { "\"" };
    let mut tail = &rest[hashes.len() + quotes.len()..];
    loop {
        if let Some(after) = tail.strip_prefix(quotes).and_then(|after| after.strip_prefix(hashes)) {
            return (Kind::Quoted, rest.len() - after.len());
        }
        let mut characters = tail.chars();
        match characters.next() {
            Some('\\') if hashes.is_empty() => {
                if characters.next().is_some_and(char::is_whitespace) {
                    characters = characters.as_str().trim_start().chars();
                }
            }
            Some(character) if multiline || !is_newline(character) => {}
            _ => return (Kind::Unclosed, rest.len() - tail.len()),
        }
        tail = characters.as_str();
    }
}
