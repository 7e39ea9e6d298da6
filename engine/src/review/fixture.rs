//! A fixture: the facts of some stores' sessions at one moment, as JSON that people commit.

use std::io::{self, Write};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::report::REPORT_FORMAT;
use crate::session::Inventory;
use crate::state::parse_versioned;

/// What `~` stands for where no real home is named.
pub(super) const HOME: &str = "/home/user";

/// The facts of some stores' sessions at one moment. It holds no message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Fixture {
    /// The format number.
    pub format: u32,
    /// The moment of the capture.
    pub now: Timestamp,
    /// What `~` in a policy stands for.
    pub home: String,
    /// The facts whose values were replaced, so that a condition on them matches differently.
    #[serde(default)]
    pub pseudonymised: Vec<String>,
    /// One entry for each store that was found.
    pub stores: Vec<Inventory>,
}

impl Fixture {
    /// These stores, with every fact as it is.
    pub fn new(stores: Vec<Inventory>, home: Option<&str>, now: Timestamp) -> Self {
        Self { format: REPORT_FORMAT, now, home: home.unwrap_or(HOME).to_owned(), pseudonymised: Vec::new(), stores }
    }

    /// Reads a fixture, which may have been edited.
    pub fn parse(json: &[u8]) -> Result<Self> {
        let invalid = |why| Error::Usage(format!("this is no fixture like those of `retain capture`: {why}"));
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        let mut fixture: Self = parse_versioned(json).map_err(|error| invalid(error.to_string()))?;
        for Inventory { store, sessions, .. } in &mut fixture.stores {
            sessions.sort_by(|a, b| a.id.cmp(&b.id));
            if let Some([twin, _]) = sessions.array_windows().find(|[a, b]| a.id == b.id) {
                return Err(invalid(format!("`{store}` has two sessions with the id `{}`", twin.id)));
            }
        }
        Ok(fixture)
    }

    /// Writes it as JSON with one session on each line, so that a change to it reads well.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        self.serialize(&mut serde_json::Serializer::with_formatter(&mut *out, LinePerSession::default()))?;
        writeln!(out)
    }
}

/// Breaks the line before each object that is in a list: a store or a session.
#[derive(Default)]
struct LinePerSession {
    is_in_list: bool,
}

impl serde_json::ser::Formatter for LinePerSession {
    fn begin_array_value<W: ?Sized + Write>(&mut self, out: &mut W, is_first: bool) -> io::Result<()> {
        self.is_in_list = true;
        out.write_all(if is_first { b"" } else { b"," })
    }

    fn begin_object<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        out.write_all(if self.is_in_list { b"\n{" } else { b"{" })
    }
}
