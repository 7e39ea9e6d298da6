//! The promises of `docs/safety.md`.

mod appends;
mod backups;
mod crashes;
mod damage;
mod debris;
mod erasure;
mod formats;
mod holds;
mod identity;
mod links;
mod live;
mod moves;
mod paths;
mod previews;
mod properties;
mod recovery;
mod rewrites;
mod schemas;
mod space;
mod split_families;
mod spoiling;
mod torn;
mod trash;
mod unknown;
mod via;
