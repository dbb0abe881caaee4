//! Keeping the gate in step with the paths and the interfaces. It is attached while a path needs it.

mod answering;
mod overflow;
mod penalties;
mod report;
mod wiring;

use super::terms::Terms;
use super::{Path, Warden};
use crate::inputs::Input;
use crate::interfaces;
use crate::now;
use anyhow::{Context, Result};
use pathwarden_api::Failure;
use pathwarden_host::{self as host, qdisc};
use pathwarden_policies::PathName;
use pathwarden_policies::limits::Action;
use pathwarden_xdp::{Gate, Pleas, Posting};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use wiring::{Wiring, rate_of};

/// Stopped input is renewed at half of this, so that it ends by itself if no agent is there to end it.
const STOP_LEASE: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(super) struct Network {
    gate: Option<(Gate, Pleas)>,
    gated: BTreeSet<PathName>,
    /// Until when each has its input stopped.
    stopped: BTreeMap<PathName, Duration>,
    /// When to turn them off in each namespace.
    cookies: BTreeMap<u64, Duration>,
    wiring: Option<Wiring>,
    rewire_at: Option<Duration>,
    pub failure: Option<String>,
    interface_troubles: Vec<String>,
    /// Whether what an earlier agent left has been looked at.
    is_settled: bool,
}

impl Network {
    pub(super) fn next_alarm(&self) -> Option<Duration> {
        let renewals = self.stopped.values().map(|&until| until - STOP_LEASE / 2);
        renewals.chain(self.cookies.values().copied()).chain(self.rewire_at).min()
    }
}

impl Warden {
    /// Checks the paths that there would be against each other and the links.
    pub(super) fn check_network(
        &self,
        staged: &BTreeMap<PathName, Path>,
        released: &[PathName],
        terms: &Terms,
    ) -> Result<(), Failure> {
        let settings = &terms.network;
        if !staged.values().any(|path| path.settings().is_gated()) && *settings == self.terms.network {
            return Ok(());
        }
        let stays = |name: &&PathName| !staged.contains_key(name) && released.binary_search(name).is_err();
        let staying =
            self.network.gated.iter().filter(stays).filter_map(|name| self.paths.get_key_value(name));
        let paths = staying.chain(staged).map(|(name, path)| (name, path.settings()));
        settings.check(paths, interfaces::slowest(settings)).map_err(|(name, fault)| {
            staged.get(name).unwrap_or_else(|| &self.paths[name]).definition.refusal(fault)
        })?;

        self.check_answering(staged, settings)?;

        let floor = |path: &Path| path.settings().net.floor;
        let asks = |(name, path): &(&PathName, &Path)| floor(path) > self.paths.get(*name).and_then(floor);
        let Some((name, path)) = staged.iter().find(asks) else { return Ok(()) };
        interfaces::present(settings).iter().try_for_each(|interface| {
            let usable = rate_of(interface).and_then(|_| Ok(qdisc::lacks_fq(&interface.name).map(drop)?));
            usable.map_err(|error| {
                path.definition.refusal(format!("cannot reserve egress for \"{name}\": {error}"))
            })
        })
    }

    pub(super) fn gate(&self) -> Option<&Gate> {
        self.network.gate.as_ref().map(|(gate, _)| gate)
    }

    pub(super) fn open_gate(&mut self) -> Result<()> {
        if self.network.gate.is_none() {
            self.attach_hooks()?;
            let accounts = self.accounting.accounts().context("the accounting hooks are not attached")?;
            let gate = Gate::open(host::GATE_PINS.as_ref(), accounts)?;
            let pleas = gate.pleas()?;
            self.inputs.add(&pleas, Input::Pleas)?;
            self.network.gate = Some((gate, pleas));
            self.network.inherit_cookies();
        }
        Ok(())
    }

    pub(super) fn close_gate(&mut self) {
        self.sample_gate_for_all();
        if self.graph.hooks.is_some() {
            self.sample_all();
            self.graph.hooks = None;
        }
        self.network = Network {
            gated: std::mem::take(&mut self.network.gated),
            is_settled: true,
            ..Default::default()
        };
        let closed = Gate::detach(host::GATE_PINS.as_ref()).and(host::detach_gate().map_err(Into::into));
        closed.unwrap_or_else(|error| tracing::error!("cannot detach the gate: {error:#}"));
    }

    /// Brings the gate up to date after a change to `touched`, or to the host's settings.
    pub(super) fn deploy_network(&mut self, touched: &BTreeSet<PathName>, has_new_terms: bool) {
        let mut is_stale = self.redraw_graph(touched) || has_new_terms || !self.network.is_settled;
        // A change that was refused may have had them loaded.
        is_stale |= self.graph.hooks.is_some() && !self.graph.has_domains();
        for name in touched {
            let is_gated = self.paths.get(name).is_some_and(|path| path.settings().is_gated());
            is_stale |= self.network.gated.remove(name) || is_gated;
            self.network.gated.extend(is_gated.then(|| name.clone()));
        }
        // A template counts as a path, so that its jobs do not each wait for the gate to load.
        let is_needed = !self.network.gated.is_empty()
            || self.graph.has_domains()
            || self.terms.templates.values().any(|template| template.settings.path.is_gated());
        match (is_needed && !self.is_off, self.network.gate.is_some()) {
            (true, is_open) if is_stale || (!is_open && self.network.failure.is_none()) => {
                self.post_network()
            }
            (false, is_open) if is_open || !self.network.is_settled || self.network.failure.is_some() => {
                self.close_gate()
            }
            _ => {}
        }
    }

    fn post_network(&mut self) {
        self.network.is_settled = true;
        let posted = self
            .open_gate()
            .and_then(|()| self.post_paths())
            .and_then(|()| self.post_graph().and(self.wire()));
        self.network.failure = posted.err().map(|error| format!("network rules are not in force: {error:#}"));
        self.network.failure.iter().for_each(|failure| tracing::error!("{failure}"));
    }

    fn is_stopped(&self, name: &PathName) -> bool {
        let mut breaches = self
            .spell(name)
            .filter(|spell| !spell.is_over)
            .into_iter()
            .flat_map(|spell| spell.breaches.values());
        breaches.any(|breach| breach.in_effect() == Some(Action::StopInput))
            && self.shield(&self.paths[name].cgroup).is_none()
    }

    pub(super) fn enforce_input(&mut self, name: &PathName) {
        if self.network.gate.is_some() && self.is_stopped(name) != self.network.stopped.contains_key(name) {
            self.post_network();
        }
    }

    fn post_paths(&mut self) -> Result<()> {
        let lease = |name: &PathName| {
            let standing =
                self.network.stopped.get(name).copied().filter(|&until| until > now() + STOP_LEASE / 2);
            (name.clone(), standing.unwrap_or(now() + STOP_LEASE))
        };
        self.network.stopped =
            self.network.gated.iter().filter(|name| self.is_stopped(name)).map(lease).collect();
        let Network { gate: Some((gate, _)), gated, stopped, .. } = &mut self.network else { return Ok(()) };
        let posting = |name: &PathName| {
            let path = &self.paths[name];
            (
                name.clone(),
                Posting {
                    cgroup: path.id,
                    net: path.settings().net.clone(),
                    stopped_until: stopped.get(name).copied(),
                },
            )
        };
        gate.post(&self.terms.network.sources, &gated.iter().map(posting).collect())
    }

    pub(super) fn tend_network(&mut self) {
        self.network.end_cookies();
        if self.network.next_alarm().is_some_and(|alarm| alarm <= now()) {
            (self.network.wiring, self.network.rewire_at) = (None, None);
            self.post_network();
        }
    }
}
