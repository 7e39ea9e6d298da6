//! Of thousands of conditions, finds the few that are worth trying on a session.
//!
//! Most conditions give a [`Clue`]: something that a session must have for them to hold. One pass over a fact's text
//! finds the clues of all conditions at once. The sieve only ever leaves out a condition that is certainly false.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use aho_corasick::AhoCorasick;
use foldhash::HashMap;

use super::condition::known_project;
use super::glob::tidy_directory;
use crate::session::{Fact, FactName, FactSet, Subject, Value};

/// Fewer conditions than this are quicker to try than to sift.
const WORTH_SIFTING: usize = 8;

/// What a session must have, or else a condition is false.
#[derive(Clone, Debug)]
pub(crate) struct Clue {
    pub(super) fact: FactName,
    pub(super) sign: Sign,
    /// Where one of these is unknown, the clue proves nothing.
    pub(super) relies_on: FactSet,
}

#[derive(Clone, Debug)]
pub(super) enum Sign {
    /// One of these is somewhere in the fact's text.
    Contains(Vec<String>),
    /// The fact is a number, or so many milliseconds, in this range.
    Within(RangeInclusive<f64>),
}

impl Clue {
    pub(super) fn new(fact: FactName, sign: Sign) -> Self {
        Self { fact, sign, relies_on: FactSet::of(&[fact]) }
    }

    fn texts(&self) -> &[String] {
        if let Sign::Contains(texts) = &self.sign { texts } else { &[] }
    }

    /// A store's names set no session apart, and a hold also tries its former ones. Any text contains an empty one.
    fn is_of_use(&self) -> bool {
        !matches!(self.fact, FactName::Store | FactName::Kind) && !self.texts().iter().any(String::is_empty)
    }
}

/// Conditions, each known by its number.
pub(crate) struct Sieve {
    /// Those with no clue.
    always: Numbers,
    meshes: Vec<Mesh>,
}

/// The clues about one fact.
#[derive(Default)]
struct MeshBuilder {
    relies_on: FactSet,
    all: Numbers,
    by_text: BTreeMap<String, Vec<usize>>,
    ranges: Vec<(RangeInclusive<f64>, usize)>,
}

/// The same, ready to search.
struct Mesh {
    fact: FactName,
    relies_on: Vec<FactName>,
    all: Numbers,
    /// `None` if the texts are too many to search for.
    texts: Option<AhoCorasick>,
    /// For each of `texts`, the conditions that have it.
    by_text: Vec<Vec<usize>>,
    ranges: Vec<(RangeInclusive<f64>, usize)>,
}

impl Sieve {
    /// Takes each condition's number and its clues, of which it uses the rarest.
    pub(crate) fn new(conditions: impl IntoIterator<Item = (usize, Vec<Clue>)>) -> Self {
        let conditions: Vec<_> = conditions.into_iter().collect();
        let mut uses = HashMap::<_, usize>::default();
        for clue in conditions.iter().flat_map(|(_, clues)| clues) {
            for text in clue.texts() {
                *uses.entry((clue.fact, text)).or_default() += 1;
            }
        }
        // Ranges often overlap, so one counts like a text that half of the conditions have.
        let commonness = |clue: &&Clue| {
            clue.texts().iter().map(|text| uses[&(clue.fact, text)]).max().unwrap_or(conditions.len() / 2)
        };

        let mut always = Numbers::default();
        let mut meshes = BTreeMap::<_, MeshBuilder>::new();
        for (number, clues) in &conditions {
            let useful = clues.iter().filter(|clue| conditions.len() >= WORTH_SIFTING && clue.is_of_use());
            match useful.min_by_key(commonness) {
                Some(clue) => meshes.entry(clue.fact).or_default().add(*number, clue),
                None => always.insert(*number),
            }
        }
        Self { always, meshes: meshes.into_iter().map(|(fact, mesh)| mesh.build(fact)).collect() }
    }

    /// The conditions that may be true or in doubt for a session, in any directory that it worked in. In order.
    pub(crate) fn candidates(&self, subject: Subject<'_>) -> impl Iterator<Item = usize> + use<> {
        let mut found = self.always.clone();
        for mesh in &self.meshes {
            mesh.sift(subject, &mut found);
        }
        found.ascending()
    }
}

impl MeshBuilder {
    fn add(&mut self, number: usize, clue: &Clue) {
        self.relies_on = self.relies_on.union(clue.relies_on);
        self.all.insert(number);
        match &clue.sign {
            Sign::Within(range) => self.ranges.push((range.clone(), number)),
            Sign::Contains(texts) => {
                for text in texts {
                    self.by_text.entry(text.clone()).or_default().push(number);
                }
            }
        }
    }

    fn build(self, fact: FactName) -> Mesh {
        let Self { relies_on, all, by_text, ranges } = self;
        Mesh {
            fact,
            relies_on: FactName::ALL.iter().copied().filter(|fact| relies_on.contains(*fact)).collect(),
            all,
            texts: AhoCorasick::new(by_text.keys()).ok(),
            by_text: by_text.into_values().collect(),
            ranges,
        }
    }
}

impl Mesh {
    fn sift(&self, subject: Subject<'_>, found: &mut Numbers) {
        let is_unknown = |fact: &FactName| values(subject, *fact).any(|value| value == Fact::Unknown);
        let Some(texts) = self.texts.as_ref().filter(|_| !self.relies_on.iter().any(is_unknown)) else {
            return found.include(&self.all);
        };
        let search = |text: &str, found: &mut Numbers| {
            found.extend(texts.find_overlapping_iter(text).flat_map(|hit| &self.by_text[hit.pattern()]));
        };
        let place = |value: f64, found: &mut Numbers| {
            found.extend(self.ranges.iter().filter(|(range, _)| range.contains(&value)).map(|(_, number)| number));
        };
        for value in values(subject, self.fact) {
            let Fact::Known(value) = value else { continue };
            match value {
                Value::Text(text) => search(&text, found),
                // A `when` sees a directory as it is spelt, and a glob as it is tidied.
                Value::Path(path) => {
                    search(&path, found);
                    if path.ends_with('/') || path.contains("//") {
                        search(&tidy_directory(&path), found);
                    }
                }
                Value::List(list) => list.iter().for_each(|text| search(text, found)),
                Value::Count(count) => place(count.min(i64::MAX.unsigned_abs()) as f64, found),
                Value::Number(number) if number.is_finite() => place(number, found),
                Value::Duration(duration) => place(duration.as_millis() as f64, found),
                Value::Number(_) | Value::Time(_) | Value::Flag(_) => found.include(&self.all),
            }
        }
    }
}

/// What a fact is for a session, and in the other directories that it worked in.
fn values(subject: Subject<'_>, fact: FactName) -> impl Iterator<Item = Fact<Value>> {
    let elsewhere = subject.session.elsewhere.iter().filter_map(move |place| match fact {
        FactName::Project => Some(known_project(place).map(Value::Path)),
        FactName::Repo => Some(place.repo.clone().map(Value::Text)),
        _ => None,
    });
    elsewhere.chain([subject.fact(fact)])
}

/// A set of small numbers, a bit for each.
#[derive(Clone, Default)]
struct Numbers(Vec<u64>);

impl Numbers {
    fn grow(&mut self, words: usize) {
        self.0.resize(self.0.len().max(words), 0);
    }

    fn insert(&mut self, number: usize) {
        self.grow(number / 64 + 1);
        self.0[number / 64] |= 1 << (number % 64);
    }

    fn extend<'a>(&mut self, numbers: impl Iterator<Item = &'a usize>) {
        numbers.for_each(|number| self.insert(*number));
    }

    fn include(&mut self, other: &Self) {
        self.grow(other.0.len());
        self.0.iter_mut().zip(&other.0).for_each(|(own, other)| *own |= other);
    }

    fn ascending(self) -> impl Iterator<Item = usize> {
        self.0.into_iter().enumerate().flat_map(|(at, word)| {
            let unless_empty = |word: u64| (word != 0).then_some(word);
            let words = std::iter::successors(unless_empty(word), move |word| unless_empty(word & (word - 1)));
            words.map(move |word| at * 64 + word.trailing_zeros() as usize)
        })
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::policy::Hold;
    use crate::session::{Inventory, Session, Workplace};

    fn holds(conditions: impl IntoIterator<Item = String>) -> Vec<Hold> {
        conditions.into_iter().map(|lines| Hold::parse(&format!("hold h {{ {lines} }}")).unwrap()).collect()
    }

    fn candidates(holds: &[Hold], session: &Session) -> Vec<usize> {
        let sieve = Sieve::new(holds.iter().map(Hold::clues).enumerate());
        sieve.candidates(Subject::new(&Inventory::default(), session, Timestamp::UNIX_EPOCH)).collect()
    }

    fn known() -> Session {
        Session {
            id: "ses_137_".into(),
            title: Fact::Known("a case 137. b".into()),
            project: Fact::Known("/work/137-p/src".into()),
            tags: Fact::Known(["t137.".into()].into()),
            tokens: Fact::Known(137),
            cost: Fact::Known(0.3),
            ..Session::default()
        }
    }

    #[test]
    fn of_many_conditions_only_the_likely_are_tried() {
        for form in [
            r#"match { id "ses_N_" }"#,
            r#"match { project "/work"; title "* N.*" }"#,
            r#"match { project "**/N-p" }"#,
            r#"match { tags "tN." "other-N" }"#,
            r##"when #"session.id == "ses_N_" || session.id in ["N!"]"#"##,
            r##"when #"session.cost < 1 && session.project.starts_with("/work/N-")"#"##,
            r##"when #""tN." in session.tags"#"##,
            r#"when "session.tokens == N""#,
        ] {
            let holds = holds((0..200).map(|number| form.replace('N', &number.to_string())));
            assert_eq!(candidates(&holds, &known()), [137], "{form}");
        }
    }

    #[test]
    fn what_is_left_out_is_false() {
        let holds = holds(
            [
                r#"match { project "/work/137-p" }"#,
                r#"match { project "/" }"#,
                r#"match { project "/other/**/x" "/work/{a,137}-?" }"#,
                r#"match { project "~/137-p" }"#,
                r#"match { title "*" }"#,
                r#"match { title "{a case,nothing like it}*" }"#,
                r#"match { title "[a-z] case*"; unless { id "nobody" } }"#,
                r#"match { repo "*/acme/*" }"#,
                r#"unless { title "nothing" }"#,
                r##"when #"session.title == "nothing" || session.id.ends_with("7_")"#"##,
                r##"when #"session.messages > 5 && session.id == "nobody""#"##,
                r##"when #"1 / (session.tokens - 137) > 0 && session.id == "nobody""#"##,
                r##"when #"session.project.contains("work//")"#"##,
                r##"when #""a case 137. b and more".contains(session.title)"#"##,
                r##"when #"session.title in "a case 137. b and more""#"##,
                r##"when #"session.title != "nothing""#"##,
                r#"when "session.cost >= 0.30000000000000004""#,
                r#"when "session.tokens <= 137 && session.tokens >= 137""#,
            ]
            .map(str::to_owned),
        );
        let away = |project: &str, repo| Session {
            project: Fact::Known("/tmp".into()),
            repo: Fact::NotApplicable,
            elsewhere: [Workplace::new(project.into(), repo)].into(),
            ..known()
        };
        for session in [
            known(),
            Session::default(),
            Session { project: Fact::Known("/work//137-p/".into()), messages: Fact::Known(9), ..known() },
            away("/work/137-p", Fact::Known("host/acme/app".into())),
            away("", Fact::Unknown),
        ] {
            let inventory = Inventory::default();
            for (at, hold) in holds.iter().enumerate() {
                // Among its like, so that no other hold's doubt lets it through.
                let is_tried = !candidates(&vec![hold.clone(); WORTH_SIFTING], &session).is_empty();
                let covers = hold.covers(Subject::new(&inventory, &session, Timestamp::UNIX_EPOCH));
                assert!(is_tried || !covers, "hold {at} on {session:?}");
            }
        }
    }
}
