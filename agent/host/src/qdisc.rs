//! Giving an interface the `fq` qdisc, which sends each packet at its time. Only the kernel's default
//! is ever replaced, and ours is noted in the runtime folder so that it can be taken off again.

use crate::{RUNTIME_DIR, numbered_files, output_of, unless_missing};
use serde::Deserialize;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

const OUR_HANDLE: &str = "7077:";
/// The kernel gives its default this one, and nobody else can.
const DEFAULT_HANDLE: &str = "0:";

#[derive(Deserialize)]
struct Qdisc {
    kind: String,
    handle: String,
    #[serde(default)]
    root: bool,
}

fn tc(arguments: &[&str]) -> io::Result<Vec<u8>> {
    output_of(Command::new("tc").arg("-json").arg("qdisc").args(arguments))
}

/// Those that queue what `interface` sends.
fn list(interface: &str) -> io::Result<Vec<Qdisc>> {
    let mut all: Vec<Qdisc> = serde_json::from_slice(&tc(&["show", "dev", interface])?)?;
    all.retain(|qdisc| !["clsact", "ingress"].contains(&qdisc.kind.as_str()));
    Ok(all)
}

fn notes() -> PathBuf {
    Path::new(RUNTIME_DIR).join("qdiscs")
}

/// Whether `interface` has yet to be given fq. It is an error if it has another that somebody chose.
pub fn lacks_fq(interface: &str) -> io::Result<bool> {
    let all = list(interface)?;
    let mut leaves = all.iter().filter(|qdisc| qdisc.kind != "mq").peekable();
    if leaves.peek().is_some() && leaves.all(|qdisc| qdisc.kind == "fq") {
        return Ok(false);
    }
    match all.iter().find(|qdisc| qdisc.handle != DEFAULT_HANDLE) {
        None => Ok(true),
        Some(Qdisc { kind, .. }) => Err(io::Error::other(format!(
            "{interface} has a {} qdisc that somebody chose, and needs fq; `tc qdisc del dev {interface} root` makes way",
            kind.escape_debug()
        ))),
    }
}

pub fn provide_fq(interface: &str, index: u32) -> io::Result<()> {
    if lacks_fq(interface)? {
        fs::create_dir_all(notes())?;
        fs::write(notes().join(index.to_string()), "")?;
        // Unlike "replace", this fails if somebody has just chosen another.
        tc(&["add", "dev", interface, "root", "handle", OUR_HANDLE, "fq"])?;
    }
    Ok(())
}

/// Takes ours off every interface but those still `wanted`, by index.
pub fn give_back_unless(wanted: impl Fn(u32) -> bool) -> io::Result<()> {
    let give_back = |index: u32| {
        let socket = std::os::unix::net::UnixDatagram::unbound()?;
        if let Ok(name) = rustix::net::netdevice::index_to_name(socket, index)
            && list(&name)?.iter().any(|qdisc| qdisc.root && qdisc.handle == OUR_HANDLE)
        {
            tc(&["del", "dev", &name, "root"])?;
        }
        unless_missing(fs::remove_file(notes().join(index.to_string())))
    };
    numbered_files(&notes())
        .into_iter()
        .filter(|&index| !wanted(index))
        .map(give_back)
        .fold(Ok(()), Result::and)
}
