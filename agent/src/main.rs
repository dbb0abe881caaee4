//! The Pathwarden agent.

mod accounting;
mod attachment;
mod caller;
mod cgroups;
mod cluster;
mod conduct;
mod control;
mod daemon;
mod definition;
mod desk;
mod directory;
mod home;
mod inputs;
mod interfaces;
mod ledger;
mod metrics;
mod options;
mod reading;
mod reclaim;
mod record;
mod recording;
mod store;
mod survey;
mod warden;
mod watch;

use clap::Parser;
use options::Options;
use rustix::time::ClockId;
use std::process::ExitCode;
use std::time::Duration;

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
