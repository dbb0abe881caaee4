//! Each limit and each action, with the agent there and away.

use pathwarden_tests::*;
use rustix::process::Signal;
use serde_json::json;
use std::net::TcpListener;
use std::os::unix::process::ExitStatusExt;

fn is_frozen(cgroup: &Cgroup) -> bool {
    cgroup.figure("cgroup.events", "frozen") == 1
}

#[test]
fn each_resources_limit_kills_the_path_that_passes_it_and_not_one_that_stays_within() {
    let lab = Lab::with_all_controllers();
    let agent = Agent::start();
    let _sink = TcpListener::bind("127.0.0.1:9000").unwrap();
    let write = |count| {
        format!(
            "dd if=/dev/zero of={} bs=1M count={count} oflag=direct status=none; exec sleep 99",
            lab.disk()
        )
    };
    let load = |arguments: &str| format!("exec load {arguments} </dev/null >/dev/null");
    for (resource, max, within, over) in [
        ("cpu_time", "50ms", load("hold memory 1"), load("nap 2")),
        ("run_time", "20ms", load("nap 1"), load("spin 1")),
        ("wall_time", "1s", load("hold memory 1"), load("hold memory 1")),
        ("memory", "16M", load("hold memory 8"), load("hold memory 32")),
        ("kernel_memory", "2M", load("hold pipes 4"), load("hold pipes 64")),
        ("socket_buffers", "512K", load("hold datagrams 5"), load("hold unsent 9000")),
        ("threads", "10", load("hold threads 9"), load("hold threads 10")),
        ("descriptors", "50", load("hold descriptors 47"), load("hold descriptors 48")),
        ("sockets", "5", load("hold sockets 5"), load("hold sockets 6")),
        ("timers", "5", load("hold timers 5"), load("hold timers 6")),
        ("semaphores", "5", load("hold semaphores 5"), load("hold semaphores 6")),
        ("shared_memory", "2M", load("hold shared-memory 2"), load("hold shared-memory 3")),
        ("block_io", "2M", write(2), write(3)),
        ("net_bytes", "20560", load("hold datagrams 10"), load("hold datagrams 11")),
        ("net_packets", "20", load("hold datagrams 10"), load("hold datagrams 11")),
    ] {
        let cgroup = agent.path(resource, &limit(resource, max, "kill"));
        let mut honest = cgroup.script(&within);
        std::thread::sleep(ms(250));
        assert!(honest.is_running(), "{resource}: {:?}", agent.events().last());
        pathctl(&format!("kill {resource}")).succeeded();

        // This is a new spell, so its totals start afresh.
        let mut offender = cgroup.script(&over);
        wait_until(&format!("{resource} kills"), ms(3000), || !offender.is_running());
        assert_eq!(offender.wait().signal(), Some(libc::SIGKILL));
        let find = || agent.events().into_iter().find(|event| event["rule"] == format!("limit.{resource}"));
        wait_until(&format!("{resource} is recorded"), ms(3000), || find().is_some());
        let event = find().unwrap();
        assert!(event["measured"].as_f64().unwrap() >= 0.96 * event["limit"].as_f64().unwrap(), "{event}");
        assert_eq!((&event["action"], &event["problems"]), (&json!("kill"), &json!([])));
        pathctl(&format!("release {resource}")).succeeded();
    }
    assert_eq!(agent.events().len(), 30);
}

#[test]
fn deny_refuses_threads_and_memory_and_the_path_lives_on() {
    let lab = Lab::start();
    let agent = Agent::start();
    let cgroup = agent.path("web", "limit.threads.max=5 limit.memory.max=16M");
    let mut threaded = cgroup.hold("threads 20");
    assert_eq!(agent.await_event("web", "deny")["rule"], "limit.threads");
    assert_eq!([agent.usage("web", "threads"), agent.usage("web", "thread_denials")], [5.0, 16.0]);

    assert_eq!(cgroup.run("hold memory 32").wait().signal(), Some(libc::SIGKILL));
    wait_until("the denial is recorded", ms(1000), || {
        agent.events().iter().any(|event| event["rule"] == "limit.memory")
    });
    // Cache that can be dropped is no overstep.
    Outcome::of(
        &mut agent
            .path("reader", &limit("memory", "8M", "kill"))
            .command(&format!("head -c 30M {} >/dev/null", lab.disk())),
    )
    .succeeded();
    assert!(threaded.is_running() && agent.events().iter().all(|event| event["action"] == "deny"));
}

#[test]
fn throttle_and_freeze_hold_until_the_limit_is_raised() {
    let _lab = Lab::with_all_controllers();
    let agent = Agent::start();
    let slowed =
        agent.path("slowed", &format!("{} limit.cpu_time.rate=20%", limit("cpu_time", "20ms", "throttle")));
    let frozen = agent.path("frozen", &limit("run_time", "20ms", "freeze"));
    let _loads = [slowed.spin(2), frozen.spin(1)];
    [("slowed", "throttle"), ("frozen", "freeze")]
        .iter()
        .for_each(|(name, action)| drop(agent.await_event(name, action)));
    assert_near("held", &shares(&[&slowed, &frozen], ms(1000)), &[0.2, 0.0], 0.02);
    assert!(is_frozen(&frozen) && agent.show("frozen")["breaches"] == json!({ "run_time": "freeze" }));

    pathctl("set slowed limit.cpu_time.max=1h").succeeded();
    pathctl("set frozen limit.run_time=").succeeded();
    assert_near("let go", &shares(&[&slowed, &frozen], ms(500)), &[0.5, 0.5], 0.03);

    let greedy = agent.path("greedy", &limit("memory", "8M", "throttle"));
    let mut load = greedy.run("hold memory 64");
    agent.await_event("greedy", "throttle");
    assert!(load.is_running() && greedy.figure("memory.current", "") < 32 << 20);
}

#[test]
fn a_dry_run_and_a_log_touch_nothing_and_escalation_waits_for_its_grace() {
    let _lab = Lab::with_all_controllers();
    let agent = Agent::start();
    let tried = format!(
        "{} {} limit.cpu_time.dry_run=true limit.memory.dry_run=true",
        limit("cpu_time", "5ms", "kill"),
        limit("memory", "4M", "kill")
    );
    let (tried, noted) = (agent.path("tried", &tried), agent.path("noted", &limit("run_time", "5ms", "log")));
    let mut loads = [tried.spin(1), tried.hold("memory 8"), noted.spin(1)];
    assert_near("untouched", &shares(&[&tried, &noted], ms(1000)), &[0.5, 0.5], 0.03);
    let mut seen: Vec<_> = agent
        .events()
        .iter()
        .map(|event| format!("{} {} {}", event["rule"], event["action"], event["dry_run"]))
        .collect();
    seen.sort();
    assert_eq!(
        seen,
        [
            r#""limit.cpu_time" "kill" true"#,
            r#""limit.memory" "kill" true"#,
            r#""limit.run_time" "log" false"#
        ]
    );
    assert!(loads.iter_mut().all(Process::is_running));
    drop(loads);

    let warned =
        format!("{} limit.sockets.grace=600ms limit.sockets.then=kill", limit("sockets", "5", "log"));
    let [stubborn, mending] = ["stubborn", "mending"].map(|name| agent.path(name, &warned));
    let (mut survivor, excess, _stays) =
        (mending.hold("sockets 1"), mending.hold("sockets 9"), stubborn.hold("sockets 9"));
    agent.await_event("mending", "log");
    drop(excess);
    let [first, second] =
        ["log", "kill"].map(|action| agent.await_event("stubborn", action)["time"].as_f64().unwrap());
    assert_near("the grace", &[second - first], &[0.66], 0.06);
    std::thread::sleep(ms(300));
    assert!(survivor.is_running());
}

#[test]
fn the_scheduler_stops_a_path_at_its_cpu_limit_without_the_agent_which_acts_on_its_return() {
    let _lab = Lab::with_all_controllers();
    let agent = Agent::start();
    let [total, run, wall, memory] =
        [("cpu_time", "30ms"), ("run_time", "30ms"), ("wall_time", "200ms"), ("memory", "8M")]
            .map(|(resource, max)| agent.path(resource, &limit(resource, max, "kill")));
    let mut loads = [total.prepare("spin 4"), run.prepare("spin 1"), memory.prepare("hold memory 16")];
    let mut sleepers = vec![memory.hold("threads 0")];
    // The ledger is saved a second after it changes.
    std::thread::sleep(ms(1100));
    agent.end(Signal::KILL);

    sleepers.push(wall.hold("threads 0"));
    loads.iter_mut().for_each(|load| load.begin(now()));
    std::thread::sleep(ms(500));
    assert_near(
        "stopped at the limit",
        &[total.usage().as_secs_f64(), run.usage().as_secs_f64()],
        &[0.03, 0.03],
        0.001,
    );
    assert!([&total, &run, &wall, &memory].iter().all(|cgroup| cgroup.is_populated()));

    let agent = Agent::start();
    for (name, cgroup) in [("cpu_time", total), ("run_time", run), ("wall_time", wall), ("memory", memory)] {
        assert_eq!(agent.await_event(name, "kill")["rule"], format!("limit.{name}"));
        assert!(!cgroup.is_populated());
    }
}

#[test]
fn a_lost_ring_of_the_bell_loses_no_action() {
    let _lab = Lab::start();
    let agent = Agent::start();
    let cgroup = agent.path("web", &limit("run_time", "20ms", "kill"));
    let mut load = cgroup.prepare("spin 1");
    std::thread::sleep(ms(100));
    agent.0.signal(Signal::STOP);
    load.begin(now());
    std::thread::sleep(ms(100));
    assert_eq!(steal_rings(), 1);
    assert!(load.is_running());
    agent.0.signal(Signal::CONT);
    agent.await_event("web", "kill");
    assert!(!load.is_running());
}

/// Takes what is in the bell's buffer before the agent can.
fn steal_rings() -> usize {
    let map =
        libbpf_rs::MapHandle::from_pinned_path(shell("echo /sys/fs/bpf/pathwarden-accounts/*/bell").trim())
            .unwrap();
    let mut builder = libbpf_rs::RingBufferBuilder::new();
    builder.add(&map, |_| 0).unwrap();
    builder.build().unwrap().consume_raw() as usize
}

#[test]
fn time_in_interrupts_is_not_held_against_a_path() {
    let _lab = Lab::start();
    let agent = Agent::start();
    let cgroup = agent.path("web", &limit("cpu_time", "100ms", "kill"));
    let mut load = cgroup.prepare("chatter");
    // Its exit would add to the cgroup's count.
    agent.0.signal(Signal::STOP);
    load.begin(now());
    std::thread::sleep(ms(300));
    let used = cgroup.usage().as_secs_f64();
    agent.0.signal(Signal::CONT);
    let interrupted = agent.usage("web", "cpu_interrupted_seconds");
    assert!(interrupted > 0.015, "{interrupted}");
    assert_near("its own time", &[used - interrupted], &[0.1], 0.001);
}

#[test]
fn borrowed_cgroup_settings_are_only_tightened_and_always_given_back() {
    let _lab = Lab::with_all_controllers();
    let mut agent = Agent::start();
    let cgroup = Cgroup::make("web").with("pids.max", "7").with("memory.max", "64M");
    let knobs = || ["pids.max", "memory.max", "cgroup.freeze"].map(|file| cgroup.figure(file, ""));
    let (own, borrowed) = ([7, 64 << 20, 0], [7, 32 << 20, 1]);
    let create = format!(
        "create web cgroup=/web limit.threads.max=9 limit.memory.max=32M {}",
        limit("sockets", "0", "freeze")
    );
    let _load = cgroup.hold("sockets 1");
    let is_borrowed = || wait_until("the limits hold", ms(1000), || knobs() == borrowed);

    pathctl(&create).succeeded();
    is_borrowed();
    pathctl("release web").succeeded();
    assert_eq!(knobs(), own);

    pathctl(&create).succeeded();
    is_borrowed();
    agent.end(Signal::USR1);
    agent = Agent::start();
    assert_eq!(knobs(), borrowed);
    agent.end(Signal::TERM);
    assert_eq!((knobs(), shell("ls /sys/fs/bpf | grep -c pathwarden || true").trim()), (own, "0"));

    agent = Agent::start();
    is_borrowed();
    agent.end(Signal::KILL);
    pathctl("off").succeeded();
    assert_eq!(knobs(), own);
    let _agent = Agent::start();
    assert!(knobs() == own && pathctl("show web").succeeded().contains("Pathwarden is off"));
    pathctl("run limit.threads.max=9 -- true").failed(125, "Pathwarden is off");
    pathctl("on").succeeded();
    is_borrowed();
}

#[test]
fn slow_silent_and_flooding_clients_do_not_delay_a_kill() {
    let lab = Lab::start();
    lab.configure("crowd.toml", &(0..100).map(|number| format!("[path.p{number}]\n")).collect::<String>());
    let agent = Agent::start();
    let cgroup = agent.path("web", &limit("wall_time", "100ms", "kill"));
    let mut pests = [0, 1000].map(|uid| Process::loaded_by(&mut as_user(uid, "load pester")));
    pests.iter().for_each(|pest| Cgroup::make("pests").adopt(pest));
    pests.iter_mut().for_each(|pest| (pest.begin(now()), pest.await_word()).1);
    for _ in 0..5 {
        assert_eq!(cgroup.run("hold threads 0").wait().signal(), Some(libc::SIGKILL));
        std::thread::sleep(ms(50));
    }
    assert!(pests.iter_mut().all(Process::is_running));
    drop(pests);
    let lateness: Vec<_> =
        agent.events().iter().map(|event| event["measured"].as_f64().unwrap() - 0.1).collect();
    // One period of the system server.
    assert_near("how late each kill was", &lateness, &[0.0; 5], 0.01);
}
