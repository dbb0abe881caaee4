//! Replies as text for people.

mod events;
mod graph;
mod network;
mod owners;
mod paths;
mod schedule;
mod usage;

pub use events::{event, events};
pub use graph::{dot, graph};
pub use network::penalties;
pub use owners::{changed_owner, owner, owners};
pub use paths::{changed, list, show};
pub use schedule::{suggestion, why};
pub use usage::bytes;

use comfy_table::{Table, presets};
use pathwarden_api::{ReservationView, Status, Wakes};
use pathwarden_policies::config::Config;
use pathwarden_policies::units::show_duration;
use pathwarden_policies::{Bandwidth, CpuSet, Keys, PathName};
use std::collections::BTreeMap;
use std::time::Duration;

/// Text from elsewhere, with nothing left in it that a terminal would obey.
pub fn plain(text: &str) -> String {
    // Those that reorder what follows them, and the two that XML lacks, are not control characters to Unicode.
    let misleads =
        |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}');
    text.chars()
        .map(|c| if c.is_control() || misleads(c) { c.escape_debug().to_string() } else { c.to_string() })
        .collect()
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

fn columns(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .add_rows(rows.into_iter().map(|row| row.iter().map(|cell| plain(cell)).collect::<Vec<_>>()));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

/// A cell that is unknown is a dash.
fn table<const N: usize>(heading: [&str; N], rows: impl Iterator<Item = [Option<String>; N]>) -> String {
    let rows = rows.map(|row| row.map(|cell| cell.unwrap_or_else(|| "-".to_owned())).to_vec());
    columns(std::iter::once(heading.map(String::from).to_vec()).chain(rows))
}

fn dry_run_note(dry_run: bool) -> Option<String> {
    dry_run.then(|| "Dry run: nothing was changed.".to_owned())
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

    fn add_settings(&mut self, settings: &Keys, overrides: &[String]) {
        let mark = |key| if overrides.contains(key) { "  (override)" } else { "" };
        self.add_each("settings", settings.iter().map(|(key, value)| format!("{key}={value}{}", mark(key))));
    }

    fn into_text(self) -> String {
        columns(self.0)
    }
}

fn time(seconds: f64) -> String {
    show_duration(Duration::from_secs_f64(seconds))
}

/// A measured time, to about three figures.
pub fn rough_time(seconds: f64) -> String {
    let (amount, unit) = match seconds {
        ..0.001 => (seconds * 1e6, "us"),
        ..1.0 => (seconds * 1e3, "ms"),
        _ => (seconds, "s"),
    };
    let scale = if amount < 10.0 {
        100.0
    } else if amount < 100.0 {
        10.0
    } else {
        1.0
    };
    format!("{}{unit}", (amount * scale).round() / scale)
}

/// The end of a bucket of the wake-up histogram.
pub fn wake_bound(bound: f64) -> String {
    let last = Wakes::bounds().filter(|bound| bound.is_finite()).last().unwrap_or_default();
    if bound > last { format!(">{}", rough_time(last)) } else { format!("<{}", rough_time(bound)) }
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
    facts.add_network(&status.network);
    facts.add(
        "metrics",
        status
            .metrics
            .as_ref()
            .map_or_else(|| "off".to_owned(), |address| format!("http://{address}/metrics")),
    );
    facts.add_each("problems", &status.problems);
    facts.into_text()
}

pub fn checked(config: &Config) -> String {
    let reserved: Bandwidth =
        config.paths.values().filter_map(|path| Some(path.settings.reservation?.bandwidth())).sum();
    let [paths, owners, templates] =
        [(config.paths.len(), "path"), (config.owners.len(), "owner"), (config.templates.len(), "template")]
            .map(|(number, noun)| count(number, noun));
    format!("Valid: {paths}, reserving {reserved} CPU in all; {owners}; {templates}.")
}
