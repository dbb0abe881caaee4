//! Running hooks and destructors: each for a bounded time, and as whoever registered it.

use super::{DYING, Outcome, Victim};
use crate::caller::exits;
use crate::cgroups;
use crate::record::User;
use pathwarden_host::knobs::{self, Knobs};
use pathwarden_policies::CgroupPath;
use pathwarden_policies::units::show_duration;
use rustix::fs::MemfdFlags;
use rustix::process::{Pid, PidfdFlags};
use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

/// Comes before what a failed command printed.
pub const QUOTATION: &str = "; it said ";

/// A cgroup under the path's owner, with the path's own ceilings.
pub struct Workshop {
    pub cgroup: CgroupPath,
    pub knobs: Knobs,
    pub registrars: BTreeMap<String, User>,
    /// Names reach a command only this way, and never as part of its text.
    pub environment: Vec<(&'static str, String)>,
}

impl Workshop {
    pub fn run<'a>(
        &self,
        commands: impl Iterator<Item = &'a (String, String)>,
        deadline: Duration,
        outcome: &mut Outcome,
    ) {
        let id = cgroups::id(&self.cgroup).unwrap_or_default();
        let bounded =
            self.knobs.iter().try_for_each(|(&knob, &most)| knobs::tighten(&self.cgroup, id, knob, most));
        if outcome.note("limit its destructors, which were not run", bounded).is_some() {
            let occupants = Victim::new(self.cgroup.clone(), id, None);
            for (key, text) in commands {
                if let Err(error) = self.run_one(key, text, deadline, &occupants) {
                    outcome.problems.push(format!("{key}: {error}"));
                }
            }
        }
        outcome.cost += cgroups::cpu_usage(&self.cgroup).unwrap_or_default();
        outcome.note("remove the cgroup of its destructors", cgroups::remove(&self.cgroup));
        self.knobs.keys().for_each(|&knob| drop(knobs::give_back(id, knob)));
    }

    fn run_one(&self, key: &str, text: &str, deadline: Duration, occupants: &Victim) -> io::Result<()> {
        let door = File::options().write(true).open(cgroups::folder(&self.cgroup).join("cgroup.procs"))?;
        let complaints = File::from(rustix::fs::memfd_create("complaints", MemfdFlags::CLOEXEC)?);
        let mut command = Command::new("/bin/sh");
        command.args(["-c", text]).current_dir("/").env_clear().envs(self.environment.iter().cloned());
        command.env("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(complaints.try_clone()?);
        if let Some(user) = self.registrars.get(key) {
            // This drops the supplementary groups too.
            command.uid(user.uid).gid(user.gid);
        }
        let enter = move || {
            // The kernel judges this write by who opened the file.
            rustix::io::write(&door, b"0")?;
            rustix::process::setsid()?;
            Ok(rustix::thread::set_no_new_privs(true)?)
        };
        // SAFETY: the closure makes three system calls, and neither allocates nor locks.
        let mut child = unsafe { command.pre_exec(enter) }.spawn()?;
        let pidfd = rustix::process::pidfd_open(Pid::from_child(&child), PidfdFlags::empty());
        let in_time = pidfd.is_ok_and(|pidfd| exits(pidfd, deadline));
        // It may have left the cgroup, or left children in it.
        child.kill().and(occupants.kill())?;
        occupants.await_end(DYING);
        let status = child.wait()?;

        let mut start = [0; 200];
        let length = complaints.read_at(&mut start, 0)?;
        match (in_time, status.success()) {
            (true, true) => Ok(()),
            (true, false) => Err(io::Error::other(format!(
                "{status}{QUOTATION}{:?}",
                String::from_utf8_lossy(&start[..length]).trim()
            ))),
            (false, _) => {
                Err(io::Error::other(format!("killed at its deadline of {}", show_duration(deadline))))
            }
        }
    }
}
