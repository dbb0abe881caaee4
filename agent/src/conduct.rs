//! How a path stands against its limits. This is saved with the ledger, and the hooks count through
//! the agent's absence, so a limit that falls due meanwhile is found on its return.

use crate::ledger::Figures;
use crate::now;
use crate::reading::denials_of;
use pathwarden_api::Measure::{self, *};
use pathwarden_bpf::plumbing::nanoseconds;
use pathwarden_bpf::{Account, CgroupId, CpuLimit};
use pathwarden_host::knobs::{Knob, Knobs};
use pathwarden_policies::limits::{Action, Breach, Finding, Limit, Limits, Resource, Unit};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;

/// A path is taken to be over a ceiling, or its run time, for this long after the last sign of it.
const LATELY: Duration = Duration::from_secs(1);
/// Without the scheduler, CPU time is looked at no more often than this.
const SHORTEST_WAIT: Duration = Duration::from_millis(10);

/// Which opening of which account, and which of its spells.
type Count = (u64, u64);

/// From when a path's cgroup is populated until it is empty.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Spell {
    cgroup: CgroupId,
    count: Count,
    pub began: Duration,
    /// The path's totals when it began.
    base: Figures,
    pub is_over: bool,
    /// Its processes have been ended, or had to be spared.
    pub is_settled: bool,
    pub breaches: BTreeMap<Resource, Breach>,
    /// Counts that grow with each overstep, and when each last grew.
    signs: BTreeMap<Resource, (u64, Duration)>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Conduct {
    pub spell: Option<Spell>,
    /// The totals when the cgroup was last seen empty.
    rest: Option<(Count, Figures)>,
}

/// What is known of a path at one moment.
pub struct Sight<'a> {
    pub account: &'a Account,
    pub totals: &'a Figures,
    /// Only those that have just been read.
    pub levels: &'a Figures,
    pub is_metered: bool,
    /// Then its CPU time counts from when it last had no connection, which only the scheduler knows.
    pub is_client: bool,
    /// The most that the cgroup has held, by the file that is named.
    pub peak: &'a dyn Fn(&str) -> Option<u64>,
}

impl Conduct {
    pub fn has_breaches(&self) -> bool {
        self.spell.as_ref().is_some_and(|spell| !spell.breaches.is_empty())
    }

    /// Differs whenever a spell or a rest has begun or ended, or one has learnt something that it keeps.
    pub fn landmarks(&self) -> impl PartialEq + use<> {
        let of_spell = |spell: &Spell| {
            let signs: u64 = spell.signs.values().map(|sign| sign.0).sum();
            (spell.count, spell.is_over, spell.is_settled, spell.base.len(), spell.breaches.len(), signs)
        };
        (self.spell.as_ref().map(of_spell), self.rest.as_ref().map(|rest| rest.0))
    }

    fn continues(&self, cgroup: CgroupId, account: &Account) -> bool {
        self.spell.as_ref().is_some_and(|spell| {
            let reopened = spell.count.0 != account.serial && account.spells == 0 && !spell.is_over;
            spell.cgroup == cgroup && (spell.count == (account.serial, account.spells) || reopened)
        })
    }

    fn rest_at(&self, account: &Account, spells_ago: u64) -> Option<&Figures> {
        let wanted = (account.serial, account.spells.checked_sub(spells_ago)?);
        self.rest.as_ref().filter(|rest| rest.0 == wanted).map(|rest| &rest.1)
    }

    /// Whether [`Conduct::follow`] must have totals that were read after `account`.
    pub fn needs_totals(&self, cgroup: CgroupId, account: &Account, populated: bool) -> bool {
        match populated {
            true => !self.continues(cgroup, account) && self.rest_at(account, 1).is_none(),
            false => self.rest_at(account, 0).is_none(),
        }
    }

    /// Where it is not known what a spell has used, it counts from now, so never too much.
    pub fn follow(&mut self, cgroup: CgroupId, account: &Account, populated: bool, totals: &Figures) {
        let count = (account.serial, account.spells);
        if !self.continues(cgroup, account) {
            let is_news = populated || (account.spells > 0 && self.rest_at(account, 0).is_none());
            // An agent can die before it has saved anything of a new path. All of that is its first spell's.
            let is_first = account.spells == 1 && self.spell.is_none() && self.rest.is_none();
            let unsure = totals.iter().map(|(&measure, &total)| (measure, if is_first { 0 } else { total }));
            self.spell = is_news.then(|| Spell {
                cgroup,
                count,
                began: if account.spells > 0 { account.spell_began } else { now() },
                base: self.rest_at(account, 1).cloned().unwrap_or_else(|| unsure.collect()),
                is_over: false,
                is_settled: false,
                breaches: BTreeMap::new(),
                signs: BTreeMap::new(),
            });
        }
        self.spell.iter_mut().for_each(|spell| (spell.count, spell.is_over) = (count, !populated));
        if !populated {
            self.rest = Some((count, totals.clone()));
        }
    }
}

impl Spell {
    fn grown(&self, totals: &Figures, measures: &[Measure]) -> Option<u64> {
        measures
            .iter()
            .map(|measure| Some(totals.get(measure)?.saturating_sub(*self.base.get(measure)?)))
            .sum()
    }

    /// By the cgroup's files, which know of no limit.
    pub fn cpu_time(&self, totals: &Figures) -> u64 {
        let [used, interrupted] = [CpuUsageSeconds, CpuInterruptedSeconds]
            .map(|measure| self.grown(totals, &[measure]).unwrap_or(0));
        used.saturating_sub(interrupted)
    }

    /// Whether `count` has just grown, or has lately for a breach that stands.
    fn has_sign(&mut self, resource: Resource, count: u64) -> bool {
        let (seen, at) = self.signs.entry(resource).or_default();
        let is_fresh = std::mem::replace(seen, count) < count;
        if is_fresh {
            *at = now();
        }
        is_fresh || (self.breaches.contains_key(&resource) && now() < *at + LATELY)
    }

    /// The kernel has refused the path something at this very limit, and not at an earlier or a lower one.
    fn denial(&mut self, resource: Resource, limit: &Limit, sight: &Sight) -> Option<u64> {
        let (measure, _, _, peak) = denials_of(resource).filter(|_| limit.is_ceiling(resource))?;
        let total = *sight.totals.get(&measure)?;
        let count = total.saturating_sub(*self.base.entry(measure).or_insert(total));
        // The allocation that failed is not in the peak.
        let short = if resource == Resource::Memory { 512 << 10 } else { 0 };
        let peak = self.has_sign(resource, count).then(|| (sight.peak)(peak))??;
        (peak + short >= limit.max).then_some(peak.min(limit.max))
    }

    fn find(&mut self, resource: Resource, limit: &Limit, sight: &Sight) -> Finding {
        if let Some(measured) = self.denial(resource, limit, sight) {
            return Finding::Over(measured);
        }
        let level = |measure| sight.levels.get(&measure).copied().filter(|_| !self.is_over);
        let measured = match resource {
            Resource::CpuTime => {
                // The files also see real-time threads. But they add a process's exit, which is no reason to kill it.
                let by_files = if (self.is_over && sight.is_metered) || sight.is_client {
                    0
                } else {
                    self.cpu_time(sight.totals)
                };
                let used = by_files.max(nanoseconds(sight.account.metered));
                return if used >= limit.max { Finding::Over(used) } else { Finding::Within };
            }
            Resource::RunTime => {
                let run = nanoseconds(sight.account.long_run);
                let is_slowed = self
                    .breaches
                    .get(&resource)
                    .is_some_and(|breach| breach.in_effect() == Some(Action::Throttle));
                return match self.has_sign(resource, sight.account.long_runs) && run >= limit.max {
                    true => Finding::Over(run),
                    false if is_slowed => Finding::Unknown,
                    false => Finding::Within,
                };
            }
            Resource::WallTime => (!self.is_over).then(|| nanoseconds(now().saturating_sub(self.began))),
            Resource::Memory => level(MemoryUnreclaimableBytes),
            Resource::KernelMemory => level(MemoryKernelBytes),
            Resource::SocketBuffers => level(SocketBufferBytes),
            Resource::Threads => level(Threads),
            Resource::Descriptors => level(Descriptors),
            Resource::Sockets => level(Sockets),
            Resource::Timers => level(Timers),
            Resource::Semaphores => level(Semaphores),
            Resource::SharedMemory => level(SharedMemoryBytes),
            Resource::BlockIo => self.grown(sight.totals, &[IoReadBytes, IoWrittenBytes]),
            Resource::NetBytes => self.grown(sight.totals, &[NetReceivedBytes, NetSentBytes]),
            Resource::NetPackets => self.grown(sight.totals, &[NetReceivedPackets, NetSentPackets]),
        };
        Finding::of(measured, limit)
    }

    /// Returns the breaches whose action has just fallen due.
    pub fn judge(&mut self, limits: &Limits, sight: &Sight) -> Vec<(Resource, Breach)> {
        // A figure that was unknown at the start counts from when it is first seen.
        sight.totals.iter().for_each(|(&measure, &total)| _ = self.base.entry(measure).or_insert(total));
        self.breaches.retain(|resource, breach| limits.get(resource) == Some(&breach.limit));
        let mut due = Vec::new();
        for (&resource, limit) in limits {
            let finding = self.find(resource, limit, sight);
            let mut standing = self.breaches.remove(&resource);
            due.extend(Breach::judge(&mut standing, limit, finding, now()).map(|breach| (resource, breach)));
            self.breaches.extend(standing.map(|breach| (resource, breach)));
        }
        due
    }

    /// The harshest breach that calls for the path's end, until that is settled.
    pub fn doom(&self) -> Option<(Resource, Breach)> {
        let fatal = self.breaches.iter().filter(|(_, breach)| breach.in_effect() >= Some(Action::Destroy));
        fatal
            .max_by_key(|(_, breach)| breach.latest)
            .map(|(&resource, &breach)| (resource, breach))
            .filter(|_| !self.is_settled)
    }

    /// When something next falls due that the kernel will not announce.
    pub fn next_look(
        &self,
        limits: &Limits,
        totals: &Figures,
        is_metered: bool,
        cpus: impl FnOnce() -> usize,
    ) -> Option<Duration> {
        let pending = |resource| limits.get(&resource).filter(|_| !self.breaches.contains_key(&resource));
        let wall = pending(Resource::WallTime).map(|limit| self.began + Duration::from_nanos(limit.max + 1));
        let cpu = pending(Resource::CpuTime).filter(|_| !is_metered).map(|limit| {
            let left = Duration::from_nanos(limit.max.saturating_sub(self.cpu_time(totals)));
            now() + (left / cpus().max(1) as u32).max(SHORTEST_WAIT)
        });
        // One that is overdue waits for the next reading of its resource.
        let escalations = self.breaches.values().filter_map(Breach::escalates_at).filter(|&due| due > now());
        escalations.chain(wall).chain(cpu).min().filter(|_| !self.is_over && !self.is_settled)
    }

    /// Whether some limit can be judged only by reading again and again.
    pub fn needs_polling(&self, limits: &Limits) -> bool {
        let is_polled = |(resource, limit): (&Resource, &Limit)| match resource {
            Resource::CpuTime | Resource::WallTime => false,
            _ if *resource == Resource::RunTime || limit.is_ceiling(*resource) => {
                self.breaches.contains_key(resource)
            }
            _ => true,
        };
        !self.is_over && !self.is_settled && limits.iter().any(is_polled)
    }
}

/// The knob that `action` turns for a limit, if any.
pub fn knob_for(resource: Resource, limit: &Limit, action: Action) -> Option<(Knob, u64)> {
    match (resource, action) {
        (_, Action::Freeze) => Some((Knob::Freeze, 0)),
        (Resource::Memory, Action::Throttle) => Some((Knob::MemoryHigh, limit.max)),
        (_, Action::Throttle) if resource.unit() == Unit::Time => {
            Some((Knob::CpuMax, limit.rate().billionths()))
        }
        _ => None,
    }
}

/// `floor`, tightened by the knobs that `limits` have on at all times and by those of `breaches`.
pub fn knobs<'a>(
    floor: &Knobs,
    limits: &Limits,
    breaches: impl Iterator<Item = (&'a Resource, &'a Breach)>,
) -> Knobs {
    let standing = limits.iter().filter_map(|(&resource, limit)| match resource {
        Resource::Memory if limit.is_ceiling(resource) => Some((Knob::MemoryMax, limit.max)),
        Resource::Threads if limit.is_ceiling(resource) => Some((Knob::PidsMax, limit.max)),
        Resource::Memory => {
            knob_for(resource, limit, limit.actions().next().filter(|&first| first == Action::Throttle)?)
        }
        _ => None,
    });
    let passing =
        breaches.filter_map(|(&resource, breach)| knob_for(resource, &breach.limit, breach.in_effect()?));
    let mut knobs = floor.clone();
    for (knob, most) in standing.chain(passing) {
        knobs.entry(knob).and_modify(|old| *old = most.min(*old)).or_insert(most);
    }
    knobs
}

/// What the scheduler is to enforce. It halts a path at the limit until the agent has acted, and
/// beyond that only for a kill: a throttled path must go on, and a destroyed one must clean up.
pub fn cpu_limits(limits: &Limits, spell: Option<&Spell>, may_halt: bool) -> [Option<CpuLimit>; 2] {
    [Resource::CpuTime, Resource::RunTime].map(|resource| {
        let (limit, breach) = (limits.get(&resource)?, spell.and_then(|spell| spell.breaches.get(&resource)));
        let halts = match breach {
            None => limit.actions().next() > Some(Action::Log),
            Some(breach) => breach.in_effect() == Some(Action::Kill),
        };
        Some(CpuLimit { max: Duration::from_nanos(limit.max), halts: halts && may_halt })
    })
}
