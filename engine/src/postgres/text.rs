//! Pieces of PostgreSQL's SQL, and a layout's SQL as one.

use jiff::Timestamp;

use crate::layout::sql::{Token, scan};

pub(super) fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub(super) fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// A constant of the type `text[]`. The planner can see its length, as it could not a parameter's.
pub(super) fn array<'a>(items: impl IntoIterator<Item = &'a str>) -> String {
    let mut sql = "'{".to_owned();
    for (nth, item) in items.into_iter().enumerate() {
        sql += if nth > 0 { ",\"" } else { "\"" };
        for character in item.chars() {
            match character {
                '"' | '\\' => sql.push('\\'),
                '\'' => sql.push('\''),
                _ => {}
            }
            sql.push(character);
        }
        sql.push('"');
    }
    sql + "}'::text[]"
}

/// The id that these expressions hold, as text. See [`crate::layout::id`].
pub(super) fn id_of(parts: &[String]) -> String {
    let escaped = |part| format!("replace(replace(({part})::text, '%', '%25'), '/', '%2F')");
    match parts {
        [only] => format!("({only})::text"),
        _ => format!("({})", parts.iter().map(escaped).collect::<Vec<_>>().join(" || '/' || ")),
    }
}

/// Each of the `count` parts of the id in `whole`.
pub(super) fn parts_of(whole: &str, count: usize) -> Vec<String> {
    let part = |nth| format!("replace(replace(split_part({whole}::text, '/', {nth}), '%2F', '/'), '%25', '%')");
    if count == 1 { vec![whole.to_owned()] } else { (1..=count).map(part).collect() }
}

/// What becomes of a call of `id_of` that is in no parentheses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ids {
    Joined,
    /// Its arguments become columns of their own, which an index can serve.
    Spread,
}

/// Rewrites what every layout may use and PostgreSQL lacks: `:now`, `id_of(…)` and names in backticks.
pub(super) fn translated(sql: &str, now: Timestamp, ids: Ids) -> String {
    // The text so far at each depth of parentheses, and for a call of `id_of` its earlier arguments.
    let mut levels: Vec<(String, Option<Vec<String>>)> = vec![Default::default()];
    let mut tokens = scan(sql).peekable();
    let mut copied = 0;
    while let Some((token, mut end)) = tokens.next() {
        let (written, depth) = (&sql[copied..end], levels.len());
        let (text, arguments) = &mut levels[depth - 1];
        match (token, arguments) {
            (Token::Parameter(":now"), _) => *text += &format!(" ({}::int8)", now.as_millisecond()),
            (Token::Quoted(name), _) if written.ends_with('`') => *text += &format!(" {}", quoted(name)),
            _ if token.is_word("id_of")
                && let Some((_, open)) = tokens.next_if(|it| it.0 == Token::Symbol('(')) =>
            {
                levels.push((String::new(), Some(Vec::new())));
                end = open;
            }
            (Token::Symbol('('), _) => levels.push((written.to_owned(), None)),
            (Token::Symbol(','), Some(arguments)) => arguments.push(std::mem::take(text)),
            (Token::Symbol(')'), arguments) if depth > 1 => {
                let closed = match arguments.take().map(|earlier| [earlier, vec![text.clone()]].concat()) {
                    Some(parts) if ids == Ids::Spread && depth == 2 => format!(" {}", parts.join(",")),
                    Some(parts) => format!(" {}", id_of(&parts)),
                    None => format!("{text}{written}"),
                };
                levels.pop();
                levels[depth - 2].0 += &closed;
            }
            _ => *text += written,
        }
        copied = end;
    }
    levels.into_iter().map(|(text, _)| text).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_postgres_lacks_is_rewritten() {
        let rewritten = |sql, ids| translated(sql, Timestamp::UNIX_EPOCH, ids);
        let plain = "f(a, (b)) -- id_of(\n + ':now'::text #>> x[1]";
        assert_eq!(rewritten(plain, Ids::Spread), plain);
        assert_eq!(rewritten("`a b` < :now", Ids::Joined), r#" "a b" < (0::int8)"#);
        assert_eq!(rewritten("SELECT id_of(a, f(b, c)), (id_of(d))", Ids::Spread), "SELECT a, f(b, c), ( (d)::text)");
    }
}
