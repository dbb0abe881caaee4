//! Keeping the gate in step with the paths and the interfaces. It is attached while a path needs it.

use super::owners::Terms;
use super::{Path, Warden};
use crate::inputs::Input;
use crate::interfaces::{self, Interface};
use crate::now;
use anyhow::{Context, Result};
use pathwarden_api::{Failure, InterfaceView, NetworkView, cookies, host, qdisc};
use pathwarden_policies::PathName;
use pathwarden_policies::limits::Action;
use pathwarden_policies::network::{ByteRate, Hook, NetSettings};
use pathwarden_xdp::{Gate, Plea, Pleas, Posting, Wants};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// Longer than the 63 s for which the kernel keeps a half-open connection, so that a class has emptied.
const COOKIES_LINGER: Duration = Duration::from_secs(70);
/// Stopped input is renewed at half of this, so that it ends by itself if no agent is there to end it.
const STOP_LEASE: Duration = Duration::from_secs(300);

/// No uevent tells of a link's rate or its qdisc, so they are looked at this often while floors need them.
const LINK_WATCH: Duration = Duration::from_secs(10);

/// What the attached programs were chosen by.
#[derive(PartialEq)]
struct Wiring {
    interfaces: Vec<Interface>,
    hook: Hook,
    has_floors: bool,
    has_ceilings: bool,
}

#[derive(Default)]
pub(super) struct Network {
    pub gate: Option<(Gate, Pleas)>,
    pub gated: BTreeSet<PathName>,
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

    pub(super) fn open_gate(&mut self) -> Result<()> {
        if self.network.gate.is_none() {
            self.attach_hooks()?;
            let accounts = self.accounting.accounts().context("the accounting hooks are not attached")?;
            let gate = Gate::open(host::GATE_PINS.as_ref(), accounts)?;
            let pleas = gate.pleas()?;
            self.inputs.add(&pleas, Input::Pleas)?;
            self.network.gate = Some((gate, pleas));
            // An earlier agent's go on until the gate has stopped asking for them.
            self.network.cookies =
                cookies::borrowed().into_iter().map(|inode| (inode, now() + COOKIES_LINGER)).collect();
        }
        Ok(())
    }

    pub(super) fn close_gate(&mut self) {
        self.sample_gate_for_all();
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
        let mut is_stale = has_new_terms || !self.network.is_settled;
        for name in touched {
            let is_gated = self.paths.get(name).is_some_and(|path| path.settings().is_gated());
            is_stale |= self.network.gated.remove(name) || is_gated;
            self.network.gated.extend(is_gated.then(|| name.clone()));
        }
        // A template counts as a path, so that its jobs do not each wait for the gate to load.
        let is_needed = !self.network.gated.is_empty()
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
        let posted = self.open_gate().and_then(|()| self.post_paths()).and_then(|()| self.wire());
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

    fn wire(&mut self) -> Result<()> {
        let any = |has: fn(&NetSettings) -> bool| {
            let templates = self.terms.templates.values().map(|template| &template.settings.path);
            self.network
                .gated
                .iter()
                .map(|name| self.paths[name].settings())
                .chain(templates)
                .any(|path| has(&path.net))
        };
        let wiring = Wiring {
            interfaces: interfaces::present(&self.terms.network),
            hook: self.terms.network.hook,
            has_floors: any(|net| net.floor.is_some()),
            has_ceilings: any(|net| net.ceiling.is_some()),
        };
        let Network { gate: Some((gate, _)), wiring: old, interface_troubles: troubles, rewire_at, .. } =
            &mut self.network
        else {
            return Ok(());
        };
        if old.as_ref() == Some(&wiring) {
            return Ok(());
        }

        troubles.clear();
        let mut wants = Wants { ceilings: wiring.has_ceilings, hook: wiring.hook, ..Default::default() };
        let is_pacing = wiring.has_floors || wiring.has_ceilings;
        for interface @ Interface { name, index, .. } in &wiring.interfaces {
            wants.fronts.insert(*index);
            let has_fq = if is_pacing { qdisc::provide_fq(name, *index) } else { Ok(()) };
            match has_fq.map_err(Into::into).and_then(|()| rate_of(interface)) {
                _ if !wiring.has_floors => {}
                // Just under the link's rate, so that no queue can build up beyond this host.
                Ok(rate) => drop(wants.shapers.insert(*index, ByteRate(rate.0 / 50 * 49))),
                Err(error) => troubles.push(format!("net.egress.reserve is not in force: {error}")),
            }
        }
        let failures = gate.attach(&wants)?;
        for Interface { name, index, .. } in &wiring.interfaces {
            troubles.extend(failures.get(index).map(|error| format!("cannot attach to {name}: {error:#}")));
        }
        qdisc::give_back_unless(|index| is_pacing && wants.fronts.contains(&index))?;
        *rewire_at = (wiring.has_floors || !troubles.is_empty()).then(|| now() + LINK_WATCH);
        *old = Some(wiring);
        Ok(())
    }

    pub(super) fn follow_interfaces(&mut self) {
        let Network { gate: Some((gate, _)), wiring: Some(wiring), .. } = &self.network else { return };
        // One may have gone, and another have come with its name and index.
        let is_attached = |interface: &Interface| gate.hook_on(interface.index).is_some();
        if wiring.interfaces != interfaces::present(&self.terms.network)
            || !wiring.interfaces.iter().all(is_attached)
        {
            self.network.wiring = None;
            self.post_network();
        }
    }

    pub(super) fn follow_pleas(&mut self) {
        let Some((_, pleas)) = &self.network.gate else { return };
        for Plea { namespace, is_met } in pleas.drain().unwrap_or_default() {
            let is_news = self.network.cookies.insert(namespace, now() + COOKIES_LINGER).is_none();
            match (is_met == 0).then(|| cookies::turn_on(namespace)).filter(|_| is_news) {
                Some(Ok(())) => tracing::warn!(namespace, "a class is full, so every SYN gets a cookie"),
                Some(Err(error)) => tracing::error!(namespace, "cannot turn SYN cookies on: {error}"),
                None => {}
            }
        }
    }

    pub(super) fn tend_network(&mut self) {
        for (inode, _) in self.network.cookies.extract_if(.., |_, until| *until <= now()) {
            match cookies::give_back(inode) {
                Ok(()) => tracing::info!(namespace = inode, "SYN cookies are as they were"),
                Err(error) => tracing::error!(namespace = inode, "cannot put SYN cookies back: {error}"),
            }
        }
        if self.network.next_alarm().is_some_and(|alarm| alarm <= now()) {
            (self.network.wiring, self.network.rewire_at) = (None, None);
            self.post_network();
        }
    }

    pub(super) fn sample_gate_for_all(&mut self) {
        self.network.gated.clone().iter().for_each(|name| self.sample_gate(name));
    }

    pub(super) fn sample_gate(&mut self, name: &PathName) {
        let observed = self.network.gate.as_ref().and_then(|(gate, _)| gate.observe(name));
        if let Some((observed, path)) = observed.zip(self.paths.get(name)) {
            self.ledger
                .charge(name, &path.payer(), |account| account.observe_gate(observed, &path.settings().net));
        }
    }

    pub(super) fn network_problems(&self) -> Vec<String> {
        let Network { gate, gated, failure, interface_troubles, .. } = &self.network;
        let clash = |name: &PathName| {
            let port = gate.as_ref()?.0.clash(name)?;
            Some(format!("path \"{name}\" shares {port} with another path; each is judged at its own socket"))
        };
        failure.iter().chain(interface_troubles).cloned().chain(gated.iter().filter_map(clash)).collect()
    }

    pub(super) fn network_view(&self) -> NetworkView {
        let (settings, gate) = (&self.terms.network, self.network.gate.as_ref());
        let view = |name: &String| {
            let found = interfaces::find(name, settings);
            let hook = found.as_ref().ok().and_then(|interface| gate?.0.hook_on(interface.index));
            let reason = match (found, hook) {
                (Err(reason), _) => Some(reason),
                (_, Some(Hook::Tcx)) if settings.hook == Hook::Xdp => {
                    Some("XDP is taken, or its driver has none")
                }
                (_, None) if self.is_off => Some("Pathwarden is off"),
                (_, None) if gate.is_none() && self.network.failure.is_none() => Some("no path needs it"),
                _ => None,
            };
            InterfaceView { name: name.clone(), hook, reason: reason.map(String::from) }
        };
        NetworkView {
            interfaces: settings.interfaces.iter().map(view).collect(),
            cookies: cookies::borrowed(),
        }
    }
}

fn rate_of(interface: &Interface) -> Result<ByteRate> {
    interface
        .rate
        .with_context(|| format!("{} does not say how fast it is; set network.link_rate", interface.name))
}
