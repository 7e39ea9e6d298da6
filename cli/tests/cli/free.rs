//! `retain free`, and the figures that it rests on.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use retain_engine::host::{Monitor, Unwatched};
use retain_synth::{Home, Spec};
use serde_json::Value;

use crate::world::{NOW, World, chosen};

const MIB: u64 = 1 << 20;

/// Sessions of about 100 KB of prose, idle for 2 days and more.
fn sessions(count: u32) -> impl Iterator<Item = Spec> {
    (0..count).map(|n| Spec::new(format!("s{n:02}")).days(2 + n).messages(30).passage(2_000))
}

fn returned(report: &Value) -> u64 {
    report["totals"]["bytes_returned"].as_u64().unwrap()
}

fn noise(seed: &str, bytes: usize) -> String {
    let mut state = seed.bytes().fold(1_u64, |state, byte| state * 31 + u64::from(byte));
    let mut letter = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        char::from(b'a' + ((state >> 33) % 26) as u8)
    };
    (0..bytes).map(|_| letter()).collect()
}

struct SmallDisk(PathBuf);

impl SmallDisk {
    /// `None`, with a note that the test is skipped, where nothing can be mounted.
    fn mount(at: &Path) -> Option<Self> {
        let mounted = Command::new("mount").args(["-t", "tmpfs", "-o", "size=256m", "tmpfs"]).arg(at).output();
        if mounted.is_ok_and(|output| output.status.success()) {
            return Some(Self(at.to_owned()));
        }
        assert!(std::env::var_os("RETAIN_TEST_ALL").is_none(), "this test may not be skipped");
        eprintln!("skipped: a small file system cannot be mounted here");
        None
    }

    fn free(&self) -> u64 {
        Unwatched.disk(&self.0).unwrap().free
    }

    fn resize(&self, bytes: u64) {
        let size = format!("remount,size={bytes}");
        assert!(Command::new("mount").args(["-o", &size]).arg(&self.0).status().unwrap().success());
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).output();
    }
}

#[test]
fn half_of_a_full_disk_comes_back_and_then_every_session_does() {
    let world = World::new();
    let Some(disk) = SmallDisk::mount(&world.home) else { return };
    world.claude_code(sessions(12));
    world.codex(sessions(12));
    world.wave(sessions(12));
    world.hermes(sessions(6));
    world.opencode(sessions(12));
    world.zuno(sessions(12));
    let ids = |world: &World| chosen(&world.json("plan all.kdl"), "keep").join(" ");
    let stores =
        ["claude-code", "codex", "wave", "hermes", "opencode", "zuno"].map(|kind| format!("store \"{kind}\"\n"));
    world.write("all.kdl", stores.concat() + "rule \"all\" { keep \"forever\" }\n");
    let (before, tree) = (ids(&world), world.tree());
    Home::new(&world.home, NOW).put(".claude/debug/old.txt", vec![b'x'; MIB as usize], 30).unwrap();
    let size = 256 * MIB - disk.free();
    disk.resize(size);
    assert_eq!(disk.free(), 0);

    let report = world.json(&format!("free {}B --yes", size / 2));

    assert!(disk.free() >= size / 2, "{} of {size}", disk.free());
    assert!(returned(&report).abs_diff(disk.free()) < disk.free() / 20, "{} and {}", returned(&report), disk.free());
    assert_eq!(report["totals"]["deleted"], 0);
    disk.resize(256 * MIB);
    world.run("restore --all --yes").exits(0);
    assert_eq!(ids(&world), before);
    // Debris and duplicate rows do not come back.
    let is_kept = |difference: &String| !difference.contains("debug") && !difference.contains("opencode.db");
    let differences = retain_synth::inspect::differences(&tree, &world.tree());
    assert_eq!(differences.into_iter().filter(is_kept).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn subagents_go_before_families_and_nothing_younger_than_a_day() {
    let world = World::new();
    let large = |name: &str, days: f64| Spec::new(name).days(days).messages(40).passage(20_000);
    world.zuno([large("old", 90.0), large("root", 5.0), large("helper", 5.0).parent("ses_root"), large("young", 0.5)]);
    assert_eq!(chosen(&world.json("free 200KiB --yes"), "trash"), ["ses_helper"]);

    let outcome = world.run("free 1TiB --yes --format json").exits(0).complains("cannot reach 1.0 TiB");
    assert_eq!(chosen(&outcome.json(), "keep"), ["ses_young"]);
    world.run("trash list").exits(0).prints("forever");
}

#[test]
fn the_emitted_policy_does_the_same_and_nothing_changes_without_consent() {
    let world = World::new();
    world.wave(sessions(8));
    let before = world.tree();
    world.write("policy.kdl", world.run("free 150KiB --emit-policy").exits(0).stdout);
    world.run("free 150KiB").exits(3);
    assert!(world.tree() == before);
    let emitted = chosen(&world.json("plan policy.kdl"), "trash").len();
    let freed = chosen(&world.json("free 150KiB --yes"), "trash").len();
    assert!((1..8).contains(&freed) && emitted.abs_diff(freed) <= 1, "{emitted} and {freed}");
}

#[test]
fn a_plan_estimates_the_net_gain_within_a_fifth() {
    let world = World::new();
    world.wave(sessions(40).chain([Spec::new("image").days(9).text(noise("image", 400_000))]));
    world.zuno(sessions(20));
    world.write(
        "policy.kdl",
        "store \"wave\"\nstore \"zuno\"\nrule \"all\" { trash after=\"4d\" }\nlimit percent=100\n",
    );
    let (plan, run) = (world.json("plan policy.kdl"), world.json("apply policy.kdl --yes"));
    for store in 0..2 {
        let [planned, measured] = [&plan, &run].map(|report| returned(&report["stores"][store]));
        assert!(measured > MIB / 2 && planned.abs_diff(measured) < measured / 5, "{planned} and {measured}");
    }
}

#[test]
fn a_file_with_another_name_frees_nothing() {
    let world = World::new();
    world.wave([Spec::new("young")]);
    let transcript = Home::new(&world.home, NOW).put(".claude/debug/old.txt", vec![b'x'; MIB as usize], 30).unwrap();
    fs::hard_link(transcript, world.root.join("other-name")).unwrap();
    world.write("policy.kdl", "store \"claude-code\" sweep=\"14d\"\nrule \"all\" { keep \"forever\" }\n");
    for report in [world.json("plan policy.kdl"), world.json("apply policy.kdl --yes")] {
        assert_eq!((returned(&report), report["totals"]["files"].as_u64()), (0, Some(1)));
    }
}

#[test]
fn an_image_that_a_conversation_repeats_is_stored_once() {
    let world = World::new();
    world.wave([Spec::new("images").days(9).messages(4).text(noise("image", 3 * MIB as usize))]);
    let before = world.tree();
    world.policy("wave", "trash after=\"1d\"");
    let bundled = world.json("apply policy.kdl --yes --over-limit")["totals"]["bytes_bundled"].as_u64().unwrap();
    assert!((MIB..3 * MIB).contains(&bundled), "{bundled}");
    world.run("restore --all --yes").exits(0);
    assert!(world.tree() == before);
}

#[test]
fn status_counts_each_byte_once_even_behind_a_symlink() {
    let world = World::demo();
    let projects = world.home.join(".claude/projects");
    let moved = world.root.join("moved");
    fs::rename(&projects, &moved).unwrap();
    std::os::unix::fs::symlink(&moved, &projects).unwrap();
    fs::File::create(moved.join("large")).unwrap().write_all(&vec![0; 9 * MIB as usize]).unwrap();
    fs::hard_link(moved.join("large"), moved.join("same")).unwrap();

    for store in world.json("status")["stores"].as_array().unwrap() {
        let bytes = store["bytes"].as_u64().unwrap();
        assert_eq!(store["usage"].as_object().unwrap().values().filter_map(Value::as_u64).sum::<u64>(), bytes);
        assert!(store["kind"] != "claude-code" || (9 * MIB..18 * MIB).contains(&bytes), "{bytes}");
    }
}

#[test]
fn with_no_free_block_and_no_debris_a_database_gives_its_free_pages_back() {
    let world = World::new();
    let Some(disk) = SmallDisk::mount(&world.home) else { return };
    world.zuno(sessions(20));
    world.write("policy.kdl", "store \"zuno\" compact=\"never\"\nrule \"old\" { delete after=\"5d\" }\n");
    world.run("apply policy.kdl --yes --over-limit").exits(0);
    fs::remove_dir_all(world.home.join(".local/share/zuno/.retain")).unwrap();
    let before = world.tree();
    disk.resize(256 * MIB - disk.free());

    let report = world.json("free 500KiB --yes");

    assert_eq!(report["totals"]["trashed"], 0);
    assert!(disk.free() > 500 << 10 && returned(&report).abs_diff(disk.free()) < disk.free() / 20, "{report}");
    assert_eq!(retain_synth::inspect::differences(&before, &world.tree()), [""; 0]);
}

#[test]
fn without_a_store_it_says_so() {
    World::new().run("free 1GiB").complains("no store was found");
}
