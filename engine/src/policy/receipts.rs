//! `receipts "FOLDER"` and `receipts "s3://BUCKET/PREFIX"`

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::Serialize;

use crate::syntax::{Code, Line};

/// Where copies of receipts are kept.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Destination {
    /// A folder. As written, it may be relative or begin with `~/`.
    Folder(PathBuf),
    /// A bucket of any server that speaks S3.
    Bucket {
        /// Its name.
        name: String,
        /// What every key begins with: nothing, or a text that ends in `/`.
        prefix: String,
    },
}

impl Destination {
    pub(super) fn read(line: &mut Line<'_>) -> Option<Self> {
        let place = line.argument("a folder or a bucket", r#"receipts "s3://audit/retain""#)?;
        place.text()?;
        place.parse(Code::InvalidValue, str::parse)
    }
}

impl FromStr for Destination {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Some((scheme, rest)) = text.split_once("://") else { return Ok(Self::Folder(text.into())) };
        let (name, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        let is_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        if scheme != "s3" || !is_name {
            return Err("this is neither a folder nor a bucket: write `s3://BUCKET/PREFIX`, and put the address of \
                        your own server in `AWS_ENDPOINT_URL`"
                .to_owned());
        }
        let prefix = prefix.split('/').filter(|part| !part.is_empty()).flat_map(|part| [part, "/"]).collect();
        Ok(Self::Bucket { name: name.to_owned(), prefix })
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(path) => path.display().fmt(f),
            Self::Bucket { name, prefix } => write!(f, "s3://{name}/{prefix}"),
        }
    }
}
