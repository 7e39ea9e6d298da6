//! The flags that several commands share.

use std::path::PathBuf;

use anyhow::Result;
use retain_engine::{Host, Job};
use serde::Serialize;

use crate::console::output::{print, print_json, print_with};
use crate::files::read::{can_be_read_again, load_job};
use crate::render::screen::Screen;
use crate::render::words::{shell_path, shell_word};
use retain_engine::syntax::mask_passwords;

/// The formats that every command has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    /// For people.
    #[default]
    Table,
    /// For programs.
    Json,
}

/// The formats of a plan or a diff.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum ReviewFormat {
    /// For people.
    #[default]
    Table,
    /// For programs.
    Json,
    /// For a comment on a pull request.
    Markdown,
    /// One self-contained page, with charts.
    Html,
}

/// `--format`, for a command with no formats of its own.
#[derive(Clone, Copy, Debug, clap::Args)]
pub(crate) struct FormatArg {
    /// How results are printed.
    #[arg(long, value_enum, default_value_t)]
    pub(crate) format: Format,
}

impl FormatArg {
    /// Prints a result: as JSON, or as `write` lays it out.
    pub(crate) fn show(self, result: &impl Serialize, write: impl FnOnce(&mut Screen)) -> Result<()> {
        match self.format {
            Format::Json => print_json(result),
            Format::Table => print(&Screen::of(write)),
        }
    }

    /// Prints the text of a file as it is; in JSON, under `key`.
    pub(crate) fn show_text(self, key: &str, text: &str) -> Result<()> {
        match self.format {
            Format::Json => print_json(&serde_json::json!({ key: text })),
            Format::Table => print_with(|out| out.write_all(text.as_bytes())),
        }
    }
}

/// Which stores a command without a policy acts on.
#[derive(Clone, Debug, Default, clap::Args)]
pub(crate) struct StoreArgs {
    /// Only this store; may be repeated. By default, all that are found.
    #[arg(long, value_name = "KIND[=PATH]")]
    pub(crate) store: Vec<String>,
    /// Use the stores that this policy names.
    #[arg(long, value_name = "FILE", conflicts_with = "store")]
    pub(crate) policy: Option<PathBuf>,
}

impl StoreArgs {
    /// The flags that find the stores of `job` again: its policy's file, unless that was a pipe or is gone.
    pub(crate) fn naming(job: &Job, policy: PathBuf) -> Self {
        if can_be_read_again(&policy) {
            return Self { store: Vec::new(), policy: Some(policy) };
        }
        let store = job.locations().iter().map(|store| format!("{}={}", store.kind, store.path.display())).collect();
        Self { store, policy: None }
    }

    /// These flags for a command that is suggested, each after a space.
    pub(crate) fn flags(&self) -> String {
        let policy = self.policy.iter().map(|policy| format!(" --policy {}", shell_path(policy)));
        let stores = self.store.iter().map(|store| format!(" --store {}", shell_word(&mask_passwords(store))));
        policy.chain(stores).collect()
    }

    pub(crate) fn job(&self, host: &Host) -> Result<Job> {
        match &self.policy {
            Some(policy) => load_job(policy, host),
            None => Ok(Job::for_stores(&self.store, host)?),
        }
    }
}
