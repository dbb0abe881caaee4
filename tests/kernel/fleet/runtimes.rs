use super::prepared;
use pathwarden_tests::*;

const HARD: &str = "cpu.reserve=20ms/100ms cpu.algorithm=hard";
const SPIN: &str = "-c 'while :; do :; done'";

#[track_caller]
fn assert_held(name: &str) {
    assert_near(name, &shares(&[&await_state(name, "active")], ms(3000)), &[0.2], 0.04);
}

#[test]
fn a_docker_container_is_followed_by_name_and_by_label() {
    let _host = Host::start();
    shell(&format!("systemctl start docker; docker load --input {}", prepared("images/sleeper.tar")));
    let run = format!(
        "docker run --detach --network none --stop-timeout 0 --name web --label app=shop --entrypoint sh sleeper {SPIN}"
    );
    shell(&run);
    assert!(pathctl(&format!("create web container=web {HARD}")).succeeded().contains("active"));
    assert_held("web");
    shell("docker restart web");
    assert_held("web");
    pathctl("set web container=app=shop").succeeded();
    shell("docker rm --force web");
    await_state("web", "unbound");
    shell(&run);
    assert_held("web");
    shell("docker rm --force web; systemctl stop docker.socket docker");
}

#[test]
fn a_containerd_container_is_followed_by_name_and_by_label() {
    let _host = Host::start();
    shell(&format!("systemctl start containerd; ctr images import {}", prepared("images/sleeper.tar")));
    pathctl(&format!("create shop container=app=shop each=true {HARD}")).succeeded();
    shell(&format!("ctr run --detach --label app=shop localhost/sleeper:latest cache sh {SPIN}"));
    assert_held("shop@cache");
    pathctl(&format!("create cache container=cache {HARD}")).succeeded();
    shell("ctr tasks delete --force cache; ctr tasks start --detach cache");
    assert_held("cache");
    shell("ctr tasks delete --force cache; ctr containers delete cache");
}

#[test]
fn a_libvirt_domain_is_followed_by_name() {
    const DOMAIN: &str = "<domain type='qemu'><name>my_db.1</name><memory unit='M'>32</memory><os><type>hvm</type></os></domain>";
    let _host = Host::start();
    std::fs::write("/run/domain.xml", DOMAIN).unwrap();
    pathctl(&format!("create db vm=my_db.1 {HARD}")).succeeded();
    shell("systemctl start libvirtd; virsh define /run/domain.xml");
    for _ in 0..2 {
        shell("virsh start my_db.1");
        assert!(await_state("db", "active").name().starts_with("/machine.slice/machine-qemu"));
        wait_until("its firmware runs on the reservation", ms(60_000), || {
            show("db")["usage"]["cpu_guaranteed_seconds"].as_f64() > Some(0.1)
        });
        shell("virsh destroy my_db.1");
        await_state("db", "unbound");
    }
}
