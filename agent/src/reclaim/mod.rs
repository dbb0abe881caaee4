//! The slow steps of ending a path. Each ending has a thread, which belongs to no path and so
//! takes no path's guaranteed time.

mod commands;
mod remnants;

pub use commands::{QUOTATION, Workshop};
pub use remnants::{Eviction, Namespaces};

use crate::{cgroups, effort, now};
use pathwarden_api::Reclaimed;
use pathwarden_bpf::{Accounts, CgroupId};
use pathwarden_host::systemd;
use pathwarden_policies::limits::Action;
use pathwarden_policies::{CgroupPath, Ending, StopSignal};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{PidfdFlags, Signal};
use std::collections::BTreeMap;
use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;

/// A process that outlasts a kill by this long is stuck in the kernel.
const DYING: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Default)]
pub struct Outcome {
    pub reclaimed: BTreeMap<Reclaimed, f64>,
    pub problems: Vec<String>,
    /// CPU time spent.
    pub cost: Duration,
}

impl Outcome {
    pub fn count(&mut self, what: Reclaimed, amount: f64) {
        if amount > 0.0 {
            *self.reclaimed.entry(what).or_default() += amount;
        }
    }

    pub fn add(&mut self, more: Self) {
        more.reclaimed.into_iter().for_each(|(what, amount)| self.count(what, amount));
        self.problems.extend(more.problems);
        self.cost += more.cost;
    }

    pub fn note<T>(&mut self, attempt: &str, result: io::Result<T>) -> Option<T> {
        result.map_err(|error| self.problems.push(format!("cannot {attempt}: {error}"))).ok()
    }
}

/// The processes that are in a cgroup now, as against any that a supervisor starts there next.
#[derive(Clone)]
pub struct Victim {
    pub cgroup: CgroupPath,
    pub id: CgroupId,
    pub accounts: Option<Arc<Accounts>>,
    spells: Option<u64>,
}

impl Victim {
    pub fn new(cgroup: CgroupPath, id: CgroupId, accounts: Option<Arc<Accounts>>) -> Self {
        let spells =
            accounts.as_ref().and_then(|accounts| accounts.read(id, false)).map(|account| account.spells);
        Self { cgroup, id, accounts, spells }
    }

    pub fn account(&self) -> Option<pathwarden_bpf::Account> {
        self.accounts.as_ref()?.read(self.id, false)
    }

    pub fn has_successor(&self) -> bool {
        self.account().zip(self.spells).is_some_and(|(account, spells)| account.spells != spells)
    }

    fn is_there(&self) -> bool {
        !self.has_successor() && cgroups::id(&self.cgroup) == Some(self.id)
    }

    /// Returns whether they went in time.
    fn await_end(&self, patience: Duration) -> bool {
        /// A cgroup that empties and fills again at once may tell nothing.
        const GLANCE: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };

        let deadline = now() + patience;
        loop {
            let mut text = String::new();
            let Ok(mut events) = std::fs::File::open(cgroups::folder(&self.cgroup).join("cgroup.events"))
            else {
                return true;
            };
            if events.read_to_string(&mut text).is_err() || text.contains("populated 0") || !self.is_there() {
                return true;
            }
            if now() >= deadline {
                return false;
            }
            let _ = rustix::event::poll(&mut [PollFd::new(&events, PollFlags::PRI)], Some(&GLANCE));
        }
    }

    pub fn kill(&self) -> io::Result<()> {
        match systemd::unit_of(&self.cgroup) {
            Some(unit) => systemd::control(&["kill", "--signal=KILL"], &[unit]),
            None => cgroups::write(&self.cgroup, "cgroup.kill", "1"),
        }
    }

    /// The paths `nested` inside signal their own processes.
    fn ask_to_stop(&self, signal: StopSignal, nested: &[CgroupPath]) -> io::Result<()> {
        if let Some(unit) = systemd::unit_of(&self.cgroup) {
            return systemd::control(&["stop", "--no-block"], &[unit]);
        }
        let signal = match signal {
            StopSignal::Term => Signal::TERM,
            StopSignal::Int => Signal::INT,
            StopSignal::Quit => Signal::QUIT,
            StopSignal::Hup => Signal::HUP,
            StopSignal::Usr1 => Signal::USR1,
            StopSignal::Usr2 => Signal::USR2,
            StopSignal::Winch => Signal::WINCH,
        };
        let is_ours = |place: CgroupPath| {
            place.is_within(&self.cgroup) && !nested.iter().any(|inner| place.is_within(inner))
        };
        for pid in cgroups::processes(&self.cgroup) {
            // The pid may be another's by now, so its cgroup is checked once the process is held.
            if let Ok(pidfd) = rustix::process::pidfd_open(pid, PidfdFlags::empty())
                && cgroups::of_process(pid.as_raw_pid()).is_some_and(is_ours)
            {
                [signal, Signal::CONT]
                    .into_iter()
                    .for_each(|signal| _ = rustix::process::pidfd_send_signal(&pidfd, signal));
            }
        }
        Ok(())
    }
}

pub struct Cleanup {
    pub victim: Victim,
    /// `None` for a job whose command has exited: what that sent or cached is left alone.
    pub action: Option<Action>,
    pub ending: Ending,
    pub nested: Vec<CgroupPath>,
    pub namespaces: Namespaces,
    pub eviction: Option<Eviction>,
    pub workshop: Option<Workshop>,
}

impl Cleanup {
    /// This leaves the thread in other namespaces, so it must have one to itself.
    pub fn run(self) -> Outcome {
        let (Self { victim, action, ending, nested, namespaces, eviction, workshop }, mut outcome) =
            (self, Outcome::default());
        eviction.into_iter().for_each(|eviction| eviction.run(&victim, &mut outcome));
        let early_objects = remnants::ipc_objects(&victim);
        let mut grace = Duration::ZERO;
        if action == Some(Action::Destroy) && cgroups::is_populated(&victim.cgroup) {
            outcome.note("ask it to stop", victim.ask_to_stop(ending.signal, &nested));
            grace = ending.grace;
        }
        if !victim.await_end(grace) {
            let killed = victim.kill();
            if !victim.await_end(DYING) {
                outcome.note("kill it", killed);
                let stuck = cgroups::processes(&victim.cgroup).len();
                outcome.problems.push(format!("processes still there {DYING:?} after the kill: {stuck}"));
            }
        }
        if let Some(workshop) = workshop {
            let hooks = ending.hooks.iter().filter(|_| action == Some(Action::Destroy));
            workshop.run(hooks.chain(&ending.destructors), ending.deadline, &mut outcome);
        }
        if action.is_some() {
            let objects = if victim.has_successor() { early_objects } else { remnants::ipc_objects(&victim) };
            namespaces.sweep(&victim, objects, &mut outcome);
            remnants::drop_memory(&victim, &mut outcome);
        }
        outcome.cost += effort();
        outcome
    }
}
