//! The hooks that carry paths through domains, and the handle on them. They share the gate's source
//! classes, and are pinned in its folder, so they go when it does.

mod load;
mod post;

pub use post::Member;

use crate::intf::{
    self, domain_client, domain_crossing, domain_door, domain_eviction, domain_host, domain_pair,
    domain_record, domain_stray,
};
use crate::table::Table;
use pathwarden_bpf::CgroupId;
use pathwarden_bpf::plumbing::{call, text};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;
use std::{fs, io};

/// Dropping this leaves them in force.
pub struct DomainHooks {
    folder: PathBuf,
    domains: Table<u64, domain_record>,
    clients: Table<u64, domain_client>,
    doors: Table<domain_door, u64>,
    crossings: Table<domain_pair, domain_crossing>,
    heirs: Table<u64, u64>,
    host: Table<u32, domain_host>,
    /// It has one target at a time.
    evict: Mutex<OwnedFd>,
    renew: OwnedFd,
}

/// A path's presence in a domain.
pub struct Crossing {
    /// Differs whenever the time has started again from zero.
    pub serial: u64,
    pub used: Duration,
    pub connections: u64,
}

/// The connections that a domain has tried, since its settings or its edges' ends last changed.
pub struct Traffic {
    /// For each edge, by name: those that were made, over its rate, and over the cap on workers.
    pub edges: Vec<[u64; 3]>,
    /// Where it has gone with no edge, first place first, and how often.
    pub strays: Vec<(String, u64)>,
    /// How often it has gone to yet other places.
    pub unlisted: u64,
}

#[derive(Default)]
pub struct Evicted {
    pub workers: u64,
    /// Those that share a process with other threads.
    pub spared: u64,
    pub connections: u64,
}

fn place_of(stray: &domain_stray) -> String {
    match (stray.port, stray.name[0]) {
        (0, 0) => format!("unix:@{}", text(&stray.name[1..])),
        (0, _) => format!("unix:{}", text(&stray.name)),
        (port, _) => format!("tcp/{}", SocketAddr::new(stray.address.into(), port as u16)),
    }
}

impl DomainHooks {
    pub fn crossing(&self, path: CgroupId, domain: CgroupId) -> Option<Crossing> {
        let domain_crossing { serial, used_ns, connections } =
            self.crossings.get(domain_pair { path, domain });
        let connections = connections.max(0).cast_unsigned();
        (serial > 0).then_some(Crossing { serial, used: Duration::from_nanos(used_ns), connections })
    }

    pub fn traffic(&self, domain: CgroupId) -> Traffic {
        let record = self.domains.get(domain);
        let noted = record.strays.iter().take_while(|stray| stray.connections > 0);
        Traffic {
            edges: record.edges.iter().take(record.nr_edges as usize).map(|edge| edge.connections).collect(),
            strays: noted.map(|stray| (place_of(stray), stray.connections)).collect(),
            unlisted: record.nr_strays.saturating_sub(intf::domain_limits_MAX_STRAYS.into()),
        }
    }

    /// Signals the workers that are serving `path`, and aborts its clients' connections in each network
    /// namespace that `visits` takes this thread to.
    pub fn evict(&self, path: CgroupId, visits: impl Iterator<Item = io::Result<()>>) -> io::Result<Evicted> {
        let program = self.evict.lock().map_err(|_| io::Error::other("an earlier eviction panicked"))?;
        let domain_eviction { signalled, spared, .. } =
            call(&program, domain_eviction { path, signalled: 0, spared: 0 })?;
        let abort = |entered: io::Result<()>| entered.and_then(|()| fs::read(self.folder.join("aborter")));
        let aborted = visits.map(|entered| Ok(abort(entered)?.len() as u64)).sum::<io::Result<_>>()?;
        Ok(Evicted { workers: signalled, spared, connections: aborted })
    }
}
