//! The usual settings and credentials of S3 clients, which `reqsign` finds and signs with.

use std::fmt;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context as _, Result};
use hyper::body::Bytes;
use reqsign_aws_v4::{Credential, DefaultCredentialProvider, RequestSigner, SharedConfig};
use reqsign_core::{CommandExecute, CommandOutput, Context, Error, FileRead, HttpSend, Signer, StaticEnv};
use reqsign_crypto_rustcrypto::RustCryptoProvider;
use retain_engine::Host;
use tokio::runtime::Runtime;
use ureq::http::{Request, Response};

use crate::run::http::Connection;

/// For each request to a source of credentials.
const TIMEOUT: Duration = Duration::from_secs(3);
const TEMPORARY: [&str; 3] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];

/// Whom requests go to, and as whom.
pub(super) struct Account {
    /// A server other than Amazon's.
    pub(super) endpoint: Option<String>,
    pub(super) region: String,
    signer: Signer<Credential>,
    runtime: Runtime,
}

impl Account {
    pub(super) fn of(host: &Host) -> Result<Self> {
        let text = |text: &std::ffi::OsString| text.to_string_lossy().into_owned();
        let envs =
            host.env.iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| (text(name), text(value)));
        let context = Context::new()
            .with_env(StaticEnv { home_dir: host.var("HOME").map(Into::into), envs: envs.collect() })
            .with_crypto(RustCryptoProvider::new())
            .with_file_read(Machine(host.clone()))
            .with_http_send(Machine(host.clone()))
            .with_command_execute(Machine(host.clone()));
        let runtime = tokio::runtime::Builder::new_current_thread().build()?;
        let profile = runtime.block_on(SharedConfig::new().load(&context)).context("cannot read the AWS profile")?;
        let setting = |names: [&str; 2], in_profile: Option<&str>| {
            names.iter().find_map(|name| context.env_var(name)).or(in_profile.map(str::to_owned))
        };
        let endpoint = setting(["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"], profile.endpoint_url());
        let region = setting(["AWS_REGION", "AWS_DEFAULT_REGION"], profile.region()).unwrap_or("us-east-1".into());
        let sources = DefaultCredentialProvider::builder();
        // An instance's role means nothing to another server.
        let sources = if endpoint.is_some() { sources.no_imds() } else { sources };
        let signer = Signer::new(context, sources.build(), RequestSigner::new("s3", &region));
        Ok(Self { endpoint, region, signer, runtime })
    }

    pub(super) fn sign<B>(&self, request: Request<B>) -> Result<Request<B>> {
        let (mut head, body) = request.into_parts();
        let advice = "there are no credentials; set `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`, or `AWS_PROFILE`";
        self.runtime.block_on(self.signer.sign(&mut head, None)).context(advice)?;
        Ok(Request::from_parts(head, body))
    }
}

/// The names of the variables that a schedule needs to reach the same bucket. Credentials that expire are left out.
pub(crate) fn lasting_variables(host: &Host) -> impl Iterator<Item = &str> {
    let expire = host.var("AWS_SESSION_TOKEN").is_some();
    let names = host.env.keys().filter_map(|name| name.to_str());
    names.filter(move |name| name.starts_with("AWS_") && !(expire && TEMPORARY.contains(name)))
}

/// The files, the network and the programs that credentials come from.
struct Machine(Host);

impl fmt::Debug for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Machine")
    }
}

impl FileRead for Machine {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>, Error> {
        std::fs::read(path).map_err(|error| Error::unexpected(format!("cannot read `{path}`")).with_source(error))
    }
}

impl HttpSend for Machine {
    async fn http_send(&self, request: Request<Bytes>) -> Result<Response<Bytes>, Error> {
        let (head, body) = request.into_parts();
        let exchange = || {
            let connection = Connection::to(&head.uri, TIMEOUT, &self.0)?;
            let (head, mut body) = connection.send(&Request::from_parts(head, &body[..]))?.into_parts();
            anyhow::Ok(Response::from_parts(head, body.read_to_vec()?.into()))
        };
        exchange().map_err(|error| Error::unexpected(format!("{error:#}")))
    }
}

impl CommandExecute for Machine {
    async fn command_execute<'a>(&'a self, program: &'a str, args: &'a [&'a str]) -> Result<CommandOutput, Error> {
        let output = Command::new(program).args(args).env_clear().envs(&self.0.env).stdin(Stdio::null()).output();
        let output = output.map_err(|error| Error::unexpected(format!("cannot run `{program}`")).with_source(error))?;
        Ok(CommandOutput { status: output.status.code().unwrap_or(-1), stdout: output.stdout, stderr: output.stderr })
    }
}
