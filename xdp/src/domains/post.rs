//! Telling the hooks of domains and of the paths that cross them.

use super::DomainHooks;
use crate::Gate;
use crate::intf::{self, domain_client, domain_door, domain_edge, domain_host, domain_record, gate_meter};
use crate::lanes::packet_meter;
use crate::table::now;
use anyhow::Result;
use bytemuck::{Zeroable, bytes_of};
use pathwarden_bpf::CgroupId;
use pathwarden_bpf::plumbing::{call, nanoseconds};
use pathwarden_policies::domains::{
    DomainSettings, Edge, Kind, MAX_DOMAINS, MAX_EDGES, Undeclared, upstream_of,
};
use pathwarden_policies::{Algorithm, PathName, PathSettings};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

const _: () = assert!(MAX_DOMAINS == intf::domain_limits_MAX_DOMAINS as usize);
const _: () = assert!(MAX_EDGES == intf::domain_limits_MAX_EDGES as usize);

/// A hard path's input is slowed once it is this far ahead of its bandwidth, or two periods if that is more.
const LEAST_CREDIT: Duration = Duration::from_millis(200);

/// A domain, a path that crosses domains, or one that an edge leads to.
pub struct Member<'a> {
    pub id: CgroupId,
    /// The cgroup that it had when it was last posted.
    pub was: Option<CgroupId>,
    pub settings: &'a PathSettings,
}

type Members<'a> = BTreeMap<&'a PathName, Member<'a>>;

fn edge(edge: &Edge, callee: Option<&Member>) -> domain_edge {
    let (first, last) = edge.bounds().unwrap_or_default();
    domain_edge {
        callee: callee.map_or(0, |callee| callee.id),
        is_unix: edge.is_unix.into(),
        port: edge.port.unwrap_or(0).into(),
        is_local: edge.prefix.is_none().into(),
        first: first.into(),
        last: last.into(),
        rate: packet_meter(edge.rate, None),
        ..Zeroable::zeroed()
    }
}

fn domain(
    name: &PathName,
    domains: &BTreeMap<&PathName, &DomainSettings>,
    members: &Members,
) -> domain_record {
    let settings = domains[name];
    let mut upstream = settings.is_terminal.then(|| upstream_of(name, domains)).into_iter().flatten();
    let mut edges = settings.edges.iter().map(|(callee, settings)| edge(settings, members.get(callee)));
    domain_record {
        multiplexed: (settings.kind == Kind::Multiplexed).into(),
        inherits: settings.inherits.into(),
        is_reserved: members[name].settings.reservation.is_some().into(),
        refuses: (settings.undeclared == Undeclared::Refuse).into(),
        workers: settings.workers.unwrap_or(0),
        signal: settings.on_kill as u64,
        is_terminal: settings.is_terminal.into(),
        upstream: std::array::from_fn(|_| upstream.next().map_or(0, |name| members[name].id)),
        nr_edges: settings.edges.len() as u64,
        edges: std::array::from_fn(|_| edges.next().unwrap_or(Zeroable::zeroed())),
        ..Zeroable::zeroed()
    }
}

fn is_same_domain(old: &domain_record, new: &domain_record) -> bool {
    let mut terms = domain_record { nr_strays: 0, strays: Zeroable::zeroed(), ..*old };
    terms.edges.iter_mut().for_each(|edge| (edge.rate.clock_ns, edge.connections) = Default::default());
    bytes_of(&terms) == bytes_of(new)
}

fn client(settings: &PathSettings) -> domain_client {
    let algorithm = settings.reservation.map(|reservation| reservation.algorithm);
    let hard = settings.reservation.filter(|reservation| reservation.algorithm == Algorithm::Hard);
    domain_client {
        is_scheduled: (algorithm.is_some() || settings.is_metered()).into(),
        can_park: (algorithm.is_some_and(|algorithm| algorithm != Algorithm::Floor) || settings.is_metered())
            .into(),
        debt: hard.map_or(Zeroable::zeroed(), |hard| gate_meter {
            cost: (f64::from(1 << intf::gate_limits_COST_SHIFT) / hard.bandwidth().cpus()).ceil() as u64,
            slack_ns: nanoseconds(LEAST_CREDIT.max(2 * hard.period)).cast_signed(),
            clock_ns: 0,
        }),
    }
}

fn is_same_client(old: &domain_client, new: &domain_client) -> bool {
    bytes_of(&domain_client { debt: gate_meter { clock_ns: 0, ..old.debt }, ..*old }) == bytes_of(new)
}

impl DomainHooks {
    /// Each cgroup that a path has had leads to the one that it has now.
    fn post_heirs(&self, members: &Members) -> Result<()> {
        let moved = members.values().filter(|member| member.settings.client.is_some());
        let moved = moved.filter_map(|member| Some((member.was.filter(|&was| was != member.id)?, member.id)));
        let mut heirs: BTreeMap<_, _> = moved.collect();
        if !heirs.is_empty() {
            let older =
                self.heirs.entries().into_iter().filter_map(|(old, heir)| Some((old, *heirs.get(&heir)?)));
            heirs.extend(older.collect::<Vec<_>>());
        }
        heirs.iter().try_for_each(|(&old, heir)| self.heirs.put(old, heir))
    }

    /// Makes these the domains and the paths that cross them. The gate has the source classes already.
    pub fn post(&self, gate: &Gate, members: &Members) -> Result<()> {
        let settings: BTreeMap<_, _> = members
            .iter()
            .filter_map(|(&name, member)| Some((name, member.settings.domain.as_ref()?)))
            .collect();
        let domains =
            Vec::from_iter(settings.keys().map(|name| (members[name].id, domain(name, &settings, members))));
        let (mut clients, mut doors) = (Vec::new(), Vec::new());
        for &Member { id, settings, .. } in members.values() {
            let Some(selector) = &settings.client else { continue };
            clients.push((id, client(settings)));
            doors.extend(selector.doors().map(|(endpoint, class)| {
                let class = class.map_or(intf::domain_limits_ANY_CLASS.into(), |class| gate.number_of(class));
                (domain_door { endpoint: endpoint.into(), class }, id)
            }));
        }

        self.post_heirs(members)?;
        self.clients.make(&clients, is_same_client)?;
        self.doors.make(&doors, u64::eq)?;
        self.domains.make(&domains, is_same_domain)?;
        self.host
            .put(0, &domain_host { generation: nanoseconds(now()), agent_tgid: std::process::id().into() })?;
        call(&self.renew, 0_u64)?;

        let known: BTreeSet<_> =
            domains.iter().map(|pair| pair.0).chain(clients.iter().map(|pair| pair.0)).collect();
        for (pair, _) in self.crossings.entries() {
            if !known.contains(&pair.path) || !known.contains(&pair.domain) {
                self.crossings.remove(pair);
            }
        }
        Ok(())
    }
}
