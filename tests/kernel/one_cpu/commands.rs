//! `pathctl` and the control socket, as an operator meets them.

use pathwarden_tests::*;
use rustix::process::Signal;
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;

/// Everything that a command could have changed.
fn state(agent: &Agent) -> (Value, String, Option<String>) {
    let paths = pathctl("list --json").json();
    let paths = paths
        .as_array()
        .unwrap()
        .iter()
        .map(|path| json!([path["name"], path["settings"], path["reservation"]]));
    let disk = shell(
        "cd /var/lib/pathwarden; find . -type f | sort | xargs -r cat; find /sys/fs/cgroup -type d | sort",
    );
    (json!([paths.collect::<Vec<_>>(), agent.status()["cpus"]]), disk, scheduler())
}

#[test]
fn run_gives_a_forking_threaded_program_its_cpu_beside_any_load() {
    let _lab = Lab::start();
    let agent = Agent::start();
    let _hogs = Cgroup::make("hogs").with("cpu.weight", "10000").spin(8);
    let _job = Process::spawn(&mut job(
        "--name job cpu.reserve=2ms/10ms",
        "(load spin 3 & load fork & wait) >/dev/null",
    ));
    wait_until("the job is a path", ms(60_000), || pathctl("show job").status == Some(0));

    let guaranteed = || (agent.metrics().sum("cpu_guaranteed_seconds_total{path=\"job\"}"), now());
    let before = guaranteed();
    assert_near("by the kernel", &shares(&[&Cgroup::at("pathwarden/job")], ms(3000)), &[0.2], 0.005);
    let after = guaranteed();
    assert_near("by the metrics", &[(after.0 - before.0) / (after.1 - before.1).as_secs_f64()], &[0.2], 0.01);
}

#[test]
fn run_keeps_the_terminal_signals_and_exit_status() {
    let _lab = Lab::start();
    let _agent = Agent::start();
    assert_eq!(Outcome::of(&mut job("cpu.reserve=0.5", "exit 42")).status, Some(42));

    let in_foreground =
        "test -t 0 && test -t 1 && read -a stat </proc/self/stat && test ${stat[4]} = ${stat[7]}";
    let mut on_terminal = Command::new("script");
    on_terminal.args(["--quiet", "--return", "--command", "pathctl run -- bash -c \"$CHECK\"", "/dev/null"]);
    Outcome::of(on_terminal.env("CHECK", in_foreground)).succeeded();

    let mut trapping =
        Process::spawn(&mut job("", "trap 'exit 7' TERM; touch /run/trapping; sleep 1000 & wait"));
    wait_until("the trap is set", ms(10_000), || Path::new("/run/trapping").exists());
    trapping.signal(Signal::TERM);
    assert_eq!(trapping.wait().code(), Some(7));

    let mut piped = Process::spawn(&mut job("", "kill -PIPE $$; exit 0"));
    assert_eq!(piped.wait().signal(), Some(libc::SIGPIPE));
}

#[test]
fn run_never_runs_the_command_unprotected() {
    let _lab = Lab::start();
    pathctl("run cpu.reserve=0.5 -- touch /run/ran").failed(125, "no agent");
    let _agent = Agent::start();
    pathctl("run cpu.reserve=0.95 -- touch /run/ran").failed(125, "the most that fits is 9ms/10ms");
    pathctl("run cpu.reserve=lots -- touch /run/ran").failed(125, "cpu.reserve");
    pathctl("run cpu.reserve=0.5 touch /run/ran").failed(125, "KEY=VALUE");
    pathctl("run --dry-run cpu.reserve=0.5 -- touch /run/ran").succeeded();
    assert!(!Path::new("/run/ran").exists());
    pathctl("run -- /no/such/program").failed(127, "/no/such/program");
    pathctl("run -- /etc/passwd").failed(126, "Permission denied");
}

#[test]
fn a_job_ends_with_its_command_and_leaves_nothing() {
    let _lab = Lab::start();
    let agent = Agent::start();
    // Each needs the bandwidth and the name of the one before.
    for _ in 0..3 {
        Outcome::of(&mut job("--name job cpu.reserve=0.9", "setsid sleep 1000 >/dev/null 2>&1 &"))
            .succeeded();
    }
    wait_until("all of it has gone", ms(5000), || {
        Cgroup::at("pathwarden").children().is_empty() && scheduler().is_none()
    });
    assert_eq!(agent.status()["paths"], 0);
    assert_eq!(shell("ls /run/pathwarden/jobs /var/lib/pathwarden/paths | grep -c json || true").trim(), "0");
}

#[test]
fn release_lets_the_processes_go_on() {
    let _lab = Lab::start();
    let agent = Agent::start();
    agent.attach();
    pathctl("create cpu.max cpu.reserve=0.1 cpu.algorithm=hard").succeeded();
    let cgroup = Cgroup::at(agent.show("cpu.max")["cgroup"].as_str().unwrap());
    let spinner = cgroup.spin(1);
    assert_near("reserved", &shares(&[&cgroup], ms(500)), &[0.1], 0.01);
    pathctl("set cpu.max cpu.reserve=0.3").succeeded();
    assert_near("changed", &shares(&[&cgroup], ms(500)), &[0.3], 0.01);
    pathctl("release cpu.max").succeeded();
    assert_near("released", &shares(&[&cgroup], ms(500)), &[1.0], 0.02);

    pathctl("run --name cpu.max -- true").failed(125, "processes of a released path");
    drop(spinner);
    wait_until("the empty cgroup is removed", ms(1000), || !cgroup.folder().exists());
}

#[test]
fn bad_requests_name_their_cause_and_change_nothing() {
    let _lab = Lab::start();
    let agent = Agent::start();
    agent.path("web", "cpu.reserve=0.5");
    Cgroup::make("capped").with("cpu.max", "20000 100000");
    let before = state(&agent);
    for (line, status, cause) in [
        (
            "create db cpu.reserve=0.6",
            1,
            "CPU 0 has 0.4 left of 0.9 (web holds 0.5); the most that fits is 4ms/10ms",
        ),
        ("set web cpu.reserve=0.95", 1, "the most that fits is 9ms/10ms"),
        ("create db cgroup=/capped/db cpu.reserve=0.3", 1, "cpu.max of /capped allows 0.2"),
        ("create db cpu.reserve=0.2 cpu.parallel=2", 1, "asks for 2 CPUs and it may use 1"),
        ("create db cpu.reserve=0ms/10ms", 2, "a budget of zero"),
        ("set web cpu.reserve=2/10ms", 2, "has no unit"),
        ("set web cpu.reserve=0.1 cpu.algoritm=hard", 2, "did you mean cpu.algorithm?"),
        ("set web bogus=", 2, "unknown key"),
        ("create db pod=db", 2, "is not NAMESPACE/NAME"),
        ("create db limit.sockets.max=9 limit.sockets.action=deny", 2, "deny cannot work on sockets"),
        ("set web limit.cpu_time.max=1s", 2, "say what happens at the limit"),
        ("set web owner=shop", 1, "owner \"shop\", which would not exist"),
        ("kill db", 1, "there is no path \"db\""),
        ("create db cgroup=/web/../etc", 2, "is not a cgroup"),
        ("create db cgroup=/web/cpu.stat", 2, "names a file"),
        ("create db cgroup=/web", 1, "it belongs to path \"web\""),
        ("create web", 1, "already exists"),
        ("create ../db", 2, "is not a path name"),
        ("release db", 1, "there is no path \"db\""),
    ] {
        pathctl(line).failed(status, cause);
        assert_eq!(state(&agent), before, "{line}");
    }
}

#[test]
fn a_dry_run_gives_the_answer_and_changes_nothing() {
    let lab = Lab::start();
    let agent = Agent::start();
    agent.path("web", "");
    let before = state(&agent);
    lab.configure("db.toml", "[path.db]\ncpu.reserve = 0.3");
    for line in ["create db cpu.reserve=0.3", "set web cpu.reserve=0.3", "reload"] {
        let reply = pathctl(&format!("{line} --dry-run --json")).json();
        assert_eq!(
            reply["paths"][0]["reservation"]["servers"],
            json!([{ "cpu": 0, "budget_seconds": 0.003 }])
        );
    }
    pathctl("release web --dry-run").succeeded();
    pathctl("off --dry-run").succeeded();
    pathctl("create db cpu.reserve=1 --dry-run").failed(1, "the most that fits");
    assert_eq!(state(&agent), before);
}

#[test]
fn an_unprivileged_caller_can_read_and_change_nothing() {
    let lab = Lab::start();
    lab.configure("web.toml", "[path.web]\ncpu.reserve = 0.5");
    let agent = Agent::start();
    agent.path("db", "");
    let before = state(&agent);
    let nobody = |line: &str| pathctl_as(65534, line);
    for line in [
        "create x",
        "set web cpu.reserve=0.1",
        "release db",
        "kill db",
        "destroy web",
        "owner create x",
        "owner kill root",
        "reload",
        "off",
        "on",
    ] {
        nobody(line).failed(1, "only root");
    }
    nobody("run -- true").failed(125, "only root");
    ["list", "show web", "status", "events", "owner list", "check /etc/pathwarden"]
        .into_iter()
        .for_each(|line| drop(nobody(line).succeeded()));
    assert_eq!(state(&agent), before);
}

#[test]
fn the_socket_speaks_varlink_and_survives_nonsense() {
    let _lab = Lab::start();
    let _agent = Agent::start();
    let mut stream = BufReader::new(UnixStream::connect("/run/pathwarden/control").unwrap());
    let mut call = |request: &[u8]| {
        stream.get_mut().write_all(request).unwrap();
        let mut reply = Vec::new();
        stream.read_until(0, &mut reply).unwrap();
        serde_json::from_slice::<Value>(&reply[..reply.len() - 1]).unwrap()
    };
    assert_eq!(
        call(b"{\"method\":\"org.varlink.service.GetInfo\"}\0")["parameters"]["interfaces"][0],
        "io.pathwarden"
    );
    assert_eq!(call(b"{\"method\":\"io.pathwarden.Fly\"}\0")["error"], "org.varlink.service.MethodNotFound");
    assert_eq!(call(b"\xff\xfe\0")["error"], "io.pathwarden.Invalid");
    let create = b"{\"method\":\"io.pathwarden.Create\",\"parameters\":{\"name\":\"a\",\"settings\":null}}\0";
    assert_eq!(call(create)["parameters"]["paths"][0]["state"], "unreserved");
    assert!(
        call(&vec![b' '; (1 << 20) + 1])["parameters"]["message"].as_str().unwrap().contains("at most 1 MiB")
    );
    pathctl("show a").succeeded();
}

#[test]
fn the_agent_takes_its_folders_from_options_and_runs_once_per_host() {
    let _lab = Lab::start();
    shell("mkdir -p /run/own/config; echo '[path.web]' >/run/own/config/a.toml");
    let _agent = Agent::start_as(
        "pathwarden --config /run/own/config --state-dir /run/own/state --socket /run/own/socket",
    );
    pathctl("list").failed(3, "no agent");
    pathctl("--socket /run/own/socket set web cpu.reserve=0.1").succeeded();
    assert!(Path::new("/run/own/state/paths/web.json").exists());
    Outcome::of(&mut Command::new("pathwarden")).failed(1, "another agent is already running");
}
