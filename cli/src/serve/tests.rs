//! What needs an injected disk, or the server's insides. `cli/tests/cli/serve.rs` has the rest.

use std::net::Ipv4Addr;

use http_body_util::BodyExt;
use retain_engine::report::Report;

use super::*;
use crate::low_disk::GIB;
use crate::unattended::scratch::Scratch;
use crate::unattended::{advice, auto};

fn page(host: &Host) -> String {
    let guard = Guard { token: Token::of(host).unwrap(), address: Ipv4Addr::LOCALHOST.into(), names: Vec::new() };
    let body = page::live(&Server::new(StoreArgs::default(), guard, host), host).unwrap().into_body();
    let body = tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(body.collect());
    String::from_utf8(body.unwrap().to_bytes().into()).unwrap()
}

#[test]
fn the_banner_has_the_advisors_words_until_they_are_answered() {
    let scratch = Scratch::new();
    let low = scratch.host(GIB, 0);
    let banner = r#"id="banner""#;
    assert!(page(&low).contains(&advice::advise(&StoreArgs::default(), &low).unwrap().question.unwrap().text));
    assert!(page(&low).contains(banner));
    assert!(!page(&scratch.host(50 * GIB, 0)).contains(banner));
    auto::snooze(&low).unwrap();
    assert!(!page(&low).contains(banner));
}

#[test]
fn only_the_newest_plans_are_kept() {
    let plans = Plans::default();
    let report = Arc::new(Report::new(Timestamp::UNIX_EPOCH, Vec::new()));
    let ids: Vec<_> = (0..40).map(|_| plans.keep(Arc::clone(&report)).unwrap()).collect();
    let kept: Vec<_> = ids.iter().filter(|id| plans.get(id).is_some()).cloned().collect();
    assert_eq!(kept, ids[8..]);
}
