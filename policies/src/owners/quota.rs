//! Quotas on the sum over an owner's paths, and over a class's owners.

use super::{Class, OwnerSettings};
use crate::limits::Resource;
use crate::units::parse_count;
use crate::{Bandwidth, Invalid, KeyError, Keys, OwnerName, PathName, PathSettings, invalid};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use strum::{Display, EnumIter, IntoEnumIterator};

/// What a quota can be on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display, EnumIter)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Allowance {
    /// Reserved, in billionths.
    Cpu,
    Memory,
    Threads,
    Paths,
}

impl Allowance {
    /// The resource whose ceilings count against it.
    pub fn resource(self) -> Option<Resource> {
        match self {
            Self::Memory => Some(Resource::Memory),
            Self::Threads => Some(Resource::Threads),
            Self::Cpu | Self::Paths => None,
        }
    }

    /// An amount in CPUs, bytes or ones.
    pub fn in_base(self, amount: u64) -> f64 {
        if self == Self::Cpu { Bandwidth::from_billionths(amount).cpus() } else { amount as f64 }
    }

    fn parse(self, text: &str) -> Result<u64, Invalid> {
        match self.resource() {
            Some(resource) => resource.parse_max(text),
            None if self == Self::Cpu => text.parse().map(Bandwidth::billionths),
            None => parse_count(text),
        }
    }

    fn show(self, amount: u64) -> String {
        match self {
            Self::Cpu => Bandwidth::from_billionths(amount).to_string(),
            Self::Memory => format!("{}M", amount as f64 / f64::from(1 << 20)),
            Self::Threads | Self::Paths => amount.to_string(),
        }
    }

    fn claimed_by(self, path: &PathSettings) -> Option<u64> {
        match self.resource() {
            Some(resource) => {
                Some(path.limits.get(&resource).filter(|limit| limit.is_ceiling(resource))?.max)
            }
            None if self == Self::Cpu => Some(path.reservation?.bandwidth().billionths()),
            None => (!path.each).then_some(1),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Quota(pub BTreeMap<Allowance, u64>);

impl Quota {
    pub(crate) fn read(keys: &Keys, table: &str) -> Result<Self, KeyError> {
        let read = |allowance: Allowance| {
            let amount = keys.read(&format!("{table}.{allowance}"), |text| allowance.parse(text));
            Some(amount.transpose()?.map(|amount| (allowance, amount)))
        };
        Allowance::iter().filter_map(read).collect::<Result<_, _>>().map(Self)
    }

    pub fn in_base(&self) -> BTreeMap<Allowance, f64> {
        self.0.iter().map(|(&allowance, &most)| (allowance, allowance.in_base(most))).collect()
    }

    pub fn get(&self, allowance: Allowance) -> Option<u64> {
        self.0.get(&allowance).copied()
    }
}

/// What an owner's paths claim between them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Holding {
    all: [u128; 4],
    /// The part of that which is on cgroups that the agent did not make.
    outside: [u128; 4],
}

impl Holding {
    pub fn of(&self, allowance: Allowance) -> u64 {
        self.all[allowance as usize].try_into().unwrap_or(u64::MAX)
    }

    /// What `quota` leaves for the owner's paths in cgroups of the agent's making.
    pub fn left_inside(&self, quota: &Quota, allowance: Allowance) -> Option<u64> {
        Some(u128::from(quota.get(allowance)?).saturating_sub(self.outside[allowance as usize]) as u64)
    }
}

#[derive(Debug, Clone, Default)]
pub struct Holdings(BTreeMap<OwnerName, Holding>);

impl Holdings {
    pub fn of(&self, owner: &OwnerName) -> Holding {
        self.0.get(owner).copied().unwrap_or_default()
    }

    pub fn owners(&self) -> impl Iterator<Item = &OwnerName> {
        self.0.keys()
    }

    pub fn add(&mut self, path: &PathSettings) {
        self.count(path, |sum, amount| sum + amount);
    }

    pub fn remove(&mut self, path: &PathSettings) {
        self.count(path, |sum, amount| sum - amount);
    }

    fn count(&mut self, path: &PathSettings, combine: fn(u128, u128) -> u128) {
        let holding = self.0.entry(path.owner.clone()).or_default();
        for allowance in Allowance::iter() {
            let (at, claim) = (allowance as usize, allowance.claimed_by(path).unwrap_or(0).into());
            holding.all[at] = combine(holding.all[at], claim);
            holding.outside[at] = combine(holding.outside[at], if path.is_own() { 0 } else { claim });
        }
        if *holding == Holding::default() {
            self.0.remove(&path.owner);
        }
    }
}

/// Each quota and what counts against it, by who has it.
type Standings = BTreeMap<(String, Allowance), (u64, u64)>;

/// The owners, and the quotas of their classes.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Tenancy {
    pub owners: BTreeMap<OwnerName, OwnerSettings>,
    pub classes: BTreeMap<Class, Quota>,
}

impl Tenancy {
    pub fn class_of(&self, owner: &OwnerName) -> Class {
        self.owners.get(owner).map(|owner| owner.class).unwrap_or_default()
    }

    /// Whether `path`'s owner exists, and could hold it to its quota.
    pub fn check_path(&self, name: &PathName, path: &PathSettings) -> Result<(), Invalid> {
        let owner = &path.owner;
        let quota = match self.owners.get(owner) {
            Some(settings) => &settings.quota,
            None if owner.is_root() => return Ok(()),
            None => invalid!("\"{name}\" belongs to owner \"{owner}\", which would not exist"),
        };
        if path.protect && quota.get(Allowance::Memory).is_some() {
            invalid!("\"{name}\" is protected, and the memory quota of owner \"{owner}\" could kill it");
        }
        let unbounded = quota.0.keys().filter(|allowance| allowance.claimed_by(path).is_none());
        match unbounded.filter_map(|allowance| allowance.resource()).next() {
            Some(resource) if !path.is_own() && !path.each => invalid!(
                "owner \"{owner}\" has a quota on {resource}, so \"{name}\", on an existing cgroup, \
                 needs limit.{resource} with the action deny or kill"
            ),
            _ => Ok(()),
        }
    }

    fn standings(&self, holdings: &Holdings) -> Result<Standings, Invalid> {
        let mut standings = BTreeMap::new();
        for (name, owner) in &self.owners {
            let holding = holdings.of(name);
            for (&allowance, &most) in &owner.quota.0 {
                standings.insert((format!("owner \"{name}\""), allowance), (most, holding.of(allowance)));
            }
            let class = owner.class;
            for (&allowance, &most) in self.classes.get(&class).into_iter().flat_map(|quota| &quota.0) {
                // Paths need not state their memory or threads, so their owner's quota stands for them.
                let share = match (allowance.resource(), owner.quota.get(allowance)) {
                    (None, _) => holding.of(allowance),
                    (Some(_), Some(own)) => own,
                    (Some(_), None) => invalid!(
                        "class {class} has a quota on {allowance}, so its owner \"{name}\" needs one"
                    ),
                };
                let sum = &mut standings.entry((format!("class {class}"), allowance)).or_insert((most, 0)).1;
                *sum = share.saturating_add(*sum);
            }
        }
        Ok(standings)
    }

    /// Refuses a change that breaks a quota. One that only lessens an excess is allowed.
    pub fn check_quotas(&self, holdings: &Holdings, before: (&Self, &Holdings)) -> Result<(), Invalid> {
        for (key, (most, held)) in
            self.standings(holdings)?.into_iter().filter(|(_, (most, held))| held > most)
        {
            let was = before.0.standings(before.1).unwrap_or_default().remove(&key);
            if was.is_none_or(|(old_most, old_held)| most < old_most || held > old_held) {
                let (holder, allowance) = key;
                let [most, held, now] =
                    [most, held, was.map_or(held, |was| was.1)].map(|amount| allowance.show(amount));
                invalid!(
                    "{holder} would hold {held} against its quota.{allowance} of {most}; it holds {now} now"
                );
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Settings;
    use crate::settings::tests::keys;

    #[test]
    fn a_quota_refuses_growth_past_it_and_allows_an_excess_to_shrink() {
        let owner =
            |name: &str, line| (name.parse().unwrap(), OwnerSettings::from_keys(&keys(line)).unwrap());
        let tenancy = Tenancy {
            owners: [owner("a", "quota.memory=100M"), owner("b", "")].into(),
            classes: [(Class::Standard, Quota::read(&keys("quota.cpu=1"), "quota").unwrap())].into(),
        };
        let holdings = |lines: &[&str]| {
            let mut holdings = Holdings::default();
            lines.iter().for_each(|line| holdings.add(&PathSettings::from_keys(&keys(line)).unwrap()));
            holdings
        };
        let check = |before: &[&str], after: &[&str]| {
            tenancy.check_quotas(&holdings(after), (&tenancy, &holdings(before))).map_err(|error| error.0)
        };
        let (a, b) = ("owner=a cpu.reserve=0.4 limit.memory.max=60M", "owner=b cpu.reserve=0.7");
        assert_eq!(check(&[], &[a]), Ok(()));
        assert_eq!(
            check(&[a], &[a, a]).unwrap_err(),
            "owner \"a\" would hold 120M against its quota.memory of 100M; it holds 60M now"
        );
        assert!(check(&[a], &[a, b]).unwrap_err().starts_with("class standard would hold 1.1"));
        assert_eq!(check(&[a, a, a], &[a, a]), Ok(()));
    }
}
