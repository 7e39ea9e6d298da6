//! What follows a commit, or its failure: bundles get their names or go, and files go or stay.
//! A run and its recovery share this, and doing it twice does no harm.

use std::thread;
use std::time::Duration;

use rayon::prelude::*;

use super::drop_backups;
use crate::error::{Error, IfExists, Result};
use crate::fs::dir::Dir;
use crate::fs::lease;
use crate::host::{Host, Step};
use crate::state::State;
use crate::state::folder::Folder;
use crate::state::journal::FamilyIntent;
use crate::state::trash::PENDING;
use crate::store::files::aside::have_writers;
use crate::store::files::{self, FileState, FileToRemove, Remover};

/// How many families a thread takes at a time.
const CHUNK: usize = 128;
/// Time enough for an `open` that found a file under its old name to show.
const OPEN_IN_FLIGHT: Duration = Duration::from_millis(2);

/// What has become of a family.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FamilyStatus {
    /// It has not been touched.
    Stayed,
    /// Its rows have gone.
    Gone,
    /// It has no rows, and goes now unless one of its files has changed.
    UpToItsFiles,
    /// It went, and the agent has made a session with its id since. The files may be that one's.
    Replaced,
    /// Only the next run can tell.
    Unknown,
}

#[derive(Debug, Default)]
pub(super) struct SettledFamily {
    pub(super) has_left: bool,
    /// For each of its files, whether this removed it.
    pub(super) removed: Vec<bool>,
    pub(super) error: Option<Error>,
}

pub(super) struct Settled {
    pub(super) families: Vec<SettledFamily>,
}

impl Settled {
    /// The places of the families that stayed, or the first error.
    pub(super) fn into_stayed(self) -> Result<Vec<usize>> {
        let stayed = (0..self.families.len()).filter(|at| !self.families[*at].has_left).collect();
        self.families.into_iter().find_map(|family| family.error).map_or(Ok(stayed), Err)
    }
}

pub(super) fn settle(state: &State, families: Vec<(&FamilyIntent, FamilyStatus)>, host: &Host) -> Result<Settled> {
    let data = &state.data;
    let has_bundles = families.iter().any(|(family, _)| family.bundle.is_some());
    // A bundle in a folder that cannot be reached stays pending, and `publish` then keeps the family's files.
    let trash: Vec<_> = if has_bundles { state.trash_folders()?.into_iter().flatten().collect() } else { Vec::new() };
    let unsettled = match &trash[..] {
        [folder @ Folder::Schema(_)] => settle_at_once(folder, &families).map(|()| None)?,
        folders => Some(folders),
    };
    let file_count = families.iter().map(|(family, _)| family.files.len()).sum();
    let mut families: Vec<_> = families.into_iter().enumerate().map(Settling::new).collect();
    // Folder by folder, so that each thread opens few.
    families.sort_by_key(|family| family.intent.files.first().map(|file| file.place.path.0.as_os_str()));

    let settle_chunk = |chunk: &mut [Settling]| {
        let mut remover = Remover::new(data);
        each(chunk, |family| family.move_aside(&mut remover, host));
        let checked = find_writers(chunk, data);
        if checked.is_ok() {
            each(chunk, |family| family.finish(unsettled, &mut remover, host));
        }
        each(chunk, |family| family.put_back(&mut remover));
        checked
    };
    // Without leases, each chunk costs one look at every process.
    let chunk = if lease::IS_SUPPORTED { CHUNK } else { CHUNK.max(families.len() / 8) };
    files::with_io_threads(file_count, || families.par_chunks_mut(chunk).map(settle_chunk).collect::<Vec<_>>())
        .into_iter()
        .collect::<Result<()>>()?;
    files::tidy(data, families.iter().filter(|family| family.result.has_left).flat_map(|family| &family.intent.files));
    // The journal is about to say that these bundles have their names.
    trash.iter().try_for_each(Folder::sync)?;
    // Where it is in doubt whether a family went, its bundle stays and so do its backups.
    let is_in_doubt = |family: &&Settling| family.status == FamilyStatus::Replaced && family.intent.bundle.is_some();
    let departed = families.iter().filter(|it| it.result.has_left && it.result.error.is_none() && !is_in_doubt(it));
    drop_backups::of_departed(state, &departed.map(|family| family.intent).collect::<Vec<_>>(), host)?;
    families.sort_by_key(|family| family.place);
    Ok(Settled { families: families.into_iter().map(|family| family.result).collect() })
}

/// Names or drops the bundles in a schema that are still pending. Those of a commit have their names from it.
fn settle_at_once(folder: &Folder, families: &[(&FamilyIntent, FamilyStatus)]) -> Result<()> {
    let pending = folder.names_ending(PENDING)?;
    let (mut named, mut dropped) = (Vec::new(), Vec::new());
    for (name, status) in families.iter().filter_map(|(family, status)| Some((family.bundle.as_ref()?, status))) {
        match (pending.binary_search(&format!("{name}{PENDING}")), status) {
            (Ok(at), FamilyStatus::Gone | FamilyStatus::Replaced) => named.push((&pending[at], name)),
            (Ok(at), _) => dropped.push(&pending[at]),
            (Err(_), _) => {}
        }
    }
    folder.rename_all(&named).and_then(|()| folder.remove_all(&dropped))
}

/// Does one step for every family. The first error of each is kept in its result.
fn each<'a>(families: &mut [Settling<'a>], mut step: impl FnMut(&mut Settling<'a>) -> Result<()>) {
    for family in families {
        let error = step(family).err();
        family.result.error = family.result.error.take().or(error);
    }
}

/// Notes which of the files that are aside some process can still write to.
fn find_writers(families: &mut [Settling], data: &Dir) -> Result<()> {
    let mut aside: Vec<_> = families.iter_mut().flat_map(|family| &mut family.aside).collect();
    if aside.is_empty() {
        return Ok(());
    }
    thread::sleep(OPEN_IN_FLIGHT);
    let answers = have_writers(data, &aside.iter().map(|file| &file.item.place).collect::<Vec<_>>())?;
    for (file, has_writer) in aside.iter_mut().zip(answers) {
        file.has_writer = has_writer;
    }
    Ok(())
}

/// One family on its way through [`settle`].
struct Settling<'a> {
    /// Where it is in the batch.
    place: usize,
    intent: &'a FamilyIntent,
    status: FamilyStatus,
    /// Its transcripts and other signs of activity, for as long as they are aside.
    aside: Vec<Aside>,
    result: SettledFamily,
}

/// A file that has been moved aside.
struct Aside {
    /// Where it is among the family's files.
    index: usize,
    item: FileToRemove,
    has_writer: bool,
}

impl Aside {
    /// Whether nothing has been added to it, and nothing can be.
    fn is_final(&self, remover: &mut Remover) -> Result<bool> {
        Ok(!self.has_writer && remover.inspect(&self.item)? == FileState::Unchanged)
    }
}

impl<'a> Settling<'a> {
    fn new((place, (intent, status)): (usize, (&'a FamilyIntent, FamilyStatus))) -> Self {
        let result = SettledFamily { removed: vec![false; intent.files.len()], ..SettledFamily::default() };
        Self { place, intent, status, aside: Vec::new(), result }
    }

    /// Moves aside the files that an agent may append to, where they are to go and look unchanged.
    fn move_aside(&mut self, remover: &mut Remover, host: &Host) -> Result<()> {
        let files = &self.intent.files;
        if self.status == FamilyStatus::UpToItsFiles {
            let mut is_as_planned = !files.is_empty() && !host.monitor.cancelled();
            for file in files {
                is_as_planned &= remover.inspect(file)? != FileState::Changed;
            }
            self.status = if is_as_planned { self.status } else { FamilyStatus::Stayed };
        }
        for (index, file) in files.iter().enumerate().filter(|(_, file)| file.shows_activity) {
            let goes = match self.status {
                FamilyStatus::UpToItsFiles => true,
                FamilyStatus::Gone => remover.inspect(file)? == FileState::Unchanged,
                FamilyStatus::Stayed | FamilyStatus::Replaced | FamilyStatus::Unknown => false,
            };
            if goes {
                host.before(Step::MoveAside, &file.place.path.0)?;
                if remover.move_aside(&file.place)? {
                    self.aside.push(Aside { index, item: file.aside(), has_writer: false });
                }
            }
        }
        Ok(())
    }

    /// Commits a family without rows, names or drops any bundle in `trash`, and removes the files.
    fn finish(&mut self, trash: Option<&[Folder]>, remover: &mut Remover, host: &Host) -> Result<()> {
        if self.result.error.is_some() {
            return Ok(());
        }
        self.result.has_left = match self.status {
            FamilyStatus::Gone | FamilyStatus::Replaced => true,
            FamilyStatus::UpToItsFiles => self.commit_by_first_file(remover, host)?,
            FamilyStatus::Stayed | FamilyStatus::Unknown => false,
        };
        if let Some((name, trash)) = self.intent.bundle.as_ref().zip(trash) {
            let pending = format!("{name}{PENDING}");
            if self.result.has_left {
                publish(trash, &pending, name, host)?;
            } else {
                trash.iter().try_for_each(|folder| folder.remove(&pending))?;
            }
        }
        if !self.result.has_left || self.status == FamilyStatus::Replaced {
            return Ok(());
        }
        for at in (0..self.aside.len()).rev() {
            host.before(Step::Unlink, &self.aside[at].item.place.path.0)?;
            if self.aside[at].is_final(remover)? {
                self.remove_aside(at, remover)?;
            }
        }
        for (index, file) in self.intent.files.iter().enumerate().filter(|(_, file)| !file.shows_activity) {
            host.before(Step::Unlink, &file.place.path.0)?;
            self.result.removed[index] = remover.remove(file)? == FileState::Unchanged;
        }
        Ok(())
    }

    /// Removes the first file of a family without rows, which is its commit, unless the agent has come back to it.
    fn commit_by_first_file(&mut self, remover: &mut Remover, host: &Host) -> Result<bool> {
        host.before(Step::Unlink, &self.intent.files[0].place.path.0)?;
        let mut may_go = !host.monitor.cancelled();
        for file in &self.aside {
            may_go &= file.is_final(remover)?;
        }
        if may_go && self.aside.first().is_some_and(|file| file.index == 0) {
            self.remove_aside(0, remover)?;
        }
        Ok(may_go)
    }

    fn remove_aside(&mut self, at: usize, remover: &mut Remover) -> Result<()> {
        remover.remove_inspected(&self.aside[at].item.place)?;
        self.result.removed[self.aside.remove(at).index] = true;
        Ok(())
    }

    /// Puts back whatever is still aside.
    fn put_back(&mut self, remover: &mut Remover) -> Result<()> {
        self.aside.drain(..).try_for_each(|file| remover.put_back(&self.intent.files[file.index].place))
    }
}

fn publish(trash: &[Folder], pending: &str, name: &str, host: &Host) -> Result<()> {
    for folder in trash {
        host.before(Step::PublishBundle, folder.path())?;
        if folder.rename(pending, name).if_exists()?.is_some() || folder.has(name)? {
            return Ok(());
        }
    }
    Err(Error::Unreadable(format!("the bundle `{name}` is in no trash folder that can be reached, so its files stay")))
}
