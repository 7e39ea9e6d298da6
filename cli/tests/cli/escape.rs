//! Characters that drive a terminal or reorder a line reach no output raw.

use retain_synth::Spec;

use crate::world::{World, chosen};

const UNSAFE: [char; 5] = ['\u{1b}', '\u{9b}', '\u{202e}', '\u{2066}', '\u{200f}'];

#[test]
fn no_name_from_a_store_or_a_policy_carries_them_into_any_format() {
    let world = World::new();
    let raw = String::from_iter(UNSAFE);
    world.zuno([Spec::new(format!("old{raw}")).title(format!("title{raw}")).days(100), Spec::new("young")]);
    let written = raw.escape_unicode();
    // The language refuses a control character in a name, and accepts the others.
    let name = raw.replace(char::is_control, "").escape_unicode().to_string();
    let hold = format!(r#"hold "h{name}" reason="r{written}" {{ match {{ id "ses_young" }} }}"#);
    let rule = format!(r#"rule "r{name}" {{ trash after="90d" }}"#);
    world.write("p.kdl", format!("store \"s{name}\" kind=\"zuno\"\n{hold}\n{rule}\n"));
    world.write("faulty.kdl", format!("store \"k{written}\" // {raw}\n"));
    world.write("unknown.kdl", format!("store \"k{written}\"\n"));

    let reviews = ["plan p.kdl", "diff /dev/null p.kdl", "diff p.kdl /dev/null"];
    let formats = ["table", "json", "markdown", "html"];
    let reviews = reviews.into_iter().flat_map(|line| formats.map(|format| format!("{line} --format {format}")));
    world.run("plan p.kdl").exits(0);
    let others = ["lint .", "plan faulty.kdl", "explain p.kdl ses_old", "status --policy p.kdl"];
    for line in reviews.chain(others.map(str::to_owned)) {
        let run = world.finish(world.command(&crate::world::words(&line)).env("NO_COLOR", "1"));
        let shown = run.stdout + &*run.stderr;
        assert!(shown.len() > 100 && !shown.contains(UNSAFE), "{line}: {shown:?}");
    }
    assert_eq!(chosen(&world.json("plan p.kdl"), "trash"), [format!("ses_old{raw}")]);
}
