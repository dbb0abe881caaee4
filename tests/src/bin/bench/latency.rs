//! How soon reserved work runs, and how exactly it stops.

use crate::peers::Peer;
use crate::{at_least, at_most, micros, publish};
use pathwarden_tests::mix::{self, Jobs, TENANTS, Tenant};
use pathwarden_tests::supply::{Run, longest_run};
use pathwarden_tests::*;
use std::any::Any;
use std::time::Duration;

/// So that loading a scheduler does not compete with the noise.
fn paused<T>(cgroups: &[Cgroup], work: impl FnOnce() -> T) -> T {
    let freeze = |state| cgroups.iter().for_each(|cgroup| cgroup.write("cgroup.freeze", state));
    (freeze("1"), work(), freeze("0")).1
}

pub fn tenant_mix() {
    let mut rows = Vec::new();
    let mut measure =
        |label: &str, options: fn(&Tenant) -> String, prepare: &dyn Fn(&[Cgroup]) -> Box<dyn Any>| {
            let _lab = Lab::start();
            let (noisy, _noise) = mix::noise();
            let _attached = prepare(&noisy);
            let responses = Jobs::start(mix::SPAN, options).finish();
            let p99 = percentile(&responses.0[0], 0.99);
            rows.push(vec![label.to_owned(), responses.missed().to_string(), micros(p99)]);
            p99
        };
    let plain = |_: &Tenant| String::new();
    let weigh = |noisy: &[Cgroup]| {
        for tenant in &TENANTS {
            let weight = 10_000.0 * tenant.budget.div_duration_f64(tenant.period);
            Cgroup::make(tenant.name).write("cpu.weight", &format!("{weight:.0}"));
        }
        noisy.iter().for_each(|cgroup| cgroup.write("cpu.weight", "1"));
        Box::new(()) as Box<dyn Any>
    };

    let ours = measure("Pathwarden", plain, &|_| {
        let agent = Agent::start();
        TENANTS
            .iter()
            .for_each(|tenant| drop(agent.path(tenant.name, &format!("cpu.reserve={}", tenant.reserve()))));
        Box::new(agent)
    });
    let deadline =
        measure("SCHED_DEADLINE", |tenant| format!("--deadline {}", tenant.reserve()), &|_| Box::new(()));
    let weighted = measure("stock, weights in proportion", plain, &weigh);
    let tuned = measure("stock, also cpu.max and cpu.idle on the noise", plain, &|noisy| {
        weigh(noisy);
        for cgroup in noisy {
            cgroup.write("cpu.idle", "1");
            cgroup.write("cpu.max", "1000 10000");
        }
        Box::new(())
    });
    let bpfland = measure("scx_bpfland, short slices and the noise at nice 19", plain, &|noisy| {
        for cgroup in noisy {
            shell(&format!("renice -n 19 -p $(cat {}/cgroup.threads)", cgroup.folder().display()));
        }
        Box::new(paused(noisy, || Peer::bpfland(&["--slice-us", "500"])))
    });
    let layered = measure("scx_layered, the tenants in a layer that owns the CPU", plain, &|noisy| {
        Box::new(paused(noisy, || Peer::layered(&TENANTS.map(|tenant| tenant.name))))
    });
    publish(Some(2), &["scheduler", "deadlines missed of 1,125", "p99 response of the 0.4 ms job"], rows);
    at_least("the best sched_ext peer's p99 against ours", bpfland.min(layered).div_duration_f64(ours), 2.0);
    at_most("p99 against SCHED_DEADLINE", ours.div_duration_f64(deadline), 1.05);
    at_least("the best stock p99 against ours", weighted.min(tuned).div_duration_f64(ours), 4.0);
}

pub fn overrun() {
    let _lab = Lab::start();
    let agent = Agent::start();
    let past = |cgroup: &Cgroup, options: &str, budget: Duration| {
        let mut recorder = cgroup.prepare(&format!("record 1s {options}"));
        recorder.begin(now() + ms(100));
        let runs: Vec<Run> = recorder.report();
        longest_run(&runs).saturating_sub(budget)
    };

    let mut rows = Vec::new();
    let mut worst = [Duration::ZERO; 2];
    let mut ratio: f64 = 0.0;
    for budget in [200, 500, 1000, 2000, 3000, 4000, 5000].map(us) {
        let reserve = format!("{}us/10ms", budget.as_micros());
        let ours = past(&agent.hard("path", &reserve), "", budget);
        pathctl("release path").succeeded();
        let deadline = past(&Cgroup::make("plain"), &format!("--deadline {reserve}"), budget);
        // cpu.max takes no quota below a millisecond.
        let quota = || format!("{} 10000", budget.as_micros());
        let capped =
            (budget >= ms(1)).then(|| past(&Cgroup::make("capped").with("cpu.max", &quota()), "", budget));
        ratio = ratio.max(capped.map_or(0.0, |capped| ours.div_duration_f64(capped)));
        let group = &mut worst[usize::from(capped.is_some())];
        *group = ours.max(*group);
        rows.push(vec![micros(budget), micros(ours), micros(deadline), capped.map_or("-".into(), micros)]);
    }
    publish(None, &["budget", "Pathwarden", "SCHED_DEADLINE", "cpu.max"], rows);
    at_most("against cpu.max, at the worst budget", ratio, 0.01);
    at_most("budgets under 1 ms against longer ones", worst[0].div_duration_f64(worst[1]), 1.0);
}

pub fn wake_up() {
    let _lab = Lab::start();
    let (hogs, job) = (Cgroup::make("hogs"), Cgroup::make("job"));
    let _load = hogs.spin(16);
    let mut rows = Vec::new();
    let mut measure = |label: &str, options: &str| {
        // The period is no multiple of the tick, so wake-ups meet it at every phase.
        let mut waker = job.prepare(&format!("periodic 0us 1013us 2000 {options}"));
        waker.begin(now() + ms(100));
        let delays: Vec<Duration> = waker.report();
        rows.push(vec![
            label.to_owned(),
            micros(percentile(&delays, 0.5)),
            micros(percentile(&delays, 0.99)),
        ]);
        percentile(&delays, 0.99)
    };

    let agent = Agent::start();
    agent.path("job", "cpu.reserve=200us/1ms");
    let ours = measure("Pathwarden", "");
    pathctl("release job").succeeded();
    let deadline = measure("SCHED_DEADLINE", "--deadline 200us/1ms");
    drop((Fifo::preempting(), measure("the least sched_ext scheduler that preempts", "")));
    job.write("cpu.weight", "10000");
    measure("stock, cpu.weight=10000", "");
    hogs.write("cpu.idle", "1");
    measure("stock, also cpu.idle on the rest", "");
    publish(Some(2), &["scheduler", "median", "p99"], rows);
    at_most("p99 against SCHED_DEADLINE", ours.div_duration_f64(deadline), 1.5);
    at_most("the same, as a stretch", ours.div_duration_f64(deadline), 1.1);
}
