//! What must hold for any store, on seeded random ones.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use retain_engine::Selection;
use retain_engine::job::Task;
use retain_synth::Spec;
use retain_synth::inspect::{self, Entry};

use crate::support::{Check, DELETE, Kind, Sample, TRASH, Tree, World, chats, for_each_kind, only};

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

/// Tries this many `cases`, or as many as `PROPTEST_CASES` asks for.
fn check<S: Strategy>(cases: u32, strategy: S, test: impl Fn(S::Value)) {
    let cases = if std::env::var_os("PROPTEST_CASES").is_some() { Config::default().cases } else { cases };
    let config = Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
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
    check(8, (any_store(), any::<[prop::sample::Index; 16]>()), |(drawn, order)| {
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

/// How many rows each table has lost, by its name alone. A full-text table's are those of its text.
fn rows_lost(before: &Tree, after: &Tree) -> BTreeMap<String, u64> {
    let mut lost = BTreeMap::new();
    for (path, entry) in before {
        if let (Entry::Database(then), Some(Entry::Database(now))) = (entry, after.get(path)) {
            let name = |table: &str| table.trim_end_matches("_content").to_owned();
            lost.extend(then.iter().map(|(table, rows)| (name(table), (rows.len() - now[table].len()) as u64)));
        }
    }
    // Hermes 0.19 keeps a copy of each message in its indexes, which is upkeep and not in a plan.
    lost.retain(|table, rows| *rows > 0 && !table.starts_with("messages_fts"));
    lost
}

fn the_preview_is_the_operation(kind: Kind) {
    check(8, (any_store(), any::<bool>()), |(drawn, trashes)| {
        let (world, sample, sacred) = build(kind, &drawn);
        let rule = if trashes { TRASH } else { DELETE };
        let rules = format!(r#"hold "case" reason="Legal" {{ match {{ project "~/work/billing" }} }}; {rule}"#);
        let before = world.tree();
        let plan = world.plan(&rules);
        let done = only(world.run(&rules, &Task::Apply).unwrap());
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

/// Ids that collations confuse. The first three are due.
const IDS: [&str; 5] = ["a", "b", "c ", "A", "c"];

/// A table `t0`, `t1`, … whose rows each name a session, in `session_id` and again in `body`.
#[derive(Clone, Debug)]
struct DrawnTable {
    /// A module, or else what follows the columns.
    shape: &'static str,
    collation: &'static str,
    key: &'static str,
    line: &'static str,
    /// Places in [`IDS`].
    rows: Vec<usize>,
}

/// A trigger, with places among the tables. In its body `@` is the target, and `$` the session of the row.
#[derive(Clone, Debug)]
struct DrawnTrigger {
    event: &'static str,
    on: prop::sample::Index,
    body: &'static str,
    target: prop::sample::Index,
}

/// The statements that make a database, and the lines of its layout.
fn any_schema() -> impl Strategy<Value = (String, String)> {
    use prop::collection::vec;
    use prop::sample::{Index, select};
    let collation = || select(&["", "", "COLLATE NOCASE", "COLLATE RTRIM"][..]);
    let table = (
        select(&["", "", "WITHOUT ROWID", "fts4", "fts5"][..]),
        collation(),
        select(&["", "", "REFERENCES chats ON DELETE CASCADE", "REFERENCES chats ON DELETE SET NULL"][..]),
        select(&["rows", "rows", "rows", "ignore", ""][..]),
        vec(0..IDS.len(), 0..5),
    );
    let table = table.prop_map(|(shape, collation, key, line, rows)| DrawnTable { shape, collation, key, line, rows });
    let events = ["BEFORE DELETE", "AFTER DELETE", "AFTER DELETE", "AFTER INSERT", "AFTER UPDATE"];
    let bodies = [
        "DELETE FROM @ WHERE session_id = $",
        "DELETE FROM @",
        "UPDATE @ SET body = 'touched' WHERE session_id = $",
        "REPLACE INTO @ VALUES ('n0', NULL, 'replaced')",
        "SELECT RAISE(IGNORE) WHERE $ = 'a'",
    ];
    let trigger = (select(events.to_vec()), any::<Index>(), select(bodies.to_vec()), any::<Index>());
    let trigger = trigger.prop_map(|(event, on, body, target)| DrawnTrigger { event, on, body, target });
    (vec(table, 1..4), vec(trigger, 0..3)).prop_map(|(tables, triggers)| write_schema(&tables, &triggers))
}

fn write_schema(tables: &[DrawnTable], triggers: &[DrawnTrigger]) -> (String, String) {
    let mut sql = vec!["CREATE TABLE chats (id TEXT PRIMARY KEY, at, hidden DEFAULT 0)".to_owned()];
    let time = |at| if at < 3 { "2026-01-01" } else { "2026-12-30" };
    sql.extend(IDS.iter().enumerate().map(|(at, id)| format!("INSERT INTO chats VALUES ('{id}', '{}', 0)", time(at))));
    let mut lines = Vec::new();
    let mut sources = vec![("chats".to_owned(), "id")];
    for (at, DrawnTable { shape, collation, key, line, rows }) in tables.iter().enumerate() {
        sql.push(if shape.starts_with("fts") {
            format!("CREATE VIRTUAL TABLE t{at} USING {shape} (name, session_id, body)")
        } else {
            sources.push((format!("t{at}"), "session_id"));
            format!("CREATE TABLE t{at} (name TEXT PRIMARY KEY, session_id TEXT {collation} {key}, body) {shape}")
        });
        let row = |(n, id): (usize, &usize)| format!("INSERT INTO t{at} VALUES ('n{n}', '{0}', 'of <{0}>')", IDS[*id]);
        sql.extend(rows.iter().enumerate().map(row));
        lines.extend((!line.is_empty()).then(|| format!("{line} \"t{at}\"")));
    }
    for (at, DrawnTrigger { event, on, body, target }) in triggers.iter().enumerate() {
        let (table, column) = on.get(&sources);
        let row = if event.ends_with("INSERT") { "new" } else { "old" };
        let body =
            body.replace('@', &format!("t{}", target.index(tables.len()))).replace('$', &format!("{row}.{column}"));
        sql.push(format!("CREATE TRIGGER g{at} {event} ON {table} BEGIN {body}; END"));
    }
    (sql.join(";\n"), lines.join("\n"))
}

#[test]
fn in_any_schema_the_preview_is_the_operation() {
    check(64, any_schema(), |(sql, lines)| {
        let world = chats::store(&sql, &lines);
        let before = world.tree();
        let plan = world.plan(DELETE);
        let done = world.apply(DELETE);
        let after = world.tree();
        assert_eq!((&plan.sessions, &plan.tables, &plan.detached), (&done.sessions, &done.tables, &done.detached));
        assert_eq!(rows_lost(&before, &after), plan.tables.iter().map(|it| (it.table.clone(), it.rows)).collect());

        // A detached row is there twice: as it was, and as it is. All that differs was of a session that went.
        let changes = inspect::differences(&before, &after);
        let detached: u64 = plan.detached.iter().map(|detach| detach.rows).sum();
        assert_eq!(changes.iter().filter(|line| line.starts_with('+')).count() as u64, detached);
        let went =
            |line: &String, id: &&str| line.ends_with(&format!("<{id}>")) || line.contains(&format!("chats {id}|"));
        assert!(changes.iter().all(|line| plan.gone().iter().any(|id| went(line, id))), "{changes:?}");
        inspect::check_sound(&chats::db(&world)).unwrap();
    });
}

#[test]
fn in_any_schema_a_wal_changes_neither_the_plan_nor_what_comes_back() {
    check(48, any_schema(), |(sql, lines)| {
        let world = chats::store(&sql, &lines);
        let (before, at_rest) = (world.tree(), world.plan(TRASH));
        chats::leave_wal(&world);
        for it in [world.plan(TRASH), world.apply(TRASH)] {
            assert_eq!((&it.sessions, &it.tables), (&at_rest.sessions, &at_rest.tables));
            assert_eq!((&it.detached, &it.warnings), (&at_rest.detached, &at_rest.warnings));
        }
        world.restore_all();
        world.assert_is(&before);
    });
}

#[test]
fn in_any_schema_trash_then_restore_is_the_identity() {
    check(64, any_schema(), |(sql, lines)| {
        let world = chats::store(&sql, &lines);
        let before = world.tree();
        world.apply(r#"rule "old" { archive after="30d" }"#);
        world.perform(&Task::Unarchive(Selection::All));
        world.apply(TRASH);
        world.restore_all();
        world.assert_is(&before);
        assert_eq!(world.trash(), []);
        inspect::check_sound(&chats::db(&world)).unwrap();
    });
}
