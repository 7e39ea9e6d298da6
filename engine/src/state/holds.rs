//! Joins a policy's holds with those that a store has on record, which bind every command.

use std::cell::RefCell;
use std::collections::BTreeSet;

use foldhash::HashMap;
use jiff::Timestamp;
use rayon::prelude::*;

use super::hold_records::{HoldRecord, View};
use super::{State, damaged};
use crate::agents::Agent;
use crate::error::Result;
use crate::fs::{RawPath, platform};
use crate::host::Host;
use crate::host::homes::Homes;
use crate::policy::{Hold, Places, aliases};
use crate::report::HoldEnd;
use crate::session::{FactName, FactSet, Text};

/// The holds that bind a store under one policy.
#[derive(Default)]
pub(crate) struct EffectiveHolds {
    /// The policy's own, then those on record that differ from them.
    pub(crate) holds: Vec<Hold>,
    /// Live holds on record that the policy does not have.
    pub(crate) dropped: Vec<Hold>,
    /// Live holds on record whose conditions the policy has changed. Both versions bind.
    pub(crate) changed: Vec<Text>,
    /// Holds that the policy has ended and another store still has on record, each with that store's name and kind.
    pub(crate) of_others: Vec<(Text, Text, Text)>,
    /// Live holds on record whose end the policy brings forward.
    pub(crate) shortened: Vec<HoldEnd>,
    /// Live holds that are not on record yet, or with other conditions or an earlier end.
    pub(crate) new: BTreeSet<Text>,
    /// The record of each of `holds`.
    records: Vec<HoldRecord>,
}

fn places(home: Option<&str>) -> Places<'_> {
    Places { home, real: &platform::real_path }
}

impl HoldRecord {
    fn compile(&self) -> Result<Hold> {
        let mut hold = Hold::parse(&self.text).map_err(|error| damaged("a hold in `.retain/holds.json`", error))?;
        hold.until = self.until;
        Ok(hold.placed(places(self.home.as_deref())))
    }

    /// Where the directories of its `hold` have led through symlinks, now included.
    fn followed_by(&self, hold: &Hold) -> BTreeSet<(String, String)> {
        let followed = RefCell::new(self.followed.clone());
        let real = |folder: &str| {
            let real = platform::real_path(folder)?;
            followed.borrow_mut().extend((real != folder).then(|| (folder.to_owned(), real.clone())));
            Ok(real)
        };
        if hold.facts().contains(FactName::Project) {
            hold.clone().placed(Places { home: self.home.as_deref(), real: &real });
        }
        followed.into_inner()
    }
}

/// Takes out of `records` those of `keep` on this store that have one of these names.
fn take_keeps<'a>(
    records: &mut Vec<HoldRecord>,
    names: impl IntoIterator<Item = &'a Text>,
) -> Result<HashMap<&'a Text, Vec<HoldRecord>>> {
    let mut taken: HashMap<_, _> = names.into_iter().map(|name| (name, Vec::new())).collect();
    for record in std::mem::take(records) {
        let namesakes = if record.keep && !record.is_siblings { taken.get_mut(&record.compile()?.name) } else { None };
        namesakes.unwrap_or(records).push(record);
    }
    Ok(taken)
}

impl EffectiveHolds {
    /// A policy's holds alone, with `~` standing for `home`.
    fn of_policy(written: &[Hold], home: Option<&str>) -> Self {
        let place =
            |hold: &Hold| if hold.text.contains('~') { hold.clone().placed(places(home)) } else { hold.clone() };
        let record = |hold: &Hold| HoldRecord {
            text: hold.text.clone(),
            until: hold.until,
            home: home.map(str::to_owned),
            followed: Default::default(),
            views: Default::default(),
            keep: false,
            is_neighbours: false,
            is_siblings: false,
        };
        Self {
            holds: written.iter().map(place).collect(),
            records: written.iter().map(record).collect(),
            ..Self::default()
        }
    }

    /// Compares the ends of the policy's holds, which are all that it has so far, with their namesakes on record.
    fn settle_ends(&mut self, recorded: &[(Hold, HoldRecord)], may_shorten: impl Fn(&HoldEnd) -> bool, now: Timestamp) {
        let mut latest = HashMap::<&str, &Hold>::default();
        for (hold, _) in recorded.iter().filter(|(hold, record)| hold.is_live(now) && !record.is_siblings) {
            let known = latest.entry(&hold.name).or_insert(hold);
            if known.ends_before(hold.until) {
                *known = hold;
            }
        }
        for hold in &mut self.holds {
            if let Some(recorded) = latest.get(&*hold.name).filter(|recorded| hold.ends_before(recorded.until)) {
                let end = HoldEnd { name: hold.name.clone(), was: recorded.until, until: hold.until };
                if may_shorten(&end) {
                    self.shortened.push(end);
                } else {
                    hold.until = recorded.until;
                }
            }
        }
    }

    /// Adds each live hold on record that says something else than those so far, and notes which of those are new.
    fn add_recorded(&mut self, recorded: Vec<(Hold, HoldRecord)>, now: Timestamp) {
        let in_policy = self.holds.len();
        self.new = self.holds.iter().filter(|hold| hold.is_live(now)).map(|hold| hold.name.clone()).collect();
        let mut by_name: HashMap<_, _> =
            self.holds.iter().zip(0..).map(|(hold, at)| (hold.name.clone(), vec![at])).collect();
        for (mut hold, record) in recorded {
            let namesakes = by_name.entry(hold.name.clone()).or_default();
            let written = namesakes.first().copied().filter(|first| *first < in_policy);
            let is_extended = written.is_some_and(|written| hold.ends_before(self.holds[written].until));
            hold.until =
                written.filter(|_| !record.is_siblings).map_or(hold.until, |written| self.holds[written].until);
            if !hold.is_live(now) {
                continue;
            }
            let is_same = |known: &usize| {
                let means_the_same = self.records[*known].home == record.home || !record.text.contains('~');
                let says_the_same =
                    self.records[*known].text == record.text || self.holds[*known].same_conditions(&hold);
                // Two databases can each have a kept session of one id.
                let is_placed_alike = !record.keep || self.records[*known].views == record.views;
                let (known, has_siblings) =
                    (&self.holds[*known], record.is_siblings || self.records[*known].is_siblings);
                // The end of a sibling's hold is the sibling's to move, either way.
                let ends_alike = if has_siblings { known.until == hold.until } else { !known.ends_before(hold.until) };
                means_the_same && says_the_same && is_placed_alike && ends_alike
            };
            if let Some(known) = namesakes.iter().copied().find(is_same) {
                if Some(known) == written && !is_extended && !record.is_siblings {
                    self.new.remove(&hold.name);
                }
                self.records[known].views.extend(record.views);
                self.records[known].followed.extend(record.followed);
                continue;
            }
            match written {
                Some(written) if record.is_siblings => {
                    let view = record.views.first().filter(|_| !self.holds[written].is_live(now));
                    self.of_others.extend(view.map(|it| (hold.name.clone(), it.store.clone(), it.kind.clone())));
                }
                Some(_) => self.changed.push(hold.name.clone()),
                None if record.keep => {}
                None => self.dropped.push(hold.clone()),
            }
            namesakes.push(self.holds.len());
            self.records.push(record);
            self.holds.push(hold);
        }
    }
}

/// What becomes of the records of holds that have ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ended {
    Stay,
    Go,
}

impl State {
    /// Joins a policy's holds with those on record. One on record ends sooner only if `may_shorten` agrees.
    pub(crate) fn effective_holds(
        &self,
        written: &[Hold],
        may_shorten: impl Fn(&HoldEnd) -> bool,
        host: &Host,
    ) -> Result<EffectiveHolds> {
        // Parsing is most of the work.
        let compiled = self.hold_records()?.into_par_iter().with_min_len(64).map(|it| Ok((it.compile()?, it)));
        let mut recorded = compiled.collect::<Result<Vec<_>>>()?;
        if written.is_empty() && recorded.is_empty() {
            return Ok(EffectiveHolds::default());
        }
        self.add_missing_views(&mut recorded)?;
        let homes = if self.server.is_some() { Homes::of_runner(host) } else { Homes::of(self.data.path(), host)? };
        let mut effective_holds = EffectiveHolds::of_policy(written, homes.owner.as_deref());
        effective_holds.settle_ends(&recorded, may_shorten, host.now);
        effective_holds.add_recorded(recorded, host.now);

        for (hold, record) in effective_holds.holds.iter_mut().zip(&mut effective_holds.records) {
            let tested = hold.facts();
            for view in record.views.iter().filter(|view| self.is_seen_in(view)) {
                hold.former_names.push((view.store.clone(), view.kind.clone()));
                hold.unanswerable = hold.unanswerable.take().or_else(|| self.lacks_of(view, tested));
            }
            if let Some(home) = homes.enclosing.as_deref().filter(|_| hold.text.contains('~')) {
                hold.other_meanings.push(hold.clone().placed(places(Some(home))).condition);
            }
            for (folder, target) in &record.followed {
                let real = |path: &str| if path == folder { Ok(target.clone()) } else { platform::real_path(path) };
                hold.other_meanings
                    .push(hold.clone().placed(Places { home: record.home.as_deref(), real: &real }).condition);
            }
            let is_live = hold.is_live(host.now);
            let enclosing = homes.enclosing.as_deref().filter(|_| hold.text.contains('~')).map(Some);
            for home in [record.home.as_deref()].into_iter().chain(enclosing).filter(|_| is_live) {
                aliases::add_to(hold, places(home), Some(&mut record.followed));
            }
        }
        Ok(effective_holds)
    }

    /// Something that a hold on the `tested` facts relied on in `view`, and that the present layout does not supply.
    fn lacks_of(&self, view: &View, tested: FactSet) -> Option<String> {
        let own = &self.identity;
        let fact = view.facts.iter().find(|name| FactName::parse(name).is_some_and(|fact| !own.facts.contains(fact)));
        let ids = view.ids.first().filter(|_| view.ids.is_disjoint(&own.ids));
        let file_ids =
            view.file_ids.first().filter(|_| !own.file_ids.is_empty() && view.file_ids.is_disjoint(&own.file_ids));
        let link = view.links.difference(&own.links).next();
        [("the fact", fact), ("the id column", ids), ("the ids in", file_ids), ("the link", link)]
            .into_iter()
            .find_map(|(what, name)| Some(format!("{what} `{}`", name?)))
            .or_else(|| (view.has_database && own.database.is_none()).then(|| "a database".to_owned()))
            .or_else(|| Some(format!("another line for `{}`", self.read_otherwise(view, tested)?.name())))
    }

    /// One of the `tested` facts that the present layout reads from somewhere else than that of `view` did.
    fn read_otherwise(&self, view: &View, tested: FactSet) -> Option<FactName> {
        let mut facts =
            view.facts.iter().filter_map(|name| FactName::parse(name)).filter(|fact| tested.contains(*fact));
        facts.find(|fact| {
            let built_in = || Some(Agent::named(&view.kind)?.layout().sources_of(*fact));
            let then = view.read_from.get(fact.name()).cloned().or_else(built_in);
            then.is_some_and(|then| then != self.identity.layout.sources_of(*fact))
        })
    }

    /// Gives the records of 0.1, which have no views, those that follow from `state.json`.
    fn add_missing_views(&self, recorded: &mut [(Hold, HoldRecord)]) -> Result<()> {
        let stored = self.store_state()?;
        // Under a layout that the store was never run with, the hold may have had any fact.
        let is_new_layout = self.identity.own_layout.is_some() && self.identity.own_layout != stored.layout;
        let facts = if is_new_layout { FactSet::ALL } else { self.identity.facts };
        for (hold, record) in recorded.iter_mut().filter(|(_, record)| record.views.is_empty()) {
            let name = stored.name.as_ref().unwrap_or(&self.identity.kind);
            let former = stored.held_as.get(&hold.name).into_iter().flat_map(|names| names.iter());
            record.views = former.chain([name]).map(|name| self.view(hold, name, facts)).collect();
        }
        Ok(())
    }

    /// How `hold` sees this store under the name `store`, where its layout supplies `facts`.
    fn view(&self, hold: &Hold, store: &Text, facts: FactSet) -> View {
        // A hold covers whole families, so it also needs to know which sessions are subagents.
        let needed = hold.facts().with(FactName::Subagent);
        let facts = FactName::STORED.iter().filter(|fact| needed.contains(**fact) && facts.contains(**fact));
        let own = facts.clone().filter(|fact| self.identity.own_layout.is_some() && hold.facts().contains(**fact));
        View {
            read_from: own.map(|fact| (fact.name().to_owned(), self.identity.layout.sources_of(*fact))).collect(),
            facts: facts.map(|fact| fact.name().to_owned()).collect(),
            ..self.view_as(store)
        }
    }

    /// This store under the name `store`.
    pub(super) fn view_as(&self, store: &Text) -> View {
        View {
            sources: self.identity.sources.iter().cloned().map(RawPath).collect(),
            store: store.clone(),
            kind: self.identity.kind.clone(),
            facts: Vec::new(),
            read_from: Default::default(),
            ids: self.identity.ids.clone(),
            file_ids: self.identity.file_ids.clone(),
            links: self.identity.links.clone(),
            has_database: self.identity.database.is_some() && !self.identity.file_ids.is_empty(),
        }
    }

    /// The holds on record that `keep` has placed.
    pub(crate) fn keeps(&self) -> Result<Vec<Hold>> {
        self.hold_records()?
            .iter()
            .filter(|record| record.keep && !record.is_siblings)
            .map(HoldRecord::compile)
            .collect()
    }

    /// Records holds for `keep`. Each replaces its namesake, whose end it never brings forward: only a removal asks.
    pub(crate) fn add_keeps(&self, holds: &[Hold], store: &Text, host: &Host) -> Result<()> {
        let mut records = self.hold_records()?;
        let replaced = take_keeps(&mut records, holds.iter().map(|hold| &hold.name))?;
        for (hold, mut record) in holds.iter().zip(EffectiveHolds::of_policy(holds, None).records) {
            for earlier in &replaced[&hold.name] {
                record.until = record.until.zip(earlier.until).map(|(new, old)| new.max(old));
                record.views.extend(earlier.views.iter().cloned());
            }
            record.views.insert(self.view(hold, store, self.identity.facts));
            records.push(HoldRecord { keep: true, ..record });
        }
        self.replace_hold_records(&records, host)
    }

    /// Takes the holds of `keep` with these names off the record.
    pub(crate) fn remove_keeps(&self, names: &[Text], host: &Host) -> Result<()> {
        let mut records = self.hold_records()?;
        take_keeps(&mut records, names)?;
        self.replace_hold_records(&records, host)
    }

    /// Records what commands without the policy must know of it: its live holds, and the name that it gives this store.
    pub(crate) fn record_policy(
        &self,
        effective_holds: &EffectiveHolds,
        store: &Text,
        ended: Ended,
        host: &Host,
    ) -> Result<()> {
        let live =
            effective_holds.holds.iter().zip(&effective_holds.records).filter(|(hold, _)| hold.is_live(host.now));
        let record = |(hold, record): (&Hold, &HoldRecord)| {
            let own = (!record.is_siblings).then(|| self.view(hold, store, self.identity.facts));
            let views = record.views.iter().cloned().chain(own).collect();
            HoldRecord { until: hold.until, views, followed: record.followed_by(hold), ..record.clone() }
        };
        let mut records: Vec<_> = live.map(record).collect();
        if ended == Ended::Stay {
            let mut others = self.hold_records()?;
            others.retain(|old| {
                old.until.is_some_and(|until| until <= host.now) && records.iter().all(|it| it.text != old.text)
            });
            records.extend(others);
        }
        self.replace_hold_records(&records, host)?;
        self.update_store_state(host, |stored| stored.name = (*store != self.identity.kind).then(|| store.clone()))
    }
}
