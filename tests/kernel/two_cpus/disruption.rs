//! CPUs that go, cpusets and pinning that change, and real-time hogs.

use pathwarden_tests::*;
use serde_json::json;
use std::time::Duration;

const SPAN: Duration = ms(2000);

fn owed(agent: &Agent, path: &str, cause: &str) -> f64 {
    agent.show(path)["shortfall_seconds"][cause].as_f64().unwrap()
}

#[test]
fn when_a_cpu_goes_the_oldest_paths_keep_their_guarantee_and_the_rest_are_owed() {
    let lab = Lab::start();
    let agent = Agent::start();
    agent.hard("filler", "10ms/100ms");
    let (older, newer, hogs) =
        (agent.hard("older", "60ms/100ms"), agent.hard("newer", "60ms/100ms"), Cgroup::make("hogs"));
    assert_eq!(agent.server_cpus("older"), [1]);
    let _loads = [older.spin(1), newer.spin(1), hogs.spin(4)];

    lab.set_online(1, false);
    assert_eq!((agent.server_cpus("older"), &agent.status()["unadmitted"]), (vec![0], &json!(["newer"])));
    assert_near("one CPU", &shares(&[&older], SPAN), &[0.6], 0.04);
    assert!(owed(&agent, "newer", "capacity") > 0.5);

    lab.set_online(1, true);
    assert_eq!(agent.status()["unadmitted"], json!([]));
    assert_near("two CPUs", &shares(&[&older, &newer], SPAN), &[0.6, 0.6], 0.04);
}

#[test]
fn servers_follow_a_cpuset_that_is_edited() {
    let _lab = Lab::start();
    let agent = Agent::start();
    let (path, hogs) = (agent.hard("set/path", "50ms/100ms"), Cgroup::make("hogs"));
    let _loads = [path.spin(1), hogs.spin(4)];
    for cpu in [1, 0] {
        Cgroup::at("set").write("cpuset.cpus", &cpu.to_string());
        assert_near("share", &shares(&[&path], SPAN), &[0.5], 0.04);
        assert_eq!(agent.server_cpus("set-path"), [cpu]);
    }
}

#[test]
fn servers_follow_pinned_threads() {
    let _lab = Lab::start();
    let agent = Agent::start();
    let (path, hogs) = (agent.hard("path", "50ms/100ms"), Cgroup::make("hogs"));
    let loads = [path.spin(2), hogs.spin(4)];
    for cpu in [1, 0] {
        shell(&format!("taskset --all-tasks -pc {cpu} {}", loads[0].id()));
        assert_near("share", &shares(&[&path], SPAN), &[0.5], 0.04);
        assert_eq!(agent.server_cpus("path"), [cpu]);
    }
}

#[test]
fn threads_pinned_to_a_full_cpu_are_owed_their_time_and_displace_nobody() {
    let _lab = Lab::start();
    let agent = Agent::start();
    let (pinned, resident) = (agent.hard("pinned", "50ms/100ms"), agent.hard("resident", "80ms/100ms"));
    resident.write("cpuset.cpus", "1");
    let loads = [pinned.spin(1), resident.spin(1)];
    shell(&format!("taskset -pc 1 {}", loads[0].id()));
    let started = now();
    assert_near("the resident", &shares(&[&resident], SPAN), &[0.8], 0.04);
    assert_near("owed", &[owed(&agent, "pinned", "affinity") / (now() - started).as_secs_f64()], &[0.5], 0.1);
}

#[test]
fn a_pinned_realtime_hog_is_named_in_the_shortfall_and_the_host_recovers() {
    let mut lab = Lab::start();
    // Before Linux 7.0 nothing runs beside such a hog, so the watchdog fires.
    let sheltered = !shell("uname -r").starts_with("6.");
    if !sheltered {
        lab.expect_ejection();
    }
    let agent = Agent::start();
    Cgroup::make("path").write("cpuset.cpus", "1");
    let path = agent.hard("path", "50ms/100ms");
    let _load = path.spin(1);
    shell("cp /usr/local/bin/load /run/glutton");
    let mut hog = Process::loaded_by(
        std::process::Command::new("taskset").args("-c 1 chrt --fifo 10 /run/glutton spin 1".split(' ')),
    );
    hog.begin(now());

    let read = || (owed(&agent, "path", "realtime"), path.usage().as_secs_f64(), now().as_secs_f64());
    std::thread::sleep(ms(2000));
    let before = read();
    std::thread::sleep(ms(5000));
    let after = read();
    let [lost, had] = [after.0 - before.0, after.1 - before.1].map(|time| time / (after.2 - before.2));
    assert!(had < 0.1 && (had > 0.03 || !sheltered), "the hog left it {had}");
    assert_near(&format!("what it had and is owed, in {}", agent.show("path")), &[had + lost], &[0.5], 0.05);
    assert!(pathctl("show path").succeeded().contains("last to \"glutton\""));
    assert!(pathctl("doctor").stdout.contains("real-time thread \"glutton\""));

    // Past the watchdog's 30 s, and the 15 s between its rounds.
    std::thread::sleep(ms(40_000));
    drop(hog);
    wait_until("the path is active", ms(90_000), || agent.show("path")["state"] == "active");
    assert_near("share", &shares(&[&path], SPAN), &[0.5], 0.04);
}
