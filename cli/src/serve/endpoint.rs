//! Turns a handler into a route. The handler's types say how its request is parsed and how it is documented.

use anyhow::Result;
use hyper::Method;
use retain_engine::Host;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Server;
use super::response::{self, ApiError, Response};

/// Answers a query string, or a body. It may block.
type Handler = Box<dyn Fn(&Server, &[u8]) -> Result<Response> + Send + Sync>;

/// Which requests wait for each other.
#[derive(Clone, Copy)]
pub(super) enum Lane {
    /// A few at a time.
    Preview,
    /// One at a time.
    Mutation,
    /// About the run in progress, and so never behind it.
    Control,
}

/// What a route answers with.
pub(super) enum Output {
    Json(fn(&mut SchemaGenerator) -> Schema),
    /// A document of one of these media types.
    Text(&'static [&'static str]),
}

/// A `GET` changes nothing, and takes a query. A `POST` may change a store, and takes JSON.
pub(super) struct Route {
    pub(super) method: Method,
    pub(super) path: &'static str,
    pub(super) summary: &'static str,
    pub(super) input: fn(&mut SchemaGenerator) -> Schema,
    pub(super) output: Output,
    pub(super) lane: Lane,
    pub(super) handle: Handler,
}

/// No parameters.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NoParameters {}

/// A route that answers with JSON.
pub(super) fn route<In: DeserializeOwned + JsonSchema + 'static, Out: Serialize + JsonSchema + 'static>(
    method: Method,
    path: &'static str,
    summary: &'static str,
    handler: fn(&Server, &Host, In) -> Result<Out>,
) -> Route {
    let handler = move |server: &Server, host: &Host, input| response::json(&handler(server, host, input)?);
    Route::new(method, path, summary, Output::Json(SchemaGenerator::subschema_for::<Out>), handler)
}

/// A `GET` that answers with a piece of the page.
pub(super) fn fragment<In: DeserializeOwned + JsonSchema + 'static>(
    path: &'static str,
    summary: &'static str,
    handler: fn(&Server, &Host, In) -> Result<String>,
) -> Route {
    let handler = move |server: &Server, host: &Host, input| Ok(response::html(handler(server, host, input)?));
    Route::new(Method::GET, path, summary, Output::HTML, handler)
}

impl Output {
    pub(super) const HTML: Self = Self::Text(&["text/html"]);
}

impl Route {
    pub(super) fn new<In: DeserializeOwned + JsonSchema + 'static>(
        method: Method,
        path: &'static str,
        summary: &'static str,
        output: Output,
        handler: impl Fn(&Server, &Host, In) -> Result<Response> + Send + Sync + 'static,
    ) -> Self {
        let is_get = method == Method::GET;
        let handle = move |server: &Server, input: &[u8]| {
            handler(server, &server.host(), if is_get { parse_query(input)? } else { parse_body(input)? })
        };
        let lane = if is_get { Lane::Preview } else { Lane::Mutation };
        Self { method, path, summary, input: In::json_schema, output, lane, handle: Box::new(handle) }
    }

    pub(super) fn in_control_lane(self) -> Self {
        Self { lane: Lane::Control, ..self }
    }
}

fn parse_query<In: DeserializeOwned>(query: &[u8]) -> Result<In, ApiError> {
    let parameters = serde_urlencoded::Deserializer::new(form_urlencoded::parse(query));
    serde_path_to_error::deserialize(parameters).map_err(ApiError::invalid)
}

fn parse_body<In: DeserializeOwned>(body: &[u8]) -> Result<In, ApiError> {
    serde_json::from_slice(body).map_err(ApiError::invalid)
}
