//! The gate, judged from the far end of a link, with one CPU on the instruction clock.

mod admission;
mod attachment;
mod containment;
mod egress;
mod parsing;

use pathwarden_tests::wire::{NETWORK, Wire};
use pathwarden_tests::{Agent, Lab};

/// An agent that knows of the link. `more` goes on in its `[network]` table.
fn host(more: &str) -> (Lab, Wire, Agent) {
    let (lab, wire) = (Lab::start(), Wire::lay());
    lab.configure("network.toml", &format!("{NETWORK}{more}"));
    (lab, wire, Agent::start())
}

/// How many packets have got as far as IPv4.
fn packets_in_the_stack() -> u64 {
    let counters = std::fs::read_to_string("/proc/net/snmp").unwrap();
    counters.lines().nth(1).unwrap().split(' ').nth(3).unwrap().parse().unwrap()
}
