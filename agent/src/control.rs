//! The control socket: framing, and who may do what.

use crate::daemon::Desk;
use crate::now;
use anyhow::{Context, Result, ensure};
use pathwarden_api::{Call, Failure, INTERFACE, MAX_REQUEST_BYTES, Reply, host};
use serde::Deserialize;
use serde_json::{Value, json};
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::UCred;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

/// Root is not counted, so others cannot crowd it out.
const UNPRIVILEGED_CONNECTIONS: usize = 32;
const SILENCE: Duration = Duration::from_secs(60);
/// After `accept` fails, which it does when descriptors run out.
pub const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Removes the socket's file when dropped.
pub struct Socket(PathBuf);

impl Drop for Socket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

fn bind(file: &Path) -> Result<UnixListener> {
    if let Ok(existing) = fs::symlink_metadata(file) {
        ensure!(existing.file_type().is_socket(), "something that is not a socket is there");
    }
    file.parent().map(fs::create_dir_all).transpose()?;
    host::unless_missing(fs::remove_file(file))?;
    let listener = UnixListener::bind(file)?;
    fs::set_permissions(file, Permissions::from_mode(0o666))?;
    Ok(listener)
}

pub fn listen(file: &Path, desk: Desk) -> Result<Socket> {
    let listener = bind(file).with_context(|| format!("cannot listen on {}", file.display()))?;
    let places = Arc::new(Semaphore::new(UNPRIVILEGED_CONNECTIONS));
    tokio::spawn(async move {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let Ok(peer) = stream.peer_cred() else { continue };
            let Ok(place) = places.clone().try_acquire_many_owned(u32::from(peer.uid() != 0)) else {
                continue;
            };
            let desk = desk.clone();
            tokio::spawn(async move {
                let _ = converse(stream, peer, desk).await;
                drop(place);
            });
        }
    });
    Ok(Socket(file.to_owned()))
}

async fn converse(stream: UnixStream, peer: UCred, desk: Desk) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let mut request = Vec::new();
        let mut limited = (&mut stream).take(MAX_REQUEST_BYTES as u64 + 1);
        timeout(SILENCE, limited.read_until(0, &mut request)).await??;
        if request.pop() != Some(0) {
            let too_long = Failure::invalid(format!("a request is at most {} MiB", MAX_REQUEST_BYTES >> 20));
            return if request.len() < MAX_REQUEST_BYTES {
                Ok(())
            } else {
                send(&mut stream, Err(too_long)).await
            };
        }
        match serde_json::from_slice::<Envelope>(&request) {
            Ok(envelope) if envelope.oneway => drop(answer(envelope, peer, &desk).await),
            Ok(envelope) => send(&mut stream, answer(envelope, peer, &desk).await).await?,
            Err(error) => {
                send(&mut stream, Err(Failure::invalid(format!("not a varlink call: {error}")))).await?
            }
        }
    }
}

async fn send(stream: &mut BufReader<UnixStream>, outcome: Result<Value, Failure>) -> io::Result<()> {
    let mut bytes =
        serde_json::to_vec(&outcome.map_or_else(Reply::Failed, |parameters| Reply::Done { parameters }))?;
    bytes.push(0);
    timeout(SILENCE, stream.write_all(&bytes)).await?
}

#[derive(Deserialize)]
struct Envelope {
    method: String,
    parameters: Option<serde_json::Map<String, Value>>,
    #[serde(default)]
    oneway: bool,
}

impl Envelope {
    fn open(self) -> Result<Call, Failure> {
        let Self { method, parameters, .. } = self;
        // To varlink, a parameter that is null is one that was left out.
        let mut parameters = parameters.unwrap_or_default();
        parameters.retain(|_, value| !value.is_null());
        serde_json::from_value(json!({ "method": method, "parameters": parameters })).map_err(|error| {
            match error.to_string().starts_with("unknown variant") {
                true => Failure::MethodNotFound { method },
                false => Failure::invalid(error),
            }
        })
    }
}

async fn answer(envelope: Envelope, peer: UCred, desk: &Desk) -> Result<Value, Failure> {
    let call = envelope.open()?;
    if !call.only_reads() && peer.uid() != 0 {
        return Err(Failure::Denied {
            message: format!("only root may change paths, and you are uid {}", peer.uid()),
        });
    }
    let served = desk.ask(move |warden| warden.serve(call, peer.pid())).await;
    let (reply, in_force) = served.ok_or_else(|| Failure::refused("the agent is stopping"))??;
    if let Some(wait) = in_force.checked_sub(now()) {
        sleep(wait).await;
    }
    Ok(reply)
}

pub fn service_info() -> Value {
    let version = env!("CARGO_PKG_VERSION");
    json!({ "vendor": "Pathwarden", "product": "pathwarden", "version": version, "url": "", "interfaces": ["io.pathwarden"] })
}

pub fn describe(interface: String) -> Result<Value, Failure> {
    match interface.as_str() {
        "io.pathwarden" => Ok(json!({ "description": INTERFACE })),
        _ => Err(Failure::InterfaceNotFound { interface }),
    }
}
