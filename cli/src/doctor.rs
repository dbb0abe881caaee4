//! What stands between this host and kept reservations.

use crate::commands::{Exit, Session};
use crate::print;
use pathwarden_api::{Call, Listed, PathState, SchedulerState, Status};
use pathwarden_host::{self as host, OffSwitch};
use procfs::process::{Stat, all_processes};
use serde::Serialize;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

const WATCH: Duration = Duration::from_millis(500);
/// More than the default that is left unreserved.
const HOG_SHARE: f64 = 0.1;

#[derive(Serialize)]
struct Finding {
    problem: String,
    remedy: String,
}

fn finding(problem: impl ToString, remedy: impl ToString) -> Finding {
    Finding { problem: problem.to_string(), remedy: remedy.to_string() }
}

/// Threads under SCHED_FIFO, SCHED_RR or SCHED_DEADLINE, by id.
fn realtime_threads() -> BTreeMap<i32, Stat> {
    let threads =
        all_processes().into_iter().flatten().flatten().filter_map(|process| process.tasks().ok()).flatten();
    let stats = threads.filter_map(|thread| thread.ok()?.stat().ok());
    stats.filter(|stat| matches!(stat.policy, Some(1 | 2 | 6))).map(|stat| (stat.pid, stat)).collect()
}

fn realtime_hogs() -> Vec<Finding> {
    let (started, before) = (Instant::now(), realtime_threads());
    std::thread::sleep(WATCH);
    let after = realtime_threads();
    let ticks = started.elapsed().as_secs_f64() * procfs::ticks_per_second() as f64;
    let hog = |stat: &Stat| {
        let earlier = before.get(&stat.pid)?;
        let share = (stat.utime + stat.stime).saturating_sub(earlier.utime + earlier.stime) as f64 / ticks;
        let (name, id, cpu) = (&stat.comm, stat.pid, stat.processor?);
        let problem = format!(
            "real-time thread {name:?} ({id}) takes {:.0}% of CPU {cpu}, ahead of every reservation",
            share * 100.0
        );
        (share > HOG_SHARE).then(|| {
            finding(problem, format!("give it a reservation instead, after `chrt --other --pid 0 {id}`"))
        })
    };
    after.values().filter_map(hog).collect()
}

fn agent_findings(session: &Session) -> Result<Vec<Finding>, pathwarden_api::ClientError> {
    let status: Status = session.client.call(&Call::Status {})?;
    let mut findings: Vec<_> =
        status.problems.iter().map(|problem| finding(problem, "see the agent's log")).collect();
    if let (SchedulerState::Unavailable, true) = (status.scheduler.state, host::obstacles().is_empty()) {
        findings.push(finding(
            status.scheduler.reason.unwrap_or_default(),
            "the agent keeps trying; `dmesg` has more",
        ));
    }
    for path in session.client.call::<Listed>(&Call::List {})?.paths {
        let remedy = match path.state {
            PathState::Unbound => "start its workload, or correct the key that names it",
            PathState::Unadmitted => "reserve less, or release another path",
            _ => continue,
        };
        findings.push(finding(
            format!("path \"{}\" is {}: {}", path.name, path.state, path.reason.unwrap_or_default()),
            remedy,
        ));
    }
    Ok(findings)
}

pub fn examine(session: &Session) -> Result<(), Exit> {
    let mut findings: Vec<_> =
        host::obstacles().into_iter().map(|found| finding(found.problem, found.remedy)).collect();
    if OffSwitch::of_this_host().is_off() {
        findings.push(finding("Pathwarden is off", "run `pathctl on`"));
    }
    findings.extend(realtime_hogs());
    findings.extend(agent_findings(session).unwrap_or_else(|error| vec![finding(error, "start the agent")]));

    session.print(&findings, |findings| {
        let entry =
            |found: &Finding| format!("problem: {}\n remedy: {}", print::plain(&found.problem), found.remedy);
        match findings.is_empty() {
            true => format!(
                "No problems: Linux {} can keep reservations, and the agent answers.",
                host::kernel_release()
            ),
            false => findings.iter().map(entry).collect::<Vec<_>>().join("\n\n"),
        }
    })?;
    if findings.is_empty() { Ok(()) } else { Err(Exit::failed(print::count(findings.len(), "problem"))) }
}
