//! Proposing a reservation for a workload, from a recording of it.

use super::{Subject, demand, record, seconds};
use crate::commands::{Exit, Session};
use crate::print::{self, rough_time};
use pathwarden_api::{Call, ClientError, Edit, Failure};
use pathwarden_policies::{Keys, PathName, Reservation};
use serde::Serialize;
use serde::de::IgnoredAny;
use std::time::Duration;

/// For the kernel's overhead, and for what was not seen.
const MARGIN: f64 = 1.2;

#[derive(Serialize)]
pub struct Suggestion {
    pub seconds: f64,
    pub is_cut_short: bool,
    pub used_cpus: f64,
    pub pattern: String,
    /// Whether it spent most of the time waiting for a CPU, and so may have asked for less than it would.
    pub was_starved: bool,
    /// The value for `cpu.reserve`.
    pub reserve: String,
    pub cpus: f64,
    pub command: String,
    /// Why the agent would refuse it at present.
    pub refusal: Option<String>,
}

/// To a number of `figures`, by `round`.
fn tidy(nanoseconds: f64, figures: i32, round: fn(f64) -> f64) -> Duration {
    let step = 10f64.powi(nanoseconds.max(1e3).log10() as i32 + 1 - figures);
    Duration::from_nanos((round(nanoseconds / step) * step) as u64)
}

/// The call that would give `subject` the reservation, as a dry run, and its command line.
fn proposal(subject: &Subject, reservation: &Reservation) -> (Call, String) {
    let mut settings = Keys::default().with("cpu.reserve", reservation);
    let (call, verb, name): (fn(Edit) -> Call, _, _) = match (&subject.path, &subject.cgroup) {
        (Some(path), _) if path.source.is_none() => {
            if path.settings.contains_key("cpu.period") {
                settings = settings
                    .with("cpu.period", pathwarden_policies::units::show_duration(reservation.period));
            }
            (Call::Set, "set", Some(path.name.clone()))
        }
        (_, cgroup) => {
            let (key, value) = cgroup
                .iter()
                .map(|cgroup| cgroup.unit().map_or(("cgroup", cgroup.as_str()), |unit| ("unit", unit)))
                .next()
                .unwrap_or_default();
            settings = settings.with(key, value);
            let leaf = value.rsplit('/').next().unwrap_or_default();
            (Call::Create, "create", PathName::suggestions(leaf.trim_end_matches(".service")).next())
        }
    };
    let name = name.expect("there is no end to suggestions");
    let quoted =
        |(key, value): (&String, &String)| format!(" {key}={}", shlex::try_quote(value).unwrap_or_default());
    let line = format!("pathctl {verb} {name}{}", settings.iter().map(quoted).collect::<String>());
    (call(Edit { name, settings, dry_run: true }), line)
}

pub fn suggest(session: &Session, name: &str, span: Duration, period: Option<Duration>) -> Result<(), Exit> {
    let subject = Subject::find(session, name)?;
    let cgroup =
        subject.cgroup.clone().ok_or_else(|| Exit::failed(format!("{name:?} has no cgroup at present")))?;
    let recording = record(session, span, Some(cgroup))?;
    let jobs = demand::jobs(recording.runs.iter().filter(|run| subject.has(&recording.threads[run.thread])));
    let used_cpus = jobs.iter().map(|job| job.work).sum::<u64>() as f64 / recording.span.max(1) as f64;
    if jobs.is_empty() {
        return Err(Exit::failed(format!("{name:?} slept throughout; watch it under its usual load")));
    }

    let own = demand::own_period(&jobs).map(|period| tidy(period as f64, 2, f64::round));
    let own = own.filter(|own| (Reservation::MIN_PERIOD..=Reservation::MAX_PERIOD).contains(own));
    let period = period.or(own).unwrap_or(Reservation::DEFAULT_PERIOD);
    let (peak, mean) = (demand::peak(&jobs, period.as_nanos() as u64), used_cpus * period.as_nanos() as f64);
    let (every, work) = (rough_time(period.as_secs_f64()), rough_time(seconds(peak)));
    let (budget, pattern) = match own {
        _ if jobs.iter().any(|job| job.end - job.release > recording.span / 2) => {
            (mean, "always busy, so it would use any budget; this is what it had".to_owned())
        }
        Some(own) if own == period => {
            (mean.max(peak as f64) * MARGIN, format!("up to {work} of work every {every}"))
        }
        _ => (
            mean.max(peak as f64) * MARGIN,
            format!("up to {work} of work arrives within {every}, 99 times in 100"),
        ),
    };
    let budget = tidy(budget, 2, f64::ceil).max(Reservation::MIN_BUDGET);
    let reservation = Reservation { budget, period, algorithm: Default::default(), parallel: None };
    let (call, command) = proposal(&subject, &reservation);
    let refusal = match session.client.call::<IgnoredAny>(&call) {
        Err(ClientError::Failed(Failure::Refused { message })) => Some(message),
        trial => trial.map(|_| None)?,
    };
    let was_starved = jobs.iter().map(|job| (job.end - job.release).saturating_sub(job.work)).sum::<u64>()
        > recording.span / 2;
    let (seconds, is_cut_short) = (seconds(recording.span), recording.is_cut_short);
    let (reserve, cpus) = (reservation.to_string(), reservation.bandwidth().cpus());
    session.print(
        &Suggestion {
            seconds,
            is_cut_short,
            used_cpus,
            pattern,
            was_starved,
            reserve,
            cpus,
            command,
            refusal,
        },
        print::suggestion,
    )
}
