//! libpq's connection parameters, from an address and from the environment.
//!
//! A mistake in an address can put a piece of the password anywhere in it, so no error here quotes any.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

use crate::error::IfValid;
use crate::host::Host;

/// Each parameter that is heeded, with the variable that stands in for it.
const KNOWN: [(&str, &str); 16] = [
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("options", "PGOPTIONS"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("service", "PGSERVICE"),
];

/// What an application's address may have, and changes neither where retain connects nor how safely.
const PASSED_OVER: &str = "application_name client_encoding connection_limit fallback_application_name gssencmode \
    keepalives keepalives_count keepalives_idle keepalives_interval load_balance_hosts pgbouncer pool_timeout \
    prepared_statement_cache_size sslnegotiation sslsni statement_cache_size tcp_user_timeout";

const ESCAPE: &str = "in a user or a password, write `@` as `%40`, `/` as `%2F`, `?` as `%3F` and `%` as `%25`";

/// The variables that fill in what an address leaves out.
pub(crate) fn variables() -> impl Iterator<Item = &'static str> {
    KNOWN.into_iter().map(|(_, variable)| variable)
}

#[derive(Default)]
pub(super) struct Parameters(BTreeMap<&'static str, String>);

impl Parameters {
    /// Reads a URL, or libpq's `key=value` text. The environment fills in what that leaves out.
    pub(super) fn read(address: &str, host: &Host) -> Result<Self, String> {
        let mut parameters = Self::default();
        let is_scheme = |scheme: &str| !scheme.contains('=');
        match address.trim().split_once("://").filter(|(scheme, _)| is_scheme(scheme)) {
            // SQLAlchemy names its driver after a `+`.
            Some((scheme, rest)) if matches!(scheme.split('+').next(), Some("postgresql" | "postgres")) => {
                parameters.read_url(rest)?
            }
            None if address.contains('=') => parameters.read_pairs(address)?,
            _ => return Err("it does not begin with `postgresql://`".to_owned()),
        }
        for (name, variable) in KNOWN {
            if let Some(value) = host.var(variable) {
                parameters.0.entry(name).or_insert_with(|| value.to_string_lossy().into_owned());
            }
        }
        if parameters.get("service").is_some() {
            return Err("retain reads no service file; name the host and the database, and unset `PGSERVICE`".into());
        }
        Ok(parameters)
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// The values of a parameter that has one for each server.
    pub(super) fn list(&self, name: &str) -> Vec<&str> {
        self.get(name).map_or_else(Vec::new, |list| list.split(',').collect())
    }

    fn set(&mut self, name: &str, value: String) -> Result<(), String> {
        // asyncpg's spelling.
        let name = if name == "ssl" { "sslmode" } else { name };
        match KNOWN.iter().find(|(known, _)| *known == name) {
            Some(_) if value.is_empty() => {}
            Some((known, _)) => drop(self.0.insert(known, value)),
            None if PASSED_OVER.split_whitespace().any(|known| known == name) => {}
            None => {
                let known = KNOWN.map(|(name, _)| name)[..KNOWN.len() - 1].join(", ");
                return Err(format!("it has a parameter other than {known}; {ESCAPE}"));
            }
        }
        Ok(())
    }

    /// `USER:PASSWORD@HOST:PORT,…/DATABASE?KEY=VALUE&…`, of which each part may be absent.
    fn read_url(&mut self, url: &str) -> Result<(), String> {
        let (url, query) = url.split_once('?').unwrap_or((url, ""));
        let (authority, database) = url.split_once('/').unwrap_or((url, ""));
        let (account, servers) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = account.split_once(':').unwrap_or((account, ""));
        let (hosts, ports): (Vec<_>, Vec<_>) = servers.split(',').map(host_and_port).unzip();
        if database.contains('@') || !ports.iter().all(|port| port.bytes().all(|byte| byte.is_ascii_digit())) {
            return Err(format!("its host and port cannot be told; {ESCAPE}"));
        }
        let (hosts, ports) = (hosts.join(","), ports.join(","));
        let parts = [("user", user), ("password", password), ("host", &hosts), ("port", &ports), ("dbname", database)];
        let pairs = query.split('&').filter(|pair| !pair.is_empty());
        for (name, value) in parts.into_iter().chain(pairs.map(|pair| pair.split_once('=').unwrap_or((pair, "")))) {
            let value =
                percent_decode_str(value).decode_utf8().if_valid().ok_or(format!("it is not UTF-8; {ESCAPE}"))?;
            self.set(name, value.into_owned())?;
        }
        Ok(())
    }

    /// `KEY=VALUE KEY='VALUE'`, in which a backslash protects the next character.
    fn read_pairs(&mut self, mut text: &str) -> Result<(), String> {
        while !text.trim().is_empty() {
            let (name, rest) = text.split_once('=').ok_or("a word in it is no `key=value`; put spaces in quotes")?;
            let rest = rest.trim_start();
            let is_quoted = rest.starts_with('\'');
            let (mut value, mut characters) = (String::new(), rest[usize::from(is_quoted)..].chars());
            while let Some(next) = characters.next().filter(|c| if is_quoted { *c != '\'' } else { !c.is_whitespace() })
            {
                value.extend(if next == '\\' { characters.next() } else { Some(next) });
            }
            self.set(name.trim(), value)?;
            text = characters.as_str();
        }
        Ok(())
    }
}

/// An IPv6 address is in brackets.
fn host_and_port(server: &str) -> (&str, &str) {
    match server.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((host, port)) => (host, port.trim_start_matches(':')),
        None => server.split_once(':').unwrap_or((server, "")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(address: &str) -> Result<String, String> {
        let env = [("PGUSER", "fallback"), ("PGSSLMODE", "require")].map(|(name, value)| (name.into(), value.into()));
        let Parameters(found) = Parameters::read(address, &Host::new(env, "/".into(), jiff::Timestamp::UNIX_EPOCH))?;
        Ok(found.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn an_address_wins_over_the_environment() {
        let cases = [
            ("postgresql://a:p%40:s@h:1/d", "dbname=d host=h password=p@:s port=1 sslmode=require user=a"),
            ("postgresql+asyncpg:///d?host=/run&ssl=disable", "dbname=d host=/run sslmode=disable user=fallback"),
            ("postgres://[::1]:2,g/?application_name=x", "host=::1,g port=2, sslmode=require user=fallback"),
            (r"host = h password='a\' b' user=u", "host=h password=a' b sslmode=require user=u"),
        ];
        for (address, expected) in cases {
            assert_eq!(read(address).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn no_piece_of_a_misplaced_password_is_read_as_something_else_or_quoted() {
        let misplaced = ["a:hunter/2@h/d", "a:12/hunter@h/d", "a:hunter?2@h/d", "a:12?hunter=2@h", "a:hunter%ff@h"];
        let others = ["mysql://a:hunter@h".to_owned(), "password=a hunter".to_owned(), "hunter".to_owned()];
        for address in misplaced.map(|rest| format!("postgresql://{rest}")).iter().chain(&others) {
            assert!(!read(address).unwrap_err().contains("hunter"), "{address}");
        }
    }
}
