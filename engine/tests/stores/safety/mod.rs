//! The promises of `docs/safety.md`.

mod crashes;
