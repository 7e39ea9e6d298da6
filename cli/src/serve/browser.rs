//! `serve --open`

use std::ffi::OsStr;
use std::io::Write;
use std::process::{Command, Stdio};

use anyhow::{Context as _, Result, anyhow};
use retain_engine::Host;
use tempfile::NamedTempFile;

use crate::console::exit::warn;

const OPENER: &str = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };

/// Starts the user's browser on `link`, and gives a file that must last until the browser has read it.
///
/// Every user of a machine can see a program's arguments. So the browser is given a file that only its owner can read,
/// and that leads to the link.
pub(crate) fn open_in_browser(link: &str, host: &Host) -> Result<NamedTempFile> {
    let program = host.var("BROWSER").unwrap_or(OsStr::new(OPENER)).to_owned();
    let failed = format!("cannot open the page with `{}`; open the link yourself, or set BROWSER", program.display());
    let mut redirect = tempfile::Builder::new().prefix("retain-").suffix(".html").tempfile().context(failed.clone())?;
    writeln!(redirect, r#"<!doctype html><meta http-equiv="refresh" content="0; url={link}"><title>retain</title>"#)?;
    let mut command = Command::new(program);
    command.arg(redirect.path()).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let mut browser = command.spawn().context(failed.clone())?;
    // An opener may not end until the browser does.
    std::thread::spawn(move || {
        if !browser.wait().is_ok_and(|status| status.success()) {
            warn(&anyhow!(failed));
        }
    });
    Ok(redirect)
}
