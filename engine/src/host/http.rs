//! HTTP, as the engine needs it. The program around the engine brings the client, with its TLS and its proxies.

use std::io;
use std::time::Duration;

use super::Host;

/// Sends HTTP requests.
pub trait Http: Send + Sync {
    /// Sends one request, and follows no redirect. Any status is an answer; an error means that none came.
    fn send(&self, request: &Request, host: &Host) -> io::Result<Response>;
}

/// An HTTP request.
#[derive(Clone, Debug)]
pub struct Request {
    /// Such as `GET`.
    pub method: &'static str,
    /// Where it goes.
    pub url: String,
    /// Each header's name and value.
    pub headers: Vec<(&'static str, String)>,
    /// JSON, if it has a body.
    pub json: Option<String>,
    /// How long all of it may take.
    pub timeout: Duration,
}

/// The answer to a [`Request`].
#[derive(Clone, Debug)]
pub struct Response {
    /// Such as 200.
    pub status: u16,
    /// Its content.
    pub body: Vec<u8>,
}

impl Response {
    /// Whether the status says that the request was met.
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }
}

/// An [`Http`] with no network.
pub struct Offline;

impl Http for Offline {
    fn send(&self, _request: &Request, _host: &Host) -> io::Result<Response> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "this program has no HTTP client"))
    }
}
