//! A launchd agent.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use askama::Template;
use retain_engine::Host;

use super::{run_checked, run_program};
use crate::files::write::{remove_file, replace_file};

pub(super) const LABEL: &str = "local.retain.auto";

#[derive(Template)]
#[template(
    ext = "xml",
    source = r#"<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE plist PUBLIC "-//Apple//DTD PLIST 1.0//EN" "http://www.apple.com/DTDs/PropertyList-1.0.dtd">
<plist version="1.0">
<dict>
  <key>Label</key><string>{{ LABEL }}</string>
  <key>ProgramArguments</key>
  <array>{% for word in command %}
    <string>{{ word }}</string>{% endfor %}
  </array>
  <key>StartCalendarInterval</key>
  <dict><key>Hour</key><integer>12</integer><key>Minute</key><integer>17</integer></dict>
  <key>Nice</key><integer>10</integer>
</dict>
</plist>
"#
)]
struct PropertyList<'a> {
    command: &'a [String],
}

fn file(folder: &Path) -> PathBuf {
    folder.join(format!("{LABEL}.plist"))
}

pub(super) fn prepare(host: &Host) -> Result<PathBuf> {
    run_checked("launchctl", &["list"], b"", host)?;
    Ok(host.home()?.join("Library/LaunchAgents"))
}

pub(super) fn install(folder: &Path, command: &[String], host: &Host) -> Result<()> {
    remove(folder, host)?;
    replace_file(&file(folder), PropertyList { command }.render()?.as_bytes(), 0o644)?;
    run_checked("launchctl", &["load", "-w", &file(folder).to_string_lossy()], b"", host)?;
    run_checked("launchctl", &["list", LABEL], b"", host).context("launchd has not loaded the agent")
}

pub(super) fn remove(folder: &Path, host: &Host) -> Result<()> {
    // It fails for an agent that is not loaded, which is as good.
    run_program("launchctl", &["remove", LABEL], b"", host)?;
    remove_file(&file(folder))
}
