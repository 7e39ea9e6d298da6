//! Tries the lines of a layout that read files on a real store, for `lint`.

use super::{Question, RecordReader};
use crate::error::Result;
use crate::host::Host;
use crate::layout::{FileRole, Gives};
use crate::session::{FactName, FactSet};
use crate::store::Store;
use crate::store::adapter::Signals;
use crate::store::files::listing::{ItemIdx, Listing};
use crate::warning::and_more;

/// So many transcripts, spread over the store, are read.
const SAMPLE: usize = 200;

impl Store {
    /// What its layout asks of its files in vain.
    pub(crate) fn file_faults(&self, host: &Host) -> Result<Vec<String>> {
        let mut faults: Vec<_> =
            self.add_marks(&mut Signals::default(), host).err().iter().map(ToString::to_string).collect();
        if self.layout.facts_blocks.is_empty() {
            return Ok(faults);
        }
        let data = self.open_data()?;
        let listing = Listing::take(&self.layout, &data, &self.roots);
        let is_transcript = |at: &ItemIdx| {
            listing.items[*at].line.role == FileRole::Transcript && listing.items[*at].ids().next().is_some()
        };
        let transcripts: Vec<_> = listing.items.indices().filter(is_transcript).collect();
        let sample: Vec<_> = transcripts.iter().copied().step_by(transcripts.len() / SAMPLE + 1).collect();
        let reader = RecordReader::default();
        let readings = listing.each(&data, &sample, |folder, item| {
            reader.open_and_read(self, (folder, item), Question::Facts(FactSet::ALL))
        });

        let mut errors: Vec<_> = listing.nameless.iter().map(|unread| unread.why.clone()).collect();
        let (mut found, mut read) = (FactSet::default(), 0);
        for reading in readings {
            match reading {
                Ok(reading) => (found, read) = (reading.found().fold(found, FactSet::with), read + 1),
                Err(error) => errors.push(error.to_string()),
            }
        }
        faults.extend(errors.first().map(|first| format!("{first}{}", and_more(errors.len()))));
        let is_asked = |fact: &&FactName| self.layout.value_lines().any(|line| line.gives == Gives::Fact(**fact));
        // A store may rightly have no value of any other fact.
        let usual = [FactName::Title, FactName::Project, FactName::Created, FactName::Updated];
        let lacking = usual.iter().filter(is_asked).filter(|fact| !found.contains(**fact));
        faults.extend(lacking.filter(|_| read > 0).map(|fact| {
            format!(
                "in `{}`, the paths of `fact \"{}\"` lead to no value in any session that was tried",
                self.data.display(),
                fact.name()
            )
        }));
        Ok(faults)
    }
}
