//! Where Pathwarden keeps things on a host, what it borrows there, and how it gives that back. The
//! agent works through this, and so does `pathctl` where it must do without the agent.

pub mod cgroups;
pub mod cookies;
pub mod files;
pub mod knobs;
pub mod qdisc;
mod sched_ext;
mod stock;
pub mod systemd;

pub use sched_ext::*;
pub use stock::*;

use std::path::Path;
use std::process::{Command, Stdio};
use std::{fs, io};

pub const CONFIG_DIR: &str = "/etc/pathwarden";
pub const STATE_DIR: &str = "/var/lib/pathwarden";
pub const SOCKET: &str = "/run/pathwarden/control";
/// What lasts until the next boot. It is the same for every agent, since a host has one scheduler.
pub const RUNTIME_DIR: &str = "/run/pathwarden";
/// A link to the state directory of the agent that ran last.
pub const STATE_LINK: &str = "/run/pathwarden/state";
pub const BPF_FS: &str = "/sys/fs/bpf";
pub const PINS: &str = "/sys/fs/bpf/pathwarden";
pub const ACCOUNT_PINS: &str = "/sys/fs/bpf/pathwarden-accounts";
pub const GATE_PINS: &str = "/sys/fs/bpf/pathwarden-gate";

/// Treats a thing that is not there as dealt with.
pub fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other,
    }
}

/// The numbers that the files in `folder` are named by.
fn numbered_files<T: std::str::FromStr>(folder: &Path) -> Vec<T> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// What `command` prints. If it fails, its complaint is the error.
pub fn output_of(command: &mut Command) -> io::Result<Vec<u8>> {
    let program = command.get_program().display().to_string();
    let failure = |cause: &str| io::Error::other(format!("{program}: {}", cause.trim()));
    match command.stdin(Stdio::null()).env_remove("NOTIFY_SOCKET").output() {
        Ok(output) if output.status.success() => Ok(output.stdout),
        Ok(output) => Err(failure(&String::from_utf8_lossy(&output.stderr))),
        Err(error) => Err(failure(&error.to_string())),
    }
}
