//! Benchmarks, each beside its peers in one boot. They print figures and targets, and never fail
//! for being slow.

mod agent;
mod containment;
mod flood;
mod latency;
mod peers;
mod switching;
mod throughput;
mod verdict;

use pathwarden_tests::{now, shell, table};
use std::time::Duration;

const BENCHMARKS: [(&str, fn()); 13] = [
    ("mix", latency::tenant_mix),
    ("overrun", latency::overrun),
    ("wake-up", latency::wake_up),
    ("pipe", switching::pipe),
    ("paths", switching::many_paths),
    ("throughput", throughput::run),
    ("agent", agent::run),
    ("cost", agent::cost),
    ("runaway", containment::runaway),
    ("verdict", verdict::run),
    ("flood", flood::under_attack),
    ("quiet", flood::without_attack),
    ("template", containment::template),
];

fn main() {
    let wanted: Vec<String> = std::env::args().skip(1).collect();
    if let Some(unknown) = wanted.iter().find(|name| BENCHMARKS.iter().all(|known| known.0 != *name)) {
        panic!("no benchmark is called {unknown:?}; there are {:?}", BENCHMARKS.map(|known| known.0));
    }
    println!("## Linux {}", shell("uname -r").trim());
    let has_systemd = std::path::Path::new("/run/systemd/system").exists();
    for (name, run) in BENCHMARKS {
        // Only this one has a peer that needs systemd, which would disturb the rest.
        if (name == "template") == has_systemd
            && (wanted.is_empty() || wanted.iter().any(|wanted| wanted == name))
        {
            run();
        }
    }
}

fn micros(time: Duration) -> String {
    format!("{:.1} µs", time.as_secs_f64() * 1e6)
}

fn timed<T>(work: impl FnOnce() -> T) -> Duration {
    let started = now();
    work();
    now() - started
}

fn publish(title: &str, heading: &[&str], rows: Vec<Vec<String>>) {
    println!("\n### {title}\n\n{}\n", table(heading, rows));
}

fn at_most(what: &str, ratio: f64, target: f64) {
    println!(
        "- {what}: {ratio:.3} (target at most {target}: {})",
        if ratio <= target { "met" } else { "MISSED" }
    );
}

fn at_least(what: &str, ratio: f64, target: f64) {
    println!(
        "- {what}: {ratio:.3} (target at least {target}: {})",
        if ratio >= target { "met" } else { "MISSED" }
    );
}
