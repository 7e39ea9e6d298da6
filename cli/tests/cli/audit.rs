//! `retain audit`, and the delivery of receipts to a folder.

use std::fs;
use std::path::{Path, PathBuf};

use retain_synth::Spec;
use serde_json::Value;

use crate::world::{PROJECT, World};

const STATE: &str = "home/.local/share/zuno/.retain";

fn receipts(folder: &Path) -> Vec<PathBuf> {
    let files = walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().map(|entry| entry.unwrap().into_path());
    files.filter(|path| path.to_string_lossy().ends_with(".json.zst")).collect()
}

fn after_runs(count: usize) -> World {
    let world = World::new();
    world.zuno([Spec::new("old").days(100), Spec::new("case").days(100)]);
    let hold = r#"hold "case" reason="r" { match { id "ses_case" } }"#;
    world.write("p.kdl", format!("store \"zuno\"\nreceipts \"copies\"\n{hold}\nrule \"r\" {{ delete after=\"90d\" }}"));
    for _ in 0..count {
        world.run("apply p.kdl --yes").exits(0);
    }
    world
}

fn faults(world: &World, line: &str) -> Vec<String> {
    let audit = world.run(&format!("{line} --format json")).exits(1).json();
    audit["problems"].as_array().unwrap().iter().map(|problem| problem["fault"].as_str().unwrap().into()).collect()
}

fn edit(receipt: &Path) {
    let json = String::from_utf8(zstd::decode_all(&fs::read(receipt).unwrap()[..]).unwrap()).unwrap();
    fs::remove_file(receipt).unwrap();
    fs::write(receipt, zstd::encode_all(json.replace("ses_case", "ses_else").as_bytes(), 1).unwrap()).unwrap();
}

#[test]
fn sums_up_each_run_once_and_counts_those_refused() {
    let world = after_runs(2);
    world.write("dropped.kdl", "store \"zuno\"\nreceipts \"copies\"");
    world.run("apply dropped.kdl --yes").exits(3);
    for line in ["audit", "audit copies", "audit copies copies"] {
        let store = &world.json(line)["stores"][0];
        assert_eq!(["runs", "refused", "deleted", "unchained"].map(|key| &store[key]), [3, 1, 1, 0], "{line}");
        assert_eq!(store["clock_changes"].as_array().unwrap().len(), 3, "every test has a `--now`");
    }
    let runs = world.json("log")["runs"].take();
    assert!(runs[0]["refused"].as_str().unwrap().contains("still in force") && runs[0]["account"].is_string());
    assert_eq!(runs[1]["stores"][0]["holds"][0]["members"], Value::from(["ses_case"]));
    world.run("audit --format html").exits(0).prints("The audit passes: 3 receipts from 1 host");
}

#[test]
fn any_receipt_that_is_edited_or_removed_is_noticed_also_after_more_runs() {
    for at in 0..3 {
        for (spoil, fault) in [(edit as fn(&Path), "edited"), (|file| fs::remove_file(file).unwrap(), "missing")] {
            let world = after_runs(3);
            spoil(&receipts(&world.root.join(STATE))[at]);
            assert_eq!(faults(&world, "audit"), [fault]);
            world.run("apply p.kdl --yes").exits(0);
            assert_eq!(faults(&world, "audit"), [fault]);
            world.run("audit copies").exits(0);
            spoil(&receipts(&world.root.join("copies"))[at]);
            assert_eq!(faults(&world, "audit copies"), [fault]);
        }
    }
}

#[test]
fn a_run_that_died_before_it_moved_the_tip_breaks_no_chain() {
    let world = after_runs(1);
    let tip = world.read(&format!("{STATE}/chain.json"));
    world.run("apply p.kdl --yes").exits(0);
    world.write(&format!("{STATE}/chain.json"), tip);
    world.run("apply p.kdl --yes").exits(0);
    assert_eq!(world.json("audit")["stores"][0]["runs"], 3);
}

#[test]
fn delivered_copies_show_a_chain_that_was_cut_back() {
    let world = after_runs(2);
    fs::remove_file(&receipts(&world.root.join(STATE))[1]).unwrap();
    fs::remove_file(world.root.join(STATE).join("chain.json")).unwrap();
    world.run("apply p.kdl --yes").exits(0);
    world.run("audit").exits(0);
    assert_eq!(faults(&world, "audit copies"), ["edited", "edited"]);
}

#[test]
fn receipts_of_the_first_release_are_unchained_and_not_forged() {
    let world = World::new();
    let audit = world.finish(&mut world.command(&["audit", &format!("{PROJECT}/engine/tests/stores/format-1")]));
    audit.exits(0).prints("It cannot check 1 unchained receipt");
}

#[test]
fn a_machine_that_could_not_deliver_catches_up() {
    let world = after_runs(0);
    world.write("copies", "not a folder");
    world.run("apply p.kdl --yes").exits(0).complains("tries again to deliver 1 receipt");
    fs::remove_file(world.root.join("copies")).unwrap();
    world.run("audit copies").exits(1).complains("cannot read the receipts");
    world.run("apply p.kdl --yes").exits(0);
    assert_eq!(receipts(&world.root.join("copies")).len(), 2);
}

#[test]
fn an_expected_host_is_silent_until_it_runs_and_once_it_stops() {
    let world = after_runs(1);
    let host = world.json("audit")["stores"][0]["host"].as_str().unwrap().to_owned();
    world.write("hosts", format!("# ours\n{host}\n"));
    world.run("audit --expect hosts").exits(0);
    world.run("audit --expect hosts --now 2999-01-01").exits(1).prints("last applied a policy on").prints("Gap:");
    world.write("hosts", "gw-17");
    world.run("audit --expect hosts").exits(1).prints("Silent: gw-17");
}

#[test]
fn a_share_catches_up_on_what_went_to_its_mount_point() {
    let world = after_runs(1);
    let [copies, share] = ["copies", "share"].map(|name| world.root.join(name));
    fs::rename(&copies, &share).unwrap();
    world.run("apply p.kdl --yes").exits(0);
    fs::remove_dir_all(&copies).unwrap();
    fs::rename(&share, &copies).unwrap();
    world.run("apply p.kdl --yes").exits(0);
    assert_eq!(world.json("audit copies")["stores"][0]["runs"], 3);
}

#[test]
fn copies_that_are_out_of_reach_pass_no_audit() {
    let world = after_runs(1);
    fs::create_dir(world.root.join("mount")).unwrap();
    assert_eq!(faults(&world, "audit copies mount"), ["missing"]);
    std::os::unix::fs::symlink("../elsewhere", world.root.join("copies/gw-17")).unwrap();
    world.run("audit copies").exits(1).complains("gw-17");
}

#[test]
fn the_newest_receipt_cannot_go_unnoticed_with_the_record_of_it() {
    let world = after_runs(2);
    fs::remove_file(&receipts(&world.root.join(STATE))[1]).unwrap();
    fs::remove_file(world.root.join(STATE).join("chain.json")).unwrap();
    assert_eq!(faults(&world, "audit"), ["missing"]);
}

#[test]
fn receipts_that_are_swapped_or_cut_short_are_noticed() {
    let world = after_runs(2);
    let files = receipts(&world.root.join(STATE));
    let [first, second] = [0, 1].map(|at| fs::read(&files[at]).unwrap());
    fs::write(&files[0], &second).unwrap();
    fs::write(&files[1], &first).unwrap();
    assert_eq!(faults(&world, "audit"), ["edited", "edited"]);
    world.write("by-hand/1.json.zst", &first[..first.len() - 9]);
    assert_eq!(faults(&world, "audit by-hand"), ["unreadable"]);
}
