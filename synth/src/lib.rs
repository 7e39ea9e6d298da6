//! Generators of synthetic agent stores.
