//! The network gate, and the agent's typed handle on it.
//!
//! Everything is pinned, so it outlives the agent. Tables and programs are in a folder named after
//! the build. Links and penalties are beside that folder, and pass from one build to the next.

mod domains;
mod hooks;
mod lanes;
mod load;
mod paths;
mod penalties;
mod sources;
mod table;

pub use domains::{Crossing, DomainHooks, Evicted, Member, Traffic};
pub use hooks::{Driver, Wants};
pub use intf::gate_plea as Plea;
pub use load::{Gate, Pleas};
pub use paths::{Observed, Posting};

#[allow(warnings, clippy::undocumented_unsafe_blocks)]
mod intf {
    include!(concat!(env!("OUT_DIR"), "/intf.rs"));
}

#[allow(warnings, clippy::undocumented_unsafe_blocks)]
mod skeleton {
    pub mod gate {
        include!(concat!(env!("OUT_DIR"), "/gate_skel.rs"));
    }
    pub mod domains {
        include!(concat!(env!("OUT_DIR"), "/domains_skel.rs"));
    }
}
