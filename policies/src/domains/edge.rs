//! The connections that a domain may make to one service.

use super::MAX_EDGES;
use crate::network::{Rate, bounds, count_within, parse_prefix};
use crate::units::parse_truth;
use crate::{KeyError, Keys, PathName};
use ipnet::IpNet;
use std::collections::BTreeMap;
use std::fmt;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Edge {
    /// To any Unix socket that the path of this name listens on.
    pub is_unix: bool,
    pub port: Option<u16>,
    /// Without one, the port is on loopback.
    pub prefix: Option<IpNet>,
    pub rate: Option<Rate>,
}

impl Edge {
    /// The first and last addresses of its prefix, as numbers.
    pub fn bounds(&self) -> Option<(u128, u128)> {
        self.prefix.map(bounds)
    }
}

impl fmt::Display for Edge {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = self.prefix.map(|prefix| format!(" in {prefix}")).unwrap_or_default();
        let ways =
            [self.is_unix.then(|| "unix".to_owned()), self.port.map(|port| format!("tcp/{port}{place}"))];
        out.pad(&Vec::from_iter(ways.into_iter().flatten()).join(", "))
    }
}

pub(super) fn read(keys: &Keys) -> Result<BTreeMap<PathName, Edge>, KeyError> {
    let mut edges = BTreeMap::new();
    for (given, _) in keys.within("domain.edge") {
        let name = given.split('.').nth(2).unwrap_or_default();
        let key = |field| format!("domain.edge.{name}.{field}");
        let edge = Edge {
            is_unix: keys.read(&key("unix"), parse_truth)?.unwrap_or(false),
            port: keys.read(&key("port"), count_within(1, u16::MAX.into()))?.map(|port| port as u16),
            prefix: keys.read(&key("prefix"), |text| parse_prefix(text.trim()))?,
            rate: keys.read(&key("rate"), str::parse)?,
        };
        if edge.port.is_none() && edge.prefix.is_some() {
            return Err(KeyError::new(&key("prefix"), format!("this has no effect without {}", key("port"))));
        }
        if edge.port.is_none() && !edge.is_unix {
            let reason = format!("the edge allows nothing: set {}, or {}=true", key("port"), key("unix"));
            return Err(KeyError::new(given, reason));
        }
        edges.insert(name.parse().map_err(|reason| KeyError { key: given.clone(), reason })?, edge);
        if edges.len() > MAX_EDGES {
            return Err(KeyError::new(given, format!("a domain has at most {MAX_EDGES} edges")));
        }
    }
    Ok(edges)
}
