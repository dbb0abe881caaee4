//! Files, overrides and the store.

use pathwarden_tests::*;
use rustix::process::Signal;
use serde_json::json;
use std::fs;

fn reserve(agent: &Agent, path: &str) -> String {
    agent.show(path)["settings"]["cpu.reserve"].as_str().unwrap().to_owned()
}

fn problems(agent: &Agent) -> String {
    agent.status()["problems"].to_string()
}

/// As after a reboot: only the state directory is left.
fn reboot(agent: Agent) -> Agent {
    assert!(agent.end(Signal::TERM).success());
    fs::remove_dir_all("/run/pathwarden").unwrap();
    Agent::start()
}

#[test]
fn a_reload_is_all_or_nothing() {
    let lab = Lab::start();
    lab.configure("a.toml", "[path.web]\ncpu.reserve = \"20%\"\n[path.old]\ncpu.reserve = \"60%\"");
    let agent = Agent::start();
    agent.path("made", "");

    lab.configure("a.toml", "[path.web]\ncpu.reserve = \"30%\"");
    for (text, status, cause) in [
        ("\n[path.db\n", 2, "/etc/pathwarden/b.toml:2: not valid TOML"),
        (
            "[path.db]\n\ncpu.reserve = \"2/10ms\"",
            2,
            "/etc/pathwarden/b.toml:3: cpu.reserve: \"2\" has no unit",
        ),
        ("[path.db]\ncpu.reserve = \"0ms/10ms\"", 2, "b.toml:2: cpu.reserve: a budget of zero"),
        ("[path.db]\ncpu.budget = 1", 2, "b.toml:2: cpu.budget: unknown key"),
        ("[path.db]\ncpu.reserve = \"70%\"", 1, "b.toml:1: cannot reserve 0.7 CPU for \"db\""),
        ("reservable = \"10%\"", 1, "a.toml:1: cannot reserve 0.3 CPU for \"web\""),
        ("[path.web]", 2, "already defined at /etc/pathwarden/a.toml:1"),
        ("[path.made]", 2, "already made with pathctl"),
        ("metrics.listen = \"192.0.2.1:9\"", 1, "cannot serve metrics on 192.0.2.1:9"),
    ] {
        lab.configure("b.toml", text);
        pathctl("reload").failed(status, cause);
        assert_eq!([reserve(&agent, "web"), reserve(&agent, "old")], ["20%", "60%"]);
        assert_eq!(agent.metrics().sum("host_reserved_cpus"), 0.8);
    }

    // This fits only because `old` goes in the same reload.
    lab.configure("b.toml", "[path.db]\ncpu.reserve = \"60%\"");
    agent.0.signal(Signal::HUP);
    wait_until("SIGHUP has reloaded", ms(5000), || pathctl("show db").status == Some(0));
    pathctl("show old").failed(1, "no path");
    assert_eq!((reserve(&agent, "web").as_str(), problems(&agent).as_str()), ("30%", "[]"));
}

#[test]
fn set_overrides_one_key_of_a_file_until_it_is_reverted() {
    let lab = Lab::start();
    lab.configure("a.toml", "[path.web]\ncpu.reserve = \"20%\"\ncpu.algorithm = \"hard\"");
    let agent = Agent::start();
    pathctl("set web cpu.reserve=40%").succeeded();
    pathctl("release web").failed(1, "defined at /etc/pathwarden/a.toml:1");

    lab.configure("a.toml", "[path.web]\ncpu.reserve = \"30%\"\ncpu.algorithm = \"iris\"");
    let agent = reboot(agent);
    assert_eq!(agent.show("web")["settings"], json!({ "cpu.reserve": "40%", "cpu.algorithm": "iris" }));
    assert!(pathctl("show web").succeeded().contains("cpu.reserve=40%  (override)"));
    pathctl("set web cpu.reserve=").succeeded();
    assert_eq!((reserve(&agent, "web").as_str(), &agent.show("web")["overrides"]), ("30%", &json!([])));
}

#[test]
fn overrides_of_a_path_that_left_its_file_are_kept_and_reported() {
    let lab = Lab::start();
    lab.configure("a.toml", "[path.web]");
    let agent = Agent::start();
    pathctl("set web cpu.reserve=40%").succeeded();
    lab.configure("a.toml", "");
    pathctl("reload").succeeded();
    assert!(problems(&agent).contains("its overrides are kept"));
    pathctl("release web").succeeded();
    assert_eq!(problems(&agent), "[]");
}

#[test]
fn created_paths_survive_a_reboot_and_are_enforced_again() {
    let _lab = Lab::start();
    let agent = Agent::start();
    let cgroup = agent.hard("web", "20%");
    pathctl("set web cpu.reserve=30%").succeeded();
    let _agent = reboot(agent);
    let _load = cgroup.spin(1);
    assert_near("share", &shares(&[&cgroup], ms(500)), &[0.3], 0.01);
}

#[test]
fn with_a_broken_file_the_agent_starts_on_the_last_good_settings() {
    let lab = Lab::start();
    lab.configure("a.toml", "[path.web]\ncpu.reserve = \"20%\"");
    let agent = Agent::start();
    lab.configure("a.toml", "[path.web]\ncpu.reserve = 30%");
    let agent = reboot(agent);
    assert_eq!((reserve(&agent, "web").as_str(), &agent.show("web")["state"]), ("20%", &json!("active")));
    assert!(problems(&agent).contains("last good settings") && problems(&agent).contains("a.toml:2"));
}

#[test]
fn with_too_little_cpu_at_start_the_oldest_paths_are_admitted() {
    let lab = Lab::start();
    let agent = Agent::start();
    ["older", "newer"].into_iter().for_each(|name| drop(agent.path(name, "cpu.reserve=40%")));
    lab.configure("a.toml", "reservable = \"50%\"");
    let agent = reboot(agent);
    assert_eq!(agent.status()["unadmitted"], json!(["newer"]));
    assert_eq!(agent.metrics().sum("path_state{path=\"newer\",state=\"unadmitted\"}"), 1.0);
    pathctl("release older").succeeded();
    assert_eq!(agent.show("newer")["state"], "active");
}

#[test]
fn a_full_disk_refuses_a_change_and_loses_nothing() {
    let _lab = Lab::start();
    shell("mkdir -p /var/lib/pathwarden; mount -t tmpfs -o size=64k none /var/lib/pathwarden");
    let agent = Agent::start();
    let cgroup = agent.hard("web", "20%");
    shell("cat /dev/zero >/var/lib/pathwarden/filler 2>/dev/null || true");
    pathctl("set web cpu.reserve=50%").failed(1, "No space left on device");
    pathctl("create db cpu.reserve=50%").failed(1, "No space left on device");
    let _load = cgroup.spin(1);
    assert_near("share", &shares(&[&cgroup], ms(500)), &[0.2], 0.01);
    let agent = reboot(agent);
    assert_eq!((reserve(&agent, "web").as_str(), &agent.status()["paths"]), ("20%", &json!(1)));
    shell("umount --lazy /var/lib/pathwarden");
}

#[test]
fn a_damaged_or_newer_record_is_reported_and_never_written_over() {
    let _lab = Lab::start();
    let agent = Agent::start();
    ["torn", "newer", "whole"].into_iter().for_each(|name| drop(agent.path(name, "cpu.reserve=10%")));
    shell(
        "cd /var/lib/pathwarden/paths; truncate -s 40 torn.json; sed -i 's/\"version\":1/\"version\":2/' newer.json",
    );
    let stored = shell("cat /var/lib/pathwarden/paths/*");

    let agent = reboot(agent);
    assert!(problems(&agent).contains("torn.json") && problems(&agent).contains("it has format 2"));
    assert_eq!((agent.metrics().sum("problems"), &agent.show("whole")["state"]), (2.0, &json!("active")));
    pathctl("create torn").failed(1, "mend or remove it");
    assert_eq!(shell("cat /var/lib/pathwarden/paths/*"), stored);
}

/// Users have these files on disk, so every later release must read them.
#[test]
fn a_store_in_format_1_opens_whole() {
    let lab = Lab::start();
    shell(concat!("cp -r ", env!("CARGO_MANIFEST_DIR"), "/stores/format-1 /var/lib/pathwarden"));
    lab.configure("web.toml", "broken, so that the stored copy is used");
    let agent = Agent::start();
    assert_eq!(agent.show("db")["settings"], json!({ "cgroup": "/db", "cpu.reserve": "2ms/10ms" }));
    assert_eq!(agent.show("web")["settings"], json!({ "cpu.reserve": "30%", "cpu.algorithm": "hard" }));
    assert_eq!(pathctl("owner show shop --json").json()["owners"][0]["quota"], json!({ "paths": 3.0 }));
    // Its maker may end it, and its destructor succeeds only as her.
    pathctl_as(1000, "kill cart").succeeded();
}

#[test]
fn nothing_that_is_stored_or_typed_stops_a_start_or_shows_a_secret() {
    let lab = Lab::start();
    lab.configure("a.toml", "[path.a]\n");
    let agent = Agent::start();
    lab.configure("a.toml", "# A remark.\n[path.a]\n");
    assert_eq!(pathctl("reload --json").json()["paths"], serde_json::json!([]));
    assert!(agent.show("a")["file"].as_str().unwrap().ends_with(":2"));

    pathctl("create x cgroup=/later/cpu.stat").succeeded();
    Cgroup::make("later");
    agent.end(Signal::KILL);
    std::fs::write("/var/lib/pathwarden/config.json", "{").unwrap();
    let agent = Agent::start();
    assert_eq!(
        (agent.show("x")["state"].take(), agent.status()["problems"].take()),
        ("unbound".into(), serde_json::json!([]))
    );

    lab.configure("a.toml", "[path.a]\ndestructor.db = psql hunter2\n");
    pathctl("reload").failed(2, "hunter2");
    let shown = pathctl_as(1000, "status").succeeded();
    assert!(shown.contains("not valid TOML") && !shown.contains("hunter2"), "{shown}");
}
