//! What the agent and its clients share: the varlink protocol, and where things are on a host.

mod client;
pub mod files;
pub mod host;
mod protocol;
mod views;

pub use client::{Client, ClientError};
pub use protocol::{Call, Edit, Failure, INTERFACE, MAX_REQUEST_BYTES, Reply};
pub use views::*;
