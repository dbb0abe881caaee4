//! Each command and call, on a host with few paths and on one with very many.

use crate::{at_most, millis, publish, row, timed};
use pathwarden_tests::*;
use rustix::process::Signal;
use serde_json::{Value, json};
use std::time::Duration;

const ROUNDS: usize = 3;
const RESERVED: &str = "cpu.reserve = '100us/1s'";

/// Those that concern one path or owner, and the call that each makes.
const QUICK: [(&str, &str, &str); 19] = [
    ("--version", "", ""),
    ("owner create team", "CreateOwner", r#"{"name": "team"}"#),
    ("owner set team quota.cpu=1", "SetOwner", r#"{"name": "team", "settings": {"quota.cpu": "1"}}"#),
    (
        "create new owner=team cpu.reserve=0.1",
        "Create",
        r#"{"name": "new", "settings": {"owner": "team", "cpu.reserve": "0.1"}}"#,
    ),
    ("set new cpu.reserve=0.2", "Set", r#"{"name": "new", "settings": {"cpu.reserve": "0.2"}}"#),
    ("show new", "Show", r#"{"name": "new"}"#),
    ("owner show team", "Owners", r#"{"name": "team"}"#),
    ("kill new", "Kill", r#"{"name": "new"}"#),
    ("destroy new", "Destroy", r#"{"name": "new"}"#),
    ("owner kill team", "KillOwner", r#"{"name": "team"}"#),
    ("release new", "Release", r#"{"name": "new"}"#),
    ("owner release team", "ReleaseOwner", r#"{"name": "team"}"#),
    (
        "run cpu.reserve=0.1 -- true",
        "Run",
        r#"{"program": "true", "settings": {"cpu.reserve": "0.1"}, "dry_run": true}"#,
    ),
    ("penalty add 198.51.100.1", "Penalise", r#"{"address": "198.51.100.1", "duration": "1min"}"#),
    ("penalty list", "Penalties", "{}"),
    ("penalty clear", "Pardon", "{}"),
    ("status", "Status", "{}"),
    ("events", "Events", "{}"),
    ("doctor", "", ""),
];

/// Those that go through every path, or take a set time.
const SLOW: [(&str, &str, &str); 9] = [
    ("why p0 --for 10ms", "Record", r#"{"seconds": 0.01}"#),
    ("trace --for 10ms -o /run/trace", "", ""),
    ("suggest gated --for 100ms", "", ""),
    ("list", "List", "{}"),
    ("owner list", "", ""),
    ("check /etc/pathwarden", "", ""),
    ("reload", "Reload", "{}"),
    ("off", "", ""),
    ("on", "Switch", r#"{"on": true}"#),
];

fn configure(lab: &Lab, count: usize, settings: &str) {
    let paths = (0..count).map(|number| format!("[path.p{number}]\n{settings}\n"));
    lab.configure("paths.toml", &paths.collect::<String>());
}

fn command(line: &str) -> Duration {
    timed(|| pathctl(line).succeeded())
}

fn request(method: &str, parameters: &str) -> Duration {
    let parameters: Value = serde_json::from_str(parameters).unwrap();
    let request =
        json!({ "method": format!("io.pathwarden.{method}"), "parameters": parameters }).to_string();
    timed(|| assert!(!exchange(request.as_bytes()).starts_with(br#"{"error""#), "{request}"))
}

/// Each label with its time.
type Times = Vec<(String, Duration)>;

/// The commands, then the calls.
fn times_with(count: usize) -> [Times; 2] {
    let lab = Lab::start();
    configure(&lab, count, RESERVED);
    let agent = Agent::start();
    let _busy = agent.path("gated", "net.syn.penalised.rate=0").run("periodic 100us 10ms 100000");
    let commands = |all: &[(&str, &str, &str)]| {
        Times::from_iter(all.iter().map(|(line, ..)| (format!("`{line}`"), command(line))))
    };
    let calls = |all: &[(&str, &str, &str)]| {
        let called = all.iter().filter(|(_, method, _)| !method.is_empty());
        Times::from_iter(
            called.map(|(_, method, parameters)| (format!("`{method}`"), request(method, parameters))),
        )
    };
    // A wait for the emulated disk can last any time on the instruction clock.
    let best = |round: &dyn Fn() -> Times| {
        let lower =
            |old: Times, new: Times| old.into_iter().zip(new).map(|(old, new)| old.min(new)).collect();
        (0..ROUNDS).map(|_| round()).reduce(lower).unwrap()
    };
    let mut times = [best(&|| commands(&QUICK)), best(&|| calls(&QUICK))];
    times[1].extend(calls(&SLOW));
    times[1].push(("a scrape".into(), timed(|| agent.metrics())));
    times[0].extend(commands(&SLOW));
    configure(&lab, count, &RESERVED.replace("100", "101"));
    times[0].push(("a `reload` that changes every path".into(), command("reload")));
    times[0].push(("a restart".into(), timed(|| (agent.end(Signal::USR1), Agent::start()))));
    times
}

pub fn commands() {
    let sizes = [10, 1024, 4093].map(times_with);
    for (kind, first) in ["command", "call"].into_iter().enumerate() {
        let across = |at: usize| sizes.each_ref().map(|times| times[kind][at].1);
        let labels = || sizes[0][kind].iter().map(|(label, _)| label).enumerate();
        let rows = labels().map(|(at, label)| row(label, across(at).map(millis)));
        publish(None, &[first, "10 reserved paths", "1,024", "4,093"], rows.collect());
        for (at, label) in labels() {
            let [few, many, most] = across(at);
            if ["`create ", "`set "].iter().any(|start| label.starts_with(start)) {
                at_most(&format!("{label}, at 4,093 against 10"), most.div_duration_f64(few), 2.0);
            } else if ["`list", "`reload", "a "].iter().any(|start| label.starts_with(start)) {
                at_most(&format!("{label}, at 4,093 against 1,024"), most.div_duration_f64(many), 4.0);
            }
        }
    }
}

/// Ten times the usual number of paths, and ten times the most prefixes that there may be.
pub fn scale() {
    let measure = |count| {
        let lab = Lab::start();
        configure(&lab, count, "");
        let mut agent = None;
        let started = timed(|| agent = Some(Agent::start()));
        let [create, show, list] = ["create new", "show new", "list"].map(command);
        [started, create, show, list, timed(|| agent.as_ref().map(Agent::metrics))]
    };
    let (usual, many) = (measure(1000), measure(10_000));
    let labels = ["the first start", "`create`", "`show`", "`list`", "a scrape"];
    let rows = labels.iter().enumerate().map(|(at, label)| row(label, [usual[at], many[at]].map(millis)));
    publish(None, &["", "1,000 unreserved paths", "10,000"], rows.collect());
    for (at, label) in labels.iter().enumerate().skip(3) {
        at_most(&format!("{label}, at 10,000 against 1,000"), many[at].div_duration_f64(usual[at]), 10.0);
    }
    let prefixes: String = (0..1_000_000)
        .map(|number| format!("{},", std::net::Ipv4Addr::from_bits(1 << 24 | number)))
        .collect();
    std::fs::write("/run/prefixes.toml", format!("network.class.trusted = '{prefixes}'")).unwrap();
    let refusal = timed(|| pathctl("check /run/prefixes.toml").failed(2, "100"));
    at_most("seconds to refuse a million prefixes", refusal.as_secs_f64(), 1.0);
}

/// What an agent with 1,000 paths costs when it is left alone, and when it is scraped.
pub fn cost() {
    const SCRAPES: u32 = 4;
    const INTERVAL: Duration = ms(15_000);

    let lab = Lab::with_all_controllers();
    configure(&lab, 1000, RESERVED);
    let agent = Agent::start();
    let own = Cgroup::make("agent");
    own.adopt(&agent.0);
    let status = |pattern: &str| -> f64 {
        let sum = format!("cat /proc/{}/{pattern}/ {{ sum += $2 }} END {{ print sum }}'", agent.0.id());
        shell(&sum).trim().parse().unwrap()
    };
    let wakes = || status("task/*/status | awk '/^voluntary");
    let share = || {
        let before = own.usage();
        for _ in 0..SCRAPES {
            let started = now();
            agent.metrics();
            std::thread::sleep(INTERVAL.saturating_sub(now() - started));
        }
        (own.usage() - before).div_duration_f64(INTERVAL * SCRAPES) * 100.0
    };

    agent.metrics();
    std::thread::sleep(INTERVAL * 6);
    let before = wakes();
    std::thread::sleep(ms(60_000));
    let woken = (wakes() - before) / 60.0;
    let empty = share();
    let mut loads = Process::load("tenants 1000");
    loads.begin(now());
    loads.await_word();
    std::thread::sleep(INTERVAL);
    let busy = share();
    at_most("wake-ups a second, when idle", woken, 1.0);
    at_most("% of a CPU when scraped every 15 s, with the paths empty", empty, 0.5);
    at_most("the same, with a process in each that runs between scrapes", busy, 0.5);
    at_most("MiB resident, after that", status("status | awk '/^VmRSS") / 1024.0, 48.0);
    at_most("MiB resident at the most", status("status | awk '/^VmHWM") / 1024.0, 48.0);
}
