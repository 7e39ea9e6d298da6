//! The live page: the plan's page with buttons, and the pieces that its script asks for.
//!
//! A browser cannot send a bearer token when it follows a link. So it gets a 401 whose body holds no data, and whose
//! script asks again with the token from the link's fragment.

use std::sync::LazyLock;

use askama::Template;
use hyper::StatusCode;

pub(super) use self::lists::{search, trash};
pub(super) use self::plan::live;
pub(super) use self::session::{removal, session};
use super::response::{self, ApiError, Response};
use crate::render::html;

mod lists;
mod plan;
mod session;

const STYLE: &str = include_str!("../../../templates/live/live.css");
const UNLOCK_SCRIPT: &str = include_str!("../../../templates/live/locked.js");
/// How the other scripts talk to the server, and show a run.
const CLIENT_SCRIPT: &str = include_str!("../../../templates/live/client.js");
const STANDBY_SCRIPT: &str = include_str!("../../../templates/live/standby.js");
const PLAN_SCRIPT: &str = concat!(
    include_str!("../../../templates/live/plan.js"),
    include_str!("../../../templates/live/session.js"),
    include_str!("../../../templates/live/lists.js"),
);

/// One for all pages, since the others are written into the locked one's document.
pub(super) static SECURITY_POLICY: LazyLock<String> = LazyLock::new(|| {
    let inline = html::content_security_policy(&[STYLE], &[UNLOCK_SCRIPT, CLIENT_SCRIPT, STANDBY_SCRIPT, PLAN_SCRIPT]);
    format!("{inline}; connect-src 'self'; frame-ancestors 'none'")
});

#[derive(Template)]
#[template(path = "live/locked.html")]
struct Locked;

/// What stands in for the plan while there is none to show.
#[derive(Template)]
#[template(path = "live/standby.html")]
struct Standby {
    /// Without one, a run is in progress.
    error: Option<ApiError>,
}

pub(super) fn locked() -> Response {
    with_status(StatusCode::UNAUTHORIZED, &Locked)
}

fn standby(error: Option<ApiError>) -> Response {
    with_status(error.as_ref().map_or(StatusCode::OK, |error| error.status), &Standby { error })
}

fn with_status(status: StatusCode, page: &impl Template) -> Response {
    let mut response = response::html(html::document(page));
    *response.status_mut() = status;
    response
}
