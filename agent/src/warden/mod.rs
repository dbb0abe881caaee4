//! The agent's state, and keeping the kernel in step with it.
//!
//! Requests and files become edits (`requests`, `jobs`, `owners`, `config`), which are vetted
//! (`access`), planned against the admission book and stored (`change`), then made so in the kernel
//! (`deploy`, `network`, `domains`). What happens to the host comes in through `follow`, `measure` and `workloads`,
//! and `matching` finds each selector its cgroup. `enforce` holds
//! paths to their limits, `reap` ends them, and `report` says how things stand.

mod access;
mod change;
mod config;
mod deploy;
mod domains;
mod enforce;
mod events;
mod follow;
mod jobs;
mod lifecycle;
mod matching;
mod measure;
mod network;
mod owners;
mod plan;
mod reap;
mod report;
mod requests;
mod terms;
mod vigil;
mod workloads;

pub use access::require_root;
pub use requests::Answer;

use crate::accounting::Accounting;
use crate::attachment::Attachment;
use crate::cluster::Cluster;
use crate::definition::Definition;
use crate::desk::Desk;
use crate::directory::Directory;
use crate::home::Home;
use crate::inputs::Inputs;
use crate::ledger::{Figures, Ledger, Payer};
use crate::metrics::Endpoint;
use crate::record::Record;
use crate::store::{GoodConfig, Store};
use crate::watch::Watcher;
use pathwarden_bpf::{Account, CgroupId, CpuLimit, ServerId};
use pathwarden_host::knobs::Knobs;
use pathwarden_policies::admission::{Book, Cap, Deployment};
use pathwarden_policies::config::Config;
use pathwarden_policies::owners::Holdings;
use pathwarden_policies::{CgroupPath, OwnerName, PathName, PathSettings, Reservation};
use reap::Reap;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::rc::Rc;
use terms::Terms;
use vigil::Vigil;

#[derive(Debug, Clone)]
struct Path {
    definition: Definition,
    cgroup: CgroupPath,
    /// `None` while the cgroup does not exist.
    id: Option<CgroupId>,
    caps: Vec<Cap>,
}

impl Path {
    fn settings(&self) -> &PathSettings {
        &self.definition.settings
    }

    fn payer(&self) -> Payer {
        Payer { owner: self.settings().owner.clone(), template: self.definition.provenance.template.clone() }
    }

    fn reservation(&self) -> Option<Reservation> {
        self.definition.settings.reservation
    }

    /// Whether the agent makes its cgroup.
    fn is_own(&self) -> bool {
        self.definition.settings.is_own()
    }
}

/// A path's hold on the cgroup that it has at present.
struct Tenure {
    cgroup: CgroupPath,
    id: CgroupId,
    /// As it was last read. `None` without the hooks.
    account: Option<Account>,
    /// What its limits last called for, and what the kernel was given of that.
    asked: Option<Knobs>,
    turned: Knobs,
    cpu_limits: Option<[Option<CpuLimit>; 2]>,
    /// The number of its latest ending, while that goes on.
    reap: Option<u64>,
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
    owner_records: BTreeMap<OwnerName, Record>,
    store: Store,
    terms: Rc<Terms>,

    paths: BTreeMap<PathName, Path>,
    by_cgroup: BTreeMap<CgroupPath, PathName>,
    holdings: Holdings,
    /// How many paths have a limit that the scheduler measures.
    metered: usize,
    /// How many paths each template has living, by owner.
    instances: BTreeMap<PathName, BTreeMap<OwnerName, u64>>,
    book: Book,
    /// Paths whose reservation does not fit at present, and why.
    unadmitted: BTreeMap<PathName, String>,
    /// Paths that a lowered `cpu.max` has cut.
    cut: BTreeSet<PathName>,
    /// A pidfd for each path from `pathctl run`.
    jobs: BTreeMap<PathName, OwnedFd>,
    /// Cgroups of our making that no path has any more, to be removed once empty.
    orphans: BTreeMap<CgroupPath, Remains>,

    matches: matching::Matches,
    directory: Option<Directory>,
    cluster: Option<Cluster>,
    /// Replies to changes whose selectors the directory cannot judge yet.
    waiting: Vec<(pathwarden_api::Changed, tokio::sync::oneshot::Sender<Answer>)>,
    /// When systemd is to be told of withdrawn drop-ins.
    reload_systemd_at: Option<std::time::Duration>,

    tenures: BTreeMap<PathName, Tenure>,
    by_id: HashMap<CgroupId, PathName>,
    /// Paths that have been read since they were judged, and the levels that were read.
    unjudged: BTreeMap<PathName, Figures>,
    /// Owners whose cgroup may need other knobs, and the knobs that each has.
    unsettled: BTreeSet<OwnerName>,
    quota_knobs: BTreeMap<OwnerName, (CgroupId, Knobs)>,
    /// Why the limits on a cgroup are not in force.
    troubles: BTreeMap<CgroupPath, String>,
    vigil: Vigil,
    reaps: BTreeMap<u64, Reap>,
    /// The last number given to an ending or to a template's path.
    counter: u64,

    /// As of the last deployment.
    is_off: bool,
    accounting: Accounting,
    attachment: Attachment,
    network: network::Network,
    graph: domains::Graph,
    kernel: Kernel,
    ledger: Ledger,
    cgroup_names: HashMap<CgroupId, String>,
    home: Home,
    watcher: Watcher,
    inputs: Inputs,
    desk: Desk,
    metrics: Result<Option<Endpoint>, String>,
}

impl Warden {
    /// The paths on `cgroup` and below it, outer ones first.
    fn paths_under(&self, cgroup: &CgroupPath) -> Vec<PathName> {
        let below = self.by_cgroup.range(cgroup.descendants()).map(|(_, name)| name);
        self.by_cgroup.get(cgroup).into_iter().chain(below).cloned().collect()
    }

    /// The paths on `cgroup` and above it, inner ones first.
    fn paths_over(&self, cgroup: &CgroupPath) -> impl Iterator<Item = &PathName> + use<'_> {
        cgroup.lineage().filter_map(|above| self.by_cgroup.get(&above))
    }

    fn enclosing(&self, cgroup: &CgroupPath) -> Option<&PathName> {
        self.paths_over(&cgroup.parent()?).next()
    }

    fn next_number(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }
}
