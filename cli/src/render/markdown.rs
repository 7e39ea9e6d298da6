//! Markdown for a pull request's comment. Its lists and texts are cut short, since a comment holds 65,536 characters.

use askama::Template;
use retain_engine::policy::Policy;
use retain_engine::report::Report;
use retain_engine::review::{Amount, Bar, Diff, Overview};

use super::html::ACTIONS;
use super::summary::{Effect, Summary};
use super::words::{self, number, size};
use super::{plain, sentences};

const MOST_ROWS: usize = 25;
const MOST_POINTS: usize = 60;
const MOST_CODE_CHARS: usize = 120;
const MOST_PROSE_CHARS: usize = 500;

#[derive(Template)]
#[template(path = "plan.md", escape = "none")]
struct Plan<'a> {
    name: &'a str,
    report: &'a Report,
    overview: Overview,
    summary: &'a Summary<'a>,
    points: Vec<String>,
}

/// `name` is what it calls the policy.
pub(crate) fn plan(report: &Report, policy: &Policy, name: &str) -> String {
    let summary = &Summary::of(report);
    Plan { name, report, overview: Overview::new(report, policy), summary, points: points(summary) }.to_string()
}

/// What the tables lack: errors and warnings first, then what happens in each store, then notes.
fn points(summary: &Summary) -> Vec<String> {
    let mut problems = Vec::new();
    let mut lines = Vec::new();
    for store in &summary.stores {
        let name = code(store.name);
        problems.extend(store.problems.iter().flatten().map(|problem| {
            let (initial, rest) = problem.label.split_at(1);
            format!("**{}{rest} in {name}:** {}", initial.to_uppercase(), prose(&problem.text))
        }));
        lines.extend(store.lines.iter().filter(|line| line.effect != Effect::Keep).map(|line| {
            format!("{} in {name}: {}", line.effect.sentence(line.count, false), prose(&line.details.join(", ")))
        }));
    }
    let unrecorded = summary.unrecorded().map(|warning| prose(&warning));
    let notes = summary.report.notes.iter().map(|note| format!("**Note:** {}", prose(note)));
    problems.into_iter().chain(unrecorded).chain(lines).chain(notes).collect()
}

#[derive(Template)]
#[template(path = "diff.md", escape = "none")]
struct Comparison<'a> {
    names: [&'a str; 2],
    diff: &'a Diff,
}

/// `names` are what it calls the old policy and the new.
pub(crate) fn diff(diff: &Diff, names: [&str; 2]) -> String {
    Comparison { names, diff }.to_string()
}

fn has_sessions(bar: &Bar) -> bool {
    !bar.shares.is_empty()
}

fn share(amount: Amount) -> String {
    if amount.sessions == 0 { String::new() } else { format!("{} ({})", number(amount.sessions), size(amount.bytes)) }
}

fn shortened(text: &str, most: usize) -> String {
    let text = plain(text);
    text.char_indices().nth(most).map_or_else(|| text.to_string(), |(index, _)| format!("{}…", &text[..index]))
}

/// A code span, in which nothing is markup, a link or a mention, and which stays within a table's cell.
fn code(text: &str) -> String {
    // Renderers disagree on whether a backslash can cancel the one that escapes a bar.
    let text = shortened(text, MOST_CODE_CHARS).replace("\\|", "\\\u{200b}|").replace('|', "\\|");
    let longest_run = text.split(|character| character != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run + 1);
    let pad = if longest_run > 0 { " " } else { "" };
    if text.is_empty() { text } else { format!("{fence}{pad}{text}{pad}{fence}") }
}

/// A message. What it quotes in backticks becomes code, and so does any other word that could be read as markup.
pub(super) fn prose(text: &str) -> String {
    let mut markdown = String::new();
    for (index, part) in shortened(text, MOST_PROSE_CHARS).split('`').enumerate() {
        let is_quoted = index % 2 == 1;
        let part = if is_quoted { code(part) } else { part.split(' ').map(inert).collect::<Vec<_>>().join(" ") };
        // Two spans that touched would run together.
        if markdown.ends_with('`') && part.starts_with('`') {
            markdown.push(' ');
        }
        markdown += &part;
    }
    markdown
}

/// A word, as code if it could be read as markup, a link or a mention.
fn inert(word: &str) -> String {
    let is_markup = word.contains(|character| "\\*_[]<>|&~@#$!".contains(character))
        || word.trim_end_matches(':').contains(':')
        || word.contains("www.");
    if is_markup { code(word) } else { word.to_owned() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_leave_its_span_or_its_cell() {
        assert_eq!(code("a|b\n<i>"), r"`a\|b <i>`");
        assert_eq!(code("`` x `"), "``` `` x ` ```");
        assert_eq!(code(r"a\|b"), "`a\\\u{200b}\\|b`");
        assert_eq!(prose("ask @all: see `a|b` or https://x.test"), r"ask `@all:` see `a\|b` or `https://x.test`");
        assert_eq!(prose("*`<b>``<i>"), "`*` `<b>` `<i>`");
    }
}
