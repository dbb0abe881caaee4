//! Short-lived paths in bulk. `SOAK=1` runs the long forms.

use pathwarden_tests::*;
use std::os::unix::process::ExitStatusExt;

const CGI: &str = "[template.cgi]\nlimit.cpu_time = { max = \"2ms\", action = \"kill\" }";

fn request(runs_away: bool) -> Process {
    Process::of(&format!(
        "pathctl run --template cgi -- /usr/local/bin/cgi {}",
        if runs_away { "away" } else { "" }
    ))
}

/// The attack on Escort's web server, in section 4.4 of its paper.
#[test]
fn runaway_scripts_all_die_and_disturb_neither_honest_ones_nor_a_reserved_stream() {
    let lab = Lab::start();
    lab.configure("cgi.toml", CGI);
    let agent = Agent::start();
    let streams = [agent.path("stream", "cpu.reserve=3500us/10ms"), agent.path("control", "")];
    let _hogs = ["hogs", "more"].map(|name| Cgroup::make(name).spin(4));
    let seconds = soaking(2, 10);

    let mut killed = 0;
    for rate in [1, 10, 50] {
        let start = now() + ms(300);
        let mut players = streams
            .each_ref()
            .map(|cgroup| cgroup.prepare(&format!("periodic --stream 3ms 10ms {}", 100 * seconds)));
        players.iter_mut().for_each(|player| player.begin(start));
        let (mut runaways, mut honest) = (Vec::new(), Vec::new());
        for tick in 0..50 * seconds {
            std::thread::sleep((start + ms(20) * tick).saturating_sub(now()));
            runaways.extend((tick % (50 / rate) == 0).then(|| request(true)));
            honest.extend((tick % 5 == 0).then(|| request(false)));
        }
        assert!(runaways.iter_mut().all(|runaway| runaway.wait().signal() == Some(libc::SIGKILL)));
        assert!(honest.iter_mut().all(|request| request.wait().success()));
        killed += runaways.len();

        let [reserved, control] = players.map(|mut player| {
            let responses: Vec<std::time::Duration> = player.report();
            let sent =
                (0..).zip(responses).filter(|&(job, response)| ms(10) * job + response <= ms(1000) * seconds);
            sent.count() as f64 / f64::from(100 * seconds)
        });
        println!(
            "{rate} a second: the reserved stream has {reserved:.3} of its rate, and the control {control:.3}"
        );
        assert!(reserved >= 0.99 && control < 0.9);
    }
    wait_until("all have gone", ms(5000), || agent.status()["paths"] == 2);
    assert_eq!(agent.metrics().sum("actions_total{path=\"cgi\"}"), killed as f64);
}

#[test]
fn thousands_of_short_lived_paths_leave_nothing_behind() {
    let lab = Lab::start();
    lab.configure("cgi.toml", &format!("{CGI}\ncpu.reserve = \"1ms/2ms\"\nlimit.memory.max = \"16M\""));
    let agent = Agent::start();
    let run = |count: u32| {
        (0..count).for_each(|number| _ = request(number % 10 == 0).wait());
        std::thread::sleep(ms(1500));
    };
    let holdings = || {
        let pid = agent.0.id();
        let held = shell(&format!(
            "find /sys/fs/cgroup -type d; ls /proc/{pid}/fd /run/pathwarden/*/; cat /proc/{pid}/fdinfo/* | grep -c inotify || true
            for map in pathwarden/*/paths pathwarden-accounts/*/accounts; do bpftool -j map dump pinned /sys/fs/bpf/$map; done"
        ));
        let series = agent.metrics().text.lines().count();
        let memory: u32 =
            shell(&format!("awk '/RssAnon/ {{ print $2 }}' /proc/{pid}/status")).trim().parse().unwrap();
        (held, series, memory)
    };
    run(100);
    let before = (holdings(), holdings()).1;
    let count = soaking(500, 10_000);
    run(count);
    let after = holdings();
    println!("the agent's memory went from {} to {} KiB", before.2, after.2);
    assert_eq!((&after.0, after.1), (&before.0, before.1));
    // Each kept event takes under 1 KiB, and as much again while it is saved.
    assert!(after.2 < before.2 + 256 + count / 10 * 2, "{} KiB, and {} before", after.2, before.2);
    assert_eq!(agent.metrics().sum("template_started_paths_total"), f64::from(count + 100));
    assert!(Cgroup::at("pathwarden").figure("cgroup.stat", "nr_dying_descendants") < 20);
}
