//! Requests to other machines: through the user's proxy, and trusting the machine's certificate authorities.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Result, anyhow};
use retain_engine::host::{self, Host, Http};
use ureq::http::{Request, Response, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body, Proxy};

/// Every variable that [`send`] reads, the lower-case spelling first, as curl prefers it.
pub(crate) const PROXY_VARIABLES: [&str; 8] =
    ["https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY", "no_proxy", "NO_PROXY"];

/// The engine's way to the network.
pub(crate) struct Client;

impl Http for Client {
    fn send(&self, request: &host::Request, host: &Host) -> io::Result<host::Response> {
        let exchange = || {
            let json = request.json.as_ref().map(|_| ("content-type", "application/json"));
            let headers = request.headers.iter().map(|(name, value)| (*name, &**value)).chain(json);
            let builder = Request::builder().method(request.method).uri(&request.url);
            let builder = headers.fold(builder, |builder, (name, value)| builder.header(name, value));
            match send(&builder.body(request.json.as_deref().unwrap_or_default())?, request.timeout, host) {
                Ok(mut reply) => {
                    Ok(host::Response { status: reply.status().as_u16(), body: reply.body_mut().read_to_vec()? })
                }
                Err(error) if let Some(&ureq::Error::StatusCode(status)) = error.downcast_ref() => {
                    Ok(host::Response { status, body: Vec::new() })
                }
                Err(error) => Err(error),
            }
        };
        // The engine tells a refused connection from other failures by the error's kind.
        exchange().map_err(|error: anyhow::Error| error.downcast().map_or_else(io::Error::other, ureq::Error::into_io))
    }
}

/// Sends one request, and follows no redirect. A status of 400 or more is an error.
pub(crate) fn send(request: &Request<&str>, timeout: Duration, host: &Host) -> Result<Response<Body>> {
    let reply = Connection::to(request.uri(), timeout, host)?.send(&request.clone().map(str::as_bytes))?;
    match reply.status().as_u16() {
        status @ 400.. => Err(ureq::Error::StatusCode(status).into()),
        _ => Ok(reply),
    }
}

/// A way to one server, which stays open between requests.
pub(crate) struct Connection {
    trusting_machine: Agent,
    trusting_mozilla: Agent,
}

impl Connection {
    /// How many requests can be under way at once without connecting anew.
    pub(crate) const POOL: usize = 16;

    /// `timeout` is for each request. Nothing is sent yet.
    pub(crate) fn to(server: &Uri, timeout: Duration, host: &Host) -> Result<Self> {
        let proxy = proxy_for(server, host)?;
        let trusting = |roots| {
            let config = Agent::config_builder().timeout_global(Some(timeout)).max_redirects(0).proxy(proxy.clone());
            let config = config.max_idle_connections(Self::POOL).max_idle_connections_per_host(Self::POOL);
            config.http_status_as_error(false).tls_config(TlsConfig::builder().root_certs(roots).build()).build().into()
        };
        Ok(Self {
            trusting_machine: trusting(RootCerts::PlatformVerifier),
            trusting_mozilla: trusting(RootCerts::WebPki),
        })
    }

    /// Follows no redirect. Any status is a reply.
    pub(crate) fn send(&self, request: &Request<&[u8]>) -> Result<Response<Body>, ureq::Error> {
        match self.trusting_machine.run(request.clone()) {
            // A bare container has no authorities of its own. Nothing has been sent yet.
            Err(error) if error.to_string().contains("No CA certificates") => {
                self.trusting_mozilla.run(request.clone())
            }
            sent => sent,
        }
    }
}

/// The proxy that the host's environment names for `uri`. Loopback never has one.
fn proxy_for(uri: &Uri, host: &Host) -> Result<Option<Proxy>> {
    let setting = |prefix: &str| {
        let mut names =
            PROXY_VARIABLES.into_iter().filter(|name| name.eq_ignore_ascii_case(&format!("{prefix}_proxy")));
        names.find_map(|name| Some((name, host.var(name)?.to_string_lossy())))
    };
    let server = Server::of(uri);
    let is_exempt = setting("no").is_some_and(|(_, list)| list.split([',', ' ']).any(|entry| server.matches(entry)));
    if is_exempt || server.is_loopback() {
        return Ok(None);
    }
    let Some((name, address)) = uri.scheme_str().and_then(setting).or_else(|| setting("all")) else { return Ok(None) };
    // The address is not quoted, since it can hold a password.
    let invalid = || anyhow!("`{name}` is not the address of an HTTP proxy; write it as `http://HOST:PORT`");
    let proxy = Proxy::new(address.trim()).map_err(|_| invalid())?;
    if matches!(proxy.uri().scheme_str(), Some("http" | "https")) { Ok(Some(proxy)) } else { Err(invalid()) }
}

/// Where a request goes.
struct Server {
    /// In lower case, without brackets or a final dot.
    name: String,
    port: u16,
}

impl Server {
    fn of(uri: &Uri) -> Self {
        let usual_port = if uri.scheme_str() == Some("https") { 443 } else { 80 };
        Self { name: bare(uri.host().unwrap_or_default()), port: uri.port_u16().unwrap_or(usual_port) }
    }

    fn address(&self) -> Option<IpAddr> {
        self.name.parse().ok().map(|address: IpAddr| address.to_canonical())
    }

    fn is_loopback(&self) -> bool {
        self.address().map_or_else(|| self.is_in_domain("localhost"), |address| address.is_loopback())
    }

    fn is_in_domain(&self, domain: &str) -> bool {
        self.name.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
    }

    /// Whether an entry of `NO_PROXY` covers it: `*`, a network, or an address or a domain with an optional port.
    fn matches(&self, entry: &str) -> bool {
        if let Some((network, prefix)) = entry.split_once('/') {
            let (Some(address), Ok(network), Ok(prefix)) = (self.address(), network.parse(), prefix.parse()) else {
                return false;
            };
            return shared_bits(address, network).is_some_and(|shared| shared >= prefix);
        }
        let name = match entry.rsplit_once(':').filter(|_| bare(entry).parse::<IpAddr>().is_err()) {
            Some((name, port)) if port.parse() == Ok(self.port) => name,
            Some(_) => return false,
            None => entry,
        };
        match self.address() {
            _ if name == "*" => true,
            Some(address) => bare(name).parse() == Ok(address),
            None => self.is_in_domain(&bare(name.trim_start_matches('*'))),
        }
    }
}

fn bare(name: &str) -> String {
    name.trim_matches(['[', ']', '.']).to_ascii_lowercase()
}

/// How many leading bits two addresses of one family share.
fn shared_bits(a: IpAddr, b: IpAddr) -> Option<u32> {
    match (a, b) {
        (IpAddr::V4(a), IpAddr::V4(b)) => Some((a.to_bits() ^ b.to_bits()).leading_zeros()),
        (IpAddr::V6(a), IpAddr::V6(b)) => Some((a.to_bits() ^ b.to_bits()).leading_zeros()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The host of the proxy that is chosen. No request is sent.
    fn chosen(url: &str, variables: &[(&str, &str)]) -> Result<Option<String>> {
        let env = variables.iter().map(|(name, value)| (name.into(), value.into()));
        let host = Host::new(env, "/".into(), jiff::Timestamp::UNIX_EPOCH);
        Ok(proxy_for(&url.parse()?, &host)?.map(|proxy| proxy.host().to_owned()))
    }

    #[test]
    fn the_scheme_chooses_the_variable() {
        let variables = [("HTTPS_PROXY", "http://secure:1"), ("https_proxy", ""), ("ALL_PROXY", "any:1")];
        assert_eq!(chosen("https://a.test/", &variables).unwrap().unwrap(), "secure");
        assert_eq!(chosen("http://a.test/", &variables).unwrap().unwrap(), "any");
        assert_eq!(chosen("http://a.test/", &variables[..2]).unwrap(), None);
        let why = chosen("https://a.test/", &[("HTTPS_PROXY", "socks5://me:secret@p")]).unwrap_err().to_string();
        assert!(why.contains("`HTTPS_PROXY`") && !why.contains("secret"), "{why}");
    }

    #[test]
    fn loopback_and_what_no_proxy_lists_are_reached_directly() {
        for (server, no_proxy, is_direct) in [
            ("localhost", "", true),
            ("127.0.0.2:9", "", true),
            ("[::1]", "", true),
            ("a.test", ",", false),
            ("a.test", "*", true),
            ("hooks.A.test", "b.test, a.test", true),
            ("a.test", ".a.test", true),
            ("hooks.a.test", "*.a.test", true),
            ("data.test", "a.test", false),
            ("a.test", "a.test:443", true),
            ("a.test:8443", "a.test:443", false),
            ("192.0.2.7", "192.0.2.0/24", true),
            ("192.0.2.7", "192.0.2.128/25,2.7", false),
            ("[2001:db8::1]", "2001:db8::1", true),
            ("[2001:db8::1]", "2001:db8::/32", true),
        ] {
            let proxy = chosen(&format!("https://{server}/"), &[("HTTPS_PROXY", "p:1"), ("NO_PROXY", no_proxy)]);
            assert_eq!(proxy.unwrap().is_none(), is_direct, "{server} with {no_proxy}");
        }
    }
}
