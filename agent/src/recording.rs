//! Recording the schedule: moments from the kernel, paired into waits and runs.

use crate::desk::Desk;
use crate::survey::ask;
use crate::{cgroups, now};
use pathwarden_api::{Budget, Failure, LONGEST_RECORDING, Recording, Run, Thread};
use pathwarden_bpf::plumbing::{nanoseconds, text};
use pathwarden_bpf::{CgroupId, Happening, Moment, Recorder, Task};
use pathwarden_policies::{CgroupPath, Cpu, Tier};
use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::time::Duration;

const MOST_RUNS: usize = 300_000;
const POLL: Duration = Duration::from_millis(20);

#[derive(Default)]
struct Pairing {
    began: Duration,
    /// Where only one subtree is wanted: whether each cgroup that was there at the start is in it.
    is_wanted: HashMap<CgroupId, bool>,
    tasks: HashMap<Task, usize>,
    /// By pid.
    waiting: HashMap<u32, (Task, Run)>,
    running: HashMap<Cpu, (Task, Run)>,
    /// The turn of the task that each CPU is about to switch to.
    next_turns: HashMap<Cpu, (u32, Tier, Option<Budget>)>,
    /// A roll call takes a while, and what the hooks have seen meanwhile is newer.
    seen: HashSet<u32>,
    runs: Vec<Run>,
}

impl Pairing {
    fn offset(&self, time: Duration) -> u64 {
        nanoseconds(time.saturating_sub(self.began))
    }

    fn close(&mut self, (task, run): (Task, Run), end: u64) {
        if task.pid != 0 && end > run.ready && self.is_wanted.get(&task.cgroup) != Some(&false) {
            let next = self.tasks.len();
            let thread = *self.tasks.entry(task).or_insert(next);
            self.runs.push(Run { thread, end: end.max(run.start), ..run });
        }
    }

    fn take(&mut self, Moment { time, cpu, task, happening }: Moment) {
        let at = self.offset(time);
        let from = |at| Run { ready: at, waited_on: cpu, cpu, start: at, ..Run::default() };
        let is_running = self.running.get(&cpu).is_some_and(|running| running.0.pid == task.pid);
        let is_news = !matches!(happening, Happening::Turn(..)) && self.seen.insert(task.pid);
        match happening {
            Happening::Wakes if !is_running => {
                self.waiting.entry(task.pid).or_insert((task, Run { woke: true, ..from(at) }));
            }
            Happening::IsWaiting if is_news => drop(self.waiting.insert(task.pid, (task, from(0)))),
            Happening::IsRunning if is_news => drop(self.running.entry(cpu).or_insert((task, from(0)))),
            Happening::Starts { after_block } => {
                if let Some(previous) = self.running.remove(&cpu) {
                    self.waiting.extend(
                        (!after_block && previous.0.pid != 0)
                            .then_some((previous.0.pid, (previous.0, from(at)))),
                    );
                    self.close(previous, at);
                }
                let wait = self.waiting.remove(&task.pid).map_or(from(at), |waiting| waiting.1);
                let turn = self.next_turns.remove(&cpu).filter(|turn| turn.0 == task.pid);
                let (tier, budget) = (turn.map(|turn| turn.1), turn.and_then(|turn| turn.2));
                self.running
                    .insert(cpu, (task, Run { cpu, start: at.max(wait.ready), tier, budget, ..wait }));
            }
            Happening::Turn(tier, server) => {
                let budget = server.map(|(left, deadline)| Budget {
                    left: nanoseconds(left),
                    deadline: self.offset(deadline),
                });
                match self.running.get_mut(&cpu).filter(|_| is_running) {
                    Some((task, run)) => {
                        let ended =
                            (*task, std::mem::replace(run, Run { tier: Some(tier), budget, ..from(at) }));
                        self.close(ended, at);
                    }
                    None => drop(self.next_turns.insert(cpu, (task.pid, tier, budget))),
                }
            }
            _ => {}
        }
    }

    /// The tasks, by the index that the runs have.
    fn finish(mut self, span: u64) -> (Vec<Task>, Vec<Run>) {
        let waits = std::mem::take(&mut self.waiting)
            .into_values()
            .map(|(task, run)| (task, Run { start: span, ..run }));
        std::mem::take(&mut self.running).into_values().chain(waits).for_each(|open| self.close(open, span));
        self.runs.sort_by_key(|run| run.start);
        let mut tasks: Vec<_> = self.tasks.into_iter().collect();
        tasks.sort_by_key(|pair| pair.1);
        (tasks.into_iter().map(|pair| pair.0).collect(), self.runs)
    }
}

/// A tenant can give a cgroup a name that no setting could hold. It counts under the one above.
fn nearest_spellable(name: &str) -> Option<CgroupPath> {
    std::path::Path::new(name).ancestors().find_map(|above| above.to_str()?.parse().ok())
}

/// This takes as long as it is asked to. Recordings take turns.
pub fn record(desk: &Desk, seconds: f64, only: Option<CgroupPath>) -> Result<Recording, Failure> {
    static TURN: Mutex<()> = Mutex::new(());

    let asked = Duration::try_from_secs_f64(seconds)
        .ok()
        .filter(|span| !span.is_zero() && *span <= LONGEST_RECORDING);
    let asked = asked.ok_or_else(|| {
        Failure::invalid(format!("a recording lasts more than 0s, and at most {LONGEST_RECORDING:?}"))
    })?;
    let _turn = TURN.lock();
    let named =
        || cgroups::names().into_iter().filter_map(|(id, name)| Some((id, nearest_spellable(&name)?)));
    let mut names: HashMap<_, _> = named().collect();
    let prepare = |span: Duration| {
        ask(desk, move |warden| warden.prepare_recording(now() + span))?.map_err(Failure::refused)
    };

    let accounts = prepare(Duration::ZERO)?;
    let recorder = Recorder::start(&accounts).map_err(Failure::refused)?;
    prepare(asked + POLL)?;
    let is_wanted =
        only.iter().flat_map(|only| names.iter().map(|(&id, cgroup)| (id, cgroup.is_within(only))));
    let mut pairing = Pairing { is_wanted: is_wanted.collect(), began: now(), ..Pairing::default() };
    let (end, mut cut_at) = (pairing.began + asked, None);
    accounts.call_roll().map_err(Failure::refused)?;
    while cut_at.is_none() && now() < end {
        std::thread::sleep(POLL.min(end.saturating_sub(now())));
        for moment in recorder.drain().map_err(Failure::refused)?.filter(|moment| moment.time < end) {
            if matches!(moment.happening, Happening::Overflow) || pairing.runs.len() >= MOST_RUNS {
                cut_at = Some(moment.time);
                break;
            }
            pairing.take(moment);
        }
    }
    drop(recorder);

    let span = pairing.offset(cut_at.unwrap_or(end));
    let (tasks, runs) = pairing.finish(span);
    names.extend(named());
    let threads = ask(desk, move |warden| {
        let describe = |Task { pid, cgroup, comm }| {
            let cgroup = names.get(&cgroup).cloned();
            Thread {
                id: pid,
                name: text(&comm),
                path: cgroup.as_ref().and_then(|cgroup| warden.path_over(cgroup)),
                cgroup,
            }
        };
        tasks.into_iter().map(describe).collect()
    })?;
    Ok(Recording { span, is_cut_short: cut_at.is_some(), threads, runs })
}
