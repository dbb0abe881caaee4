//! The unit's fences leave room for all that the agent does.

use pathwarden_tests::*;

#[test]
fn every_privileged_deed_works_inside_the_unit() {
    let host = Host::start();
    shell("ip link add near type veth peer name far; ip link set near up; ip link set far up");
    host.lab.configure(
        "a.toml",
        "network = { interfaces = [\"near\"], link_rate = \"1Gbit/s\" }\n[owner.shop]\nusers = [1000]",
    );
    pathctl("reload").succeeded();
    pathctl("create gated net.syn.untrusted.half_open=4 net.egress.reserve=1MB/s").succeeded();
    assert!(
        shell("tc qdisc show dev near; ip link show near").contains("fq")
            && pathctl("status").succeeded().contains("xdp")
    );

    // Another user's process, in namespaces of its own, with a System V object to reclaim.
    let mut tenant = Process::of(
        "pathctl run --name tenant -- unshare --net --ipc --setuid 1000 --setgid 1000 load hold shared-memory 1",
    );
    wait_until("it holds that", ms(60_000), || pathctl("show tenant").stdout.contains("shared memory 1"));
    assert_eq!(pathctl("destroy tenant --json").json()[0]["problems"], serde_json::json!([]));
    assert!(tenant.wait().code().is_none());

    // The test's own service is no sandbox, and a user's destructor runs as that user.
    let mut job = as_user(1000, "pathctl run");
    Outcome::of(job.args(["destructor.note=id -u >/tmp/destructor", "--", "true"])).succeeded();
    wait_until("the destructor has run", ms(60_000), || {
        std::fs::read_to_string("/tmp/destructor").is_ok_and(|uid| uid == "1000\n")
    });

    host.service("sleeper", "sleep 1000");
    pathctl(&format!("create sleeper unit=test-sleeper {}", limit("wall_time", "1ms", "freeze"))).succeeded();
    wait_until("systemd has frozen it", ms(60_000), || {
        shell("systemctl show --value -p FreezerState test-sleeper") == "frozen\n"
    });
    pathctl("release sleeper").succeeded();
    assert_eq!(shell("systemctl show --value -p FreezerState test-sleeper"), "running\n");

    host.service("server", "sleep 1000");
    shell(
        "pathctl create server unit=test-server domain.kind=dedicated; pathctl create client client.listen=tcp/80",
    );
    assert_eq!(pathctl("kill client --json").json()[0]["problems"], serde_json::json!([]));

    assert_eq!(pathctl("status --json").json()["problems"], serde_json::json!([]));
    shell("! journalctl --invocation 0 --unit pathwarden | grep -E 'ERROR|WARN [^a]'");
    shell(
        "systemd-analyze verify --man=no pathwarden.service; systemd-analyze security --threshold 50 pathwarden",
    );
    shell("systemctl stop pathwarden; ip link delete near");
}

#[test]
fn the_watchdog_replaces_a_hung_agent_and_spares_a_sound_one() {
    let _host = Host::start();
    let (drop_in, pid) = ("/run/systemd/system/pathwarden.service.d", || {
        shell("systemctl show --value -p MainPID pathwarden")
    });
    shell(&format!(
        "mkdir {drop_in}; printf '[Service]\\nWatchdogSec=2\\nTimeoutAbortSec=1' >{drop_in}/quick.conf"
    ));
    shell("systemctl daemon-reload; systemctl restart pathwarden");
    let first = pid();
    std::thread::sleep(ms(3000));
    assert_eq!(pid(), first);
    shell(&format!("kill -STOP {first}"));
    wait_until("another agent runs", ms(60_000), || ![&first, "0\n"].contains(&pid().as_str()));
    shell(&format!("rm -r {drop_in}; systemctl daemon-reload"));
}
