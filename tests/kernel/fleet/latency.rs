use pathwarden_tests::*;
use std::fs;
use std::net::TcpStream;
use std::time::Duration;

const SERVICES: &str = "nginx postgresql@17-main";
const ROWS: &str = "/var/tmp/rows.json";
/// Beside the noise, these would take the emulator most of an hour.
const RELOADS: &str = "systemctl freeze test-noise; for round in {1..100}; do systemctl daemon-reload; done; systemctl thaw test-noise";
const PATHS: &str = "
[path.web]
unit = 'nginx'
cpu.reserve = '2ms/5ms'
[path.db]
unit = 'postgresql@*-main'
cpu.reserve = '2ms/5ms'
";

type Row = (String, [Duration; 2]);

/// The p99 of nginx and of PostgreSQL, at 400 requests a second. The clients outrank the noise.
fn measure(label: &str) -> Row {
    std::thread::sleep(ms(1000));
    be_realtime(true);
    let stream = TcpStream::connect("127.0.0.1:80").unwrap();
    let fetch = |_| {
        std::thread::sleep(us(2500));
        let started = now();
        wire::exchange(&stream).unwrap();
        now() - started
    };
    let web: Vec<_> = (0..850).map(fetch).skip(50).collect();
    be_realtime(false);

    let log = shell(
        "cd /dev/shm; rm -f pgbench_log.*; echo 'select count(*) from pg_am' >query
         chrt --fifo 1 pgbench -U postgres -n -M prepared -f query --rate 400 -t 850 --log postgres >/dev/null; cat pgbench_log.*",
    );
    // From when it was sent, which is its latency less its lag.
    let time = |line: &str| {
        let fields: Vec<u64> = line.split(' ').map(|field| field.parse().unwrap()).collect();
        us(fields[2] - fields[6])
    };
    let db: Vec<_> = log.lines().skip(50).map(time).collect();
    (label.to_owned(), [web, db].map(|times| percentile(&times, 0.99)))
}

fn start_noise(host: &Host) {
    host.service("noise", "--slice batch stress-ng --temp-path /tmp --cpu 16 --fork 4 --switch 4");
}

#[test]
fn nginx_and_postgresql_keep_their_p99_through_restarts_reloads_and_a_reboot() {
    let host = Host::start();
    if !Host::has_rebooted() {
        shell(
            "echo 'local all all trust' >/etc/postgresql/17/main/pg_hba.conf; echo hello >/var/www/html/page",
        );
        shell(&format!("systemctl enable --now {SERVICES}"));
        let mut rows = vec![measure("alone")];
        start_noise(&host);
        rows.push(measure("beside the noise"));
        shell(&format!(
            "for unit in system.slice {SERVICES}; do systemctl set-property --runtime $unit CPUWeight=10000; done"
        ));
        rows.push(measure("`CPUWeight=10000` on both and on their slice"));
        shell(&format!("systemctl revert system.slice {SERVICES}"));

        host.lab.configure("paths.toml", PATHS);
        for (label, command) in [
            ("reserved", "pathctl reload"),
            ("after restarting both", &format!("systemctl restart {SERVICES}")),
            ("after restarting the agent", "systemctl restart pathwarden"),
            ("after 100 `daemon-reload`s", RELOADS),
        ] {
            shell(command);
            rows.push(measure(label));
        }
        fs::write(ROWS, serde_json::to_vec(&rows).unwrap()).unwrap();
        host.reboot();
    }

    let mut rows: Vec<Row> = serde_json::from_slice(&fs::read(ROWS).unwrap()).unwrap();
    ["web", "db"].iter().for_each(|name| drop(await_state(name, "active")));
    start_noise(&host);
    rows.push(measure("after a reboot"));
    let cells = |(label, times): &Row| {
        [label.clone()].into_iter().chain(times.map(|time| format!("{time:.1?}"))).collect()
    };
    println!("\n{}", table(&["p99", "nginx", "PostgreSQL"], rows.iter().map(cells).collect()));
    for (label, times) in &rows[3..] {
        assert!(times.iter().zip(rows[0].1).all(|(&time, alone)| time < alone + us(500)), "{label}");
    }
}
