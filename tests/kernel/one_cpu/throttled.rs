//! A throttled task still dies, freezes and lets go of its locks, and its path repays the time.

use pathwarden_tests::*;
use rustix::process::Signal;
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

/// Cgroups that wait nearly a second or more for their next time: by budget, and by cap.
fn throttlers(agent: &Agent) -> [Cgroup; 2] {
    [agent.hard("budget", "4ms/4s"), Cgroup::make("cap").with("cpu.max", "1000 1000000")]
}

/// Starts a load outside, where it can get going, and moves it in to be throttled.
fn throttle(cgroup: &Cgroup, load: &str) -> Process {
    let process = Cgroup::make("outside").run(load);
    std::thread::sleep(ms(100));
    cgroup.adopt(&process);
    std::thread::sleep(ms(100));
    process
}

#[test]
fn throttled_tasks_die_promptly() {
    let _lab = Lab::start();
    let agent = Agent::start();
    let _hogs = Cgroup::make("hogs").spin(4);
    for cgroup in throttlers(&agent) {
        let mut process = throttle(&cgroup, "spin 20");
        let signalled = now();
        process.signal(Signal::TERM);
        assert_eq!(process.wait().signal(), Some(libc::SIGTERM));
        assert!(now() - signalled < ms(100), "{}: {:?}", cgroup.name(), now() - signalled);

        let _process = throttle(&cgroup, "spin 20");
        let took = cgroup.kill();
        assert!(took < ms(100), "{}: {took:?}", cgroup.name());
    }
    assert!(agent.metrics().sum("cpu_overrun_seconds_total") > 0.0);
}

#[test]
fn throttled_tasks_freeze_promptly_and_gain_nothing_by_it() {
    let _lab = Lab::start();
    let agent = Agent::start();
    for cgroup in throttlers(&agent) {
        let _process = throttle(&cgroup, "spin 20");
        cgroup.write("cgroup.freeze", "1");
        wait_until("it is frozen", ms(50), || cgroup.figure("cgroup.events", "frozen") == 1);
        cgroup.write("cgroup.freeze", "0");
        assert!(shares(&[&cgroup], ms(1000))[0] < 0.005);
    }
}

#[test]
fn a_throttled_lock_holder_does_not_hold_others_up_for_long() {
    let _lab = Lab::start();
    let agent = Agent::start();
    for cgroup in throttlers(&agent) {
        let _writer = throttle(&cgroup, "scribble /run/contended");
        let file = std::fs::File::options().write(true).open("/run/contended").unwrap();
        let used = cgroup.usage();
        let write = |_| {
            std::thread::sleep(ms(50));
            let started = now();
            file.write_all_at(b"x", 0).unwrap();
            now() - started
        };
        let longest: Duration = (0..180).map(write).max().unwrap();
        assert!(longest < ms(50), "{}: {longest:?}", cgroup.name());
        assert!(cgroup.usage() - used < ms(60), "{} took {:?}", cgroup.name(), cgroup.usage() - used);
    }
}

#[test]
fn starved_tasks_are_rescued_out_of_unreserved_time() {
    let _lab = Lab::start();
    let agent = Agent::start();
    let (crowd, neighbour) = (agent.hard("crowd", "100us/10ms"), agent.hard("neighbour", "8ms/10ms"));
    let (_crowd, _hogs) = (crowd.crowd(3000), Cgroup::make("hogs").spin(2));
    let mut recorder = neighbour.prepare("record 18s");
    recorder.begin(now());
    // Its budget alone would reach each thread only every 15 s. They are rescued after 8.
    let share = shares(&[&crowd], ms(15_000))[0];
    let rescued = agent.metrics().sum("cpu_overrun_seconds_total{path=\"crowd\"}");
    assert!(share < 0.025 && rescued > 0.05, "{share}, with {rescued} s of rescue");
    assert!(supply::worst_deficit(&recorder.report::<Vec<_>>(), ms(8), ms(10)) < us(30));
}
