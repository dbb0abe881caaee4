//! Making the kernel's state match the book.

use super::measure::Look;
use super::plan::Plan;
use super::{Kernel, Warden};
use crate::inputs::Input;
use crate::{cgroups, now};
use anyhow::{Context, Result};
use pathwarden_bpf::{CgroupId, Scheduler, ServerId};
use pathwarden_policies::admission::{Server, Servers};
use pathwarden_policies::{Bandwidth, CgroupPath, PathName, Reservation};
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::Duration;

type Placed = (CgroupId, Option<Reservation>);

struct Host<'a> {
    scheduler: &'a Scheduler,
    paths: &'a BTreeMap<PathName, Placed>,
}

impl Servers for Host<'_> {
    type Id = ServerId;
    type Error = io::Error;

    fn now(&self) -> Duration {
        now()
    }

    fn start(&mut self, path: &PathName, server: Server, start: Duration) -> io::Result<ServerId> {
        self.scheduler.start_server(self.paths[path].0, server, start)
    }

    fn stop(&mut self, id: ServerId) -> io::Result<Duration> {
        self.scheduler.stop_server(id)
    }

    fn hand_over(&mut self, id: ServerId, not_before: Duration) -> io::Result<Duration> {
        self.scheduler.hand_over(id, not_before)
    }
}

impl Warden {
    pub(super) fn attach_hooks(&mut self) -> Result<()> {
        if self.accounting.hooks.is_none() {
            self.inputs.add(&self.accounting.attach()?.bell, Input::Bell)?;
            self.renew_tenures(&self.tenures.keys().cloned().collect());
            self.sample_host();
            self.sample_all();
        }
        Ok(())
    }

    pub(super) fn attach(&mut self) -> Result<()> {
        self.attachment.check()?;
        self.attach_hooks()?;
        self.kernel = Kernel::default();
        let live = self.attachment.attach()?;
        Ok(self.inputs.add(&live.events, Input::Scheduler)?)
    }

    /// A template counts as a path, so that its jobs do not each wait for the scheduler to load.
    pub(super) fn needs_scheduler(&self) -> bool {
        let mut templates = self.terms.templates.values().map(|template| &template.settings.path);
        let would_help =
            self.metered > 0 || templates.any(|path| path.reservation.is_some() || path.is_metered());
        !self.is_off && (!self.book.is_empty() || (would_help && self.attachment.check().is_ok()))
    }

    /// Attaches or detaches the hooks and the scheduler as the paths need, and carries out `plan`.
    /// Returns when the last new server starts.
    pub(super) fn deploy(&mut self, mut plan: Plan) -> Duration {
        let was_off = std::mem::replace(&mut self.is_off, self.attachment.switch.is_off());
        plan.touched.append(&mut plan.restated);
        if was_off != self.is_off {
            plan.touched.extend(self.paths.keys().cloned());
            self.unsettled.extend(self.terms.owners.keys().cloned());
        }
        let is_counting = !self.is_off && (!self.paths.is_empty() || !self.terms.templates.is_empty());
        if is_counting && self.accounting.failure.is_none() {
            // Its failure is kept for `status`.
            let _ = self.attach_hooks();
        }

        let (needed, was_live) = (self.needs_scheduler(), self.attachment.live.is_some());
        if needed && !was_live && self.attachment.retry_at().is_none_or(|retry| retry <= now()) {
            self.attach().unwrap_or_else(|error| self.attachment.back_off(format!("{error:#}")));
        }
        if self.attachment.live.is_some() && (self.kernel.paths.is_empty() || !needed) {
            plan.touched.extend(self.paths.keys().cloned());
        }
        plan.touched.extend(self.cut.iter().cloned());
        self.renew_tenures(&plan.touched);

        let in_force = self.apply(&plan).unwrap_or_else(|error| {
            // The kernel's state is in doubt, and a fresh scheduler has none.
            self.lose_scheduler();
            self.attachment.back_off(format!("{error:#}"));
            Duration::ZERO
        });
        if !needed && (was_live || self.attachment.retry_at().is_some()) {
            self.lose_scheduler();
        }
        self.deploy_network(&plan.touched, plan.has_new_terms);
        if self.accounting.has_lingered(is_counting) || (self.is_off && self.accounting.hooks.is_some()) {
            self.lose_hooks();
        }
        let is_metering = self.metered > 0
            || self.terms.templates.values().any(|template| template.settings.path.is_metered());
        self.accounting.hooks.iter_mut().for_each(|hooks| hooks.time_all_interrupts(is_metering));
        plan.touched.iter().for_each(|name| self.look(name, Look::Totals));
        self.close_idle_directory();
        self.offer_cpu();
        in_force
    }

    /// Reads the counters for the last time, and detaches.
    pub(super) fn lose_scheduler(&mut self) {
        self.sample_all();
        self.kernel = Kernel::default();
        self.attachment.detach().unwrap_or_else(|error| tracing::error!("{error:#}"));
        self.sample_all();
    }

    pub(super) fn lose_hooks(&mut self) {
        self.sample_all();
        self.sample_host();
        self.accounting.detach();
        self.sample_host();
        for name in self.tenures.keys().cloned().collect::<Vec<_>>() {
            self.charge(&name, |account| (account.conduct, account.levels) = Default::default());
        }
    }

    fn wanted(&self, name: &PathName) -> Option<Placed> {
        Some((self.paths.get(name)?.id?, self.book.get(name).map(|booking| booking.reservation)))
    }

    pub(super) fn wanted_servers(&self, name: &PathName) -> Vec<Server> {
        let bound = self.paths.get(name).filter(|path| path.id.is_some());
        bound.map(|path| self.book.granted(name, &path.caps)).unwrap_or_default()
    }

    fn is_outdated(&self, name: &PathName) -> bool {
        let sorted = |servers: Vec<Server>| servers.into_iter().collect::<BTreeSet<_>>();
        self.kernel.paths.get(name).copied() != self.wanted(name)
            || sorted(self.kernel.deployment.servers(name)) != sorted(self.wanted_servers(name))
    }

    /// Stops, then moves, then starts, so that no CPU is ever overbooked.
    fn apply(&mut self, plan: &Plan) -> Result<Duration> {
        if self.attachment.live.is_none() {
            return Ok(Duration::ZERO);
        }
        let reservable = self.book.reservable();
        self.stop_outdated(&plan.rebooked)?;
        for step in &plan.moves {
            self.with_servers(|deployment, host| deployment.shift(host, reservable, step))?;
        }
        let outdated = self.stop_outdated(&plan.touched)?;
        self.replace_paths(&outdated)?;

        let mut in_force = Duration::ZERO;
        for name in outdated.iter().filter(|name| self.kernel.paths.contains_key(name)).collect::<Vec<_>>() {
            let (cgroup, servers) = (self.paths[name].cgroup.clone(), self.wanted_servers(name));
            let start = self.with_servers(|deployment, host| {
                deployment.start(host, reservable, name, &cgroup, &servers)
            })?;
            in_force = in_force.max(start);
        }
        self.withhold(plan)?;
        Ok(in_force)
    }

    fn with_servers<T>(
        &mut self,
        work: impl FnOnce(&mut pathwarden_policies::admission::Deployment<ServerId>, &mut Host) -> io::Result<T>,
    ) -> Result<T> {
        let scheduler = self.attachment.scheduler().context("the scheduler is not attached")?;
        let Kernel { paths, deployment, .. } = &mut self.kernel;
        work(deployment, &mut Host { scheduler, paths }).context("the scheduler refused a server")
    }

    pub(super) fn sweep(&mut self) {
        if self.attachment.live.is_some() {
            self.with_servers(|deployment, host| deployment.sweep(host))
                .unwrap_or_else(|error| tracing::error!("{error:#}"));
        }
    }

    fn stop_outdated(&mut self, names: &BTreeSet<PathName>) -> Result<Vec<PathName>> {
        let outdated: Vec<_> = names.iter().filter(|name| self.is_outdated(name)).cloned().collect();
        for name in &outdated {
            self.with_servers(|deployment, host| deployment.stop(host, name))?;
        }
        Ok(outdated)
    }

    /// A path that stays on its cgroup is replaced in one step, so its tasks are never let go.
    fn replace_paths(&mut self, names: &[PathName]) -> Result<()> {
        let changes =
            names.iter().map(|name| (name, self.kernel.paths.get(name).copied(), self.wanted(name)));
        let changes: Vec<_> = changes.filter(|(_, old, new)| old != new).collect();
        changes.iter().for_each(|(name, ..)| self.sample_scheduler(name));

        let scheduler = self.attachment.scheduler().context("the scheduler is not attached")?;
        let taken: BTreeSet<CgroupId> =
            changes.iter().filter_map(|(.., new)| Some(new.as_ref()?.0)).collect();
        for (name, old, new) in changes {
            self.kernel.paths.remove(name);
            if let Some((id, _)) = old.filter(|(id, _)| !taken.contains(id)) {
                scheduler.remove_path(id)?;
            }
            let Some((id, reservation)) = new else { continue };
            match scheduler.set_path(id, name, reservation) {
                Ok(()) => drop(self.kernel.paths.insert(name.clone(), (id, reservation))),
                // The cgroup has just gone, and a notice of that is on its way.
                Err(error) if error.kind() == io::ErrorKind::NotFound => scheduler.remove_path(id)?,
                Err(error) => {
                    return Err(error).with_context(|| format!("the scheduler refused path \"{name}\""));
                }
            }
        }
        Ok(())
    }

    /// Tells the scheduler how much of each `cpu.max` above the plan's paths their reservations need.
    fn withhold(&mut self, plan: &Plan) -> Result<()> {
        let scheduler = self.attachment.scheduler().context("the scheduler is not attached")?;
        let paths = || plan.touched.iter().filter_map(|name| self.paths.get(name));
        let capped: BTreeSet<&CgroupPath> =
            paths().flat_map(|path| &path.caps).map(|cap| &cap.cgroup).collect();
        let above: BTreeSet<CgroupPath> =
            paths().map(|path| &path.cgroup).chain(&plan.vacated).flat_map(CgroupPath::lineage).collect();

        for cgroup in above {
            let (old, needed) = (self.kernel.withheld.remove(&cgroup), self.book.booked_under(&cgroup));
            let matters = needed > Bandwidth::ZERO && (old.is_some() || capped.contains(&cgroup));
            let new = matters.then(|| cgroups::id(&cgroup)).flatten();
            if let Some(id) = old.filter(|_| old != new) {
                scheduler.withhold(id, Bandwidth::ZERO)?;
            }
            if let Some(id) = new {
                scheduler.withhold(id, needed)?;
                self.kernel.withheld.insert(cgroup, id);
            }
        }
        Ok(())
    }
}
