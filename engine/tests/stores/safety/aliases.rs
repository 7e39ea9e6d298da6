//! A hold covers what it names under that thing's other names too: a project's, a remote's, and a store's.

use std::fs;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::fs::symlink;

use retain_engine::Selection;
use retain_engine::host::Step;
use retain_engine::job::{KeepRequest, Task};
use retain_engine::policy::Action;
use retain_engine::review::Diff;
use retain_synth::Database;

use super::identity::prune;
use super::spoiling::{checkout, is_run_as_nobody};
use crate::support::chats::{chats, db, execute, with_lines};
use crate::support::{Check, DELETE, KEEP, Kind, TRASH, Watcher, World, failure};

fn hold(line: &str) -> String {
    format!(r#"hold "case" reason="Audit" {{ match {{ {line} }} }};"#)
}

fn keep(world: &World, id: &str) {
    world.perform(&Task::Keep(KeepRequest { ids: [id.to_owned()].into(), ..KeepRequest::default() }));
}

#[test]
fn a_wildcard_in_a_hold_leads_through_a_symlink_and_outlasts_it() {
    for glob in ["~/clients/bill*", "~/clients/{billing,other}", "~/*/billing", "~/{clients/billing,other}"] {
        let (world, _sample, [_, second, _]) = Kind::Zuno.filled();
        let link = world.path.join("clients/billing");
        fs::create_dir(link.with_file_name("")).and_then(|()| symlink(world.project("billing"), &link)).unwrap();
        let policy = format!("{} {DELETE}", hold(&format!("project {glob:?}")));
        assert_eq!(world.apply(&policy).gone(), [second], "{glob}");
        fs::remove_file(link).unwrap();
        assert_eq!(world.apply(&policy).gone(), [""; 0], "{glob}");
    }
}

#[test]
fn a_wildcard_in_a_rule_does_not() {
    let (world, ..) = Kind::Zuno.filled();
    symlink(world.project("billing"), world.path.join("scratch-1")).unwrap();
    assert_eq!(world.plan(r#"rule "scratch" { match { project "~/scratch-*" }; delete after="1d" }"#).gone(), [""; 0]);
}

#[test]
fn a_hold_on_where_a_project_has_moved_covers_its_sessions_in_the_store_and_the_trash() {
    let (world, _sample, [_, second, _]) = Kind::Zuno.filled();
    let moved = world.outside("disk").join("billing");
    fs::rename(world.project("billing"), &moved).and_then(|()| symlink(&moved, world.project("billing"))).unwrap();
    let hold = hold(&format!("project {moved:?}"));
    assert_eq!(world.plan(&format!("{hold} {DELETE}")).gone(), [&second]);
    world.apply(TRASH);
    world.later(40).apply(&format!("{hold} {KEEP}"));
    assert!(matches!(&world.trash()[..], [bundle] if *bundle.sessions[0] != second && bundle.held_by.is_some()));
}

#[test]
fn a_hold_on_a_remote_covers_its_other_spellings() {
    let (world, _sample, [_, second, _]) = Kind::Zuno.filled();
    ["billing", "shop"].iter().for_each(|project| checkout(&world, project));
    let policy = format!("{} {DELETE}", hold(r#"repo "git@git.example:billing""#));
    assert_eq!(world.plan(&policy).gone(), [second]);

    let scenario = |rules| world.job(rules).scenario(Default::default(), &world.host).unwrap();
    assert_eq!(Diff::new(&scenario(DELETE), &scenario(&policy), world.host.now).sessions.len(), 2);

    let git = world.project("shop/.git");
    for (section, file) in [("include", "gone"), ("include", "~/gone"), (r#"includeIf "gitdir:/""#, "gone")] {
        fs::write(git.join("config"), format!("[{section}]\npath = {file}\n")).unwrap();
        assert_eq!(world.plan(&policy).gone(), [""; 0]);
    }
    fs::write(git.join("config"), "[core]\nbare = false\n").unwrap();
    assert_eq!(world.plan(&policy).gone().len(), 1);
    world.put(git.join("refs/remotes/origin/main"), format!("{}\n", "1".repeat(40)), 1).unwrap();
    assert_eq!(world.plan(&policy).gone(), [""; 0], "settings that were cut short");
}

#[test]
fn a_keep_follows_a_symlink_to_the_transcripts_of_another_home() {
    let (world, sample, [_, second, _]) = Kind::Codex.filled();
    let other = world.path.join("second-home");
    fs::create_dir(&other).and_then(|()| fs::copy(sample.db(), other.join("state_5.sqlite"))).unwrap();
    symlink(sample.data.join("sessions"), other.join("sessions")).unwrap();
    let other = world.with_stores(&format!(r#"store "codex" path={other:?}"#));
    other.apply(KEEP);
    assert!(!sample.data.join("sessions/.retain").exists());

    let report = other.perform(&Task::Keep(KeepRequest { ids: [second.clone()].into(), ..KeepRequest::default() }));
    assert!(report.warning("backup-skipped").unwrap().contains("symlink"));
    assert_eq!(world.apply(DELETE).gone().len(), 2);
    assert!(sample.has(&second));
}

#[test]
fn a_keep_binds_a_layout_that_reads_other_ids_from_the_same_names() {
    let (world, sample, [first, ..]) = Kind::Pi.filled();
    keep(&world, &first);
    let layout = r#"layout "logs" { transcripts "sessions/*/{id}.jsonl" }"#;
    let logs = world.with_stores(&format!(r#"store "logs" path={:?}; {layout}"#, sample.data));
    assert_eq!(logs.plan(DELETE).gone(), [""; 0]);
}

#[test]
fn two_lines_that_reach_the_same_sessions_remove_none_and_record_their_holds() {
    let (pi, sample, [first, ..]) = Kind::Pi.filled();
    let folder = sample.transcript(&first).unwrap().with_file_name("");
    let linked = pi.outside("second-home");
    symlink(sample.data.join("sessions"), linked.join("sessions")).unwrap();
    let chats = chats("", "");
    let alias = chats.outside("elsewhere").join("chats.db");
    symlink(db(&chats), &alias).unwrap();
    let twin =
        r#"layout "twin" { database "chats.db" sessions="chats" { fact "updated" "at" unit="iso"; rows "messages" } }"#;
    for (world, line) in [
        (&pi, format!(r#"store "vip" kind="pi" path={folder:?}"#)),
        (&pi, format!(r#"store "vip" kind="pi" path={linked:?}"#)),
        (&chats, format!(r#"store "twin" path={alias:?}; {twin}"#)),
    ] {
        let start = world.image();
        let both = world.with_stores(&format!("{}; {line}", world.stores));
        for store in both.run(&format!("{} {DELETE}", hold(r#"id "none""#)), &Task::Apply).unwrap().stores {
            assert!(store.gone().is_empty() && store.warning("cannot-remove").is_some(), "{line}: {store:?}");
        }
        assert!(failure(world.run(KEEP, &Task::Apply)).contains("`case`"));
        world.go_back_to(&start);
    }
}

#[test]
fn a_keep_is_on_record_once_in_each_folder_behind_a_symlink() {
    let (world, sample, ids) = Kind::Pi.filled();
    let disks = ["a", "b"].map(|name| world.outside(name));
    disks.iter().for_each(|disk| symlink(disk, sample.data.join("sessions").join(disk.file_name().unwrap())).unwrap());
    ids.iter().for_each(|id| keep(&world, id));
    let copy = fs::read_to_string(disks[0].join(".retain/holds.json")).unwrap();
    assert_eq!(copy.matches(r#""text""#).count(), ids.len());
}

#[test]
fn what_keeps_a_moved_project_outlasts_its_symlink() {
    let (world, _sample, [_, second, _]) = Kind::Zuno.filled();
    let moved = world.outside("disk").join("billing");
    fs::rename(world.project("billing"), &moved).and_then(|()| symlink(&moved, world.project("billing"))).unwrap();
    let policy = format!(r#"rule "dear" {{ match {{ project {moved:?} }}; keep "forever" }}; {DELETE}"#);
    drop(world.job(&policy).begin(&Task::Apply, "refused", &world.host).unwrap());
    fs::remove_file(world.project("billing")).unwrap();
    assert_eq!(world.apply(&policy).gone(), [second]);
    world.apply(TRASH);
    let erasing = policy.replace(DELETE, r#"rule "old" { delete after="90d" erase=#true }"#);
    assert_eq!((world.trash().len(), world.plan(&erasing).purges), (1, vec![]));
}

#[test]
fn a_hold_on_a_project_covers_its_worktrees_and_outlasts_them() {
    for repository in ["code/it/.git", "code/it/.bare", "code/it", "code/.git/modules/it"] {
        let (world, _sample, [_, second, _]) = Kind::Zuno.filled();
        let policy = format!("{} {DELETE}", hold(r#"project "~/code/it""#));
        let pointer = world.project("billing").join(".git");
        let point_to = |place: &str| fs::write(&pointer, format!("gitdir: {place}\r\n")).unwrap();

        point_to(&format!("{}/{repository}/modules/one", world.path.display()));
        assert_eq!(world.plan(&policy).gone().len(), 3, "a submodule");
        fs::write(&pointer, "").unwrap();
        assert_eq!(world.plan(&policy).gone(), [&second], "unknown");

        let up = "../".repeat(world.project("billing").strip_prefix(&world.path).unwrap().iter().count());
        point_to(&format!("{up}{repository}/worktrees/one"));
        assert_eq!(world.plan(r#"rule "it" { match { project "~/code/it" }; delete after="1d" }"#).gone(), [""; 0]);
        let keep =
            |condition| world.plan(&format!(r#"rule "dear" {{ {condition}; keep "forever" }}; {DELETE}"#)).gone().len();
        assert_eq!([keep(r#"match { project "~/code/it" }"#), keep(r#"unless { project "~/work" }"#)], [1, 3]);
        assert_eq!(world.apply(&policy).gone(), [&second], "{repository}");
        fs::remove_dir_all(world.project("billing")).unwrap();
        assert_eq!(world.apply(&policy).gone(), [""; 0], "{repository}");
    }
}

#[test]
fn unless_leaves_out_no_session_that_also_worked_in_a_worktree_of_a_kept_project() {
    let (world, sample, [_, second, _]) = Kind::ClaudeCode.filled();
    let worktree = world.outside("worktree");
    fs::write(worktree.join(".git"), format!("gitdir: {}/code/.git/worktrees/one", world.path.display())).unwrap();
    let transcript = sample.transcript(&second).unwrap();
    let turn = serde_json::json!({"type": "user", "cwd": worktree, "timestamp": "2026-01-01T00:00:00Z"});
    world.put(&transcript, format!("{}{turn}\n", fs::read_to_string(&transcript).unwrap()), 100).unwrap();
    let keep = r#"rule "dear" { match { project "~/code" }; unless { project "~/work" }; keep "forever" }"#;
    assert!(world.plan(DELETE).gone().contains(&&*second));
    assert!(!world.plan(&format!("{keep}; {DELETE}")).gone().contains(&&*second));
}

#[test]
fn a_symlink_that_loops_stops_no_store() {
    let (world, ..) = Kind::Zuno.filled();
    symlink("loop", world.path.join("loop")).unwrap();
    assert_eq!(world.plan(&format!("{} {DELETE}", hold(r#"project "~/*/nothing*""#))).gone().len(), 3);
}

#[test]
fn a_hold_tries_the_other_remotes_beside_a_recorded_one_and_in_the_trash() {
    let upstream = "[remote \"upstream\"]\nurl = up:billing\n[url \"https://git.example/acme/\"]\ninsteadOf = up:\n";
    for kind in [Kind::Codex, Kind::Zuno] {
        let (world, sample, [_, second, _]) = kind.filled();
        ["billing", "shop"].iter().for_each(|project| checkout(&world, project));
        let config = world.project("billing/.git/config");
        fs::write(&config, fs::read_to_string(&config).unwrap() + upstream).unwrap();
        let hold = hold(r#"repo "https://git.example/acme/billing""#);
        if kind == Kind::Codex {
            sample.execute("UPDATE threads SET git_origin_url = 'https://git.example/fork'");
            assert_eq!(world.plan(&format!("{hold} {DELETE}")).gone(), [second]);
            let build = world.project("billing/build");
            fs::create_dir(&build).unwrap();
            sample.execute(&format!("UPDATE threads SET cwd = {build:?} WHERE cwd LIKE '%billing'").replace('"', "'"));
            assert_eq!(world.plan(&format!("{hold} {DELETE}")).gone().len(), 1, "an empty folder lies in its checkout");
            fs::write(world.project("shop/.git/config"), "[").unwrap();
            let rule = r#"rule "dear" { match { repo "*/acme/billing" }; keep "forever" };"#;
            assert_eq!(world.plan(&format!("{rule} {DELETE}")).gone(), [""; 0]);
            assert_eq!(world.plan(&format!("{hold} {DELETE}")).gone(), [""; 0]);
        }
        world.apply(r#"rule "old" { match { project "**/billing"; repo "*" }; trash after="90d" }"#);
        assert_eq!((world.trash().len(), world.later(40).plan(&format!("{hold} {KEEP}")).purges), (1, vec![]));
    }
}

#[test]
fn a_hold_binds_the_database_that_has_the_rest_of_its_sessions() {
    for file in ["texts.db", "sdk/texts.db"] {
        let world = chats("", &format!(r#"}}; database {file:?} {{ rows "texts" column="chat""#));
        let path = world.path.join("app").join(file);
        fs::create_dir_all(path.with_file_name("")).unwrap();
        let mut texts = Database::at(&path);
        texts
            .execute("CREATE TABLE texts (chat PRIMARY KEY, at); INSERT INTO texts VALUES ('old', '2026-01-01')")
            .unwrap();
        texts.close().unwrap();
        let sdk = world.with_stores(&format!(
            r#"store "sdk" path={path:?}
               layout "sdk" {{ database "texts.db" sessions="texts" id="chat" {{ fact "updated" "at" unit="iso" }} }}"#
        ));
        assert_eq!(sdk.plan(DELETE).gone(), ["old"]);
        world.apply(&format!("{} {KEEP}", hold(r#"id "old""#)));
        assert_eq!(prune(&sdk, sdk.job(KEEP), Action::Delete).gone(), [""; 0], "{file}");
    }
}

#[test]
fn a_fact_that_a_bundles_layout_lacked_is_unknown_to_a_later_hold() {
    let world = chats("", "");
    execute(&world, "ALTER TABLE chats ADD owner DEFAULT 'ana'");
    world.apply(TRASH);
    let richer = with_lines(&world, r#"fact "user" "owner""#);
    richer.apply(&format!("{} {KEEP}", hold(r#"user "ana""#)));
    assert_eq!((richer.perform(&Task::Purge(Some(Selection::All))).purges, world.trash().len()), (vec![], 2));
}

#[test]
fn one_line_that_finds_two_homes_with_the_same_transcripts_removes_none() {
    let (world, sample, _) = Kind::Pi.filled();
    let other = sample.data.with_file_name("agent-2");
    fs::create_dir(&other).and_then(|()| symlink(sample.data.join("sessions"), other.join("sessions"))).unwrap();
    let report = world.with_stores(r#"store "pi" path="~/.pi/agent*""#).preview(DELETE);
    assert_eq!((report.stores.len(), report.totals.deleted), (2, 0));
}

#[test]
fn a_folder_that_cannot_be_listed_may_have_a_link_to_any_project() {
    if is_run_as_nobody() {
        return;
    }
    let (world, ..) = Kind::Zuno.filled();
    let clients = world.outside("clients");
    for mode in [0o100, 0o000] {
        fs::set_permissions(&clients, Permissions::from_mode(mode)).unwrap();
        let plan = world.plan(&format!("{} {DELETE}", hold(&format!(r#"project "{}/*""#, clients.display()))));
        fs::set_permissions(&clients, Permissions::from_mode(0o700)).unwrap();
        assert_eq!((plan.gone(), &plan.error), (vec![], &None));
    }
}

#[test]
fn two_usual_stores_of_one_agent_are_in_doubt_only_if_they_can_share_a_file() {
    let (world, sample, [first, ..]) = Kind::Pi.filled();
    let project = sample.transcript(&first).unwrap().with_file_name("");
    for (folder, deletes) in [(project, false), (sample.data.join("sessions"), true)] {
        let report = world.with_var("PI_CODING_AGENT_SESSION_DIR", folder).preview(DELETE);
        assert_eq!(report.totals.deleted > 0, deletes);
    }
}

#[test]
fn where_a_project_has_led_is_forgotten_with_its_last_session() {
    let (world, sample, _) = Kind::Zuno.filled();
    let moved = world.outside("disk").join("secret");
    fs::rename(world.project("billing"), &moved).and_then(|()| symlink(&moved, world.project("billing"))).unwrap();
    let is_on_record = || fs::read_to_string(sample.data.join(".retain/state.json")).unwrap().contains("secret");
    let hold = hold(r#"project "/elsewhere""#);
    world.apply(&format!("{hold} {KEEP}"));
    assert!(is_on_record());
    world.apply(&format!(r#"{hold} rule "all" {{ delete after="1d" }}"#));
    assert!(!is_on_record());
}

#[test]
fn a_link_that_cannot_be_followed_may_lead_to_the_held_project() {
    if is_run_as_nobody() {
        return;
    }
    let (world, _sample, [_, second, _]) = Kind::Zuno.filled();
    let (closed, clients, moved) =
        (world.outside("closed"), world.outside("clients"), world.outside("disk").join("it"));
    fs::rename(world.project("billing"), &moved).and_then(|()| symlink(&moved, closed.join("it"))).unwrap();
    symlink(closed.join("it"), world.project("billing")).and(symlink(closed.join("it"), clients.join("it"))).unwrap();
    fs::set_permissions(&closed, Permissions::from_mode(0o000)).unwrap();
    let plan = |glob| world.plan(&format!("{} {DELETE}", hold(&format!("project {glob:?}"))));
    let (of_session, of_hold) = (plan(moved), plan(clients.join("*")));
    fs::set_permissions(&closed, Permissions::from_mode(0o700)).unwrap();
    assert_eq!((of_session.gone(), of_hold.gone()), (vec![&*second], vec![]));
}

#[test]
fn where_a_project_has_led_is_noted_once_the_disk_has_room_and_stays_for_a_backup() {
    let (world, sample, [first, second, _]) = super::backups::backing_up(Kind::Zuno);
    let billing = world.project("billing");
    sample.execute(&format!("UPDATE session SET directory = '{}' WHERE id = '{second}'", billing.display()));
    let moved = world.outside("disk").join("billing");
    fs::rename(world.project("billing"), &moved).and_then(|()| symlink(&moved, world.project("billing"))).unwrap();
    world.apply(KEEP);
    super::backups::agent_deletes(&world, &format!(r#"rule "one" {{ match {{ id "{first}" }}; delete after="1d" }}"#));

    let dear = format!(r#"rule "dear" {{ match {{ project {moved:?}; id "{first}" }}; keep "forever" }}"#);
    let full_at_first = Watcher::before(Step::SaveState, |_| Err(rustix::io::Errno::NOSPC.into()));
    assert_eq!(world.watched(full_at_first).apply(&format!("{dear}; {DELETE}")).gone(), [second]);
    fs::remove_file(world.project("billing")).unwrap();
    assert_eq!(world.plan(&format!("{dear}; {DELETE}")).purges, []);
}
