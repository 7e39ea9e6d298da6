//! A survey for looking, which opens no transcript until it is told which sessions matter. Nothing may be removed by it.

use std::collections::BTreeSet;

use foldhash::HashMap;
use index_vec::{IndexVec, index_vec};

use super::{RowState, Survey, absorb_all, primary, primary_file, with_state};
use crate::database::Database;
use crate::error::{Error, Result};
use crate::host::Host;
use crate::layout::{FileRole, ID_KEY};
use crate::session::{FactName, FactSet, Session, SessionIdx, Text};
use crate::sqlite::{self, ClaimKind, HeldValue};
use crate::store::Store;
use crate::store::files::Place;
use crate::store::files::listing::{self, ItemIdx, Listing, inside_any};

impl<'a> Survey<'a> {
    /// The sessions whose ids begin with `prefix`, and their relatives among the rows, with the `facts` that rows give.
    pub(crate) fn skim(store: &'a Store, databases: &[Database], prefix: &str, facts: FactSet) -> Result<Self> {
        let mut survey = Self::empty(store);
        let mut found = Vec::new();
        let mut roots = store.roots.clone();
        if let Some(primary) = primary(databases).filter(|database| !database.is_empty()) {
            found = rows_from(primary, prefix, facts)?;
            roots.extend(primary.file().map(listing::roots).transpose()?.into_iter().flatten());
        }
        survey.listing = Listing::take_bearing(&store.layout, &store.open_data()?, &roots, prefix);
        survey.extents = index_vec![None; survey.listing.items.len()];
        survey.set_sessions(found);
        Ok(survey)
    }

    /// What may hide sessions, or files of theirs.
    pub(crate) fn blind_spots(&self) -> impl Iterator<Item = String> {
        let gaps = self.listing.gaps.iter().filter(|gap| !gap.is_absent_root()).map(|gap| gap.error.to_string());
        let hidden = self.listing.hidden.iter().filter(|hidden| hidden.is_transcript);
        let gaps = gaps.chain(self.listing.nameless.iter().map(|unread| unread.why.clone()));
        gaps.chain(hidden.map(|hidden| format!("`{}` is behind a symlink, and was not read", hidden.path.display())))
    }

    /// Reads the transcripts of the `chosen` sessions, and gives the errors of those that cannot be read.
    pub(crate) fn describe_only(
        &mut self,
        chosen: &BTreeSet<SessionIdx>,
        databases: &[Database],
        facts: FactSet,
        host: &Host,
    ) -> Result<Vec<Error>> {
        let data = self.store.open_data()?;
        let signs = self.listing.items.iter_enumerated().filter(|(_, item)| item.line.role != FileRole::Side);
        let (items, owners): (Vec<ItemIdx>, Vec<SessionIdx>) =
            signs.filter_map(|(at, item)| Some((at, self.claimants(item).find(|it| chosen.contains(it))?))).unzip();
        let described = self.listing.each(&data, &items, |folder, item| self.describe(folder, item, facts));
        let (mut by_owner, mut errors) = (HashMap::<_, Vec<_>>::default(), Vec::new());
        for ((item, owner), described) in items.into_iter().zip(owners).zip(described) {
            let (description, extent) = described.unwrap_or_else(|error| {
                errors.push(error);
                (Session::default(), None)
            });
            self.extents[item] = extent;
            by_owner.entry(owner).or_default().push(description);
        }
        for (owner, descriptions) in by_owner {
            absorb_all(&mut self.inventory.sessions[owner], descriptions);
        }
        self.store.adapter.supplement(self.store, primary_file(databases), &mut self.inventory.sessions)?;
        self.complete(primary(databases), None);
        if facts.contains(FactName::Repo) {
            self.look_up_remotes(false, host);
        }
        Ok(errors)
    }

    /// The files that bear each session's id. With `claims`, the database of sessions, also those that its rows name.
    pub(crate) fn files_by_session(
        &self,
        claims: Option<&sqlite::Database>,
    ) -> Result<IndexVec<SessionIdx, Vec<Place>>> {
        let items = &self.listing.items;
        let mut owned: IndexVec<SessionIdx, _> = index_vec![BTreeSet::new(); self.inventory.sessions.len()];
        let mut by_key = HashMap::<&str, HashMap<&str, Vec<ItemIdx>>>::default();
        // What needs a survivor serves a whole checkout, and is no record of a session.
        for (at, item) in items.iter_enumerated().filter(|(_, item)| !item.line.needs_survivor) {
            for session in self.claimants(item) {
                owned[session].insert(at);
            }
            for (key, value) in item.values.iter().filter(|(key, _)| *key != ID_KEY) {
                by_key.entry(key).or_default().entry(value).or_default().push(at);
            }
        }
        let claim = |HeldValue { session, key, value, kind }: HeldValue| {
            if let Some((session, named)) = self.position(session).zip(by_key[key].get(value))
                && kind != ClaimKind::Keeps
            {
                owned[session].extend(named);
            }
        };
        if let Some(database) = claims {
            database.each_held_value(|key| by_key.contains_key(key), claim)?;
        }
        let places = |owned: BTreeSet<ItemIdx>| {
            let own = || owned.iter().map(|at| &items[*at]);
            let is_inside = inside_any(own());
            own().filter(|item| !is_inside(item)).map(|item| item.place.clone()).collect()
        };
        Ok(owned.into_iter().map(places).collect())
    }
}

fn rows_from(database: &Database, prefix: &str, facts: FactSet) -> Result<Vec<(Session, Option<RowState>)>> {
    let query = database.session_query(facts)?.ok_or_else(|| database.lacks_sessions())?;

    let mut found = Vec::new();
    if prefix.is_empty() {
        query.all(|row| found.push(with_state(row)))?;
        return Ok(found);
    }
    let mut ids = BTreeSet::<Text>::new();
    database.each_id(|id| ids.extend(id.starts_with(prefix).then(|| id.into())))?;
    let mut asked = 0;
    while ids.len() > asked {
        asked = ids.len();
        found.clear();
        query.around(ids.iter().map(|id| &**id), |row| found.push(with_state(row)))?;
        ids.extend(found.iter().flat_map(|(session, _)| session.parents().chain([&session.id])).cloned());
    }
    Ok(found)
}
