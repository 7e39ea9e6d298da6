//! One marked line in the user's crontab.

use anyhow::{Result, ensure};
use retain_engine::Host;

use super::{run_checked, run_program};

/// Around noon, since cron does not catch up on a night that the machine slept through.
const WHEN: &str = "17 12 * * *";
const MARK: &str = " # retain auto";
/// Vixie cron and its descendants cut a command short past this.
const MAX_LINE: usize = 990;

pub(super) fn prepare(command: &[String], host: &Host) -> Result<()> {
    ensure!(line(command).len() <= MAX_LINE, "the paths are too long for a cron line of {MAX_LINE} bytes");
    read(host).map(drop)
}

/// Replaces or removes the marked line. Every other line stays byte for byte.
pub(super) fn set(command: Option<&[String]>, host: &Host) -> Result<()> {
    let before = read(host)?;
    let lines = before.split_inclusive(|byte| *byte == b'\n');
    let mut after: Vec<u8> = lines.filter(|line| !is_marked(line)).flatten().copied().collect();
    if let Some(command) = command {
        if after.last().is_some_and(|byte| *byte != b'\n') {
            after.push(b'\n');
        }
        after.extend(line(command).bytes());
    }
    if after == before {
        return Ok(());
    }
    run_checked("crontab", &["-"], &after, host)?;
    ensure!(marked(&read(host)?) == marked(&after), "`crontab -` reported no error, but did not save the change");
    Ok(())
}

fn is_marked(line: &[u8]) -> bool {
    line.trim_ascii_end().ends_with(MARK.as_bytes())
}

/// retain's own lines. Some crons add a header to the others.
fn marked(table: &[u8]) -> Vec<&[u8]> {
    table.split(|byte| *byte == b'\n').filter(|line| is_marked(line)).collect()
}

/// A crontab that cannot be read must not pass for an empty one, or it would be overwritten.
fn read(host: &Host) -> Result<Vec<u8>> {
    let listed = run_program("crontab", &["-l"], b"", host)?;
    let said = String::from_utf8_lossy(&listed.stderr);
    let is_absent = listed.status.code() == Some(1)
        && listed.stdout.is_empty()
        && (said.trim().is_empty() || said.contains("no crontab") || said.contains("No such file"));
    ensure!(listed.status.success() || is_absent, "`crontab -l` ended with {}: {}", listed.status, said.trim());
    Ok(listed.stdout)
}

fn line(command: &[String]) -> String {
    let words: Vec<_> = command.iter().map(|word| quoted(word)).collect();
    format!("{WHEN} {} >/dev/null{MARK}\n", words.join(" "))
}

/// One word, for cron and then for the shell.
fn quoted(word: &str) -> String {
    if word.chars().all(|c| c.is_ascii_alphanumeric() || "/=-_.".contains(c)) {
        return word.to_owned();
    }
    let escaped = word.chars().map(|c| match c {
        '\'' => r"'\''".to_owned(),
        // Cron ends the command at a bare `%`. Outside the quotes it does not matter whether cron takes the backslash.
        '%' => r"'\%'".to_owned(),
        // Crons disagree about two backslashes in a row, so there never are.
        '\\' => r"\''".to_owned(),
        // A line cannot hold a line break, but a shell's `IFS` ends in one.
        '\n' => r#"'"${IFS#??}"'"#.to_owned(),
        other => other.to_string(),
    });
    format!("'{}'", escaped.collect::<String>())
}
