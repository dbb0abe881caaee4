//! The handle on a recording of the schedule.

use crate::generated::intf;
use crate::plumbing::{Ring, link};
use crate::{Accounts, CgroupId};
use anyhow::Result;
use libbpf_rs::{Program, libbpf_sys};
use pathwarden_policies::{Cpu, Tier};
use std::os::fd::OwnedFd;
use std::time::Duration;

pub(crate) const HOOKS: [&str; 3] = ["record_wake", "record_birth", "record_switch"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Task {
    /// Zero for an idle CPU.
    pub pid: u32,
    pub cgroup: CgroupId,
    pub comm: [u8; 16],
}

#[derive(Debug, Clone, Copy)]
pub enum Happening {
    Wakes,
    /// The task takes the CPU from another, which may have blocked.
    Starts {
        after_block: bool,
    },
    /// As the recording began.
    IsWaiting,
    IsRunning,
    /// With the budget left and the deadline of the server that pays, if one does. Of the task, only the pid is known.
    Turn(Tier, Option<(Duration, Duration)>),
    /// What follows has gaps.
    Overflow,
}

#[derive(Debug, Clone, Copy)]
pub struct Moment {
    pub time: Duration,
    pub cpu: Cpu,
    pub task: Task,
    pub happening: Happening,
}

fn decode(moment: intf::pw_moment) -> Moment {
    let tier = match moment.tier {
        intf::pw_tier_TIER_GUARANTEED => Tier::Guaranteed,
        intf::pw_tier_TIER_FAIR => Tier::Fair,
        intf::pw_tier_TIER_RECLAIMED => Tier::Reclaimed,
        _ => Tier::Rescue,
    };
    let left = Duration::from_nanos(moment.left_ns.cast_signed().max(0).cast_unsigned());
    let server = (moment.deadline_ns > 0).then_some((left, Duration::from_nanos(moment.deadline_ns)));
    let happening = match moment.kind {
        intf::pw_moment_kind_PW_WAKES => Happening::Wakes,
        intf::pw_moment_kind_PW_FOLLOWS => Happening::Starts { after_block: true },
        intf::pw_moment_kind_PW_DISPLACES => Happening::Starts { after_block: false },
        intf::pw_moment_kind_PW_IS_WAITING => Happening::IsWaiting,
        intf::pw_moment_kind_PW_IS_RUNNING => Happening::IsRunning,
        intf::pw_moment_kind_PW_TURN => Happening::Turn(tier, server),
        _ => Happening::Overflow,
    };
    let task = Task { pid: moment.pid, cgroup: moment.cgroup_id, comm: moment.comm };
    Moment { time: Duration::from_nanos(moment.time_ns), cpu: moment.cpu, task, happening }
}

/// Records until it is dropped. There must be only one at a time.
pub struct Recorder {
    ring: Ring<intf::pw_moment>,
    _links: Vec<OwnedFd>,
}

impl Recorder {
    pub fn start(accounts: &Accounts) -> Result<Self> {
        let ring = Ring::open(&accounts.pin("moments"))?;
        ring.drain()?;
        let attach = |hook| {
            let program = Program::fd_from_pinned_path(accounts.pin(hook))?;
            Ok(link(&program, 0, libbpf_sys::BPF_TRACE_RAW_TP, 0)?)
        };
        let links = HOOKS.into_iter().map(attach).collect::<Result<_>>()?;
        Ok(Self { ring, _links: links })
    }

    pub fn drain(&self) -> Result<impl Iterator<Item = Moment>> {
        Ok(self.ring.drain()?.into_iter().map(decode))
    }
}
