//! Responses, and which status each error gets.

use anyhow::Result;
use http_body_util::Full;
use hyper::StatusCode;
use hyper::body::Bytes;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use retain_engine::{Error, Refusal};
use schemars::JsonSchema;
use serde::Serialize;

use crate::console::exit::{Usage, refusal_in};
use crate::render::escape::{self, write_json};

pub(super) type Response = hyper::Response<Full<Bytes>>;

pub(super) fn response(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// One line of JSON, as the commands print it.
pub(super) fn json(value: &impl Serialize) -> Result<Response> {
    let mut body = Vec::new();
    write_json(&mut body, value)?;
    body.push(b'\n');
    Ok(response(StatusCode::OK, "application/json", body))
}

/// Why a request was not carried out.
#[derive(Debug, Serialize, JsonSchema, thiserror::Error)]
#[error("{message}")]
#[schemars(rename = "Failure")]
pub(super) struct ApiError {
    #[serde(skip)]
    pub(super) status: StatusCode,
    /// The kind of failure, such as `invalid_request` or `maintenance_refused`.
    code: &'static str,
    /// The cause, in words.
    message: String,
}

impl ApiError {
    pub(super) fn new(status: StatusCode, code: &'static str, message: impl ToString) -> Self {
        Self { status, code, message: message.to_string() }
    }

    pub(super) fn invalid(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_request", message)
    }

    pub(super) fn not_found(message: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, "not_found", message)
    }

    pub(super) fn conflict(code: &'static str, message: impl ToString) -> Self {
        Self::new(StatusCode::CONFLICT, code, message)
    }

    /// The policy has been edited into something that does not load.
    pub(super) fn policy(error: anyhow::Error) -> Self {
        Self::conflict("invalid_policy", format!("{error:#}"))
    }

    /// A store, or the machine, is at fault.
    pub(super) fn broken(message: impl ToString) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "maintenance_failed", message)
    }

    pub(super) fn of(error: anyhow::Error) -> Self {
        let message = format!("{error:#}");
        let error = match error.downcast::<Self>() {
            Ok(failure) => return failure,
            Err(other) => other,
        };
        match (refusal_in(&error), error.downcast_ref()) {
            (Some(Refusal::OverLimit(why)), _) => Self::conflict(
                "over_limit",
                format!("{why}; nothing was changed. Review the plan, then set `overLimit`"),
            ),
            (Some(_), _) => Self::conflict("maintenance_refused", message),
            (_, Some(Error::Usage(_) | Error::Policy(_))) => Self::invalid(message),
            (_, Some(Error::Damaged(_) | Error::Database { .. })) => {
                Self { code: "database_error", ..Self::broken(message) }
            }
            _ if error.is::<Usage>() => Self::invalid(message),
            _ => Self::broken(message),
        }
    }

    pub(super) fn response(&self) -> Response {
        response(self.status, "application/json", escape::json(&serde_json::json!({ "error": self })) + "\n")
    }
}

/// Fails unless the request has `"apply": true`.
pub(super) fn expect_consent(apply: bool, what: &str) -> Result<(), ApiError> {
    if apply { Ok(()) } else { Err(ApiError::invalid(format!("{what} requires `apply: true`; nothing was changed"))) }
}
