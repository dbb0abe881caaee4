//! Paths from `pathctl run`. The caller moves into the path and then becomes the command, so the
//! terminal, signals and exit status need no go-between. The path lasts as long as that process.

use super::change::{Mode, Outcome};
use super::{Remains, Warden};
use crate::cgroups;
use crate::inputs::Input;
use crate::store::{Kind, Process};
use pathwarden_api::{Edit, Failure};
use pathwarden_policies::{Keys, PathName};
use rustix::process::{Pid, PidfdFlags};
use std::io;
use std::os::fd::OwnedFd;

fn open_process(pid: i32) -> io::Result<(Process, OwnedFd)> {
    let id = Pid::from_raw(pid.max(0))
        .ok_or_else(|| io::Error::other("it is outside the agent's pid namespace"))?;
    let pidfd = rustix::process::pidfd_open(id, PidfdFlags::empty())?;
    Ok((Process { pid, inode: rustix::fs::fstat(&pidfd)?.st_ino }, pidfd))
}

pub(super) fn check_keys(keys: &Keys) -> Result<(), Failure> {
    match keys.contains_key("cgroup") {
        true => Err(Failure::invalid(
            "cgroup: a job gets a cgroup of its own; use `pathctl create` for one that exists",
        )),
        false => Ok(()),
    }
}

impl Warden {
    pub(super) fn free_name(&self, program: &str) -> PathName {
        let stem = program.rsplit('/').next().unwrap_or(program);
        let is_free = |name: &PathName| {
            !self.paths.contains_key(name)
                && !self.records.contains_key(name)
                && cgroups::id(&self.home.cgroup_for(name)).is_none()
        };
        PathName::suggestions(stem).find(is_free).expect("the suggestions never end")
    }

    pub(super) fn start_job(&mut self, edit: Edit, caller: Option<i32>) -> Outcome {
        check_keys(&edit.settings)?;
        let (name, dry_run) = (edit.name.clone(), edit.dry_run);
        let cgroup = self.home.cgroup_for(&name);
        let (process, pidfd) = open_process(caller.unwrap_or(0))
            .map_err(|error| Failure::refused(format!("cannot follow the calling process: {error}")))?;
        // The end of the job would kill them. Those of a job that has just ended are dying anyway.
        if self.orphans.get(&cgroup) == Some(&Remains::Living) && cgroups::is_populated(&cgroup) {
            return Err(Failure::refused(format!(
                "processes of a released path are still in {cgroup}; choose another name"
            )));
        }

        let outcome = self.create(edit, Kind::Job(process))?;
        if dry_run {
            return Ok(outcome);
        }
        if let Err(error) = self.enter_job(&name, process, pidfd) {
            self.put_record(&name, None, Mode::Strict)?;
            return Err(Failure::refused(format!("cannot start the job in {cgroup}: {error}")));
        }
        Ok(outcome)
    }

    fn enter_job(&mut self, name: &PathName, process: Process, pidfd: OwnedFd) -> io::Result<()> {
        let path = &self.paths[name];
        if let Some(reason) = path.reservation().and(self.attachment.absence()) {
            return Err(io::Error::other(reason));
        }
        cgroups::write(&path.cgroup, "cgroup.procs", &process.pid.to_string())?;
        self.follow_job(name, pidfd)
    }

    fn follow_job(&mut self, name: &PathName, pidfd: OwnedFd) -> io::Result<()> {
        self.inputs.add(&pidfd, Input::JobEnded(name.clone()))?;
        self.jobs.insert(name.clone(), pidfd);
        Ok(())
    }

    /// At start: follows the jobs that still run, and ends those that ended while no agent ran.
    pub(super) fn resume_jobs(&mut self) {
        for (name, record) in self.records.clone() {
            let Kind::Job(process) = record.kind else { continue };
            let running = open_process(process.pid).ok().filter(|(found, _)| *found == process);
            if running.is_none_or(|(_, pidfd)| self.follow_job(&name, pidfd).is_err()) {
                self.end_job(&name);
            }
        }
    }

    pub(super) fn end_job(&mut self, name: &PathName) {
        let cgroup = self.home.cgroup_for(name);
        self.jobs.remove(name);
        if cgroups::is_populated(&cgroup)
            && let Err(error) = cgroups::write(&cgroup, "cgroup.kill", "1")
        {
            tracing::error!(path = %name, "cannot kill what the job left behind: {error}");
        }
        if let Err(failure) = self.put_record(name, None, Mode::Strict) {
            tracing::error!(path = %name, "cannot release the job: {failure}");
        }
        self.orphans.entry(cgroup).and_modify(|remains| *remains = Remains::Killed);
    }
}
