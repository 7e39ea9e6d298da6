//! The folder that `export` fills, with a checksum of each file.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use sha2::{Digest, Sha256};

const SUMS: &str = "SHA256SUMS";
const LONGEST_NAME: usize = 200;

/// A folder that was empty, and the files that have been made in it.
pub(crate) struct ExportFolder {
    root: PathBuf,
    sums: BTreeMap<String, String>,
}

/// A file that is being written. It counts once it has been given to [`ExportFolder::close`].
pub(crate) struct ExportFile {
    name: String,
    file: BufWriter<File>,
    digest: Sha256,
}

impl ExportFolder {
    /// Conversations hold secrets, so only their owner can enter the folders that are made.
    pub(crate) fn create(root: &Path) -> Result<Self> {
        let cannot = || format!("cannot export to `{}`", root.display());
        make_folder(root).with_context(cannot)?;
        ensure!(
            root.read_dir().with_context(cannot)?.next().is_none(),
            "{}: it is not empty; name a new folder",
            cannot()
        );
        Ok(Self { root: root.to_owned(), sums: BTreeMap::new() })
    }

    /// A new file below the root, whatever `path` is. Where its name is taken, it gets a number.
    pub(crate) fn open(&self, path: &Path) -> io::Result<ExportFile> {
        let wanted = path.iter().map(|name| safe_name(&name.to_string_lossy())).collect::<Vec<_>>().join("/");
        make_folder(self.root.join(&wanted).parent().unwrap_or(&self.root))?;
        let (mut name, mut copy) = (wanted.clone(), 1);
        loop {
            match File::create_new(self.root.join(&name)) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => copy += 1,
                file => return Ok(ExportFile { name, file: BufWriter::new(file?), digest: Sha256::new() }),
            }
            name = format!("{wanted}.{copy}");
        }
    }

    pub(crate) fn close(&mut self, mut file: ExportFile) -> io::Result<()> {
        file.flush()?;
        self.sums.insert(file.name, hex::encode(file.digest.finalize()));
        Ok(())
    }

    /// Writes a whole file. What was written before a failure stays, and has its checksum.
    pub(crate) fn write<E: From<io::Error>>(
        &mut self,
        path: &Path,
        write: impl FnOnce(&mut ExportFile) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut file = self.open(path)?;
        let written = write(&mut file);
        self.close(file)?;
        written
    }

    /// Writes the checksums, as `sha256sum --check` reads them.
    pub(crate) fn finish(self) -> Result<()> {
        let lines: String = self.sums.iter().map(|(name, sum)| format!("{sum}  {name}\n")).collect();
        let path = self.root.join(SUMS);
        fs::write(&path, lines).with_context(|| format!("cannot write `{}`", path.display()))
    }
}

fn make_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// A name that is plain on every system, and neither hidden nor a way out of its folder.
fn safe_name(name: &str) -> String {
    let is_safe = |at, it: char| it.is_ascii_alphanumeric() || it == '-' || (it == '.' && at > 0);
    name.chars().take(LONGEST_NAME).enumerate().map(|(at, it)| if is_safe(at, it) { it } else { '_' }).collect()
}

impl Write for ExportFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(bytes)?;
        self.digest.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
