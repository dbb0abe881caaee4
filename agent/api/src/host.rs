//! Where Pathwarden keeps things, and what the kernel says of sched_ext. `pathctl` uses this to
//! work without the agent.

use crate::{cookies, knobs, qdisc, systemd};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

pub const CONFIG_DIR: &str = "/etc/pathwarden";
pub const STATE_DIR: &str = "/var/lib/pathwarden";
pub const SOCKET: &str = "/run/pathwarden/control";
/// What lasts until the next boot. It is the same for every agent, since a host has one scheduler.
pub const RUNTIME_DIR: &str = "/run/pathwarden";
/// A link to the state directory of the agent that ran last.
pub const STATE_LINK: &str = "/run/pathwarden/state";
pub const BPF_FS: &str = "/sys/fs/bpf";
pub const PINS: &str = "/sys/fs/bpf/pathwarden";
pub const ACCOUNT_PINS: &str = "/sys/fs/bpf/pathwarden-accounts";
pub const GATE_PINS: &str = "/sys/fs/bpf/pathwarden-gate";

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

/// Treats a thing that is not there as dealt with.
pub fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other,
    }
}

/// The numbers that the files in `folder` are named by.
pub(crate) fn numbered_files<T: std::str::FromStr>(folder: &Path) -> Vec<T> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// What `command` prints. If it fails, its complaint is the error.
pub fn output_of(command: &mut Command) -> io::Result<Vec<u8>> {
    let program = command.get_program().display().to_string();
    let failure = |cause: &str| io::Error::other(format!("{program}: {}", cause.trim()));
    match command.stdin(Stdio::null()).env_remove("NOTIFY_SOCKET").output() {
        Ok(output) if output.status.success() => Ok(output.stdout),
        Ok(output) => Err(failure(&String::from_utf8_lossy(&output.stderr))),
        Err(error) => Err(failure(&error.to_string())),
    }
}

/// Removes the scheduler's pins, and waits until the kernel has gone back to its own.
pub fn detach() -> io::Result<()> {
    const PATIENCE: Duration = Duration::from_secs(30);

    unless_missing(fs::remove_dir_all(PINS))?;
    let started = Instant::now();
    while ours_is_loaded() {
        if started.elapsed() > PATIENCE {
            return Err(io::Error::other("the scheduler is unpinned, but some process still holds it"));
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    Ok(())
}

pub fn detach_accounts() -> io::Result<()> {
    unless_missing(fs::remove_dir_all(ACCOUNT_PINS))
}

/// Removes the gate, and puts back what it borrowed.
pub fn detach_gate() -> io::Result<()> {
    let unpinned = unless_missing(fs::remove_dir_all(GATE_PINS)).and(qdisc::give_back_unless(|_| false));
    cookies::borrowed().into_iter().map(cookies::give_back).fold(unpinned, Result::and)
}

/// Undoes all that any agent has done to the kernel, as far as it can.
pub fn return_to_stock() -> io::Result<()> {
    let detached = detach().and(detach_gate()).and(detach_accounts()).and(systemd::stop_weighing_services());
    detached
        .and(knobs::give_back_unless(|_, _| false))
        .and(systemd::stop_counting(None))
        .and(systemd::catch_up())
}

/// The mark that `pathctl off` leaves. While it is there, no agent attaches the scheduler.
pub struct OffSwitch(PathBuf);

impl OffSwitch {
    pub fn of_this_host() -> Self {
        Self(fs::read_link(STATE_LINK).unwrap_or_else(|_| STATE_DIR.into()).join("off"))
    }

    pub fn is_off(&self) -> bool {
        self.0.exists()
    }

    pub fn turn_on(&self) -> io::Result<()> {
        unless_missing(fs::remove_file(&self.0))
    }

    pub fn turn_off(&self) -> io::Result<()> {
        let folder = self.0.parent().unwrap_or(&self.0);
        fs::create_dir_all(folder)?;
        fs::File::create(&self.0)?;
        fs::File::open(folder)?.sync_all()
    }
}
