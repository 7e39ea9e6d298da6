//! `retain init`

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail};
use retain_engine::Job;
use serde_json::json;

use crate::args::shared::FormatArg;
use crate::auto::starter::{USUAL_NAME, starter_policy};
use crate::console::exit::Exit;
use crate::render::style::PLAIN;
use crate::render::words::{listed, shell_word};
use crate::run::context::Context;

/// Write a starter policy for the stores that are found.
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The file to create, or `-` for standard output. One that exists is never overwritten.
    #[arg(default_value = USUAL_NAME)]
    file: PathBuf,
    /// Only this store; may be repeated. By default, all that are found.
    #[arg(long, value_name = "KIND[=PATH]")]
    store: Vec<String>,
    #[command(flatten)]
    output: FormatArg,
}

pub(super) fn run(args: Args, Context { host, .. }: &Context) -> Result<Exit> {
    let job = Job::for_stores(&args.store, host)?;
    let found = job.locations();
    let is_missing = |choice: &String| found.iter().all(|store| choice.split('=').next() != Some(&store.kind));
    if !job.notes().is_empty() && args.store.iter().any(is_missing) {
        bail!("{}; give its place with `--store KIND=PATH`", job.notes().join("; "));
    }
    if let Err(error) = job.expect_whole_layouts() {
        let why = error.to_string();
        let why = why.split_once("; pass ").map_or(&*why, |(why, _)| why);
        bail!("{why}. A new policy could keep less; extend the store's own, or choose other stores with `--store`");
    }
    let policy = starter_policy(&job, &args.store, host);
    if args.file == Path::new("-") {
        return args.output.show_text("policy", &policy).map(|()| Exit::Done);
    }
    let name = args.file.to_string_lossy();
    create(&args.file, &policy)?;

    let mut kinds: Vec<_> = found.iter().map(|store| store.kind.to_string()).collect();
    kinds.dedup();
    args.output.show(&json!({ "file": name, "stores": kinds, "policy": policy }), |screen| {
        let stores = if kinds.is_empty() { "every kind of store, as none was found".into() } else { listed(&kinds) };
        let effect = "Sessions that are unused for 90 days go to the trash, and can be restored for 30 days.";
        screen.paragraph(0, PLAIN, &format!("Wrote {name} for {stores}. {effect}"));
        screen.gap();
        screen.suggest("To see what it would do", &format!("retain plan {}", shell_word(&name)));
    })?;
    Ok(Exit::Done)
}

fn create(file: &Path, policy: &str) -> Result<()> {
    let name = file.display();
    match File::create_new(file).and_then(|mut file| file.write_all(policy.as_bytes())) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!("`{name}` exists and is left as it is; edit it, or name another file: `retain init FILE`")
        }
        written => written.with_context(|| format!("cannot write `{name}`")),
    }
}
