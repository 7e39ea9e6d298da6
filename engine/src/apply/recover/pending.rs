//! Decides whether a pending bundle may be dropped: only if its sessions are provably still in the store.
//!
//! Otherwise it gets its name and joins the trash, where a needless copy does no harm.

use std::io::{ErrorKind, Read};
use std::iter::repeat;
use std::path::Path;

use crate::database::{Database, Exporter};
use crate::error::{IfExists, IoContext, Result};
use crate::fs::dir::{Dir, split};
use crate::host::{Host, Step};
use crate::plan::LocatedStore;
use crate::postgres;
use crate::rows::ROWS_FOLDER;
use crate::session::{FactName, FactSet, Session, SessionIdx};
use crate::sql::OwnerNumber;
use crate::state::State;
use crate::state::bundle::{self, FILES_FOLDER, Manifest};
use crate::state::coverage::RowOutline;
use crate::state::folder::Folder;
use crate::state::trash::PENDING;
use crate::store::files::Remover;
use crate::store::survey::{Survey, primary};
use crate::warning::{Warning, WarningCode, counted};

/// A pending bundle whose manifest can be read.
pub(super) struct Pending<'a> {
    pub(super) folder: &'a Folder,
    pub(super) name: String,
    pub(super) manifest: Manifest,
}

/// Drops or names each pending bundle of a store that no journal accounts for.
pub(super) fn settle_unclaimed(located: &LocatedStore, state: &State, host: &Host) -> Result<Option<Warning>> {
    let mut ours = Vec::new();
    // A folder that cannot be reached keeps its bundles, and every plan warns of it.
    let folders: Vec<_> = state.trash_folders()?.into_iter().flatten().collect();
    let mut kept = 0;
    for folder in &folders {
        for name in folder.names_ending(PENDING)? {
            match bundle::read_manifest(folder, &name) {
                Ok(manifest) if state.is_own_channel(&manifest.channel) => {
                    ours.push(Pending { folder, name, manifest })
                }
                Ok(_) => {}
                // It ends before its manifest does, so it was never finished, and nothing was removed on its account.
                Err(error) if error.is_io(ErrorKind::UnexpectedEof) => folder.remove(name)?,
                Err(_) => kept += keep(folder, &name, host)?,
            }
        }
    }
    if !ours.is_empty() {
        let mut remover = Remover::new(&state.data);
        let mut items = ours.iter().flat_map(|pending| &pending.manifest.items).filter(|item| item.shows_activity);
        items.try_for_each(|item| remover.put_back(&item.place))?;
        for (Pending { folder, name, .. }, is_redundant) in ours.iter().zip(redundant(&ours, located, host)?) {
            if is_redundant {
                folder.remove(name)?;
            } else {
                kept += keep(folder, name, host)?;
            }
        }
    }
    let message = format!(
        "an interrupted run left {} that may be the only copy; `retain trash list` now shows what is in them",
        counted(kept, "bundle")
    );
    Ok((kept > 0).then(|| Warning::new(WarningCode::BundleRecovered, message)))
}

fn keep(folder: &Folder, pending: &str, host: &Host) -> Result<usize> {
    host.before(Step::PublishBundle, folder.path())?;
    folder.rename(pending, pending.trim_end_matches(PENDING)).map(|()| 1)
}

/// For each of `bundles`, whether the store provably has all that is in it.
pub(super) fn redundant(bundles: &[Pending], located: &LocatedStore, host: &Host) -> Result<Vec<bool>> {
    if bundles.is_empty() {
        return Ok(Vec::new());
    }
    let store = &located.store;
    store.reading(host, || {
        let (databases, data) = (store.snapshot(host.now)?, store.open_data()?);
        let facts = FactSet::of(&[FactName::Created, FactName::Updated]);
        let survey = Survey::take(store, &databases, facts, &Default::default(), host)?;
        let members = bundles.iter().zip(0..).flat_map(|(pending, owner)| {
            pending.manifest.sessions.iter().filter_map(|session| survey.position(&session.id)).zip(repeat(owner))
        });
        let mark = |database| {
            let ids = members.flat_map(|(at, owner)| repeat(owner).zip(survey.ids_in(database, at)));
            Database::footprint(database, ids)
        };
        let footprint = primary(&databases).map(mark).transpose()?;
        let exporter = footprint.as_ref().map(Exporter::new).transpose()?;
        let judge = |(pending, owner)| Ok(is_redundant(pending, &rows_of(exporter.as_ref(), owner)?, &survey, &data));
        bundles.iter().zip(0..).map(judge).collect()
    })
}

/// The rows that the database of sessions has for one family.
fn rows_of(exporter: Option<&Exporter>, owner: OwnerNumber) -> Result<RowOutline> {
    let mut rows = RowOutline::default();
    if let Some(exporter) = exporter {
        exporter.copy(&(owner..owner + 1), &mut blake3::Hasher::new(), &mut |name, _, entry| {
            if name.starts_with(ROWS_FOLDER) { rows.add(entry, None).io_context("read", name) } else { Ok(()) }
        })?;
    }
    Ok(rows)
}

/// Whether the store, which has the rows `in_store` for a bundle's family, has all that is in the bundle.
///
/// | the bundle has | the proof |
/// |---|---|
/// | rows of the database of sessions | Each session is there and began when the bundle says, and each of those rows is there. They go before all else, so the rest is there too. |
/// | only files | Each file in the store still begins with what the bundle has of it. |
fn is_redundant(pending: &Pending, in_store: &RowOutline, survey: &Survey, data: &Dir) -> bool {
    let Pending { folder, name, manifest } = pending;
    let database = survey.store.database.as_deref().and_then(Path::file_name);
    let database = survey.store.server.as_ref().map(|_| postgres::NAME.as_ref()).or(database);
    let own_rows = database.map(|name| format!("{ROWS_FOLDER}{}-", name.display()));
    let (mut rows, mut has_files) = (RowOutline::default(), true);
    let read = bundle::read_entries(folder, name, |path, entry| {
        if own_rows.as_ref().is_some_and(|start| path.to_string_lossy().starts_with(start)) {
            rows.add(entry, None).io_context("read", path)?;
        } else if let Ok(path) = path.strip_prefix(FILES_FOLDER)
            && rows.is_empty()
            && entry.header().entry_type().is_file()
        {
            has_files &= begins_with(data, path, entry.size(), entry)?;
        }
        Ok(())
    });
    let found: Vec<_> = manifest.sessions.iter().map(|session| survey.position(&session.id)).collect();
    let has_a_row = found.iter().flatten().any(|at| survey.rows[*at].is_some());
    let is_same = |(then, now): (&Session, &Option<SessionIdx>)| {
        now.is_some_and(|now| is_same_session(then, &survey.inventory.sessions[now]))
    };
    match read {
        // A bundle that breaks off was never finished, or can never be restored.
        Err(error) if error.is_io(ErrorKind::UnexpectedEof) => found.iter().all(Option::is_some),
        Err(_) => false,
        Ok(()) if !rows.is_empty() => in_store.includes(&rows) && manifest.sessions.iter().zip(&found).all(is_same),
        Ok(()) => {
            has_files && found.iter().all(Option::is_some) && (has_a_row || survey.store.layout.has_transcripts())
        }
    }
}

/// Whether a session is the one in a bundle, and not a new one with its id.
fn is_same_session(then: &Session, now: &Session) -> bool {
    match then.created.known() {
        Some(created) => now.created.known() == Some(created),
        None => then.updated.known().is_some() && then.updated == now.updated,
    }
}

/// Whether the file at `path` in the data directory begins with these `size` bytes.
fn begins_with(data: &Dir, path: &Path, size: u64, bytes: impl Read) -> Result<bool> {
    let (folder, name) = split(path)?;
    let Some((file, _)) = data.descend(folder).and_then(|folder| folder.open_file(name)).if_exists()? else {
        return Ok(false);
    };
    let mut bytes = bytes.take(size);
    let is_same = bundle::same_content(file.take(size), &mut bytes).io_context("read", path)?;
    if bytes.limit() > 0 { Err(ErrorKind::UnexpectedEof).io_context("read", path) } else { Ok(is_same) }
}
