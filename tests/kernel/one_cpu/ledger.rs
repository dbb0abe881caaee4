//! What is counted, and to whom.

use pathwarden_tests::*;
use rustix::process::Signal;
use std::net::TcpListener;

const MIB: f64 = (1 << 20) as f64;

#[test]
fn each_resource_is_counted_to_its_path_and_its_owner() {
    let lab = Lab::with_all_controllers();
    let agent = Agent::start();
    pathctl("owner create shop").succeeded();
    let (web, idle) = (agent.path("web", "owner=shop"), agent.path("idle", "owner=shop"));
    let _sink = TcpListener::bind("127.0.0.1:9000").unwrap();
    let _bystander = idle.hold("threads 0");

    let mut loads = Vec::new();
    for (what, measure, growth, tolerance) in [
        ("datagrams 50", "net_sent_packets", 50.0, 0.0),
        ("datagrams 50", "net_received_packets", 50.0, 0.0),
        ("datagrams 50", "net_sent_bytes", 50.0 * 1028.0, 0.0),
        ("datagrams 50", "net_received_bytes", 50.0 * 1028.0, 0.0),
        ("memory 16", "memory_user_bytes", 16.0 * MIB, MIB),
        ("pipes 64", "memory_kernel_bytes", 4.0 * MIB, MIB),
        ("unsent 9000", "socket_buffer_bytes", 3.0 * MIB, 2.0 * MIB),
        ("threads 9", "threads", 10.0, 0.0),
        // With its standard three.
        ("descriptors 200", "descriptors", 203.0, 0.0),
        ("sockets 7", "sockets", 7.0, 0.0),
        ("timers 6", "timers", 6.0, 0.0),
        ("semaphores 5", "semaphores", 5.0, 0.0),
        ("shared-memory 2", "shared_memory_bytes", 2.0 * MIB, 0.0),
    ] {
        let before = agent.usage("web", measure);
        loads.push(web.hold(what));
        assert_near(measure, &[agent.usage("web", measure) - before], &[growth], tolerance);
    }
    let disk = lab.disk();
    let script = format!(
        "dd if=/dev/zero of={disk} bs=1M count=3 oflag=direct; dd if={disk} of=/dev/null bs=1M count=2 iflag=direct"
    );
    Outcome::of(&mut web.command(&script)).succeeded();
    assert_eq!(
        ["io_written_bytes", "io_read_bytes"].map(|measure| agent.usage("web", measure)),
        [3.0 * MIB, 2.0 * MIB]
    );

    let metrics = agent.metrics();
    for name in
        ["threads", "descriptors", "memory_user_bytes", "io_written_bytes_total", "net_sent_bytes_total"]
    {
        let [paths, owner] =
            ["", "owner_"].map(|prefix| metrics.sum(&format!("{prefix}{name}{{owner=\"shop\"}}")));
        assert!(paths > 0.0 && paths == owner, "{name}: {paths} and {owner}");
    }
    assert_eq!([agent.usage("idle", "threads"), agent.usage("idle", "net_sent_bytes")], [1.0, 0.0]);
    pathctl("kill web").succeeded();
}

#[test]
fn cpu_time_is_split_into_reserved_spare_waiting_and_throttled() {
    let _lab = Lab::start();
    let agent = Agent::start();
    let paths = [
        agent.hard("hard", "0.2"),
        // With the same period it could be due just before the hard path, which would then spend up
        // to a millisecond of each period waiting its turn, and not throttled.
        agent.path("floor", "cpu.reserve=2ms/20ms"),
        agent.path("capped", "").with("cpu.max", "1000 10000"),
    ];
    let _loads = paths.each_ref().map(|path| path.spin(1));
    let expected = [
        ("hard", "guaranteed", 0.2),
        ("hard", "spare", 0.0),
        ("hard", "throttled", 0.8),
        ("hard", "waiting", 0.8),
        ("floor", "guaranteed", 0.1),
        ("floor", "spare", 0.6),
        ("floor", "waiting", 0.3),
        ("floor", "throttled", 0.0),
        ("capped", "spare", 0.1),
        ("capped", "waiting", 0.9),
    ];
    let read = || (agent.metrics(), now());
    let (before, (), after) = (read(), std::thread::sleep(ms(2000)), read());
    let rate = |path: &str, kind: &str| {
        let selector = format!("cpu_{kind}_seconds_total{{path=\"{path}\"}}");
        (after.0.sum(&selector) - before.0.sum(&selector)) / (after.1 - before.1).as_secs_f64()
    };
    expected.iter().for_each(|&(path, kind, share)| {
        assert_near(
            &format!("{path} {kind}, with {} owed", rate("hard", "shortfall")),
            &[rate(path, kind)],
            &[share],
            0.03,
        )
    });
    assert!(rate("capped", "throttled") > 0.5);
}

#[test]
fn an_unknown_figure_is_absent() {
    let _lab = Lab::start();
    let agent = Agent::start();
    let _load = agent.path("web", "").hold("memory 1");
    let (usage, metrics) = (&agent.show("web")["usage"], agent.metrics().text);
    assert_eq!(usage["threads"], 1.0);
    for measure in ["memory_user_bytes", "socket_buffer_bytes", "io_read_bytes", "cpu_guaranteed_seconds"] {
        assert!(
            usage.get(measure).is_none() && !metrics.contains(&format!("\npathwarden_{measure}")),
            "{measure}"
        );
    }
}

#[test]
fn a_dead_paths_usage_stays_with_its_owner_and_nothing_is_charged_twice() {
    let _lab = Lab::with_all_controllers();
    let mut agent = Agent::start();
    pathctl("owner create shop").succeeded();
    let inner = Cgroup::make("outer/inner");
    inner.run("record 100ms").wait();
    // What a cgroup used before it was a path is not the owner's, however often it is adopted.
    let (_outer, _inner) = (agent.path("outer", "owner=shop"), agent.path("outer/inner", "owner=shop"));
    inner.run("record 200ms").wait();
    let holder = inner.hold("memory 8");
    assert!(
        agent.usage("outer-inner", "memory_user_bytes") > 8.0 * MIB
            && agent.usage("outer", "memory_user_bytes") < MIB
    );
    drop(holder);
    pathctl("release outer-inner").succeeded();
    pathctl("create again cgroup=/outer/inner owner=shop").succeeded();
    pathctl("run owner=shop -- load record 100ms").succeeded();

    let expected = inner.usage().as_secs_f64() - 0.1;
    for _ in 0..2 {
        assert_near(
            "the owner's",
            &[agent.metrics().sum("owner_cpu_usage_seconds_total{owner=\"shop\"}")],
            &[expected],
            0.02,
        );
        agent.end(Signal::USR1);
        agent = Agent::start();
    }
}

/// The first table of the paper on Escort, which accounts for every cycle of a web server.
#[test]
fn paths_idle_and_interrupts_account_for_nearly_all_the_time_of_a_busy_nginx() {
    let _lab = Lab::start();
    let agent = Agent::start();
    let (server, clients) = (agent.path("nginx", "cpu.reserve=0.3"), agent.path("clients", ""));
    let (_nginx, mut browser) = (nginx::start(&server), clients.run("browse"));
    let read = || {
        let metrics = agent.metrics();
        let rows = ["paths", "idle", "interrupts", "unclaimed"]
            .map(|row| metrics.sum(&format!("host_cpu_seconds_total{{use=\"{row}\"}}")));
        (rows, now())
    };
    // The server has read its files, and the kernel has finished loading the hooks.
    std::thread::sleep(ms(1000));
    let (before, (), after) = (read(), std::thread::sleep(ms(5000)), read());
    let [paths, idle, interrupts, unclaimed] =
        [0, 1, 2, 3].map(|row| (after.0[row] - before.0[row]) / (after.1 - before.1).as_secs_f64());
    println!("paths {paths:.4}, idle {idle:.4}, interrupts {interrupts:.4}, unclaimed {unclaimed:.4}");
    assert!(browser.is_running() && paths > 0.1 && idle > 0.1 && interrupts > 0.02);
    assert_near(
        "without and with the unclaimed row",
        &[paths + idle + interrupts, paths + idle + interrupts + unclaimed],
        &[1.0, 1.0],
        0.005,
    );
}
