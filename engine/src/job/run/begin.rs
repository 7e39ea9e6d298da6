//! The start of a run: the locks, the record of holds, and the checks that can refuse it whole.

use std::collections::BTreeSet;

use jiff::SignedDuration;

use super::{KeepRequest, RestoreSource, Run, StoreTask, Task};
use crate::error::{Error, Refusal, Result};
use crate::fs::dir::identity;
use crate::fs::{open_files, platform};
use crate::host::Host;
use crate::job::Job;
use crate::plan::LocatedStore;
use crate::plan::purge::Selection;
use crate::report::{Report, StoreReport};
use crate::session::Text;
use crate::state::State;
use crate::state::holds::Ended;
use crate::state::lock::Locks;
use crate::state::receipt::Provenance;
use crate::warning::WarningCode;

/// A clock that has moved on by more than this since the last run may be wrong.
const MAX_GAP: SignedDuration = SignedDuration::from_hours(366 * 24);

/// What came of putting a policy on record in its stores.
#[derive(Default)]
struct Recording {
    new_holds: BTreeSet<Text>,
    /// Why the clock looks wrong.
    alarms: Vec<String>,
}

impl Job {
    /// Locks the stores, finishes any interrupted run, records the policy's holds, and plans `task`.
    /// `command` is what the receipt calls it.
    pub fn begin<'a>(&'a self, task: &Task, command: &str, host: &'a Host) -> Result<Run<'a>> {
        if host.is_forecast() || matches!(task, Task::ApplySaved(saved) if saved.forecast || saved.now > host.clock) {
            return Err(Refusal::Forecast.into());
        }
        let stores = &self.found.stores;
        if stores.iter().any(|located| located.store.database.is_some()) {
            open_files::look_ahead();
        }
        let mut locks = Locks::default();
        let file_of = |located: &LocatedStore| identity(located.store.database.as_ref()?);
        let files: Vec<_> = stores.iter().filter_map(file_of).collect();
        let shares_file =
            |located| file_of(located).is_some_and(|own| files.iter().filter(|it| **it == own).count() > 1);
        let mut open = |located| {
            let state = lock(located, &mut locks)?;
            // The next kind in this file must find the channel taken.
            if shares_file(located) {
                state.update_store_state(host, |stored| state.note_tables(stored))?;
            }
            Ok(state)
        };
        let states = match stores.iter().map(|located| refusing(open(located))).collect() {
            Ok(states) => states,
            Err(refusal) => {
                drop(locks);
                // The refusal is what the user must hear of, whatever else fails.
                for located in stores.iter().filter(|_| self.is_standing(task)) {
                    drop(self.record_new_holds(located, host));
                }
                return Err(refusal);
            }
        };
        let mut run = Run {
            job: self,
            host,
            provenance: self.provenance(command, host),
            is_locked: Vec::new(),
            steps: Vec::new(),
            only_purges: matches!(task, Task::Purge(_)),
            report: Report::new(host.now, Vec::new()),
            alarms: Vec::new(),
            new_holds: BTreeSet::new(),
            erasure: None,
            _locks: locks,
        };
        match self.plan_run(task, states, &mut run) {
            Ok(()) => Ok(run),
            Err(Error::Refused(refusal)) => Err(run.refuse(refusal).into()),
            Err(error) => Err(error),
        }
    }

    /// Fills in `run`, which holds the locks of the stores that have a state.
    fn plan_run<'a>(&'a self, task: &Task, mut states: Vec<Result<State>>, run: &mut Run<'a>) -> Result<()> {
        let (stores, host) = (&self.found.stores, run.host);
        run.is_locked = states.iter().map(Result::is_ok).collect();
        let Recording { new_holds, mut alarms } =
            if self.is_standing(task) { self.record_in_each(&mut states, host)? } else { Recording::default() };

        let (mut steps, mut reports) = (Vec::new(), Vec::new());
        for (located, prepared) in stores.iter().zip(self.prepare(task, states, host)) {
            let (step, report) =
                refusing(prepared)?.unwrap_or_else(|error| (StoreTask::Nothing, located.failure(&error)));
            alarms.extend(report.over_limit.iter().map(|why| format!("{}: {why}", report.name)));
            steps.push(step);
            reports.push(report);
        }
        if let Task::Purge(Some(Selection::Ids(ids))) | Task::Release(ids) = task {
            let mut found = BTreeSet::new();
            for (at, report) in reports.iter().enumerate() {
                let purged = report.purges.iter().flat_map(|bundle| &bundle.sessions);
                let named = purged.chain(report.released.iter().flat_map(|family| &family.sessions));
                found.extend(named.filter_map(|id| Some((ids.get(&**id)?.as_str(), at))));
            }
            let has_unread_trash =
                |it: &StoreReport| it.warnings.iter().any(|it| it.code == WarningCode::TrashUnreadable);
            let failed = reports.iter().filter(|report| report.error.is_some() || has_unread_trash(report)).cloned();
            self.expect_one_session_each(&found, &Vec::from_iter(failed.chain(self.unreachable_stores())), host)?;
        }
        let report = self.report(reports, host);
        expect_found(task, &report)?;
        (run.steps, run.report, run.alarms, run.new_holds) = (steps, report, alarms, new_holds);
        Ok(())
    }

    /// Whether `task` puts the policy on record.
    fn is_standing(&self, task: &Task) -> bool {
        self.scope.is_policy() && matches!(task, Task::Apply | Task::ApplySaved(_))
    }

    /// Records the holds of a run that cannot lock all of its stores. With no new one, it takes no lock that the other
    /// run may be about to need.
    fn record_new_holds(&self, located: &LocatedStore, host: &Host) -> Result<()> {
        let mut locks = Locks::default();
        if !State::of(&located.store)?.effective_holds(&self.policy.holds, |_| false, host)?.new.is_empty() {
            self.record(located, &lock(located, &mut locks)?, host)?;
        }
        Ok(())
    }

    fn provenance(&self, command: &str, host: &Host) -> Provenance {
        Provenance {
            command: command.to_owned(),
            host: platform::host_name(),
            account: Some(match host.var("SUDO_USER").filter(|_| platform::is_root()) {
                Some(person) => format!("{} as {}", person.to_string_lossy(), platform::account_name()),
                None => platform::account_name(),
            }),
            reason: None,
            refused: None,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            started: host.clock,
            policy: self.origin.as_ref().map(|path| path.to_string_lossy().into_owned()),
            policy_hash: self.policy.hash(),
        }
    }

    /// Puts the policy on record in every store before one can refuse the run.
    /// A store in which that fails has its state replaced by the error.
    fn record_in_each(&self, states: &mut [Result<State>], host: &Host) -> Result<Recording> {
        let mut recording = Recording::default();
        let mut first_refusal = None;
        for (located, slot) in self.found.stores.iter().zip(states) {
            let Ok(state) = slot else { continue };
            let recorded = self.record(located, state, host).map(|holds| recording.new_holds.extend(holds));
            match recorded.and_then(|()| clock_alarm(located, state, host)) {
                Ok(alarm) => recording.alarms.extend(alarm),
                Err(Error::Refused(refusal @ Refusal::DroppedHold { .. })) => {
                    first_refusal.get_or_insert(refusal);
                }
                Err(error) => *slot = Err(error),
            }
        }
        match first_refusal {
            Some(refusal) => Err(refusal.into()),
            None => Ok(recording),
        }
    }

    /// Records what commands without the policy must know of it: its holds, and the store's name and layout.
    /// Gives the holds that are new.
    fn record(&self, located: &LocatedStore, state: &State, host: &Host) -> Result<BTreeSet<Text>> {
        let effective_holds = state.effective_holds(&self.policy.holds, |_| false, host)?;
        // The clock may be wrong, so no hold comes off the record until the run goes ahead.
        let recorded = state
            .record_policy(&effective_holds, &located.spec.name, Ended::Stay, host)
            .and_then(|()| state.record_new_kind(host));
        if let Some(hold) = effective_holds.dropped.first() {
            let store = located.store.path().to_string_lossy().into_owned();
            return Err(Refusal::DroppedHold { hold: hold.name.to_string(), text: hold.text.clone(), store }.into());
        }
        match recorded {
            Ok(()) => Ok(effective_holds.new),
            // The holds bind this run all the same, and it records them once it has made room.
            Err(error) if error.is_disk_full() => Ok(BTreeSet::new()),
            Err(error) => Err(error),
        }
    }
}

/// Opens a store's state, and locks it.
fn lock(located: &LocatedStore, locks: &mut Locks) -> Result<State> {
    let state = State::of(&located.store)?;
    locks.take(&state)?;
    Ok(state)
}

/// Why the clock looks wrong, going by the store's last run.
fn clock_alarm(located: &LocatedStore, state: &State, host: &Host) -> Result<Option<String>> {
    let Some(last) = state.state_file()?.last_run else { return Ok(None) };
    let when = if host.clock < last {
        "before"
    } else if host.clock.duration_since(last) > MAX_GAP {
        "over a year past"
    } else {
        return Ok(None);
    };
    Ok(Some(format!("{}: the clock ({:.0}) is {when} the last run ({last:.0})", located.spec.name, host.clock)))
}

/// Parts a refusal, which ends the whole run, from an error that is one store's.
fn refusing<T>(outcome: Result<T>) -> Result<Result<T>> {
    match outcome {
        Err(refusal @ Error::Refused(_)) => Err(refusal),
        other => Ok(other),
    }
}

/// Fails where the task names a session or a run that no store has.
fn expect_found(task: &Task, report: &Report) -> Result<()> {
    let named;
    let (selection, state, hint) = match task {
        Task::RestoreFrom(selection, RestoreSource { from: Some(from), .. }) => {
            if *selection == Selection::All && !report.failed() && !report.has_work() {
                return Err(Error::Usage(format!(
                    "`{}` has no bundle of a store that is here; start the agent once, or give `--store KIND=PATH`",
                    from.display()
                )));
            }
            (selection, "in that folder", "without an id, all that is there is restored")
        }
        Task::Keep(KeepRequest { ids, .. }) => {
            named = Selection::Ids(ids.clone());
            (&named, "a session of any store", "`retain ls` lists them")
        }
        Task::Release(ids) => {
            named = Selection::Ids(ids.clone());
            (
                &named,
                "kept by `retain keep`",
                "`retain ls --held` shows what is, `--yes` needs the whole id, and a policy ends its own holds",
            )
        }
        Task::Restore(selection) | Task::RestoreFrom(selection, _) | Task::Purge(Some(selection)) => {
            (selection, "in the trash", "`retain trash list` shows what is")
        }
        Task::Unarchive(selection) => (selection, "archived", "`retain log` shows what each run did"),
        _ => return Ok(()),
    };
    if report.failed() {
        return Ok(());
    }
    let mut found = BTreeSet::new();
    for store in &report.stores {
        let bundled = store.restored.iter().chain(&store.purges).flat_map(|bundle| &bundle.sessions);
        let kept = store.kept.iter().chain(&store.released).flat_map(|family| &family.sessions);
        found.extend(bundled.chain(kept).chain(&store.unarchived).map(|id| &**id));
    }
    match selection {
        Selection::Ids(ids) if let Some(id) = ids.iter().find(|id| !found.contains(id.as_str())) => {
            let takes_runs = !matches!(task, Task::Keep(_) | Task::Release(_));
            let advice = if takes_runs { ". Give a session's id, or a run's after `--run`" } else { "" };
            Err(Error::Usage(format!("`{id}` is not {state}; {hint}{advice}")))
        }
        Selection::Run(run) if found.is_empty() && !matches!(task, Task::Purge(_)) => {
            Err(Error::Usage(format!("nothing of the run `{run}` is {state}; {hint}. Give a run's whole id")))
        }
        _ => Ok(()),
    }
}
