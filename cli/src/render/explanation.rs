//! The reasons for one verdict, for the terminal.

use jiff::Timestamp;
use retain_engine::Warning;
use retain_engine::decide::{Explanation, Matched, Trial};
use retain_engine::policy::Protection;

use super::screen::Screen;
use super::style::{FAINT, GOOD, PLAIN, STRONG, WARNING, of_action};
use super::words::{counted, duration, listed, minute};

/// How many members of a family are named.
const MOST_MEMBERS: usize = 8;

pub(crate) fn write(
    screen: &mut Screen,
    why: &Explanation,
    warnings: &[Warning],
    title: Option<&str>,
    path: &str,
    now: Timestamp,
) {
    screen.gap();
    screen.paragraph(0, STRONG, format!("{}  {}", why.id, title.unwrap_or_default()).trim_end());
    screen.paragraph(0, FAINT, &format!("in {}, {}", why.store, screen.path(path)));
    screen.gap();
    let overdue = if why.overdue { "; kept although old enough" } else { "" };
    screen.labelled(0, of_action(why.action).bold(), &why.action.to_string(), &format!("{}{overdue}", why.reason));
    coming(screen, why);
    for warning in warnings {
        screen.labelled(2, WARNING, "warning", &warning.message);
    }
    rules(screen, why);
    heading(screen, "Holds");
    trials(screen, &why.holds, "None.");
    protections(screen, why);
    family(screen, why, now);
}

fn coming(screen: &mut Screen, why: &Explanation) {
    heading(screen, "What happens next, if nothing changes");
    for due in &why.coming {
        screen.labelled(2, of_action(due.action), &due.action.to_string(), &format!("after {}", minute(due.at)));
    }
    if why.coming.is_empty() {
        let outlook = if why.action.removes() { "The next run removes it." } else { "Nothing is scheduled." };
        screen.paragraph(2, PLAIN, outlook);
    }
    if why.may_change && !why.action.removes() {
        screen.paragraph(
            2,
            PLAIN,
            "A `when` condition depends on the date, so this can change. `--now DATE` shows a later day.",
        );
    }
}

fn rules(screen: &mut Screen, why: &Explanation) {
    let subject =
        if why.judged_as == why.id { String::new() } else { format!(", on its conversation {}", why.judged_as) };
    heading(screen, &format!("Rules tried{subject}"));
    trials(screen, &why.rules, "The policy has no rule.");
    if !why.steps.is_empty() {
        screen.paragraph(4, PLAIN, &format!("Its actions: {}.", why.steps.join("; ")));
    }
}

fn protections(screen: &mut Screen, why: &Explanation) {
    heading(screen, "Protections");
    for found in &why.protections {
        let lifted = match found.protection {
            _ if found.lifted => "; the rule overrides this protection".to_owned(),
            Protection::Active => String::new(),
            other => format!("; `include \"{}\"` in the rule would override this protection", other.name()),
        };
        screen.labelled(2, WARNING, found.protection.name(), &format!("{}{lifted}", found.why));
    }
    if why.protections.is_empty() {
        screen.paragraph(2, PLAIN, "None.");
    }
}

fn family(screen: &mut Screen, why: &Explanation, now: Timestamp) {
    heading(screen, "Sessions that are kept or removed together");
    let mut members: Vec<_> = why.family.iter().take(MOST_MEMBERS).map(ToString::to_string).collect();
    let others = why.family.len().saturating_sub(MOST_MEMBERS) as u64;
    members.extend((others > 0).then(|| counted(others, "other")));
    screen.paragraph(2, PLAIN, &listed(&members));
    if let Some(updated) = why.updated {
        screen.paragraph(
            2,
            PLAIN,
            &format!("Its age counts from {}, {} ago.", minute(updated), duration(now.duration_since(updated))),
        );
    }
}

fn heading(screen: &mut Screen, text: &str) {
    screen.gap();
    screen.paragraph(0, STRONG, text);
}

fn trials(screen: &mut Screen, trials: &[Trial], if_none: &str) {
    for Trial { name, matched, why } in trials {
        let (style, outcome) = match matched {
            Matched::Yes => (GOOD, "matches"),
            Matched::No => (FAINT, "does not match"),
            Matched::Unknown => (WARNING, "could not be checked"),
        };
        screen.labelled(2, style, &format!("{name} {outcome}"), why);
    }
    if trials.is_empty() {
        screen.paragraph(2, PLAIN, if_none);
    }
}
