//! What the agent reads from the cgroup v2 tree, and changes in it.

use anyhow::{Context, Result, ensure};
use pathwarden_bpf::CgroupId;
use pathwarden_host::{knobs::Knob, systemd, unless_missing};
use pathwarden_policies::admission::Cap;
use pathwarden_policies::{Bandwidth, CgroupPath, CpuSet, MAX_CPUS};
use rustix::process::Pid;
use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;
use std::{fs, io};

pub use pathwarden_host::cgroups::*;

pub fn write(cgroup: &CgroupPath, file: &str, text: &str) -> io::Result<()> {
    fs::write(folder(cgroup).join(file), text)
}

/// The cgroup that a process is in.
pub fn of_process(pid: i32) -> Option<CgroupPath> {
    read_file(format!("/proc/{pid}/cgroup").into())?
        .lines()
        .find_map(|line| line.strip_prefix("0::"))?
        .parse()
        .ok()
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
    let cap =
        |cgroup| Some(Cap { bandwidth: Bandwidth::from_billionths(Knob::CpuMax.read(&cgroup)?), cgroup });
    cgroup.lineage().filter_map(cap).collect()
}

pub fn cpu_usage(cgroup: &CgroupPath) -> Option<Duration> {
    figure(cgroup, "cpu.stat", "usage_usec").map(Duration::from_micros)
}

pub fn is_populated(cgroup: &CgroupPath) -> bool {
    figure(cgroup, "cgroup.events", "populated") == Some(1)
}

pub fn controllers(cgroup: &CgroupPath) -> Vec<String> {
    read(cgroup, "cgroup.controllers").unwrap_or_default().split_whitespace().map(String::from).collect()
}

/// Gives `cgroup` a controller, and so too its ancestors and all their children.
pub fn enable(cgroup: &CgroupPath, controller: &str) -> Result<()> {
    if controllers(cgroup).iter().any(|present| present == controller) {
        return Ok(());
    }
    if let Some(unit) = systemd::unit_of(cgroup) {
        return Ok(systemd::count(unit, controller)?);
    }
    let parent = cgroup.parent().with_context(|| format!("this kernel has no {controller} controller"))?;
    ensure!(!systemd::divides(&parent), "systemd gives {cgroup} no {controller} controller");
    enable(&parent, controller)?;
    write(&parent, "cgroup.subtree_control", &format!("+{controller}")).map_err(|error| {
        let hint =
            if error.kind() == io::ErrorKind::ResourceBusy { ", which has processes of its own" } else { "" };
        anyhow::anyhow!("cannot enable the {controller} controller in {parent}{hint}: {error}")
    })
}

/// The folders of `cgroup` and of all below it, children first.
pub fn subtree(cgroup: &CgroupPath) -> Vec<(PathBuf, CgroupId)> {
    fn gather(folder: PathBuf, found: &mut Vec<(PathBuf, CgroupId)>) {
        let Ok(status) = fs::metadata(&folder) else { return };
        // With no children there is no need to list its many files.
        if status.nlink() > 2 {
            let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
            let inner = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            Vec::from_iter(inner.map(|entry| entry.path()))
                .into_iter()
                .for_each(|inner| gather(inner, found));
        }
        found.push((folder, status.ino()));
    }
    let mut found = Vec::new();
    gather(folder(cgroup), &mut found);
    found
}

/// The ids in `file` of every cgroup in `cgroup`'s subtree.
fn members(cgroup: &CgroupPath, file: &str) -> Vec<Pid> {
    let lists: String =
        subtree(cgroup).into_iter().filter_map(|(folder, _)| read_file(folder.join(file))).collect();
    lists.lines().filter_map(|id| Pid::from_raw(id.parse().ok()?)).collect()
}

pub fn processes(cgroup: &CgroupPath) -> Vec<Pid> {
    members(cgroup, "cgroup.procs")
}

/// The name of every cgroup on the host.
pub fn names() -> HashMap<CgroupId, String> {
    let name = |folder: PathBuf| folder.to_string_lossy()[CgroupPath::MOUNT.len()..].to_owned();
    subtree(&CgroupPath::root()).into_iter().map(|(folder, id)| (id, name(folder))).collect()
}

pub fn remove(cgroup: &CgroupPath) -> io::Result<()> {
    subtree(cgroup).into_iter().try_for_each(|(folder, _)| unless_missing(fs::remove_dir(folder)))
}

/// The CPUs that every thread in `cgroup`'s subtree may use, and those that some thread may.
pub fn affinities(cgroup: &CgroupPath) -> Option<(CpuSet, CpuSet)> {
    let threads = members(cgroup, "cgroup.threads");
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
