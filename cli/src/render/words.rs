//! Sizes, counts and times as people read them.

use std::path::Path;

use jiff::{SignedDuration, Timestamp};
use retain_engine::syntax::short_duration;

/// Whether this much space is too little to be worth a remark.
pub(crate) fn is_trivial(bytes: u64) -> bool {
    bytes < 1 << 20
}

/// `1.5 MiB`
pub(crate) fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().iec().to_string()
}

/// `12,345`
pub(crate) fn number(count: u64) -> String {
    match count {
        0..1000 => count.to_string(),
        _ => format!("{},{:03}", number(count / 1000), count % 1000),
    }
}

/// `1 session`, `1,200 sessions`
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

/// `41 days`, rounded down.
pub(crate) fn duration(duration: SignedDuration) -> String {
    let (count, unit) = in_largest_unit(duration);
    counted(count, unit)
}

/// `104 to 384 days`, or `3 hours to 2 days`. `None` if both ends read the same.
pub(crate) fn duration_range(least: SignedDuration, most: SignedDuration) -> Option<String> {
    let (from, to) = (in_largest_unit(least), in_largest_unit(most));
    let start = if from.1 == to.1 { number(from.0) } else { duration(least) };
    (from != to).then(|| format!("{start} to {}", duration(most)))
}

fn in_largest_unit(duration: SignedDuration) -> (u64, &'static str) {
    let seconds = duration.as_secs().max(0).unsigned_abs();
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
    let (length, unit) = units.into_iter().find(|(length, _)| seconds >= *length).unwrap_or((1, "second"));
    (seconds / length, unit)
}

/// `41d`, for a column of a table.
pub(crate) fn age(then: Timestamp, now: Timestamp) -> String {
    short_duration(now.duration_since(then))
}

/// `2027-01-31`, in UTC.
pub(crate) fn date(time: Timestamp) -> String {
    time.strftime("%F").to_string()
}

/// `2027-01-31 14:05 UTC`
pub(crate) fn minute(time: Timestamp) -> String {
    time.strftime("%F %R UTC").to_string()
}

/// `a`, `a and b`, `a, b and c`
pub(crate) fn listed(parts: &[String]) -> String {
    match parts {
        [first @ .., last] if !first.is_empty() => format!("{} and {last}", first.join(", ")),
        _ => parts.concat(),
    }
}

/// One word of a command line, quoted where a shell would take it apart.
pub(crate) fn shell_word(word: &str) -> String {
    let is_safe = |c: char| c.is_alphanumeric() || "_-+=.,/:@%".contains(c);
    if !word.is_empty() && word.chars().all(is_safe) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// A path as one word of a command line.
pub(crate) fn shell_path(path: &Path) -> String {
    shell_word(&path.to_string_lossy())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_grouped_and_nouns_agree() {
        assert_eq!([0, 999, 1000, 1_002_003].map(number), ["0", "999", "1,000", "1,002,003"]);
        assert_eq!([0, 1, 2].map(|count| counted(count, "row")), ["0 rows", "1 row", "2 rows"]);
    }

    #[test]
    fn a_range_names_a_shared_unit_once() {
        let range = |least, most| duration_range(SignedDuration::from_hours(least), SignedDuration::from_hours(most));
        assert_eq!(range(24, 72).unwrap(), "1 to 3 days");
        assert_eq!(range(1, 50).unwrap(), "1 hour to 2 days");
        assert_eq!(range(48, 50), None);
    }

    #[test]
    fn a_shell_reads_a_word_back_as_it_was() {
        assert_eq!(["a/b.kdl", "it's $x", ""].map(shell_word), ["a/b.kdl", r"'it'\''s $x'", "''"]);
    }
}
