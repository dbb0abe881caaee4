//! What each algorithm gets past its budget.

use pathwarden_tests::*;

#[test]
fn floor_gets_the_larger_of_its_reservation_and_its_share() {
    let _lab = Lab::start();
    let agent = Agent::start();
    let (small, plain) = (agent.path("small", "cpu.reserve=0.1"), Cgroup::make("plain"));
    let _loads = [small.spin(1), plain.spin(3)];
    assert_near("0.1 and nothing", &shares(&[&small, &plain], ms(2000)), &[0.5, 0.5], 0.01);

    let large = agent.path("large", "cpu.reserve=0.7");
    let _load = large.spin(2);
    assert_near(
        "0.7, 0.1 and nothing",
        &shares(&[&large, &small, &plain], ms(2000)),
        &[0.7, 0.15, 0.15],
        0.01,
    );
}

#[test]
fn a_long_budget_counts_towards_the_weighted_share() {
    let _lab = Lab::start();
    let agent = Agent::start();
    let (path, plain) = (agent.path("long", "cpu.reserve=200ms/500ms"), Cgroup::make("plain"));
    let _loads = [path.spin(1), plain.spin(1)];
    assert_near("shares", &shares(&[&path, &plain], ms(3000)), &[0.5, 0.5], 0.02);
}

fn split_of_an_idle_cpu(first: &str, second: &str) -> Vec<f64> {
    let _lab = Lab::start();
    let agent = Agent::start();
    let (a, b) = (agent.path("a", first), agent.path("b", second));
    let _loads = [a.spin(1), b.spin(1)];
    shares(&[&a, &b], ms(3000))
}

#[test]
fn iris_paths_split_an_idle_cpu_in_proportion_to_bandwidth() {
    let iris = |reserve| format!("cpu.reserve={reserve} cpu.algorithm=iris");
    assert_near("0.1 and 0.3", &split_of_an_idle_cpu(&iris("0.1"), &iris("0.3")), &[0.25, 0.75], 0.02);
    assert_near(
        "unlike periods",
        &split_of_an_idle_cpu(&iris("1ms/10ms"), &iris("10ms/100ms")),
        &[0.5, 0.5],
        0.02,
    );
}

#[test]
fn cbs_and_iris_paths_split_an_idle_cpu_between_them() {
    let split =
        split_of_an_idle_cpu("cpu.reserve=0.1 cpu.algorithm=cbs", "cpu.reserve=0.3 cpu.algorithm=iris");
    assert_near("0.1 and 0.3", &split, &[0.25, 0.75], 0.02);
}

/// The share of a path that has run alone, just after an equal one arrives and once that is past.
fn shares_after_an_arrival(algorithm: &str) -> [f64; 2] {
    let _lab = Lab::start();
    let agent = Agent::start();
    let settings = format!("cpu.reserve=4ms/20ms cpu.algorithm={algorithm}");
    let (first, second) = (agent.path("first", &settings), agent.path("second", &settings));
    let mut late = second.prepare("spin 1");
    let _early = first.spin(1);
    std::thread::sleep(ms(2000));
    late.begin(now());
    let at_first = shares(&[&first], ms(300))[0];
    // An age of 100 periods is 400 ms of the newcomer's budget, which it gets at 0.6 of a CPU.
    std::thread::sleep(ms(300));
    [at_first, shares(&[&first], ms(1000))[0]]
}

#[test]
fn a_cbs_path_ages_for_at_most_100_periods_and_keeps_its_guarantee() {
    assert_near("cbs", &shares_after_an_arrival("cbs"), &[0.2, 0.5], 0.03);
}

#[test]
fn an_iris_path_does_not_age() {
    assert_near("iris", &shares_after_an_arrival("iris"), &[0.5, 0.5], 0.03);
}

#[test]
fn four_algorithms_side_by_side_leave_the_fair_tier_all_that_nobody_reserved() {
    let _lab = Lab::start();
    let agent = Agent::start();
    let path = |algorithm| agent.path(algorithm, &format!("cpu.reserve=0.2 cpu.algorithm={algorithm}"));
    let [floor, hard, iris, cbs] = ["floor", "hard", "iris", "cbs"].map(path);
    let plain = Cgroup::make("plain").with("cpu.weight", "10000");
    let all = [&floor, &hard, &iris, &cbs, &plain];
    let _loads = all.map(|cgroup| cgroup.spin(2));
    assert_near("shares", &shares(&all, ms(2000)), &[0.2; 5], 0.01);
}

#[test]
fn a_large_reservation_does_not_starve_its_siblings_in_the_cgroup_tree() {
    let _lab = Lab::start();
    let agent = Agent::start();
    let (path, sibling, other) =
        (agent.path("a/path", "cpu.reserve=0.7"), Cgroup::make("a/sibling"), Cgroup::make("b"));
    let all = [&path, &sibling, &other];
    let _loads = all.map(|cgroup| cgroup.spin(1));
    assert_near("shares", &shares(&all, ms(3000)), &[0.7, 0.1, 0.2], 0.02);
}

#[test]
fn the_system_server_keeps_the_agent_answering_when_the_host_is_full() {
    let lab = Lab::start();
    lab.configure("host.toml", "reservable = \"95%\"");
    let agent = Agent::start();
    let (full, hogs) = (agent.hard("full", "9.5ms/10ms"), Cgroup::make("hogs").with("cpu.weight", "10000"));
    // By weight alone, the agent would get a ten-thousandth of what is left.
    Cgroup::make("meek").with("cpu.weight", "1").adopt(&agent.0);
    let _loads = [full.spin(1), hogs.spin(4)];
    let spent = Cgroup::at("meek").usage();
    let started = now();
    (0..20).for_each(|_| drop(agent.metrics()));
    let share = (Cgroup::at("meek").usage() - spent).div_duration_f64(now() - started);
    assert!(share > 0.002, "{share}");
    assert_near("the reservation", &shares(&[&full], ms(500)), &[0.95], 0.005);
}
