//! Paths in stored documents, which need not be UTF-8.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// A path that is stored as text where it is UTF-8, and as an array of bytes where it is not.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "StoredPath", into = "StoredPath")]
pub(crate) struct RawPath(pub(crate) PathBuf);

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum StoredPath {
    Text(String),
    Bytes(Vec<u8>),
}

impl From<RawPath> for StoredPath {
    fn from(RawPath(path): RawPath) -> Self {
        path.into_os_string().into_string().map_or_else(|raw| Self::Bytes(raw.into_encoded_bytes()), Self::Text)
    }
}

impl From<StoredPath> for RawPath {
    fn from(stored: StoredPath) -> Self {
        Self(match stored {
            StoredPath::Text(text) => text.into(),
            StoredPath::Bytes(bytes) => OsString::from_vec(bytes).into(),
        })
    }
}
