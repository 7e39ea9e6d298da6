//! A line that is added to a transcript as it goes is never lost.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use retain_engine::host::Step;

use retain_synth::Spec;

use crate::support::process::Order;
use crate::support::{Check, DELETE, KEEP, Kind, TRASH, Watcher, for_each_kind};

fn append(path: &Path, line: &str) -> std::io::Result<()> {
    writeln!(File::options().append(true).create(true).open(path)?, "{line}")
}

fn an_open_transcript_stays(kind: Kind) {
    let (world, sample, [first, second, _]) = kind.filled();
    let path = sample.transcript(&second).unwrap();
    let mut open = File::options().append(true).open(&path).unwrap();

    let report = world.apply(DELETE);
    writeln!(open, "late").unwrap();

    assert!(report.gone().contains(&&*first) && report.session(&second).reason.contains("open"));
    assert!(sample.has(&second) && fs::read_to_string(path).unwrap().ends_with("late\n"));
}
for_each_kind!(an_open_transcript_stays: wave Wave, claude_code ClaudeCode, codex Codex);

fn a_line_that_comes_after_the_last_look_stays(kind: Kind) {
    let (world, sample, [_, second, _]) = kind.filled();
    let path = sample.transcript(&second).unwrap();
    let (before, late) = (fs::read_to_string(&path).unwrap(), path.clone());
    let only_second = format!(r#"rule "one" {{ match {{ id "{second}" }}; delete after="90d" }}"#);

    world.watched(Watcher::before(Step::MoveAside, move |_| append(&late, "late"))).apply(&only_second);

    assert_eq!(fs::read_to_string(path).unwrap(), before + "late\n");
}
for_each_kind!(a_line_that_comes_after_the_last_look_stays: wave Wave, claude_code ClaudeCode, codex Codex);

#[test]
fn a_session_that_is_resumed_costs_the_others_no_second_bundle() {
    let (world, sample, [first, second, _]) = Kind::Codex.filled();
    let written = |watcher: &Watcher| watcher.steps().iter().filter(|step| **step == Step::WriteBundle).count();
    let (start, undisturbed) = (world.image(), std::sync::Arc::new(Watcher::default()));
    world.watched(undisturbed.clone()).apply(TRASH);
    world.go_back_to(&start);
    let path = sample.transcript(&second).unwrap();
    let disturbed = Watcher::before(Step::WriteBundle, move |_| append(&path, "late"));

    world.watched(disturbed.clone()).apply(TRASH);

    assert!(!sample.has(&first) && sample.has(&second));
    assert_eq!(written(&disturbed), written(&undisturbed));
    assert!(world.paths().iter().all(|path| path.extension().is_none_or(|it| it != "pending")));
    world.restore_all();
    assert!(sample.has(&first));
}

#[test]
fn lines_that_come_while_a_transcript_is_aside_are_joined_to_it() {
    let (world, sample, [_, second, _]) = Kind::Wave.filled();
    let path = sample.transcript(&second).unwrap();
    let (before, late) = (fs::read_to_string(&path).unwrap(), path.clone());
    let open = File::options().append(true).open(&path).unwrap();
    let both = move |_: &Watcher| writeln!(&open, "by its descriptor").and_then(|()| append(&late, "by its name"));

    let report = world.watched(Watcher::before(Step::Unlink, both)).apply(TRASH);

    assert!(!report.gone().contains(&&*second));
    assert_eq!(fs::read_to_string(&path).unwrap(), before + "by its descriptor\nby its name\n");
    assert_eq!(world.paths().iter().filter(|path| path.to_string_lossy().contains(".retain-")).count(), 0);
}

#[test]
fn a_transcript_that_a_kill_leaves_aside_comes_back_even_without_the_journal() {
    let (world, sample, [first, ..]) = Kind::Wave.filled();
    let (before, start) = (world.tree(), world.image());
    let order = Order::Apply(TRASH.into());
    let counter = std::sync::Arc::new(Watcher::default());
    order.run(&world.watched(counter.clone())).unwrap();
    world.go_back_to(&start);
    order.die_at(counter.steps().iter().position(|step| *step == Step::Unlink).unwrap(), &world);
    assert!(!sample.has(&first));

    for journal in world.paths().iter().filter(|path| path.extension().is_some_and(|it| it == "journal")) {
        fs::remove_file(journal).unwrap();
    }
    world.apply(KEEP);

    world.assert_is(&before);
    assert_eq!(world.trash(), []);
}

#[test]
fn a_transcript_that_is_aside_rejoins_its_new_turn_if_its_bundle_is_damaged() {
    let (world, mut sample) = Kind::Wave.empty();
    let id = sample.add(Spec::new("old").days(200));
    let path = sample.transcript(&id).unwrap();
    let (before, start) = (fs::read_to_string(&path).unwrap(), world.image());
    let order = Order::Apply(TRASH.into());
    let counter = std::sync::Arc::new(Watcher::default());
    order.run(&world.watched(counter.clone())).unwrap();
    world.go_back_to(&start);
    order.die_at(counter.steps().iter().position(|step| *step == Step::Unlink).unwrap(), &world);

    let pending = world.paths().into_iter().find(|path| path.parent().is_some_and(|it| it.ends_with("trash"))).unwrap();
    fs::write(world.path.join(pending), "").and_then(|()| fs::write(&path, "{}\n")).unwrap();
    world.apply(KEEP);
    assert_eq!(fs::read_to_string(&path).unwrap(), before + "{}\n");
}
