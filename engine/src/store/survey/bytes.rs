//! The sizes of a store's files and sessions. They are measured only where something needs them.

use index_vec::{IndexVec, index_vec};
use jiff::Timestamp;

use super::{Survey, primary_file};
use crate::database::Database;
use crate::error::Result;
use crate::session::{Fact, SessionIdx};
use crate::sql::LabelledSize;
use crate::sqlite;
use crate::store::files::Extent;
use crate::store::files::claims::last_holders;
use crate::store::files::listing::{ItemIdx, inside_any};
use crate::warning::{Warning, WarningCode};

/// Finding who names each file reads every message, which a quick look at a larger database cannot afford.
const MOST_SEARCHED_IN_A_SAMPLE: u64 = 1 << 30;

impl Survey<'_> {
    /// Measures those of the chosen items that have not been. One that cannot be read stays unmeasured.
    pub(crate) fn weigh(&mut self, chosen: impl Iterator<Item = ItemIdx>) -> Result<()> {
        let chosen: Vec<_> = chosen.filter(|at| self.extents[*at].is_none()).collect();
        let data = self.store.open_data()?;
        let weighed = self.listing.each(&data, &chosen, |folder, item| Extent::of(folder, item.place.name(), drop));
        for (at, extent) in chosen.into_iter().zip(weighed) {
            match extent {
                Ok(extent) => self.extents[at] = extent,
                Err(error) => {
                    self.unweighed.push(at);
                    self.warnings.push(Warning::new(WarningCode::FileUnreadable, format!("{error}; it stays")));
                }
            }
        }
        Ok(())
    }

    /// Makes unknown each size that may be too small, since a part of the session could not be read.
    pub(crate) fn forget_partial_sizes(&mut self, now: Timestamp) -> Result<()> {
        let unweighed: Vec<_> =
            self.unweighed.iter().map(|at| self.claimants(&self.listing.items[*at]).next()).collect();
        let unread = self.listing.unread().map(|gap| format!("{}, so no session's `bytes` is known", gap.error));
        self.warnings.extend(unread.map(|message| Warning::new(WarningCode::FileUnreadable, message)));
        let may_be_any = unweighed.contains(&None)
            || self.listing.unread().is_some()
            || !self.store.damaged_databases(now)?.is_empty();
        let partial: Vec<_> =
            if may_be_any { self.inventory.indices().collect() } else { unweighed.into_iter().flatten().collect() };
        partial.into_iter().for_each(|at| self.inventory.sessions[at].bytes = Fact::Unknown);
        Ok(())
    }

    /// Fills in every session's `bytes`, from a `sample` of each large table if one is given.
    /// Gives the size of each database's tables on the way.
    pub(crate) fn measure_bytes(&mut self, databases: &[Database], sample: Option<u64>) -> Result<Vec<LabelledSize>> {
        let mut bytes: IndexVec<SessionIdx, _> = index_vec![0_u64; self.inventory.sessions.len()];
        let mut last: (String, Option<SessionIdx>) = Default::default();
        let mut charge = |id: &str, size| {
            if last.0 != id {
                last = (id.to_owned(), self.named(id).next());
            }
            if let Some(session) = last.1 {
                bytes[session] += size;
            }
        };
        let mut tables = Vec::new();
        for database in databases {
            tables.extend(database.owned_sizes(sample, &mut charge)?);
        }
        let mut owned: Vec<_> = self
            .listing
            .items
            .indices()
            .filter_map(|at| Some((at, self.claimants(&self.listing.items[at]).next()?)))
            .collect();
        let is_affordable =
            |database: &&sqlite::Database| sample.is_none() || database.disk_bytes() <= MOST_SEARCHED_IN_A_SAMPLE;
        if let Some(primary) = primary_file(databases).filter(|_| self.is_complete).filter(is_affordable) {
            owned.extend(last_holders(self, primary)?);
        }
        self.weigh(owned.iter().map(|(item, _)| *item))?;
        let is_inside = inside_any(owned.iter().map(|(at, _)| &self.listing.items[*at]));
        for &(item, session) in owned.iter().filter(|(at, _)| !is_inside(&self.listing.items[*at])) {
            bytes[session] += self.extents[item].map_or(0, |extent| extent.bytes);
        }
        for (session, bytes) in self.inventory.sessions.iter_mut().zip(bytes) {
            session.bytes = Fact::Known(bytes);
        }
        Ok(tables)
    }
}
