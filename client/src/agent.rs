//! What is asked of the agent, which allows the caller what it would allow `pathctl`.

use serde_json::{Map, Value, json};
use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::Duration;

const SOCKET: &str = "/run/pathwarden/control";
const PATIENCE: Duration = Duration::from_secs(120);

fn edit(method: &str, name: &str, settings: &[(&str, &str)]) -> io::Result<()> {
    let settings: Map<_, _> = settings.iter().map(|&(key, value)| (key.into(), value.into())).collect();
    let call = json!({ "method": format!("io.pathwarden.{method}"), "parameters": { "name": name, "settings": settings } });
    let mut stream = UnixStream::connect(std::env::var_os("PATHWARDEN_SOCKET").unwrap_or(SOCKET.into()))
        .map_err(|error| {
            io::Error::new(ErrorKind::ConnectionRefused, format!("no agent answers: {error}"))
        })?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(format!("{call}\0").as_bytes())?;
    let reply = BufReader::new(stream).split(0).next().ok_or(ErrorKind::UnexpectedEof)??;
    let reply: Value = serde_json::from_slice(&reply)?;
    let kind = match reply["error"].as_str() {
        None => return Ok(()),
        Some("io.pathwarden.Denied") => ErrorKind::PermissionDenied,
        Some("io.pathwarden.Invalid") => ErrorKind::InvalidInput,
        Some("io.pathwarden.NotFound") => ErrorKind::NotFound,
        Some(_) => ErrorKind::ResourceBusy,
    };
    Err(io::Error::new(kind, reply["parameters"]["message"].as_str().unwrap_or("the agent refused")))
}

/// As `pathctl create`.
pub fn create(name: &str, settings: &[(&str, &str)]) -> io::Result<()> {
    edit("Create", name, settings)
}

/// Has a shell command run, as this user, whenever `path` ends. An empty one takes `name` away.
pub fn add_destructor(path: &str, name: &str, command: &str) -> io::Result<()> {
    edit("Set", path, &[(&format!("destructor.{name}"), command)])
}

/// A command that runs `program` in a new path of `owner`'s. If that is refused, it exits with 125.
pub fn handoff(owner: &str, program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("pathctl");
    command.args(["run", &format!("owner={owner}"), "--"]).arg(program);
    command
}
