//! Placing servers on several CPUs.

use pathwarden_tests::*;
use std::time::Duration;

const SPAN: Duration = ms(4000);

#[test]
fn a_reservation_above_one_cpu_is_met_beside_hogs() {
    let _lab = Lab::start();
    let agent = Agent::start();
    let (path, hogs) = (agent.hard("wide", "120ms/100ms"), Cgroup::make("hogs"));
    assert!(pathctl("show wide").succeeded().contains("2: 90ms on CPU 0, 30ms on CPU 1"));
    let _loads = [path.spin(4), hogs.spin(16)];
    assert_near("share", &shares(&[&path], SPAN), &[1.2], 0.05);
}

#[test]
fn a_lone_thread_that_reserves_one_cpu_gets_at_least_its_first_server() {
    let _lab = Lab::start();
    let agent = Agent::start();
    let (path, hogs) = (agent.hard("lone", "100ms/100ms"), Cgroup::make("hogs"));
    let _loads = [path.spin(1), hogs.spin(16)];
    let share = shares(&[&path], SPAN)[0];
    assert!(share >= 0.88, "{share}");
}

#[test]
fn two_single_threads_get_a_cpu_each_and_a_third_is_refused() {
    let _lab = Lab::start();
    let agent = Agent::start();
    let (a, b, hogs) = (agent.hard("a", "60ms/100ms"), agent.hard("b", "60ms/100ms"), Cgroup::make("hogs"));
    pathctl("create c cpu.reserve=60ms/100ms cpu.algorithm=hard")
        .failed(1, "the most that fits is 30ms/100ms");
    let _loads = [a.spin(1), b.spin(1), hogs.spin(16)];
    assert_near("shares", &shares(&[&a, &b], SPAN), &[0.6, 0.6], 0.03);
}

#[test]
fn a_path_in_a_cpuset_is_admitted_against_that_set() {
    let _lab = Lab::start();
    let agent = Agent::start();
    Cgroup::make("set").with("cpuset.cpus", "1");
    let (path, hogs) = (agent.hard("set/a", "60ms/100ms"), Cgroup::make("hogs"));
    assert_eq!(agent.server_cpus("set-a"), [1]);
    pathctl("create b cgroup=/set/b cpu.reserve=40ms/100ms")
        .failed(1, "CPU 1 has 0.3 left of 0.9 (set-a holds 0.6)");
    let _loads = [path.spin(2), hogs.spin(16)];
    assert_near("share", &shares(&[&path], SPAN), &[0.6], 0.03);
}

#[test]
fn a_small_path_takes_every_idle_cpu_unless_it_is_hard() {
    let _lab = Lab::start();
    let agent = Agent::start();
    let path = agent.path("small", "cpu.reserve=10ms/100ms");
    let _load = path.spin(4);
    for algorithm in ["floor", "iris", "cbs"] {
        pathctl(&format!("set small cpu.algorithm={algorithm}")).succeeded();
        let share = shares(&[&path], SPAN / 2)[0];
        assert!(share > 1.9, "{algorithm}: {share}");
    }
    pathctl("set small cpu.algorithm=hard").succeeded();
    assert_near("hard", &shares(&[&path], SPAN / 2), &[0.1], 0.02);
}

#[test]
fn iris_paths_on_different_cpus_share_idle_time_in_proportion() {
    let _lab = Lab::start();
    let agent = Agent::start();
    let path = |name, reserve| agent.path(name, &format!("cpu.reserve={reserve}/100ms cpu.algorithm=iris"));
    let (a, b) = (path("a", "10ms"), path("b", "30ms"));
    let _loads = [a.spin(2), b.spin(2)];
    assert_near("shares", &shares(&[&a, &b], SPAN), &[0.5, 1.5], 0.08);
}

#[test]
fn parallel_servers_each_serve_a_thread() {
    let _lab = Lab::start();
    let agent = Agent::start();
    let (path, hogs) = (
        agent.path("pair", "cpu.reserve=80ms/100ms cpu.parallel=2 cpu.algorithm=hard"),
        Cgroup::make("hogs"),
    );
    let _loads = [path.spin(2), hogs.spin(16)];
    assert_eq!(agent.server_cpus("pair"), [0, 1]);
    assert_near("share", &shares(&[&path], SPAN), &[0.8], 0.04);
}

#[test]
fn a_server_that_is_repacked_keeps_its_supply() {
    let _lab = Lab::start();
    let agent = Agent::start();
    let (a, b, hogs) = (agent.hard("a", "40ms/100ms"), agent.hard("b", "40ms/100ms"), Cgroup::make("hogs"));
    let _loads = [b.spin(1), hogs.spin(16)];
    let mut recorder = a.prepare("record 3s");
    recorder.begin(now());
    std::thread::sleep(ms(1000));

    let large = agent.hard("large", "80ms/100ms");
    assert_eq!([agent.server_cpus("a"), agent.server_cpus("large")], [[1], [0]]);
    let _load = large.spin(1);
    let deficit = supply::worst_deficit(&recorder.report::<Vec<_>>(), ms(40), ms(100));
    assert!(deficit < ms(10), "{deficit:?}");
    assert_near("shares", &shares(&[&b, &large], SPAN), &[0.4, 0.8], 0.03);
}

#[test]
fn a_task_that_was_stopped_in_the_kernel_follows_its_server() {
    let _lab = Lab::start();
    let agent = Agent::start();
    let (writer, _other) = (agent.hard("writer", "40ms/100ms"), agent.hard("other", "40ms/100ms"));
    // It is hurried out of each write, and waits with migration disabled.
    let _loads = [writer.run("scribble /run/scribbled"), Cgroup::make("hogs").spin(4)];
    std::thread::sleep(ms(1000));
    agent.hard("large", "80ms/100ms");
    assert_eq!(agent.server_cpus("writer"), [1]);
    assert_near("share", &shares(&[&writer], SPAN), &[0.4], 0.03);
}

#[test]
fn a_cpu_limit_is_shared_by_threads_on_every_cpu() {
    let _lab = Lab::start();
    let agent = Agent::start();
    let cgroup = agent.path("web", &limit("cpu_time", "400ms", "kill"));
    let mut load = cgroup.prepare("spin 4");
    agent.0.signal(rustix::process::Signal::STOP);
    load.begin(now());
    std::thread::sleep(ms(1500));
    agent.0.signal(rustix::process::Signal::CONT);
    assert_near(
        "stopped at",
        &[agent.await_event("web", "kill")["measured"].as_f64().unwrap()],
        &[0.4],
        0.03,
    );
}
