//! What replies hold of domains.

use pathwarden_policies::PathName;
use pathwarden_policies::domains::{Kind, Undeclared};
use serde::{Deserialize, Serialize};

/// A path's presence in one domain.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CrossingView {
    pub domain: PathName,
    pub cpu_seconds: f64,
    pub connections: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct EdgeView {
    pub to: PathName,
    /// What it allows, in words.
    pub ways: String,
    pub made: u64,
    pub over_rate: u64,
    pub over_workers: u64,
}

/// A place that a domain has connected to with no edge.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StrayView {
    pub to: String,
    pub connections: u64,
}

/// Its counts start again when its settings change, or it or a path that its edges lead to has a new cgroup.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DomainView {
    pub kind: Kind,
    pub terminal: bool,
    pub undeclared: Undeclared,
    pub edges: Vec<EdgeView>,
    pub strays: Vec<StrayView>,
}
