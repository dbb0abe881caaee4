use super::Action;
use crate::units::{parse_bytes, parse_count, parse_duration};
use crate::{Invalid, invalid};
use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, VariantNames};

/// The most that pids.max takes.
const MAX_THREADS: u64 = 1 << 22;

#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Display,
    EnumIter,
    VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Resource {
    CpuTime,
    /// CPU time that one thread uses without blocking.
    RunTime,
    WallTime,
    Memory,
    KernelMemory,
    SocketBuffers,
    Threads,
    Descriptors,
    Sockets,
    Timers,
    Semaphores,
    SharedMemory,
    BlockIo,
    NetBytes,
    NetPackets,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Time,
    Bytes,
    Count,
}

impl Unit {
    /// An amount in seconds, bytes or ones.
    pub fn in_base(self, amount: u64) -> f64 {
        if self == Self::Time { amount as f64 / 1e9 } else { amount as f64 }
    }
}

impl Resource {
    /// The keys of a limit on this are in this table.
    pub fn table(self) -> String {
        format!("limit.{self}")
    }

    pub fn unit(self) -> Unit {
        use Resource::*;
        match self {
            CpuTime | RunTime | WallTime => Unit::Time,
            Memory | KernelMemory | SocketBuffers | SharedMemory | BlockIo | NetBytes => Unit::Bytes,
            Threads | Descriptors | Sockets | Timers | Semaphores | NetPackets => Unit::Count,
        }
    }

    /// Whether it adds up from when the path was last populated.
    pub fn is_total(self) -> bool {
        matches!(self, Self::CpuTime | Self::WallTime | Self::BlockIo | Self::NetBytes | Self::NetPackets)
    }

    /// Whether the scheduler measures it.
    pub fn is_metered(self) -> bool {
        matches!(self, Self::CpuTime | Self::RunTime)
    }

    pub(super) fn obstacle_to(self, action: Action) -> Option<&'static str> {
        match action {
            Action::Deny if !matches!(self, Self::Memory | Self::Threads) => {
                Some("the kernel can refuse a cgroup only memory and threads")
            }
            Action::Throttle if self != Self::Memory && self.unit() != Unit::Time => {
                Some("only CPU and the growth of memory can be slowed")
            }
            _ => None,
        }
    }

    pub(crate) fn parse_max(self, text: &str) -> Result<u64, Invalid> {
        let max = match self.unit() {
            Unit::Time => parse_duration(text)?.as_nanos() as u64,
            Unit::Bytes => parse_bytes(text)?,
            Unit::Count => parse_count(text)?,
        };
        let (least, spelled) = match self {
            _ if self.unit() == Unit::Time => (50_000, "50us"),
            Self::Memory => (1 << 20, "1M; a number alone is bytes"),
            Self::Threads => (1, "1"),
            _ => (0, "0"),
        };
        if max < least {
            invalid!("{:?} is below the least, {spelled}", text.trim());
        }
        if self == Self::Threads && max > MAX_THREADS {
            invalid!("{:?} is more than the kernel can have, {MAX_THREADS}", text.trim());
        }
        // The scheduler's arithmetic is signed.
        if max > i64::MAX as u64 / 2 {
            invalid!("{:?} is too large", text.trim());
        }
        Ok(max)
    }
}
