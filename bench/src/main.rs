//! Times retain, and what people would use instead, as whole processes on fresh copies of generated stores.

mod case;
mod commands;
mod fixture;
mod fleet;
mod helper;
mod lab;
mod layouts;
mod limits;
mod peers;
mod postgres;
mod report;
mod seeing;
mod waits;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;

use crate::case::Case;
use crate::helper::Helper;
use crate::lab::Lab;

/// Times retain, and what people would use instead, on generated stores.
///
/// Exits with 1 if a run fails or the two sides did not do the same job. A missed goal is only marked.
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
struct Arguments {
    /// Rows to run, by the start of their name: `peer/`, `limit/million`, `small/plan`, or `all`
    #[arg(default_value = "peer/")]
    rows: Vec<String>,
    /// Print the names of the rows and run nothing
    #[arg(long)]
    list: bool,
    #[command(flatten)]
    options: lab::Options,
    #[command(subcommand)]
    helper: Option<Helper>,
}

fn main() -> Result<ExitCode> {
    let Arguments { rows, list, options, helper } = Arguments::parse();
    if let Some(helper) = helper {
        return helper.run().map(|()| ExitCode::SUCCESS);
    }
    let cases = select(&rows, options.scale)?;
    if list {
        for case in &cases {
            println!("{}", case.name);
        }
        return Ok(ExitCode::SUCCESS);
    }

    let lab = Lab::open(options)?;
    let mut status = ExitCode::SUCCESS;
    println!("{}", report::heading());
    for case in &cases {
        if let Some(why) = lab.lacks_for(case)? {
            println!("{}", report::note(case, &format!("skipped: {why}")));
            continue;
        }
        match case.measure(&lab) {
            Ok(timings) => println!("{}", report::row(case, &timings)),
            Err(error) => {
                println!("{}", report::note(case, &format!("FAILED: {error:#}")));
                status = ExitCode::FAILURE;
            }
        }
    }
    Ok(status)
}

fn select(rows: &[String], scale: f64) -> Result<Vec<Case>> {
    let mut cases = [
        peers::cases(scale),
        limits::cases(),
        layouts::cases(),
        fleet::cases(scale),
        postgres::cases(),
        waits::cases(),
        seeing::cases(),
        commands::cases(),
    ]
    .concat();
    let names = |row: &String, case: &Case| row == "all" || case.name.starts_with(row);
    for row in rows {
        ensure!(cases.iter().any(|case| names(row, case)), "no row starts with `{row}`; `--list all` names them");
    }
    cases.retain(|case| rows.iter().any(|row| names(row, case)));
    Ok(cases)
}
