//! The values of keys that sessions hold: those that `key` lines give, and those anywhere in the bytes of a column.

use memchr::memmem::Finder;
use rusqlite::MAIN_DB;

use super::Database;
use super::connection::{self, quoted};
use super::footprint::LARGE_VALUE;
use super::ids::id_in;
use crate::error::Result;
use crate::layout::Mention;

/// How a session holds a value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ClaimKind {
    /// What bears the value is the session's.
    Claims,
    /// The value is in running text, and not at the end of a JSON string that it begins or that is a path.
    Mentions,
    /// The session needs what bears the value, and never takes it along.
    Keeps,
}

/// One value of a key, as one session holds it.
pub(crate) struct HeldValue<'a> {
    pub(crate) session: &'a str,
    pub(crate) key: &'a str,
    pub(crate) value: &'a str,
    pub(crate) kind: ClaimKind,
}

impl Database {
    /// Visits each value of a wanted key, once for each time that a session holds it.
    pub(crate) fn each_held_value(
        &self,
        is_wanted: impl Fn(&str) -> bool,
        mut visit: impl FnMut(HeldValue),
    ) -> Result<()> {
        for key in self.keys().filter(|key| is_wanted(&key.name)) {
            let kind = if key.only_keeps || key.needs_erasure { ClaimKind::Keeps } else { ClaimKind::Claims };
            self.each_text(&key.query, |[session, value]| visit(HeldValue { session, key: &key.name, value, kind }))?;
        }
        let mut mentions = self.applicable(&self.layout.mentions).filter(|mention| is_wanted(&mention.key));
        mentions.try_for_each(|mention| self.find_mentions(mention, &mut visit))
    }

    /// Neither parses the column nor loads a large value whole.
    fn find_mentions(&self, mention: &Mention, mut visit: impl FnMut(HeldValue)) -> Result<()> {
        let Some(table) = self.schema.relation(&mention.table) else { return Ok(()) };
        let text = quoted(&mention.text_column);
        let named = &mention.session_column;
        let session = id_in("c", &table.columns_in(named).unwrap_or_else(|| vec![named.clone()]));
        let (rowid, is_large) = if table.can_stream {
            (table.rowid, format!("octet_length({text}) > {LARGE_VALUE}"))
        } else {
            ("0", "0".into())
        };
        let sql = format!(
            "SELECT {session}, iif({is_large}, NULL, {text}), iif({is_large}, {rowid}, NULL) FROM {} c",
            table.sql()
        );
        let finder = Finder::new(&mention.prefix);
        let mut window = Vec::new();
        self.db.each(&sql, |row| {
            let session = connection::text(row.get_ref(0)?).unwrap_or_default();
            let mut found = |value: &str, kind| visit(HeldValue { session: &session, key: &mention.key, value, kind });
            let Some(rowid) = row.get::<_, Option<i64>>(2)? else {
                let bytes = connection::bytes(row.get_ref(1)?).unwrap_or_default();
                scan(&finder, mention.length, bytes, 0..bytes.len(), &mut found);
                return Ok(());
            };
            let blob = self.db.connection.blob_open(MAIN_DB, &*table.name, &*mention.text_column, rowid, true)?;
            let overlap = mention.prefix.len() + mention.length + 2;
            for start in (0..blob.len()).step_by(LARGE_VALUE) {
                let from = start.saturating_sub(1);
                let to = blob.len().min(start + LARGE_VALUE + overlap);
                window.resize(to - from, 0);
                blob.read_at_exact(&mut window, from)?;
                scan(&finder, mention.length, &window, start - from..start - from + LARGE_VALUE, &mut found);
            }
            Ok(())
        })
    }
}

/// Reports each value whose prefix begins within `starts`.
fn scan(
    prefix: &Finder,
    length: usize,
    bytes: &[u8],
    starts: std::ops::Range<usize>,
    found: &mut impl FnMut(&str, ClaimKind),
) {
    for at in prefix.find_iter(bytes).filter(|at| starts.contains(at)) {
        let rest = &bytes[at + prefix.needle().len()..];
        let is_part = |byte: &&u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-');
        let (value, after) = rest.split_at(rest.iter().take(length).take_while(is_part).count());
        let opened = matches!(bytes[..at].last(), Some(b'"' | b'/'));
        let closed = after.starts_with(b"\"") || after.starts_with(b"\\\"");
        found(&String::from_utf8_lossy(value), if opened && closed { ClaimKind::Claims } else { ClaimKind::Mentions });
    }
}
