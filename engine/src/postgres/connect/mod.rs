//! Where a server is, and how to get in.

use std::str::FromStr;
use std::time::Duration;

use postgres::config::{ChannelBinding, SslMode, TargetSessionAttrs};
use postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use self::parameters::Parameters;
use super::error::explained;
use crate::error::{Error, Result};
use crate::fs::platform;
use crate::host::Host;

mod parameters;
mod passfile;
mod tls;

pub(crate) use parameters::variables;

/// What the server calls retain's connections.
pub(super) const APPLICATION: &str = "retain";

/// Where Debian's libpq looks for a server when it is told of none.
const USUAL_SOCKET: &str = "/var/run/postgresql";
const USUAL_PORT: &str = "5432";

/// A server that is silent for this long is gone.
const SILENCE: Duration = Duration::from_secs(30);

/// It has no `Debug`, and only `config` has the password.
pub(crate) struct Address {
    config: Config,
    tls: MakeRustlsConnect,
    /// A URL of the same database, without a password.
    pub(crate) label: String,
}

impl Address {
    /// Reads an address as libpq would, with its variables and files. Nothing is connected to.
    pub(crate) fn read(written: &str, host: &Host) -> Result<Self> {
        let parameters = Parameters::read(written, host).map_err(unusable)?;
        let user = parameters.get("user").map_or_else(platform::account_name, str::to_owned);
        let database = parameters.get("dbname").unwrap_or(&user);
        let servers = servers(&parameters);

        let mut config = Config::new();
        config.user(&user).dbname(database).application_name(APPLICATION);
        config.keepalives_idle(SILENCE).keepalives_interval(SILENCE / 3).tcp_user_timeout(SILENCE * 2);
        for (name, port) in &servers {
            config.host(name).port(parsed("port", port)?);
        }
        tune(&mut config, &parameters)?;
        if let Some(password) = password(&parameters, servers[0], database, &user, host)? {
            config.password(password);
        }
        let (ssl_mode, tls) = tls::settings(&parameters, host)?;
        // As in libpq, a socket needs no TLS.
        config.ssl_mode(if servers.iter().all(|(name, _)| is_socket(name)) { SslMode::Disable } else { ssl_mode });
        let label = label(&user, &servers, database, parameters.get("options"));
        Ok(Self { config, tls: MakeRustlsConnect::new(tls), label })
    }

    pub(super) fn connect(&self) -> Result<Client> {
        self.config.connect(self.tls.clone()).map_err(|error| {
            let why = explained(&error);
            let advice = match &why {
                why if why.contains("password missing") => "; give it in the address, `PGPASSWORD` or `~/.pgpass`",
                why if why.contains("UnsupportedCertVersion") => "; issue the certificate again, with a subjectAltName",
                _ => "",
            };
            Error::Unreadable(format!("cannot connect to the server: {why}{advice}"))
        })
    }
}

fn unusable(why: String) -> Error {
    Error::Usage(format!("the address of the database cannot be used: {why}"))
}

fn parsed<T: FromStr>(name: &str, value: &str) -> Result<T> {
    value.parse().map_err(|_| invalid(name))
}

fn invalid(name: &str) -> Error {
    unusable(format!("its `{name}` has no value that retain knows"))
}

fn is_socket(host: &str) -> bool {
    host.starts_with('/')
}

/// Each host with its port; at least one.
fn servers(parameters: &Parameters) -> Vec<(&str, &str)> {
    let named = [parameters.list("host"), parameters.list("hostaddr")].into_iter().find(|hosts| !hosts.is_empty());
    let ports = parameters.list("port");
    let port = |at: usize| ports.get(at).or(ports.first()).copied().filter(|port| !port.is_empty());
    named
        .unwrap_or(vec![USUAL_SOCKET])
        .into_iter()
        .zip(0..)
        .map(|(it, at)| (it, port(at).unwrap_or(USUAL_PORT)))
        .collect()
}

fn tune(config: &mut Config, parameters: &Parameters) -> Result<()> {
    for address in parameters.list("hostaddr") {
        config.hostaddr(parsed("hostaddr", address)?);
    }
    if let Some(options) = parameters.get("options") {
        config.options(options);
    }
    if let seconds @ 1.. = parsed("connect_timeout", parameters.get("connect_timeout").unwrap_or("10"))? {
        config.connect_timeout(Duration::from_secs(seconds));
    }
    config.channel_binding(match parameters.get("channel_binding") {
        Some("disable") => ChannelBinding::Disable,
        None | Some("prefer") => ChannelBinding::Prefer,
        Some("require") => ChannelBinding::Require,
        Some(_) => return Err(invalid("channel_binding")),
    });
    config.target_session_attrs(match parameters.get("target_session_attrs") {
        None | Some("any" | "prefer-standby") => TargetSessionAttrs::Any,
        Some("read-write" | "primary") => TargetSessionAttrs::ReadWrite,
        Some("read-only" | "standby") => TargetSessionAttrs::ReadOnly,
        Some(_) => return Err(invalid("target_session_attrs")),
    });
    Ok(())
}

fn password(
    parameters: &Parameters,
    (server, port): (&str, &str),
    database: &str,
    user: &str,
    host: &Host,
) -> Result<Option<String>> {
    let named = parameters.get("passfile").map(|path| host.cwd.join(path));
    match (parameters.get("password"), named.or_else(|| Some(host.path_var("HOME")?.join(".pgpass")))) {
        (None, Some(path)) => {
            let server = if server == USUAL_SOCKET { "localhost" } else { server };
            passfile::password(&path, [server, port, database, user])
        }
        (given, _) => Ok(given.map(str::to_owned)),
    }
}

fn label(user: &str, servers: &[(&str, &str)], database: &str, options: Option<&str>) -> String {
    const RESERVED: &percent_encoding::AsciiSet =
        &percent_encoding::NON_ALPHANUMERIC.remove(b'_').remove(b'-').remove(b'.');
    let escaped = |text| percent_encoding::utf8_percent_encode(text, RESERVED).to_string();
    let (mut authority, mut query) = (Vec::new(), Vec::new());
    for (name, port) in servers {
        let port = Some(port).filter(|port| **port != USUAL_PORT);
        if is_socket(name) && servers.len() == 1 {
            query.extend([format!("host={name}")].into_iter().chain(port.map(|port| format!("port={port}"))));
        } else {
            let name = if name.contains(':') { format!("[{name}]") } else { escaped(name) };
            authority.push(port.map_or_else(|| name.clone(), |port| format!("{name}:{port}")));
        }
    }
    // These can choose the schema.
    query.extend(options.map(|options| format!("options={}", escaped(options))));
    let query = if query.is_empty() { String::new() } else { format!("?{}", query.join("&")) };
    format!("postgresql://{}@{}/{}{query}", escaped(user), authority.join(","), escaped(database))
}
