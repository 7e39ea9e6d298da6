//! libpq's file of passwords.

use std::path::Path;

use crate::error::{Error, IfExists, IoContext, Result};
use crate::fs::{FileInfo, probe};

/// The password on the first line that matches `wanted`: a host, a port, a database and a user.
pub(super) fn password(path: &Path, wanted: [&str; 4]) -> Result<Option<String>> {
    let Some(text) = std::fs::read_to_string(path).io_context("read", path).if_exists()? else { return Ok(None) };
    let found = text.lines().filter(|line| !line.starts_with('#')).map(fields).find_map(|mut fields| {
        let matches = fields.len() >= 5 && fields.iter().zip(wanted).all(|(field, it)| field == "*" || field == it);
        matches.then(|| fields.swap_remove(4))
    });
    if found.is_some() && probe::file(path)?.is_some_and(|file| file.is_open_to_others()) {
        return Err(Error::Unreadable(format!("others can read `{0}`; run `chmod 600 {0}`", path.display())));
    }
    Ok(found)
}

/// A backslash protects a `:` or another backslash.
fn fields(line: &str) -> Vec<String> {
    let (mut fields, mut field, mut characters) = (Vec::new(), String::new(), line.chars());
    while let Some(next) = characters.next() {
        match next {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.extend(characters.next()),
            _ => field.push(next),
        }
    }
    fields.push(field);
    fields
}
