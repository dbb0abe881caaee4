//! A reservation gets its budget on time, and a hard one gets no more.

use pathwarden_tests::mix::{self, Jobs, TENANTS};
use pathwarden_tests::supply::{Run, longest_run, worst_deficit};
use pathwarden_tests::*;
use std::time::Duration;

/// What the bound allows for timers and switches.
const LATENCY: Duration = us(30);

/// Records a spinner in each cgroup over the same two seconds.
fn record(cgroups: &[&Cgroup]) -> Vec<Vec<Run>> {
    let mut recorders: Vec<_> = cgroups.iter().map(|cgroup| cgroup.prepare("record 2s")).collect();
    let start = now() + ms(200);
    recorders.iter_mut().for_each(|recorder| recorder.begin(start));
    recorders.iter_mut().map(Process::report).collect()
}

#[test]
fn hard_spinners_meet_the_supply_bound_in_every_window_beside_hogs() {
    let _lab = Lab::start();
    let _noise = mix::noise();
    let reservations = [(ms(3), ms(10)), (us(1800), ms(3))];
    let deficits = |runs: Vec<Vec<Run>>| -> Vec<_> {
        runs.iter()
            .zip(reservations)
            .map(|(runs, (budget, period))| worst_deficit(runs, budget, period))
            .collect()
    };
    let (a, b) = (Cgroup::make("a"), Cgroup::make("b"));
    assert!(
        deficits(record(&[&a, &b])).iter().all(|&deficit| deficit > ms(10)),
        "the stock scheduler met it too"
    );

    let agent = Agent::start();
    agent.hard("a", "3ms/10ms");
    agent.hard("b", "1.8ms/3ms");
    let deficits = deficits(record(&[&a, &b]));
    assert!(deficits.iter().all(|&deficit| deficit <= LATENCY), "{deficits:?}");
    assert_eq!(agent.metrics().sum("cpu_shortfall_seconds_total"), 0.0);
}

#[test]
fn a_hard_path_alone_leaves_the_rest_idle() {
    let _lab = Lab::start();
    let agent = Agent::start();
    let path = agent.hard("a", "3ms/10ms");
    let runs = record(&[&path]).remove(0);
    assert!(longest_run(&runs) <= ms(3) + LATENCY, "{:?}", longest_run(&runs));

    let _spinners = path.spin(3);
    let (started, busy) = (now(), busy_time());
    let share = shares(&[&path], ms(2000))[0];
    let idle = 1.0 - (busy_time() - busy).div_duration_f64(now() - started);
    assert_near("the path, and idle time", &[share, idle], &[0.3, 0.7], 0.01);
    // These spinners make no system call, so nothing but the scheduler brings their time up to date.
    let overrun = agent.metrics().sum("cpu_overrun_seconds_total");
    assert!(overrun < 0.005, "{overrun}");
}

#[test]
fn a_path_needs_no_cpu_controller() {
    let _lab = Lab::without_controllers();
    let agent = Agent::start();
    let (hard, floor, hogs) =
        (agent.hard("hard", "1ms/10ms"), agent.path("floor", "cpu.reserve=60%"), Cgroup::make("hogs"));
    let _loads = [Cgroup::make("hard/deep/inside").spin(4), floor.spin(1), hogs.spin(8)];
    assert_near("shares", &shares(&[&hard, &floor, &hogs], ms(1000)), &[0.1, 0.6, 0.3], 0.01);
}

#[test]
fn a_running_task_that_is_moved_changes_path_at_once() {
    let _lab = Lab::without_controllers();
    let agent = Agent::start();
    let (starved, outside) = (agent.hard("starved", "1ms/4s"), Cgroup::make("outside"));
    let spinner = outside.spin(2);
    for _ in 0..3 {
        starved.adopt(&spinner);
        assert_near("moved in", &shares(&[&starved], ms(100)), &[0.0], 0.02);
        outside.adopt(&spinner);
        assert_near("moved out", &shares(&[&outside], ms(100)), &[1.0], 0.05);
    }
}

#[test]
fn a_task_belongs_to_the_deepest_path_above_it() {
    let _lab = Lab::start();
    let agent = Agent::start();
    agent.hard("outer", "10%");
    let (own, inner, free) =
        (Cgroup::make("outer/own"), agent.hard("outer/inner", "30%"), agent.path("outer/free", ""));
    let _loads = [own.spin(1), inner.spin(1), free.spin(1)];
    assert_near("shares", &shares(&[&own, &inner, &free], ms(1000)), &[0.1, 0.3, 0.6], 0.01);

    let counted = agent.usage("outer", "cpu_usage_seconds");
    assert_near("the outer path's own time", &[counted], &[own.usage().as_secs_f64()], 0.01);
}

fn tenant_mix(options: &str, algorithm: &str) {
    let _lab = Lab::start();
    let agent = Agent::start();
    for tenant in &TENANTS {
        agent.path(tenant.name, &format!("cpu.reserve={} cpu.algorithm={algorithm}", tenant.reserve()));
    }
    let _noise = mix::noise();
    let responses = Jobs::start(mix::SPAN, |_| options.to_owned()).finish();
    assert_eq!((responses.jobs(), responses.missed()), (1125, 0), "{algorithm}: {:?}", responses.late());
}

#[test]
fn the_tenant_mix_misses_no_deadline() {
    ["floor", "hard", "iris", "cbs"].into_iter().for_each(|algorithm| tenant_mix("", algorithm));
}

#[test]
fn the_tenant_mix_misses_no_deadline_with_jobs_handed_to_children() {
    ["floor", "hard"].into_iter().for_each(|algorithm| tenant_mix("--via children", algorithm));
}

#[test]
fn the_tenant_mix_misses_no_deadline_with_jobs_handed_to_threads() {
    ["floor", "hard"].into_iter().for_each(|algorithm| tenant_mix("--via threads", algorithm));
}

#[test]
fn the_tenant_mix_misses_deadlines_without_reservations() {
    let _lab = Lab::start();
    let agent = Agent::start();
    agent.attach();
    let _noise = mix::noise();
    assert!(Jobs::start(mix::SPAN, |_| String::new()).finish().missed() > 50);
}

#[test]
fn a_hard_path_gains_nothing_by_dodging_ticks_yielding_or_forking() {
    let _lab = Lab::start();
    let agent = Agent::start();
    let path = agent.hard("cheat", "2ms/10ms");
    for trick in ["dodge", "yield", "fork", "nap 4"] {
        let _load = path.run(trick);
        let share = shares(&[&path], ms(2000))[0];
        // One budget of slack, since the window does not start with a period.
        assert!((0.15..=0.2 + 0.002 / 2.0).contains(&share), "{trick}: {share}");
        path.kill();
    }
}

/// The path competes at the least weight, so what it gets between reservations is next to nothing.
fn churned_share(churn: impl Fn()) -> (f64, Duration) {
    let (cheat, hogs) = (Cgroup::at("cheat").with("cpu.idle", "1"), Cgroup::make("hogs"));
    let neighbour = Cgroup::at("neighbour");
    let _loads = [cheat.spin(1), hogs.spin(1)];
    let mut recorder = neighbour.prepare("record 3s");
    recorder.begin(now() + ms(50));
    let (started, before) = (now(), cheat.usage());
    while now() < started + ms(3000) {
        churn();
        std::thread::sleep(ms(25));
    }
    let share = (cheat.usage() - before).div_duration_f64(now() - started);
    (share, worst_deficit(&recorder.report::<Vec<Run>>(), ms(70), ms(100)))
}

#[test]
fn a_hard_path_gains_nothing_by_being_released_and_made_again() {
    let _lab = Lab::start();
    let agent = Agent::start();
    agent.hard("neighbour", "70ms/100ms");
    agent.hard("cheat", "10ms/50ms");
    let (share, deficit) = churned_share(|| {
        pathctl("release cheat").succeeded();
        agent.hard("cheat", "10ms/50ms");
    });
    assert!(
        (0.1..=0.21).contains(&share) && deficit <= LATENCY,
        "{share}, and its neighbour lost {deficit:?}"
    );
}

#[test]
fn set_never_refills_a_budget() {
    let _lab = Lab::start();
    let agent = Agent::start();
    agent.hard("neighbour", "70ms/100ms");
    agent.hard("cheat", "10ms/50ms");
    let next = std::cell::Cell::new(0);
    let (share, deficit) = churned_share(|| {
        let reserve = ["12ms/60ms", "10ms/50ms"][next.replace(1 - next.get())];
        pathctl(&format!("set cheat cpu.reserve={reserve}")).succeeded();
    });
    assert!(
        (0.1..=0.205).contains(&share) && deficit <= LATENCY,
        "{share}, and its neighbour lost {deficit:?}"
    );
}

#[test]
fn budgets_end_on_time_while_softirqs_are_backed_up() {
    let _lab = Lab::start();
    let agent = Agent::start();
    // Its period drifts across the tick, on which the backlog is worked off.
    let mut recorder = agent.hard("steady", "300us/1130us").prepare("record 2s");
    let _litter = Cgroup::make("litter").run("litter");
    recorder.begin(now());
    let runs: Vec<_> = recorder.report();
    let (longest, deficit) = (supply::longest_run(&runs), supply::worst_deficit(&runs, us(300), us(1130)));
    assert!(deficit < us(30), "{deficit:?} short, after a run of {longest:?}");
}
