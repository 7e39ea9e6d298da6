//! Names and digests the entries in which a bundle holds rows.

use std::io::{self, Read};

use serde::Serialize;

use crate::error::{Error, Result};
use crate::rows::Sink;

/// Rows are written in entries of about this size, since an entry's size must be known before it.
pub(crate) const ENTRY_BYTES: usize = 4 << 20;

/// Hands the entries of one database to a sink, and adds their bytes to a digest.
pub(crate) struct Entries<'a, 's> {
    database: &'a str,
    count: usize,
    digest: &'a mut blake3::Hasher,
    sink: Sink<'s>,
}

impl<'a, 's> Entries<'a, 's> {
    pub(crate) fn new(database: &'a str, digest: &'a mut blake3::Hasher, sink: Sink<'s>) -> Self {
        Self { database, count: 0, digest, sink }
    }

    pub(crate) fn put(&mut self, folder: &str, extension: &str, size: u64, bytes: impl Read) -> Result<String> {
        self.count += 1;
        let name = format!("{folder}{}-{:04}{extension}", self.database, self.count);
        // BLAKE3 is several times faster on large pieces than on those that an archive asks for.
        let piece = size.min(256 << 10) as usize;
        (self.sink)(&name, size, &mut io::BufReader::with_capacity(piece, Digesting { bytes, digest: self.digest }))?;
        Ok(name)
    }

    pub(crate) fn put_lines(&mut self, folder: &str, lines: &mut Vec<u8>) -> Result<()> {
        if !lines.is_empty() {
            self.put(folder, ".jsonl", lines.len() as u64, &lines[..])?;
            lines.clear();
        }
        Ok(())
    }
}

struct Digesting<'a, R> {
    bytes: R,
    digest: &'a mut blake3::Hasher,
}

impl<R: Read> Read for Digesting<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.bytes.read(buffer)?;
        self.digest.update(&buffer[..count]);
        Ok(count)
    }
}

pub(crate) fn json_line(lines: &mut Vec<u8>, value: &impl Serialize) -> Result<()> {
    serde_json::to_writer(&mut *lines, value).map_err(|error| Error::Unreadable(error.to_string()))?;
    lines.push(b'\n');
    Ok(())
}
