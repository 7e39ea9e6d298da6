//! `rm --user`: finds one person's sessions in the stores, their trash and their backups.

use std::collections::BTreeSet;

use crate::error::{Error, Result};
use crate::host::Host;
use crate::job::{Job, Listed, Query};
use crate::session::FactName;
use crate::warning::and_more;

/// What the stores have of one person.
pub(super) struct Person {
    pub(super) sessions: Vec<Listed>,
    /// Why there may be more: each thing that could not be read.
    pub(super) doubts: Vec<String>,
}

impl Person {
    /// A user's id is matched whole, and never as a glob.
    pub(super) fn find(job: &Job, user: &str, host: &Host) -> Result<Self> {
        let stores = job.found.stores.iter().map(|located| &located.store);
        let with_users = stores.filter(|store| store.layout.facts().contains(FactName::User));
        let with_users: BTreeSet<_> = with_users.map(|store| store.path().to_string_lossy()).collect();
        let all = job.sessions(&Query { with_users: true, ..Query::default() }, host);

        let is_located = |path: &str| job.locations().iter().any(|store| store.path.to_string_lossy() == path);
        let unread = all.errors.iter().filter(|it| with_users.contains(&*it.path) || !is_located(&it.path));
        let mut doubts: Vec<_> = unread.map(|unread| format!("{}: {}", unread.path, unread.error)).collect();
        let unknown = all.sessions.iter().filter(|it| it.is_user_unknown && with_users.contains(&*job.path_of(it)));
        let unknown: Vec<_> = unknown.collect();
        doubts.extend(unknown.first().map(|first| {
            format!(
                "the user of `{}`{} is not known; `retain search` finds its text, and `retain rm ID --erase` takes it",
                first.id,
                and_more(unknown.len())
            )
        }));

        let sessions: Vec<_> = all.sessions.into_iter().filter(|it| it.user.as_deref() == Some(user)).collect();
        if sessions.is_empty() {
            let advice = match doubts.first() {
                Some(doubt) => format!(" that could be read: {doubt}"),
                None if with_users.is_empty() => "; none of these stores records users".to_owned(),
                None => "; give the whole id, as `user` has it in `retain ls --format json`".to_owned(),
            };
            let lasting = lasting_rows(job).unwrap_or_default();
            return Err(Error::Usage(format!("the user `{user}` has no session in any store{advice}{lasting}")));
        }
        Ok(Self { sessions, doubts })
    }
}

/// A sentence on the rows that outlive sessions, where a store has such rows.
fn lasting_rows(job: &Job) -> Option<String> {
    let mut databases = job.found.stores.iter().flat_map(|located| &located.store.layout.databases);
    let rows = databases.find_map(|database| {
        let lasts = |name: &str| database.keys.iter().any(|key| key.says.needs_erasure && key.says.name == name);
        database.tables.rows.iter().find(|rows| lasts(&rows.key))
    })?;
    Some(format!(". Any row of theirs in `{}` stays: retain takes that only with an erased session", rows.table))
}
