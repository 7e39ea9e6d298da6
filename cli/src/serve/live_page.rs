//! The plan's page, with buttons.
//!
//! A browser cannot send a bearer token when it follows a link. So it gets a 401 whose body holds no data, and whose
//! script asks again with the token from the link's fragment.

use std::sync::LazyLock;

use anyhow::Result;
use askama::Template;
use hyper::StatusCode;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use retain_engine::Host;
use retain_engine::job::StoreTrash;
use retain_engine::report::TrashEntry;

use super::Server;
use super::policy::Preview;
use super::response::{Response, response};
use crate::auto::advice::{self, Question};
use crate::auto::answer;
use crate::render::auto_status;
use crate::render::html::{self, Page};
use crate::render::{plain, sentences, words};

/// How many bundles the page lists.
const MAX_BUNDLES: usize = 500;
const HTML: &str = "text/html; charset=utf-8";
const STYLE: &str = include_str!("../../templates/live.css");
const SCRIPT: &str = include_str!("../../templates/live.js");
const UNLOCK_SCRIPT: &str = include_str!("../../templates/locked.js");

/// One for both pages, since the live one is written into the locked one's document.
pub(super) static SECURITY_POLICY: LazyLock<String> = LazyLock::new(|| {
    let inline = html::content_security_policy(&[STYLE], &[SCRIPT, UNLOCK_SCRIPT]);
    format!("{inline}; connect-src 'self'; frame-ancestors 'none'")
});

#[derive(Template)]
#[template(path = "locked.html")]
struct Locked;

#[derive(Template)]
#[template(path = "live.html")]
struct Live<'a> {
    page: Page<'a>,
    /// The id that the plan is kept under.
    plan: &'a str,
    question: Option<Question>,
    /// What is wrong with the advisor, the scheduled runs or the trash.
    problems: Vec<String>,
    /// The newest first.
    trash: Vec<(&'a StoreTrash, &'a TrashEntry)>,
}

pub(super) fn locked() -> Response {
    response(StatusCode::UNAUTHORIZED, HTML, Locked.to_string())
}

pub(super) fn live(server: &Server, host: &Host) -> Result<Response> {
    let cleanup = server.cleanup(host)?;
    let preview = Preview::new(server, cleanup.job.plan(html::FACTS, host))?;
    let name = if cleanup.is_new {
        "the starter policy".into()
    } else {
        cleanup.file.file_name().unwrap_or_default().to_string_lossy()
    };
    let stores = cleanup.job.trash(host);
    let mut trash: Vec<_> =
        stores.iter().flat_map(|store| store.bundles.iter().map(move |bundle| (store, bundle))).collect();
    trash.sort_by_key(|(_, bundle)| std::cmp::Reverse(bundle.trashed));
    let unreadable = stores.iter().flat_map(|store| store.errors.clone());
    let alarm = answer::problem(host).map(|why| format!("{}: {why}", auto_status::ALARM));
    let live = Live {
        page: Page::of_plan(&preview.report, cleanup.job.policy(), &name),
        plan: &preview.plan,
        // Whatever stops the advisor is on the page already, as the error of a store or of automatic cleanup.
        question: advice::advise(&server.stores, host).ok().and_then(|advice| advice.question),
        problems: alarm.into_iter().chain(unreadable).collect(),
        trash,
    };
    Ok(response(StatusCode::OK, HTML, html::document(&live)))
}

/// Text for an attribute that the script decodes and sends back, so that no character of it is cleared from the page.
fn exact(text: &str) -> String {
    const ENCODED: &AsciiSet = &CONTROLS.add(b'%');
    utf8_percent_encode(text, ENCODED).to_string()
}
