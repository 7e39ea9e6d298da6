//! `retain serve`

use std::io::{self, Write};
use std::net::TcpListener;

use anyhow::{Context as _, Result, anyhow};

use crate::args::shared::{Format, FormatArg};
use crate::auto::policy::{AutoPolicy, PolicyArgs};
use crate::console::exit::{Exit, warn};
use crate::console::output::{print, print_json};
use crate::run::context::Context;
use crate::serve::{Guard, Server, Token, open_in_browser, serve};

/// Serve the plan as a live page, and an HTTP API.
///
/// Every request needs a bearer token: RETAIN_TOKEN, or else a random one that is in the printed link.
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    policy: PolicyArgs,
    /// The address and port; port 0 picks a free one.
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7382")]
    listen: String,
    /// A host name to accept, besides `localhost` and its address; may be repeated.
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,
    /// Open the page in your browser, or in the program that BROWSER names.
    #[arg(long)]
    open: bool,
    #[command(flatten)]
    output: FormatArg,
}

pub(super) fn run(args: Args, Context { host, terminal }: &Context) -> Result<Exit> {
    let stores = args.policy.stores();
    let token = Token::of(host)?;
    AutoPolicy::narrowed_to(&stores, host)?;
    let unavailable = || format!("cannot listen on `{}`; choose another with `--listen ADDRESS:PORT`", args.listen);
    let listener = TcpListener::bind(&args.listen).with_context(unavailable)?;
    let address = listener.local_addr()?;
    if !address.ip().is_loopback() {
        warn(&anyhow!("other machines can reach {address}, and the token is sent unencrypted; put TLS in front of it"));
    }
    terminal.catch_interrupts()?;
    match args.output.format {
        Format::Table => print(&format!("{}\n", token.link(address)))?,
        Format::Json => print_json(&serde_json::json!({ "url": token.link(address) }))?,
    }
    let opened = args.open.then(|| open_in_browser(&token.unlocked_link(address), host));
    let redirect = opened.and_then(|opened| opened.inspect_err(warn).ok());
    let next = if redirect.is_some() { "Opening that link" } else { "Open that link" };
    let _: io::Result<()> = writeln!(io::stderr(), "{next} in a browser. Ctrl-C stops the server.");
    let guard = Guard { token, address: address.ip(), names: args.allow_host };
    serve(Server::new(stores, guard, host), listener).map(|()| Exit::Done)
}
