//! How `restore`, `unarchive` and `trash purge` are told what to act on.

use retain_engine::Selection;

/// Sessions, a run, or everything: one of the three.
#[derive(Debug, clap::Args)]
#[group(id = "selection", multiple = false)]
pub(crate) struct SelectionArgs {
    /// These sessions, each with its subagents and continuations.
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// The sessions of this run; `retain log` lists the runs.
    #[arg(long)]
    run: Option<String>,
    /// All sessions.
    #[arg(long)]
    all: bool,
}

impl SelectionArgs {
    /// `None` if nothing was named.
    pub(crate) fn selection(self) -> Option<Selection> {
        match self {
            Self { all: true, .. } => Some(Selection::All),
            Self { run: Some(run), .. } => Some(Selection::Run(run)),
            Self { ids, .. } => (!ids.is_empty()).then(|| Selection::Ids(ids.into_iter().collect())),
        }
    }
}
