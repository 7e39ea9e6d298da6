//! What a prune does to rows and files, and what it reports.

use retain_synth::{Spec, Store, Zuno, inspect};
use serde_json::{Value, json};

use super::{prune, selected, texts};
use crate::world::{NOW, World};

const ALL: &str = "prune --older-than 90 --all-projects";

/// An old session with tool output and the only snapshot of its project, and a young one in another project.
fn two_projects() -> (World, Zuno) {
    let world = World::new();
    let zuno = world.zuno([Spec::new("old").days(100).learning(), Spec::new("young").project("blog").days(10)]);
    zuno.tool_output("ses_old", 100, None).unwrap();
    zuno.snapshot("shop", 100).unwrap();
    (world, zuno)
}

fn items<'a>(report: &'a Value, key: &str) -> Vec<&'a Value> {
    report["artifacts"]["items"].as_array().unwrap().iter().map(|item| &item[key]).collect()
}

#[test]
fn a_preview_is_one_stable_line_and_leaves_no_trace() {
    let (world, zuno) = two_projects();
    let before = world.tree();
    let line = format!("{ALL} --format json");
    let preview = world.run(&line).exits(0);
    assert_eq!(preview.stdout.lines().count(), 1);
    assert_eq!(world.run(&line).stdout, preview.stdout);
    let keys = "action selected_session_ids excluded database total_rows total_bytes cost tokens input output \
                reasoning cache_read cache_write artifacts items path kind reason removed changed_sessions warnings";
    let places: Vec<_> = keys.split(' ').map(|key| preview.stdout.find(&format!("\"{key}\":")).unwrap()).collect();
    assert!(places.is_sorted());

    let report = preview.json();
    assert_eq!((&report["action"], &report["changed_sessions"]), (&json!("preview"), &json!(0)));
    assert_eq!(items(&report, "kind"), ["snapshot_store", "tool_output"]);
    assert_eq!(items(&report, "reason"), ["unreferenced_snapshot", "deleted_session:ses_old"]);
    assert_eq!(items(&report, "removed"), [false, false]);
    world.run(ALL).exits(0).snapshot("prune-preview");
    assert_eq!(world.tree(), before);
    assert!(!zuno.data.join(".retain").exists());
}

#[test]
fn the_tables_are_listed_in_zunos_order_with_zeros() {
    for (format, count) in [(9, 23), (15, 26)] {
        let world = World::new();
        Zuno::create(&world.home, format, NOW).unwrap().close().unwrap();
        let report = prune(&world, "");
        let names: Vec<_> = report["database"]["tables"].as_array().unwrap().iter().map(|it| &it["table"]).collect();
        assert_eq!(names.len(), count);
        assert_eq!([names[0], names[17], names[20]], ["session_note_operation", "session", "verification_receipt"]);
    }
}

#[test]
fn cost_and_tokens_are_sums_over_the_selection() {
    let world = World::new();
    let spent =
        |name, days| Spec::new(name).days(days).set("cost", 1.25).set("tokens_input", 7).set("tokens_cache_read", 3);
    world.zuno([spent("a", 100), spent("b", 100), spent("young", 10)]);
    for flags in ["", "--delete --yes"] {
        let rows = &prune(&world, flags)["database"];
        assert_eq!([&rows["cost"], &rows["tokens"]["input"], &rows["tokens"]["cache_read"]], [2.5, 14.0, 6.0]);
    }
}

#[test]
fn a_deletion_is_its_preview() {
    let (world, zuno) = two_projects();
    let in_checkout =
        [("ses_old", "shop"), ("ses_young", "blog")].map(|(id, at)| zuno.tool_output(id, 100, Some(at)).unwrap());
    let preview = prune(&world, "");
    let rows = inspect::dump(&zuno.db).unwrap();
    let done = prune(&world, "--delete --yes");
    assert_eq!((&done["action"], &done["changed_sessions"]), (&json!("delete"), &json!(1)));
    assert_eq!((&done["database"], items(&done, "path")), (&preview["database"], items(&preview, "path")));
    assert_eq!(items(&done, "removed"), [true; 3]);
    assert!(items(&done, "path").iter().all(|path| !std::fs::exists(path.as_str().unwrap()).unwrap()));
    assert_eq!(in_checkout.map(|path| path.exists()), [false, true]);
    let left = inspect::dump(&zuno.db).unwrap();
    let gone: usize = rows.iter().map(|(table, rows)| rows.len() - left[table].len()).sum();
    assert_eq!(done["database"]["total_rows"], gone);
}

#[test]
fn an_empty_database_gets_one_warning_about_snapshots() {
    let world = World::new();
    let snapshot = world.zuno([]).snapshot("shop", 100).unwrap();
    for flags in ["", "--delete --yes"] {
        let report = prune(&world, flags);
        assert!(matches!(texts(&report["warnings"])[..], [warning] if warning.contains("snapshot")), "{report}");
        assert!(items(&report, "path").is_empty() && snapshot.exists());
    }
}

#[test]
fn with_nothing_selected_no_orphan_is_swept() {
    let world = World::new();
    let (orphan, _) = world.zuno([Spec::new("young")]).attachment("nobody's", 100).unwrap();
    assert_eq!(prune(&world, "--delete --yes")["warnings"], json!([]));
    assert!(orphan.exists());
}

#[test]
fn with_no_survivor_the_snapshots_stay() {
    let (world, zuno) = two_projects();
    for flags in ["", "--delete --yes"] {
        let report = world.json(&format!("prune --older-than 0 --all-projects {flags}"));
        assert_eq!(items(&report, "kind"), ["tool_output"]);
        assert!(texts(&report["warnings"]).concat().contains("snapshot"));
    }
    assert_eq!(zuno.ids().unwrap().len(), 0);
}

#[test]
fn a_digest_in_a_survivors_prose_keeps_its_object() {
    let world = World::new();
    let mut zuno = world.zuno([]);
    let (object, digest) = zuno.attachment("picture", 100).unwrap();
    zuno.add(Spec::new("old").days(100).text(&digest)).unwrap();
    zuno.add(Spec::new("young").text(format!("see {digest} above"))).unwrap();
    zuno.close().unwrap();
    let warnings = texts(&prune(&world, "--delete --yes")["warnings"]).concat();
    assert!(warnings.contains("free text") && warnings.contains("1 ") && !warnings.contains("objects"), "{warnings}");
    assert!(object.exists());
}

#[test]
fn an_archive_does_not_ask_and_selects_what_a_deletion_would() {
    let (world, _) = two_projects();
    let preview = prune(&world, "");
    let archived = prune(&world, "--archive");
    assert_eq!(archived["action"], json!({ "archive": { "at_ms": NOW.as_millisecond() } }));
    assert_eq!(archived["database"], preview["database"]);
    assert!(items(&archived, "path").is_empty());
    assert_eq!([selected(&archived), selected(&prune(&world, "--delete --yes"))], ["old", "old"]);
}

#[test]
fn a_removal_must_be_confirmed_even_of_nothing() {
    let (world, zuno) = two_projects();
    let before = world.tree();
    for line in [&format!("{ALL} --delete"), &format!("{ALL} --trash"), "prune --older-than 9999 --delete"] {
        assert_eq!(world.run_with_input(line, "yes\n").exits(3).complains("--yes").stdout, "");
    }
    let answer = |keys| world.at_terminal(&format!("{ALL} --delete"), &[]).prompted().typed(keys, &world);
    answer("no\n").exits(3).prints("project learning is detached and kept");
    assert_eq!(world.tree(), before);
    answer("Y\n").exits(0).prints("Done: 1 deleted");
    assert_eq!(zuno.ids().unwrap(), ["ses_young"]);
}

#[test]
fn a_forced_deletion_of_a_shared_session_says_so() {
    let world = World::new();
    world.zuno([Spec::new("public").days(100).shared()]);
    world.run(&format!("{ALL} --delete --yes --include-shared")).exits(3).complains("local rows were not deleted");
    let report = prune(&world, "--delete --yes --include-shared --force");
    let is_exact = |warning: &&str| {
        warning.starts_with("remote unshare failed for shared session ses_public: ")
            && warning
                .ends_with("; local rows were deleted because --force was supplied and the remote copy may survive")
    };
    assert!(texts(&report["warnings"]).iter().any(is_exact), "{report}");
}

#[test]
fn has_no_limit_and_can_be_undone_from_the_trash() {
    let world = World::new();
    world.wave((0..25).map(|n| Spec::new(format!("s{n}")).days(100)));
    let before = world.tree();
    assert_eq!(prune(&world, "--trash --yes")["changed_sessions"], 25);
    world.run("restore --all --yes").exits(0);
    assert_eq!(world.tree(), before);
}

#[test]
fn needs_one_store_and_one_action() {
    let world = World::new();
    world.run(ALL).exits(1).complains("no store was found");
    world.zuno([Spec::new("a").days(100)]);
    world.hermes([Spec::new("b").days(100)]);
    world.run(ALL).exits(2).complains("choose one of these: --store zuno=");
    assert_eq!(selected(&prune(&world, "--store hermes")), "b");
    for flags in ["--archive --delete", "--trash --delete", "--project shop", "--by size"] {
        world.run(&format!("{ALL} {flags}")).exits(2);
    }
    world.run("prune").exits(2).complains("--older-than");
}
