//! A path that is selected by connection, and has no processes of its own.

use crate::limits::{Action, Limits, Resource};
use crate::network::{ClassName, Endpoint, MAX_ENDPOINTS, Protocol};
use crate::workloads::Selector;
use crate::{Invalid, KeyError, Keys, invalid};
use std::collections::BTreeSet;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ClientSettings {
    pub listen: BTreeSet<Endpoint>,
    /// With none, it has the clients that no other path takes.
    pub classes: BTreeSet<ClassName>,
}

fn parse_listener(text: &str) -> Result<Endpoint, Invalid> {
    match text.parse::<Endpoint>()? {
        endpoint if endpoint.protocol == Protocol::Tcp => Ok(endpoint),
        _ => invalid!("{text:?} has no connections: only TCP can select a path"),
    }
}

/// Only CPU time and IOBuffers follow a request into a domain, whose threads cannot be frozen or capped for it.
fn check_limits(keys: &Keys, limits: &Limits) -> Result<(), KeyError> {
    for (resource, limit) in limits {
        let key = keys.within(&resource.table()).next().map_or("limit", |(key, _)| key);
        if !resource.is_metered() && *resource != Resource::SharedMemory {
            let reason = "a path with client.listen has only cpu_time, run_time and shared_memory to limit";
            return Err(KeyError::new(key, reason));
        }
        if let Some(action) =
            limit.actions().find(|&action| action != Action::Log && action < Action::Destroy)
        {
            let reason = format!(
                "{action} cannot work on a path with client.listen: use log, destroy or kill, or a hard reservation"
            );
            return Err(KeyError::new(key, reason));
        }
    }
    Ok(())
}

impl ClientSettings {
    pub(crate) fn read(keys: &Keys, limits: &Limits) -> Result<Option<Self>, KeyError> {
        let listen = keys.read_list("client.listen", parse_listener)?;
        if listen.is_empty() {
            return keys.needless("client", "client.listen").map(|()| None);
        }
        if listen.len() > MAX_ENDPOINTS {
            return Err(KeyError::new(
                "client.listen",
                format!("a path can state at most {MAX_ENDPOINTS} ports"),
            ));
        }
        let is_for_processes = |key: &&String| {
            let is_net = key.starts_with("net.") && *key != "net.penalty";
            *key == "cgroup" || Selector::is_key(key) || key.starts_with("domain.") || is_net
        };
        if let Some(key) = keys.keys().find(is_for_processes) {
            let reason =
                "a path with client.listen has no processes or sockets of its own; set this on the domain";
            return Err(KeyError::new(key, reason));
        }
        check_limits(keys, limits)?;
        Ok(Some(Self { listen, classes: keys.read_list("client.class", str::parse)? }))
    }

    /// Each listener, with each class or with `None` for the rest.
    pub fn doors(&self) -> impl Iterator<Item = (Endpoint, Option<&ClassName>)> {
        let classes = || self.classes.iter().map(Some).chain(self.classes.is_empty().then_some(None));
        self.listen.iter().flat_map(move |&endpoint| classes().map(move |class| (endpoint, class)))
    }
}
