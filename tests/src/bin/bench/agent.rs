//! Each command, on a host with few paths and on one with the most there can be.

use crate::{at_most, publish, timed};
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

fn agent_with(lab: &Lab, count: usize) -> Agent {
    let paths = (0..count).map(|number| format!("[path.p{number}]\ncpu.reserve = \"100us/1s\"\n"));
    lab.configure("paths.toml", &paths.collect::<String>());
    Agent::start()
}

/// The best time of each command, then of a scrape, then the time of one restart.
fn times_with(count: usize) -> Vec<Duration> {
    let lab = Lab::start();
    let agent = agent_with(&lab, count);

    let round = |_| {
        let mut times = Vec::from(COMMANDS.map(|line| timed(|| pathctl(line).succeeded())));
        times.push(timed(|| agent.metrics()));
        times
    };
    let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
    // A wait for the emulated disk can last any time on the instruction clock.
    let best = |index: usize| rounds.iter().map(|round| round[index]).min().unwrap();
    let mut times: Vec<_> = (0..=COMMANDS.len()).map(best).collect();
    times.push(timed(|| (agent.end(Signal::USR1), Agent::start())));
    times
}

pub fn run() {
    let milliseconds = |time: Duration| format!("{:.1} ms", time.as_secs_f64() * 1e3);
    let columns = [10, 1024, 4094].map(times_with);
    let row = |(index, label): (usize, &str)| {
        [label.to_owned()].into_iter().chain(columns.iter().map(|times| milliseconds(times[index]))).collect()
    };
    let labels = || COMMANDS.into_iter().chain(["a scrape", "a restart"]);
    publish(
        "pathctl and the agent",
        &["command", "10 reserved paths", "1,024", "4,094"],
        labels().enumerate().map(row).collect(),
    );
    for (index, label) in labels().enumerate() {
        let [few, many, most] = columns.each_ref().map(|times| times[index].as_secs_f64());
        match label.split(' ').next() {
            Some("create" | "set") => at_most(&format!("{label}, at 4,094 over 10"), most / few, 2.0),
            Some("list" | "reload" | "a") => {
                at_most(&format!("{label}, at 4,094 over 1,024"), most / many, 4.0)
            }
            _ => {}
        }
    }
}

/// What an agent with 1,000 paths costs when it is left alone, and when it is scraped.
pub fn cost() {
    const SCRAPES: u32 = 8;
    const INTERVAL: Duration = ms(15_000);

    let lab = Lab::with_all_controllers();
    let agent = agent_with(&lab, 1000);
    let own = Cgroup::make("agent");
    own.adopt(&agent.0);
    let status = |pattern: &str| -> f64 {
        let sum = format!("cat /proc/{}/{pattern}/ {{ sum += $2 }} END {{ print sum }}'", agent.0.id());
        shell(&sum).trim().parse().unwrap()
    };
    let wakes = || status("task/*/status | awk '/^voluntary");
    let share = || {
        let before = own.usage();
        for _ in 0..SCRAPES {
            let started = now();
            agent.metrics();
            std::thread::sleep(INTERVAL.saturating_sub(now() - started));
        }
        (own.usage() - before).div_duration_f64(INTERVAL * SCRAPES) * 100.0
    };

    agent.metrics();
    std::thread::sleep(INTERVAL * 6);
    let before = wakes();
    std::thread::sleep(ms(60_000));
    let woken = (wakes() - before) / 60.0;
    let empty = share();
    let mut loads = Process::load("tenants 1000");
    loads.begin(now());
    loads.await_word();
    std::thread::sleep(INTERVAL);
    let busy = share();
    println!("\n### An agent with 1,000 reserved paths\n");
    at_most("wake-ups a second, when idle", woken, 1.0);
    at_most("% of a CPU when scraped every 15 s, with the paths empty", empty, 0.5);
    at_most("the same, with a process in each that runs between scrapes", busy, 0.5);
    at_most("MiB resident, after that", status("status | awk '/^VmRSS") / 1024.0, 48.0);
    at_most("MiB resident at the most", status("status | awk '/^VmHWM") / 1024.0, 48.0);
}
