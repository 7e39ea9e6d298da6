//! Reads an agent's settings for its own cleanup, as a layout's `cleanup` line describes them.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use jiff::SignedDuration;
use serde_json::Value;

use super::format;
use crate::error::{IfValid, IoContext, Result};
use crate::fs::probe;
use crate::host::Host;
use crate::layout::{Cleanup, Setting};
use crate::session::{Session, Text};
use crate::store::Store;
use crate::store::adapter::{OwnCleanup, Sweep};

impl Store {
    /// What the agent's settings say about its own cleanup.
    pub(crate) fn own_cleanup(&self, host: &Host) -> OwnCleanup {
        let Some(line) = &self.layout.cleanup else {
            // A fork need not have its original's cleanup.
            let is_fork = self.layout.like.as_ref().is_some_and(|original| *original != self.layout.name);
            return if is_fork { OwnCleanup::default() } else { self.adapter.own_cleanup(self, host) };
        };
        let folder = self.folder_of(line.root.as_deref());
        let path = |file: &String| match (file.strip_prefix("./"), file.strip_prefix('/')) {
            (Some(file), _) => host.cwd.join(file),
            (_, Some(file)) => host.root.join(file),
            _ => folder.join(file),
        };
        let mut fault = None;
        let mut scopes = Vec::new();
        for file in line.files.iter().map(path) {
            match read(&file) {
                Ok(settings) => scopes.push(Scope { file, settings }),
                Err(error) => fault = fault.or(Some(error.to_string())),
            }
        }
        let is_unread = fault.is_some();
        let (window, cause) = match fault.map_or_else(|| longest(line, &scopes), Err) {
            Ok(window) => (Some(window), String::new()),
            Err(cause) => (None, cause),
        };
        OwnCleanup { window, cause, sweeps: Vec::from_iter(sweep(line, &scopes)), decided: false, is_unread }
    }

    /// Whether its layout's `cleanup` line names a file in the project.
    pub(crate) fn reads_settings_of_projects(&self) -> bool {
        self.layout.cleanup.iter().flat_map(|line| &line.files).any(|file| file.starts_with("./"))
    }

    /// Lengthens the window of `cleanup` to what it is in each of `projects`, and in each linked home.
    pub(crate) fn heed_other_settings(&self, cleanup: &mut OwnCleanup, projects: &BTreeSet<Text>, host: &Host) {
        let in_projects = projects.iter().map(|it| self.own_cleanup(&Host { cwd: (**it).into(), ..host.clone() }));
        let in_homes = self.as_linked_homes().map(|home| home.own_cleanup(host));
        for OwnCleanup { window, cause, .. } in in_projects.chain(in_homes) {
            if cleanup.window.is_some_and(|own| window.is_none_or(|window| window > own)) {
                (cleanup.window, cleanup.cause) = (window, cause);
            }
        }
    }
}

/// One file of settings; null where there is none.
struct Scope {
    file: PathBuf,
    settings: Value,
}

impl Scope {
    fn get(&self, setting: &Setting) -> Option<Value> {
        setting.path.first(&self.settings, |value| Some(value.clone()))
    }
}

fn read(file: &Path) -> Result<Value> {
    let parse = |bytes: Vec<u8>| {
        let settings = jsonc_parser::parse_to_serde_value(format::text(&bytes)?, &Default::default());
        let settings: Value = settings.map_err(|error| io::Error::other(error.to_string()))?;
        if settings.is_object() { Ok(settings) } else { Err(io::Error::other("it holds no JSON object")) }
    };
    probe::read(file)?.map_or(Ok(Value::Null), parse).io_context("read", file)
}

/// The agent may be started where only some of the files count, so only the longest period is safe to imitate.
fn longest(line: &Cleanup, scopes: &[Scope]) -> Result<SignedDuration, String> {
    let mut longest = None;
    for (at, scope) in scopes.iter().enumerate() {
        let file = scope.file.display();
        // An agent may take a null for "off" as well as for "not set".
        let is_odd = |it: &&Setting| !it.path.fits(&scope.settings) || it.path.meets_null(&scope.settings);
        if let Some(odd) = line.enabled.iter().chain([&line.period]).find(is_odd) {
            return Err(format!("`{file}` has another shape than `{}` needs", odd.name));
        }
        let is_on =
            |on: Value| format::scalar(&on).is_some_and(|on| ["true", "1"].contains(&&*on.to_ascii_lowercase()));
        if let Some(enabled) = line.enabled.as_ref().filter(|it| !scope.get(it).is_none_or(is_on)) {
            return Err(format!("`{}` in `{file}` turns it off", enabled.name));
        }
        let invalid = || format!("`{}` in `{file}` is not a period above zero", line.period.name);
        let set = scope.get(&line.period).map(|value| period(&value).ok_or_else(invalid)).transpose()?;
        longest = longest.max(set.or(line.default.filter(|_| at == 0)));
    }
    longest.ok_or_else(|| format!("`{}` is not set", line.period.name))
}

/// What the agent does where it is started now: the last file that has a setting decides.
fn sweep(line: &Cleanup, scopes: &[Scope]) -> Option<Sweep> {
    let deciding = |setting| scopes.iter().rev().find_map(|scope| Some((scope, scope.get(setting)?)));
    let enabled = line.enabled.as_ref().and_then(deciding);
    enabled.as_ref().is_none_or(|(_, on)| format::is_true(on)).then_some(())?;
    let set = deciding(&line.period);
    let after = set.as_ref().map_or(line.default, |(_, value)| period(value))?;
    let file = |chosen: Option<(&Scope, _)>| Some(chosen.map(|(scope, _)| scope).or(scopes.first())?.file.clone());
    let remedy = match &line.enabled {
        Some(setting) => format!("set `{}` to false in `{}`", setting.name, file(enabled)?.display()),
        None => format!("raise `{}` in `{}`", line.period.name, file(set)?.display()),
    };
    let counts_from = |session: &Session| session.last_turn.or(session.updated.known().copied());
    let most = line.count.as_ref().and_then(|setting| {
        let count = deciding(setting)?.1.as_u64().filter(|count| *count > 0)?;
        Some((setting.name.clone(), count as usize))
    });
    Some(Sweep { after, most, counts_from, remedy, is_certain: true })
}

/// A number of days, or a whole number and `h`, `d`, `w` or `m`, a month of 30 days.
fn period(value: &Value) -> Option<SignedDuration> {
    let written = || {
        let text = value.as_str()?;
        let (count, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
        let (_, hours) = [("h", 1.0), ("d", 24.0), ("w", 168.0), ("m", 720.0)].into_iter().find(|it| it.0 == unit)?;
        Some(f64::from(count.parse::<u32>().if_valid()?) * hours)
    };
    let hours = value.as_f64().map(|days| days * 24.0).or_else(written)?;
    (hours > 0.0 && hours < 2e7).then(|| SignedDuration::from_secs_f64(hours * 3600.0))
}
