//! The cgroups that systemd manages, which are changed only through it.

use pathwarden_policies::CgroupPath;
use std::io;
use std::path::Path;
use std::process::Command;

pub fn is_running() -> bool {
    Path::new("/run/systemd/system").is_dir()
}

/// Whether systemd decides which controllers the cgroups in `cgroup` have.
pub fn divides(cgroup: &CgroupPath) -> bool {
    cgroup.lineage().all(|above| above.is_root() || above.leaf().ends_with(".slice")) && is_running()
}

/// The system unit whose cgroup this is.
pub fn unit_of(cgroup: &CgroupPath) -> Option<&str> {
    let is_unit = [".service", ".scope", ".slice"].iter().any(|kind| cgroup.leaf().ends_with(kind));
    // systemd puts an underscore before a name that could be taken for one of the kernel's files.
    (is_unit && divides(&cgroup.parent()?)).then(|| cgroup.leaf().strip_prefix('_').unwrap_or(cgroup.leaf()))
}

/// Runs `systemctl COMMAND… -- OPERAND…`.
pub fn control(command: &[&str], operands: &[&str]) -> io::Result<()> {
    let mut systemctl = Command::new("systemctl");
    systemctl.args(command).arg("--").args(operands).env("SYSTEMD_BUS_TIMEOUT", "5");
    crate::host::output_of(&mut systemctl).map(drop)
}
