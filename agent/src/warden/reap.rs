//! Ending a path's processes, and taking back what they held.
//!
//! The loop does the common case itself: a kill, the bell, and `rmdir`. Whatever could take long
//! goes to a thread (`crate::reclaim`).

use super::change::Mode;
use super::events::{EXIT, Verdict};
use super::measure::Look;
use super::{Path, Remains, Warden};
use crate::definition::Definition;
use crate::ledger::{Figures, Payer};
use crate::reclaim::{Cleanup, Namespaces, Outcome, Victim, Workshop};
use crate::{cgroups, conduct, effort, now};
use pathwarden_api::{Event, Measure, Origin, Reclaimed};
use pathwarden_bpf::plumbing::nanoseconds;
use pathwarden_host::systemd;
use pathwarden_policies::PathName;
use pathwarden_policies::limits::Action;
use std::collections::BTreeSet;
use std::time::Duration;
use tokio::sync::oneshot;

/// How long the loop waits for killed processes before a thread takes that over.
const QUICK_DEATH: Duration = Duration::from_millis(200);
/// The kernel charges memory in batches of this, and its figures show no less.
const UNCOUNTED_BYTES: u64 = 256 << 10;

pub(super) struct Reap {
    event: Event,
    payer: Payer,
    victim: Victim,
    outcome: Outcome,
    /// What the cgroup's memory was when the ending began.
    memory: Option<u64>,
    /// While the loop has it: when to give up waiting, and the work for a thread.
    dying: Option<(Duration, Cleanup)>,
    waiters: Vec<oneshot::Sender<Event>>,
}

impl Reap {
    pub(super) fn is_orderly(&self) -> bool {
        self.event.action == Action::Destroy
    }

    pub(super) fn handover_at(&self) -> Option<Duration> {
        self.dying.as_ref().map(|dying| dying.0)
    }
}

/// Whether a path can have left sockets or IPC objects behind.
fn may_have_remnants(victim: &Victim) -> bool {
    victim
        .account()
        .is_none_or(|account| account.sent.packets + account.abandoned_sockets + account.ipc_objects > 0)
}

impl Warden {
    /// The ending of the processes that `name` has now.
    pub(super) fn reap_of(&self, name: &PathName) -> Option<&Reap> {
        self.reaps.get(&self.tenures.get(name)?.reap?).filter(|reap| !reap.victim.has_successor())
    }

    fn settle(&mut self, name: &PathName) {
        self.charge(name, |books| books.conduct.spell.iter_mut().for_each(|spell| spell.is_settled = true));
    }

    /// Ends a path for a limit, unless it must be spared.
    pub(super) fn condemn(&mut self, name: &PathName, verdict: Verdict) {
        if self.reap_of(name).is_some_and(|reap| reap.event.action >= verdict.action) {
            return;
        }
        match self.shield(&self.paths[name].cgroup) {
            None => drop(self.end(std::slice::from_ref(name), &verdict)),
            Some(shield) => {
                let mut event = self.draft(name, &verdict);
                event.problems.push(format!("spared, because it holds {shield}"));
                self.publish(&self.paths[name].payer(), Figures::new(), &mut event);
                self.settle(name);
            }
        }
    }

    /// Each path that would end with `names`, inner ones first, and its verdict.
    pub(super) fn doomed_with(&self, names: &[PathName], verdict: &Verdict) -> Vec<(PathName, Verdict)> {
        let named: BTreeSet<_> = names.iter().collect();
        let inside: BTreeSet<_> =
            names.iter().flat_map(|name| self.paths_under(&self.paths[name].cgroup)).collect();
        let was_started_from = |job: &Definition, parent: &PathName| {
            // A path that has since been made with the same name may be anybody's.
            let is_that_one = |parent: &Definition| parent.born <= job.born || parent.origin == Origin::Match;
            inside.contains(parent) && is_that_one(&self.paths[parent].definition)
        };
        let started = self.jobs.keys().filter(|job| {
            let path = self.paths.get(*job).filter(|Path { definition, .. }| {
                definition.provenance.parents.iter().any(|parent| was_started_from(definition, parent))
            });
            verdict.rule != EXIT
                && !inside.contains(job)
                && path.is_some_and(|path| self.shield(&path.cgroup).is_none())
        });
        let crossing = self.paths_crossing(&inside).filter(|client| {
            verdict.rule != EXIT
                && !inside.contains(client)
                && self.shield(&self.paths[client].cgroup).is_none()
        });
        let mut all: Vec<_> = inside
            .iter()
            .chain(started)
            .chain(crossing)
            .filter(|name| self.tenures.contains_key(name))
            .collect();
        all.sort_by_key(|name| std::cmp::Reverse(&self.paths[name].cgroup));
        all.into_iter()
            .map(|name| {
                (name.clone(), if named.contains(name) { verdict.clone() } else { verdict.inherited() })
            })
            .collect()
    }

    /// Ends `names`, the paths inside or crossing them, and the jobs started from them. None of them is shielded.
    pub(super) fn end(&mut self, names: &[PathName], verdict: &Verdict) -> Vec<oneshot::Receiver<Event>> {
        let doomed = self.doomed_with(names, verdict);
        let end_one = |(name, verdict): (PathName, Verdict)| {
            let (began, (waiter, event)) = (effort(), oneshot::channel());
            let number = match self.reap_of(&name).and(self.tenures[&name].reap) {
                Some(number) => self.hasten(number, verdict.action),
                None => self.begin_reap(&name, &verdict),
            };
            self.unjudged.entry(name).or_default();
            if let Some(reap) = self.reaps.get_mut(&number) {
                reap.waiters.push(waiter);
                reap.outcome.cost += effort() - began;
            }
            event
        };
        doomed.into_iter().map(end_one).collect()
    }

    /// A kill overtakes a destroy that is still waiting.
    fn hasten(&mut self, number: u64, action: Action) -> u64 {
        if let Some(reap) = self.reaps.get_mut(&number).filter(|reap| reap.event.action < action) {
            let victim = reap.victim.clone();
            reap.event.action = action;
            reap.outcome.note("kill it", std::thread::Builder::new().spawn(move || victim.kill()));
        }
        number
    }

    fn begin_reap(&mut self, name: &PathName, verdict: &Verdict) -> u64 {
        let number = self.next_number();
        let (path, tenure) = (&self.paths[name], &self.tenures[name]);
        let victim = Victim::new(path.cgroup.clone(), tenure.id, self.accounting.accounts().cloned());
        let nested: Vec<_> =
            self.by_cgroup.range(path.cgroup.descendants()).map(|(cgroup, _)| cgroup.clone()).collect();

        let (processes, memory) =
            (cgroups::processes(&path.cgroup), cgroups::number(&path.cgroup, "memory.current"));
        let mut outcome = Outcome::default();
        outcome.count(Reclaimed::Processes, processes.len() as f64);
        let namespaces =
            if may_have_remnants(&victim) { Namespaces::of(&processes) } else { Namespaces::default() };
        // Only a limit blames a client, whose connection goes with the processes.
        let culprit = verdict.figures.and_then(|_| self.culprit(name));
        let eviction = self.eviction_of(name);
        let at_once =
            verdict.action == Action::Kill && eviction.is_none() && systemd::unit_of(&path.cgroup).is_none();
        let is_killed = at_once && victim.kill().is_ok();

        let (action, ending) =
            ((verdict.rule != EXIT).then_some(verdict.action), path.settings().ending.clone());
        let cleanup =
            Cleanup { victim: victim.clone(), action, ending, nested, namespaces, eviction, workshop: None };
        let dying = Some((if is_killed { now() + QUICK_DEATH } else { now() }, cleanup));
        let penalised = culprit.map(|culprit| self.penalise_culprit(culprit).map_err(std::io::Error::other));
        let penalised = penalised.and_then(|given| outcome.note("penalise its client", given)).is_some();
        let reap = Reap {
            event: Event { penalised, ..self.draft(name, verdict) },
            payer: path.payer(),
            victim,
            outcome,
            memory,
            dying,
            waiters: Vec::new(),
        };
        self.reaps.insert(number, reap);
        self.tenures.get_mut(name).into_iter().for_each(|tenure| tenure.reap = Some(number));
        number
    }

    /// Finishes `name`'s ending, or hands it on, if its processes have gone.
    pub(super) fn check_on_dying(&mut self, name: &PathName) {
        let Some((tenure, number)) = self.tenures.get(name).and_then(|tenure| Some((tenure, tenure.reap?)))
        else {
            return;
        };
        let Some(Reap { victim, dying: Some((_, cleanup)), .. }) = self.reaps.get(&number) else { return };
        let is_empty = self.spell(name).is_none_or(|spell| spell.is_over);
        if tenure.account.is_some() && !is_empty && !victim.has_successor() {
            return;
        }
        let has_files = || {
            cgroups::number(&victim.cgroup, "memory.current") > Some(UNCOUNTED_BYTES)
                && cgroups::figure(&victim.cgroup, "memory.stat", "file") > Some(0)
        };
        let ending = &cleanup.ending;
        match ending.destructors.is_empty()
            && cleanup.action == Some(Action::Kill)
            && !may_have_remnants(victim)
            && !has_files()
        {
            true => self.finish_reap(number, Outcome::default()),
            false => self.hand_over(number),
        }
    }

    pub(super) fn hand_over_slow_reaps(&mut self) {
        let slow = self.reaps.iter().filter(|(_, reap)| reap.handover_at().is_some_and(|due| due <= now()));
        slow.map(|(&number, _)| number)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|number| self.hand_over(number));
    }

    fn workshop(&mut self, number: u64, event: &Event) -> anyhow::Result<Workshop> {
        let path =
            self.paths.get(&event.path).ok_or_else(|| anyhow::anyhow!("the path has been released"))?;
        let (cgroup, provenance) = (self.home.workshop(&event.owner, number), &path.definition.provenance);
        let knobs = conduct::knobs(&provenance.floor, &path.settings().limits, std::iter::empty());
        self.home.make(&cgroup)?;
        knobs
            .keys()
            .filter_map(|knob| knob.controller())
            .try_for_each(|controller| cgroups::enable(&cgroup, controller))?;
        self.unsettled.insert(event.owner.clone());
        let environment = vec![
            ("PATHWARDEN_PATH", event.path.to_string()),
            ("PATHWARDEN_OWNER", event.owner.to_string()),
            ("PATHWARDEN_RULE", event.rule.clone()),
            ("PATHWARDEN_ACTION", event.action.to_string()),
        ];
        Ok(Workshop { cgroup, knobs, registrars: provenance.registrars.clone(), environment })
    }

    fn hand_over(&mut self, number: u64) {
        let Some(reap) = self.reaps.get_mut(&number) else { return };
        let (Some((_, mut cleanup)), event) = (reap.dying.take(), reap.event.clone()) else { return };
        let mut outcome = Outcome::default();
        if !cleanup.ending.destructors.is_empty() || !cleanup.ending.hooks.is_empty() {
            let workshop =
                self.workshop(number, &event).map_err(|error| std::io::Error::other(format!("{error:#}")));
            cleanup.workshop = outcome.note("run its destructors", workshop);
        }
        let desk = self.desk.clone();
        let started = std::thread::Builder::new().name("reclaim".into()).spawn(move || {
            let outcome = cleanup.run();
            desk.tell(move |warden| warden.finish_reap(number, outcome));
        });
        match outcome.note("start a thread to reclaim it", started) {
            Some(_) => {
                self.reaps.get_mut(&number).into_iter().for_each(|reap| reap.outcome.add(outcome.clone()))
            }
            None => self.finish_reap(number, outcome),
        }
    }

    fn finish_reap(&mut self, number: u64, more: Outcome) {
        let (began, Some(Reap { mut event, payer, victim, mut outcome, memory, waiters, .. })) =
            (effort(), self.reaps.remove(&number))
        else {
            return;
        };
        outcome.add(more);
        let left = cgroups::number(&victim.cgroup, "memory.current").unwrap_or(0);
        outcome.count(Reclaimed::MemoryBytes, memory.unwrap_or(0).saturating_sub(left) as f64);
        if self.tenures.get(&event.path).is_some_and(|tenure| tenure.reap == Some(number)) {
            self.clear_away(&event.path, &victim, &mut outcome);
        } else if self.is_job(&event.path) && !self.jobs.contains_key(&event.path) {
            self.end_job(&event.path);
        }

        let cost =
            Figures::from([(Measure::CpuCleanupSeconds, nanoseconds(outcome.cost + (effort() - began)))]);
        (event.reclaimed, event.problems) = (outcome.reclaimed, outcome.problems);
        if event.rule == EXIT && event.problems.is_empty() {
            self.ledger.record(&event.path, &payer, cost, None);
        } else {
            self.publish(&payer, cost, &mut event);
        }
        waiters.into_iter().for_each(|waiter| drop(waiter.send(event.clone())));
    }

    /// Removes a cgroup of our making. A job goes with it, and any other path gets a new one.
    fn clear_away(&mut self, name: &PathName, victim: &Victim, outcome: &mut Outcome) {
        self.tenures.get_mut(name).into_iter().for_each(|tenure| tenure.reap = None);
        // The last of its figures, unless the bell has brought them.
        self.look(name, if self.accounting.hooks.is_some() { Look::Nothing } else { Look::Totals });
        let is_succeeded = victim.has_successor();
        if !is_succeeded {
            self.settle(name);
        }
        let path = &self.paths[name];
        let (is_job, reservation) = (self.is_job(name), path.reservation());
        let may_go = path.is_own() && !is_succeeded && self.paths_under(&path.cgroup).len() == 1;
        let is_removed =
            may_go && outcome.note("remove its cgroup", cgroups::remove(&victim.cgroup)).is_some();
        outcome.count(Reclaimed::Cgroups, f64::from(is_removed));
        if is_job {
            outcome.count(
                Reclaimed::ReservedCpus,
                reservation.map_or(0.0, |reservation| reservation.bandwidth().cpus()),
            );
            self.release_job(name);
        } else if is_removed {
            self.redeploy(&[name.clone()].into());
        }
    }

    pub(super) fn release_job(&mut self, name: &PathName) {
        let cgroup = self.paths.get(name).map(|path| path.cgroup.clone());
        if let Err(failure) = self.put_record(name, None, Mode::Strict) {
            tracing::error!(path = %name, "cannot release the job: {failure}");
        }
        cgroup
            .and_then(|cgroup| self.orphans.get_mut(&cgroup))
            .into_iter()
            .for_each(|remains| *remains = Remains::Killed);
    }
}
