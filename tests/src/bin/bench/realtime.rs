//! Other people's tests of real-time scheduling: rt-app and cyclictest.

use crate::{at_most, micros, publish, row};
use pathwarden_tests::*;
use serde_json::json;
use std::time::Duration;

/// The share of its budget that a job works for. The rest is for rt-app's own bookkeeping.
const WORK: f64 = 0.85;

struct Task {
    budget_us: u64,
    period_us: u64,
}

/// UUniFast: every way to split `load` among the tasks is as likely as any other.
fn draw(random: &mut fastrand::Rng, load: f64) -> Vec<Task> {
    let mut left = load;
    let task = |later: u32| {
        let rest = if later == 0 { 0.0 } else { left * random.f64().powf(1.0 / f64::from(later)) };
        let (share, period_us) =
            (std::mem::replace(&mut left, rest) - rest, (2000.0 * 25_f64.powf(random.f64())) as u64);
        Task { budget_us: (share * period_us as f64) as u64, period_us }
    };
    let tasks: Vec<_> = (0..5).rev().map(task).collect();
    if tasks.iter().all(|task| task.budget_us >= 300) { tasks } else { draw(random, load) }
}

fn rt_app(cgroup: &Cgroup, settings: serde_json::Value) -> std::process::Command {
    let file = format!("/run/rt-app/{}.json", &cgroup.name()[1..]);
    std::fs::write(&file, settings.to_string()).unwrap();
    cgroup.command(&format!("exec {}/run usr/bin/rt-app {file} 2>{file}.said", fetched("rt-app")))
}

/// The nanoseconds that one of rt-app's loops takes.
fn calibrate() -> u64 {
    let task = json!({ "loop": 1, "phases": { "once": { "loop": 1, "run": 1 } } });
    let settings =
        json!({ "global": { "calibration": "CPU0", "logdir": "/run/rt-app" }, "tasks": { "t": task } });
    Outcome::of(&mut rt_app(&Cgroup::make("calibration"), settings));
    shell("grep -oP 'pLoad = \\K[0-9]+' /run/rt-app/calibration.json.said").trim().parse().unwrap()
}

/// How many jobs missed their deadlines, and of how many.
fn run_set(tasks: &[Task], loop_ns: u64, by_deadline: bool) -> (usize, usize) {
    let start = |(number, &Task { budget_us, period_us }): (usize, &Task)| {
        let mut task = json!({ "delay": 400_000, "loop": 1, "phases": { "jobs": { "loop": 700_000 / period_us,
            "run": (budget_us as f64 * WORK) as u64, "timer": { "ref": "unique", "period": period_us } } } });
        if by_deadline {
            (task["policy"], task["dl-runtime"]) = (json!("SCHED_DEADLINE"), json!(budget_us));
            (task["dl-period"], task["dl-deadline"]) = (json!(period_us), json!(period_us));
        }
        let global = json!({ "calibration": loop_ns, "logdir": "/run/rt-app", "log_basename": format!("t{number}"), "log_size": 1, "lock_pages": false });
        Process::spawn(&mut rt_app(
            &Cgroup::make(&format!("t{number}")),
            json!({ "global": global, "tasks": { "t": task } }),
        ))
    };
    let mut processes: Vec<_> = tasks.iter().enumerate().map(start).collect();
    processes
        .iter_mut()
        .for_each(|process| assert!(process.wait().success(), "{}", shell("cat /run/rt-app/*.said")));
    // The eighth column is the slack. The first job starts the timer, while the others are still loading.
    let slacks = shell(
        "awk 'FNR == 1 { job = 0 } !/^#/ && job++ { print $8 }' /run/rt-app/t*.log; rm /run/rt-app/t*.log",
    );
    (slacks.lines().filter(|slack| slack.starts_with('-')).count(), slacks.lines().count())
}

pub fn task_sets() {
    let _lab = Lab::start();
    shell("mkdir -p /run/rt-app; echo 1 >/proc/$PPID/timerslack_ns");
    let (loop_ns, mut random) = (calibrate(), fastrand::Rng::with_seed(7));
    let sets = [0.5, 0.7, 0.9, 0.9].map(|load| (load, draw(&mut random, load)));
    let (agent, hogs) = (Agent::start(), Cgroup::make("hogs").with("cpu.idle", "1"));
    // This keeps the scheduler attached between the sets.
    agent.path("anchor", "cpu.reserve=50us/4s");
    let _hogs = hogs.spin(4);

    let ours = sets.each_ref().map(|(_, tasks)| {
        for (number, Task { budget_us, period_us }) in tasks.iter().enumerate() {
            agent.path(&format!("t{number}"), &format!("cpu.reserve={budget_us}us/{period_us}us"));
        }
        let outcome = run_set(tasks, loop_ns, false);
        (0..tasks.len()).for_each(|number| drop(pathctl(&format!("release t{number}")).succeeded()));
        outcome
    });
    agent.end(rustix::process::Signal::TERM);
    let deadline = sets.each_ref().map(|(_, tasks)| run_set(tasks, loop_ns, true));
    let stock = sets.each_ref().map(|(_, tasks)| {
        for (number, task) in tasks.iter().enumerate() {
            Cgroup::make(&format!("t{number}"))
                .write("cpu.weight", &(10_000 * task.budget_us / task.period_us).to_string());
        }
        run_set(tasks, loop_ns, false)
    });
    shell("echo 0 >/proc/$PPID/timerslack_ns");

    let cells =
        |at: usize| [ours[at].1, ours[at].0, deadline[at].0, stock[at].0].map(|count| count.to_string());
    let rows = sets.iter().enumerate().map(|(at, (load, _))| row(format!("{:.0}%", load * 100.0), cells(at)));
    publish(
        None,
        &["reserved", "jobs", "missed by Pathwarden", "by SCHED_DEADLINE", "by stock"],
        rows.collect(),
    );
    at_most("deadlines missed", ours.iter().map(|set| set.0).sum::<usize>() as f64, 0.0);
}

pub fn cyclictest() {
    let _lab = Lab::start();
    let (hogs, job) = (Cgroup::make("hogs"), Cgroup::make("job"));
    let _load = hogs.spin(16);
    let mut rows = Vec::new();
    let mut measure = |label: &str, options: &str| {
        // Setting a policy restores the slack that a process was forked with, so it must be a child.
        let script =
            format!("echo 1 >/proc/$$/timerslack_ns; cyclictest -v -N -m -i 1013 -l 1000 {options}; exit $?");
        let report = Outcome::of(&mut job.command(&script)).succeeded();
        let delay = |line: &str| line.split(':').nth(2)?.trim().parse().ok().map(Duration::from_nanos);
        let delays: Vec<_> = report.lines().filter_map(delay).collect();
        rows.push(row(label, [0.5, 0.99].map(|fraction| micros(percentile(&delays, fraction)))));
        percentile(&delays, 0.99)
    };

    let agent = Agent::start();
    agent.path("job", "cpu.reserve=400us/1ms");
    let ours = measure("Pathwarden", "--policy=other");
    agent.end(rustix::process::Signal::TERM);
    let realtime = measure("SCHED_FIFO", "--priority=1");
    job.write("cpu.weight", "10000");
    measure("stock, cpu.weight=10000", "--policy=other");
    publish(Some(2), &["scheduler", "median", "p99"], rows);
    at_most("p99 against SCHED_FIFO", ours.div_duration_f64(realtime), 1.5);
}
