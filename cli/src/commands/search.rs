//! `retain search`

use anyhow::Result;
use retain_engine::conversation::Needle;
use retain_engine::job::Query;

use super::ls;
use crate::console::exit::{Exit, Usage};
use crate::run::context::Context;

/// Find the sessions that contain some text, in any case: in messages, tool output and side files.
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// What to look for.
    text: String,
    /// Read the text as a regular expression, in ripgrep's syntax.
    #[arg(long)]
    regex: bool,
    #[command(flatten)]
    list: ls::Args,
}

pub(super) fn run(Args { text, regex, list }: Args, context: &Context) -> Result<Exit> {
    let needle = if regex { Needle::regex(&text) } else { Needle::literal(&text) };
    let text = Some(needle.map_err(|error| Usage(error.to_string()))?);
    ls::list(&list, &Query { text, ..list.filters.query(&context.host) }, context)
}
