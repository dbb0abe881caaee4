//! `why`, `suggest`, `trace` and the wake-up histogram.

use pathwarden_tests::*;
use serde_json::Value;
use std::fs;

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

#[test]
fn a_slow_workload_is_explained_and_the_suggested_reservation_cures_it() {
    let _lab = Lab::start();
    let agent = Agent::start();
    let (web, hogs) = (Cgroup::make("web"), Cgroup::make("hogs").with("cpu.weight", "300"));
    let _hogs = hogs.spin(4);
    assert!(pathctl("suggest /hogs --for 100ms").succeeded().contains("always busy"));
    let load = web.run("periodic 3ms 20ms 100000");

    // There is no path yet, and the stock scheduler runs the host.
    let why = pathctl("why /web --for 500ms --json").json();
    let watch = &why["watch"];
    assert_near("got", &[number(&watch["got_cpus"])], &[0.15], 0.01);
    assert!(
        number(&watch["wanted_cpus"]) > 0.25 && number(&watch["worst_wait"]["seconds"]) > 0.002,
        "{why:#}"
    );
    assert!(
        watch["in_the_way"][0]["name"] == "/hogs" && number(&watch["in_the_way"][0]["share"]) > 0.9,
        "{why:#}"
    );
    assert!(why["verdict"].as_str().unwrap().contains("no reservation"), "{why:#}");
    let suggestion = pathctl("suggest /web --for 500ms --json").json();
    assert_eq!(
        suggestion["command"], "pathctl create web cgroup=/web cpu.reserve=3.7ms/20ms",
        "{suggestion:#}"
    );
    assert_eq!(scheduler(), None);

    drop(load);
    shell(suggestion["command"].as_str().unwrap());
    let mut load = web.prepare("periodic 3ms 20ms 40");
    load.begin(now() + ms(100));
    let why = pathctl("why web --for 500ms").succeeded();
    assert!(why.contains("It hardly waited") && why.contains("3.7ms/20ms floor"), "{why}");
    assert!(percentile(&load.report::<Vec<_>>(), 0.9) < us(3100));

    let metrics = agent.metrics();
    let [prompt, all] = ["bucket{le=\"0.00003\"}", "count"]
        .map(|part| metrics.sum(&format!("cpu_wake_latency_seconds_{part}")));
    // Starting and reporting add a few to its 40 jobs.
    assert!((40.0..50.0).contains(&all) && prompt >= 36.0, "{prompt} of {all}");
    fs::write("/run/metrics", &metrics.text).unwrap();
    shell("$PROMTOOL check metrics </run/metrics");

    pathctl("set web cpu.reserve=2ms/20ms cpu.algorithm=hard").succeeded();
    let _load = web.run("nap 1");
    let why = pathctl("why web --for 200ms").succeeded();
    assert!(pathctl("suggest web --for 200ms").succeeded().contains("may want more"));
    assert!(why.contains("It spent its budget"), "{why}");
    let wakes = &agent.show("web")["wakes"];
    assert!(wakes["counts"].as_array().unwrap().iter().map(number).sum::<f64>() > all, "{wakes}");
    assert!(pathctl_as(1000, "why web").succeeded().contains("Only root may watch"));
    pathctl_as(1000, "trace").failed(1, "only root may record");
    pathctl("why nothing").failed(1, "is no path, running unit or cgroup");
    pathctl("trace --for 2min").failed(2, "at most 60s");
}

#[test]
fn a_trace_of_the_case_study_has_its_budgets_and_deadlines() {
    let lab = Lab::start();
    let (_agent, recording) = case_study::trace(&lab);
    let path = |run: &Value| &recording["threads"][run["thread"].as_u64().unwrap() as usize]["path"];
    let mut turns: Vec<_> =
        recording["runs"].as_array().unwrap().iter().filter(|run| run["budget"].is_object()).collect();
    turns.retain(|run| number(&run["end"]) - number(&run["start"]) > 40e3);
    turns.dedup_by_key(|run| (path(run), run["budget"]["deadline"].clone()));

    // Who runs from when, with what budget and deadline, in milliseconds. The last but one is rule 3.
    let zero = number(&turns[0]["ready"]);
    let published = [
        ("T2", 0.0, 1.9, 3.0),
        ("T1", 1.9, 2.85, 9.0),
        ("T2", 3.0, 1.9, 6.0),
        ("T1", 4.0, 1.75, 9.0),
        ("T2", 5.0, 1.9, 8.0),
        ("T1", 6.9, 0.75, 9.0),
    ];
    for (run, (name, start, left, deadline)) in turns.iter().zip(published) {
        let found = [
            number(&run["start"]) - zero,
            number(&run["budget"]["left"]),
            number(&run["budget"]["deadline"]) - zero,
        ];
        assert_eq!(path(run), name, "{turns:#?}");
        assert_near(name, &found.map(|time| time / 1e6), &[start, left, deadline], 0.1);
    }
    assert!(turns.len() > published.len());

    let trace: Vec<Value> = serde_json::from_slice(&fs::read("/run/case-study.json").unwrap()).unwrap();
    let process = &trace.iter().find(|event| event["args"]["name"] == "T2").unwrap()["pid"];
    let ran = trace.iter().filter(|event| event["pid"] == *process && event["name"] == "guaranteed");
    assert_near(
        "T2's time in the trace",
        &[ran.map(|event| number(&event["dur"])).sum()],
        &[11_400.0],
        1_200.0,
    );

    let hostile = Cgroup::make("<script>&\"'\u{202e}");
    let load = Cgroup::make("nursery").script(r"printf '</text>\033[2J' >/proc/$$/comm; while :; do :; done");
    std::thread::sleep(ms(100));
    hostile.adopt(&load);
    pathctl("trace --output /run/hostile").succeeded();
    let picture = fs::read_to_string("/run/hostile.svg").unwrap();
    let picture = roxmltree::Document::parse(&picture).unwrap();
    assert!(picture.descendants().any(|node| node.text() == Some("/<script>&\"'\\u{202e}")));
    assert!(picture.descendants().all(|node| node.tag_name().name() != "script"));
    assert!(fs::read_to_string("/run/hostile.json").unwrap().contains(r"</text>\u001b[2J"));
}
