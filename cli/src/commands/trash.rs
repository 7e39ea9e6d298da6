//! `retain trash`

use std::collections::HashMap;

use anyhow::Result;
use retain_engine::job::{Query, StoreTrash, Task, Whereabouts};
use retain_engine::report::{REPORT_FORMAT, TrashEntry};
use retain_engine::{Host, Job};
use serde_json::json;

use crate::args::filters::FilterArgs;
use crate::args::run::RunArgs;
use crate::args::selection::SelectionArgs;
use crate::args::shared::{Format, FormatArg, StoreArgs};
use crate::console::exit::{Exit, report_store_errors};
use crate::console::output::print;
use crate::render::screen::Screen;
use crate::render::style::{FAINT, PLAIN, STRONG, WARNING};
use crate::render::table::Column::{Id, Number, Path, Text, Whole};
use crate::render::table::{Cell, Table};
use crate::render::words::{counted, date, size};
use crate::run::context::Context;

/// List what is in the trash, or empty it.
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// List the trashed sessions, and when each is deleted for good.
    List {
        #[command(flatten)]
        filters: FilterArgs,
        #[command(flatten)]
        stores: StoreArgs,
        #[command(flatten)]
        output: FormatArg,
    },
    /// Delete trashed sessions for good: by default, those whose time in the trash (`grace`) is over.
    ///
    /// Sessions on hold are never deleted. Those kept forever are deleted only if you give their ids.
    Purge {
        #[command(flatten)]
        which: SelectionArgs,
        #[command(flatten)]
        common: RunArgs,
    },
}

pub(super) fn run(args: Args, context: &Context) -> Result<Exit> {
    match args.command {
        Command::List { filters, stores, output } => list(&filters, &stores, output, &context.host),
        Command::Purge { which, common } => purge(which, &common, context),
    }
}

fn list(filters: &FilterArgs, stores: &StoreArgs, output: FormatArg, host: &Host) -> Result<Exit> {
    let job = stores.job(host)?;
    let mut trash = job.trash(host);
    let is_empty = trash.iter().all(|store| store.bundles.is_empty());
    if !filters.is_empty() {
        narrow(&mut trash, &job, filters.query(host), host);
    }
    output.show(&json!({ "format": REPORT_FORMAT, "stores": trash }), |screen| {
        if !is_empty && trash.iter().all(|store| store.bundles.is_empty()) {
            return screen.paragraph(0, PLAIN, "Nothing in the trash passes these filters.");
        }
        write(screen, &trash, stores);
    })?;
    Ok(report_store_errors(trash.iter().flat_map(|store| store.errors.iter().map(|error| (&*store.path, &**error)))))
}

/// Leaves the bundles with a session that `query` finds, in its order. Its limit counts bundles.
fn narrow(trash: &mut [StoreTrash], job: &Job, query: Query, host: &Host) {
    let limit = query.limit.unwrap_or(usize::MAX);
    let query = Query { whereabouts: query.whereabouts.or(Some(Whereabouts::Trash)), limit: None, ..query };
    let mut ranks = HashMap::new();
    for bundle in job.sessions(&query, host).sessions.into_iter().filter_map(|session| session.bundle) {
        let next = ranks.len();
        ranks.entry(bundle).or_insert(next);
    }
    for store in trash {
        store.bundles.retain(|entry| ranks.get(&entry.bundle).is_some_and(|rank| *rank < limit));
        store.bundles.sort_by_key(|entry| ranks[&entry.bundle]);
    }
}

fn purge(which: SelectionArgs, common: &RunArgs, context: &Context) -> Result<Exit> {
    let exit = common.perform(&Task::Purge(which.selection()), "trash purge", context)?;
    let trash = common.stores.job(&context.host)?.trash(&context.host);
    let left: u64 = trash.iter().map(|store| store.bundles.len() as u64).sum();
    if left > 0 && common.output.format == Format::Table {
        let purpose = format!("The trash still has {}. To see when each is deleted", counted(left, "conversation"));
        print(&Screen::of(|screen| screen.suggest(&purpose, &format!("retain trash list{}", common.stores.flags()))))?;
    }
    Ok(exit)
}

fn write(screen: &mut Screen, trash: &[StoreTrash], stores: &StoreArgs) {
    let bundles: Vec<_> = trash.iter().flat_map(|store| &store.bundles).collect();
    if bundles.is_empty() {
        let is_all_read = trash.iter().all(|store| store.errors.is_empty());
        return screen.paragraph(
            0,
            PLAIN,
            if is_all_read { "The trash is empty." } else { "Nothing in the trash can be read." },
        );
    }
    for store in trash.iter().filter(|store| !store.bundles.is_empty()) {
        write_store(screen, store);
    }
    let sessions = counted(bundles.iter().map(|bundle| bundle.sessions.len() as u64).sum(), "session");
    let bytes = size(bundles.iter().map(|bundle| bundle.bytes).sum());
    let bundles = counted(bundles.len() as u64, "conversation");
    screen.gap();
    screen.labelled(0, STRONG, "In all", &format!("{sessions} in {bundles}, {bytes} compressed."));
    screen.suggest("To bring one back, with its subagents", &format!("retain restore ID{}", stores.flags()));
}

fn write_store(screen: &mut Screen, store: &StoreTrash) {
    screen.gap();
    screen.heading(&store.name, &screen.path(&store.path));
    let mut table =
        Table::headed([("ID", Id), ("TITLE", Text), ("PROJECT", Path), ("SIZE", Number), ("KEPT UNTIL", Whole)]);
    for bundle in &store.bundles {
        let folder = bundle.project.as_deref().and_then(|project| project.rsplit('/').find(|name| !name.is_empty()));
        table.row([
            Cell::styled(FAINT, bundle.sessions.first().map_or("", |id| id)),
            bundle.title.as_deref().unwrap_or_default().into(),
            folder.unwrap_or_default().into(),
            size(bundle.bytes).into(),
            purge_date(bundle),
        ]);
    }
    screen.table(2, &table);
}

fn purge_date(bundle: &TrashEntry) -> Cell {
    match (&bundle.held_by, bundle.purge) {
        (Some(hold), _) => Cell::styled(WARNING, format!("held by {hold}")),
        (None, purge) => purge.map_or_else(|| "forever".to_owned(), date).into(),
    }
}
