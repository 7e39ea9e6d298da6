//! Homes that reach a store's transcripts through a symlink. The agent that runs there uses those sessions, so its pins,
//! processes and settings count for them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::overlapping::{behind_links, may_share};
use crate::plan::LocatedStore;
use crate::store::session_databases;

/// Tells each store which of its agent's other homes lead into it.
pub(super) fn note_in(stores: &mut [LocatedStore]) {
    let mut targets = BTreeMap::<_, Vec<PathBuf>>::new();
    for LocatedStore { store, spec, .. } in stores.iter_mut().filter(|it| it.store.layout.has_transcripts()) {
        // A store that cannot be followed fails by itself.
        let Ok(data) = store.data.canonicalize() else { continue };
        let own: Vec<_> = store.layout.transcript_patterns().map(|pattern| data.join(pattern.to_string())).collect();
        for home in store.other_homes.iter().map(|other| &other.home.data) {
            let targets =
                targets.entry((spec.kind.clone(), home.clone())).or_insert_with(|| behind_links(&store.layout, home));
            if !targets.iter().any(|target| own.iter().any(|pattern| may_share(pattern, target))) {
                continue;
            }
            if matches!(session_databases(&store.layout, home).as_deref(), Ok([])) {
                store.linked_homes.push(home.clone());
            } else {
                store.doubt = Some(format!(
                    "`{}` reaches its transcripts through a symlink, and has a database of its own for them; move \
                     that whole folder and link to it, or give each home its own transcripts",
                    home.display()
                ));
            }
        }
    }
}
