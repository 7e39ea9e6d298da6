//! The files of trashed sessions that stayed in the store, because other sessions have them too.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::error::Result;
use crate::layout::ID_KEY;
use crate::session::Text;
use crate::state::trash::Bundle;
use crate::store::Store;
use crate::store::files::Place;
use crate::store::files::claims::Claim;
use crate::store::files::listing::Listing;

/// The files in a store that bundles claim.
#[derive(Default)]
pub(super) struct LeftBehind(HashMap<Claim, Vec<Place>>);

impl LeftBehind {
    /// A file that bears one of the ids `in_store` is that of a later session.
    pub(super) fn find<'a>(
        store: &Store,
        bundles: impl Iterator<Item = &'a Bundle>,
        in_store: &[Text],
    ) -> Result<Self> {
        let claims = bundles.flat_map(|bundle| &bundle.manifest.claims);
        let mut files: HashMap<_, _> = claims.map(|claim| (claim.clone(), Vec::new())).collect();
        if files.is_empty() {
            return Ok(Self::default());
        }
        let in_store: HashSet<_> = in_store.iter().map(|id| &**id).collect();
        let listing = Listing::take(&store.layout, &store.open_data()?, &BTreeSet::new());
        // What needs a survivor serves a whole checkout, and is no record of a session.
        for item in listing.items.iter().filter(|item| !item.line.needs_survivor) {
            for (key, value) in item.values.iter().filter(|(key, id)| *key != ID_KEY || !in_store.contains(&**id)) {
                if let Some(places) = files.get_mut(&((*key).to_owned(), value.to_string())) {
                    places.push(item.place.clone());
                }
            }
        }
        Ok(Self(files))
    }

    pub(super) fn of(&self, bundle: &Bundle) -> Vec<Place> {
        let manifest = &bundle.manifest;
        let mut places = Vec::new();
        for place in manifest.claims.iter().filter_map(|claim| self.0.get(claim)).flatten() {
            if !places.contains(place) && manifest.items.iter().all(|item| item.place != *place) {
                places.push(place.clone());
            }
        }
        places
    }
}
