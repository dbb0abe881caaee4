//! What the kernel says of sched_ext, and what would keep the scheduler from loading.

use std::fs;
use std::path::Path;

const SCHED_EXT: &str = "/sys/kernel/sched_ext";
const OLDEST_KERNEL: (u32, u32) = (6, 18);

/// Something that keeps the scheduler from loading.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{problem}; {remedy}")]
pub struct Obstacle {
    pub problem: String,
    pub remedy: &'static str,
}

fn read(file: impl AsRef<Path>) -> Option<String> {
    fs::read_to_string(file).ok().map(|text| text.trim().to_owned())
}

pub fn kernel_release() -> String {
    read("/proc/sys/kernel/osrelease").unwrap_or_default()
}

/// The name of the sched_ext scheduler that the kernel is running.
pub fn loaded_scheduler() -> Option<String> {
    read(format!("{SCHED_EXT}/root/ops"))
        .filter(|_| read(format!("{SCHED_EXT}/state")).is_some_and(|s| s != "disabled"))
}

pub fn is_ours(scheduler: &str) -> bool {
    scheduler.starts_with("pathwarden_")
}

pub fn ours_is_loaded() -> bool {
    loaded_scheduler().is_some_and(|name| is_ours(&name))
}

pub fn obstacles() -> Vec<Obstacle> {
    let release = kernel_release();
    let exists = |file: &str| Path::new(file).exists();
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().unwrap_or(0));
    let version = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
    let rival = loaded_scheduler().filter(|name| !is_ours(name));
    let isolated = read("/sys/devices/system/cpu/isolated").unwrap_or_default();

    let checks = [
        (
            !exists(SCHED_EXT),
            format!("this kernel ({release}) has no sched_ext"),
            "boot Linux 6.18 or later, built with CONFIG_SCHED_CLASS_EXT",
        ),
        (
            exists(SCHED_EXT) && version < OLDEST_KERNEL,
            format!("this kernel ({release}) is too old"),
            "boot Linux 6.18 or later",
        ),
        (
            !exists("/sys/kernel/btf/vmlinux"),
            "this kernel has no BTF".into(),
            "boot one built with CONFIG_DEBUG_INFO_BTF",
        ),
        (
            !exists("/proc/sys/kernel/ftrace_enabled"),
            "this kernel has no function tracer".into(),
            "boot one built with CONFIG_FUNCTION_TRACER",
        ),
        (
            !exists(&format!("/boot/config-{release}")) && !exists("/proc/config.gz"),
            format!("the kernel's configuration is in neither /boot/config-{release} nor /proc/config.gz"),
            "in a container, mount the host's /boot",
        ),
        (
            !exists("/sys/fs/cgroup/cgroup.controllers"),
            "/sys/fs/cgroup is not a cgroup v2 tree".into(),
            "boot with systemd.unified_cgroup_hierarchy=1, or mount cgroup2 there",
        ),
        (
            !isolated.is_empty(),
            format!("isolcpus= isolates CPUs {isolated}, and sched_ext refuses to load beside that"),
            "use a cpuset partition instead",
        ),
        (exists("/sys/kernel/realtime"), "PREEMPT_RT has no BPF timers".into(), "boot an ordinary kernel"),
        (
            rival.is_some(),
            format!("another sched_ext scheduler, {:?}, is already loaded", rival.unwrap_or_default()),
            "stop it, since a host has only one",
        ),
    ];
    checks
        .into_iter()
        .filter(|check| check.0)
        .map(|(_, problem, remedy)| Obstacle { problem, remedy })
        .collect()
}
