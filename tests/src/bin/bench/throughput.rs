//! Ordinary work, with the scheduler attached and without.

use crate::{at_least, publish};
use pathwarden_tests::*;

const NGINX: &str = "
daemon off; worker_processes 2; user root; pid /run/nginx.pid;
events {}
http {
    access_log off; keepalive_requests 1000000;
    client_body_temp_path /run; proxy_temp_path /run; fastcgi_temp_path /run; uwsgi_temp_path /run; scgi_temp_path /run;
    server { listen 127.0.0.1:8080; root /run/www; }
}";

/// Runs `script` in `cgroup`.
fn inside(cgroup: &Cgroup, script: &str) -> String {
    format!("echo $$ >{}/cgroup.procs; {script}", cgroup.folder().display())
}

fn nginx() -> f64 {
    std::fs::write("/run/nginx.conf", NGINX).unwrap();
    shell("mkdir -p /run/www; head -c 4096 /dev/zero >/run/www/page");
    let server = Cgroup::make("server");
    let start = inside(&server, "exec $WEB_SERVER -e /run/nginx.log -c /run/nginx.conf");
    let _nginx = Process::spawn(std::process::Command::new("bash").args(["-c", &start]));
    wait_until("nginx listens", ms(600_000), || std::net::TcpStream::connect("127.0.0.1:8080").is_ok());
    let report = shell(&inside(
        &Cgroup::make("work"),
        "wrk --threads 2 --connections 32 --duration 2 http://127.0.0.1:8080/page",
    ));
    server.kill();
    assert!(!report.contains("Non-2xx"), "{report}");
    report.lines().find_map(|line| line.strip_prefix("Requests/sec:")?.trim().parse().ok()).unwrap()
}

fn hackbench() -> f64 {
    let report = shell(&inside(&Cgroup::make("work"), "hackbench --groups 4 --loops 100"));
    1.0 / report.lines().find_map(|line| line.strip_prefix("Time: ")?.parse::<f64>().ok()).unwrap()
}

fn compile() -> f64 {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/model/src/rules.c");
    let headers = concat!(env!("CARGO_MANIFEST_DIR"), "/../bpf/src/bpf/rules");
    let (script, started) =
        (format!("seq 8 | xargs -P 4 -I N cc -O1 -c -I {headers} {source} -o /run/N.o"), now());
    shell(&inside(&Cgroup::make("work"), &script));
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
