//! Numbering the source classes, and building the tree that finds an address's.

use crate::Gate;
use crate::intf::{self, gate_node, gate_range};
use crate::table::padded;
use anyhow::Result;
use bytemuck::cast_slice;
use libbpf_rs::{MapCore, MapFlags, MapHandle, MapType, libbpf_sys};
use pathwarden_bpf::plumbing::text;
use pathwarden_policies::network::{ClassName, MAX_CLASSES, Sources};
use std::os::fd::{AsFd, AsRawFd};

const FANOUT: usize = intf::gate_limits_FANOUT as usize;
const _: () = assert!(MAX_CLASSES == intf::gate_limits_MAX_CLASSES as usize);

/// A search tree over `ranges`, with its root last.
fn tree(mut ranges: Vec<gate_range>) -> Vec<gate_node> {
    let mut nodes = Vec::new();
    while nodes.is_empty() || ranges.len() > 1 {
        let parent = |part: &[gate_range]| {
            nodes.push(gate_node { ranges: std::array::from_fn(|at| part[at.min(part.len() - 1)]) });
            gate_range { start: part[0].start, below: (MAX_CLASSES + nodes.len() - 1) as u64 }
        };
        ranges = ranges.chunks(FANOUT).map(parent).collect();
    }
    nodes
}

impl Gate {
    pub(crate) fn recall_classes(&mut self) {
        self.classes =
            self.tables.host.get(0).classes.iter().map(|name| text(&name.text).parse().ok()).collect();
    }

    /// A class keeps its number for as long as it exists. Returns the numbers that have changed hands.
    pub(crate) fn number_classes(&mut self, wanted: &[ClassName]) -> Vec<usize> {
        let before = self.classes.clone();
        self.classes.iter_mut().for_each(|class| _ = class.take_if(|class| !wanted.contains(class)));
        let mut new = wanted.iter().filter(|&class| !before.contains(&Some(class.clone()))).cloned();
        self.classes.iter_mut().filter(|class| class.is_none()).for_each(|free| *free = new.next());
        (0..MAX_CLASSES).filter(|&number| before[number] != self.classes[number]).collect()
    }

    pub(crate) fn number_of(&self, class: &ClassName) -> u64 {
        self.classes.iter().take_while(|known| known.as_ref() != Some(class)).count() as u64
    }

    pub(crate) fn post_sources(&mut self, sources: &Sources) -> Result<()> {
        if self.sources.as_ref() == Some(sources) {
            return Ok(());
        }
        let numbers: Vec<_> = sources.classes().iter().map(|class| self.number_of(class)).collect();
        let nodes = tree(
            sources
                .ranges()
                .iter()
                .map(|&(start, class)| gate_range { start: start.into(), below: numbers[class] })
                .collect(),
        );

        let sz = size_of::<libbpf_sys::bpf_map_create_opts>() as _;
        let options = libbpf_sys::bpf_map_create_opts {
            sz,
            map_flags: libbpf_sys::BPF_F_INNER_MAP,
            ..Default::default()
        };
        let (size, count) = (size_of::<gate_node>() as u32, nodes.len() as u32);
        let map = MapHandle::create(MapType::Array, Some("nodes"), 4, size, count, &options)?;
        let keys: Vec<_> = (0..count).flat_map(u32::to_ne_bytes).collect();
        map.update_batch(&keys, cast_slice(&nodes), count, MapFlags::ANY, MapFlags::ANY)?;

        let (old, descriptor) =
            (self.tables.host.get(0).tree as u32, map.as_fd().as_raw_fd().cast_unsigned());
        self.tables.roots.put(1 - old, nodes[nodes.len() - 1]);
        self.trees.put(1 - old, &descriptor)?;
        let name = |number: usize| padded(self.classes[number].as_ref().map_or("", ClassName::as_str));
        self.edit_host(|host| (host.tree, host.classes) = ((1 - old).into(), std::array::from_fn(name)));
        // Such a write returns only when every program that was running has ended.
        self.trees.put(1 - old, &descriptor)?;
        self.trees.remove(old);
        self.sources = Some(sources.clone());
        Ok(())
    }
}
