//! Short ids: the beginning of an id that no other has.

use crate::error::{Error, Result};
use crate::session::Text;
use crate::warning::counted;

/// A short id has at least this many characters, after a word such as `ses_` that all ids of a kind share.
const SHORTEST: usize = 8;
/// An id is not cut to save fewer characters than this.
const WORTH_CUTTING: usize = 5;
const MOST_CANDIDATES: usize = 10;

/// Some sessions' ids.
#[derive(Clone, Debug, Default)]
pub struct Ids(Vec<Text>);

impl FromIterator<Text> for Ids {
    fn from_iter<I: IntoIterator<Item = Text>>(ids: I) -> Self {
        let mut ids = Vec::from_iter(ids);
        ids.sort_unstable();
        ids.dedup();
        Self(ids)
    }
}

impl Ids {
    /// The id that is `start`, or else the only one that begins so. Where several do, the error lists them.
    pub fn resolve(&self, start: &str) -> Result<Option<&Text>> {
        let rest = &self.0[self.0.partition_point(|id| **id < *start)..];
        match &rest[..rest.partition_point(|id| id.starts_with(start))] {
            [exact, ..] if **exact == *start => Ok(Some(exact)),
            _ if start.is_empty() => Ok(None),
            [] => Ok(None),
            [only] => Ok(Some(only)),
            several => {
                let mut lines: Vec<_> = several.iter().take(MOST_CANDIDATES).map(ToString::to_string).collect();
                let more = several.len() - lines.len();
                lines.extend((more > 0).then(|| format!("and {}", counted(more, "other"))));
                Err(Error::Usage(format!("several ids begin with `{start}`; give more of one:\n{}", lines.join("\n"))))
            }
        }
    }

    /// The whole id for each of `starts`. One that no id begins with is given back as it is.
    pub(crate) fn resolve_all(&self, starts: &[String]) -> Result<Vec<String>> {
        starts.iter().map(|start| Ok(self.resolve(start)?.map_or_else(|| start.clone(), ToString::to_string))).collect()
    }

    /// A beginning of `id` that resolves to it.
    pub fn short<'a>(&self, id: &'a str) -> &'a str {
        let at = self.0.partition_point(|other| **other < *id);
        let neighbours = self.0[at.saturating_sub(1)..].iter().take(3).filter(|other| ***other != *id);
        let shared = neighbours.map(|other| other.bytes().zip(id.bytes()).take_while(|(a, b)| a == b).count());
        let word = id.split_once(['_', '-']).map(|(word, _)| word);
        let word =
            word.filter(|word| word.bytes().all(|byte| byte.is_ascii_lowercase())).map_or(0, |word| word.len() + 1);
        let end = id.ceil_char_boundary((word + SHORTEST).max(shared.max().unwrap_or(0) + 1));
        if end + WORTH_CUTTING <= id.len() { &id[..end] } else { id }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_short_id_resolves_to_its_own() {
        let whole = [
            "s1",
            "s10",
            "0123456789ab-cdefghij",
            "0123456789ac-cdefghij",
            "ses_abcdefghijklmnop",
            "日本語のとても長い名前",
        ];
        let ids: Ids = whole.into_iter().map(Text::from).collect();
        let short = whole.map(|id| ids.short(id));
        assert_eq!(short, ["s1", "s10", "0123456789ab", "0123456789ac", "ses_abcdefgh", "日本語"]);
        assert_eq!(short.map(|short| &**ids.resolve(short).unwrap().unwrap()), whole);
        assert!(ids.resolve("01").unwrap_err().to_string().ends_with("\n0123456789ab-cdefghij\n0123456789ac-cdefghij"));
        assert_eq!((ids.resolve("x").unwrap(), ids.resolve("").unwrap()), (None, None));
    }
}
