//! What needs an injected disk, or the server's insides. `cli/tests/cli/serve.rs` has the rest.

use std::net::Ipv4Addr;

use http_body_util::BodyExt;
use retain_engine::report::Report;

use super::endpoint::NoParameters;
use super::previews::Kept;
use super::*;
use crate::auto::advice;
use crate::auto::answer;
use crate::auto::low_disk::GIB;
use crate::auto::test_home::TestHome;

fn page(host: &Host) -> String {
    let guard = Guard { token: Token::of(host).unwrap(), address: Ipv4Addr::LOCALHOST.into(), names: Vec::new() };
    let body = page::live(&Server::new(StoreArgs::default(), guard, host), host, NoParameters {}).unwrap().into_body();
    let body = tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(body.collect());
    String::from_utf8(body.unwrap().to_bytes().into()).unwrap()
}

#[test]
fn the_banner_has_the_advisors_words_until_they_are_answered() {
    let home = TestHome::new();
    let low = home.host(GIB, 0);
    let banner = r#"id="banner""#;
    let question = advice::advise(&StoreArgs::default(), &low).unwrap().question.unwrap();
    assert!(page(&low).contains(&crate::render::html::prose(&question.text)));
    assert!(page(&low).contains(banner));
    assert!(!page(&home.host(50 * GIB, 0)).contains(banner));
    answer::snooze(&low).unwrap();
    assert!(!page(&low).contains(banner));
}

#[test]
fn only_the_newest_plans_are_kept() {
    let plans = Previews::default();
    let report = Arc::new(Report::new(Timestamp::UNIX_EPOCH, Vec::new()));
    let preview = Kept { report, policy_hash: String::new() };
    let ids: Vec<_> = (0..40).map(|_| plans.keep(preview.clone()).unwrap()).collect();
    let kept: Vec<_> = ids.iter().filter(|id| plans.get(id).is_some()).cloned().collect();
    assert_eq!(kept, ids[8..]);
}
