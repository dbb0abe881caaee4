//! Numbering the source classes, and building the tree that finds an address's.

use crate::Gate;
use crate::intf::{self, gate_node};
use crate::table::padded;
use anyhow::Result;
use libbpf_rs::{MapCore, MapFlags, MapHandle, MapType, libbpf_sys};
use pathwarden_bpf::plumbing::{Plain, text};
use pathwarden_policies::network::{ClassName, MAX_CLASSES, Sources};
use std::os::fd::{AsFd, AsRawFd};

const FANOUT: usize = intf::gate_limits_FANOUT as usize;
const _: () = assert!(MAX_CLASSES == intf::gate_limits_MAX_CLASSES as usize);

/// A search tree over `ranges`, with its root first.
fn tree(mut ranges: Vec<(u128, u32)>) -> Vec<gate_node> {
    let node = |ranges: &[(u128, u32)]| {
        let padded: [_; FANOUT] = std::array::from_fn(|at| ranges[at.min(ranges.len() - 1)]);
        gate_node { starts: padded.map(|range| range.0.into()), below: padded.map(|range| range.1) }
    };
    let mut nodes = vec![Plain::zeroed()];
    while ranges.len() > FANOUT {
        let parent = |part: &[(u128, u32)]| {
            nodes.push(node(part));
            (part[0].0, (MAX_CLASSES + nodes.len() - 1) as u32)
        };
        ranges = ranges.chunks(FANOUT).map(parent).collect();
    }
    nodes[0] = node(&ranges);
    nodes
}

impl Gate {
    pub(crate) fn recall_classes(&mut self) {
        self.classes = self.host.get(0).classes.iter().map(|name| text(&name.text).parse().ok()).collect();
    }

    /// A class keeps its number for as long as it exists. Returns the numbers that have changed hands.
    pub(crate) fn number_classes(&mut self, wanted: &[ClassName]) -> Vec<usize> {
        let before = self.classes.clone();
        self.classes.iter_mut().for_each(|class| _ = class.take_if(|class| !wanted.contains(class)));
        let mut new = wanted.iter().filter(|&class| !before.contains(&Some(class.clone()))).cloned();
        self.classes.iter_mut().filter(|class| class.is_none()).for_each(|free| *free = new.next());
        (0..MAX_CLASSES).filter(|&number| before[number] != self.classes[number]).collect()
    }

    pub(crate) fn post_sources(&mut self, sources: &Sources) -> Result<()> {
        if self.sources.as_ref() == Some(sources) {
            return Ok(());
        }
        let number =
            |class| self.classes.iter().take_while(|known| known.as_ref() != Some(class)).count() as u32;
        let numbers: Vec<_> = sources.classes().iter().map(number).collect();
        let nodes = tree(sources.ranges().iter().map(|&(start, class)| (start, numbers[class])).collect());

        let sz = size_of::<libbpf_sys::bpf_map_create_opts>() as _;
        let options = libbpf_sys::bpf_map_create_opts {
            sz,
            map_flags: libbpf_sys::BPF_F_INNER_MAP,
            ..Default::default()
        };
        let (size, count) = (size_of::<gate_node>() as u32, nodes.len() as u32);
        let map = MapHandle::create(MapType::Array, Some("nodes"), 4, size, count, &options)?;
        let keys: Vec<_> = (0..count).flat_map(u32::to_ne_bytes).collect();
        let values = nodes.iter().map(Plain::bytes).collect::<Vec<_>>().concat();
        map.update_batch(&keys, &values, count, MapFlags::ANY, MapFlags::ANY)?;
        self.trees.put(0, &map.as_fd().as_raw_fd().cast_unsigned())?;

        let name = |number: usize| padded(self.classes[number].as_ref().map_or("", ClassName::as_str));
        self.edit_host(|host| host.classes = std::array::from_fn(name))?;
        self.sources = Some(sources.clone());
        Ok(())
    }
}
