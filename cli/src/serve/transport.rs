//! Connections, and the bounds on what they may ask for. The work itself runs on blocking threads.

use std::convert::Infallible;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::endpoint::{Lane, Route};
use super::response::{ApiError, Response};
use super::routes::ROUTES;
use super::{Server, page};

const MAX_CONNECTIONS: usize = 512;
const MAX_PREVIEWS: usize = 4;
const MAX_HEAD: usize = 32 << 10;
const MAX_BODY: usize = 1 << 20;
/// For a request's head, and again for its body.
const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// How soon a signal is noticed.
const TICK: Duration = Duration::from_millis(50);

struct Service {
    server: Server,
    previews: Arc<Semaphore>,
    /// One at a time, in the order of arrival.
    mutations: Arc<Semaphore>,
    controls: Arc<Semaphore>,
}

/// Answers requests until the host's monitor says to stop, and then lets a run reach a safe point.
pub(crate) fn serve(server: Server, listener: TcpListener) -> Result<()> {
    let lane = |width| Arc::new(Semaphore::new(width));
    let service = Arc::new(Service { server, previews: lane(MAX_PREVIEWS), mutations: lane(1), controls: lane(1) });
    listener.set_nonblocking(true)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let listener = tokio::net::TcpListener::from_std(listener)?;
        let connections = lane(MAX_CONNECTIONS);
        while !service.server.host.monitor.cancelled() {
            let accept = async { (Arc::clone(&connections).acquire_owned().await, listener.accept().await) };
            match timeout(TICK, accept).await {
                Ok((permit, Ok((stream, _)))) => {
                    let connection = Arc::clone(&service).serve_connection(stream);
                    tokio::spawn(async { (connection.await, permit) });
                }
                // Out of descriptors, most likely.
                Ok((_, Err(_))) => sleep(TICK).await,
                Err(_) => {}
            }
        }
        // The client of a run that was stopped still hears what it did.
        let _last = service.mutations.acquire().await?;
        sleep(TICK).await;
        Ok(())
    })
}

impl Service {
    /// A connection that breaks is the client's own business.
    async fn serve_connection(self: Arc<Self>, stream: tokio::net::TcpStream) -> hyper::Result<()> {
        let respond = service_fn(|request| async { Ok::<_, Infallible>(Arc::clone(&self).respond(request).await) });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(READ_TIMEOUT).max_buf_size(MAX_HEAD).half_close(true);
        http.serve_connection(TokioIo::new(stream), respond).await
    }

    async fn respond(self: Arc<Self>, request: Request<Incoming>) -> Response {
        let path = request.uri().path().to_owned();
        let is_page = path == "/" && request.method() == Method::GET;
        let mut response = self.answer(request).await.unwrap_or_else(|failure| match failure.status {
            StatusCode::UNAUTHORIZED if is_page => page::locked(),
            _ => failure.response(),
        });
        add_headers(&mut response, &path);
        response
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response, ApiError> {
        self.server.guard.admit(request.headers())?;
        let route = find_route(request.method(), request.uri().path())?;
        let query = request.uri().query().unwrap_or_default().to_owned();
        let input = match route.method {
            Method::GET => query.into(),
            // Ignoring `?project=…` would widen a deletion.
            _ if !query.is_empty() => return Err(ApiError::invalid("a POST takes its parameters in the body")),
            _ => body(request).await?,
        };
        let lane = match route.lane {
            Lane::Preview => &self.previews,
            Lane::Mutation => &self.mutations,
            Lane::Control => &self.controls,
        };
        let permit = Arc::clone(lane).acquire_owned().await.map_err(ApiError::broken)?;
        // The permit goes with the work, which outlives a client that hangs up.
        let work = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            (route.handle)(&self.server, &input)
        });
        work.await.map_err(ApiError::broken)?.map_err(ApiError::of)
    }
}

/// What every response has, and what its status calls for.
fn add_headers(response: &mut Response, path: &str) {
    let methods: Vec<_> = routes_at(path).map(|route| route.method.as_str()).collect();
    let status = response.status();
    let allowed = methods.join(", ");
    let headers = [
        (header::CACHE_CONTROL, Some("no-store")),
        (header::CONTENT_SECURITY_POLICY, Some(&**page::SECURITY_POLICY)),
        (header::REFERRER_POLICY, Some("no-referrer")),
        (header::X_CONTENT_TYPE_OPTIONS, Some("nosniff")),
        (header::WWW_AUTHENTICATE, (status == StatusCode::UNAUTHORIZED).then_some("Bearer")),
        (header::ALLOW, (status == StatusCode::METHOD_NOT_ALLOWED).then_some(&*allowed)),
    ];
    let headers = headers.into_iter().filter_map(|(name, value)| Some((name, HeaderValue::from_str(value?).ok()?)));
    response.headers_mut().extend(headers);
}

fn find_route(method: &Method, path: &str) -> Result<&'static Route, ApiError> {
    if routes_at(path).next().is_none() {
        return Err(ApiError::not_found("no such route; `/openapi.json` lists them"));
    }
    let not_allowed =
        || ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", "the route has no such method");
    routes_at(path).find(|route| route.method == method).ok_or_else(not_allowed)
}

fn routes_at(path: &str) -> impl Iterator<Item = &'static Route> {
    ROUTES.iter().filter(move |route| route.path == path)
}

async fn body(request: Request<Incoming>) -> Result<Bytes, ApiError> {
    match timeout(READ_TIMEOUT, Limited::new(request.into_body(), MAX_BODY).collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => {
            Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "invalid_request", "the body is over 1 MiB"))
        }
        Ok(Err(error)) => Err(ApiError::invalid(error)),
        Err(_) => Err(ApiError::new(StatusCode::REQUEST_TIMEOUT, "invalid_request", "the body did not arrive in time")),
    }
}
