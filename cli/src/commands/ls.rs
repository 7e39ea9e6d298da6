//! `retain ls`

use std::io::{self, IsTerminal};

use anyhow::Result;
use retain_engine::job::{Query, SessionList};
use retain_engine::report::REPORT_FORMAT;
use serde::Serialize;

use crate::args::filters::FilterArgs;
use crate::args::shared::{Format, FormatArg, StoreArgs};
use crate::console::exit::{Exit, report_store_errors};
use crate::console::output::print_json;
use crate::console::pager::paged;
use crate::render::screen::Screen;
use crate::render::style::{FAINT, PLAIN};
use crate::render::words::{counted, number};
use crate::render::{plain, sessions};
use crate::run::context::Context;

/// List the sessions of every store, with those in the trash and in backups.
///
/// With `--policy`, each has what that policy will do to it, and when.
#[derive(Debug, clap::Args)]
#[group(id = "listing")]
pub(super) struct Args {
    #[command(flatten)]
    pub(super) filters: FilterArgs,
    /// Print only whole ids, one a line.
    #[arg(long, conflicts_with = "format")]
    ids: bool,
    #[command(flatten)]
    stores: StoreArgs,
    #[command(flatten)]
    output: FormatArg,
}

#[derive(Serialize)]
struct Document<'a> {
    format: u32,
    #[serde(flatten)]
    list: &'a SessionList,
}

pub(super) fn run(args: Args, context: &Context) -> Result<Exit> {
    list(&args, &args.filters.query(&context.host), context)
}

/// Prints the sessions that `query` finds.
pub(super) fn list(args: &Args, query: &Query, Context { host, terminal }: &Context) -> Result<Exit> {
    let list = args.stores.job(host)?.sessions(query, host);
    terminal.clear();
    if args.output.format == Format::Json {
        print_json(&Document { format: REPORT_FORMAT, list: &list })?;
    } else {
        paged(terminal, |out| {
            let mut sessions = list.sessions.iter();
            Ok(if args.ids {
                sessions.try_for_each(|session| writeln!(out, "{}", plain(&session.id)))
            } else if io::stdout().is_terminal() {
                out.write_all(Screen::of(|screen| write(screen, &list, args, query, host.now)).as_bytes())
            } else {
                sessions.try_for_each(|session| writeln!(out, "{}", sessions::line(session, host.now)))
            }?)
        })?;
    }
    Ok(report_store_errors(list.errors.iter().map(|unread| (&*unread.path, &*unread.error))))
}

fn write(screen: &mut Screen, list: &SessionList, args: &Args, query: &Query, now: jiff::Timestamp) {
    let Some(first) = list.sessions.first() else {
        return screen.paragraph(0, PLAIN, "No session was found.");
    };
    if query.text.is_some() {
        sessions::hits(screen, &list.sessions, now);
    } else {
        sessions::table(screen, &list.sessions, now);
    }
    screen.gap();
    let shown = list.sessions.len();
    let part = if shown < list.total { format!("{} of ", number(shown as u64)) } else { String::new() };
    screen.paragraph(0, FAINT, &format!("{part}{}.", counted(list.total as u64, "session")));
    let id = crate::render::words::shell_word(&first.short_id);
    screen.suggest("To read one", &format!("retain show {id}{}", args.stores.flags()));
}
