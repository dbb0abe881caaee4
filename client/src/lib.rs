//! For programs that work for Pathwarden's paths. `include/pathwarden.h` has the same for C.
//!
//! ```no_run
//! # fn serve(connection: std::net::TcpStream) -> std::io::Result<()> {
//! pathwarden_client::enter(&connection)?;
//! // This work is charged to the connection's path, and runs on its reservation.
//! pathwarden_client::leave()
//! # }
//! ```

mod agent;
mod buffer;
mod c;
mod hooks;

pub use agent::{add_destructor, create, handoff};
pub use buffer::{Buffer, Draft};
pub use hooks::{enter, leave};
