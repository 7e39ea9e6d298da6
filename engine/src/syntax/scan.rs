//! Checks that a text is KDL, token by token.
//!
//! The `kdl` crate's parser recurses on nesting, on comments and on each error, and words its errors for those who know
//! the grammar. So mistakes are found here, and that crate is given only single values.

use kdl::{KdlEntry, KdlValue};

use super::token::{Kind, Token, tokenize};
use super::{Code, Finding, Span, quote};

const MAX_DEPTH: usize = 8;

/// Reports each mistake. Unless one leaves the structure in doubt, gives the tokens that mean something: a line ends
/// with one `Newline`, and a bad value is `Malformed`.
pub(super) fn scan<'a>(text: &'a str, findings: &mut Vec<Finding>) -> Option<Vec<Token<'a>>> {
    let scanned = forbidden_character(text).map_or_else(|| meaningful_tokens(text, findings), Err);
    scanned.map_err(|fatal| findings.push(fatal)).ok()
}

fn meaningful_tokens<'a>(text: &'a str, findings: &mut Vec<Finding>) -> Result<Vec<Token<'a>>, Finding> {
    let mut grammar = Grammar::default();
    let mut kept = Vec::new();
    for token in tokenize(text) {
        if grammar.slashdash.is_some() && grammar.blocks.is_empty() && token.text == "hold" {
            let finding = Finding::new(Code::DisabledHold, token.span, "this hold is commented out and holds nothing");
            findings.push(finding.help("remove the `/-`; to end a hold, give it an `until`"));
        }
        let mistake = match token.kind {
            Kind::Word => check_word(&token),
            Kind::Quoted => check_string(&token),
            Kind::LineComment if token.text.starts_with('#') => {
                let hash = Span::new(token.span.start, token.span.start + 1);
                Some(Finding::new(Code::Syntax, hash, "a comment begins with `//`").fix("//"))
            }
            _ => None,
        };
        let is_sound = mistake.is_none();
        let was_in_line = grammar.place != Place::LineStart;
        findings.extend(mistake);
        grammar.accept(&token)?;
        let kind = match token.kind {
            Kind::Newline | Kind::Semicolon if was_in_line && grammar.place == Place::LineStart => Kind::Newline,
            Kind::Word | Kind::Quoted if !is_sound => Kind::Malformed,
            Kind::Word | Kind::Quoted | Kind::Slashdash | Kind::Open | Kind::Close | Kind::Equals => token.kind,
            _ => continue,
        };
        kept.push(Token { kind, ..token });
    }
    grammar.finish().map(|()| kept)
}

fn forbidden_character(text: &str) -> Option<Finding> {
    let (at, character) = text.char_indices().find(|&(at, character)| {
        matches!(character, '\0'..='\x08' | '\x0e'..='\x1f' | '\x7f')
            || matches!(character, '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
            || (character == '\u{feff}' && at > 0)
    })?;
    let span = Span::new(at, at + character.len_utf8());
    let number = u32::from(character);
    let finding = Finding::new(Code::Syntax, span, format!("the invisible character U+{number:04X} is not allowed"));
    Some(finding.help(format!("remove it, or write `\\u{{{number:x}}}` in a string; the file must be UTF-8")))
}

/// The value of a word or a string; `None` if it is not one.
pub(super) fn decode(&Token { kind, text, .. }: &Token<'_>) -> Option<KdlValue> {
    let quoted = || text.strip_prefix('"')?.strip_suffix('"').filter(|body| !body.contains(['"', '\\']));
    match text {
        "#true" | "#false" => Some((text == "#true").into()),
        _ if kind == Kind::Word && !is_numeric(text) && !text.starts_with('#') => Some(text.into()),
        _ if let Some(body) = quoted() => Some(body.into()),
        _ if let Some(lines) = plain_lines(text) => Some(lines.into()),
        _ => KdlEntry::parse(text).ok().map(|entry| entry.value().clone()),
    }
}

/// The value of a multi-line string that only has to lose its indent, as does the SQL of the built-in layouts.
fn plain_lines(text: &str) -> Option<String> {
    let (body, indent) = text.strip_prefix("\"\"\"\n")?.strip_suffix("\"\"\"")?.rsplit_once('\n')?;
    let is_plain = |line: &&str| {
        !line.trim().is_empty() && line.bytes().all(|byte| (b' '..=b'~').contains(&byte) && byte != b'\\')
    };
    let lines: Option<Vec<_>> = body.split('\n').map(|line| line.strip_prefix(indent).filter(is_plain)).collect();
    lines.filter(|_| indent.bytes().all(|byte| byte == b' ')).map(|lines| lines.join("\n"))
}

fn is_numeric(word: &str) -> bool {
    let unsigned = word.strip_prefix(['+', '-']).unwrap_or(word);
    unsigned.strip_prefix('.').unwrap_or(unsigned).starts_with(|first: char| first.is_ascii_digit())
}

fn check_word(&Token { text, span, .. }: &Token<'_>) -> Option<Finding> {
    const OTHER_QUOTES: [char; 7] = ['\'', '`', '‘', '’', '“', '”', '„'];
    let unquoted = |code, why: &str| Finding::new(code, span, format!("`{text}` {why}"));
    match text {
        "#true" | "#false" | "#null" | "#inf" | "#-inf" | "#nan" => None,
        "true" | "false" => Some(unquoted(Code::UnquotedValue, "needs a `#` in KDL 2").fix(format!("#{text}"))),
        _ if text.starts_with(OTHER_QUOTES) || text.ends_with(OTHER_QUOTES) => {
            let finding = unquoted(Code::UnquotedValue, "needs straight double quotes");
            let whole = text.starts_with(OTHER_QUOTES) && text.ends_with(OTHER_QUOTES);
            Some(if whole { finding.fix(quote(text.trim_matches(OTHER_QUOTES))) } else { finding.help("use `\"`") })
        }
        _ if text.contains('/') => {
            Some(unquoted(Code::UnquotedPath, "needs quotes: outside them, `/` begins a comment").fix(quote(text)))
        }
        _ if matches!(text, "null" | "inf" | "-inf" | "nan")
            || text.contains(['\\', '(', ')', '[', ']', '#'])
            || (is_numeric(text) && KdlEntry::parse(text).is_err()) =>
        {
            Some(unquoted(Code::UnquotedValue, "needs quotes").fix(quote(text)))
        }
        _ => None,
    }
}

fn check_string(token @ &Token { text, span, .. }: &Token<'_>) -> Option<Finding> {
    let multiline = text.trim_start_matches('#').starts_with("\"\"\"");
    if decode(token).is_some() {
        return None;
    }
    Some(if multiline {
        Finding::new(Code::Syntax, span, "this multi-line string cannot be read").help(
        "begin its text on a new line, indent every line at least as far as the closing `\"\"\"`, and double each `\\`",
    )
    } else {
        Finding::new(Code::Syntax, span, "a `\\` in this string escapes nothing").fix(format!("#{text}#"))
    })
}

/// Where in a line the last token left off.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Place {
    #[default]
    LineStart,
    /// After an argument that an `=` would turn into a property's name.
    AfterKey,
    AfterEquals(Span),
    AfterValue,
    AfterBlock {
        may_have_another: bool,
    },
}

#[derive(Default)]
struct Grammar {
    place: Place,
    /// Each open brace, and whether its line may still take a block that counts.
    blocks: Vec<(Span, bool)>,
    slashdash: Option<Span>,
    continued: bool,
    /// Where the last value ended.
    value_end: Option<usize>,
}

fn mistake(span: Span, message: &str, help: &str) -> Result<(), Finding> {
    Err(Finding::new(Code::Syntax, span, message).help(help))
}

impl Grammar {
    fn accept(&mut self, token: &Token<'_>) -> Result<(), Finding> {
        let span = token.span;
        match token.kind {
            Kind::Space | Kind::LineComment | Kind::BlockComment => {}
            Kind::Continuation => self.continued = true,
            Kind::Newline if self.continued || self.slashdash.is_some() => self.continued = false,
            _ if self.continued => return mistake(span, "text follows a `\\`", "move it to the next line"),
            Kind::Newline | Kind::Semicolon => {
                self.expect_nothing()?;
                self.place = Place::LineStart;
            }
            Kind::Unclosed if token.text.starts_with('/') => {
                let opening = Span::new(span.start, span.start + 2);
                return mistake(opening, "this comment never ends", "close it with `*/`; a glob needs quotes");
            }
            Kind::Unclosed => {
                let help = "close it with `\"`; text of several lines goes between `\"\"\"`";
                return mistake(Span::new(span.start, span.start + 1), "this string never ends", help);
            }
            Kind::Slashdash => {
                self.expect_nothing()?;
                self.slashdash = Some(span);
            }
            Kind::Equals if self.place == Place::AfterKey && self.slashdash.is_none() => {
                self.place = Place::AfterEquals(span);
            }
            Kind::Equals => {
                let help = "a line is a name, then values and `key=value` pairs, as in `delete after=\"90d\"`";
                return mistake(span, "an `=` cannot stand here", help);
            }
            Kind::Open => self.open(span)?,
            Kind::Close => {
                self.expect_nothing()?;
                let Some((_, may_have_another)) = self.blocks.pop() else {
                    return mistake(span, "this `}` closes nothing", "remove it, or add the `{` that is missing");
                };
                self.place = Place::AfterBlock { may_have_another };
            }
            Kind::Quoted | Kind::Word | Kind::Malformed => self.value(token)?,
        }
        Ok(())
    }

    fn open(&mut self, span: Span) -> Result<(), Finding> {
        let disabled = self.slashdash.take().is_some();
        let may_have_another = match self.place {
            Place::AfterKey | Place::AfterValue => disabled,
            Place::AfterBlock { may_have_another } if may_have_another || disabled => may_have_another && disabled,
            _ => return mistake(span, "this block belongs to no line", "put the `{` at the end of the line it is for"),
        };
        if self.blocks.len() == MAX_DEPTH {
            let message = format!("blocks are nested more than {MAX_DEPTH} deep");
            return Err(Finding::new(Code::TooLarge, span, message).help("check for a missing `}` above"));
        }
        self.blocks.push((span, may_have_another));
        self.place = Place::LineStart;
        Ok(())
    }

    fn value(&mut self, token: &Token<'_>) -> Result<(), Finding> {
        if self.value_end.replace(token.span.end) == Some(token.span.start) {
            let help = "put a space between them; a string with `\"` inside is written `#\"…\"#`";
            return mistake(token.span, "this touches the value before it", help);
        }
        self.slashdash = None;
        let is_text = token.kind == Kind::Quoted || !(is_numeric(token.text) || token.text.starts_with('#'));
        self.place = match self.place {
            Place::AfterBlock { .. } => {
                return mistake(token.span, "text follows a `}`", "begin a new line, or put a `;` after the `}`");
            }
            Place::LineStart if !is_text => {
                let help = "to carry on the line before, end it with `\\`; a comment begins with `//`";
                return mistake(token.span, "a line must begin with a name", help);
            }
            Place::AfterKey | Place::AfterValue if is_text => Place::AfterKey,
            _ => Place::AfterValue,
        };
        Ok(())
    }

    fn expect_nothing(&self) -> Result<(), Finding> {
        match (self.slashdash, self.place) {
            (Some(span), _) => mistake(span, "this `/-` comments out nothing", "remove it"),
            (_, Place::AfterEquals(span)) => mistake(
                span,
                "a value must follow this `=`",
                "add one, in double quotes if it is text or begins with `/`",
            ),
            _ => Ok(()),
        }
    }

    fn finish(&self) -> Result<(), Finding> {
        self.expect_nothing()?;
        self.blocks.last().map_or(Ok(()), |&(span, _)| mistake(span, "this `{` is never closed", "add a `}`"))
    }
}
