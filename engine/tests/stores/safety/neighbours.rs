//! Two stores that share a path, a file or a folder are still two, and a hold outlasts the way that it was spelt.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use retain_engine::job::{KeepRequest, Task};
use retain_engine::one_off::{Remove, RemoveRequest};
use retain_engine::policy::{Action, compile};
use retain_engine::syntax::Source;
use retain_engine::{Job, Selection, built_in_layout, kinds};
use retain_synth::{Database, OpenAiAgents, Spec, Store, inspect};

use super::identity::prune;
use crate::support::chats::{chats, db, execute, with_lines};
use crate::support::process::Mount;
use crate::support::{Check, DELETE, KEEP, Kind, NOW, TRASH, World, failure, only, skip};

#[test]
fn a_new_store_at_the_same_path_does_not_take_over_the_old_ones_bundles() {
    let (world, sample, _) = Kind::Wave.filled();
    let world = world.with_stores(&format!(r#"store "wave" trash={:?}"#, world.outside("shelf")));
    world.apply(TRASH);
    let moved = world.path.join("wave.old");
    fs::rename(&sample.data, &moved).unwrap();

    Kind::Wave.create_in(&world).add(Spec::new("afresh").days(200));
    world.apply(TRASH);
    assert_eq!(world.perform(&Task::Purge(Some(Selection::All))).purges.len(), 1);
    assert_eq!(world.with_stores(&format!(r#"store "wave" path={moved:?}"#)).trash().len(), 2);
}

#[test]
fn kinds_with_different_tables_in_one_file_have_a_trash_each() {
    let chats = chats("", "");
    execute(&chats, "CREATE TABLE jobs (id TEXT PRIMARY KEY, at); INSERT INTO jobs VALUES ('job', '2026-01-01')");
    let jobs = chats.with_stores(
        r#"store "jobs" path="app"
           layout "jobs" { database "chats.db" sessions="jobs" { fact "updated" "at" unit="iso"; ignore "messages" } }"#,
    );
    let before = chats.tree();
    chats.apply(TRASH);
    assert_eq!(jobs.plan(r#"rule "old" { delete after="7d" erase=#true }"#).purges, []);
    jobs.apply(TRASH);
    assert_eq!((chats.trash().len(), jobs.trash().len()), (2, 1));
    assert_eq!((jobs.restore_all().restored.len(), chats.restore_all().restored.len()), (1, 2));
    chats.assert_is(&before);
}

#[test]
fn a_hold_on_a_stores_new_name_binds_before_that_is_on_record() {
    let (world, ..) = Kind::Zuno.filled();
    world.with_stores(r#"store "laptop" kind="zuno""#).apply(KEEP);
    let renamed = world.with_stores(r#"store "work" kind="zuno""#);
    let job = renamed.job(&format!(r#"hold "case" reason="Audit" {{ match {{ store "work" }} }}; {KEEP}"#));
    assert_eq!(prune(&renamed, job, Action::Delete).gone(), [""; 0]);
}

#[test]
fn a_copy_of_a_database_is_not_run_beside_the_one_that_owns_the_other_files() {
    let (world, sample, _) = Kind::Codex.filled();
    let copy = sample.data.join("state_5.backup.sqlite");
    fs::copy(sample.db(), &copy).unwrap();
    let before = world.tree();
    let refused = world.with_stores(&format!(r#"store "codex" path={copy:?}"#)).run(DELETE, &Task::Apply);
    assert!(failure(refused).contains("looks like a copy"));
    world.assert_is(&before);
}

#[test]
fn a_layout_like_codex_keeps_the_base_of_a_fork() {
    let (world, mut sample) = Kind::Codex.empty();
    let [base, plain] = ["base", "plain"].map(|name| sample.add(Spec::new(name).days(200)));
    sample.add(Spec::new("fork").days(3).fork_of(base));
    let fork = world.with_stores(&format!(r#"store "fork" path={:?}; layout "fork" {{ like "codex" }}"#, sample.data));
    assert_eq!(fork.plan(DELETE).gone(), [plain]);
}

#[test]
fn the_base_of_a_fork_in_the_trash_is_purged_by_name_only_with_it() {
    let (world, mut sample) = Kind::Codex.empty();
    let base = sample.add(Spec::new("base").days(200));
    let fork = sample.add(Spec::new("fork").days(200).fork_of(&base));
    world.apply(TRASH);
    let refused = world.run(KEEP, &Task::Purge(Some(Selection::Ids([base.clone()].into()))));
    assert!(failure(refused).contains("name that too"));
    assert_eq!(world.perform(&Task::Purge(Some(Selection::Ids([base, fork].into())))).purges.len(), 2);
}

#[test]
fn the_base_of_a_held_fork_cannot_be_purged_by_name() {
    let (world, mut sample) = Kind::Codex.empty();
    let base = sample.add(Spec::new("base").days(200));
    let fork = sample.add(Spec::new("fork").days(200).fork_of(&base));
    world.apply(TRASH);
    world.apply(&format!(r#"hold "case" reason="Audit" {{ match {{ id "{fork}" }} }}; {KEEP}"#));
    let refused = world.run(KEEP, &Task::Purge(Some(Selection::Ids([base].into()))));
    assert!(failure(refused).contains("a held session needs"));
    assert_eq!(world.trash().len(), 2);
}

#[test]
fn a_hold_on_a_project_outlasts_the_symlink_that_named_it() {
    let (world, _sample, [_, second, _]) = Kind::Zuno.filled();
    let link = world.path.join("case");
    symlink(world.project("billing"), &link).unwrap();
    let hold = r#"hold "case" reason="Audit" { match { project "~/case" } };"#;
    world.apply(&format!("{hold} {KEEP}"));
    fs::remove_file(link).unwrap();
    world.apply(&format!("{hold} {KEEP}"));
    assert_eq!(world.apply(&format!("{hold} {DELETE}")).gone(), [second]);
}

#[test]
fn a_database_that_is_mounted_by_itself_is_not_changed() {
    let (world, sample, _) = Kind::Hermes.filled();
    let alias = world.outside("container").join("state.db");
    fs::write(&alias, "").unwrap();
    let Some(_mount) = Mount::new(&["--bind", sample.db().to_str().unwrap()], &alias) else {
        return skip("a file cannot be mounted here");
    };
    let container = world.with_var("HOME", world.outside("container"));
    let refused = container.with_stores(&format!(r#"store "hermes" path={alias:?}"#)).run(DELETE, &Task::Apply);
    assert!(failure(refused).contains("mount that whole folder"));
}

/// Two databases of one application in one folder, each with the old sessions `default` and `other`.
fn two_databases() -> [World; 2] {
    let world = World::new("");
    let mut sdk = OpenAiAgents::create(&world.path, NOW).unwrap();
    ["default", "other"]
        .iter()
        .try_for_each(|name| sdk.add(Spec::new(*name).days(200)).map(drop))
        .and(sdk.close())
        .unwrap();
    let worlds = ["a", "b"].map(|name| {
        let path = sdk.db.with_file_name(format!("{name}.db"));
        fs::copy(&sdk.db, &path).unwrap();
        world.with_stores(&format!(r#"store "{name}" kind="openai-agents" path={path:?}"#))
    });
    fs::remove_file(sdk.db).map(|()| worlds).unwrap()
}

#[test]
fn ending_a_keep_in_one_database_leaves_that_of_its_neighbour() {
    let [a, b] = two_databases();
    let ids = || ["default".to_owned()].into();
    for world in [&a, &b] {
        world.perform(&Task::Keep(KeepRequest { ids: ids(), ..KeepRequest::default() }));
        world.apply(KEEP);
    }
    b.perform(&Task::Release(ids()));
    assert_eq!(a.plan(DELETE).gone(), ["other"]);
    a.perform(&Task::Release(ids()));
    assert_eq!(a.plan(DELETE).gone(), ["default", "other"]);
}

#[test]
fn a_policy_ends_no_hold_of_a_database_that_it_does_not_name() {
    let [a, b] = two_databases();
    a.apply(&format!(r#"hold "legal" reason="Audit" {{ match {{ id "default" }} }}; {KEEP}"#));
    b.apply(&format!(r#"hold "legal" reason="Over" until="2026-01-01" {{ match {{ id "other" }} }}; {KEEP}"#));
    assert_eq!(prune(&a, a.job(KEEP), Action::Delete).gone(), ["other"]);
}

#[test]
fn a_policy_ends_no_hold_of_a_database_that_is_out_of_reach() {
    let [a, b] = two_databases();
    a.apply(&format!(r#"hold "legal" reason="Audit" {{ match {{ id "default" }} }}; {KEEP}"#));
    let (database, aside) = (database_of(&a), a.outside("aside").join("a.db"));
    fs::rename(&database, &aside).and(symlink("/nowhere/a.db", &database)).unwrap();
    b.apply(&format!(r#"hold "legal" reason="Over" until="2026-01-01" {{ match {{ id "other" }} }}; {KEEP}"#));
    fs::rename(aside, database).unwrap();
    assert_eq!(prune(&a, a.job(KEEP), Action::Delete).gone(), ["other"]);
}

#[test]
fn a_hold_on_a_stores_name_follows_its_renamed_database() {
    let [a, b] = two_databases();
    let both = a.with_stores(&format!("{}; {}", a.stores, b.stores));
    both.run(&format!(r#"hold "legal" reason="Audit" {{ match {{ store "b" }} }}; {KEEP}"#), &Task::Apply).unwrap();
    let old = a.paths().into_iter().find(|path| path.ends_with("b.db")).unwrap();
    let new = old.with_file_name("renamed.db");
    fs::rename(old, &new).unwrap();
    let renamed = a.with_stores(&format!(r#"store "openai-agents" path={new:?}"#));
    assert_eq!(prune(&renamed, renamed.job(KEEP), Action::Delete).gone(), [""; 0]);
}

#[test]
fn a_copy_of_a_moved_store_leaves_its_bundles_alone() {
    let (world, sample, _) = Kind::Wave.filled();
    let shelf = world.outside("shelf");
    let at = |path: &Path| world.with_stores(&format!(r#"store "wave" path={path:?} trash={shelf:?}"#));
    at(&sample.data).apply(TRASH);
    let [moved, copy] = ["moved", "copy"].map(|name| world.path.join(name));
    fs::rename(&sample.data, &moved).unwrap();
    at(&moved).apply(KEEP);
    assert!(Command::new("cp").arg("-a").args([&moved, &copy]).status().unwrap().success());
    assert_eq!((at(&moved).trash().len(), at(&copy).trash().len()), (2, 0));
}

#[test]
fn a_command_without_the_policy_uses_its_version_of_a_built_in_layout() {
    let [a, _] = two_databases();
    let pin = r#"fact "pinned" "session_id = 'default'"; fact "#;
    a.apply(&format!("{}\n{KEEP}", built_in_layout("openai-agents").unwrap().replacen("fact ", pin, 1)));
    // A run that is never approved replaces no layout.
    drop(a.job(DELETE).begin(&Task::Apply, "apply", &a.host).unwrap());
    let link = database_of(&a).with_file_name("current");
    symlink("a.db", &link).unwrap();
    assert_eq!(prune(&a, without_policy(&a, &link), Action::Delete).gone(), ["other"]);
}

fn database_of(a: &World) -> PathBuf {
    a.path.join(a.paths().into_iter().find(|path| path.ends_with("a.db")).unwrap())
}

/// A link to the database, in a folder that an earlier run has had as its data directory.
fn link_with_its_own_state(a: &World) -> PathBuf {
    let link = a.outside("app").join("chats.db");
    symlink(database_of(a), &link).and(fs::create_dir_all(a.outside("app").join(".retain/runs"))).unwrap();
    link
}

fn without_policy(world: &World, database: &Path) -> Job {
    Job::for_stores(&[format!("openai-agents={}", database.display())], &world.host).unwrap()
}

#[test]
fn a_command_without_the_policy_heeds_the_lines_under_its_store() {
    let [a, _] = two_databases();
    let path = database_of(&a);
    let invoices = "CREATE TABLE invoices (session_id REFERENCES agent_sessions ON DELETE CASCADE);
        INSERT INTO invoices VALUES ('default')";
    let mut database = Database::at(&path);
    database.execute(invoices).and_then(|()| database.close()).unwrap();
    a.with_stores(&format!(r#"{} {{ detach "invoices" "session_id" }}"#, a.stores)).apply(KEEP);
    assert_eq!(prune(&a, without_policy(&a, &path), Action::Delete).gone(), ["default", "other"]);
    assert_eq!(inspect::column(&path, "SELECT quote(session_id) FROM invoices").unwrap(), ["NULL"]);
}

#[test]
fn a_command_without_the_policy_removes_nothing_from_a_store_that_a_policy_knows_as_another_kind() {
    let (world, mut sample) = Kind::ClaudeCode.empty();
    let id = sample.add(Spec::new("old").days(200));
    let found = || Job::for_stores(&["claude-code".to_owned()], &world.host).unwrap();
    let mine = format!(r#"store "mine" path={:?}; layout "mine" {{ like "claude-code" }}"#, sample.data);
    world.with_stores(&mine).apply(KEEP);
    assert!(found().expect_whole_layouts().is_err());
    assert_eq!(prune(&world, found(), Action::Delete).gone(), [""; 0]);
    world.apply(KEEP);
    assert_eq!(prune(&world, found(), Action::Delete).gone(), [id]);
}

#[test]
fn a_policys_layout_also_guards_its_database_by_the_real_path_and_after_a_rename() {
    let [a, _] = two_databases();
    let (real, link) = (database_of(&a), link_with_its_own_state(&a));
    a.with_stores(&format!(r#"store "openai-agents" path={link:?} {{ ignore "notes" }}"#)).apply(KEEP);
    assert_eq!(prune(&a, without_policy(&a, &real), Action::Delete).gone(), [""; 0]);
    let renamed = real.with_file_name("renamed.db");
    fs::rename(&real, &renamed).unwrap();
    assert_eq!(prune(&a, without_policy(&a, &renamed), Action::Delete).gone(), [""; 0]);
}

#[test]
fn lines_under_a_links_store_do_not_hide_the_layout_of_the_real_path() {
    let [a, _] = two_databases();
    let (real, link) = (database_of(&a), link_with_its_own_state(&a));
    for (name, path) in [("real.kdl", &real), ("link.kdl", &link)] {
        let text = format!(r#"store "openai-agents" path={path:?} {{ ignore "{name}" }}; {KEEP}"#);
        let file = a.put(a.path.join(name), &text, 1).unwrap();
        let job = Job::new(compile(&Source::new(name, text), kinds()).unwrap(), &file, &a.host).unwrap();
        job.begin(&Task::Apply, "apply", &a.host).unwrap().execute(Default::default()).unwrap();
    }
    assert_eq!(prune(&a, without_policy(&a, &link), Action::Delete).gone(), [""; 0]);
}

#[test]
fn the_layout_of_a_run_that_was_never_approved_drops_no_built_in_pin() {
    let (world, mut sample) = Kind::Hermes.empty();
    sample.add(Spec::new("dear").days(200).pinned());
    let draft = built_in_layout("hermes").unwrap().replace(r#"fact "pinned""#, r#"fact "shared""#);
    drop(world.job(&format!("{draft}\n{DELETE}")).begin(&Task::Apply, "apply", &world.host).unwrap());
    let found = Job::for_stores(&["hermes".to_owned()], &world.host).unwrap();
    assert_eq!(found.policy().layouts.len(), 0);
    assert_eq!(prune(&world, found, Action::Delete).gone(), [""; 0]);
}

#[test]
fn a_run_does_not_move_the_end_of_a_siblings_hold_of_the_same_words() {
    let hold =
        |until: &str| format!(r#"hold "freeze" reason="Audit" until="{until}" {{ match {{ id "*" }} }}; {KEEP}"#);
    for ends_in_a in ["2028-01-01", "2030-01-01"] {
        let [a, b] = two_databases();
        a.apply(&hold(ends_in_a));
        b.apply(&hold("2030-01-01"));
        a.apply(&hold("2020-01-01"));
        assert_eq!(prune(&b, b.job(KEEP), Action::Delete).gone(), [""; 0]);
        // A policy for both ends it in both.
        let both = a.with_stores(&format!("{}; {}", a.stores, b.stores));
        both.run(&hold("2020-01-01"), &Task::Apply).unwrap();
        assert_eq!(prune(&b, b.job(KEEP), Action::Delete).gone(), ["default", "other"]);
    }
}

#[test]
fn ending_a_keep_leaves_that_of_another_kind_in_the_same_file() {
    let chats = chats("CREATE TABLE jobs (id TEXT PRIMARY KEY, at); INSERT INTO jobs VALUES ('old', '2026-01-01')", "");
    let jobs = chats.with_stores(
        r#"store "jobs" path="app"
           layout "jobs" { database "chats.db" sessions="jobs" { fact "updated" "at" unit="iso"; ignore "messages" } }"#,
    );
    let ids = || ["old".to_owned()].into();
    chats.perform(&Task::Keep(KeepRequest { ids: ids(), ..KeepRequest::default() }));
    assert!(jobs.run(KEEP, &Task::Release(ids())).is_err());
    assert_eq!(chats.plan(DELETE).gone(), ["older"]);
}

#[test]
fn erasing_a_user_spares_another_users_bundle_of_the_same_id() {
    let (world, mut sample) = Kind::Hermes.empty();
    let room = |user: &str| Spec::new("room").days(200).set("user_id", user);
    sample.add(room("ana"));
    world.apply(TRASH);
    sample.add(room("ben"));
    let erase = |user: &str| {
        let request = RemoveRequest { user: Some(user.to_owned()), erase: true, ..RemoveRequest::default() };
        let remove = Remove::new(world.job(KEEP), request, &world.host).unwrap();
        let report = only(remove.begin(&world.host).unwrap().execute(Default::default()).unwrap());
        (report.gone().len(), report.purges.len())
    };
    let start = world.image();
    assert_eq!(erase("ben"), (1, 0));
    world.go_back_to(&start);
    assert_eq!(erase("ana"), (0, 1));
}

#[test]
fn a_hold_keeps_all_under_a_layout_that_reads_its_fact_from_somewhere_else() {
    let columns = "ALTER TABLE chats ADD customer; ALTER TABLE chats ADD login; UPDATE chats SET customer = id";
    let world = chats(columns, r#"fact "user" "customer""#);
    let hold = r#"hold "case" reason="Audit" { match { user "old" } }"#;
    world.apply(&format!("{hold}; {KEEP}"));
    let plan = |sql| with_lines(&world, &format!(r#"fact "user" "{sql}""#)).plan(&format!("{hold}; {DELETE}"));
    assert_eq!(plan(" customer").gone(), ["older"]);
    assert!(plan("login").gone().is_empty() && plan("login").warning("hold-unanswerable").unwrap().contains("`user`"));
}

#[test]
fn the_trash_of_a_linked_database_outlasts_the_folder_of_the_link() {
    let world = chats("", "");
    let release = |name: &str| {
        world.link(db(&world), world.outside(name).join("chats.db"), 1.0);
        world.with_stores(&world.stores.replace(r#"path="app""#, &format!("path={:?}", world.outside(name))))
    };
    release("first").apply(TRASH);
    fs::remove_dir_all(world.outside("first")).unwrap();
    assert_eq!(release("second").trash().len(), 2);
}

#[test]
fn a_bundle_is_not_purged_by_the_id_of_a_subagent_in_it() {
    let (world, mut sample) = Kind::Hermes.empty();
    sample.add(Spec::new("root").days(200));
    sample.add(Spec::new("helper").parent("root").days(200));
    world.apply(TRASH);
    let purge = |id: &str| world.run(KEEP, &Task::Purge(Some(Selection::Ids([id.into()].into()))));
    assert!(failure(purge("helper")).contains("all of `root`"));
    assert_eq!(purge("root").unwrap().stores[0].purges.len(), 1);
}

#[test]
fn a_policy_ends_the_hold_of_another_kind_in_its_folder_only_if_it_names_that_too() {
    let in_one_file = r#"database "chats.db" sessions="threads" id="name" {
        fact "updated" "at" unit="iso"; ignore "messages"
    }"#;
    for other in [in_one_file, r#"transcripts "notes/{id}.jsonl""#] {
        let own = chats("CREATE TABLE threads (name, at); INSERT INTO threads VALUES ('old', '2026-01-01')", "");
        own.put("app/notes/old.jsonl", "{}", 200).unwrap();
        let other = own.with_stores(&format!(r#"store "other" path="app"; layout "other" {{ {other} }}"#));
        let hold = |until| format!(r#"hold "case" reason="Audit" {until} {{ match {{ id "old" }} }}; {KEEP}"#);
        let ended = hold(r#"until="2020-01-01""#);
        other.apply(&hold(""));
        assert!(own.apply(&ended).warning("hold-changed").unwrap().contains("the store `other`"));
        assert_eq!(other.plan(DELETE).gone(), [""; 0]);
        own.with_stores(&format!("{}\n{}", own.stores, other.stores)).run(&ended, &Task::Apply).unwrap();
        assert_eq!(other.plan(DELETE).gone(), ["old"]);
    }
}

#[test]
fn a_copy_leaves_the_bundles_of_an_original_whose_disk_is_unmounted() {
    let (world, sample, _) = Kind::Wave.filled();
    let (original, copy) = (world.outside("disk").join("wave"), world.path.join("copy"));
    fs::rename(&sample.data, &original).unwrap();
    world.with_stores(&format!(r#"store "wave" path={original:?} trash={:?}"#, world.outside("shelf"))).apply(TRASH);
    assert!(Command::new("cp").arg("-a").args([&original, &copy]).status().unwrap().success());
    fs::rename(&original, world.outside("away").join("wave")).unwrap();
    assert_eq!(world.with_stores(&format!(r#"store "wave" path={copy:?}"#)).trash().len(), 0);
}

#[test]
fn the_layout_of_a_policy_on_an_unmounted_disk_stays_on_record() {
    let (world, mut sample) = Kind::ClaudeCode.empty();
    sample.add(Spec::new("old").days(200));
    let mine = format!(r#"store "mine" path={:?}; layout "mine" {{ like "claude-code" }}; {KEEP}"#, sample.data);
    let policy = compile(&Source::new("team.kdl", mine), kinds()).unwrap();
    let job = Job::new(policy, &world.outside("share").join("team.kdl"), &world.host).unwrap();
    job.begin(&Task::Apply, "apply", &world.host).unwrap().execute(Default::default()).unwrap();
    world.apply(KEEP);
    let found = Job::for_stores(&["claude-code".to_owned()], &world.host).unwrap();
    assert_eq!(prune(&world, found, Action::Delete).gone(), [""; 0]);
}
