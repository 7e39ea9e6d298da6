//! Databases that use one data directory or one checkout, and leave each other's bundles, rows and files alone.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use retain_engine::Selection;
use retain_engine::job::{Approval, RestoreSource, Task};
use retain_engine::one_off::{Remove, RemoveRequest};
use retain_synth::opencode::Version::V1;
use retain_synth::{Database, OpenCode, Spec, Store, Zuno, inspect};

use crate::support::chats::CHATS;
use crate::support::process::Agent;
use crate::support::{Check, DELETE, KEEP, NOW, TRASH, World, only, skip};

const ERASE_ALL: &str = r#"rule "all" { delete after="1d" erase=#true }"#;

/// A Zuno home with an old and a new session, and the old one's tool output in its checkout.
fn with_output_in_a_checkout() -> (World, Zuno, PathBuf) {
    let world = World::of("zuno");
    let mut zuno = Zuno::create(&world.path, 15, NOW).unwrap();
    zuno.add(Spec::new("old").days(100).project("billing")).and(zuno.add(Spec::new("new"))).and(zuno.close()).unwrap();
    let output = zuno.tool_output("ses_old", 100, Some("billing")).unwrap();
    (world, zuno, output)
}

/// A home whose OpenCode has the usual database, and the same home when it is told to use `client/NAME`. Each has an old
/// and a young session. Also gives the snapshot store that the old usual one shares with the young one of the client.
fn with_client(name: &str) -> (World, World, PathBuf) {
    let world = World::of("opencode");
    let create = |[old, young]: [Spec; 2]| {
        let mut opencode = OpenCode::create(&world.path, V1, NOW).unwrap();
        opencode.add(old.days(200)).and(opencode.add(young.days(5))).and(opencode.close()).unwrap();
        opencode
    };
    let elsewhere = world.outside("client").join(name);
    fs::rename(create([Spec::new("theirs"), Spec::new("live").project("billing")]).db, &elsewhere).unwrap();
    let snapshot = create([Spec::new("ours").project("billing"), Spec::new("new")]).snapshot("billing", 200).unwrap();
    (world.clone(), world.with_var("OPENCODE_DB", elsewhere), snapshot)
}

fn trashed(world: &World) -> Vec<String> {
    world.trash().iter().map(|bundle| bundle.sessions[0].to_string()).collect()
}

#[test]
fn two_databases_of_one_name_have_a_trash_and_backups_each() {
    for client_is_first in [true, false] {
        let (usual, client, _) = with_client("opencode.db");
        let client = client.with_stores(r#"store "opencode" backup=#true"#);
        let order = if client_is_first { [&client, &usual] } else { [&usual, &client] };
        assert!(order.iter().all(|world| world.apply(TRASH).totals.trashed == 1));
        assert_eq!([trashed(&usual), trashed(&client)], [["ses_ours"], ["ses_theirs"]]);

        assert_eq!(usual.apply(ERASE_ALL).purges.len(), 1);
        assert_eq!(super::backups::backups(&client).len(), 1);
        assert_eq!((usual.restore_all().restored.len(), client.restore_all().restored.len()), (0, 1));
    }
}

#[test]
fn a_database_that_has_moved_keeps_its_trash_unless_its_folder_is_out_of_reach() {
    let (usual, client, _) = with_client("opencode.db");
    let (old, new) = (usual.outside("client"), usual.outside("disk").join("opencode.db"));
    client.apply(TRASH);
    fs::rename(old.join("opencode.db"), &new).unwrap();
    let moved = client.with_var("OPENCODE_DB", &new);
    moved.apply(KEEP);
    assert_eq!((trashed(&moved), trashed(&usual)), (vec!["ses_theirs".to_owned()], vec![]));

    fs::rename(usual.outside("disk"), old.join("unmounted")).unwrap();
    assert_eq!(trashed(&usual), [""; 0]);
    fs::create_dir(new.parent().unwrap()).unwrap();
    assert_eq!(trashed(&usual), [""; 0], "an empty folder may be a mount point");
    let from = Some(usual.path.join(".local/share/opencode/.retain/trash"));
    let restore = Task::RestoreFrom(Selection::All, RestoreSource { from, maps: Vec::new() });
    assert_eq!(client.with_var("OPENCODE_DB", old.join("unmounted/opencode.db")).perform(&restore).restored.len(), 1);
}

#[test]
fn the_second_database_of_a_name_can_move_too_and_what_a_gone_one_leaves_is_named() {
    let (usual, client, _) = with_client("opencode.db");
    usual.apply(TRASH);
    client.apply(TRASH);
    let new = usual.outside("disk").join("opencode.db");
    fs::rename(usual.outside("client").join("opencode.db"), &new).unwrap();
    let moved = client.with_var("OPENCODE_DB", &new);
    assert_eq!((moved.apply(KEEP).warning("bundle-kept"), trashed(&moved)), (None, vec!["ses_theirs".to_owned()]));

    fs::remove_file(OpenCode::open(&usual.path, NOW).db).unwrap();
    assert!(moved.plan(KEEP).warning("bundle-kept").unwrap().contains("another database of this name"));
    let request = RemoveRequest { ids: ["ses_live".to_owned()].into(), erase: true, ..RemoveRequest::default() };
    let erasure = Remove::new(moved.job(KEEP), request, &moved.host).unwrap();
    let done = only(erasure.begin(&moved.host).unwrap().execute(Approval::default()).unwrap());
    assert!(done.searched.unwrap().remains.iter().any(|remnant| remnant.place.ends_with(".tar.zst")));
}

#[test]
fn a_database_elsewhere_keeps_shared_files_once_a_run_or_a_line_has_named_it() {
    let (usual, client, snapshot) = with_client("client.db");
    assert_eq!(usual.plan(DELETE).paths(), [&snapshot]);
    for name in ["client.db", "*.db"] {
        let path = usual.outside("client").join(name);
        let both = usual.with_stores(&format!(r#"store "opencode"; store "client" kind="opencode" path={path:?}"#));
        assert!(both.preview(DELETE).stores[0].paths().is_empty(), "{name}");
    }
    client.apply(KEEP);
    assert_eq!((usual.apply(DELETE).gone(), snapshot.exists()), (vec!["ses_ours"], true));

    let mount_point = usual.outside("client");
    fs::remove_dir_all(&mount_point).and_then(|()| fs::create_dir(&mount_point)).unwrap();
    assert!(usual.apply(DELETE).warning("sibling-unreadable").is_some() && snapshot.exists());
    fs::remove_dir(mount_point).unwrap();
    assert_eq!(usual.apply(DELETE).paths(), [snapshot]);
}

#[test]
fn a_database_of_any_name_in_the_same_folder_keeps_shared_files() {
    let (usual, _, snapshot) = with_client("work.db");
    let work = usual.path.join(".local/share/opencode/work.db");
    fs::rename(usual.outside("client").join("work.db"), &work).unwrap();
    let both = usual.with_stores(&format!(r#"store "opencode"; store "work" kind="opencode" path={work:?}"#));
    assert!(both.preview(DELETE).stores[0].paths().is_empty());
    usual.with_var("OPENCODE_DB", "work.db").apply(KEEP);
    assert_eq!((usual.apply(DELETE).gone(), snapshot.exists()), (vec!["ses_ours"], true));
}

#[test]
fn the_trash_of_a_database_that_a_run_has_named_keeps_its_files_in_the_usual_home() {
    let (usual, _, snapshot) = with_client("work.db");
    let work = format!(r#"store "work" kind="opencode" path={:?}"#, usual.outside("client").join("work.db"));
    let trash_all = r#"rule "all" { match { store "work" }; trash after="1d" }"#;
    assert!(!usual.with_stores(&format!(r#"store "opencode"; {work}"#)).run(trash_all, &Task::Apply).unwrap().failed());
    assert_eq!((usual.apply(DELETE).gone(), snapshot.exists()), (vec!["ses_ours"], true));
    let erasing = usual.plan(r#"rule "all" { delete after="1d" erase=#true }"#).warnings;
    assert!(erasing.iter().any(|it| it.message.contains("work.db` needs too")), "{erasing:?}");
    usual.with_stores(&work).perform(&Task::Purge(Some(Selection::All)));
    assert_eq!(usual.apply(DELETE).paths(), [snapshot]);
}

#[test]
fn a_store_whose_folder_is_spoilt_keeps_the_files_that_it_may_share() {
    let (usual, _, snapshot) = with_client("opencode.db");
    let folder = usual.outside("client");
    fs::remove_file(folder.join("opencode.db")).unwrap();
    usual.link("/nowhere/opencode.db", folder.join("opencode.db"), 1.0);
    let both = usual.with_stores(&format!(r#"store "opencode"; store "client" kind="opencode" path={folder:?}"#));
    assert!(!both.preview(DELETE).stores[0].paths().contains(&&*snapshot));
}

#[test]
fn a_bundle_keeps_an_attachment_that_only_another_path_to_its_store_shows() {
    let world = World::of("zuno");
    let mut zuno = Zuno::create(&world.path, 15, NOW).unwrap();
    let (attachment, mention) = zuno.attachment("picture", 200).unwrap();
    for spec in [Spec::new("shown").days(200).text(mention), Spec::new("plain").days(20), Spec::new("new")] {
        zuno.add(spec).unwrap();
    }
    zuno.close().unwrap();
    let real = world.outside("disk").join("zuno");
    fs::rename(&zuno.data, &real).unwrap();
    world.link(&real, &zuno.data, 1.0);
    world.with_var("HOME", world.outside("admin")).with_stores(&format!(r#"store "zuno" path={real:?}"#)).apply(TRASH);
    assert_eq!(world.apply(r#"rule "idle" { delete after="10d" }"#).gone(), ["ses_plain"]);
    assert!(attachment.exists());
}

#[test]
fn a_sibling_whose_wal_has_been_deleted_keeps_shared_files() {
    let (usual, _, snapshot) = with_client("client.db");
    let mut dev = OpenCode::open(&usual.path, NOW).channel("dev").unwrap();
    dev.add(Spec::new("dev")).and(dev.close()).unwrap();
    let mut agent = Agent::connect(&dev.db);
    agent.execute("PRAGMA user_version = 0");
    let beside = |suffix: &str| dev.db.with_extension(format!("db{suffix}"));
    ["", "-shm"].iter().for_each(|suffix| agent.lose_locks_on(&beside(suffix)));
    fs::remove_file(beside("-wal")).and(fs::remove_file(beside("-shm"))).unwrap();
    let main = usual.with_stores(r#"store "opencode" path="~/.local/share/opencode/opencode.db""#);
    assert!(main.apply(DELETE).warning("sibling-unreadable").unwrap().contains("has been deleted"));
    assert!(snapshot.exists());
}

#[test]
fn a_copy_of_a_store_leaves_the_files_in_a_checkout_that_the_original_needs() {
    let (world, zuno, output) = with_output_in_a_checkout();
    let copy = world.outside("copy");
    fs::copy(&zuno.db, copy.join("zuno.db")).unwrap();
    let own = world.put(copy.join("goal/ses_old.md"), "Ship it", 100).unwrap();
    assert_eq!(world.with_stores(&format!(r#"store "zuno" path={copy:?}"#)).apply(DELETE).paths(), [own]);
    let second = world.outside("second");
    fs::copy(&zuno.db, second.join("zuno.db")).unwrap();
    let both = format!(r#"store "a" kind="zuno" path={second:?}; store "b" kind="zuno" path={:?}"#, zuno.data);
    let unusual = world.with_var("HOME", world.outside("stranger")).with_stores(&both);
    assert!(unusual.preview(DELETE).stores.iter().all(|store| store.gone().len() == 1 && store.files.is_empty()));
    assert_eq!(world.apply(DELETE).paths(), [output]);
}

#[test]
fn root_leaves_the_files_in_a_checkout_that_the_owners_usual_home_needs() {
    let (world, zuno, output) = with_output_in_a_checkout();
    let copy = world.path.join(".old");
    fs::create_dir(&copy).and(fs::copy(&zuno.db, copy.join("zuno.db"))).unwrap();
    if !Command::new("chown").args(["-R", "54321"]).arg(&world.path).output().unwrap().status.success() {
        return skip("it needs root");
    }
    let by_root = world.with_var("HOME", world.outside("root")).with_stores(&format!(r#"store "zuno" path={copy:?}"#));
    assert_eq!((by_root.apply(DELETE).gone(), output.exists()), (vec!["ses_old"], true));
}

#[test]
fn a_home_that_a_run_has_named_keeps_its_files_in_a_checkout_in_later_runs() {
    let (world, zuno, output) = with_output_in_a_checkout();
    let copy = world.outside("copy");
    fs::copy(&zuno.db, copy.join("zuno.db")).unwrap();
    let both = world.with_stores(&format!(r#"store "zuno"; store "copy" kind="zuno" path={copy:?}"#));
    assert!(!both.run(KEEP, &Task::Apply).unwrap().failed());
    assert_eq!((world.apply(DELETE).gone(), output.exists()), (vec!["ses_old"], true));
    fs::remove_file(copy.join("zuno.db")).and(fs::remove_dir_all(copy.join(".retain"))).unwrap();
    assert!(world.apply(DELETE).warning("sibling-unreadable").unwrap().contains("mount its disk"));
    fs::remove_dir(copy).unwrap();
    assert_eq!(world.apply(DELETE).paths(), [output]);
}

#[test]
fn rows_in_a_database_that_siblings_share_go_with_the_last_session_of_their_id() {
    let world = World::new(
        r#"store "app" path="app"
           layout "app" {
               database "chats-*.db" sessions="chats" { fact "updated" "at" unit="iso"; rows "messages" }
               database "notes.db" { rows "notes" }
           }"#,
    );
    let create = |name: &str, sql: &str| {
        let path = world.path.join("app").join(name);
        let mut database = Database::at(&path);
        database.execute(sql).and(database.close()).map(|()| path).unwrap()
    };
    create("chats-a.db", CHATS);
    create("chats-b.db", &format!("{CHATS} DELETE FROM chats WHERE id = 'older'; UPDATE chats SET at = '2026-12-30'"));
    let notes = create("notes.db", "CREATE TABLE notes (session_id); INSERT INTO notes VALUES ('old'), ('older')");
    assert_eq!(world.run(DELETE, &Task::Apply).unwrap().totals.deleted, 2);
    assert_eq!(inspect::column(&notes, "SELECT * FROM notes").unwrap(), ["old"]);
    world.later(100).run(DELETE, &Task::Apply).unwrap();
    assert_eq!(inspect::count(&notes, "notes").unwrap(), 0);
}

#[test]
fn a_file_in_a_checkout_stays_for_a_session_of_another_store_that_mentions_it() {
    let world = World::new(
        r#"store "a" kind="app" path="a"; store "b" kind="app" path="b"
           layout "app" {
               database "chats.db" sessions="chats" {
                   fact "updated" "at" unit="iso"; rows "messages"
                   root "checkout" "SELECT path FROM checkouts"; mention "output" "messages" "body" prefix="out_"
               }
               files "out_{output}" root="checkout"
           }"#,
    );
    let output = world.put("checkout/out_1", "output", 200).unwrap();
    for (store, session) in [("a", "old"), ("b", "young")] {
        let mut database = Database::at(&world.path.join(store).join("chats.db"));
        let sql = format!(
            "{CHATS} CREATE TABLE checkouts AS SELECT '{}' AS path; INSERT INTO messages VALUES (4, '{session}', '\"out_1\"')",
            world.path.join("checkout").display()
        );
        database.execute(&sql).and(database.close()).unwrap();
    }
    let alone = world.with_stores(&world.stores.replace(r#"; store "b" kind="app" path="b""#, ""));
    assert_eq!(alone.plan(DELETE).paths(), [&output]);
    assert!(world.run(DELETE, &Task::Apply).unwrap().totals.deleted == 4 && output.exists());
}

#[test]
fn nothing_goes_from_a_store_while_another_of_its_kind_is_missing() {
    let (usual, ..) = with_client("client.db");
    let before = usual.tree();
    let missing = usual.outside("unmounted").join("client.db");
    let both = usual.with_stores(&format!(r#"store "opencode"; store "client" kind="opencode" path={missing:?}"#));
    let policy = format!(r#"hold "case" reason="Audit" {{ match {{ store "client" }} }}; {DELETE}"#);
    assert!(both.run(&policy, &Task::Apply).unwrap().failed());
    usual.assert_is(&before);
}

#[test]
fn a_copy_leaves_the_files_in_a_checkout_while_the_originals_disk_is_unmounted() {
    let (world, zuno, output) = with_output_in_a_checkout();
    let (copy, mount_point) = (world.outside("copy"), world.outside("disk"));
    fs::rename(&zuno.db, copy.join("zuno.db")).unwrap();
    let world = world.with_var("ZUNO_DB", mount_point.join("zuno.db"));
    let world = world.with_stores(&format!(r#"store "zuno" path={copy:?}"#));
    let report = world.apply(DELETE);
    assert_eq!((report.gone(), output.exists()), (vec!["ses_old"], true));
    assert!(report.warning("sibling-unreadable").unwrap().contains("mount its disk"));
    fs::remove_dir(mount_point).unwrap();
    assert_eq!(world.apply(DELETE).paths(), [output]);
}

#[test]
fn a_copy_leaves_the_files_in_a_checkout_while_the_link_to_the_original_leads_nowhere() {
    let (world, zuno, output) = with_output_in_a_checkout();
    let copy = world.outside("disk").join("copy");
    fs::rename(&zuno.data, &copy).unwrap();
    world.link("/nowhere/zuno", &zuno.data, 1.0);
    let report = world.with_stores(&format!(r#"store "zuno" path={copy:?}"#)).apply(DELETE);
    assert_eq!((report.gone(), output.exists()), (vec!["ses_old"], true));
    assert!(report.warning("sibling-unreadable").unwrap().contains("leads nowhere"));
}

#[test]
fn a_store_leaves_the_files_in_a_checkout_while_the_disk_of_a_glob_is_unmounted() {
    let (world, _, output) = with_output_in_a_checkout();
    let disk = world.outside("disk");
    let world = world.with_stores(&format!(r#"store "zuno"; store "more" kind="zuno" path={:?}"#, disk.join("*")));
    let report = world.apply(DELETE);
    assert_eq!((report.gone(), output.exists()), (vec!["ses_old"], true));
    assert!(report.warning("sibling-unreadable").unwrap().contains("mount its disk"));
    fs::remove_dir(disk).unwrap();
    assert_eq!(world.apply(DELETE).paths(), [output]);
}
