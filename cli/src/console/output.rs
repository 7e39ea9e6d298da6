//! Prints results on standard output.

use std::io::{self, Write};

use anyhow::{Context as _, Result};
use serde::Serialize;

use crate::render::escape::write_json;

/// Writes a result to standard output. A reader that has gone away, such as `head`, is no error.
pub(crate) fn print_with(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = io::BufWriter::with_capacity(1 << 16, io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write the result"),
    }
}

/// Prints text that may have colours, which only a terminal gets.
pub(crate) fn print(text: &str) -> Result<()> {
    let has_colour = anstream::AutoStream::choice(&io::stdout()) != anstream::ColorChoice::Never;
    print_with(|out| {
        if has_colour { out.write_all(text.as_bytes()) } else { write!(out, "{}", anstream::adapter::strip_str(text)) }
    })
}

/// Prints one line of JSON.
pub(crate) fn print_json(value: &impl Serialize) -> Result<()> {
    print_with(|out| write_json(&mut *out, value).and_then(|()| out.write_all(b"\n")))
}
