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

/// A `GET` changes nothing, and takes a query. A `POST` may change a store, and takes JSON.
pub(super) struct Route {
    pub(super) method: Method,
    pub(super) path: &'static str,
    pub(super) summary: &'static str,
    pub(super) input: fn(&mut SchemaGenerator) -> Schema,
    /// `None` for HTML.
    pub(super) output: Option<fn(&mut SchemaGenerator) -> Schema>,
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
    let parse: fn(&[u8]) -> Result<In, ApiError> = match method {
        Method::GET => |query| {
            let parameters = serde_urlencoded::Deserializer::new(form_urlencoded::parse(query));
            serde_path_to_error::deserialize(parameters).map_err(ApiError::invalid)
        },
        _ => |body| serde_json::from_slice(body).map_err(ApiError::invalid),
    };
    let handle = move |server: &Server, input: &[u8]| response::json(&handler(server, &server.host(), parse(input)?)?);
    let output = SchemaGenerator::subschema_for::<Out>;
    Route { method, path, summary, input: In::json_schema, output: Some(output), handle: Box::new(handle) }
}
