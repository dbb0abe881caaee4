//! Workloads that want all the CPU they can get.

use crate::system::{cpu_time, fork, sleep_until};
use pathwarden_tests::supply::Run;
use pathwarden_tests::{be_realtime, ms, now, us};
use rustix::time::ClockId;
use std::io::{Read, Write};
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

/// Instructions that the emulator gets through at almost no cost to the host.
pub fn burn() {
    // SAFETY: these do nothing.
    unsafe { std::arch::asm!(".rept 500", "nop", ".endr", options(nomem, nostack)) }
}

/// Uses `amount` of CPU time.
pub fn work(amount: Duration) {
    let end = cpu_time() + amount;
    loop {
        let left = end.saturating_sub(cpu_time());
        if left.is_zero() {
            return;
        }
        // Reading the clock is slow to emulate, so it is read less often far from the end.
        (0..left.as_micros().min(200)).for_each(|_| burn());
    }
}

pub fn in_threads(threads: usize, step: fn()) -> ! {
    let repeat = move || -> ! {
        loop {
            step();
        }
    };
    // All exist before any runs, or a small budget would take minutes to make them.
    static GATE: OnceLock<()> = OnceLock::new();
    static ARRIVED: AtomicUsize = AtomicUsize::new(1);
    for _ in 1..threads {
        let body = move || {
            ARRIVED.fetch_add(1, Relaxed);
            GATE.wait();
            repeat()
        };
        std::thread::Builder::new().stack_size(64 << 10).spawn(body).unwrap();
    }
    // Among a crowd that already spins, a thread's set-up or the waking of the rest takes quadratic time.
    let crowd = threads > 100;
    if crowd {
        while ARRIVED.load(Relaxed) < threads {
            std::thread::sleep(ms(10));
        }
        be_realtime(true);
    }
    GATE.get_or_init(|| ());
    if crowd {
        be_realtime(false);
    }
    repeat()
}

pub fn in_spells(start: Duration, spells: &[String]) -> ! {
    let time = |text| start + pathwarden_policies::units::parse_duration(text).unwrap();
    let spells: Vec<_> = spells
        .iter()
        .filter_map(|spell| spell.split_once('-'))
        .map(|(from, to)| (time(from), time(to)))
        .collect();
    for (from, to) in spells {
        sleep_until(from);
        while now() < to {
            burn();
        }
    }
    loop {
        std::thread::park();
    }
}

pub fn nap() {
    work(us(200));
    std::thread::sleep(us(100));
}

pub fn fork_and_wait() {
    fork(|| work(us(100)));
    rustix::process::wait(rustix::process::WaitOptions::empty()).unwrap();
}

pub fn litter() {
    drop((0..4000).map(|_| std::os::unix::net::UnixDatagram::unbound().unwrap()).collect::<Vec<_>>());
}

pub fn multiply() {
    fork(|| in_threads(1, multiply));
}

/// A scheduler that charges whoever the tick finds would never charge this.
pub fn dodge() -> ! {
    let tick: Duration = rustix::time::clock_getres(ClockId::MonotonicCoarse).try_into().unwrap();
    loop {
        // The kernel puts its ticks on whole multiples of their length.
        let next = tick * (now().div_duration_f64(tick) as u32 + 1);
        while now() < next - us(100) {
            (0..20).for_each(|_| burn());
        }
        sleep_until(next + us(50));
    }
}

pub fn scribble(file: &str) -> ! {
    let (file, block) = (std::fs::File::create(file).unwrap(), vec![1; 4 << 20]);
    loop {
        file.write_all_at(&block, 0).unwrap();
    }
}

pub fn record(start: Duration, span: Duration) -> Vec<Run> {
    /// Longer than an interrupt, and shorter than any turn of another task.
    const GAP: Duration = us(60);

    let mut runs: Vec<Run> = Vec::with_capacity(1 << 14);
    sleep_until(start);
    loop {
        (0..4).for_each(|_| burn());
        let (before, had, at) = (now(), cpu_time(), now());
        match runs.last_mut() {
            // It lost the CPU between the clocks, so they do not describe one moment.
            _ if at - before > GAP => continue,
            Some(run) if at - run.end <= GAP => (run.end, run.had_at_end) = (at, had),
            _ => runs.push(Run { start: at, had_at_start: had, end: at, had_at_end: had }),
        }
        if at >= start + span {
            return runs;
        }
    }
}

pub fn pipe(rounds: u32) -> Duration {
    let ((mut calls, mut call), (mut echoes, mut echo)) =
        (std::io::pipe().unwrap(), std::io::pipe().unwrap());
    let warm_up = rounds / 10;
    fork(|| {
        (0..warm_up + rounds)
            .for_each(|_| calls.read_exact(&mut [0]).and_then(|()| echo.write_all(&[0])).unwrap())
    });
    let mut trips = |count| {
        (0..count).for_each(|_| call.write_all(&[0]).and_then(|()| echoes.read_exact(&mut [0])).unwrap())
    };
    trips(warm_up);
    let started = now();
    trips(rounds);
    (now() - started) / rounds
}

pub fn tenants(children: usize) -> ! {
    let doze = || -> ! {
        loop {
            std::thread::sleep(ms(5000));
        }
    };
    for number in 0..children {
        fork(|| {
            std::fs::write(format!("/sys/fs/cgroup/pathwarden/p{number}/cgroup.procs"), "0").unwrap();
            doze()
        });
    }
    println!();
    doze()
}

/// Returns the mean time from one switch to the next.
pub fn relay(children: usize, threads: usize) -> Duration {
    let switches = || {
        let statistics = std::fs::read_to_string("/proc/stat").unwrap();
        let count = statistics.lines().find_map(|line| line.strip_prefix("ctxt ")?.parse::<u32>().ok());
        (count.unwrap(), now())
    };
    let (start, span) = (now() + ms(3000), ms(300));
    for number in 0..children {
        fork(|| {
            std::fs::write(format!("/sys/fs/cgroup/p{number}/cgroup.procs"), "0").unwrap();
            let relay = move || {
                sleep_until(start);
                while now() < start + 2 * span {
                    std::thread::sleep(us(20));
                }
            };
            (1..threads)
                .for_each(|_| drop(std::thread::Builder::new().stack_size(64 << 10).spawn(relay).unwrap()));
            assert!(now() < start, "the threads were not ready in time");
            relay()
        });
    }
    // The meter must not wait its turn among them.
    be_realtime(true);
    assert!(now() < start, "the children were not ready in time");
    let [before, after] = [span / 2, span * 3 / 2].map(|offset| (sleep_until(start + offset), switches()).1);
    sleep_until(start + 3 * span);
    (after.1 - before.1) / (after.0 - before.0)
}
