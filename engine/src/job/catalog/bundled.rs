//! Lists and searches the sessions that are in bundles.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use rayon::prelude::*;

use super::left_behind::LeftBehind;
use super::shelf::{Shelf, mark_unjudged};
use super::stored::outlook;
use super::{Listed, Origin, Outlook, Whereabouts};
use crate::conversation::records::Records;
use crate::conversation::source::Source;
use crate::conversation::users::recall_users;
use crate::decide::decide;
use crate::error::Result;
use crate::fs::dir::Dir;
use crate::layout::Layout;
use crate::plan::LocatedStore;
use crate::policy::Action;
use crate::session::{Inventory, Text};
use crate::state::State;
use crate::state::trash::{Bundle, Trash};
use crate::store::files::Place;

/// The bundles of one store.
struct Bundles {
    found: Vec<(Whereabouts, Arc<Bundle>)>,
    errors: Vec<String>,
}

impl Bundles {
    /// A backup counts only for a session that is provably gone: `stored` has all the ids in the store, if they are known.
    fn of(state: &State, trash: Trash, stored: Option<&[Text]>) -> Result<Self> {
        let mut bundles = Self { found: Vec::new(), errors: Vec::new() };
        bundles.add(Whereabouts::Trash, trash, state);
        if let Some(stored) = stored {
            let trashed: Vec<_> = bundles.ids().collect();
            let backups = state.backups()?;
            bundles.errors.extend(backups.unreachable.iter().map(ToString::to_string));
            let stand_ins = backups.stand_ins(stored.iter().chain(&trashed).map(|id| &**id));
            bundles.add(Whereabouts::Backup, stand_ins, state);
        }
        Ok(bundles)
    }

    fn add(&mut self, place: Whereabouts, Trash { bundles, unreadable, .. }: Trash, state: &State) {
        let own = bundles.into_iter().filter(|bundle| bundle.manifest.channel == state.channel);
        self.found.extend(own.map(|bundle| (place, Arc::new(bundle))));
        self.errors.extend(unreadable.iter().map(ToString::to_string));
    }

    fn ids(&self) -> impl Iterator<Item = Text> {
        self.found.iter().flat_map(|(_, bundle)| &bundle.manifest.sessions).map(|session| session.id.clone())
    }
}

/// The ids in a store's bundles.
pub(super) fn ids(located: &LocatedStore) -> Result<Vec<Text>> {
    let state = State::of(&located.store)?;
    Ok(Bundles::of(&state, state.trash()?, Some(&[]))?.ids().collect())
}

pub(super) fn records<'a>(layout: &'a Layout, bundle: &'a Bundle, data: &'a Dir, files: &'a [Place]) -> Records<'a> {
    let members = bundle.manifest.sessions.iter().map(|session| session.id.clone()).collect();
    Records { layout, source: Source::Bundle { bundle, data, files }, members }
}

impl Shelf<'_> {
    /// Call this after [`Self::add_stored`].
    pub(super) fn add_bundled(&mut self) {
        if let Err(error) = self.read_bundles() {
            self.errors.push(error.to_string());
        }
    }

    fn read_bundles(&mut self) -> Result<()> {
        let state = State::of(&self.located.store)?;
        let mut trash = state.trash()?;
        if self.query.with_users || self.query.user.is_some() {
            recall_users(&mut trash, &self.located.store);
        }
        let bundles = Bundles::of(&state, trash, self.knows_the_store.then_some(&self.ids))?;
        let read = bundles.found.iter().filter(|_| self.query.text.is_some() || self.query.with_named_files);
        let left_behind = LeftBehind::find(&self.located.store, read.map(|(_, bundle)| &**bundle), &self.ids)?;
        self.ids.extend(bundles.ids());
        if self.query.whereabouts == Some(Whereabouts::Store) {
            return Ok(());
        }
        self.errors.extend(bundles.errors);

        let wanted = bundles.found.par_iter().filter(|(place, _)| self.query.looks_in(*place));
        let (listed, errors): (Vec<_>, Vec<_>) =
            wanted.map(|(place, bundle)| self.members(*place, bundle, &state.data, &left_behind.of(bundle))).unzip();
        self.errors.extend(errors.into_iter().flatten());
        let mut listed: Vec<_> = listed.into_iter().flatten().rev().collect();
        // Of a session's backups, the newest that answers the query stands for it.
        let mut seen = HashSet::new();
        listed.retain(|session| session.whereabouts != Whereabouts::Backup || seen.insert(session.id.clone()));
        let judged =
            self.judge(&state, &bundles.found, &mut listed).inspect_err(|error| mark_unjudged(&mut listed, error));
        self.sessions.append(&mut listed);
        judged
    }

    /// The sessions of a bundle that may be listed, and why it could not be searched to its end.
    fn members(
        &self,
        place: Whereabouts,
        bundle: &Arc<Bundle>,
        data: &Dir,
        left_behind: &[Place],
    ) -> (Vec<Listed>, Option<String>) {
        let sessions = &bundle.manifest.sessions;
        let mut found = vec![Vec::new(); sessions.len()];
        let text = self.query.text.as_ref();
        let error = text.and_then(|text| {
            text.search(&records(&self.located.store.layout, bundle, data, left_behind), &mut found).err()
        });
        let error = error.map(|error| format!("in the bundle `{}`: {error}", bundle.name));

        let purge = bundle.manifest.end_of_grace(self.host);
        let action = if purge.is_some() { Action::Delete } else { Action::Keep };
        let fate = self.has_policy().then_some(Outlook { action, date: purge });
        let listed = (sessions.iter().zip(found).enumerate())
            .filter(|(_, (session, matches))| {
                session.id.starts_with(self.prefix) && (text.is_none() || !matches.is_empty())
            })
            .map(|(member, (session, matches))| {
                let origin = Origin::Bundle { bundle: Arc::clone(bundle), member, left_behind: left_behind.to_vec() };
                Listed { matches, fate, ..self.listed(session, place, origin) }
            });
        (listed.collect(), error)
    }

    /// Gives the listed sessions their holds and fates. A family can lie in several bundles, so all are judged together.
    fn judge(&mut self, state: &State, bundles: &[(Whereabouts, Arc<Bundle>)], listed: &mut [Listed]) -> Result<()> {
        let holds = if listed.is_empty() { Vec::new() } else { self.live_holds(state)? };
        if holds.is_empty() && !self.has_policy() {
            return Ok(());
        }
        if !holds.is_empty() && self.sessions.is_empty() && self.knows_the_store {
            self.judge_stored()?;
        }
        let mut sessions: Vec<_> = bundles.iter().rev().flat_map(|(_, it)| it.manifest.sessions.clone()).collect();
        sessions.sort_by(|a, b| a.id.cmp(&b.id));
        sessions.dedup_by(|older, newest| older.id == newest.id);
        let inventory = Inventory { sessions, ..self.empty_inventory(state)? };
        let names = self.holds_on(&inventory, &holds);
        let verdicts = decide(&self.job.policy, &holds, &inventory, self.host.now).sessions;
        let may_miss_holds =
            !holds.is_empty() && (!self.knows_the_store || self.sessions.iter().any(|it| it.unjudged.is_some()));
        for session in listed {
            let Some(at) = inventory.position(&session.id) else { continue };
            // A subagent can be trashed while its parent stays, and is then held with it.
            let root = &inventory.sessions[verdicts[at].family];
            let inherited = root.parents().filter_map(|id| self.held.get(id));
            session.holds =
                Vec::from_iter(names[at].iter().chain(inherited.flatten()).cloned().collect::<BTreeSet<_>>());
            if may_miss_holds && session.holds.is_empty() && root.parents().next().is_some() {
                session.unjudged = Some("its parent may be held, in a store that cannot be read in full".into());
            }
            session.fate = session.fate.map(|at_purge| match session.whereabouts {
                _ if !session.holds.is_empty() => Outlook { action: Action::Keep, date: None },
                Whereabouts::Backup => outlook(&verdicts[at], self.host),
                _ => at_purge,
            });
        }
        Ok(())
    }
}
