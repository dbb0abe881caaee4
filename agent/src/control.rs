//! The control socket: framing, and fairness between callers.

use crate::caller::Caller;
use crate::desk::Desk;
use crate::reclaim::QUOTATION;
use crate::warden::Answer;
use crate::{now, survey};
use anyhow::{Context, Result, ensure};
use pathwarden_api::{Call, Events, Failure, INTERFACE, MAX_REQUEST_BYTES, Reply};
use pathwarden_host as host;
use pathwarden_policies::Ending;
use pathwarden_policies::config::EXCERPT;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::HashMap;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

/// Root is not counted, so others cannot crowd it out.
const CONNECTIONS_OF_A_USER: usize = 256;
const CONNECTIONS_OF_ALL_USERS: usize = 4096;
const REQUEST_BYTES_OF_A_USER: usize = 64 << 10;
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
    tokio::spawn(async move {
        let mut users: HashMap<u32, Weak<Mutex<()>>> = HashMap::new();
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let Ok(caller) = Caller::of(&stream) else { continue };
            users.retain(|_, turn| turn.strong_count() > 0);
            let turn = users.get(&caller.user.uid).and_then(Weak::upgrade).unwrap_or_default();
            if !caller.is_root() {
                let all: usize = users.values().map(Weak::strong_count).sum();
                if Arc::strong_count(&turn) > CONNECTIONS_OF_A_USER || all > CONNECTIONS_OF_ALL_USERS {
                    continue;
                }
                users.insert(caller.user.uid, Arc::downgrade(&turn));
            }
            tokio::spawn(Connection { caller: caller.into(), turn, desk: desk.clone() }.converse(stream));
        }
    });
    Ok(Socket(file.to_owned()))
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

/// A command line or its output can hold a secret, and anyone may read settings and events.
fn hide_commands(reply: &mut Value) {
    match reply {
        Value::String(text) => {
            [QUOTATION, EXCERPT].iter().for_each(|mark| text.truncate(text.find(mark).unwrap_or(text.len())))
        }
        Value::Array(items) => items.iter_mut().for_each(hide_commands),
        Value::Object(fields) => fields.iter_mut().for_each(|(key, value)| match Ending::is_command(key) {
            true => *value = "(shown only to root)".into(),
            false => hide_commands(value),
        }),
        _ => {}
    }
}

fn encode(caller: &Caller, outcome: Result<impl Serialize, Failure>) -> Vec<u8> {
    let reply = outcome.map_or_else(Reply::Failed, |parameters| Reply::Done { parameters });
    let written = match reply {
        Reply::Done { .. } if !caller.is_root() => {
            let mut reply = json!(reply);
            hide_commands(&mut reply);
            serde_json::to_vec(&reply)
        }
        _ => serde_json::to_vec(&reply),
    };
    let mut bytes = written.expect("every reply can be written as JSON");
    bytes.push(0);
    bytes
}

pub fn stopping<E>(_: E) -> Failure {
    Failure::refused("the agent is stopping")
}

struct Connection {
    caller: Arc<Caller>,
    /// An unprivileged user's connections take turns, so that each user has one request in hand.
    turn: Arc<Mutex<()>>,
    desk: Desk,
}

impl Connection {
    async fn converse(self, stream: UnixStream) -> io::Result<()> {
        let mut stream = BufReader::new(stream);
        let (most, spelled) = match self.caller.is_root() {
            true => (MAX_REQUEST_BYTES, "1 MiB"),
            false => (REQUEST_BYTES_OF_A_USER, "64 KiB, unless it is root's"),
        };
        loop {
            let mut request = Vec::new();
            timeout(SILENCE, (&mut stream).take(most as u64 + 1).read_until(0, &mut request)).await??;
            let is_whole = request.pop() == Some(0);
            let refuse = |cause: String| encode(&self.caller, Err::<(), _>(Failure::invalid(cause)));
            let reply = match serde_json::from_slice::<Envelope>(&request) {
                _ if !is_whole && request.len() < most => return Ok(()),
                _ if !is_whole => refuse(format!("a request is at most {spelled}")),
                Ok(envelope) if envelope.oneway => {
                    self.answer(envelope).await;
                    Vec::new()
                }
                Ok(envelope) => self.answer(envelope).await,
                Err(error) => refuse(format!("not a varlink call: {error}")),
            };
            timeout(SILENCE, stream.write_all(&reply)).await??;
            if !is_whole {
                return Ok(());
            }
            // A client that never lets its socket run dry must not keep the thread.
            tokio::task::yield_now().await;
        }
    }

    async fn answer(&self, envelope: Envelope) -> Vec<u8> {
        let outcome = match envelope.open() {
            Ok(call) if call.only_reads() => return self.read(call).await,
            Ok(call) => self.change(call).await,
            Err(failure) => Err(failure),
        };
        encode(&self.caller, outcome)
    }

    async fn read(&self, call: Call) -> Vec<u8> {
        if let Call::Events { after, wait: true } = call {
            let mut latest = self.desk.latest_event.subscribe();
            let _ = timeout(SILENCE, latest.wait_for(|&latest| latest != after)).await;
        }
        let (_turn, desk, caller) = (self.turn.lock().await, self.desk.clone(), self.caller.clone());
        spawn_blocking(move || encode(&caller, survey::answer(&desk, call, &caller)))
            .await
            .unwrap_or_default()
    }

    async fn change(&self, call: Call) -> Result<Value, Failure> {
        let (turn, mut caller) = (self.turn.lock().await, self.caller.clone());
        if !caller.is_root() {
            caller = spawn_blocking(move || caller.look_up().into()).await.map_err(stopping)?;
        }
        let mut answer =
            self.desk.ask(move |warden| warden.serve(call, &caller)).await.map_err(stopping)??;
        drop(turn);
        loop {
            match answer {
                Answer::From(in_force, reply) => {
                    if let Some(wait) = in_force.checked_sub(now()) {
                        sleep(wait).await;
                    }
                    return Ok(reply);
                }
                Answer::Once(endings) => {
                    let mut events = Vec::new();
                    for ending in endings {
                        events.push(ending.await.map_err(stopping)?);
                    }
                    return Ok(json!(Events { events }));
                }
                Answer::Later(next) => answer = next.await.map_err(stopping)?,
            }
        }
    }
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
