//! Putting clients in the penalised class, and letting them out.

use crate::cgroups;
use crate::warden::Warden;
use pathwarden_api::{Failure, Penalties, Penalty};
use pathwarden_policies::PathName;
use pathwarden_policies::network::{ClassName, NetSettings};
use pathwarden_xdp::Gate;
use std::net::IpAddr;
use std::time::Duration;

fn view(penalties: impl IntoIterator<Item = (IpAddr, Duration)>) -> Penalties {
    let view =
        |(address, left): (IpAddr, Duration)| Penalty { address, remaining_seconds: left.as_secs_f64() };
    Penalties { penalties: penalties.into_iter().map(view).collect() }
}

impl Warden {
    fn gate_that_penalises(&self) -> Result<&Gate, Failure> {
        let has_rules = || {
            self.network
                .gated
                .iter()
                .any(|name| self.paths[name].settings().net.lanes.keys().any(ClassName::is_penalised))
        };
        self.gate().filter(|_| has_rules() || self.has_path_for_penalised()).ok_or_else(|| {
            Failure::refused("a penalty would have no effect: no path has a rule in force such as net.syn.penalised.rate=0")
        })
    }

    fn is_trusted(&self, client: IpAddr) -> bool {
        self.terms.network.sources.class_of(client).is_trusted()
    }

    pub(in crate::warden) fn penalise(
        &self,
        client: IpAddr,
        duration: &str,
        dry_run: bool,
    ) -> Result<Penalties, Failure> {
        let span = NetSettings::parse_penalty(duration).map_err(Failure::invalid)?;
        if self.is_trusted(client) {
            return Err(Failure::refused(format!("{client} is trusted, and so is never penalised")));
        }
        let gate = self.gate_that_penalises()?;
        let given = if dry_run {
            (Gate::penalised_as(client), span)
        } else {
            gate.penalise(client, span).map_err(Failure::refused)?
        };
        Ok(view([given]))
    }

    /// Lifts one penalty, or all. Returns those that it lifts.
    pub(in crate::warden) fn pardon(
        &self,
        client: Option<IpAddr>,
        dry_run: bool,
    ) -> Result<Penalties, Failure> {
        let mut lifted = self.penalties().penalties;
        lifted.retain(|penalty| client.is_none_or(|client| penalty.address == Gate::penalised_as(client)));
        if let Some(client) = client.filter(|_| lifted.is_empty()) {
            return Err(Failure::NotFound { message: format!("{client} has no penalty") });
        }
        if let Some((gate, _)) = self.network.gate.as_ref().filter(|_| !dry_run) {
            lifted.iter().for_each(|penalty| gate.pardon(penalty.address));
        }
        Ok(Penalties { penalties: lifted })
    }

    pub(in crate::warden) fn penalties(&self) -> Penalties {
        view(self.network.gate.iter().flat_map(|(gate, _)| gate.penalties()))
    }

    /// The client to blame for `name`'s end, and for how long. Of several, nobody can say which it was.
    pub(in crate::warden) fn culprit(&self, name: &PathName) -> Option<(IpAddr, Duration)> {
        let (path, accounts) = (&self.paths[name], self.accounting.accounts()?);
        let (span, id) = (path.settings().net.penalty?, path.id?);
        let censuses =
            cgroups::subtree(&path.cgroup).into_iter().filter_map(|(_, member)| accounts.census(id, member));
        let mut clients = censuses.filter(|census| census.clients > 0).map(|census| census.only_client());
        let client = clients.next().unwrap_or_else(|| accounts.read(id, false)?.only_client)?;
        (clients.all(|other| other == Some(client)) && !client.is_loopback() && !self.is_trusted(client))
            .then_some((client, span))
    }

    pub(in crate::warden) fn penalise_culprit(
        &self,
        (client, span): (IpAddr, Duration),
    ) -> Result<(), Failure> {
        self.gate_that_penalises()?.penalise(client, span).map(drop).map_err(Failure::refused)
    }
}
