//! The sched_ext scheduler, and the agent's typed handle on it.
//!
//! Everything is pinned, so the scheduler outlives the agent. A fresh load and an adoption both
//! end with [`Scheduler::open`] on the pins.

mod commands;
mod events;
mod load;

pub use commands::{Counters, Installed, InstalledServer, Scheduler, ServerId, Throttling};
pub use events::{Event, Events};
pub use load::attach;

/// A cgroup's inode number, which is how BPF knows it.
pub type CgroupId = u64;

#[allow(warnings, clippy::undocumented_unsafe_blocks)]
mod generated {
    pub mod intf {
        include!(concat!(env!("OUT_DIR"), "/intf.rs"));
    }
    include!(concat!(env!("OUT_DIR"), "/scheduler_skel.rs"));
}

/// The text in a C array that may be cut short or not be UTF-8.
fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}
