//! What a workload wanted, what it got, and what made the difference.

use super::waits::{Holder, holders};
use super::{Subject, record, seconds, show};
use crate::commands::{Exit, Session};
use crate::print::{self, rough_time};
use pathwarden_api::{Cause, ClientError, Failure, Measure, PathState, PathView, Recording};
use pathwarden_host::{cgroups, knobs::Knob};
use pathwarden_policies::{Algorithm, Bandwidth, CgroupPath, Cpu};
use serde::Serialize;
use std::time::Duration;

/// A part of the time watched, or wanted, that explains nothing.
const SLIGHT: f64 = 0.01;

#[derive(Serialize)]
pub struct Wait {
    pub seconds: f64,
    pub cpu: Cpu,
    pub thread: String,
    pub thread_id: u32,
    pub in_the_way: Vec<Holder>,
}

#[derive(Serialize)]
pub struct Watch {
    pub seconds: f64,
    pub is_cut_short: bool,
    pub wanted_cpus: f64,
    pub got_cpus: f64,
    pub worst_wait: Option<Wait>,
    pub in_the_way: Vec<Holder>,
}

#[derive(Serialize)]
pub struct Explanation {
    pub name: String,
    pub path: Option<PathView>,
    /// Only root may watch.
    pub watch: Option<Watch>,
    pub verdict: String,
}

impl Watch {
    fn of(subject: &Subject, recording: &Recording) -> Self {
        let is_own: Vec<_> = recording.threads.iter().map(|thread| subject.has(thread)).collect();
        let own = || recording.runs.iter().filter(|run| is_own[run.thread]);
        let waits: Vec<_> = own().filter(|run| run.waited() > 0).collect();
        let cpus = |time: u64| time as f64 / recording.span.max(1) as f64;
        let worst_wait = waits.iter().max_by_key(|run| run.waited()).map(|&run| Wait {
            seconds: seconds(run.waited()),
            cpu: run.waited_on,
            thread: recording.threads[run.thread].name.clone(),
            thread_id: recording.threads[run.thread].id,
            in_the_way: holders(recording, &[run], &is_own),
        });
        Self {
            seconds: seconds(recording.span),
            is_cut_short: recording.is_cut_short,
            wanted_cpus: cpus(own().map(|run| run.end - run.ready).sum()),
            got_cpus: cpus(own().map(|run| run.length()).sum()),
            worst_wait,
            in_the_way: holders(recording, &waits, &is_own),
        }
    }
}

/// The guaranteed time that was lost between two views, if that matters.
fn shortfall(before: &PathView, after: &PathView, watch: &Watch) -> Option<String> {
    let lost =
        |(&cause, lost): (&Cause, &f64)| (cause, lost - before.shortfall_seconds.get(&cause).unwrap_or(&0.0));
    let (cause, lost) = after.shortfall_seconds.iter().map(lost).max_by(|a, b| a.1.total_cmp(&b.1))?;
    let culprit = match cause {
        Cause::Realtime => format!("the real-time task {:?}", after.intruder.as_deref().unwrap_or_default()),
        Cause::Interrupts => "interrupts, or a hypervisor".into(),
        Cause::Affinity => "its threads being pinned away from its servers".into(),
        Cause::CpuMax => "a cpu.max that was lowered".into(),
        Cause::Capacity | Cause::Detached => "its reservation not being in force".into(),
    };
    (lost > SLIGHT * watch.seconds * after.reservation.as_ref()?.cpus)
        .then(|| format!("It lost {} of its guarantee to {culprit}.", rough_time(lost)))
}

/// A `cpu.max` on `cgroup` or above it that the workload has come close to.
fn cap_reached(cgroup: &CgroupPath, watch: &Watch) -> Option<String> {
    cgroup.lineage().find_map(|above| {
        let cpus = Bandwidth::from_billionths(Knob::CpuMax.read(&above)?).cpus();
        (watch.got_cpus > 0.9 * cpus)
            .then(|| format!("It used all that cpu.max of {above} allows, {cpus:.3} CPU."))
    })
}

fn verdict(subject: &Subject, after: Option<&PathView>, watch: &Watch) -> String {
    let both = subject.path.as_ref().zip(after);
    if let Some(verdict) = both.and_then(|(before, after)| shortfall(before, after, watch)) {
        return verdict;
    }
    if watch.wanted_cpus == 0.0 {
        return "It slept throughout: whatever it waits for is not a CPU.".into();
    }
    let is_prompt = watch.worst_wait.as_ref().is_none_or(|worst| worst.seconds < 0.001);
    if is_prompt || watch.wanted_cpus - watch.got_cpus < SLIGHT * watch.wanted_cpus {
        return "It hardly waited: a lack of CPU is not what holds it up.".into();
    }
    if let Some(verdict) = subject.cgroup.as_ref().and_then(|cgroup| cap_reached(cgroup, watch)) {
        return verdict;
    }
    let throttled = |path: &PathView| path.usage.get(&Measure::CpuThrottledSeconds).copied().unwrap_or(0.0);
    let is_throttled =
        both.is_some_and(|(before, after)| throttled(after) - throttled(before) > SLIGHT * watch.seconds);
    let advice = "`pathctl suggest` proposes";
    match after.filter(|path| path.state == PathState::Active).and_then(|path| path.reservation.as_ref()) {
        Some(reservation) if is_throttled && reservation.algorithm == Algorithm::Hard => {
            format!("It spent its budget, and a hard reservation gets no more. {advice} a larger one.")
        }
        _ if is_throttled => "Its own cpu.max held it back.".into(),
        Some(_) => format!(
            "It had its guarantee, and waited for what it wanted beyond that or within a period. {advice} another."
        ),
        None => format!("It waited its turn, with no reservation in force. {advice} one."),
    }
}

pub fn why(session: &Session, name: &str, span: Duration) -> Result<(), Exit> {
    let subject = Subject::find(session, name)?;
    let unwatched = |verdict: &str| Explanation {
        name: name.to_owned(),
        path: subject.path.clone(),
        watch: None,
        verdict: verdict.into(),
    };
    let explanation = match subject.cgroup.as_ref().and_then(cgroups::id).map(|_| record(session, span, None))
    {
        None => unwatched("It has no cgroup at present, and so nothing that could want a CPU."),
        Some(Err(ClientError::Failed(Failure::Denied { .. }))) if subject.path.is_some() => {
            unwatched("Only root may watch it, and see who is in its way.")
        }
        Some(recording) => {
            let watch = Watch::of(&subject, &recording?);
            let path =
                subject.path.as_ref().map(|path| show(session, path.name.clone())).transpose()?.flatten();
            Explanation {
                name: name.to_owned(),
                verdict: verdict(&subject, path.as_ref(), &watch),
                path,
                watch: Some(watch),
            }
        }
    };
    session.print(&explanation, print::why)
}
