//! The promises of `docs/safety.md`.

mod crashes;
mod damage;
mod erasure;
mod formats;
mod holds;
mod live;
mod paths;
mod previews;
mod properties;
mod rewrites;
mod space;
mod split_families;
mod trash;
mod unknown;
