//! Access control: the bearer token, and the checks that keep other sites' pages out.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Result, ensure};
use hyper::StatusCode;
use hyper::header::{AUTHORIZATION, HOST, HeaderMap, ORIGIN};
use hyper::http::uri::Authority;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use retain_engine::Host;
use subtle::ConstantTimeEq;

use super::response::ApiError;

const MIN_TOKEN: usize = 16;

/// The bearer token.
pub(crate) struct Token {
    secret: String,
    is_generated: bool,
}

impl Token {
    /// `RETAIN_TOKEN`, or else a random one.
    pub(crate) fn of(host: &Host) -> Result<Self> {
        let Some(given) = host.env.get(std::ffi::OsStr::new("RETAIN_TOKEN")) else {
            let mut random = [0; 24];
            getrandom::fill(&mut random)?;
            return Ok(Self { secret: hex::encode(random), is_generated: true });
        };
        let secret = given.to_string_lossy().trim().to_owned();
        ensure!(
            secret.len() >= MIN_TOKEN && secret.bytes().all(|byte| byte.is_ascii_graphic()),
            "`RETAIN_TOKEN` needs at least {MIN_TOKEN} ASCII characters and no spaces; unset it to get a random one"
        );
        Ok(Self { secret, is_generated: false })
    }

    /// Whether an `Authorization` header has it. The comparison takes constant time.
    fn is_in(&self, header: &str) -> bool {
        let Some((scheme, token)) = header.split_once(' ') else { return false };
        scheme.eq_ignore_ascii_case("bearer") && token.trim().as_bytes().ct_eq(self.secret.as_bytes()).into()
    }

    /// The page's address. A browser sends no fragment, and the operator's own token is never printed.
    pub(crate) fn link(&self, address: SocketAddr) -> String {
        if self.is_generated { self.unlocked_link(address) } else { root(address) }
    }

    /// The page's address, with the token whoever chose it.
    pub(crate) fn unlocked_link(&self, address: SocketAddr) -> String {
        format!("{}#token={}", root(address), utf8_percent_encode(&self.secret, NON_ALPHANUMERIC))
    }
}

fn root(address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        format!("http://localhost:{}/", address.port())
    } else {
        format!("http://{address}/")
    }
}

/// Decides which requests are answered.
pub(crate) struct Guard {
    pub(crate) token: Token,
    /// The address that the server listens on.
    pub(crate) address: IpAddr,
    /// Further names that it goes by.
    pub(crate) names: Vec<String>,
}

impl Guard {
    pub(super) fn admit(&self, headers: &HeaderMap) -> Result<(), ApiError> {
        let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
        let forbidden = |why| ApiError::new(StatusCode::FORBIDDEN, "forbidden", why);
        let host = text(HOST).filter(|host| self.is_own(host));
        let host = host.ok_or_else(|| forbidden("the Host is not this server; `--allow-host` adds a name"))?;
        let is_same = |origin: &str| origin.split_once("://").is_some_and(|(_, site)| site.eq_ignore_ascii_case(host));
        if !text(ORIGIN).is_none_or(is_same) {
            return Err(forbidden("the request comes from another site's page"));
        }
        if !text(AUTHORIZATION).is_some_and(|header| self.token.is_in(header)) {
            let error = ApiError::new(StatusCode::UNAUTHORIZED, "unauthorized", "send `Authorization: Bearer TOKEN`");
            return Err(
                error.put_plainly("This tab's link is no longer valid. Open the one that `retain serve` printed last.")
            );
        }
        Ok(())
    }

    /// A stranger's DNS can point a name here, but not a number. Any port will do, since a tunnel has its own.
    fn is_own(&self, host: &str) -> bool {
        let Some(authority) = host.parse::<Authority>().ok().filter(|_| !host.contains('@')) else { return false };
        let name = authority.host();
        let mut names = self.names.iter().map(String::as_str).chain(["localhost"]);
        let number = name.trim_matches(['[', ']']).parse::<IpAddr>();
        names.any(|own| own.eq_ignore_ascii_case(name))
            || number.is_ok_and(|number| number.is_loopback() || !self.address.is_loopback())
    }
}
