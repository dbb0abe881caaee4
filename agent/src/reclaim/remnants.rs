//! What outlives a path's processes: its work in domains, orphaned connections, System V objects and cached memory.

use super::{Outcome, Victim};
use crate::cgroups;
use pathwarden_api::Reclaimed;
use pathwarden_bpf::{IpcKind, IpcObject};
use pathwarden_policies::CgroupPath;
use pathwarden_xdp::{DomainHooks, Evicted};
use rustix::process::Pid;
use rustix::thread::LinkNameSpaceType;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

/// The loop looks at no more processes than this, so that a fork bomb does not delay its own end.
const PROCESSES_SEEN: usize = 64;

/// The agent's network and IPC namespaces, and those of a path's processes, by inode.
#[derive(Default)]
pub struct Namespaces {
    network: BTreeMap<u64, File>,
    ipc: BTreeMap<u64, File>,
}

pub(super) fn ipc_objects(victim: &Victim) -> Vec<IpcObject> {
    let all = victim.accounts.iter().flat_map(|accounts| accounts.ipc_objects());
    let mut objects: Vec<_> = all.filter(|object| object.cgroup == victim.id).collect();
    objects.sort();
    objects
}

fn remove(IpcObject { kind, id, .. }: IpcObject) -> io::Result<()> {
    // SAFETY: with IPC_RMID these read and write no memory.
    let failed = unsafe {
        match kind {
            IpcKind::Semaphores => libc::semctl(id, 0, libc::IPC_RMID),
            IpcKind::MessageQueue => libc::msgctl(id, libc::IPC_RMID, std::ptr::null_mut()),
            IpcKind::SharedMemory => libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut()),
        }
    };
    if failed == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// The unit lets the agent enter a namespace only if it says which kind.
fn enter(namespace: &File, kind: LinkNameSpaceType) -> io::Result<()> {
    Ok(rustix::thread::move_into_link_name_space(namespace.as_fd(), Some(kind))?)
}

impl Namespaces {
    fn include(&mut self, process: &str) {
        for (kind, held) in [("net", &mut self.network), ("ipc", &mut self.ipc)] {
            let link = format!("/proc/{process}/ns/{kind}");
            if fs::metadata(&link).is_ok_and(|found| !held.contains_key(&found.ino())) {
                held.extend(File::open(link).and_then(|file| Ok((file.metadata()?.ino(), file))));
            }
        }
    }

    pub fn of(processes: &[Pid]) -> Self {
        let mut namespaces = Self::default();
        processes
            .iter()
            .take(PROCESSES_SEEN)
            .for_each(|pid| namespaces.include(&pid.as_raw_pid().to_string()));
        namespaces
    }

    pub(super) fn sweep(mut self, victim: &Victim, objects: Vec<IpcObject>, outcome: &mut Outcome) {
        let Some(accounts) = &victim.accounts else {
            return outcome
                .problems
                .push("sockets and IPC objects are not followed while accounting is off".into());
        };
        self.include("self");
        for namespace in self.network.values() {
            let swept =
                enter(namespace, LinkNameSpaceType::Network).and_then(|()| accounts.sweep_sockets(victim.id));
            let swept = outcome.note("sweep its sockets", swept).unwrap_or_default();
            outcome.count(Reclaimed::OrphanedSockets, swept.destroyed as f64);
            if swept.still_held > 0 && !victim.has_successor() {
                outcome.problems.push(format!("sockets that other processes hold: {}", swept.still_held));
            }
        }

        if objects.is_empty() {
            return;
        }
        for &object in &objects {
            // Whatever this fails to remove is counted below.
            let _ = self.ipc.get(&object.namespace_inode).map(|namespace| {
                enter(namespace, LinkNameSpaceType::InterProcessCommunication).and_then(|()| remove(object))
            });
        }
        let remaining = ipc_objects(victim);
        let left = objects.iter().filter(|object| remaining.binary_search(object).is_ok()).count();
        outcome.count(Reclaimed::IpcObjects, (objects.len() - left) as f64);
        if left > 0 {
            outcome.problems.push(format!(
                "IPC objects that other processes use, or in a namespace out of reach: {left}"
            ));
        }
    }
}

/// The work that domains are doing for a path.
pub struct Eviction {
    pub hooks: Arc<DomainHooks>,
    pub domains: Vec<CgroupPath>,
}

impl Eviction {
    /// This comes back to the thread's own namespace, in which destructors are to run.
    pub(super) fn run(self, victim: &Victim, outcome: &mut Outcome) {
        let (mut theirs, mut own) = (Namespaces::default(), Namespaces::default());
        for domain in &self.domains {
            theirs.network.append(&mut Namespaces::of(&cgroups::processes(domain)).network);
        }
        own.include("self");
        theirs.network.retain(|inode, _| !own.network.contains_key(inode));
        let all = theirs.network.values().chain(own.network.values());
        let evicted =
            self.hooks.evict(victim.id, all.map(|namespace| enter(namespace, LinkNameSpaceType::Network)));
        let Evicted { workers, spared, connections } =
            outcome.note("end its work in the domains", evicted).unwrap_or_default();
        outcome.count(Reclaimed::Workers, workers as f64);
        outcome.count(Reclaimed::Connections, connections as f64);
        outcome.problems.extend(
            (spared > 0).then(|| format!("workers that go on, as threads of a larger process: {spared}")),
        );
    }
}

pub(super) fn drop_memory(victim: &Victim, outcome: &mut Outcome) {
    let Some(held) = cgroups::number(&victim.cgroup, "memory.current").filter(|_| victim.is_there()) else {
        return;
    };
    // This fails whenever any is left, and some kernel memory always is.
    let _ = cgroups::write(&victim.cgroup, "memory.reclaim", &format!("{held} swappiness=0"));
    if let Some(files) = cgroups::figure(&victim.cgroup, "memory.stat", "shmem").filter(|&bytes| bytes > 0) {
        outcome.problems.push(format!("bytes in tmpfs files or shared memory: {files}"));
    }
}
