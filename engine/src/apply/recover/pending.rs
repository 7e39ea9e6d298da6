//! Decides whether a pending bundle may be dropped: only if its sessions are provably still in the store.
//!
//! Otherwise it gets its name and joins the trash, where a needless copy does no harm.

use std::io::{ErrorKind, Read};
use std::path::Path;

use crate::error::{IfExists, IoContext, Result};
use crate::fs::dir::{Dir, split};
use crate::host::{Host, Step};
use crate::plan::LocatedStore;
use crate::postgres;
use crate::rows::ROWS_FOLDER;
use crate::session::{FactName, FactSet, Session, SessionIdx};
use crate::sql::Access;
use crate::state::State;
use crate::state::bundle::{self, FILES_FOLDER, Manifest};
use crate::state::folder::Folder;
use crate::state::trash::PENDING;
use crate::store::files::Remover;
use crate::store::survey::Survey;
use crate::warning::{Warning, WarningCode, counted};

/// Reads the store's sessions, as a bundle's manifest describes them.
pub(super) fn survey<'a>(located: &'a LocatedStore, host: &Host) -> Result<Survey<'a>> {
    let databases = located.store.open_databases(Access::Read, host.now)?;
    let facts = FactSet::of(&[FactName::Created, FactName::Updated]);
    Survey::take(&located.store, &databases, facts, &Default::default(), host)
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
                Ok(manifest) if state.is_own_channel(&manifest.channel) => ours.push((folder, name, manifest)),
                Ok(_) => {}
                // It ends before its manifest does, so it was never finished, and nothing was removed on its account.
                Err(error) if error.is_io(ErrorKind::UnexpectedEof) => folder.remove(name)?,
                Err(_) => kept += keep(folder, &name, host)?,
            }
        }
    }
    if !ours.is_empty() {
        let mut remover = Remover::new(&state.data);
        let mut items = ours.iter().flat_map(|(.., manifest)| &manifest.items).filter(|item| item.shows_activity);
        items.try_for_each(|item| remover.put_back(&item.place))?;
        let survey = survey(located, host)?;
        for (folder, name, manifest) in &ours {
            if is_redundant(folder, name, manifest, &survey, &state.data) {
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

/// Whether the store provably has all that a bundle has.
///
/// | the bundle has | the proof |
/// |---|---|
/// | rows of the database of sessions | Each session is there, with a row, and began when the bundle says. One transaction removes all of a family's rows, before any file, so the rest is there too. |
/// | only files | Each file in the store still begins with what the bundle has of it. |
pub(super) fn is_redundant(folder: &Folder, name: &str, manifest: &Manifest, survey: &Survey, data: &Dir) -> bool {
    let database = survey.store.database.as_deref().and_then(Path::file_name);
    let database = survey.store.server.as_ref().map(|_| postgres::NAME.as_ref()).or(database);
    let own_rows = database.map(|name| format!("{ROWS_FOLDER}{}-", name.display()));
    let (mut has_rows, mut has_files) = (false, true);
    let read = bundle::read_entries(folder, name, |path, entry| {
        has_rows |= own_rows.as_ref().is_some_and(|start| path.to_string_lossy().starts_with(start));
        if let Ok(path) = path.strip_prefix(FILES_FOLDER)
            && !has_rows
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
        Ok(()) if has_rows => has_a_row && manifest.sessions.iter().zip(&found).all(is_same),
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
