//! Owners: who may manage a group of paths, and how much those may have between them.

mod quota;

pub use quota::{Allowance, Holding, Holdings, Quota, Tenancy};

use crate::keys::Vocabulary;
use crate::units::parse_word;
use crate::{Invalid, KeyError, Keys, PathName, Settings};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use strum::{Display, EnumIter, VariantNames};

/// Who keeps a guarantee when capacity shrinks: the first of these does.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Display,
    EnumIter,
    VariantNames,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Class {
    Critical,
    #[default]
    Standard,
    BestEffort,
}

/// A caller as the kernel reports it. Each id is here as a number, and as any name that it has.
#[derive(Debug, Clone, Default)]
pub struct Credentials {
    pub user: Vec<String>,
    pub groups: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct OwnerSettings {
    pub users: BTreeSet<String>,
    pub groups: BTreeSet<String>,
    /// Those that its users may run.
    pub templates: BTreeSet<PathName>,
    pub class: Class,
    pub quota: Quota,
}

fn parse_account(text: &str) -> Result<String, Invalid> {
    match text.contains(|c: char| c.is_control() || ":*".contains(c)) {
        true => Err(Invalid(format!("{text:?} is neither a name nor a number"))),
        false => Ok(text.to_owned()),
    }
}

impl Settings for OwnerSettings {
    const NOUN: &str = "owner";
    const KEYS: Vocabulary = Vocabulary {
        known: &[
            "users",
            "groups",
            "templates",
            "class",
            "quota.cpu",
            "quota.memory",
            "quota.threads",
            "quota.paths",
        ],
        unbuilt: &[],
    };

    fn read(keys: &Keys) -> Result<Self, KeyError> {
        Ok(Self {
            users: keys.read_list("users", parse_account)?,
            groups: keys.read_list("groups", parse_account)?,
            templates: keys.read_list("templates", str::parse)?,
            class: keys.read("class", |text| parse_word(text, "a class"))?.unwrap_or_default(),
            quota: Quota::read(keys, "quota")?,
        })
    }
}

impl OwnerSettings {
    /// Nobody is trusted who is not listed.
    pub fn trusts(&self, caller: &Credentials) -> bool {
        caller.user.iter().any(|name| self.users.contains(name))
            || caller.groups.iter().any(|name| self.groups.contains(name))
    }
}
