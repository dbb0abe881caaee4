//! Each path's counters. The kernel's start again with every new cgroup, reservation or scheduler;
//! these go on from where they were.

use crate::{now, store};
use pathwarden_api::{Cause, CpuTime, host};
use pathwarden_bpf::{CgroupId, Counters};
use pathwarden_policies::{Bandwidth, PathName};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;
use strum::IntoEnumIterator;

/// Counters are saved this long after they change, for the next agent.
const SAVE_DELAY: Duration = Duration::from_secs(1);

/// A total, fed by one counter after another.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
struct Tally {
    total: Duration,
    source: u64,
    seen: Duration,
}

impl Tally {
    /// Returns how much `source` has grown since it was last read.
    fn observe(&mut self, source: u64, reading: Duration) -> Duration {
        let seen = if source == self.source { self.seen } else { Duration::ZERO };
        let growth = reading.saturating_sub(seen);
        *self = Self { total: self.total + growth, source, seen: seen + growth };
        growth
    }
}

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
pub struct Account {
    /// Of the whole subtree, and the part of that which belongs to paths inside it.
    subtree: Option<Tally>,
    ceded: Duration,
    usage: Duration,
    /// What the scheduler has counted since the cgroup was last read.
    unread: Duration,
    fair: Tally,
    guaranteed: Tally,
    reclaimed: Tally,
    overrun: Tally,
    shortfall: BTreeMap<Cause, Tally>,
    intruder: Option<String>,
    deprivation: Option<Deprivation>,
}

impl Account {
    /// Returns the use since the last reading of the same cgroup, which the path around this one must cede.
    pub fn observe_usage(&mut self, cgroup: CgroupId, reading: Duration) -> Duration {
        let subtree = self.subtree.get_or_insert_default();
        let known = subtree.source == cgroup;
        let growth = subtree.observe(cgroup, reading);
        self.usage = self.usage.max(subtree.total.saturating_sub(self.ceded));
        self.unread = Duration::ZERO;
        if known { growth } else { Duration::ZERO }
    }

    /// The cgroup has gone and taken its figure along, so the scheduler's stands in for the last of
    /// it. Returns that use, to be ceded.
    pub fn observe_removal(&mut self) -> Duration {
        let unread = std::mem::take(&mut self.unread);
        self.subtree.iter_mut().for_each(|subtree| subtree.total += unread);
        self.usage += unread;
        unread
    }

    pub fn cede(&mut self, usage: Duration) {
        self.ceded += usage;
    }

    pub fn observe_scheduler(&mut self, counters: Counters) {
        let serial = counters.serial;
        self.unread += self.fair.observe(serial, counters.fair)
            + self.guaranteed.observe(serial, counters.guaranteed)
            + self.reclaimed.observe(serial, counters.reclaimed)
            + self.overrun.observe(serial, counters.overrun);
        for (cause, lost) in [
            (Cause::Realtime, counters.lost_to_realtime),
            (Cause::Interrupts, counters.lost_to_interrupts),
            (Cause::Affinity, counters.lost_to_affinity),
        ] {
            self.shortfall.entry(cause).or_default().observe(serial, lost);
        }
        self.intruder = counters.intruder.or(self.intruder.take());
    }

    pub fn is_deprived(&self) -> bool {
        self.deprivation.is_some()
    }

    /// Books what the path was owed since the last call: its bandwidth less what it had, as far as
    /// it was `waiting` for a CPU. From now on it is deprived as `next` says.
    pub fn observe_deprivation(&mut self, next: Option<(Cause, Bandwidth)>, waiting: Option<Duration>) {
        let (at, usage) = (now(), self.usage);
        if let Some(last) = self.deprivation {
            let (span, had) = (at.saturating_sub(last.at), usage.saturating_sub(last.usage));
            let waited = match waiting.zip(last.waiting) {
                Some((waiting, before)) => waiting.saturating_sub(before),
                // Without pressure figures, a path that ran at all is taken to have been busy.
                None => span * u32::from(!had.is_zero()),
            };
            let owed = span.mul_f64(last.cpus).saturating_sub(had).min(waited.mul_f64(last.cpus.max(1.0)));
            self.shortfall.entry(last.cause).or_default().total += owed;
        }
        self.deprivation =
            next.map(|(cause, bandwidth)| Deprivation { cause, cpus: bandwidth.cpus(), at, usage, waiting });
    }

    pub fn view(&self) -> CpuTime {
        let lost = |cause| self.shortfall.get(&cause).map_or(0.0, |tally| tally.total.as_secs_f64());
        CpuTime {
            usage_seconds: self.subtree.map(|_| self.usage.as_secs_f64()),
            guaranteed_seconds: self.guaranteed.total.as_secs_f64(),
            reclaimed_seconds: self.reclaimed.total.as_secs_f64(),
            overrun_seconds: self.overrun.total.as_secs_f64(),
            shortfall_seconds: Cause::iter().map(|cause| (cause, lost(cause))).collect(),
            intruder: self.intruder.clone(),
        }
    }
}

pub struct Ledger {
    accounts: BTreeMap<PathName, Account>,
    save_at: Option<Duration>,
}

impl Ledger {
    fn file() -> PathBuf {
        Path::new(host::RUNTIME_DIR).join("counters.json")
    }

    pub fn open() -> Self {
        let file = Self::file();
        let accounts = if file.exists() { store::read(&file) } else { Ok(BTreeMap::new()) };
        let accounts = accounts
            .inspect_err(|error| tracing::warn!("counters start from zero: {}: {error:#}", file.display()));
        Self { accounts: accounts.unwrap_or_default(), save_at: None }
    }

    pub fn view(&self, path: &PathName) -> CpuTime {
        self.accounts.get(path).map_or_else(|| Account::default().view(), Account::view)
    }

    pub fn account(&mut self, path: &PathName) -> &mut Account {
        self.save_at.get_or_insert_with(|| now() + SAVE_DELAY);
        self.accounts.entry(path.clone()).or_default()
    }

    pub fn close(&mut self, path: &PathName) {
        self.account(path);
        self.accounts.remove(path);
    }

    pub fn keep_only(&mut self, exists: impl Fn(&PathName) -> bool) {
        self.accounts.retain(|path, _| exists(path));
    }

    pub fn save_at(&self) -> Option<Duration> {
        self.save_at
    }

    pub fn save(&mut self) {
        self.save_at = None;
        if let Err(error) = store::write(&Self::file(), &self.accounts) {
            tracing::warn!("{error:#}");
        }
    }
}
