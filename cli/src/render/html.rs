//! One self-contained page.
//!
//! A template that extends `plan.html` needs the fields `page` and `summary`, and `html`, `sentences` and `words` in scope.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::iter::repeat;

use askama::Template;
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use retain_engine::policy::{Action, Policy};
use retain_engine::report::{Report, SessionReport};
use retain_engine::review::{Amount, Bar, Change, Diff, Overview};
use retain_engine::session::{FactName, FactSet, Text};
use serde::Serialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::summary::{Effect, Summary, Tone};
use super::{escape, html, plain, sentences, words};

/// What the page shows of every session, beyond what any plan reads.
pub(crate) const FACTS: FactSet = FactSet::of(&[FactName::Bytes, FactName::Title]);
pub(crate) const STYLE: &str = include_str!("../../templates/page.css");
pub(crate) const DOM_SCRIPT: &str = include_str!("../../templates/dom.js");
pub(crate) const TABLE_SCRIPT: &str = include_str!("../../templates/table.js");
pub(crate) const ACTIONS: [Action; 4] = [Action::Keep, Action::Archive, Action::Trash, Action::Delete];
/// How many bundles of one list are named.
const MOST_BUNDLES: usize = 1000;
/// How many errors, or warnings of one code, are spelt out.
const MOST_ALIKE: usize = 20;
/// A title can be a whole prompt.
const MOST_TITLE_BYTES: usize = 240;

/// All that `page.html` shows.
pub(crate) struct Page {
    pub(crate) title: String,
    pub(crate) subtitle: String,
    pub(crate) total: Bar,
    pub(crate) charts: [Chart; 4],
    /// The rows of the table, as JSON that is safe inside a `script` element.
    pub(crate) table: String,
}

pub(crate) struct Chart {
    pub(crate) title: &'static str,
    pub(crate) bars: Vec<Bar>,
}

/// One action's part of a bar, in percent of the chart's width.
pub(crate) struct Segment {
    pub(crate) action: Action,
    pub(crate) amount: Amount,
    pub(crate) start: f64,
    pub(crate) width: f64,
}

#[derive(Template)]
#[template(path = "plan.html")]
struct PlanPage<'a> {
    page: Page,
    summary: &'a Summary<'a>,
}

/// The page for a plan that was made with [`FACTS`]. `name` is what it calls the policy.
pub(crate) fn plan(report: &Report, policy: &Policy, name: &str) -> String {
    document(&PlanPage { page: Page::of_plan(report, policy, name), summary: &Summary::of(report) })
}

#[derive(Template)]
#[template(path = "summary.html")]
struct SummaryBlock<'a> {
    summary: &'a Summary<'a>,
}

/// All of a summary but its verdict, as HTML.
pub(crate) fn summary(summary: &Summary) -> String {
    SummaryBlock { summary }.to_string()
}

#[derive(Template)]
#[template(path = "diff.html")]
struct DiffPage<'a> {
    page: Page,
    diff: &'a Diff,
}

/// The page for a diff. `policy` is the new one.
pub(crate) fn diff(diff: &Diff, policy: &Policy, [old, new]: [&str; 2]) -> String {
    let names = Vec::from_iter(diff.sessions.iter().map(|change| &*change.store).collect::<BTreeSet<_>>());
    let place_of = |store: &str| names.partition_point(|name| *name < store);
    let rows = diff.sessions.iter().map(|change| change_row(place_of(&change.store), change));
    let table = table(names.iter().map(|name| json!({"name": name})).collect(), rows);
    let page = Page::new(plain(&format!("From {old} to {new}")).into(), &diff.preview, policy, table);
    document(&DiffPage { page: Page { subtitle: super::diff::verdict(diff), ..page }, diff })
}

/// A page's text. A template escapes markup; this clears control characters, whichever field they came from.
pub(crate) fn document(page: &impl Template) -> String {
    escape::plain_except(&page.to_string(), &['\n', '\t']).into_owned()
}

impl Page {
    pub(crate) fn of_plan(report: &Report, policy: &Policy, name: &str) -> Self {
        let sessions = report.stores.iter().enumerate().flat_map(|(index, store)| repeat(index).zip(&store.sessions));
        let rows = sessions.map(|(store, session)| session_row(store, session));
        let stores = report.stores.iter().map(|store| json!({"name": store.name, "path": store.path})).collect();
        Self::new(format!("Plan for {}", plain(name)), report, policy, table(stores, rows))
    }

    fn new(title: String, report: &Report, policy: &Policy, table: String) -> Self {
        let Overview { total, stores, projects, ages, forecast } = Overview::new(report, policy);
        let charts = [
            Chart { title: "Space by store", bars: stores },
            Chart { title: "Space by project", bars: projects },
            Chart { title: "Space by time since last use", bars: ages },
            Chart { title: "Due in the coming months, if nothing changes", bars: forecast },
        ];
        Self { title, subtitle: sentences::subtitle(report), total, charts, table }
    }
}

/// Allows nothing but a page's own inline style and script, and these further ones.
pub(crate) fn content_security_policy(styles: &[&str], scripts: &[&str]) -> String {
    let hash = |text: &&str| format!(" 'sha256-{}'", BASE64_STANDARD.encode(Sha256::digest(text)));
    let styles: String = [STYLE].iter().chain(styles).map(hash).collect();
    let scripts: String = [DOM_SCRIPT, TABLE_SCRIPT].iter().chain(scripts).map(hash).collect();
    format!("default-src 'none'; base-uri 'none'; form-action 'none'; style-src{styles}; script-src{scripts}")
}

/// A list, in the order in which `table.js` names the fields. `store` is a place in the table's list of stores.
fn session_row(store: usize, session: &SessionReport) -> impl Serialize {
    let SessionReport { id, title, project, action, rule, reason, updated, bytes, next, .. } = session;
    let next = next.map(|due| format!("{} {}", words::date(due.at), due.action)).unwrap_or_default();
    (
        store,
        id,
        title.as_deref().map(shortened).unwrap_or_default(),
        shown(project),
        action,
        shown(rule),
        plain(reason),
        day(*updated),
        bytes,
        next,
    )
}

/// The same list with no next action, and then the old fate and the direction.
fn change_row(store: usize, change: &Change) -> impl Serialize {
    let Change { id, title, project, updated, bytes, old, new, .. } = change;
    let fate = new.fate.to_string();
    let old_fate = old.fate.to_string();
    (
        store,
        id,
        title.as_deref().map(shortened).unwrap_or_default(),
        shown(project),
        fate,
        shown(&new.rule),
        plain(&new.reason),
        day(*updated),
        bytes,
        "",
        old_fate,
        super::diff::direction(change.direction),
    )
}

fn table(stores: Value, rows: impl Iterator<Item = impl Serialize>) -> String {
    let lines: Vec<_> = rows.map(|row| escape::json(&row)).collect();
    let stores = escape::json(&stores);
    format!("{{\"stores\":{stores},\"rows\":[\n{}\n]}}", lines.join(",\n")).replace('<', "\\u003c")
}

fn shown(text: &Option<Text>) -> Cow<'_, str> {
    plain(text.as_deref().unwrap_or_default())
}

fn day(time: Option<Timestamp>) -> String {
    time.map(words::date).unwrap_or_default()
}

/// A message as HTML, with what it quotes in backticks as code.
#[derive(Template)]
#[template(
    ext = "html",
    source = "{% for part in self.0.split('`') %}{% if loop.index0 % 2 == 0 %}{{ self::plain(part) }}\
    {% else %}<code>{{ self::plain(part) }}</code>{% endif %}{% endfor %}"
)]
struct Message<'a>(&'a str);

pub(crate) fn prose(text: &str) -> String {
    Message(text).to_string()
}

/// The start of a text, on one line.
pub(crate) fn shortened(text: &str) -> String {
    let start = &text[..text.floor_char_boundary(MOST_TITLE_BYTES)];
    format!("{}{}", plain(start), if start.len() < text.len() { "…" } else { "" })
}

/// A session's title, or else its id.
pub(crate) fn name(title: &Option<Text>, id: &str) -> String {
    shortened(title.as_deref().filter(|title| !title.trim().is_empty()).unwrap_or(id))
}

/// Text for an attribute that a script decodes and sends back, so that no character of it is cleared from the page.
pub(crate) fn exact(text: &str) -> String {
    const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-');
    utf8_percent_encode(text, ENCODED).to_string()
}

/// The class that has a tone's colour.
pub(crate) fn class(tone: Tone) -> &'static str {
    match tone {
        Tone::Grave => "grave",
        Tone::Caution => "caution",
        Tone::Mild => "mild",
        Tone::Good => "good",
        Tone::Neutral => "neutral",
    }
}

impl Chart {
    /// The actions that appear in it.
    pub(crate) fn actions(&self) -> impl Iterator<Item = Action> {
        ACTIONS.into_iter().filter(|action| self.bars.iter().any(|bar| bar.shares.contains_key(action)))
    }

    pub(crate) fn segments(&self, bar: &Bar) -> Vec<Segment> {
        let longest = self.bars.iter().map(|bar| bar.total().bytes).fold(1, u64::max);
        let mut end = 0.0;
        let segment = |(&action, &amount): (&Action, &Amount)| {
            // A share that is there can be seen, however small.
            let width = 0.5 + 98.0 * amount.bytes as f64 / longest as f64;
            end += width;
            Segment { action, amount, start: end - width, width }
        };
        bar.shares.iter().map(segment).collect()
    }
}
