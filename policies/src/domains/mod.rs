//! Domains, which are services that work for several paths, and the paths that cross them.

mod client;
mod confinement;
mod edge;
mod graph;

pub use client::ClientSettings;
pub use confinement::Confinement;
pub use edge::Edge;
pub use graph::{check, upstream_of};

use crate::network::count_within;
use crate::units::{parse_truth, parse_word};
use crate::{Invalid, KeyError, Keys, PathName};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use strum::{Display, EnumIter};

pub const MAX_DOMAINS: usize = 64;
pub const MAX_EDGES: usize = 16;
pub const MAX_CLIENT_PATHS: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, Display, EnumIter)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Kind {
    /// A thread serves many connections at once.
    Multiplexed,
    /// A thread serves one request at a time.
    Dedicated,
}

/// What becomes of a connection that no edge allows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, Display, EnumIter)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Undeclared {
    #[default]
    Log,
    Refuse,
}

/// The signal for a worker that is serving a path when that is killed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Display, EnumIter)]
#[strum(serialize_all = "lowercase")]
pub enum OnKill {
    None = 0,
    Int = 2,
    Quit = 3,
    Kill = 9,
    Term = 15,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DomainSettings {
    pub kind: Kind,
    pub undeclared: Undeclared,
    /// By the name of the path that each leads to, or of a service outside.
    pub edges: BTreeMap<PathName, Edge>,
    /// The most connections that one path may have to it along edges.
    pub workers: Option<u64>,
    pub on_kill: OnKill,
    pub inherits: bool,
    pub is_terminal: bool,
    pub confinement: Confinement,
}

fn parse_on_kill(text: &str) -> Result<OnKill, Invalid> {
    parse_word(text.trim().to_lowercase().trim_start_matches("sig"), "a signal for a worker")
}

impl DomainSettings {
    /// A protected domain's workers are never signalled.
    pub(crate) fn read(keys: &Keys, protect: bool) -> Result<Option<Self>, KeyError> {
        let Some(kind) = keys.read("domain.kind", |text| parse_word(text, "a kind of domain"))? else {
            return keys.needless("domain", "domain.kind").map(|()| None);
        };
        if let Some(key) =
            ["domain.workers", "domain.on_kill"].into_iter().find(|key| keys.contains_key(*key))
            && kind == Kind::Multiplexed
        {
            return Err(KeyError::new(key, "only a dedicated domain has workers that serve one path each"));
        }
        let usual = if kind == Kind::Dedicated && !protect { OnKill::Term } else { OnKill::None };
        let on_kill = keys.read("domain.on_kill", parse_on_kill)?.unwrap_or(usual);
        if protect && on_kill != OnKill::None {
            return Err(KeyError::new(
                "domain.on_kill",
                "a protected path is never a victim, so this must be none",
            ));
        }
        Ok(Some(Self {
            kind,
            undeclared: keys
                .read("domain.undeclared", |text| parse_word(text, "a way to treat a connection"))?
                .unwrap_or_default(),
            edges: edge::read(keys)?,
            workers: keys.read("domain.workers", count_within(1, 1_000_000))?,
            on_kill,
            inherits: keys.read("domain.inherit", parse_truth)?.unwrap_or(true),
            is_terminal: keys.read("domain.terminal", parse_truth)?.unwrap_or(false),
            confinement: Confinement::read(keys)?,
        }))
    }
}
