//! Attaching, outliving the agent, ejection, and getting back to stock.

use pathwarden_tests::mix::{self, Jobs, TENANTS};
use pathwarden_tests::*;
use rustix::process::Signal;
use serde_json::json;

/// Goes up each time that a scheduler is attached.
fn attachments() -> String {
    shell("cat /sys/kernel/sched_ext/enable_seq")
}

fn our_programs() -> usize {
    shell("bpftool prog show").matches(" name pw_").count()
}

#[test]
fn the_scheduler_is_attached_only_while_a_path_needs_it() {
    let _lab = Lab::start();
    let agent = Agent::start();
    agent.path("web", "");
    assert_eq!((scheduler(), &agent.status()["scheduler"]["state"]), (None, &json!("idle")));
    pathctl("set web cpu.reserve=0.1").succeeded();
    assert!(scheduler().is_some_and(|name| name.starts_with("pathwarden")));
    assert_eq!(agent.status()["scheduler"]["state"], "attached");
    pathctl("set web cpu.reserve=").succeeded();
    assert_eq!(scheduler(), None);
}

#[test]
fn sigterm_returns_the_host_to_stock() {
    let _lab = Lab::start();
    let agent = Agent::start();
    let cgroup = agent.hard("web", "0.1");
    pathctl("create own cpu.reserve=0.1").succeeded();
    let _load = cgroup.spin(1);
    assert!(our_programs() > 0);

    assert!(agent.end(Signal::TERM).success());
    assert_eq!(
        (scheduler(), shell("ls /sys/fs/bpf /sys/fs/cgroup | grep -c pathwarden || true").trim()),
        (None, "0")
    );
    wait_until("no program is left", ms(10_000), || our_programs() == 0);
    // Freeing the arena takes a kernel thread a fifth of a second.
    std::thread::sleep(ms(1000));
    assert_near("share", &shares(&[&cgroup], ms(200)), &[1.0], 0.05);
}

#[test]
fn another_scheduler_is_named_and_left_alone() {
    let _lab = Lab::start();
    let agent = Agent::start();
    let rival = Fifo::attach();
    pathctl("create web cpu.reserve=0.1")
        .failed(1, "another sched_ext scheduler, \"fifo\", is already loaded");
    assert!(pathctl("doctor").stdout.contains("stop it"));
    assert_eq!((scheduler().as_deref(), &agent.status()["paths"]), (Some("fifo"), &json!(0)));

    drop(rival);
    pathctl("create web cpu.reserve=0.1").succeeded();
    pathctl("doctor").succeeded();
}

#[test]
fn a_crash_and_a_restart_during_the_tenant_mix_cost_no_deadline() {
    let _lab = Lab::start();
    let mut agent = Agent::start();
    TENANTS
        .iter()
        .for_each(|tenant| drop(agent.path(tenant.name, &format!("cpu.reserve={}", tenant.reserve()))));
    let (_noise, attached) = (mix::noise(), attachments());
    let (started, span) = (now(), ms(6000));
    let jobs = Jobs::start(span, |_| String::new());

    for signal in [Signal::KILL, Signal::USR1] {
        std::thread::sleep(ms(700));
        agent.end(signal);
        std::thread::sleep(ms(200));
        agent = Agent::start();
        assert_eq!(agent.show("fast")["state"], "active");
    }
    assert!(now() < started + span, "the restarts outlasted the jobs");
    let responses = jobs.finish();
    assert_eq!((responses.jobs(), responses.missed(), attachments()), (4500, 0, attached));
}

#[test]
fn a_job_outlives_a_restart_and_one_that_ended_meanwhile_is_cleared() {
    let _lab = Lab::start();
    let agent = Agent::start();
    let [stays, ends] = ["stays", "ends"]
        .map(|name| Process::of(&format!("pathctl run --name {name} cpu.reserve=0.1 -- sleep 1000")));
    wait_until("both run", ms(10_000), || agent.status()["paths"] == 2);
    agent.end(Signal::KILL);
    drop(ends);

    let agent = Agent::start();
    assert_eq!((&agent.status()["paths"], &agent.show("stays")["state"]), (&json!(1), &json!("active")));
    drop(stays);
    assert_eq!((&agent.status()["paths"], scheduler()), (&json!(0), None));
}

#[test]
fn another_builds_scheduler_is_replaced_and_the_counters_go_on() {
    let _lab = Lab::start();
    let agent = Agent::start();
    let cgroup = agent.hard("web", "0.2");
    let _load = cgroup.spin(1);
    std::thread::sleep(ms(1000));
    let (before, attached) = (agent.metrics().sum("cpu_guaranteed_seconds_total"), attachments());
    assert!(before > 0.19, "{}", agent.show("web"));
    assert!(agent.end(Signal::USR1).success());
    // Builds know their own pins by the folder's name alone.
    shell("cd /sys/fs/bpf/pathwarden; mv * an-older-build");

    let agent = Agent::start();
    assert_ne!(attachments(), attached);
    assert_near("share", &shares(&[&cgroup], ms(500)), &[0.2], 0.01);
    assert!(agent.metrics().sum("cpu_guaranteed_seconds_total") > before + 0.1);
    assert!(!shell("ls /sys/fs/bpf/pathwarden").contains("older"));
}

#[test]
fn an_ejection_is_reported_within_a_second_and_reloads_back_off() {
    let mut lab = Lab::start();
    lab.expect_ejection();
    let agent = Agent::start();
    let cgroup = agent.hard("web", "0.2");
    let _load = cgroup.spin(1);

    let mut absences = Vec::new();
    for count in 1..=3 {
        shell("echo S >/proc/sysrq-trigger");
        let ejected = now();
        wait_until("the log has the reason", ms(1000), || {
            agent.log().matches("ejected the scheduler: disabled by sysrq-S").count() == count
        });
        let metrics = agent.metrics();
        assert_eq!(
            [metrics.sum("scheduler_attached"), metrics.sum("scheduler_ejections_total")],
            [0.0, count as f64]
        );
        assert_eq!(metrics.sum("scheduler_last_ejection_info{reason=\"disabled by sysrq-S\"}"), 1.0);
        assert!(pathctl("status").succeeded().contains("sysrq-S") && now() < ejected + ms(1000));
        wait_until("it is back", ms(20_000), || agent.log().matches("scheduler attached").count() > count);
        absences.push(now() - ejected);
    }
    assert!(absences[2] > absences[0] + ms(1000), "{absences:?}");
    assert_near("share", &shares(&[&cgroup], ms(500)), &[0.2], 0.01);
}

#[test]
fn off_works_with_the_agent_alive_hung_or_dead_and_lasts_until_on() {
    let _lab = Lab::start();
    let mut agent = Agent::start();
    let cgroup = agent.hard("web", "0.2");
    let _load = cgroup.spin(1);
    for signal in [Signal::CONT, Signal::STOP, Signal::KILL] {
        agent.0.signal(signal);
        pathctl("off").succeeded();
        assert_eq!(scheduler(), None);
        agent.end(Signal::KILL);

        agent = Agent::start();
        assert_eq!((scheduler(), &agent.status()["scheduler"]["state"]), (None, &json!("off")));
        assert_eq!(agent.show("web")["state"], "suspended");
        pathctl("run cpu.reserve=0.1 -- true").failed(125, "Pathwarden is off");
        pathctl("on").succeeded();
        assert_near("share", &shares(&[&cgroup], ms(500)), &[0.2], 0.01);
    }
}

#[test]
fn killed_at_any_point_of_a_change_the_agent_comes_back_with_the_old_or_the_new() {
    let _lab = Lab::start();
    let mut agent = Agent::start();
    let cgroup = agent.hard("web", "20%");
    let _load = cgroup.spin(1);
    // strace kills it on entering the nth call of a kind. These are all that reach the disk or the scheduler.
    let mut outcomes = Vec::new();
    for call in ["openat", "write", "fsync", "rename,renameat,renameat2", "bpf"] {
        for nth in 1.. {
            let old = agent.show("web")["reservation"]["cpus"].as_f64().unwrap();
            let new = if old == 0.2 { 0.4 } else { 0.2 };
            let pid = agent.0.id();
            let tracer = Process::of(&format!(
                "strace -qq -o /dev/null -p {pid} -e inject={call}:signal=KILL:when={nth}"
            ));
            wait_until("strace is on", ms(10_000), || {
                !shell(&format!("grep TracerPid /proc/{pid}/status")).ends_with("\t0\n")
            });
            let survived = pathctl(&format!("set web cpu.reserve={new}")).status == Some(0);
            agent.end(Signal::KILL);
            drop(tracer);

            agent = Agent::start();
            let found = agent.show("web")["reservation"]["cpus"].as_f64().unwrap();
            assert!(found == new || (found == old && !survived), "{call} {nth}: {found}");
            assert_near(&format!("{call} {nth}"), &shares(&[&cgroup], ms(200)), &[found], 0.02);
            assert_eq!(agent.status()["problems"], json!([]));
            if survived {
                break;
            }
            outcomes.push(found == new);
        }
    }
    assert!(outcomes.contains(&true) && outcomes.contains(&false), "{outcomes:?}");
}

#[test]
fn a_path_follows_its_cgroup_through_100_removals() {
    let _lab = Lab::start();
    let agent = Agent::start();
    Cgroup::make("service/other");
    pathctl("create web cgroup=/service/web cpu.reserve=1ms/10ms cpu.algorithm=hard").succeeded();
    assert_eq!(agent.status()["unbound"], json!(["web"]));
    let entries =
        |map: &str| shell(&format!("bpftool --json map dump name {map}")).matches("\"formatted\"").count();
    let at_rest = [entries("paths"), entries("groups")];

    let mut last = [0.0; 2];
    for cycle in 0..100 {
        let mut spinner = Process::load("record 150ms");
        let made = now();
        let cgroup = Cgroup::make("service/web");
        cgroup.adopt(&spinner);
        spinner.begin(made);
        // Until it is bound, it has the whole CPU; afterwards, no run is longer than its budget.
        let runs: Vec<supply::Run> = spinner.report();
        let bound =
            runs.iter().filter(|run| run.end - run.start > us(1100)).map(|run| run.end).max().unwrap_or(made);
        assert!(bound < made + ms(100) && runs.len() > 4, "cycle {cycle}: {:?}", bound - made);
        drop(spinner);
        cgroup.remove();

        let metrics = agent.metrics();
        let counters = ["usage", "guaranteed"].map(|kind| metrics.sum(&format!("cpu_{kind}_seconds_total")));
        assert!(counters[0] > last[0] && counters[1] > last[1], "cycle {cycle}: {counters:?} after {last:?}");
        assert_near("usage against budget", &[counters[0] - last[0]], &[counters[1] - last[1]], 0.01);
        last = counters;
    }
    wait_until("no map entry is left", ms(10_000), || [entries("paths"), entries("groups")] == at_rest);
    assert!(
        at_rest[1] > 0
            && shell(&format!("cat /proc/{}/fdinfo/*", agent.0.id())).matches("inotify wd").count() == 2
    );
}
