//! Which sessions are copied to the backups.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use foldhash::HashSet;
use index_vec::{IndexVec, index_vec};
use jiff::Timestamp;

use super::emptied::transcript_sizes;
use super::{Judgement, LocatedStore, Planner, RunScope, audit};
use crate::database::Database;
use crate::decide::has_protection;
use crate::error::Result;
use crate::layout::FileRole;
use crate::policy::{Backup, Protection};
use crate::rows::Size;
use crate::session::{Fact, SessionIdx, Text};
use crate::state::StoreState;
use crate::state::backups::{BackupFile, Backups};
use crate::state::bundle::BundledItem;
use crate::store::files::Extent;
use crate::store::files::claims::{Claim, needed_by};
use crate::store::files::listing::Item;
use crate::store::survey::{Survey, primary_file};

/// How many hexadecimal digits of a hash stand for a session's state.
const STAMP_DIGITS: usize = 16;

/// What a run does about a store's backups.
#[derive(Default)]
pub(crate) struct BackupPlan {
    pub(crate) existing: Backups,
    /// The sessions to copy, family by family.
    pub(crate) copies: Vec<Copy>,
    /// The backups of vanished sessions that move to the trash.
    pub(crate) to_trash: Vec<super::stand_ins::Trashing>,
    /// The hold on each held session that has no backup. `None` where the record of those stays as it is.
    pub(crate) exposed: Option<BTreeMap<Text, Text>>,
}

/// A session that has changed since its last backup.
pub(crate) struct Copy {
    pub(crate) session: SessionIdx,
    pub(crate) root: SessionIdx,
    /// Stands for its state as planned.
    pub(crate) stamp: String,
    pub(crate) items: Vec<BundledItem>,
    /// The files in those that only its relatives claim. Each is in its owner's backup, and so goes with that.
    pub(crate) unbundled: BTreeSet<PathBuf>,
    /// What else it needs of the store's files.
    pub(crate) keeps: Vec<Claim>,
    /// The size of its rows and of those files.
    pub(crate) bytes: u64,
    pub(crate) transcript_bytes: u64,
}

impl Planner<'_> {
    /// Which sessions this command backs up.
    pub(super) fn backup_mode(&self, located: &LocatedStore, stored: &StoreState) -> Backup {
        match self.scope {
            RunScope::Policy => located.spec.backup,
            RunScope::Keep if !stored.declines_backups => Backup::Held,
            _ => Backup::Never,
        }
    }

    /// The sessions that stay, that `mode` wants a backup of, and whose last one is out of date or damaged.
    pub(super) fn choose_copies(
        &self,
        mode: Backup,
        located: &LocatedStore,
        judgement: &Judgement,
        databases: &[Database],
    ) -> Result<Vec<Copy>> {
        let Judgement { survey, verdicts, backups, .. } = judgement;
        let mut wanted = wanted(mode, judgement);
        // Who keeps a session wants it safe now, even in the middle of a conversation.
        if !wanted.is_empty() && *self.scope != RunScope::Keep {
            let busy = busy_families(judgement, self.host.now);
            wanted.retain(|at| !busy.contains(&verdicts.sessions[*at].root()));
        }
        if wanted.is_empty() {
            return Ok(Vec::new());
        }
        let files = file_digests(survey);
        let (mut due, mut current) = (HashSet::default(), Vec::new());
        // A run that names no folder is content with a copy in any.
        let folder = located.backups.as_deref().map(|named| named.canonicalize().unwrap_or_else(|_| named.to_owned()));
        let is_in_place = |file: &&BackupFile| folder.as_ref().is_none_or(|it| file.folder.path().parent() == Some(it));
        for &at in &wanted {
            match backups
                .of(survey.id(at))
                .iter()
                .rfind(is_in_place)
                .filter(|last| is_current(last, survey, at, files[at]))
            {
                Some(last) => current.push((at, last)),
                None => due.extend([at]),
            }
        }
        due.extend(audit::failing(&current, judgement, databases, self.host.now)?);
        if due.is_empty() {
            return Ok(Vec::new());
        }
        let transcripts = transcript_sizes(survey);
        let root_of = |at: &SessionIdx| verdicts.sessions[*at].root();
        let roots: HashSet<_> = due.iter().map(root_of).collect();
        let members = wanted.into_iter().filter(|at| roots.contains(&root_of(at))).collect();
        let needed = needed_by(&members, root_of, survey, primary_file(databases), self.host.now)?;
        // Only the folder around such a file shows that it has changed.
        let inside = due.iter().filter_map(|at| needed.get(at)).flat_map(|it| it.of_relatives.values().copied());
        due.extend(Vec::from_iter(inside));
        let mut rows = vec![Size::default(); survey.inventory.sessions.len()];
        for database in databases {
            let ids = due.iter().flat_map(|at| survey.ids_in(database, *at).map(|id| (at.raw(), id)));
            database.footprint(ids)?.measure(&mut rows)?;
        }
        let data = survey.store.open_data()?;
        // What cannot be read is not copied, and the run says why.
        let weigh = |item: &BundledItem| Extent::of(&item.place.open_folder(&data)?, item.place.name(), drop);
        let copy = |&session: &SessionIdx| {
            let bundled = |item: &&Item| BundledItem {
                place: item.place.clone(),
                shows_activity: item.line.role != FileRole::Side,
                shared: !survey.claimants(item).eq([session]),
            };
            let needed = needed.get(&session);
            let items: Vec<_> = needed.into_iter().flat_map(|it| &it.items).map(bundled).collect();
            let keeps = needed.into_iter().flat_map(|it| &it.keeps).cloned().collect();
            let bytes =
                rows[session.index()].bytes + items.iter().flat_map(weigh).flatten().map(|it| it.bytes).sum::<u64>();
            let (root, stamp) = (root_of(&session), stamp(survey, session, files[session], survey.is_whole()));
            Copy {
                session,
                root,
                stamp,
                items,
                unbundled: needed.into_iter().flat_map(|it| it.of_relatives.keys()).cloned().collect(),
                keeps,
                bytes,
                transcript_bytes: transcripts[session].bytes.unwrap_or(0),
            }
        };
        let mut copies: Vec<_> = due.iter().map(copy).collect();
        copies.sort_by_key(|copy| (copy.root, copy.session));
        Ok(copies)
    }
}

/// The sessions that stay and that `mode` covers, with those that they cannot be resumed without.
fn wanted(mode: Backup, Judgement { survey, verdicts, .. }: &Judgement) -> Vec<SessionIdx> {
    let stays = |at: &SessionIdx| !verdicts.sessions[*at].fate.action().removes();
    let staying = survey.inventory.indices().filter(stays);
    match mode {
        Backup::Never => Vec::new(),
        Backup::All => staying.collect(),
        Backup::Held => {
            let mut waiting: Vec<_> = staying.filter(|at| verdicts.sessions[*at].held_by.is_some()).collect();
            let mut found = BTreeSet::new();
            while let Some(at) = waiting.pop() {
                if found.insert(at) {
                    waiting.extend(survey.inventory.sessions[at].bases().filter_map(|base| survey.position(base)));
                }
            }
            found.into_iter().filter(stays).collect()
        }
    }
}

/// The roots of the families that were used within the hour.
fn busy_families(Judgement { survey, verdicts, .. }: &Judgement, now: Timestamp) -> BTreeSet<SessionIdx> {
    let recent =
        survey.inventory.indexed().filter(|(_, it)| has_protection(it, Protection::Recent, now) == Fact::Known(true));
    recent.map(|(at, _)| verdicts.sessions[at].root()).collect()
}

/// For each session, a sum over the names of its files and the extents of those that show activity.
/// Every survey measures those, and so this costs no reading.
pub(super) fn file_digests(survey: &Survey) -> IndexVec<SessionIdx, u64> {
    let mut digests: IndexVec<SessionIdx, _> = index_vec![0_u64; survey.inventory.sessions.len()];
    for (item, extent) in survey.listing.items.iter().zip(&survey.extents) {
        let mut hasher = blake3::Hasher::new();
        hasher.update(item.place.path.0.as_os_str().as_encoded_bytes());
        if let Some(extent) = extent.filter(|_| item.line.role != FileRole::Side) {
            hasher.update(&extent.bytes.to_le_bytes());
            hasher.update(&extent.newest.unwrap_or_default().as_nanosecond().to_le_bytes());
        }
        let mut digest = [0; 8];
        hasher.finalize_xof().fill(&mut digest);
        for claimant in survey.claimants(item) {
            digests[claimant] = digests[claimant].wrapping_add(u64::from_le_bytes(digest));
        }
    }
    digests
}

/// Whether a backup is of the session as it is now, with this digest of its `files`.
pub(super) fn is_current(backup: &BackupFile, survey: &Survey, at: SessionIdx, files: u64) -> bool {
    let has_stamp = |is_sure| backup.has_stamp(&stamp(survey, at, files, is_sure));
    has_stamp(true) || (!survey.is_whole() && has_stamp(false))
}

/// Stands for the state of a session. It is made only of what is read under every policy. A backup whose
/// facts or files are not sure has another stamp, so that the next whole reading of the store replaces it.
fn stamp(survey: &Survey, at: SessionIdx, files: u64, is_sure: bool) -> String {
    let session = &survey.inventory.sessions[at];
    let mut hasher = blake3::Hasher::new();
    hasher
        .update(&files.to_le_bytes())
        .update(&[u8::from(session.pinned == Fact::Known(true)) + 2 * u8::from(!is_sure)]);
    if survey.rows[at].is_some() {
        let (times, texts) = ([&session.created, &session.updated], [&session.title, &session.project]);
        let row = (times.map(Fact::known), texts.map(Fact::known), session.tokens.known(), session.open.known());
        hasher.update(&serde_json::to_vec(&row).unwrap_or_default());
    }
    hasher.finalize().to_hex()[..STAMP_DIGITS].to_owned()
}
