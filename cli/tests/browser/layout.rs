//! Phones, long titles and long lists.

use retain_synth::Spec;

use crate::support::{Server, TRASH, old};
use crate::webdriver::{Browser, ENTER};
use crate::world::World;

#[test]
fn a_phone_has_all_in_reach_whatever_the_titles() {
    let Some(browser) = Browser::take() else { return };
    let world = World::new();
    let long = |name| Spec::new(name).days(100).title("word ".repeat(900) + &"x".repeat(300)).project("p".repeat(200));
    world.zuno([long("stored"), long("trashed")]);
    world.run("rm ses_trashed --trash --yes --keep-derived-experiences").exits(0);
    world.policy("zuno", TRASH);
    browser.resize(360, 700);
    let _server = Server::open(&world, &browser);
    browser.fits("nav a, #apply, #summary .name");
    for (view, reachable) in [("sessions", "#table td.why"), ("trash", "[data-restore]")] {
        browser.click(&format!("nav [href='#/{view}']"));
        browser.fits(reachable);
        assert!(browser.eval("find('tbody tr').offsetHeight").as_u64().unwrap() < 200, "{view}");
    }
    browser.click("#bundles .name");
    browser.fits("#session .top button:not(.primary), #restore, .message");
    assert!(browser.eval("find('#session h2').offsetHeight").as_u64().unwrap() < 80);
}

#[test]
fn a_diff_counts_what_it_leaves_out_filters_by_direction_and_pages_from_the_top() {
    let Some(browser) = Browser::take() else { return };
    let world = World::new();
    world.zuno(old(120).chain([Spec::new("spared").days(400).project("legal")]));
    world.write("old.kdl", "store \"zuno\"\nrule \"a\" { trash after=\"300d\" }\n");
    let spare = "rule \"b\" { match { id \"ses_spared\" }; keep \"forever\" }";
    world.write("new.kdl", format!("store \"zuno\"\n{spare}\nrule \"a\" {{ {TRASH} }}\n"));
    let page = world.write("diff.html", world.run("diff old.kdl new.kdl --format html").exits(0).stdout);
    browser.go(&format!("file://{}", page.display()));
    browser.shows("#foremost", "These are the largest 20 of 120.");
    browser.shows("#table", "1 to 50 of 121");
    browser.click("[data-direction]");
    browser.shows("#table", "1 to 50 of 120");

    browser.click("#table .pager:last-child button:last-child");
    browser.shows("#table", "51 to 100 of 120");
    let top = browser.eval("find('#table tbody tr').getBoundingClientRect().top").as_f64().unwrap();
    assert!((0.0..400.0).contains(&top), "{top}");
    assert_eq!(browser.eval("document.activeElement == find('#table .pager button:last-child')"), true);

    browser.click("#direction");
    browser.press(&format!("Removes less{ENTER}"));
    browser.shows("#table", "1 to 1 of 1");
    browser.shows("#table", "ses_spared");
}
