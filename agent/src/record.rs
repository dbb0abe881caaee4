//! What a command has said of a path or an owner, as it is stored.

use pathwarden_host::knobs::Knobs;
use pathwarden_policies::{Keys, PathName};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Nanoseconds since 1970. When CPUs are short, older paths are admitted first.
pub type Birth = u64;

/// A process, told apart from a later one with its pid by the inode of its pidfd.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub pid: i32,
    pub inode: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// From `pathctl create`.
    Path,
    /// From `pathctl owner create`.
    Owner,
    /// From `set` on a path or an owner in a file.
    Override,
    /// From `pathctl run`.
    Job(Process),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
}

/// Where a path came from, as far as that bounds what it may do. All of it is absent for root's own.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Provenance {
    pub maker: Option<u32>,
    /// Who registered each hook and destructor, by its key.
    pub registrars: BTreeMap<String, User>,
    pub template: Option<PathName>,
    /// The paths that a job's caller was in, or was started from. It ends with any of them.
    pub parents: Vec<PathName>,
    /// What the caller's cgroups allowed.
    pub floor: Knobs,
}

impl Provenance {
    fn is_absent(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Record {
    pub kind: Kind,
    pub born: Birth,
    pub settings: Keys,
    #[serde(default, skip_serializing_if = "Provenance::is_absent")]
    pub provenance: Provenance,
}

impl Record {
    pub fn new(kind: Kind, born: Birth, settings: Keys) -> Self {
        Self { kind, born, settings, provenance: Provenance::default() }
    }

    /// `old`, or a new override, after `changes`. An override of nothing is no record.
    pub fn changed(old: Option<&Self>, born: Birth, changes: &Keys) -> Option<Self> {
        let mut record = old.cloned().unwrap_or(Self::new(Kind::Override, born, Keys::default()));
        record.settings = record.settings.changed(changes);
        (record.kind != Kind::Override || !record.settings.is_empty()).then_some(record)
    }
}
