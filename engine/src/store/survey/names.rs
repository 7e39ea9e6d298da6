//! Finds sessions by their ids, and by the other names that they go by.

use foldhash::HashMap;

use jiff::Timestamp;

use super::Survey;
use crate::database::Database;
use crate::error::Result;
use crate::session::{SessionIdx, Text};
use crate::store::files::listing::Item;

#[derive(Default)]
pub(super) struct Names {
    /// Only where there are many files to look up: otherwise a search of the sorted sessions is cheaper.
    by_id: Option<HashMap<Text, SessionIdx>>,
    /// Each alias with its session, sorted by session.
    aliases: Vec<(SessionIdx, String)>,
    /// The sessions that go by each alias.
    by_alias: HashMap<String, Vec<SessionIdx>>,
}

impl Survey<'_> {
    /// Call this once the sessions are sorted.
    pub(super) fn index_names(&mut self) {
        let sessions = &self.inventory.sessions;
        if self.listing.items.len() > sessions.len() / 8 {
            self.names.by_id = Some(self.inventory.indexed().map(|(at, session)| (session.id.clone(), at)).collect());
        }
        let items = &self.listing.items;
        let mut names: Vec<_> =
            self.transcripts().filter_map(|(at, id)| Some((self.position(id)?, items[at].place.name()))).collect();
        names.sort_unstable();
        let mut rest = &names[..];
        for (at, session) in self.inventory.indexed() {
            let own = rest.split_off(..rest.iter().take_while(|(owner, _)| *owner == at).count()).unwrap_or_default();
            let own: Vec<_> = own.iter().map(|(_, name)| *name).collect();
            for alias in
                self.store.adapter.aliases(&session.id, &own).into_iter().filter(|alias| **alias != *session.id)
            {
                self.names.by_alias.entry(alias.clone()).or_default().push(at);
                self.names.aliases.push((at, alias));
            }
        }
    }

    pub(crate) fn position(&self, id: &str) -> Option<SessionIdx> {
        self.names.by_id.as_ref().map_or_else(|| self.inventory.find(id), |by_id| by_id.get(id).copied())
    }

    pub(crate) fn id(&self, session: SessionIdx) -> &str {
        &self.inventory.sessions[session].id
    }

    /// The sessions that have this id or alias.
    pub(crate) fn named(&self, name: &str) -> impl Iterator<Item = SessionIdx> {
        self.position(name).into_iter().chain(self.names.by_alias.get(name).into_iter().flatten().copied())
    }

    /// The sessions whose id or alias an item bears.
    pub(crate) fn claimants(&self, item: &Item) -> impl Iterator<Item = SessionIdx> {
        item.ids().flat_map(|id| self.named(id))
    }

    pub(crate) fn aliases_of(&self, session: SessionIdx) -> impl Iterator<Item = &str> {
        let first = self.names.aliases.partition_point(|(owner, _)| *owner < session);
        self.names.aliases[first..]
            .iter()
            .take_while(move |(owner, _)| *owner == session)
            .map(|(_, alias)| alias.as_str())
    }

    /// The values of the id key that a session holds in `database`.
    pub(crate) fn ids_in(&self, database: &Database, session: SessionIdx) -> impl Iterator<Item = &str> {
        let takes_aliases = !database.is_primary();
        [&*self.inventory.sessions[session].id]
            .into_iter()
            .chain(self.aliases_of(session).filter(move |_| takes_aliases))
    }

    /// Those of them whose rows go with it. In the other databases, rows stay for as long as a sibling has the session too.
    pub(crate) fn ids_leaving(&self, database: &Database, session: SessionIdx) -> impl Iterator<Item = &str> {
        let is_shared = !database.is_primary() && self.also_in_sibling.contains(&session);
        self.ids_in(database, session).filter(move |_| !is_shared)
    }

    /// Notes the sessions that a sibling has too, if there are `databases` that both use.
    pub(super) fn look_in_siblings(&mut self, databases: &[Database], now: Timestamp) -> Result<()> {
        if databases.iter().all(|database| database.is_primary()) {
            return Ok(());
        }
        for path in self.store.siblings()? {
            let (sibling, mut shared) = (self.store.open_sibling(&path, now)?, Vec::new());
            if !sibling.is_empty() {
                sibling.each_id(|id| shared.extend(self.position(id)))?;
            }
            self.also_in_sibling.extend(shared);
        }
        Ok(())
    }
}
