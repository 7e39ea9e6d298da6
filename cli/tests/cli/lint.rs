//! `retain lint`

use crate::world::{PROJECT, World};

const FAULTY: &str = r#"store "zuno"
rule "all" {
    include "shared"
    trash aftre="90d"
}
"#;

#[test]
fn every_format_places_every_finding() {
    let world = World::new();
    world.write("a,b 100%.kdl", FAULTY);
    world.run("lint .").exits(1).snapshot("lint-table");
    world.run("lint . --format github").exits(1).snapshot("lint-github");

    let json = world.run("lint . --format json").exits(1).json();
    assert_eq!((&json["errors"], &json["warnings"]), (&1.into(), &1.into()));
    assert_eq!(json["findings"][1]["fix"]["replacement"], "after");

    let sarif = world.run("lint . --format sarif").exits(1).json();
    let result = &sarif["runs"][0]["results"][1];
    let place = &result["locations"][0]["physicalLocation"];
    assert_eq!(result["ruleId"], "unknown-name");
    assert_eq!(place["artifactLocation"]["uri"], "a%2Cb%20100%25.kdl");
    assert_eq!((&place["region"]["startLine"], &place["region"]["startColumn"]), (&4.into(), &11.into()));
    let deleted = &result["fixes"][0]["artifactChanges"][0]["replacements"][0]["deletedRegion"];
    assert_eq!(*deleted, serde_json::json!({"startLine": 4, "startColumn": 11, "endLine": 4, "endColumn": 16}));
}

#[test]
fn a_warning_fails_only_when_denied_and_not_allowed() {
    let world = World::new();
    for (body, code) in [
        ("delete after=\"1d\"", 1),
        ("delete after=\"1d\" // allow: lifted-protection", 1),
        ("keep last=1 // allow: short-window\ndelete after=\"1d\"", 1),
        ("delete after=\"1d\" // allow: missing-fact, short-window", 0),
        ("//allow:short-window\ndelete after=\"1d\"", 0),
    ] {
        world.policy("zuno", body);
        world.run("lint policy.kdl").exits(0);
        world.run("lint policy.kdl --deny-warnings").exits(code);
    }
    world.policy("zuno", "delete after=\"1m\" // allow: invalid-duration");
    world.run("lint policy.kdl").exits(1);
}

#[test]
fn a_folder_needs_a_policy_and_its_tests_are_read_as_tests() {
    let world = World::new();
    world.write("p/a.test.kdl", "now \"2026-01-01\"\ntest \"t\" { store \"zuno\" { session \"s\" age=\"1d\" } }\n");
    world.write("p/.hidden/b.kdl", "store \"zuno\"\n");
    world.run("lint p").exits(1).complains("there is no policy in `p`");
    world.run("lint absent.kdl").exits(1).complains("cannot read `absent.kdl`");
    world.write("p/deep/a.kdl", "store \"zuno\"\n");
    std::os::unix::fs::symlink("..", world.root.join("p/deep/loop")).unwrap();
    world.run("lint p p/a.test.kdl").exits(0).prints("No findings in 2 files");
    world.write("p/a.test.kdl", "tset \"t\"\n");
    world.run("lint p").exits(1).prints("did you mean `test`?");
}

#[test]
fn an_own_layout_is_checked_against_the_stores_that_exist() {
    let world = World::new();
    let policy = std::fs::read_to_string(format!("{PROJECT}/policies/openai-agents.kdl")).unwrap();
    world.write("own.kdl", policy + "store \"absent\" kind=\"openai-agents\" path=\"absent.db\"\n");
    world.run("lint own.kdl").exits(0);

    let database = rusqlite::Connection::open(world.root.join("conversations.db")).unwrap();
    let tables = "CREATE TABLE agent_sessions (session_id, created_at, updated_at);
        CREATE TABLE agent_messages (session_id, created_at)";
    database.execute_batch(tables).unwrap();
    world.run("lint own.kdl").exits(0);
    database.execute_batch("ALTER TABLE agent_messages RENAME TO agent_message").unwrap();
    let found = world.run("lint own.kdl --format github").exits(1);
    found.prints("(schema-mismatch),file=own.kdl,line=5,").prints("did you mean `agent_message`?");
}

#[test]
fn a_path_that_would_be_a_comment_is_an_error_and_a_comment_is_not() {
    let world = World::new();
    let findings = |rest: &str| {
        let hold = format!("hold \"h\" reason=\"r\" {{ match {{\n project \"/a\" {rest}\n}} }}");
        world.write("p.kdl", format!("store \"zuno\"\n{hold}\nrule \"r\" {{ trash after=\"90d\" }}"));
        world.run("lint p.kdl --format json").stdout
    };
    for path in ["//srv/b", r#"//srv/b "/c""#, "//srv/b // why", "\\\n //srv/b", "/**/", "/**/b", "/*/b*/c"] {
        assert!(findings(path).contains("unquoted-path"), "{path}");
    }
    let line_comments = ["// srv/b", "//note", "//and/or more", "//https://a.test/b", "///", "\n//srv/b"];
    for comment in line_comments.into_iter().chain(["/* a/b */", "/*note*/"]) {
        assert!(findings(comment).contains(r#""findings":[]"#), "{comment}");
    }
}

#[test]
fn a_sarif_message_doubles_its_braces() {
    let world = World::new();
    world.policy("zuno", "match {}");
    world.run("lint policy.kdl --format sarif").prints(r#"`match {{ project \"/srv/work\" }}`"#);
}
