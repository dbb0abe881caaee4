//! What a tenant or an operator can do to the scheduler, on 1, 2 and 8 CPUs. Through each, it must
//! stay attached and a shell must answer. `SOAK=1` runs the long forms.

use pathwarden_tests::frames::{Frame, RST};
use pathwarden_tests::wire::{NETWORK, Wire, forged, half_open};
use pathwarden_tests::*;
use std::sync::Barrier;
use std::time::Duration;

fn length(usual: u64, soak: u64) -> Duration {
    Duration::from_secs(soaking(usual, soak))
}

/// A host with a busy path of each algorithm.
struct Host {
    _loads: Vec<Process>,
    paths: Vec<Cgroup>,
    agent: Agent,
    lab: Lab,
}

impl Host {
    fn start() -> Self {
        let lab = Lab::start();
        let agent = Agent::start();
        let path =
            |algorithm| agent.path(algorithm, &format!("cpu.reserve=10ms/100ms cpu.algorithm={algorithm}"));
        let paths = Vec::from(["floor", "hard", "iris", "cbs"].map(path));
        Self { _loads: paths.iter().map(|path| path.run("nap 2")).collect(), paths, agent, lab }
    }

    /// Repeats `step` for `span`, and asks a shell for the agent's status in between.
    fn endure(&self, span: Duration, mut step: impl FnMut()) {
        let end = now() + span;
        while now() < end {
            step();
            let asked = now();
            assert!(shell("pathctl status").contains("attached"));
            assert!(now() - asked < ms(10_000), "the shell took {:?}", now() - asked);
        }
        assert_eq!(self.agent.status()["scheduler"]["ejections"], 0);
    }

    /// Runs `script` over and over, in each path and outside them.
    fn endure_script(&self, span: Duration, script: &str) {
        let places =
            [&self.paths[0], &self.paths[1], &self.paths[2], &Cgroup::make("plain")].map(Cgroup::clone);
        let start = |cgroup: &Cgroup| cgroup.script(&format!("while :; do {script}; done >/dev/null 2>&1"));
        let (_shells, before) = (places.each_ref().map(start), places[3].usage());
        self.endure(span, pause);
        assert!(places[3].usage() - before > span / 20, "the load hardly ran");
        places.iter().for_each(|cgroup| _ = cgroup.kill());
    }
}

fn pause() {
    std::thread::sleep(ms(1000));
}

/// The watchdog looks every 15 s for a wait of 30, so this runs for longer than both.
#[test]
fn a_thousand_spinners_on_one_percent_by_budget_and_by_cap() {
    let host = Host::start();
    let (budget, cap) = (host.agent.hard("budget", "1%"), Cgroup::make("cap").with("cpu.max", "1000 100000"));
    let _crowds = [budget.crowd(1000), cap.crowd(1000)];
    host.endure(length(47, 300), pause);
}

#[test]
fn a_fork_bomb() {
    let host = Host::start();
    Cgroup::root().write("cgroup.subtree_control", "+pids");
    let dens = [host.paths[1].clone(), Cgroup::make("den")].map(|den| den.with("pids.max", "500"));
    let _bombs = dens.each_ref().map(|den| den.run("bomb"));
    host.endure(length(6, 120), pause);
    assert!(dens[1].figure("pids.peak", "") > 50);
    dens.iter().for_each(|den| _ = den.kill());
}

#[test]
fn scheduler_and_affinity_churn() {
    let stressors = "--affinity 2 --affinity-rand --yield 1 --switch 1 --nice 1 --fork 1 --futex 1 --schedpolicy 1 --resched 1";
    // Without this capability it cannot make itself real-time, as no tenant can.
    let script =
        format!("setpriv --bounding-set -sys_nice --inh-caps -sys_nice stress-ng {stressors} --timeout 4");
    Host::start().endure_script(length(8, 120), &script);
}

#[test]
fn hackbench() {
    Host::start().endure_script(length(6, 120), "hackbench --groups 2 --fds 8 --loops 100 --pipe");
}

#[test]
fn cgroups_and_paths_churn_under_throttled_tasks() {
    let host = Host::start();
    let mut random = fastrand::Rng::with_seed(1);
    let names = ["hard/a", "hard/a/b", "iris/a", "x", "x/y", "x/y/z"];
    // A cgroup with children that use a controller holds no process.
    host.paths[1..3].iter().for_each(|path| _ = path.kill());
    let mut loads = Vec::new();
    let mut step = || {
        let name = random.choice(names).unwrap();
        let (cgroup, leaf) = (Cgroup::make(name), Cgroup::make(&format!("{name}/leaf")));
        let path = name.replace('/', "-");
        match random.u32(..8) {
            0 => cgroup.write("cpu.max", random.choice(["1000 1000000", "5000 10000", "max"]).unwrap()),
            1 => cgroup.write("cpu.weight", &random.u32(1..=10_000).to_string()),
            2 => cgroup.remove(),
            3 => {
                let algorithm = random.choice(["floor", "hard", "iris", "cbs"]).unwrap();
                let made = pathctl(&format!(
                    "create {path} cgroup={name} cpu.reserve=100us/100ms cpu.algorithm={algorithm}"
                ));
                if made.status != Some(0) {
                    pathctl(&format!("release {path}"));
                }
            }
            4 => leaf.write("cpuset.cpus", &random.usize(..host.lab.cpus()).to_string()),
            5 => loads.push(leaf.run(random.choice(["spin 8", "nap 3", "fork", "yield"]).unwrap())),
            _ => {
                loads.retain_mut(Process::is_running);
                loads.iter().take(3).for_each(|load| leaf.adopt(load));
            }
        }
    };
    host.endure(length(10, 120), || (0..10).for_each(|_| step()));
}

#[test]
fn the_half_open_cap_holds_with_every_cpu_receiving() {
    let (lab, wire) = (Lab::start(), Wire::lay());
    // At tcx, each sender's CPU receives for itself.
    lab.configure("network.toml", &format!("{NETWORK}hook = \"tcx\""));
    let agent = Agent::start();
    let _server =
        agent.path("web", "net.syn.untrusted.half_open=64 net.syn.untrusted.overflow=drop").serve("80");
    let (mut random, end) = (fastrand::Rng::with_seed(1), now() + length(3, 60));
    while now() < end {
        let mut syns = || Vec::from_iter((0..100).map(|_| Frame::syn(forged(&mut random), 80)));
        let (batches, start) = (Vec::from_iter((0..lab.cpus()).map(|_| syns())), Barrier::new(lab.cpus()));
        std::thread::scope(|scope| {
            for (cpu, batch) in batches.iter().enumerate() {
                let (wire, start, mut mask) = (&wire, &start, rustix::thread::CpuSet::new());
                mask.set(cpu);
                scope.spawn(move || {
                    rustix::thread::sched_setaffinity(None, &mask).unwrap();
                    start.wait();
                    batch.iter().for_each(|syn| wire.send(syn));
                });
            }
        });
        let held = half_open("");
        assert_eq!(held.len(), 64);
        held.into_iter()
            .for_each(|source| wire.send(&Frame { flags: RST, sequence: 1001, ..Frame::syn(source, 80) }));
        std::thread::sleep(ms(100));
    }
}

#[test]
fn cpus_come_and_go() {
    let host = Host::start();
    let (_hogs, _crowd) = (Cgroup::make("hogs").spin(8), host.paths[1].crowd(50));
    // The first CPU cannot go. The cpu controller comes and goes too.
    let mut cpus = (1..host.lab.cpus()).cycle();
    host.endure(length(10, 120), || {
        let cpu = cpus.next();
        for online in [false, true] {
            cpu.into_iter().for_each(|cpu| host.lab.set_online(cpu, online));
            Cgroup::root().write("cgroup.subtree_control", if online { "+cpu" } else { "-cpu" });
        }
    });
    assert_eq!(host.agent.status()["unadmitted"], serde_json::json!([]));
}
