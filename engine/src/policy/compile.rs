//! From text to a [`Policy`], with every mistake reported at once.

use std::collections::HashSet;

use jiff::Timestamp;

use super::{Destination, Hold, Kind, Limit, Notify, Policy, Rule, StoreSpec, lints};
use crate::layout::Layout;
use crate::syntax::{Code, Diagnostics, Entry, Finding, Line, Reader, Source, Span};

const TOP_LEVEL: [&str; 8] = ["store", "rule", "hold", "limit", "layout", "notify", "receipts", "import"];
/// Each rule is checked against all before it.
const MAX_RULES: usize = 5000;

/// Compiles a policy whose stores are of `kinds`, or of its own layouts. It fails with every error that [`lint`] finds.
pub fn compile(source: &Source, kinds: &[Kind]) -> Result<Policy, Diagnostics> {
    let reader = Reader::new(source);
    let policy = read(&reader, kinds);
    let errors = reader.finish().errors();
    if errors.is_empty() { Ok(policy) } else { Err(errors) }
}

/// Every error and warning in a policy, but for the warnings that it allows. It needs no store.
pub fn lint(source: &Source, kinds: &[Kind], now: Timestamp) -> Diagnostics {
    let reader = Reader::new(source);
    lints::expired_holds(&reader, &read(&reader, kinds).holds, now);
    reader.finish().without_allowed(source)
}

/// Reads what can be read. A rule or hold with an error is left out, so that one mistake is reported once.
fn read(reader: &Reader<'_>, kinds: &[Kind]) -> Policy {
    let mut policy = Policy { text: reader.source().text().clone(), ..Policy::default() };
    let mut names = Names::default();
    // A store may come before the layout that it uses.
    reader.lines_named("layout", |line| {
        let name = names.take(line).and_then(Entry::text).unwrap_or_default();
        policy.layouts.push(Layout::read(line, name));
        policy.layout_spans.push(line.head());
    });
    let mut stores_are_known = true;
    let all_known = reader.lines(&TOP_LEVEL, |line| match line.name {
        "store" => {
            let store = reader.flawless(|| {
                let name = names.take(line);
                StoreSpec::read(line, name, kinds, &policy.layouts)
            });
            stores_are_known &= store.is_some();
            policy.stores.extend(store.inspect(|store| lints::trim(line, store, kinds, &policy.layouts)));
        }
        "rule" => {
            let name = names.take(line).and_then(Entry::text).unwrap_or_default();
            policy.rules.extend(reader.flawless(|| Rule::read(line, name)));
        }
        "hold" => {
            let name = names.take(line).and_then(Entry::text).unwrap_or_default();
            policy.holds.extend(reader.flawless(|| Hold::read(line, name)));
        }
        "limit" => policy.limit = Limit::read(line.once()),
        "notify" => policy.notify.extend(Notify::read(line)),
        "receipts" => policy.receipts.extend(Destination::read(line)),
        "import" => {
            line.report(Code::ImportFailed, "this policy is in no file, so it cannot import", "copy the lines here");
            line.abandon();
        }
        _ => line.abandon(),
    });
    let lines =
        policy.rules.iter().map(|it| (&it.name, it.span)).chain(policy.holds.iter().map(|it| (&it.name, it.span)));
    policy.imported =
        lines.filter(|(_, span)| reader.source().is_imported(*span)).map(|(name, _)| name.clone()).collect();
    stores_are_known &= all_known;
    if stores_are_known && policy.stores.is_empty() {
        let example = kinds.first().map_or("NAME", |kind| kind.name);
        let finding = Finding::new(Code::NoStore, Span::default(), "this policy names no store");
        reader.report(finding.help(format!("add a line such as `store \"{example}\"`")));
    }
    if let Some(rule) = policy.rules.get(MAX_RULES) {
        let finding = Finding::new(Code::TooLarge, rule.span, format!("there are more than {MAX_RULES} rules"));
        reader.report(finding.help("merge those with the same actions: a `match` line takes any number of values"));
    } else {
        let stores = if stores_are_known { policy.stores.as_slice() } else { &[] };
        lints::check(reader, &policy.rules, &policy.holds, &lints::targets(stores, kinds, &policy.layouts));
    }
    policy
}

/// The names given so far, each with the kind of line that it names.
#[derive(Default)]
struct Names(HashSet<(String, String)>);

impl Names {
    /// Reads the line's first argument as its name.
    fn take<'a>(&mut self, line: &mut Line<'a>) -> Option<Entry<'a>> {
        let entry = line.argument("a name", &format!("{} \"NAME\"", line.name))?;
        let name = entry.text()?;
        if name.contains(char::is_control) {
            let help = "remove it: reports print this name";
            return entry.refuse(Code::InvalidValue, "this name has a control character", |finding| finding.help(help));
        }
        if !self.0.insert((line.name.to_owned(), name.to_owned())) {
            let message = format!("there is already a {} named `{name}`", line.name);
            line.reader.report(Finding::new(Code::DuplicateName, entry.span(), message).help("rename one of them"));
        }
        Some(entry)
    }
}
