//! Saying how things stand.

use super::requests::dormant_override;
use super::{Path, Warden};
use crate::ledger::{Figures, NESTING_LEVELS};
use crate::{cgroups, now};
use pathwarden_api::{
    CpuView, Event, PathState, PathView, ReservationView, ServerView, Status, ThrottlingView, WorstWake,
};
use pathwarden_bpf::plumbing;
use pathwarden_policies::admission::Server;
use pathwarden_policies::limits::Resource;
use pathwarden_policies::{CgroupPath, PathName};
use std::sync::Arc;
use std::time::Duration;

impl Warden {
    /// Its levels, less those of the paths inside it.
    pub(super) fn own_levels(&self, name: &PathName, path: &Path) -> Figures {
        let levels_of = |name| self.ledger.paths.get(name).map(|account| &account.levels);
        let mut levels = levels_of(name).cloned().unwrap_or_default();
        let nested = self
            .by_cgroup
            .range(path.cgroup.descendants())
            .filter(|(cgroup, _)| self.enclosing(cgroup) == Some(name));
        for (measure, ceded) in nested.filter_map(|(_, inner)| levels_of(inner)).flatten() {
            levels
                .get_mut(measure)
                .filter(|_| NESTING_LEVELS.contains(measure))
                .into_iter()
                .for_each(|level| *level = level.saturating_sub(*ceded));
        }
        levels
    }

    /// Why some of its limits are not in force.
    pub(super) fn lapse(&self, path: &Path) -> Option<String> {
        let (settings, limits) = (path.settings(), &path.settings().limits);
        let is_hooked = settings.is_gated() || settings.is_in_graph();
        let needs_meter = |resource: &&Resource| {
            **resource == Resource::RunTime || (resource.is_metered() && settings.client.is_some())
        };
        let unmetered = limits.keys().find(needs_meter).filter(|_| self.attachment.live.is_none());
        match () {
            _ if is_hooked && self.is_off => self.attachment.absence(),
            _ if is_hooked && self.network.failure.is_some() => self.network.failure.clone(),
            _ if limits.is_empty() => None,
            _ if self.is_off => self.attachment.absence(),
            _ if self.accounting.hooks.is_none() => self.accounting.failure.clone(),
            _ if unmetered.is_some() => {
                Some(format!("limit.{} is not in force: {}", unmetered?, self.attachment.view().reason?))
            }
            _ => self.troubles.get(&path.cgroup).cloned(),
        }
    }

    pub(super) fn standing(&self, name: &PathName, path: &Path) -> (PathState, Option<String>) {
        if let Some(reason) = self.unadmitted.get(name) {
            (PathState::Unadmitted, Some(reason.clone()))
        } else if path.settings().each && !self.matches.notes.contains_key(name) {
            (PathState::Matching, None)
        } else if path.id.is_none() {
            let waiting = || format!("waiting for cgroup {} to exist", path.cgroup);
            (PathState::Unbound, Some(self.matches.notes.get(name).cloned().unwrap_or_else(waiting)))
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

    pub fn view(&self, name: &PathName) -> Option<PathView> {
        let path = self.paths.get(name)?;
        let (state, reason) = self.standing(name, path);
        Some(self.describe(
            name,
            path,
            (state, reason.or_else(|| self.lapse(path)).or_else(|| self.matches.notes.get(name).cloned())),
        ))
    }

    /// How `path` would stand if the change being planned were made.
    pub(super) fn preview(&self, name: &PathName, path: &Path) -> PathView {
        let state = match (path.is_own() || cgroups::id(&path.cgroup).is_some(), path.reservation()) {
            _ if path.settings().each => PathState::Matching,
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
        let (definition, account) =
            (&path.definition, self.ledger.paths.get(name).cloned().unwrap_or_default());
        let breaches = account.conduct.spell.iter().flat_map(|spell| &spell.breaches);
        let wakes = self.tenures.get(name).and_then(|tenure| Some(&tenure.account.as_ref()?.wakes));
        PathView {
            name: name.clone(),
            owner: definition.settings.owner.clone(),
            template: definition.provenance.template.clone(),
            origin: definition.origin,
            file: definition.location.as_ref().map(ToString::to_string),
            source: self.matches.sources.get(name).cloned(),
            cgroup: Some(path.cgroup.clone()).filter(|cgroup| !cgroup.is_nowhere()),
            state,
            reason,
            settings: definition.keys.clone(),
            overrides: definition.overrides.clone(),
            usage: account.sums.usage(&self.own_levels(name, path)),
            shortfall_seconds: account.sums.shortfall(reservation.is_some()),
            reservation,
            wakes: account.sums.wakes(),
            worst_wake: wakes.filter(|wakes| wakes.worst_ns > 0).map(|wakes| WorstWake {
                seconds: wakes.worst_ns as f64 / 1e9,
                seconds_ago: now().saturating_sub(Duration::from_nanos(wakes.worst_at_ns)).as_secs_f64(),
                behind: plumbing::text(&wakes.behind),
            }),
            intruder: account.intruder.clone(),
            breaches: breaches
                .filter_map(|(&resource, breach)| Some((resource, breach.in_effect()?)))
                .collect(),
            actions: account.sums.actions.clone(),
            verdicts: account.verdicts.clone(),
            crossings: self.crossing_views(name, &account),
            domain: self.domain_view(name, path),
        }
    }

    /// A number from before the last boot is taken to mean all of them.
    pub fn events_after(&self, sequence: u64) -> Vec<Arc<Event>> {
        let is_stale = sequence > *self.desk.latest_event.borrow();
        self.ledger.events.iter().filter(|event| is_stale || event.sequence > sequence).cloned().collect()
    }

    pub fn path_over(&self, cgroup: &CgroupPath) -> Option<PathName> {
        self.paths_over(cgroup).next().cloned()
    }

    fn problems(&self) -> Vec<String> {
        let paths = self
            .records
            .keys()
            .filter(|name| !self.paths.contains_key(name))
            .map(|name| dormant_override("path", name));
        let owners = self
            .owner_records
            .keys()
            .filter(|name| !self.terms.owners.contains_key(name))
            .map(|name| dormant_override("owner", name));
        let missing =
            self.holdings.owners().filter(|name| !name.is_root() && !self.terms.owners.contains_key(name));
        let missing = missing.map(|name| format!("paths belong to owner \"{name}\", which nothing defines"));
        let tenancy = &self.terms.tenancy;
        let excess = tenancy
            .check_quotas(&self.holdings, (&Default::default(), &Default::default()))
            .err()
            .map(|error| error.0);
        let noted = self
            .config_problem
            .iter()
            .chain(self.metrics.as_ref().err())
            .chain(&self.accounting.failure)
            .chain(self.troubles.values())
            .chain(&self.matches.problems);
        noted
            .cloned()
            .chain(self.store.problems())
            .chain(paths)
            .chain(owners)
            .chain(missing)
            .chain(excess)
            .chain(self.network_problems())
            .chain(self.directory.iter().flat_map(|directory| directory.problems()))
            .chain(self.cluster.iter().flat_map(|cluster| cluster.problems()))
            .collect()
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
                .filter(|(name, path)| {
                    path.id.is_none() && self.standing(name, path).0 != PathState::Matching
                })
                .map(|(name, _)| name.clone())
                .collect(),
            unadmitted: self.unadmitted.keys().cloned().collect(),
            metrics: self.metrics.iter().flatten().find_map(|endpoint| Some(endpoint.address()?.to_string())),
            network: self.network_view(),
            problems: self.problems(),
            throttling: self.throttling(),
        }
    }
}
