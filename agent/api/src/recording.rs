//! A recording of the schedule. Its times are nanoseconds from its start.

use pathwarden_policies::{CgroupPath, Cpu, PathName, Tier};
use serde::{Deserialize, Serialize};
use std::time::Duration;

pub const LONGEST_RECORDING: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Thread {
    pub id: u32,
    pub name: String,
    /// Unknown if it came and went during the recording.
    pub cgroup: Option<CgroupPath>,
    pub path: Option<PathName>,
}

/// The state of the server that pays for a run, as that begins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Budget {
    pub left: u64,
    pub deadline: u64,
}

/// A wait, and the stretch on a CPU that ended it. A wait that outlasted the recording has an empty one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    /// An index into the threads.
    pub thread: usize,
    /// Whether the wait began with a wake-up.
    pub woke: bool,
    pub ready: u64,
    pub waited_on: Cpu,
    pub cpu: Cpu,
    pub start: u64,
    pub end: u64,
    /// Only for a reserved path.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tier: Option<Tier>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<Budget>,
}

impl Run {
    pub fn waited(&self) -> u64 {
        self.start - self.ready
    }

    pub fn length(&self) -> u64 {
        self.end - self.start
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Recording {
    pub span: u64,
    /// Whether the host was too busy for it to go on as long as was asked.
    pub is_cut_short: bool,
    pub threads: Vec<Thread>,
    /// By their start.
    pub runs: Vec<Run>,
}
