//! A store is the same store however it is named.
