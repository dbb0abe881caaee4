//! Reading counters, and saying how things stand.

use super::requests::dormant_override;
use super::{Path, Warden};
use crate::cgroups;
use pathwarden_api::{
    Cause, CpuView, PathState, PathView, ReservationView, ServerView, Status, ThrottlingView,
};
use pathwarden_policies::admission::Server;
use pathwarden_policies::{CgroupPath, PathName};

impl Warden {
    /// Brings `name`'s counters up to date, after those of the paths inside it.
    pub(super) fn sample(&mut self, name: &PathName) {
        if let Some(cgroup) = self.paths.get(name).map(|path| path.cgroup.clone()) {
            self.sample_under(&cgroup);
        }
    }

    pub(super) fn sample_all(&mut self) {
        self.sample_under(&CgroupPath::root());
    }

    fn sample_under(&mut self, cgroup: &CgroupPath) {
        for name in self.paths_under(cgroup).iter().rev() {
            self.sample_scheduler(name);
            self.note_standing(name);
        }
    }

    pub(super) fn sample_scheduler(&mut self, name: &PathName) {
        let (Some(scheduler), Some(&(id, Some(_)))) =
            (self.attachment.scheduler(), self.kernel.paths.get(name))
        else {
            return;
        };
        if let Ok(Some(counters)) = scheduler.counters(id) {
            self.ledger.account(name).observe_scheduler(counters);
        }
    }

    fn sample_usage(&mut self, name: &PathName) {
        let path = &self.paths[name];
        let Some(id) = path.id else { return };
        // The id is read last: if it is still the same, the figure was this cgroup's.
        let growth = match cgroups::cpu_usage(&path.cgroup).filter(|_| cgroups::id(&path.cgroup) == Some(id))
        {
            Some(usage) => self.ledger.account(name).observe_usage(id, usage),
            None => self.ledger.account(name).observe_removal(),
        };
        if let Some(outer) = path.cgroup.lineage().skip(1).find_map(|above| self.by_cgroup.get(&above)) {
            self.ledger.account(outer).cede(growth);
        }
    }

    /// Reads `name`'s usage, and notes whether it is going short for a cause outside the scheduler.
    pub(super) fn note_standing(&mut self, name: &PathName) {
        self.cut.remove(name);
        if !self.paths.contains_key(name) {
            return;
        }
        self.sample_usage(name);
        let path = &self.paths[name];
        if self.book.get(name).is_some_and(|booking| booking.servers != self.book.granted(name, &path.caps)) {
            self.cut.insert(name.clone());
        }
        let cause = match self.standing(name, path).0 {
            PathState::Unadmitted => Some(Cause::Capacity),
            PathState::Suspended => Some(Cause::Detached),
            PathState::Active if self.cut.contains(name) => Some(Cause::CpuMax),
            _ => None,
        };
        let account = self.ledger.account(name);
        if cause.is_some() || account.is_deprived() {
            let bandwidth = path.reservation().map(|reservation| reservation.bandwidth());
            account.observe_deprivation(cause.zip(bandwidth), cgroups::cpu_waiting(&path.cgroup));
        }
    }

    pub(super) fn note_all_standings(&mut self) {
        self.paths_under(&CgroupPath::root()).iter().rev().for_each(|name| self.note_standing(name));
    }

    fn standing(&self, name: &PathName, path: &Path) -> (PathState, Option<String>) {
        if let Some(reason) = self.unadmitted.get(name) {
            (PathState::Unadmitted, Some(reason.clone()))
        } else if path.id.is_none() {
            (PathState::Unbound, Some(format!("waiting for cgroup {} to exist", path.cgroup)))
        } else if path.reservation().is_none() {
            (PathState::Unreserved, None)
        } else if self.attachment.live.is_none() {
            (PathState::Suspended, self.attachment.absence())
        } else {
            let over = |cap: &&pathwarden_policies::admission::Cap| {
                self.book.booked_under(&cap.cgroup) > cap.bandwidth
            };
            let cut = path.caps.iter().find(over);
            (
                PathState::Active,
                cut.map(|cap| format!("cut by cpu.max of {}, which allows {}", cap.cgroup, cap.bandwidth)),
            )
        }
    }

    pub(super) fn view(&self, name: &PathName) -> Option<PathView> {
        let path = self.paths.get(name)?;
        Some(self.describe(name, path, self.standing(name, path)))
    }

    /// How `path` would stand if the change being planned were made.
    pub(super) fn preview(&self, name: &PathName, path: &Path) -> PathView {
        let state = match (path.is_own() || cgroups::id(&path.cgroup).is_some(), path.reservation()) {
            (false, _) => PathState::Unbound,
            (true, None) => PathState::Unreserved,
            (true, Some(_)) => PathState::Active,
        };
        self.describe(name, path, (state, None))
    }

    fn describe(
        &self,
        name: &PathName,
        path: &Path,
        (state, reason): (PathState, Option<String>),
    ) -> PathView {
        let server =
            |server: Server| ServerView { cpu: server.cpu, budget_seconds: server.budget.as_secs_f64() };
        let reservation = path.reservation().map(|reservation| ReservationView {
            budget_seconds: reservation.budget.as_secs_f64(),
            period_seconds: reservation.period.as_secs_f64(),
            cpus: reservation.bandwidth().cpus(),
            algorithm: reservation.algorithm,
            servers: self.book.granted(name, &path.caps).into_iter().map(server).collect(),
        });
        let definition = &path.definition;
        PathView {
            name: name.clone(),
            origin: definition.origin,
            file: definition.location.as_ref().map(ToString::to_string),
            cgroup: path.cgroup.clone(),
            state,
            reason,
            settings: definition.keys.clone(),
            overrides: definition.overrides.clone(),
            reservation,
            cpu: self.ledger.view(name),
        }
    }

    pub fn list(&mut self) -> Vec<PathView> {
        self.sample_all();
        self.paths.keys().filter_map(|name| self.view(name)).collect()
    }

    fn throttling(&mut self) -> Vec<ThrottlingView> {
        let entries = self.attachment.scheduler().map(|scheduler| scheduler.throttling()).unwrap_or_default();
        if entries.iter().any(|entry| !self.cgroup_names.contains_key(&entry.cgroup)) {
            let mut all = cgroups::names();
            // One that is being removed has no name, and is not looked for again.
            self.cgroup_names = entries
                .iter()
                .map(|entry| (entry.cgroup, all.remove(&entry.cgroup).unwrap_or_default()))
                .collect();
        }
        let named = entries.iter().filter_map(|entry| {
            Some((self.cgroup_names.get(&entry.cgroup).filter(|name| !name.is_empty())?, entry))
        });
        // A cgroup that is being removed can share its name with its successor, whose id is higher.
        let mut named: Vec<_> = named.collect();
        named.sort_by_key(|(name, entry)| (*name, std::cmp::Reverse(entry.cgroup)));
        named.dedup_by_key(|(name, _)| *name);
        let view = |(name, entry): (&String, &pathwarden_bpf::Throttling)| ThrottlingView {
            cgroup: name.clone(),
            throttled_seconds: entry.time.as_secs_f64(),
            periods: entry.periods,
        };
        named.into_iter().map(view).collect()
    }

    pub fn status(&mut self) -> Status {
        let dormant = self.records.keys().filter(|name| !self.paths.contains_key(name)).map(dormant_override);
        let problems = self.config_problem.iter().chain(self.metrics.as_ref().err()).cloned();
        let cpu = |&cpu| CpuView { cpu, reserved: self.book.booked_on(cpu).cpus() };
        Status {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            scheduler: self.attachment.view(),
            reservable: self.book.reservable().cpus(),
            cpus: cgroups::online_cpus().iter().map(cpu).collect(),
            paths: self.paths.len(),
            unbound: self
                .paths
                .iter()
                .filter(|(_, path)| path.id.is_none())
                .map(|(name, _)| name.clone())
                .collect(),
            unadmitted: self.unadmitted.keys().cloned().collect(),
            metrics: self.metrics.iter().flatten().find_map(|endpoint| Some(endpoint.address()?.to_string())),
            problems: problems.chain(self.store.problems()).chain(dormant).collect(),
            throttling: self.throttling(),
        }
    }
}
