//! Ordinary work, with the scheduler attached and without.

use crate::peers::package;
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
    let client = format!("{}/run usr/bin/redis-benchmark", package("redis-server"));
    figure_after(&work(&format!("{client} -c 16 -n 8000 -t get --csv")), "\"GET\",\"")
}

/// PostgreSQL runs its own programs by name, so its package is made the root.
fn postgres(line: &str) -> String {
    format!("chroot --userspec 65534:65534 {} /usr/lib/postgresql/17/bin/{line}", package("postgresql-17"))
}

fn start_postgres() -> Process {
    shell(&format!(
        "cd {}; mkdir -p tmp dev; ln -sfn usr/bin bin; ln -sfn usr/lib lib; ln -sfn usr/lib64 lib64
        cp /bin/dash usr/bin/sh; cp /etc/passwd etc; mount -t tmpfs none tmp; mount --rbind /dev dev
        {}",
        package("postgresql-17"),
        postgres("initdb --no-sync --no-locale -A trust -D /tmp/data"),
    ));
    let server = Cgroup::make("postgres")
        .script(&format!("exec {} 2>/dev/null", postgres("postgres -D /tmp/data -h 127.0.0.1 -k /tmp")));
    wait_until("PostgreSQL listens", ms(60_000), || std::net::TcpStream::connect("127.0.0.1:5432").is_ok());
    std::thread::sleep(ms(1000));
    shell(&postgres("pgbench -h /tmp -i -I dtGvp postgres"));
    server
}

fn pgbench() -> f64 {
    figure_after(&work(&postgres("pgbench -h /tmp -S -M prepared -c 8 -t 500 postgres")), "tps =")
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
    let cache = format!("exec {}/run usr/bin/redis-server --save '' >/dev/null", package("redis-server"));
    let _servers =
        [nginx::start(&Cgroup::make("nginx")), Cgroup::make("redis").script(&cache), start_postgres()];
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
    shell(&format!("umount --lazy {0}/tmp {0}/dev", package("postgresql-17")));

    let shown = |rate: f64| format!("{rate:.*}", if rate < 100.0 { 3 } else { 0 });
    let rows =
        workloads.iter().enumerate().map(|(at, (name, _))| row(name, rates.map(|side| shown(side[at]))));
    publish(None, &["workload", "stock", "Pathwarden"], rows.collect());
    for (at, (name, _)) in workloads.iter().enumerate() {
        at_least(&format!("{name} against stock"), rates[1][at] / rates[0][at], 0.97);
    }
}
