//! What it costs to carry paths through domains.

use crate::{at_least, at_most, publish, row, timed};
use pathwarden_tests::stack::{ALICE, BOB, Stack};
use pathwarden_tests::*;
use rustix::process::Signal;
use std::net::{TcpListener, TcpStream};

const TARGETS: [&str; 2] = ["/fresh?loops=0&rows=1", "/fresh?loops=20000&rows=1000"];

/// Two tenants ask at once, so that every domain keeps changing path.
fn rates() -> [f64; 2] {
    TARGETS.map(|target| {
        let reports = shell(&format!(
            "for port in {ALICE} {BOB}; do wrk -t1 -c2 -d1 \"http://127.0.0.1:$port{target}\" >/run/$port & done
            wait; cat /run/{ALICE} /run/{BOB}"
        ));
        reports.split("Running").skip(1).map(nginx::request_rate).sum()
    })
}

pub fn stack() {
    let (_lab, stack) = (Lab::start(), Stack::start());
    Stack::warm();
    let (stock, agent) = (rates(), Agent::start());
    stack.declare(&agent);
    let charged = rates();
    agent.attach();
    let attached = rates();
    shell("pathctl set alice cpu.reserve=0.3; pathctl set bob cpu.reserve=0.3");
    let reserved = rates();
    agent.end(Signal::TERM);

    let all = [
        ("stock", stock),
        ("three domains", charged),
        ("and the scheduler", attached),
        ("and a reservation for each tenant", reserved),
    ];
    let rows = all.map(|(name, rates)| row(name, rates.map(|rate| format!("{rate:.0}"))));
    publish(Some(1), &["requests a second", "the least script", "a longer one"], rows.into());
    for (name, rates) in [("three domains", charged), ("with reservations", reserved)] {
        at_least(&format!("{name}, the least script, against stock"), rates[0] / stock[0], 0.95);
        at_least(&format!("{name}, the longer one, against stock"), rates[1] / stock[1], 0.95);
    }
}

fn nanoseconds_each(mut call: impl FnMut(usize)) -> f64 {
    const CALLS: usize = 10_000;
    timed(|| (0..CALLS).for_each(&mut call)).as_nanos() as f64 / CALLS as f64
}

pub fn enter() {
    let (_lab, agent, any) = (Lab::start(), Agent::start(), TcpListener::bind("127.0.0.1:0").unwrap());
    let bare = nanoseconds_each(|_| _ = rustix::net::sockopt::socket_type(&any).unwrap());
    shell(&format!(
        "pathctl create alice client.listen=tcp/{ALICE}; pathctl create bob client.listen=tcp/{BOB}"
    ));
    let home = Cgroup::at(shell("cut -d: -f3 /proc/self/cgroup").trim());
    agent.path("front", "domain.kind=multiplexed").write("cgroup.procs", "0");
    let ends = [ALICE, BOB].map(|port| {
        let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
        (TcpStream::connect(("127.0.0.1", port)).unwrap(), listener.accept().unwrap().0)
    });
    let among =
        |paths: usize| nanoseconds_each(|call| pathwarden_client::enter(&ends[call % paths].1).unwrap());
    let (same, other) = (among(1), among(2));
    shell("pathctl set alice cpu.reserve=0.4; pathctl set bob cpu.reserve=0.4");
    let reserved = among(2);
    home.write("cgroup.procs", "0");

    let all = [
        ("a bare `getsockopt`", bare),
        ("`path_enter`, to the path that it has", same),
        ("to another path", other),
        ("to another reserved path, which reschedules", reserved),
    ];
    publish(None, &["call", "time"], all.map(|(name, time)| row(name, [format!("{time:.0} ns")])).into());
    at_most("to the same path, against `getsockopt`", same / bare, 2.0);
    at_most("to another, against `getsockopt`", other / bare, 2.0);
}
