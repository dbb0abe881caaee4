//! Following the host: cgroups that come, go and change, CPUs, pinning, and the scheduler's fate.

use super::measure::Look;
use super::plan::Plan;
use super::{Remains, Warden};
use crate::inputs::Input;
use crate::{cgroups, now};
use pathwarden_bpf::{CgroupId, Event};
use pathwarden_host::{knobs, systemd};
use pathwarden_policies::admission::Request;
use pathwarden_policies::{CgroupPath, PathName};
use std::collections::BTreeSet;
use std::time::Duration;

/// A reload is dear, and one serves for all the drop-ins that were withdrawn in this time.
const RELOAD_DELAY: Duration = Duration::from_secs(30);

impl Warden {
    /// Acts on what the kernel has reported and on what has fallen due. It waits for either, `until` some time if given.
    pub fn catch_up(&mut self, until: Option<Duration>) {
        self.act();
        if systemd::is_behind() || knobs::are_overdue() {
            self.reload_systemd_at.get_or_insert_with(|| now() + RELOAD_DELAY);
        }
        let patience =
            self.next_alarm().into_iter().chain(until).min().map(|alarm| alarm.saturating_sub(now()));
        for input in self.inputs.wait(patience) {
            match input {
                Input::Bell => self.follow_bell(),
                Input::Cgroups => self.follow_cgroups(),
                Input::Workloads => self.follow_workloads(),
                Input::Scheduler => self.follow_scheduler(),
                Input::Pleas => self.network.follow_pleas(),
                Input::Devices => self.follow_devices(),
                Input::JobEnded(name) if self.stop_following(&name) => self.end_job(&name),
                Input::Desk => self.desk.answer_knocks(),
                Input::JobEnded(_) => {}
            }
            self.act();
        }
        if self.next_alarm().is_some_and(|alarm| alarm <= now()) {
            self.on_alarm();
            self.act();
        }
    }

    fn next_alarm(&self) -> Option<Duration> {
        let handovers = self.reaps.values().map(|reap| reap.handover_at());
        let (sweep, save) = (self.kernel.deployment.next_sweep(), self.ledger.save_at());
        [
            sweep,
            save,
            self.reload_systemd_at,
            self.attachment.retry_at(),
            self.accounting.detach_at,
            self.vigil.next_alarm(),
            self.network.next_alarm(),
        ]
        .into_iter()
        .chain(handovers)
        .flatten()
        .min()
    }

    fn on_alarm(&mut self) {
        let is_due = |alarm: Option<Duration>| alarm.is_some_and(|alarm| alarm <= now());
        self.keep_vigil();
        self.hand_over_slow_reaps();
        self.sweep();
        self.tend_network();
        if is_due(self.attachment.retry_at()) || is_due(self.accounting.detach_at) {
            self.deploy(Plan::default());
        }
        if self.reload_systemd_at.take_if(|at| *at <= now()).is_some() {
            knobs::give_back_overdue()
                .unwrap_or_else(|error| tracing::error!("cannot put a unit's setting back: {error}"));
            tokio::task::spawn_blocking(|| {
                systemd::catch_up().unwrap_or_else(|error| tracing::warn!("{error}"))
            });
        }
        if is_due(self.ledger.save_at()) {
            self.ledger.start_saving();
        }
    }

    pub(super) fn follow_bell(&mut self) {
        let Some(hooks) = &mut self.accounting.hooks else { return };
        let names: Vec<_> = match hooks.bell.drain() {
            Some(ids) => ids.iter().filter_map(|id| self.by_id.get(id)).cloned().collect(),
            None => self.tenures.keys().cloned().collect(),
        };
        names.iter().for_each(|name| self.look(name, Look::Nothing));
    }

    /// Looks at `name`'s cgroup afresh.
    pub(super) fn bind(&mut self, name: &PathName) {
        let Some(path) = self.paths.get_mut(name) else { return };
        if path.is_own() {
            self.home.make(&path.cgroup).unwrap_or_else(|error| tracing::error!(path = %name, "{error:#}"));
        }
        self.watcher.renew(&path.cgroup);
        // Another user's cgroup may take the name of one that a user adopted.
        let maker = path.definition.provenance.maker.filter(|_| !path.is_own());
        path.id =
            cgroups::id(&path.cgroup).filter(|_| maker.is_none() || maker == cgroups::maker(&path.cgroup));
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
            self.watcher.renew(cgroup);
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
        for cgroup in &notices.stirred {
            if self.orphans.contains_key(cgroup) {
                self.orphan(cgroup);
            }
            // An empty cgroup is often removed next, and its figures with it.
            if let Some(name) = self.by_cgroup.get(cgroup).cloned() {
                self.sample(&name);
            }
        }
        let under = |cgroups: &BTreeSet<_>| cgroups.iter().flat_map(|top| self.paths_under(top)).collect();
        let [mut names, limited]: [BTreeSet<_>; 2] = [&notices.folders, &notices.subtrees].map(under);
        // Most notices of a new cgroup are of one that we have just made, and looked at.
        names.retain(|name| {
            let path = &self.paths[name];
            self.watcher.renew(&path.cgroup) || path.id.is_none() || path.id != cgroups::id(&path.cgroup)
        });
        names.extend(limited);
        if !names.is_empty() {
            self.redeploy(&names);
        }
    }

    /// After a change to the cgroups of `names`.
    pub(super) fn redeploy(&mut self, names: &BTreeSet<PathName>) {
        let mut plan = self.rebook(names);
        self.commit(&mut plan);
        self.deploy(plan);
    }

    pub(super) fn rebook(&mut self, names: &BTreeSet<PathName>) -> Plan {
        let mut plan = Plan::default();
        for name in names {
            // A cgroup that has gone is read for the last time.
            self.look(name, Look::Totals);
            self.bind(name);
            self.unsettled.extend(self.paths.get(name).map(|path| path.settings().owner.clone()));
        }
        self.book_all(&self.copies_of(names), &mut plan);
        plan
    }

    fn follow_devices(&mut self) {
        let [cpus, interfaces] = self.inputs.changes_under(["@/devices/system/cpu/", "/net/"]);
        if cpus {
            self.follow_cpus();
        }
        if interfaces {
            self.follow_interfaces();
        }
    }

    /// Only a lost CPU lets one path displace another. A tenant can narrow its own
    /// cpuset or affinity at will, and must not cost others their place by that.
    fn follow_cpus(&mut self) {
        self.sample_host();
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
                    self.sample_all();
                }
            }
        }
    }

    /// Moves a path's servers to where its threads are pinned, if there is room.
    fn follow_threads(&mut self, cgroup: CgroupId) {
        let Some((name, path)) = self.by_id.get(&cgroup).and_then(|name| self.paths.get_key_value(name))
        else {
            return;
        };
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
