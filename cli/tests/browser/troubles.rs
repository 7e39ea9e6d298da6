//! What goes wrong is put in words for a person, with a way on.

use retain_synth::Spec;

use crate::support::{Server, TRASH, apply, log, old};
use crate::webdriver::Browser;
use crate::world::World;

#[test]
fn a_share_that_cannot_be_revoked_can_be_left_online() {
    let Some(browser) = Browser::take() else { return };
    let world = World::new();
    // Zuno's shares have no request that revokes them, so none is sent.
    let zuno = world.zuno([Spec::new("shared").days(100).shared()]);
    world.policy("zuno", r#"include "shared"; trash after="90d""#);
    let _server = Server::open(&world, &browser);
    apply(&browser);
    browser.shows("#confirm [role=alert]", "The shared link of ses_shared could not be revoked");
    assert_eq!(zuno.ids().unwrap().len(), 1);
    browser.click("#confirm [name=force]");
    browser.click("#go");
    browser.shows("#last-run", "Done: 1 trashed");
    assert_eq!((zuno.ids().unwrap().len(), log(&world)[0]["totals"]["trashed"].as_u64()), (0, Some(1)));
}

#[test]
fn a_plan_over_the_limit_needs_a_tick() {
    let Some(browser) = Browser::take() else { return };
    let world = World::new();
    let zuno = world.zuno(old(3));
    world.policy("zuno", TRASH);
    world.write("policy.kdl", world.read("policy.kdl") + "limit percent=1");
    let _server = Server::open(&world, &browser);
    apply(&browser);
    browser.until("document.activeElement.name == 'overLimit'");

    // As when the limit, or the clock, is only found to be wrong once the run has begun.
    browser.eval("find('[name=overLimit]').required = false");
    browser.click("#go");
    browser.shows("#confirm [role=alert]", "This needs your approval");
    assert!(!browser.text("#confirm").contains("overLimit") && zuno.ids().unwrap().len() == 3);
    browser.click("[name=overLimit]");
    browser.click("#go");
    browser.shows("#last-run", "Done: 3 trashed");
    assert!(zuno.ids().unwrap().is_empty());
}

#[test]
fn a_typo_in_the_policy_is_underlined_with_its_suggestion() {
    let Some(browser) = Browser::take() else { return };
    let world = World::new();
    let zuno = world.zuno(old(1));
    world.policy("zuno", TRASH);
    let _server = Server::open(&world, &browser);
    world.policy("zuno", r#"trsah after="90d""#);
    apply(&browser);
    browser.shows("#problem", "did you mean `trash`");
    browser.shows("#problem", "policy.kdl:3:5");
    assert_eq!((browser.eval("Boolean(find('input'))"), zuno.ids().unwrap().len()), (false.into(), 1));
    world.policy("zuno", TRASH);
    browser.click("#retry");
    browser.shows("#summary", "1 to trash");
}

#[test]
fn a_stale_token_and_a_stopped_server_are_explained() {
    let Some(browser) = Browser::take() else { return };
    let world = World::new();
    let zuno = world.zuno(old(1));
    world.policy("zuno", TRASH);
    let server = Server::open(&world, &browser);
    browser.eval("sessionStorage.setItem('token', 'of an earlier server')");
    apply(&browser);
    browser.shows("#confirm [role=alert]", "link is no longer valid. Open the one that retain serve printed last");
    drop(server);
    browser.click("#go");
    browser.shows("#confirm [role=alert]", "retain is not answering. Start retain serve again");
    assert_eq!((zuno.ids().unwrap().len(), log(&world).len()), (1, 0));
}
