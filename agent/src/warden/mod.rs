//! The agent's state, and keeping the kernel in step with it.
//!
//! Requests and files become edits (`requests`, `config`), which are planned against the admission
//! book and stored (`change`), then made so in the kernel (`deploy`). What happens to the host
//! meanwhile comes in through `follow`, and `report` says how things stand.

mod change;
mod config;
mod deploy;
mod follow;
mod jobs;
mod lifecycle;
mod plan;
mod report;
mod requests;

use crate::attachment::Attachment;
use crate::daemon::Desk;
use crate::definition::Definition;
use crate::home::Home;
use crate::inputs::Inputs;
use crate::ledger::Ledger;
use crate::metrics::Endpoint;
use crate::store::{GoodConfig, Record, Store};
use crate::watch::Watcher;
use pathwarden_bpf::{CgroupId, ServerId};
use pathwarden_policies::admission::{Book, Cap, Deployment};
use pathwarden_policies::config::Config;
use pathwarden_policies::{CgroupPath, PathName, Reservation};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::os::fd::OwnedFd;
use std::path::PathBuf;

#[derive(Debug, Clone)]
struct Path {
    definition: Definition,
    cgroup: CgroupPath,
    /// `None` while the cgroup does not exist.
    id: Option<CgroupId>,
    caps: Vec<Cap>,
}

impl Path {
    fn reservation(&self) -> Option<Reservation> {
        self.definition.settings.reservation
    }

    /// Whether the agent makes its cgroup.
    fn is_own(&self) -> bool {
        self.definition.settings.cgroup.is_none()
    }
}

/// The processes in a cgroup whose path has gone.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Remains {
    Living,
    Killed,
}

/// What the attached scheduler has been told.
#[derive(Default)]
struct Kernel {
    paths: BTreeMap<PathName, (CgroupId, Option<Reservation>)>,
    deployment: Deployment<ServerId>,
    withheld: BTreeMap<CgroupPath, CgroupId>,
}

pub struct Warden {
    config_dir: PathBuf,
    config: Config,
    good_config: GoodConfig,
    /// Why the files on disk are not the ones in use.
    config_problem: Option<String>,
    records: BTreeMap<PathName, Record>,
    store: Store,

    paths: BTreeMap<PathName, Path>,
    by_cgroup: BTreeMap<CgroupPath, PathName>,
    book: Book,
    /// Paths whose reservation does not fit at present, and why.
    unadmitted: BTreeMap<PathName, String>,
    /// Paths that a lowered `cpu.max` has cut.
    cut: BTreeSet<PathName>,
    /// A pidfd for each path from `pathctl run`.
    jobs: BTreeMap<PathName, OwnedFd>,
    /// Cgroups of our making that no path has any more, to be removed once empty.
    orphans: BTreeMap<CgroupPath, Remains>,

    attachment: Attachment,
    kernel: Kernel,
    ledger: Ledger,
    cgroup_names: HashMap<CgroupId, String>,
    home: Home,
    watcher: Watcher,
    pub inputs: Inputs,
    desk: Desk,
    metrics: Result<Option<Endpoint>, String>,
}

impl Warden {
    /// The paths on `cgroup` and below it, outer ones first.
    fn paths_under(&self, cgroup: &CgroupPath) -> Vec<PathName> {
        let below = self.by_cgroup.range(cgroup.descendants()).map(|(_, name)| name);
        self.by_cgroup.get(cgroup).into_iter().chain(below).cloned().collect()
    }
}
