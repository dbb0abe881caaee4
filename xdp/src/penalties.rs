//! The clients that are in the penalised class for a while.

use crate::Gate;
use crate::intf::{self, gate_address};
use crate::table::now;
use anyhow::{Context, Result};
use pathwarden_bpf::plumbing::nanoseconds;
use pathwarden_policies::network::number_of;
use std::net::IpAddr;
use std::time::Duration;

/// An IPv6 client can use any address in its /64.
fn key(client: IpAddr) -> gate_address {
    let number = number_of(client);
    if number >> 64 == 0 { number } else { number >> 64 << 64 }.into()
}

impl Gate {
    pub(crate) fn recall_penalties(&self) {
        let latest = self.penalties.entries().into_iter().map(|(_, until_ns)| until_ns).max();
        self.edit_host(|host| host.penalised_until_ns = latest.unwrap_or(0))
    }

    /// A longer penalty that it has already stands. Returns the one that it now has.
    pub fn penalise(&self, client: IpAddr, span: Duration) -> Result<(IpAddr, Duration)> {
        let began = now();
        let until_ns = nanoseconds(began + span).max(self.penalties.get(key(client)));
        self.edit_host(|host| host.penalised_until_ns = host.penalised_until_ns.max(until_ns));
        let put = || self.penalties.put(key(client), &until_ns);
        put()
            .or_else(|_| {
                self.penalties();
                put()
            })
            .with_context(|| format!("there can be at most {} penalties", intf::gate_limits_MAX_PENALTIES))?;
        Ok((Self::penalised_as(client), Duration::from_nanos(until_ns) - began))
    }

    /// Each client, and how long it has left. This forgets those that have served their time.
    pub fn penalties(&self) -> Vec<(IpAddr, Duration)> {
        let left = |(key, until_ns): (gate_address, u64)| {
            let left = Duration::from_nanos(until_ns).checked_sub(now());
            if left.is_none() {
                self.penalties.remove(key);
            }
            Some((key.into(), left?))
        };
        let mut all: Vec<_> = self.penalties.entries().into_iter().filter_map(left).collect();
        all.sort();
        all
    }

    /// The address that `client`'s penalty is listed under.
    pub fn penalised_as(client: IpAddr) -> IpAddr {
        key(client).into()
    }

    pub fn pardon(&self, client: IpAddr) {
        self.penalties.remove(key(client));
    }
}
