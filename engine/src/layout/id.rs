//! Ids of several columns: their values with `/` between them. Within a value, `/` is `%2F` and `%` is `%25`, so two
//! sessions never share an id.

/// What stands between the columns in `id=` and `column=`, and between their values in an id.
pub(crate) const SEPARATOR: char = '/';

/// In a pattern, the placeholders of this name are the parts of one id, in order.
pub(crate) const PART_KEY: &str = "id.part";

/// The id with these parts.
pub(crate) fn join<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    let escaped: Vec<_> = parts.into_iter().map(|part| part.replace('%', "%25").replace(SEPARATOR, "%2F")).collect();
    escaped.join("/")
}

/// One part of an id, counted from 0.
pub(crate) fn part(id: &str, at: usize) -> Option<String> {
    Some(id.split(SEPARATOR).nth(at)?.replace("%2F", "/").replace("%25", "%"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_part_can_be_read_back() {
        let awkward = ["", "a", "/", "%", "%2F", "%25", "%252F", "a/b", "é/%"];
        for first in awkward {
            for second in awkward {
                let id = join([first, second]);
                assert_eq!([0, 1, 2].map(|at| part(&id, at)), [Some(first.into()), Some(second.into()), None], "{id}");
            }
        }
        assert_eq!(join(["shop", "team/ann", "s1"]), "shop/team%2Fann/s1");
    }
}
