//! A store is the same store however it is named, and a command changes only what it was asked to.

use std::fs;
use std::os::unix::fs::{chown, symlink};

use retain_engine::job::{Approval, Task};
use retain_engine::one_off::{Projects, Prune, PruneRequest, Remove, RemoveRequest};
use retain_engine::policy::Action;
use retain_engine::report::StoreReport;
use retain_engine::{Error, Job, Refusal};
use retain_synth::Spec;

use crate::support::{Check, DELETE, KEEP, Kind, World, failure, only, skip};

const HOLD: &str = r#"hold "case" reason="Audit" { match { title "second" } };"#;

pub(super) fn prune(world: &World, stores: Job, action: Action) -> StoreReport {
    let request =
        PruneRequest { older_than: PruneRequest::days(90), scope: Projects::All, action, ..Default::default() };
    let prune = Prune::new(stores, request, &world.host).unwrap();
    only(prune.job.begin(&Task::Apply, "prune", &world.host).unwrap().execute(Approval::default()).unwrap())
}

/// One OpenCode database under three names: a link in the agent's folder, its own path, and a second link.
fn three_names() -> [World; 3] {
    let (world, sample, _) = Kind::OpenCode.filled();
    let (real, alias) = (world.outside("disk").join("chats.db"), world.outside("links").join("alias.db"));
    fs::rename(sample.db(), &real).unwrap();
    symlink(&real, sample.db()).unwrap();
    symlink(&real, &alias).unwrap();
    [sample.db(), real, alias].map(|path| world.with_stores(&format!(r#"store "opencode" path={path:?}"#)))
}

#[test]
fn a_hold_and_the_lock_bind_a_database_under_every_name() {
    for (first, second) in [(0, 1), (1, 0), (0, 2), (2, 0), (1, 2)] {
        let names = three_names();
        let (one, other) = (&names[first], &names[second]);
        let job = one.job(&format!("{HOLD} {KEEP}"));
        let run = job.begin(&Task::Apply, "test", &one.host).unwrap();
        assert!(matches!(other.run(KEEP, &Task::Apply), Err(Error::Refused(Refusal::Locked(_)))));
        drop(run);

        assert!(failure(other.run(DELETE, &Task::Apply)).contains("`case`"));
        assert_eq!(prune(other, other.job(KEEP), Action::Delete).gone(), ["ses_first", "ses_helper"]);

        let ended = HOLD.replace(r#""Audit""#, r#""Audit" until="2026-01-01""#);
        one.apply(&format!("{ended} {KEEP}"));
        assert_eq!(other.apply(DELETE).gone(), ["ses_second"]);
    }
}

#[test]
fn a_database_with_a_hard_link_is_not_changed() {
    let (world, sample, _) = Kind::OpenCode.filled();
    fs::hard_link(sample.db(), world.outside("disk").join("chats.db")).unwrap();

    assert!(failure(world.run(DELETE, &Task::Apply)).contains("hard link"));
}

#[test]
fn a_hold_that_a_second_layout_cannot_evaluate_holds() {
    let (world, sample, _) = Kind::Hermes.filled();
    let by_kind = r#"hold "kind" reason="Audit" { match { kind "hermes" } };"#;
    let layout = r#"layout "plain" { database "state.db" sessions="sessions" {
        fact "updated" "started_at" unit="s"; link "subagent-of" "parent_session_id"; rows "messages"
        link "continues" "NULL"
    } }"#;
    let second = world.with_stores(&format!(r#"{layout}; store "plain" path={:?}"#, sample.data));
    let start = world.image();
    assert_ne!(second.plan(DELETE).gone(), [""; 0]);

    for (hold, is_unanswerable) in [(HOLD, true), (by_kind, false)] {
        world.go_back_to(&start);
        world.apply(&format!("{hold} {KEEP}"));
        let plan = second.plan(DELETE);
        assert_eq!((plan.gone(), plan.warning("hold-unanswerable").is_some()), (vec![], is_unanswerable));
    }
}

#[test]
fn a_hold_binds_transcripts_that_a_layout_reaches_from_above_or_below() {
    let (world, ..) = Kind::Wave.filled();
    world.apply(&format!("{HOLD} {KEEP}"));
    world.put("logs/old.txt", "", 200).unwrap();
    let gone = |path: &str, pattern: &str| {
        let stores = format!(r#"layout "files" {{ transcripts "{pattern}" }}; store "files" path="{path}""#);
        world.with_stores(&stores).plan(DELETE).gone().len()
    };

    assert_eq!(gone("~/.wave/projects", "*/{id}.jsonl"), 0);
    assert_eq!(gone("~", ".wave/projects/*/{id}.jsonl"), 0);
    assert_eq!(gone("~", ".wav*/projects/*/{id}.jsonl"), 0);
    assert_eq!(gone("~", "logs/{id}.txt"), 1);
}

#[test]
fn a_hold_from_below_binds_only_a_layout_that_reaches_its_transcripts() {
    let world = World::new("");
    for path in ["runs/top.log", "runs/ci/deep.log"] {
        world.put(path, "", 200).unwrap();
    }
    let store = |path: &str, pattern: &str| {
        world.with_stores(&format!(r#"layout "logs" {{ transcripts "{pattern}" }}; store "logs" path="{path}""#))
    };
    let hold = format!(r#"hold "all" reason="Audit"; {KEEP}"#);

    store("runs/ci", "{id}.log").apply(&hold);
    assert_eq!(store("runs", "*/{id}.log").plan(DELETE).gone(), [""; 0]);
    assert_eq!(store("runs", "{id}.log").plan(DELETE).gone(), ["top"]);

    fs::remove_dir_all(world.path.join("runs/ci/.retain")).unwrap();
    store("runs", "{id}.log").apply(&hold);
    assert_eq!(store("runs/ci", "{id}.log").apply(DELETE).gone(), ["deep"]);
}

#[test]
fn a_layout_with_other_ids_or_fewer_links_frees_nothing_from_a_hold() {
    let sql = "CREATE TABLE chats (id, at, parent, serial);
        INSERT INTO chats VALUES ('held', '2025-01-01', NULL, 'one'), ('next', '2025-01-01', 'held', 'two');";
    let world = crate::support::chats::store(sql, "");
    let layout = |id: &str, link: &str| {
        world.with_stores(&format!(
            r#"store "app" path="app"
               layout "app" {{ database "chats.db" sessions="chats" id="{id}" {{ fact "updated" "at" unit="iso"; {link} }} }}"#
        ))
    };
    let (link, rules) =
        (r#"link "continues" "parent""#, format!(r#"hold "h" reason="Audit" {{ match {{ id "held" }} }}; {DELETE}"#));
    assert_eq!(layout("id", link).apply(&rules).gone(), [""; 0]);

    for (edited, lacking) in [(layout("serial", link), "`chats.id`"), (layout("id", ""), "`continues`")] {
        let plan = edited.plan(&rules);
        assert!(plan.gone().is_empty() && plan.warning("hold-unanswerable").unwrap().contains(lacking));
    }
}

#[test]
fn a_tilde_means_the_home_of_each_stores_owner() {
    let (world, sample, [_, second, _]) = Kind::Wave.filled();
    let admin = world.with_var("HOME", world.outside("admin"));
    let admin = admin.with_stores(&format!(r#"store "wave" path={:?}"#, sample.data));
    let condition = r#"match { project "~/work/billing" }"#;
    let hold = format!(r#"hold "case" reason="Audit" {{ {condition} }}; {DELETE}"#);
    assert_eq!(admin.plan(&hold).gone(), [&second]);

    if world.paths().iter().any(|path| chown(path, Some(60_001), Some(60_001)).is_err()) {
        return skip("only root can give a store to another user");
    }
    assert_eq!(admin.plan(&hold).gone(), [&second]);
    assert_eq!(admin.plan(&format!(r#"rule "mine" {{ {condition}; keep "forever" }}; {DELETE}"#)).gone(), [&second]);
}

#[test]
fn only_a_policy_trims() {
    let (world, _, [_, second, _]) = Kind::OpenCode.filled();
    let world = world.with_stores(r#"store "opencode" trim="1h" compact="always""#);
    assert!(world.plan(KEEP).totals.trimmed > 0);

    let archived = prune(&world, world.job(KEEP), Action::Archive);
    assert_eq!((archived.totals.archived, archived.totals.bytes_freed, archived.compacted), (3, 0, vec![]));

    let request = RemoveRequest { ids: [second].into(), ..RemoveRequest::default() };
    let remove = Remove::new(world.job(KEEP), request, &world.host).unwrap();
    assert_eq!(remove.job.plan(Default::default(), &world.host).totals.trimmed, 0);
    assert_eq!(prune(&world, world.job(KEEP), Action::Delete).totals.trimmed, 0);
}

#[test]
fn a_line_that_names_a_session_in_vain_is_warned_of() {
    let (world, ..) = Kind::Zuno.filled();
    let keep = |ids: &str| world.plan(&format!(r#"rule "dear" {{ match {{ id {ids} }}; keep "forever" }}; {DELETE}"#));
    let hold = world.plan(&format!(r#"hold "h" reason="Audit" {{ match {{ id "ses_first" "ses_frist" }} }}; {KEEP}"#));

    assert!(keep(r#""ses_first" "ses_frist""#).warning("id-matches-nothing").unwrap().contains("`ses_frist`"));
    assert!(hold.warning("id-matches-nothing").unwrap().contains("`ses_frist`"));
    assert!(keep(r#""ses_helper""#).warning("keep-overruled").unwrap().contains("the rule `old`"));
    assert_eq!(keep(r#""ses_first""#).warning("id-matches-nothing"), None);
}

#[test]
fn what_stays_in_the_trash_for_ever_does_not_count_towards_the_default_limit() {
    let (world, mut sample) = Kind::Wave.empty();
    for number in 0..21 {
        sample.add(Spec::new(format!("old{number}")).days(100));
    }
    let is_over = |rest: &str| world.plan(&format!(r#"rule "old" {{ trash after="90d" {rest}"#)).over_limit.is_some();

    assert_eq!(
        [r#"}"#, r#"grace="forever" }"#, r#"grace="forever" }; limit sessions=5"#].map(is_over),
        [true, false, true]
    );
}

#[test]
fn ending_a_hold_from_another_home_leaves_it_on_the_other_databases_in_its_folder() {
    let (world, sample, _) = Kind::OpenCode.filled();
    let disk = world.outside("disk");
    let [usual, dev] = ["opencode.db", "opencode-dev.db"].map(|name| disk.join(name));
    fs::copy(sample.db(), &dev).and(fs::rename(sample.db(), &usual)).unwrap();
    let both = world.with_stores(&format!(r#"store "opencode" path={disk:?}"#));
    both.run(&format!("{HOLD} {KEEP}"), &Task::Apply).unwrap();
    let ended = r#"hold "case" reason="Over" until="2026-01-01" { match { id "ses_second" } };"#;
    world.with_var("OPENCODE_DB", usual).apply(&format!("{ended} {KEEP}"));
    let other = world.with_stores(&format!(r#"store "opencode" path={dev:?}"#));
    assert_eq!(prune(&other, other.job(KEEP), Action::Delete).gone(), ["ses_first", "ses_helper"]);
}

#[test]
fn root_heeds_the_holds_above_a_folder_of_another_owner() {
    if !rustix::process::geteuid().is_root() {
        return skip("it needs root");
    }
    let (world, sample, [_, second, _]) = Kind::Pi.filled();
    world.apply(&format!(r#"hold "case" reason="Audit" {{ match {{ id {second:?} }} }}; {KEEP}"#));
    let folder = sample.transcript(&second).unwrap().with_file_name("");
    chown(&folder, Some(4242), None).unwrap();
    let inner = world.with_stores(&format!(r#"store "pi" path={folder:?}"#));
    assert!(!prune(&inner, inner.job(KEEP), Action::Delete).gone().contains(&&*second));
}
