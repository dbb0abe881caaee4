//! Each command, on a host with few paths and on one with the most there can be.

use crate::publish;
use pathwarden_tests::*;
use rustix::process::Signal;
use std::time::Duration;

fn timed(work: impl FnOnce()) -> Duration {
    let started = now();
    work();
    now() - started
}

fn times_with(count: usize) -> Vec<(&'static str, Duration)> {
    let lab = Lab::start();
    let paths = (0..count).map(|number| format!("[path.p{number}]\ncpu.reserve = \"100us/1s\"\n"));
    lab.configure("paths.toml", &paths.collect::<String>());
    let mut agent = Agent::start();

    let command = |line: &'static str| (line, timed(|| drop(pathctl(line).succeeded())));
    let mut times = Vec::from(
        [
            "--version",
            "create new cpu.reserve=0.1",
            "set new cpu.reserve=0.2",
            "show new",
            "release new",
            "run cpu.reserve=0.1 -- true",
            "status",
            "list",
            "check /etc/pathwarden",
            "reload",
        ]
        .map(command),
    );
    times.push(("a scrape", timed(|| drop(agent.metrics()))));
    let started = now();
    agent.end(Signal::USR1);
    agent = Agent::start();
    times.push(("a restart", now() - started));
    agent.end(Signal::TERM);
    times
}

pub fn run() {
    let milliseconds = |time: Duration| format!("{:.1} ms", time.as_secs_f64() * 1e3);
    let [few, some, most] = [10, 400, 4094].map(times_with);
    let row = |index: usize| {
        let times = [&few, &some, &most].map(|times| milliseconds(times[index].1));
        [few[index].0.to_owned()].into_iter().chain(times).collect()
    };
    publish(
        "pathctl and the agent",
        &["command", "10 reserved paths", "400", "4,094"],
        (0..few.len()).map(row).collect(),
    );
}
