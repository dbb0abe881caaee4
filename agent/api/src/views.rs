//! What replies hold. `pathctl --json` prints these as they are.

use crate::{ActionCount, CrossingView, DomainView, HostUse, Usage};
use pathwarden_policies::limits::{Action, Resource};
use pathwarden_policies::network::{ClassName, Hook, Verdict};
use pathwarden_policies::owners::{Allowance, Class};
use pathwarden_policies::{Algorithm, CgroupPath, Cpu, Keys, OwnerName, PathName, WAKE_BOUNDS_MICROS};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::net::IpAddr;
use strum::{Display, EnumIter, IntoStaticStr};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    File,
    Command,
    Run,
    /// For one match of a path with `each`, or for an annotated pod.
    Match,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, Display, EnumIter, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum PathState {
    /// Its reservation is in force.
    Active,
    /// It has no reservation.
    Unreserved,
    /// Its cgroup does not exist, or its selector matches nothing.
    Unbound,
    /// Its reservation does not fit.
    Unadmitted,
    /// The scheduler is not attached.
    Suspended,
    /// It has `each`, and its matches have paths of their own.
    Matching,
}

/// What took guaranteed time from a path.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Display,
    EnumIter,
    IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Cause {
    Realtime,
    /// Interrupts, or a hypervisor's steal.
    Interrupts,
    Affinity,
    CpuMax,
    /// Too few CPUs are left for it.
    Capacity,
    /// The scheduler was off or ejected.
    Detached,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ServerView {
    pub cpu: Cpu,
    pub budget_seconds: f64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ReservationView {
    pub budget_seconds: f64,
    pub period_seconds: f64,
    pub cpus: f64,
    pub algorithm: Algorithm,
    pub servers: Vec<ServerView>,
}

/// How long threads have waited from waking to running, while the scheduler was attached.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Wakes {
    /// How many fell in each bucket of [`WAKE_BOUNDS_MICROS`], and last how many were longer.
    pub counts: Vec<u64>,
    pub total_seconds: f64,
}

impl Wakes {
    /// The ends of the buckets, in seconds.
    pub fn bounds() -> impl Iterator<Item = f64> {
        WAKE_BOUNDS_MICROS.into_iter().map(|bound| bound as f64 / 1e6).chain([f64::INFINITY])
    }

    /// The end of the bucket that holds the 99th percentile of `counts`.
    pub fn p99(counts: &[u64]) -> Option<f64> {
        let (all, mut seen) = (counts.iter().sum::<u64>(), 0);
        let reaches = |(count, _): &(&u64, f64)| {
            seen += **count;
            seen > 0 && seen * 100 >= all * 99
        };
        Some(counts.iter().zip(Self::bounds()).find(reaches)?.1)
    }
}

/// The longest of those waits lately.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct WorstWake {
    pub seconds: f64,
    pub seconds_ago: f64,
    /// The task that had the CPU when it ended.
    pub behind: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PathView {
    pub name: PathName,
    pub owner: OwnerName,
    pub template: Option<PathName>,
    pub origin: Origin,
    pub file: Option<String>,
    /// The path or template that made it for a match.
    pub source: Option<PathName>,
    pub cgroup: Option<CgroupPath>,
    pub state: PathState,
    pub reason: Option<String>,
    pub settings: Keys,
    pub overrides: Vec<String>,
    pub reservation: Option<ReservationView>,
    pub usage: Usage,
    pub shortfall_seconds: BTreeMap<Cause, f64>,
    pub wakes: Option<Wakes>,
    pub worst_wake: Option<WorstWake>,
    /// The real-time task behind the latest such shortfall.
    pub intruder: Option<String>,
    /// The limits that it is past, and the action in effect for each.
    pub breaches: BTreeMap<Resource, Action>,
    pub actions: Vec<ActionCount>,
    pub verdicts: Vec<VerdictCount>,
    pub crossings: Vec<CrossingView>,
    pub domain: Option<DomainView>,
}

/// How many packets from one source class have had one verdict.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct VerdictCount {
    pub class: ClassName,
    pub verdict: Verdict,
    pub dropped: bool,
    pub packets: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct InterfaceView {
    pub name: String,
    /// Where the kernel says that we are attached.
    pub hook: Option<Hook>,
    pub reason: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct NetworkView {
    pub interfaces: Vec<InterfaceView>,
    /// The inodes of the network namespaces in which every SYN gets a cookie for now.
    pub cookies: Vec<u64>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Penalty {
    /// For IPv6, the start of a /64.
    pub address: IpAddr,
    pub remaining_seconds: f64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Penalties {
    pub penalties: Vec<Penalty>,
}

/// The paths that one owner has run from a template, living and dead.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TemplateView {
    pub name: PathName,
    pub owner: OwnerName,
    pub running: u64,
    pub started: u64,
    pub usage: Usage,
    pub shortfall_seconds: BTreeMap<Cause, f64>,
    pub wakes: Option<Wakes>,
    pub actions: Vec<ActionCount>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct OwnerView {
    pub name: OwnerName,
    pub file: Option<String>,
    pub class: Class,
    pub settings: Keys,
    pub overrides: Vec<String>,
    pub quota: BTreeMap<Allowance, f64>,
    /// What its paths claim against each quota.
    pub held: BTreeMap<Allowance, f64>,
    pub usage: Usage,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Owners {
    pub owners: Vec<OwnerView>,
    pub templates: Vec<TemplateView>,
    pub host_cpu_seconds: BTreeMap<HostUse, f64>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Changed {
    pub paths: Vec<PathView>,
    pub released: Vec<PathName>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Listed {
    pub paths: Vec<PathView>,
    pub templates: Vec<TemplateView>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Shown {
    pub path: PathView,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum SchedulerState {
    Attached,
    /// No path needs it.
    Idle,
    Off,
    Unavailable,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SchedulerView {
    pub state: SchedulerState,
    pub reason: Option<String>,
    /// The sched_ext scheduler that the kernel says it is running.
    pub loaded: Option<String>,
    pub ejections: u64,
    pub last_ejection: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CpuView {
    pub cpu: Cpu,
    pub reserved: f64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ThrottlingView {
    pub cgroup: String,
    pub throttled_seconds: f64,
    pub periods: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Status {
    pub version: String,
    pub scheduler: SchedulerView,
    pub reservable: f64,
    pub cpus: Vec<CpuView>,
    pub paths: usize,
    pub unbound: Vec<PathName>,
    pub unadmitted: Vec<PathName>,
    pub throttling: Vec<ThrottlingView>,
    pub network: NetworkView,
    pub metrics: Option<String>,
    pub problems: Vec<String>,
}
