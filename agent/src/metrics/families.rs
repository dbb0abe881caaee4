use crate::desk::Desk;
use crate::survey;
use pathwarden_api::{
    ActionCount, Cause, Failure, Measure, NetworkView, OwnerView, Owners, PathState, PathView,
    SchedulerState, Status, Usage, VerdictCount, Wakes,
};
use pathwarden_policies::network::Hook;
use pathwarden_policies::{OwnerName, PathName};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeLabelSet, NoLabelSet, text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::registry::Registry;
use std::collections::BTreeMap;
use std::fmt;
use strum::{EnumMessage, IntoEnumIterator};

type Labels = Vec<(&'static str, String)>;

#[derive(Debug)]
pub struct Snapshot {
    status: Status,
    /// Without the paths of templates, which would make a series for every request.
    paths: Vec<PathView>,
    owners: Owners,
}

/// What paths and templates both have.
struct Counted<'a> {
    labels: Labels,
    usage: &'a Usage,
    shortfall: &'a BTreeMap<Cause, f64>,
    actions: &'a [ActionCount],
    wakes: &'a Option<Wakes>,
}

fn labels(path: &PathName, owner: &OwnerName) -> Labels {
    vec![("path", path.to_string()), ("owner", owner.to_string())]
}

fn with<'a>(
    labels: &'a Labels,
    name: &'static str,
    value: impl Into<&'static str>,
) -> impl EncodeLabelSet + 'a {
    (&labels[..], [(name, value.into())])
}

impl Snapshot {
    pub fn take(desk: &Desk) -> Result<Self, Failure> {
        let mut paths = survey::paths(desk)?;
        paths.retain(|path| path.template.is_none());
        let (owners, status) = survey::ask(desk, |warden| (warden.owners(None), warden.status()))?;
        Ok(Self { status, paths, owners: owners? })
    }

    pub fn into_text(self) -> String {
        let (mut registry, mut page) = (Registry::with_prefix("pathwarden"), String::new());
        registry.register_collector(Box::new(self));
        text::encode_registry(&mut page, &registry).expect("a string takes any text");
        page
    }

    fn counted(&self) -> Vec<Counted<'_>> {
        let paths = self.paths.iter().map(|path| {
            (
                labels(&path.name, &path.owner),
                &path.usage,
                &path.shortfall_seconds,
                &path.actions,
                &path.wakes,
            )
        });
        let templates = self.owners.templates.iter().map(|each| {
            (
                labels(&each.name, &each.owner),
                &each.usage,
                &each.shortfall_seconds,
                &each.actions,
                &each.wakes,
            )
        });
        paths
            .chain(templates)
            .map(|(labels, usage, shortfall, actions, wakes)| Counted {
                labels,
                usage,
                shortfall,
                actions,
                wakes,
            })
            .collect()
    }
}

struct Page<'a>(DescriptorEncoder<'a>);

impl Page<'_> {
    /// Names are given whole and every value is written plainly, as a gauge's is. That makes the
    /// classic text format, which every Prometheus reads, rather than OpenMetrics.
    fn family(
        &mut self,
        kind: MetricType,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (impl EncodeLabelSet, f64)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, kind)?;
        series.into_iter().try_for_each(|(labels, value)| match value as u32 {
            whole if f64::from(whole) == value => family.encode_family(&labels)?.encode_gauge(&whole),
            _ => family.encode_family(&labels)?.encode_gauge(&value),
        })
    }

    fn single(&mut self, kind: MetricType, name: &str, help: &str, value: f64) -> fmt::Result {
        self.0.encode_descriptor(name, help, None, kind)?.encode_gauge(&value)
    }

    fn host(&mut self, status: &Status) -> fmt::Result {
        let Status { scheduler, cpus, throttling, .. } = status;
        let is = |state| f64::from(scheduler.state == state);
        let cgroup = |name: &str| vec![("cgroup", name.to_owned())];

        self.family(
            Gauge,
            "build_info",
            "The agent's version.",
            [(vec![("version", status.version.clone())], 1.0)],
        )?;
        self.single(
            Gauge,
            "scheduler_attached",
            "Whether the kernel is running the scheduler.",
            is(SchedulerState::Attached),
        )?;
        self.single(Gauge, "scheduler_off", "Whether pathctl off is in effect.", is(SchedulerState::Off))?;
        self.single(
            Counter,
            "scheduler_ejections_total",
            "Times the kernel unloaded the scheduler.",
            scheduler.ejections as f64,
        )?;
        // The rest of the reason has pids and times in it.
        let reason = scheduler.last_ejection.as_deref().and_then(|reason| reason.split(':').next());
        let reason = reason.map(|reason| (vec![("reason", reason.to_owned())], 1.0));
        self.family(
            Gauge,
            "scheduler_last_ejection_info",
            "The kernel's reason for the latest ejection.",
            reason,
        )?;
        self.single(Gauge, "problems", "Problems that pathctl status lists.", status.problems.len() as f64)?;
        self.single(
            Gauge,
            "host_reservable_cpus",
            "CPUs that may be reserved in all.",
            status.reservable * cpus.len() as f64,
        )?;
        self.single(
            Gauge,
            "host_reserved_cpus",
            "CPUs that are reserved.",
            cpus.iter().fold(0.0, |sum, cpu| sum + cpu.reserved),
        )?;
        self.family(
            Counter,
            "cgroup_throttled_seconds_total",
            "Time that cpu.max held a cgroup back, summed over CPUs.",
            throttling.iter().map(|entry| (cgroup(&entry.cgroup), entry.throttled_seconds)),
        )?;
        self.family(
            Counter,
            "cgroup_throttled_periods_total",
            "Periods in which cpu.max held a cgroup back.",
            throttling.iter().map(|entry| (cgroup(&entry.cgroup), entry.periods as f64)),
        )
    }

    /// A family for each measure.
    fn usage(&mut self, prefix: &str, rows: &[(&Labels, &Usage)]) -> fmt::Result {
        Measure::iter().try_for_each(|measure| {
            let (kind, suffix) = if measure.is_total() { (Counter, "_total") } else { (Gauge, "") };
            let series =
                rows.iter().filter_map(|&(labels, usage)| Some((&labels[..], *usage.get(&measure)?)));
            self.family(
                kind,
                &format!("{prefix}{measure}{suffix}"),
                measure.get_documentation().unwrap_or_default(),
                series,
            )
        })
    }

    fn ledger(&mut self, counted: &[Counted]) -> fmt::Result {
        self.usage("", &counted.iter().map(|row| (&row.labels, row.usage)).collect::<Vec<_>>())?;
        let shortfall = counted.iter().flat_map(|row| {
            row.shortfall.iter().map(|(cause, &lost)| (with(&row.labels, "cause", cause), lost))
        });
        self.family(
            Counter,
            "cpu_shortfall_seconds_total",
            "Guaranteed time that was not supplied.",
            shortfall,
        )?;
        let mut family = self.0.encode_descriptor(
            "cpu_wake_latency_seconds",
            "Waits from waking to running.",
            None,
            MetricType::Histogram,
        )?;
        for (labels, wakes) in counted.iter().filter_map(|row| Some((&row.labels, row.wakes.as_ref()?))) {
            let buckets: Vec<_> =
                Wakes::bounds().map(|bound| bound.min(f64::MAX)).zip(wakes.counts.iter().copied()).collect();
            family.encode_family(labels)?.encode_histogram::<NoLabelSet>(
                wakes.total_seconds,
                wakes.counts.iter().sum(),
                &buckets,
                None,
            )?;
        }
        let actions = counted.iter().flat_map(|row| {
            row.actions.iter().map(|ActionCount { rule, action, dry_run, count }| {
                let more = [
                    ("rule", rule.clone()),
                    ("action", action.to_string()),
                    ("dry_run", dry_run.to_string()),
                ];
                ([&row.labels[..], &more].concat(), *count as f64)
            })
        });
        self.family(Counter, "actions_total", "Actions taken, by the rule that called for them.", actions)
    }

    fn paths(&mut self, paths: &[PathView]) -> fmt::Result {
        let all: Vec<_> = paths.iter().map(|path| labels(&path.name, &path.owner)).collect();
        let labelled = || all.iter().zip(paths);
        let reserved =
            || labelled().filter_map(|(labels, path)| Some((&labels[..], path.reservation.as_ref()?)));
        let cpus = reserved().map(|(labels, reservation)| (labels, reservation.cpus));
        self.family(Gauge, "cpu_reserved_cpus", "The reservation's budget over its period.", cpus)?;
        let periods = reserved().map(|(labels, reservation)| (labels, reservation.period_seconds));
        self.family(Gauge, "cpu_period_seconds", "The reservation's period.", periods)?;
        let states = labelled().flat_map(|(labels, path)| {
            PathState::iter().map(move |state| (with(labels, "state", state), f64::from(path.state == state)))
        });
        self.family(Gauge, "path_state", "One for the state that the path is in.", states)
    }

    fn network(&mut self, network: &NetworkView, paths: &[PathView]) -> fmt::Result {
        let verdicts = paths.iter().flat_map(|path| {
            path.verdicts.iter().map(|VerdictCount { class, verdict, dropped, packets }| {
                let more = vec![
                    ("class", class.to_string()),
                    ("verdict", verdict.to_string()),
                    ("dropped", dropped.to_string()),
                ];
                ([labels(&path.name, &path.owner), more].concat(), *packets as f64)
            })
        });
        self.family(
            Counter,
            "net_verdicts_total",
            "Packets that the gate judged, by source class.",
            verdicts,
        )?;
        let hooks = network.interfaces.iter().flat_map(|interface| {
            let labels = |hook: Hook| [("interface", interface.name.clone()), ("hook", hook.to_string())];
            Hook::iter().map(move |hook| (labels(hook), f64::from(interface.hook == Some(hook))))
        });
        self.family(Gauge, "net_attached", "One for the hook at which an interface drops early.", hooks)?;
        let namespaces = network.cookies.len() as f64;
        self.single(
            Gauge,
            "net_cookie_namespaces",
            "Network namespaces in which every SYN gets a cookie for now.",
            namespaces,
        )
    }

    fn domains(&mut self, paths: &[PathView]) -> fmt::Result {
        let of = |path: &PathView, more: Labels| [labels(&path.name, &path.owner), more].concat();
        let times = paths.iter().flat_map(|path| {
            path.crossings
                .iter()
                .map(|each| (of(path, vec![("domain", each.domain.to_string())]), each.cpu_seconds))
        });
        self.family(Counter, "cpu_domain_seconds_total", "CPU time that a path used in one domain.", times)?;
        let domains = || paths.iter().filter_map(|path| Some((path, path.domain.as_ref()?)));
        let edges = domains().flat_map(|(path, domain)| domain.edges.iter().map(move |edge| (path, edge)));
        let counts = edges.flat_map(|(path, edge)| {
            [("made", edge.made), ("over_rate", edge.over_rate), ("over_workers", edge.over_workers)].map(
                |(verdict, count)| {
                    (of(path, vec![("edge", edge.to.to_string()), ("verdict", verdict.into())]), count as f64)
                },
            )
        });
        self.family(
            Counter,
            "edge_connections_total",
            "Connections that a domain tried along an edge.",
            counts,
        )?;
        let strays = domains().map(|(path, domain)| {
            (of(path, Vec::new()), domain.strays.iter().map(|stray| stray.connections).sum::<u64>() as f64)
        });
        self.family(
            Counter,
            "undeclared_connections_total",
            "Connections that a domain tried with no edge.",
            strays,
        )
    }

    fn owners(&mut self, Owners { owners, templates, host_cpu_seconds }: &Owners) -> fmt::Result {
        let templates =
            || templates.iter().map(|template| (labels(&template.name, &template.owner), template));
        let running = templates().map(|(labels, template)| (labels, template.running as f64));
        self.family(Gauge, "template_running_paths", "A template's paths that live now.", running)?;
        let started = templates().map(|(labels, template)| (labels, template.started as f64));
        self.family(Counter, "template_started_paths_total", "Paths run from a template.", started)?;

        let named: Vec<(Labels, &OwnerView)> =
            owners.iter().map(|owner| (vec![("owner", owner.name.to_string())], owner)).collect();
        self.usage(
            "owner_",
            &named.iter().map(|(labels, owner)| (labels, &owner.usage)).collect::<Vec<_>>(),
        )?;
        let quotas = named.iter().flat_map(|(labels, owner)| {
            owner
                .quota
                .iter()
                .map(|(resource, &most)| ((&labels[..], [("resource", resource.to_string())]), most))
        });
        self.family(Gauge, "owner_quota", "An owner's quota, in CPUs, bytes or ones.", quotas)?;
        let held = named.iter().flat_map(|(labels, owner)| {
            owner
                .held
                .iter()
                .map(|(resource, &held)| ((&labels[..], [("resource", resource.to_string())]), held))
        });
        self.family(Gauge, "owner_held", "What its paths claim against that quota.", held)?;

        let rows = host_cpu_seconds.iter().map(|(row, &time)| (vec![("use", row.to_string())], time));
        self.family(Counter, "host_cpu_seconds_total", "Where the host's CPU time went.", rows)
    }
}

impl Collector for Snapshot {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let mut page = Page(encoder);
        page.host(&self.status)?;
        page.paths(&self.paths)?;
        page.network(&self.status.network, &self.paths)?;
        page.domains(&self.paths)?;
        page.ledger(&self.counted())?;
        page.owners(&self.owners)
    }
}
