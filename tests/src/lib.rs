//! What the kernel tests, the benchmarks and the demo are built from. All of it but [`supply`]
//! runs in the guest only.

mod agent;
pub mod case_study;
mod cgroup;
mod fifo;
pub mod findings;
pub mod frames;
pub mod fuzz;
mod host;
mod lab;
pub mod mix;
pub mod nginx;
pub mod postgres;
mod process;
mod puppet;
pub mod stack;
pub mod supply;
pub mod wire;

pub use agent::{Agent, Metrics, Outcome, as_user, call, exchange, job, limit, pathctl, pathctl_as};
pub use cgroup::{Cgroup, shares};
pub use fifo::Fifo;
pub use host::{Host, await_state, package, show};
pub use lab::{Lab, busy_time, outside, scheduler};
pub use process::{Process, be_realtime};
pub use puppet::Puppet;

use std::time::Duration;

pub const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub const fn us(count: u64) -> Duration {
    Duration::from_micros(count)
}

/// `long` under `make soak`, and otherwise `usual`.
pub fn soaking<T>(usual: T, long: T) -> T {
    if std::env::var("SOAK").is_ok_and(|value| !value.is_empty()) { long } else { usual }
}

/// The folder of a program that `tests/guest/fetch` has unpacked.
pub fn fetched(name: &str) -> String {
    format!("{}/program-{name}", std::env::var("CACHE").unwrap())
}

/// The monotonic clock, which all processes share.
pub fn now() -> Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::Monotonic).try_into().unwrap()
}

/// Waits for `condition`, and returns how long that took.
#[track_caller]
pub fn wait_until(what: &str, patience: Duration, mut condition: impl FnMut() -> bool) -> Duration {
    let started = now();
    while !condition() {
        assert!(now() - started < patience, "waited {patience:?} in vain until {what}");
        std::thread::sleep(((now() - started) / 10).clamp(ms(1), ms(200)));
    }
    now() - started
}

#[track_caller]
pub fn assert_near(what: &str, measured: &[f64], expected: &[f64], tolerance: f64) {
    assert_eq!(measured.len(), expected.len());
    let near =
        measured.iter().zip(expected).all(|(measured, expected)| (measured - expected).abs() <= tolerance);
    assert!(near, "{what}: measured {measured:.4?}, expected {expected:.4?} within {tolerance}");
}

/// The value that `fraction` of `values` do not exceed.
pub fn percentile(values: &[Duration], fraction: f64) -> Duration {
    let mut sorted = values.to_vec();
    sorted.sort();
    sorted[((sorted.len() as f64 * fraction).ceil() as usize).saturating_sub(1)]
}

/// Runs a shell command that must succeed, and returns what it printed.
#[track_caller]
pub fn shell(script: &str) -> String {
    Outcome::of(std::process::Command::new("bash").args(["-ec", script])).succeeded()
}

/// Rows as a Markdown table.
pub fn table(heading: &[&str], rows: Vec<Vec<String>>) -> String {
    comfy_table::Table::new()
        .load_style(comfy_table::presets::ASCII_MARKDOWN)
        .set_header(heading)
        .add_rows(rows)
        .to_string()
}
