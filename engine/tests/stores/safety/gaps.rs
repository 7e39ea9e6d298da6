//! A bundle or a backup that is written while something cannot be read, and what later runs make of it.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use retain_engine::job::Task;
use retain_synth::opencode::Version::V1;
use retain_synth::{OpenCode, Spec, Store};

use crate::support::process::Mount;
use crate::support::{Check, DELETE, KEEP, Kind, NOW, World, failure, skip};

/// An OpenCode store with `ses_old` and `ses_older` in one checkout.
fn store(line: &str) -> (World, OpenCode) {
    let world = World::new(line);
    let mut opencode = OpenCode::create(&world.path, V1, NOW).unwrap();
    for spec in [Spec::new("old").days(100).project("billing"), Spec::new("older").days(200).project("billing")] {
        opencode.add(spec).unwrap();
    }
    opencode.add(Spec::new("new")).and(opencode.close()).unwrap();
    (world, opencode)
}

/// Runs `work` while a link that leads nowhere stands for `folder`.
fn while_unmounted<T>(folder: &Path, work: impl FnOnce() -> T) -> T {
    let away = folder.with_extension("away");
    fs::rename(folder, &away).and_then(|()| symlink("nowhere", folder)).unwrap();
    let outcome = work();
    fs::remove_file(folder).and_then(|()| fs::rename(away, folder)).unwrap();
    outcome
}

#[test]
fn a_bundle_needs_the_files_that_could_not_be_listed_when_it_was_written() {
    let (world, opencode) = store(r#"store "opencode""#);
    let snapshot = opencode.snapshot("billing", 200).unwrap();
    let trash = r#"rule "older" { trash after="150d" grace="forever" }"#;
    assert_eq!(while_unmounted(&opencode.data.join("snapshot"), || world.apply(trash)).gone(), ["ses_older"]);
    assert_eq!((world.apply(DELETE).gone(), snapshot.exists()), (vec!["ses_old"], true));
    world.restore_all();
    assert_eq!(
        world.later(100).apply(r#"rule "billing" { match { id "ses_older" }; delete after="1d" }"#).paths(),
        [snapshot]
    );
}

#[test]
fn a_backup_that_may_lack_a_file_says_so_and_is_made_again() {
    let (world, mut opencode) = store(r#"store "opencode" backup=#true"#);
    let output = opencode.tool_output("c0ffee000001AbCdEfGhIjKlMn", &["ses_old"], 100).unwrap();
    opencode.close().unwrap();
    let (first, second) = while_unmounted(output.parent().unwrap(), || (world.apply(KEEP), world.apply(KEEP)));
    assert!(first.warning("backup-skipped").unwrap().contains("tool-output"));
    assert_eq!((second.totals.backed_up, world.apply(KEEP).totals.backed_up), (0, first.totals.backed_up));

    super::backups::agent_deletes_the_old(&world.with_stores(r#"store "opencode""#));
    assert!(!output.exists());
    assert!(!world.restore("ses_old").unwrap().failed() && output.exists());
}

#[test]
fn nothing_goes_or_comes_back_while_a_disk_in_the_store_is_away_and_holds_are_still_recorded() {
    for (inside, matters) in [("projects/on a disk", true), ("skills", false)] {
        let (world, sample, [first, ..]) = Kind::ClaudeCode.filled();
        let folder = sample.data.join(inside);
        fs::create_dir(&folder).unwrap();
        let Some(disk) = Mount::new(&["-t", "tmpfs", "tmpfs"], &folder) else {
            return skip("a file system cannot be mounted here");
        };
        world.apply(&format!(r#"rule "one" {{ match {{ id "{first}" }}; trash after="90d" }}"#));
        drop(disk);
        world.put(folder.join("written since"), "", 1).unwrap();
        assert_eq!(world.plan(DELETE).gone().is_empty(), matters);
        assert_eq!(world.restore(&first).is_ok_and(|report| !report.failed()), !matters);
        world.apply(r#"hold "case" reason="Legal""#);
        assert!(failure(world.run(DELETE, &Task::Apply)).contains("`case`"));
    }
}

#[test]
fn the_list_of_the_trash_names_a_store_that_cannot_be_reached() {
    let (world, sample, _) = Kind::Wave.filled();
    fs::remove_dir_all(&sample.data).and(symlink("/nowhere", &sample.data)).unwrap();
    assert!(world.job(KEEP).trash(&world.host)[0].errors[0].contains("leads nowhere"));
}
