use super::{BACK, Scene};
use pathwarden_tests::*;
use rustix::process::Signal;

#[test]
fn a_request_is_charged_to_its_path_in_each_domain_that_it_reaches() {
    let mut scene = Scene::start();
    let ((alice, from_alice), (bob, from_bob)) = (scene.client("alice"), scene.client("bob"));
    scene.outsider.does(&format!("write {alice}; write {bob}"));
    scene.bills("two requests in one turn", [10.0, 20.0], |scene| {
        scene.front.does(&format!("read {from_alice}; burn 10; read {from_bob}; burn 20; nap 1; burn 5"));
    });

    let (near, far) = scene.link(from_alice);
    scene.bills("a long request, with another's between its parts", [25.0, 5.0], |scene| {
        scene.front.does(&format!(
            "enter {from_alice}; write {near}; enter {from_bob}; burn 5; write {near}; burn 5"
        ));
        scene.back.does(&format!("read {far}; burn 10; nap 1; burn 10; write {far}"));
    });
    scene.bills("the same connection, lent to another by a pool", [0.0, 20.0], |scene| {
        scene.back.order(&format!("read {far}; burn 10; nap 1; burn 10"));
        scene.front.does(&format!("read {near}; enter {from_bob}; probe {near}; write {near}"));
        scene.back.answer();
    });

    let shown = pathctl("show alice").succeeded();
    assert!(
        shown.contains("back: 0.020s, 0 connections open")
            && shown.contains("front: 0.015s, 1 connection open"),
        "{shown}"
    );
    let in_back = scene.agent.metrics().sum("cpu_domain_seconds_total{path=\"bob\",domain=\"back\"}");
    assert_near("the metric", &[in_back], &[0.02], 0.001);
    let top = pathctl("top --json --interval 100ms").succeeded();
    assert!(top.contains("\"back\": 0.0"), "{top}");

    scene.agent = (scene.agent.end(Signal::KILL), Agent::start()).1;
    scene.bills("under another agent", [10.0, 0.0], |scene| {
        _ = scene.front.does(&format!("write {from_alice}; burn 10"))
    });
}

#[test]
fn a_foreign_stale_or_passed_on_socket_bills_its_victim_nothing() {
    let mut scene = Scene::start();
    let (alice, from_alice) = scene.client("alice");
    let (near, far) = scene.link(from_alice);
    let (foreign, from_outside) =
        (scene.outsider.does(&format!("connect {BACK}")), scene.back.does("accept 3"));
    scene.bills("a stranger's request after hers", [5.0, 0.0], |scene| {
        scene.front.does(&format!("write {near}"));
        scene.outsider.does(&format!("write {foreign}"));
        scene.back.does(&format!("read {far}; burn 5; read {from_outside}; burn 20"));
    });

    scene.front.does(&format!("pass {near} {from_alice}; pass {near} {near}"));
    let (hers, edge) = (scene.back.does(&format!("take {far}")), scene.back.does(&format!("take {far}")));
    scene.back.does(&format!("pass {from_outside} {hers}; pass {from_outside} {edge}; leave"));
    let stolen = [0; 2].map(|_| scene.outsider.does(&format!("take {foreign}")));
    scene.bills("her sockets in other hands", [0.0; 2], |scene| {
        scene.outsider.does(&format!("write {alice}"));
        scene.back.does(&format!("read {hers}; burn 20"));
        assert_eq!(scene.back.tries(&format!("enter {hers}")), -libc::ENOENT);
        assert_eq!(scene.outsider.tries(&format!("enter {}", stolen[0])), -libc::EPERM);
        scene.outsider.does(&format!("write {}; burn 20; write {}", stolen[0], stolen[1]));
        scene.back.does(&format!("read {far}; burn 20"));
    });

    let (near, far) = scene.link(from_alice);
    shell("pathctl release alice; pathctl create alice client.listen=tcp/9");
    scene.bills("a tag from before she had the name", [0.0; 2], |scene| {
        scene.front.does(&format!("write {near}; burn 20"));
        scene.back.does(&format!("read {far}; burn 20"));
    });
    scene.bills("a client that is now another's", [0.0, 10.0], |scene| {
        scene.front.does(&format!("write {from_alice}; burn 10"));
    });
}

#[test]
fn a_client_is_told_by_its_source_class_over_ipv6_and_mptcp_too() {
    let mut scene = Scene::start();
    scene.lab.configure("network.toml", "network.class.partners = ['::1']");
    shell(
        "pathctl reload; pathctl set alice client.listen=tcp/7002 client.class=partners; pathctl set bob client.listen=tcp/7002",
    );
    let listener = scene.front.does("listen-mptcp :: 7002");
    for (order, bills) in [
        ("connect ::1", [5.0, 0.0]),
        ("connect-mptcp ::1", [5.0, 0.0]),
        ("connect-mptcp 127.0.0.1", [0.0, 5.0]),
    ] {
        let (far, near) =
            (scene.outsider.does(&format!("{order} 7002")), scene.front.does(&format!("accept {listener}")));
        scene.outsider.does(&format!("write {far}"));
        scene.bills(order, bills, |scene| _ = scene.front.does(&format!("read {near}; burn 5")));
    }
    pathctl("create carol client.listen=tcp/7002").failed(1, "path \"bob\" has them");
}

#[test]
fn a_worker_has_its_paths_reservation_and_its_own_cgroups_cap() {
    let mut scene = Scene::start();
    pathctl("set alice cpu.reserve=5ms/10ms cpu.algorithm=hard").succeeded();
    let (_, from_alice) = scene.client("alice");
    let (near, far) = scene.link(from_alice);
    scene.front.does(&format!("write {near}"));
    let (back, noise) = (Cgroup::at("back"), Cgroup::make("noise").with("cpu.weight", "10000"));
    scene.back.order(&format!("read {far}; burn 100000"));
    let share = |what, expected| assert_near(what, &shares(&[&back], ms(500)), &[expected], 0.02);
    share("alone", 0.5);
    let _hogs = noise.spin(2);
    share("beside hogs", 0.5);
    back.write("cpu.max", "2000 10000");
    share("under a cap", 0.2);
    back.write("cpu.max", "max");
    shell("pathctl set alice cpu=; pathctl set back cpu.reserve=3ms/10ms");
    share("for an unreserved path, in a reserved domain", 0.01);
    shell("pathctl set back cpu=; pathctl set alice cpu.reserve=5ms/10ms cpu.algorithm=hard");
    pathctl("set back domain.inherit=false").succeeded();
    share("without inheritance", 0.01);
    pathctl("set back domain.inherit=").succeeded();
    share("with it again", 0.5);
    back.write("cpu.weight", "1");
    for _ in 0..3 {
        pathctl("set back domain.inherit=false").succeeded();
        share("starved", 0.0);
        pathctl("set back domain.inherit=").succeeded();
        share("without waiting for a turn", 0.5);
    }
    back.write("cpu.weight", "100");
    shell("pathctl release front; pathctl set back domain.kind=");
    share("once there is no domain", 0.01);
}

#[test]
fn the_hooks_are_attached_only_while_there_is_a_domain() {
    let (_lab, agent) = (Lab::start(), Agent::start());
    let await_hooks = |wanted| {
        wait_until("the hooks are as wanted", ms(5000), || shell("bpftool link").contains("lsm") == wanted)
    };
    agent.path("gated", "net.syn.untrusted.half_open=8");
    pathctl("create alice client.listen=tcp/7001").succeeded();
    await_hooks(false);
    let mut puppet = Puppet::inside(&agent.path("front", "domain.kind=multiplexed"));
    await_hooks(true);
    pathctl("off").succeeded();
    await_hooks(false);
    assert_eq!(puppet.tries("leave"), -libc::EOPNOTSUPP);
    pathctl("on").succeeded();
    puppet.does("leave");
    pathctl("release front").succeeded();
    await_hooks(false);
}
