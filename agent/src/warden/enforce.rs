//! Holding paths to their limits, and owners to their quotas.
//!
//! Nothing here is a one-off command. A path's knobs, its limits in the scheduler and its end all
//! follow from its settings and its breaches, so an agent that starts afresh arrives at the same.

use super::events::Verdict;
use super::{Path, Warden};
use crate::cgroups;
use crate::conduct::{self, Sight, Spell};
use crate::ledger::Figures;
use anyhow::{Context, Result};
use pathwarden_bpf::CgroupId;
use pathwarden_host::knobs::{self, Knob, Knobs};
use pathwarden_policies::limits::{Action, Resource};
use pathwarden_policies::owners::Allowance;
use pathwarden_policies::{CgroupPath, OwnerName, PathName};
use std::collections::BTreeSet;
use std::time::Duration;

impl Path {
    /// Gives its cgroup the controllers that its limits are read from or act through.
    pub(super) fn enable_controllers(&self) -> Result<()> {
        let mut needed: BTreeSet<_> =
            self.definition.provenance.floor.keys().filter_map(|knob| knob.controller()).collect();
        for (&resource, limit) in &self.settings().limits {
            needed.extend(
                limit
                    .actions()
                    .filter_map(|action| conduct::knob_for(resource, limit, action)?.0.controller()),
            );
            needed.extend(match resource {
                Resource::Memory | Resource::KernelMemory | Resource::SocketBuffers => Some("memory"),
                Resource::Threads if limit.is_ceiling(resource) => Some("pids"),
                Resource::BlockIo => Some("io"),
                _ => None,
            });
        }
        needed.into_iter().try_for_each(|controller| cgroups::enable(&self.cgroup, controller))
    }
}

/// Takes a cgroup from the knobs it has `turned` to those `wanted`. One failure does not stop the rest.
fn turn(cgroup: &CgroupPath, id: CgroupId, turned: &mut Knobs, wanted: Knobs) -> Result<()> {
    let old = std::mem::replace(turned, wanted);
    let loosened = old
        .into_keys()
        .filter(|knob| !turned.contains_key(knob))
        .map(|knob| (knob, knobs::give_back(id, knob)));
    let tightened = turned.iter().map(|(&knob, &most)| (knob, knobs::tighten(cgroup, id, knob, most)));
    let results = tightened
        .chain(loosened)
        .map(|(knob, result)| result.with_context(|| format!("cannot set {}", knob.file())));
    results.fold(Ok(()), Result::and)
}

impl Warden {
    /// Does what follows from all that has been read or changed.
    pub fn act(&mut self) {
        loop {
            if let Some((name, levels)) = self.unjudged.pop_first() {
                self.judge(&name, &levels);
            } else if let Some(owner) = self.unsettled.pop_first() {
                self.enforce_quota(&owner);
            } else {
                return;
            }
        }
    }

    pub(super) fn spell(&self, name: &PathName) -> Option<&Spell> {
        self.ledger.paths.get(name)?.conduct.spell.as_ref()
    }

    /// What `cgroup`'s subtree holds that is never a victim.
    pub(super) fn shield(&self, cgroup: &CgroupPath) -> Option<String> {
        let protected = self.paths_under(cgroup).into_iter().find(|name| self.paths[name].settings().protect);
        let holds =
            |&(pid, _): &(i32, &str)| cgroups::of_process(pid).is_some_and(|place| place.is_within(cgroup));
        let vital = || [(1, "PID 1"), (std::process::id() as i32, "the agent")].into_iter().find(holds);
        protected.map(|name| format!("the protected path \"{name}\"")).or_else(|| Some(vital()?.1.to_owned()))
    }

    fn judge(&mut self, name: &PathName, levels: &Figures) {
        let (Some(path), Some(tenure)) = (self.paths.get(name), self.tenures.get(name)) else { return };
        let is_metered = self.attachment.live.is_some();
        let (due, doom) = self.ledger.charge(name, &path.payer(), |books| {
            let (Some(account), Some(spell)) = (&tenure.account, &mut books.conduct.spell) else {
                return Default::default();
            };
            let peak = &|file: &str| cgroups::number(&tenure.cgroup, file);
            let (totals, is_client) = (&books.sums.totals, path.settings().client.is_some());
            let sight = Sight { account, totals, levels, is_metered, is_client, peak };
            let found = (spell.judge(&path.settings().limits, &sight), spell.doom());
            books.conduct.spell.take_if(|spell| spell.is_over && found.1.is_none());
            found
        });
        if let Some((resource, breach)) = doom {
            self.condemn(name, Verdict::of_breach(resource, &breach));
        }
        self.enforce(name);
        for (resource, breach) in due.iter().filter(|(_, breach)| breach.in_effect() < Some(Action::Destroy))
        {
            let mut event = self.draft(name, &Verdict::of_breach(*resource, breach));
            let trouble = self
                .troubles
                .get(&self.paths[name].cgroup)
                .filter(|_| breach.in_effect() > Some(Action::Log));
            event.problems.extend(trouble.cloned());
            if breach.in_effect() == Some(Action::StopInput) {
                let shield = self.shield(&self.paths[name].cgroup);
                event.problems.extend(shield.map(|shield| format!("spared, because it holds {shield}")));
                event.problems.extend(self.network.failure.clone());
            }
            self.publish(&self.paths[name].payer(), Figures::new(), &mut event);
        }
        self.check_on_dying(name);
    }

    fn note_trouble(&mut self, cgroup: &CgroupPath, outcome: Result<()>) {
        let old = self.troubles.remove(cgroup);
        // The cgroup may have just gone, and a notice of that is on its way.
        if let Some(error) = outcome.err().filter(|_| cgroups::id(cgroup).is_some()) {
            let trouble = format!("limits on {cgroup} are not in force: {error:#}");
            if old.as_ref() != Some(&trouble) {
                tracing::error!("{trouble}");
            }
            self.troubles.insert(cgroup.clone(), trouble);
        }
    }

    fn enforce(&mut self, name: &PathName) {
        self.enforce_knobs(name);
        self.enforce_input(name);
        self.enforce_cpu_limits(name);
        let (limits, spell) = (&self.paths[name].settings().limits, self.spell(name));
        let totals = &self.ledger.paths[name].sums.totals;
        let is_metered = self.attachment.live.is_some();
        let alarm = spell
            .and_then(|spell| spell.next_look(limits, totals, is_metered, || cgroups::online_cpus().len()));
        let is_polled = spell.is_some_and(|spell| spell.needs_polling(limits));
        match self.tenures[name].account {
            Some(_) => self.vigil.keep(name, alarm, is_polled, !limits.is_empty()),
            None => self.vigil.forget(name),
        }
    }

    fn enforce_knobs(&mut self, name: &PathName) {
        let (path, tenure) = (&self.paths[name], &self.tenures[name]);
        // A path that is being destroyed must be able to run, to clean up.
        let breaches = self
            .spell(name)
            .filter(|_| self.reap_of(name).is_none())
            .into_iter()
            .flat_map(|spell| &spell.breaches);
        let mut asked = conduct::knobs(&path.definition.provenance.floor, &path.settings().limits, breaches);
        asked.retain(|_, _| !self.is_off);
        if tenure.asked.as_ref() == Some(&asked) {
            return;
        }
        let mut outcome =
            if tenure.asked.is_none() && !self.is_off { path.enable_controllers() } else { Ok(()) };
        let mut wanted = asked.clone();
        let is_harmless = |knob: &Knob| *knob == Knob::PidsMax && path.settings().protect;
        if !asked.keys().all(is_harmless)
            && let Some(shield) = self.shield(&path.cgroup)
        {
            wanted.retain(|knob, _| is_harmless(knob));
            outcome = Err(anyhow::anyhow!("it holds {shield}"));
        }
        let (cgroup, Some(tenure)) = (path.cgroup.clone(), self.tenures.get_mut(name)) else { return };
        let turned = turn(&cgroup, tenure.id, &mut tenure.turned, wanted);
        // After a failure, the next reading tries again.
        tenure.asked = turned.is_ok().then_some(asked);
        self.note_trouble(&cgroup, outcome.and(turned));
    }

    fn enforce_cpu_limits(&mut self, name: &PathName) {
        let (path, spell) = (&self.paths[name], self.spell(name));
        let is_being_destroyed = self.reap_of(name).is_some_and(|reap| reap.is_orderly());
        let may_halt = !spell.is_some_and(|spell| spell.is_settled) && !is_being_destroyed;
        let wanted = conduct::cpu_limits(&path.settings().limits, spell, may_halt);
        let is_client = path.settings().client.is_some();
        let used = spell
            .filter(|spell| !spell.is_over && !is_client)
            .map(|spell| spell.cpu_time(&self.ledger.paths[name].sums.totals));
        let (Some(accounts), Some(tenure)) = (self.accounting.accounts(), self.tenures.get_mut(name)) else {
            return;
        };
        let old = tenure.cpu_limits.replace(wanted);
        let is_unmetered = wanted == [None; 2] && tenure.account.is_some_and(|account| !account.is_metered);
        if old == Some(wanted) || is_unmetered {
            return;
        }
        let set = accounts.limit(tenure.id, wanted, Duration::from_nanos(used.unwrap_or(0)));
        // Tasks that join it later look at the account anyway.
        let scheduler = self.attachment.scheduler().filter(|_| used.is_some());
        match set.and_then(|()| scheduler.map_or(Ok(()), |scheduler| scheduler.refresh_path(tenure.id))) {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
                tracing::error!(path = %name, "cannot set CPU limits: {error}")
            }
            _ if is_client => self.refresh_guests(),
            _ => {}
        }
    }

    fn enforce_quota(&mut self, owner: &OwnerName) {
        let (cgroup, settings) = (self.home.cgroup_of(owner), self.terms.tenancy.owners.get(owner));
        let holding = self.holdings.of(owner);
        let left = |(allowance, knob)| Some((knob, holding.left_inside(&settings?.quota, allowance)?));
        let pairs = [(Allowance::Memory, Knob::MemoryMax), (Allowance::Threads, Knob::PidsMax)];
        let wanted: Knobs = pairs.into_iter().filter(|_| !self.is_off).filter_map(left).collect();
        let is_gone = settings.is_none() && !owner.is_root();

        let mut turned = self.quota_knobs.remove(owner).unwrap_or_default();
        if let Some(id) = cgroups::id(&cgroup).filter(|_| !owner.is_root()) {
            let is_settled = turned.0 == id && turned.1 == wanted && !self.troubles.contains_key(&cgroup);
            let outcome = if is_settled { Ok(()) } else { turn(&cgroup, id, &mut turned.1, wanted) };
            self.note_trouble(&cgroup, outcome);
            if is_gone {
                // It stays while released processes live in it.
                let _ = std::fs::remove_dir(cgroups::folder(&cgroup));
            } else {
                self.quota_knobs.insert(owner.clone(), (id, turned.1));
            }
        }
    }
}
