//! A stock kernel that was built without sched_ext.

use pathwarden_tests::*;

#[test]
fn without_sched_ext_the_agent_still_counts_and_refuses_reservations_plainly() {
    let _lab = Lab::start();
    let agent = Agent::start();
    pathctl("create web cpu.reserve=0.1").failed(1, "has no sched_ext");
    pathctl("run cpu.reserve=0.1 -- true").failed(125, "has no sched_ext");
    pathctl("create web domain.kind=dedicated").failed(1, "need Linux 6.18");
    assert_eq!(agent.status()["scheduler"]["state"], "unavailable");
    let doctor = pathctl("doctor");
    assert!(doctor.status == Some(1) && doctor.stdout.contains("CONFIG_SCHED_CLASS_EXT"), "{doctor:?}");

    let cgroup = agent.path("web", "");
    cgroup.run("record 500ms").wait();
    let counted = agent.metrics().sum("cpu_usage_seconds_total{path=\"web\"}");
    assert_near("usage", &[counted / cgroup.usage().as_secs_f64()], &[1.0], 0.01);
    pathctl("run -- true").succeeded();
}

#[test]
fn a_reservation_in_a_file_is_shown_as_suspended() {
    let lab = Lab::start();
    lab.configure("web.toml", "[path.web]\ncpu.reserve = 0.1");
    let _agent = Agent::start();
    assert!(pathctl("show web").succeeded().contains("suspended: this kernel"));
}

#[test]
fn without_sched_ext_limits_hold_but_for_run_time() {
    let _lab = Lab::start();
    let agent = Agent::start();
    pathctl(&format!("create web {}", limit("run_time", "1s", "kill"))).failed(1, "has no sched_ext");
    for (resource, max, load) in [
        ("cpu_time", "500ms", "spin 2"),
        ("memory", "16M", "hold memory 32"),
        ("semaphores", "2", "hold semaphores 3"),
    ] {
        assert!(!agent.path(resource, &limit(resource, max, "kill")).run(load).wait().success());
        assert_eq!(agent.await_event(resource, "kill")["problems"], serde_json::json!([]));
    }
    assert_near("CPU time", &[agent.usage("cpu_time", "cpu_usage_seconds")], &[0.6], 0.1);
    assert_eq!(agent.usage("semaphores", "semaphores"), 0.0);
}

#[test]
fn without_sched_ext_the_gate_admits_by_class() {
    let (lab, wire) = (Lab::start(), wire::Wire::lay());
    lab.configure("network.toml", wire::NETWORK);
    let agent = Agent::start();
    let _server =
        agent.path("web", "net.syn.untrusted.half_open=8 net.syn.untrusted.overflow=drop").serve("80");
    wire.under_attack(80, 200, || {
        wait_until("the class is full", ms(10_000), || wire::half_open("").len() == 8);
        assert!(wire.fetches(wire::TRUSTED[0], 80) && !wire.fetches(wire::STRANGERS[0], 80));
        assert_eq!(wire::half_open("").len(), 8);
    });
}
