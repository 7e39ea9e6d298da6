//! Sizes, counts and times as people read them.

use std::path::Path;

use jiff::Timestamp;
use retain_engine::syntax::short_duration;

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

/// `41d`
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
    fn a_shell_reads_a_word_back_as_it_was() {
        assert_eq!(["a/b.kdl", "it's $x", ""].map(shell_word), ["a/b.kdl", r"'it'\''s $x'", "''"]);
    }
}
