//! `destroy`, `kill`, and what they take back.

use pathwarden_tests::*;
use serde_json::{Value, json};
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::path::Path;
use std::process::{Command, Stdio};

/// `pathctl` with `line`, and then arguments that have spaces in them.
fn pathctl_with(line: &str, more: &[&str]) -> Outcome {
    Outcome::of(Command::new("pathctl").args(line.split(' ')).args(more))
}

fn ended(line: &str) -> Value {
    serde_json::from_str::<Value>(&pathctl(&format!("{line} --json")).stdout).unwrap()[0].clone()
}

fn await_file(file: &str) {
    wait_until(&format!("{file} exists"), ms(10_000), || Path::new(file).exists());
}

#[test]
fn nothing_that_a_job_does_to_escape_leaves_anything_behind() {
    let lab = Lab::start();
    let agent = Agent::start();
    let _sink = TcpListener::bind("127.0.0.1:9000").unwrap();
    let script = format!(
        "trap '' TERM INT HUP; exec </dev/null >/dev/null
        (load hold unsent 9000 &) & setsid load hold semaphores 3 & setsid -f load hold shared-memory 8
        load hold message-queues 2 & exec 3<{}; head -c 16M <&3; sleep 0.3; load bomb & touch /run/escaping; exec sleep 999",
        lab.disk()
    );
    // The disk's cache lasts while something has it open.
    let _disk = std::fs::File::open(lab.disk()).unwrap();
    let remains = || {
        shell(
            "cat /proc/sysvipc/* | grep -vc key || true; ss -Htn dport 9000 | wc -l; pgrep -cr RSDT load || true",
        )
    };
    for action in ["kill", "destroy"] {
        let _job = Process::spawn(&mut job(
            "--name escape cpu.reserve=0.3 limit.threads.max=100 destroy.grace=50ms",
            &script,
        ));
        await_file("/run/escaping");
        wait_until("the bomb has gone off", ms(10_000), || agent.usage("escape", "threads") == 100.0);
        assert!(remains().starts_with("4\n1\n"), "{}", remains());

        let event = ended(&format!("{action} escape"));
        assert_eq!((remains().as_str(), &event["problems"]), ("0\n0\n0\n", &json!([])), "{event}");
        let reclaimed = ["processes", "orphaned_sockets", "ipc_objects", "cgroups", "reserved_cpus"]
            .map(|what| event["reclaimed"][what].clone());
        assert_eq!(json!(reclaimed), json!([100.0, 1.0, 4.0, 1.0, 0.3]));
        assert!(event["reclaimed"]["memory_bytes"].as_f64().unwrap() > 24e6, "{event}");
        assert!(Cgroup::at("pathwarden").children().is_empty() && agent.status()["paths"] == 0);
        std::fs::remove_file("/run/escaping").unwrap();
    }
}

#[test]
fn of_twenty_paths_only_the_violator_dies_and_it_keeps_its_definition() {
    let lab = Lab::start();
    let path = |number| {
        format!(
            "[path.p{number}]\ncpu.reserve = 0.01\nlimit.run_time = {{ max = \"10ms\", action = \"kill\" }}\n"
        )
    };
    lab.configure("paths.toml", &(0..20).map(path).collect::<String>());
    let agent = Agent::start();
    let mut follower =
        Command::new("pathctl").args(["events", "--follow"]).stdout(Stdio::piped()).spawn().unwrap();
    let cgroup = |number| Cgroup::at(&format!("pathwarden/p{number}"));
    let mut loads: Vec<_> =
        (0..20).map(|number| cgroup(number).run(if number == 7 { "spin 3" } else { "nap 1" })).collect();

    let line = BufReader::new(follower.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    follower.kill().and(follower.wait()).unwrap();
    assert!(
        line.contains("kill p7 (owner root): limit.run_time, 10")
            && line.contains("against 10ms; reclaimed processes 1"),
        "{line}"
    );
    std::thread::sleep(ms(300));
    assert_eq!((0..20).filter(|&number| !loads[number].is_running()).collect::<Vec<_>>(), [7]);
    assert_eq!((&agent.show("p7")["state"], agent.events().len()), (&json!("active"), 1));
    assert_eq!(
        agent.metrics().sum("actions_total{path=\"p7\",rule=\"limit.run_time\",action=\"kill\"}"),
        1.0
    );
    let record = agent.log().lines().find(|line| line.contains(" action ")).unwrap().to_owned();
    assert!(
        ["rule=limit.run_time", "measured=0.010", "limit=0.01 ", "reclaimed={"]
            .iter()
            .all(|field| record.contains(field)),
        "{record}"
    );
    // Its new cgroup is held to the same limit.
    assert!(!cgroup(7).spin(1).wait().success());
}

#[test]
fn destroy_signals_waits_and_runs_hooks_in_order_and_kill_does_not() {
    let _lab = Lab::start();
    let agent = Agent::start();
    let note =
        |key: &str, word: &str| format!("{key}=echo {word} $PATHWARDEN_PATH $PATHWARDEN_ACTION >>/run/order");
    let commands = [
        note("destructor.a", "destructor"),
        note("destroy.hook.2", "second"),
        note("destroy.hook.1", "first"),
    ];
    let create =
        format!("create web destroy.signal=USR1 destroy.grace=5s {}", limit("cpu_time", "50ms", "destroy"));
    pathctl_with(&create, &commands.each_ref().map(String::as_str)).succeeded();
    let cgroup = Cgroup::at("pathwarden/web");
    let order = || shell("cat /run/order; rm /run/order");
    let trap = "trap 'sleep 0.2; echo tidy >>/run/order; exit' USR1; touch /run/up";

    // It is past its CPU limit, and must still be let run to tidy up.
    assert!(cgroup.script(&format!("{trap}; while :; do :; done")).wait().success());
    agent.await_event("web", "destroy");
    assert_eq!(order(), "tidy\nfirst web destroy\nsecond web destroy\ndestructor web destroy\n");

    shell("rm /run/up");
    let _load = cgroup.script(&format!("{trap}; sleep 99 & wait"));
    await_file("/run/up");
    assert!(
        pathctl("kill web --dry-run").succeeded().contains("kill (dry run) web") && cgroup.is_populated()
    );
    pathctl("kill web").succeeded();
    assert_eq!(order(), "destructor web kill\n");

    pathctl_with("run --name job", &[&commands[0], "--", "true"]).succeeded();
    wait_until("the job has gone", ms(5000), || agent.status()["paths"] == 1);
    assert_eq!(order(), "destructor job kill\n");
}

#[test]
fn a_destructor_has_a_deadline_and_its_registrars_privilege_and_failures_are_reported() {
    let _lab = Lab::start();
    let agent = Agent::start();
    pathctl("owner create shop users=1000").succeeded();
    // From the emulated disk, the programs would take much of their deadline to load.
    shell(
        "mkdir -m 1777 /run/notes; id 1000 || true; setsid sh -c 'sleep 0; cat /proc/self/status | grep Cap'",
    );
    let spy = "destructor.spy=(id; grep -E 'NoNewPrivs|CapEff' /proc/self/status; cat /proc/self/cgroup) >/run/notes/user";
    let more =
        [spy, "destructor.stuck=setsid load spin 1 & sleep 99", "destructor.wrong=echo no luck >&2; exit 3"];
    Outcome::of(as_user(1000, "pathctl create web destroy.deadline=1s").args(more)).succeeded();
    pathctl_with("set web", &["destructor.root=id -u >/run/notes/root"]).succeeded();
    assert!(!pathctl_as(1000, "show web").succeeded().contains("id -u"));
    let sandboxed =
        as_user(1000, "setpriv --no-new-privs pathctl set web destructor.x=true").output().unwrap();
    assert!(String::from_utf8_lossy(&sandboxed.stderr).contains("outside your sandbox"));

    Outcome::of(&mut Cgroup::at("pathwarden/@shop/web").command("head -c 2M /dev/zero >/run/notes/big"))
        .succeeded();
    let problems = ended("kill web")["problems"].to_string();
    for problem in [
        "destructor.stuck: killed at its deadline of 1s",
        "exit status: 3; it said \\\"no luck",
        "tmpfs files",
    ] {
        assert!(problems.contains(problem), "{problem} is not in {problems}");
    }
    assert!(!pathctl_as(1001, "events").succeeded().contains("no luck"));
    let seen = shell("cat /run/notes/user /run/notes/root; pgrep -cr RSDT load || true; rm -r /run/notes");
    for fact in [
        "uid=1000",
        "groups=1000",
        "CapEff:\t0000000000000000",
        "NoNewPrivs:\t1",
        "0::/pathwarden/@shop/_cleanup",
        "\n0\n0\n",
    ] {
        assert!(seen.contains(fact), "{fact:?} is not in {seen}");
    }
    let charged = agent.metrics().sum("owner_cpu_cleanup_seconds_total{owner=\"shop\"}");
    assert_near("the owner pays for the spinning destructor", &[charged], &[1.0], 0.1);
}

#[test]
fn pid_1_the_agent_and_protected_paths_are_never_victims() {
    let _lab = Lab::with_all_controllers();
    let agent = Agent::start();
    let harsh = format!("{} {}", limit("wall_time", "100ms", "kill"), limit("sockets", "0", "freeze"));
    let [init, own] = ["init", "own"].map(|name| Cgroup::make(name));
    init.write("cgroup.procs", "1");
    own.adopt(&agent.0);
    let inner = agent.path("outer/db", "protect=true");
    let mut load = inner.hold("sockets 1");
    for (name, shield) in
        [("init", "PID 1"), ("own", "the agent"), ("outer", "the protected path \"outer-db\"")]
    {
        let cgroup = agent.path(name, &format!("{harsh} limit.memory.max=1M"));
        assert_eq!(
            agent.await_event(name, "kill")["problems"],
            json!([format!("spared, because it holds {shield}")])
        );
        assert_eq!([cgroup.read("memory.max"), cgroup.read("cgroup.freeze")], ["max\n", "0\n"]);
        ["kill", "destroy"]
            .iter()
            .for_each(|action| pathctl(&format!("{action} {name} --recursive")).failed(1, shield));
    }
    pathctl("owner kill root").failed(1, "it holds");
    assert!(load.is_running());
    Cgroup::root().write("cgroup.procs", "1");
    Cgroup::root().adopt(&agent.0);

    pathctl("set outer-db protect=").succeeded();
    wait_until("the limit has its way", ms(1000), || !load.is_running());
    pathctl("set outer limit=").succeeded();
    let mut load = inner.hold("sockets 1");
    pathctl("kill outer").failed(1, "add --recursive");
    assert_eq!(pathctl("kill outer --recursive").succeeded().lines().count(), 2);
    assert!(!load.is_running());
}

#[test]
fn reclaiming_takes_no_other_paths_guaranteed_time() {
    let _lab = Lab::with_all_controllers();
    let agent = Agent::start();
    let tenant = |tenant: &mix::Tenant| agent.hard(tenant.name, &tenant.reserve()).prepare("record 1s");
    let mut recorders = mix::TENANTS.each_ref().map(tenant);
    let big = agent.path("big", "");
    let _loads = ["memory 100", "threads 500", "shared-memory 20", "sockets 500"].map(|what| big.hold(what));
    let began = now();
    recorders.iter_mut().for_each(|recorder| recorder.begin(began));
    std::thread::sleep(ms(50));
    assert!(ended("kill big")["reclaimed"]["memory_bytes"].as_f64().unwrap() > 120e6);
    assert!(now() - began < ms(1000));
    for (recorder, tenant) in recorders.iter_mut().zip(&mix::TENANTS) {
        let deficit = supply::worst_deficit(&recorder.report::<Vec<_>>(), tenant.budget, tenant.period);
        assert!(deficit < us(30), "{}: {deficit:?}", tenant.name);
    }
}
