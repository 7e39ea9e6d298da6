//! Rows as a bundle holds them, and their size. `docs/formats.md` describes the encoding, which is the same for any database.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::Read;
use std::iter::Sum;
use std::ops::AddAssign;

use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::Value as Json;

use crate::error::Result;

pub(crate) const ROWS_FOLDER: &str = "rows/";
pub(crate) const VALUES_FOLDER: &str = "values/";
pub(crate) const EDITS_FOLDER: &str = "edits/";

/// Takes one entry of a bundle: its name, its size and its bytes.
pub(crate) type Sink<'a> = &'a mut dyn FnMut(&str, u64, &mut dyn Read) -> Result<()>;

/// The first line of an entry of rows. Each later line is an array: the rowid or null, then these columns.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RowsHeader {
    pub(crate) database: String,
    pub(crate) table: String,
    pub(crate) columns: Vec<String>,
    /// The places in `columns` of the table's primary key, if that has several.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) key: Vec<usize>,
    /// Other sessions may hold these rows too, so a restore yields to those that are there.
    pub(crate) shared: bool,
    /// These rows are no session's, and stayed. A restore takes only those that its other rows need and do not find.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) parent: bool,
    /// These parent rows were referred to and not there, so a restore leaves the references as they were.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) absent: bool,
}

/// One SQLite value, exactly.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub(crate) enum Cell<'a> {
    Text(Cow<'a, str>),
    Integer(i64),
    Real(f64),
    Null,
    Special(Special),
}

/// A value that JSON has no form for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Special {
    Blob(#[serde(with = "hex")] Vec<u8>),
    /// Text that is not UTF-8.
    TextBytes(#[serde(with = "hex")] Vec<u8>),
    /// The sign of an infinite number.
    Infinity(i8),
    /// A large blob, in the entry of this name.
    BlobEntry(String),
    /// A large text, in the entry of this name.
    TextEntry(String),
}

/// A reference that was set to NULL, and how to set it again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Edit {
    pub(crate) database: String,
    pub(crate) table: String,
    /// The row, by its primary key.
    pub(crate) key: BTreeMap<String, Cell<'static>>,
    /// What its columns held.
    pub(crate) was: BTreeMap<String, Cell<'static>>,
}

/// The derived one would try each variant in turn, and word an error for each that fails.
impl<'de> Deserialize<'de> for Cell<'_> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(match Json::deserialize(deserializer)? {
            Json::Null => Self::Null,
            Json::String(text) => Self::Text(text.into()),
            json if let Some(number) = json.as_i64() => Self::Integer(number),
            json if let Some(number) = json.as_f64() => Self::Real(number),
            json => Self::Special(Special::deserialize(json).map_err(de::Error::custom)?),
        })
    }
}

impl Cell<'_> {
    pub(crate) fn into_owned(self) -> Cell<'static> {
        match self {
            Self::Text(text) => Cell::Text(text.into_owned().into()),
            Self::Integer(number) => Cell::Integer(number),
            Self::Real(number) => Cell::Real(number),
            Self::Null => Cell::Null,
            Self::Special(special) => Cell::Special(special),
        }
    }
}

/// A count of rows, and their size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Size {
    pub(crate) rows: u64,
    pub(crate) bytes: u64,
}

impl AddAssign for Size {
    fn add_assign(&mut self, other: Self) {
        self.rows += other.rows;
        self.bytes += other.bytes;
    }
}

impl Sum for Size {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::default(), |sum, size| Self { rows: sum.rows + size.rows, bytes: sum.bytes + size.bytes })
    }
}
