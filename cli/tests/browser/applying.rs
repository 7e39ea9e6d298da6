//! The page says what will happen, does only that, and says what did.

use std::os::unix::fs::symlink;
use std::path::Path;

use retain_synth::Spec;
use serde_json::json;

use crate::support::{Server, TRASH, apply, eventually, log, old, skip};
use crate::webdriver::Browser;
use crate::world::{NOW_TEXT, PROJECT, World, words};

const HOLD: &str = "hold \"case\" reason=\"Legal\" { match { id \"ses_old0\" } }\n";

/// Saves what a command prints, and opens that file.
fn open_saved(world: &World, browser: &Browser, line: &str) {
    browser.go(&format!("file://{}", world.write("saved.html", world.run(line).exits(0).stdout).display()));
}

#[test]
fn purges_are_named_before_and_after() {
    let Some(browser) = Browser::take() else { return };
    let world = World::new();
    world.zuno(old(32).map(|spec| spec.days(400)));
    world.policy("zuno", r#"trash after="90d" grace="1d""#);
    world.run("apply policy.kdl --yes --over-limit --now 2025-12-01").exits(0);

    open_saved(&world, &browser, "plan policy.kdl --format html");
    browser.shows(".tiles", "32 conversations");
    browser.shows("#summary", "Chat 31");
    world.run("plan policy.kdl").prints("32 to purge").prints("To delete from the trash for good");

    let _server = Server::open(&world, &browser);
    browser.click("#apply");
    browser.shows("#confirm", "Remove 32 conversations for good");
    let confirmation = browser.text("#confirm");
    assert!((0..32).all(|n| confirmation.contains(&format!("Chat {n} "))), "{confirmation}");
    browser.click("#go");
    browser.shows("#last-run", "Done: 32 purged");
    assert_eq!(world.json("trash list")["stores"][0]["bundles"], json!([]));
    assert_eq!(log(&world)[0]["totals"]["purged"], 32);
}

#[test]
fn every_line_of_the_terminal_is_on_both_pages() {
    let Some(browser) = Browser::take() else { return };
    let world = World::demo();
    world.write("policy.kdl", world.read("prod.kdl") + HOLD);
    let printed = world.finish(world.command(&words("plan policy.kdl")).env_remove("COLUMNS")).exits(0).stdout;
    let of_stores = printed.split("\n\n").nth(1).unwrap().lines().filter(|line| line.starts_with("  "));
    let lines: Vec<_> = of_stores.map(|line| words(&line.replace('`', "")).join(" ").to_lowercase()).collect();
    for verb in ["delete", "trash", "trim", "sweep", "detach", "compact", "backup", "record", "keep"] {
        assert!(lines.iter().any(|line| line.starts_with(verb)), "no `{verb}` in:\n{printed}");
    }
    let has_all = |css| {
        let shown = browser.text(css).to_lowercase();
        lines.iter().for_each(|line| assert!(shown.contains(line), "no `{line}` in:\n{shown}"));
    };

    open_saved(&world, &browser, "plan policy.kdl --format html");
    has_all("#summary");
    let _server = Server::open(&world, &browser);
    has_all("#summary");
    browser.click("#apply");
    has_all("#confirm");
}

#[test]
fn the_bundles_that_an_erasure_destroys_are_named() {
    let Some(browser) = Browser::take() else { return };
    let world = World::new();
    world.zuno(old(1));
    world.run("rm ses_old0 --trash --yes --keep-derived-experiences").exits(0);
    world.policy("zuno", r#"delete after="90d" erase=#true"#);
    let _server = Server::open(&world, &browser);
    browser.click("#apply");
    browser.shows("#confirm", "Remove 1 conversation for good");
    browser.shows("#confirm", "Chat 0");
    browser.click("#go");
    browser.shows("#last-run", "1 purged");
    assert_eq!(log(&world)[0]["stores"][0]["purges"][0]["sessions"], json!(["ses_old0"]));
}

#[test]
fn a_store_that_fails_leaves_what_was_done_and_a_fresh_plan() {
    let Some(browser) = Browser::take() else { return };
    let world = World::new();
    let (zuno, hermes) = (world.zuno(old(3)), world.hermes(old(2)));
    world.write("policy.kdl", format!("store \"zuno\"\nstore \"hermes\"\nrule \"expire\" {{ {TRASH} }}\n"));
    let _server = Server::open(&world, &browser);
    browser.shows("#summary", "5 to trash");
    std::fs::write(&hermes.db, "not a database ".repeat(500)).unwrap();
    apply(&browser);
    browser.shows("#last-run", "Ended with errors: 3 trashed");
    browser.shows("#last-run", "hermes failed:");
    browser.shows("#last-run", "In hermes, 2 sessions did not go as confirmed: the store could not be read");
    browser.shows("#summary", "Plan: nothing to do");
    assert!(!browser.text("main").contains("Nothing has been changed"));
    assert_eq!((zuno.ids().unwrap().len(), &log(&world)[0]["totals"]["trashed"]), (0, &json!(3)));
}

#[test]
fn an_edit_behind_the_page_is_refused_and_shown() {
    let Some(browser) = Browser::take() else { return };
    let world = World::new();
    let zuno = world.zuno(old(3));
    world.policy("zuno", TRASH);
    let shown = world.read("policy.kdl");
    let _server = Server::open(&world, &browser);
    for (edited, news) in [
        (shown.clone() + HOLD, "Not recorded yet: case"),
        (shown.replace(TRASH, r#"trash after="90d" grace="2d""#), "restorable for 2 days"),
    ] {
        world.write("policy.kdl", edited);
        apply(&browser);
        browser.shows("#summary", news);
        browser.shows("#flash", "The policy was edited after that plan was shown, so nothing was changed");
        assert_eq!((zuno.ids().unwrap().len(), log(&world).len()), (3, 0));
        assert_eq!(world.json("ls --held")["sessions"], json!([]));
    }
    apply(&browser);
    browser.shows("#last-run", "Done: 3 trashed");
}

#[test]
fn the_banner_schedules_only_the_policy_that_was_shown() {
    let Some(browser) = Browser::take() else { return };
    let world = World::new();
    if !world.program("unshare").args(["--mount", "true"]).status().is_ok_and(|status| status.success()) {
        return skip("a low disk needs a mount namespace");
    }
    let zuno = world.zuno(old(1).chain([Spec::new("young").days(20)]));
    world.write("policy.kdl", format!("store \"zuno\"\nstore \"wave\"\nrule \"expire\" {{ {TRASH} }}\n"));
    world.write("bin/calls", "");
    symlink(Path::new(PROJECT).join("cli/tests/cli/fake-scheduler"), world.root.join("bin/crontab")).unwrap();
    let on_a_low_disk = r#"mkdir ~/.wave && mount -t tmpfs -o size=8m none ~/.wave && mkdir ~/.wave/projects &&
        PATH=$PWD/bin exec "$0" serve policy.kdl --listen 127.0.0.1:0 --now "$1""#;
    let arguments = ["--mount", "sh", "-c", on_a_low_disk, env!("CARGO_BIN_EXE_retain"), NOW_TEXT];
    let _server = Server::open_with(world.program("unshare").args(arguments), &browser);
    let say_yes = || {
        browser.click("#turn-on");
        browser.shows("#confirm", "applied every day");
        browser.click("#go");
    };

    world.write("policy.kdl", world.read("policy.kdl").replace("90d", "10d"));
    say_yes();
    browser.shows("#flash", "The policy was edited");
    browser.shows("#summary", "2 to trash");
    assert_eq!((zuno.ids().unwrap().len(), &world.json("auto status")["state"]), (2, &json!("unset")));
    assert!(!world.root.join("bin/table").exists());

    say_yes();
    browser.shows("#flash", "Automatic cleanup is on");
    assert!(zuno.ids().unwrap().is_empty() && world.read("bin/table").contains("policy.kdl --yes --scheduled"));
}

#[test]
fn a_new_hold_says_that_it_is_not_in_force_and_can_be_applied() {
    let Some(browser) = Browser::take() else { return };
    let world = World::new();
    let zuno = world.zuno(old(1));
    for (hold, step) in [(HOLD.replace("\"Legal\"", "\"Legal\" until=\"2990-01-01\""), 1), (HOLD.to_owned(), 2)] {
        world.write("policy.kdl", format!("store \"zuno\"\n{hold}"));
        let _server = Server::open(&world, &browser);
        browser.shows("#summary", "Not recorded yet: case");
        browser.click("nav [href='#/sessions']");
        browser.click("#table .name");
        browser.click("#ask-trash");
        browser.shows("#removal", "This session cannot be trashed");
        browser.click("#removal [data-close]");
        browser.click("#session [data-close]");
        browser.click("nav [href='#/plan']");
        browser.click("#apply");
        browser.shows("#confirm", "Record 1 hold");
        browser.click("#go");
        browser.shows("#summary", "in force");
        browser.shows("#last-run", "1 hold recorded");
        assert_eq!(browser.eval("find('#apply').disabled"), true);
        assert_eq!(log(&world).len(), step);
    }
    world.run("rm ses_old0 --yes --keep-derived-experiences").exits(3).complains("case");
    assert_eq!(zuno.ids().unwrap(), ["ses_old0"]);
}

#[test]
fn a_run_shows_progress_survives_a_reload_and_stops_when_asked() {
    let Some(browser) = Browser::take() else { return };
    let world = World::new();
    world.wave(old(3));
    let zuno = world.zuno(old(4));
    world.write("policy.kdl", format!("store \"wave\"\nstore \"zuno\"\nrule \"expire\" {{ {TRASH} }}\n"));
    let _server = Server::open(&world, &browser);
    // The run does its first store, and then waits for this writer.
    let agent = rusqlite::Connection::open(&zuno.db).unwrap();
    agent.execute_batch("BEGIN IMMEDIATE").unwrap();
    apply(&browser);
    browser.shows("#progress", "of 4");
    browser.reload();
    browser.shows("#progress", "A run is in progress");
    browser.click("#stop");
    browser.until("find('#last-run') || find('#progress').innerText.includes('Stopping')");
    drop(agent);

    browser.shows("#last-run", "Stopped early: 3 trashed");
    browser.shows("#last-run", "In zuno, 4 sessions did not go as confirmed");
    browser.shows("#last-run", "the run was stopped");
    browser.shows("#summary", "4 to trash");
    assert_eq!((&world.json("ls --store wave --where store")["sessions"], zuno.ids().unwrap().len()), (&json!([]), 4));
    assert_eq!(log(&world)[0]["interrupted"], true);
}

#[test]
fn the_last_run_stays_and_says_why_fewer_went() {
    let Some(browser) = Browser::take() else { return };
    let world = World::new();
    let zuno = world.zuno(old(3));
    world.policy("zuno", TRASH);
    let server = Server::open(&world, &browser);
    world.run("keep ses_old1").exits(0);
    apply(&browser);
    browser.shows("#last-run", "Done: 2 trashed; 1 kept");
    browser.reload();
    browser.shows("#last-run", "In zuno, 1 session did not go as confirmed: on hold (ses_old1");
    assert_eq!(zuno.ids().unwrap(), ["ses_old1"]);

    drop(server);
    let _server = Server::open(&world, &browser);
    browser.shows("#last-run", "Done: 2 trashed; 1 kept");
    browser.click("#last-run summary");
    browser.shows("#last-run", log(&world)[0]["run"].as_str().unwrap());
}

#[test]
fn open_starts_a_browser_and_keeps_the_token_out_of_its_arguments() {
    let Some(browser) = Browser::take() else { return };
    let world = World::new();
    world.zuno(old(1));
    world.policy("zuno", TRASH);
    let opener = world.write("opener", "#!/bin/sh\necho \"$@\" >opened\n");
    world.finish(world.program("chmod").arg("+x").arg(&opener)).exits(0);
    let token = "a&long#token\"of+mine";
    let _server =
        Server::start(Server::command(&world).arg("--open").env("BROWSER", opener).env("RETAIN_TOKEN", token));
    let opened = eventually(|| {
        let said = std::fs::read_to_string(world.root.join("opened")).unwrap_or_default();
        said.strip_suffix('\n').map(str::to_owned).ok_or("no browser was started".to_owned())
    });
    assert!(!opened.contains("token"));
    browser.go(&format!("file://{opened}"));
    browser.shows("#summary", "1 to trash");
}
