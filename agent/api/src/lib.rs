//! The varlink protocol that the agent and its clients share.

mod client;
mod domains;
mod events;
mod protocol;
mod recording;
mod usage;
mod views;

pub use client::{Client, ClientError};
pub use domains::*;
pub use events::*;
pub use protocol::{Call, Edit, End, Failure, INTERFACE, Job, MAX_REQUEST_BYTES, Reply};
pub use recording::*;
pub use usage::*;
pub use views::*;
