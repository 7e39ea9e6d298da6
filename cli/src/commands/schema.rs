//! `retain schema`

use std::path::PathBuf;

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use retain_engine::job::SavedPlan;
use retain_engine::policy::Policy;
use retain_engine::report::Report;
use retain_engine::review::{Audit, Diff, Fixture};
use retain_engine::{Receipt, built_in_layout, kinds};
use schemars::generate::SchemaSettings;

use super::explain::Explained;
use crate::args::shared::FormatArg;
use crate::console::exit::Exit;
use crate::console::output::{print_json, print_with};
use crate::files::read::load_policy;
use crate::render::findings::Findings;
use crate::run::context::Context;

/// Print the JSON Schema of something that retain writes, or a built-in layout.
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Which one.
    #[arg(value_enum, default_value_t)]
    name: Name,
    /// Print this policy in its compiled form, which the schema `policy` describes.
    #[arg(long, value_name = "POLICY", conflicts_with = "name")]
    compile: Option<PathBuf>,
    /// Print the layout of this built-in kind of store. A copy of it in a policy takes its place.
    #[arg(long, value_name = "KIND", conflicts_with_all = ["name", "compile"])]
    #[arg(value_parser = PossibleValuesParser::new(kinds().iter().map(|kind| kind.name)), hide_possible_values = true)]
    layout: Option<String>,
    #[command(flatten)]
    output: FormatArg,
}

#[derive(Clone, Copy, Debug, Default, clap::ValueEnum)]
enum Name {
    /// A compiled policy.
    #[default]
    Policy,
    /// What `plan` and `apply` print.
    Report,
    /// What `plan --out` saves.
    Plan,
    /// The record of a run.
    Receipt,
    /// What `capture` writes.
    Fixture,
    /// What `diff` prints.
    Diff,
    /// What `explain` prints.
    Explanation,
    /// What `lint` prints.
    Findings,
    /// What `audit` prints.
    Audit,
}

pub(super) fn run(args: Args, _: &Context) -> Result<Exit> {
    if let Some(layout) = args.layout.as_deref().and_then(built_in_layout) {
        print_with(|out| write!(out, "{layout}"))?;
        return Ok(Exit::Done);
    }
    match args.compile {
        Some(policy) => print_json(&load_policy(&policy)?)?,
        None => print_with(|out| writeln!(out, "{}", serde_json::to_string_pretty(&schema(args.name))?))?,
    }
    Ok(Exit::Done)
}

fn schema(name: Name) -> schemars::Schema {
    let written = SchemaSettings::draft2020_12().for_serialize().into_generator();
    match name {
        Name::Policy => written.into_root_schema_for::<Policy>(),
        Name::Report => written.into_root_schema_for::<Report>(),
        Name::Plan => written.into_root_schema_for::<SavedPlan>(),
        Name::Receipt => written.into_root_schema_for::<Receipt>(),
        Name::Diff => written.into_root_schema_for::<Diff>(),
        Name::Explanation => written.into_root_schema_for::<Explained>(),
        Name::Findings => written.into_root_schema_for::<Findings<'_>>(),
        Name::Audit => written.into_root_schema_for::<Audit>(),
        // People edit these, so the schema says what is read.
        Name::Fixture => schemars::schema_for!(Fixture),
    }
}
