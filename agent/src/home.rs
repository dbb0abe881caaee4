//! The cgroup under which the agent makes cgroups of its own.
//!
//! Under systemd that is a delegated scope, apart from the agent's service so that stopping the
//! agent kills no workload. A scope lives only while it has a process, so one sleeps in it.

use crate::cgroups;
use anyhow::{Context, Result, ensure};
use pathwarden_policies::{CgroupPath, PathName};
use std::fs;
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

const SLICE: &str = "pathwarden.slice";
const SCOPE: &str = "pathwarden-paths.scope";
/// No path's cgroup has this name: theirs start with `_` only when they hold a dot.
const KEEPER: &str = "_keeper";

pub struct Home {
    cgroup: CgroupPath,
    under_systemd: bool,
    keeper: Option<Child>,
}

impl Home {
    pub fn of_this_host() -> Self {
        let under_systemd = Path::new("/run/systemd/system").is_dir();
        let root = CgroupPath::root();
        let cgroup = if under_systemd { root.child(SLICE).child(SCOPE) } else { root.child("pathwarden") };
        Self { cgroup, under_systemd, keeper: None }
    }

    pub fn cgroup_for(&self, path: &PathName) -> CgroupPath {
        self.cgroup.child_for(path)
    }

    /// The cgroups that this agent or an earlier one has made.
    pub fn residents(&self) -> Vec<CgroupPath> {
        let keeper = self.cgroup.child(KEEPER);
        cgroups::children(&self.cgroup).into_iter().filter(|child| *child != keeper).collect()
    }

    /// Makes a cgroup from [`Home::cgroup_for`], unless it is there.
    pub fn make(&mut self, cgroup: &CgroupPath) -> Result<()> {
        if self.under_systemd && !cgroups::is_populated(&self.cgroup.child(KEEPER)) {
            self.start_keeper().with_context(|| format!("cannot start {SCOPE}"))?;
        }
        fs::create_dir_all(cgroups::folder(cgroup))
            .with_context(|| format!("cannot make the cgroup {cgroup}"))?;
        // With this, each path competes as one cgroup however many threads it has.
        if cgroups::has_controller(&self.cgroup, "cpu") && !cgroups::has_controller(cgroup, "cpu") {
            let enabled = cgroups::write(&self.cgroup, "cgroup.subtree_control", "+cpu");
            enabled.with_context(|| format!("cannot enable the cpu controller in {}", self.cgroup))?;
        }
        Ok(())
    }

    fn start_keeper(&mut self) -> Result<()> {
        const SLEEP: [&str; 3] = ["/bin/sh", "-c", "echo; exec sleep infinity >/dev/null 2>&1"];

        let mut command =
            Command::new(if cgroups::is_populated(&self.cgroup) { "env" } else { "systemd-run" });
        if command.get_program() == "systemd-run" {
            command.args(["--scope", "--quiet", "--collect", "--unit", SCOPE, "--slice", SLICE]);
            command.args(["--property", "Delegate=yes", "--description", "Pathwarden's paths"]);
        }
        command
            .args(SLEEP)
            .env_remove("NOTIFY_SOCKET")
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut keeper = command.spawn()?;
        if keeper.stdout.as_mut().is_none_or(|output| output.read_exact(&mut [0]).is_err()) {
            let output = keeper.wait_with_output()?;
            anyhow::bail!("{}", String::from_utf8_lossy(&output.stderr).trim());
        }
        let (leaf, pid) = (self.cgroup.child(KEEPER), keeper.id());
        if let Some(mut dead) = self.keeper.replace(keeper) {
            dead.try_wait()?;
        }
        ensure!(cgroups::id(&self.cgroup).is_some(), "systemd did not put it at {}", self.cgroup);
        fs::create_dir_all(cgroups::folder(&leaf))?;
        Ok(cgroups::write(&leaf, "cgroup.procs", &pid.to_string())?)
    }

    /// Removes what is empty. Cgroups with processes in them stay.
    pub fn leave(&mut self) {
        for cgroup in self.residents().iter().filter(|cgroup| !cgroups::is_populated(cgroup)) {
            let _ = cgroups::remove(cgroup);
        }
        if self.under_systemd {
            let _ = cgroups::write(&self.cgroup.child(KEEPER), "cgroup.kill", "1");
        } else {
            let _ = fs::remove_dir(cgroups::folder(&self.cgroup));
        }
    }
}
