//! Lengths of time, sizes, moments and strings as people write them. Each error is `what is wrong: what to do`.

use bytesize::ByteSize;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

const HOURS_IN_A_YEAR: f64 = 365.0 * 24.0;

/// Reads `90d`, `90 Days`, `1.5w` or `1y 6mo`. A month is 30 days and a year is 365.
pub fn parse_duration(text: &str) -> Result<SignedDuration, String> {
    let fail = |why: &str, help: &str| Err(format!("`{text}` {why}: {help}"));
    let units = "write a number and one of h, d, w, mo and y, as in \"90d\"";
    let lower = text.trim().to_lowercase();
    if lower.starts_with('-') {
        return fail("is negative", "remove the `-`");
    }
    let mut rest = lower.as_str();
    let mut hours = 0.0;
    loop {
        let (number, after) = split_while(rest, |character| character.is_ascii_digit() || character == '.');
        let (unit, after) = split_while(after, char::is_alphabetic);
        let Ok(count) = number.parse::<f64>() else { return fail("is not a length of time", units) };
        hours += count
            * match unit {
                "h" | "hr" | "hrs" | "hour" | "hours" => 1.0,
                "d" | "day" | "days" => 24.0,
                "w" | "wk" | "wks" | "week" | "weeks" => 7.0 * 24.0,
                "mo" | "mos" | "month" | "months" => 30.0 * 24.0,
                "y" | "yr" | "yrs" | "year" | "years" => HOURS_IN_A_YEAR,
                "m" => return fail("could be minutes or months", &format!("write \"{number}mo\" for months")),
                "" if after.is_empty() => return fail("has no unit", &format!("write \"{number}d\" for days")),
                _ => return fail("has an unknown unit", units),
            };
        rest = after;
        if rest.is_empty() {
            break;
        }
    }
    match (hours * 3600.0).round() as i64 {
        0 => fail("is no time at all", "write a length above zero, such as \"1h\""),
        _ if hours > 10_000.0 * HOURS_IN_A_YEAR => fail("is too long", "write at most \"10000y\""),
        seconds => Ok(SignedDuration::from_secs(seconds)),
    }
}

fn split_while(text: &str, wanted: fn(char) -> bool) -> (&str, &str) {
    let (head, tail) = text.split_at(text.find(|character| !wanted(character)).unwrap_or(text.len()));
    (head, tail.trim_start())
}

/// A length of time in whole days, hours, minutes or seconds, rounded down: `41d`.
pub fn short_duration(duration: SignedDuration) -> String {
    const DAY: i64 = 86_400;
    match duration.as_secs().max(0) {
        seconds if seconds >= 2 * DAY || seconds / 3600 == 24 => format!("{}d", seconds / DAY),
        seconds if seconds >= 3600 => format!("{}h", seconds / 3600),
        seconds if seconds >= 60 => format!("{}min", seconds / 60),
        seconds => format!("{seconds}s"),
    }
}

/// Reads a size with a unit, such as `5GiB` or `500 MB`, as bytes.
pub fn parse_size(text: &str) -> Result<u64, String> {
    match text.trim().parse::<ByteSize>().map(|size| size.as_u64()) {
        Ok(bytes) if (1..u64::MAX).contains(&bytes) && text.contains(char::is_alphabetic) => Ok(bytes),
        _ => Err(format!("`{text}` is not a size: write a number above zero and a unit, as in \"500MB\" or \"5GiB\"")),
    }
}

/// Reads an RFC 3339 time, or a date, which stands for its first moment in UTC.
pub fn parse_time(text: &str) -> Result<Timestamp, String> {
    let text = text.trim();
    // `Date` alone would also take a time without an offset, and drop the time.
    match text.parse::<Date>() {
        Ok(date) if date.to_string() == text && date.year() >= 0 => {
            Ok(date.to_zoned(TimeZone::UTC).map_or(Timestamp::MAX, |start| start.timestamp()))
        }
        _ => text.parse().map_err(|_| {
            format!("`{text}` is not a date or a time: write it like \"2027-06-30\" or \"2027-06-30T12:00:00Z\"")
        }),
    }
}

/// `text` as a KDL string.
pub fn quote(text: &str) -> String {
    let mut quoted = String::from('"');
    for character in text.chars() {
        match character {
            '"' | '\\' | '\n' | '\r' | '\t' => quoted.extend(character.escape_default()),
            '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}' => {
                quoted.extend(character.escape_unicode());
            }
            _ if character.is_control() => quoted.extend(character.escape_unicode()),
            _ => quoted.push(character),
        }
    }
    quoted + "\""
}
