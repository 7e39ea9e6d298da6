//! An HTTP client for the tests' own servers on loopback.

use std::io;

use retain_engine::host::{Host, Http, Request, Response};

pub(crate) struct Client;

impl Http for Client {
    fn send(&self, request: &Request, _host: &Host) -> io::Result<Response> {
        let config = ureq::Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
        let agent = ureq::Agent::from(config.timeout_global(Some(request.timeout)).build());
        let builder = ureq::http::Request::builder().method(request.method).uri(&request.url);
        let builder = request.headers.iter().fold(builder, |builder, (name, value)| builder.header(*name, value));
        let request = builder.body(request.json.as_deref().unwrap_or_default()).map_err(io::Error::other)?;
        let mut reply = agent.run(request).map_err(ureq::Error::into_io)?;
        let body = reply.body_mut().read_to_vec().map_err(ureq::Error::into_io)?;
        Ok(Response { status: reply.status().as_u16(), body })
    }
}
