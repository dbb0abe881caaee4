//! Who had the CPU while a workload waited for it.

use super::group_of;
use pathwarden_api::{Recording, Run};
use pathwarden_policies::Cpu;
use serde::Serialize;
use std::collections::BTreeMap;

const NOBODY: &str = "nobody: the CPU was idle";
const ITSELF: &str = "its own threads";

#[derive(Debug, PartialEq, Serialize)]
pub struct Holder {
    /// A path or a cgroup.
    pub name: String,
    /// Its thread name that was most in the way.
    pub program: Option<String>,
    /// Of the time waited.
    pub share: f64,
}

/// The waiting that had been done on one CPU, up to any time.
struct Queue {
    /// When the number waiting changed, what it became, and the waiting done by then.
    steps: Vec<(u64, u64, u64)>,
}

impl Queue {
    fn of(waits: &[&Run]) -> Self {
        let mut changes: Vec<_> = waits.iter().flat_map(|run| [(run.ready, 1), (run.start, -1)]).collect();
        changes.sort_by_key(|change| change.0);
        let mut queue = Self { steps: vec![(0, 0, 0)] };
        for (at, change) in changes {
            let waiting = queue.steps[queue.steps.len() - 1].1.saturating_add_signed(change);
            queue.steps.push((at, waiting, queue.waited_by(at)));
        }
        queue
    }

    fn waited_by(&self, time: u64) -> u64 {
        let (at, waiting, waited) = self.steps[self.steps.partition_point(|step| step.0 <= time) - 1];
        waited + waiting * (time - at)
    }
}

/// Splits `waits` among those who ran meanwhile, the most first. `is_own` is by thread.
pub fn holders(recording: &Recording, waits: &[&Run], is_own: &[bool]) -> Vec<Holder> {
    let mut by_cpu = BTreeMap::<Cpu, Vec<&Run>>::new();
    waits.iter().for_each(|&wait| by_cpu.entry(wait.waited_on).or_default().push(wait));
    let queues: BTreeMap<_, _> = by_cpu.iter().map(|(cpu, waits)| (cpu, Queue::of(waits))).collect();

    let mut blame = BTreeMap::<&str, BTreeMap<Option<&str>, u64>>::new();
    for (run, queue) in recording.runs.iter().filter_map(|run| Some((run, queues.get(&run.cpu)?))) {
        let thread = &recording.threads[run.thread];
        let group = if is_own[run.thread] { ITSELF } else { group_of(thread) };
        *blame.entry(group).or_default().entry(Some(&thread.name)).or_default() +=
            queue.waited_by(run.end) - queue.waited_by(run.start);
    }
    let all: u64 = waits.iter().map(|wait| wait.waited()).sum();
    let idle = all.saturating_sub(blame.values().flat_map(BTreeMap::values).sum());
    blame.insert(NOBODY, [(None, idle)].into());

    let holder = |(name, programs): (&str, BTreeMap<Option<&str>, u64>)| Holder {
        name: name.to_owned(),
        program: programs.iter().max_by_key(|pair| pair.1).and_then(|pair| pair.0.map(String::from)),
        share: programs.values().sum::<u64>() as f64 / all as f64,
    };
    let mut holders: Vec<_> = blame.into_iter().map(holder).filter(|holder| holder.share >= 0.005).collect();
    holders.sort_by(|a, b| b.share.total_cmp(&a.share));
    holders
}

#[cfg(test)]
mod tests {
    use super::*;
    use pathwarden_api::Thread;

    #[test]
    fn a_run_is_blamed_once_for_each_thread_that_waits_on_its_cpu() {
        let thread = |name: &str| Thread { id: 1, name: name.into(), cgroup: name.parse().ok(), path: None };
        let run = |thread, cpu, ready, start, end| Run {
            thread,
            cpu,
            waited_on: cpu,
            ready,
            start,
            end,
            ..Run::default()
        };
        let runs =
            vec![run(1, 0, 0, 0, 40), run(2, 1, 0, 0, 100), run(0, 0, 10, 50, 60), run(0, 0, 0, 60, 70)];
        let recording =
            Recording { threads: ["web", "hog", "afar"].map(thread).into(), runs, ..Recording::default() };
        let found = holders(&recording, &[&recording.runs[2], &recording.runs[3]], &[true, false, false]);
        let shares: Vec<_> = found.iter().map(|holder| (holder.name.as_str(), holder.share)).collect();
        assert_eq!(shares, [("/hog", 0.7), (NOBODY, 0.2), (ITSELF, 0.1)]);
    }
}
