//! The handle on the accounting hooks.

use crate::CgroupId;
use crate::generated::intf::{self, pw_errand};
use crate::load::pins_of_this_build;
use crate::plumbing::{Ring, call, nanoseconds, pin_link};
use anyhow::Result;
use bytemuck::{Zeroable, pod_read_unaligned};
use libbpf_rs::{MapCore, MapFlags, MapHandle, Program, libbpf_sys};
use std::net::{IpAddr, Ipv6Addr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;
use std::{fs, io};

pub use intf::{pw_census as Census, pw_host_time as HostTime, pw_traffic as Traffic, pw_wakes as Wakes};

/// What has been counted for a path's cgroup. A spell runs from when that was last populated.
#[derive(Debug, Clone, Copy)]
pub struct Account {
    /// Differs whenever the counters have started again from zero.
    pub serial: u64,
    /// Unknown until the cgroup first fills or empties.
    pub populated: Option<bool>,
    pub spells: u64,
    pub spell_began: Duration,
    pub interrupted: Duration,
    /// The softirq time that its incoming packets took.
    pub receiving: Duration,
    pub received: Traffic,
    pub sent: Traffic,
    pub wakes: Wakes,
    pub ipc_objects: u64,
    pub semaphores: u64,
    pub shared_memory: u64,
    /// Connections that were closed by a process's exit.
    pub abandoned_sockets: u64,
    /// Who has connected to it through domains since it last had no connection, if that is one client.
    pub only_client: Option<IpAddr>,
    /// Whether it has a CPU limit.
    pub is_metered: bool,
    /// CPU time in this spell, as far as the scheduler has metered it.
    pub metered: Duration,
    /// Grows while any thread is past the limit on run time.
    pub long_runs: u64,
    pub long_run: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CpuLimit {
    pub max: Duration,
    /// Whether the scheduler stops the path there, until the limit is changed.
    pub halts: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum IpcKind {
    Semaphores,
    MessageQueue,
    SharedMemory,
}

/// A System V object, and the path's cgroup that made it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct IpcObject {
    pub cgroup: CgroupId,
    pub namespace_inode: u64,
    pub kind: IpcKind,
    pub id: i32,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Swept {
    pub destroyed: u64,
    /// Some other process has these open.
    pub still_held: u64,
}

impl Census {
    /// The address of its client, if it has accepted connections from just one.
    pub fn only_client(&self) -> Option<IpAddr> {
        (self.clients == 1).then(|| address_of(self.client.map(u64::from_be)))
    }
}

/// From the halves of an IPv6 address, into which IPv4 is mapped.
pub fn address_of([high, low]: [u64; 2]) -> IpAddr {
    Ipv6Addr::from_bits(u128::from(high) << 64 | u128::from(low)).to_canonical()
}

/// Dropping this leaves the hooks counting.
pub struct Accounts {
    folder: PathBuf,
    errand: OwnedFd,
    accounts: MapHandle,
    ipc_objects: MapHandle,
    /// The sweeper has one target at a time.
    sweeping: Mutex<()>,
}

impl Accounts {
    /// Opens what this build pinned under `pins`.
    pub fn open(pins: &Path) -> Result<Self> {
        let folder = pins_of_this_build(pins);
        Ok(Self {
            errand: Program::fd_from_pinned_path(folder.join("errand"))?,
            accounts: MapHandle::from_pinned_path(folder.join("accounts"))?,
            ipc_objects: MapHandle::from_pinned_path(folder.join("ipc_objects"))?,
            sweeping: Mutex::new(()),
            folder,
        })
    }

    /// The map in which the gate notes whose packets it drops.
    pub fn interrupts(&self) -> Result<MapHandle> {
        Ok(MapHandle::from_pinned_path(self.folder.join("interrupts"))?)
    }

    /// Where one of its maps is, for another object to share.
    pub fn pin(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// Adds each task that is runnable now to the recording.
    pub fn call_roll(&self) -> io::Result<()> {
        self.send(intf::pw_errand_kind_PW_ROLL_CALL, 0).map(drop)
    }

    fn send(&self, kind: intf::pw_errand_kind, cgroup_id: CgroupId) -> io::Result<pw_errand> {
        call(&self.errand, pw_errand { kind: kind.into(), cgroup_id, ..Zeroable::zeroed() })
    }

    /// One that is open already keeps its figures. The threads of one that `inherits` follow their bindings.
    /// Returns whether that is a change, which the scheduler must be told of.
    pub fn open_account(&self, cgroup_id: CgroupId, inherits: bool) -> io::Result<bool> {
        let mut errand =
            pw_errand { kind: intf::pw_errand_kind_PW_OPEN.into(), cgroup_id, ..Zeroable::zeroed() };
        errand.account.is_domain = inherits.into();
        Ok(call(&self.errand, errand)?.account.is_domain != errand.account.is_domain)
    }

    pub fn close_account(&self, cgroup: CgroupId) {
        let _ = self.accounts.delete(&cgroup.to_ne_bytes());
    }

    pub fn cgroups(&self) -> Vec<CgroupId> {
        self.accounts.keys().map(|key| pod_read_unaligned::<u64>(&key)).collect()
    }

    /// An account rings the [`Bell`] once, and then not until a reading `answers` it.
    pub fn read(&self, cgroup: CgroupId, answers: bool) -> Option<Account> {
        let kind = if answers { intf::pw_errand_kind_PW_ANSWER } else { intf::pw_errand_kind_PW_READ };
        let account = self.send(kind, cgroup).ok()?.account;
        // Part of an interrupt can be counted before all of it is taken off. A limit once reached stays so.
        let limit = account.limits[intf::pw_cpu_resource_PW_CPU_TIME as usize];
        let reached_ns = if account.spent == 0 { 0 } else { limit.max_ns };
        Some(Account {
            serial: account.serial,
            populated: (account.population != u64::from(intf::pw_population_PW_UNCHANGED))
                .then_some(account.population == u64::from(intf::pw_population_PW_POPULATED)),
            spells: account.spells,
            spell_began: Duration::from_nanos(account.spell_began_ns),
            interrupted: Duration::from_nanos(account.tally.interrupted_ns),
            receiving: Duration::from_nanos(account.tally.receiving_ns),
            received: account.tally.received,
            sent: account.tally.sent,
            wakes: account.wakes,
            ipc_objects: account.ipc_objects,
            semaphores: account.ipc_size[intf::pw_ipc_kind_PW_SEMAPHORES as usize],
            shared_memory: account.ipc_size[intf::pw_ipc_kind_PW_SHARED_MEMORY as usize]
                + account.buffer_bytes.cast_signed().max(0).cast_unsigned(),
            only_client: (account.clients == 1).then(|| address_of(account.client)),
            abandoned_sockets: account.abandoned_sockets,
            is_metered: account.limits.iter().any(|limit| limit.max_ns > 0),
            metered: Duration::from_nanos(
                account.used_ns.cast_signed().max(0).cast_unsigned().max(reached_ns),
            ),
            long_runs: account.long_runs,
            long_run: Duration::from_nanos(account.long_run_ns),
        })
    }

    /// Sets the limits on CPU time and on run time. The spell has `used` at least this much.
    pub fn limit(
        &self,
        cgroup_id: CgroupId,
        limits: [Option<CpuLimit>; 2],
        used: Duration,
    ) -> io::Result<()> {
        let mut errand =
            pw_errand { kind: intf::pw_errand_kind_PW_LIMIT.into(), cgroup_id, ..Zeroable::zeroed() };
        errand.account.used_ns = nanoseconds(used);
        errand.account.limits = limits.map(|limit| intf::pw_cpu_limit {
            max_ns: limit.map_or(0, |limit| nanoseconds(limit.max)),
            halts: limit.is_some_and(|limit| limit.halts).into(),
        });
        call(&self.errand, errand).map(drop)
    }

    /// Of one cgroup in a path's subtree, and empty if a deeper path has that. It takes time in
    /// proportion to what it counts.
    pub fn census(&self, cgroup_id: CgroupId, member_id: CgroupId) -> Option<Census> {
        let errand = pw_errand {
            kind: intf::pw_errand_kind_PW_CENSUS.into(),
            cgroup_id,
            member_id,
            ..Zeroable::zeroed()
        };
        Some(call(&self.errand, errand).ok()?.census)
    }

    pub fn host_time(&self) -> Option<HostTime> {
        Some(self.send(intf::pw_errand_kind_PW_READ_HOST, 0).ok()?.host)
    }

    /// Whether timers and IPIs are timed too, which delays every wake-up a little.
    pub fn time_all_interrupts(&self, wanted: bool) -> Result<()> {
        for name in ["hardirq_ends", "hardirq_begins"] {
            let pin = self.folder.join(format!("{name}-link"));
            match (pin.exists(), wanted) {
                (true, false) => fs::remove_file(pin)?,
                (false, true) => {
                    let program = Program::fd_from_pinned_path(self.folder.join(name))?;
                    pin_link(&program, 0, libbpf_sys::BPF_TRACE_FENTRY, 0, &pin)?
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub fn ipc_objects(&self) -> Vec<IpcObject> {
        let read = |key: Vec<u8>| {
            let object = pod_read_unaligned::<intf::pw_ipc_object>(
                &self.ipc_objects.lookup(&key, MapFlags::ANY).ok()??,
            );
            let kinds = [IpcKind::Semaphores, IpcKind::MessageQueue, IpcKind::SharedMemory];
            Some(IpcObject {
                cgroup: object.cgroup_id,
                namespace_inode: object.namespace_inode.into(),
                kind: *kinds.get(object.kind as usize)?,
                id: object.id.cast_signed(),
            })
        };
        self.ipc_objects.keys().filter_map(read).collect()
    }

    /// Destroys the TCP connections that `cgroup`'s processes left in this thread's network namespace.
    pub fn sweep_sockets(&self, cgroup: CgroupId) -> io::Result<Swept> {
        let _turn = self.sweeping.lock();
        self.send(intf::pw_errand_kind_PW_AIM, cgroup)?;
        let outcomes = fs::read(self.folder.join("sweeper"))?;
        let count = |kind| outcomes.iter().filter(|&&outcome| u32::from(outcome) == kind).count() as u64;
        Ok(Swept {
            destroyed: count(intf::pw_sweep_PW_DESTROYED),
            still_held: count(intf::pw_sweep_PW_STILL_HELD),
        })
    }
}

/// Rings when a path's cgroup fills or empties, and when it passes a CPU limit.
pub struct Bell {
    ring: Ring<CgroupId>,
    rings: MapHandle,
    /// `None` until the first drain, since an earlier agent may have heard rings and not acted.
    heard: Option<u64>,
}

impl Bell {
    pub fn open(pins: &Path) -> Result<Self> {
        let folder = pins_of_this_build(pins);
        let rings = MapHandle::from_pinned_path(folder.join("rings"))?;
        Ok(Self { ring: Ring::open(&folder.join("bell"))?, rings, heard: None })
    }

    /// The accounts that have rung. `None` if some rings were lost, so that any may have.
    pub fn drain(&mut self) -> Option<Vec<CgroupId>> {
        // A ring is counted after it is sent, so all those counted by now are in the buffer.
        let rung = pod_read_unaligned::<u64>(&self.rings.lookup(&0u32.to_ne_bytes(), MapFlags::ANY).ok()??);
        let cgroups = self.ring.drain().ok()?;
        let heard = self.heard.map(|heard| heard + cgroups.len() as u64).filter(|&heard| heard >= rung);
        self.heard = heard.or(Some(rung));
        heard.map(|_| cgroups)
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ring.as_fd()
    }
}
