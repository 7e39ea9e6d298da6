//! Long output: through a pager on a terminal, and otherwise straight to standard output.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::process::{Child, Command, Stdio};

use anstream::{AutoStream, ColorChoice};
use anyhow::Result;

use super::progress::Terminal;

/// Gives `write` the output, which takes colours and drops them where they are not wanted. A reader that has gone away
/// is no error.
pub(crate) fn paged(terminal: &Terminal, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let has_colour = AutoStream::choice(&io::stdout()) != ColorChoice::Never;
    let mut pager = io::stdout().is_terminal().then(start).flatten();
    if pager.is_some() {
        terminal.leave_interrupts_to_the_pager()?;
    }
    let out: Box<dyn Write> = match pager.as_mut().and_then(|pager| pager.stdin.take()) {
        Some(input) => Box::new(input),
        None => Box::new(io::stdout()),
    };
    let out: Box<dyn Write> = Box::new(BufWriter::with_capacity(1 << 16, out));
    let mut out = AutoStream::new(out, if has_colour { ColorChoice::AlwaysAnsi } else { ColorChoice::Never });
    let written = write(&mut out).and_then(|()| Ok(out.flush()?));
    drop(out);
    pager.map(|mut pager| pager.wait()).transpose()?;
    written.or_else(|error| if is_broken_pipe(&error) { Ok(()) } else { Err(error) })
}

/// `RETAIN_PAGER`, `PAGER` or `less`. There is none if that is empty or cannot be started.
fn start() -> Option<Child> {
    let named = ["RETAIN_PAGER", "PAGER"].into_iter().find_map(|name| std::env::var(name).ok());
    let line = named.unwrap_or_else(|| "less".to_owned());
    let needs_shell = line.contains(|character| "|&;<>$`\\\"'=~".contains(character));
    let words = if needs_shell { vec!["/bin/sh", "-c", &line] } else { line.split_whitespace().collect() };
    let mut words = words.into_iter().filter(|_| std::env::var("TERM").is_ok_and(|term| term != "dumb"));
    let mut pager = Command::new(words.next()?);
    if std::env::var_os("LESS").is_none() {
        // Ends at once if all fits the screen, passes colours on, and leaves the text there.
        pager.env("LESS", "FRX");
    }
    pager.args(words).stdin(Stdio::piped()).spawn().ok()
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    let cause = match error.downcast_ref() {
        Some(retain_engine::Error::Io { cause, .. }) => Some(cause),
        _ => error.downcast_ref::<io::Error>(),
    };
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}
