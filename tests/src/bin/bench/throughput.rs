//! Ordinary work, with the scheduler attached and without.

use crate::{at_least, publish, row, timed};
use pathwarden_tests::*;
use rustix::process::Signal;

const ROUNDS: u32 = 2;

fn work(script: &str) -> String {
    Outcome::of(&mut Cgroup::make("work").command(script)).succeeded()
}

fn runs_a_second(script: &str) -> f64 {
    1.0 / timed(|| work(script)).as_secs_f64()
}

fn figure_after(report: &str, start: &str) -> f64 {
    let rest = report.split_once(start).unwrap_or_else(|| panic!("no {start:?} in {report}")).1;
    rest.trim_start().split(|c: char| !c.is_ascii_digit() && c != '.').next().unwrap().parse().unwrap()
}

fn nginx() -> f64 {
    nginx::request_rate(&work(&format!(
        "wrk --threads 2 --connections 32 --duration 1 http://{}/page",
        nginx::ADDRESS
    )))
}

fn redis() -> f64 {
    let client = format!("{}/run usr/bin/redis-benchmark", fetched("redis-server"));
    figure_after(&work(&format!("{client} -c 16 -n 8000 -t get --csv")), "\"GET\",\"")
}

fn pgbench() -> f64 {
    figure_after(&work(&postgres::command("pgbench -h /tmp -S -M prepared -c 8 -t 2000 postgres")), "tps =")
}

fn hackbench() -> f64 {
    1.0 / figure_after(&work("hackbench --groups 4 --loops 100"), "Time:")
}

fn compile() -> f64 {
    runs_a_second("seq 4 | xargs -P 4 -I N cc -O1 -c -I /run/source /run/source/rules.c -o /run/N.o")
}

fn shell_script() -> f64 {
    runs_a_second("for n in $(seq 60); do x=$(echo $n | /run/source/cat | /run/source/cat); done")
}

pub fn run() {
    let _lab = Lab::start();
    let top = env!("CARGO_MANIFEST_DIR");
    shell(&format!(
        "mkdir -p /run/source; cp {top}/model/src/rules.c {top}/../bpf/src/bpf/rules/* /bin/cat /run/source"
    ));
    let cache = format!("exec {}/run usr/bin/redis-server --save '' >/dev/null", fetched("redis-server"));
    let _servers = [
        nginx::start(&Cgroup::make("nginx")),
        Cgroup::make("redis").script(&cache),
        postgres::start(&Cgroup::make("postgres")),
    ];
    shell(&postgres::command("pgbench -h /tmp -i -I dtGvp postgres"));
    let workloads = [
        ("nginx under wrk", nginx as fn() -> f64),
        ("redis-benchmark", redis),
        ("pgbench", pgbench),
        ("hackbench", hackbench),
        ("parallel compile", compile),
        ("shell pipelines", shell_script),
    ];
    let round = || workloads.map(|(_, workload)| workload());
    // The first only brings the programs into memory. Then the two sides take turns.
    round();
    let mut rates = [[0.0; 6]; 2];
    for _ in 0..ROUNDS {
        let stock = round();
        let agent = Agent::start();
        agent.attach();
        let ours = round();
        pathctl("release anchor").succeeded();
        agent.end(Signal::TERM);
        // The kernel frees the arena a little later, which must not count against stock.
        std::thread::sleep(ms(1000));
        rates
            .as_flattened_mut()
            .iter_mut()
            .zip([stock, ours].as_flattened())
            .for_each(|(mean, rate)| *mean += rate / f64::from(ROUNDS));
    }

    let shown = |rate: f64| format!("{rate:.*}", if rate < 100.0 { 3 } else { 0 });
    let rows =
        workloads.iter().enumerate().map(|(at, (name, _))| row(name, rates.map(|side| shown(side[at]))));
    publish(None, &["workload", "stock", "Pathwarden"], rows.collect());
    for (at, (name, _)) in workloads.iter().enumerate() {
        at_least(&format!("{name} against stock"), rates[1][at] / rates[0][at], 0.97);
    }
}
