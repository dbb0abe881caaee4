//! What the gate has counted, and how it stands.

use super::Network;
use crate::interfaces;
use crate::warden::Warden;
use pathwarden_api::{InterfaceView, NetworkView};
use pathwarden_host::cookies;
use pathwarden_policies::PathName;
use pathwarden_policies::network::Hook;

impl Warden {
    pub(in crate::warden) fn sample_gate_for_all(&mut self) {
        self.network.gated.clone().iter().for_each(|name| self.sample_gate(name));
    }

    pub(in crate::warden) fn sample_gate(&mut self, name: &PathName) {
        let observed = self.network.gate.as_ref().and_then(|(gate, _)| gate.observe(name));
        if let Some((observed, path)) = observed.zip(self.paths.get(name)) {
            self.ledger
                .charge(name, &path.payer(), |account| account.observe_gate(observed, &path.settings().net));
        }
    }

    pub(in crate::warden) fn network_problems(&self) -> Vec<String> {
        let Network { gate, gated, failure, interface_troubles, .. } = &self.network;
        let clash = |name: &PathName| {
            let port = gate.as_ref()?.0.clash(name)?;
            Some(format!("path \"{name}\" shares {port} with another path; each is judged at its own socket"))
        };
        // What was stored stands at start, whatever the files have come to say.
        let paths = gated.iter().map(|name| (name, self.paths[name].settings()));
        let fault = self
            .terms
            .network
            .check(paths, interfaces::slowest(&self.terms.network))
            .err()
            .map(|(_, fault)| fault.0);
        failure
            .iter()
            .chain(interface_troubles)
            .cloned()
            .chain(fault)
            .chain(self.answering_problem())
            .chain(gated.iter().filter_map(clash))
            .collect()
    }

    pub(in crate::warden) fn network_view(&self) -> NetworkView {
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
