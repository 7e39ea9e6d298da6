//! A session that cannot be seen has not gone, and a copy that cannot be read is not known to be spare.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use retain_engine::Selection;
use retain_engine::job::Task;
use retain_synth::{Database, Spec, inspect};

use super::backups::{agent_deletes, agent_deletes_the_old, backing_up, backups};
use super::spoiling::is_run_as_nobody;
use crate::support::chats::{chats, execute};
use crate::support::{Check, DELETE, KEEP, Kind, Sample, TRASH, World};

const HOLD: &str = r#"hold "case" reason="Audit" { match { title "audit" } };"#;
const SUBAGENTS: &str = r#"rule "helpers" { match { subagent #true }; ACTION after="30d" }"#;

fn with_backups(world: &World, kind: Kind) -> World {
    world.with_stores(&format!("store \"{}\" backup=#true", kind.name()))
}

#[test]
fn an_emptied_database_keeps_every_transcript() {
    for kind in [Kind::Codex, Kind::Cline, Kind::CopilotCli] {
        let (world, sample, _) = kind.filled();
        fs::write(sample.db(), "").unwrap();
        assert_eq!(world.plan(DELETE).gone(), [""; 0], "{kind:?}");
    }
}

#[test]
fn no_bundle_is_purged_while_a_held_relative_may_be_out_of_sight() {
    let (world, mut sample) = Kind::Zuno.empty();
    // A backup of the root would show the hold.
    let world = world.with_stores(r#"store "zuno" backup=#false"#);
    let root = sample.add(Spec::new("root").days(60).title("audit"));
    sample.add(Spec::new("helper").days(60).parent(&root));
    assert_eq!(world.apply(&SUBAGENTS.replace("ACTION", r#"trash grace="30d""#)).gone().len(), 1);
    world.apply(&format!("{HOLD} {KEEP}"));

    sample.execute("ALTER TABLE session RENAME TO conversation");
    let report = world.perform(&Task::Purge(Some(Selection::All)));
    assert!(report.warning("deferred").unwrap().contains("a hold may cover it"));
    assert_eq!(world.trash().len(), 1);
}

#[test]
fn a_backup_holds_its_family_beside_a_symlinked_transcript() {
    let (world, mut sample) = Kind::Codex.empty();
    let world = with_backups(&world, Kind::Codex);
    let root = sample.add(Spec::new("root").days(200));
    sample.add(Spec::new("helper").days(200).title("audit").parent(&root));
    let unrelated = sample.add(Spec::new("unrelated").days(300));
    world.apply(KEEP);
    assert_eq!(agent_deletes(&world, &SUBAGENTS.replace("ACTION", "delete")), 1);

    let (rollout, moved) = (sample.transcript(&unrelated).unwrap(), world.outside("disk").join("rollout"));
    fs::rename(&rollout, &moved).and_then(|()| symlink(&moved, &rollout)).unwrap();
    assert_eq!(world.plan(&format!("{HOLD} {DELETE}")).gone(), [""; 0]);
}

#[test]
fn a_transcript_that_has_lost_its_id_keeps_its_backup() {
    let (world, sample, [first, ..]) = backing_up(Kind::GeminiCli);
    world.apply(KEEP);
    fs::write(sample.transcript(&first).unwrap(), "").unwrap();
    assert_eq!(world.plan(DELETE).purges, []);
}

#[test]
fn a_backup_that_may_not_be_read_outlasts_its_trashed_session() {
    if is_run_as_nobody() {
        return;
    }
    let (world, mut sample) = Kind::Wave.empty();
    let world = with_backups(&world, Kind::Wave);
    sample.add(Spec::new("old").days(200));
    world.apply(KEEP);
    let before = backups(&world);
    fs::set_permissions(&before[0], Permissions::from_mode(0o000)).unwrap();
    assert_eq!(world.apply(TRASH).gone().len(), 1);
    assert_eq!(backups(&world), before);
}

#[test]
fn a_vanished_session_is_not_judged_by_an_older_backup() {
    let (world, mut sample) = Kind::Wave.empty();
    let world = with_backups(&world, Kind::Wave);
    let transcript = sample.add(Spec::new("old").days(200).messages(6));
    let transcript = sample.transcript(&transcript).unwrap();
    world.later(-1).apply(KEEP);
    let lines = fs::read_to_string(&transcript).unwrap();
    world.put(&transcript, format!("{}\n", lines.lines().last().unwrap()), 2).unwrap();
    world.apply(KEEP);
    fs::remove_file(transcript).unwrap();

    let copies = backups(&world);
    assert_eq!(copies.len(), 2);
    fs::write(copies.iter().max().unwrap(), "noise").unwrap();
    assert_eq!(world.plan(DELETE).purges, []);
}

#[test]
fn a_backup_that_was_made_in_doubt_stays_until_a_sure_one_replaces_it() {
    let (world, sample, [first, ..]) = backing_up(Kind::Codex);
    let pins = sample.data.join(".codex-global-state.json");
    world.put(&pins, format!(r#"{{"pinned-thread-ids": ["{first}"#), 1).unwrap();
    world.later(-1).apply(KEEP);
    fs::remove_file(pins).unwrap();
    let in_doubt = world.image();
    agent_deletes_the_old(&world);
    assert_eq!(world.plan(DELETE).purges, []);

    world.go_back_to(&in_doubt);
    world.apply(KEEP);
    agent_deletes_the_old(&world);
    assert_eq!(world.plan(DELETE).purges.len(), 3);
}

#[test]
fn a_side_file_that_has_been_emptied_does_not_replace_its_backup() {
    let (world, sample, [first, ..]) = backing_up(Kind::Wave);
    let snapshot = world.put(sample.data.join(format!("file-history/{first}/1@v1")), "fn main() {}", 200).unwrap();
    world.later(-1).apply(KEEP);
    let before = backups(&world);
    world.put(snapshot, "", 200).unwrap();
    sample.resume(&first);
    assert_eq!(world.later(1).apply(KEEP).totals.backed_up, 1);
    assert!(before.iter().all(|backup| backup.exists()));
}

#[test]
fn a_shared_file_of_other_content_keeps_the_bundle_that_has_the_real_one() {
    let (world, mut sample) = Kind::Zuno.empty();
    let objective = "0".repeat(36);
    let id = sample.add(Spec::new("old").days(200));
    let file = world.put(sample.data.join("goal-objective").join(&objective), "Ship it", 200).unwrap();
    sample.execute(&format!(
        "DROP TABLE IF EXISTS goal; CREATE TABLE goal (session_id, status, objective);
         INSERT INTO goal VALUES ('{id}', 'done', 'goal-objective/{objective}')"
    ));
    world.apply(TRASH);
    assert!(!file.exists());
    world.put(&file, "", 1).unwrap();
    assert!(world.restore_all().warning("bundle-kept").unwrap().contains(&objective));
    assert!(sample.has(&id) && world.trash().len() == 1);
}

#[test]
fn json_that_is_cut_short_keeps_what_it_may_have_spoken_for() {
    let (world, sample, [first, second, _]) = Kind::Zuno.filled();
    sample.execute(&format!(r#"UPDATE session SET metadata = '{{"tags": ["le' WHERE id = '{first}'"#));
    assert_eq!(world.plan(DELETE).gone(), [&second]);

    let (world, sample, [_, second, _]) = Kind::Hermes.filled();
    sample
        .execute(r#"UPDATE sessions SET source = 'cli', model_config = '{"_dele' WHERE parent_session_id IS NOT NULL"#);
    assert_eq!(world.plan(DELETE).gone(), [&second]);
}

#[test]
fn the_rows_of_a_session_with_an_odd_id_are_no_orphans() {
    let (world, sample, [.., new]) = Kind::Zuno.filled();
    sample.execute(&format!("PRAGMA foreign_keys = OFF; UPDATE session SET id = CAST(id AS BLOB) WHERE id = '{new}'"));
    let parts = || inspect::count(&sample.db(), &format!("part WHERE session_id = '{new}'")).unwrap();
    let before = parts();
    assert!(!world.apply(DELETE).gone().is_empty());
    assert!(before > 0 && parts() == before);
}

#[test]
fn the_debris_of_a_session_behind_a_symlink_stays() {
    let (world, mut sample) = Kind::ClaudeCode.empty();
    let world = world.with_stores(r#"store "claude-code" sweep="14d""#);
    let id = sample.add(Spec::new("held").days(200).title("audit"));
    world.put(sample.data.join(format!("debug/{id}.txt")), "log", 200).unwrap();
    let (folder, moved) = (sample.transcript(&id).unwrap().with_file_name(""), world.outside("disk").join("project"));
    let folder = folder.components().as_path();
    fs::rename(folder, &moved).and_then(|()| symlink(&moved, folder)).unwrap();
    assert_eq!(world.plan(&format!("{HOLD} {KEEP}")).files, []);
}

#[test]
fn a_namespace_of_another_shape_is_not_this_one() {
    let (world, mut sample) = Kind::QwenCode.empty();
    let id = sample.add(Spec::new("loaded").days(200));
    let mark = format!(r#"{{"pid": 2000000001, "pidNs": {{"inode": 7}}, "sessionId": "{id}"}}"#);
    world.put(sample.data.join("sessions/2000000001.json"), mark, 1).unwrap();
    assert_eq!(world.plan(DELETE).gone(), [""; 0]);
}

#[test]
fn a_list_of_pins_of_another_shape_is_not_an_empty_one() {
    let (world, sample, [first, ..]) = Kind::QwenCode.filled();
    let list = sample.transcript(&first).unwrap().parent().unwrap().with_file_name("session-organization.v1.json");
    for (text, goes) in [("{}", false), (r#"{"entries": {}}"#, false), (r#"{"sessions": {}}"#, true)] {
        world.put(&list, text, 1).unwrap();
        assert_eq!(world.plan(DELETE).gone().contains(&&*first), goes, "{text}");
    }
}

#[test]
fn no_session_goes_for_the_size_of_one_that_cannot_be_read() {
    let (world, mut sample) = Kind::ClaudeCode.empty();
    let large = sample.add(Spec::new("large").days(300).text("x".repeat(100_000)));
    sample.add(Spec::new("small").days(200));
    let rule = r#"rule "size" { delete over="50KB" }"#;
    assert_eq!(world.plan(rule).gone(), [&large]);
    world.put(sample.transcript(&large).unwrap(), vec![0; 100_000], 300).unwrap();
    assert_eq!(world.plan(rule).gone(), [""; 0]);
}

#[test]
fn an_unreadable_backup_keeps_those_of_its_family() {
    let (world, mut sample) = Kind::Hermes.empty();
    let world = with_backups(&world, Kind::Hermes);
    let root = sample.add(Spec::new("root").days(3));
    world.later(-1).apply(KEEP);
    let roots = backups(&world).remove(0);
    sample.add(Spec::new("helper").days(200).parent(&root));
    world.apply(KEEP);
    sample.execute("DELETE FROM messages; DELETE FROM sessions");
    assert_eq!(world.plan(DELETE).purges, []);
    fs::write(roots, "noise").unwrap();
    assert_eq!(world.plan(DELETE).purges, []);
}

#[test]
fn a_subagents_bundle_is_not_erased_by_its_own_age_while_its_root_is_out_of_sight() {
    let (world, mut sample) = Kind::Zuno.empty();
    let root = sample.add(Spec::new("root").days(3));
    sample.add(Spec::new("helper").days(200).parent(&root));
    world.apply(&SUBAGENTS.replace("ACTION", r#"trash grace="forever""#));
    fs::write(sample.db(), "").unwrap();
    assert_eq!(
        (world.trash().len(), world.plan(r#"rule "old" { delete after="90d" erase=#true }"#).purges.len()),
        (1, 0)
    );
}

#[test]
fn an_empty_text_among_the_times_does_not_hide_the_newest() {
    let (world, sample, [.., new]) = Kind::Hermes.filled();
    sample.execute(&format!(
        "UPDATE sessions SET started_at = 1e9, last_activity_at = NULL WHERE id = '{new}';
         INSERT INTO messages (session_id, role, timestamp) VALUES ('{new}', 'user', '')"
    ));
    assert!(!world.plan(DELETE).gone().contains(&&*new));
}

#[test]
fn a_session_whose_transcript_is_emptied_keeps_the_hold_and_the_pin_of_its_backup() {
    for (spec, hold) in [(Spec::new("dear").title("audit"), HOLD), (Spec::new("dear").pinned(), "")] {
        let (world, mut sample) = Kind::ClaudeCode.empty();
        let world = with_backups(&world, Kind::ClaudeCode);
        let [dear, plain] = [spec, Spec::new("plain")].map(|spec| sample.add(spec.days(200)));
        world.apply(&format!("{hold} {KEEP}"));
        for id in [&dear, &plain] {
            world.put(sample.transcript(id).unwrap(), "", 100).unwrap();
        }
        assert_eq!(world.apply(&format!("{hold} {DELETE}")).gone(), [plain]);
        fs::remove_file(sample.transcript(&dear).unwrap()).unwrap();
        assert_eq!(world.plan(&format!("{hold} {DELETE}")).purges, []);
    }
}

#[test]
fn zeros_in_a_transcript_may_have_been_its_title() {
    let (world, mut sample) = Kind::ClaudeCode.empty();
    let transcript = sample.add(Spec::new("crashed").days(200));
    let transcript = sample.transcript(&transcript).unwrap();
    world.put(&transcript, &(fs::read_to_string(&transcript).unwrap() + "\0\0\0"), 200).unwrap();
    assert_eq!(world.plan(&format!("{HOLD} {DELETE}")).gone(), [""; 0]);
}

/// A Codex store in which a young fork and its old base are backed up.
fn backed_up_fork() -> (World, Sample, [String; 2]) {
    let (world, mut sample) = Kind::Codex.empty();
    let world = with_backups(&world, Kind::Codex);
    let base = sample.add(Spec::new("base").days(200));
    let fork = sample.add(Spec::new("fork").days(5).fork_of(&base));
    world.apply(KEEP);
    (world, sample, [base, fork])
}

fn vanish(sample: &Sample, id: &str) {
    fs::remove_file(sample.transcript(id).unwrap()).unwrap();
    sample.execute(&format!("DELETE FROM threads WHERE id = '{id}'"));
}

#[test]
fn the_backup_of_a_fork_keeps_its_base() {
    let (world, sample, [_, fork]) = backed_up_fork();
    world.put(sample.transcript(&fork).unwrap(), "", 5).unwrap();
    assert_eq!(world.plan(DELETE).gone(), [""; 0]);
    vanish(&sample, &fork);
    assert_eq!(world.plan(TRASH).gone(), [""; 0]);
}

#[test]
fn the_backup_of_a_base_stays_for_a_fork_that_is_torn_or_in_the_trash() {
    let (world, sample, [base, fork]) = backed_up_fork();
    vanish(&sample, &base);
    let start = world.image();
    world.put(sample.transcript(&fork).unwrap(), "{\"torn", 5).unwrap();
    assert_eq!(world.plan(DELETE).purges, []);
    world.go_back_to(&start);
    assert_eq!(world.apply(&format!(r#"rule "one" {{ match {{ id "{fork}" }}; trash after="1d" }}"#)).gone(), [fork]);
    assert_eq!(world.plan(DELETE).purges, []);
}

#[test]
fn a_later_hold_covers_a_bundle_that_was_made_while_its_fact_was_lost() {
    let (world, sample, _) = Kind::Codex.filled();
    world.apply(KEEP);
    sample.execute("ALTER TABLE threads RENAME git_branch TO line_of_work");
    assert_ne!(world.apply(TRASH).gone(), [""; 0]);
    world.apply(&format!(r#"hold "case" reason="Audit" {{ match {{ branch "release" }} }}; {KEEP}"#));
    assert_eq!(world.perform(&Task::Purge(Some(Selection::All))).purges, []);
}

#[test]
fn a_database_that_has_gone_since_the_last_run_keeps_every_transcript() {
    let (world, sample, _) = Kind::Cline.filled();
    world.apply(KEEP);
    fs::remove_file(sample.db()).unwrap();
    assert_eq!(world.plan(DELETE).gone(), [""; 0]);
    assert_ne!(world.with_stores(r#"store "cline" { ignore "sessions" }"#).plan(DELETE).gone(), [""; 0]);
}

#[test]
fn a_file_stays_when_the_table_that_names_it_is_renamed_here_or_in_a_sibling() {
    for renamed in ["main.db", "beta.db"] {
        let world = World::new(
            r#"store "app" path="app"
               layout "app" {
                   database "*.db" sessions="chats" {
                       fact "updated" "at" unit="iso"; mention "output" "parts" "body" prefix="out/"
                   }
                   files "out/{output}" unclaimed="1d"
               }"#,
        );
        let file = world.put(world.path.join("app/out/result"), "text", 200).unwrap();
        let execute = |name: &str, sql: &str| {
            let mut database = Database::at(&world.path.join("app").join(name));
            database.execute(sql).and_then(|()| database.close()).unwrap();
        };
        for name in ["main.db", "beta.db"] {
            execute(name, "CREATE TABLE chats (id TEXT PRIMARY KEY, at); CREATE TABLE parts (session_id, body)");
            execute(name, &format!("INSERT INTO chats VALUES ('{name}', '2026-12-30')"));
        }
        execute(renamed, &format!("INSERT INTO parts VALUES ('{renamed}', 'out/result')"));
        world.run(DELETE, &Task::Apply).unwrap();
        execute(renamed, "ALTER TABLE parts RENAME TO pieces");
        world.run(DELETE, &Task::Apply).unwrap();
        assert!(file.exists(), "{renamed}");
    }
}

#[test]
fn a_hold_outlasts_a_transcript_that_has_begun_anew() {
    let (world, mut sample) = Kind::ClaudeCode.empty();
    let id = sample.add(Spec::new("dear").title("audit").days(300));
    world.apply(&format!("{HOLD} {KEEP}"));
    let turn = r#"{"type":"user","timestamp":"2026-07-01T00:00:00Z","message":{"content":"Where were we?"}}"#;
    world.put(sample.transcript(&id).unwrap(), format!("{turn}\n"), 150).unwrap();
    assert_eq!(world.plan(&format!("{HOLD} {DELETE}")).gone(), [""; 0]);
    fs::write(&backups(&world)[0], "damaged").unwrap();
    assert_eq!(world.plan(&format!("{HOLD} {DELETE}")).gone(), [""; 0]);
}

#[test]
fn a_later_rule_keeps_the_backups_of_a_session_that_was_emptied_and_has_vanished() {
    let (world, mut sample) = Kind::ClaudeCode.empty();
    let world = with_backups(&world, Kind::ClaudeCode);
    let id = sample.add(Spec::new("dear").title("audit").days(200));
    let transcript = sample.transcript(&id).unwrap();
    world.apply(KEEP);
    world.put(&transcript, "", 150).unwrap();
    world.apply(KEEP);
    fs::remove_file(transcript).unwrap();
    let keep = r#"rule "audits" { match { title "audit" }; keep "forever" };"#;
    assert_eq!((world.plan(&format!("{keep} {DELETE}")).purges.len(), world.plan(DELETE).purges.len()), (0, 2));
}

#[test]
fn no_backup_goes_while_a_folder_of_backups_is_away() {
    let (world, mut sample) = Kind::Hermes.empty();
    let root = sample.add(Spec::new("root").days(200));
    sample.add(Spec::new("helper").days(5).parent(&root));
    let disk = world.outside("disk");
    let world = world.with_stores(&format!(r#"store "hermes" backup={disk:?}"#));
    world.apply(KEEP);
    sample.execute("UPDATE sessions SET title = 'Renamed' WHERE parent_session_id IS NULL");
    with_backups(&world, Kind::Hermes).apply(KEEP);
    sample.execute("DELETE FROM messages; DELETE FROM sessions");
    fs::rename(&disk, disk.with_extension("away")).unwrap();
    assert_eq!((backups(&world).len(), world.plan(DELETE).purges), (1, vec![]));
}

#[test]
fn a_moved_store_whose_old_place_is_closed_keeps_what_its_trash_may_need() {
    if is_run_as_nobody() {
        return;
    }
    let (world, mut sample) = Kind::Codex.empty();
    let base = sample.add(Spec::new("base").days(200));
    let fork = sample.add(Spec::new("fork").days(150).fork_of(base));
    let (shelf, moved) = (world.outside("shelf"), world.path.join("moved"));
    let at = |path: &std::path::Path| world.with_stores(&format!(r#"store "codex" path={path:?} trash={shelf:?}"#));
    at(&sample.data).apply(&format!(r#"rule "fork" {{ match {{ id "{fork}" }}; trash after="90d" }}"#));
    fs::rename(&sample.data, &moved).and_then(|()| fs::create_dir(&sample.data)).unwrap();
    fs::set_permissions(&sample.data, Permissions::from_mode(0o000)).unwrap();
    let plan = at(&moved).plan(DELETE);
    fs::remove_dir(&sample.data).unwrap();
    assert!(plan.gone().is_empty() && plan.warning("trash-unreadable").unwrap().contains("may be another store's"));
}

#[test]
fn the_backup_of_an_earlier_session_with_the_same_id_is_not_the_later_ones() {
    let turns =
        "CREATE TABLE turns (session_id, name, PRIMARY KEY (session_id, name)); INSERT INTO turns VALUES ('old', 'a');
        ALTER TABLE chats ADD owner DEFAULT 'ana'";
    let of_ben = r#"rule "ben" { match { user "ben" }; delete after="90d" }"#;
    let erasing = of_ben.replace(r#""90d""#, r#""90d" erase=#true"#);
    for (rule, left) in [(KEEP, 4), (of_ben, 3), (&erasing, 2)] {
        let change = "UPDATE turns SET name = 'b'; UPDATE chats SET owner = 'ben' WHERE id = 'old'";
        let world = chats(turns, r#"rows "turns"; fact "user" "owner""#);
        let world = world.with_stores(&world.stores.replacen(r#"path="app""#, r#"path="app" backup=#true"#, 1));
        world.later(-1).apply(KEEP);
        execute(&world, &format!("{change}; UPDATE chats SET at = '2026-01-02' WHERE id = 'old'"));
        world.apply(KEEP);
        world.apply(rule);
        assert_eq!(backups(&world).len(), left, "{rule}");
    }
}

#[test]
fn a_bundle_that_cannot_be_read_stops_deleting_and_not_trashing() {
    let (world, ..) = Kind::ClaudeCode.filled();
    world.apply(r#"rule "oldest" { trash after="150d" }"#);
    fs::write(&world.trash()[0].bundle, "noise").unwrap();
    assert_eq!((world.plan(DELETE).gone().len(), world.plan(TRASH).gone().len()), (0, 1));
}

#[test]
fn a_backup_that_cannot_be_read_keeps_what_may_be_its_base_out_of_the_trash() {
    let (world, mut sample) = Kind::Codex.empty();
    let world = with_backups(&world, Kind::Codex);
    let base = sample.add(Spec::new("base").days(200));
    world.apply(KEEP);
    let earlier = backups(&world);
    let fork = sample.add(Spec::new("fork").days(5).fork_of(base));
    world.apply(KEEP);
    agent_deletes(&world, &format!(r#"rule "fork" {{ match {{ id "{fork}" }}; delete after="1d" }}"#));
    fs::write(backups(&world).into_iter().find(|backup| !earlier.contains(backup)).unwrap(), "noise").unwrap();
    assert_eq!(world.plan(TRASH).gone(), [""; 0]);
}

#[test]
fn a_size_that_may_be_too_small_is_unknown_to_a_condition() {
    let (world, sample, _) = Kind::ClaudeCode.filled();
    let small = r#"rule "small" { when "session.bytes < mb(1)"; delete after="90d" }"#;
    assert_eq!(world.plan(small).gone().len(), 2);
    drop(fs::remove_dir_all(sample.data.join("file-history")));
    world.link("/nowhere/file-history", sample.data.join("file-history"), 1.0);
    let plan = world.plan(small);
    assert!(plan.gone().is_empty() && plan.warning("file-unreadable").unwrap().contains("file-history"));
}

#[test]
fn codexs_rows_stay_while_its_rollouts_may_be_unmounted() {
    let (world, sample, _) = Kind::Codex.filled();
    let sessions = sample.data.join("sessions");
    fs::remove_dir_all(&sessions).and(fs::create_dir(&sessions)).unwrap();
    assert!(world.plan(DELETE).warning("cannot-remove").unwrap().contains("mount its disk"));
}

#[test]
fn the_base_of_a_fork_stays_while_the_forks_rollout_may_be_unmounted() {
    let (world, mut sample) = Kind::Codex.empty();
    let base = sample.add(Spec::new("base").days(200));
    let fork = sample.add(Spec::new("fork").days(5).fork_of(&base).archived());
    fs::remove_file(sample.transcript(&fork).unwrap()).unwrap();
    assert_eq!(world.plan(DELETE).gone(), [""; 0]);
    fs::remove_dir(sample.data.join("archived_sessions")).unwrap();
    assert_eq!(world.plan(DELETE).gone(), [base]);
}

#[test]
fn the_bundle_of_a_base_stays_for_a_fork_that_has_come_into_sight() {
    let (world, mut sample) = Kind::Codex.empty();
    let base = sample.add(Spec::new("base").days(200));
    world.apply(TRASH);
    let fork = sample.add(Spec::new("fork").days(5).fork_of(&base));
    assert_eq!(world.later(40).plan(KEEP).purges, []);
    world.put(sample.transcript(&fork).unwrap(), "torn", 5).unwrap();
    assert_eq!(world.later(40).plan(KEEP).purges, []);
}

#[test]
fn rows_stay_beside_an_empty_folder_of_transcripts() {
    let (world, sample, _) = Kind::CopilotCli.filled();
    let folder = sample.data.join("session-state");
    fs::remove_dir_all(&folder).and(fs::create_dir(&folder)).unwrap();
    assert_eq!(world.plan(DELETE).gone(), [""; 0]);
    fs::remove_dir(folder).unwrap();
    assert_eq!(world.plan(DELETE).gone().len(), 2);
}
