//! Pinned maps with typed keys and values, and the conversions that their entries need.

use crate::intf::{self, gate_address, gate_tables};
use anyhow::{Context, Result};
use bytemuck::{Pod, bytes_of, pod_read_unaligned};
use libbpf_rs::{MapCore, MapFlags, MapHandle};
use pathwarden_policies::network::{Endpoint, MAX_CLASSES, MAX_GATED_PATHS, Protocol, number_of};
use rustix::mm;
use rustix::time::{ClockId, clock_getres, clock_gettime};
use std::collections::BTreeSet;
use std::ffi::c_void;
use std::marker::PhantomData;
use std::mem::offset_of;
use std::net::IpAddr;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

pub struct Table<K, V>(pub MapHandle, PhantomData<(K, V)>);

impl<K: Pod, V: Pod> Table<K, V> {
    pub fn open(folder: &Path, name: &str) -> Result<Self> {
        Ok(Self(MapHandle::from_pinned_path(folder.join(name))?, PhantomData))
    }

    /// Zeroes where there is none.
    pub fn get(&self, key: K) -> V {
        self.0
            .lookup(bytes_of(&key), MapFlags::ANY)
            .ok()
            .flatten()
            .map_or(V::zeroed(), |bytes| pod_read_unaligned(&bytes))
    }

    pub fn put(&self, key: K, value: &V) -> Result<()> {
        let written = self.0.update(bytes_of(&key), bytes_of(value), MapFlags::ANY);
        written.with_context(|| format!("cannot write to the table of {}", self.0.name().display()))
    }

    /// Returns whether it was there.
    pub fn remove(&self, key: K) -> bool {
        self.0.delete(bytes_of(&key)).is_ok()
    }

    /// Makes `wanted` its entries. One that `is_current` is left as it is, with its state.
    pub fn make(&self, wanted: &[(K, V)], is_current: impl Fn(&V, &V) -> bool) -> Result<()> {
        let mut stale: BTreeSet<_> = self.0.keys().collect();
        for (key, value) in wanted {
            if !stale.remove(bytes_of(key)) || !is_current(&self.get(*key), value) {
                self.put(*key, value)?;
            }
        }
        Ok(stale.iter().try_for_each(|key| self.0.delete(key))?)
    }

    pub fn entries(&self) -> Vec<(K, V)> {
        self.0.keys().map(|key| pod_read_unaligned(&key)).map(|key| (key, self.get(key))).collect()
    }
}

/// The gate's fixed tables, mapped into this process.
struct Mapping(*mut c_void);

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and every array in it has gone.
        let _ = unsafe { mm::munmap(self.0, size_of::<gate_tables>()) };
    }
}

/// One of those tables. The kernel reads and writes it meanwhile, so entries are only ever copied.
pub struct Array<V> {
    start: *mut V,
    length: usize,
    _mapping: Rc<Mapping>,
}

impl<V: Pod> Array<V> {
    fn at(&self, index: u32) -> *mut V {
        assert!((index as usize) < self.length);
        self.start.wrapping_add(index as usize)
    }

    pub fn get(&self, index: u32) -> V {
        // SAFETY: the entry is within the mapping, and any bytes are a value.
        unsafe { self.at(index).read_volatile() }
    }

    pub fn put(&self, index: u32, value: V) {
        // SAFETY: the entry is within the mapping, to which there is no reference.
        unsafe { self.at(index).write_volatile(value) }
    }
}

pub struct Tables {
    pub host: Array<intf::gate_host>,
    pub roots: Array<intf::gate_node>,
    pub paths: Array<intf::gate_path>,
    pub lanes: Array<intf::gate_lane>,
    pub stated: Array<u32>,
}

impl Tables {
    pub fn open(pin: &Path) -> Result<Self> {
        let (map, access) = (MapHandle::from_pinned_path(pin)?, mm::ProtFlags::READ | mm::ProtFlags::WRITE);
        // SAFETY: the kernel chooses the place, and refuses a length beyond the map's.
        let start = unsafe {
            mm::mmap(std::ptr::null_mut(), size_of::<gate_tables>(), access, mm::MapFlags::SHARED, &map, 0)
        };
        let mapping = Rc::new(Mapping(start?));
        macro_rules! array {
            ($field:ident, $length:expr) => {{
                let start = mapping.0.wrapping_byte_add(offset_of!(gate_tables, $field)).cast();
                Array { start, length: $length, _mapping: mapping.clone() }
            }};
        }
        Ok(Self {
            host: array!(host, 1),
            roots: array!(roots, 2),
            paths: array!(paths, MAX_GATED_PATHS),
            lanes: array!(lanes, MAX_GATED_PATHS * MAX_CLASSES),
            stated: array!(stated, 2 * intf::gate_limits_PORTS as usize),
        })
    }
}

pub fn tick() -> Duration {
    clock_getres(ClockId::MonotonicCoarse).try_into().unwrap_or_default()
}

pub fn now() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}

pub fn padded(name: &str) -> intf::gate_name {
    intf::gate_name { text: std::array::from_fn(|at| name.as_bytes().get(at).copied().unwrap_or(0)) }
}

impl From<u128> for gate_address {
    fn from(number: u128) -> Self {
        Self { high: (number >> 64) as u64, low: number as u64 }
    }
}

impl From<gate_address> for IpAddr {
    fn from(gate_address { high, low }: gate_address) -> Self {
        pathwarden_bpf::address_of([high, low])
    }
}

impl From<Endpoint> for intf::gate_endpoint {
    fn from(Endpoint { protocol, port, address }: Endpoint) -> Self {
        let service =
            u64::from(port) + u64::from(protocol == Protocol::Udp) * u64::from(intf::gate_limits_PORTS);
        Self { address: address.map_or(0, number_of).into(), service }
    }
}

impl From<intf::gate_endpoint> for Endpoint {
    fn from(intf::gate_endpoint { address, service }: intf::gate_endpoint) -> Self {
        let protocol = if service < intf::gate_limits_PORTS.into() { Protocol::Tcp } else { Protocol::Udp };
        let address = Some(IpAddr::from(address)).filter(|address| !address.is_unspecified());
        Self { protocol, port: service as u16, address }
    }
}
