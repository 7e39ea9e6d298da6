//! An agent's new release renames a table or a column, and no more goes than before.

use retain_engine::decide::Cause;
use retain_synth::{Spec, inspect};

use crate::support::chats::{chats, execute};
use crate::support::{Check, DELETE, Kind, Sample, World, for_each_kind};

const KEEP: &str = r#"rule "all" { keep "forever" }"#;

/// Each ordinary table, and each column of the table of sessions, as the start of a statement that renames it.
fn renamings(sample: &Sample) -> Vec<(String, String)> {
    let (database, sessions) = sample.database().unwrap();
    let names = |sql: &str| inspect::column(&database, sql).unwrap().into_iter();
    let tables = names("SELECT name FROM pragma_table_list WHERE type = 'table' AND name NOT LIKE 'sqlite%'");
    let columns = names(&format!("SELECT name FROM pragma_table_info('{sessions}')"));
    let of_table = |it| (format!(r#"ALTER TABLE "{it}" RENAME TO x"#), format!(r#"ALTER TABLE x RENAME TO "{it}""#));
    let of_column = |it| {
        let rename = |from: &str, to: &str| format!(r#"ALTER TABLE {sessions} RENAME "{from}" TO "{to}""#);
        (rename(it, "x"), rename("x", it))
    };
    tables.map(of_table).chain(columns.collect::<Vec<_>>().iter().map(|it| of_column(it))).collect()
}

fn no_more_sessions_go_when_any_one_table_or_column_is_renamed(kind: Kind) {
    let (world, mut sample, _) = kind.filled();
    sample.add(Spec::new("pinned").days(200).pinned());
    sample.add(Spec::new("shared").days(200).shared());
    sample.add(Spec::new("held").days(200).title("audit"));
    let root = sample.add(Spec::new("root").days(200));
    if kind != Kind::CopilotCli {
        sample.add(Spec::new("busy").days(2).parent(&root));
    }
    let hold = r#"hold "named" reason="Legal" { match { title "audit" } }"#;
    world.apply(&format!("{hold}; {KEEP}"));
    let gone = || {
        let report = world.preview(&format!("{hold}; {DELETE}"));
        report.stores[0].gone().into_iter().map(str::to_owned).collect::<Vec<_>>()
    };

    let before = gone();
    assert!(!before.is_empty());
    let mut faults = Vec::new();
    for (rename, undo) in renamings(&sample) {
        sample.execute(&rename);
        faults.extend(gone().into_iter().filter(|id| !before.contains(id)).map(|id| format!("{rename}: {id}")));
        sample.execute(&undo);
    }
    assert!(faults.is_empty(), "{faults:#?}");
    assert_eq!(gone(), before);
}
for_each_kind!(no_more_sessions_go_when_any_one_table_or_column_is_renamed:
    zuno Zuno, hermes Hermes, opencode OpenCode, opencode_2 OpenCode2, codex Codex, copilot_cli CopilotCli, cline Cline);

/// A Hermes store that retain has run in, with an old session that is pinned and one that is not.
fn hermes_with_a_pin() -> (World, Sample, [String; 2]) {
    let (world, mut sample) = Kind::Hermes.empty();
    let ids = [Spec::new("pinned").pinned(), Spec::new("plain")].map(|spec| sample.add(spec.days(200)));
    world.apply(KEEP);
    (world, sample, ids)
}

#[test]
fn a_lost_column_keeps_what_depends_on_it_until_the_policy_accepts_the_loss() {
    let (world, sample, ids) = hermes_with_a_pin();
    sample.execute("ALTER TABLE sessions RENAME pinned TO starred");
    // A run must not take the new schema for the one that has always been.
    world.apply(DELETE);
    let report = world.apply(DELETE);
    assert_eq!(report.gone(), [""; 0]);

    let (_, advice) = report.warning("unfamiliar-schema").unwrap().split_once("add `").unwrap();
    let (line, _) = advice.split_once('`').unwrap();
    world.with_stores(&format!("store \"hermes\" {{ {line} }}")).apply(KEEP);
    assert_eq!(world.plan(DELETE).gone(), ids.iter().collect::<Vec<_>>());
}

#[test]
fn a_lost_column_that_nothing_depends_on_keeps_nothing() {
    let (world, sample, [_, plain]) = hermes_with_a_pin();
    sample.execute("ALTER TABLE sessions RENAME git_branch TO ref");
    assert_eq!(world.plan(DELETE).gone(), [&plain]);
    let hold = r#"hold "case" reason="Legal" { match { branch "main" } }"#;
    assert_eq!(world.plan(&format!("{hold}; {DELETE}")).session(&plain).cause, Cause::Held);
}

#[test]
fn a_column_with_a_like_name_shows_a_renaming_before_any_run() {
    for (kind, rename) in [
        (Kind::Hermes, "sessions RENAME pinned TO is_pinned"),
        (Kind::Hermes, "sessions RENAME pinned TO pinned_at"),
        (Kind::Codex, "threads RENAME is_pinned TO was_pinned"),
        (Kind::Codex, "threads RENAME is_pinned TO pinned"),
    ] {
        let (world, mut sample) = kind.empty();
        sample.add(Spec::new("plain").days(200));
        sample.execute(&format!("ALTER TABLE {rename}"));
        assert_eq!(world.plan(DELETE).gone(), [""; 0], "{rename}");
    }
}

#[test]
fn a_table_that_is_gone_with_none_in_its_place_keeps_nothing() {
    let (world, sample, _) = Kind::Zuno.filled();
    sample.execute("CREATE TABLE goal (session_id, status)");
    world.apply(KEEP);
    sample.execute("ALTER TABLE goal RENAME TO aim");
    assert_eq!(world.plan(DELETE).gone(), [""; 0]);
    sample.execute("DROP TABLE aim");
    assert_eq!(world.plan(DELETE).gone().len(), 3);
}

#[test]
fn a_hold_outlasts_the_renaming_of_a_view() {
    let view = |name| format!("CREATE VIEW {name} AS SELECT id AS chat, id AS owner FROM chats");
    let fact = r#"fact "user" "SELECT owner FROM owners WHERE chat = chats.id" needs="owners.owner""#;
    let world = chats(&view("owners"), fact);
    let hold = r#"hold "case" reason="Legal" { match { user "old" } }"#;
    world.apply(&format!("{hold}; {KEEP}"));
    execute(&world, &view("alias"));
    world.apply(&format!("{hold}; {KEEP}"));
    let start = world.image();
    for successor in [&*view("people"), "DROP VIEW alias; CREATE TABLE alias (chat, owner)"] {
        world.go_back_to(&start);
        execute(&world, &format!("DROP VIEW owners; {successor}"));
        assert!(!world.plan(&format!("{hold}; {DELETE}")).gone().contains(&"old"), "{successor}");
    }
}
