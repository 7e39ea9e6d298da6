//! Two `store` lines that reach the same sessions. The rules of one would remove what those of the other keep.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::locate::{FoundStores, UnreachableStore};
use crate::fs::dir::is_same_file;
use crate::layout::FileRole;
use crate::plan::LocatedStore;
use crate::state::identity::may_be_one_name;
use crate::store::Store;

impl FoundStores {
    /// Turns the stores of such lines into failures.
    pub(super) fn set_overlapping_aside(&mut self) {
        if self.stores.array_windows().all(|[a, b]| a.spec.name == b.spec.name) {
            return;
        }
        // A store that cannot be followed fails by itself.
        let real = |located: &LocatedStore| located.store.data.canonicalize().unwrap_or(located.store.data.clone());
        let mut by_folder = BTreeMap::<_, Vec<_>>::new();
        for (at, located) in self.stores.iter().enumerate().filter(|(_, it)| it.store.server.is_none()) {
            by_folder.entry(real(located)).or_default().push(at);
        }
        let mut rivals = BTreeMap::new();
        for (inner, own) in &by_folder {
            for (outer, others) in inner.ancestors().filter_map(|folder| by_folder.get_key_value(folder)) {
                for (&one, &other) in own.iter().flat_map(|one| others.iter().map(move |other| (one, other))) {
                    let (a, b) = (&self.stores[one], &self.stores[other]);
                    if a.spec.name != b.spec.name && overlap((&a.store, inner), (&b.store, outer)) {
                        rivals.extend([(one, b.spec.name.clone()), (other, a.spec.name.clone())]);
                    }
                }
            }
        }
        for (at, rival) in rivals.into_iter().rev() {
            let LocatedStore { store, spec, .. } = self.stores.remove(at);
            self.routes.remove(at);
            let why = format!("the stores `{}` and `{rival}` can have the same sessions; keep one", spec.name);
            self.failures.push(UnreachableStore { path: store.path().to_owned(), spec, why });
        }
    }
}

/// Whether two stores, each with its real data directory, can have a transcript or a table of sessions in common.
fn overlap(a: (&Store, &Path), b: (&Store, &Path)) -> bool {
    let may_be_one = |a: &PathBuf, b: &PathBuf| {
        a.iter().count() == b.iter().count() && a.iter().zip(b).all(|(a, b)| may_be_one_name(a, b))
    };
    let theirs = transcripts(b);
    let has_one_database = a.0.database.as_ref().zip(b.0.database.as_ref()).is_some_and(|(a, b)| is_same_file(a, b));
    transcripts(a).iter().any(|own| theirs.iter().any(|other| may_be_one(own, other)))
        || (has_one_database && tables(a.0).any(|own| tables(b.0).any(|other| own.eq_ignore_ascii_case(other))))
}

fn transcripts((store, data): (&Store, &Path)) -> Vec<PathBuf> {
    let lines = store.layout.files.iter().filter(|line| line.role == FileRole::Transcript);
    lines.map(|line| data.join(line.pattern.to_string())).collect()
}

fn tables(store: &Store) -> impl Iterator<Item = &String> {
    store.layout.databases.iter().filter_map(|database| database.sessions.as_ref())
}
