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

/// Bandwidth that was given up, and is not yet free.
#[derive(Debug)]
struct Lingering<Id> {
    path: PathName,
    cgroup: CgroupPath,
    server: Server,
    until: Duration,
    /// A server that is handing over, and is to be stopped afterwards.
    draining: Option<Id>,
}

/// The servers that exist now.
#[derive(Debug)]
pub struct Deployment<Id> {
    running: BTreeMap<PathName, Running<Id>>,
    loads: BTreeMap<Cpu, Bandwidth>,
    lingering: Vec<Lingering<Id>>,
}

impl<Id> Default for Deployment<Id> {
    fn default() -> Self {
        Self { running: BTreeMap::new(), loads: BTreeMap::new(), lingering: Vec::new() }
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
            self.lingering.push(Lingering { path, cgroup, server, until, draining: Some(id) });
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
        let own = self.lingering.iter().filter(|old| old.path == *path || old.cgroup == *cgroup);
        let paid = own.map(|old| old.until).max().unwrap_or_default();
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
        for old in self.lingering.iter_mut().filter(|old| old.path == *path) {
            old.draining.take().map(|id| host.stop(id)).transpose()?;
        }
        let Some(Running { cgroup, servers }) = self.running.remove(path) else { return Ok(()) };
        for (server, id) in servers {
            *self.loads.entry(server.cpu).or_default() -= server.bandwidth();
            let until = host.stop(id)?;
            self.lingering.push(Lingering {
                path: path.clone(),
                cgroup: cgroup.clone(),
                server,
                until,
                draining: None,
            });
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
        self.lingering.iter().map(|old| old.until).min()
    }

    /// Forgets bandwidth that has become free, and stops servers that have handed over.
    pub fn sweep<S: Servers<Id = Id>>(&mut self, host: &mut S) -> Result<(), S::Error> {
        let now = host.now();
        for old in self.lingering.extract_if(.., |old| old.until <= now) {
            old.draining.map(|id| host.stop(id)).transpose()?;
        }
        Ok(())
    }

    /// The time from which `server`'s CPU has room for it.
    fn room_from(&self, server: Server, reservable: Bandwidth) -> Duration {
        let mut load = self.loads.get(&server.cpu).copied().unwrap_or_default() + server.bandwidth();
        let mut lingering: Vec<_> =
            self.lingering.iter().filter(|old| old.server.cpu == server.cpu).collect();
        lingering.sort_by_key(|old| std::cmp::Reverse(old.until));
        let overflow = lingering.into_iter().find(|old| {
            load += old.server.bandwidth();
            load > reservable
        });
        overflow.map_or(Duration::ZERO, |old| old.until)
    }
}
