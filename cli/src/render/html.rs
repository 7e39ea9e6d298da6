//! One self-contained page. A template that extends `plan.html` needs a field `page`, and `digest` and `words` in scope.

use askama::Template;
use base64::prelude::{BASE64_STANDARD, Engine};
use retain_engine::policy::{Action, Policy};
use retain_engine::report::{Report, SessionReport};
use retain_engine::review::{Amount, Bar, Overview};
use retain_engine::session::{FactName, FactSet};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{digest, plain, words};

/// What the page shows of every session, beyond what any plan reads.
pub(crate) const FACTS: FactSet = FactSet::of(&[FactName::Bytes, FactName::Title]);
pub(crate) const STYLE: &str = include_str!("../../templates/page.css");
pub(crate) const SCRIPT: &str = include_str!("../../templates/page.js");
pub(crate) const ACTIONS: [Action; 4] = [Action::Keep, Action::Archive, Action::Trash, Action::Delete];

/// All that `page.html` shows.
pub(crate) struct Page<'a> {
    pub(crate) title: String,
    pub(crate) subtitle: String,
    pub(crate) report: &'a Report,
    pub(crate) total: Bar,
    pub(crate) charts: [Chart; 4],
    pub(crate) largest: Vec<(&'a str, &'a SessionReport)>,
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

/// A line of the table.
struct Row<'a> {
    /// Where its store is in the report.
    store: usize,
    session: &'a SessionReport,
    fate: String,
    /// In a diff, its fate under the old policy.
    before: Option<String>,
}

#[derive(Template)]
#[template(path = "plan.html")]
struct PlanPage<'a> {
    page: Page<'a>,
}

/// The page for a plan that was made with [`FACTS`]. `name` is what it calls the policy.
pub(crate) fn plan(report: &Report, policy: &Policy, name: &str) -> String {
    PlanPage { page: Page::of_plan(report, policy, name) }.to_string()
}

impl<'a> Page<'a> {
    pub(crate) fn of_plan(report: &'a Report, policy: &Policy, name: &str) -> Self {
        let rows = report.stores.iter().enumerate().flat_map(|(store, found)| {
            found.sessions.iter().map(move |session| Row {
                store,
                session,
                fate: session.action.to_string(),
                before: None,
            })
        });
        Self::new(format!("Plan for {}", plain(name)), report, policy, rows.collect())
    }

    fn new(title: String, report: &'a Report, policy: &Policy, rows: Vec<Row<'a>>) -> Self {
        let Overview { total, stores, projects, ages, forecast } = Overview::new(report, policy);
        let charts = [
            Chart { title: "Space by store", bars: stores },
            Chart { title: "Space by project", bars: projects },
            Chart { title: "Space by time since last use", bars: ages },
            Chart { title: "Falls due next, if nothing changes", bars: forecast },
        ];
        let largest = digest::largest(rows.iter().map(|row| (&*report.stores[row.store].name, row.session)));
        Self { title, subtitle: digest::standing(report), report, total, charts, largest, table: table(report, &rows) }
    }
}

/// Allows nothing but a page's own inline style and script, and these further ones.
pub(crate) fn content_security_policy(styles: &[&str], scripts: &[&str]) -> String {
    let hash = |text: &&str| format!(" 'sha256-{}'", BASE64_STANDARD.encode(Sha256::digest(text)));
    let styles: String = [STYLE].iter().chain(styles).map(hash).collect();
    let scripts: String = [SCRIPT].iter().chain(scripts).map(hash).collect();
    format!("default-src 'none'; base-uri 'none'; form-action 'none'; style-src{styles}; script-src{scripts}")
}

fn table(report: &Report, rows: &[Row<'_>]) -> String {
    let line = |Row { store, session, fate, before }: &Row<'_>| {
        let shown = |text: Option<&str>| plain(text.unwrap_or_default()).into_owned();
        json!([
            store,
            session.id,
            shown(session.title.as_deref()),
            shown(session.project.as_deref()),
            fate,
            shown(session.rule.as_deref()),
            plain(&session.reason),
            session.updated.map(words::date).unwrap_or_default(),
            session.bytes,
            session.next.map(|due| format!("{} {}", words::date(due.at), due.action)).unwrap_or_default(),
            before,
        ])
        .to_string()
    };
    let stores: Vec<_> = report.stores.iter().map(|store| json!({"name": store.name, "path": store.path})).collect();
    let lines: Vec<_> = rows.iter().map(line).collect();
    format!("{{\"stores\":{},\"rows\":[\n{}\n]}}", json!(stores), lines.join(",\n")).replace('<', "\\u003c")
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
