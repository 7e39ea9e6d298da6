//! The trash and the backups: search, paging, restoring and undoing.

use retain_synth::Spec;

use crate::support::{Server, TRASH, apply, log, old};
use crate::webdriver::{Browser, ENTER};
use crate::world::World;

#[test]
fn all_of_a_large_trash_is_paged_and_searched() {
    let Some(browser) = Browser::take() else { return };
    let world = World::new();
    let zuno = world.zuno(old(510).chain([Spec::new("zebra").days(100).text("about a quagga")]));
    world.policy("zuno", TRASH);
    world.run("apply policy.kdl --yes --over-limit").exits(0);
    let _server = Server::open(&world, &browser);
    browser.click("nav [href='#/trash']");
    for first in (1..500).step_by(50) {
        browser.shows("#bundles", &format!("{first} to {} of 511", first + 49));
        browser.click("#bundles .pager:last-child button:last-child");
    }
    browser.shows("#bundles", "501 to 511 of 511");

    browser.click("#trash-search");
    browser.press(&format!("QUAGGA{ENTER}"));
    browser.shows("#bundles", "1 to 1 of 1");
    browser.click("[data-restore]");
    browser.shows("#last-run", "1 restored");
    browser.shows("#bundles", "Nothing in the trash or the backups has that text");
    assert_eq!(zuno.ids().unwrap(), ["ses_zebra"]);
    assert_eq!(log(&world)[0]["command"], "restore");
}

#[test]
fn a_run_is_undone_from_its_outcome_or_from_the_trash() {
    let Some(browser) = Browser::take() else { return };
    let world = World::new();
    let zuno = world.zuno(old(2).chain([Spec::new("idle").days(50), Spec::new("other")]));
    world.policy("zuno", r#"archive after="30d"; trash after="90d""#);
    let _server = Server::open(&world, &browser);
    apply(&browser);
    browser.shows("#last-run", "2 trashed, 1 archived");
    browser.click("#last-run [data-undo]");
    browser.shows("#last-run", "1 unarchived");
    assert_eq!(zuno.ids().unwrap().len(), 4);
    assert_eq!(log(&world).iter().map(|run| &run["command"]).collect::<Vec<_>>(), ["unarchive", "restore", "apply"]);

    world.run("rm ses_old0 ses_old1 --trash --include-recent --yes --keep-derived-experiences").exits(0);
    world.run("rm ses_other --trash --yes --keep-derived-experiences").exits(0);
    browser.click("nav [href='#/trash']");
    browser.click("#runs li:last-child button");
    browser.shows("#last-run", "2 restored");
    assert_eq!(zuno.ids().unwrap(), ["ses_idle", "ses_old0", "ses_old1"]);
}

#[test]
fn a_backup_stands_in_for_what_the_agent_deleted() {
    let Some(browser) = Browser::take() else { return };
    let world = World::new();
    world.claude_code([Spec::new("lost").days(40).title("Deleted by its agent"), Spec::new("other")]);
    world.write("policy.kdl", "store \"claude-code\" backup=#true\n");
    let _server = Server::open(&world, &browser);
    browser.click("#apply");
    browser.shows("#confirm", "Back up 2 sessions");
    browser.click("#go");
    browser.shows("#last-run", "2 backed up");

    let id = world.json("ls")["sessions"][1]["id"].as_str().unwrap().to_owned();
    let transcript = format!("{}/.claude/projects/*/{id}.jsonl", world.home.display());
    let transcript = glob::glob(&transcript).unwrap().next().unwrap().unwrap();
    let content = std::fs::read(&transcript).unwrap();
    std::fs::remove_file(&transcript).unwrap();
    browser.click("nav [href='#/trash']");
    browser.shows("#bundles tbody", "backup");
    browser.click("#bundles .name");
    browser.click("#restore");
    browser.shows("#last-run", "1 restored");
    assert_eq!(std::fs::read(&transcript).unwrap(), content);
}
