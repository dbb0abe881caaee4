//! Other sched_ext schedulers, and the Debian packages that `guest/run-benchmarks` has unpacked.

use pathwarden_tests::{Process, ms, scheduler, wait_until};
use rustix::process::Signal;
use serde_json::json;
use std::process::{Command, Stdio};

/// The folder of a package, in which `run FILE` runs its FILE.
pub fn package(name: &str) -> String {
    format!("{}/program-{name}", std::env::var("CACHE").unwrap())
}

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

    /// Of the `urgent` cgroups, the first preempts all else, and the others own the CPU.
    pub fn layered(urgent: &[&str]) -> Self {
        let layer = |name: &str, cgroups: &[&str], kind| {
            let matches = cgroups.iter().map(|name| json!([{ "CgroupPrefix": format!("{name}/") }]));
            json!({ "name": name, "matches": Vec::from_iter(matches), "kind": kind })
        };
        let rest = json!({ "name": "rest", "matches": [[]], "kind": { "Open": { "slice_us": 500 } } });
        let preempting = json!({ "Open": { "preempt": true, "preempt_first": true } });
        let owning =
            json!({ "Grouped": { "slice_us": 200, "util_range": [0.5, 0.6], "cpus_range": [1, 1] } });
        let layers = match urgent.split_at_checked(1) {
            Some((first, others)) => {
                json!([layer("first", first, preempting), layer("others", others, owning), rest])
            }
            None => json!([rest]),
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
