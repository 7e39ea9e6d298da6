//! A systemd user timer and its service.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use retain_engine::Host;

use super::run_checked;
use crate::files::write::{remove_file, replace_file};

pub(super) const TIMER: &str = "retain-auto.timer";
const SERVICE: &str = "retain-auto.service";

const HEAD: &str = "\
# Written by `retain auto on`, and removed by `retain auto off`.
[Unit]
Description=Daily cleanup of agent sessions
";

const TIMER_BODY: &str = "
[Timer]
OnCalendar=daily
RandomizedDelaySec=30min
Persistent=true

[Install]
WantedBy=timers.target
";

const SERVICE_BODY: &str = "
[Service]
Type=oneshot
Nice=10
";

fn systemctl(arguments: &[&str], host: &Host) -> Result<()> {
    run_checked("systemctl", &[&["--user"], arguments].concat(), b"", host)
}

/// Containers and some remote sessions have `systemctl` and no manager for the user.
pub(super) fn expect_running(host: &Host) -> Result<()> {
    systemctl(&["show-environment"], host)
}

pub(super) fn prepare(host: &Host) -> Result<PathBuf> {
    expect_running(host)?;
    Ok(host.folder("XDG_CONFIG_HOME", ".config")?.join("systemd/user"))
}

pub(super) fn install(folder: &Path, command: &[String], host: &Host) -> Result<()> {
    let words: Vec<_> = command.iter().map(|word| quoted(word)).collect();
    let service = format!("{HEAD}{SERVICE_BODY}ExecStart={}\n", words.join(" "));
    replace_file(&folder.join(SERVICE), service.as_bytes(), 0o644)?;
    replace_file(&folder.join(TIMER), format!("{HEAD}{TIMER_BODY}").as_bytes(), 0o644)?;
    systemctl(&["daemon-reload"], host)?;
    systemctl(&["enable", "--now", TIMER], host)?;
    systemctl(&["is-active", TIMER], host).context("systemd has not started the timer")
}

pub(super) fn remove(folder: &Path, host: &Host) -> Result<()> {
    // `disable` fails for a timer that the user has deleted, or that was never enabled where the manager looks.
    let disabled = systemctl(&["disable", "--now", TIMER], host);
    if folder.join("timers.target.wants").join(TIMER).exists() {
        disabled?;
    }
    [TIMER, SERVICE].iter().try_for_each(|unit| remove_file(&folder.join(unit)))?;
    systemctl(&["daemon-reload"], host)
}

/// One word of `ExecStart=`, in which systemd expands neither specifiers nor variables.
fn quoted(word: &str) -> String {
    let escapes = [('\\', r"\\"), ('"', "\\\""), ('\n', r"\n"), ('\t', r"\t"), ('%', "%%"), ('$', "$$")];
    format!("\"{}\"", escapes.iter().fold(word.to_owned(), |word, (from, to)| word.replace(*from, to)))
}
