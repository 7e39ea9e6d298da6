//! `retain advise`

use std::io::{self, IsTerminal, Write};

use anyhow::Result;

use crate::args::shared::{Format, FormatArg};
use crate::auto::advice::{self, Advice, Question, Silence};
use crate::auto::answer;
use crate::auto::policy::PolicyArgs;
use crate::console::exit::{Exit, warn};
use crate::console::output::{print, print_json};
use crate::render::auto_status;
use crate::render::screen::Screen;
use crate::render::style::PLAIN;
use crate::run::context::Context;
use crate::run::gate::is_yes;

/// Offer automatic cleanup if the disk is low, and otherwise say nothing.
///
/// Made for a shell's start-up file or an agent's start-up hook: it always exits with 0.
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    policy: PolicyArgs,
    #[command(flatten)]
    output: FormatArg,
}

pub(super) fn run(Args { policy, output }: Args, context: &Context) -> Result<Exit> {
    let stores = policy.stores();
    let host = &context.host;
    let advice = advice::advise(&stores, host).inspect_err(warn).unwrap_or_else(|_| Advice::silent(Silence::Error));
    context.terminal.clear();
    match (&advice.question, output.format) {
        (_, Format::Json) => print_json(&advice)?,
        (None, Format::Table) => {}
        (Some(question), Format::Table) if io::stdin().is_terminal() && io::stdout().is_terminal() => {
            act_on(ask(question)?, policy, context)?;
            return Ok(Exit::Done);
        }
        (Some(question), Format::Table) => print(&question_with_commands(question))?,
    }
    if let Some(question) = &advice.question {
        advice::deliver(question, &stores, host)?;
    }
    Ok(Exit::Done)
}

fn act_on(reply: Reply, policy: PolicyArgs, context: &Context) -> Result<()> {
    match reply {
        Reply::Yes => return super::auto::turn_on(super::auto::On::asking(policy), Format::Table, context).map(drop),
        Reply::No => answer::turn_off(&context.host)?,
        Reply::Later => answer::snooze(&context.host)?,
    }
    auto_status::print(Format::Table, &context.host)
}

/// The question, and the command for each answer.
fn question_with_commands(question: &Question) -> String {
    let mut screen = screen(question);
    screen.suggest("Yes", &question.accept);
    screen.suggest("No, and never ask again", "retain auto off");
    screen.suggest("Ask again in 7 days", "retain auto later");
    screen.finish()
}

fn screen(question: &Question) -> Screen {
    let mut screen = Screen::new();
    screen.paragraph(0, PLAIN, &question.text);
    screen
}

fn ask(question: &Question) -> Result<Reply> {
    let prompt = "[y] show the plan first, [n] never ask again, [Enter] later: ";
    write!(anstream::stderr(), "{}{prompt}", screen(question).finish())?;
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    Ok(Reply::of(&line))
}

#[derive(Debug, PartialEq, Eq)]
enum Reply {
    Yes,
    No,
    Later,
}

impl Reply {
    /// Anything else, such as a command typed ahead into a shell that is starting, decides nothing.
    fn of(line: &str) -> Self {
        match &*line.trim().to_lowercase() {
            _ if is_yes(line) => Self::Yes,
            "n" | "no" => Self::No,
            _ => Self::Later,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Reply::{self, Later, No, Yes};

    #[test]
    fn only_a_plain_yes_or_no_decides() {
        let lines = ["y\n", " YES\r\n", "n\n", "No\n", "\n", "", "yarn test\n", "npm start\n"];
        assert_eq!(lines.map(Reply::of), [Yes, Yes, No, No, Later, Later, Later, Later]);
    }
}
