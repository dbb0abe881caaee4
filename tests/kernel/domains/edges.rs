use super::{BACK, Scene};
use pathwarden_tests::*;

#[test]
fn an_undeclared_connection_is_logged_or_refused() {
    let mut scene = Scene::start();
    scene.outsider.does("listen /run/\u{1b}[2J; listen :: 7005; listen :: 7006");
    scene.front.does("connect /run/\u{1b}[2J; connect 7005; connect 7005");
    assert_eq!(scene.agent.await_event("front", "log")["rule"], "domain.undeclared");
    let graph = pathctl("graph").succeeded();
    let has_line = |parts: [&str; 2]| graph.lines().any(|line| parts.iter().all(|part| line.contains(part)));
    assert!(
        has_line(["tcp/127.0.0.1:7005", "2 logged"]) && has_line(["unix:/run/\\u{1b}[2J", "1 logged"]),
        "{graph}"
    );
    assert!(pathctl("graph --dot").succeeded().contains("\"front\" -> \"back\""));

    pathctl("set front domain.undeclared=refuse domain.edge.a.port=7005 domain.edge.b.port=7006 domain.edge.b.prefix=127.0.1.0/24").succeeded();
    for allowed in
        [BACK, "7005", "::1 7005", "127.0.1.255 7006", "::ffff:127.0.1.0 7006", "/run/pathwarden/control"]
    {
        scene.front.does(&format!("connect {allowed}"));
    }
    for refused in [
        "connect /run/\u{1b}[2J",
        "connect 7006",
        "connect 127.0.2.0 7006",
        "connect-mptcp 7006",
        "connect 192.0.2.1 7005",
    ] {
        assert_eq!(scene.front.tries(refused), -libc::EPERM, "{refused}");
    }
    scene.agent.await_event("front", "deny");
    assert_eq!(scene.agent.metrics().sum("undeclared_connections_total{path=\"front\"}"), 5.0);
    scene.outsider.does("connect 7006");
}

#[test]
fn an_edge_keeps_to_its_rate_and_a_path_to_its_workers() {
    let mut scene = Scene::start();
    shell("pathctl set back domain.workers=2; pathctl set front domain.edge.back.port=7003");
    let ((_, alice), (_, bob), listener) =
        (scene.client("alice"), scene.client("bob"), scene.back.does("listen 7003"));
    let (near, far) = scene.link(alice);
    scene.front.does(&format!("enter {alice}; connect 7003"));
    assert_eq!(scene.front.tries(&format!("enter {alice}; connect {BACK}")), -libc::EAGAIN);
    assert_eq!(scene.front.tries(&format!("enter {alice}; connect 7003")), -libc::ECONNREFUSED);
    scene.link(bob);
    scene.front.does(&format!("close {near}"));
    assert_eq!(
        scene.front.tries(&format!("enter {alice}; connect {BACK}")),
        -libc::EAGAIN,
        "its worker is still busy"
    );
    scene.back.does(&format!("close {far}"));
    scene.link(alice);
    scene.bills("over TCP", [5.0, 0.0], |scene| _ = scene.back.does(&format!("accept {listener}; burn 5")));
    assert_eq!(scene.agent.metrics().sum("edge_connections_total{verdict=\"over_workers\"}"), 3.0);

    pathctl("set front domain.edge.back.rate=1/min").succeeded();
    let made = (0..20).filter(|_| scene.front.tries(&format!("leave; connect {BACK}")) >= 0).count();
    assert_eq!(made, 10, "the least burst");
}

#[test]
fn a_domain_that_pathctl_starts_is_confined() {
    let (_lab, _agent) = (Lab::start(), Agent::start());
    shell("rm -rf /run/site /run/spool; mkdir -m 777 /run/site; echo >/run/site/page; echo >/run/other");
    let start = |keys: &str| Puppet::run_by(job(&format!("domain.kind=dedicated {keys}"), "exec puppet"));
    let mut confined = start("--name shop domain.read=/run/site domain.write=/run/spool");
    let uid = confined.does("uid");
    assert!(uid > 65535 && pathctl("show shop").succeeded().contains(&uid.to_string()));
    assert_ne!(start("--name other").does("uid"), uid);
    confined.does("open /run/site/page; open /run/spool/new w; open /etc/passwd");

    let mut twin = Puppet::run_by(as_user(uid as u32, "puppet"));
    let (signal, unshare) = (format!("signal {}", twin.process.id()), format!("call {}", libc::SYS_unshare));
    for (order, error) in [
        ("open /run/other", libc::EACCES),
        ("open /run/site/new w", libc::EACCES),
        (&signal, libc::EPERM),
        (&unshare, libc::EPERM),
    ] {
        assert_eq!(confined.tries(order), -error, "{order}");
        twin.does(order);
    }
    assert_eq!(confined.tries(&format!("call {} {}", libc::SYS_clone, libc::CLONE_NEWUSER)), -libc::EPERM);
    confined.does("thread");
    pathctl("run domain.kind=dedicated domain.read=/missing -- true").failed(125, "there is no \"/missing\"");
    pathctl("set shop domain.read=/").failed(2, "only `pathctl run`");
}
