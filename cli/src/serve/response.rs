//! Responses, and which status each error gets.

use anyhow::Result;
use http_body_util::Full;
use hyper::StatusCode;
use hyper::body::Bytes;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use retain_engine::syntax::Diagnostics;
use retain_engine::{Error, Refusal};
use schemars::JsonSchema;
use serde::Serialize;

use crate::console::exit::{Usage, refusal_in};
use crate::render;
use crate::render::escape::{self, write_json};

pub(super) type Response = hyper::Response<Full<Bytes>>;

pub(super) fn response(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub(super) fn html(body: String) -> Response {
    response(StatusCode::OK, "text/html; charset=utf-8", body)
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
    pub(super) code: &'static str,
    /// The cause, in words.
    pub(super) message: String,
    /// The same for a person at the page, where `message` speaks to a program.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) plain: Option<String>,
    /// The parameter that lets the request through, if a person agrees to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    approve: Option<&'static str>,
}

impl ApiError {
    pub(super) fn new(status: StatusCode, code: &'static str, message: impl ToString) -> Self {
        Self { status, code, message: message.to_string(), plain: None, approve: None }
    }

    pub(super) fn put_plainly(self, words: impl ToString) -> Self {
        Self { plain: Some(words.to_string()), ..self }
    }

    fn unless_approved(self, parameter: &'static str) -> Self {
        Self { approve: Some(parameter), ..self }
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
        let mistakes = match error.downcast_ref() {
            Some(Error::Policy(mistakes)) => Some(&**mistakes),
            _ => error.downcast_ref::<Diagnostics>(),
        };
        let underlined = mistakes.map(|it| anstream::adapter::strip_str(&render::diagnostics(it)).to_string());
        Self { plain: underlined, ..Self::conflict("invalid_policy", format!("{error:#}")) }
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
            )
            .put_plainly(format!("This needs your approval: {why}. No session was changed."))
            .unless_approved("overLimit"),
            (Some(Refusal::Unshare { session, detail, revoked }), _) => {
                let revoked: String =
                    revoked.iter().map(|id| format!(" The link of `{id}` is revoked already.")).collect();
                let plain = format!(
                    "The shared link of `{session}` could not be revoked: {detail}. No session was changed.{revoked} \
                     Revoke the link in its agent and try again, keep that session, or leave its shared copy online."
                );
                Self::conflict("maintenance_refused", message).put_plainly(plain).unless_approved("force")
            }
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
