//! The Pathwarden agent.

mod attachment;
mod cgroups;
mod control;
mod daemon;
mod definition;
mod home;
mod inputs;
mod ledger;
mod metrics;
mod store;
mod warden;
mod watch;

use clap::Parser;
use pathwarden_api::host;
use std::path::PathBuf;
use std::process::ExitCode;

/// Gives cgroups guaranteed CPU reservations, through a sched_ext scheduler.
///
/// Runs in the foreground, as root. SIGHUP reloads the files. SIGTERM returns the host to the stock
/// scheduler. SIGUSR1 exits and leaves reservations in force, for a restart.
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

/// The clock that the scheduler's times are on.
fn now() -> std::time::Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::Monotonic).try_into().unwrap_or_default()
}
