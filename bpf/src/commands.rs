use crate::CgroupId;
use crate::generated::intf::{self, pw_command, pw_operation};
use crate::load::pins_of_this_build;
use crate::plumbing::{call, nanoseconds, text};
use anyhow::{Context, Result};
use bytemuck::{Zeroable, pod_read_unaligned};
use libbpf_rs::{MapCore, MapFlags, MapHandle, Program};
use pathwarden_policies::admission::Server;
use pathwarden_policies::{Algorithm, Bandwidth, PathName, Reservation};
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ServerId(u64);

/// What a path has had since it was last set.
#[derive(Debug, Clone, Default)]
pub struct Counters {
    /// Differs whenever the counters have started again from zero.
    pub serial: u64,
    pub fair: Duration,
    pub guaranteed: Duration,
    pub reclaimed: Duration,
    pub overrun: Duration,
    pub throttled: Duration,
    pub lost_to_realtime: Duration,
    pub lost_to_interrupts: Duration,
    pub lost_to_affinity: Duration,
    /// The real-time task behind the latest such loss.
    pub intruder: Option<String>,
}

/// A reserved path, as the kernel holds it.
#[derive(Debug, Clone)]
pub struct Installed {
    pub name: PathName,
    pub reservation: Reservation,
    pub servers: Vec<InstalledServer>,
}

#[derive(Debug, Clone, Copy)]
pub struct InstalledServer {
    pub id: ServerId,
    pub server: Server,
    /// Set on a server that is handing over.
    pub end: Option<Duration>,
}

/// How much `cpu.max` has held a cgroup back.
#[derive(Debug, Clone, Copy)]
pub struct Throttling {
    pub cgroup: CgroupId,
    pub time: Duration,
    pub periods: u64,
}

const ALGORITHMS: [(Algorithm, u32); 4] = [
    (Algorithm::Floor, intf::pw_algorithm_PW_FLOOR),
    (Algorithm::Hard, intf::pw_algorithm_PW_HARD),
    (Algorithm::Iris, intf::pw_algorithm_PW_IRIS),
    (Algorithm::Cbs, intf::pw_algorithm_PW_CBS),
];

/// The attached scheduler. Dropping this leaves it in force.
pub struct Scheduler {
    control: OwnedFd,
    paths: MapHandle,
    withheld: MapHandle,
    throttling: MapHandle,
}

impl Scheduler {
    /// Opens the scheduler that this build pinned under `pins`, and introduces this process as its agent.
    pub fn open(pins: &Path) -> Result<Self> {
        let scheduler = Self::inspect(pins)?;
        scheduler.send(intf::pw_operation_PW_HELLO, |_| ())?;
        Ok(scheduler)
    }

    /// Opens it beside a running agent.
    pub fn inspect(pins: &Path) -> Result<Self> {
        let folder = pins_of_this_build(pins);
        std::fs::metadata(folder.join("scheduler"))?;
        let map = |name| MapHandle::from_pinned_path(folder.join(name));
        Ok(Self {
            control: Program::fd_from_pinned_path(folder.join("control"))?,
            paths: map("paths")?,
            withheld: map("withheld")?,
            throttling: map("throttling")?,
        })
    }

    fn send(&self, operation: pw_operation, fill: impl FnOnce(&mut pw_command)) -> io::Result<pw_command> {
        let mut command = pw_command { operation, ..Zeroable::zeroed() };
        fill(&mut command);
        call(&self.control, command)
    }

    /// Makes `cgroup` a path, in place of any that it was, with no servers yet.
    pub fn set_path(
        &self,
        cgroup: CgroupId,
        name: &PathName,
        reservation: Option<Reservation>,
    ) -> io::Result<()> {
        let fill = |command: &mut pw_command| {
            command.cgroup_id = cgroup;
            let Some(reservation) = reservation else { return };
            let spec = &mut command.spec;
            spec.name[..name.as_str().len()].copy_from_slice(name.as_str().as_bytes());
            spec.budget_ns = nanoseconds(reservation.budget);
            spec.period_ns = nanoseconds(reservation.period);
            spec.parallel = reservation.parallel.unwrap_or(0);
            spec.algorithm =
                ALGORITHMS.iter().find(|pair| pair.0 == reservation.algorithm).map_or(0, |pair| pair.1);
        };
        self.send(intf::pw_operation_PW_SET_PATH, fill).map(drop)
    }

    pub fn remove_path(&self, cgroup: CgroupId) -> io::Result<()> {
        self.send(intf::pw_operation_PW_REMOVE_PATH, |command| command.cgroup_id = cgroup).map(drop)
    }

    /// Makes the path's tasks look at its account again, after its CPU limits have changed.
    pub fn refresh_path(&self, cgroup: CgroupId) -> io::Result<()> {
        self.send(intf::pw_operation_PW_REFRESH_PATH, |command| command.cgroup_id = cgroup).map(drop)
    }

    /// Adds the turns of reserved paths to the recording, `until` a time on the monotonic clock.
    pub fn record(&self, until: Duration) -> io::Result<()> {
        self.send(intf::pw_operation_PW_RECORD, |command| command.time_ns = nanoseconds(until)).map(drop)
    }

    /// Every cgroup that is a path, reserved or not.
    pub fn cgroups(&self) -> Vec<CgroupId> {
        self.paths.keys().map(|key| pod_read_unaligned::<u64>(&key)).collect()
    }

    fn read_path(&self, cgroup: CgroupId) -> io::Result<Option<pw_command>> {
        match self.send(intf::pw_operation_PW_READ_PATH, |command| command.cgroup_id = cgroup) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            reply => reply.map(Some),
        }
    }

    /// `None` unless `cgroup` is a reserved path.
    pub fn counters(&self, cgroup: CgroupId) -> io::Result<Option<Counters>> {
        Ok(self.read_path(cgroup)?.map(|pw_command { serial, counters, .. }| {
            let lost = |cause: intf::pw_cause| Duration::from_nanos(counters.shortfall_ns[cause as usize]);
            Counters {
                serial,
                fair: Duration::from_nanos(counters.fair_ns),
                guaranteed: Duration::from_nanos(counters.guaranteed_ns),
                reclaimed: Duration::from_nanos(counters.reclaimed_ns),
                overrun: Duration::from_nanos(counters.overrun_ns),
                throttled: Duration::from_nanos(counters.throttled_ns),
                lost_to_realtime: lost(intf::pw_cause_PW_CAUSE_REALTIME),
                lost_to_interrupts: lost(intf::pw_cause_PW_CAUSE_INTERRUPTS),
                lost_to_affinity: lost(intf::pw_cause_PW_CAUSE_AFFINITY),
                intruder: Some(text(&counters.intruder)).filter(|name| !name.is_empty()),
            }
        }))
    }

    /// `None` unless `cgroup` is a reserved path.
    pub fn installed(&self, cgroup: CgroupId) -> Result<Option<Installed>> {
        let Some(pw_command { spec, server: mut next, .. }) = self.read_path(cgroup)? else {
            return Ok(None);
        };
        let mut servers = Vec::new();
        while next != 0 {
            let reply = self.send(intf::pw_operation_PW_READ_SERVER, |command| command.server = next)?;
            let [budget, period, end] =
                [reply.budget_ns, reply.period_ns, reply.time_ns].map(Duration::from_nanos);
            let server = Server { cpu: reply.cpu, budget, period };
            servers.push(InstalledServer {
                id: ServerId(next),
                server,
                end: (!end.is_zero()).then_some(end),
            });
            next = reply.server;
        }
        servers.reverse();
        let reservation = Reservation {
            budget: Duration::from_nanos(spec.budget_ns),
            period: Duration::from_nanos(spec.period_ns),
            algorithm: ALGORITHMS
                .iter()
                .find(|pair| pair.1 == spec.algorithm)
                .context("unknown algorithm")?
                .0,
            parallel: Some(spec.parallel).filter(|&count| count > 0),
        };
        Ok(Some(Installed { name: text(&spec.name).parse()?, reservation, servers }))
    }

    /// `start` is on the monotonic clock, as are the times that the next two return.
    pub fn start_server(&self, cgroup: CgroupId, server: Server, start: Duration) -> io::Result<ServerId> {
        let reply = self.send(intf::pw_operation_PW_START_SERVER, |command| {
            command.cgroup_id = cgroup;
            command.cpu = server.cpu;
            command.budget_ns = nanoseconds(server.budget);
            command.period_ns = nanoseconds(server.period);
            command.time_ns = nanoseconds(start);
        })?;
        Ok(ServerId(reply.server))
    }

    /// Returns the server's zero-lag time.
    pub fn stop_server(&self, id: ServerId) -> io::Result<Duration> {
        let reply = self.send(intf::pw_operation_PW_STOP_SERVER, |command| command.server = id.0)?;
        Ok(Duration::from_nanos(reply.time_ns))
    }

    /// Returns when the server will end.
    pub fn hand_over(&self, id: ServerId, not_before: Duration) -> io::Result<Duration> {
        let reply = self.send(intf::pw_operation_PW_HAND_OVER, |command| {
            command.server = id.0;
            command.time_ns = nanoseconds(not_before);
        })?;
        Ok(Duration::from_nanos(reply.time_ns))
    }

    /// Keeps `bandwidth` of `cgroup`'s `cpu.max` for guaranteed time, from its next period on.
    pub fn withhold(&self, cgroup: CgroupId, bandwidth: Bandwidth) -> Result<()> {
        let key = cgroup.to_ne_bytes();
        if bandwidth > Bandwidth::ZERO {
            self.withheld.update(&key, &bandwidth.billionths().to_ne_bytes(), MapFlags::ANY)?;
        } else if self.withheld.lookup(&key, MapFlags::ANY)?.is_some() {
            self.withheld.delete(&key)?;
        }
        Ok(())
    }

    pub fn withholding(&self) -> Vec<CgroupId> {
        self.withheld.keys().map(|key| pod_read_unaligned::<u64>(&key)).collect()
    }

    /// One entry for each cgroup that has had a `cpu.max` since the scheduler was attached.
    pub fn throttling(&self) -> Vec<Throttling> {
        self.throttling.keys().filter_map(|key| self.throttling_of(pod_read_unaligned::<u64>(&key))).collect()
    }

    pub fn throttling_of(&self, cgroup: CgroupId) -> Option<Throttling> {
        let counters = pod_read_unaligned::<intf::pw_throttling>(
            &self.throttling.lookup(&cgroup.to_ne_bytes(), MapFlags::ANY).ok()??,
        );
        Some(Throttling {
            cgroup,
            time: Duration::from_nanos(counters.throttled_ns),
            periods: counters.periods,
        })
    }
}
