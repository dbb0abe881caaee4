use super::lingering::Lingering;
use super::{Move, Server};
use crate::{Bandwidth, CgroupPath, Cpu, PathName};
use std::collections::BTreeMap;
use std::time::Duration;

/// What runs servers. Times are on its monotonic clock.
pub trait Servers {
    type Id: Copy;
    type Error;

    fn now(&self) -> Duration;
    /// Adds a server whose first period begins at `start`, or now if that is past.
    fn start(&mut self, path: &PathName, server: Server, start: Duration) -> Result<Self::Id, Self::Error>;
    /// Removes a server, and returns its zero-lag time.
    fn stop(&mut self, id: Self::Id) -> Result<Duration, Self::Error>;
    /// Lets a server run on until a successor can take over, and returns that time.
    fn hand_over(&mut self, id: Self::Id, not_before: Duration) -> Result<Duration, Self::Error>;
}

#[derive(Debug)]
struct Running<Id> {
    cgroup: CgroupPath,
    servers: Vec<(Server, Id)>,
}

/// The servers that exist now.
#[derive(Debug)]
pub struct Deployment<Id> {
    running: BTreeMap<PathName, Running<Id>>,
    loads: BTreeMap<Cpu, Bandwidth>,
    lingering: Lingering,
    /// Servers that are handing over, and when each is to be stopped.
    draining: BTreeMap<PathName, Vec<(Duration, Id)>>,
}

impl<Id> Default for Deployment<Id> {
    fn default() -> Self {
        Self {
            running: BTreeMap::new(),
            loads: BTreeMap::new(),
            lingering: Lingering::default(),
            draining: BTreeMap::new(),
        }
    }
}

impl<Id: Copy> Deployment<Id> {
    pub fn servers(&self, path: &PathName) -> Vec<Server> {
        self.running
            .get(path)
            .into_iter()
            .flat_map(|running| &running.servers)
            .map(|(server, _)| *server)
            .collect()
    }

    /// Takes charge of a server that exists already. One that is handing over has an `end`.
    pub fn adopt(
        &mut self,
        path: &PathName,
        cgroup: &CgroupPath,
        server: Server,
        id: Id,
        end: Option<Duration>,
    ) {
        let (path, cgroup) = (path.clone(), cgroup.clone());
        if let Some(until) = end {
            self.lingering.add(&path, &cgroup, server, until);
            self.draining.entry(path).or_default().push((until, id));
            return;
        }
        *self.loads.entry(server.cpu).or_default() += server.bandwidth();
        self.running
            .entry(path)
            .or_insert(Running { cgroup, servers: Vec::new() })
            .servers
            .push((server, id));
    }

    /// Starts `servers`, and returns when the last begins. None begins before what the same name
    /// or cgroup gave up has been paid for, so a change never refills a budget.
    pub fn start<S: Servers<Id = Id>>(
        &mut self,
        host: &mut S,
        reservable: Bandwidth,
        path: &PathName,
        cgroup: &CgroupPath,
        servers: &[Server],
    ) -> Result<Duration, S::Error> {
        let paid = self.lingering.paid_at(path, cgroup);
        let mut last = Duration::ZERO;
        for &server in servers {
            let start = self.room_from(server, reservable).max(paid);
            let id = host.start(path, server, start)?;
            self.adopt(path, cgroup, server, id, None);
            last = last.max(start);
        }
        Ok(last)
    }

    pub fn stop<S: Servers<Id = Id>>(&mut self, host: &mut S, path: &PathName) -> Result<(), S::Error> {
        for (_, id) in self.draining.remove(path).unwrap_or_default() {
            host.stop(id)?;
        }
        let Some(Running { cgroup, servers }) = self.running.remove(path) else { return Ok(()) };
        for (server, id) in servers {
            *self.loads.entry(server.cpu).or_default() -= server.bandwidth();
            self.lingering.add(path, &cgroup, server, host.stop(id)?);
        }
        Ok(())
    }

    /// Moves a server without a gap in its supply. A path that is not running has nothing to move.
    pub fn shift<S: Servers<Id = Id>>(
        &mut self,
        host: &mut S,
        reservable: Bandwidth,
        step: &Move,
    ) -> Result<(), S::Error> {
        let Some(running) = self.running.get_mut(&step.path) else { return Ok(()) };
        let Some(index) = running.servers.iter().position(|(server, _)| server.cpu == step.from) else {
            return Ok(());
        };
        let (old, old_id) = running.servers.swap_remove(index);
        let cgroup = running.cgroup.clone();
        let new = Server { cpu: step.to, ..old };

        let end = host.hand_over(old_id, self.room_from(new, reservable).max(host.now()))?;
        *self.loads.entry(old.cpu).or_default() -= old.bandwidth();
        self.adopt(&step.path, &cgroup, old, old_id, Some(end));
        let new_id = host.start(&step.path, new, end)?;
        self.adopt(&step.path, &cgroup, new, new_id, None);
        Ok(())
    }

    /// When [`Deployment::sweep`] next has something to do.
    pub fn next_sweep(&self) -> Option<Duration> {
        self.lingering.next_end()
    }

    /// Forgets bandwidth that has become free, and stops servers that have handed over.
    pub fn sweep<S: Servers<Id = Id>>(&mut self, host: &mut S) -> Result<(), S::Error> {
        let now = host.now();
        self.lingering.forget(now);
        for servers in self.draining.values_mut() {
            servers
                .extract_if(.., |(until, _)| *until <= now)
                .try_for_each(|(_, id)| host.stop(id).map(drop))?;
        }
        self.draining.retain(|_, servers| !servers.is_empty());
        Ok(())
    }

    /// The time from which `server`'s CPU has room for it.
    fn room_from(&self, server: Server, reservable: Bandwidth) -> Duration {
        let load = self.loads.get(&server.cpu).copied().unwrap_or_default() + server.bandwidth();
        self.lingering.falls_to(server.cpu, reservable - load)
    }
}
