//! `free`: gets so many bytes back with the least harm.
//!
//! First goes what loses nothing. Then subagents, and then whole families, go to the trash, the longest idle first. Each
//! depth of cut is a policy, and real plans of a few of them show which is the shallowest that reaches the goal.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::compile_flags;
use crate::error::{Error, Result};
use crate::host::Host;
use crate::job::Job;
use crate::plan::RunScope;
use crate::policy::{Action, Backup, Compact, Policy, Trigger};
use crate::report::{Report, SessionReport};
use crate::session::FactSet;
use crate::syntax::quote;

/// Nothing younger is touched.
const DAY: SignedDuration = SignedDuration::from_hours(24);
/// How many depths are planned at most, after the deepest.
const MOST_TRIES: usize = 8;

/// The flags of `free`.
#[derive(Clone, Copy, Debug)]
pub struct FreeRequest<'a> {
    /// The net gain that is wanted, over all the stores.
    pub bytes: u64,
    /// The kinds of store in which each project keeps its last session.
    pub keep_last_in: &'a [&'a str],
}

/// The least that reaches a goal, or else all that may be done. It is run as its [`Free::job`].
pub struct Free {
    /// The stores, under the policy that was chosen.
    pub job: Job,
    /// That policy in whole days, to apply from now on.
    pub policy_text: String,
}

/// For how long a subagent, and a whole family, must have been idle to be trashed; `None` if none is.
#[derive(Clone, Copy, Default)]
struct Cut {
    subagents: Option<SignedDuration>,
    families: Option<SignedDuration>,
}

/// Tries cuts on the stores of a job.
struct Search<'a> {
    job: Job,
    request: FreeRequest<'a>,
    host: &'a Host,
}

impl Free {
    /// Plans as often as it takes to choose. Nothing is changed.
    pub fn new(mut stores: Job, request: FreeRequest, host: &Host) -> Result<Self> {
        let servers = stores.found.stores.extract_if(.., |located| located.store.server.is_some()).count();
        if stores.found.stores.is_empty() && servers > 0 {
            let why =
                "PostgreSQL reuses freed space and gives none back to a disk; use `retain apply` or `retain prune`";
            return Err(Error::Usage(why.to_owned()));
        }
        if stores.found.stores.is_empty() {
            return Err(stores.no_store("no store was found; `retain status` says where retain looks"));
        }
        for located in &mut stores.found.stores {
            let (spec, trim) = (&mut located.spec, located.store.layout.trims_without_loss().then_some(DAY));
            (spec.trim, spec.sweep, spec.compact) = (trim, Some(DAY), Compact::Always);
        }
        let policy = stores.policy().clone();
        let mut search = Search { job: stores.with_rules(policy, RunScope::Free, host), request, host };
        let cut = search.shallowest()?;
        let policy_text = search.text(cut) + super::holds_text(&search.job).as_str();
        search.job.policy = search.policy(cut)?;
        Ok(Self { job: search.job, policy_text })
    }
}

impl Search<'_> {
    fn shallowest(&mut self) -> Result<Cut> {
        let lossless = self.plan(Cut::default())?.totals.bytes_returned;
        if lossless >= self.request.bytes {
            return Ok(Cut::default());
        }
        // The size of a bundle is an estimate, so a little more is aimed at.
        let goal = self.request.bytes.saturating_add((self.request.bytes - lossless) / 25);
        let of_subagents = |age| Cut { subagents: Some(age), families: None };
        let of_families = |age| Cut { subagents: Some(DAY), families: Some(age) };

        let subagents = self.plan(of_subagents(DAY))?;
        let (without, gain) = (lossless, subagents.totals.bytes_returned);
        if gain >= goal {
            let ages = trashed(&subagents).filter_map(|(_, session)| Some((session.updated?, session.bytes?)));
            return self.between(ages.collect(), (without, gain), goal, of_subagents);
        }
        let all = self.plan(of_families(DAY))?;
        match all.totals.bytes_returned {
            most if most >= goal => self.between(family_ages(&all), (gain, most), goal, of_families),
            most if most > gain.max(lossless) => Ok(of_families(DAY)),
            // No session is moved for nothing.
            _ if gain > lossless => Ok(of_subagents(DAY)),
            _ => Ok(Cut::default()),
        }
    }

    /// The cut that takes the fewest of `candidates`, each a last use and a size, and gains `goal`.
    /// `gains` are those of taking none and of taking all.
    fn between(
        &mut self,
        mut candidates: Vec<(Timestamp, u64)>,
        gains: (u64, u64),
        goal: u64,
        cut: impl Fn(SignedDuration) -> Cut,
    ) -> Result<Cut> {
        candidates.sort_unstable();
        let mut sums = vec![0];
        for (_, bytes) in &candidates {
            sums.push(sums[sums.len() - 1] + bytes);
        }
        let now = self.host.now;
        let taking = |count: usize| match candidates[..count].last() {
            Some((used, _)) => cut((now.duration_since(*used) - SignedDuration::from_nanos(1)).max(DAY)),
            None => cut(DAY),
        };
        let (mut short, mut enough) = ((0, gains.0), (candidates.len(), gains.1));
        for _ in 0..MOST_TRIES {
            if enough.0 - short.0 <= 1 || enough.1 - goal <= goal / 50 {
                break;
            }
            let share = (goal - short.1) as f64 / (enough.1 - short.1) as f64;
            let bytes = sums[short.0] + (share * (sums[enough.0] - sums[short.0]) as f64) as u64;
            let count = sums.partition_point(|sum| *sum < bytes).clamp(short.0 + 1, enough.0 - 1);
            let gain = self.plan(taking(count))?.totals.bytes_returned;
            *(if gain >= goal { &mut enough } else { &mut short }) = (count, gain);
        }
        Ok(taking(enough.0))
    }

    fn plan(&mut self, cut: Cut) -> Result<Report> {
        self.job.policy = self.policy(cut)?;
        Ok(self.job.plan(FactSet::default(), self.host))
    }

    /// The policy of a cut, with its windows exact.
    fn policy(&self, cut: Cut) -> Result<Policy> {
        let mut policy = compile_flags(&self.job, &self.text(cut))?;
        for rule in &mut policy.rules {
            let window = if rule.condition.is_for_subagents() { cut.subagents } else { cut.families };
            for (step, window) in rule.steps.iter_mut().zip(window) {
                step.trigger = Trigger::After { window };
            }
        }
        Ok(policy.without_limit())
    }

    fn text(&self, cut: Cut) -> String {
        let mut text = String::new();
        let mut specs = BTreeMap::new();
        for located in &self.job.found.stores {
            specs.entry(&located.spec.name).or_insert((&located.spec, &located.store.layout));
        }
        for (spec, layout) in specs.values() {
            text += &format!("store {}", quote(&spec.name));
            let kind = (spec.kind != spec.name).then_some(&*spec.kind);
            let trim = layout.trims_without_loss().then_some("1d");
            let sweep = (!layout.debris.is_empty()).then_some("1d");
            let compact = (!layout.databases.is_empty()).then_some("always");
            let places = [("kind", kind), ("path", spec.path.as_deref()), ("trash", spec.trash.as_deref())];
            for (name, value) in places.into_iter().chain([("trim", trim), ("sweep", sweep), ("compact", compact)]) {
                text.extend(value.map(|value| format!(" {name}={}", quote(value))));
            }
            match (&spec.backup_folder, spec.backup) {
                (Some(folder), _) => text += &format!(" backup={}", quote(folder)),
                (None, Backup::Held) => {}
                (None, backup) => text += &format!(" backup=#{}", backup == Backup::All),
            }
            text += &format!("{}\n", spec.tables.block());
        }
        for layout in &self.job.policy().layouts {
            text += &format!("\n{}\n", layout.text);
        }
        let mut rule = |name: &str, lines: &str, window: SignedDuration| {
            let trash = format!("trash after=\"{}d\" grace=\"forever\"", window.as_hours() / 24);
            text += &format!("\nrule {} {{\n{lines}    {trash}\n}}\n", quote(name));
        };
        if let Some(window) = cut.subagents {
            rule("free-subagents", "    match { subagent #true }\n", window);
        }
        if let Some(window) = cut.families {
            for kind in self.request.keep_last_in.iter().filter(|kind| specs.values().any(|it| *it.0.kind == ***kind)) {
                let lines = format!("    match {{ kind {} }}\n    keep last=1 per=\"project\"\n", quote(kind));
                rule(&format!("free-{kind}"), &lines, window);
            }
            rule("free", "", window);
        } else {
            text += "\nrule \"free\" {\n    keep \"forever\"\n}\n";
        }
        text
    }
}

/// The sessions that a plan trashes, each with the place of its store.
fn trashed(plan: &Report) -> impl Iterator<Item = (usize, &SessionReport)> {
    let stores = plan.stores.iter().enumerate();
    let sessions = stores.flat_map(|(place, store)| store.sessions.iter().map(move |session| (place, session)));
    sessions.filter(|(_, session)| session.action == Action::Trash)
}

/// The last use and the size of each family that a plan trashes.
fn family_ages(plan: &Report) -> Vec<(Timestamp, u64)> {
    let mut families = BTreeMap::new();
    for (place, session) in trashed(plan) {
        let root = session.family.as_ref().unwrap_or(&session.id);
        let (used, bytes) = families.entry((place, root)).or_insert((Timestamp::MIN, 0));
        *used = session.updated.unwrap_or(*used).max(*used);
        *bytes += session.bytes.unwrap_or(0);
    }
    families.into_values().collect()
}
