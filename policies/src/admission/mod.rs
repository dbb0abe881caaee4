//! Which reservations fit, on which CPUs, and from when.
//!
//! The [`Book`] decides where servers sit. The [`Deployment`] starts, moves and stops them in an
//! order and at times that never overbook a CPU, counting bandwidth that has only just been given up.

mod book;
mod deployment;
mod lingering;
mod placement;
mod refusal;
#[cfg(test)]
mod tests;

pub use book::{Book, Booking};
pub use deployment::{Deployment, Servers};
pub use refusal::Refusal;

use crate::{Bandwidth, CgroupPath, Cpu, CpuSet, PathName, Reservation};
use std::time::Duration;

/// One CPU's part of a reservation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Server {
    pub cpu: Cpu,
    pub budget: Duration,
    pub period: Duration,
}

impl Server {
    pub fn bandwidth(&self) -> Bandwidth {
        Bandwidth::of(self.budget, self.period)
    }
}

/// A `cpu.max` on a path's cgroup or above it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cap {
    pub cgroup: CgroupPath,
    pub bandwidth: Bandwidth,
}

/// What a path asks for, and what its cgroup allows.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Request {
    pub reservation: Reservation,
    pub cgroup: CgroupPath,
    pub cpus: CpuSet,
    pub caps: Vec<Cap>,
}

/// Another path's server that changes CPU to make room.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Move {
    pub path: PathName,
    pub from: Cpu,
    pub to: Cpu,
}
