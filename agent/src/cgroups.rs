//! Reading and changing the cgroup v2 tree.

use pathwarden_api::host::unless_missing;
use pathwarden_bpf::CgroupId;
use pathwarden_policies::admission::Cap;
use pathwarden_policies::{Bandwidth, CgroupPath, CpuSet, MAX_CPUS};
use rustix::process::Pid;
use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;
use std::{fs, io};
use walkdir::{DirEntry, DirEntryExt, WalkDir};

pub fn folder(cgroup: &CgroupPath) -> PathBuf {
    format!("{}{cgroup}", CgroupPath::MOUNT).into()
}

/// `None` where the cgroup or its controller is absent.
fn read(cgroup: &CgroupPath, file: &str) -> Option<String> {
    fs::read_to_string(folder(cgroup).join(file)).ok()
}

pub fn write(cgroup: &CgroupPath, file: &str, text: &str) -> io::Result<()> {
    fs::write(folder(cgroup).join(file), text)
}

pub fn id(cgroup: &CgroupPath) -> Option<CgroupId> {
    fs::metadata(folder(cgroup)).ok().filter(fs::Metadata::is_dir).map(|found| found.ino())
}

pub fn online_cpus() -> CpuSet {
    fs::read_to_string("/sys/devices/system/cpu/online")
        .ok()
        .and_then(|list| list.parse().ok())
        .unwrap_or_default()
}

/// The CPUs that `cgroup` may use, or would if it existed.
pub fn cpus(cgroup: &CgroupPath) -> CpuSet {
    let cpuset =
        cgroup.lineage().find_map(|above| read(&above, "cpuset.cpus.effective")?.parse::<CpuSet>().ok());
    cpuset.map_or_else(online_cpus, |cpuset| cpuset.common(&online_cpus()))
}

/// Every `cpu.max` on `cgroup` or above it.
pub fn caps(cgroup: &CgroupPath) -> Vec<Cap> {
    let cap = |cgroup: CgroupPath| {
        let text = read(&cgroup, "cpu.max")?;
        let (quota, period) = text.trim().split_once(' ')?;
        let microseconds = |text: &str| text.parse().ok().map(Duration::from_micros);
        Some(Cap { cgroup, bandwidth: Bandwidth::of(microseconds(quota)?, microseconds(period)?) })
    };
    cgroup.lineage().filter_map(cap).collect()
}

/// The number after the first `label` in a file.
fn figure(cgroup: &CgroupPath, file: &str, label: &str) -> Option<u64> {
    read(cgroup, file)?.split_once(label)?.1.split_whitespace().next()?.parse().ok()
}

pub fn cpu_usage(cgroup: &CgroupPath) -> Option<Duration> {
    figure(cgroup, "cpu.stat", "usage_usec ").map(Duration::from_micros)
}

/// How long some task in `cgroup` has waited for a CPU.
pub fn cpu_waiting(cgroup: &CgroupPath) -> Option<Duration> {
    figure(cgroup, "cpu.pressure", "total=").map(Duration::from_micros)
}

pub fn is_populated(cgroup: &CgroupPath) -> bool {
    figure(cgroup, "cgroup.events", "populated ") == Some(1)
}

pub fn has_controller(cgroup: &CgroupPath, name: &str) -> bool {
    read(cgroup, "cgroup.controllers")
        .is_some_and(|list| list.split_whitespace().any(|listed| listed == name))
}

/// `cgroup` and all below it, children first.
fn subtree(cgroup: &CgroupPath) -> impl Iterator<Item = DirEntry> {
    WalkDir::new(folder(cgroup))
        .contents_first(true)
        .into_iter()
        .flatten()
        .filter(|entry| entry.file_type().is_dir())
}

pub fn children(cgroup: &CgroupPath) -> Vec<CgroupPath> {
    let entries = fs::read_dir(folder(cgroup)).into_iter().flatten().flatten();
    let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    folders.filter_map(|entry| Some(cgroup.child(entry.file_name().to_str()?))).collect()
}

/// The name of every cgroup on the host.
pub fn names() -> HashMap<CgroupId, String> {
    let name = |entry: &DirEntry| entry.path().to_string_lossy()[CgroupPath::MOUNT.len()..].to_owned();
    subtree(&CgroupPath::root()).map(|entry| (entry.ino(), name(&entry))).collect()
}

pub fn remove(cgroup: &CgroupPath) -> io::Result<()> {
    subtree(cgroup).try_for_each(|entry| unless_missing(fs::remove_dir(entry.path())))
}

/// The CPUs that every thread in `cgroup`'s subtree may use, and those that some thread may.
pub fn affinities(cgroup: &CgroupPath) -> Option<(CpuSet, CpuSet)> {
    let lists =
        subtree(cgroup).filter_map(|entry| fs::read_to_string(entry.path().join("cgroup.threads")).ok());
    let threads: Vec<Pid> = lists
        .flat_map(|list| list.lines().filter_map(|id| Pid::from_raw(id.parse().ok()?)).collect::<Vec<_>>())
        .collect();
    let masks = threads.into_iter().filter_map(|thread| rustix::thread::sched_getaffinity(Some(thread)).ok());
    let mut distinct: Vec<_> = masks.collect();
    distinct.dedup();
    let cpus = || {
        (0..MAX_CPUS as u32)
            .map(|cpu| (cpu, distinct.iter().filter(|mask| mask.is_set(cpu as usize)).count()))
    };
    let with_at_least = |threads| cpus().filter(|&(_, count)| count >= threads).map(|(cpu, _)| cpu).collect();
    (!distinct.is_empty()).then(|| (with_at_least(distinct.len()), with_at_least(1)))
}
