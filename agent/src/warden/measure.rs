//! Bringing the ledger up to date.

use super::requests::not_found;
use super::{Path, Tenure, Warden};
use crate::attachment::OFF;
use crate::ledger::{Account, Figures};
use crate::reading::{Depth, Reading, Subject};
use crate::survey::Survey;
use crate::{cgroups, now};
use anyhow::Context;
use pathwarden_api::{Cause, Failure, PathState};
use pathwarden_bpf::Accounts;
use pathwarden_host::{knobs, systemd};
use pathwarden_policies::limits::Resource;
use pathwarden_policies::{CgroupPath, OwnerName, PathName};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

/// A level that was read longer ago than this is no ground for an action.
const FRESH: Duration = Duration::from_secs(1);

/// What a look at a path has to go on, besides what BPF has counted.
pub(super) enum Look {
    Nothing,
    Totals,
    Survey(Option<Reading>),
}

impl Path {
    pub(super) fn subject(&self, depth: Depth) -> Option<Subject> {
        let ceilings = self.settings().limits.iter().filter(|(resource, limit)| limit.is_ceiling(**resource));
        let ceilings = ceilings.map(|(&resource, _)| resource).collect();
        Some(Subject { cgroup: self.cgroup.clone(), id: self.id?, depth, ceilings })
    }
}

impl Warden {
    pub(super) fn charge<T>(&mut self, name: &PathName, work: impl FnOnce(&mut Account) -> T) -> Option<T> {
        Some(self.ledger.charge(name, &self.paths.get(name)?.payer(), work))
    }

    /// Gives each of `names` a tenure on the cgroup that it has now, and on no other.
    pub(super) fn renew_tenures(&mut self, names: &BTreeSet<PathName>) {
        for name in names {
            let id = self.paths.get(name).and_then(|path| path.id);
            if self.tenures.get(name).is_some_and(|tenure| Some(tenure.id) != id) {
                self.end_tenure(name);
            }
        }
        for name in names {
            let Some(path @ Path { id: Some(id), cgroup, .. }) = self.paths.get(name) else { continue };
            let inherits = path.settings().domain.as_ref().is_some_and(|domain| domain.inherits);
            let (id, cgroup, turned) = (*id, cgroup.clone(), Default::default());
            let fresh =
                Tenure { cgroup, id, account: None, asked: None, turned, cpu_limits: None, reap: None };
            let tenure = self.tenures.entry(name.clone()).or_insert(fresh);
            // Its settings, its controllers or the scheduler may have changed.
            (tenure.asked, tenure.cpu_limits) = (None, None);
            self.by_id.insert(id, name.clone());
            let open = |accounts: &Arc<Accounts>| match (
                accounts.open_account(id, inherits)?,
                self.attachment.scheduler(),
            ) {
                (true, Some(scheduler)) => scheduler.refresh_path(id),
                _ => Ok(()),
            };
            if let Some(Err(error)) = self.accounting.accounts().map(open) {
                tracing::error!(path = %name, "cannot open an account: {error}");
            }
            // So may whatever it was spared for.
            self.charge(name, |books| {
                books.conduct.spell.iter_mut().for_each(|spell| spell.is_settled &= spell.is_over)
            });
        }
    }

    fn end_tenure(&mut self, name: &PathName) {
        let Some(Tenure { cgroup, id, turned, .. }) = self.tenures.remove(name) else { return };
        self.by_id.remove(&id);
        self.troubles.remove(&cgroup);
        self.vigil.forget(name);
        self.accounting.accounts().into_iter().for_each(|accounts| accounts.close_account(id));
        for knob in turned.into_keys() {
            if let Err(error) = knobs::give_back(id, knob) {
                tracing::error!(path = %name, "cannot put {} of {cgroup} back: {error}", knob.file());
            }
        }
        if let Some(Err(error)) = cgroup.unit().map(|unit| systemd::stop_counting(Some(unit))) {
            tracing::error!(path = %name, "cannot put the accounting of {cgroup} back: {error}");
        }
        self.charge(name, |account| account.levels.clear());
    }

    /// Brings `name`'s totals up to date, after those of the paths inside it.
    pub(super) fn sample(&mut self, name: &PathName) {
        if let Some(cgroup) = self.paths.get(name).map(|path| path.cgroup.clone()) {
            self.sample_under(&cgroup);
        }
    }

    pub(super) fn sample_all(&mut self) {
        self.sample_under(&CgroupPath::root());
    }

    fn sample_under(&mut self, cgroup: &CgroupPath) {
        self.paths_under(cgroup).iter().rev().for_each(|name| self.look(name, Look::Totals));
    }

    pub(super) fn sample_scheduler(&mut self, name: &PathName) {
        let (Some(live), Some(&(id, reservation))) = (&self.attachment.live, self.kernel.paths.get(name))
        else {
            return;
        };
        let counters = reservation.and_then(|_| live.scheduler.counters(id).ok()?);
        let cap = live.scheduler.throttling_of(id).map(|throttling| ((live.serial, id), throttling.time));
        self.charge(name, |account| {
            counters.into_iter().for_each(|counters| account.observe_scheduler(counters));
            cap.into_iter().for_each(|(source, time)| account.observe_cap(source, time));
        });
    }

    pub(super) fn sample_host(&mut self) {
        let time = self.accounting.accounts().and_then(|accounts| accounts.host_time());
        self.ledger.observe_host(time);
    }

    /// Has the scheduler record its turns `until` then, and returns the hooks that record the rest.
    pub fn prepare_recording(&mut self, until: Duration) -> anyhow::Result<Arc<Accounts>> {
        anyhow::ensure!(!self.is_off, OFF);
        self.attach_hooks()?;
        // If no path needs them, they stay as long as after any other use.
        self.accounting.detach_at = None;
        self.deploy(Default::default());
        self.attachment.scheduler().map(|scheduler| scheduler.record(until)).transpose()?;
        self.accounting.accounts().cloned().context("the accounting hooks are not attached")
    }

    pub fn enter_reading(&mut self, name: &PathName, reading: Option<Reading>) {
        self.look(name, Look::Survey(reading));
    }

    /// Enters all that is known of `name`, and leaves it to be judged.
    pub(super) fn look(&mut self, name: &PathName, look: Look) {
        let Some(path) = self.paths.get(name) else {
            self.cut.remove(name);
            return;
        };
        let (subject, is_client) = (path.subject(Depth::default()), path.settings().client.is_some());
        if !matches!(look, Look::Nothing) {
            self.sample_gate(name);
        }
        let Some(subject) = subject else { return self.note_standing(name) };
        let (id, books) = (subject.id, self.ledger.paths.get(name).cloned().unwrap_or_default());
        // A thread that stays past its run time rings at every switch, so only a survey answers it.
        let is_ringing =
            books.conduct.spell.as_ref().is_some_and(|spell| spell.breaches.contains_key(&Resource::RunTime));
        let answers = matches!(look, Look::Survey(_)) || !is_ringing;
        let account = self.accounting.accounts().and_then(|accounts| accounts.read(id, answers));
        let populated = account.is_some_and(|account| {
            // A path that borrows its threads has one spell for as long as it has its cgroup.
            is_client || account.populated.unwrap_or_else(|| cgroups::is_populated(&subject.cgroup))
        });

        let needs_totals = account.is_some_and(|account| books.conduct.needs_totals(id, &account, populated));
        drop(books);
        let totals = (needs_totals || matches!(look, Look::Totals)).then(|| subject.read(None));
        let surveyed =
            if let Look::Survey(reading) = look { reading.filter(|reading| reading.id == id) } else { None };

        self.sample_scheduler(name);
        if is_client || surveyed.is_some() || totals.is_some() {
            self.sample_crossings(name);
        }
        self.report_strays(name);
        for reading in surveyed.iter().chain(&totals) {
            let nested = self.charge(name, |books| books.observe_cgroup(reading)).unwrap_or_default();
            if let Some(outer) = self.enclosing(&subject.cgroup).cloned() {
                self.charge(&outer, |books| books.cede(&nested));
            }
        }
        if surveyed.is_some() || totals.is_some() {
            self.note_standing(name);
        }

        let levels = self.charge(name, |books| {
            let mut levels = Figures::new();
            let Some(account) = account else { return levels };
            levels = books.observe_hooks(&account);
            books.conduct.follow(id, &account, populated, &books.sums.totals);
            let began = books.conduct.spell.as_ref().map_or(Duration::MAX, |spell| spell.began);
            let of_this_spell =
                surveyed.filter(|reading| reading.began >= began && now() < reading.began + FRESH);
            levels.extend(of_this_spell.into_iter().flat_map(|reading| reading.levels));
            levels
        });
        self.unjudged.entry(name.clone()).or_default().extend(levels.unwrap_or_default());
        self.tenures.get_mut(name).into_iter().for_each(|tenure| tenure.account = account);
    }

    /// Notes whether `name` is going short for a cause outside the scheduler.
    fn note_standing(&mut self, name: &PathName) {
        let path = &self.paths[name];
        self.cut.remove(name);
        if self.book.get(name).is_some_and(|booking| booking.servers != self.book.granted(name, &path.caps)) {
            self.cut.insert(name.clone());
        }
        let cause = match self.standing(name, path).0 {
            PathState::Unadmitted => Some(Cause::Capacity),
            PathState::Suspended => Some(Cause::Detached),
            PathState::Active if self.cut.contains(name) => Some(Cause::CpuMax),
            _ => None,
        };
        let bandwidth = path.reservation().map(|reservation| reservation.bandwidth());
        self.charge(name, |account| account.observe_deprivation(cause.zip(bandwidth)));
    }

    /// `depth` gives `None` for a path whose files need not be read.
    pub(super) fn survey(
        &self,
        names: Vec<PathName>,
        depth: impl Fn(&PathName, &Path) -> Option<Depth>,
    ) -> Survey {
        let subject = |name: PathName| {
            let path = &self.paths[&name];
            let subject = depth(&name, path).and_then(|depth| path.subject(depth));
            (name, subject)
        };
        Survey {
            subjects: names.into_iter().rev().map(subject).collect(),
            accounts: self.accounting.accounts().cloned(),
        }
    }

    /// Of one owner's paths and those inside them, or of all.
    pub fn survey_of_all(&self, owner: Option<&OwnerName>) -> Survey {
        let mut names = self.paths_under(&CgroupPath::root());
        if let Some(owner) = owner {
            names.retain(|name| {
                self.paths_over(&self.paths[name].cgroup)
                    .any(|outer| self.paths[outer].settings().owner == *owner)
            });
        }
        self.survey(names, |_, _| Some(Depth::FULL))
    }

    pub fn survey_of(&self, name: &PathName) -> Result<Survey, Failure> {
        if self.terms.templates.contains_key(name) {
            return Err(Failure::NotFound {
                message: format!("\"{name}\" is a template; `pathctl list` shows its figures"),
            });
        }
        let path = self.paths.get(name).ok_or_else(|| not_found(name))?;
        Ok(self.survey(self.paths_under(&path.cgroup), |_, _| Some(Depth::FULL)))
    }
}
