//! Two stores that reach the same sessions. One would remove what the rules or the pins of the other keep.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::fs::dir::identity;
use crate::fs::probe::is_of_same_user;
use crate::plan::LocatedStore;
use crate::state::identity::{Way, may_overlap};
use crate::store::Store;

/// Keeps every session in such stores. Their holds are still recorded, and their backups made.
pub(super) fn keep_all_in(stores: &mut [LocatedStore]) {
    let is_usual = |located: &LocatedStore| {
        located.spec.path.is_none() && located.store.server.is_none() && located.spec.name == located.spec.kind
    };
    let has_twin = |[a, b]: &[LocatedStore; 2]| a.spec.kind == b.spec.kind && a.store.layout.has_transcripts();
    if stores.len() < 2 || (stores.iter().all(is_usual) && !stores.array_windows().any(has_twin)) {
        return;
    }
    for (one, other) in
        [with_one_table(stores), with_one_table_in_a_server(stores), with_one_transcript(stores)].concat()
    {
        let (a, b) = (&stores[one], &stores[other]);
        // The databases that one line finds in one folder know of each other.
        let is_one_folder = identity(&a.store.data) == identity(&b.store.data) && a.store.server.is_none();
        if one != other && (a.spec.name != b.spec.name || !is_one_folder) {
            let [a, b] = [a, b].map(|it| format!("`{}` at `{}`", it.spec.name, it.store.path().display()));
            let why = format!("the stores {a} and {b} can have the same sessions; name only one of them");
            for at in [one, other] {
                stores[at].store.doubt = Some(why.clone());
            }
        }
    }
}

/// The pairs that look for sessions in the same table of the same file.
fn with_one_table(stores: &[LocatedStore]) -> Vec<(usize, usize)> {
    let (mut first, mut pairs) = (BTreeMap::new(), Vec::new());
    for (at, LocatedStore { store, .. }) in stores.iter().enumerate() {
        let Some(file) = store.database.as_deref().and_then(identity) else { continue };
        for table in store.layout.databases.iter().filter_map(|database| database.sessions.as_ref()) {
            pairs.push((*first.entry((file, table.to_ascii_lowercase())).or_insert(at), at));
        }
    }
    pairs
}

/// The pairs that take rows from the same table in PostgreSQL. A store that cannot be reached fails by itself.
fn with_one_table_in_a_server(stores: &[LocatedStore]) -> Vec<(usize, usize)> {
    let servers: Vec<_> = stores.iter().zip(0..).filter_map(|(it, at)| Some((it.store.server.as_ref()?, at))).collect();
    let (mut first, mut pairs) = (BTreeMap::new(), Vec::new());
    for &(server, at) in servers.iter().filter(|_| servers.len() > 1) {
        pairs.extend(server.table_keys().into_iter().flatten().map(|key| (*first.entry(key).or_insert(at), at)));
    }
    pairs
}

/// The pairs whose patterns can match one transcript. Only those that begin in one another's folders are compared.
fn with_one_transcript(stores: &[LocatedStore]) -> Vec<(usize, usize)> {
    let mut by_start = BTreeMap::<PathBuf, Vec<_>>::new();
    for (at, located) in stores.iter().enumerate() {
        for pattern in transcripts(&located.store) {
            let start = pattern.iter().take_while(|name| !name.to_string_lossy().contains(['*', '?', '{'])).collect();
            by_start.entry(start).or_default().push((at, pattern));
        }
    }
    let mut pairs = Vec::new();
    for (start, inner) in &by_start {
        for (other, theirs) in start.ancestors().filter_map(|folder| by_start.get(folder)).flatten() {
            pairs.extend(inner.iter().filter(|(_, own)| may_share(own, theirs)).map(|(one, _)| (*one, *other)));
        }
    }
    pairs
}

/// A transcript that is a file has nothing below it.
pub(super) fn may_share(a: &Path, b: &Path) -> bool {
    let ends_above = |a: &Path, b: &Path| a.iter().count() < b.iter().count() && a.extension().is_some() && !a.is_dir();
    may_overlap(a, b) && !ends_above(a, b) && !ends_above(b, a)
}

/// The real patterns of a store's transcripts, also behind symlinks. A store that cannot be followed fails by itself.
fn transcripts(store: &Store) -> Vec<PathBuf> {
    let way = Way::to(&store.data, &Vec::from_iter(store.layout.transcript_patterns())).unwrap_or_default();
    own_patterns(store).into_iter().chain(real_folders(&way.links, &store.data)).collect()
}

/// The real patterns of the transcripts in a store's data directory.
pub(super) fn own_patterns(store: &Store) -> Vec<PathBuf> {
    let real = store.layout.has_transcripts().then(|| store.data.canonicalize());
    let Some(Ok(data)) = real else { return Vec::new() };
    store.layout.transcript_patterns().map(|pattern| data.join(pattern.to_string())).collect()
}

/// The folders of the owner of `data` to which `links` lead. No store is behind one that leads nowhere.
pub(super) fn real_folders(links: &BTreeSet<PathBuf>, data: &Path) -> impl Iterator<Item = PathBuf> {
    links.iter().flat_map(|link| link.canonicalize()).filter(move |target| is_of_same_user(target, data))
}
