//! Telling the gate of paths, and reading what it has seen of them.

use crate::Gate;
use crate::intf::{self, gate_endpoint, gate_path};
use crate::lanes::byte_meter;
use crate::table::{now, padded, tick};
use anyhow::{Context, Result};
use bytemuck::Zeroable;
use pathwarden_bpf::CgroupId;
use pathwarden_bpf::plumbing::{nanoseconds, text};
use pathwarden_policies::PathName;
use pathwarden_policies::network::{
    ClassName, Endpoint, MAX_CLASSES, MAX_GATED_PATHS, NetSettings, Sources, Verdict,
};
use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

const _: () = assert!(MAX_GATED_PATHS == intf::gate_limits_MAX_GATED as usize);

/// All that the gate is told of a path.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Posting {
    pub cgroup: Option<CgroupId>,
    pub net: NetSettings,
    /// Its input is stopped until then, on the monotonic clock.
    pub stopped_until: Option<Duration>,
}

impl Posting {
    fn is_metered(&self) -> bool {
        self.net.lanes.values().any(|lane| lane.input.packets.is_some() || lane.input.bytes.is_some())
    }
}

pub(crate) struct Posted {
    index: u32,
    /// `None` for one that an earlier agent posted.
    posting: Option<Posting>,
}

pub struct Observed {
    /// Differs whenever the counters have started again from zero.
    pub serial: u64,
    pub packets: BTreeMap<ClassName, BTreeMap<Verdict, u64>>,
}

fn lane_index(path: u32, class: usize) -> u32 {
    path * MAX_CLASSES as u32 + class as u32
}

impl Gate {
    pub(crate) fn recall_paths(&mut self) {
        let recall = |index| {
            Some((
                text(&self.tables.paths.get(index).name.text).parse().ok()?,
                Posted { index, posting: None },
            ))
        };
        self.posted = (0..MAX_GATED_PATHS as u32).filter_map(recall).collect();
    }

    /// Makes these the gate's classes and paths.
    pub fn post(&mut self, sources: &Sources, wanted: &BTreeMap<PathName, Posting>) -> Result<()> {
        let renumbered = self.number_classes(sources.classes());
        let gone: Vec<_> = self.posted.extract_if(.., |name, _| !wanted.contains_key(name)).collect();
        for (_, Posted { index, .. }) in &gone {
            self.write_path(*index, Zeroable::zeroed(), &NetSettings::default())?;
        }

        let taken: BTreeSet<_> = self.posted.values().map(|posted| posted.index).collect();
        let mut free = (0..MAX_GATED_PATHS as u32).filter(|index| !taken.contains(index));
        let mut are_ports_stale = !gone.is_empty();
        for (name, posting) in wanted {
            let old = self.posted.get(name);
            let (index, is_new) = (old.map(|old| old.index).or_else(|| free.next()), old.is_none());
            let (index, old) = (
                index.context("the gate has no room for another path")?,
                old.and_then(|old| old.posting.as_ref()),
            );
            if old != Some(posting) || !renumbered.is_empty() {
                are_ports_stale |= old.is_none_or(|old| old.net.listen != posting.net.listen);
                self.post_path(name, index, posting, is_new || !renumbered.is_empty())?;
                self.posted.insert(name.clone(), Posted { index, posting: Some(posting.clone()) });
            }
        }
        if are_ports_stale {
            self.post_ports(wanted)?;
        }
        self.post_sources(sources)?;

        let watches_all =
            wanted.values().any(|posting| posting.is_metered() || posting.stopped_until.is_some());
        let namespace_inode = std::fs::metadata("/proc/thread-self/ns/net")?.ino();
        self.edit_host(|host| {
            (host.watches_all, host.namespace_inode, host.tick_ns) =
                (watches_all.into(), namespace_inode, nanoseconds(tick()))
        });
        Ok(())
    }

    fn post_path(&self, name: &PathName, index: u32, posting: &Posting, counts_afresh: bool) -> Result<()> {
        let (stamp, net) = (nanoseconds(now()), &posting.net);
        if counts_afresh {
            (0..MAX_CLASSES).try_for_each(|class| self.clear_counters(lane_index(index, class)))?;
        }
        let path = gate_path {
            cgroup_id: posting.cgroup.unwrap_or(0),
            generation: stamp,
            stopped_until_ns: posting.stopped_until.map_or(0, nanoseconds),
            metered: posting.is_metered().into(),
            penalises: net.lanes.keys().any(ClassName::is_penalised).into(),
            serial: if counts_afresh { stamp } else { self.tables.paths.get(index).serial },
            ceiling: byte_meter(net.ceiling),
            floor: byte_meter(net.floor),
            name: padded(name.as_str()),
            ..Zeroable::zeroed()
        };
        self.write_path(index, path, net)
    }

    fn write_path(&self, index: u32, path: gate_path, net: &NetSettings) -> Result<()> {
        let old_cgroup = self.tables.paths.get(index).cgroup_id;
        // Another path may have taken the cgroup in the same change.
        if old_cgroup != path.cgroup_id && self.by_cgroup.get(old_cgroup) == index {
            self.by_cgroup.remove(old_cgroup);
        }
        for (number, class) in self.classes.iter().enumerate() {
            self.post_lane(lane_index(index, number), class.as_ref().and_then(|class| net.lanes.get(class)))?;
        }
        self.tables.paths.put(index, path);
        if path.cgroup_id == 0 { Ok(()) } else { self.by_cgroup.put(path.cgroup_id, &index) }
    }

    fn post_ports(&self, paths: &BTreeMap<PathName, Posting>) -> Result<()> {
        let mut stale: BTreeMap<Endpoint, u32> =
            self.claims.entries().into_iter().map(|(key, index)| (key.into(), index)).collect();
        let mut services = BTreeSet::new();
        for (name, posting) in paths {
            let index = self.posted[name].index;
            for &endpoint in &posting.net.listen {
                let key = gate_endpoint::from(endpoint);
                services.insert(key.service);
                if stale.remove(&endpoint) != Some(index) {
                    let entry = endpoint.address.map_or(index + 1, |_| intf::gate_limits_BY_ADDRESS);
                    self.claims.put(key, &index)?;
                    self.tables.stated.put(key.service as u32, entry);
                }
            }
        }
        for key in stale.into_keys().map(gate_endpoint::from) {
            if !services.contains(&key.service) {
                self.tables.stated.put(key.service as u32, 0);
            }
            self.claims.remove(key);
        }
        Ok(())
    }

    pub fn observe(&self, name: &PathName) -> Option<Observed> {
        let index = self.posted.get(name)?.index;
        let path = self.tables.paths.get(index);
        let counted = |(number, class): (usize, &Option<ClassName>)| {
            Some((class.clone()?, self.read_counters(lane_index(index, number))))
        };
        Some(Observed {
            serial: path.serial,
            packets: self.classes.iter().enumerate().filter_map(counted).collect(),
        })
    }

    /// A port on which it has met another path's socket or claim, since its settings last changed.
    pub fn clash(&self, name: &PathName) -> Option<Endpoint> {
        let service = self.tables.paths.get(self.posted.get(name)?.index).clash.checked_sub(1)?;
        Some(gate_endpoint { address: 0.into(), service }.into())
    }
}
