//! One path's figures. The kernel's start again with every new cgroup, reservation or scheduler;
//! these go on from where they were.

use super::feed::{Feed, add};
use super::{Figures, Sums};
use crate::conduct::Conduct;
use crate::now;
use crate::reading::{self, Reading};
use pathwarden_api::Measure::{self, *};
use pathwarden_api::{Cause, VerdictCount};
use pathwarden_bpf::plumbing::nanoseconds;
use pathwarden_bpf::{CgroupId, Counters};
use pathwarden_policies::network::{ClassName, NetSettings, Verdict};
use pathwarden_policies::{Bandwidth, PathName};
use pathwarden_xdp::{Crossing, Observed};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;

/// The kernel counts these for a whole subtree, so a path cedes those of the paths inside it.
const NESTING_TOTALS: [Measure; 3] = [CpuUsageSeconds, IoReadBytes, IoWrittenBytes];
pub const NESTING_LEVELS: [Measure; 4] =
    [MemoryUserBytes, MemoryKernelBytes, MemoryUnreclaimableBytes, SocketBufferBytes];

/// A time in which a path has less than it reserved, for a cause that the scheduler cannot see.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct Deprivation {
    cause: Cause,
    cpus: f64,
    at: Duration,
    usage: Duration,
    waiting: Option<Duration>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Account {
    pub sums: Sums,
    #[serde(skip)]
    pub levels: Figures,
    pub intruder: Option<String>,
    pub conduct: Conduct,
    pub verdicts: Vec<VerdictCount>,
    /// What has been added to the sums here, and not yet to the owner's.
    #[serde(skip)]
    pub(super) unposted: Sums,

    cgroup: Feed<Measure>,
    hooks: Feed<Measure>,
    cap: Feed<Measure>,
    reservation: Feed<Measure>,
    fair: Feed<Measure>,
    losses: Feed<Cause>,
    wakes: Feed<usize>,
    gate: BTreeMap<ClassName, Feed<Verdict>>,
    /// Its CPU time in each domain.
    domains: BTreeMap<PathName, (u64, Feed<Measure>)>,
    /// Counted by paths inside this one or served by it, and still to be taken off its own growth.
    ceded: Figures,
    /// The CPU time that the scheduler has counted since the cgroup was last read.
    unread: u64,
    deprivation: Option<Deprivation>,
}

impl Account {
    /// What the next agent could not learn from the kernel: where each count is from, and how the path stands.
    pub(super) fn landmarks(&self) -> impl PartialEq + use<> {
        let sources = [&self.cgroup, &self.hooks, &self.cap, &self.reservation].map(|feed| feed.source);
        let gate = self.gate.values().map(|feed| feed.source).max();
        let domains = self.domains.values().map(|(_, feed)| feed.source).max();
        (
            sources,
            gate,
            domains,
            self.deprivation.map(|deprivation| deprivation.cause),
            self.conduct.landmarks(),
        )
    }

    pub fn post(&mut self, growth: &Figures) {
        add(&mut self.sums.totals, growth);
        add(&mut self.unposted.totals, growth);
    }

    fn post_shortfall(&mut self, lost: &BTreeMap<Cause, u64>) {
        add(&mut self.sums.shortfall, lost);
        add(&mut self.unposted.shortfall, lost);
    }

    fn total(&self, measure: Measure) -> Option<u64> {
        self.sums.totals.get(&measure).copied()
    }

    /// What the cgroup used before it was this path's is not charged.
    pub fn adopt(&mut self, reading: Reading) {
        self.cgroup.observe((reading.id, 0), reading.totals);
    }

    /// Returns what the path around this one must cede.
    pub fn observe_cgroup(&mut self, reading: &Reading) -> Figures {
        let unread = std::mem::take(&mut self.unread);
        let mut growth = match reading.totals.is_empty() {
            // It has gone and taken its figures along, so the scheduler's stands in for the last of them.
            true => [(CpuUsageSeconds, unread)].into(),
            false => self.cgroup.observe((reading.id, 0), reading.totals.clone()),
        };
        let nested = growth.iter().filter(|(measure, _)| NESTING_TOTALS.contains(measure));
        let nested = nested.map(|(&measure, &amount)| (measure, amount)).collect();
        for (measure, ceded) in &mut self.ceded {
            let Some(amount) = growth.get_mut(measure) else { continue };
            (*amount, *ceded) = (amount.saturating_sub(*ceded), ceded.saturating_sub(*amount));
        }
        self.post(&growth);
        let [usage, guaranteed, spare] = [CpuUsageSeconds, CpuGuaranteedSeconds, CpuSpareSeconds]
            .map(|measure| self.total(measure).unwrap_or(0));
        self.post(&[(CpuSpareSeconds, usage.saturating_sub(guaranteed + spare))].into());

        let was_sought = |measure: &Measure| match measure {
            Threads | Descriptors | Sockets | Timers => reading.depth.census,
            _ => reading.depth.memory && NESTING_LEVELS.contains(measure),
        };
        self.levels.retain(|measure, _| !was_sought(measure));
        self.levels.extend(&reading.levels);
        nested
    }

    /// Returns what the domain must cede.
    pub fn observe_crossing(&mut self, domain: &PathName, crossing: &Crossing) -> Figures {
        let (total, feed) = self.domains.entry(domain.clone()).or_default();
        let growth =
            feed.observe((crossing.serial, 0), [(CpuUsageSeconds, nanoseconds(crossing.used))].into());
        *total += growth[&CpuUsageSeconds];
        // The scheduler has counted the same time.
        self.unread = 0;
        self.post(&growth);
        growth
    }

    pub fn time_by_domain(&self) -> impl Iterator<Item = (&PathName, u64)> {
        self.domains.iter().map(|(domain, (total, _))| (domain, *total))
    }

    pub fn cede(&mut self, growth: &Figures) {
        add(&mut self.ceded, growth);
    }

    /// Returns the levels among its figures.
    pub fn observe_hooks(&mut self, account: &pathwarden_bpf::Account) -> Figures {
        let (totals, levels) = reading::of_hooks(account);
        let growth = self.hooks.observe((account.serial, 0), totals);
        self.post(&growth);
        if account.wakes.total_ns > 0 {
            let readings = account.wakes.counts.into_iter().chain([account.wakes.total_ns]).enumerate();
            let growth = self.wakes.observe((account.serial, 0), readings.collect());
            add(&mut self.sums.wakes, &growth);
            add(&mut self.unposted.wakes, &growth);
        }
        self.levels.extend(&levels);
        levels
    }

    /// `net` has been in force since the last call.
    pub fn observe_gate(&mut self, Observed { serial, packets }: Observed, net: &NetSettings) {
        for (class, counted) in packets {
            let growth = self.gate.entry(class.clone()).or_default().observe((serial, 0), counted);
            let lane = net.lanes.get(&class).cloned().unwrap_or_default();
            // One that a rule can give is shown from zero, so that its first rise can be seen.
            for (verdict, packets) in
                growth.into_iter().filter(|&(verdict, grown)| grown > 0 || lane.can_give(verdict))
            {
                let key = (&class, verdict, lane.drops(verdict));
                match self.verdicts.binary_search_by(|old| (&old.class, old.verdict, old.dropped).cmp(&key)) {
                    Ok(at) => self.verdicts[at].packets += packets,
                    Err(at) => self
                        .verdicts
                        .insert(at, VerdictCount { class: class.clone(), verdict, dropped: key.2, packets }),
                }
            }
        }
    }

    pub fn observe_cap(&mut self, source: (u64, CgroupId), throttled: Duration) {
        let growth = self.cap.observe(source, [(CpuThrottledSeconds, nanoseconds(throttled))].into());
        self.post(&growth);
    }

    pub fn observe_scheduler(&mut self, counters: Counters) {
        let source = (counters.serial, 0);
        let growth = self.reservation.observe(source, reading::of_scheduler(&counters));
        self.post(&growth);
        let fair = self.fair.observe(source, [(CpuUsageSeconds, nanoseconds(counters.fair))].into());
        self.unread += fair[&CpuUsageSeconds] + growth.values().sum::<u64>() - growth[&CpuThrottledSeconds];

        let losses = [
            (Cause::Realtime, counters.lost_to_realtime),
            (Cause::Interrupts, counters.lost_to_interrupts),
            (Cause::Affinity, counters.lost_to_affinity),
        ];
        let lost = self.losses.observe(source, losses.map(|(cause, lost)| (cause, nanoseconds(lost))).into());
        self.post_shortfall(&lost);
        self.intruder = counters.intruder.or(self.intruder.take());
    }

    /// Books what the path was owed since the last call: its bandwidth less what it had, as far as
    /// it was waiting for a CPU. From now on it is deprived as `next` says.
    pub fn observe_deprivation(&mut self, next: Option<(Cause, Bandwidth)>) {
        let [usage, waiting] =
            [CpuUsageSeconds, CpuWaitingSeconds].map(|measure| self.total(measure).map(Duration::from_nanos));
        let (at, usage) = (now(), usage.unwrap_or_default());
        if let Some(last) = self.deprivation {
            let (span, had) = (at.saturating_sub(last.at), usage.saturating_sub(last.usage));
            let waited = match waiting.zip(last.waiting) {
                Some((waiting, before)) => waiting.saturating_sub(before),
                // Without pressure figures, a path that ran at all is taken to have been busy.
                None => span * u32::from(!had.is_zero()),
            };
            let owed = span.mul_f64(last.cpus).saturating_sub(had).min(waited.mul_f64(last.cpus.max(1.0)));
            self.post_shortfall(&[(last.cause, nanoseconds(owed))].into());
        }
        self.deprivation =
            next.map(|(cause, bandwidth)| Deprivation { cause, cpus: bandwidth.cpus(), at, usage, waiting });
    }
}
