//! Paths from `pathctl run`. The caller moves into the path and then becomes the command, so the
//! terminal, signals and exit status need no go-between. The path lasts as long as that process.

use super::access::{check_additions, unknown_caller};
use super::change::{Mode, Outcome};
use super::events::Verdict;
use super::measure::Look;
use super::{Remains, Warden};
use crate::attachment::OFF;
use crate::caller::Caller;
use crate::cgroups;
use crate::definition::born_now;
use crate::inputs::Input;
use crate::record::{Kind, Process, Record};
use anyhow::{Context, bail};
use pathwarden_api::{Failure, Job};
use pathwarden_host::knobs::Knob;
use pathwarden_policies::workloads::Selector;
use pathwarden_policies::{Keys, OwnerName, PathName, PathSettings, Settings, TemplateSettings};
use std::io;
use std::os::unix::fs::MetadataExt;

pub(super) fn check_keys(keys: &Keys) -> Result<(), Failure> {
    match keys.keys().find(|key| *key == "cgroup" || Selector::is_key(key)) {
        Some(key) => Err(Failure::invalid(format!(
            "{key}: a job gets a cgroup of its own; use `pathctl create` for one that exists"
        ))),
        None => Ok(()),
    }
}

impl Warden {
    pub(super) fn is_job(&self, name: &PathName) -> bool {
        self.records.get(name).is_some_and(|record| matches!(record.kind, Kind::Job(_)))
    }

    pub(super) fn jobs_of(&self, template: &PathName) -> u64 {
        self.instances.get(template).into_iter().flat_map(|owners| owners.values()).sum()
    }

    fn is_free(&self, name: &PathName) -> bool {
        let is_taken_under = |owner| self.orphans.contains_key(&self.home.cgroup_of(owner).child_for(name));
        let root = OwnerName::default();
        !self.paths.contains_key(name)
            && !self.records.contains_key(name)
            && !self.terms.templates.contains_key(name)
            && (self.orphans.is_empty() || !self.terms.owners.keys().chain([&root]).any(is_taken_under))
    }

    fn free_name(&mut self, job: &Job) -> PathName {
        let mut suggestions = PathName::suggestions(job.program.rsplit('/').next().unwrap_or_default());
        loop {
            let instance = job.template.as_ref().map(|template| template.instance(self.next_number()));
            if let Some(name) = instance.or_else(|| suggestions.next()).filter(|name| self.is_free(name)) {
                return name;
            }
        }
    }

    /// The template's keys with the job's own, if it has room for one more.
    fn instantiate(&self, name: &PathName, additions: &Keys, caller: &Caller) -> Result<Keys, Failure> {
        let missing = || Failure::NotFound {
            message: format!("there is no template \"{name}\"; `pathctl list` shows those there are"),
        };
        let template = self.terms.templates.get(name).ok_or_else(missing)?;
        let running = self.jobs_of(name) + self.matches.pods_of(name);
        if template.settings.concurrency.is_some_and(|most| running >= most) {
            return Err(Failure::refused(format!(
                "template \"{name}\" has {running} running, which is its concurrency"
            )));
        }
        if !caller.is_root() {
            check_additions(&template.keys, additions)?;
        }
        Ok(TemplateSettings::path_keys(template.keys.changed(additions)))
    }

    pub(super) fn start_job(&mut self, job: Job, caller: &Caller) -> Outcome {
        PathSettings::check_names(&job.settings)?;
        check_keys(&job.settings)?;
        let keys = match &job.template {
            Some(template) => self.instantiate(template, &job.settings, caller)?,
            None => job.settings.clone(),
        };
        let name = job.name.clone().unwrap_or_else(|| self.free_name(&job));
        let process = caller.inspect(Some).map_err(unknown_caller)?;
        let mut record = Record::new(Kind::Job(process), born_now(), keys);
        record.provenance.template = job.template;
        self.vet(caller, &name, &mut record, &job.settings)?;

        let cgroup = self.home.cgroup_for(&name, &PathSettings::from_keys(&record.settings)?);
        // The end of the job would kill them. Those of a job that has just ended are dying anyway.
        if self.orphans.get(&cgroup) == Some(&Remains::Living) && cgroups::is_populated(&cgroup) {
            return Err(Failure::refused(format!(
                "processes of a released path are still in {cgroup}; choose another name"
            )));
        }
        let outcome = self.create(&name, record, job.dry_run)?;
        if job.dry_run {
            return Ok(outcome);
        }
        // Its limits are in force before it has a process.
        self.act();
        if let Err(error) = self.enter_job(&name, process, caller) {
            self.put_record(&name, None, Mode::Strict)?;
            return Err(Failure::refused(format!("cannot start the job in {cgroup}: {error:#}")));
        }
        Ok(outcome)
    }

    fn enter_job(&mut self, name: &PathName, process: Process, caller: &Caller) -> anyhow::Result<()> {
        let path = self.paths.get(name).context("it was ended at once")?;
        let (owner, payer) = (self.home.cgroup_of(&path.settings().owner), path.payer());
        let trouble =
            [&path.cgroup, &owner].into_iter().find_map(|cgroup| self.troubles.get(cgroup)).cloned();
        let unbounded = (self.is_off && !caller.is_root()).then(|| OFF.to_owned());
        if let Some(reason) =
            path.reservation().and(self.attachment.absence()).or(trouble).or(self.lapse(path)).or(unbounded)
        {
            bail!(reason);
        }
        // The kernel lets a process move in past pids.max.
        if let Some(most) =
            self.quota_knobs.get(&payer.owner).and_then(|(_, knobs)| knobs.get(&Knob::PidsMax))
        {
            let arriving = std::fs::metadata(format!("/proc/{}/task", process.pid))?.nlink() - 2;
            if cgroups::number(&owner, "pids.current").unwrap_or(0) + arriving > *most {
                bail!("owner \"{}\" is at its quota.threads", payer.owner);
            }
        }
        // Only a pid can be moved. If it changes hands meanwhile, this fails, and nothing is killed.
        caller.inspect(Some)?;
        cgroups::write(&path.cgroup, "cgroup.procs", &process.pid.to_string())?;
        self.follow_job(name, process)?;
        self.ledger.count_start(&payer);
        Ok(())
    }

    fn follow_job(&mut self, name: &PathName, process: Process) -> io::Result<()> {
        let pidfd = process.open()?;
        self.inputs.add(&pidfd, Input::JobEnded(name.clone()))?;
        self.jobs.insert(name.clone(), pidfd);
        Ok(())
    }

    pub(super) fn stop_following(&mut self, name: &PathName) -> bool {
        self.jobs.remove(name).map(|pidfd| self.inputs.remove(pidfd)).is_some()
    }

    /// At start: follows the jobs that still run, and ends those that ended while no agent ran.
    pub(super) fn resume_jobs(&mut self) {
        for (name, record) in self.records.clone() {
            if matches!(record.kind, Kind::Job(process) if self.follow_job(&name, process).is_err()) {
                self.end_job(&name);
            }
        }
    }

    pub(super) fn end_job(&mut self, name: &PathName) {
        // It may have exited because it was past a limit.
        self.look(name, Look::Totals);
        self.act();
        let Some(path) = self.paths.get(name).filter(|_| self.reap_of(name).is_none()) else { return };
        let has_leftovers = !cgroups::processes(&path.cgroup).is_empty();
        if has_leftovers && self.shield(&path.cgroup).is_some() {
            return drop(self.put_record(name, None, Mode::Strict));
        }
        if !path.settings().ending.destructors.is_empty() && self.tenures.contains_key(name) {
            return drop(self.end(std::slice::from_ref(name), &Verdict::of_exit()));
        }
        if has_leftovers && let Err(error) = cgroups::write(&path.cgroup, "cgroup.kill", "1") {
            tracing::error!(path = %name, "cannot kill what the job left behind: {error}");
        }
        self.release_job(name);
    }
}
