//! What the agent and its clients share: the varlink protocol, and where things are on a host.

pub mod cgroups;
mod client;
pub mod cookies;
mod events;
pub mod files;
pub mod host;
pub mod knobs;
mod protocol;
pub mod qdisc;
mod recording;
pub mod systemd;
mod usage;
mod views;

pub use client::{Client, ClientError};
pub use events::*;
pub use protocol::{Call, Edit, End, Failure, INTERFACE, Job, MAX_REQUEST_BYTES, Reply};
pub use recording::*;
pub use usage::*;
pub use views::*;
