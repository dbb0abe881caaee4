//! Following the host: cgroups that come, go and change, CPUs, pinning, and the scheduler's fate.

use super::plan::Plan;
use super::{Remains, Warden};
use crate::inputs::Input;
use crate::{cgroups, now};
use pathwarden_bpf::{CgroupId, Event};
use pathwarden_policies::admission::Request;
use pathwarden_policies::{CgroupPath, PathName};
use std::collections::BTreeSet;
use std::time::Duration;

impl Warden {
    /// Acts on what the kernel has reported. Returns whether there was anything.
    pub fn catch_up(&mut self) -> bool {
        let pending = self.inputs.pending();
        for input in &pending {
            match input {
                Input::Cgroups => self.follow_cgroups(),
                Input::Scheduler => self.follow_scheduler(),
                Input::Devices if self.inputs.cpus_changed() => self.follow_cpus(),
                Input::Devices => {}
                Input::JobEnded(name) => self.end_job(name),
            }
        }
        !pending.is_empty()
    }

    pub fn next_alarm(&self) -> Option<Duration> {
        [self.kernel.deployment.next_sweep(), self.attachment.retry_at(), self.ledger.save_at()]
            .into_iter()
            .flatten()
            .min()
    }

    pub fn on_alarm(&mut self) {
        let is_due = |alarm: Option<Duration>| alarm.is_some_and(|alarm| alarm <= now());
        self.sweep();
        if is_due(self.attachment.retry_at()) {
            self.deploy(Plan::default());
        }
        if is_due(self.ledger.save_at()) {
            self.ledger.save();
        }
    }

    /// Looks at `name`'s cgroup afresh.
    pub(super) fn bind(&mut self, name: &PathName) {
        let Some(path) = self.paths.get_mut(name) else { return };
        if path.is_own() {
            self.home.make(&path.cgroup).unwrap_or_else(|error| tracing::error!(path = %name, "{error:#}"));
        }
        self.watcher.renew(&path.cgroup);
        path.id = cgroups::id(&path.cgroup);
        path.caps = cgroups::caps(&path.cgroup);
        if self.orphans.remove(&path.cgroup).is_some() {
            self.watcher.unwatch(&path.cgroup);
        }
    }

    /// Removes a cgroup of our making that no path needs, now or once its processes have gone.
    pub(super) fn orphan(&mut self, cgroup: &CgroupPath) {
        if self.by_cgroup.contains_key(cgroup) {
            return;
        }
        if !self.orphans.contains_key(cgroup) {
            self.orphans.insert(cgroup.clone(), Remains::Living);
            self.watcher.watch(cgroup);
        }
        if !cgroups::is_populated(cgroup)
            && self.paths_under(cgroup).is_empty()
            && cgroups::remove(cgroup).is_ok()
        {
            self.orphans.remove(cgroup);
            self.watcher.unwatch(cgroup);
        }
    }

    fn follow_cgroups(&mut self) {
        let notices = self.watcher.drain();
        for cgroup in &notices.populations {
            if self.orphans.contains_key(cgroup) {
                self.orphan(cgroup);
            }
            // An empty cgroup is often removed next, and its figures with it.
            if let Some(name) = self.by_cgroup.get(cgroup).cloned() {
                self.sample(&name);
            }
        }
        let names: BTreeSet<_> =
            notices.subtrees.iter().flat_map(|cgroup| self.paths_under(cgroup)).collect();
        if !names.is_empty() {
            let mut plan = self.rebook(&names);
            self.commit(&mut plan);
            self.deploy(plan);
        }
    }

    fn rebook(&mut self, names: &BTreeSet<PathName>) -> Plan {
        let mut plan = Plan::default();
        for name in names {
            // A cgroup that has gone is read for the last time.
            self.sample_scheduler(name);
            self.note_standing(name);
            self.bind(name);
        }
        self.book_all(&self.copies_of(names), &mut plan);
        plan
    }

    /// Only a lost CPU lets an older path displace a younger one. A tenant can narrow its own
    /// cpuset or affinity at will, and must not cost others their place by that.
    fn follow_cpus(&mut self) {
        let all: BTreeSet<_> = self.paths.keys().cloned().collect();
        let mut plan = self.rebook(&all);
        if plan.refused.iter().any(|(name, _)| !self.unadmitted.contains_key(name)) {
            plan = Plan::default();
            all.iter().for_each(|name| self.unbook(name, &mut plan));
            self.book_all(&self.copies_of(&all), &mut plan);
        }
        self.commit(&mut plan);
        self.deploy(plan);
    }

    pub(super) fn follow_scheduler(&mut self) {
        let Some(live) = &self.attachment.live else { return };
        for event in live.events.drain().unwrap_or_default() {
            match event {
                Event::Stranded(cgroup) => self.follow_threads(cgroup),
                Event::Exit(reason) => {
                    self.sample_all();
                    self.kernel = Default::default();
                    self.attachment.lost(&reason);
                    self.note_all_standings();
                }
            }
        }
    }

    /// Moves a path's servers to where its threads are pinned, if there is room.
    fn follow_threads(&mut self, cgroup: CgroupId) {
        let Some((name, path)) = self.paths.iter().find(|(_, path)| path.id == Some(cgroup)) else { return };
        let (Some(request), Some(booking)) = (path.request(), self.book.get(name)) else { return };
        let Some((by_all, by_some)) = cgroups::affinities(&path.cgroup) else { return };
        let (name, servers) = (name.clone(), booking.servers.clone());

        for usable in [by_all, by_some] {
            if servers.iter().all(|server| usable.contains(&server.cpu)) {
                return;
            }
            let mut plan = Plan::default();
            self.unbook(&name, &mut plan);
            if let Ok(moves) =
                self.book.admit(&name, &Request { cpus: request.cpus.common(&usable), ..request.clone() })
            {
                tracing::info!(path = %name, cpus = %usable, "servers follow pinned threads");
                plan.moves = moves;
                self.commit(&mut plan);
                self.deploy(plan);
                return;
            }
            self.book.roll_back();
        }
    }
}
