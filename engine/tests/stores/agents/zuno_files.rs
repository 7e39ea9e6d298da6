//! Zuno's tool output, snapshot stores and attachments.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use retain_engine::job::Task;
use retain_synth::{Spec, Store};

use super::zuno::store;
use crate::support::{Check, DELETE, KEEP, TRASH};

const NONE: [&Path; 0] = [];
const EVERYTHING: &str = r#"rule "all" { delete after="1d" }"#;

#[test]
fn tool_output_goes_with_its_session_or_unattributed_after_a_week() {
    let (world, zuno, ()) = store(|_| ());
    let output = |id, project| zuno.tool_output(id, 30, project).unwrap();
    let unattributed = |name, days| world.put(zuno.data.join("tool-output").join(name), "output", days).unwrap();
    let goal = world.put("work/billing/.zuno/goal/ses_old.md", "Ship it", 100).unwrap();
    let going = [unattributed("tool_0a", 8), output("ses_old", None), goal, output("ses_old", Some("billing"))];
    let staying = [
        output("ses_new", None),
        output("ses_new", Some("billing")),
        output("ses_old_2", None),
        output("ses_old", Some("unrecorded")),
        unattributed("tool_0b", 7),
        unattributed("notes", 300),
    ];
    assert_eq!(world.apply(KEEP).paths(), NONE);
    assert_eq!(world.plan(DELETE).paths(), going);
    assert!(going.iter().all(|path| path.exists()));
    assert_eq!(world.apply(DELETE).paths(), going);
    assert!(going.iter().all(|path| !path.exists()) && staying.iter().all(|path| path.exists()));
}

#[test]
fn an_unreachable_checkout_is_swept_when_it_comes_back() {
    for (is_replaced, code) in [(true, "root-unreadable"), (false, "root-absent")] {
        let (world, zuno, ()) = store(|_| ());
        let [here, there] = [None, Some("billing")].map(|project| zuno.tool_output("ses_old", 100, project).unwrap());
        let checkout = world.project("billing");
        let away = world.project("away");
        fs::rename(&checkout, &away).unwrap();
        if is_replaced {
            fs::write(&checkout, "").unwrap();
        }
        let plan = world.plan(DELETE);
        let report = world.apply(DELETE);
        assert!(report.paths() == [&here] && report.warning(code).is_some() && plan.warnings == report.warnings);
        world.apply(KEEP);

        let _ = fs::remove_file(&checkout);
        fs::rename(away, checkout).unwrap();
        assert_eq!(world.apply(KEEP).paths(), [there]);
    }
}

#[test]
fn a_symlinked_root_is_not_entered() {
    let (world, zuno, ()) = store(|_| ());
    let output = zuno.tool_output("ses_old", 100, Some("unrecorded")).unwrap();
    symlink(output.parent().unwrap(), zuno.data.join("tool-output")).unwrap();
    assert!(world.apply(DELETE).warning("root-unreadable").unwrap().contains("symlink"));
    assert!(output.exists());
}

#[test]
fn a_snapshot_store_goes_with_the_last_session_of_its_checkout() {
    let (world, zuno, ()) = store(|_| ());
    let [billing, _, _] = ["billing", "shop", "unclaimed"].map(|project| zuno.snapshot(project, 100).unwrap());
    assert_eq!(world.apply(DELETE).paths(), [billing]);
}

#[test]
fn any_survivor_that_may_need_a_snapshot_store_keeps_it() {
    let below = |zuno: &mut retain_synth::Zuno| {
        let directory = zuno.home.project("billing/src").to_string_lossy().into_owned();
        zuno.add(Spec::new("below").set("directory", directory)).map(drop)
    };
    let without_project = |zuno: &mut retain_synth::Zuno| {
        zuno.add(Spec::new("lost").set("project_id", "billing"))?;
        zuno.sql.execute("UPDATE project SET worktree = '' WHERE id = 'billing'")
    };
    let in_another_channel = |zuno: &mut retain_synth::Zuno| {
        let mut local = zuno.channel("local")?;
        local.add(Spec::new("local").project("billing")).and_then(|_| local.close())
    };
    for survivor in [below, without_project, in_another_channel] {
        let (world, zuno, ()) = store(|zuno| survivor(zuno).unwrap());
        let snapshot = zuno.snapshot("billing", 100).unwrap();
        assert_eq!(world.run(DELETE, &Task::Apply).unwrap().totals.deleted, 1);
        assert!(snapshot.exists());
    }
}

#[test]
fn without_a_survivor_snapshots_wait_for_a_later_run() {
    let (world, mut zuno, ()) = store(|_| ());
    let snapshot = zuno.snapshot("billing", 100).unwrap();
    let output = zuno.tool_output("ses_old", 100, None).unwrap();
    for report in [world.plan(EVERYTHING), world.apply(EVERYTHING)] {
        assert_eq!(report.paths(), [&output]);
        assert!(report.warning("no-survivor").unwrap().contains("check that it is the database"));
    }
    assert_eq!(world.apply(DELETE).paths(), NONE);
    zuno.add(Spec::new("later")).and_then(|_| zuno.close()).unwrap();
    assert_eq!(world.apply(DELETE).paths(), [snapshot]);
}

#[test]
fn an_attachment_stays_while_any_byte_of_a_survivor_names_it() {
    let places = [
        ("part SET data", r#"'{"attachment":{"id":"@"}}'"#),
        ("session_input SET prompt", r#"'{"parts":[{"attachment":{"id":"@"}}]}'"#),
        ("session_input SET prompt", r#"'{"reference":{"id":"@"}}'"#),
        ("part SET data", r#"'{"attachment":{"id":"@'"#),
        ("part SET data", r#"printf('%.200c"@"', '[')"#),
        ("part SET data", r#"CAST('"@"' AS BLOB)"#),
        ("part SET data", r#"CAST(x'ff00' || '"@"' AS TEXT)"#),
        ("part SET data", r#"printf('%.1048570c"@"', ' ')"#),
        ("part SET session_id = CAST(x'ff' AS TEXT), time_updated = 1e13, data", r#"'"@"'"#),
    ];
    for (place, value) in places {
        let (world, _, (named, own)) = store(|zuno| {
            let [(named, reference), (own, own_reference)] = ["named", "own"].map(|it| zuno.attachment(it, 1).unwrap());
            let value = value.replace('@', &reference);
            zuno.sql
                .execute(&format!(
                    "UPDATE {place} = {value} WHERE session_id = 'ses_new';
                 UPDATE session_input SET prompt = '\"{reference}\" \"{own_reference}\"' WHERE session_id = 'ses_old'"
                ))
                .unwrap();
            (named, own)
        });
        assert_eq!(world.apply(DELETE).paths(), [own], "{value}");
        assert!(named.exists());
    }
}

#[test]
fn objects_that_only_prose_names_are_counted_in_a_warning() {
    for (count, says) in [(1, "1 attachment object ("), (200, "200 attachment objects (")] {
        let (world, _, ()) = store(|zuno| {
            let references: Vec<_> = (0..=count).map(|n| zuno.attachment(&n.to_string(), 100).unwrap().1).collect();
            zuno.add(Spec::new("prose").text(format!("See {} here", references[1..].join(" and ")))).unwrap();
            zuno.add(Spec::new("structured").text(&references[0])).unwrap();
        });
        let report = world.apply(DELETE);
        let warning = report.warning("held-by-free-text").unwrap();
        assert!(report.files.is_empty() && warning.starts_with(says) && warning.contains("free text"), "{warning}");
    }
}

#[test]
fn an_object_that_nobody_names_goes_after_a_week_and_only_from_its_own_database() {
    let (world, zuno, local) = store(|zuno| zuno.channel("local").unwrap());
    let (old, reference) = zuno.attachment("old", 8).unwrap();
    let _ = zuno.attachment("fresh", 6).unwrap();
    let digest = reference.trim_start_matches("sha256:");
    let derived = old.ancestors().nth(3).unwrap().join(format!("derived/{}/{digest}-small", &digest[..2]));
    world.put(&derived, "thumbnail", 8).unwrap();
    world.put(old.with_file_name(format!(".{digest}.1.1.tmp")), "half", 8).unwrap();
    local.attachment("old", 100).unwrap();
    { local }.close().unwrap();
    let report = world.run(DELETE, &Task::Apply).unwrap();
    assert_eq!((report.stores[0].paths(), report.stores[1].paths()), (vec![&*derived, &old], vec![]));
}

#[test]
fn what_a_trashed_session_shares_stays_until_its_bundle_is_purged() {
    let (world, _, object) = store(|zuno| {
        let (object, reference) = zuno.attachment("diagram", 300).unwrap();
        zuno.add(Spec::new("a").days(200).text(&reference))
            .and(zuno.add(Spec::new("b").days(50).text(reference)))
            .unwrap();
        object
    });
    world.apply(TRASH);
    assert_eq!(world.apply(r#"rule "rest" { delete after="30d" }"#).gone(), ["ses_b"]);
    assert!(object.exists());
    assert_eq!(world.later(31).apply(KEEP).paths(), [object]);
}

#[test]
fn only_a_regular_file_is_tool_output() {
    let (world, zuno, ()) = store(|_| ());
    let inside = world.put(zuno.data.join("tool-output/tool_ses_old_folder/notes"), "mine", 100).unwrap();
    symlink(&inside, zuno.data.join("tool-output/tool_ses_old_link")).unwrap();
    assert_eq!(world.apply(DELETE).paths(), NONE);
}
