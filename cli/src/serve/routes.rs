//! Every route, once: both the dispatch and the OpenAPI document come from this table.

use std::sync::LazyLock;

use hyper::Method;

use super::endpoint::{NoParameters, Output, Route, fragment, route};
use super::response::ApiError;
use super::{openapi, page, policy, prune, runs, session};
use crate::auto::advice;
use crate::auto::answer;

pub(super) static ROUTES: LazyLock<Vec<Route>> = LazyLock::new(|| {
    let documents = Output::Text(&["text/markdown", "application/json"]);
    vec![
        Route::new(Method::GET, "/", "The plan as a page, from which it can be applied", Output::HTML, page::live),
        fragment("/page/session", "For the page: a session's facts and conversation", page::session),
        fragment("/page/removal", "For the page: what trashing a session would do", page::removal),
        fragment("/page/search", "For the page: the sessions that contain a text", page::search),
        fragment("/page/trash", "For the page: the trash and the backups", page::trash),
        route(Method::GET, "/api/session/prune", "Preview a prune", prune::preview),
        route(Method::POST, "/api/session/prune", "Archive or delete what a prune selects", prune::apply),
        route(Method::GET, "/api/plan", "Preview the policy", policy::plan),
        route(Method::POST, "/api/apply", "Apply a previewed plan, or less of it", policy::apply),
        route(Method::GET, "/api/explain", "Why a session stays or goes", policy::explain),
        route(Method::GET, "/api/trash", "What is in the trash", policy::trash),
        route(Method::POST, "/api/restore", "Bring sessions back from the trash", policy::restore),
        route(Method::POST, "/api/unarchive", "Bring sessions back from their agent's archive", policy::unarchive),
        route(Method::POST, "/api/trash", "Move a session to the trash", session::trash),
        route(Method::POST, "/api/keep", "Keep a session from every policy, or stop that", session::keep),
        Route::new(Method::GET, "/api/export", "A session's conversation", documents, session::export),
        route(Method::GET, "/api/run", "How far the run in progress is", runs::progress).in_control_lane(),
        route(Method::POST, "/api/run/stop", "Stop that run at the next safe point", runs::stop).in_control_lane(),
        route(Method::GET, "/api/advice", "The advisor's question, if it has one", |server, host, NoParameters {}| {
            advice::advise(&server.stores, host).map_err(|error| ApiError::policy(error).into())
        }),
        route(Method::GET, "/api/auto", "Where automatic cleanup stands", |_, host, NoParameters {}| {
            answer::status(host)
        }),
        route(Method::POST, "/api/auto", "Answer the advisor", policy::answer),
        route(Method::GET, "/openapi.json", "This document", |_, _, NoParameters {}| Ok(openapi::document(&ROUTES))),
    ]
});
