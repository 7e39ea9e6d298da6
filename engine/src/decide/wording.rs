//! From a unit's outcome to each member's verdict, in a code and in words.

use bytesize::ByteSize;

use super::decision::{Dates, Decision, Ruling};
use super::standing::Obstacle;
use super::unit::Unit;
use super::{Cause, Verdict};
use crate::policy::{Clock, Fate, Protection, Step, Trigger};
use crate::session::{Fact, FactName, Subject};
use crate::syntax::short_duration;

impl Decision<'_> {
    pub(super) fn verdict(&self, session: usize, dates: Dates) -> Verdict {
        let unit = self.decider(session);
        let outcome = self.outcome(unit);
        let (fate, cause, reason) = self.judge(session, unit, outcome);
        let excused = matches!(cause, Cause::Held | Cause::Kept | Cause::AlreadyArchived | Cause::NoArchive);
        let past_window =
            outcome.due.is_some_and(|step| self.window(step).is_some() && step.fate.action() > fate.action());
        let coming = || self.coming(session, fate, dates);
        let removal = coming().find(|due| due.action.removes()).map(|due| due.at);
        Verdict {
            fate,
            rule: unit.rule.map(|rule| self.rules[rule.index()].name.clone()),
            cause,
            reason,
            family: self.families.root_of(session),
            held_by: self.standing(session).hold().map(|(hold, _)| self.holds[hold].name.clone()),
            overdue: past_window && !excused && !fate.action().removes(),
            next: coming().next(),
            then: coming().nth(1),
            removal: if fate.action().removes() { Some(self.now) } else { removal },
        }
    }

    fn judge(&self, session: usize, unit: &Unit, outcome: Ruling<'_>) -> (Fate, Cause, String) {
        let stays = |(cause, reason)| (Fate::Keep, cause, reason);
        let Some(due) = outcome.due else { return stays(self.not_due(session, unit)) };
        let unarchivable = self.unarchivable(session, unit);
        let step = match (outcome.taken, outcome.obstacle, unarchivable) {
            (_, _, Some(why)) if due.fate == Fate::Archive => return stays(why),
            (Some(step), _, why) if step.fate != Fate::Archive || why.is_none() => step,
            (_, Some(obstacle), _) => return stays(self.obstacle(obstacle, session, unit)),
            (_, None, _) => due,
        };
        let (cause, reason) = self.why_due(unit, step);
        match (self.spared.soften(self.families.family_of(session), step.fate), outcome.obstacle) {
            (Some((softer, by)), _) => {
                (softer, cause, format!("{reason}; in the trash for as long as {}", self.id(by)))
            }
            (_, Some(bar)) => {
                (step.fate, cause, format!("{reason}; not removed: {}", self.obstacle(bar, session, unit).1))
            }
            (None, None) => (step.fate, cause, reason),
        }
    }

    fn id(&self, session: usize) -> &str {
        &self.inventory.sessions[session].id
    }

    fn unarchivable(&self, session: usize, unit: &Unit) -> Option<(Cause, String)> {
        match (self.inventory.can_archive, self.inventory.sessions[session].archived) {
            (true, Fact::Known(false)) => None,
            (true, Fact::Known(true)) => Some((Cause::AlreadyArchived, "already archived".to_owned())),
            (true, Fact::Unknown) => Some(self.obstacle(Obstacle::Unread(FactName::Archived, session), session, unit)),
            _ => Some((Cause::NoArchive, "due for the archive, and this store has none".to_owned())),
        }
    }

    /// Such as `idle 41d`.
    fn age(&self, unit: &Unit, clock: Clock) -> String {
        let start = unit.newest.by(clock, self.inventory).unwrap_or(self.now);
        let since = |time| short_duration(self.now.duration_since(time));
        match (self.restored(unit), clock) {
            (Some(restored), _) if restored >= start => format!("restored {} ago", since(restored)),
            (_, Clock::Created) => format!("created {} ago", since(start)),
            (_, Clock::Updated) => format!("idle {}", since(start)),
        }
    }

    fn why_due(&self, unit: &Unit, step: &Step) -> (Cause, String) {
        let age = self.age(unit, step.by);
        match (step.trigger, self.window(step).filter(|window| !window.is_zero())) {
            (Trigger::Over { bytes, .. }, _) => {
                (Cause::OverBudget, format!("{age}, among the oldest over {}", ByteSize(bytes)))
            }
            (_, Some(window)) => (Cause::Expired, format!("{age}, over {}", short_duration(window))),
            (_, None) => (Cause::Expired, age),
        }
    }

    fn not_due(&self, session: usize, unit: &Unit) -> (Cause, String) {
        let Some(rule) = self.rule(unit) else {
            return match &unit.doubt {
                Some(doubt) => (Cause::Unknown, self.about(unit.head, session, doubt.to_string())),
                None => (Cause::NoRule, "no rule matches".to_owned()),
            };
        };
        let clocks = || rule.steps.iter().map(|step| step.by);
        let obstacle = unit.exemption().filter(|_| rule.forever || rule.steps.is_empty());
        if let Some(obstacle) =
            obstacle.or_else(|| clocks().find_map(|clock| unit.newest.by(clock, self.inventory).err()))
        {
            return self.obstacle(obstacle, session, unit);
        }
        let soonest =
            rule.steps.iter().filter_map(|step| Some((self.window(step)?, step))).min_by_key(|(window, _)| *window);
        let reason = match (soonest, rule.steps.first()) {
            (Some((window, step)), _) => format!("{}, within {}", self.age(unit, step.by), short_duration(window)),
            (_, Some(Step { trigger: Trigger::Native, .. })) => "the agent's own settings give no window".to_owned(),
            (_, Some(step)) => format!("{}, not taken by `{step}`", self.age(unit, step.by)),
            (_, None) => "its rule has no action".to_owned(),
        };
        (Cause::NotDue, reason)
    }

    /// Words `obstacle` for `session`, which is in `unit`.
    pub(super) fn obstacle(&self, obstacle: Obstacle, session: usize, unit: &Unit) -> (Cause, String) {
        let sessions = &self.inventory.sessions;
        let (cause, member, reason) = match obstacle {
            Obstacle::Held { hold, member } => {
                let subject = Subject::new(self.inventory, &sessions[member], self.now);
                let doubt = self.holds[hold].holds(subject).err().map(|doubt| format!(", since {doubt}"));
                (Cause::Held, member, format!("held by {}{}", self.holds[hold].name, doubt.unwrap_or_default()))
            }
            Obstacle::Kept(keep) => {
                let keep = self.rule(unit).zip(keep).map(|(rule, keep)| rule.keeps[keep].to_string());
                (Cause::Kept, session, keep.unwrap_or_else(|| "keep forever".to_owned()))
            }
            Obstacle::Protected(protection, member) => {
                let (cause, reason) = match protection {
                    Protection::Active => (Cause::Active, sessions[member].active.as_deref().unwrap_or_default()),
                    Protection::Recent => (Cause::Recent, "touched within the hour"),
                    Protection::Pinned => (Cause::Pinned, "pinned"),
                    Protection::Shared => (Cause::Shared, "shared"),
                    Protection::Open => (Cause::Open, "still open"),
                    Protection::MemorySource => (Cause::MemorySource, "the only source of a memory"),
                };
                (cause, member, if cause == Cause::Active { format!("active: {reason}") } else { reason.to_owned() })
            }
            Obstacle::Unread(FactName::Project, member) if let Some(project) = sessions[member].project.known() => {
                let why =
                    format!("`{project}` is empty, or missing from an empty folder, so its settings may be unmounted");
                (Cause::Unknown, member, why)
            }
            Obstacle::Unread(fact, member) => (Cause::Unknown, member, format!("`{}` is unknown", fact.name())),
            Obstacle::Blocked(member) => {
                (Cause::Blocked, member, sessions[member].blocked.as_deref().unwrap_or_default().to_owned())
            }
            Obstacle::NeededBy(dependent) => (Cause::Needed, session, format!("needed by {}", self.id(dependent))),
        };
        (cause, self.about(member, session, reason))
    }

    /// Names `member` in a reason that is given for another session of its family.
    pub(super) fn about(&self, member: usize, session: usize, reason: String) -> String {
        if member == session { reason } else { format!("{reason} ({} in its family)", self.id(member)) }
    }
}
