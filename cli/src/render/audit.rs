//! An audit, in the terminal and as a page.

use askama::Template;
use retain_engine::review::{Audit, Fault, Problem, StoreHistory};

use super::html::document;
use super::screen::Screen;
use super::style::{ERROR, FAINT, GOOD, PLAIN};
use super::table::Column::{Number, Whole};
use super::table::Table;
use super::words::{counted, date, listed, minute, number, size};

/// How many gaps, policies or clock changes of one store are named in the terminal.
const MOST_LISTED: usize = 3;
const HEADINGS: [&str; 8] = ["HOST", "STORE", "RUNS", "LAST", "DELETED", "TRASHED", "FREED", "OVERDUE"];
const LIMITS: &str = "A chain shows that no receipt was changed or removed on its own. A store's owner can rewrite a \
                      whole chain, which only a delivered copy shows.";

#[derive(Template)]
#[template(path = "audit.html")]
struct Page<'a> {
    audit: &'a Audit,
}

pub(crate) fn html(audit: &Audit) -> String {
    document(&Page { audit })
}

pub(crate) fn write(screen: &mut Screen, audit: &Audit) {
    let columns = [Whole, Whole, Number, Whole, Number, Number, Number, Number];
    let mut table = Table::<8>::headed(std::array::from_fn(|at| (HEADINGS[at], columns[at])));
    for store in &audit.stores {
        table.row(figures(store).map(Into::into));
    }
    if !audit.stores.is_empty() {
        screen.table(0, &table);
    }
    for store in &audit.stores {
        screen.gap();
        screen.heading(&format!("{} {}", store.host, store.store), &store.path);
        for (label, text) in details(store, MOST_LISTED) {
            screen.labelled(2, PLAIN, label, &text);
        }
    }
    screen.gap();
    for problem in &audit.problems {
        screen.labelled(0, ERROR, fault(problem), &format!("{}: {}", problem.place, problem.detail));
    }
    screen.gap();
    screen.paragraph(0, if audit.passed { GOOD } else { ERROR }, &verdict(audit));
    if audit.passed && !audit.stores.is_empty() {
        screen.paragraph(0, FAINT, LIMITS);
    }
}

fn fault(problem: &Problem) -> &'static str {
    match problem.fault {
        Fault::Edited => "Edited",
        Fault::Missing => "Missing",
        Fault::Unreadable => "Unreadable",
        Fault::Silent => "Silent",
    }
}

fn verdict(audit: &Audit) -> String {
    let sum = |part: fn(&StoreHistory) -> u64| audit.stores.iter().map(part).sum();
    let hosts = counted(audit.stores.chunk_by(|a, b| a.host == b.host).count() as u64, "host");
    let since = audit.since.map(|since| format!(" since {}", date(since))).unwrap_or_default();
    let read = format!("{} from {hosts}{since}", counted(sum(|store| store.runs), "receipt"));
    match sum(|store| store.unchained) {
        _ if !audit.passed => {
            format!("The audit fails: {} in {read}.", counted(audit.problems.len() as u64, "problem"))
        }
        _ if audit.stores.is_empty() => format!("There is no receipt{since}, so nothing was checked."),
        0 => format!("The audit passes: {read}, with every chain whole."),
        unchained => format!("The audit passes: {read}. It cannot check {}.", counted(unchained, "unchained receipt")),
    }
}

/// One for each of [`HEADINGS`].
fn figures(store: &StoreHistory) -> [String; 8] {
    [
        store.host.to_string(),
        store.store.to_string(),
        number(store.runs),
        date(store.last),
        number(store.deleted),
        number(store.trashed),
        size(store.bytes_freed),
        number(store.overdue),
    ]
}

/// What else there is to say of a store, each with a label. Of each long list, only the `most` newest are named.
fn details(store: &StoreHistory, most: usize) -> Vec<(&'static str, String)> {
    let mut lines = Vec::new();
    let mut list = |label, most: usize, items: Vec<String>| {
        let earlier = items.len().saturating_sub(most);
        lines.extend((earlier > 0).then(|| (label, format!("{earlier} earlier, which `--format html` lists"))));
        lines.extend(items.into_iter().skip(earlier).map(|item| (label, item)));
    };
    let policies = store.policies.iter().map(|it| {
        let (file, hash) = (it.policy.as_deref().unwrap_or("in no file"), it.hash.get(..12).unwrap_or(&it.hash));
        format!("{file} ({hash}), {} from {}", counted(it.runs, "run"), date(it.first))
    });
    list("Policy", most, policies.collect());
    list("Gap", most, store.gaps.iter().map(|gap| format!("{} to {}", date(gap.from), date(gap.to))).collect());
    list("Clock", most, store.clock_changes.iter().map(|it| format!("in run {}, {}", it.run, it.detail)).collect());
    let holds = store.holds.iter().map(|(name, sessions)| format!("{name}, on {}", counted(*sessions, "session")));
    list("Hold", usize::MAX, holds.collect());
    let requests = store.requests.iter().map(|it| {
        let ending = if it.completed { "" } else { ", and was not completed" };
        format!("{}: run {} deleted {} and purged {}{ending}", it.reason, it.run, it.deleted, it.purged)
    });
    list("Request", usize::MAX, requests.collect());
    let accounts: Vec<_> = store.accounts.iter().map(ToString::to_string).collect();
    let notes = [
        ("Run by", !accounts.is_empty(), listed(&accounts)),
        ("Purged", store.purged > 0, counted(store.purged, "bundle")),
        ("Refused", store.refused > 0, counted(store.refused, "run")),
        ("Failed", store.failed > 0, counted(store.failed, "run")),
        ("Unchained", store.unchained > 0, format!("{} of retain 0.1", counted(store.unchained, "receipt"))),
        ("Restarted", store.chains > 1, format!("{} chains, so its `.retain/` was lost or replaced", store.chains)),
        ("Erasure", store.erasure_pending, "not finished; erased text is still in the database".to_owned()),
    ];
    lines.extend(notes.into_iter().filter(|(_, applies, _)| *applies).map(|(label, _, text)| (label, text)));
    lines
}

fn all_details(store: &StoreHistory) -> Vec<(&'static str, String)> {
    details(store, usize::MAX)
}

fn subtitle(audit: &Audit) -> String {
    format!("{} As of {}.", verdict(audit), minute(audit.now))
}
