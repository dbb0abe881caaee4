//! The record of each action.

use pathwarden_policies::limits::Action;
use pathwarden_policies::{OwnerName, PathName};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use strum::Display;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Reclaimed {
    Processes,
    MemoryBytes,
    OrphanedSockets,
    IpcObjects,
    Cgroups,
    ReservedCpus,
    Workers,
    Connections,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Event {
    /// Counts from 1 at each boot.
    pub sequence: u64,
    /// When the action began, in seconds since 1970.
    pub time: f64,
    pub path: PathName,
    pub owner: OwnerName,
    /// `limit.RESOURCE`; `request`; `parent`, for a path that ends with another; `exit`; or `domain.undeclared`.
    pub rule: String,
    pub action: Action,
    pub dry_run: bool,
    /// In seconds, bytes or ones.
    pub measured: Option<f64>,
    pub limit: Option<f64>,
    /// Who made the request.
    pub uid: Option<u32>,
    /// Whether its client was penalised. Only root may see who that is.
    #[serde(default)]
    pub penalised: bool,
    pub reclaimed: BTreeMap<Reclaimed, f64>,
    /// What could not be done, or could not be reclaimed.
    pub problems: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Events {
    pub events: Vec<Event>,
}

/// How often one rule has led to one action.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ActionCount {
    pub rule: String,
    pub action: Action,
    pub dry_run: bool,
    pub count: u64,
}
