use pathwarden_tests::*;
use serde_json::Value;
use std::process::Command;

const SETTINGS: &str = "
global: {scrape_interval: 2s, scrape_timeout: 2s, evaluation_interval: 2s}
rule_files: [/usr/share/pathwarden/alerts.yml]
scrape_configs: [{job_name: pathwarden, static_configs: [{targets: ['192.0.2.1:19741']}]}]
";

/// The series that a query gives, or none while Prometheus starts.
fn query(expression: &str) -> Vec<Value> {
    let asked = format!("query={expression}");
    let reply = Outcome::of(Command::new("curl").args([
        "-s",
        "192.0.2.2:9090/api/v1/query",
        "--data-urlencode",
        &asked,
    ]));
    let reply: Value = serde_json::from_str(&reply.stdout).unwrap_or_default();
    assert_ne!(reply["status"], "error", "{expression}: {reply}");
    reply["data"]["result"].as_array().cloned().unwrap_or_default()
}

#[test]
fn prometheus_scrapes_from_afar_feeds_the_dashboard_and_alerts_on_a_realtime_hog() {
    let host = Host::start();
    shell(
        "ip netns add monitor; ip link add here type veth peer name there netns monitor
         ip address add 192.0.2.1/24 dev here; ip link set here up
         ip -n monitor address add 192.0.2.2/24 dev there; ip -n monitor link set there up",
    );
    std::fs::write("/run/prometheus.yml", SETTINGS).unwrap();
    host.service("prometheus", "ip netns exec monitor prometheus --config.file /run/prometheus.yml --storage.tsdb.path /run/series --scrape.discovery-reload-interval 1s");
    host.lab.configure(
        "a.toml",
        "metrics.listen = \":19741\"\n[path.web]\nunit = \"nginx\"\nnet.syn.untrusted.half_open = 64",
    );
    shell(
        "systemctl start nginx; pathctl reload; pathctl create busy unit=test-busy cpu.reserve=10ms/100ms cpu.algorithm=hard",
    );
    shell("pathctl create spare; pathctl kill spare; curl -s localhost");
    host.service("busy", "load spin 1");
    wait_until("it is scraped", ms(300_000), || {
        !query("count_over_time(pathwarden_cpu_usage_seconds_total{path='busy'}[1m]) > 1").is_empty()
    });
    assert_eq!(query("ALERTS{alertstate='firing'}"), [] as [Value; 0]);

    shell("curl -s localhost; stress-ng --quiet --cpu 1 --sched fifo --sched-prio 1 --timeout 5");
    let alert = "ALERTS{alertname='PathwardenShortfall', alertstate='firing', path='busy', cause='realtime'}";
    wait_until("the alert fires", ms(60_000), || !query(alert).is_empty());

    let dashboard: Value =
        serde_json::from_slice(&std::fs::read("/usr/share/pathwarden/dashboard.json").unwrap()).unwrap();
    let targets =
        dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    for expression in targets.map(|target| target["expr"].as_str().unwrap()) {
        let filled =
            expression.replace("$__rate_interval", "5m").replace("$instance", ".*").replace("$path", ".*");
        assert!(!query(&filled).is_empty(), "{filled} gives nothing");
    }
    let manual = include_str!("../../../docs/metrics.md")
        .split("```promql\n")
        .nth(1)
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    manual
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .for_each(|line| drop(query(line)));
    shell("systemctl stop test-prometheus; ip netns delete monitor");
}
