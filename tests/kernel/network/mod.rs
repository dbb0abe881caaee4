//! The gate, judged from the far end of a link, with one CPU on the instruction clock.

mod admission;
mod answering;
mod attachment;
mod containment;
mod egress;
mod parsing;

use pathwarden_tests::wire::{NETWORK, Wire};
use pathwarden_tests::{Agent, Lab, ms};
use std::net::IpAddr;

/// An agent that knows of the link. `more` goes on in its `[network]` table.
fn host(more: &str) -> (Lab, Wire, Agent) {
    let (lab, wire) = (Lab::start(), Wire::lay());
    lab.configure("network.toml", &format!("{NETWORK}{more}"));
    (lab, wire, Agent::start())
}

fn cookie_setting() -> String {
    std::fs::read_to_string("/proc/sys/net/ipv4/tcp_syncookies").unwrap().trim().to_owned()
}

/// How many of `attempts` get a page.
fn served(wire: &Wire, clients: &[IpAddr], port: u16, attempts: usize) -> usize {
    let is_served = |client: &&IpAddr| (std::thread::sleep(ms(5)), wire.fetches(**client, port)).1;
    clients.iter().cycle().take(attempts).filter(is_served).count()
}

/// How many packets have got as far as IPv4.
fn packets_in_the_stack() -> u64 {
    let counters = std::fs::read_to_string("/proc/net/snmp").unwrap();
    counters.lines().nth(1).unwrap().split(' ').nth(3).unwrap().parse().unwrap()
}
