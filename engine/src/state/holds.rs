//! Holds that a store has on record. They bind every command, whatever policy it comes with.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{State, damaged};
use crate::error::Result;
use crate::host::{Host, platform};
use crate::policy::{Hold, Places};
use crate::report::HoldEnd;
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
    pub(crate) dropped: Vec<Hold>,
    /// Live holds on record whose conditions the policy has changed. Both versions bind.
    pub(crate) changed: Vec<Text>,
    /// Live holds on record whose end the policy brings forward.
    pub(crate) shortened: Vec<HoldEnd>,
    /// Live holds that are not on record yet.
    pub(crate) new: Vec<Text>,
    to_record: Recorded,
}

impl RecordedHold {
    fn compile(&self) -> Result<Hold> {
        let mut hold = Hold::parse(&self.text).map_err(|error| damaged("a hold in `.retain/holds.json`", error))?;
        hold.until = self.until;
        Ok(hold.placed(Places { home: self.home.as_deref(), real: platform::real_path }))
    }
}

impl Binding {
    /// Compares the policy's holds, which are all that it has so far, with their namesakes on record.
    fn settle_ends<'a>(
        &mut self,
        recorded: impl Iterator<Item = &'a Hold> + Clone,
        may_shorten: impl Fn(&HoldEnd) -> bool,
        now: Timestamp,
    ) {
        for hold in &mut self.holds {
            match recorded.clone().find(|recorded| recorded.name == hold.name && recorded.is_live(now)) {
                Some(recorded) if hold.ends_before(recorded.until) => {
                    let end = HoldEnd { name: hold.name.clone(), was: recorded.until, until: hold.until };
                    if may_shorten(&end) {
                        self.shortened.push(end);
                    } else {
                        hold.until = recorded.until;
                    }
                }
                None if hold.is_live(now) => self.new.push(hold.name.clone()),
                _ => {}
            }
        }
    }
}

impl State {
    /// Joins a policy's holds with those on record. One on record ends sooner only if `may_shorten` agrees.
    pub(crate) fn binding(
        &self,
        written: &[Hold],
        may_shorten: impl Fn(&HoldEnd) -> bool,
        host: &Host,
    ) -> Result<Binding> {
        let home = host.home().ok().map(|home| home.to_string_lossy().into_owned());
        let compiled = |entry: RecordedHold| Ok((entry.compile()?, entry));
        let recorded: Vec<_> = self.load::<Recorded>(FILE)?.holds.into_iter().map(compiled).collect::<Result<_>>()?;

        let mut binding = Binding { holds: written.to_vec(), ..Binding::default() };
        binding.settle_ends(recorded.iter().map(|(hold, _)| hold), may_shorten, host.now);
        let entry_for = |hold: &Hold| RecordedHold { text: hold.text.clone(), until: hold.until, home: home.clone() };
        let mut entries: Vec<_> = binding.holds.iter().map(entry_for).collect();
        for (mut hold, entry) in recorded {
            let namesake = binding.holds[..written.len()].iter().find(|written| written.name == hold.name);
            hold.until = namesake.map_or(hold.until, |namesake| namesake.until);
            let is_same = |(known, recorded): (&Hold, &RecordedHold)| {
                let means_the_same = recorded.home == entry.home || !entry.text.contains('~');
                let says_the_same = recorded.text == entry.text || known.same_conditions(&hold);
                known.name == hold.name && says_the_same && means_the_same
            };
            if !hold.is_live(host.now) || binding.holds.iter().zip(&entries).any(is_same) {
                continue;
            }
            match namesake {
                Some(_) => binding.changed.push(hold.name.clone()),
                None => binding.dropped.push(hold.clone()),
            }
            entries.push(RecordedHold { until: hold.until, ..entry });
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
