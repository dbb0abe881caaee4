//! What the domains' hooks have counted.

use crate::ledger::{Account, Figures};
use crate::warden::events::Verdict;
use crate::warden::{Path, Warden};
use pathwarden_api::{CrossingView, DomainView, EdgeView, StrayView};
use pathwarden_policies::PathName;
use pathwarden_xdp::{Crossing, Traffic};
use std::collections::BTreeMap;

impl Warden {
    pub(super) fn crossing(&self, client: &PathName, domain: &PathName) -> Option<Crossing> {
        let posted = &self.graph.posted;
        self.graph.hooks.as_ref()?.crossing(*posted.get(client)?, *posted.get(domain)?)
    }

    fn traffic(&self, domain: &PathName) -> Option<Traffic> {
        Some(self.graph.hooks.as_ref()?.traffic(*self.graph.posted.get(domain)?))
    }

    /// Moves the time that `name` has lent or borrowed from each domain's account to each path's.
    pub(in crate::warden) fn sample_crossings(&mut self, name: &PathName) {
        let (graph, alone) = (&self.graph, |other: &PathName| (name.clone(), other.clone()));
        let pairs: Vec<_> = match (graph.clients.contains(name), graph.domains.contains(name)) {
            (true, _) => graph.domains.iter().map(alone).collect(),
            (_, true) => graph.clients.iter().map(alone).map(|(domain, client)| (client, domain)).collect(),
            _ => return,
        };
        for (client, domain) in pairs {
            let Some(crossing) = self.crossing(&client, &domain) else { continue };
            let lent = self.charge(&client, |account| account.observe_crossing(&domain, &crossing));
            self.charge(&domain, |account| account.cede(&lent.unwrap_or_default()));
        }
    }

    /// Publishes an event for each place that a domain has newly gone to with no edge.
    pub(in crate::warden) fn report_strays(&mut self, name: &PathName) {
        let Some(path) = self.paths.get(name) else { return };
        let Some((domain, traffic)) =
            path.settings().domain.as_ref().and_then(|domain| Some((domain, self.traffic(name)?)))
        else {
            return;
        };
        let (verdict, payer) = (Verdict::of_stray(domain.undeclared), path.payer());
        let places = traffic.strays.into_iter().map(|(place, _)| place).collect();
        let known = self.graph.reported.insert(name.clone(), places).unwrap_or_default();
        for place in &self.graph.reported[name] - &known {
            let mut event = self.draft(name, &verdict);
            event.problems.push(format!("no edge leads to {place:?}"));
            self.publish(&payer, Figures::new(), &mut event);
        }
    }

    pub(in crate::warden) fn crossing_views(&self, name: &PathName, account: &Account) -> Vec<CrossingView> {
        let view = |(domain, used): (&PathName, u64)| CrossingView {
            domain: domain.clone(),
            cpu_seconds: used as f64 / 1e9,
            connections: self.crossing(name, domain).map_or(0, |crossing| crossing.connections),
        };
        account.time_by_domain().map(view).collect()
    }

    pub(in crate::warden) fn domain_view(&self, name: &PathName, path: &Path) -> Option<DomainView> {
        let (domain, traffic) = (path.settings().domain.as_ref()?, self.traffic(name));
        let edges = domain.edges.iter().enumerate().map(|(at, (to, edge))| {
            let counted = traffic.as_ref().and_then(|traffic| traffic.edges.get(at).copied());
            let [made, over_rate, over_workers] = counted.unwrap_or_default();
            EdgeView { to: to.clone(), ways: edge.to_string(), made, over_rate, over_workers }
        });
        let mut strays = BTreeMap::<_, u64>::new();
        if let Some(Traffic { strays: listed, unlisted, .. }) = &traffic {
            let rest = (*unlisted > 0).then(|| ("other places".to_owned(), *unlisted));
            listed.iter().cloned().chain(rest).for_each(|(to, more)| *strays.entry(to).or_default() += more);
        }
        Some(DomainView {
            kind: domain.kind,
            terminal: domain.is_terminal,
            undeclared: domain.undeclared,
            edges: edges.collect(),
            strays: strays.into_iter().map(|(to, connections)| StrayView { to, connections }).collect(),
        })
    }
}
