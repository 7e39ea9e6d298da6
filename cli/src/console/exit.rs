//! How a command ends.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use anstyle::Style;
use retain_engine::syntax::{Diagnostics, mask_passwords};
use retain_engine::{Error, Refusal};

use crate::render;
use crate::render::style::{ERROR, FAINT, WARNING, paint};

/// The exit statuses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    /// Done, warnings included.
    Done = 0,
    /// An error, or findings.
    Failed = 1,
    Usage = 2,
    /// A safety gate said no, and nothing was changed.
    Refused = 3,
    /// `plan --check` found a session due.
    Due = 4,
}

/// Flags that make no sense together, where clap cannot know.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Usage(pub(crate) String);

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        (exit as u8).into()
    }
}

impl Exit {
    pub(crate) fn failed_if(failed: bool) -> Self {
        if failed { Self::Failed } else { Self::Done }
    }

    pub(crate) fn of(error: &anyhow::Error) -> Self {
        if refusal_in(error).is_some() {
            Self::Refused
        } else if error.is::<Usage>() {
            Self::Usage
        } else {
            Self::Failed
        }
    }
}

/// The safety gate that said no, whether it is the engine's or a command's own.
pub(crate) fn refusal_in(error: &anyhow::Error) -> Option<&Refusal> {
    match error.downcast_ref() {
        Some(Error::Refused(refusal)) => Some(refusal),
        _ => error.downcast_ref(),
    }
}

/// Tells the user what went wrong.
pub(crate) fn report(error: anyhow::Error) -> Exit {
    let exit = Exit::of(&error);
    let text = match (error.downcast_ref::<Diagnostics>(), error.downcast_ref()) {
        (Some(mistakes), _) => render::diagnostics(mistakes),
        (_, Some(Error::Policy(mistakes))) => render::diagnostics(&**mistakes),
        (_, Some(Error::Refused(refusal @ Refusal::Unshare { .. }))) => {
            let remedy = "Revoke the share by hand, or pass `--force` to leave the shared copy online.";
            message(WARNING, "refused", &format!("{refusal}\n{remedy}"))
        }
        _ if exit == Exit::Refused => message(WARNING, "refused", &format!("{error:#}")),
        _ => message(ERROR, "error", &format!("{error:#}")),
    };
    tell(&text);
    exit
}

/// Tells the user of a failure that does not change how the command ends.
pub(crate) fn warn(error: &anyhow::Error) {
    tell(&message(WARNING, "warning", &format!("{error:#}")));
}

/// Tells the user of something that the result does not show.
pub(crate) fn note(text: &str) {
    tell(&message(FAINT, "note", text));
}

/// Tells the user of the stores that failed, each a path and an error, and says how the command ends.
pub(crate) fn report_store_errors<'a>(errors: impl Iterator<Item = (&'a str, &'a str)>) -> Exit {
    let text: String = errors.map(|(path, error)| message(ERROR, "error", &format!("{path}: {error}"))).collect();
    tell(&text);
    Exit::failed_if(!text.is_empty())
}

/// Reports errors of stores that standard output has already shown. A log needs them on standard error too; a screen does not.
pub(crate) fn report_store_errors_unless_shown<'a>(errors: impl Iterator<Item = (&'a str, &'a str)>) -> Exit {
    let is_one_screen = io::stdout().is_terminal() && io::stderr().is_terminal();
    if is_one_screen { Exit::failed_if(errors.count() > 0) } else { report_store_errors(errors) }
}

/// Later lines are indented, so that none can pass for a message of its own. What it quotes as a path may have
/// been meant as the address of a database.
fn message(style: Style, label: &str, text: &str) -> String {
    let text = mask_passwords(text);
    let lines: Vec<_> = text.lines().map(render::plain).collect();
    format!("{} {}\n", paint(style, format!("{label}:")), lines.join("\n  "))
}

/// If standard error is gone, there is nobody left to tell.
fn tell(text: &str) {
    let _: io::Result<()> = anstream::stderr().write_all(text.as_bytes());
}
