//! `retain status`

use retain_synth::Spec;

use crate::world::World;

#[test]
fn shows_every_store_and_changes_nothing() {
    let world = World::demo();
    let before = world.tree();
    // Codex's compressed rollouts name the temporary folder, so their sizes differ by a few bytes from run to run.
    insta::with_settings!({ filters => [(r"(\d{3})\.\d KiB", "$1.x KiB")] }, {
        world.run("status").exits(0).snapshot("status");
    });
    assert_eq!(world.json("status")["stores"].as_array().unwrap().len(), 6);
    assert_eq!(world.tree(), before);
    assert!(!world.home.join(".hermes/.retain").exists());
}

#[test]
fn shows_the_last_run_the_trash_and_recorded_holds() {
    let world = World::new();
    world.wave([Spec::new("old").days(100), Spec::new("held").project("billing").days(100)]);
    let hold = r#"hold "case" reason="Audit" { match { project "**/billing" } }"#;
    world.write("policy.kdl", format!("store \"wave\"\n{hold}\nrule \"r\" {{ trash after=\"90d\" }}"));
    world.run("apply policy.kdl --yes").exits(0);
    let status = world.run("status --store wave").exits(0);
    assert!(!status.stdout.contains("own cleanup"), "the held session has a backup");
    status
        .prints("apply, 1 trashed")
        .prints("trash 1 conversation")
        .prints("hold case, 1 session: Audit")
        .prints("1 backed up");
}

#[test]
fn in_an_empty_home_it_says_where_it_looked() {
    let world = World::new();
    world.run("status").exits(0).snapshot("status-empty");
    assert_eq!(world.home.read_dir().unwrap().count(), 0);
}

#[test]
fn a_store_that_cannot_be_read_is_an_error() {
    let world = World::new();
    world.codex([Spec::new("fine")]);
    world.write("home/.hermes/state.db", "not a database, and long enough to be looked at");
    world.run("status").exits(1).prints("1 session").complains("the database is damaged");
    world.run("status --store zuno=nowhere").exits(1).complains("nowhere");
    world.run("status --store zunno").exits(1).complains("the built-in ones are");
}

#[test]
fn the_tables_of_a_large_store_add_up_to_about_its_size() {
    let world = World::new();
    let mut hermes = world.hermes((0..5).map(|n| Spec::new(format!("s{n}")).messages(20)));
    let rows = "WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 119999)
                INSERT INTO extra (rowid, body) SELECT (i % 3 << 37) + i / 3, zeroblob(10) FROM n";
    hermes.sql.execute(&format!("CREATE TABLE extra (body); {rows}")).unwrap();
    hermes.sql.close().unwrap();
    let store = &world.json("status")["stores"][0];
    let bytes: Vec<_> = store["tables"].as_array().unwrap().iter().map(|it| it["bytes"].as_u64().unwrap()).collect();
    assert_eq!((&store["estimated"], &store["tables"][0]["name"]), (&true.into(), &"extra".into()));
    assert!(bytes[0].abs_diff(1_200_000) < 12_000, "{bytes:?}");
    assert!(bytes.iter().sum::<u64>() < hermes.db.metadata().unwrap().len());
}

#[test]
fn a_folder_that_is_not_looked_into_is_named() {
    let world = World::new();
    let wave = world.wave([Spec::new("hidden")]);
    let (projects, moved) = (wave.data.join("projects"), world.root.join("disk"));
    std::fs::rename(&projects, &moved).and_then(|()| std::os::unix::fs::symlink(moved, projects)).unwrap();
    world.run("status").exits(0).prints("is a symlink");
}
