//! Weights, caps and priorities mean under the scheduler what they mean without it.

use pathwarden_tests::*;
use std::time::Duration;

const SPAN: Duration = ms(2000);

/// Measures `cgroups` under the stock scheduler, then under ours with the same load still running.
fn holds_as_under_stock(cgroups: &[&Cgroup], expected: &[f64], tolerance: f64) -> Agent {
    let stock = shares(cgroups, SPAN);
    assert_near("stock", &stock, expected, tolerance);
    let agent = Agent::start();
    agent.attach();
    let ours = shares(cgroups, SPAN);
    assert_near("ours", &ours, expected, tolerance);
    assert_near("ours against stock", &ours, &stock, tolerance);
    agent
}

#[test]
fn a_cap_holds_whether_set_before_attaching_after_or_live() {
    let _lab = Lab::start();
    let early = Cgroup::make("early").with("cpu.max", "20000 100000");
    let _load = early.spin(3);
    let agent = holds_as_under_stock(&[&early], &[0.2], 0.01);

    let late = Cgroup::make("late").with("cpu.max", "2000 10000");
    let _load = late.run("nap 4");
    early.write("cpu.max", "50000 100000");
    assert_near("edited", &shares(&[&early, &late], SPAN), &[0.5, 0.2], 0.01);
    early.write("cpu.max", "max");
    assert_near("lifted", &shares(&[&early, &late], SPAN), &[0.8, 0.2], 0.01);

    let metrics = agent.metrics();
    assert!(metrics.sum("cgroup_throttled_seconds_total{cgroup=\"/early\"}") > 1.0);
    assert!(metrics.sum("cgroup_throttled_periods_total{cgroup=\"/late\"}") > 300.0);
}

#[test]
fn caps_hold_three_deep() {
    let _lab = Lab::start();
    let [inner, sibling, cousin] = ["a/b/inner", "a/b/sibling", "a/cousin"].map(Cgroup::make);
    Cgroup::at("a").write("cpu.max", "70000");
    Cgroup::at("a/b").write("cpu.max", "30000");
    inner.write("cpu.max", "10000");
    let all = [&inner, &sibling, &cousin];
    let _loads = all.map(|cgroup| cgroup.spin(2));
    let _agent = holds_as_under_stock(&all, &[0.1, 0.2, 0.4], 0.01);
    Cgroup::at("a").write("cpu.max", "20000");
    assert_near("edited", &shares(&[&Cgroup::at("a")], SPAN), &[0.2], 0.01);
}

#[test]
fn burst_lets_unused_quota_be_spent_later() {
    let _lab = Lab::start();
    let used = |burst| {
        let cgroup = Cgroup::make("bursty").with("cpu.max", "20000 100000").with("cpu.max.burst", burst);
        let runs: Vec<supply::Run> = cgroup.run("record 250ms").report();
        // Both ends of the window are in the middle of a period, so that it holds just ten quotas.
        let start = runs[runs.len() - 1].start + ms(1030);
        let mut recorder = cgroup.prepare("record 930ms");
        // The stock scheduler saves up only while its period timer runs, which needs some use.
        cgroup.run("periodic 1ms 100ms 5").report::<Vec<Duration>>();
        assert!(now() < start);
        recorder.begin(start);
        let mut runs: Vec<supply::Run> = recorder.report();
        runs.retain(|run| run.start < start + ms(930));
        cgroup.remove();
        (runs[runs.len() - 1].had_at_end - runs[0].had_at_start).as_secs_f64()
    };
    let gain = || used("20000") - used("0");
    let stock = gain();
    let agent = Agent::start();
    agent.attach();
    let ours = gain();
    assert!(stock > 0.01 && ours > 0.01 && ours < 0.045, "{stock} under stock, {ours} under ours");
}

#[test]
fn weights_hold_however_many_threads_each_has() {
    let _lab = Lab::start();
    let (light, heavy) = (Cgroup::make("light"), Cgroup::make("heavy").with("cpu.weight", "300"));
    let _loads = [light.spin(12), heavy.spin(1)];
    let _agent = holds_as_under_stock(&[&light, &heavy], &[0.25, 0.75], 0.03);
    light.write("cpu.weight", "900");
    assert_near("edited", &shares(&[&light, &heavy], SPAN), &[0.75, 0.25], 0.03);
}

#[test]
fn weights_hold_three_deep_whether_set_before_attaching_or_after() {
    let _lab = Lab::start();
    let tree = || {
        let leaves = ["a/b/c", "a/b/d", "a/e", "f"].map(Cgroup::make);
        ["a", "a/b", "a/b/c"].into_iter().for_each(|name| Cgroup::at(name).write("cpu.weight", "300"));
        let loads: Vec<_> =
            leaves.iter().zip([1, 5, 2, 9]).map(|(leaf, threads)| leaf.spin(threads)).collect();
        (leaves, loads)
    };
    let expected = [27.0, 9.0, 12.0, 16.0].map(|part| part / 64.0);
    let (leaves, loads) = tree();
    let _agent = holds_as_under_stock(&leaves.each_ref(), &expected, 0.03);

    drop(loads);
    ["a", "f"].into_iter().for_each(|name| Cgroup::at(name).remove());
    let (leaves, _loads) = tree();
    assert_near("made afterwards", &shares(&leaves.each_ref(), SPAN), &expected, 0.03);
    Cgroup::at("a/b").write("cpu.weight", "100");
    assert_near(
        "edited",
        &shares(&leaves.each_ref(), SPAN),
        &[9.0, 3.0, 12.0, 8.0].map(|part| part / 32.0),
        0.03,
    );
}

#[test]
fn an_idle_cgroup_gets_only_what_is_left() {
    let _lab = Lab::start();
    let (idle, normal) = (Cgroup::make("idle").with("cpu.idle", "1"), Cgroup::make("normal"));
    let _loads = [idle.spin(4), normal.spin(1)];
    let _agent = holds_as_under_stock(&[&idle, &normal], &[0.0, 1.0], 0.015);
    idle.write("cpu.idle", "0");
    assert_near("no longer idle", &shares(&[&idle, &normal], SPAN), &[0.5, 0.5], 0.03);
    normal.write("cpu.idle", "1");
    assert_near("the other way round", &shares(&[&idle, &normal], SPAN), &[1.0, 0.0], 0.015);
}

#[test]
fn nice_and_sched_idle_hold() {
    let _lab = Lab::without_controllers();
    let cgroups = ["normal", "nice", "idle"].map(Cgroup::make);
    let loads = cgroups.each_ref().map(|cgroup| cgroup.spin(1));
    shell(&format!("renice 5 -p {}; chrt --idle --pid 0 {}", loads[1].id(), loads[2].id()));
    let _agent = holds_as_under_stock(&cgroups.each_ref(), &[0.752, 0.246, 0.002], 0.02);
    shell(&format!("renice -5 -p {}", loads[1].id()));
    assert_near("edited", &shares(&cgroups.each_ref(), SPAN), &[0.247, 0.753, 0.0], 0.02);
}

#[test]
fn an_interactive_task_wakes_promptly_beside_hogs() {
    let _lab = Lab::start();
    let agent = Agent::start();
    agent.attach();
    let hogs = Cgroup::make("hogs");
    let _load = hogs.spin(16);
    for cgroup in [Cgroup::make("shell"), hogs] {
        let responses: Vec<Duration> = cgroup.run("periodic 100us 10100us 200").report();
        assert!(
            percentile(&responses[1..], 0.99) < us(300),
            "{}: {:?}",
            cgroup.name(),
            percentile(&responses, 0.99)
        );
    }
}

#[test]
fn weights_and_caps_inside_a_path_hold() {
    for (algorithm, total) in [("hard", 0.6), ("floor", 1.0), ("iris", 1.0)] {
        let _lab = Lab::start();
        let agent = Agent::start();
        agent.path("path", &format!("cpu.reserve=0.6 cpu.algorithm={algorithm}"));
        let (light, heavy) = (Cgroup::make("path/light"), Cgroup::make("path/deep/heavy"));
        Cgroup::at("path/deep").write("cpu.weight", "300");
        let _loads = [light.spin(5), heavy.spin(1)];
        assert_near(algorithm, &shares(&[&light, &heavy], SPAN), &[total / 4.0, total * 0.75], 0.03);
        heavy.write("cpu.max", "10000");
        assert_near(algorithm, &shares(&[&light, &heavy], SPAN), &[total - 0.1, 0.1], 0.01);
        light.write("cpu.max", "20000");
        assert_near(algorithm, &shares(&[&light, &heavy], SPAN), &[0.2, 0.1], 0.01);
    }
}

#[test]
fn a_cap_above_a_path_bounds_what_it_takes_beyond_its_budget() {
    let _lab = Lab::start();
    let agent = Agent::start();
    Cgroup::make("capped").write("cpu.max", "50000");
    let path = agent.path("capped/path", "cpu.reserve=0.2");
    let _load = path.spin(2);
    for algorithm in ["floor", "iris", "cbs"] {
        pathctl(&format!("set capped-path cpu.algorithm={algorithm}")).succeeded();
        assert_near(algorithm, &shares(&[&path], SPAN), &[0.5], 0.01);
    }
}

#[test]
fn a_sibling_cannot_drain_a_shared_cap_from_under_a_reservation() {
    let _lab = Lab::start();
    let agent = Agent::start();
    let parent = Cgroup::make("shared").with("cpu.max", "50000");
    let (path, greedy) =
        (agent.hard("shared/path", "3ms/10ms"), Cgroup::make("shared/greedy").with("cpu.weight", "10000"));
    let _load = greedy.spin(8);
    let mut recorder = path.prepare("record 3s");
    recorder.begin(now());
    assert_near("shares", &shares(&[&path, &parent], SPAN), &[0.3, 0.5], 0.01);
    assert_eq!(supply::worst_deficit(&recorder.report::<Vec<_>>(), ms(3), ms(10)), Duration::ZERO);

    agent.attach();
    pathctl("release shared-path").succeeded();
    assert_near("given back", &shares(&[&greedy], SPAN), &[0.5], 0.01);
}

#[test]
fn lowering_a_cap_later_wins_and_is_reported_as_shortfall() {
    let _lab = Lab::start();
    let agent = Agent::start();
    let path = agent.path("slice/path", "cpu.reserve=0.5");
    let _load = path.spin(1);
    Cgroup::at("slice").write("cpu.max", "20000");
    let lowered = now();
    assert_near("share", &shares(&[&path], SPAN), &[0.2], 0.01);
    let owed = agent.metrics().sum("cpu_shortfall_seconds_total{path=\"slice-path\",cause=\"cpu_max\"}");
    assert_near("owed", &[owed / (now() - lowered).as_secs_f64()], &[0.3], 0.03);
    assert!(pathctl("show slice-path").succeeded().contains("cut by cpu.max of /slice"));

    Cgroup::at("slice").write("cpu.max", "max");
    let _hogs = Cgroup::make("hogs").with("cpu.weight", "10000").spin(1);
    assert_near("lifted", &shares(&[&path], SPAN), &[0.5], 0.01);
}
