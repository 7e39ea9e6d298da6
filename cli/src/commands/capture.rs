//! `retain capture`

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use retain_engine::review::{Fixture, PERSONAL};
use retain_engine::session::{FactName, FactSet};
use serde_json::json;

use crate::args::shared::{FormatArg, StoreArgs};
use crate::console::exit::Exit;
use crate::console::output::print_with;
use crate::files::write::{expect_replaceable, write_file};
use crate::render::style::PLAIN;
use crate::render::words::counted;
use crate::run::context::Context;

/// Save your sessions' metadata for `test` and `diff`, with no messages and with pseudonyms for names.
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    stores: StoreArgs,
    /// Write to this file. By default the fixture, which is JSON, is printed.
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Keep the real values of these facts. A title is often the first prompt.
    #[arg(long, value_name = "FACT,…", value_delimiter = ',', value_parser = personal_facts())]
    reveal: Vec<FactSet>,
    #[command(flatten)]
    output: FormatArg,
}

fn personal_facts() -> impl TypedValueParser<Value = FactSet> {
    let names = PossibleValuesParser::new(PERSONAL.map(FactName::name).into_iter().chain(["all"]));
    names.map(|name| FactName::parse(&name).map_or(FactSet::ALL, |fact| FactSet::of(&[fact])))
}

pub(super) fn run(args: Args, context: &Context) -> Result<Exit> {
    if let Some(out) = &args.out {
        expect_replaceable("--out", out, args.stores.policy.as_deref())?;
    }
    let mut fixture = capture(&args.stores, context)?;
    fixture.pseudonymise(args.reveal.into_iter().fold(FactSet::default(), FactSet::union));
    let write = |out: &mut dyn Write| fixture.write(out);
    let Some(out) = args.out else { return print_with(write).map(|()| Exit::Done) };
    write_file(&out, write)?;
    let out = out.to_string_lossy();
    let sessions = fixture.stores.iter().map(|store| store.sessions.len() as u64).sum();
    args.output.show(&json!({"format": fixture.format, "file": out, "sessions": sessions}), |screen| {
        screen.paragraph(0, PLAIN, &format!("Wrote {} to {out}.", counted(sessions, "session")));
    })?;
    Ok(Exit::Done)
}

fn capture(stores: &StoreArgs, Context { host, terminal }: &Context) -> Result<Fixture> {
    let judged = stores.job(host)?.judge_all(FactSet::ALL, host)?;
    terminal.clear();
    ensure!(!judged.is_empty(), "no store was found; name one with `--store KIND=PATH`");
    let inventories = judged.into_iter().map(|store| store.inventory).collect();
    let home = host.home().ok().map(|home| home.to_string_lossy().into_owned());
    Ok(Fixture::new(inventories, home.as_deref(), host.now))
}
