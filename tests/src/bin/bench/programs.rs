//! How near each BPF program is to the verifier's limit.

use crate::{at_most, publish, row};
use libbpf_rs::query::ProgInfoIter;
use pathwarden_tests::*;

const LIMIT: f64 = 1e6;

pub fn run() {
    let _lab = Lab::start();
    let newest = ProgInfoIter::default().map(|program| program.id).max().unwrap_or(0);
    Agent::start().path("all", "cpu.reserve=0.1 net.syn.untrusted.half_open=1 domain.kind=dedicated");
    let ours = ProgInfoIter::default().filter(|program| program.id > newest);
    let mut counts: Vec<_> =
        ours.map(|program| (program.name.to_string_lossy().into_owned(), program.verified_insns)).collect();
    counts.sort_by(|a, b| a.0.cmp(&b.0));
    let rows = counts.iter().map(|(name, count)| row(format!("`{name}`"), [count.to_string()]));
    publish(None, &["program", "instructions verified"], rows.collect());
    let most = counts.iter().map(|(_, count)| *count).max().unwrap();
    at_most("the most, against the limit of a million", f64::from(most) / LIMIT, 0.25);
}
