//! What a context switch costs.

use crate::peers::Peer;
use crate::{at_most, micros, publish, row};
use pathwarden_tests::*;
use std::time::Duration;

fn round_trip(cgroup: &Cgroup) -> Duration {
    cgroup.run("pipe 3000").report()
}

pub fn pipe() {
    let _lab = Lab::start();
    let names = ["shallow", "two/deep", "a/b/c/d/e/f/g/h/i/j/k/l"];
    let cgroups = names.map(Cgroup::make);
    let mut rows = Vec::new();
    let mut measure = |label: &str| {
        let times = cgroups.each_ref().map(round_trip);
        rows.push(row(label, times.map(micros)));
        times
    };

    let stock = measure("stock");
    let fifo = (Fifo::attach(), measure("empty sched_ext FIFO")).1;
    let bpfland = (Peer::bpfland(&[]), measure("scx_bpfland")).1;
    drop((Peer::layered(&[]), measure("scx_layered, one layer")));
    let agent = Agent::start();
    agent.attach();
    let unreserved = measure("Pathwarden, unreserved");
    // The whole measurement fits in one budget.
    names.into_iter().for_each(|name| drop(agent.path(name, "cpu.reserve=290ms/1s")));
    let reserved = measure("Pathwarden, reserved");

    publish(Some(1), &["scheduler", "one cgroup deep", "two deep", "twelve deep"], rows);
    for (label, ours) in [("unreserved", unreserved), ("reserved", reserved)] {
        for (depth, name) in ["one deep", "two deep"].into_iter().enumerate() {
            let added = |times: [Duration; 3]| times[depth].as_secs_f64() - fifo[depth].as_secs_f64();
            at_most(
                &format!("added to the FIFO against scx_bpfland, {label}, {name}"),
                added(ours) / added(bpfland),
                0.5,
            );
        }
    }
    for (depth, name) in [(0, "one deep"), (2, "twelve deep")] {
        at_most(
            &format!("against stock, unreserved, {name}"),
            unreserved[depth].div_duration_f64(stock[depth]),
            1.0,
        );
    }
}

/// The cost of a switch among `count` cgroups, each with `threads` tasks that are always about to wake.
fn switch_among(count: usize, threads: usize) -> Duration {
    (0..count).for_each(|number| drop(Cgroup::make(&format!("p{number}"))));
    Cgroup::make("meter").run(&format!("relay {count} {threads}")).report()
}

pub fn crowds() {
    const CROWDS: [(usize, usize); 3] = [(10, 1), (1000, 1), (10, 1000)];
    let measure = |settings: Option<fn(usize) -> String>| {
        CROWDS.map(|(count, threads)| {
            let lab = Lab::start();
            let _agent = settings.map(|settings| {
                let path =
                    |number| format!("[path.p{number}]\ncgroup = \"/p{number}\"\n{}\n", settings(count));
                lab.configure("paths.toml", &(0..count).map(path).collect::<String>());
                (0..count).for_each(|number| drop(Cgroup::make(&format!("p{number}"))));
                let agent = Agent::start();
                agent.attach();
                agent
            });
            switch_among(count, threads)
        })
    };
    let results = [
        ("stock", measure(None)),
        ("unreserved", measure(Some(|_| String::new()))),
        (
            "floor, reserving 0.8 in all",
            measure(Some(|count| format!("cpu.reserve = \"{}us/100ms\"", 80_000 / count))),
        ),
    ];
    let rows = results.iter().map(|(label, times)| row(label, times.map(micros)));
    publish(Some(2), &["", "10 paths", "1,000 paths", "10 paths of 1,000 threads"], rows.collect());
    for (label, [few, paths, threads]) in &results[1..] {
        at_most(&format!("1,000 paths against 10, {label}"), paths.div_duration_f64(*few), 1.5);
        at_most(&format!("10,000 threads against 10, {label}"), threads.div_duration_f64(*few), 1.5);
    }
}
