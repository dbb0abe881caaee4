//! The cgroup under which the agent makes cgroups of its own.
//!
//! Under systemd that is a delegated scope, apart from the agent's service so that stopping the
//! agent kills no workload. A scope lives only while it has a process, so one sleeps in it.

use crate::cgroups;
use anyhow::{Context, Result, ensure};
use pathwarden_host::systemd;
use pathwarden_policies::{CgroupPath, OwnerName, PathName, PathSettings};
use std::fs;
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

const SLICE: &str = "pathwarden.slice";
const SCOPE: &str = "pathwarden-paths.scope";
/// No path's cgroup has these names: theirs start with `_` only when they hold a dot, and never with `@`.
const KEEPER: &str = "_keeper";
const WORKSHOP: &str = "_cleanup-";
const OWNER: &str = "@";
/// These only count, until a limit is set. Turning on the cpu controller would change who gets what.
const COUNTING: [&str; 3] = ["memory", "pids", "io"];

pub struct Home {
    cgroup: CgroupPath,
    under_systemd: bool,
    keeper: Option<Child>,
}

impl Home {
    pub fn of_this_host() -> Self {
        let under_systemd = systemd::is_running();
        let root = CgroupPath::root();
        let cgroup = if under_systemd { root.child(SLICE).child(SCOPE) } else { root.child("pathwarden") };
        Self { cgroup, under_systemd, keeper: None }
    }

    /// Where an owner's paths are made, so that the kernel can hold them to one quota.
    pub fn cgroup_of(&self, owner: &OwnerName) -> CgroupPath {
        if owner.is_root() { self.cgroup.clone() } else { self.cgroup.child(&format!("{OWNER}{owner}")) }
    }

    /// A path's cgroup, until any selector that it has is matched.
    pub fn cgroup_for(&self, name: &PathName, path: &PathSettings) -> CgroupPath {
        let unmatched = || path.selector.as_ref().map(|_| CgroupPath::nowhere(name));
        path.cgroup.clone().or_else(unmatched).unwrap_or_else(|| self.cgroup_of(&path.owner).child_for(name))
    }

    /// Where the hooks and destructors of one ending run.
    pub fn workshop(&self, owner: &OwnerName, number: u64) -> CgroupPath {
        self.cgroup_of(owner).child(&format!("{WORKSHOP}{number}"))
    }

    fn owners(&self) -> Vec<CgroupPath> {
        cgroups::children(&self.cgroup).into_iter().filter(|child| child.leaf().starts_with(OWNER)).collect()
    }

    /// The cgroups that this agent or an earlier one has made for paths and workshops.
    pub fn residents(&self) -> Vec<CgroupPath> {
        let all = self
            .owners()
            .into_iter()
            .chain([self.cgroup.clone()])
            .flat_map(|outer| cgroups::children(&outer));
        all.filter(|child| child.leaf() != KEEPER && !child.leaf().starts_with(OWNER)).collect()
    }

    /// Kills the commands that an earlier agent was timing.
    pub fn close_workshops(&self) {
        for workshop in self
            .residents()
            .iter()
            .filter(|cgroup| cgroup.leaf().starts_with(WORKSHOP) && !cgroup.leaf().contains('.'))
        {
            let _ = cgroups::write(workshop, "cgroup.kill", "1");
        }
    }

    /// Makes a cgroup in here, unless it is there.
    pub fn make(&mut self, cgroup: &CgroupPath) -> Result<()> {
        if self.under_systemd && !cgroups::is_populated(&self.cgroup.child(KEEPER)) {
            self.start_keeper().with_context(|| format!("cannot start {SCOPE}"))?;
        } else if !self.under_systemd && fs::create_dir(cgroups::folder(&self.cgroup)).is_ok() {
            // The figures of one that the kernel lacks are absent.
            COUNTING.iter().for_each(|controller| drop(cgroups::enable(&self.cgroup, controller)));
        }
        fs::create_dir_all(cgroups::folder(cgroup))
            .with_context(|| format!("cannot make the cgroup {cgroup}"))?;
        // With the cpu controller, each owner and path competes as one however many threads it has.
        let (offered, present) = (cgroups::controllers(&self.cgroup), cgroups::controllers(cgroup));
        let wanted = offered.iter().filter(|name| *name == "cpu" || COUNTING.contains(&name.as_str()));
        wanted.filter(|name| !present.contains(name)).try_for_each(|name| cgroups::enable(cgroup, name))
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
        self.owners().iter().for_each(|owner| drop(fs::remove_dir(cgroups::folder(owner))));
        if self.under_systemd {
            let _ = cgroups::write(&self.cgroup.child(KEEPER), "cgroup.kill", "1");
        } else {
            let _ = fs::remove_dir(cgroups::folder(&self.cgroup));
        }
    }
}
