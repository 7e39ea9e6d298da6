//! Every route, once: both the dispatch and the OpenAPI document come from this table.

use std::sync::LazyLock;

use hyper::Method;
use schemars::JsonSchema;

use super::endpoint::{NoParameters, Route, route};
use super::response::ApiError;
use super::{live_page, openapi, policy, prune};
use crate::auto::advice;
use crate::auto::answer;

pub(super) static ROUTES: LazyLock<Vec<Route>> = LazyLock::new(|| {
    let page = Route {
        method: Method::GET,
        path: "/",
        summary: "The plan as a page, from which it can be applied",
        input: NoParameters::json_schema,
        output: None,
        handle: Box::new(|server, _| live_page::live(server, &server.host())),
    };
    vec![
        page,
        route(Method::GET, "/api/session/prune", "Preview a prune", prune::preview),
        route(Method::POST, "/api/session/prune", "Archive or delete what a prune selects", prune::apply),
        route(Method::GET, "/api/plan", "Preview the policy", policy::plan),
        route(Method::POST, "/api/apply", "Apply a previewed plan, or less of it", policy::apply),
        route(Method::GET, "/api/explain", "Why a session stays or goes", policy::explain),
        route(Method::GET, "/api/trash", "What is in the trash", policy::trash),
        route(Method::POST, "/api/restore", "Bring sessions back from the trash", policy::restore),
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
