//! `retain demo`

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use retain_engine::job::{Approval, Task};
use retain_engine::report::Report;
use retain_engine::session::FactSet;
use retain_engine::syntax::Source;
use retain_engine::{Host, Selection};
use serde::Serialize;
use serde_json::json;

use crate::args::shared::FormatArg;
use crate::console::exit::Exit;
use crate::files::read::compile_job;
use crate::render::report;
use crate::render::screen::Screen;
use crate::render::style::{COMMAND, PLAIN};
use crate::render::summary::Summary;
use crate::render::words::shell_word;
use crate::run::context::Context;
use crate::run::outcome::exit_for;

const POLICY_NAME: &str = "prod.kdl";
const POLICY: &str = include_str!("../../prod.kdl");

/// Plan, apply and restore on generated stores in a temporary folder. Your own stores are not read.
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Only write the made-up stores, into this new folder, to practise on.
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    output: FormatArg,
}

#[derive(Serialize)]
struct DemoReports {
    plan: Report,
    apply: Report,
    restore: Report,
}

pub(super) fn run(args: Args, context: &Context) -> Result<Exit> {
    if let Some(folder) = &args.out {
        return write_practice_home(folder, args.output, context);
    }
    let folder = tempfile::Builder::new().prefix("retain-demo-").tempdir();
    let folder = folder.context("cannot create a temporary folder; set `TMPDIR` to one that can be written")?;
    let home = folder.path().canonicalize()?;
    let now = context.host.now;
    // Nothing of the real environment is passed on, so no variable can lead to a real store.
    let host = Host::new([("HOME".into(), home.clone().into())], home.clone(), now);
    let host = Host { monitor: context.terminal.clone(), ..host };
    context.terminal.catch_interrupts()?;
    host.monitor.progress("Generating stores", 0, 0);
    retain_synth::demo(&home, now)?;

    let job = compile_job(&Source::new(POLICY_NAME, POLICY), &home.join(POLICY_NAME), &host)?;
    let plan = job.plan(FactSet::default(), &host);
    let apply = job.begin(&Task::Apply, "apply", &host)?.execute(Approval::default())?;
    let bundles = job.trash(&host).into_iter().flat_map(|store| store.bundles);
    let regretted = bundles.max_by_key(|bundle| (bundle.sessions.len(), bundle.sessions.clone()));
    let id = regretted.context("the demo was stopped")?.sessions[0].to_string();
    let task = Task::Restore(Selection::Ids([id.clone()].into()));
    let restore = job.begin(&task, "restore", &host)?.execute(Approval::default())?;
    context.terminal.clear();

    let reports = DemoReports { plan, apply, restore };
    args.output.show(&reports, |screen| {
        *screen = Screen::within(&home, "demo");
        tell(screen, &reports, &id);
    })?;
    Ok(exit_for(if reports.apply.failed() { &reports.apply } else { &reports.restore }, false))
}

fn write_practice_home(folder: &Path, output: FormatArg, context: &Context) -> Result<Exit> {
    let cannot = || format!("cannot write the stores into `{}`", folder.display());
    let home = fs::create_dir_all(folder).and_then(|()| folder.canonicalize()).with_context(cannot)?;
    ensure!(home.read_dir().with_context(cannot)?.next().is_none(), "{}: it is not empty; name a new folder", cannot());
    retain_synth::demo(&home, context.host.now).with_context(cannot)?;

    // `HOME` alone is not enough: a variable such as `CODEX_HOME` would still lead to a real store.
    let home = home.to_string_lossy();
    let shell = format!("env -i HOME={} PATH=\"$PATH\" TERM=\"$TERM\" PS1='practice$ ' bash --norc", shell_word(&home));
    output.show(&json!({ "folder": home }), |screen| {
        screen
            .suggest("Wrote made-up sessions of six agents. To start a shell in which retain sees only those", &shell);
    })?;
    Ok(Exit::Done)
}

fn tell(screen: &mut Screen, reports: &DemoReports, restored: &str) {
    let step = |screen: &mut Screen, prose: &str, command: &str| {
        screen.gap();
        screen.paragraph(0, PLAIN, prose);
        screen.paragraph(0, COMMAND, &format!("$ retain {command}"));
        screen.gap();
    };
    let opening = "Six agents have left a year of made-up sessions in a temporary folder. Your own stores are not \
                   looked at. First, a preview of the policy that ships with retain:";
    step(screen, opening, &format!("plan {POLICY_NAME}"));
    report::write(screen, &reports.plan);
    step(screen, "Applying it never removes more than the plan showed:", &format!("apply {POLICY_NAME} --yes"));
    report::ending(screen, &Summary::of(&reports.apply));
    step(screen, "One of those conversations is wanted after all:", &format!("restore {restored} --yes"));
    report::write(screen, &reports.restore);
    screen.gap();
    screen.suggest(
        "The temporary folder is now removed. To look at your own stores without changing them",
        "retain status",
    );
}
