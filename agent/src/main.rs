//! The Pathwarden agent.

mod accounting;
mod attachment;
mod caller;
mod cgroups;
mod conduct;
mod control;
mod daemon;
mod definition;
mod desk;
mod home;
mod inputs;
mod interfaces;
mod ledger;
mod metrics;
mod reading;
mod reclaim;
mod store;
mod survey;
mod warden;
mod watch;

use clap::Parser;
use pathwarden_api::host;
use rustix::time::ClockId;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

/// Gives cgroups guaranteed CPU time, charges what they use to owners, and holds them to limits.
///
/// Runs in the foreground, as root. SIGHUP reloads the files. SIGTERM returns the host to stock.
/// SIGUSR1 exits and leaves reservations and limits in force, for a restart.
#[derive(Parser)]
#[command(version)]
struct Options {
    /// Folder of *.toml settings; it need not exist
    #[arg(long, value_name = "DIR", default_value = host::CONFIG_DIR)]
    config: PathBuf,
    /// Folder for what pathctl creates and sets
    #[arg(long, value_name = "DIR", default_value = host::STATE_DIR)]
    state_dir: PathBuf,
    /// Control socket
    #[arg(long, value_name = "FILE", default_value = host::SOCKET)]
    socket: PathBuf,
}

fn main() -> ExitCode {
    match daemon::run(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("pathwarden: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn clock(id: ClockId) -> Duration {
    rustix::time::clock_gettime(id).try_into().unwrap_or_default()
}

/// The clock that the scheduler's times are on.
fn now() -> Duration {
    clock(ClockId::Monotonic)
}

/// The CPU time that this thread has used.
fn effort() -> Duration {
    clock(ClockId::ThreadCPUTime)
}
