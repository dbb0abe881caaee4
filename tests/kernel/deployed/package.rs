use pathwarden_tests::*;

/// All that the package could leave behind. systemd has BPF programs of its own, and swaps them.
fn traces() -> String {
    shell(
        "bpftool struct_ops list; bpftool link list | grep -o '^[0-9]*: [a-z_]*' || true; bpftool map list | grep -o 'name [^ ]*' | grep -v libbpf | sort -u
         find /sys/fs/bpf /sys/fs/cgroup /run /var/lib /etc -path /run/guest -prune -o -path /var/lib/systemd -prune -o \\( -name '*pathwarden*' -o -name '50-*.conf' \\) -print
         cat /sys/fs/cgroup/cgroup.subtree_control",
    )
}

#[test]
fn installing_changes_nothing_upgrading_loses_nothing_and_purging_leaves_nothing() {
    let host = Host::as_it_is();
    shell("dpkg --purge pathwarden; systemctl start nginx");
    let (clean, attachments) = (traces(), shell("cat /sys/kernel/sched_ext/enable_seq"));
    shell(&format!(
        "dpkg -i {}; systemctl is-active pathwarden; systemctl is-enabled pathwarden",
        package(false)
    ));
    assert_eq!(shell("cat /sys/kernel/sched_ext/enable_seq; find /sys/fs/bpf -mindepth 1"), attachments);
    shell(
        "pathctl doctor; zgrep -q reserve /usr/share/man/man1/pathctl-create.1.gz; bash /usr/share/bash-completion/completions/pathctl",
    );

    host.lab.configure(
        "pathwarden.toml",
        "[path.batch]\nunit = \"test-batch\"\ncpu.reserve = \"10ms/100ms\"\ncpu.algorithm = \"hard\"",
    );
    host.service("batch", "load spin 2");
    host.service("job", "pathctl run --name job -- sleep 1000");
    shell("systemctl reload pathwarden; pathctl set batch limit.memory.max=200M");
    pathctl(&format!("create web unit=nginx limit.memory.max=100M {}", limit("block_io", "1G", "log")))
        .succeeded();
    await_state("job", "unreserved");
    shell("curl -s localhost");
    let before = pathctl("list --json").json();

    // With its pins under another name, the new agent must replace all that the old one loaded.
    shell("for folder in /sys/fs/bpf/pathwarden*/*; do mv $folder ${folder%/*}/older; done");
    shell(&format!("dpkg -i {}", package(true)));
    let after = pathctl("list --json").json();
    assert_eq!(after.as_array().unwrap().len(), 3);
    for (old, new) in before.as_array().unwrap().iter().zip(after.as_array().unwrap()) {
        assert_eq!(
            ["name", "settings", "state", "cgroup"].map(|key| &old[key]),
            ["name", "settings", "state", "cgroup"].map(|key| &new[key])
        );
        let totals = old["usage"]
            .as_object()
            .unwrap()
            .iter()
            .filter(|(name, _)| name.starts_with("cpu") || name.starts_with("net"));
        totals.for_each(|(name, total)| {
            assert!(new["usage"][name].as_f64() >= total.as_f64(), "{name}: {old:#} {new:#}")
        });
    }
    assert_near("upgraded", &shares(&[&await_state("batch", "active")], ms(2000)), &[0.1], 0.04);

    // Even an agent that has died leaves nothing.
    let job = shell("systemctl show --value -p MainPID test-job");
    shell("systemctl kill --signal KILL pathwarden; systemctl stop pathwarden; dpkg --purge pathwarden");
    let started = now();
    while traces() != clean && now() < started + ms(20_000) {}
    assert_eq!(traces(), clean);
    shell(&format!("systemctl is-active nginx; systemctl is-active test-batch; kill {job}"));
    assert_eq!(
        shell("systemctl show --value -p MemoryMax -p IOAccounting -p NeedDaemonReload nginx | sort"),
        "infinity\nno\nno\n"
    );
}
