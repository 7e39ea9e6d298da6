//! Passwords in the addresses of databases.

use std::ops::Range;

/// `text` with a `*` for each byte of such a password, so that places in it stay as they are.
pub fn mask_passwords(text: &str) -> String {
    let mut masked = text.to_owned();
    for password in in_accounts(text).chain(in_parameters(text)) {
        let start = masked.floor_char_boundary(password.start);
        masked.replace_range(start..password.end, &"*".repeat(password.end - start));
    }
    masked
}

/// `postgresql://USER:PASSWORD@`. A password may have any character unescaped, so the last `@` of the word ends it.
fn in_accounts(text: &str) -> impl Iterator<Item = Range<usize>> {
    text.match_indices("://").filter_map(|(at, separator)| {
        let scheme = text[..at].rsplit(|c: char| !c.is_ascii_alphanumeric() && c != '+').next()?;
        let start = scheme.starts_with("postgres").then_some(at + separator.len())?;
        let (account, _) = text[start..].split(char::is_whitespace).next()?.rsplit_once('@')?;
        let (user, _) = account.split_once(':').filter(|(user, _)| !user.contains(['@', '/']))?;
        Some(start + user.len() + 1..start + account.len())
    })
}

/// `password=PASSWORD`
fn in_parameters(text: &str) -> impl Iterator<Item = Range<usize>> {
    text.match_indices("password=").map(|(at, key)| {
        let rest = &text[at + key.len()..];
        let ends = if rest.starts_with('\'') { "\"\n" } else { "&\"` \t\n" };
        let end = rest.find(|c| ends.contains(c)).unwrap_or(rest.len());
        at + key.len()..at + key.len() + end
    })
}

#[cfg(test)]
mod tests {
    use super::mask_passwords;

    #[test]
    fn only_passwords_are_masked() {
        assert_eq!(mask_passwords("`postgres+x://a:p@/é@h/d`"), "`postgres+x://a:*****@h/d`");
        assert_eq!(mask_passwords("postgresql://h/d?password=pw&a=b"), "postgresql://h/d?password=**&a=b");
        for plain in ["postgresql://a@h:5432/d", "postgresql://a@h:1/d?user=b@c", "https://h:1/a@b"] {
            assert_eq!(mask_passwords(plain), plain);
        }
    }
}
