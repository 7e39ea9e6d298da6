//! Conditions: `match`, `unless` and `when`, in a logic with a third value for what cannot be told.

use std::collections::BTreeSet;
use std::fmt;

use schemars::JsonSchema;
use serde::{Serialize, Serializer};

use super::glob::{Globs, Places, tidy_directory, translate};
use super::sieve::{Clue, Sign};
use super::when::Predicate;
use crate::session::{Fact, FactName, FactSet, FactType, Session, Subject, Text, Value, Workplace};
use crate::syntax::{Code, Entry, Line, Span, quote};

/// Each line of a condition is checked against all before it.
const MAX_CLAUSES: usize = 1000;

/// Visits the block of a rule or a hold, which has the lines of a condition and those called `others`.
pub(super) fn body(line: &mut Line<'_>, others: &[&str], visit: impl FnMut(&mut Line<'_>)) {
    line.lines_but(&[&["match", "unless", "when"], others].concat(), &fact_names(), "match", visit);
}

fn fact_names() -> Vec<&'static str> {
    FactName::ALL.iter().map(|fact| fact.name()).collect()
}

/// Clauses that must all hold.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
#[serde(transparent)]
pub struct Condition {
    pub(super) clauses: Vec<Clause>,
}

/// One line of a condition.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub(super) struct Clause {
    #[serde(flatten)]
    pub(super) test: Test,
    #[serde(skip)]
    pub(super) span: Span,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Test {
    /// A fact matches any of some globs.
    Text {
        #[serde(serialize_with = "by_name")]
        #[schemars(with = "String")]
        fact: FactName,
        #[serde(serialize_with = "as_patterns")]
        #[schemars(with = "Vec<String>")]
        globs: Box<Globs>,
    },
    /// A flag has this value.
    Flag {
        #[serde(serialize_with = "by_name")]
        #[schemars(with = "String")]
        fact: FactName,
        value: bool,
    },
    /// These clauses do not all hold.
    Unless(Condition),
    /// A Rhai expression is true.
    When(#[schemars(with = "String")] Box<Predicate>),
}

fn by_name<S: Serializer>(fact: &FactName, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(fact.name())
}

fn as_patterns<S: Serializer>(globs: &Globs, serializer: S) -> Result<S::Ok, S::Error> {
    globs.patterns().serialize(serializer)
}

/// Why a condition is neither true nor false.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Doubt {
    Unread(FactName),
    NoHome,
    /// Why the other names of what a glob matches are not known.
    Unfollowed(Box<str>),
    Failed(Box<str>),
}

impl fmt::Display for Doubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unread(fact) => write!(f, "`{}` is unknown", fact.name()),
            Self::NoHome => f.write_str("the home directory for `~` is unknown"),
            Self::Unfollowed(why) => write!(f, "what else this glob names is unknown, {why}"),
            Self::Failed(error) => write!(f, "`when` failed: {error}"),
        }
    }
}

/// An empty directory is unknown.
pub(super) fn known_project(Workplace { project, .. }: &Workplace) -> Fact<Text> {
    Fact::or_unknown((!project.is_empty()).then(|| project.clone()))
}

fn moved_to(place: &Workplace, session: &Session) -> Session {
    Session { project: known_project(place), repo: place.repo.clone(), ..session.clone() }
}

impl Condition {
    /// One false clause settles it, even beside a doubtful one.
    pub(crate) fn holds(&self, subject: Subject<'_>) -> Result<bool, Doubt> {
        let mut doubt = None;
        for clause in &self.clauses {
            match clause.test.holds(subject) {
                Ok(true) => {}
                Ok(false) => return Ok(false),
                Err(found) => doubt = doubt.or(Some(found)),
            }
        }
        doubt.map_or(Ok(true), Err)
    }

    /// Whether it holds of a session in its own directory, or in any of these `places`.
    pub(super) fn holds_anywhere<'p>(
        &self,
        subject: Subject<'_>,
        places: impl IntoIterator<Item = &'p Workplace>,
    ) -> Result<bool, Doubt> {
        let mut answer = self.holds(subject);
        for place in places {
            if answer == Ok(true) || !self.asks_where() {
                break;
            }
            let there = moved_to(place, subject.session);
            match self.holds(Subject { session: &there, ..subject }) {
                Ok(false) => {}
                other => answer = other,
            }
        }
        answer
    }

    /// Whether its `unless` blocks are known to match a session in each directory that it really worked in.
    pub(super) fn leaves_out(&self, subject: Subject<'_>) -> bool {
        let matches = |subject| {
            self.clauses.iter().any(|it| matches!(it.test, Test::Unless(_)) && it.test.holds(subject) == Ok(false))
        };
        let others = subject.session.present_workplaces().filter(|place| !place.is_alias);
        let others: Vec<_> = others.map(|place| moved_to(place, subject.session)).collect();
        matches(subject) && others.iter().all(|session| matches(Subject { session, ..subject }))
    }

    /// What a session must have for it not to be false.
    pub(crate) fn clues(&self) -> Vec<Clue> {
        let of_clause = |clause: &Clause| match &clause.test {
            Test::Text { fact, globs } => Vec::from_iter(globs.stems().map(|it| Clue::new(*fact, Sign::Contains(it)))),
            Test::When(predicate) => predicate.clues(),
            Test::Flag { .. } | Test::Unless(_) => Vec::new(),
        };
        self.clauses.iter().flat_map(of_clause).collect()
    }

    /// The facts that [`Self::holds_anywhere`] needs.
    pub(super) fn facts_anywhere(&self) -> FactSet {
        if self.asks_where() { self.facts().union(FactSet::ELSEWHERE) } else { self.facts() }
    }

    fn asks_where(&self) -> bool {
        let facts = self.facts();
        facts.contains(FactName::Project) || facts.contains(FactName::Repo)
    }

    /// Why [`Self::holds`] gives what it does, in words.
    pub(crate) fn explain(&self, subject: Subject<'_>) -> String {
        let mut tests = self.clauses.iter().map(|clause| &clause.test);
        match (self.holds(subject), tests.find(|test| test.holds(subject) == Ok(false))) {
            (Err(doubt), _) => doubt.to_string(),
            (_, Some(Test::Text { fact, .. } | Test::Flag { fact, .. }))
                if subject.fact(*fact) == Fact::NotApplicable =>
            {
                format!("it has no `{}`", fact.name())
            }
            (_, Some(unless @ Test::Unless(_))) => format!("`{unless}` leaves it out"),
            (_, Some(test)) => format!("`{test}` is false"),
            (_, None) if self.clauses.is_empty() => "there is no condition".to_owned(),
            (_, None) => format!("`{self}` is true"),
        }
    }

    /// Whether one of its own lines says `subagent #true`.
    pub(crate) fn is_for_subagents(&self) -> bool {
        self.clauses.iter().any(|clause| matches!(clause.test, Test::Flag { fact: FactName::Subagent, value: true }))
    }

    /// The ids that its own `id` lines spell out, with no wildcard.
    pub(crate) fn named_ids(&self) -> impl Iterator<Item = &str> {
        self.clauses.iter().flat_map(|clause| match &clause.test {
            Test::Text { fact: FactName::Id, globs } => globs.literals(),
            _ => Vec::new(),
        })
    }

    /// Whether it can come out differently later, although nothing has changed.
    pub(crate) fn depends_on_time(&self) -> bool {
        self.clauses.iter().any(|clause| match &clause.test {
            Test::Unless(condition) => condition.depends_on_time(),
            Test::When(predicate) => predicate.depends_on_time(),
            Test::Text { .. } | Test::Flag { .. } => false,
        })
    }

    pub(crate) fn facts(&self) -> FactSet {
        self.clauses.iter().map(|clause| clause.test.facts()).fold(FactSet::default(), FactSet::union)
    }

    /// A form that two spellings of one condition share.
    pub(super) fn canonical(&self) -> BTreeSet<String> {
        let canonical = |clause: &Clause| match &clause.test {
            Test::Text { fact, globs } => format!("{} {:?}", fact.name(), globs.patterns()),
            Test::Unless(condition) => format!("unless {:?}", condition.canonical()),
            Test::When(predicate) => format!("when {}", predicate.canonical()),
            flag @ Test::Flag { .. } => flag.to_string(),
        };
        self.clauses.iter().map(canonical).collect()
    }

    pub(super) fn place(&mut self, places: Places) {
        for clause in &mut self.clauses {
            match &mut clause.test {
                Test::Text { globs, .. } => globs.place(places),
                Test::Unless(condition) => condition.place(places),
                Test::Flag { .. } | Test::When(_) => {}
            }
        }
    }

    /// Adds a `match`, an `unless`, a `when`, or a line that names a fact.
    pub(super) fn read_line(&mut self, line: &mut Line<'_>) {
        let test = match (line.name, FactName::parse(line.name)) {
            (_, Some(fact)) => read_test(line, fact),
            ("match", _) => return self.read_block(line.once()),
            ("unless", _) => {
                let mut negated = Self::default();
                negated.read_block(line);
                Some(Test::Unless(negated))
            }
            _ => Predicate::read(line).map(|predicate| Test::When(Box::new(predicate))),
        };
        if self.clauses.len() == MAX_CLAUSES {
            let help = "lines must all hold; put alternatives on one line, which takes any number of values";
            line.report(Code::TooLarge, format!("this condition has more than {MAX_CLAUSES} lines"), help);
        }
        self.clauses.extend(test.map(|test| Clause { test, span: line.head() }));
    }

    fn read_block(&mut self, line: &mut Line<'_>) {
        if line.is_leaf() {
            let help = format!(r#"remove it, or fill it in: `{} {{ project "/srv/work" }}`"#, line.name);
            line.report(Code::EmptyCondition, format!("this `{}` has no lines", line.name), help);
            return line.abandon();
        }
        line.lines(&[fact_names(), vec!["unless", "when"]].concat(), |line| self.read_line(line));
    }
}

impl Test {
    fn holds(&self, subject: Subject<'_>) -> Result<bool, Doubt> {
        let read = |fact| match subject.fact(fact) {
            Fact::Known(value) => Ok(Some(value)),
            Fact::NotApplicable => Ok(None),
            Fact::Unknown => Err(Doubt::Unread(fact)),
        };
        match self {
            Self::Text { fact, globs } => match read(*fact)? {
                Some(Value::Text(text) | Value::Path(text)) => globs.matches(&text),
                Some(Value::List(texts)) => Ok(texts.iter().any(|text| globs.matches(text) == Ok(true))),
                _ => Ok(false),
            },
            Self::Flag { fact, value } => Ok(read(*fact)? == Some(Value::Flag(*value))),
            Self::Unless(condition) => condition.holds(subject).map(|holds| !holds),
            Self::When(predicate) => predicate.holds(subject),
        }
    }

    pub(super) fn facts(&self) -> FactSet {
        match self {
            Self::Text { fact, .. } | Self::Flag { fact, .. } => FactSet::of(&[*fact]),
            Self::Unless(condition) => condition.facts(),
            Self::When(predicate) => predicate.facts(),
        }
    }
}

fn read_test(line: &mut Line<'_>, fact: FactName) -> Option<Test> {
    let name = fact.name();
    let comparison = match fact.fact_type() {
        FactType::Flag => {
            let value = line.argument("`#true` or `#false`", &format!("{name} #true"))?.flag()?;
            return Some(Test::Flag { fact, value });
        }
        FactType::Text | FactType::Path | FactType::List => return read_globs(line, fact),
        FactType::Time => "< now - days(30)",
        FactType::Duration => "> days(30)",
        FactType::Count if fact == FactName::Bytes => "> mib(5)",
        FactType::Count | FactType::Number => "< 10",
    };
    let help = format!("for example: when \"session.{name} {comparison}\"");
    line.report(Code::InvalidValue, format!("`{name}` is compared in `when`, not matched"), help);
    line.abandon();
    None
}

fn read_globs(line: &mut Line<'_>, fact: FactName) -> Option<Test> {
    let directories = fact.fact_type() == FactType::Path;
    let usage = format!("{} {}", fact.name(), if directories { "\"/srv/work\"" } else { "\"a*\" \"b\"" });
    let read = |entry: Entry<'_>| {
        let pattern = if directories { read_directory(entry) } else { entry.string() }?;
        entry.parse(Code::InvalidPattern, |_| translate(&pattern, directories)).map(|_| pattern)
    };
    let patterns = line.arguments("a value", &usage).into_iter().filter_map(read).collect();
    let globs = Globs::new(patterns, directories, Places::default());
    let globs =
        globs.map_err(|error| line.report(Code::TooLarge, error, "use fewer, or values with no wildcard")).ok()?;
    Some(Test::Text { fact, globs: Box::new(globs) })
}

fn read_directory(entry: Entry<'_>) -> Option<String> {
    let written = entry.text()?;
    let pattern = tidy_directory(written);
    let (first, rest) = pattern.split_at(pattern.find('/').unwrap_or(pattern.len()));
    let corrected = match first {
        _ if pattern.is_empty() || pattern.split('/').any(|part| part == "..") => None,
        _ if matches!(first, "" | "~") || first.starts_with("**") => return Some(pattern),
        "$HOME" | "${HOME}" => Some(format!("~{rest}")),
        "*" => Some(format!("**{rest}")),
        _ if first.starts_with('~') => None,
        _ => Some(format!("**/{pattern}")),
    };
    let why = format!("`{written}` can never match: a project is an absolute directory");
    entry.refuse(Code::RelativeProject, why, |finding| match corrected {
        Some(corrected) => finding.fix(quote(&corrected)),
        None => finding.help("begin it with `/`, `~/` or `**/`, and use no `..`"),
    })
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.clauses.iter().map(|clause| clause.test.to_string()).collect::<Vec<_>>().join("; "))
    }
}

impl fmt::Display for Test {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 5;
        match self {
            Self::Text { fact, globs } => {
                let shown: Vec<_> = globs.patterns().iter().take(SHOWN).map(|pattern| quote(pattern)).collect();
                write!(
                    f,
                    "{} {}{}",
                    fact.name(),
                    shown.join(" "),
                    if globs.patterns().len() > SHOWN { " …" } else { "" }
                )
            }
            Self::Flag { fact, value } => write!(f, "{} #{value}", fact.name()),
            Self::Unless(condition) => write!(f, "unless {{ {condition} }}"),
            Self::When(predicate) => write!(f, "when {predicate}"),
        }
    }
}
