//! `retain ls`, `show`, `search` and `export`, and short ids

use std::fs;

use retain_synth::{Spec, Store};
use serde_json::{Value, json};

use crate::world::World;

const OWN_LAYOUT: &str = r#"
layout "chats" {
    transcripts "{id}.jsonl"
    files "{id}.json"
    messages "*.jsonl" {
        role "who" assistant="bot"
        time "at"
        text "parts[kind=said].body"
        output "parts[kind=ran].body"
        skip "[note=start]"
    }
    messages "*.json" each="turns[]" { role "role"; text "content"; }
}
store "chats" path="chats"
rule "old" { trash after="1d"; }
"#;

fn ids(list: &Value) -> Vec<&str> {
    list["sessions"].as_array().unwrap().iter().map(|session| session["id"].as_str().unwrap()).collect()
}

fn said(world: &World, line: &str) -> Vec<String> {
    let shown = world.json(line);
    let line = |it: &Value| format!("{}: {}", it["role"].as_str().unwrap(), it["text"].as_str().unwrap());
    shown["messages"].as_array().unwrap().iter().map(line).collect()
}

fn with_chat(lines: &str) -> World {
    let world = World::new();
    world.write("own.kdl", OWN_LAYOUT);
    world.write("chats/first.jsonl", lines);
    world
}

#[test]
fn every_kind_reads_the_same_from_the_trash() {
    let world = World::new();
    let family = |root| [Spec::new("root").days(100), Spec::new("helper").days(100).text("kiwi").parent(root)];
    world.zuno(family("ses_root"));
    world.hermes(family("root"));
    world.opencode([Spec::new("alone").days(100)]);
    world.codex([Spec::new("thread").days(100)]);
    world.wave([Spec::new("w").days(100)]);
    world.claude_code([Spec::new("c").days(100)]);
    let tree = world.tree();
    let listed = world.json("ls");
    let read = || Vec::from_iter(ids(&listed).iter().map(|id| said(&world, &format!("show {id}"))));
    let before = read();
    assert_eq!(before.len(), 8);
    for messages in &before {
        assert!(messages[0].starts_with("user: ") && messages[1].starts_with("assistant: "), "{messages:?}");
    }
    assert_eq!(ids(&world.json("search KIWI")), ["helper", "ses_helper"]);
    assert_eq!(world.tree(), tree);

    let stores = ["zuno", "hermes", "opencode", "codex", "wave", "claude-code"].map(|it| format!("store \"{it}\"\n"));
    world.write("policy.kdl", stores.concat() + r#"rule "r" { trash after="90d"; }"#);
    assert_eq!(world.json("ls --policy policy.kdl")["sessions"][0]["fate"]["action"], "trash");
    world.json("apply policy.kdl --yes --over-limit");
    assert_eq!(ids(&world.json("ls --where trash")), ids(&listed));
    assert_eq!(read(), before);
    assert_eq!(ids(&world.json("search KIWI")), ["helper", "ses_helper"]);
    assert_eq!(world.json("trash list -n 1 --store zuno")["stores"][0]["bundles"].as_array().unwrap().len(), 1);
    world.run("trash list --older-than 200").exits(0).prints("passes these filters");
}

#[test]
fn what_the_layout_does_not_know_is_shown_raw() {
    let parts = json!([{"kind": "ran", "body": "ok"}, {"kind": "image"}, {"kind": "said", "body": "a\u{1b}[2Jb"}]);
    let world = with_chat(&format!(
        "{{\"note\":\"start\"}}\n{}\n{{\"new\":1}}\n{{\"who\":\"us",
        json!({"who": "bot", "parts": parts})
    ));
    world.write("chats/first.json", r#"{"turns": [{"role": "user", "content": "hello"}]}"#);
    let expected = [
        "user: hello",
        "tool: ok",
        r#"raw: {"kind":"image"}"#,
        "assistant: a\u{1b}[2Jb",
        r#"raw: {"new":1}"#,
        r#"raw: {"who":"us"#,
    ];
    assert_eq!(said(&world, "show fir --policy own.kdl"), expected);
    for format in ["table", "markdown"] {
        world.run(&format!("show first --policy own.kdl --format {format}")).exits(0).prints("a [2Jb");
    }
}

#[test]
fn long_output_is_folded_and_a_huge_line_is_whole() {
    let output = json!({"parts": [{"kind": "ran", "body": "line\n".repeat(20) + "the end"}]});
    let world = with_chat(&output.to_string());
    let folded = world.run("show first --policy own.kdl").exits(0).prints("67 B more");
    assert!(!folded.stdout.contains("the end"));
    world.run("show first --policy own.kdl --tools").exits(0).prints("the end");

    let huge = format!(r#"{{"body":"{} needle"}}"#, "é".repeat(17 << 20));
    world.write("chats/huge.jsonl", format!("{huge}\n{output}\n"));
    let messages = said(&world, "show huge --policy own.kdl");
    assert!(messages.len() == 2 && messages[0] == format!("raw: {huge}") && messages[1].ends_with("the end"));
    assert_eq!(world.run("search NEEDLE --ids --policy own.kdl").exits(0).stdout, "huge\n");
}

#[test]
fn rows_of_messagepack_are_read_and_searched() {
    let world = World::new();
    let database = rusqlite::Connection::open(world.root.join("graph.db")).unwrap();
    let packed = hex::encode(b"\x91\xc7\x0b\x05\x81\xa4said\xa4kiwi");
    let sql = format!(
        "CREATE TABLE threads (id TEXT PRIMARY KEY, at); CREATE TABLE writes (session_id TEXT, value BLOB);
        INSERT INTO threads VALUES ('t', 1700000000); INSERT INTO writes VALUES ('t', x'{packed}')"
    );
    database.execute_batch(&sql).unwrap();
    let policy = |messages: &str| {
        let lines = format!(r#"fact "updated" "at" unit="s"; rows "writes"; {messages}"#);
        let layout = format!(r#"layout "g" {{ database "graph.db" sessions="threads" {{ {lines} }} }}"#);
        world.write("own.kdl", layout + "\nstore \"g\" path=\"graph.db\"\nrule \"r\" { trash after=\"1d\"; }");
    };
    policy(r#"messages "writes" { text "value[].said"; }"#);
    assert_eq!(said(&world, "show t --policy own.kdl"), ["unknown: kiwi"]);
    assert_eq!(ids(&world.json("search kiwi --policy own.kdl")), ["t"]);
    policy("");
    assert_eq!(said(&world, "show t --policy own.kdl")[0], r#"raw: threads {"at":1700000000,"id":"t"}"#);
}

#[test]
fn a_search_names_what_it_could_not_read() {
    let world = World::new();
    world.zuno([Spec::new("a").title("Kiwi harvest")]);
    world.run("search mango").exits(0);
    world.run("search ( --regex").exits(2).complains("unclosed group");
    fs::create_dir_all(world.home.join(".local/share/zuno/.retain/trash")).unwrap();
    fs::write(world.home.join(".local/share/zuno/.retain/trash/x.tar.zst"), "torn").unwrap();
    world.run("search ^k.wi --regex").exits(1).prints("ses_a").complains("x.tar.zst");
}

#[test]
fn no_id_chooses_a_path_in_an_export() {
    let world = World::new();
    world.hermes([
        Spec::new("../../out").title("<b>/etc/x</b>"),
        Spec::new("sub").parent("../../out"),
        Spec::new("other"),
    ]);
    let index = world.json("export ../ --out copy");
    assert_eq!(ids(&index), ["../../out", "sub"]);
    assert!(world.read("copy/0001/conversation.md").starts_with(r"# \<b\>/etc/x"));
    assert!(world.read("copy/0001/records/rows.jsonl").contains(r#""table":"messages""#));
    assert_eq!(world.read("copy/SHA256SUMS").lines().count(), 7);
    world.run("export --out copy").exits(1).complains("not empty");
    world.run("export nobody --out second").exits(1).complains("no session `nobody`");
}

#[test]
fn a_short_id_never_destroys_unasked() {
    let world = World::new();
    world.hermes(["s10", "t1", "t2"].map(|name| Spec::new(name).days(100)));
    world.run("show t").exits(1).complains("t1 t2");
    world.run("rm s1 --yes").exits(1).complains("only `s10`");
    world.run("rm s1 --trash --yes").exits(0);
    world.run("trash purge s1 --yes").exits(1).complains("whole id");
    world.run("restore s --yes").exits(0);
    assert_eq!(ids(&world.json("ls --where store")).len(), 3);
}

#[test]
fn a_trashed_subagent_is_held_with_its_parent() {
    let world = World::new();
    world.hermes([
        Spec::new("root").days(100),
        Spec::new("sub").days(100).parent("root"),
        Spec::new("other").days(100),
    ]);
    world.run("rm sub --trash --yes").exits(0);
    world.write("policy.kdl", r#"store "hermes"; hold "case" reason="Audit" { match { id "root"; }; }"#);
    assert_eq!(ids(&world.json("ls --held case --policy policy.kdl")), ["root", "sub"]);
    assert_eq!(ids(&world.json("ls --held another --policy policy.kdl")), [""; 0]);
    assert_eq!(ids(&world.json("ls --held case --where trash --policy policy.kdl")), ["sub"]);
    assert_eq!(world.json("show sub --policy policy.kdl")["session"]["holds"], json!(["case"]));

    world.write("home/.hermes/state.db", "no database");
    world.run("show sub --policy policy.kdl").exits(0).prints("Held by not known: its parent may be held");
}

#[test]
fn a_subagent_in_a_file_of_its_own_is_shown_with_its_parents_hold() {
    let world = World::new();
    let mut codex = world.codex([]);
    let root = codex.add(Spec::new("root").days(100)).unwrap();
    let helper = codex.add(Spec::new("helper").days(100).parent(&root)).unwrap();
    codex.close().unwrap();
    world.write("policy.kdl", format!(r#"store "codex"; hold "case" reason="Audit" {{ match {{ id "{root}"; }}; }}"#));
    world.run("apply policy.kdl --yes").exits(0);
    fs::remove_file(world.home.join(".codex/state_5.sqlite")).unwrap();
    assert_eq!(ids(&world.json("ls --held case")).len(), 2);
    assert_eq!(world.json(&format!("show {helper}"))["session"]["holds"], json!(["case"]));
}

#[test]
fn bash_completes_ids_and_runs_none() {
    let world = World::new();
    world.hermes(["alpha", "$(date)", "chat:42"].map(Spec::new));
    let script = world.run("completions bash").exits(0).stdout;
    let complete = |line: &str, word: &str, before: &str| {
        let ask = r#"retain() { "$RETAIN" "$@"; }; COMP_LINE=$1 COMP_POINT=${#1} COMP_WORDS=($1); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
            _retain_with_ids retain "$2" "$3"; echo "${COMPREPLY[@]}""#;
        let mut bash = world.program("bash");
        bash.env("RETAIN", env!("CARGO_BIN_EXE_retain"));
        world.finish(bash.args(["-c", &format!("{script}{ask}"), "bash", line, word, before])).stdout
    };
    assert_eq!(complete("retain rm --yes al", "al", "--yes"), "alpha\n");
    assert_eq!(complete("retain trash purge $", "$", "purge"), "\\$\\(date\\)\n");
    assert_eq!(complete("retain show chat:4", "4", ":"), "42\n");
    assert_eq!(complete("retain show --format ma", "ma", "--format"), "markdown\n");
}

#[test]
fn a_pager_may_be_a_pipeline_and_has_ctrl_c_to_itself() {
    let world = World::new();
    world.hermes([Spec::new("a").title("Kiwi")]);
    let pager = "trap '' INT; head -n 1 | tr a-z A-Z; read -r key </dev/tty";
    let shown = world.at_terminal("show a", &[("TERM", "xterm"), ("NO_COLOR", "1"), ("PAGER", pager)]);
    shown.showing("KIWI").typed("\u{3}q\n", &world).exits(0);
}

#[test]
fn subagents_in_a_sessions_folder_follow_its_own_messages() {
    let world = World::new();
    let mut claude = world.claude_code([]);
    let root = claude.add(Spec::new("root").days(100).messages(1).text("mango")).unwrap();
    let helper = claude.add(Spec::new("helper").days(100).messages(1).text("kiwi").parent(&root)).unwrap();
    let read = || world.json(&format!("show {root}"))["messages"].clone();
    let messages = read();
    let said = Vec::from_iter(messages.as_array().unwrap().iter().map(|it| json!([it["subagent"], it["text"]])));
    assert_eq!(said, [json!([null, "mango"]), json!([helper, "kiwi"])]);
    world.run(&format!("show {root}")).exits(0).prints(&format!("in {helper}"));
    world.run(&format!("rm {root} --trash --yes")).exits(0);
    assert_eq!(read(), messages);
}

#[test]
fn a_plans_short_id_is_not_the_beginning_of_one_in_the_trash() {
    let world = World::new();
    world.hermes(["20260101_a_trashed", "20260101_b_stored"].map(|name| Spec::new(name).days(100)));
    world.run("rm 20260101_a_trashed --trash --yes").exits(0);
    world.policy("hermes", r#"delete after="90d""#);
    world.run("plan policy.kdl").exits(0).prints("20260101_b");
}

#[test]
fn a_session_whose_holds_cannot_be_read_is_shown_and_says_so() {
    let world = World::new();
    world.hermes([Spec::new("kept").days(200), Spec::new("trashed").days(200)]);
    world.run("keep kept").exits(0);
    world.run("rm trashed --trash --yes").exits(0);
    world.write("home/.hermes/.retain/holds.json", "{");
    for id in ["kept", "trashed"] {
        world.run(&format!("show {id}")).exits(0).prints("Held by not known").prints("holds.json");
        world.run(&format!("show {id} --format json")).exits(0).complains("holds.json");
    }
}

/// Each time that the agent closes its database, SQLite removes the `-wal` and the `-shm`.
#[test]
fn a_store_is_read_beside_an_agent_that_keeps_opening_and_closing_it() {
    let world = World::new();
    let db = world.hermes([Spec::new("a")]).db;
    std::thread::scope(|scope| {
        let reader = scope.spawn(|| (0..30).for_each(|_| assert_eq!(ids(&world.json("ls")), ["a"])));
        while !reader.is_finished() {
            rusqlite::Connection::open(&db).unwrap().execute_batch("SELECT 1 FROM sessions WHERE 0").unwrap();
        }
    });
}
