//! Lets the options that commands share stand before a command's name, as in `retain --format json trash list`.
//!
//! clap's global options cannot: the formats differ from command to command, and only some take stores.

use std::borrow::Cow;
use std::ffi::OsString;

const SHARED: [&str; 4] = ["--format", "--now", "--store", "--policy"];

/// The command line, with shared options that precede a name of a subcommand moved behind the last such name.
pub(crate) fn subcommands_first(retain: &clap::Command, mut words: Vec<OsString>) -> Vec<OsString> {
    let mut command = Cow::Borrowed(retain);
    let (mut names, mut next) = (1, 1);
    while let Some(word) = words.get(next).and_then(|word| word.to_str()) {
        if SHARED.contains(&word) {
            next += 2;
        } else if word.split_once('=').is_some_and(|(option, _)| SHARED.contains(&option)) {
            next += 1;
        } else if let Some(subcommand) = command.find_subcommand(word) {
            words[names..=next].rotate_right(1);
            // Its own subcommands are not there until it is built.
            command = Cow::Owned(subcommand.clone());
            command.to_mut().build();
            names += 1;
            next += 1;
        } else {
            break;
        }
    }
    words
}
