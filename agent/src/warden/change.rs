//! Changing what paths there are, all at once or not at all.

use super::plan::Plan;
use super::{Path, Warden};
use crate::cgroups;
use crate::definition::Definition;
use crate::store::Store;
use pathwarden_api::{Changed, Failure};
use pathwarden_policies::{Bandwidth, CgroupPath, MAX_PATHS, PathName};
use std::collections::BTreeMap;
use std::time::Duration;

/// Each path that changes, and its new definition unless it goes.
pub(super) type Edits = BTreeMap<PathName, Option<Definition>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    DryRun,
    /// Refuse unless every reservation can be in force.
    Strict,
    /// At start: take the definitions as they are, and report the reservations that must wait.
    Lenient,
}

impl Mode {
    pub(super) fn asked(dry_run: bool) -> Self {
        if dry_run { Self::DryRun } else { Self::Strict }
    }
}

/// What changed, and when the last of it comes into force.
pub(super) type Outcome = Result<(Changed, Duration), Failure>;

impl Warden {
    /// `persist` is the last step that can refuse the change.
    pub(super) fn change(
        &mut self,
        edits: Edits,
        reservable: Bandwidth,
        mode: Mode,
        persist: impl FnOnce(&Store) -> anyhow::Result<()>,
    ) -> Outcome {
        let gone = edits.iter().filter(|(_, definition)| definition.is_none());
        let released: Vec<PathName> = gone.map(|(name, _)| name.clone()).collect();
        let staged = self.stage(edits)?;

        let mut plan = Plan::default();
        let prepared =
            self.plan_change(&staged, &released, reservable, mode, &mut plan).and_then(|()| match mode {
                Mode::DryRun => Ok(()),
                _ => self
                    .prepare(&staged, mode, &plan)
                    .and_then(|()| persist(&self.store))
                    .map_err(Failure::refused),
            });
        if prepared.is_err() || mode == Mode::DryRun {
            let paths = staged.iter().map(|(name, path)| self.preview(name, path)).collect();
            self.abandon(&staged);
            return prepared.map(|()| (Changed { paths, released }, Duration::ZERO));
        }

        let names: Vec<PathName> = staged.keys().cloned().collect();
        self.enter(staged, &released, &mut plan);
        self.commit(&mut plan);
        let in_force = self.deploy(plan);
        released.iter().for_each(|name| self.ledger.close(name));
        let paths = names.iter().filter_map(|name| self.view(name)).collect();
        Ok((Changed { paths, released }, in_force))
    }

    /// Finds each new definition's cgroup, and checks that no two paths share one.
    fn stage(&self, edits: Edits) -> Result<BTreeMap<PathName, Path>, Failure> {
        let mut staged = BTreeMap::new();
        let mut claimed: BTreeMap<CgroupPath, &PathName> = BTreeMap::new();
        for (name, definition) in &edits {
            let Some(definition) = definition.clone() else { continue };
            let cgroup = definition.settings.cgroup.clone().unwrap_or_else(|| self.home.cgroup_for(name));
            let staying = self.by_cgroup.get(&cgroup).filter(|holder| !edits.contains_key(holder));
            if let Some(holder) = claimed.insert(cgroup.clone(), name).or(staying) {
                return Err(Failure::refused(format!(
                    "cannot put \"{name}\" on cgroup {cgroup}: it belongs to path \"{holder}\""
                )));
            }
            if cgroups::folder(&cgroup).ancestors().any(std::path::Path::is_file) {
                return Err(Failure::invalid(format!("cgroup: {cgroup} names a file, not a cgroup")));
            }
            staged.insert(name.clone(), Path { definition, id: None, caps: cgroups::caps(&cgroup), cgroup });
        }
        let replaced = edits.keys().filter(|name| self.paths.contains_key(name)).count();
        if self.paths.len() - replaced + staged.len() > MAX_PATHS {
            return Err(Failure::refused(format!("there can be at most {MAX_PATHS} paths")));
        }
        Ok(staged)
    }

    fn plan_change(
        &mut self,
        staged: &BTreeMap<PathName, Path>,
        released: &[PathName],
        reservable: Bandwidth,
        mode: Mode,
        plan: &mut Plan,
    ) -> Result<(), Failure> {
        let asks_anew = |(name, path): &(&PathName, &Path)| {
            self.paths.get(*name).is_none_or(|old| old.definition.settings != path.definition.settings)
        };
        let mut asking: BTreeMap<_, _> =
            staged.iter().filter(asks_anew).map(|(name, path)| (name.clone(), path.clone())).collect();
        plan.touched.extend(staged.keys().filter(|name| !self.unadmitted.contains_key(name)).cloned());
        released.iter().for_each(|name| self.unbook(name, plan));
        // Their old bandwidth is free for each other.
        asking
            .keys()
            .filter(|name| self.paths.contains_key(name))
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|name| self.unbook(name, plan));

        if reservable != self.book.reservable() {
            let mut displaced = self.book.set_reservable(reservable);
            displaced.iter().for_each(|name| self.unbook(name, plan));
            displaced.retain(|name| !asking.contains_key(name));
            asking.extend(self.copies_of(&displaced));
        }
        self.book_all(&asking, plan);

        if mode == Mode::Lenient {
            return Ok(());
        }
        if let Some((name, _)) = asking.iter().find(|(_, path)| path.reservation().is_some()) {
            self.attachment
                .check()
                .map_err(|error| Failure::refused(format!("cannot reserve CPU for \"{name}\": {error}")))?;
        }
        match plan.refused.first() {
            None => Ok(()),
            Some((name, refusal)) => Err(match &asking[name].definition.location {
                Some(location) => Failure::refused(location.error(refusal)),
                None => Failure::refused(refusal),
            }),
        }
    }

    /// The steps that can fail and be undone.
    fn prepare(&mut self, staged: &BTreeMap<PathName, Path>, mode: Mode, plan: &Plan) -> anyhow::Result<()> {
        if mode == Mode::Lenient {
            return Ok(());
        }
        for path in staged.values().filter(|path| path.is_own()) {
            self.home.make(&path.cgroup)?;
        }
        if self.attachment.live.is_none() && plan.rebooked.iter().any(|name| self.book.get(name).is_some()) {
            self.attach()?;
        }
        Ok(())
    }

    fn abandon(&mut self, staged: &BTreeMap<PathName, Path>) {
        self.book.roll_back();
        for path in staged.values().filter(|path| path.is_own() && cgroups::id(&path.cgroup).is_some()) {
            self.orphan(&path.cgroup);
        }
        self.deploy(Plan::default());
    }

    fn enter(&mut self, staged: BTreeMap<PathName, Path>, released: &[PathName], plan: &mut Plan) {
        let mut left = Vec::new();
        for name in released.iter().chain(staged.keys()) {
            self.sample(name);
            left.extend(self.paths.remove(name));
        }
        left.iter().for_each(|old| drop(self.by_cgroup.remove(&old.cgroup)));
        for (name, path) in staged {
            self.watcher.watch(&path.cgroup);
            self.by_cgroup.insert(path.cgroup.clone(), name.clone());
            self.paths.insert(name.clone(), path);
            self.bind(&name);
        }
        for old in left {
            if old.is_own() {
                self.orphan(&old.cgroup);
            }
            self.watcher.unwatch(&old.cgroup);
            plan.vacated.push(old.cgroup);
        }
    }
}
