//! Quotas, classes, and what one user can do to another.

use pathwarden_tests::*;
use rustix::process::Signal;
use serde_json::json;
use std::os::unix::process::ExitStatusExt;

const ALICE: u32 = 1000;
const BOB: u32 = 1001;

const TENANTS: &str = r#"
[owner.shop]
users = ["1000"]
templates = ["cgi"]
quota = { cpu = "0.3", memory = "64M", threads = 20, paths = 5 }

[owner.lab]
groups = [1001]

[template.cgi]
concurrency = 2
limit.wall_time = { max = "1h", action = "kill" }
"#;

fn host() -> (Lab, Agent) {
    let lab = Lab::with_all_controllers();
    lab.configure("tenants.toml", TENANTS);
    (lab, Agent::start())
}

/// Runs `script` as `uid` in `cgroup`.
fn from_inside(cgroup: &Cgroup, uid: u32, script: &str) -> std::process::Command {
    cgroup.command(&format!("exec setpriv --reuid {uid} --regid {uid} --clear-groups {script}"))
}

#[test]
fn quotas_and_concurrency_hold_under_concurrent_requests() {
    let (_lab, agent) = host();
    // Each request that is granted lives on.
    let granted = |request: &str| {
        let start = |_| {
            Process::spawn(
                as_user(ALICE, &format!("pathctl run {request} -- sleep 999"))
                    .stderr(std::process::Stdio::null()),
            )
        };
        let mut jobs: Vec<_> = (0..12).map(start).collect();
        wait_until("all are answered", ms(10_000), || {
            shell("pgrep -cr RSD -x pathctl || true").trim() == "0"
        });
        let count = jobs.iter_mut().filter_map(|job| job.is_running().then_some(())).count();
        assert_eq!(pathctl_as(ALICE, "owner kill shop").succeeded().lines().count(), count);
        count
    };
    assert_eq!(
        ["", "cpu.reserve=0.1", "limit.memory.max=16M", "limit.threads.max=7", "--template cgi"].map(granted),
        [5, 3, 4, 2, 2]
    );
    assert_eq!(agent.status()["paths"], 0);

    // Paths that state no limit share what the quota allows.
    pathctl_as(ALICE, "create a").succeeded();
    pathctl_as(ALICE, "create b").succeeded();
    let [a, b] = ["a", "b"].map(|name| Cgroup::at(&format!("pathwarden/@shop/{name}")));
    let threaded = [a.hold("threads 14"), b.hold("threads 14")];
    assert_eq!(agent.metrics().sum("owner_threads{owner=\"shop\"}"), 20.0);
    pathctl_as(ALICE, "run -- true").failed(125, "is at its quota.threads");
    drop(threaded);
    let _first = a.hold("memory 20");
    assert_eq!(b.run("hold memory 50").wait().signal(), Some(libc::SIGKILL));

    Cgroup::make("unit");
    pathctl("create unit cgroup=/unit owner=shop")
        .failed(1, "needs limit.memory with the action deny or kill");
    pathctl("create unit cgroup=/unit owner=shop limit.memory.max=24M limit.threads.max=5").succeeded();
    assert_eq!(Cgroup::at("pathwarden/@shop").figure("memory.max", ""), 40 << 20);
    pathctl("owner set shop quota.paths=2").failed(1, "would hold 3 against its quota.paths of 2");
    pathctl_as(BOB, "run cpu.reserve=0.1 -- true").failed(125, "has no quota.cpu");
}

#[test]
fn a_class_has_a_quota_and_decides_who_keeps_a_guarantee() {
    let lab = Lab::start();
    lab.configure("host.toml", "class.best-effort.quota.cpu = 0.4");
    let agent = Agent::start();
    for line in [
        "owner create batch class=best-effort",
        "owner create spare class=best-effort",
        "owner create vital class=critical",
        "create oldest owner=batch cpu.reserve=0.3",
        "create middle cpu.reserve=0.3",
        "create newest owner=vital cpu.reserve=0.3",
    ] {
        pathctl(line).succeeded();
    }
    pathctl("create more owner=spare cpu.reserve=0.2")
        .failed(1, "class best-effort would hold 0.5 against its quota.cpu of 0.4");
    pathctl("owner release batch").failed(1, "\"oldest\" belongs to owner \"batch\"");
    pathctl("owner release spare").succeeded();

    agent.end(Signal::TERM);
    std::fs::remove_dir_all("/run/pathwarden").unwrap();
    lab.configure("host.toml", "reservable = \"40%\"");
    let agent = Agent::start();
    assert_eq!(agent.status()["unadmitted"], json!(["middle", "oldest"]));
    pathctl("release newest").succeeded();
    assert_eq!(agent.status()["unadmitted"], json!(["oldest"]));
}

#[test]
fn one_user_cannot_touch_anothers_paths_cgroups_or_templates() {
    let (_lab, agent) = host();
    let [mine, theirs] = [("bob", BOB), ("alice", ALICE)].map(|(name, uid)| {
        let delegated = Cgroup::make(name);
        shell(&format!("chown {uid} {}", delegated.folder().display()));
        Outcome::of(&mut as_user(uid, &format!("mkdir /sys/fs/cgroup/{name}/app"))).succeeded();
        Cgroup::at(&format!("{name}/app"))
    });
    pathctl_as(ALICE, "create web").succeeded();
    let mut victims = [Cgroup::at("pathwarden/@shop/web").hold("threads 0"), theirs.hold("threads 0")];
    agent.path("service", "owner=lab");
    shell("ln -sfn /sys/fs/cgroup/alice/app /run/link");

    for (line, status, cause) in [
        ("kill web", 1, "owner \"shop\" does not list you"),
        ("destroy web", 1, "does not list you"),
        ("set web owner=lab", 1, "does not list you"),
        ("release web", 1, "does not list you"),
        ("owner kill shop", 1, "does not list you"),
        ("owner set lab quota.cpu=1", 1, "only root"),
        ("create x owner=shop", 1, "does not list you"),
        ("create x owner=root", 1, "does not list you"),
        ("create x protect=true", 1, "only root"),
        ("kill service", 1, "which no user made"),
        ("run --template cgi -- true", 125, "no owner lists you"),
        ("run --template cgi owner=lab -- true", 125, "does not list the template"),
        ("create x cgroup=/alice/app", 1, "not a cgroup that you made"),
        ("create x cgroup=/pathwarden/@shop", 1, "not a cgroup that you made"),
        ("create x cgroup=/bob", 1, "not a cgroup that you made"),
        ("create x cgroup=/bob/later", 1, "not a cgroup that you made"),
        ("create x cgroup=/run/link", 1, "not a cgroup that you made"),
        ("create x cgroup=/bob/app/../../alice/app", 2, "is not a cgroup"),
    ] {
        pathctl_as(BOB, line).failed(status, cause);
    }

    // A path on his own cgroup does not follow the name to somebody else's.
    pathctl_as(BOB, &format!("create app cgroup=/bob/app {}", limit("wall_time", "50ms", "kill")))
        .succeeded();
    assert!(!mine.hold("threads 0").wait().success());
    mine.remove();
    let mut stranger = Cgroup::make("bob/app").hold("threads 0");
    std::thread::sleep(ms(200));
    pathctl_as(BOB, "kill app").failed(1, "has no cgroup");
    assert!(stranger.is_running() && victims.iter_mut().all(Process::is_running));
}

#[test]
fn a_connection_whose_pid_has_been_reused_moves_nobody() {
    let (_lab, agent) = host();
    let mut heir = Process::loaded_by(&mut as_user(ALICE, "load bequeath"));
    let pid = heir.id();
    heir.wait_for_exit();
    // Another of her processes, so that only the pid's identity stands in the way.
    std::fs::write("/proc/sys/kernel/ns_last_pid", (pid - 1).to_string()).unwrap();
    let mut stranger = Process::spawn(&mut as_user(ALICE, "sleep 99"));
    assert_eq!(stranger.id(), pid);

    heir.begin(now());
    let reply: serde_json::Value = heir.report();
    assert!(reply["parameters"]["message"].as_str().unwrap().contains("it has exited"), "{reply}");
    assert_eq!(
        (shell(&format!("cat /proc/{pid}/cgroup")).as_str(), &agent.status()["paths"]),
        ("0::/\n", &json!(0))
    );
    assert!(stranger.is_running());
}

#[test]
fn a_user_cannot_shed_a_limit_through_run() {
    let (_lab, agent) = host();
    for key in [
        "limit.wall_time.max=9h",
        "limit.wall_time.dry_run=true",
        "limit.wall_time=",
        "limit=",
        "destroy.grace=1h",
    ] {
        pathctl_as(ALICE, &format!("run --template cgi {key} -- true")).failed(125, "only root may change");
    }
    let nested = as_user(ALICE, "pathctl run --template cgi -- pathctl run -- true").output().unwrap();
    assert!(
        String::from_utf8_lossy(&nested.stderr).contains("would start its limit.wall_time afresh"),
        "{nested:?}"
    );

    let cell = agent
        .path("cell", &format!("limit.memory.max=32M {}", limit("sockets", "5", "kill")))
        .with("cpu.max", "50000")
        .with("pids.max", "9");
    let looser = format!("limit.memory.max=1G {}", limit("sockets", "99", "log"));
    let mut child = Process::spawn(&mut from_inside(
        &cell,
        BOB,
        &format!("pathctl run --name child {looser} -- sleep 99"),
    ));
    let cgroup = Cgroup::at("pathwarden/@lab/child");
    wait_until("the job runs", ms(5000), || cgroup.folder().exists() && cgroup.is_populated());
    assert_eq!(
        ["memory.max", "pids.max", "cpu.max"].map(|file| cgroup.read(file)),
        ["33554432\n", "9\n", "50000 100000\n"]
    );
    let settings = &agent.show("child")["settings"];
    assert_eq!([&settings["limit.sockets.max"], &settings["limit.sockets.action"]], ["5", "kill"]);

    ["set child limit.sockets=", "release child"]
        .iter()
        .for_each(|line| pathctl_as(BOB, line).failed(1, "only root"));
    Outcome::of(&mut from_inside(&cell, BOB, "pathctl create free")).failed(1, "which has limits");
    pathctl("kill cell").succeeded();
    assert_eq!(
        (child.wait().signal(), &agent.await_event("child", "kill")["rule"]),
        (Some(libc::SIGKILL), &json!("parent"))
    );
}

#[test]
fn reusing_the_name_of_a_jobs_parent_gives_no_hold_on_the_job() {
    let (_lab, agent) = host();
    let script = "pathctl run --name worker -- sleep 999 >/dev/null 2>&1 & sleep 1";
    Outcome::of(as_user(ALICE, "pathctl run --name build -- sh -c").arg(script)).succeeded();
    wait_until("the parent has gone", ms(5000), || agent.status()["paths"] == 1);
    pathctl_as(BOB, "create build").succeeded();
    pathctl_as(BOB, "kill build").succeeded();
    assert_eq!(agent.usage("worker", "threads"), 1.0);
}
