//! What a caller other than root may do. Whatever is not allowed here is denied.

use super::{Path, Warden};
use crate::caller::Caller;
use crate::cgroups;
use crate::record::{Kind, Record};
use pathwarden_api::Failure;
use pathwarden_host::knobs::Knob;
use pathwarden_policies::domains::Confinement;
use pathwarden_policies::owners::{Allowance, OwnerSettings};
use pathwarden_policies::workloads::Selector;
use pathwarden_policies::{
    Algorithm, CgroupPath, Ending, Keys, OwnerName, PathName, PathSettings, Settings, limits,
};
use std::io;

/// For an owner with no quota on paths, so that its users cannot take all there can be.
const PATHS_WITHOUT_QUOTA: u64 = 1024;

macro_rules! deny {
    ($($message:tt)*) => { return Err(Failure::denied(format!($($message)*))) };
}

pub(super) fn unknown_caller(error: io::Error) -> Failure {
    Failure::refused(format!("cannot follow the calling process: {error}"))
}

pub fn require_root(caller: &Caller, deed: &str) -> Result<(), Failure> {
    if !caller.is_root() {
        deny!("only root may {deed}, and you are uid {}", caller.user.uid);
    }
    Ok(())
}

/// A user may add to a template, and may not touch a limit, reservation or ending that it has.
pub(super) fn check_additions(template: &Keys, additions: &Keys) -> Result<(), Failure> {
    for (key, value) in additions.iter() {
        let table = key.rsplit_once('.').map(|(table, _)| table).filter(|_| !Ending::is_command(key));
        let is_taken =
            table.is_some_and(|table| table == "destroy" || template.within(table).next().is_some());
        if is_taken || template.contains_key(key) || value.trim().is_empty() {
            deny!("only root may change {} in a template's job", key.escape_debug());
        }
    }
    Ok(())
}

impl Path {
    fn is_restrained(&self) -> bool {
        self.settings().limits.values().any(|limit| !limit.only_logs())
            || !self.definition.provenance.floor.is_empty()
            || self.reservation().is_some_and(|reservation| reservation.algorithm == Algorithm::Hard)
    }
}

impl Warden {
    fn trusting(&self, caller: &Caller, owner: &OwnerName) -> Result<&OwnerSettings, Failure> {
        match self.terms.tenancy.owners.get(owner) {
            Some(settings) if settings.trusts(&caller.credentials) => Ok(settings),
            _ => deny!(
                "owner \"{owner}\" does not list you (uid {}), so only root may act for it",
                caller.user.uid
            ),
        }
    }

    pub(super) fn check_owner(&self, caller: &Caller, owner: &OwnerName) -> Result<(), Failure> {
        if caller.is_root() { Ok(()) } else { self.trusting(caller, owner).map(drop) }
    }

    /// A user manages the paths that users of the same owner made.
    pub(super) fn check_path(&self, caller: &Caller, name: &PathName) -> Result<(), Failure> {
        let Some(path) = self.paths.get(name).filter(|path| path.definition.provenance.maker.is_some())
        else {
            return require_root(caller, &format!("change \"{name}\", which no user made"));
        };
        self.check_owner(caller, &path.settings().owner)
    }

    /// Redefining paths is a way out of a limit, so it is not for a process that is under one.
    pub(super) fn check_unrestrained(&self, caller: &Caller) -> Result<(), Failure> {
        if caller.is_root() {
            return Ok(());
        }
        match self
            .paths_over(&caller.cgroup().map_err(unknown_caller)?)
            .find(|name| self.paths[name].is_restrained())
        {
            Some(name) => deny!(
                "you are in path \"{name}\", which has limits, so you may run and end paths but not define them"
            ),
            None => Ok(()),
        }
    }

    fn only_owner(&self, caller: &Caller, template: Option<&PathName>) -> Result<OwnerName, Failure> {
        let fits = |owner: &OwnerSettings| {
            owner.trusts(&caller.credentials) && template.is_none_or(|name| owner.templates.contains(name))
        };
        let owners: Vec<_> =
            self.terms.tenancy.owners.iter().filter(|(_, owner)| fits(owner)).map(|(name, _)| name).collect();
        let (uid, also) = (
            caller.user.uid,
            template.map(|name| format!(" and the template \"{name}\"")).unwrap_or_default(),
        );
        match owners[..] {
            [owner] => Ok(owner.clone()),
            [] => deny!("no owner lists you (uid {uid}){also}, so only root may do this"),
            [first, second, ..] => Err(Failure::invalid(format!(
                "several owners list you: say which, as in owner={first} or owner={second}"
            ))),
        }
    }

    fn check_adoption(&self, caller: &Caller, name: &PathName, cgroup: &CgroupPath) -> Result<(), Failure> {
        if cgroups::maker(cgroup) != Some(caller.user.uid) {
            deny!("{cgroup} is not a cgroup that you made, so only root may put a path on it");
        }
        let related = self.paths_over(cgroup).cloned().chain(self.paths_under(cgroup));
        match related.filter(|other| other != name).find(|other| self.check_path(caller, other).is_err()) {
            Some(other) => deny!("{cgroup} overlaps path \"{other}\", which is not yours"),
            None => Ok(()),
        }
    }

    /// Checks that `caller` may make `changes`, which `record` has already, and notes there who did.
    pub(super) fn vet(
        &self,
        caller: &Caller,
        name: &PathName,
        record: &mut Record,
        changes: &Keys,
    ) -> Result<(), Failure> {
        let Record { settings: keys, provenance, kind, .. } = record;
        provenance.registrars.retain(|key, _| keys.contains_key(key) && !changes.contains_key(key));
        if self.paths.contains_key(name) || !matches!(kind, Kind::Job(_)) {
            Confinement::refuse_in(changes)?;
        }
        let selector = changes.keys().find(|key| Selector::is_key(key));
        let moves = changes.contains_key("cgroup") || changes.contains_key("owner") || selector.is_some();
        if caller.is_root() {
            provenance.maker.take_if(|_| moves);
            return Ok(());
        }

        if let Some(key) = selector {
            deny!("only root may use {key}, since it could match anybody's workload");
        }
        if let Some(key) =
            changes.keys().find(|key| matches!(key.split('.').next(), Some("net" | "client" | "domain")))
        {
            deny!(
                "only root may change {}, since ports, links, edges and penalties are the whole host's",
                key.escape_debug()
            );
        }
        if !keys.contains_key("owner") {
            *keys = keys.clone().with("owner", self.only_owner(caller, provenance.template.as_ref())?);
        }
        let PathSettings { owner, protect, cgroup, reservation, .. } = PathSettings::from_keys(keys)?;
        let OwnerSettings { templates, quota, .. } = self.trusting(caller, &owner)?;
        if let Some(template) = provenance.template.as_ref().filter(|template| !templates.contains(template))
        {
            deny!("owner \"{owner}\" does not list the template \"{template}\"");
        }
        if protect && (provenance.template.is_none() || changes.contains_key("protect")) {
            deny!("only root may make or change a protected path");
        }
        let sizes = changes.within("cpu").next().is_some() || (moves && provenance.template.is_none());
        if reservation.is_some() && sizes && quota.get(Allowance::Cpu).is_none() {
            deny!("owner \"{owner}\" has no quota.cpu, so only root may reserve CPU for it");
        }
        let is_new = !self.paths.contains_key(name);
        if (is_new || moves)
            && quota.get(Allowance::Paths).is_none()
            && self.holdings.of(&owner).of(Allowance::Paths) >= PATHS_WITHOUT_QUOTA
        {
            deny!(
                "owner \"{owner}\" has {PATHS_WITHOUT_QUOTA} paths, the most that users may make without a quota.paths"
            );
        }
        if is_new || changes.contains_key("cgroup") {
            cgroup.map(|cgroup| self.check_adoption(caller, name, &cgroup)).transpose()?;
            provenance.maker = Some(caller.user.uid);
        }

        let commands: Vec<_> =
            changes.keys().filter(|key| Ending::is_command(key) && keys.contains_key(*key)).collect();
        if !commands.is_empty() && caller.is_sandboxed().map_err(unknown_caller)? {
            deny!("{} would run outside your sandbox, with more privilege than you have", commands[0]);
        }
        provenance.registrars.extend(commands.into_iter().map(|key| (key.clone(), caller.user)));
        if matches!(record.kind, Kind::Job(_)) {
            self.carry_limits(caller, &owner, record, changes)
        } else {
            Ok(())
        }
    }

    /// A job leaves its caller's cgroup, so it is given the limits that it had there.
    fn carry_limits(
        &self,
        caller: &Caller,
        owner: &OwnerName,
        record: &mut Record,
        changes: &Keys,
    ) -> Result<(), Failure> {
        let (from, provenance) = (caller.cgroup().map_err(unknown_caller)?, &mut record.provenance);
        if !cgroups::cpus(&self.home.cgroup_of(owner)).is_subset(&cgroups::cpus(&from)) {
            deny!("a job would escape the cpuset of your cgroup, {from}");
        }
        let mut floor = Vec::new();
        for knob in [Knob::MemoryMax, Knob::MemoryHigh, Knob::PidsMax, Knob::CpuMax] {
            floor.extend(from.lineage().filter_map(|above| Some((knob, knob.read(&above)?))));
        }
        for name in self.paths_over(&from) {
            let path = &self.paths[name];
            let mut enforced = path.settings().limits.iter().filter(|(_, limit)| !limit.only_logs());
            if let Some((resource, _)) = enforced.find(|(resource, _)| resource.is_total()) {
                deny!("you are in path \"{name}\", and a job would start its limit.{resource} afresh");
            }
            if path.is_restrained() && changes.contains_key("destroy.grace") {
                deny!("you are in path \"{name}\", and destroy.grace would loosen its limits");
            }
            record.settings = limits::tightened(record.settings.clone(), &path.definition.keys)?;
            let hard = path.reservation().filter(|reservation| reservation.algorithm == Algorithm::Hard);
            floor.extend(hard.map(|reservation| (Knob::CpuMax, reservation.bandwidth().billionths())));
            provenance.parents.extend([name].into_iter().chain(&path.definition.provenance.parents).cloned());
        }
        // Of those for one knob, the last and so the lowest is kept.
        floor.sort_by_key(|&(_, most)| std::cmp::Reverse(most));
        provenance.floor.extend(floor);
        Ok(())
    }
}
