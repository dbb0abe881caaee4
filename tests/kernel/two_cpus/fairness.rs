//! Weights, caps and affinity across CPUs.

use pathwarden_tests::*;
use std::time::Duration;

const SPAN: Duration = ms(3000);

/// Each one's part of what they use together, which a busy host does not disturb.
fn parts(cgroups: &[&Cgroup]) -> Vec<f64> {
    let shares = shares(cgroups, SPAN);
    let total: f64 = shares.iter().sum();
    assert!(total > 1.9, "a CPU idled: {shares:?}");
    shares.iter().map(|share| share / total).collect()
}

#[test]
fn weights_hold_across_cpus_however_many_threads_each_has() {
    let _lab = Lab::start();
    let agent = Agent::start();
    agent.attach();
    let (light, heavy) = (Cgroup::make("light"), Cgroup::make("heavy").with("cpu.weight", "300"));
    for (threads, expected) in [([1, 8], 0.25), ([9, 2], 0.25), ([3, 3], 0.25), ([8, 1], 0.5)] {
        let _loads = [light.spin(threads[0]), heavy.spin(threads[1])];
        assert_near(&format!("{threads:?}"), &parts(&[&light, &heavy]), &[expected, 1.0 - expected], 0.03);
    }
}

#[test]
fn threads_of_one_cgroup_are_spread_evenly() {
    let _lab = Lab::without_controllers();
    let agent = Agent::start();
    agent.attach();
    let cgroups = ["a", "b", "c", "d", "e", "f"].map(Cgroup::make);
    let loads = cgroups.each_ref().map(|cgroup| cgroup.spin(1));
    for cpus in ["0", "0-1"] {
        loads.iter().for_each(|load| drop(shell(&format!("taskset -pc {cpus} {}", load.id()))));
    }
    assert_near("parts", &parts(&cgroups.each_ref()), &[1.0 / 6.0; 6], 0.02);
}

#[test]
fn a_floor_path_gets_its_share_of_the_whole_host_and_not_that_and_its_budget() {
    let _lab = Lab::start();
    let agent = Agent::start();
    let (path, plain) = (agent.path("path", "cpu.reserve=70ms/100ms"), Cgroup::make("plain"));
    let _loads = [path.spin(4), plain.spin(4)];
    assert_near("parts", &parts(&[&path, &plain]), &[0.5, 0.5], 0.03);
}

#[test]
fn cpusets_hold_and_weights_within_them() {
    let _lab = Lab::start();
    let agent = Agent::start();
    agent.attach();
    let confined =
        |name, cpus, weight| Cgroup::make(name).with("cpuset.cpus", cpus).with("cpu.weight", weight);
    let cgroups = [confined("a", "0", "100"), confined("b", "0", "300"), confined("c", "1", "1")];
    let _loads = cgroups.each_ref().map(|cgroup| cgroup.spin(3));
    assert_near("parts", &parts(&cgroups.each_ref()), &[0.125, 0.375, 0.5], 0.02);
}

#[test]
fn a_cap_holds_across_cpus() {
    let _lab = Lab::start();
    let agent = Agent::start();
    agent.attach();
    let cgroup = Cgroup::make("capped");
    let _load = cgroup.spin(4);
    for (quota, expected) in [("20000", 0.2), ("150000", 1.5)] {
        cgroup.write("cpu.max", quota);
        assert_near(quota, &shares(&[&cgroup], SPAN * 2), &[expected], expected / 20.0);
    }
}
