//! The SQL of a layout, split into tokens as SQLite would, to show that it stays in the place that it is given.
//!
//! retain puts each piece between `(` and a newline with `)`. There SQLite's grammar allows only an expression or a
//! `SELECT`, so a piece that cannot close that parenthesis, or swallow it, can neither write nor alter the statement.

/// Words that only a statement which writes can have. All but the last are reserved, so none is a bare name.
const WRITING_WORDS: [&str; 8] = ["insert", "update", "delete", "into", "create", "drop", "alter", "pragma_optimize"];

/// Anything in SQL but white space and comments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Token<'a> {
    /// A keyword, a number or a bare name.
    Word(&'a str),
    /// A text or a name, without its quotes.
    Quoted(&'a str),
    /// A parameter, with its sign.
    Parameter(&'a str),
    Symbol(char),
    /// A quote or a comment that never ends, by how it begins.
    Unclosed(&'a str),
}

impl<'a> Token<'a> {
    pub(crate) fn is_word(self, word: &str) -> bool {
        matches!(self, Self::Word(own) if own.eq_ignore_ascii_case(word))
    }

    /// The name that it can stand for.
    pub(crate) fn name(self) -> Option<&'a str> {
        match self {
            Self::Word(name) | Self::Quoted(name) => Some(name),
            _ => None,
        }
    }
}

/// Each token, with the offset at which it ends.
pub(crate) fn scan(sql: &str) -> impl Iterator<Item = (Token<'_>, usize)> {
    let is_word = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '$') || !c.is_ascii();
    let mut at = 0;
    std::iter::from_fn(move || {
        loop {
            let rest = &sql[at..];
            let first = rest.chars().next()?;
            let enclosed = |open: usize, close: &str, is_comment: bool| match rest[open..].find(close) {
                Some(end) => ((!is_comment).then(|| Token::Quoted(&rest[open..open + end])), open + end + close.len()),
                None => (Some(Token::Unclosed(&rest[..open])), rest.len()),
            };
            let (token, length) = match first {
                '-' if rest.starts_with("--") => (None, rest.find('\n').unwrap_or(rest.len())),
                '/' if rest.starts_with("/*") => enclosed(2, "*/", true),
                // A doubled quote reads as two quoted tokens, which end where the one does.
                '\'' | '"' | '`' => enclosed(1, &rest[..1], false),
                '[' => enclosed(1, "]", false),
                // PostgreSQL's casts and its operators on JSON, which are no parameters to SQLite either.
                ':' if rest.starts_with("::") => (Some(Token::Symbol(first)), 2),
                '@' | '#' if rest[1..].starts_with(['>', '-', ' ']) => (Some(Token::Symbol(first)), 1),
                '?' if ["? '", "?|", "?&"].iter().any(|it| rest.starts_with(it)) => (Some(Token::Symbol(first)), 1),
                // To SQLite, a parameter's name can go on through `::` and `(`.
                ':' | '@' | '$' | '#' | '?' => {
                    let end =
                        rest[1..].find(|c| !is_word(c) && !matches!(c, ':' | '(')).map_or(rest.len(), |end| end + 1);
                    (Some(Token::Parameter(&rest[..end])), end)
                }
                _ if is_word(first) => {
                    let end = rest.find(|c| !is_word(c)).unwrap_or(rest.len());
                    (Some(Token::Word(&rest[..end])), end)
                }
                _ => ((!first.is_ascii_whitespace()).then_some(Token::Symbol(first)), 1),
            };
            at += length;
            if let Some(token) = token {
                return Some((token, at));
            }
        }
    })
}

pub(crate) fn tokens(sql: &str) -> impl Iterator<Item = Token<'_>> {
    scan(sql).map(|(token, _)| token)
}

/// An expression or a `SELECT` of one value, without any final `;`. The error is `what is wrong: what to do`.
pub(super) fn expression(sql: &str) -> Result<String, String> {
    let (ends, body): (Vec<_>, Vec<_>) = scan(sql).partition(|(token, _)| *token == Token::Symbol(';'));
    let Some(&(_, last)) = body.last() else { return Err("this SQL is empty: fill it in".to_owned()) };
    if sql.contains('\0') {
        return Err("this SQL has a NUL character: write it as `char(0)`".to_owned());
    }
    let mut depth = 0_usize;
    for (token, _) in body {
        match token {
            Token::Symbol('(') => depth += 1,
            Token::Symbol(')') => {
                depth =
                    depth.checked_sub(1).ok_or("this SQL has a `)` that closes nothing: remove it, or add its `(`")?;
            }
            Token::Unclosed(start) => return Err(format!("the {start} in this SQL is never closed: close it")),
            Token::Parameter(name) if name != ":now" => {
                return Err(format!("this SQL has the parameter `{name}`: only `:now` has a value"));
            }
            Token::Word(word) if WRITING_WORDS.iter().any(|writing| token.is_word(writing)) => {
                return Err(format!("a layout's SQL may only read, and `{word}` writes: use a `SELECT`"));
            }
            _ => {}
        }
    }
    match ends.first() {
        _ if depth > 0 => Err("a `(` in this SQL is never closed: add its `)`".to_owned()),
        Some((_, end)) if *end < last => Err("this SQL has several statements: keep one, without `;`".to_owned()),
        Some((_, end)) => Ok(sql[..end - 1].to_owned()),
        None => Ok(sql.to_owned()),
    }
}

/// A whole query. The error is that of [`expression`].
pub(super) fn query(sql: &str) -> Result<String, String> {
    let sql = expression(sql)?;
    if tokens(&sql).next().is_some_and(|first| ["select", "with", "values"].iter().any(|word| first.is_word(word))) {
        return Ok(sql);
    }
    Err("this is not a query: begin it with `SELECT` or `WITH`; read a pragma with `SELECT … FROM pragma_NAME`".into())
}
