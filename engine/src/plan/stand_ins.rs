//! Backups that stand in for sessions which the agent has deleted. Holds and rules apply to them as to the sessions.

use std::cmp::min_by_key;
use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::overlap::Overlap;
use super::purge::Purge;
use super::trashed_families::{MemberVerdict, SessionLocation, TrashedFamilies, relatives_in_store};
use super::{Judgement, Planner, RunScope};
use crate::database::Database;
use crate::decide::{Cause, Verdict};
use crate::error::Result;
use crate::layout::ID_KEY;
use crate::policy::{Action, Fate};
use crate::report::TrashEntry;
use crate::session::{Session, SessionIdx, Text};
use crate::state::bundle::Manifest;
use crate::state::trash::{Bundle, Trash};
use crate::store::files::claims::Claim;
use crate::store::files::listing::Item;
use crate::store::survey::Survey;
use crate::warning::{Warning, WarningCode, and_more};

/// A backup that moves to the trash.
pub(crate) struct Trashing {
    pub(crate) backup: Purge,
    pub(crate) grace: Option<SignedDuration>,
}

impl Trashing {
    /// What a report says of it.
    pub(crate) fn entry(&self, now: Timestamp) -> TrashEntry {
        let purge = self.grace.and_then(|grace| now.checked_add(grace).ok());
        TrashEntry { trashed: now, purge, ..self.backup.entry() }
    }
}

/// What becomes of the stand-ins.
#[derive(Default)]
pub(super) struct StandInFates {
    pub(super) deleted: Vec<Purge>,
    pub(super) trashed: Vec<Trashing>,
    /// One for each vanished session.
    pub(super) fates: Vec<Fate>,
    pub(super) warnings: Vec<Warning>,
}

impl StandInFates {
    fn erased(&self) -> impl Iterator<Item = &Manifest> {
        self.deleted.iter().filter(|purge| purge.is_erased).map(|purge| &purge.bundle.manifest)
    }

    pub(super) fn erased_ids(&self) -> impl Iterator<Item = &str> {
        self.erased().map(|manifest| &*manifest.sessions[0].id)
    }

    /// The claims of the erased sessions on the files that their agent may have left behind.
    pub(super) fn claims_of_erased(&self, survey: &Survey) -> Vec<Claim> {
        let places: BTreeSet<_> = self.erased().flat_map(|it| &it.items).map(|item| item.place.key()).collect();
        let left = survey.listing.items.iter().filter(|item| !places.is_empty() && places.contains(&item.place.key()));
        let ids = self.erased_ids().map(|id| (ID_KEY.to_owned(), id.to_owned()));
        left.flat_map(Item::claims).chain(ids).collect()
    }

    /// Names the tables in which the agent has left rows of the erased sessions. Rows go only with a session that is there.
    pub(super) fn rows_of_erased(&self, databases: &[Database]) -> Result<Option<Warning>> {
        let mut tables = Vec::new();
        for database in databases.iter().filter(|_| self.erased().next().is_some()) {
            let footprint = database.footprint(self.erased_ids().map(|id| (0, id)))?;
            let sizes = footprint.measure(&mut [])?;
            tables.extend(footprint.tables(&sizes).into_iter().map(|(table, _)| format!("`{table}`")));
        }
        let message = format!(
            "erasing leaves rows in {}, which the agent left behind when it deleted their session; to take them too, \
             `retain restore` the session first",
            tables.join(", ")
        );
        Ok((!tables.is_empty()).then(|| Warning::new(WarningCode::SurvivesErasure, message)))
    }
}

impl Judgement<'_> {
    /// A hold on any member of a family binds the rest, whether in the store, the trash or the backups. So it does what
    /// has the same id: the `namesakes` of sessions in the store, and a backup that has followed its session to the trash.
    pub(super) fn hold_relatives_of_backups(&mut self, namesakes: Trash, trash: &Trash, channel: &str, now: Timestamp) {
        let mut all = namesakes;
        all.bundles.extend(self.stand_ins.bundles.iter().cloned());
        if all.bundles.is_empty() && trash.bundles.iter().all(|bundle| bundle.manifest.backup.is_none()) {
            return;
        }
        all.bundles.extend(trash.bundles.iter().cloned());
        let inventory = &self.survey.inventory;
        let families = TrashedFamilies::new(&all, channel, inventory, relatives_in_store(&all, channel, inventory));
        for (location, hold) in families.held(&self.effective_holds.holds, now) {
            let session = match location {
                SessionLocation::Store(at) => &inventory.sessions[at],
                SessionLocation::Bundle(at) => &all.bundles[at].manifest.sessions[0],
            };
            self.effective_holds.holds[hold].relatives.insert(session.id.clone());
        }
    }

    /// Whether a stand-in is the parent or a child of a session in the store.
    fn has_split_family(&self) -> bool {
        let vanished = || self.stand_ins.bundles.iter().map(|backup| &backup.manifest.sessions[0]);
        let ids: BTreeSet<_> = vanished().map(|session| &session.id).collect();
        let mut parents = self.survey.inventory.sessions.iter().flat_map(Session::parents);
        vanished().flat_map(Session::parents).any(|id| self.survey.position(id).is_some())
            || (!ids.is_empty() && parents.any(|id| ids.contains(id)))
    }

    /// The hold on each held session that has no backup to stand in for it.
    pub(super) fn exposed(&self) -> BTreeMap<Text, Text> {
        let sessions = self.survey.inventory.sessions.iter().zip(&self.verdicts.sessions);
        let held = sessions.filter_map(|(session, verdict)| Some((session.id.clone(), verdict.held_by.clone()?)));
        held.filter(|(id, _)| self.backups.of(id).is_empty()).collect()
    }

    /// Reports those of the sessions that were [exposed](Self::exposed) at the last run that are gone now.
    pub(super) fn lost(&self, exposed: &BTreeMap<Text, Text>, now: Timestamp) -> Option<Warning> {
        let binds = |name: &Text| self.effective_holds.holds.iter().any(|hold| hold.name == *name && hold.is_live(now));
        let is_gone = |id: &str| self.survey.position(id).is_none() && self.backups.of(id).is_empty();
        let lost: Vec<_> = exposed.iter().filter(|(id, hold)| is_gone(id) && binds(hold)).collect();
        let (id, hold) = lost.first().filter(|_| self.survey.sees_all() && self.backups.unreachable.is_empty())?;
        let message = format!(
            "`{id}`{}, under the hold `{hold}`, has vanished from the store, and retain has no backup of it",
            and_more(lost.len())
        );
        Some(Warning::new(WarningCode::HeldVanished, message))
    }
}

impl Planner<'_> {
    /// Decides about each stand-in as if its session were in the store.
    pub(super) fn judge_stand_ins(
        &self,
        judgement: &Judgement,
        trash: &Trash,
        channel: &str,
        overlap: &Overlap,
    ) -> StandInFates {
        let Judgement { survey, stand_ins, .. } = judgement;
        let mut fates = StandInFates::default();
        if stand_ins.bundles.is_empty() || !matches!(self.scope, RunScope::Policy | RunScope::Remove) {
            return fates;
        }
        // A session is judged by its last backup, and the earlier ones go with that.
        let all = by_id(stand_ins);
        let judged = self.judge_backups(judgement, &all, channel);
        let unspared = self.without_spared_namesakes(judgement, &all, &judged, channel);
        let mut in_store = BTreeMap::<_, Vec<SessionIdx>>::new();
        for MemberVerdict { location, verdict, .. } in &judged {
            if let SessionLocation::Store(at) = location {
                in_store.entry(verdict.family).or_default().push(*at);
            }
        }
        let is_in_doubt = !judgement.sees_all_backups()
            || survey.has_unread_ties
            || judgement.unseen_relative(false, self.host.now).is_some();
        let bases_of_trashed: BTreeSet<_> = trash.bases().collect();

        let mut held = BTreeSet::new();
        for MemberVerdict { location, verdict, .. } in judged {
            let SessionLocation::Bundle(at) = location else { continue };
            let (id, copies) = (&all[at.index()][0].manifest.sessions[0].id, unspared[at.index()]);
            let is_due = takes_backup(&verdict) && !copies.is_empty();
            held.extend(verdict.held_by.map(|hold| (id.clone(), hold)));
            let is_needed = verdict.fate.action() == Action::Delete && bases_of_trashed.contains(id);
            let mut goes = is_due
                && !is_needed
                && !is_in_doubt
                && copies.iter().all(|copy| overlap.removes_backup(copy, verdict.fate));
            if goes && let Err(error) = copies.iter().try_for_each(|copy| copy.verify()) {
                fates.warnings.push(super::warnings::unreadable_bundle(&error));
                goes = false;
            }
            fates.fates.push(if goes { verdict.fate } else { Fate::Keep });
            for bundle in copies.iter().filter(|_| goes).cloned() {
                let relatives = in_store.get(&verdict.family).cloned().unwrap_or_default();
                let backup = Purge { bundle, relatives, is_erased: verdict.fate == Fate::Delete { erase: true } };
                match verdict.fate {
                    Fate::Trash { grace } => fates.trashed.push(Trashing { backup, grace }),
                    _ => fates.deleted.push(backup),
                }
            }
        }
        if let Some((id, hold)) = held.first().filter(|_| self.scope.is_policy()) {
            let message = format!(
                "`{id}`{}, under the hold `{hold}`, has vanished from the store; its backup stands in, and `retain \
                 restore` brings it back",
                and_more(held.len())
            );
            fates.warnings.push(Warning::new(WarningCode::HeldVanished, message));
        }
        fates
    }

    /// Lets no session go sooner, or for good, because the agent has deleted a part of some family. Gives each the milder
    /// removal that it has beside the stand-ins, and says whether any had to be blocked.
    pub(super) fn heed_stand_ins(&self, judgement: &mut Judgement, channel: &str) -> bool {
        if judgement.leaving().next().is_none() || !judgement.has_split_family() {
            return false;
        }
        let mut has_blocked = false;
        for MemberVerdict { location, verdict: joint, .. } in
            self.judge_backups(judgement, &by_id(&judgement.stand_ins), channel)
        {
            let SessionLocation::Store(at) = location else { continue };
            let own = &mut judgement.verdicts.sessions[at];
            // A size counts what is in the store, so only the store's own verdict says whether it fits.
            let merely_fits = own.cause == Cause::OverBudget && joint.cause == Cause::NotDue && joint.rule == own.rule;
            if merely_fits || !joint.fate.outlasts(own.fate) {
                continue;
            }
            if joint.fate.action().removes() {
                *own = Verdict { family: own.family, ..joint };
            } else {
                let why = format!("it stays beside the backups of what the agent has deleted: {}", joint.reason);
                judgement.survey.inventory.sessions[at].blocked = Some(why.into());
                has_blocked = true;
            }
        }
        has_blocked
    }

    /// Judges the last backup of each of `copies`, beside the sessions in the store.
    fn judge_backups(&self, judgement: &Judgement, copies: &[&[Bundle]], channel: &str) -> Vec<MemberVerdict> {
        let Judgement { survey, effective_holds, .. } = judgement;
        let mut last = Trash::default();
        last.bundles.extend(copies.iter().filter_map(|copies| copies.last()).cloned());
        // The agent's lists can have pinned it since.
        last.bundles.iter_mut().for_each(|bundle| survey.signals.apply_to(&mut bundle.manifest.sessions[0]));
        let families = TrashedFamilies::new(&last, channel, &survey.inventory, survey.inventory.indices());
        families.judge(&self.policy, &effective_holds.holds, self.host.now)
    }

    /// An id can have been used again. Gives `all` without the backups of each earlier session that would be had for longer
    /// than the `latest`, of its family, and of those before it.
    fn without_spared_namesakes<'b>(
        &self,
        judgement: &Judgement,
        all: &[&'b [Bundle]],
        latest: &[MemberVerdict],
        channel: &str,
    ) -> Vec<&'b [Bundle]> {
        let are_of_two = |[earlier, later]: &[Bundle; 2]| {
            let [earlier, later] = [earlier, later].map(|backup| &backup.manifest.sessions[0]);
            earlier.is_other_than(later.user.known(), later.created.known())
        };
        let (mut copies, mut earlier) = (all.to_vec(), all.to_vec());
        loop {
            let ends: Vec<_> = earlier.iter().map(|own| own.array_windows().rposition(are_of_two)).collect();
            if ends.iter().all(Option::is_none) {
                return copies;
            }
            for (own, end) in earlier.iter_mut().zip(ends) {
                *own = end.map_or(*own, |end| &own[..=end]);
            }
            // The same ids are judged, and so in the same order.
            for (own, latest) in self.judge_backups(judgement, &earlier, channel).iter().zip(latest) {
                if let SessionLocation::Bundle(at) = own.location
                    && (!takes_backup(&own.verdict) || own.verdict.fate.outlasts(latest.verdict.fate))
                {
                    let rest = &all[at.index()][earlier[at.index()].len()..];
                    copies[at.index()] = min_by_key(copies[at.index()], rest, |own| own.len());
                }
            }
        }
    }
}

fn by_id(stand_ins: &Trash) -> Vec<&[Bundle]> {
    stand_ins.bundles.raw.chunk_by(|a, b| a.manifest.sessions[0].id == b.manifest.sessions[0].id).collect()
}

/// A size counts what is in the store, so it takes no backup.
fn takes_backup(verdict: &Verdict) -> bool {
    verdict.fate.action().removes() && verdict.cause != Cause::OverBudget
}
