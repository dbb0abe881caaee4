//! Attaching the gate to the interfaces, as they come and go.

use super::Network;
use crate::interfaces::{self, Interface};
use crate::now;
use crate::warden::Warden;
use anyhow::{Context, Result};
use pathwarden_host::qdisc;
use pathwarden_policies::network::{ByteRate, Hook, NetSettings};
use pathwarden_xdp::Wants;
use std::time::Duration;

/// No uevent tells of a link's rate or its qdisc, so they are looked at this often while floors need them.
const LINK_WATCH: Duration = Duration::from_secs(10);

/// What the attached programs were chosen by.
#[derive(PartialEq)]
pub(super) struct Wiring {
    interfaces: Vec<Interface>,
    hook: Hook,
    has_floors: bool,
    has_ceilings: bool,
    pub answers: bool,
}

pub(super) fn rate_of(interface: &Interface) -> Result<ByteRate> {
    interface
        .rate
        .with_context(|| format!("{} does not say how fast it is; set network.link_rate", interface.name))
}

impl Warden {
    pub(super) fn wire(&mut self) -> Result<()> {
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
            answers: any(NetSettings::answers_in_xdp),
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
        let mut wants = Wants {
            ceilings: wiring.has_ceilings,
            hook: wiring.hook,
            answers: wiring.answers,
            ..Default::default()
        };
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

    pub(in crate::warden) fn follow_interfaces(&mut self) {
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
}
