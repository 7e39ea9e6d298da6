//! Where records come from. The store yields the same entries as a bundle of it would have.

use std::io::Read;
use std::ops::Range;
use std::path::Path;

use crate::database::Exporter;
use crate::error::{IfExists, IfValid, Result};
use crate::fs::FileType;
use crate::fs::dir::{Dir, Visit};
use crate::sql::OwnerNumber;
use crate::state::bundle::{self, BundledItem};
use crate::state::trash::Bundle;
use crate::store::files::Place;

pub(crate) enum Source<'a> {
    /// A bundle, and the files of its sessions that stayed in the store.
    Bundle { bundle: &'a Bundle, data: &'a Dir, files: &'a [Place] },
    /// One session of a store.
    Store { rows: &'a [Exporter<'a>], owner: OwnerNumber, data: &'a Dir, files: &'a [Place] },
}

/// Rows, a large value or a file, named as in a bundle.
pub(super) struct Entry<'a> {
    pub(super) name: &'a Path,
    /// For a file, the match of a pattern that it is or is in.
    pub(super) item: Option<&'a Place>,
    pub(super) bytes: u64,
    pub(super) content: &'a mut dyn Read,
}

type Visitor<'a> = &'a mut dyn FnMut(Entry) -> Result<()>;

impl Source<'_> {
    pub(super) fn each(&self, visit: Visitor) -> Result<()> {
        match *self {
            Self::Bundle { bundle, data, files } => {
                each_in_bundle(bundle, visit)?;
                each_of_files(data, files, visit)
            }
            Self::Store { rows, owner, data, files } => {
                each_of_rows(rows, &(owner..owner + 1), visit)?;
                each_of_files(data, files, visit)
            }
        }
    }
}

fn each_in_bundle(bundle: &Bundle, visit: Visitor) -> Result<()> {
    let items = bundle.manifest.items.iter().enumerate();
    let starts: Vec<_> = items.map(|(at, item)| (item.prefix(at).join(&item.place.path.0), &item.place)).collect();
    bundle::read_entries(&bundle.folder, &bundle.name, |name, entry| {
        if !entry.header().entry_type().is_file() {
            return Ok(());
        }
        let item = starts.iter().find(|(start, _)| name.starts_with(start)).map(|(_, place)| *place);
        visit(Entry { name, item, bytes: entry.size(), content: entry })
    })
}

fn each_of_rows(exporters: &[Exporter], owners: &Range<OwnerNumber>, visit: Visitor) -> Result<()> {
    exporters.iter().try_for_each(|exporter| {
        exporter.copy(owners, &mut blake3::Hasher::new(), &mut |name, bytes, content| {
            visit(Entry { name: name.as_ref(), item: None, bytes, content })
        })
    })
}

fn each_of_files(data: &Dir, files: &[Place], visit: Visitor) -> Result<()> {
    files.iter().enumerate().try_for_each(|(index, place)| each_file(data, index, place, visit))
}

/// What the agent has removed since the listing is passed over.
fn each_file(data: &Dir, index: usize, place: &Place, visit: Visitor) -> Result<()> {
    let Some(folder) = place.open_folder(data).if_exists()? else { return Ok(()) };
    let start = BundledItem::prefix_of(place, index).join(place.path.0.parent().unwrap_or(Path::new("")));
    folder.walk(place.name(), &mut |Visit { parent, name, meta }| {
        let opened = (meta.kind == FileType::RegularFile).then(|| parent.open_file(name).if_exists());
        let Some((mut file, meta)) = opened.transpose()?.flatten() else { return Ok(()) };
        let below = parent.path().strip_prefix(folder.path()).if_valid().unwrap_or(Path::new(""));
        visit(Entry { name: &start.join(below).join(name), item: Some(place), bytes: meta.bytes, content: &mut file })
    })
}
