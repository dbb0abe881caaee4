//! Other sched_ext schedulers.

use pathwarden_tests::{Process, ms, scheduler, wait_until};
use rustix::process::Signal;
use serde_json::json;
use std::process::{Command, Stdio};

/// Attached until this is dropped.
pub struct Peer(Process);

impl Peer {
    fn attach(program: &str, arguments: &[&str]) -> Self {
        let log = std::fs::File::create("/run/peer.log").unwrap();
        let mut process =
            Process::spawn(Command::new(program).args(arguments).stdout(Stdio::null()).stderr(log));
        wait_until("the peer is attached", ms(600_000), || {
            assert!(process.is_running(), "{}", std::fs::read_to_string("/run/peer.log").unwrap());
            scheduler().is_some()
        });
        std::thread::sleep(ms(1000));
        Self(process)
    }

    pub fn bpfland(arguments: &[&str]) -> Self {
        Self::attach("scx_bpfland", arguments)
    }

    /// The cgroups that are `urgent` get a layer that owns the CPU, preempts, and has short slices.
    /// On one CPU, a layer that does not own it is starved however it is weighted.
    pub fn layered(urgent: &[&str]) -> Self {
        let matches: Vec<_> =
            urgent.iter().map(|name| json!([{ "CgroupPrefix": format!("{name}/") }])).collect();
        let terms = json!({ "preempt": true, "preempt_first": true, "weight": 10_000, "slice_us": 200,
            "util_range": [0.5, 0.6], "cpus_range": [1, 1] });
        let first = json!({ "name": "urgent", "matches": matches, "kind": { "Grouped": terms } });
        let rest = |terms| json!({ "name": "rest", "matches": [[]], "kind": { "Open": terms } });
        let layers = match urgent {
            [] => json!([rest(json!({ "slice_us": 500 }))]),
            _ => json!([first, rest(json!({ "weight": 1, "slice_us": 200 }))]),
        };
        Self::attach("scx_layered", &[&layers.to_string()])
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        assert!(
            scheduler().is_some() || std::thread::panicking(),
            "the peer was unloaded while it was measured"
        );
        self.0.signal(Signal::INT);
        self.0.wait();
        wait_until("the peer has gone", ms(60_000), || scheduler().is_none());
    }
}
