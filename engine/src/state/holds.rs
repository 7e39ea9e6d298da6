//! Holds that a store has on record. They bind every command, whatever policy it comes with.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{State, damaged};
use crate::error::Result;
use crate::host::{Host, platform};
use crate::policy::{Hold, Places};
use crate::session::{FactName, Text};

const FILE: &str = "holds.json";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Recorded {
    holds: Vec<RecordedHold>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct RecordedHold {
    /// The `hold` block.
    text: String,
    /// Its end, which a later block of the same name can move.
    until: Option<Timestamp>,
    /// What `~` in it means.
    home: Option<String>,
}

/// The holds that bind a store under one policy.
#[derive(Default)]
pub(crate) struct Binding {
    /// The policy's own, then those on record that differ from them.
    pub(crate) holds: Vec<Hold>,
    /// Live holds on record that the policy does not have.
    pub(crate) dropped: Vec<Text>,
    /// Live holds on record whose conditions the policy has changed. Both versions bind.
    pub(crate) changed: Vec<Text>,
    to_record: Recorded,
}

impl RecordedHold {
    fn compile(&self) -> Result<Hold> {
        let mut hold = Hold::parse(&self.text).map_err(|error| damaged("a hold in `.retain/holds.json`", error))?;
        hold.until = self.until;
        Ok(hold.placed(Places { home: self.home.as_deref(), real: platform::real_path }))
    }
}

impl State {
    /// Joins a policy's holds with those on record.
    pub(crate) fn binding(&self, written: &[Hold], host: &Host) -> Result<Binding> {
        let home = host.home().ok().map(|home| home.to_string_lossy().into_owned());
        let mut binding = Binding::default();
        let mut entries: Vec<_> = written
            .iter()
            .map(|hold| RecordedHold { text: hold.text.clone(), until: hold.until, home: home.clone() })
            .collect();
        binding.holds = written.to_vec();
        for mut entry in self.load::<Recorded>(FILE)?.holds {
            if entry.home == home && written.iter().any(|hold| hold.text == entry.text) {
                continue;
            }
            let mut hold = entry.compile()?;
            let namesake = written.iter().find(|written| written.name == hold.name);
            hold.until = namesake.map_or(hold.until, |namesake| namesake.until);
            let is_same = |(known, recorded): (&Hold, &RecordedHold)| {
                let means_the_same = recorded.home == entry.home || !entry.text.contains('~');
                known.name == hold.name && known.same_conditions(&hold) && means_the_same
            };
            if !hold.is_live(host.now) || binding.holds.iter().zip(&entries).any(is_same) {
                continue;
            }
            match namesake {
                Some(_) => binding.changed.push(hold.name.clone()),
                None => binding.dropped.push(hold.name.clone()),
            }
            entry.until = hold.until;
            entries.push(entry);
            binding.holds.push(hold);
        }
        let held_as = self.channel_memory()?.held_as;
        for hold in &mut binding.holds {
            hold.store_names.extend(held_as.get(&hold.name).into_iter().flatten().cloned());
        }
        let live = entries.into_iter().zip(&binding.holds).filter(|(_, hold)| hold.is_live(host.now));
        binding.to_record.holds = live.map(|(entry, _)| entry).collect();
        Ok(binding)
    }

    /// Puts every live hold of a binding on record for the store called `store`, and takes those that have ended off.
    pub(crate) fn record_holds(&self, binding: &Binding, store: &Text, host: &Host) -> Result<()> {
        let by_name =
            binding.holds.iter().filter(|hold| hold.is_live(host.now) && hold.facts().contains(FactName::Store));
        let names = |hold: &Hold| (hold.name.clone(), hold.store_names.iter().chain([store]).cloned().collect());
        self.update_channel(host, |memory| memory.held_as = by_name.map(names).collect())?;
        self.change(FILE, host, |recorded: &mut Recorded| recorded.clone_from(&binding.to_record))
    }
}
