//! Claude Code, on generated folders only.

use std::fs;
use std::os::unix::fs::symlink;

use retain_engine::decide::Cause;
use retain_engine::session::Fact::Known;
use retain_synth::{ClaudeCode, Spec, Store};
use serde_json::json;

use crate::support::{Check, DELETE, KEEP, NOW, TRASH, World, skip};

/// A folder with a session of each of these names, all 100 days old.
fn store<const N: usize>(names: [&str; N]) -> (World, ClaudeCode, [String; N]) {
    let world = World::of("claude-code");
    let mut claude = ClaudeCode::create(&world.path, NOW).unwrap();
    let ids = names.map(|name| claude.add(Spec::new(name).days(100)).unwrap());
    (world, claude, ids)
}

#[test]
fn a_session_is_all_of_its_paths_and_nothing_else() {
    let (world, mut claude, []) = store([]);
    let memory = claude.memory("shop", 300).unwrap();
    let lost = "00000000-0000-4000-8000-000000000000";
    world.put(memory.with_file_name(format!("{lost}.jsonl")), "{}", 300).unwrap();
    world.put(claude.folder("shop").join(lost).join("subagents/agent-1.jsonl"), "{}", 300).unwrap();
    world.put(claude.folder("shop").join("notes.jsonl"), "{}", 300).unwrap();
    for other in ["history.jsonl", "plans/a.md", "paste-cache/1.txt", "tasks/team/1.json"] {
        world.put(claude.data.join(other), "{}", 300).unwrap();
    }
    let untouchable = world.tree();

    let old = claude.add(Spec::new("old").days(100)).unwrap();
    claude.files(&old, 100).and(claude.add(Spec::new("helper").days(100).parent(&old))).unwrap();
    world.put(claude.folder("moved").join(format!("{old}.orphaned-1-a.jsonl")), "{}", 100).unwrap();
    for more in ["uploads/@/a.png", "image-cache/@/1.png", "dev-mods/@/a.js", "todos/@-agent-@.json"] {
        world.put(claude.data.join(more.replace('@', &old)), "{}", 100).unwrap();
    }
    let flat = json!({"type": "user", "isSidechain": true, "sessionId": old});
    world.put(claude.folder("shop").join("agent-a1.jsonl"), flat.to_string(), 100).unwrap();
    assert_eq!(*world.apply(DELETE).session("agent-a1").family.clone().unwrap(), *old);
    world.assert_is(&untouchable);
}

#[test]
fn any_sign_of_activity_counts_towards_age_and_only_records_towards_rank() {
    let (world, mut claude, [restamped, delegating, backdated]) = store(["restamped", "delegating", "backdated"]);
    let path = claude.transcript(&restamped).unwrap();
    world.put(&path, fs::read(&path).unwrap(), 5).unwrap();
    claude.add(Spec::new("helper").days(5).parent(&delegating)).unwrap();
    claude.append(&backdated, json!({"type": "user", "timestamp": world.iso(20.0).unwrap()})).unwrap();
    assert_eq!(world.plan(DELETE).gone(), [""; 0]);
    let ranked = world.plan(r#"rule "few" { keep last=1; delete after="2d" }"#);
    assert_eq!((ranked.session(&backdated).cause, ranked.gone().len()), (Cause::Kept, 2));
}

#[test]
fn titles_and_tags_are_found_anywhere_and_only_at_the_top_of_a_record() {
    let (world, claude, [marked, cleared]) = store(["marked", "cleared"]);
    let filler = json!({"type": "user", "message": {"content": [{"tag": "inner", "text": "x".repeat(200_000)}]}});
    for id in [&marked, &cleared] {
        claude.append(id, filler.clone()).and(claude.tag(id, "keep")).unwrap();
    }
    claude.append(&marked, json!({"type": "custom-title", "customTitle": "Cart fix"})).unwrap();
    claude.append(&marked, json!({"type": "ai-title", "aiTitle": "Something else"})).unwrap();
    claude.append(&marked, filler).and(claude.tag(&cleared, "")).unwrap();
    assert_eq!(world.facts(&marked).title, Known("Cart fix".into()));
    for condition in [r#"tags "keep" "inner""#, r#"title "Cart*""#] {
        let rules = format!(r#"rule "dear" {{ match {{ {condition} }}; keep "forever" }}; {DELETE}"#);
        assert_eq!(world.plan(&rules).gone(), [&cleared]);
    }
}

#[test]
fn a_session_that_a_process_or_a_job_has_loaded_stays() {
    let (world, claude, [running, crashed, job, contained]) = store(["running", "crashed", "job", "contained"]);
    claude.running(&running, std::process::id()).and(claude.running(&crashed, 2_000_000_000)).unwrap();
    world.put(".claude/jobs/1/state.json", json!({"sessionId": job}).to_string(), 1).unwrap();
    let foreign = json!({"pid": 2_000_000_001, "pidDomain": "pid:[1]", "sessionId": contained});
    world.put(".claude/sessions/2000000001.json", foreign.to_string(), 1).unwrap();
    assert_eq!(world.plan(DELETE).session(&running).cause, Cause::Active);
    if cfg!(target_os = "linux") {
        assert_eq!(world.plan(DELETE).gone(), [&crashed]);
        let reused = json!({"pid": std::process::id(), "procStart": "1", "sessionId": running});
        world.put(format!(".claude/sessions/{}.json", std::process::id()), reused.to_string(), 1).unwrap();
        assert_eq!(world.plan(DELETE).gone().len(), 2);
    }
}

#[test]
fn a_session_begun_or_continued_in_desktop_is_pinned() {
    let (world, mut claude, [continued, buried, plain]) = store(["continued", "buried", "plain"]);
    claude.add(Spec::new("begun").days(100).pinned()).unwrap();
    let long = json!({"type": "progress", "text": "x".repeat(200_000)});
    claude.append(&buried, long.clone()).unwrap();
    for id in [&continued, &buried] {
        claude.append(id, json!({"type": "user", "entrypoint": "claude-desktop"})).unwrap();
    }
    claude.append(&buried, long).unwrap();
    assert_eq!(world.apply(DELETE).gone(), [plain]);
}

#[test]
fn a_session_stays_while_a_survivor_links_into_its_folder() {
    let (world, mut claude, [base]) = store(["base"]);
    let [helper, fork] =
        [Spec::new("helper").days(100).parent(&base), Spec::new("fork").days(5)].map(|spec| claude.add(spec).unwrap());
    let link = world
        .put(claude.folder("shop").join(fork).join("subagents/own.jsonl"), "", 5)
        .unwrap()
        .with_file_name("link.jsonl");
    world.link(claude.transcript(&helper).unwrap(), link, 5.0);
    assert_eq!(world.apply(DELETE).session(&base).cause, Cause::Needed);

    assert_eq!(world.apply(r#"rule "new" { when "session.age < days(9)"; trash after="1d" }"#).gone().len(), 1);
    assert_eq!(world.apply(DELETE).gone(), [""; 0]);
}

#[test]
fn a_warning_names_the_setting_unless_retain_gets_there_first() {
    let (world, mut claude, []) = store([]);
    claude.add(Spec::new("kept").days(10)).unwrap();
    assert!(world.plan(DELETE).warning("own-cleanup").unwrap().contains("`cleanupPeriodDays`"));
    assert_eq!(world.plan(r#"rule "save" { trash after="25d" grace="forever" }"#).warning("own-cleanup"), None);
    claude.cleanup_period(3650).unwrap();
    assert_eq!(world.plan(DELETE).warning("own-cleanup"), None);
    assert!(world.with_var("CLAUDE_CONFIG_DIR", world.path.join("absent")).preview(KEEP).stores.is_empty());
}

/// Deletes all that is old but for what `condition` matches.
fn holding(condition: &str) -> String {
    format!(r#"hold "case" reason="Legal" {{ match {{ {condition} }} }}; {DELETE}"#)
}

#[test]
fn a_stale_copy_in_another_project_hides_nothing_from_a_hold() {
    let (world, claude, [id, other]) = store(["copied", "other"]);
    claude.append(&id, json!({"type": "custom-title", "customTitle": "Audit"})).and(claude.tag(&id, "new")).unwrap();
    let turn = json!({"type": "user", "timestamp": world.iso(120.0).unwrap(), "cwd": "/a", "customTitle": "Draft"});
    let stale = format!("{turn}\n{}\n", json!({"type": "tag", "tag": "old"}));
    world.put(claude.data.join(format!("projects/-a/{id}.jsonl")), stale, 95).unwrap();
    for condition in [r#"tags "new""#, r#"tags "old""#, r#"title "Audit""#] {
        assert_eq!(world.plan(&holding(condition)).gone(), [&other], "{condition}");
    }
    assert_eq!(world.plan(&holding(r#"project "~/work/shop""#)).session(&id).cause, Cause::Held);
}

#[test]
fn the_users_title_counts_from_any_copy_whatever_its_time() {
    for turn_days in [100.0, 95.0] {
        let (world, claude, [id, other]) = store(["copied", "other"]);
        let mut copy = fs::read_to_string(claude.transcript(&id).unwrap()).unwrap();
        copy += &format!("{}\n", json!({"type": "user", "timestamp": world.iso(turn_days).unwrap()}));
        claude.append(&id, json!({"type": "custom-title", "customTitle": "[keep] me"})).unwrap();
        world.put(claude.data.join(format!("projects/-b/{id}.jsonl")), copy, 95).unwrap();
        assert_eq!(world.plan(&holding(r#"title "*keep*""#)).gone(), [&other]);
    }
}

#[test]
fn copies_with_the_same_last_turn_are_equally_recent_whatever_their_times() {
    let (world, claude, []) = store([]);
    let id = "00000000-0000-4000-8000-000000000001";
    for (project, days) in [("a", 200), ("b", 150)] {
        let turn = json!({"type": "user", "timestamp": world.iso(200.0).unwrap(), "cwd": format!("/{project}")});
        world.put(claude.data.join(format!("projects/-{project}/{id}.jsonl")), turn.to_string(), days).unwrap();
    }
    assert_eq!(world.plan(&holding(r#"project "/a""#)).session(id).cause, Cause::Held);
}

#[test]
fn activity_behind_a_symlink_counts_and_its_target_is_never_removed() {
    for (days, goes) in [(1, false), (100, true)] {
        let (world, claude, [id]) = store(["linked"]);
        let (folder, outside) = (claude.folder("shop").join(&id), world.outside("disk"));
        let helper = world.put(outside.join("subagents/agent-1.jsonl"), "{}", days).unwrap();
        let _ = fs::remove_dir_all(&folder);
        world.link(&outside, &folder, 100.0);
        assert_eq!((world.apply(DELETE).gone().len(), helper.exists()), (goes.into(), true));
    }
}

#[test]
fn a_transcript_stays_while_another_is_a_symlink_to_it() {
    let (world, claude, [id, other]) = store(["original", "other"]);
    let second = claude.folder("shop").join("00000000-0000-4000-8000-000000000001.jsonl");
    world.link(format!("{id}.jsonl"), second, 100.0);
    assert_eq!(world.apply(DELETE).gone(), [other]);
}

#[test]
fn a_session_with_a_transcript_behind_a_symlink_stays_and_the_others_go() {
    let (world, claude, [moved, linked, plain]) = store(["moved", "linked", "plain"]);
    let outside = world.outside("disk");
    symlink(claude.folder("shop"), claude.folder("renamed")).unwrap();
    let plan = world.plan(DELETE);
    assert_eq!((plan.gone().len(), plan.warning("transcript-symlink")), (3, None));

    let target = world.put(outside.join(format!("{moved}.jsonl")), "{}", 1).unwrap();
    symlink(&outside, claude.folder("elsewhere")).unwrap();
    let other_project = claude.folder("billing");
    fs::create_dir(&other_project)
        .and_then(|()| symlink(&target, other_project.join(format!("{linked}.jsonl"))))
        .unwrap();
    let report = world.apply(DELETE);
    assert_eq!(report.gone(), [&plain]);
    assert!(report.warning("transcript-symlink").is_some() && target.exists());
}

#[test]
fn a_run_leaves_no_link_to_a_project_dangling() {
    let (world, claude, [id]) = store(["only"]);
    symlink(claude.folder("shop"), claude.folder("renamed")).unwrap();
    assert_eq!(world.apply(DELETE).gone(), [id]);
    assert_eq!(world.plan(DELETE).warning("cannot-remove"), None);
}

#[test]
fn a_long_or_damaged_mark_still_meets_its_hold() {
    let long = json!({"type": "custom-title", "customTitle": "x".repeat(5000) + " audit"}).to_string();
    for (lines, condition, is_held) in [
        (&*long, r#"title "*audit*""#, true),
        (r#"{"type":"custom-title","customTitle":"audit \ud83d"}"#, r#"title "audit*""#, true),
        (r#"{"type":"custom-title","customTitle":"other \ud83d"}"#, r#"title "audit*""#, false),
        (r#"{"type":"us{"type":"custom-title","customTitle":"audit"}"#, r#"title "audit""#, true),
        (r#"{"type":"us{"type":"tag","tag":"audit"}"#, r#"tags "audit""#, true),
        ("{\"type\":\"tag\",\"ta\n{\"type\":\"tag\",\"tag\":\"other\"}", r#"tags "audit""#, false),
        (r#"{"type":"us"#, r#"tags "audit""#, false),
    ] {
        let (world, claude, [id]) = store(["marked"]);
        let path = claude.transcript(&id).unwrap();
        world.put(&path, fs::read_to_string(&path).unwrap() + lines, 100).unwrap();
        assert_eq!(world.plan(&holding(condition)).gone().is_empty(), is_held, "{lines}");
    }
}

#[test]
fn a_transcript_without_any_record_stays_unless_it_is_empty() {
    let (world, claude, [garbled, empty]) = store(["garbled", "empty"]);
    world.put(claude.transcript(&garbled).unwrap(), "\0\0noise", 100).unwrap();
    world.put(claude.transcript(&empty).unwrap(), "", 100).unwrap();
    let report = world.apply(DELETE);
    assert_eq!(report.gone(), [&empty]);
    assert!(report.warning("transcript-unreadable").unwrap().contains(&garbled));
}

#[test]
fn a_job_protects_every_session_that_its_files_name_in_any_shape() {
    let (world, _, [torn, keyed, plain]) = store(["torn", "keyed", "plain"]);
    let half_written = [format!(r#"{{"sessionId":"{torn}","name":"caf"#).as_bytes(), b"\xc3"].concat();
    world.put(".claude/jobs/1/state.json", half_written, 1).unwrap();
    world.put(".claude/daemon/roster.json", json!({"workers": {keyed: 1}}).to_string(), 1).unwrap();
    assert_eq!(world.plan(DELETE).gone(), [plain]);
}

#[test]
fn a_list_of_jobs_that_breaks_off_may_have_named_any_session() {
    for (file, key) in [("daemon/roster.json", "sessionId"), ("jobs/1/state.json", "jobId")] {
        let (world, _, [first, _]) = store(["first", "second"]);
        world.put(format!(".claude/{file}"), format!(r#"{{"{key}":"{first}","#), 1).unwrap();
        assert_eq!(world.plan(DELETE).gone(), [""; 0], "{file}");
    }
}

#[test]
fn the_longest_period_is_native_and_the_shortest_is_warned_of() {
    let (world, claude, [_]) = store(["old"]);
    let world = world.working_in("work/shop");
    for (user, project, due, deciding) in
        [(3650, 7, 0, "shop/.claude"), (7, 3650, 0, "home/.claude"), (60, 7, 1, "shop/")]
    {
        claude.cleanup_period(user).unwrap();
        world.put("work/shop/.claude/settings.json", json!({"cleanupPeriodDays": project}).to_string(), 1).unwrap();
        assert_eq!(world.plan(r#"rule "own" { delete after="native" }"#).gone().len(), due);
        let plan = world.plan(KEEP);
        let warning = plan.warning("own-cleanup").unwrap();
        assert!(warning.contains("after 7d") && warning.contains(deciding), "{warning}");
    }
}

#[test]
fn desktop_sessions_are_threatened_only_by_a_period_of_their_own() {
    let (world, mut claude, []) = store([]);
    claude.add(Spec::new("desktop").days(20).pinned()).unwrap();
    assert_eq!(world.plan(DELETE).warning("own-cleanup"), None);
    world.put(".claude/settings.json", r#"{"desktopSessionCleanupPeriodDays": 60}"#, 1).unwrap();
    assert!(world.plan(DELETE).warning("own-cleanup").unwrap().contains("`desktopSessionCleanupPeriodDays`"));
}

#[test]
fn a_fact_on_which_equally_recent_copies_disagree_is_unknown() {
    let (world, claude, [id]) = store(["copied"]);
    let copy = fs::read_to_string(claude.transcript(&id).unwrap()).unwrap().replace("work/shop", "a");
    world.put(claude.data.join(format!("projects/-a/{id}.jsonl")), copy, 100).unwrap();
    assert_eq!(world.plan(&holding(r#"project "~/work/shop""#)).gone(), [""; 0]);
    assert_eq!(world.plan(&holding(r#"branch "other""#)).gone(), [&id]);
}

#[test]
fn a_process_has_ended_only_if_it_was_of_this_machine_and_this_namespace() {
    let Ok(namespace) = fs::read_link("/proc/self/ns/pid") else { return skip("there is no /proc") };
    let (world, _, [id]) = store(["loaded"]);
    world.put("etc/machine-id", "ours\n", 1).unwrap();
    let namespace = namespace.display();
    for (domain, due) in [
        (format!("linux:ours:{namespace}"), 1),
        (format!("linux:theirs:{namespace}"), 0),
        ("linux:ours:pid:[1]".to_owned(), 0),
        ("darwin".to_owned(), 0),
    ] {
        let process = json!({"pid": 2_000_000_001, "pidDomain": domain, "sessionId": id});
        world.put(".claude/sessions/2000000001.json", process.to_string(), 1).unwrap();
        assert_eq!(world.plan(DELETE).gone().len(), due, "{domain}");
    }
}

#[test]
fn a_managed_period_beats_the_users_wherever_it_is_set() {
    for file in [
        "etc/claude-code/managed-settings.json",
        "etc/claude-code/managed-settings.d/10-keep.json",
        "Library/Application Support/ClaudeCode/managed-settings.json",
        ".claude/remote-settings.json",
    ] {
        let (world, claude, [_]) = store(["old"]);
        for (user, managed, due) in [(30, 365, 0), (365, 30, 1)] {
            claude
                .cleanup_period(user)
                .and(world.put(file, json!({"cleanupPeriodDays": managed}).to_string(), 1))
                .unwrap();
            assert_eq!(world.plan(r#"rule "own" { delete after="native" }"#).gone().len(), due, "{file}");
            assert!(!world.plan(KEEP).warning("own-cleanup").unwrap().contains(".claude/settings.json"));
        }
    }
}

/// A session that went to `/srv/audited` in the middle of a long transcript, and another.
fn wandering() -> (World, [String; 2]) {
    let (world, claude, ids) = store(["wandering", "other"]);
    let filler = json!({"type": "user", "entrypoint": "cli", "text": "x".repeat(200_000)});
    for record in [filler.clone(), json!({"type": "user", "cwd": "/srv/audited"}), filler.clone(), filler] {
        claude.append(&ids[0], record).unwrap();
    }
    (world, ids)
}

#[test]
fn a_hold_tries_every_directory_that_a_session_worked_in_and_a_rule_the_first() {
    let (world, [_, other]) = wandering();
    assert_eq!(world.plan(&holding(r#"project "/srv/audited""#)).gone(), [other]);
    let rule = r#"rule "there" { match { project "/srv/audited" }; delete after="1d" }"#;
    assert_eq!(world.plan(rule).gone(), [""; 0]);
}

#[test]
fn a_later_hold_tries_every_directory_of_a_session_in_the_trash() {
    let (world, [_, other]) = wandering();
    world.apply(r#"rule "old" { trash after="90d" grace="1d" }"#);
    let purges = world.later(5).plan(&holding(r#"project "/srv/audited""#)).purges;
    assert_eq!(purges.iter().map(|bundle| &*bundle.sessions[0]).collect::<Vec<_>>(), [other]);
}

#[test]
fn the_backup_of_a_swept_base_stays_for_the_fork_that_links_to_it() {
    let (world, mut claude, [base]) = store(["base"]);
    let world = world.with_stores(r#"store "claude-code" backup=#true"#);
    let fork = claude.add(Spec::new("fork").days(5)).unwrap();
    let link = world.put(claude.folder("shop").join(fork).join("subagents/own.jsonl"), "", 5).unwrap();
    world.link(claude.transcript(&base).unwrap(), link.with_file_name("link.jsonl"), 5.0);
    world.apply(r#"rule "all" { keep "forever" }"#);
    fs::remove_file(claude.transcript(&base).unwrap()).unwrap();
    assert_eq!(world.plan(DELETE).purges, []);
}

#[test]
fn a_hold_covers_the_directories_of_subagents_also_in_the_trash() {
    let (world, claude, [sent, _]) = store(["sent", "other"]);
    let record = json!({"type": "user", "isSidechain": true, "cwd": "/audit/.claude/worktrees/agent-1"});
    world.put(claude.folder("shop").join(&sent).join("subagents/agent-1.jsonl"), format!("{record}\n"), 100).unwrap();
    let hold = r#"hold "case" reason="Audit" { match { project "/audit" } }"#;
    let plan = world.plan(&format!("{hold}; {DELETE}"));
    assert!(plan.gone().len() == 1 && plan.gone() != [&sent]);
    world.apply(TRASH);
    assert_eq!(world.later(100).plan(&format!("{hold}; {KEEP}")).purges.len(), 1);
}

#[test]
fn long_records_hide_neither_the_first_turn_nor_the_last() {
    let (world, claude, [id]) = store(["long"]);
    let record = |kind, entrypoint, days, bytes| {
        let said = json!({"role": kind, "content": "x".repeat(bytes)});
        json!({"type": kind, "cwd": "/shop", "entrypoint": entrypoint, "timestamp": world.iso(days).unwrap(), "message": said})
    };
    let queued = json!({"type": "queue-operation", "content": "x".repeat(70_000)});
    let write = |records: &[_]| {
        let text: String = records.iter().map(|record| format!("{record}\n")).collect();
        world.put(claude.transcript(&id).unwrap(), text, 100).unwrap();
    };
    let (filler, last) = (record("assistant", "cli", 150.0, 140_000), record("user", "cli", 140.0, 1));
    write(&[queued, record("user", "claude-desktop", 200.0, 1), filler.clone(), last]);
    assert_eq!(world.plan(DELETE).gone(), [""; 0]);

    let start = [record("user", "cli", 200.0, 1), filler];
    write(&[&start[..], &[record("user", "cli", 101.0, 70_000), record("attachment", "cli", 101.0, 1)]].concat());
    let mut claude = claude;
    let older = claude.add(Spec::new("older").days(120)).unwrap();
    assert_eq!(world.plan(r#"rule "old" { keep last=1 per="store"; delete after="90d" }"#).gone(), [older]);
}

#[test]
fn a_hold_on_a_project_covers_a_session_whose_subagents_are_behind_a_link() {
    let (world, claude, [linked, other]) = store(["linked", "other"]);
    let folder = world.put(world.outside("disk").join("subagents/agent-1.jsonl"), "{}", 200).unwrap();
    world.link(folder.ancestors().nth(2).unwrap(), claude.folder("shop").join(linked), 200.0);
    let plan =
        world.later(200).plan(&format!(r#"hold "case" reason="Audit" {{ match {{ project "/audit" }} }}; {DELETE}"#));
    assert_eq!(plan.gone(), [other]);
}
