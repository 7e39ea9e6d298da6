//! `retain apply`

use std::path::{Path, PathBuf};

use anyhow::Result;
use retain_engine::job::{Approval, Task};
use retain_engine::report::Report;
use retain_engine::syntax::Source;
use retain_engine::{Host, Job};

use crate::args::run::YesArg;
use crate::args::shared::{FormatArg, StoreArgs};
use crate::auto::answer;
use crate::auto::last_run;
use crate::console::exit::{Exit, note};
use crate::files::read::{PolicyOrPlan, can_be_read_again, compile_job, load_job, read_policy_or_plan};
use crate::render::summary::shortfall;
use crate::run::context::Context;
use crate::run::gate::Gate;
use crate::run::metrics::MetricsArg;
use crate::run::outcome::print_outcome;

/// Show what a policy does, ask, and do it.
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// A policy, or a plan that `retain plan --out` saved. Of a saved plan, only what is still due is done.
    #[arg(value_name = "POLICY|PLAN")]
    file: PathBuf,
    #[command(flatten)]
    consent: YesArg,
    /// Remove shared sessions even if their links cannot be revoked.
    #[arg(long)]
    force: bool,
    /// Go ahead even if more is removed than the policy's limit allows, or the clock looks wrong.
    #[arg(long)]
    over_limit: bool,
    /// Run for the schedule of `retain auto on`, which is told how it went.
    #[arg(long, hide = true, requires = "yes", conflicts_with_all = ["over_limit", "force", "metrics"])]
    scheduled: bool,
    #[command(flatten)]
    metrics: MetricsArg,
    #[command(flatten)]
    output: FormatArg,
}

/// The policy that `apply` was given, and what to do with it.
struct Input {
    job: Job,
    task: Task,
    /// The policy's file, also where a saved plan was given.
    policy: PathBuf,
}

pub(super) fn run(args: Args, context: &Context) -> Result<Exit> {
    let metrics = args.metrics.begin("apply", &args.file, &context.host)?;
    let applied = if args.scheduled { apply_scheduled(&args, context) } else { apply(&args, context) };
    let (Input { job, task, policy }, report) = applied.inspect_err(|error| metrics.failed(error))?;
    let ending = print_outcome(&report, args.output.format, &StoreArgs::naming(&job, policy));
    if let Task::ApplySaved(agreed) = &task {
        shortfall(agreed, &report).iter().for_each(|sentence| note(sentence));
    }
    metrics.ended(&ending, &job, &report);
    ending
}

fn apply(args: &Args, context: &Context) -> Result<(Input, Report)> {
    let mut input = read_input(&args.file, &context.host)?;
    if args.consent.yes {
        input.job = input.job.without_preview();
    }
    let approval = Approval { force: args.force, over_limit: args.over_limit };
    let report =
        Gate::at_terminal(args.consent.yes, approval, context).apply(&input.job, &input.task, &context.host)?;
    Ok((input, report))
}

fn apply_scheduled(args: &Args, Context { host, terminal }: &Context) -> Result<(Input, Report)> {
    let context = Context { host: answer::begin_scheduled(host)?, terminal: terminal.clone() };
    let applied = last_run::expect_policy(&args.file).and_then(|()| apply(args, &context));
    last_run::record_end(applied.as_ref().map(|(_, report)| report), host);
    applied
}

fn read_input(file: &Path, host: &Host) -> Result<Input> {
    let saved = match read_policy_or_plan(file)? {
        PolicyOrPlan::Plan(saved) => *saved,
        PolicyOrPlan::Policy(source) => {
            return Ok(Input { job: compile_job(&source, file, host)?, task: Task::Apply, policy: file.to_owned() });
        }
    };
    let job = if can_be_read_again(&saved.policy) {
        load_job(&saved.policy, host)?
    } else {
        compile_job(&Source::new(saved.policy.to_string_lossy(), saved.policy_text), &saved.policy, host)?
    };
    Ok(Input { job, task: Task::ApplySaved(saved.report), policy: saved.policy })
}
