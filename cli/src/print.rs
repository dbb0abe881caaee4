//! Replies as text for people.

use comfy_table::{Table, presets};
use pathwarden_api::{Cause, Changed, Origin, PathView, ReservationView, Status};
use pathwarden_policies::config::Config;
use pathwarden_policies::units::show_duration;
use pathwarden_policies::{Bandwidth, CpuSet, PathName};
use std::collections::BTreeMap;
use std::time::Duration;

/// Text from elsewhere, with nothing left in it that a terminal would obey.
pub fn plain(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_debug().to_string() } else { c.to_string() }).collect()
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

fn columns(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table
        .load_preset(presets::NOTHING)
        .add_rows(rows.into_iter().map(|row| row.iter().map(|cell| plain(cell)).collect::<Vec<_>>()));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

/// Labelled values, one to a line.
#[derive(Default)]
struct Facts(Vec<Vec<String>>);

impl Facts {
    fn add(&mut self, label: &str, value: impl ToString) {
        self.0.push(vec![label.to_owned(), value.to_string()]);
    }

    fn add_each(&mut self, label: &str, values: impl IntoIterator<Item = impl ToString>) {
        for (index, value) in values.into_iter().enumerate() {
            self.add(if index == 0 { label } else { "" }, value);
        }
    }
}

fn time(seconds: f64) -> String {
    show_duration(Duration::from_secs_f64(seconds))
}

fn total(seconds: f64) -> String {
    format!("{seconds:.3}s")
}

fn cpus(amount: f64) -> Bandwidth {
    Bandwidth::of(Duration::from_secs_f64(amount), Duration::from_secs(1))
}

fn budget(reservation: &ReservationView) -> String {
    format!("{}/{}", time(reservation.budget_seconds), time(reservation.period_seconds))
}

fn explained(state: impl ToString, reason: Option<&String>) -> String {
    reason.map_or_else(|| state.to_string(), |reason| format!("{}: {reason}", state.to_string()))
}

fn shortfall(path: &PathView) -> f64 {
    path.cpu.shortfall_seconds.values().sum()
}

pub fn changed(changed: &Changed, dry_run: bool) -> String {
    let line = |path: &PathView| {
        let reserved = path.reservation.as_ref().map(|r| format!("{} {} ", budget(r), r.algorithm.name()));
        let state = explained(path.state, path.reason.as_ref());
        plain(&format!("{}: {}on {}, {state}", path.name, reserved.unwrap_or_default(), path.cgroup))
    };
    let mut lines: Vec<_> = changed.paths.iter().map(line).collect();
    lines.extend(changed.released.iter().map(|name| format!("{name}: released")));
    if lines.is_empty() {
        lines.push("No path changes.".to_owned());
    }
    lines.extend(dry_run.then(|| "Dry run: nothing was changed.".to_owned()));
    lines.join("\n")
}

pub fn list(paths: &[PathView]) -> String {
    if paths.is_empty() {
        return "No paths. Make one with `pathctl create` or `pathctl run`.".to_owned();
    }
    let heading =
        ["NAME", "STATE", "RESERVE", "ALGORITHM", "USED", "SHORTFALL", "CGROUP"].map(String::from).to_vec();
    let row = |path: &PathView| {
        let reservation = path.reservation.as_ref();
        let cells = [
            Some(path.name.to_string()),
            Some(path.state.to_string()),
            reservation.map(budget),
            reservation.map(|reservation| reservation.algorithm.name().to_owned()),
            path.cpu.usage_seconds.map(total),
            reservation.map(|_| total(shortfall(path))),
            Some(path.cgroup.to_string()),
        ];
        cells.map(|cell| cell.unwrap_or_else(|| "-".to_owned())).to_vec()
    };
    columns(std::iter::once(heading).chain(paths.iter().map(row)))
}

pub fn show(path: &PathView) -> String {
    let mut facts = Facts::default();
    facts.add("path", &path.name);
    facts.add("state", explained(path.state, path.reason.as_ref()));
    facts.add("cgroup", &path.cgroup);
    facts.add(
        "from",
        path.file.as_deref().unwrap_or(if path.origin == Origin::Run {
            "pathctl run"
        } else {
            "pathctl create"
        }),
    );
    let mark = |key| if path.overrides.contains(key) { "  (override)" } else { "" };
    facts
        .add_each("settings", path.settings.iter().map(|(key, value)| format!("{key}={value}{}", mark(key))));
    if let Some(reservation) = &path.reservation {
        facts.add(
            "reservation",
            format!(
                "{} = {} CPU, {}",
                budget(reservation),
                cpus(reservation.cpus),
                reservation.algorithm.name()
            ),
        );
        let servers = reservation
            .servers
            .iter()
            .map(|server| format!("{} on CPU {}", time(server.budget_seconds), server.cpu));
        let servers: Vec<_> = servers.collect();
        facts.add(
            "servers",
            explained(servers.len(), Some(&servers.join(", ")).filter(|list| !list.is_empty())),
        );
    }
    facts.add_each("used", path.cpu.usage_seconds.map(total));
    if path.reservation.is_some() {
        facts.add("  guaranteed", total(path.cpu.guaranteed_seconds));
        facts.add("  reclaimed", total(path.cpu.reclaimed_seconds));
        facts.add("  overrun", total(path.cpu.overrun_seconds));
        facts.add("shortfall", total(shortfall(path)));
    }
    for (cause, &lost) in path.cpu.shortfall_seconds.iter().filter(|(_, lost)| **lost > 0.0) {
        let intruder = path.cpu.intruder.as_ref().filter(|_| *cause == Cause::Realtime);
        facts.add(
            &format!("  {cause}"),
            total(lost) + &intruder.map(|name| format!(", last to {name:?}")).unwrap_or_default(),
        );
    }
    columns(facts.0)
}

pub fn status(status: &Status) -> String {
    let (mut facts, scheduler) = (Facts::default(), &status.scheduler);
    let names = |names: &[PathName]| {
        (!names.is_empty()).then(|| names.iter().map(PathName::as_str).collect::<Vec<_>>().join(", "))
    };
    facts.add("agent", &status.version);
    facts.add("scheduler", explained(scheduler.state, scheduler.reason.as_ref()));
    facts.add_each(
        "ejections",
        scheduler.last_ejection.as_ref().map(|last| format!("{}, last for {last}", scheduler.ejections)),
    );

    let mut alike: BTreeMap<Bandwidth, Vec<u32>> = BTreeMap::new();
    status.cpus.iter().for_each(|cpu| alike.entry(cpus(cpu.reserved)).or_default().push(cpu.cpu));
    let load = |(reserved, ids): (Bandwidth, Vec<u32>)| {
        format!("{reserved} of {} on CPU {}", cpus(status.reservable), CpuSet::from_iter(ids))
    };
    facts.add_each("reserved", alike.into_iter().rev().map(load));
    facts.add("paths", status.paths);
    facts.add_each("  unbound", names(&status.unbound));
    facts.add_each("  unadmitted", names(&status.unadmitted));
    facts.add(
        "metrics",
        status
            .metrics
            .as_ref()
            .map_or_else(|| "off".to_owned(), |address| format!("http://{address}/metrics")),
    );
    facts.add_each("problems", &status.problems);
    columns(facts.0)
}

pub fn checked(config: &Config) -> String {
    let reserved: Bandwidth =
        config.paths.values().filter_map(|path| Some(path.settings.reservation?.bandwidth())).sum();
    format!("Valid: {}, reserving {reserved} CPU in all.", count(config.paths.len(), "path"))
}
