//! `retain show`

use anyhow::{Result, anyhow};

use crate::args::shared::StoreArgs;
use crate::console::exit::{Exit, warn};
use crate::console::pager::paged;
use crate::render::conversation::{Form, Page};
use crate::run::context::Context;

/// Show a session: its facts, what makes it large, and the conversation.
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The session's id, or a beginning that no other id has.
    id: String,
    /// Show all of each tool's input and output.
    #[arg(long)]
    tools: bool,
    #[command(flatten)]
    stores: StoreArgs,
    /// How the session is printed.
    #[arg(long, value_enum, default_value_t)]
    format: Form,
}

pub(super) fn run(args: Args, Context { host, terminal }: &Context) -> Result<Exit> {
    let job = args.stores.job(host)?;
    let session = job.session(&args.id, host)?;
    terminal.clear();
    // The other forms say so among the facts.
    if let Some(why) = session.unjudged.as_ref().filter(|_| args.format == Form::Json) {
        warn(&anyhow!("the holds and the fate of this session are not known: {why}"));
    }
    job.open(&session, host, |conversation| {
        let page = Page::new(&session, conversation, host.now)?;
        paged(terminal, |out| page.write(out, args.format, !args.tools))
    })??;
    Ok(Exit::Done)
}
