//! What the operator should know about a plan. A preview and its run say the same.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::path::PathBuf;

use jiff::{SignedDuration, Timestamp};

use super::{Judgement, LocatedStore, Planner};
use crate::database::Database;
use crate::decide::{Cause, Verdict};
use crate::error::{Error, Result};
use crate::fs::dir::is_same_file;
use crate::layout::Layout;
use crate::policy::{Backup, Doubt, Hold, written_end};
use crate::report::HoldEnd;
use crate::report::StoreReport;
use crate::session::{Fact, FactName, Session, Subject};
use crate::state::State;
use crate::state::holds::EffectiveHolds;
use crate::state::trash::Trash;
use crate::store::Store;
use crate::store::adapter::Sweep;
use crate::store::files::listing::Gap;
use crate::store::survey::Survey;
use crate::syntax::short_duration;
use crate::warning::{Warning, WarningCode, and_more, counted};

/// A cleanup that is further off than this is as good as switched off; some agents have no other switch.
pub(crate) const FAR_OFF: SignedDuration = SignedDuration::from_hours(5 * 365 * 24);

pub(super) fn all(
    planner: &Planner,
    located: &LocatedStore,
    judgement: &Judgement,
    state: &State,
    trash: &Trash,
    erases: bool,
) -> Result<Vec<Warning>> {
    let mut warnings = judgement.survey.warnings.clone();
    warnings.extend(unfinished_run(state)?);
    let unreadable =
        trash.unreadable.iter().chain(&judgement.stand_ins.unreadable).chain(&judgement.backups.unreachable);
    warnings.extend(unreadable.map(unreadable_bundle));
    if planner.scope.is_policy() {
        warnings.extend(holds_on_record(&judgement.effective_holds));
        warnings.extend(abandoned(&state.abandoned_bundles()?));
    }
    warnings.extend(judgement.effective_holds.holds.iter().filter_map(unanswerable_hold));
    warnings.extend(lost_remotes(judgement, planner.host.now));
    if planner.policy.uses_native() {
        warnings.extend(no_native_window(judgement));
    }
    warnings.extend(no_archive(judgement));
    warnings.extend(judgement.tally.trim_warning.clone());
    if erases {
        warnings.extend(survivors_of_erasure(&located.store.layout));
        warnings.extend(needed_by_guests(&located.store));
        warnings.extend(beyond_erasure_in_server(&located.store));
    }
    if judgement.leaving().next().is_some() {
        warnings.extend(judgement.survey.signals.notices.iter().cloned());
    }
    if planner.scope.is_policy() {
        warnings.extend(own_sweep(judgement, located.spec.backup, planner.host.now));
    }
    Ok(warnings)
}

fn abandoned(bundles: &[PathBuf]) -> Option<Warning> {
    let message = format!(
        "`{}`{} came from another database of this name, which is gone, so no rule takes it; `retain restore --from` reads \
         such a file, or you can delete it",
        bundles.first()?.display(),
        and_more(bundles.len())
    );
    Some(Warning::new(WarningCode::BundleKept, message))
}

pub(super) fn unreadable_bundle(error: &Error) -> Warning {
    Warning::new(
        WarningCode::TrashUnreadable,
        format!("{error}; it stays, and so does whatever it may need or hold, until it can be read or you remove it"),
    )
}

pub(super) fn beyond_backups(survey: &Survey) -> impl Iterator<Item = Warning> {
    let linked = |path: &PathBuf| format!("`{}` is behind a symlink, so no backup has it", path.display());
    let unread = |gap: &Gap| format!("{}; the backups lack what is there until a run can read it", gap.error);
    let messages = survey.behind_symlink.iter().map(linked).chain(survey.listing.unread().map(unread));
    messages.map(|message| Warning::new(WarningCode::BackupSkipped, message))
}

fn unanswerable_hold(hold: &Hold) -> Option<Warning> {
    let message = format!(
        "the hold `{}` was recorded under a layout with {}, which this layout lacks, so it holds every \
         session; use that layout, give this one the same, or end the hold with `until` and add one of another name",
        hold.name,
        hold.unanswerable.as_ref()?
    );
    Some(Warning::new(WarningCode::HoldUnanswerable, message))
}

/// Where a hold on `repo` covers sessions only because nothing shows what their remote was.
fn lost_remotes(judgement: &Judgement, now: Timestamp) -> impl Iterator<Item = Warning> {
    let inventory = &judgement.survey.inventory;
    let lacks_remote =
        |it: &&Session| it.repo == Fact::Unknown || it.elsewhere.iter().any(|it| it.repo == Fact::Unknown);
    let lacking = LazyCell::new(move || inventory.sessions.iter().filter(lacks_remote).collect::<Vec<_>>());
    let holds = judgement.effective_holds.holds.iter();
    holds.filter(move |hold| hold.is_live(now) && hold.facts().contains(FactName::Repo)).filter_map(move |hold| {
        let answer = |session| hold.holds(Subject::new(inventory, session, now));
        let session = lacking.iter().find(|session| answer(session) == Err(Doubt::Unread(FactName::Repo)))?;
        let message = format!(
            "the hold `{}` also covers sessions such as `{}`, whose directory may have lost its repository; to narrow \
             it, end it with `until` and add a hold of another name that also matches `project`",
            hold.name, session.id
        );
        Some(Warning::new(WarningCode::HoldUnanswerable, message))
    })
}

/// Where the policy's holds differ from the recorded ones.
fn holds_on_record(effective_holds: &EffectiveHolds) -> impl Iterator<Item = Warning> {
    let dropped = effective_holds.dropped.iter().map(|Hold { name: hold, .. }| {
        let message =
            format!("the hold `{hold}` is on record and still binds; `apply` refuses this policy until it is put back");
        Warning::new(WarningCode::HoldDropped, message)
    });
    let changed = effective_holds.changed.iter().map(|hold| {
        let message = format!(
            "the conditions of `{hold}` differ from those on record, and both bind; to narrow it, end it with `until` \
             and add a hold of another name"
        );
        Warning::new(WarningCode::HoldChanged, message)
    });
    let shortened = effective_holds.shortened.iter().map(|HoldEnd { name, was, .. }| {
        let was = was.map_or_else(|| "with no end".to_owned(), |was| format!("until {}", written_end(was)));
        Warning::new(
            WarningCode::HoldShortened,
            format!("the hold `{name}` is on record {was}, and this policy ends it sooner"),
        )
    });
    let of_others = effective_holds.of_others.iter().map(|(hold, store, kind)| {
        let message = format!(
            "the hold `{hold}` still binds, since it was placed on the store `{store}`, of the kind `{kind}`; end it in a \
             policy that names that store as it was"
        );
        Warning::new(WarningCode::HoldChanged, message)
    });
    dropped.chain(changed).chain(shortened).chain(of_others)
}

fn no_native_window(Judgement { survey, own_cleanup, .. }: &Judgement) -> Option<Warning> {
    let cause = if own_cleanup.cause.is_empty() { "it has no such setting" } else { &own_cleanup.cause };
    let message = format!(
        "the settings of {} do not say for how long sessions are kept, so nothing is due under `after=\"native\"`: {cause}",
        survey.inventory.kind
    );
    own_cleanup.window.is_none().then(|| Warning::new(WarningCode::NoNativeWindow, message))
}

fn no_archive(Judgement { survey, verdicts, .. }: &Judgement) -> Option<Warning> {
    let count = verdicts.sessions.iter().filter(|verdict| verdict.cause == Cause::NoArchive).count();
    let message = format!(
        "{} has no archive marker that retain can set; that leaves {} unarchived",
        survey.inventory.kind,
        counted(count, "session")
    );
    (count > 0).then(|| Warning::new(WarningCode::NoArchive, message))
}

fn survivors_of_erasure(layout: &Layout) -> Option<Warning> {
    let message = format!("by design, erasing leaves {}", layout.survives.join("; "));
    (!layout.survives.is_empty()).then(|| Warning::new(WarningCode::SurvivesErasure, message))
}

fn needed_by_guests(store: &Store) -> Option<Warning> {
    let is_other = |it: &&PathBuf| it.exists() && store.database.as_ref().is_some_and(|own| !is_same_file(own, it));
    let guests: BTreeSet<_> = store.guests.iter().filter(is_other).filter(|_| !store.layout.files.is_empty()).collect();
    let first = format!("`{}`{}", guests.first()?.display(), and_more(guests.len()));
    let message = format!("erasing leaves any file that {first} needs too; if that is a copy, erase there as well");
    Some(Warning::new(WarningCode::SurvivesErasure, message))
}

fn beyond_erasure_in_server(store: &Store) -> Option<Warning> {
    store.server.as_ref()?;
    let mut message = String::from(
        "in PostgreSQL, erasing cannot reach the write-ahead log (WAL), replicas or backups. The rows stay in their \
         tables' files until the server has vacuumed and reused that space, and samples of them in its statistics \
         until it has analysed other rows",
    );
    let lines = store.layout.databases.iter().map(|database| &database.tables).chain([&store.added]);
    for table in lines.flat_map(|lines| &lines.ignored) {
        message += &format!(". A trigger is free to copy them into `{table}`");
    }
    Some(Warning::new(WarningCode::SurvivesErasure, message))
}

/// Names the search indexes that removing sessions leaves out of step. An erasure rebuilds those that it can.
pub(super) fn note_indexes(databases: &[Database], erases: bool, report: &mut StoreReport) -> Result<()> {
    for database in databases.iter().filter_map(Database::file) {
        if erases {
            report.note_unerased(database.indexes_beyond_erasure()?.into_iter().map(|index| database.label(index)));
            continue;
        }
        report.warnings.extend(database.indexes_kept_by_agent()?.into_iter().map(|index| {
            let message = format!(
                "triggers do not both fill and empty the search index `{}`, so searches can fail after a removal or a \
                 restore until the agent rebuilds it",
                database.label(index)
            );
            Warning::new(WarningCode::SideEffect, message)
        }));
    }
    Ok(())
}

pub(crate) fn unfinished_run(state: &State) -> Result<Option<Warning>> {
    let message = "a run is under way, or was interrupted; the next `apply` finishes it first";
    Ok(state.has_journals()?.then(|| Warning::new(WarningCode::UnfinishedRun, message)))
}

/// The agent's own cleanup, where it gets to a session before the policy does, and no backup would stand in.
pub(crate) fn own_sweep(judgement: &Judgement, backup: Backup, now: Timestamp) -> Vec<Warning> {
    let Judgement { survey, verdicts, own_cleanup, backups, .. } = judgement;
    // Backups of all sessions stay up to date. One that is skipped has a warning of its own.
    let is_exposed = |(session, _): &(&Session, _)| backup != Backup::All && backups.of(&session.id).is_empty();
    let sessions = || survey.inventory.sessions.iter().zip(&verdicts.sessions).filter(is_exposed);
    own_cleanup.sweeps.iter().filter_map(|sweep| threat_of(sweep, &survey.inventory.kind, sessions(), now)).collect()
}

/// What one sweep of a `kind` of agent does to these sessions before the policy does.
pub(crate) fn threat_of<'a>(
    sweep: &Sweep,
    kind: &str,
    sessions: impl IntoIterator<Item = (&'a Session, &'a Verdict)>,
    now: Timestamp,
) -> Option<Warning> {
    let mut staying: Vec<_> = sessions.into_iter().filter(|(_, verdict)| !verdict.fate.action().removes()).collect();
    if sweep.most.is_some() {
        staying.sort_by_key(|(session, _)| std::cmp::Reverse((sweep.counts_from)(session)));
    }
    let mut counts = foldhash::HashMap::<_, usize>::default();
    let threatened = staying.into_iter().filter_map(|(session, verdict)| {
        let mut swept = (sweep.counts_from)(session)?.checked_add(sweep.after).ok()?;
        if let Some((_, most)) = &sweep.most {
            let count = counts.entry(session.project.known()).or_default();
            *count += 1;
            swept = if *count > *most { swept.min(now) } else { swept };
        }
        verdict.removal.is_none_or(|removal| removal > swept).then_some((swept, verdict.held_by.is_some()))
    });
    let threatened: Vec<_> = threatened.filter(|(swept, _)| swept.duration_since(now) < FAR_OFF).collect();
    let first = threatened.iter().map(|(swept, _)| *swept).min()?;
    let held = threatened.iter().filter(|(_, held)| *held).count();
    let (deletes, will) =
        if sweep.is_certain { ("deletes", "will") } else { ("is on by default in some builds, and deletes", "may") };
    let message = format!(
        "{kind}'s own cleanup {deletes} sessions after {}{}: it {will} delete {} that retain would keep{}, the first {}. \
         To stop it, {}; or add `backup=#true` to the policy's `store` line",
        short_duration(sweep.after),
        sweep
            .most
            .as_ref()
            .map(|(name, most)| format!(", and all but each project's newest {most} (`{name}`)"))
            .unwrap_or_default(),
        counted(threatened.len(), "session"),
        if held > 0 { format!(" ({held} on hold)") } else { String::new() },
        if first > now {
            format!("on {}", first.strftime("%F"))
        } else {
            format!("at its next start (due since {})", first.strftime("%F"))
        },
        sweep.remedy,
    );
    Some(Warning::new(WarningCode::OwnCleanup, message))
}
