//! Keeping the domains' hooks in step with the paths. They are attached while there is a domain.

mod report;

use super::terms::Terms;
use super::{Path, Warden};
use crate::reclaim::Eviction;
use anyhow::{Context, Result};
use pathwarden_api::Failure;
use pathwarden_bpf::CgroupId;
use pathwarden_policies::{PathName, domains};
use pathwarden_xdp::{DomainHooks, Member};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

#[derive(Default)]
pub(super) struct Graph {
    pub hooks: Option<Arc<DomainHooks>>,
    domains: BTreeSet<PathName>,
    clients: BTreeSet<PathName>,
    /// The cgroups that the hooks were last told of.
    posted: BTreeMap<PathName, CgroupId>,
    /// For each domain, the undeclared places that have had their event.
    reported: BTreeMap<PathName, BTreeSet<String>>,
}

impl Graph {
    pub(super) fn has_domains(&self) -> bool {
        !self.domains.is_empty()
    }
}

impl Warden {
    /// Checks the domains and clients that there would be against each other.
    pub(super) fn check_graph(
        &self,
        staged: &BTreeMap<PathName, Path>,
        released: &[PathName],
        terms: &Terms,
    ) -> Result<(), Failure> {
        if !staged.values().any(|path| path.settings().is_in_graph()) && terms.network == self.terms.network {
            return Ok(());
        }
        let stays = |name: &&PathName| !staged.contains_key(name) && released.binary_search(name).is_err();
        let staying = self.graph.domains.iter().chain(&self.graph.clients).filter(stays);
        let paths = staying.filter_map(|name| self.paths.get_key_value(name)).chain(staged);
        domains::check(paths.map(|(name, path)| (name, path.settings())), &terms.network.sources).map_err(
            |(name, fault)| staged.get(name).unwrap_or_else(|| &self.paths[name]).definition.refusal(fault),
        )
    }

    fn callees(&self) -> impl Iterator<Item = &PathName> {
        let domains =
            self.graph.domains.iter().filter_map(|name| self.paths.get(name)?.settings().domain.as_ref());
        domains.flat_map(|domain| domain.edges.keys())
    }

    /// Takes note of a change to `touched`, and returns whether the hooks must hear of it.
    pub(super) fn redraw_graph(&mut self, touched: &BTreeSet<PathName>) -> bool {
        let mut is_stale = false;
        for name in touched {
            let (graph, settings) = (&mut self.graph, self.paths.get(name).map(Path::settings));
            is_stale |= graph.domains.remove(name) | graph.clients.remove(name);
            is_stale |= settings.is_some_and(|settings| settings.is_in_graph());
            graph
                .domains
                .extend(settings.and_then(|settings| settings.domain.as_ref()).map(|_| name.clone()));
            graph
                .clients
                .extend(settings.and_then(|settings| settings.client.as_ref()).map(|_| name.clone()));
        }
        self.graph.reported.retain(|name, _| self.graph.domains.contains(name));
        is_stale || self.callees().any(|name| touched.contains(name))
    }

    pub(super) fn open_domain_hooks(&mut self) -> Result<()> {
        if self.graph.hooks.is_none() {
            self.open_gate()?;
            let (gate, accounts) =
                self.gate().zip(self.accounting.accounts()).context("the gate is not open")?;
            self.graph.hooks = Some(gate.open_domain_hooks(accounts)?.into());
        }
        Ok(())
    }

    /// The gate is open.
    pub(super) fn post_graph(&mut self) -> Result<()> {
        if !self.graph.has_domains() {
            self.graph.hooks = None;
            return Ok(self.gate().map_or(Ok(()), |gate| gate.detach_domain_hooks())?);
        }
        self.open_domain_hooks()?;
        let Some((gate, hooks)) = self.gate().zip(self.graph.hooks.as_ref()) else { return Ok(()) };
        let member = |name| {
            let (path, was) = (self.paths.get(name)?, self.graph.posted.get(name).copied());
            Some((name, Member { id: path.id?, was, settings: path.settings() }))
        };
        let names = self.graph.domains.iter().chain(&self.graph.clients).chain(self.callees());
        let members: BTreeMap<_, _> = names.filter_map(member).collect();
        hooks.post(gate, &members)?;
        self.graph.posted = members.into_iter().map(|(name, member)| (name.clone(), member.id)).collect();
        self.refresh_guests();
        Ok(())
    }

    /// Has the scheduler look again at every domain's threads, which may be parked for a path that has changed.
    pub(super) fn refresh_guests(&self) {
        let Some(scheduler) = self.attachment.scheduler() else { return };
        for (name, id) in self.domains_present() {
            scheduler
                .refresh_path(id)
                .unwrap_or_else(|error| tracing::error!(path = %name, "cannot refresh: {error}"));
        }
    }

    fn domains_present(&self) -> impl Iterator<Item = (&PathName, CgroupId)> {
        self.graph.domains.iter().filter_map(|name| Some((name, self.paths.get(name)?.id?)))
    }

    /// The paths that have a connection open in one of `names`.
    pub(super) fn paths_crossing(&self, names: &BTreeSet<PathName>) -> impl Iterator<Item = &PathName> {
        let domains: Vec<_> = self.domains_present().filter(|(name, _)| names.contains(name)).collect();
        let clients = self.graph.clients.iter().take(if domains.is_empty() { 0 } else { usize::MAX });
        clients.filter(move |client| {
            domains
                .iter()
                .any(|(domain, _)| self.crossing(client, domain).is_some_and(|found| found.connections > 0))
        })
    }

    /// What it takes to end `name`'s work in the domains, if it can have any.
    pub(super) fn eviction_of(&self, name: &PathName) -> Option<Eviction> {
        let hooks = self.graph.hooks.clone().filter(|_| self.graph.clients.contains(name))?;
        let domains = self.domains_present().map(|(domain, _)| self.paths[domain].cgroup.clone()).collect();
        Some(Eviction { hooks, domains })
    }

    /// Whether penalised clients are sent to a path of their own.
    pub(super) fn has_path_for_penalised(&self) -> bool {
        let mut clients =
            self.graph.clients.iter().filter_map(|name| self.paths.get(name)?.settings().client.as_ref());
        self.graph.hooks.is_some()
            && clients.any(|client| client.classes.iter().any(|class| class.is_penalised()))
    }
}
