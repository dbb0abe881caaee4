//! What a context switch costs.

use crate::peers::Bpfland;
use crate::{at_most, micros, publish};
use pathwarden_tests::*;
use std::time::Duration;

fn round_trip(cgroup: &Cgroup) -> Duration {
    cgroup.run("pipe 5000").report()
}

pub fn pipe() {
    let _lab = Lab::start();
    let cgroups = [Cgroup::make("shallow"), Cgroup::make("two/deep")];
    let mut rows = Vec::new();
    let mut measure = |label: &str| {
        let times = cgroups.each_ref().map(round_trip);
        rows.push(vec![label.to_owned(), micros(times[0]), micros(times[1])]);
        times
    };

    measure("stock");
    let fifo = (Fifo::attach(), measure("empty sched_ext FIFO")).1;
    let bpfland = (Bpfland::attach(), measure("scx_bpfland")).1;
    let agent = Agent::start();
    agent.attach();
    let unreserved = measure("Pathwarden, unreserved");
    // The whole measurement fits in one budget.
    ["shallow", "two/deep"].into_iter().for_each(|name| drop(agent.path(name, "cpu.reserve=400ms/1s")));
    let reserved = measure("Pathwarden, reserved");

    publish("Pipe round trip", &["scheduler", "one cgroup deep", "two deep"], rows);
    for (label, ours) in [("unreserved", unreserved), ("reserved", reserved)] {
        for (depth, name) in ["one deep", "two deep"].into_iter().enumerate() {
            let added = |times: [Duration; 2]| times[depth].as_secs_f64() - fifo[depth].as_secs_f64();
            at_most(
                &format!("added to the FIFO against scx_bpfland, {label}, {name}"),
                added(ours) / added(bpfland),
                0.5,
            );
        }
    }
}

/// The cost of a switch among `count` paths, each with one task that is always about to wake.
fn switch_among(count: usize, settings: &str) -> Duration {
    let lab = Lab::start();
    let paths = (0..count).map(|number| format!("[path.p{number}]\ncgroup = \"/p{number}\"\n{settings}\n"));
    lab.configure("paths.toml", &paths.collect::<String>());
    (0..count).for_each(|number| drop(Cgroup::make(&format!("p{number}"))));
    let agent = Agent::start();
    agent.attach();
    Cgroup::make("meter").run(&format!("relay {count}")).report()
}

pub fn many_paths() {
    let measure = |label: &str, settings: fn(usize) -> String| {
        (label.to_owned(), [10, 1000].map(|count| switch_among(count, &settings(count))))
    };
    let results = [
        measure("unreserved", |_| String::new()),
        measure("floor, reserving 0.8 in all", |count| {
            format!("cpu.reserve = \"{}us/100ms\"", 80_000 / count)
        }),
    ];
    let row =
        |(label, times): &(String, [Duration; 2])| vec![label.clone(), micros(times[0]), micros(times[1])];
    publish("A switch among busy paths", &["paths", "10", "1,000"], results.iter().map(row).collect());
    for (label, times) in results {
        at_most(&format!("1,000 against 10, {label}"), times[1].div_duration_f64(times[0]), 1.5);
    }
}
