//! The spellings of a git remote, all of which a hold on `repo` covers.

use std::collections::BTreeSet;

use super::glob::translate;

/// Azure DevOps has each organisation at its own name below the first host, and as a path at the second.
const AZURE_HOSTS: [&str; 2] = [".visualstudio.com", "dev.azure.com"];

/// A remote, or a glob of them, without its protocol, user, port and `.git`.
struct Remote {
    host: String,
    path: String,
    is_for_ssh: bool,
}

/// Globs for the remotes of `pattern` in either case, by any protocol, user and port, and with or without `.git`.
pub(super) fn spellings(pattern: &str) -> BTreeSet<String> {
    let remote = Remote::read(pattern);
    let others = remote.iter().flat_map(Remote::at_azure);
    others.filter_map(|other| other.glob()).chain(remote.as_ref().and_then(Remote::glob)).collect()
}

impl Remote {
    fn read(pattern: &str) -> Option<Self> {
        let (scheme, address) =
            pattern.split_once("://").map_or((None, pattern), |(scheme, rest)| (Some(scheme), rest));
        let (host, path) = if scheme.is_some() { address.split_once('/') } else { address.split_once([':', '/']) }?;
        let host = host.rsplit('@').next()?.split(':').next().filter(|host| !host.is_empty())?;
        let path = path.trim_matches('/');
        Some(Self {
            host: host.to_owned(),
            path: path.strip_suffix(".git").unwrap_or(path).to_owned(),
            is_for_ssh: scheme.map_or(address.contains(':'), |scheme| scheme.ends_with("ssh")),
        })
    }

    /// The same at each address of Azure DevOps, if it is at one.
    fn at_azure(&self) -> Vec<Self> {
        let ([own, shared], host) = (AZURE_HOSTS, self.host.to_ascii_lowercase());
        let parts = match host.strip_suffix(own).filter(|name| *name != "vs-ssh") {
            Some(name) => Some((name, self.path.strip_prefix("DefaultCollection/").unwrap_or(&self.path))),
            None if host.ends_with(own) || host.ends_with(shared) => {
                self.path.strip_prefix("v3/").unwrap_or(&self.path).split_once('/')
            }
            None => None,
        };
        let Some((organisation, rest)) = parts else { return Vec::new() };
        let rest = if rest.contains("_git/") { rest.to_owned() } else { rest.replacen('/', "/_git/", 1) };
        let at = |host, path| Self { host, path, is_for_ssh: false };
        vec![
            at(format!("{organisation}{own}"), format!("{{DefaultCollection/,}}{rest}")),
            at(shared.to_owned(), format!("{organisation}/{rest}")),
        ]
    }

    /// The settings of ssh can make any name stand for a host. So where either side is for ssh, a path that is more than
    /// wildcards is enough, and otherwise a name that begins like the host's.
    fn glob(&self) -> Option<String> {
        let [host, path] = [&self.host, &by_any_protocol(&self.path)].map(|part| in_either_case(part));
        let name = self.host.split('.').next().filter(|name| !name.contains(['*', '?', '[', '{', '\\']));
        let name = name.map_or_else(|| host.clone(), in_either_case);
        let ssh_alias = match (self.path.contains(char::is_alphanumeric), self.is_for_ssh) {
            (false, _) => format!("{{*@,}}{{{host},{name}}}{{[-_]*,}}:"),
            (true, false) => "*:,*:/,*ssh://*/".to_owned(),
            (true, true) => "*:,*/".to_owned(),
        };
        let glob = format!("{{{{*://,}}{{*@,}}{host}{{:,/,:*/}},{ssh_alias}}}{path}{{.git,}}{{/,}}");
        translate(&glob, false).is_ok().then_some(glob)
    }
}

/// A glob for a remote's `path` on servers where it depends on the protocol. Azure DevOps has `v3/A/B/C` for ssh and
/// `A/B/_git/C` for HTTPS. For HTTPS, Bitbucket Data Center puts `scm/` first, after the path at which it is served.
fn by_any_protocol(path: &str) -> String {
    const START: &str = "{v3/,scm/,*/scm/,}";
    let whole = |rest: &&str| rest.contains('/');
    let after = |prefix| path.strip_prefix(prefix).filter(whole);
    let served_below = || Some(path.split_once("/scm/")?.1).filter(whole);
    let bare = after("v3/").or(after("scm/")).or_else(served_below).unwrap_or(path);
    match bare.split_once("/_git/").or(after("v3/").and_then(|rest| rest.rsplit_once('/'))) {
        Some((project, name)) => format!("{START}{project}/{{_git/,}}{name}"),
        None => format!("{START}{bare}"),
    }
}

/// A glob that has classes or escapes of its own is left as it is.
fn in_either_case(glob: &str) -> String {
    let either = |letter: char| match letter {
        'a'..='z' | 'A'..='Z' => format!("[{}{}]", letter.to_ascii_lowercase(), letter.to_ascii_uppercase()),
        other => other.into(),
    };
    if glob.contains(['[', '\\']) { glob.to_owned() } else { glob.chars().map(either).collect() }
}

#[cfg(test)]
mod tests {
    use crate::policy::glob::{Globs, Places};

    #[test]
    fn a_remote_is_known_by_its_host_and_its_path() {
        let spellings = [
            "https://example.com/acme/billing.git",
            "https://ana@example.com/acme/billing/",
            "git@example.com:Acme/Billing.git",
            "ssh://git@example.com:2222/acme/billing",
        ];
        for written in spellings.into_iter().chain(["example.com/acme/billing"]) {
            let globs = Globs::new(super::spellings(written), false, Places::default()).unwrap();
            assert_eq!(spellings.map(|url| globs.matches(url)), [const { Ok(true) }; 4], "{written}");
            for alias in [
                "work:acme/billing",
                "work:/acme/billing",
                "git@example.com-work:acme/billing.git",
                "ssh://git@work/acme/billing",
            ] {
                assert_eq!(globs.matches(alias), Ok(true), "{written} {alias}");
            }
            let is_for_ssh = written.contains("git@");
            assert_eq!(globs.matches("https://example.org/acme/billing"), Ok(is_for_ssh), "{written}");
            for other in ["https://example.com/acme/billing-2.git", "work:acme/shop"] {
                assert_eq!(globs.matches(other), Ok(false), "{written} {other}");
            }
        }
        assert!(super::spellings("/srv/git/billing.git").is_empty());
        let whole_host = Globs::new(super::spellings("example.com/*"), false, Places::default());
        let whole_host = whole_host.unwrap();
        for (host, is_held) in
            [("example.org", false), ("example.com-work", true), ("example_2", true), ("examples", false)]
        {
            assert_eq!(whole_host.matches(&format!("git@{host}:acme/billing")), Ok(is_held), "{host}");
        }
    }

    #[test]
    fn a_remote_is_known_where_its_path_depends_on_the_protocol() {
        let covers =
            |written, url: &str| Globs::new(super::spellings(written), false, Places::default()).unwrap().matches(url);
        let azure = ["https://example.com/acme/Shop/_git/billing", "git@ssh.example.com:v3/acme/shop/billing"];
        let bitbucket = ["https://example.com/scm/acme/billing.git", "ssh://git@example.com:7999/acme/billing.git"];
        let below_a_path = ["https://example.com/code/scm/acme/billing.git", bitbucket[1]];
        let hosted = [
            "https://acme.visualstudio.com/DefaultCollection/shop/_git/billing",
            "https://acme.visualstudio.com/shop/_git/billing",
            "acme@vs-ssh.visualstudio.com:v3/acme/shop/billing",
            "https://acme@dev.azure.com/acme/shop/_git/billing",
        ];
        for spellings in [&azure[..], &bitbucket, &below_a_path, &hosted] {
            for (&written, &url) in spellings.iter().flat_map(|written| spellings.iter().map(move |url| (written, url)))
            {
                assert_eq!(covers(written, url), Ok(true), "{written} {url}");
                assert_eq!(
                    covers(written, &url.replace("scm", "SCM").replace("v3", "V3")),
                    Ok(true),
                    "{written} {url}"
                );
                assert_eq!(covers(written, &url.replace("billing", "mail")), Ok(false), "{written} {url}");
            }
        }
        for written in ["example.com/acme/*", "git@ssh.example.com:v3/acme/*"] {
            assert_eq!(azure.map(|url| covers(written, url)), [const { Ok(true) }; 2], "{written}");
        }
        assert_eq!(covers("example.com/scm/*", "https://example.com/acme/billing"), Ok(false));
    }
}
