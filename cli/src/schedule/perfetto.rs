//! A recording in the JSON trace format that Perfetto opens.
//!
//! One process has a track for each CPU. Each path or cgroup is another, with its threads' waits
//! and runs, and counters for the budget of each of its servers.

use super::group_of;
use pathwarden_api::{Recording, Run};
use serde::Serializer;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::io;

/// Above any pid, since Perfetto takes a thread with its process's id to be that process.
const CPUS: u32 = 1 << 23;
const FIRST_GROUP: u32 = 1 << 24;

fn micros(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e3
}

fn label(what: &str, pid: u32, tid: u32, name: &str) -> Value {
    json!({ "ph": "M", "name": what, "pid": pid, "tid": tid, "args": { "name": name } })
}

fn slice((pid, tid): (u32, u32), name: &str, from: u64, to: u64, args: Value) -> Option<Value> {
    (to > from).then(|| json!({ "ph": "X", "pid": pid, "tid": tid, "name": name, "ts": micros(from), "dur": micros(to - from), "args": args }))
}

pub fn write(out: impl io::Write, Recording { threads, runs, .. }: &Recording) -> io::Result<()> {
    let groups: BTreeMap<_, _> =
        threads.iter().map(group_of).collect::<BTreeSet<_>>().into_iter().zip(FIRST_GROUP..).collect();
    let cpus: BTreeSet<_> = runs.iter().map(|run| run.cpu).collect();
    let labels = [label("process_name", CPUS, 0, "CPUs")]
        .into_iter()
        .chain(cpus.iter().map(|cpu| label("thread_name", CPUS, CPUS + 1 + cpu, &format!("CPU {cpu}"))))
        .chain(groups.iter().map(|(name, &pid)| label("process_name", pid, 0, name)))
        .chain(
            threads
                .iter()
                .map(|thread| label("thread_name", groups[group_of(thread)], thread.id, &thread.name)),
        );

    let events = |run: &Run| {
        let thread = &threads[run.thread];
        let (group, tier) =
            (group_of(thread), run.tier.map_or_else(|| "running".to_owned(), |tier| tier.to_string()));
        let (track, deadline) =
            ((groups[group], thread.id), run.budget.map(|budget| micros(budget.deadline)));
        let counter = |at, left| json!({ "ph": "C", "pid": track.0, "name": format!("{tier} budget on CPU {}", run.cpu), "ts": micros(at), "args": { "us": micros(left) } });
        [
            slice(
                (CPUS, CPUS + 1 + run.cpu),
                &format!("{group}: {}", thread.name),
                run.start,
                run.end,
                json!({ "thread": thread.id }),
            ),
            slice(track, "waiting", run.ready, run.start, json!({ "cpu": run.waited_on })),
            slice(track, &tier, run.start, run.end, json!({ "cpu": run.cpu, "deadline_us": deadline })),
            run.budget.map(|budget| counter(run.start, budget.left)),
            run.budget.map(|budget| counter(run.end, budget.left.saturating_sub(run.length()))),
        ]
    };
    Ok(serde_json::Serializer::new(out).collect_seq(labels.chain(runs.iter().flat_map(events).flatten()))?)
}
