//! Units, users, containers, pods and virtual machines: the names that operators already have for cgroups.

mod clues;
pub mod pods;
mod selector;

pub use clues::{Clue, Runtime, holds_workloads};
pub use selector::Selector;

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use strum::{Display, EnumIter, IntoStaticStr};

/// Each is spelled as the key that selects it.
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
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Kind {
    Unit,
    User,
    Container,
    Pod,
    Vm,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Workload {
    pub kind: Kind,
    pub name: String,
    /// A uid, or a container's id.
    pub aliases: Vec<String>,
    pub labels: BTreeMap<String, String>,
}

impl Workload {
    pub fn named(kind: Kind, name: impl ToString) -> Self {
        Self { kind, name: name.to_string(), aliases: Vec::new(), labels: BTreeMap::new() }
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.name).chain(&self.aliases)
    }
}
