//! Makes a fixture safe to commit. Pseudonyms are serial numbers, so no guess at a name can be checked against one.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::fixture::{Fixture, HOME};
use crate::session::FactName::{Branch, Id, Model, Project, ProjectId, Repo, Source, Tags, Title, User};
use crate::session::{FactName, FactSet, Session, Text, Value};

/// The facts that can hold what a person wrote or named.
pub const PERSONAL: [FactName; 10] = [Id, Title, Project, ProjectId, Repo, Branch, Tags, Source, Model, User];

/// Folders that every machine has.
const COMMON_ROOTS: [&str; 7] = ["tmp", "home", "Users", "srv", "var", "opt", "mnt"];

impl Fixture {
    /// Replaces each of the [`PERSONAL`] facts, but for those in `revealed`.
    ///
    /// Equal values stay equal, folders stay within each other, and ids keep their order. A `source` or a `model`
    /// stays as it is where it reads like a product's name.
    pub fn pseudonymise(&mut self, revealed: FactSet) {
        let hidden: Vec<_> = PERSONAL.into_iter().filter(|fact| !revealed.contains(*fact)).collect();
        let mut names = Pseudonyms { home: self.home.trim_end_matches('/').to_owned(), ..Pseudonyms::default() };
        for session in self.stores.iter_mut().flat_map(|store| &mut store.sessions) {
            for &fact in &hidden {
                session.set(fact, session.stored(fact).map(|value| names.value(fact, value)));
            }
            for place in &mut session.elsewhere {
                if hidden.contains(&Project) {
                    place.project = names.path(&place.project);
                }
                if hidden.contains(&Repo) {
                    place.repo = place.repo.clone().map(|repo| names.name(Repo, &repo));
                }
            }
            // These can quote a path.
            session.active = session.active.take().map(|_| "in use".into());
            session.blocked = session.blocked.take().map(|_| "its store cannot give it up".into());
        }
        if hidden.contains(&Id) {
            renumber(self.stores.iter_mut().flat_map(|store| &mut store.sessions).flat_map(ids).collect());
        }
        if hidden.contains(&Project) {
            self.home = HOME.to_owned();
        }
        let was_replaced = |fact: &&FactName| **fact == Id || names.given.contains_key(*fact);
        self.pseudonymised = hidden.iter().filter(was_replaced).map(|fact| fact.name().to_owned()).collect();
    }
}

/// Whether a value of a fact that a fixture lists as pseudonymised stands for another.
pub(super) fn is_pseudonym(fact: FactName, value: &Value) -> bool {
    match value {
        Value::Text(text) if matches!(fact, Source | Model) => text.starts_with(&format!("{}-", fact.name())),
        Value::List(texts) => !texts.is_empty(),
        _ => true,
    }
}

fn ids(session: &mut Session) -> impl Iterator<Item = &mut Text> {
    session.links.iter_mut().map(|link| &mut link.to).chain([&mut session.id])
}

/// Keeps the order of the ids, which breaks ties between sessions.
fn renumber(ids: Vec<&mut Text>) {
    let sorted = Vec::from_iter(ids.iter().map(|id| Text::clone(id)).collect::<BTreeSet<_>>());
    let digits = sorted.len().to_string().len();
    for id in ids {
        *id = format!("session-{:0digits$}", sorted.partition_point(|other| other <= id)).into();
    }
}

#[derive(Default)]
struct Pseudonyms {
    home: String,
    given: HashMap<FactName, HashMap<String, Text>>,
}

impl Pseudonyms {
    fn value(&mut self, fact: FactName, value: Value) -> Value {
        match value {
            Value::Text(text) if matches!(fact, Source | Model) && is_product_name(&text) => Value::Text(text),
            Value::Text(text) => Value::Text(self.name(fact, &text)),
            Value::Path(path) => Value::Path(self.path(&path)),
            Value::List(texts) => Value::List(texts.iter().map(|text| self.name(fact, text)).collect()),
            other => other,
        }
    }

    fn name(&mut self, fact: FactName, text: &str) -> Text {
        if text.is_empty() {
            return Text::default();
        }
        let given = self.given.entry(fact).or_default();
        let serial = given.len() + 1;
        given.entry(text.to_owned()).or_insert_with(|| format!("{}-{serial}", fact.name()).into()).clone()
    }

    fn path(&mut self, path: &str) -> Text {
        let is_whole = |rest: &&str| rest.is_empty() || rest.starts_with('/');
        let at_home = path.strip_prefix(&self.home).filter(is_whole).filter(|_| !self.home.is_empty());
        let common = || {
            let below = |root| Some(path.len() - path.strip_prefix('/')?.strip_prefix(root).filter(is_whole)?.len());
            path.split_at(COMMON_ROOTS.into_iter().find_map(below).unwrap_or(0))
        };
        let (start, rest) = at_home.map_or_else(common, |rest| (HOME, rest));
        let folders: Vec<_> = rest.split('/').map(|folder| self.name(Project, folder)).collect();
        format!("{start}{}", folders.join("/")).into()
    }
}

/// Such as `cron` or `vendor/model-4.5:free`, and not a sentence, a path, an address or an account's resource.
fn is_product_name(text: &str) -> bool {
    text.len() <= 64
        && text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.chars().all(|character| character.is_ascii_alphanumeric() || "-_./:[]".contains(character))
        && ['/', ':'].into_iter().all(|separator| text.matches(separator).count() <= 1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::session::{Fact, Inventory, Workplace};

    #[test]
    fn the_other_places_that_a_session_worked_in_get_pseudonyms_too() {
        let place = Workplace::new("/srv/merger".into(), Fact::Known("example.com/merger".into()));
        let session = Session { elsewhere: [place].into(), ..Session::default() };
        let stores = vec![Inventory { sessions: vec![session], ..Inventory::default() }];
        let mut fixture = Fixture::new(stores, None, jiff::Timestamp::UNIX_EPOCH);
        fixture.pseudonymise(FactSet::default());
        let written = serde_json::to_string(&fixture).unwrap();
        assert!(written.contains("/srv/project-1") && !written.contains("merger"), "{written}");
        assert_eq!(fixture.pseudonymised, ["id", "project", "repo"]);
    }
}
