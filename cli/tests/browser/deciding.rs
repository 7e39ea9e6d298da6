//! One can read a session, find one, and keep, export or trash it.

use retain_synth::Spec;
use serde_json::json;

use crate::support::{Server, TRASH, eventually, log, old};
use crate::webdriver::{Browser, ENTER, ESCAPE, TAB};
use crate::world::World;

const MARKUP: &str = "</p></script><img src=x onerror=document.title=1><b id=bold>\u{202e}\u{9b}";

fn open_session(browser: &Browser, id: &str) {
    browser.click("nav [href='#/sessions']");
    browser.click(&format!("#table [data-id='{id}']"));
    browser.shows("#session", "Facts");
}

#[test]
fn a_session_shows_its_conversation_and_is_exported() {
    let Some(browser) = Browser::take() else { return };
    let world = World::new();
    world.hermes([Spec::new("long").days(100).title("Coupons").text("the zebra crossing").messages(130)]);
    world.policy("hermes", TRASH);
    let id = world.json("ls")["sessions"][0]["id"].as_str().unwrap().to_owned();
    let messages = world.json(&format!("show {id}"))["messages"].as_array().unwrap().len();
    let _server = Server::open(&world, &browser);
    open_session(&browser, &id);
    browser.shows("#messages", "the zebra crossing");
    browser.shows("#facts", "Project");
    browser.shows("#explanation", "expire matches");
    browser.click("[data-from]");
    browser.until(&format!("document.querySelectorAll('.message').length == {}", messages.min(200)));

    browser.click("[data-export=markdown]");
    let file = browser.home.join(format!("{id}.md"));
    let printed = world.run(&format!("show {id} --policy policy.kdl --tools --format markdown")).exits(0).stdout;
    eventually(|| match std::fs::read_to_string(&file) {
        Ok(exported) if exported == printed => Ok(()),
        other => Err(format!("the download is {other:?}\nand `show` prints {printed:?}")),
    });
}

#[test]
fn a_session_is_kept_and_released() {
    let Some(browser) = Browser::take() else { return };
    let world = World::new();
    world.zuno(old(2));
    world.policy("zuno", TRASH);
    let _server = Server::open(&world, &browser);
    browser.click("#summary [data-id=ses_old1]");
    browser.click("#ask-keep");
    browser.press(&format!("for the audit{ENTER}"));
    browser.shows("#last-run", "1 put on hold");
    browser.shows("#summary", "for the audit");
    assert_eq!(world.json("ls --held")["sessions"][0]["id"], "ses_old1");
    assert_eq!(log(&world)[0]["command"], "keep");

    open_session(&browser, "ses_old1");
    browser.click("#ask-trash");
    browser.shows("#removal", "This session cannot be trashed");
    browser.click("#removal [data-close]");
    browser.click("#ask-keep");
    browser.click("#keep button");
    browser.shows("#last-run", "1 released");
    assert_eq!(world.json("ls --held")["sessions"], json!([]));
}

#[test]
fn a_session_is_trashed_and_a_protection_needs_its_own_yes() {
    let Some(browser) = Browser::take() else { return };
    let world = World::new();
    let zuno = world.zuno([Spec::new("fresh").days(0.001), Spec::new("young")]);
    world.policy("zuno", TRASH);
    let _server = Server::open(&world, &browser);
    open_session(&browser, "ses_fresh");
    browser.click("#ask-trash");
    browser.shows("#removal", "Move 1 session to the trash");
    assert_eq!(browser.eval("find('#removal form').checkValidity()"), false);
    browser.click("[name=includeProtected]");
    browser.click("#removal .primary");
    browser.shows("#last-run", "Done: 1 trashed");
    assert_eq!(zuno.ids().unwrap(), ["ses_young"]);
    assert_eq!(log(&world)[0]["command"], "rm");
}

#[test]
fn search_covers_the_text_and_all_of_it_stays_text() {
    let Some(browser) = Browser::take() else { return };
    let world = World::new();
    let marked = |name| Spec::new(name).days(100).title(MARKUP).text(format!("a Zébra {MARKUP}"));
    world.zuno(old(2).chain([marked("stored"), marked("trashed")]));
    world.run("rm ses_trashed --trash --yes --keep-derived-experiences").exits(0);
    world.policy("zuno", TRASH);
    let _server = Server::open(&world, &browser);
    browser.click("nav [href='#/trash']");
    browser.shows("#bundles", "<img src=x");
    browser.click("nav [href='#/sessions']");
    browser.click("#search");
    browser.press(&format!("zébra{ENTER}"));
    browser.shows("#matches", "1 to 2 of 2");
    browser.shows("#matches mark", "Zébra");
    browser.click("#matches [data-id=ses_trashed]");
    browser.shows("#messages", "a Zébra </p></script><img src=x");
    assert_eq!(browser.eval("document.querySelectorAll('img, #bold').length"), 0);
    assert_eq!(browser.eval(r"/[\u202e\u009b]/.test(document.querySelector('main').textContent)"), false);
}

#[test]
fn the_keyboard_alone_reads_applies_and_undoes() {
    let Some(browser) = Browser::take() else { return };
    let world = World::new();
    let zuno = world.zuno(old(2));
    world.policy("zuno", TRASH);
    let _server = Server::open(&world, &browser);
    let choose = |css| {
        browser.tab_to(css);
        browser.press(ENTER);
    };
    choose("#summary [data-id=ses_old1]");
    browser.shows("#session", "Chat 1");
    browser.press(&format!("{TAB}{ESCAPE}"));
    browser.until("!find('#session') && document.activeElement.dataset.id == 'ses_old1'");

    choose("#apply");
    browser.until("document.activeElement.innerText == 'Cancel'");
    choose("#go");
    browser.until("document.activeElement.id == 'last-run'");
    assert!(zuno.ids().unwrap().is_empty());
    choose("#last-run [data-undo]");
    browser.shows("#last-run", "2 restored");
    assert_eq!(zuno.ids().unwrap().len(), 2);
}
