//! What the operator should know about a plan. A preview and its run say the same.

use jiff::{SignedDuration, Timestamp};

use super::{Decided, Planner, Target};
use crate::decide::Cause;
use crate::error::Result;
use crate::session::Fact;
use crate::state::State;
use crate::state::trash::Trash;
use crate::syntax::short_duration;
use crate::warning::{Warning, counted};

/// A cleanup that is further off than this is as good as switched off; some agents have no other switch.
const FAR_OFF: SignedDuration = SignedDuration::from_hours(5 * 365 * 24);

pub(super) fn all(
    planner: &Planner,
    target: &Target,
    decided: &Decided,
    state: &State,
    trash: &Trash,
    erases: bool,
) -> Result<Vec<Warning>> {
    let Decided { survey, verdicts, binding, own_cleanup, .. } = decided;
    let (kind, sessions) = (&target.spec.kind, || survey.inventory.sessions.iter().zip(&verdicts.sessions));
    let leaving = || sessions().filter(|(_, verdict)| verdict.fate.action().removes()).map(|(session, _)| session);
    let mut warnings = survey.warnings.clone();
    warnings.extend(unfinished_run(state)?);
    let mut warn = |code: &str, message: String| warnings.push(Warning::new(code, message));

    for error in &trash.unreadable {
        warn("trash-unreadable", format!("{error}; it stays, and so do the shared files that it may need"));
    }
    if !planner.is_one_off {
        for hold in &binding.dropped {
            warn(
                "hold-dropped",
                format!(
                    "the hold `{hold}` is on record and still binds; `apply` refuses this policy until it is put back"
                ),
            );
        }
        for hold in &binding.changed {
            warn(
                "hold-changed",
                format!(
                    "the conditions of `{hold}` differ from those on record, and both bind; to narrow it, end it with `until` and add a hold of another name"
                ),
            );
        }
    }
    if planner.policy.uses_native() && own_cleanup.window.is_none() {
        let cause = if own_cleanup.cause.is_empty() { "it has no such setting" } else { &own_cleanup.cause };
        warn(
            "no-native-window",
            format!(
                "the settings of {kind} give no window that can be trusted, so nothing is due under `after=\"native\"`: {cause}"
            ),
        );
    }
    let unarchivable = sessions().filter(|(_, verdict)| verdict.cause == Cause::NoArchive).count();
    if unarchivable > 0 {
        warn(
            "no-archive",
            format!(
                "{kind} has no archive marker that retain can set; that leaves {} unarchived",
                counted(unarchivable, "session")
            ),
        );
    }
    let shared = leaving().filter(|session| session.shared == Fact::Known(true)).count();
    if shared > 0 {
        warn(
            "shared",
            format!(
                "the remote copy of {} is revoked first; if that fails, the run needs `--force`",
                counted(shared, "shared session")
            ),
        );
    }
    if erases && !target.store.layout.survives.is_empty() {
        warn("survives-erasure", format!("by design, erasing leaves {}", target.store.layout.survives.join("; ")));
    }
    if leaving().next().is_some() {
        warnings.extend(survey.signals.notices.iter().cloned());
    }
    warnings.extend(own_sweep(decided, planner.host.now).filter(|_| !planner.is_one_off));
    Ok(warnings)
}

pub(crate) fn unfinished_run(state: &State) -> Result<Option<Warning>> {
    let message = "a run is under way, or was interrupted; the next `apply` finishes it first";
    Ok(state.has_journals()?.then(|| Warning::new("unfinished-run", message)))
}

/// The agent's own cleanup, where it gets to a session before the policy does.
pub(crate) fn own_sweep(Decided { survey, verdicts, own_cleanup, .. }: &Decided, now: Timestamp) -> Option<Warning> {
    let sweep = own_cleanup.sweep.as_ref()?;
    let staying = survey
        .inventory
        .sessions
        .iter()
        .zip(&verdicts.sessions)
        .filter(|(_, verdict)| !verdict.fate.action().removes());
    let threatened = staying.filter_map(|(session, verdict)| {
        let swept = (sweep.counts_from)(session)?.checked_add(sweep.after).ok()?;
        verdict.removal.is_none_or(|removal| removal > swept).then_some((swept, verdict.held_by.is_some()))
    });
    let threatened: Vec<_> = threatened.collect();
    let first = threatened.iter().map(|(swept, _)| *swept).min().filter(|first| first.duration_since(now) < FAR_OFF)?;
    let held = threatened.iter().filter(|(_, held)| *held).count();
    let message = format!(
        "{}'s own cleanup deletes sessions after {}: it will take {} that retain would keep{}, the first {}. To stop it, {}",
        survey.inventory.kind,
        short_duration(sweep.after),
        counted(threatened.len(), "session"),
        if held > 0 { format!(" ({held} on hold)") } else { String::new() },
        if first > now {
            format!("on {}", first.strftime("%F"))
        } else {
            format!("at its next start (due since {})", first.strftime("%F"))
        },
        sweep.remedy,
    );
    Some(Warning::new("own-cleanup", message))
}
