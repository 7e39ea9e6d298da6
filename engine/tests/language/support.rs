//! Made-up kinds of store, sessions in a line each, and snapshots.

use jiff::{SignedDuration, Timestamp};
use miette::{GraphicalReportHandler, GraphicalTheme};
use retain_engine::decide::{Verdicts, decide};
use retain_engine::policy::{self, Kind, Policy};
use retain_engine::session::{Fact, FactName, FactSet, Inventory, Link, LinkKind, Session};
use retain_engine::syntax::{Diagnostics, Source};

/// 2027-01-01T00:00:00Z, a Friday.
pub(crate) const NOW: Timestamp = Timestamp::constant(1_798_761_600, 0);

pub(crate) const KINDS: [Kind; 2] = [
    Kind { name: "agent", facts: FactSet::ALL, archives: true, trims: true, native: true },
    Kind { name: "plain", facts: FactSet::of(&[FactName::Updated]), archives: false, trims: false, native: false },
];

pub(crate) fn source(text: &str) -> Source {
    Source::new("policy.kdl", text)
}

pub(crate) fn lint(text: &str) -> Diagnostics {
    policy::lint(&source(text), &KINDS, NOW)
}

pub(crate) fn codes(text: &str) -> Vec<&'static str> {
    lint(text).iter().map(|diagnostic| diagnostic.finding.code.name()).collect()
}

pub(crate) fn render(diagnostic: &dyn miette::Diagnostic) -> String {
    let handler = GraphicalReportHandler::new_themed(GraphicalTheme::unicode_nocolor());
    let mut text = String::new();
    handler.with_width(120).render_report(&mut text, diagnostic).expect("a string takes any text");
    text
}

/// Compiles `rules` for one store.
pub(crate) fn compile(rules: &str) -> Policy {
    policy::compile(&source(&format!("store \"agent\"\n{rules}")), &KINDS)
        .unwrap_or_else(|error| panic!("{}", render(&error)))
}

pub(crate) fn days(count: i64) -> SignedDuration {
    SignedDuration::from_hours(24 * count)
}

/// An ordinary session of 100 bytes, begun and last used `age` days ago.
pub(crate) fn session(id: &str, age: i64) -> Session {
    let time = Fact::Known(NOW - days(age));
    let no = Fact::Known(false);
    Session {
        id: id.into(),
        title: Fact::Known(id.into()),
        project: Fact::Known("/work/app".into()),
        created: time,
        updated: time,
        bytes: Fact::Known(100),
        subagent: no,
        archived: no,
        pinned: no,
        shared: no,
        open: no,
        ..Session::default()
    }
}

pub(crate) fn linked(mut session: Session, kind: LinkKind, to: &str) -> Session {
    if kind == LinkKind::SubagentOf {
        session.subagent = Fact::Known(true);
    }
    session.links.push(Link { kind, to: to.into() });
    session
}

pub(crate) fn subagent(id: &str, age: i64, parent: &str) -> Session {
    linked(session(id, age), LinkKind::SubagentOf, parent)
}

pub(crate) fn inventory(sessions: impl IntoIterator<Item = Session>) -> Inventory {
    let mut sessions: Vec<_> = sessions.into_iter().collect();
    sessions.sort_by(|a, b| a.id.cmp(&b.id));
    Inventory { store: "agent".into(), kind: "agent".into(), can_archive: true, sessions, ..Inventory::default() }
}

pub(crate) fn verdicts(rules: &str, inventory: &Inventory) -> Verdicts {
    let policy = compile(rules).with_home("/home/me");
    decide(&policy, &policy.holds, inventory, NOW)
}

/// Runs `check` with snapshots in the workspace's own folder.
pub(crate) fn with_snapshots(check: impl FnOnce()) {
    let mut settings = insta::Settings::clone_current();
    settings.set_snapshot_path(concat!(env!("CARGO_MANIFEST_DIR"), "/../snapshots/language"));
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    settings.bind(check);
}
