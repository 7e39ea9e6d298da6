//! `retain export`

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use retain_engine::conversation::{Conversation, Original};
use retain_engine::job::{Listed, Query, Unread};
use retain_engine::report::REPORT_FORMAT;
use serde::Serialize;

use crate::args::filters::FilterArgs;
use crate::args::shared::{FormatArg, StoreArgs};
use crate::console::exit::{Exit, report_store_errors};
use crate::files::export::{ExportFile, ExportFolder};
use crate::render::conversation::{Form, Page};
use crate::render::escape::write_json;
use crate::render::style::PLAIN;
use crate::render::words::{counted, shell_path};
use crate::run::context::Context;

/// Write sessions to a folder: each as Markdown and JSON, with its original records and checksums.
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// These sessions, each with its subagents and continuations. By default, all that the filters leave.
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// The folder, which must be new or empty.
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    filters: FilterArgs,
    #[command(flatten)]
    stores: StoreArgs,
    #[command(flatten)]
    output: FormatArg,
}

/// What an export holds, and what it lacks.
#[derive(Serialize)]
struct Index {
    format: u32,
    sessions: Vec<Exported>,
    errors: Vec<Unread>,
}

#[derive(Serialize)]
struct Exported {
    /// A number, since an id or a title could name any path.
    folder: String,
    #[serde(flatten)]
    session: Listed,
}

pub(super) fn run(args: Args, Context { host, terminal }: &Context) -> Result<Exit> {
    let job = args.stores.job(host)?;
    let ids = job.whole_ids(&args.ids, host)?;
    let query =
        Query { ids: (!ids.is_empty()).then(|| ids.clone()), with_named_files: true, ..args.filters.query(host) };
    let list = job.sessions(&query, host);
    for id in ids.iter().filter(|id| !list.sessions.iter().any(|session| *session.id == ***id)) {
        // This fails unless a filter has left it out.
        job.session(id, host)?;
    }
    ensure!(!list.sessions.is_empty() || !list.errors.is_empty(), "no session was found, so nothing was exported");

    let mut out = ExportFolder::create(&args.out)?;
    let mut index = Index { format: REPORT_FORMAT, sessions: Vec::new(), errors: list.errors };
    let count = list.sessions.len() as u64;
    for (session, done) in list.sessions.into_iter().zip(0..) {
        host.monitor.progress("Exporting", done, count);
        let folder = format!("{:04}", done + 1);
        let written = job.open(&session, host, |it| write(&mut out, folder.as_ref(), &session, it, host.now));
        if let Err(error) = written.map_err(anyhow::Error::from).flatten() {
            let path = args.out.join(&folder).to_string_lossy().into_owned();
            index
                .errors
                .push(Unread { path, error: format!("the export of `{}` is incomplete: {error:#}", session.id) });
        }
        index.sessions.push(Exported { folder, session });
    }
    out.write("index.json".as_ref(), |file| write_json(file, &index))?;
    out.finish()?;

    terminal.clear();
    args.output.show(&index, |screen| {
        let (sessions, out) = (counted(count, "session"), shell_path(&args.out));
        screen.paragraph(
            0,
            PLAIN,
            &format!("Exported {sessions} to {out}; `index.json` says which is in each folder."),
        );
        screen.suggest("To check the copy", &format!("cd {out} && sha256sum --check SHA256SUMS"));
    })?;
    Ok(report_store_errors(index.errors.iter().map(|unread| (&*unread.path, &*unread.error))))
}

/// The originals come first: they can be copied even where they cannot be read as a conversation.
fn write(
    out: &mut ExportFolder,
    folder: &Path,
    session: &Listed,
    conversation: &Conversation,
    now: Timestamp,
) -> Result<()> {
    write_originals(out, &folder.join("records"), conversation)?;
    let page = Page::new(session, conversation, now)?;
    out.write(&folder.join("conversation.md"), |file| page.write(file, Form::Markdown, false))?;
    out.write(&folder.join("conversation.json"), |file| page.write(file, Form::Json, false))
}

fn write_originals(out: &mut ExportFolder, folder: &Path, conversation: &Conversation) -> Result<()> {
    let mut rows: Option<ExportFile> = None;
    let copied = conversation.originals(&mut |original| match original {
        Original::Row(line) => match &mut rows {
            Some(rows) => writeln!(rows, "{line}"),
            None => writeln!(rows.insert(out.open(&folder.join("rows.jsonl"))?), "{line}"),
        },
        Original::File(name, content) => out.write(&folder.join(name), |file| io::copy(content, file).map(drop)),
    });
    rows.map(|rows| out.close(rows)).transpose()?;
    Ok(copied?)
}
