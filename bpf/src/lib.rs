//! The sched_ext scheduler and the accounting hooks, and the agent's typed handles on them.
//!
//! Everything is pinned, so both outlive the agent. A fresh load and an adoption both end with
//! [`Scheduler::open`] or [`Accounts::open`] on the pins.

mod accounts;
mod commands;
mod events;
mod load;
pub mod plumbing;
mod recorder;

pub use accounts::{
    Account, Accounts, Bell, Census, CpuLimit, HostTime, IpcKind, IpcObject, Swept, Traffic, Wakes,
    address_of,
};
pub use commands::{Counters, Installed, InstalledServer, Scheduler, ServerId, Throttling};
pub use events::{Event, Events};
pub use load::{attach, attach_accounts};
pub use recorder::{Happening, Moment, Recorder, Task};

/// A cgroup's inode number, which is how BPF knows it.
pub type CgroupId = u64;

#[allow(warnings, clippy::undocumented_unsafe_blocks)]
mod generated {
    pub mod intf {
        include!(concat!(env!("OUT_DIR"), "/intf.rs"));
    }
    pub mod scheduler {
        include!(concat!(env!("OUT_DIR"), "/scheduler_skel.rs"));
    }
    pub mod accounts {
        include!(concat!(env!("OUT_DIR"), "/accounts_skel.rs"));
    }
}
