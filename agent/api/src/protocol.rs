//! Varlink: each message is one JSON object, ended by a NUL byte.

use pathwarden_policies::{CgroupPath, KeyError, Keys, OwnerName, PathName};
use serde::{Deserialize, Serialize};
use std::net::IpAddr;

pub const INTERFACE: &str = include_str!("io.pathwarden.varlink");
pub const MAX_REQUEST_BYTES: usize = 1 << 20;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Edit<Name = PathName> {
    pub name: Name,
    #[serde(default)]
    pub settings: Keys,
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Job {
    pub name: Option<PathName>,
    pub template: Option<PathName>,
    pub program: String,
    #[serde(default)]
    pub settings: Keys,
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct End<Name = PathName> {
    pub name: Name,
    #[serde(default)]
    pub recursive: bool,
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "method", content = "parameters", deny_unknown_fields)]
pub enum Call {
    #[serde(rename = "io.pathwarden.Create")]
    Create(Edit),
    #[serde(rename = "io.pathwarden.Set")]
    Set(Edit),
    #[serde(rename = "io.pathwarden.Run")]
    Run(Job),
    #[serde(rename = "io.pathwarden.Destroy")]
    Destroy(End),
    #[serde(rename = "io.pathwarden.Kill")]
    Kill(End),
    #[serde(rename = "io.pathwarden.CreateOwner")]
    CreateOwner(Edit<OwnerName>),
    #[serde(rename = "io.pathwarden.SetOwner")]
    SetOwner(Edit<OwnerName>),
    #[serde(rename = "io.pathwarden.ReleaseOwner")]
    ReleaseOwner {
        name: OwnerName,
        #[serde(default)]
        dry_run: bool,
    },
    #[serde(rename = "io.pathwarden.KillOwner")]
    KillOwner(End<OwnerName>),
    #[serde(rename = "io.pathwarden.Owners")]
    Owners { name: Option<OwnerName> },
    #[serde(rename = "io.pathwarden.Penalise")]
    Penalise {
        address: IpAddr,
        duration: String,
        #[serde(default)]
        dry_run: bool,
    },
    #[serde(rename = "io.pathwarden.Pardon")]
    Pardon {
        address: Option<IpAddr>,
        #[serde(default)]
        dry_run: bool,
    },
    #[serde(rename = "io.pathwarden.Penalties")]
    Penalties {},
    #[serde(rename = "io.pathwarden.Events")]
    Events {
        #[serde(default)]
        after: u64,
        #[serde(default)]
        wait: bool,
    },
    #[serde(rename = "io.pathwarden.Release")]
    Release {
        name: PathName,
        #[serde(default)]
        dry_run: bool,
    },
    #[serde(rename = "io.pathwarden.Reload")]
    Reload {
        #[serde(default)]
        dry_run: bool,
    },
    #[serde(rename = "io.pathwarden.Switch")]
    Switch { on: bool },
    #[serde(rename = "io.pathwarden.List")]
    List {},
    #[serde(rename = "io.pathwarden.Show")]
    Show { name: PathName },
    #[serde(rename = "io.pathwarden.Record")]
    Record { seconds: f64, cgroup: Option<CgroupPath> },
    #[serde(rename = "io.pathwarden.Status")]
    Status {},
    #[serde(rename = "org.varlink.service.GetInfo")]
    GetInfo {},
    #[serde(rename = "org.varlink.service.GetInterfaceDescription")]
    GetInterfaceDescription { interface: String },
}

impl Call {
    /// Whether it is a dry run of a change to what paths there are.
    pub fn is_trial(&self) -> bool {
        match self {
            Self::Create(Edit { dry_run, .. })
            | Self::Set(Edit { dry_run, .. })
            | Self::Run(Job { dry_run, .. })
            | Self::Release { dry_run, .. }
            | Self::Reload { dry_run } => *dry_run,
            _ => false,
        }
    }

    pub fn only_reads(&self) -> bool {
        matches!(
            self,
            Self::List {}
                | Self::Show { .. }
                | Self::Status {}
                | Self::Record { .. }
                | Self::Owners { .. }
                | Self::Events { .. }
                | Self::GetInfo {}
                | Self::GetInterfaceDescription { .. }
        )
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(tag = "error", content = "parameters")]
pub enum Failure {
    #[error("{message}")]
    #[serde(rename = "io.pathwarden.Invalid")]
    Invalid { message: String },
    #[error("{message}")]
    #[serde(rename = "io.pathwarden.Refused")]
    Refused { message: String },
    #[error("{message}")]
    #[serde(rename = "io.pathwarden.NotFound")]
    NotFound { message: String },
    #[error("{message}")]
    #[serde(rename = "io.pathwarden.Denied")]
    Denied { message: String },
    #[error("the agent has no method {method:?}; is it older than this client?")]
    #[serde(rename = "org.varlink.service.MethodNotFound")]
    MethodNotFound { method: String },
    #[error("the agent has no interface {interface:?}")]
    #[serde(rename = "org.varlink.service.InterfaceNotFound")]
    InterfaceNotFound { interface: String },
}

impl Failure {
    /// The alternate form of `cause` is used, which spells out a chain of errors.
    pub fn invalid(cause: impl std::fmt::Display) -> Self {
        Self::Invalid { message: format!("{cause:#}") }
    }

    pub fn refused(cause: impl std::fmt::Display) -> Self {
        Self::Refused { message: format!("{cause:#}") }
    }

    pub fn denied(cause: impl std::fmt::Display) -> Self {
        Self::Denied { message: cause.to_string() }
    }
}

impl From<KeyError> for Failure {
    fn from(error: KeyError) -> Self {
        Self::invalid(error)
    }
}

#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum Reply<T> {
    Failed(Failure),
    Done { parameters: T },
}
