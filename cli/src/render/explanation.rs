//! The working behind one verdict, for the terminal.

use jiff::Timestamp;
use retain_engine::Warning;
use retain_engine::decide::{Explanation, Matched, Trial};
use retain_engine::policy::Protection;

use super::page::Page;
use super::style::{FAINT, GOOD, PLAIN, STRONG, WARNING, of_action};
use super::words::{age, counted, listed, minute};

/// How many members of a family are named.
const MOST_MEMBERS: usize = 8;

pub(crate) fn write(
    page: &mut Page,
    why: &Explanation,
    warnings: &[Warning],
    title: Option<&str>,
    path: &str,
    now: Timestamp,
) {
    page.gap();
    page.paragraph(0, STRONG, format!("{}  {}", why.id, title.unwrap_or_default()).trim_end());
    page.paragraph(0, FAINT, &format!("in {}, {}", why.store, page.path(path)));
    page.gap();
    let overdue = if why.overdue { "; it is overdue" } else { "" };
    page.labelled(0, of_action(why.action).bold(), &why.action.to_string(), &format!("{}{overdue}", why.reason));
    coming(page, why);
    for warning in warnings {
        page.labelled(2, WARNING, "warning", &warning.message);
    }
    rules(page, why);
    heading(page, "Holds");
    trials(page, &why.holds, "None.");
    protections(page, why);
    family(page, why, now);
}

fn coming(page: &mut Page, why: &Explanation) {
    heading(page, "Coming, if nothing changes");
    for due in &why.coming {
        page.labelled(2, of_action(due.action), &due.action.to_string(), &format!("after {}", minute(due.at)));
    }
    if why.coming.is_empty() {
        let outlook = if why.action.removes() { "It goes in the next run." } else { "No action has a date." };
        page.paragraph(2, PLAIN, outlook);
    }
    if why.may_change && !why.action.removes() {
        page.paragraph(2, PLAIN, "A `when` depends on the time, so this can change; `--now` shows any later day.");
    }
}

fn rules(page: &mut Page, why: &Explanation) {
    let subject = if why.judged_as == why.id { String::new() } else { format!(", on {}", why.judged_as) };
    heading(page, &format!("Rules tried{subject}"));
    trials(page, &why.rules, "The policy has no rule.");
    if !why.steps.is_empty() {
        page.paragraph(4, PLAIN, &format!("Its actions: {}.", why.steps.join("; ")));
    }
}

fn protections(page: &mut Page, why: &Explanation) {
    heading(page, "Protections");
    for found in &why.protections {
        let lifted = match found.protection {
            _ if found.lifted => "; the rule lifts this".to_owned(),
            Protection::Active => String::new(),
            other => format!("; `include \"{}\"` in the rule would lift this", other.name()),
        };
        page.labelled(2, WARNING, found.protection.name(), &format!("{}{lifted}", found.why));
    }
    if why.protections.is_empty() {
        page.paragraph(2, PLAIN, "None.");
    }
}

fn family(page: &mut Page, why: &Explanation, now: Timestamp) {
    heading(page, "Family");
    let mut members: Vec<_> = why.family.iter().take(MOST_MEMBERS).map(ToString::to_string).collect();
    let others = why.family.len().saturating_sub(MOST_MEMBERS) as u64;
    members.extend((others > 0).then(|| counted(others, "other")));
    page.paragraph(2, PLAIN, &listed(&members));
    if let Some(updated) = why.updated {
        page.paragraph(2, PLAIN, &format!("Its age counts from {}, {} ago.", minute(updated), age(updated, now)));
    }
}

fn heading(page: &mut Page, text: &str) {
    page.gap();
    page.paragraph(0, STRONG, text);
}

fn trials(page: &mut Page, trials: &[Trial], if_none: &str) {
    for Trial { name, matched, why } in trials {
        let (style, outcome) = match matched {
            Matched::Yes => (GOOD, "matches"),
            Matched::No => (FAINT, "does not match"),
            Matched::Unknown => (WARNING, "cannot be told"),
        };
        page.labelled(2, style, &format!("{name} {outcome}"), why);
    }
    if trials.is_empty() {
        page.paragraph(2, PLAIN, if_none);
    }
}
