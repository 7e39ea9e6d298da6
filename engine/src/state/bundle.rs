//! A trash bundle: one family as a tar archive in a checksummed zstd frame. `docs/formats.md` describes it.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use tar::{EntryType, Header};
use zstd::zstd_safe::{BLOCKSIZE_MAX, DCtx, ResetDirective};

use super::compression::{Compressor, WideWindow};
use super::folder::{Folder, NewFile};
use super::{Versioned, parse_versioned};
use crate::database::Exporter;
use crate::error::{Error, IfValid, IoContext, Result};
use crate::fs::dir::{Dir, Visit};
use crate::fs::{FileType, RawPath};
use crate::host::{Host, Step};
use crate::rows::Sink;
use crate::session::{Fact, FactName, FactSet, Session, Text};
use crate::sql::OwnerNumber;
use crate::store::files::Place;
use crate::store::files::claims::Claim;

const MANIFEST: &str = "manifest.json";
pub(crate) const FILES_FOLDER: &str = "files";

/// Free space is checked again after this many bytes.
const CHECK_EVERY: u64 = 1 << 20;

/// The most of a file that is in memory on its way into or out of a bundle.
const BUFFER: u64 = 256 << 10;

/// How much of a bundle is read at once.
const READ_SIZE: u64 = 32 << 10;

/// A decompressor of this size or more is not kept for the next bundle.
const MAX_KEPT_CONTEXT: usize = 4 << 20;

/// The first entry of a bundle.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub(crate) run: String,
    pub(crate) kind: Text,
    /// Which of the stores in the data directory it came from.
    pub(crate) channel: String,
    /// Where its store was. The first release did not record that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) origin: Option<Origin>,
    /// Set if it was written as a backup, even once it has moved to the trash.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) backup: Option<BackupMark>,
    pub(crate) trashed: Timestamp,
    /// When its grace ends; never, if null.
    pub(crate) purge: Option<Timestamp>,
    /// How far a past `--now` has put both of those behind the clock.
    #[serde(default, skip_serializing_if = "SignedDuration::is_zero")]
    pub(crate) backdated: SignedDuration,
    /// The root first.
    pub(crate) sessions: Vec<Session>,
    /// The facts that the store's layout did not have. Under a layout that has one, it is unknown for these sessions.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) unsupplied: Vec<String>,
    pub(crate) items: Vec<BundledItem>,
    /// What it claims of the files that stayed in the store. They become pending once it is purged.
    pub(crate) claims: Vec<Claim>,
    /// What else it needs of them.
    pub(crate) keeps: Vec<Claim>,
}

/// Where a bundle was written, so that a restore elsewhere can repoint its paths.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub(crate) data: RawPath,
    /// The home of the store's owner.
    pub(crate) home: Option<String>,
}

/// What only a backup's manifest says.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct BackupMark {
    /// The tables that a trim empties. A later copy without their rows has lost nothing.
    pub(crate) redundant: Vec<String>,
    /// The tables from which the policy's trim picks rows. A later copy may have others in their place.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) thinned: Vec<String>,
    /// The size of its transcripts, if those are files of lines. A session that has less now has lost something.
    #[serde(default)]
    pub(crate) transcript_bytes: u64,
}

impl Manifest {
    /// The size of its family before compression, as far as that is known.
    fn bytes(&self) -> u64 {
        self.sessions.iter().filter_map(|session| session.bytes.known()).sum()
    }

    /// Makes unknown each of these `facts` that its layout did not have.
    pub(super) fn doubt_new(&mut self, facts: FactSet) {
        for fact in self.unsupplied.iter().filter_map(|name| FactName::parse(name)).filter(|it| facts.contains(*it)) {
            for session in self.sessions.iter_mut().filter(|session| session.stored(fact) == Fact::NotApplicable) {
                session.set(fact, Fact::Unknown);
            }
        }
    }

    /// When its grace ends. A run by the real clock gives it the whole of that, however it was dated.
    pub(crate) fn end_of_grace(&self, host: &Host) -> Option<Timestamp> {
        self.purge?.checked_add(if host.now == host.clock { self.backdated } else { SignedDuration::ZERO }).if_valid()
    }
}

/// A file or a folder in a bundle.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct BundledItem {
    #[serde(flatten)]
    pub(crate) place: Place,
    /// Whether a restore gives it a fresh modification time.
    pub(crate) shows_activity: bool,
    /// Whether other sessions may have put it back meanwhile, so that a restore yields to what is there.
    pub(crate) shared: bool,
}

impl BundledItem {
    /// The folder of the archive that stands for the root of the item at `index`.
    pub(crate) fn prefix(&self, index: usize) -> PathBuf {
        Self::prefix_of(&self.place, index)
    }

    pub(crate) fn prefix_of(place: &Place, index: usize) -> PathBuf {
        if place.root.is_some() { format!("outside/{index}").into() } else { FILES_FOLDER.into() }
    }
}

/// A bundle that is being written.
pub(crate) struct BundleWriter<'a> {
    archive: tar::Builder<zstd::Encoder<'a, Rationed<'a>>>,
    path: PathBuf,
    trashed: Timestamp,
    _window: Option<WideWindow>,
}

/// A file that refuses to grow into a disk's last free bytes, or once the run is cancelled.
struct Rationed<'a> {
    file: NewFile,
    folder: &'a Folder,
    host: &'a Host,
    reserve: u64,
    allowance: u64,
}

impl Write for Rationed<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.allowance < bytes.len() as u64 {
            self.allowance = self
                .folder
                .disk(self.host)
                .map_err(io::Error::other)?
                .free
                .saturating_sub(self.reserve)
                .min(CHECK_EVERY);
            if self.allowance < (bytes.len() as u64).min(CHECK_EVERY) {
                return Err(io::ErrorKind::StorageFull.into());
            }
            if self.host.monitor.cancelled() {
                return Err(io::Error::other("the run was stopped"));
            }
        }
        let written = self.file.write(bytes)?;
        self.allowance = self.allowance.saturating_sub(written as u64);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<'a> BundleWriter<'a> {
    /// Begins a bundle that leaves `reserve` bytes of its disk free.
    pub(crate) fn create(
        folder: &'a Folder,
        name: &str,
        manifest: &Manifest,
        reserve: u64,
        compressor: &'a mut Compressor,
        host: &'a Host,
    ) -> Result<Self> {
        let path = folder.path().join(name);
        host.before(Step::WriteBundle, &path)?;
        let file = Rationed { file: folder.create(name)?, folder, host, reserve, allowance: 0 };
        let (encoder, _window) = compressor.begin(file, manifest.bytes()).io_context("write", &path)?;
        let json = serde_json::to_vec(&Versioned::new(manifest)).io_context("write", &path)?;
        let mut writer = Self { archive: tar::Builder::new(encoder), path, trashed: manifest.trashed, _window };
        writer.add(MANIFEST, json.len() as u64, &mut &json[..])?;
        Ok(writer)
    }

    fn add(&mut self, name: &str, size: u64, bytes: &mut dyn Read) -> Result<()> {
        let mut header = header(EntryType::Regular, 0o600, self.trashed, size);
        self.archive.append_data(&mut header, name, bytes).io_context("write", &self.path)
    }

    /// Adds the rows of `owners` and then the manifest's `items`, less the `unbundled` paths in them, and
    /// gives the digest of the rows.
    pub(crate) fn add_family(
        &mut self,
        exporters: &[Exporter],
        owners: &Range<OwnerNumber>,
        data: &Dir,
        items: &[BundledItem],
        unbundled: &BTreeSet<PathBuf>,
    ) -> Result<blake3::Hash> {
        let digest = copy_rows(exporters, owners, &mut |name, size, bytes| self.add(name, size, bytes))?;
        for exporter in exporters {
            exporter.copy_parents(owners, &mut |name, size, bytes| self.add(name, size, bytes))?;
        }
        items.iter().enumerate().try_for_each(|(index, item)| self.add_item(data, index, item, unbundled))?;
        Ok(digest)
    }

    /// Adds an entry of another bundle as it is.
    pub(crate) fn add_entry(&mut self, path: &Path, entry: &mut BundleEntry) -> Result<()> {
        let mut header = entry.header().clone();
        let added = match entry.link_name().io_context("read", path)?.map(|target| target.into_owned()) {
            Some(target) => self.archive.append_link(&mut header, path, target),
            None => self.archive.append_data(&mut header, path, entry),
        };
        added.io_context("write", &self.path)
    }

    /// Adds the item at `index` of the manifest, and all below it.
    fn add_item(&mut self, data: &Dir, index: usize, item: &BundledItem, unbundled: &BTreeSet<PathBuf>) -> Result<()> {
        let folder = item.place.open_folder(data)?;
        let start = item.prefix(index).join(item.place.path.0.parent().unwrap_or(Path::new("")));
        folder.walk(item.place.name(), &mut |Visit { parent, name, meta }| {
            let path =
                start.join(parent.path().strip_prefix(folder.path()).if_valid().unwrap_or(Path::new(""))).join(name);
            if let Ok(inside) = path.strip_prefix(FILES_FOLDER)
                && inside.ancestors().any(|it| unbundled.contains(it))
            {
                return Ok(());
            }
            let header = |kind, size| header(kind, meta.mode, meta.modified, size);
            let added = match meta.kind {
                FileType::Directory => {
                    self.archive.append_data(&mut header(EntryType::Directory, 0), path, io::empty())
                }
                FileType::Symlink => {
                    self.archive.append_link(&mut header(EntryType::Symlink, 0), path, parent.link_target(name)?)
                }
                FileType::RegularFile => {
                    let (file, opened) = parent.open_file(name)?;
                    self.add_file(&mut header(EntryType::Regular, opened.bytes), &path, file)
                }
                // A socket or a pipe holds nothing.
                _ => Ok(()),
            };
            added.io_context("write", &self.path)
        })
    }

    /// Adds as much of a file as `header` says, however much it has grown since.
    fn add_file(&mut self, header: &mut Header, path: &Path, file: File) -> io::Result<()> {
        let size = header.size()?;
        let mut content = buffered(file, size).take(size);
        self.archive.append_data(header, path, &mut content)?;
        if content.limit() > 0 {
            return Err(io::Error::other("a file shrank while it was copied"));
        }
        Ok(())
    }

    /// Ends the bundle. It is not yet durable.
    pub(crate) fn finish(self) -> Result<()> {
        self.archive
            .into_inner()
            .and_then(zstd::Encoder::finish)
            .and_then(|mut out| out.file.flush())
            .io_context("write", &self.path)
    }
}

/// Hands the rows of `owners` in every database to `sink`, and gives their digest.
pub(crate) fn copy_rows(exporters: &[Exporter], owners: &Range<OwnerNumber>, sink: Sink) -> Result<blake3::Hash> {
    let mut digest = blake3::Hasher::new();
    exporters.iter().try_for_each(|exporter| exporter.copy(owners, &mut digest, sink))?;
    Ok(digest.finalize())
}

fn header(kind: EntryType, mode: u32, modified: Timestamp, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_mtime(modified.as_second().max(0).unsigned_abs());
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    header
}

/// Reads a file of this size in large pieces.
pub(crate) fn buffered<R: Read>(file: R, size: u64) -> BufReader<R> {
    BufReader::with_capacity(size.min(BUFFER) as usize, file)
}

/// Whether two streams have the same bytes.
pub(crate) fn same_content(a: impl Read, b: impl Read) -> io::Result<bool> {
    let a = blake3::Hasher::new().update_reader(a)?.finalize();
    Ok(a == blake3::Hasher::new().update_reader(b)?.finalize())
}

/// An entry of a bundle that is being read.
pub(crate) type BundleEntry<'a, 'b> = tar::Entry<'a, Decoder<'b>>;
type Decoder<'a> = zstd::Decoder<'a, BufReader<Box<dyn Read + 'a>>>;

thread_local! {
    /// Reused from bundle to bundle: setting one up costs more than reading a small family.
    static DECOMPRESSOR: Cell<Option<DCtx<'static>>> = const { Cell::new(None) };
}

/// Gives `read` the decompressed bytes of a bundle.
fn decompressing<T>((file, bytes): (Box<dyn Read + '_>, u64), read: impl FnOnce(Decoder) -> Result<T>) -> Result<T> {
    let mut context = DECOMPRESSOR.take().unwrap_or_else(DCtx::create);
    let buffer = bytes.clamp(1, READ_SIZE) as usize;
    let outcome = read(zstd::Decoder::with_context(BufReader::with_capacity(buffer, file as _), &mut context));
    // One that has had a wide window would keep its memory.
    if context.sizeof() < MAX_KEPT_CONTEXT
        && let Ok(_code) = context.reset(ResetDirective::SessionOnly)
    {
        DECOMPRESSOR.set(Some(context));
    }
    outcome
}

pub(crate) fn read_manifest(folder: &Folder, name: &str) -> Result<Manifest> {
    manifest_in(folder.open(name)?, &folder.path().join(name)).map(|(manifest, _)| manifest)
}

/// The manifest in the bundle at `path`, of which `start` has the first bytes and the size. True if its checksum has
/// been verified on the way: a small bundle is one block, so all of it is decompressed anyway.
pub(super) fn manifest_in(start: (Box<dyn Read + '_>, u64), path: &Path) -> Result<(Manifest, bool)> {
    let is_small = start.1 <= READ_SIZE;
    let read = |bytes: Decoder| {
        let mut archive = tar::Archive::new(bytes);
        let first = archive.entries()?.next().ok_or(io::ErrorKind::UnexpectedEof)??;
        let manifest: Manifest = parse_versioned(io::read_to_string(first)?.as_bytes())?;
        if manifest.sessions.is_empty() {
            return Err(io::Error::other("it names no session"));
        }
        let block = u64::from(BLOCKSIZE_MAX);
        let ends =
            || matches!(io::copy(&mut archive.into_inner().take(block), &mut io::sink()), Ok(rest) if rest < block);
        Ok((manifest, is_small && ends()))
    };
    decompressing(start, |bytes| read(bytes).io_context("read the bundle", path))
}

/// Fails unless a bundle's checksum is right.
pub(crate) fn verify(folder: &Folder, name: &str) -> Result<()> {
    let unreadable = |cause| Error::Io { doing: "read the bundle", path: folder.path().join(name), cause };
    let (file, size) = folder.open(name)?;
    let mut file = buffered(file, size.max(1));
    let _window = WideWindow::for_frame(file.fill_buf().map_err(unreadable)?);
    decompressing((Box::new(file), size), |mut bytes| {
        io::copy(&mut bytes, &mut io::sink()).map(drop).map_err(unreadable)
    })
}

/// Visits each entry after the manifest, and then verifies the checksum of the whole.
pub(crate) fn read_entries(
    folder: &Folder,
    name: &str,
    mut visit: impl FnMut(&Path, &mut BundleEntry) -> Result<()>,
) -> Result<()> {
    let unreadable = |cause| Error::Io { doing: "read the bundle", path: folder.path().join(name), cause };
    decompressing(folder.open(name)?, |bytes| {
        let mut archive = tar::Archive::new(bytes);
        for entry in archive.entries().map_err(unreadable)?.skip(1) {
            let mut entry = entry.map_err(unreadable)?;
            let path = entry.path().map_err(unreadable)?.into_owned();
            visit(&path, &mut entry)?;
        }
        io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop).map_err(unreadable)
    })
}
