//! What it costs to stop a runaway, and to give a request a path.

use crate::{at_most, micros, publish, timed};
use pathwarden_tests::*;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use std::process::Command;
use std::time::Duration;

const ROUNDS: usize = 21;
const LIMIT: Duration = ms(2);
const CGI: &str = "[template.cgi]\nlimit.cpu_time = { max = \"2ms\", action = \"kill\" }";

fn median(round: impl FnMut(usize) -> Duration) -> Duration {
    percentile(&(0..ROUNDS).map(round).collect::<Vec<_>>(), 0.5)
}

/// Runs `script`, which ends by running away and writing the time.
fn run_away(script: &str) -> Process {
    Process::spawn(Command::new("sh").args(["-c", &format!("{script} /usr/local/bin/cgi away >/run/stamp")]))
}

/// The last moment that a runaway ran.
fn last_stamp() -> Duration {
    let stamp = std::fs::read("/run/stamp").unwrap();
    let word = |at: usize| u64::from_ne_bytes(stamp[at..at + 8].try_into().unwrap());
    Duration::new(word(0), word(8) as u32)
}

/// When `cgroup` is removed, which `work` brings about. Nothing delays the thread that looks.
fn removal_of(cgroup: &Cgroup, work: impl FnOnce()) -> Duration {
    let watcher = inotify::init(CreateFlags::CLOEXEC).unwrap();
    inotify::add_watch(&watcher, cgroup.folder().parent().unwrap(), WatchFlags::DELETE).unwrap();
    let witness = std::thread::spawn(move || {
        be_realtime(true);
        rustix::io::read(&watcher, &mut [0; 1024]).unwrap();
        now()
    });
    std::thread::sleep(ms(20));
    work();
    witness.join().unwrap()
}

fn bare_kill() -> Duration {
    let cgroup = Cgroup::make("pathwarden/bare");
    let mut load = run_away(&format!("echo $$ >{}/cgroup.procs; exec", cgroup.folder().display()));
    std::thread::sleep(ms(50));
    removal_of(&cgroup, || {
        be_realtime(true);
        cgroup.write("cgroup.kill", "1");
        load.wait();
        std::fs::remove_dir(cgroup.folder()).unwrap();
        be_realtime(false);
    }) - last_stamp()
}

pub fn runaway() {
    let lab = Lab::start();
    lab.configure("cgi.toml", CGI);
    let agent = Agent::start();
    pathctl("create anchor").succeeded();
    let request = || _ = run_away("exec pathctl run --name job --template cgi --").wait();
    let ours = |_| removal_of(&Cgroup::at("pathwarden/job"), request) - last_stamp();
    let (ours, bare) = (median(ours), median(|_| bare_kill()));

    // The agent is stopped, so that its kill and the exit add nothing to the cgroup's own count.
    let cgroup = agent.path("runaway", &limit("cpu_time", "2ms", "kill"));
    let overrun = |_| {
        let (before, mut load) = (cgroup.usage(), cgroup.prepare("spin 1"));
        agent.0.signal(rustix::process::Signal::STOP);
        load.begin(now());
        std::thread::sleep(ms(8));
        let used = cgroup.usage() - before;
        agent.0.signal(rustix::process::Signal::CONT);
        load.wait();
        used
    };
    let worst = (0..ROUNDS).map(overrun).max().unwrap();
    let script = "ulimit -t 1; exec load spin 1 >/dev/null";
    let peer = Cgroup::make("peer");
    peer.script(script).wait();

    let rows = [
        ("CPU time had under a limit of 2 ms, at worst", worst),
        ("CPU time had under the least RLIMIT_CPU", peer.usage()),
        ("from the limit until the cgroup is gone", ours),
        ("a bare cgroup.kill, wait and rmdir", bare),
    ];
    publish(None, &["", "time"], rows.map(|(label, time)| vec![label.to_owned(), micros(time)]).into());
    at_most("CPU time over the limit", worst.div_duration_f64(LIMIT), 1.025);
    at_most("limit to gone, over a bare kill", ours.div_duration_f64(bare), 3.0);
    at_most("the same, as a stretch", ours.div_duration_f64(bare), 1.6);
}

pub fn template() {
    let lab = Lab::without_controllers();
    lab.configure("cgi.toml", CGI);
    let agent = Agent::start();
    let commands = [
        "/usr/local/bin/cgi",
        "pathctl run --template cgi -- /usr/local/bin/cgi",
        "systemd-run --scope --quiet /usr/local/bin/cgi",
    ];
    let mut rows = Vec::new();
    for (label, pause) in [("one after another", ms(0)), ("100 ms apart", ms(100))] {
        let [bare, ours, peer] = commands.map(|line| {
            median(|_| {
                std::thread::sleep(pause);
                timed(|| assert!(Process::of(line).wait().success()))
            })
        });
        rows.push((label, [bare, ours - bare, peer - bare]));
    }
    let cells =
        rows.iter().map(|(label, times)| [label.to_string()].into_iter().chain(times.map(micros)).collect());
    publish(
        None,
        &["requests", "the script alone", "`pathctl run --template` adds", "`systemd-run --scope` adds"],
        cells.collect(),
    );
    rows.iter().for_each(|(label, [_, ours, peer])| {
        at_most(&format!("over systemd-run, {label}"), ours.div_duration_f64(*peer), 0.2)
    });
    agent.end(rustix::process::Signal::TERM);
}
