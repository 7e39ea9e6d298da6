//! What must hold for any store, on seeded random ones.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use retain_synth::Spec;
use retain_synth::inspect::Entry;

use crate::support::{Check, Kind, Sample, TRASH, Tree, World, for_each_kind, only};

#[derive(Clone, Debug)]
struct Drawn {
    days: u32,
    messages: usize,
    text: String,
    /// An earlier session, and whether this is its subagent or its fork.
    relative: Option<(prop::sample::Index, bool)>,
    is_held: bool,
    is_protected: bool,
}

fn any_store() -> impl Strategy<Value = Vec<Drawn>> {
    let text = prop::collection::vec(any::<char>(), 0..20).prop_map(String::from_iter);
    let rarely = || prop::bool::weighted(0.15);
    let parts =
        (2..400_u32, 1..5_usize, text, prop::option::of(any::<(prop::sample::Index, bool)>()), rarely(), rarely());
    let session = parts.prop_map(|(days, messages, text, relative, is_held, is_protected)| Drawn {
        days,
        messages,
        text,
        relative,
        is_held,
        is_protected,
    });
    prop::collection::vec(session, 2..9)
}

/// Builds the store, and gives the ids of the sessions that nothing may remove.
fn build(kind: Kind, drawn: &[Drawn]) -> (World, Sample, Vec<String>) {
    let (world, mut sample) = kind.empty();
    let mut ids = Vec::<String>::new();
    let mut sacred = Vec::new();
    // Claude Code's subagents are files of their root, and no sessions.
    let has_links = kind != Kind::ClaudeCode;
    for (number, session) in drawn.iter().enumerate() {
        let mut spec = Spec::new(format!("s{number}")).messages(session.messages).text(&session.text).learning();
        spec = spec.project(if session.is_held { "billing" } else { "shop" });
        spec = match session.relative.filter(|_| number > 0 && has_links && kind != Kind::Wave) {
            Some((earlier, true)) => spec.parent(earlier.get(&ids)),
            Some((earlier, false)) => spec.fork_of(earlier.get(&ids)),
            None => spec,
        };
        let can_protect = kind != Kind::Wave && session.is_protected;
        spec = match kind {
            _ if !can_protect => spec,
            Kind::Zuno => spec.shared(),
            Kind::Hermes19 => spec.open(),
            _ => spec.pinned(),
        };
        ids.push(sample.add_with_files(spec, session.days));
        sacred.extend(ids.last().cloned().filter(|_| session.is_held || can_protect));
    }
    (world, sample, sacred)
}

fn check<S: Strategy>(strategy: S, test: impl Fn(S::Value)) {
    let config = Config { cases: 8, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let outcome = TestRunner::new(Config { max_shrink_iters: 0, ..config }).run(&strategy, |value| {
        test(value);
        Ok(())
    });
    assert!(outcome.is_ok(), "{outcome:?}");
}

macro_rules! for_every_generation {
    ($check:ident) => {
        for_each_kind!($check: zuno Zuno, hermes_19 Hermes19, hermes Hermes, wave Wave, opencode OpenCode,
            opencode_2 OpenCode2, claude_code ClaudeCode, codex Codex);
    };
}

fn trash_then_restore_is_the_identity(kind: Kind) {
    check((any_store(), any::<[prop::sample::Index; 16]>()), |(drawn, order)| {
        let (world, sample, _) = build(kind, &drawn);
        let before = world.tree();
        for days in [300, 150, 30] {
            world.apply(&format!(
                r#"rule "helpers" {{ match {{ subagent #true }}; trash after="{}d" }}
                   rule "rest" {{ trash after="{days}d" }}"#,
                days / 2
            ));
            sample.assert_sound();
        }
        for choice in order {
            let trash = world.trash();
            if !trash.is_empty() {
                // One that needs another first is refused, and stays in the trash.
                world.restore(&choice.get(&trash).sessions[0]).unwrap();
                sample.assert_sound();
            }
        }
        world.restore_all();
        world.assert_is(&before);
        assert_eq!(world.trash(), []);
    });
}
for_every_generation!(trash_then_restore_is_the_identity);

/// How many rows each table has lost, by its name alone.
fn rows_lost(before: &Tree, after: &Tree) -> BTreeMap<String, u64> {
    let mut lost = BTreeMap::new();
    for (path, entry) in before {
        if let (Entry::Database(then), Some(Entry::Database(now))) = (entry, after.get(path)) {
            lost.extend(then.iter().map(|(table, rows)| (table.clone(), (rows.len() - now[table].len()) as u64)));
        }
    }
    lost.retain(|_, rows| *rows > 0);
    lost
}

fn the_preview_is_the_operation(kind: Kind) {
    check((any_store(), any::<bool>()), |(drawn, trashes)| {
        let (world, sample, sacred) = build(kind, &drawn);
        let rule = if trashes { TRASH } else { crate::support::DELETE };
        let rules = format!(r#"hold "case" reason="Legal" {{ match {{ project "~/work/billing" }} }}; {rule}"#);
        let before = world.tree();
        let plan = world.plan(&rules);
        let done = only(world.run(&rules, &retain_engine::job::Task::Apply).unwrap());
        let after = world.tree();

        assert_eq!((&plan.sessions, &plan.tables, &plan.files), (&done.sessions, &done.tables, &done.files));
        assert_eq!((&plan.detached, &plan.warnings), (&done.detached, &done.warnings));
        let counted = plan.tables.iter().map(|table| (table.table.rsplit(':').next().unwrap().to_owned(), table.rows));
        assert_eq!(rows_lost(&before, &after), counted.collect());
        for path in before.keys() {
            let is_listed = plan.files.iter().any(|file| world.path.join(path).starts_with(&file.path));
            assert_eq!(after.contains_key(path), !is_listed, "{}", path.display());
        }
        assert!(plan.sessions.iter().all(|session| sample.has(&session.id) != plan.gone().contains(&&*session.id)));
        assert!(sacred.iter().all(|id| sample.has(id)));
        sample.assert_sound();
    });
}
for_every_generation!(the_preview_is_the_operation);
