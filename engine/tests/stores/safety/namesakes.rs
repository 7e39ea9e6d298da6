//! An id does not come to mean another store's session while its own store is out of sight.

use std::fs;
use std::path::PathBuf;

use retain_engine::Selection;
use retain_engine::job::Task;
use retain_engine::one_off::{Remove, RemoveRequest};
use retain_synth::{OpenAiAgents, Spec, Store};

use crate::support::{KEEP, NOW, TRASH, World, failure};

/// Two tenants that each have a session `default`, and the folder of the first.
fn two_tenants() -> (World, PathBuf) {
    let world = World::new(r#"store "openai-agents" path="tenants/*/chat.db""#);
    for (tenant, days) in [("a", 200), ("b", 100)] {
        let mut sdk = OpenAiAgents::create(&world.path, NOW).unwrap();
        sdk.add(Spec::new("default").days(days)).and(sdk.close()).unwrap();
        let folder = world.path.join("tenants").join(tenant);
        fs::create_dir_all(&folder).and(fs::rename(&sdk.db, folder.join("chat.db"))).unwrap();
    }
    let first = world.path.join("tenants/a");
    (world, first)
}

fn refusal_of_rm(world: &World) -> Option<String> {
    let request = RemoveRequest { ids: ["default".to_owned()].into(), ..RemoveRequest::default() };
    Remove::new(world.job(KEEP), request, &world.host).err().map(|error| error.to_string())
}

#[test]
fn rm_waits_for_a_store_that_is_damaged_or_may_be_unmounted() {
    let (world, first) = two_tenants();
    fs::write(first.join("chat.db"), "garbage").unwrap();
    assert!(refusal_of_rm(&world).unwrap().contains("may also be in"));
    fs::remove_file(first.join("chat.db")).unwrap();
    assert!(refusal_of_rm(&world).unwrap().contains("may also be in"));
    fs::rename(&first, first.with_file_name("lost+found")).unwrap();
    assert_eq!(refusal_of_rm(&world), None);
}

#[test]
fn a_purge_by_id_waits_for_a_trash_that_cannot_be_read() {
    let (world, first) = two_tenants();
    world.run(TRASH, &Task::Apply).unwrap();
    let bundle = world.trash().into_iter().find(|it| it.bundle.starts_with(first.to_str().unwrap())).unwrap();
    fs::write(bundle.bundle, "garbage").unwrap();
    let purge = Task::Purge(Some(Selection::Ids(["default".to_owned()].into())));
    assert!(failure(world.run(KEEP, &purge)).contains("may also be in"));
}

#[test]
fn rm_waits_for_a_glob_whose_disk_is_unmounted() {
    let (world, first) = two_tenants();
    fs::remove_dir_all(first).unwrap();
    let more = format!(r#"store "more" kind="openai-agents" path={:?}"#, world.outside("disk").join("*/chat.db"));
    assert!(
        refusal_of_rm(&world.with_stores(&format!("{}; {more}", world.stores))).unwrap().contains("may also be in")
    );
}
