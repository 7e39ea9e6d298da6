//! Reads the files in which an agent notes which sessions are pinned or in use.

use std::borrow::Cow;
use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;

use serde_json::Value;

use super::format::{Format, is_true, scalar};
use crate::error::{Error, IfExists, IfValid, IoContext, Result};
use crate::fs::{platform, probe};
use crate::host::Host;
use crate::layout::{GuardEffect, ID_KEY, IdPath, JsonPath, Marks, PID_KEY};
use crate::store::Store;
use crate::store::adapter::Signals;
use crate::store::matching::{Match, matching};

impl Store {
    /// Adds what its `marks` blocks find. It fails on a file that cannot be read, unless that is one session's.
    pub(crate) fn add_marks(&self, signals: &mut Signals, host: &Host) -> Result<()> {
        for marks in &self.layout.marks {
            if marks.lines.iter().any(|line| line.effect.is_none()) {
                signals.pinned.get_or_insert_default();
            }
            // A store that is named by its path can still be the one that the usual root speaks of. Marks only keep.
            let root = self.layout.roots.iter().find(|root| Some(&*root.name) == marks.root.as_deref());
            let own = self.folder_of(marks.root.as_deref());
            let usual = root.iter().flat_map(|root| root.folder.find(host)).flatten().find(|usual| *usual != own);
            for (found, listed) in usual.into_iter().chain([own]).flat_map(|folder| matching(&folder, &marks.pattern)) {
                let outcome = listed.and_then(|()| add(marks, &found, signals).io_context("read", &found.path));
                match (outcome, found.value(ID_KEY)) {
                    (Err(error), Some(id)) => drop(signals.kept.insert(id.to_owned(), error.to_string().into())),
                    (outcome, _) => outcome?,
                }
            }
        }
        Ok(())
    }
}

fn add(marks: &Marks, found: &Match, signals: &mut Signals) -> io::Result<()> {
    let named_pid = found.value(PID_KEY).and_then(|pid| pid.parse::<i32>().if_valid());
    if marks.only_locked && !is_locked(&found.path)? {
        return Ok(());
    }
    let has_paths =
        marks.pid.is_some() || marks.pid_namespace.is_some() || marks.lines.iter().any(|line| !line.paths.is_empty());
    let document = match has_paths.then(|| probe::read(&found.path)).transpose().map_err(cause)? {
        Some(Some(bytes)) => Some(Format::of(found.path.as_os_str()).document(&bytes)?)
            .filter(|document| !document.is_null())
            .ok_or_else(|| io::Error::other("it holds only `null`"))?,
        Some(None) => return Ok(()),
        None => Value::Null,
    };
    if marks.pid.iter().chain(&marks.pid_namespace).any(|path| !path.fits(&document)) {
        return Err(io::Error::other("it does not describe a process"));
    }
    if has_ended(marks, &document, named_pid) {
        return Ok(());
    }
    for line in &marks.lines {
        let mut ids = Vec::from_iter(found.value(ID_KEY).filter(|_| line.paths.is_empty()).map(str::to_owned));
        for path in &line.paths {
            ids.extend(
                ids_at(path, &document).ok_or_else(|| io::Error::other("it does not list ids as its agent does"))?,
            );
        }
        if ids.is_empty() && marks.pid.is_some() {
            return Err(io::Error::other("it names no session"));
        }
        let with = |why: &str| ids.iter().map(|id| (id.clone(), why.into())).collect::<Vec<_>>();
        match &line.effect {
            Some(GuardEffect::Active(why)) => signals.active.extend(with(why)),
            Some(GuardEffect::Keep(why)) => signals.kept.extend(with(why)),
            _ => signals.pinned.get_or_insert_default().extend(ids),
        }
    }
    Ok(())
}

/// An error without the path, which the caller adds.
fn cause(error: Error) -> io::Error {
    match error {
        Error::Io { cause, .. } => cause,
        other => io::Error::other(other.to_string()),
    }
}

fn is_locked(path: &Path) -> io::Result<bool> {
    let open = || probe::file(path)?.map(|_| File::open(path).io_context("open", path).if_exists()).transpose();
    match open().map_err(cause)?.flatten().map(|file| file.try_lock_shared()) {
        None | Some(Ok(())) => Ok(false),
        Some(Err(TryLockError::WouldBlock)) => Ok(true),
        Some(Err(TryLockError::Error(error))) => Err(error),
    }
}

/// Whether the process that wrote a file is shown to be gone.
fn has_ended(marks: &Marks, document: &Value, named_pid: Option<i32>) -> bool {
    // A value of another shape is there all the same, and matches no number.
    let text =
        |path: &Option<JsonPath>| path.as_ref()?.first(document, |value| Some(scalar(value).map(Cow::into_owned)));
    let pid = text(&marks.pid).flatten().and_then(|pid| pid.parse::<i32>().if_valid()).or(named_pid);
    // Linux spells a namespace as its number, or as `pid:[NUMBER]`.
    let is_own = |namespace: String| {
        let number = namespace.trim_matches(|c: char| !c.is_ascii_digit());
        matches!(platform::pid_namespace(), Ok(own) if own.to_string() == number)
    };
    text(&marks.pid_namespace).is_none_or(|namespace| namespace.is_some_and(is_own))
        && pid.is_some_and(|pid| pid > 0 && !platform::is_running(pid))
}

/// `None` where the document has another shape than the path expects.
fn ids_at(path: &IdPath, document: &Value) -> Option<Vec<String>> {
    let (mut ids, mut fits) = (Vec::new(), true);
    let mut add = |value: &Value| match (path, value) {
        (IdPath::Keys { after, .. }, Value::Object(entries)) => {
            for (id, entry) in entries {
                fits &= after.as_ref().is_none_or(|after| after.fits(entry));
                let is_marked = |after: &JsonPath| after.first(entry, |value| is_true(value).then_some(())).is_some();
                ids.extend(after.as_ref().is_none_or(is_marked).then(|| id.clone()));
            }
        }
        (IdPath::Values(_), Value::Array(list)) => {
            fits &= list.iter().all(Value::is_string);
            ids.extend(list.iter().filter_map(Value::as_str).map(str::to_owned));
        }
        (IdPath::Values(_), Value::String(id)) => ids.push(id.clone()),
        _ => fits = false,
    };
    match path {
        // An agent always writes the object that its ids are the keys of.
        IdPath::Keys { before: Some(path), .. } if path.first(document, |_| Some(())).is_none() => return None,
        IdPath::Values(path) | IdPath::Keys { before: Some(path), .. } => {
            path.fits(document).then_some(())?;
            path.select(document, &mut |_, value| add(value));
        }
        IdPath::Keys { before: None, .. } => add(document),
    }
    fits.then_some(ids)
}
