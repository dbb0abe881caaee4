//! One look at a path's cgroup. This touches none of the agent's state, so any thread may take it.

use crate::cgroups::{self, figures};
use crate::ledger::{Figures, add};
use crate::now;
use pathwarden_api::Measure::{self, *};
use pathwarden_bpf::plumbing::nanoseconds;
use pathwarden_bpf::{Account, Accounts, CgroupId, Counters};
use pathwarden_policies::CgroupPath;
use pathwarden_policies::limits::{Limits, Resource};
use std::time::Duration;

/// What to read besides the totals.
#[derive(Debug, Clone, Copy, Default)]
pub struct Depth {
    pub memory: bool,
    pub census: bool,
}

impl Depth {
    pub const FULL: Self = Self { memory: true, census: true };

    pub fn needed_by(limits: &Limits) -> Self {
        use Resource as R;
        let any = |resources: &[R]| resources.iter().any(|resource| limits.contains_key(resource));
        Self {
            memory: any(&[R::Memory, R::KernelMemory, R::SocketBuffers]),
            census: any(&[R::Threads, R::Descriptors, R::Sockets, R::Timers]),
        }
    }
}

#[derive(Debug, Clone)]
pub struct Subject {
    pub cgroup: CgroupPath,
    pub id: CgroupId,
    pub depth: Depth,
    /// The resources on which the kernel keeps a ceiling for us.
    pub ceilings: Vec<Resource>,
}

pub struct Reading {
    pub id: CgroupId,
    pub began: Duration,
    pub depth: Depth,
    /// Of the whole subtree. Empty if the cgroup has gone.
    pub totals: Figures,
    pub levels: Figures,
}

/// Where the kernel tells of a ceiling: the measure, the file and label of its count, and the file of its peak.
pub fn denials_of(resource: Resource) -> Option<(Measure, &'static str, &'static str, &'static str)> {
    match resource {
        Resource::Memory => Some((MemoryDenials, "memory.events.local", "oom", "memory.peak")),
        Resource::Threads => Some((ThreadDenials, "pids.events.local", "max", "pids.peak")),
        _ => None,
    }
}

fn known<const N: usize>(figures: [(Measure, Option<u64>); N]) -> Figures {
    figures.into_iter().filter_map(|(measure, figure)| Some((measure, figure?))).collect()
}

fn totals(Subject { cgroup, ceilings, .. }: &Subject) -> Figures {
    let [cpu, pressure, io] = ["cpu.stat", "cpu.pressure", "io.stat"].map(|file| cgroups::read(cgroup, file));
    let time = |text: &Option<String>, label| Some(figures(text.as_ref()?, label).next()? * 1000);
    let of_all_devices = |label| Some(figures(io.as_ref()?, label).sum());
    let mut totals = known([
        (CpuUsageSeconds, time(&cpu, "usage_usec")),
        (CpuThrottledSeconds, time(&cpu, "throttled_usec")),
        (CpuWaitingSeconds, time(&pressure, "total")),
        (IoReadBytes, of_all_devices("rbytes")),
        (IoWrittenBytes, of_all_devices("wbytes")),
    ]);
    let denials = ceilings.iter().filter_map(|&resource| denials_of(resource));
    totals.extend(
        denials
            .filter_map(|(measure, file, label, _)| Some((measure, cgroups::figure(cgroup, file, label)?))),
    );
    totals
}

fn memory(cgroup: &CgroupPath) -> Figures {
    let text = cgroups::read(cgroup, "memory.stat").unwrap_or_default();
    let sum = |labels: &[&str]| labels.iter().map(|label| figures(&text, label).next()).sum::<Option<u64>>();
    let pinned = sum(&["anon", "shmem", "kernel", "sock"]).zip(sum(&["slab_reclaimable"]));
    known([
        (MemoryUserBytes, sum(&["anon", "file"])),
        (MemoryKernelBytes, sum(&["kernel"])),
        (SocketBufferBytes, sum(&["sock"])),
        (MemoryUnreclaimableBytes, pinned.map(|(all, caches)| all.saturating_sub(caches))),
    ])
}

impl Subject {
    pub fn read(&self, accounts: Option<&Accounts>) -> Reading {
        let mut reading = Reading {
            id: self.id,
            began: now(),
            depth: self.depth,
            totals: totals(self),
            levels: Figures::new(),
        };
        if self.depth.memory {
            reading.levels = memory(&self.cgroup);
        }
        if let Some(accounts) = accounts.filter(|_| self.depth.census) {
            for census in cgroups::subtree(&self.cgroup)
                .into_iter()
                .filter_map(|(_, member)| accounts.census(self.id, member))
            {
                let counts = [
                    (Threads, census.threads),
                    (Descriptors, census.descriptors),
                    (Sockets, census.sockets),
                    (Timers, census.timers),
                ];
                add(&mut reading.levels, &counts.into());
            }
        }
        // The id is read last: if it is still the same, the figures were this cgroup's.
        if cgroups::id(&self.cgroup) != Some(self.id) {
            (reading.totals, reading.levels) = Default::default();
        }
        reading
    }
}

/// The totals and the levels that the hooks have counted.
pub fn of_hooks(account: &Account) -> (Figures, Figures) {
    let totals = [
        (CpuInterruptedSeconds, nanoseconds(account.interrupted)),
        (CpuReceivingSeconds, nanoseconds(account.receiving)),
        (NetReceivedBytes, account.received.bytes),
        (NetSentBytes, account.sent.bytes),
        (NetReceivedPackets, account.received.packets),
        (NetSentPackets, account.sent.packets),
    ];
    (totals.into(), [(Semaphores, account.semaphores), (SharedMemoryBytes, account.shared_memory)].into())
}

pub fn of_scheduler(counters: &Counters) -> Figures {
    let times = [
        (CpuGuaranteedSeconds, counters.guaranteed),
        (CpuReclaimedSeconds, counters.reclaimed),
        (CpuOverrunSeconds, counters.overrun),
        (CpuThrottledSeconds, counters.throttled),
    ];
    times.map(|(measure, time)| (measure, nanoseconds(time))).into()
}
