use pathwarden_api::{PathState, PathView, SchedulerState, Status};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::registry::Registry;
use std::fmt;
use strum::IntoEnumIterator;

type Labels = Vec<(&'static str, String)>;

#[derive(Debug)]
pub struct Snapshot {
    pub status: Status,
    pub paths: Vec<PathView>,
}

impl Snapshot {
    pub fn into_text(self) -> String {
        let (mut registry, mut page) = (Registry::with_prefix("pathwarden"), String::new());
        registry.register_collector(Box::new(self));
        text::encode_registry(&mut page, &registry).expect("a string takes any text");
        page
    }

    fn per_path(&self, value: fn(&PathView) -> Option<f64>) -> impl Iterator<Item = (Labels, f64)> {
        self.paths.iter().filter_map(move |path| Some((vec![("path", path.name.to_string())], value(path)?)))
    }
}

/// The library leaves label values as they are. Cgroup names can hold these two, and no newline.
fn escaped(value: &str) -> String {
    value.replace('\\', r"\\").replace('"', "\\\"")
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
        series: impl IntoIterator<Item = (Labels, f64)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, kind)?;
        series.into_iter().try_for_each(|(labels, value)| family.encode_family(&labels)?.encode_gauge(&value))
    }

    fn single(&mut self, kind: MetricType, name: &str, help: &str, value: f64) -> fmt::Result {
        self.0.encode_descriptor(name, help, None, kind)?.encode_gauge(&value)
    }

    fn host(&mut self, status: &Status) -> fmt::Result {
        let Status { scheduler, cpus, throttling, .. } = status;
        let is = |state| f64::from(scheduler.state == state);
        let cgroup = |name: &str| vec![("cgroup", escaped(name))];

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
        let reason = reason.map(|reason| (vec![("reason", escaped(reason))], 1.0));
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

    fn paths(&mut self, snapshot: &Snapshot) -> fmt::Result {
        type Value = fn(&PathView) -> Option<f64>;
        #[rustfmt::skip]
        let families: [(MetricType, &str, &str, Value); 6] = [
            (Gauge, "cpu_reserved_cpus", "The reservation's budget over its period.",
                |path| Some(path.reservation.as_ref()?.cpus)),
            (Gauge, "cpu_period_seconds", "The reservation's period.",
                |path| Some(path.reservation.as_ref()?.period_seconds)),
            (Counter, "cpu_usage_seconds_total", "CPU time used, less that of paths nested inside.",
                |path| path.cpu.usage_seconds),
            (Counter, "cpu_guaranteed_seconds_total", "CPU time used within the budget.",
                |path| Some(path.cpu.guaranteed_seconds)),
            (Counter, "cpu_reclaimed_seconds_total", "Idle time that an iris or cbs path took.",
                |path| Some(path.cpu.reclaimed_seconds)),
            (Counter, "cpu_overrun_seconds_total", "CPU time past the budget that no tier granted.",
                |path| Some(path.cpu.overrun_seconds)),
        ];
        for (kind, name, help, value) in families {
            self.family(kind, name, help, snapshot.per_path(value))?;
        }

        let labels =
            |path: &PathView, name, value: String| vec![("path", path.name.to_string()), (name, value)];
        let reserved = snapshot.paths.iter().filter(|path| path.reservation.is_some());
        let shortfall = reserved.flat_map(|path| {
            path.cpu
                .shortfall_seconds
                .iter()
                .map(move |(cause, &lost)| (labels(path, "cause", cause.to_string()), lost))
        });
        self.family(
            Counter,
            "cpu_shortfall_seconds_total",
            "Guaranteed time that was not supplied.",
            shortfall,
        )?;
        let states = snapshot.paths.iter().flat_map(|path| {
            PathState::iter()
                .map(move |state| (labels(path, "state", state.to_string()), f64::from(path.state == state)))
        });
        self.family(Gauge, "path_state", "One for the state that the path is in.", states)
    }
}

impl Collector for Snapshot {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let mut page = Page(encoder);
        page.host(&self.status)?;
        page.paths(self)
    }
}
