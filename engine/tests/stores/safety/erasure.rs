//! `erase=#true` leaves no byte of a session's text in the store.

use retain_engine::job::Task;
use retain_synth::Spec;

use super::backups::agent_deletes;
use crate::support::chats::{chats, execute};
use crate::support::process::Agent;
use crate::support::{Check, DELETE, KEEP, Kind, Sample, TRASH, World, for_each_kind};

const ERASE: &str = r#"rule "old" { delete after="90d" erase=#true }"#;
/// One word, so that a search index holds it as a term. Only its end is looked for: terms share their beginnings.
const SECRET: &str = "zzqxjvkwpassphrase";

fn with_secret(kind: Kind) -> (World, Sample) {
    let (world, mut sample) = kind.empty();
    sample.add(Spec::new("secret").days(100).title(SECRET).text(format!("{SECRET} ").repeat(900)));
    for number in 0..8 {
        drop(sample.add(Spec::new(format!("new{number}")).passage(2_000)));
    }
    (world.with_stores(&format!(r#"{} compact="never""#, world.stores)), sample)
}

/// Whether the secret is in any file of the home, unpacked.
fn is_on_disk(world: &World) -> bool {
    world.paths().into_iter().filter(|path| path.is_file()).any(|path| {
        let bytes = std::fs::read(path).unwrap();
        let bytes = zstd::decode_all(&bytes[..]).unwrap_or(bytes);
        memchr::memmem::find(&bytes, &SECRET.as_bytes()[3..]).is_some()
    })
}

#[test]
fn a_plain_delete_leaves_text_in_free_pages() {
    let (world, _) = with_secret(Kind::Hermes19);
    world.apply(DELETE);
    assert!(is_on_disk(&world));
}

fn nothing_is_left_in_a_database_or_its_indexes(kind: Kind) {
    let (world, sample) = with_secret(kind);
    let report = world.apply(ERASE);
    assert!(report.gone().len() == 1 && report.warning("survives-erasure").is_some());
    assert!(!is_on_disk(&world));
    sample.assert_sound();
}
for_each_kind!(nothing_is_left_in_a_database_or_its_indexes: databases);

fn erasing_reaches_the_trash(kind: Kind) {
    let (world, _) = with_secret(kind);
    world.apply(TRASH);
    assert!(is_on_disk(&world));
    assert_eq!(world.apply(ERASE).purges.len(), 1);
    assert!(!is_on_disk(&world));
}
for_each_kind!(erasing_reaches_the_trash);

#[test]
fn beside_an_agent_erasure_is_pending_until_a_later_run() {
    for task in [Task::Apply, Task::Optimize { via: None }] {
        let (world, sample) = with_secret(Kind::Hermes);
        let mut agent = Agent::connect(&sample.db());
        agent.execute("UPDATE messages SET content = content || '!' WHERE session_id = 'secret'");
        assert!(world.apply(ERASE).warning("erasure-pending").is_some());
        assert!(!sample.has("secret"));
        assert!(world.plan(KEEP).warning("erasure-pending").is_some());
        assert!(world.preview(KEEP).has_due());
        // Killed, it leaves its WAL behind.
        drop(agent);
        world.perform(&task);
        assert!(!is_on_disk(&world));
        assert!(!world.plan(KEEP).has_work() && !world.preview(KEEP).has_due());
    }
}

#[test]
fn erasing_a_session_that_only_a_backup_has_clears_the_database_too() {
    let (world, _) = with_secret(Kind::Hermes19);
    let world = world.with_stores(&format!("{} backup=#true", world.stores));
    world.apply(KEEP);
    assert_eq!(agent_deletes(&world, DELETE), 1);
    assert!(world.apply(ERASE).warning("survives-erasure").is_some());
    assert!(!is_on_disk(&world));
}

#[test]
fn erasing_such_a_session_takes_the_files_that_its_agent_left_and_names_the_rows() {
    let (world, mut sample) = Kind::GeminiCli.empty();
    let world = world.with_stores(r#"store "gemini-cli" backup=#true"#);
    sample.add(Spec::new("young"));
    let before = world.tree();
    let id = sample.add_with_files(Spec::new("old"), 200);
    world.apply(KEEP);
    std::fs::remove_file(sample.transcript(&id).unwrap()).unwrap();
    world.apply(ERASE);
    world.assert_is(&before);

    let chats = chats("", "");
    let chats = chats.with_stores(&chats.stores.replace(r#"path="app""#, r#"path="app" backup=#true"#));
    chats.apply(KEEP);
    execute(&chats, "DELETE FROM chats WHERE id = 'old'");
    assert!(chats.apply(ERASE).warning("survives-erasure").unwrap().contains("rows in `messages`"));
}

#[test]
fn an_erased_subagent_is_not_in_the_backup_of_the_folder_around_its_file() {
    for first in [KEEP, r#"rule "helpers" { match { subagent #true }; trash after="90d" }"#] {
        let (world, mut sample) = Kind::Cline.empty();
        let world = world.with_stores(r#"store "cline" backup=#true"#);
        let parent = sample.add(Spec::new("parent").days(200));
        sample.add(Spec::new("helper").days(200).parent(&parent).text(SECRET));
        world.apply(KEEP);
        world.apply(first);
        assert!(is_on_disk(&world));
        world.apply(r#"rule "helpers" { match { subagent #true }; delete after="90d" erase=#true }"#);
        assert!(!is_on_disk(&world));
        assert_eq!(agent_deletes(&world, DELETE), 1);
        assert!(world.restore_all().restored.len() == 1 && sample.has(&parent));
    }
}
