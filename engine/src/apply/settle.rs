//! What follows a commit, or its failure: bundles get their names or go, and files go or stay.
//! A run and its recovery share this, and doing it twice does no harm.

use rayon::prelude::*;

use crate::error::{Error, IfExists, Result};
use crate::host::{Host, Step};
use crate::state::State;
use crate::state::record::FamilyIntent;
use crate::state::trash::PENDING;
use crate::store::dir::Dir;
use crate::store::files::{self, Found, Remover};

/// How many families a thread takes at a time.
const CHUNK: usize = 64;

/// What has become of a family.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Status {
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

pub(super) fn settle(state: &State, families: Vec<(&FamilyIntent, Status)>, host: &Host) -> Result<Settled> {
    let has_bundles = families.iter().any(|(family, _)| family.bundle.is_some());
    let trash: Vec<_> = if has_bundles { state.trash_folders()?.into_iter().flatten().collect() } else { Vec::new() };
    // Folder by folder, so that each thread opens few.
    let mut order: Vec<_> = (0..families.len()).collect();
    order.sort_by_key(|at| families[*at].0.files.first().map(|file| file.place.path.0.as_os_str()));
    let file_count: usize = families.iter().map(|(family, _)| family.files.len()).sum();

    let settle_chunk = |chunk: &[usize]| {
        let mut remover = Remover::new(&state.data);
        let settle_one = |&at: &usize| {
            let mut family = SettledFamily::default();
            family.error = family.settle(families[at], &trash, &mut remover, host).err();
            (at, family)
        };
        chunk.iter().map(settle_one).collect::<Vec<_>>()
    };
    let mut settled: Vec<_> =
        files::waiting_on_disk(file_count, || order.par_chunks(CHUNK).flat_map_iter(settle_chunk).collect());
    settled.sort_by_key(|(at, _)| *at);

    files::tidy(
        &state.data,
        settled.iter().filter(|(_, family)| family.has_left).flat_map(|(at, _)| &families[*at].0.files),
    );
    // A pending bundle that no journal names is thrown away, so its new name must be durable first.
    trash.iter().try_for_each(Dir::sync)?;
    Ok(Settled { families: settled.into_iter().map(|(_, family)| family).collect() })
}

impl SettledFamily {
    fn settle(
        &mut self,
        (intent, status): (&FamilyIntent, Status),
        trash: &[Dir],
        remover: &mut Remover,
        host: &Host,
    ) -> Result<()> {
        let remove = |remover: &mut Remover, file: &files::Doomed| {
            host.before(Step::Unlink, &file.place.path.0)?;
            remover.remove(file)
        };
        self.has_left = matches!(status, Status::Gone | Status::Replaced);
        if let (Status::UpToItsFiles, Some((first, others))) = (status, intent.files.split_first()) {
            let mut is_unchanged = !host.monitor.cancelled();
            for file in others {
                is_unchanged &= remover.inspect(file)? != Found::Changed;
            }
            let found = if is_unchanged { remove(remover, first)? } else { Found::Changed };
            self.has_left = found != Found::Changed;
            self.removed.push(found == Found::Unchanged);
        }
        if let Some(name) = &intent.bundle {
            let pending = format!("{name}{PENDING}");
            if self.has_left {
                publish(trash, &pending, name, host)?;
            } else {
                trash.iter().try_for_each(|folder| folder.remove(&pending))?;
            }
        }
        for file in intent.files.iter().skip(self.removed.len()).filter(|_| self.has_left && status != Status::Replaced)
        {
            self.removed.push(remove(remover, file)? == Found::Unchanged);
        }
        Ok(())
    }
}

fn publish(trash: &[Dir], pending: &str, name: &str, host: &Host) -> Result<()> {
    for folder in trash {
        host.before(Step::PublishBundle, folder.path())?;
        if folder.rename(pending, name).if_exists()?.is_some() || folder.meta(name).is_ok() {
            return Ok(());
        }
    }
    Err(Error::Invalid(format!("the bundle `{name}` is in no trash folder that can be reached, so its files stay")))
}
