//! With systemd as PID 1.

use pathwarden_tests::*;

const SCOPE: &str = "/pathwarden.slice/pathwarden-paths.scope";

/// Installs and starts the unit that `make install` ships.
fn start_service() {
    shell(concat!(
        "cp ",
        env!("CARGO_MANIFEST_DIR"),
        "/../packaging/pathwarden.service /run/systemd/system/"
    ));
    // The guest has not been through a boot, which the default dependencies would start.
    shell("sed -i '/^\\[Unit\\]/a DefaultDependencies=no' /run/systemd/system/pathwarden.service");
    shell("systemctl daemon-reload; systemctl start pathwarden");
}

fn attachments() -> String {
    shell("cat /sys/kernel/sched_ext/enable_seq")
}

#[test]
fn own_cgroups_live_in_a_delegated_scope_and_outlast_the_service() {
    let _lab = Lab::without_controllers();
    start_service();
    let mut job = Process::of(
        "pathctl run --name job cpu.reserve=30ms/100ms cpu.algorithm=hard -- stress-ng --quiet --cpu 2 --timeout 600",
    );
    wait_until("the job is a path", ms(60_000), || pathctl("show job").status == Some(0));
    let cgroup = Cgroup::at(&format!("{SCOPE}/job"));
    assert_eq!(shell("systemctl show --value -p Delegate pathwarden-paths.scope").trim(), "yes");
    let in_root = Cgroup::root().children();
    assert!(
        in_root.iter().all(|child| child.name().ends_with(".slice") || child.name() == "/init.scope"),
        "{in_root:?}"
    );

    let attached = attachments();
    for command in
        ["daemon-reload", "reload pathwarden", "restart pathwarden", "kill --signal KILL pathwarden"]
    {
        shell(&format!("systemctl {command}"));
        assert_near(command, &shares(&[&cgroup], ms(2000)), &[0.3], 0.04);
        wait_until("the agent answers", ms(30_000), || pathctl("show job").status == Some(0));
    }
    assert_eq!(attachments(), attached);

    shell("systemctl stop pathwarden");
    assert!(scheduler().is_none() && job.is_running());
    shell("systemctl start pathwarden");
    assert_near("started again", &shares(&[&cgroup], ms(2000)), &[0.3], 0.04);

    drop(job);
    wait_until("the job has gone", ms(30_000), || !cgroup.folder().exists());
    shell("systemctl stop pathwarden");
    wait_until("the scope has gone", ms(30_000), || !Cgroup::at(SCOPE).folder().exists());
}

#[test]
fn a_unit_is_limited_and_ended_through_systemd() {
    let _lab = Lab::without_controllers();
    start_service();
    let start = "systemd-run --unit web --collect -p DefaultDependencies=no -p StandardOutput=null -p 'ExecStopPost=touch /run/stopped'";
    let property = |name: &str| shell(&format!("systemctl show --value -p {name} web")).trim().to_owned();
    shell(&format!("{start} load hold sockets 3"));
    pathctl(&format!(
        "create web cgroup=/system.slice/web.service limit.memory.max=64M {}",
        limit("wall_time", "100ms", "throttle")
    ))
    .succeeded();
    wait_until("it is throttled", ms(30_000), || property("CPUQuotaPerSecUSec") == "100ms");
    assert_eq!(property("MemoryMax"), "67108864");
    pathctl("set web limit=").succeeded();
    assert_eq!([property("CPUQuotaPerSecUSec"), property("MemoryMax")], ["infinity", "infinity"]);

    for action in ["destroy", "kill"] {
        pathctl(&format!("{action} web")).succeeded();
        wait_until("systemd has stopped it", ms(30_000), || property("LoadState") == "not-found");
        shell(&format!("rm /run/stopped; {start} load hold sockets 3"));
        wait_until("it is bound again", ms(30_000), || {
            pathctl("show web").succeeded().contains("unreserved")
        });
    }
    pathctl("owner create shop quota.memory=16M").succeeded();
    assert_eq!(pathctl("run owner=shop -- load hold memory 32").status, None);
    shell("systemctl stop web pathwarden");
}
