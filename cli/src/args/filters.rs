//! The flags that choose sessions for `ls`, `search`, `export` and `trash list`.

use jiff::SignedDuration;
use retain_engine::Host;
use retain_engine::job::{Query, Sort, Whereabouts};
use retain_engine::syntax::parse_duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum SortArg {
    /// The newest first.
    Updated,
    /// The largest first.
    Bytes,
    /// The dearest first.
    Cost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum WhereArg {
    /// With their agent.
    Store,
    /// In retain's trash.
    Trash,
    /// Deleted by their agent, and kept in a backup.
    Backup,
}

/// Which sessions, and in what order.
#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
pub(crate) struct FilterArgs {
    /// The order; by default, the newest first.
    #[arg(long, value_enum)]
    sort: Option<SortArg>,
    /// At most this many.
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
    /// Only those that worked in or below this directory, or in a folder of this name.
    #[arg(long, value_name = "P")]
    project: Option<String>,
    /// Only those of the user with this id, on a gateway or a server.
    #[arg(long)]
    user: Option<String>,
    /// Only those unused for longer: days, or a duration such as `12h` or `6mo`.
    #[arg(long, value_name = "D", value_parser = days_or_duration)]
    older_than: Option<SignedDuration>,
    /// Only those that are there.
    #[arg(long = "where", value_enum, value_name = "PLACE")]
    place: Option<WhereArg>,
    /// Only those under a hold, or under the hold of this name.
    #[arg(long, value_name = "NAME")]
    held: Option<Option<String>>,
}

fn days_or_duration(text: &str) -> Result<SignedDuration, String> {
    match text.parse::<u32>() {
        Ok(days) => Ok(SignedDuration::from_hours(24 * i64::from(days))),
        Err(_) => parse_duration(text),
    }
}

impl FilterArgs {
    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(crate) fn query(&self, host: &Host) -> Query {
        Query {
            project: self.project.as_deref().map(|project| directory_or_name(project, host)),
            user: self.user.clone(),
            older_than: self.older_than,
            whereabouts: self.place.map(|place| match place {
                WhereArg::Store => Whereabouts::Store,
                WhereArg::Trash => Whereabouts::Trash,
                WhereArg::Backup => Whereabouts::Backup,
            }),
            held: self.held.clone(),
            sort: match self.sort {
                None | Some(SortArg::Updated) => Sort::Updated,
                Some(SortArg::Bytes) => Sort::Bytes,
                Some(SortArg::Cost) => Sort::Cost,
            },
            limit: self.limit,
            ..Query::default()
        }
    }
}

/// `.`, `./x` and `../x` start at the working directory.
fn directory_or_name(project: &str, host: &Host) -> String {
    if !matches!(project.split('/').next(), Some("." | "..")) {
        return project.to_owned();
    }
    let path = host.cwd.join(project);
    path.canonicalize().unwrap_or(path).to_string_lossy().into_owned()
}
