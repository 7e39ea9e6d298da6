//! Checks of what a policy means, once its lines have been read. An error is reported only where it is certain.

use jiff::{SignedDuration, Timestamp};

use super::condition::{Clause, Condition, Test};
use super::{Action, Fate, Hold, Kind, Rule, Step, StoreSpec, Trigger};
use crate::layout::Layout;
use crate::session::{FactName, FactSet};
use crate::syntax::{Code, Finding, Line, Reader, Span, quote, short_duration};

/// Less than this between last use and loss does not outlast a weekend.
const SHORT_WINDOW: SignedDuration = SignedDuration::from_hours(3 * 24);

/// A store of the policy, with what its kind can do.
pub(super) struct Mentioned<'a> {
    store: &'a StoreSpec,
    abilities: Kind,
}

pub(super) fn targets<'a>(stores: &'a [StoreSpec], kinds: &[Kind], layouts: &[Layout]) -> Vec<Mentioned<'a>> {
    stores.iter().filter_map(|store| Some(Mentioned { store, abilities: store.abilities(kinds, layouts)? })).collect()
}

pub(super) fn trim(line: &Line<'_>, store: &StoreSpec, kinds: &[Kind], layouts: &[Layout]) {
    if store.trim.is_some() && store.abilities(kinds, layouts).is_some_and(|kind| !kind.trims) {
        line.report(Code::Unsupported, format!("a `{}` store has nothing to trim", store.kind), "remove `trim=`");
    }
}

pub(super) fn expired_holds(reader: &Reader<'_>, holds: &[Hold], now: Timestamp) {
    for hold in holds.iter().filter(|hold| !hold.is_live(now)) {
        let finding = Finding::new(Code::ExpiredHold, hold.span, format!("hold `{}` has ended", hold.name));
        reader.report(finding.help("move its `until` forward, or remove it once `apply` has recorded its end"));
    }
}

/// Checks rules and holds. With no `targets`, nothing is assumed about the stores.
pub(super) fn check(reader: &Reader<'_>, rules: &[Rule], holds: &[Hold], targets: &[Mentioned<'_>]) {
    let lint = Lint { reader, targets };
    for hold in holds {
        lint.condition(&hold.condition);
    }
    let mut earlier = Earlier::default();
    for rule in rules {
        lint.condition(&rule.condition);
        for (index, step) in rule.steps.iter().enumerate() {
            lint.step(rule, index, step);
        }
        if rule.mandatory && (rule.steps.is_empty() || rule.forever) {
            let help =
                "a mandatory rule adds actions, and its `keep` stops no other rule; to keep sessions, use a `hold`";
            lint.report(Code::NoAction, rule.span, format!("mandatory rule `{}` does nothing", rule.name), help);
        } else if rule.steps.is_empty() && rule.keeps.is_empty() && !rule.forever {
            let help = r#"add an action such as `trash after="90d"`, or say `keep "forever"`"#;
            lint.report(Code::NoAction, rule.span, format!("rule `{}` does nothing", rule.name), help);
        }
        if !rule.mandatory {
            lint.precedence(rule, &earlier);
            earlier.push(rule);
        }
    }
}

/// The rules so far that can govern a session.
#[derive(Default)]
struct Earlier<'a> {
    all: Vec<&'a Rule>,
    /// Those that can match more in one store than they do everywhere.
    by_store: Vec<&'a Rule>,
}

impl<'a> Earlier<'a> {
    fn push(&mut self, rule: &'a Rule) {
        let facts = rule.condition.facts();
        self.all.push(rule);
        self.by_store.extend((facts.contains(FactName::Store) || facts.contains(FactName::Kind)).then_some(rule));
    }
}

struct Lint<'a> {
    reader: &'a Reader<'a>,
    targets: &'a [Mentioned<'a>],
}

impl Lint<'_> {
    fn report(&self, code: Code, span: Span, message: String, help: &str) {
        self.reader.report(Finding::new(code, span, message).help(help));
    }

    /// The stores in which `condition` can match.
    fn reach(&self, condition: &Condition) -> Vec<&Mentioned<'_>> {
        self.targets.iter().filter(|target| target.settles_all(condition) != Some(false)).collect()
    }

    fn condition(&self, condition: &Condition) {
        let reach = self.reach(condition);
        for (index, clause) in condition.clauses.iter().enumerate() {
            if let Some(finding) = self.impossible(condition, index) {
                return self.reader.report(finding);
            }
            for fact in FactName::STORED.iter().filter(|fact| clause.test.facts().contains(**fact)) {
                if let Some(stores) = lacking(&reach, |kind| kind.facts.contains(*fact)) {
                    let message = format!("sessions in {stores} have no `{}`", fact.name());
                    let help =
                        "a comparison with it is false there; name the stores that you mean with `store` in `match`";
                    self.report(Code::MissingFact, clause.span, message, help);
                }
            }
        }
    }

    /// Checks that the `earlier` rules leave something for `rule`.
    fn precedence(&self, rule: &Rule, earlier: &Earlier) {
        let help = |first: &Rule| {
            format!("the first rule that matches governs a session, so move this one above `{}`", first.name)
        };
        if let Some(first) = earlier.all.iter().find(|earlier| implies(&rule.condition, &earlier.condition)) {
            let message = format!("rule `{}` is never reached: `{}` matches all that it does", rule.name, first.name);
            return self.report(Code::UnreachableRule, rule.span, message, &help(first));
        }
        let taker_in = |target: &Mentioned<'_>| {
            let is_met =
                |wide: &Clause| target.settles(&wide.test) == Some(true) || follows(&wide.test, &rule.condition);
            earlier.by_store.iter().find(|earlier| earlier.condition.clauses.iter().all(is_met))
        };
        let takers: Option<Vec<_>> = self.reach(&rule.condition).into_iter().map(taker_in).collect();
        if let Some([first, ..]) = takers.as_deref() {
            let message = format!("rule `{}` is not reached in any store of this policy", rule.name);
            self.report(Code::ShadowedRule, rule.span, message, &help(first));
        }
    }

    /// Why the clause at `index` cannot hold along with the others.
    fn impossible(&self, condition: &Condition, index: usize) -> Option<Finding> {
        let Clause { test, span } = &condition.clauses[index];
        let finding = |why: &str| Finding::new(Code::ImpossibleCondition, *span, format!("this can never hold: {why}"));
        let up_to_here = |target: &Mentioned<'_>| {
            condition.clauses[..=index].iter().all(|clause| target.settles(&clause.test) != Some(false))
        };
        match test {
            Test::When(predicate) if predicate.constant() == Some(false) => {
                Some(finding("it is false for every session").help("correct the comparison, or remove the block"))
            }
            Test::Unless(negated) if implies(condition, negated) => {
                Some(finding("it leaves out all that the other lines match").help("narrow the `unless`"))
            }
            _ if condition.clauses[..index].iter().any(|earlier| contradicts(&earlier.test, test)) => Some(
                finding("it contradicts an earlier line").help("lines must all hold; put alternatives on one line"),
            ),
            // A file that many policies import may speak of a store that this one lacks.
            _ if self.reader.source().is_imported(*span) => None,
            _ if !self.targets.is_empty() && !self.targets.iter().any(up_to_here) => {
                let by_kind = test.facts() == FactSet::of(&[FactName::Kind]);
                let names =
                    self.targets.iter().map(|Mentioned { store, .. }| if by_kind { &store.kind } else { &store.name });
                let help = format!("this policy has {}", names.map(|name| quote(name)).collect::<Vec<_>>().join(", "));
                Some(finding("it leaves no store of this policy").help(help))
            }
            _ => None,
        }
    }

    fn step(&self, rule: &Rule, index: usize, step: &Step) {
        let never = |why: String| {
            let message = format!("this `{}` never happens: {why}", step.fate.action());
            self.report(
                Code::PreemptedAction,
                step.span,
                message,
                "remove one of the two, or make this one come first",
            );
        };
        // Of two equal lines, only the second is at fault.
        let wins = |&(at, other): &(usize, &Step)| preempts(other, step) && (at < index || !preempts(step, other));
        if rule.forever {
            return never("`keep \"forever\"` exempts every family".to_owned());
        } else if let Some((_, other)) = rule.steps.iter().enumerate().find(wins) {
            return never(format!("`{other}` is always due by then"));
        }
        if let Some(time) = time_to_loss(step) {
            let message = format!("sessions are gone for good after only {}", short_duration(time));
            self.report(Code::ShortWindow, step.span, message, "allow 3 days or more, or use `trash` with a `grace`");
        }
        let reach = self.reach(&rule.condition);
        if step.fate.action() == Action::Archive
            && !reach.iter().any(|target| target.abilities.archives)
            && let Some(stores) = lacking(&reach, |kind| kind.archives)
        {
            let message = format!("nothing can be archived in {stores}");
            self.report(Code::Unsupported, step.span, message, "remove this line, or use `trash`");
        }
        if step.trigger == Trigger::Native
            && let Some(stores) = lacking(&reach, |kind| kind.native)
        {
            let message = format!("there is no native window in {stores}, so nothing is due there");
            self.report(Code::Unsupported, step.span, message, r#"give a window such as `after="90d"`"#);
        }
    }
}

/// The names of the stores whose kind is not `able`, if there are any.
fn lacking(reach: &[&Mentioned<'_>], able: impl Fn(&Kind) -> bool) -> Option<String> {
    let unable = reach.iter().filter(|target| !able(&target.abilities));
    let names: Vec<_> = unable.map(|target| format!("`{}`", target.store.name)).collect();
    (!names.is_empty()).then(|| names.join(", "))
}

impl Mentioned<'_> {
    /// What `test` gives for every session of this store, if the store's name and kind are enough to tell.
    fn settles(&self, test: &Test) -> Option<bool> {
        match test {
            Test::Text { fact: FactName::Store, globs } => globs.matches(&self.store.name).ok(),
            Test::Text { fact: FactName::Kind, globs } => globs.matches(&self.store.kind).ok(),
            Test::Unless(negated) => self.settles_all(negated).map(|holds| !holds),
            _ => None,
        }
    }

    fn settles_all(&self, condition: &Condition) -> Option<bool> {
        let mut answers = condition.clauses.iter().map(|clause| self.settles(&clause.test));
        if answers.clone().any(|answer| answer == Some(false)) {
            return Some(false);
        }
        answers.all(|answer| answer.is_some()).then_some(true)
    }
}

/// Whether `wider` is sure to hold wherever `narrower` does.
pub(super) fn implies(narrower: &Condition, wider: &Condition) -> bool {
    wider.clauses.iter().all(|wide| follows(&wide.test, narrower))
}

/// Whether `test` is sure to hold wherever `condition` does.
fn follows(test: &Test, condition: &Condition) -> bool {
    let follows_from = |narrow: &Clause| match (test, &narrow.test) {
        (Test::Text { fact, globs }, Test::Text { fact: same, globs: fewer }) => fact == same && globs.cover(fewer),
        (Test::Flag { fact, value }, Test::Flag { fact: same, value: also }) => fact == same && value == also,
        (Test::Unless(less), Test::Unless(more)) => implies(less, more),
        (Test::When(wide), Test::When(narrow)) => narrow.implies(wide),
        _ => false,
    };
    matches!(test, Test::When(predicate) if predicate.constant() == Some(true))
        || condition.clauses.iter().any(follows_from)
}

fn contradicts(one: &Test, other: &Test) -> bool {
    match (one, other) {
        (Test::Flag { fact, value }, Test::Flag { fact: same, value: opposite }) => fact == same && value != opposite,
        (Test::Text { fact, globs }, Test::Text { fact: same, globs: others }) => {
            fact == same && *fact != FactName::Tags && globs.exclude(others)
        }
        _ => false,
    }
}

/// Whether `first` is due whenever `second` is, and is at least as strong.
fn preempts(first: &Step, second: &Step) -> bool {
    let sooner = match (first.trigger, second.trigger) {
        (Trigger::After { window }, Trigger::After { window: later } | Trigger::Over { min_age: later, .. }) => {
            window <= later
        }
        (Trigger::Over { bytes, min_age }, Trigger::Over { bytes: more, min_age: later }) => {
            bytes <= more && min_age <= later
        }
        (first, second) => first == second,
    };
    sooner && first.by == second.by && first.fate.strength() >= second.fate.strength()
}

/// How soon after its last use a session is beyond recovery, if that is alarmingly soon.
fn time_to_loss(step: &Step) -> Option<SignedDuration> {
    let grace = match step.fate {
        Fate::Delete { .. } => SignedDuration::ZERO,
        Fate::Trash { grace } => grace?,
        Fate::Keep | Fate::Archive => return None,
    };
    let (age, least) = match step.trigger {
        Trigger::After { window } => (window, SHORT_WINDOW),
        // A size takes the oldest first, and only under pressure.
        Trigger::Over { min_age, .. } => (min_age, SignedDuration::from_hours(24)),
        Trigger::Native => return None,
    };
    Some(age + grace).filter(|time| *time < least)
}
