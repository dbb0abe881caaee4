use super::families::Snapshot;
use crate::control::ACCEPT_PAUSE;
use crate::desk::Desk;
use anyhow::{Context, Result};
use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::CONTENT_TYPE;
use hyper::server::conn::http1;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::TcpListener;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::{sleep, timeout};

const CONNECTIONS: usize = 32;
/// A connection carries one request, and has this long for it.
const PATIENCE: Duration = Duration::from_secs(10);
const TEXT_FORMAT: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Serves until it is dropped, which frees the port at once.
pub struct Endpoint {
    pub asked: SocketAddr,
    listener: std::net::TcpListener,
    task: tokio::task::JoinHandle<()>,
}

impl Endpoint {
    pub fn open(address: SocketAddr, desk: Desk) -> Result<Self> {
        let listener = std::net::TcpListener::bind(address)
            .with_context(|| format!("cannot serve metrics on {address}"))?;
        listener.set_nonblocking(true)?;
        let task = tokio::spawn(accept(TcpListener::from_std(listener.try_clone()?)?, desk));
        Ok(Self { asked: address, listener, task })
    }

    pub fn address(&self) -> Option<SocketAddr> {
        self.listener.local_addr().ok()
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        // The task's copy of the socket closes only when the runtime next runs.
        let _ = rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Both);
        self.task.abort();
    }
}

async fn accept(listener: TcpListener, desk: Desk) {
    let places = Arc::new(Semaphore::new(CONNECTIONS));
    // Scrapes take turns, so that a flood of them takes one CPU at most.
    let turn = Arc::new(Mutex::new(()));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let (desk, turn) = (desk.clone(), turn.clone());
        tokio::spawn(async move {
            let service = hyper::service::service_fn(|request| respond(request, desk.clone(), turn.clone()));
            let connection =
                http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
            let _ = timeout(PATIENCE, connection).await;
            drop(place);
        });
    }
}

async fn respond(
    request: Request<Incoming>,
    desk: Desk,
    turn: Arc<Mutex<()>>,
) -> hyper::http::Result<Response<Full<Bytes>>> {
    let reply = Response::builder().header(CONTENT_TYPE, TEXT_FORMAT);
    if request.uri().path() != "/metrics" {
        return reply.status(StatusCode::NOT_FOUND).body("The metrics are at /metrics.\n".into());
    }
    let turn = turn.lock_owned().await;
    match tokio::task::spawn_blocking(move || (Snapshot::take(&desk).map(Snapshot::into_text), turn).0).await
    {
        Ok(Ok(page)) => reply.body(page.into()),
        _ => reply.status(StatusCode::SERVICE_UNAVAILABLE).body("The agent is stopping.\n".into()),
    }
}
