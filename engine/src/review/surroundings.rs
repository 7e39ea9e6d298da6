//! The changes to a policy that no session's fate shows: where it acts, how much at once, and whom it tells.

use crate::policy::{Notify, Policy, Rule, StoreSpec};
use crate::syntax::short_duration;

/// Each in words.
pub(super) fn other_changes(old: &Policy, new: &Policy) -> Vec<String> {
    let mut notes = Vec::new();
    for store in &new.stores {
        let before = old.stores.iter().find(|other| other.name == store.name);
        notes.extend(before.is_none().then(|| format!("the store `{}` is new", store.name)));
        let plain = StoreSpec { kind: store.kind.clone(), ..StoreSpec::default() };
        if before.is_some_and(|before| (&before.url, &before.url_env) != (&store.url, &store.url_env)) {
            notes.push(format!("`{}` has another address", store.name));
        }
        notes.extend(store_changes(before.unwrap_or(&plain), store).map(|change| format!("`{}` {change}", store.name)));
    }
    let dropped = old.stores.iter().filter(|store| new.stores.iter().all(|other| other.name != store.name));
    notes.extend(dropped.map(|store| format!("the store `{}` is no longer named", store.name)));

    let is_rewritten = |name: &str, text: &str| old.layouts.iter().any(|was| was.name == name && was.text != text);
    let rewritten = new.layouts.iter().filter(|layout| is_rewritten(&layout.name, &layout.text));
    notes.extend(rewritten.map(|layout| format!("the layout `{}` has changed", layout.name)));
    if old.limit != new.limit && !old.stores.is_empty() && !new.stores.is_empty() {
        notes.push("the `limit` on one run has changed".to_owned());
    }
    for rule in old.rules.iter().filter(|rule| rule.mandatory && !new.is_mandatory(&rule.name)) {
        notes.push(format!("the mandatory rule `{}` no longer applies", rule.name));
    }
    for rule in new.rules.iter().filter(|rule| rule.mandatory) {
        let was = old.rules.iter().find(|was| was.mandatory && was.name == rule.name).map(actions);
        if was.as_ref() != Some(&actions(rule)) {
            let was = was.map(|was| format!(", and was `{was}`")).unwrap_or_default();
            notes.push(format!("the mandatory rule `{}` is now `{}`{was}", rule.name, actions(rule)));
        }
    }
    for (from, to, what) in [(new, old, "now"), (old, new, "no longer")] {
        let only_there = from.notify.iter().filter(|target| !to.notify.contains(target));
        notes.extend(only_there.map(|target| format!("receipts {what} go to {}", recipient(target))));
        let only_there = from.receipts.iter().filter(|place| !to.receipts.contains(place));
        notes.extend(only_there.map(|place| format!("receipts are {what} delivered to `{place}`")));
    }
    notes
}

fn actions(rule: &Rule) -> String {
    rule.steps.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ")
}

fn store_changes(old: &StoreSpec, new: &StoreSpec) -> impl Iterator<Item = String> {
    let place = |path: &Option<String>| path.as_ref().map_or("its usual place".to_owned(), |path| format!("`{path}`"));
    let changes = [
        (old.kind != new.kind).then(|| format!("is now of the kind `{}`", new.kind)),
        (old.path != new.path).then(|| format!("is now at {}", place(&new.path))),
        (old.trash != new.trash).then(|| format!("now has its trash at {}", place(&new.trash))),
        (old.tables != new.tables).then(|| "has other `rows`, `detach` or `ignore` lines".to_owned()),
        new.trim.filter(|_| old.trim != new.trim).map(|trim| format!("is now trimmed after {}", short_duration(trim))),
    ];
    changes.into_iter().flatten()
}

/// A program's arguments can be secret.
fn recipient(target: &Notify) -> String {
    match target {
        Notify::WebhookWithToken { url, token_env } => {
            format!("a webhook at `{}`, with the token in `{token_env}`", Notify::server_of(url).unwrap_or_default())
        }
        Notify::Webhook(url) => format!("a webhook at `{}`", Notify::server_of(url).unwrap_or_default()),
        Notify::Command(words) => format!("the program `{}`", words.first().map_or("", |program| program)),
    }
}
