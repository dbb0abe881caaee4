//! Changing what paths there are, all at once or not at all.

use super::matching::Matches;
use super::plan::Plan;
use super::terms::Terms;
use super::{Path, Warden};
use crate::attachment::OFF;
use crate::cgroups;
use crate::definition::Definition;
use crate::reading::Depth;
use crate::store::Store;
use anyhow::Context;
use pathwarden_api::{Changed, Failure};
use pathwarden_policies::limits::Resource;
use pathwarden_policies::owners::Holdings;
use pathwarden_policies::{CgroupPath, MAX_PATHS, PathName};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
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
        mut edits: Edits,
        terms: Rc<Terms>,
        mode: Mode,
        persist: impl FnOnce(&Store) -> anyhow::Result<()>,
    ) -> Outcome {
        let matches = self.match_up(&mut edits, &terms, mode).map_err(Failure::refused)?;
        let gone = edits.iter().filter(|(_, definition)| definition.is_none());
        let released: Vec<PathName> = gone.map(|(name, _)| name.clone()).collect();
        let staged = self.stage(edits, matches.as_ref(), mode)?;
        let holdings = self.check_terms(&staged, &released, &terms, mode)?;

        let (old_terms, mut plan) = (std::mem::replace(&mut self.terms, terms), Plan::default());
        plan.implied = matches.as_ref().map(|matches| matches.implied.clone()).unwrap_or_default();
        let prepared = self.plan_change(&staged, &released, mode, &mut plan).and_then(|()| match mode {
            Mode::DryRun => Ok(()),
            _ => self
                .prepare(&staged, mode, &plan)
                .and_then(|()| persist(&self.store))
                .map_err(Failure::refused),
        });
        if prepared.is_err() || mode == Mode::DryRun {
            let paths = staged.iter().map(|(name, path)| self.preview(name, path)).collect();
            self.terms = old_terms;
            self.abandon(&staged);
            return prepared.map(|()| (Changed { paths, released }, Duration::ZERO));
        }

        let names: Vec<PathName> = staged.keys().cloned().collect();
        if old_terms.network != self.terms.network {
            self.sample_gate_for_all();
        }
        matches.into_iter().for_each(|matches| self.matches = matches);
        self.enter(staged, &released, &mut plan);
        self.holdings = holdings;
        self.commit(&mut plan);
        plan.has_new_terms = !Rc::ptr_eq(&old_terms, &self.terms);
        let in_force = self.deploy(plan);
        released.iter().for_each(|name| drop(self.ledger.edit().paths.remove(name)));
        if !Rc::ptr_eq(&old_terms, &self.terms) {
            self.unsettled.extend(old_terms.owners.keys().chain(self.terms.owners.keys()).cloned());
            self.prune_ledger();
        }
        if !self.matches.problems.is_empty() && (mode == Mode::Strict || !released.is_empty()) {
            // There may be room now for a match that had none.
            self.desk.tell(Self::match_again);
        }
        let paths = names.iter().filter_map(|name| self.view(name)).collect();
        Ok((Changed { paths, released }, in_force))
    }

    /// Checks the paths there would be against their owners, and returns what each would hold.
    fn check_terms(
        &self,
        staged: &BTreeMap<PathName, Path>,
        released: &[PathName],
        terms: &Rc<Terms>,
        mode: Mode,
    ) -> Result<Holdings, Failure> {
        let mut holdings = self.holdings.clone();
        staged
            .keys()
            .chain(released)
            .filter_map(|name| self.paths.get(name))
            .for_each(|old| holdings.remove(old.settings()));
        staged.values().for_each(|path| holdings.add(path.settings()));
        // What was stored stands at start, and `status` lists any fault.
        if mode == Mode::Lenient {
            return Ok(holdings);
        }
        let others = if Rc::ptr_eq(terms, &self.terms) { 0 } else { self.paths.len() };
        let staying = self
            .paths
            .iter()
            .take(others)
            .filter(|(name, _)| !staged.contains_key(name) && released.binary_search(name).is_err());
        for (name, path) in staged.iter().chain(staying) {
            if let Some(template) = terms.templates.get(name) {
                return Err(Failure::refused(format!(
                    "\"{name}\" is both a path and the template at {}",
                    template.location
                )));
            }
            terms
                .tenancy
                .check_path(name, path.settings())
                .map_err(|error| path.definition.refusal(error))?;
            terms
                .network
                .check_each(name, &path.definition.keys, path.settings())
                .map_err(|error| path.definition.refusal(error))?;
            if self.paths.get(name).is_some_and(|old| {
                old.is_own()
                    && path.is_own()
                    && old.cgroup != path.cgroup
                    && cgroups::is_populated(&old.cgroup)
            }) {
                return Err(path.definition.refusal(format!(
                    "\"{name}\" has processes in a cgroup under its owner; end them before changing that"
                )));
            }
        }
        terms
            .tenancy
            .check_quotas(&holdings, (&self.terms.tenancy, &self.holdings))
            .map_err(Failure::refused)?;
        self.check_network(staged, released, terms)?;
        self.check_graph(staged, released, terms)?;
        Ok(holdings)
    }

    /// Finds each new definition's cgroup, and checks that no two paths share one.
    fn stage(
        &self,
        edits: Edits,
        matches: Option<&Matches>,
        mode: Mode,
    ) -> Result<BTreeMap<PathName, Path>, Failure> {
        let mut staged = BTreeMap::new();
        let mut claimed: BTreeMap<CgroupPath, &PathName> = BTreeMap::new();
        for (name, definition) in &edits {
            let Some(definition) = definition.clone() else { continue };
            let matched = matches.and_then(|matches| matches.places.get(name)).cloned();
            let cgroup = matched.unwrap_or_else(|| self.home.cgroup_for(name, &definition.settings));
            let staying = self.by_cgroup.get(&cgroup).filter(|holder| !edits.contains_key(holder));
            if let Some(holder) = claimed.insert(cgroup.clone(), name).or(staying) {
                return Err(Failure::refused(format!(
                    "cannot put \"{name}\" on cgroup {cgroup}: it belongs to path \"{holder}\""
                )));
            }
            if mode != Mode::Lenient && cgroups::folder(&cgroup).ancestors().any(std::path::Path::is_file) {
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
        mode: Mode,
        plan: &mut Plan,
    ) -> Result<(), Failure> {
        let asks_anew = |(name, path): &(&PathName, &Path)| {
            self.paths
                .get(*name)
                .is_none_or(|old| (old.reservation(), &old.cgroup) != (path.reservation(), &path.cgroup))
        };
        let reservable = self.terms.reservable;
        let mut asking: BTreeMap<_, _> =
            staged.iter().filter(asks_anew).map(|(name, path)| (name.clone(), path.clone())).collect();
        plan.restated.extend(staged.keys().cloned());
        released.iter().for_each(|name| self.unbook(name, plan));
        // Their old bandwidth is free for each other.
        asking
            .keys()
            .filter(|name| self.paths.contains_key(name))
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|name| self.unbook(name, plan));

        if reservable != self.book.reservable() {
            plan.has_freed = true;
            let mut displaced = self.book.set_reservable(reservable);
            displaced.iter().for_each(|name| self.unbook(name, plan));
            displaced.retain(|name| !asking.contains_key(name));
            asking.extend(self.copies_of(&displaced));
        }
        self.book_all(&asking, plan);

        if mode == Mode::Lenient {
            return Ok(());
        }
        let is_asked = |name: &PathName| !plan.implied.contains(name);
        if let Some((name, _)) =
            asking.iter().find(|(name, path)| is_asked(name) && path.reservation().is_some())
        {
            self.attachment
                .check()
                .map_err(|error| Failure::refused(format!("cannot reserve CPU for \"{name}\": {error}")))?;
        }
        staged.iter().filter(|(name, _)| is_asked(name)).try_for_each(|(name, path)| {
            self.check_limits(name, path).map_err(|error| path.definition.refusal(format!("{error:#}")))
        })?;
        plan.refused
            .iter()
            .find(|(name, _)| is_asked(name))
            .map_or(Ok(()), |(name, refusal)| Err(asking[name].definition.refusal(refusal)))
    }

    /// Whether this host can enforce the limits that `path` is given.
    fn check_limits(&self, name: &PathName, path: &Path) -> anyhow::Result<()> {
        let (limits, old) = (&path.settings().limits, self.paths.get(name).map(|old| &old.settings().limits));
        let is_new = |resource| {
            limits.get(resource).is_some_and(|limit| old.and_then(|old| old.get(resource)) != Some(limit))
        };
        anyhow::ensure!(!self.is_off || !limits.keys().any(is_new), "cannot limit \"{name}\": {OFF}");
        let has_new_rules = path.settings().is_gated()
            && self.paths.get(name).is_none_or(|old| old.settings().net != path.settings().net);
        anyhow::ensure!(!self.is_off || !has_new_rules, "cannot give \"{name}\" network rules: {OFF}");
        let is_new_domain = path.settings().domain.is_some()
            && self.paths.get(name).is_none_or(|old| old.settings().domain != path.settings().domain);
        anyhow::ensure!(!self.is_off || !is_new_domain, "cannot make \"{name}\" a domain: {OFF}");
        if is_new(&Resource::RunTime) {
            self.attachment.check().with_context(|| format!("cannot limit the run_time of \"{name}\""))?;
        }
        Ok(())
    }

    /// The steps that can fail and be undone.
    fn prepare(&mut self, staged: &BTreeMap<PathName, Path>, mode: Mode, plan: &Plan) -> anyhow::Result<()> {
        if mode == Mode::Lenient {
            return Ok(());
        }
        for (name, path) in staged {
            if path.is_own() {
                self.home.make(&path.cgroup)?;
            }
            if !self.is_off && cgroups::id(&path.cgroup).is_some() {
                path.enable_controllers().with_context(|| format!("cannot limit \"{name}\""))?;
            }
        }
        let has_limit = |wanted: fn(&Resource) -> bool| {
            !self.is_off && staged.values().any(|path| path.settings().limits.keys().any(wanted))
        };
        let is_reserved = plan.rebooked.iter().any(|name| self.book.get(name).is_some());
        if self.attachment.live.is_none()
            && (is_reserved
                || (has_limit(|resource| *resource == Resource::RunTime) && self.attachment.check().is_ok()))
        {
            self.attach()?;
        } else if has_limit(|_| true) {
            self.attach_hooks()?;
        }
        if !self.is_off && staged.values().any(|path| path.settings().is_gated()) {
            self.open_gate()?;
        }
        if !self.is_off && staged.values().any(|path| path.settings().domain.is_some()) {
            self.open_domain_hooks()?;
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
        let mut left = BTreeMap::new();
        released.iter().chain(staged.keys()).for_each(|name| self.sample(name));
        for name in released.iter().chain(staged.keys()) {
            let Some(old) = self.paths.remove(name) else { continue };
            self.by_cgroup.remove(&old.cgroup);
            self.count(&old, -1, plan);
            left.insert(name.clone(), old);
        }
        let handed_on: BTreeSet<_> = left.values().map(|old| old.cgroup.clone()).collect();
        for (name, path) in staged {
            let was_awaited = plan.implied.contains(&name)
                && self.directory.as_ref().is_some_and(|directory| directory.is_new(&path.cgroup))
                && !handed_on.contains(&path.cgroup);
            let has_past = (!path.is_own() && !was_awaited) || self.orphans.contains_key(&path.cgroup);
            let is_adopted = has_past
                && left
                    .get(&name)
                    .map_or(!self.ledger.paths.contains_key(&name), |old| old.cgroup != path.cgroup);
            self.watcher.watch(&path.cgroup);
            self.by_cgroup.insert(path.cgroup.clone(), name.clone());
            self.count(&path, 1, plan);
            self.paths.insert(name.clone(), path);
            self.bind(&name);
            if let Some(subject) = self.paths[&name].subject(Depth::default()).filter(|_| is_adopted) {
                self.charge(&name, |account| account.adopt(subject.read(None)));
            }
        }
        for old in left.into_values() {
            if old.is_own() {
                self.orphan(&old.cgroup);
            }
            self.watcher.unwatch(&old.cgroup);
            plan.vacated.push(old.cgroup);
        }
    }

    /// Notes that a path has come, with a `step` of 1, or gone, with -1.
    fn count(&mut self, path: &Path, step: isize, plan: &mut Plan) {
        let (settings, payer) = (path.settings(), path.payer());
        self.metered = self.metered.strict_add_signed(step * isize::from(settings.is_metered()));
        self.unsettled.insert(payer.owner.clone());
        if let Some(template) = payer.template {
            let owners = self.instances.entry(template.clone()).or_default();
            let running = owners.entry(payer.owner).or_default();
            *running = running.strict_add_signed(step as i64);
            owners.retain(|_, running| *running > 0);
            self.instances.retain(|_, owners| !owners.is_empty());
        }
        if settings.protect {
            plan.restated.extend(self.paths_over(&path.cgroup).cloned());
        }
    }
}
