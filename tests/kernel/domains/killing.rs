use super::Scene;
use pathwarden_tests::*;
use std::os::unix::process::ExitStatusExt;

#[test]
fn killing_a_path_aborts_its_clients_and_signals_only_a_worker_that_is_serving_it() {
    let mut scene = Scene::start();
    let ((alice, from_alice), (bob, from_bob)) = (scene.client("alice"), scene.client("bob"));
    let (near, far) = scene.link(from_alice);
    scene.front.does(&format!("write {near}"));
    scene.back.does(&format!("read {far}; write {far}; probe {far}"));
    let event = &pathctl("kill alice --json").json()[0];
    assert_eq!(
        (&event["reclaimed"]["connections"], &event["reclaimed"]["workers"]),
        (&1.0.into(), &().into()),
        "{event}"
    );
    assert_eq!(scene.outsider.tries(&format!("read {alice}")), -libc::ECONNRESET);

    scene.bills("a request that was queued when she was killed", [10.0, 0.0], |scene| {
        scene.front.does(&format!("write {near}"));
        scene.back.does(&format!("read {far}; burn 10"));
    });
    assert_eq!(pathctl("kill alice --json").json()[0]["reclaimed"]["workers"], 1.0);
    assert_eq!(scene.back.process.wait().signal(), Some(libc::SIGTERM));
    scene.outsider.does(&format!("write {bob}"));
    scene.front.does(&format!("read {from_bob}"));
}

#[test]
fn a_limit_counts_from_a_paths_first_client_and_penalises_it() {
    let mut scene = Scene::start();
    shell(
        "ip address replace 192.0.2.1 dev lo; pathctl set alice client.listen=tcp/7001 client.class=penalised",
    );
    pathctl(&format!("set bob {} net.penalty=1min", limit("cpu_time", "20ms", "kill"))).succeeded();
    let visit = |scene: &mut Scene, work| {
        let (far, near) = (scene.outsider.does("connect 192.0.2.1 7001"), scene.front.does("accept 3"));
        scene.front.does(&format!("enter {near}; burn {work}; leave"));
        scene.outsider.does(&format!("close {far}"));
        scene.front.does(&format!("nap 50; close {near}; nap 5"));
    };
    (0..4).for_each(|_| visit(&mut scene, 10));
    assert!(scene.agent.events().is_empty());
    visit(&mut scene, 50);
    let event = scene.agent.await_event("bob", "kill");
    assert_eq!(event["penalised"], true);
    assert_near("the time that it had", &[event["measured"].as_f64().unwrap()], &[0.02], 0.001);
    scene.bills("the same client again", [10.0, 0.0], |scene| visit(scene, 10));
    shell("ip address delete 192.0.2.1/32 dev lo");
}

#[test]
fn a_server_that_never_blocks_between_requests_is_no_runaway_and_a_threaded_one_is_not_signalled() {
    let mut scene = Scene::start();
    pathctl(&format!("set alice {}", limit("run_time", "20ms", "kill"))).succeeded();
    let (_, from_alice) = scene.client("alice");
    let (near, far) = scene.link(from_alice);
    scene.front.does(&[format!("write {near}").as_str(); 8].join(";"));
    scene.back.does(&format!("thread; {}", [format!("read {far} 1; burn 10").as_str(); 8].join(";")));
    assert!(scene.agent.events().is_empty());
    pathctl("kill alice").failed(1, "1 problem");
    scene.back.does("nap 10");
}

/// What BPF holds for the domains and the paths, and what the agent has open.
fn holdings(agent: &Agent) -> String {
    shell(&format!(
        "cd /sys/fs/bpf; for map in pathwarden-gate/*/domains/{{ends,crossings,domains,clients,doors}} pathwarden-accounts/*/accounts; do
            echo ${{map##*/}} $(bpftool map dump pinned $map | grep -c '\"key\"')
        done
        ls /proc/{}/fd | wc -l; find /sys/fs/cgroup -type d | wc -l",
        agent.0.id()
    ))
}

#[test]
fn killing_a_domain_kills_exactly_the_paths_that_cross_it_and_leaks_nothing() {
    let mut scene = Scene::start();
    let (_, from_bob) = scene.client("bob");
    let mut held = Vec::new();
    for cycle in 0..soaking(30, 1000) {
        let (alice, from_alice) = scene.client("alice");
        let (near, far) = scene.link(from_alice);
        scene.front.does(&format!("write {near}"));
        scene.back.does(&format!("read {far}"));
        let ended = call(["Kill", "Destroy"][cycle % 2], serde_json::json!({ "name": "back" })).unwrap();
        let names = ended["events"].as_array().unwrap().iter().map(|event| event["path"].as_str().unwrap());
        assert_eq!(names.collect::<Vec<_>>(), ["alice", "back"], "{ended}");
        assert_eq!(scene.outsider.tries(&format!("read {alice}")), -libc::ECONNRESET);
        scene.outsider.does(&format!("close {alice}"));
        scene.front.does(&format!("close {near}; close {from_alice}; write {from_bob}"));
        scene.back = Puppet::inside(&Cgroup::at("back"));
        scene.back.does(&format!("listen {}", super::BACK));
        if cycle == 5 || cycle + 1 == soaking(30, 1000) {
            std::thread::sleep(ms(1500));
            held.push(holdings(&scene.agent));
        }
    }
    assert!(held[0].contains("ends 1\n"), "{}", held[0]);
    assert_eq!(held[0], held[1]);
}
