//! Where all of the host's CPU time went.

use super::Figures;
use super::feed::{Feed, add};
use crate::now;
use crate::reading::nanoseconds;
use pathwarden_api::{HostUse, Measure};
use procfs::CurrentSI;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct HostTime {
    rows: BTreeMap<HostUse, u64>,
    /// Of all paths there have been.
    claimed: Figures,
    kernel: Feed<HostUse>,
    hooks: Feed<HostUse>,
    whole: u64,
    /// When the CPUs were last counted, and how many there were.
    counted: Option<(Duration, u32)>,
}

impl HostTime {
    pub(super) fn claim(&mut self, growth: &Figures) {
        add(&mut self.claimed, growth);
    }

    /// `interrupts` is their time by the hooks, and which attachment of those it is from.
    pub fn observe(&mut self, interrupts: Option<(u64, Duration)>) {
        let Ok(kernel) = procfs::KernelStats::current() else { return };
        let (total, at) = (&kernel.total, now());
        let idle = total.idle_duration() + total.iowait_duration().unwrap_or_default();
        let times = [(HostUse::Idle, idle), (HostUse::Steal, total.steal_duration().unwrap_or_default())];
        let mut growth =
            self.kernel.observe((0, 0), times.map(|(row, time)| (row, nanoseconds(time))).into());
        if let Some((serial, time)) = interrupts {
            growth.extend(self.hooks.observe((serial, 0), [(HostUse::Interrupts, nanoseconds(time))].into()));
        }
        let Some((before, cpus)) = self.counted.replace((at, kernel.cpu_time.len() as u32)) else { return };
        self.whole += nanoseconds(at.saturating_sub(before) * cpus);
        add(&mut self.rows, &growth);

        let [used, interrupted, cleanup] =
            [Measure::CpuUsageSeconds, Measure::CpuInterruptedSeconds, Measure::CpuCleanupSeconds]
                .map(|measure| self.claimed.get(&measure).copied().unwrap_or(0));
        let paths = self.rows.entry(HostUse::Paths).or_default();
        *paths = (used + cleanup).saturating_sub(interrupted).max(*paths);
        let rest = self.whole.saturating_sub(self.rows.values().sum());
        *self.rows.entry(HostUse::Unclaimed).or_default() += rest;
    }

    pub fn view(&self) -> BTreeMap<HostUse, f64> {
        self.rows.iter().map(|(&row, &time)| (row, time as f64 / 1e9)).collect()
    }
}
