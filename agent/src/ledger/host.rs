//! Where all of the host's CPU time went, while the hooks were attached.

use super::Figures;
use super::feed::add;
use crate::now;
use pathwarden_api::HostUse;
use pathwarden_api::Measure::{CpuCleanupSeconds, CpuInterruptedSeconds, CpuUsageSeconds};
use pathwarden_bpf::HostTime;
use pathwarden_bpf::plumbing::nanoseconds;
use procfs::CurrentSI;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct Sample {
    at: u64,
    cpus: u64,
    busy: u64,
    interrupts: u64,
    steal: u64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct HostAccount {
    rows: BTreeMap<HostUse, u64>,
    /// By all the paths there have been.
    claimed: Figures,
    whole: u64,
    busy: i64,
    last: Option<Sample>,
}

impl HostAccount {
    pub(super) fn claim(&mut self, growth: &Figures) {
        add(&mut self.claimed, growth);
    }

    /// The figures are not all read at one instant, and a row must never fall.
    fn raise(&mut self, row: HostUse, time: u64) {
        self.rows.entry(row).and_modify(|old| *old = time.max(*old)).or_insert(time);
    }

    /// `None` while the hooks are not attached. Returns whether they have just come or gone.
    pub fn observe(&mut self, time: Option<HostTime>) -> bool {
        let sample = time.zip(procfs::KernelStats::current().ok()).map(|(time, kernel)| Sample {
            at: nanoseconds(now()),
            cpus: kernel.cpu_time.len() as u64,
            busy: time.busy_ns,
            interrupts: time.interrupts_ns,
            steal: nanoseconds(kernel.total.steal_duration().unwrap_or_default()),
        });
        let last = std::mem::replace(&mut self.last, sample);
        let Some((old, new)) = last.zip(sample) else { return last.is_some() != sample.is_some() };
        self.whole += new.at.saturating_sub(old.at) * old.cpus;
        self.busy += new.busy.wrapping_sub(old.busy).cast_signed();
        let growth = [
            (HostUse::Interrupts, new.interrupts.saturating_sub(old.interrupts)),
            (HostUse::Steal, new.steal.saturating_sub(old.steal)),
        ];
        add(&mut self.rows, &growth.into());

        let [used, cleanup, interrupted] = [CpuUsageSeconds, CpuCleanupSeconds, CpuInterruptedSeconds]
            .map(|measure| self.claimed.get(&measure).copied().unwrap_or(0));
        self.raise(HostUse::Paths, (used + cleanup).saturating_sub(interrupted));
        if new.busy > 0 {
            self.raise(HostUse::Idle, self.whole.saturating_sub_signed(self.busy));
        }
        let rest = self.whole.saturating_sub(self.rows.values().sum());
        *self.rows.entry(HostUse::Unclaimed).or_default() += rest;
        false
    }

    pub fn view(&self) -> BTreeMap<HostUse, f64> {
        self.rows.iter().map(|(&row, &time)| (row, time as f64 / 1e9)).collect()
    }
}
