use pathwarden_tests::*;
use std::net::TcpStream;

#[test]
fn promtool_accepts_the_metrics_whatever_a_cgroup_is_called() {
    let lab = Lab::with_all_controllers();
    lab.configure("a.toml", "[owner.shop]\nquota.cpu = 1\n[template.cgi]\nowner = \"shop\"");
    let agent = Agent::start();
    pathctl("run --template cgi -- true").succeeded();
    agent.hard("web", "0.2");
    pathctl("kill web").succeeded();
    agent.path("counted", "");
    pathctl("create absent cgroup=/absent cpu.reserve=0.1").succeeded();
    Cgroup::make("a\"} 1 \\x2d{b").with("cpu.max", "10000");

    let metrics = agent.metrics();
    assert!(metrics.head.contains("content-type: text/plain; version=0.0.4"), "{}", metrics.head);
    assert_eq!(metrics.sum(r#"cgroup_throttled_periods_total{cgroup="/a\"} 1 \\x2d{b"}"#), 0.0);
    assert_eq!(metrics.sum("scheduler_attached"), 1.0);
    assert!(!metrics.text.contains("usage_seconds_total{path=\"absent\""), "an unknown figure is shown");
    std::fs::write("/run/metrics", &metrics.text).unwrap();
    shell("$PROMTOOL check metrics </run/metrics");

    let manual = include_str!("../../../docs/metrics.md");
    let mut names = metrics.text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    // An owner has each figure that a path has.
    let is_listed = |name: &str| {
        [name, &name.replace("_owner_", "_")].iter().any(|name| manual.contains(&format!("`{name}`")))
    };
    assert_eq!(names.find(|name| !is_listed(name)), None, "the manual lacks a metric");
}

#[test]
fn a_paths_cpu_time_matches_its_cgroups() {
    let _lab = Lab::start();
    let agent = Agent::start();
    let paths = [
        agent.hard("hard", "0.3"),
        agent.path("iris", "cpu.reserve=0.1 cpu.algorithm=iris"),
        agent.path("plain", ""),
    ];
    let loads = [paths[0].run("fork"), paths[1].spin(2), paths[2].run("periodic 1ms 5ms 400")];
    std::thread::sleep(ms(1000));
    pathctl("set hard cpu.reserve=0.2").succeeded();
    std::thread::sleep(ms(1000));
    drop(loads);

    let metrics = agent.metrics();
    let counted = |kind: &str, path: &Cgroup| {
        metrics.sum(&format!("cpu_{kind}_seconds_total{{path=\"{}\"}}", &path.name()[1..]))
    };
    for path in &paths {
        assert_near(path.name(), &[counted("usage", path) / path.usage().as_secs_f64()], &[1.0], 0.01);
    }
    // For these two, the scheduler's own books cover all of their time.
    for path in &paths[..2] {
        let booked: f64 = ["guaranteed", "reclaimed", "overrun"].iter().map(|kind| counted(kind, path)).sum();
        assert_near(path.name(), &[booked / path.usage().as_secs_f64()], &[1.0], 0.01);
    }
}

#[test]
fn the_metrics_address_follows_the_files() {
    let lab = Lab::start();
    lab.configure("host.toml", "metrics.listen = \"127.0.0.1:9000\"");
    let _agent = Agent::start();
    assert_eq!(Metrics::from_port(9000).sum("scheduler_attached"), 0.0);
    for (address, serves) in [("0.0.0.0:9000", true), ("off", false)] {
        lab.configure("host.toml", &format!("metrics.listen = \"{address}\""));
        pathctl("reload").succeeded();
        assert_eq!(TcpStream::connect("127.0.0.1:9000").is_ok(), serves);
    }
}
