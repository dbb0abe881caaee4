//! Each command, on a host with few paths and on one with the most there can be.

use crate::{publish, timed};
use pathwarden_tests::*;
use rustix::process::Signal;
use std::time::Duration;

const ROUNDS: usize = 5;
const COMMANDS: [&str; 13] = [
    "--version",
    "create new cpu.reserve=0.1",
    "set new cpu.reserve=0.2",
    "show new",
    "kill new",
    "release new",
    "run cpu.reserve=0.1 -- true",
    "status",
    "list",
    "owner list",
    "events",
    "check /etc/pathwarden",
    "reload",
];

/// The median time of each command, then of a scrape, then the time of one restart.
fn times_with(count: usize) -> Vec<Duration> {
    let lab = Lab::start();
    let paths = (0..count).map(|number| format!("[path.p{number}]\ncpu.reserve = \"100us/1s\"\n"));
    lab.configure("paths.toml", &paths.collect::<String>());
    let agent = Agent::start();

    let round = |_| {
        let mut times = Vec::from(COMMANDS.map(|line| timed(|| pathctl(line).succeeded())));
        times.push(timed(|| agent.metrics()));
        times
    };
    let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
    let median = |index: usize| percentile(&rounds.iter().map(|round| round[index]).collect::<Vec<_>>(), 0.5);
    let mut times: Vec<_> = (0..=COMMANDS.len()).map(median).collect();
    times.push(timed(|| (agent.end(Signal::USR1), Agent::start())));
    times
}

pub fn run() {
    let milliseconds = |time: Duration| format!("{:.1} ms", time.as_secs_f64() * 1e3);
    let columns = [10, 400, 4094].map(times_with);
    let row = |(index, label): (usize, &str)| {
        [label.to_owned()].into_iter().chain(columns.iter().map(|times| milliseconds(times[index]))).collect()
    };
    let rows = COMMANDS.into_iter().chain(["a scrape", "a restart"]).enumerate().map(row).collect();
    publish("pathctl and the agent", &["command", "10 reserved paths", "400", "4,094"], rows);
}
