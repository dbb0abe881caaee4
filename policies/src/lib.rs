//! What an operator can say, and what follows from it. Nothing here does I/O.

pub mod admission;
mod cgroup_path;
pub mod config;
mod cpu_set;
pub mod domains;
mod ending;
mod keys;
pub mod limits;
mod name;
pub mod network;
pub mod owners;
mod reservation;
mod settings;
pub mod units;
pub mod workloads;

pub use cgroup_path::CgroupPath;
pub use cpu_set::{Cpu, CpuSet};
pub use ending::{Ending, StopSignal};
pub use keys::{Assignment, KeyError, Keys};
pub use name::{OwnerName, PathName};
pub use reservation::{Algorithm, Reservation, Tier};
pub use settings::{HostSettings, PathSettings, Settings, TemplateSettings};
pub use units::Bandwidth;

pub const MAX_RESERVED_PATHS: usize = 4096;
pub const MAX_PATHS: usize = 16384;
pub const MAX_CPUS: usize = 1024;

/// Where each bucket of the wake-up histogram ends. One more has the rest.
pub const WAKE_BOUNDS_MICROS: [u64; 10] = [10, 30, 100, 300, 1_000, 3_000, 10_000, 30_000, 100_000, 300_000];

/// Why a piece of text is not the value it should be.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

/// Returns early with an [`Invalid`].
macro_rules! invalid {
    ($($message:tt)*) => { return Err($crate::Invalid(format!($($message)*))) };
}
use invalid;

/// Gives a type that wraps validated text its conversions, with `FromStr` as the only way in.
macro_rules! text_type {
    ($type:ty) => {
        impl $type {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $type {
            type Error = $crate::Invalid;

            fn try_from(text: String) -> Result<Self, Self::Error> {
                text.parse()
            }
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                out.pad(&self.0)
            }
        }
    };
}
use text_type;
