use super::Server;
use crate::{Bandwidth, CgroupPath, Cpu, PathName};
use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Debug, Default)]
struct OnCpu {
    total: Bandwidth,
    by_end: BTreeMap<Duration, Bandwidth>,
}

/// Bandwidth that was given up, and is not free until its zero-lag time.
#[derive(Debug, Default)]
pub(super) struct Lingering {
    cpus: BTreeMap<Cpu, OnCpu>,
    /// When the last of what each gave up is free.
    paths: BTreeMap<PathName, Duration>,
    cgroups: BTreeMap<CgroupPath, Duration>,
    /// How many of those were left when they were last gone through.
    kept: usize,
}

impl Lingering {
    pub(super) fn add(&mut self, path: &PathName, cgroup: &CgroupPath, server: Server, until: Duration) {
        let cpu = self.cpus.entry(server.cpu).or_default();
        cpu.total += server.bandwidth();
        *cpu.by_end.entry(until).or_default() += server.bandwidth();
        for end in
            [self.paths.entry(path.clone()).or_default(), self.cgroups.entry(cgroup.clone()).or_default()]
        {
            *end = until.max(*end);
        }
    }

    /// When all that this name or this cgroup gave up is free.
    pub(super) fn paid_at(&self, path: &PathName, cgroup: &CgroupPath) -> Duration {
        self.paths.get(path).max(self.cgroups.get(cgroup)).copied().unwrap_or_default()
    }

    /// When no more than `most` lingers on `cpu`.
    pub(super) fn falls_to(&self, cpu: Cpu, most: Bandwidth) -> Duration {
        let Some(OnCpu { total, by_end }) = self.cpus.get(&cpu).filter(|cpu| cpu.total > most) else {
            return Duration::ZERO;
        };
        let mut left = *total;
        let enough = by_end.iter().find(|(_, freed)| {
            left -= **freed;
            left <= most
        });
        enough.map_or(Duration::ZERO, |(until, _)| *until)
    }

    pub(super) fn next_end(&self) -> Option<Duration> {
        self.cpus.values().filter_map(|cpu| cpu.by_end.keys().next()).min().copied()
    }

    pub(super) fn forget(&mut self, now: Duration) {
        for OnCpu { total, by_end } in self.cpus.values_mut() {
            *total -= by_end.extract_if(..=now, |_, _| true).map(|(_, freed)| freed).sum();
        }
        // A time that is past does no harm, so names are gone through only once they have doubled.
        if self.paths.len() + self.cgroups.len() > 2 * self.kept {
            self.paths.retain(|_, until| *until > now);
            self.cgroups.retain(|_, until| *until > now);
            self.kept = self.paths.len() + self.cgroups.len();
        }
    }
}
