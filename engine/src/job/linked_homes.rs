//! Homes that reach a store's sessions through a symlink. The agent that runs there uses those sessions, so its pins,
//! processes and settings count for them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::overlapping::{may_share, own_patterns, real_folders};
use crate::error::{Error, Result};
use crate::fs::dir::is_same_file;
use crate::fs::probe::{self, is_of_same_user};
use crate::plan::LocatedStore;
use crate::state::identity::Way;
use crate::store::{Store, session_databases};

/// Tells each store which of its agent's other homes lead into it.
pub(super) fn note_in(stores: &mut [LocatedStore]) {
    let mut targets = BTreeMap::new();
    for LocatedStore { store, spec, .. } in stores.iter_mut().filter(|it| !it.store.other_homes.is_empty()) {
        let own = own_patterns(store);
        let homes = store.other_homes.iter().map(|other| other.home.data.clone());
        // A home that is a link to nowhere may be anyone's.
        let counts = |home: &PathBuf| {
            is_of_same_user(home, &store.data) || (!own.is_empty() && home.is_symlink() && !home.exists())
        };
        for home in Vec::from_iter(homes.filter(counts)) {
            let is_linked = |target: &PathBuf| {
                is_same_file(target, &store.data) || own.iter().any(|pattern| may_share(pattern, target))
            };
            match targets.entry((spec.kind.clone(), home.clone())).or_insert_with(|| targets_of(&home, store)) {
                Ok(targets) if !targets.iter().any(is_linked) => continue,
                Ok(_) if own.is_empty() || matches!(session_databases(&store.layout, &home).as_deref(), Ok([])) => {}
                Ok(_) => {
                    store.doubt = Some(format!(
                        "`{}` reaches its transcripts through a symlink, and has a database of its own for them; move \
                         that whole folder and link to it, or give each home its own transcripts",
                        home.display()
                    ));
                }
                Err(error) => {
                    store.doubt = Some(doubt(&home, error));
                    continue;
                }
            }
            store.linked_homes.push(home);
        }
    }
}

/// Why no session can go, if a `home` that may link to the store cannot be read.
pub(super) fn doubt(home: &Path, error: &Error) -> String {
    format!("`{}` may use its sessions through a symlink, and retain {error}", home.display())
}

/// Where symlinks lead from a `home` of the agent of `store`: to its profiles, or on the way to its transcripts.
fn targets_of(home: &Path, store: &Store) -> Result<Vec<PathBuf>> {
    let way = Way::to(home, &Vec::from_iter(store.layout.transcript_patterns()))?;
    let (real, mut targets) = (probe::real(home)?.unwrap_or_default(), store.adapter.profiles(home)?);
    targets.retain(|profile| !matches!(probe::real(profile), Ok(Some(profile)) if profile.starts_with(&real)));
    targets.extend(real_folders(&way.links, home));
    way.closed.map_or(Ok(targets), Err)
}
