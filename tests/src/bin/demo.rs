//! One workload beside CPU hogs, without a reservation and then with one.

use pathwarden_tests::*;
use std::process::Command;
use std::time::Duration;

const JOBS: u32 = 300;
const PERIOD: Duration = ms(10);
const RESERVE: &str = "cpu.reserve=2ms/10ms";

/// Runs the workload, a process that hands each job to one of its children, under `wrapper`.
fn measure(label: &str, wrapper: &str) -> Vec<String> {
    println!("Measuring: {label}");
    let line = format!("{wrapper} load periodic 1500us {}ms {JOBS} --via children", PERIOD.as_millis());
    let words: Vec<_> = line.split_whitespace().collect();
    let mut workload = Process::loaded_by(Command::new(words[0]).args(&words[1..]));
    workload.begin(now() + ms(2000));
    let responses: Vec<Duration> = workload.report();
    let missed = responses.iter().filter(|&&response| response > PERIOD).count();
    let time = |fraction| format!("{:.2} ms", percentile(&responses, fraction).as_secs_f64() * 1000.0);
    vec![label.to_owned(), format!("{missed} of {JOBS}"), time(0.5), time(0.99)]
}

fn main() {
    let _lab = Lab::without_controllers();
    println!("Linux {}, one emulated CPU.", shell("uname -r").trim());
    println!("The workload does 1.5 ms of work every 10 ms. Each job is due before the next.\n");
    let agent = Agent::start();

    let mut rows = vec![measure("alone", "")];
    let _hogs = Cgroup::make("hogs").spin(32);
    rows.push(measure("beside 32 hogs", ""));
    rows.push(measure(&format!("beside 32 hogs, {RESERVE}"), &format!("pathctl run {RESERVE} --")));
    assert!(agent.log().contains("scheduler attached"));

    println!("\n{}", table(&["", "deadlines missed", "median response", "99th percentile"], rows));
    println!("\nThe last row ran as: pathctl run {RESERVE} -- WORKLOAD");
}
