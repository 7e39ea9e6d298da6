//! Finds the files that a policy imports, on the disk.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use glob::{MatchOptions, Pattern};
use retain_engine::policy::{Files, resolve_imports};
use retain_engine::syntax::Source;

use super::read::{is_absent, read_source, source_from, unreadable};
use crate::args::paths::is_test;

/// As a shell matches, so that an editor's hidden copy is never imported.
pub(super) const MATCHING: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

/// The files as they are now.
pub(crate) struct Disk;

impl Files for Disk {
    fn read(&self, importer: &Source, pattern: &str) -> Result<Vec<Source>, String> {
        let folder = Path::new(importer.name()).parent().unwrap_or(Path::new(""));
        let read = || find(folder, pattern)?.iter().map(|path| read_imported(path)).collect::<Result<_>>();
        read().map_err(|error| format!("{error:#}"))
    }
}

pub(super) fn is_glob(pattern: &str) -> bool {
    pattern.contains(['*', '?', '['])
}

fn find(folder: &Path, pattern: &str) -> Result<Vec<PathBuf>> {
    let (folder, pattern) = match pattern.strip_prefix("~/") {
        Some(rest) => (std::env::var_os("HOME").context("`~` needs the variable HOME")?.into(), rest),
        None => (folder.to_owned(), pattern),
    };
    if !is_glob(pattern) {
        return Ok(vec![folder.join(pattern)]);
    }
    let steps: Vec<_> = Path::new(pattern).iter().filter_map(|step| step.to_str()).collect();
    let mut found = BTreeSet::new();
    expand(&Path::new(".").join(folder), &steps, &mut found)?;
    Ok(found.into_iter().collect())
}

/// Adds the files that the `steps` of a glob reach from `at`. Whatever cannot be read on the way may have holds, and
/// so it is an error. The `glob` crate's own search passes over dangling links, closed folders and names that are not UTF-8.
fn expand(at: &Path, steps: &[&str], found: &mut BTreeSet<PathBuf>) -> Result<()> {
    let is_folder = || fs::metadata(at).map(|meta| meta.is_dir()).with_context(|| unreadable(at));
    let Some((&step, rest)) = steps.split_first() else {
        found.extend((!is_test(at) && !is_folder()?).then(|| at.to_owned()));
        return Ok(());
    };
    if !is_folder()? {
        return Ok(());
    }
    if !is_glob(step) {
        let next = at.join(step);
        return if is_absent(&next) { Ok(()) } else { expand(&next, rest, found) };
    }
    let is_deep = step == "**";
    if is_deep {
        expand(at, rest, found)?;
    }
    let pattern = Pattern::new(if is_deep { "*" } else { step }).with_context(|| format!("`{step}` is no glob"))?;
    for entry in fs::read_dir(at).with_context(|| unreadable(at))? {
        let name = entry.with_context(|| unreadable(at))?.file_name();
        if pattern.matches_with(&name.to_string_lossy(), MATCHING) {
            expand(&at.join(name), if is_deep { steps } else { rest }, found)?;
        }
    }
    Ok(())
}

fn read_imported(path: &Path) -> Result<Source> {
    let name = one_name(path).with_context(|| unreadable(path))?;
    ensure!(name.is_file(), "`{}` is not a file; a folder's files are imported with `FOLDER/*.kdl`", path.display());
    source_from(fs::File::open(&name).with_context(|| unreadable(path))?, &name)
}

/// A file's real path, from the working directory if it lies below that.
pub(crate) fn one_name(path: &Path) -> std::io::Result<PathBuf> {
    let real = path.canonicalize()?;
    Ok(real.strip_prefix(std::env::current_dir()?).map_or_else(|_| real.clone(), Path::to_owned))
}

/// The [names](one_name) of the files that `policy` imports, up to its first mistake.
pub(crate) fn imported_by(policy: &Path) -> BTreeSet<PathBuf> {
    #[derive(Default)]
    struct Recorder(RefCell<BTreeSet<PathBuf>>);
    impl Files for Recorder {
        fn read(&self, importer: &Source, pattern: &str) -> Result<Vec<Source>, String> {
            let found = Disk.read(importer, pattern)?;
            self.0.borrow_mut().extend(found.iter().map(|file| file.name().into()));
            Ok(found)
        }
    }
    let recorder = Recorder::default();
    // A pipe can be read only once. Mistakes are reported by whoever loads the policy.
    if policy.is_file()
        && let Ok(source) = read_source(policy)
    {
        drop(resolve_imports(&source, &recorder));
    }
    recorder.0.into_inner()
}

/// The files that some others import.
pub(crate) struct Imported(BTreeSet<PathBuf>);

impl Imported {
    pub(crate) fn by<'a>(policies: impl IntoIterator<Item = &'a PathBuf>) -> Self {
        let each = policies.into_iter().map(|policy| (policy, Self(imported_by(policy))));
        // Files that only import each other would otherwise never be checked.
        Self(each.filter(|(policy, imported)| !imported.has(policy)).flat_map(|(_, imported)| imported.0).collect())
    }

    pub(crate) fn has(&self, file: &Path) -> bool {
        one_name(file).is_ok_and(|name| self.0.contains(&name))
    }
}
