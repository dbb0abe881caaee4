use pathwarden_tests::*;
use serde_json::json;

const HARD: &str = "cpu.reserve=20ms/100ms cpu.algorithm=hard";

fn names() -> Vec<String> {
    pathctl("list --json")
        .json()
        .as_array()
        .unwrap()
        .iter()
        .map(|path| path["name"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn units_and_users_are_followed_by_name_and_by_pattern() {
    let host = Host::start();
    assert!(
        pathctl(&format!("create web unit=test-web {HARD}"))
            .succeeded()
            .contains("unbound: nothing that runs matches unit test-web.service")
    );
    assert_eq!(pathctl("status --json").json()["unbound"], json!(["web"]));
    pathctl("create late cpu.reserve=0.8").failed(1, "web holds 0.2");
    host.service("web", "--slice test-front load spin 1");
    await_state("web", "active");
    for command in ["restart test-web", "daemon-reload", "restart pathwarden"] {
        shell(&format!("systemctl {command}"));
        let cgroup = await_state("web", "active");
        assert_eq!(cgroup.name(), "/test.slice/test-front.slice/test-web.service");
        assert_near(command, &shares(&[&cgroup], ms(1000)), &[0.2], 0.07);
    }

    // On a stock host, these two have an autogroup each.
    host.service("many", "load spin 8");
    host.service("single", "load spin 1");
    let [many, single] =
        ["many", "single"].map(|name| Cgroup::at(&format!("system.slice/test-{name}.service")));
    assert_near("services that are no paths", &shares(&[&many, &single], ms(2000)), &[0.4, 0.4], 0.1);
    shell("systemctl stop test-many test-single");

    // The pattern leaves a unit to the path that names it, and keeps to its owner's quota.
    pathctl("owner create shop quota.cpu=0.2").succeeded();
    host.service("w1", "sleep 1000");
    let made = pathctl("create pool unit=test-w*.service each=true owner=shop cpu.reserve=0.1").succeeded();
    assert!(
        made.contains("pool@test-w1.service: 1ms/10ms floor on /system.slice/test-w1.service, active"),
        "{made}"
    );
    host.service("w2", "sleep 1000");
    host.service("w3", "sleep 1000");
    wait_until("the third is turned away", ms(30_000), || {
        pathctl("status").succeeded().contains("\"test-w3.service\" has no path")
    });
    pathctl("set pool cpu.reserve=0.15").failed(1, "quota.cpu");
    pathctl("set pool@test-w1.service cpu.reserve=0.05").failed(1, "is made from \"pool\"");
    shell("systemctl stop test-w1");
    await_state("pool@test-w3.service", "active");
    shell("systemctl restart pathwarden; pathctl reload");
    assert_eq!(names(), ["pool", "pool@test-w2.service", "pool@test-w3.service", "web"]);
    assert!(pathctl("create one unit=test-w?").succeeded().contains("only the oldest, \"test-w2.service\""));
    assert_eq!(pathctl("kill pool --json").json()[0]["path"], "pool@test-w3.service");
    await_state("pool", "unbound");

    shell("id alice || useradd --uid 1234 alice");
    host.service("session", "--slice user-1234 sleep 1000");
    assert!(pathctl("create alice user=ali*").succeeded().contains("on /user.slice/user-1234.slice"));
    pathctl("owner set shop users=alice").succeeded();
    pathctl_as(1234, "create grab unit=ssh").failed(1, "only root may use unit");
}

fn state() -> String {
    shell(
        "systemctl show -p MemoryMax -p TasksMax -p IOAccounting nginx; grep -r . /run/systemd/system.control",
    )
}

#[test]
fn a_units_own_settings_come_back_on_release() {
    let _host = Host::start();
    shell("systemctl start nginx; systemctl set-property --runtime nginx MemoryMax=500M");
    let before = state();
    pathctl(&format!(
        "create web unit=nginx limit.memory.max=64M limit.threads.max=50 {}",
        limit("block_io", "1G", "log")
    ))
    .succeeded();
    shell("systemctl restart nginx; systemctl daemon-reload");
    let cgroup = await_state("web", "unreserved");
    assert_eq!([cgroup.read("memory.max"), cgroup.read("pids.max")], ["67108864\n", "50\n"]);
    pathctl("release web").succeeded();
    assert_eq!(state(), before);
    shell("systemctl revert nginx");
}

/// Times out once for each file `/run/obeyed-VALUE` or `/run/ignored-VALUE`, when that value is to be set.
const SLOW_SYSTEMCTL: &str = r#"#!/bin/sh
for last; do value=${last#*=}; done
if rm "/run/obeyed-$value" 2>/dev/null; then
    /usr/bin/systemctl "$@"
elif ! rm "/run/ignored-$value" 2>/dev/null; then
    exec /usr/bin/systemctl "$@"
fi
sleep "$SYSTEMD_BUS_TIMEOUT"
exit 1
"#;

#[test]
fn a_units_own_settings_come_back_though_systemd_is_slow_to_answer() {
    let _host = Host::start();
    std::fs::write("/run/systemctl", SLOW_SYSTEMCTL).unwrap();
    shell("install /run/systemctl /usr/local/bin");
    shell("systemctl start nginx; systemctl set-property --runtime nginx MemoryMax=500M");
    let before = state();
    let losing = |request: &str, command: &str| {
        let file = format!("/run/{request}");
        shell(&format!("touch {file}; {command}"));
        wait_until(&format!("{request} has timed out"), ms(60_000), || !std::fs::exists(&file).unwrap());
    };
    losing("obeyed-67108864", "pathctl create web unit=nginx limit.memory.max=64M");
    losing("ignored-524288000", "systemctl restart nginx");
    let cgroup = await_state("web", "unreserved");
    pathctl("set web limit.memory.max=128M").succeeded();
    wait_until("the limit is loosened", ms(30_000), || cgroup.read("memory.max") == "134217728\n");
    losing("ignored-524288000", "pathctl release web");
    wait_until("the unit is as it was", ms(90_000), || state() == before);
    shell("systemctl revert nginx; rm /usr/local/bin/systemctl");
}

#[test]
fn podman_keeps_its_cap_and_a_container_its_reservation_across_a_restart() {
    let _host = Host::start();
    shell("mkdir -p /srv/root/bin; cp /usr/bin/busybox /srv/root/bin/sh");
    let run = |options: &str| {
        let id = shell(&format!(
            "podman run --detach --network none --stop-timeout 0 {options} --rootfs /srv/root /bin/sh -c 'while :; do :; done'"
        ));
        Cgroup::at(&format!("machine.slice/libpod-{}.scope", id.trim()))
    };
    pathctl(&format!("create db container=db {HARD}")).succeeded();
    let db = run("--name db");
    assert_eq!(await_state("db", "active").name(), db.name());
    let capped = run("--name capped --cpus 0.5 --label app=shop");
    assert!(
        pathctl("create shop container=app=sh* each=true")
            .succeeded()
            .contains("shop@capped: on /machine.slice")
    );
    assert_near("running", &shares(&[&db, &capped], ms(2000)), &[0.2, 0.5], 0.07);

    // A new agent lets go of neither while it would be asking Podman.
    let used = show("db")["usage"]["cpu_usage_seconds"].as_f64();
    shell("systemctl restart pathwarden");
    assert_eq!([&show("db")["state"], &show("shop@capped")["state"]], ["active", "unreserved"]);
    shell("podman rm --force capped; podman restart db");
    assert_near("restarted", &shares(&[&await_state("db", "active")], ms(2000)), &[0.2], 0.07);
    assert!(show("db")["usage"]["cpu_usage_seconds"].as_f64() > used);
    assert_eq!(names(), ["db", "shop"]);
    shell("podman rm --force db");
}
