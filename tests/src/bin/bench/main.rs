//! Benchmarks, each beside its peers in one boot. They print findings for `report`, and never fail
//! for being slow.

mod agent;
mod containment;
mod domains;
mod flood;
mod latency;
mod peers;
mod programs;
mod realtime;
mod switching;
mod throughput;
mod verdict;

use pathwarden_tests::findings::Finding;
use pathwarden_tests::{now, shell};
use std::process::ExitCode;
use std::time::Duration;

const BENCHMARKS: [(&str, fn()); 20] = [
    ("mix", latency::tenant_mix),
    ("rt-app", realtime::task_sets),
    ("overrun", latency::overrun),
    ("wake-up", latency::wake_up),
    ("cyclictest", realtime::cyclictest),
    ("pipe", switching::pipe),
    ("paths", switching::crowds),
    ("runaway", containment::runaway),
    ("verdict", verdict::run),
    ("syn", flood::cost_of_a_syn),
    ("flood", flood::under_attack),
    ("quiet", flood::without_attack),
    ("stack", domains::stack),
    ("enter", domains::enter),
    ("programs", programs::run),
    ("throughput", throughput::run),
    ("commands", agent::commands),
    ("scale", agent::scale),
    ("cost", agent::cost),
    ("template", containment::template),
];

fn main() -> ExitCode {
    let wanted: Vec<String> = std::env::args().skip(1).collect();
    if let Some(unknown) = wanted.iter().find(|name| BENCHMARKS.iter().all(|known| known.0 != *name)) {
        panic!("no benchmark is called {unknown:?}; there are {:?}", BENCHMARKS.map(|known| known.0));
    }
    Finding::Kernel(shell("uname -r | grep -oE '^[0-9]+[.][0-9]+'").trim().to_owned()).print();
    let has_systemd = std::path::Path::new("/run/systemd/system").exists();
    let mut status = ExitCode::SUCCESS;
    for (name, run) in BENCHMARKS {
        // Only this one has a peer that needs systemd, which would disturb the rest.
        if (name == "template") != has_systemd
            || !(wanted.is_empty() || wanted.iter().any(|wanted| wanted == name))
        {
            continue;
        }
        println!("Measuring {name}");
        if std::panic::catch_unwind(run).is_ok() {
            Finding::Done(name.into()).print();
        } else {
            Finding::Failed(name.into()).print();
            status = ExitCode::FAILURE;
        }
    }
    status
}

fn micros(time: Duration) -> String {
    format!("{:.1} µs", time.as_secs_f64() * 1e6)
}

fn millis(time: Duration) -> String {
    format!("{:.1} ms", time.as_secs_f64() * 1e3)
}

fn row(label: impl ToString, cells: impl IntoIterator<Item = String>) -> Vec<String> {
    std::iter::once(label.to_string()).chain(cells).collect()
}

fn timed<T>(work: impl FnOnce() -> T) -> Duration {
    let started = now();
    work();
    now() - started
}

/// `plotted` is the column to draw, if any.
fn publish(plotted: Option<usize>, heading: &[&str], rows: Vec<Vec<String>>) {
    Finding::Table { heading: heading.iter().map(|word| word.to_string()).collect(), rows, plotted }.print();
}

fn at_most(what: &str, measured: f64, bound: f64) {
    Finding::Target { what: what.into(), measured, bound, is_upper: true }.print();
}

fn at_least(what: &str, measured: f64, bound: f64) {
    Finding::Target { what: what.into(), measured, bound, is_upper: false }.print();
}
