//! A plan saved to a file, to be reviewed and applied later.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Job;
use crate::error::{Error, Result};
use crate::report::Report;
use crate::session::Text;
use crate::state::parse_versioned;

/// A report, with the policy that it came from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SavedPlan {
    /// The preview.
    #[serde(flatten)]
    pub report: Report,
    /// The policy's file. While it exists, its present text is what is planned again.
    pub policy: PathBuf,
    /// The policy's text, for when the file is gone.
    pub policy_text: Text,
}

impl SavedPlan {
    /// Reads a saved plan.
    pub fn parse(json: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Origin {
            policy: PathBuf,
            policy_text: Text,
        }
        // In two passes, since `flatten` would hold a second copy of a large report.
        let read = || -> std::io::Result<_> {
            let Origin { policy, policy_text } = parse_versioned(json)?;
            Ok(Self { report: serde_json::from_slice(json)?, policy, policy_text })
        };
        read().map_err(|error| Error::Usage(format!("this is no plan that `retain plan --out` saved: {error}")))
    }
}

impl Job {
    /// A report of this job's, ready to be saved.
    pub fn saved_plan(&self, report: Report) -> SavedPlan {
        SavedPlan { report, policy: self.origin.clone().unwrap_or_default(), policy_text: self.policy.text.clone() }
    }
}
