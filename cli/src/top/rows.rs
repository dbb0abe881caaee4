//! What `top` lists, and the rates between two readings of it.

use pathwarden_api::{Call, Client, Listed, Measure, PathView, Wakes};
use pathwarden_host::cgroups;
use pathwarden_policies::CgroupPath;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

const NO_OWNER: &str = "(no path)";

/// A figure that is unknown is `None`. Rates are per second.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Row {
    pub name: String,
    pub owner: Option<String>,
    pub state: String,
    pub cpus: Option<f64>,
    pub reserved: Option<f64>,
    /// The part of the time in which some thread waited for a CPU.
    pub waiting: Option<f64>,
    pub shortfall: Option<f64>,
    pub wakes: Vec<u64>,
    pub memory_bytes: Option<f64>,
    /// The part of its CPUs that was in each domain.
    pub domains: BTreeMap<String, f64>,
}

impl Row {
    pub fn p99(&self) -> Option<f64> {
        Wakes::p99(&self.wakes)
    }

    /// A row for each domain, to go under its own.
    pub fn parts(&self) -> impl Iterator<Item = Self> {
        self.domains.iter().map(|(domain, &cpus)| Self {
            name: format!("  in {domain}"),
            cpus: Some(cpus),
            ..Self::default()
        })
    }

    fn of_path(path: PathView) -> Self {
        let figure = |measure| path.usage.get(&measure).copied();
        let action = path.breaches.values().max();
        Self {
            name: path.name.to_string(),
            owner: Some(path.owner.to_string()),
            state: action.map_or_else(|| path.state.to_string(), ToString::to_string),
            cpus: figure(Measure::CpuUsageSeconds),
            reserved: path.reservation.as_ref().map(|reservation| reservation.cpus),
            waiting: figure(Measure::CpuWaitingSeconds),
            shortfall: path.reservation.as_ref().map(|_| path.shortfall_seconds.values().sum()),
            wakes: path.wakes.as_ref().map(|wakes| wakes.counts.clone()).unwrap_or_default(),
            memory_bytes: figure(Measure::MemoryUserBytes),
            domains: path.crossings.iter().map(|each| (each.domain.to_string(), each.cpu_seconds)).collect(),
        }
    }

    fn of_cgroup(cgroup: &CgroupPath) -> Self {
        let time = |file, label| cgroups::figure(cgroup, file, label).map(|micros| micros as f64 / 1e6);
        Self {
            name: cgroup.unit().unwrap_or(cgroup.as_str()).to_owned(),
            cpus: time("cpu.stat", "usage_usec"),
            waiting: time("cpu.pressure", "total"),
            memory_bytes: cgroups::number(cgroup, "memory.current").map(|bytes| bytes as f64),
            ..Self::default()
        }
    }
}

/// The innermost workloads that have processes, and nothing to do with any path.
fn bystanders(paths: &BTreeSet<CgroupPath>) -> Vec<CgroupPath> {
    let mut found = Vec::<CgroupPath>::new();
    cgroups::walk_workloads(&CgroupPath::root(), &mut |cgroup| {
        found.pop_if(|last| cgroup.is_within(last));
        found.push(cgroup.clone());
    });
    found.retain(|cgroup| {
        !cgroup.lineage().any(|above| paths.contains(&above))
            && paths.range(cgroup.descendants()).next().is_none()
            && cgroups::figure(cgroup, "cgroup.events", "populated") == Some(1)
    });
    found
}

/// Rows that hold totals, where others hold rates.
pub struct Reading {
    rows: BTreeMap<(bool, String), (Instant, Row)>,
    pub complaint: Option<String>,
}

impl Reading {
    pub fn take(client: &Client) -> Self {
        let (asked, listed) = (Instant::now(), client.call::<Listed>(&Call::List {}));
        let complaint = listed.as_ref().err().map(ToString::to_string);
        let paths = listed.map(|listed| listed.paths).unwrap_or_default();
        let others = bystanders(&paths.iter().filter_map(|path| path.cgroup.clone()).collect());
        let paths = paths.into_iter().map(|path| (asked, Row::of_path(path)));
        let rows = paths.chain(others.iter().map(|cgroup| (Instant::now(), Row::of_cgroup(cgroup))));
        Self {
            rows: rows.map(|(at, row)| ((row.owner.is_some(), row.name.clone()), (at, row))).collect(),
            complaint,
        }
    }

    pub fn since(&self, earlier: Option<&Self>) -> Vec<Row> {
        let rates = |(key, (at, row)): (_, &(Instant, Row))| {
            let old = earlier.and_then(|earlier| earlier.rows.get(key));
            let rate = |figure: fn(&Row) -> Option<f64>| {
                let (then, old) = old?;
                Some((figure(row)? - figure(old)?).max(0.0) / (*at - *then).as_secs_f64())
            };
            let before = old.into_iter().flat_map(|old| old.1.wakes.iter().chain(std::iter::repeat(&0)));
            let in_domain = |(domain, &time): (&String, &f64)| {
                let (then, old) = old?;
                let grown = time - old.domains.get(domain).unwrap_or(&0.0);
                Some((domain.clone(), grown.max(0.0) / (*at - *then).as_secs_f64()))
            };
            Row {
                domains: row.domains.iter().filter_map(in_domain).collect(),
                cpus: rate(|row| row.cpus),
                waiting: rate(|row| row.waiting).map(|waiting| waiting.min(1.0)),
                shortfall: rate(|row| row.shortfall),
                wakes: row.wakes.iter().zip(before).map(|(new, old)| new.saturating_sub(*old)).collect(),
                ..row.clone()
            }
        };
        self.rows.iter().map(rates).collect()
    }
}

/// An owner's waiting is that of its worst path.
pub fn by_owner(rows: &[Row]) -> Vec<Row> {
    let mut owners = BTreeMap::<_, Vec<&Row>>::new();
    rows.iter().for_each(|row| owners.entry(row.owner.as_deref().unwrap_or(NO_OWNER)).or_default().push(row));
    let sum = |(name, rows): (&str, Vec<&Row>)| {
        let known = |figure: fn(&Row) -> Option<f64>| rows.iter().filter_map(move |row| figure(row));
        let total = |figure| known(figure).reduce(|sum, more| sum + more);
        let wakes = (0..Wakes::bounds().count())
            .map(|bucket| rows.iter().filter_map(|row| row.wakes.get(bucket)).sum());
        Row {
            name: name.to_owned(),
            owner: None,
            state: rows.len().to_string(),
            cpus: total(|row| row.cpus),
            reserved: total(|row| row.reserved),
            waiting: known(|row| row.waiting).reduce(f64::max),
            shortfall: total(|row| row.shortfall),
            wakes: wakes.collect(),
            memory_bytes: total(|row| row.memory_bytes),
            domains: BTreeMap::new(),
        }
    };
    owners.into_iter().map(sum).collect()
}
