//! What domains and the paths that cross them must agree on.

use super::{Confinement, DomainSettings, MAX_CLIENT_PATHS, MAX_DOMAINS};
use crate::network::{ClassName, Endpoint, Sources};
use crate::{Invalid, PathName, PathSettings, invalid};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
struct Claims<'a> {
    ids: BTreeMap<u32, &'a PathName>,
    clients: usize,
    doors: BTreeMap<(Endpoint, Option<&'a ClassName>), &'a PathName>,
}

impl<'a> Claims<'a> {
    fn add(
        &mut self,
        name: &'a PathName,
        settings: &'a PathSettings,
        sources: &Sources,
    ) -> Result<(), Invalid> {
        if settings.domain.is_some()
            && let Some(other) = self.ids.insert(Confinement::own_id(name), name)
        {
            invalid!("the domains \"{other}\" and \"{name}\" would have the same uid; rename one");
        }
        self.clients += usize::from(settings.client.is_some());
        if self.ids.len() > MAX_DOMAINS || self.clients > MAX_CLIENT_PATHS {
            invalid!("there can be {MAX_DOMAINS} domains, and {MAX_CLIENT_PATHS} paths with client.listen");
        }
        for door @ (endpoint, class) in settings.client.iter().flat_map(|client| client.doors()) {
            class.map(|class| sources.check_class(name, class)).transpose()?;
            if let Some(holder) = self.doors.insert(door, name) {
                let which = class.map(|class| format!("{class} ")).unwrap_or_default();
                invalid!(
                    "\"{name}\" cannot have the {which}clients of {endpoint}: path \"{holder}\" has them"
                );
            }
        }
        Ok(())
    }
}

/// Checks `paths` against each other, in order. A fault names its path.
pub fn check<'a>(
    mut paths: impl Iterator<Item = (&'a PathName, &'a PathSettings)>,
    sources: &Sources,
) -> Result<(), (&'a PathName, Invalid)> {
    let mut claims = Claims::default();
    paths.try_for_each(|(name, settings)| claims.add(name, settings, sources).map_err(|fault| (name, fault)))
}

/// `name`, and the domains from which edges lead to it.
pub fn upstream_of<'a>(
    name: &'a PathName,
    domains: &BTreeMap<&'a PathName, &DomainSettings>,
) -> BTreeSet<&'a PathName> {
    let (mut found, mut pending) = (BTreeSet::from([name]), vec![name]);
    while let Some(callee) = pending.pop() {
        let callers = domains.iter().filter(|(_, domain)| domain.edges.contains_key(callee));
        pending.extend(callers.map(|(&caller, _)| caller).filter(|caller| found.insert(caller)));
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::tests::parse;

    #[test]
    fn paths_that_contradict_each_other_or_themselves_are_refused() {
        let door = "client.listen = 'tcp/80'\n";
        for (first, second, message) in [
            (door, door.to_owned(), "the clients of tcp/80: path \"a\" has them"),
            (door, format!("{door}client.class = ['partner']"), "which no network.class defines"),
            ("", "client.class = 'trusted'".into(), "no effect without client.listen"),
            ("", "client.listen = 'udp/53'".into(), "only TCP"),
            ("", format!("{door}unit = 'nginx'"), "set this on the domain"),
            ("", format!("{door}limit.memory.max = '1G'"), "has only cpu_time"),
            ("", format!("{door}limit.run_time = {{ max = '1s', action = 'freeze' }}"), "freeze cannot work"),
            ("", "domain.edge.db.port = 5432".into(), "no effect without domain.kind"),
            ("", "domain = { kind = 'multiplexed', workers = 2 }".into(), "only a dedicated domain"),
            ("", "domain = { kind = 'dedicated', edge.db.rate = '5/s' }".into(), "the edge allows nothing"),
            ("", "domain = { kind = 'dedicated', read = ['/srv'] }".into(), "only `pathctl run`"),
        ] {
            let error = parse(&[&format!("[path.a]\n{first}\n[path.b]\n{second}")]).unwrap_err();
            assert!(error.contains(message), "{error}");
        }
        assert!(parse(&[&format!("[path.a]\n{door}[path.b]\n{door}client.class = 'trusted'")]).is_ok());
    }

    #[test]
    fn a_domain_is_upstream_of_all_that_its_edges_reach_even_round_a_cycle() {
        let table = |(from, to)| format!("[path.{from}.domain]\nkind = 'dedicated'\nedge.{to}.unix = true\n");
        let config = parse(&[&[("a", "b"), ("b", "c"), ("c", "b"), ("d", "e")].map(table).concat()]).unwrap();
        let domains: BTreeMap<_, _> =
            config.paths.iter().map(|(name, path)| (name, path.settings.domain.as_ref().unwrap())).collect();
        let upstream = |name| String::from_iter(upstream_of(name, &domains).iter().map(|name| name.as_str()));
        assert_eq!(Vec::from_iter(config.paths.keys().map(upstream)), ["a", "abc", "abc", "d"]);
    }
}
