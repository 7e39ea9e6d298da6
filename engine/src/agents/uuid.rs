//! Recognises the UUIDs that several agents use as ids.

pub(super) const UUID_LENGTH: usize = 36;

pub(super) fn is_uuid(text: &[u8]) -> bool {
    let fits = |(at, byte): (usize, &u8)| {
        if matches!(at, 8 | 13 | 18 | 23) { *byte == b'-' } else { byte.is_ascii_hexdigit() }
    };
    text.len() == UUID_LENGTH && text.iter().enumerate().all(fits)
}

/// Every UUID in a text.
pub(super) fn uuids(text: &[u8]) -> impl Iterator<Item = String> {
    text.windows(UUID_LENGTH).filter(|word| is_uuid(word)).map(|id| String::from_utf8_lossy(id).into_owned())
}
