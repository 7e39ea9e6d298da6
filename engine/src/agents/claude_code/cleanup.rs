//! The settings of Claude Code's own sweep.

use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};
use serde_json::{Map, Value};

use crate::agents::settings;
use crate::error::{Error, Result};
use crate::fs::probe;
use crate::host::Host;
use crate::session::{Fact, Session};
use crate::store::adapter::{OwnCleanup, Sweep};

const PERIOD: &str = "cleanupPeriodDays";
const DESKTOP_PERIOD: &str = "desktopSessionCleanupPeriodDays";
const DEFAULT_PERIOD_DAYS: f64 = 30.0;
const MANAGED_FOLDERS: [&str; 2] = ["etc/claude-code", "Library/Application Support/ClaudeCode"];

/// A start in any project sweeps all of them, by that project's period. So the shortest period is the threat, and
/// only the longest is safe to imitate. The same goes for several managed periods, which beat all others.
pub(super) fn read(data: &Path, host: &Host) -> OwnCleanup {
    let project = ["settings.local.json", "settings.json"].map(|name| host.cwd.join(".claude").join(name));
    let mut faults = Vec::new();
    let managed = managed_files(data, host, &mut faults);
    let managed = SettingsFile::all(managed, &mut faults);
    let user = SettingsFile::all([data.join("settings.json")], &mut faults);
    let project = SettingsFile::all(project, &mut faults);

    let chosen = |key, default| {
        let of_user = user.iter().filter_map(|user| user.period(key).or(user.period_of(key, default)));
        of_user.chain(project.iter().find_map(|scope| scope.period(key))).collect::<Vec<_>>()
    };
    let imposed = |key| {
        let periods: Vec<_> = managed.iter().filter_map(|scope| scope.period(key)).collect();
        (!periods.is_empty()).then_some(periods)
    };
    // The sweep pauses while the user's settings cannot be read, unless its period is managed.
    let unless_paused = |periods| if user.is_empty() { Vec::new() } else { periods };
    let general = imposed(PERIOD).unwrap_or_else(|| unless_paused(chosen(PERIOD, Some(DEFAULT_PERIOD_DAYS))));
    let desktop = imposed(DESKTOP_PERIOD).or_else(|| imposed(PERIOD));
    let desktop = desktop.unwrap_or_else(|| unless_paused(chosen(DESKTOP_PERIOD, None)));
    let sweeps = [
        shortest_sweep(&general, |session| session.updated.known().copied().filter(|_| !is_of_desktop(session))),
        shortest_sweep(&desktop, |session| session.updated.known().copied().filter(|_| is_of_desktop(session))),
    ];
    let (window, cause) = match faults.first().map_or_else(|| longest(&general), |fault| Err(fault.to_string())) {
        Ok(window) => (Some(window), String::new()),
        Err(cause) => (None, cause),
    };
    let sweeps = sweeps.into_iter().flatten().collect();
    OwnCleanup { window, cause, sweeps, decided: false, is_unread: !faults.is_empty() }
}

/// The files that an administrator or the organisation's server writes.
fn managed_files(data: &Path, host: &Host, faults: &mut Vec<Error>) -> Vec<PathBuf> {
    let mut files = vec![data.join("remote-settings.json")];
    for folder in MANAGED_FOLDERS.map(|folder| host.root.join(folder)) {
        files.push(folder.join("managed-settings.json"));
        match probe::entries(&folder.join("managed-settings.d")) {
            Ok(more) => files.extend(more.into_iter().filter(|file| file.extension().is_some_and(|end| end == "json"))),
            Err(fault) => faults.push(fault),
        }
    }
    files
}

/// One file of settings; empty where there is none.
struct SettingsFile {
    file: PathBuf,
    settings: Map<String, Value>,
}

/// What one file says about how long sessions are kept.
#[derive(Clone, Copy)]
struct Period<'a> {
    key: &'static str,
    /// `None` where the value is invalid.
    days: Option<f64>,
    file: &'a Path,
}

impl SettingsFile {
    /// Those of `files` that can be read.
    fn all(files: impl IntoIterator<Item = PathBuf>, faults: &mut Vec<Error>) -> Vec<Self> {
        let mut scopes = Vec::new();
        for file in files {
            match settings::read_object(&file) {
                Ok(settings) => scopes.push(Self { file, settings: settings.unwrap_or_default() }),
                Err(fault) => faults.push(fault),
            }
        }
        scopes
    }

    fn period(&self, key: &'static str) -> Option<Period<'_>> {
        Some(Period { key, days: settings::whole_days(self.settings.get(key)?), file: &self.file })
    }

    /// A period that it does not set, and could.
    fn period_of(&self, key: &'static str, days: Option<f64>) -> Option<Period<'_>> {
        days.map(|days| Period { key, days: Some(days), file: &self.file })
    }
}

impl Period<'_> {
    fn window(&self) -> Option<SignedDuration> {
        self.days.and_then(settings::window)
    }
}

fn longest(periods: &[Period]) -> Result<SignedDuration, String> {
    periods.iter().try_fold(SignedDuration::ZERO, |longest, period| {
        Ok(longest.max(period.window().ok_or_else(|| settings::no_days(period.key, period.file))?))
    })
}

fn shortest_sweep(periods: &[Period], counts_from: fn(&Session) -> Option<Timestamp>) -> Option<Sweep> {
    let sweeps = periods.iter().filter_map(|period| {
        let remedy = if period.file.ends_with("remote-settings.json") {
            format!("ask your organisation to raise `{}` in its managed settings", period.key)
        } else {
            format!("set `{}` to 36500 in `{}`", period.key, period.file.display())
        };
        Some(Sweep { after: period.window()?, most: None, counts_from, remedy, is_certain: true })
    });
    sweeps.min_by_key(|sweep| sweep.after)
}

fn is_of_desktop(session: &Session) -> bool {
    session.pinned == Fact::Known(true)
}
