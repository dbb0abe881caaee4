//! The ready policies do what their comments say.

use pathwarden_tests::*;
use std::fs;
use std::os::unix::process::ExitStatusExt;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../policies/examples");

/// Starts the agent on an example, and checks that each of its paths gets its reservation.
fn follow(name: &str) -> (Lab, Agent) {
    assert_eq!(fs::read_dir(FOLDER).unwrap().count(), 4, "each example has a test");
    let lab = Lab::start();
    lab.configure("example.toml", &fs::read_to_string(format!("{FOLDER}/{name}.toml")).unwrap());
    let agent = Agent::start();
    let paths = pathctl("list --json").json();
    let paths = paths.as_array().unwrap();
    let cgroups: Vec<_> = paths.iter().map(|path| Cgroup::make(path["cgroup"].as_str().unwrap())).collect();
    let loads: Vec<_> = cgroups.iter().map(|cgroup| cgroup.spin(1)).collect();
    let hogs = Cgroup::make("hogs").with("cpu.weight", "10000").spin(4);
    let reserved: Vec<_> = paths.iter().map(|path| path["reservation"]["cpus"].as_f64().unwrap()).collect();
    assert_near("shares", &shares(&cgroups.iter().collect::<Vec<_>>(), ms(1000)), &reserved, 0.015);
    drop((hogs, loads));
    assert_eq!(agent.status()["problems"].to_string(), "[]");
    (lab, agent)
}

#[test]
fn a_service_beside_batch_work() {
    let _host = follow("service-beside-batch");
    assert_eq!(Cgroup::at("system.slice/backup.service").figure("memory.high", ""), 1 << 30);
    pathctl("kill db").failed(1, "protected");
}

#[test]
fn runaway_cgi() {
    let (_lab, agent) = follow("runaway-cgi");
    let server = shell("id -u www-data").trim().parse().unwrap();
    pathctl_as(server, "run --template cgi -- true").succeeded();
    for script in ["spin 1", "hold memory 100", "bomb"] {
        let status =
            as_user(server, &format!("pathctl run --template cgi -- load {script}")).output().unwrap().status;
        assert_eq!(status.signal(), Some(libc::SIGKILL), "{script}");
    }
    wait_until("each is recorded", ms(5000), || agent.events().len() == 3);
    let rules: Vec<_> = agent.events().iter().map(|event| event["rule"].clone()).collect();
    assert_eq!(rules, ["limit.cpu_time", "limit.memory", "limit.threads"]);
}

#[test]
fn a_shared_build_host() {
    let _host = follow("shared-build-host");
    shell(
        "sed -i '/^compilers:/d; /^apps:/d' /etc/group; printf 'compilers:x:2001:\\napps:x:2002:\\n' >>/etc/group",
    );
    let build = |uid| Process::loaded_by(&mut as_user(uid, "pathctl run --template build -- load spin 4"));
    let mut builds = [2001, 2001, 2001, 2002].map(build);
    pathctl_as(2001, "run --template build -- true").failed(125, "quota.memory");
    builds.iter_mut().for_each(|build| build.begin(now()));
    let teams = ["compilers", "apps"].map(|team| Cgroup::at(&format!("pathwarden/@{team}")));
    assert_near("three builds and one", &shares(&teams.each_ref(), ms(1000)), &[0.5, 0.5], 0.03);
}

#[test]
fn a_public_web_server() {
    let (_lab, _agent) = follow("public-web-server");
    let (wire, _server) = (wire::Wire::lay(), Cgroup::at("system.slice/nginx.service").serve("80"));
    pathctl("penalty add 2001:db8:b::a").succeeded();
    let served = wire.under_attack(80, 1000, || {
        std::thread::sleep(ms(200));
        [wire::TRUSTED[1], wire::STRANGERS[0], wire::STRANGERS[1]].map(|client| wire.fetches(client, 80))
    });
    assert_eq!((served, wire::half_open("").len()), ([true, true, false], 64));
}
