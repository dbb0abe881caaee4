//! Ordinary work, with the scheduler attached and without.

use crate::{at_least, publish};
use pathwarden_tests::*;

fn work(script: &str) -> String {
    Outcome::of(&mut Cgroup::make("work").command(script)).succeeded()
}

fn nginx() -> f64 {
    let server = Cgroup::make("server");
    let _nginx = nginx::start(&server);
    let report =
        work(&format!("wrk --threads 2 --connections 32 --duration 2 http://{}/page", nginx::ADDRESS));
    server.kill();
    nginx::request_rate(&report)
}

fn hackbench() -> f64 {
    let report = work("hackbench --groups 4 --loops 100");
    1.0 / report.lines().find_map(|line| line.strip_prefix("Time: ")?.parse::<f64>().ok()).unwrap()
}

fn compile() -> f64 {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/model/src/rules.c");
    let headers = concat!(env!("CARGO_MANIFEST_DIR"), "/../bpf/src/bpf/rules");
    let (script, started) =
        (format!("seq 8 | xargs -P 4 -I N cc -O1 -c -I {headers} {source} -o /run/N.o"), now());
    work(&script);
    1.0 / (now() - started).as_secs_f64()
}

pub fn run() {
    let _lab = Lab::start();
    let agent = Agent::start();
    let workloads =
        [("nginx under wrk", nginx as fn() -> f64), ("hackbench", hackbench), ("parallel compile", compile)];
    let mut rates = Vec::new();
    for (name, workload) in workloads {
        // The first run only brings the programs into memory. Then the two sides take turns.
        workload();
        let (mut stock, mut ours) = (0.0, 0.0);
        for _ in 0..2 {
            stock += workload() / 2.0;
            agent.attach();
            ours += workload() / 2.0;
            pathctl("release anchor").succeeded();
            // The kernel frees the arena a little later, which must not count against stock.
            std::thread::sleep(ms(1000));
        }
        rates.push((name, stock, ours));
    }
    let row = |&(name, stock, ours): &(&str, f64, f64)| {
        vec![name.to_owned(), format!("{stock:.3}"), format!("{ours:.3}")]
    };
    publish(
        "Throughput, in requests or runs a second",
        &["workload", "stock", "Pathwarden"],
        rates.iter().map(row).collect(),
    );
    rates
        .iter()
        .for_each(|(name, stock, ours)| at_least(&format!("{name} against stock"), ours / stock, 0.97));
}
