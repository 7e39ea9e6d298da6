//! How much of the disk a plan's bundles and backups will take, from compressing a sample of them.

use std::collections::BTreeMap;

use index_vec::{IndexVec, index_vec};

use super::StorePlan;
use crate::database::{Database, Exporter};
use crate::error::{Error, IoContext, Result};
use crate::fs::{FileType, in_blocks};
use crate::policy::Action;
use crate::session::SessionIdx;
use crate::sql::OwnerNumber;
use crate::state::compression::{Compressor, Trial};
use crate::store::files::Place;

/// How many families are tried at most. Each is picked with a chance that follows its size.
const PICKS: u64 = 16;
/// How much is read for each pick: a small part of all that is trashed, within these bounds.
const ALLOWANCE: (u64, u64) = (256 << 10, 4 << 20);
/// How much is read of a family that is most of the plan. Only a long stretch shows that it repeats itself.
const DOMINANT_ALLOWANCE: u64 = 64 << 20;
/// About what a manifest and the archive's headers come to.
const OVERHEAD: u64 = 600;
/// The most that is taken to be in every bundle, beside that.
const MOST_FIXED: f64 = 32_768.0;

/// A family that is tried.
struct Pick {
    bytes: u64,
    /// How many of the picks fell on it.
    hits: u64,
    owner: OwnerNumber,
}

impl StorePlan<'_> {
    /// The likely size of all its bundles on the disk.
    pub(super) fn estimate_bundles(&self, databases: &[Database]) -> Result<u64> {
        let trashed = || self.fates.indices().filter(|at| self.fates[*at].action() == Action::Trash);
        if trashed().next().is_none() {
            return Ok(0);
        }
        let mut sizes: IndexVec<SessionIdx, _> = index_vec![0; self.fates.len()];
        for at in trashed() {
            sizes[self.roots[at]] += self.survey.inventory.sessions[at].bytes.known().map_or(1, |bytes| *bytes.max(&1));
        }
        let root_of = |at: SessionIdx| (self.fates[at].action() == Action::Trash).then_some(self.roots[at]);
        let files_of = |root| {
            let planned = self.files.planned.iter().filter(|it| it.why.owner().and_then(root_of) == Some(root));
            planned.map(|planned| &planned.file.place).collect()
        };
        self.estimate(databases, &sizes, root_of, files_of)
    }

    /// The likely size of all its new backups on the disk.
    pub(super) fn estimate_backups(&self, databases: &[Database]) -> Result<u64> {
        let copies: BTreeMap<_, _> = self.backups.copies.iter().map(|copy| (copy.session, copy)).collect();
        if copies.is_empty() {
            return Ok(0);
        }
        let sizes = self.fates.indices().map(|at| copies.get(&at).map_or(0, |copy| copy.bytes.max(1))).collect();
        let files_of = |at| copies[&at].items.iter().map(|item| &item.place).collect();
        self.estimate(databases, &sizes, Some, files_of)
    }

    /// The likely size of bundles whose contents have these `sizes`. Each bundle goes by one of its sessions.
    fn estimate<'p>(
        &self,
        databases: &[Database],
        sizes: &IndexVec<SessionIdx, u64>,
        bundle_of: impl Fn(SessionIdx) -> Option<SessionIdx>,
        files_of: impl Fn(SessionIdx) -> Vec<&'p Place>,
    ) -> Result<u64> {
        let total: u64 = sizes.iter().sum();
        let mut picks = pick(sizes, total);
        // Small families are seldom picked, and one of them shows what every bundle has, such as a system prompt.
        let mut families: Vec<_> = sizes.iter_enumerated().map(|(at, it)| (*it, at)).filter(|it| it.0 > 0).collect();
        let quartile = families.len() / 4;
        let (bytes, small) = *families.select_nth_unstable(quartile).1;
        let owner = picks.len() as OwnerNumber;
        picks.entry(small).or_insert(Pick { bytes, hits: 0, owner });

        let members = || self.fates.indices().filter_map(|at| Some((picks.get(&bundle_of(at)?)?.owner, at)));
        let footprints = databases.iter().map(|database| {
            let ids =
                members().flat_map(|(owner, at)| self.survey.ids_leaving(database, at).map(move |id| (owner, id)));
            database.footprint(ids)
        });
        let footprints = footprints.collect::<Result<Vec<_>>>()?;
        let exporters = footprints.iter().map(Exporter::new).collect::<Result<Vec<_>>>()?;

        let mut compressor = Compressor::default();
        let mut tried = BTreeMap::new();
        for (root, pick) in &picks {
            let share = (total / 256).clamp(ALLOWANCE.0, ALLOWANCE.1) * pick.hits.max(1);
            let allowance = if pick.hits * 2 > PICKS { DOMINANT_ALLOWANCE } else { share };
            let trial = Trial::new(&mut compressor, pick.bytes, allowance).io_context("compress", "a sample")?;
            // What cannot be read counts at its full size. The run says why it cannot.
            let size = self.try_family(&files_of(*root), pick.owner, &exporters, trial).unwrap_or(pick.bytes);
            tried.insert(*root, size);
        }
        let mean = |of: &dyn Fn(SessionIdx) -> f64| {
            picks.iter().map(|(at, pick)| of(*at) / pick.bytes as f64 * pick.hits as f64).sum::<f64>() / PICKS as f64
        };
        // The line through the small family that has the right mean over the picks. Alike sizes give it no slope.
        let (rate, per_byte) = (mean(&|at| tried[&at] as f64), mean(&|_| 1.0));
        let spread = 1.0 - bytes as f64 * per_byte;
        let excess = if spread > 0.25 { (tried[&small] as f64 - bytes as f64 * rate) / spread } else { 0.0 };
        let fixed = excess.clamp(0.0, MOST_FIXED).min(rate / per_byte);
        let likely = |bytes: u64| (fixed + bytes as f64 * (rate - fixed * per_byte)) as u64;
        let size_of = |(bytes, root)| tried.get(&root).copied().unwrap_or(likely(bytes));
        Ok(families.into_iter().map(|family| in_blocks(size_of(family) + OVERHEAD)).sum())
    }

    fn try_family(&self, files: &[&Place], owner: OwnerNumber, rows: &[Exporter], mut trial: Trial) -> Result<u64> {
        for exporter in rows {
            exporter.copy_parents(&(owner..owner + 1), &mut |name, _, content| {
                trial.add(content).io_context("read", name)
            })?;
            let copied = exporter.copy(&(owner..owner + 1), &mut blake3::Hasher::new(), &mut |name, _, content| {
                trial.add(content).io_context("read", name)?;
                if trial.is_full() { Err(Error::Interrupted) } else { Ok(()) }
            });
            copied.or_else(|error| if trial.is_full() { Ok(()) } else { Err(error) })?;
        }
        let data = self.survey.store.open_data()?;
        for place in files {
            place.open_folder(&data)?.walk(place.name(), &mut |entry| match entry.meta.kind {
                FileType::RegularFile if !trial.is_full() => {
                    trial.add(&mut entry.parent.open_file(entry.name)?.0).io_context("read", entry.name)
                }
                _ => Ok(()),
            })?;
        }
        trial.finish().io_context("compress", "a sample")
    }
}

/// The families, by their roots, that lie at even steps through the `total` of their `sizes`.
fn pick(sizes: &IndexVec<SessionIdx, u64>, total: u64) -> BTreeMap<SessionIdx, Pick> {
    let steps_within =
        |bytes: u64| ((2 * u128::from(bytes * PICKS) + u128::from(total)) / (2 * u128::from(total))) as u64;
    let mut picks = BTreeMap::new();
    let mut passed = 0;
    for (root, &bytes) in sizes.iter_enumerated().filter(|(_, bytes)| **bytes > 0) {
        let hits = steps_within(passed + bytes) - steps_within(passed);
        passed += bytes;
        if hits > 0 {
            picks.insert(root, Pick { bytes, hits, owner: picks.len() as OwnerNumber });
        }
    }
    picks
}
