//! What the ledger counts.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use strum::{Display, EnumIter, EnumMessage, IntoStaticStr};

/// One figure of a path or an owner. Its metric has the same name, and this text for its help.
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
    EnumMessage,
    IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Measure {
    /// CPU time used, less that of paths nested inside or served.
    CpuUsageSeconds,
    /// CPU time used within the budget.
    CpuGuaranteedSeconds,
    /// CPU time used outside any guarantee.
    CpuSpareSeconds,
    /// Idle time that an iris or cbs path took.
    CpuReclaimedSeconds,
    /// CPU time past the budget that no tier granted.
    CpuOverrunSeconds,
    /// The part of the CPU time used that went on interrupts.
    CpuInterruptedSeconds,
    /// Softirq time that its incoming packets took, whichever task that interrupted.
    CpuReceivingSeconds,
    /// Time in which some thread waited for a CPU.
    CpuWaitingSeconds,
    /// Time held back by a hard budget or by the cgroup's own cpu.max.
    CpuThrottledSeconds,
    /// CPU time that the agent and destructors spent on ending it.
    CpuCleanupSeconds,
    /// Bytes read from block devices.
    IoReadBytes,
    /// Bytes written to block devices.
    IoWrittenBytes,
    /// IP bytes received.
    NetReceivedBytes,
    /// IP bytes sent.
    NetSentBytes,
    /// IP packets received.
    NetReceivedPackets,
    /// IP packets sent.
    NetSentPackets,
    /// Times that reclaim failed at the limit on memory.
    MemoryDenials,
    /// Forks refused at the limit on threads.
    ThreadDenials,

    /// Anonymous memory and page cache.
    MemoryUserBytes,
    /// Kernel memory.
    MemoryKernelBytes,
    /// Memory of any kind that cannot be dropped.
    MemoryUnreclaimableBytes,
    /// Memory in socket buffers.
    SocketBufferBytes,
    /// System V shared memory that it made, and IOBuffers that are associated with it.
    SharedMemoryBytes,
    /// System V semaphores that it made.
    Semaphores,
    /// Threads.
    Threads,
    /// Open descriptors.
    Descriptors,
    /// Descriptors that are sockets.
    Sockets,
    /// POSIX timers and timerfds.
    Timers,
}

impl Measure {
    /// Whether it only grows. The rest are levels.
    pub fn is_total(self) -> bool {
        self <= Self::ThreadDenials
    }

    pub fn is_time(self) -> bool {
        self <= Self::CpuCleanupSeconds
    }
}

/// In seconds, bytes and ones. A figure that is unknown is absent.
pub type Usage = BTreeMap<Measure, f64>;

/// Where the host's CPU time went. These add up to the whole.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum HostUse {
    Paths,
    Idle,
    Interrupts,
    Steal,
    Unclaimed,
}
