use crate::busy::work;
use crate::system::{fork, settle_in, sleep_until};
use pathwarden_policies::units::parse_duration;
use pathwarden_tests::now;
use std::io::{PipeReader, PipeWriter, Read, Write};
use std::time::Duration;

const WORKERS: usize = 3;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Workers {
    Threads,
    Children,
}

#[derive(clap::Args)]
pub struct Options {
    #[arg(value_parser = parse_duration)]
    work: Duration,
    #[arg(value_parser = parse_duration)]
    period: Duration,
    jobs: u32,
    /// Hand the jobs to workers in turn
    #[arg(long)]
    via: Option<Workers>,
    /// Send 10,000 bytes over TCP in each job
    #[arg(long, conflicts_with = "via")]
    stream: bool,
}

fn job(amount: Duration, release: Duration) -> Duration {
    if !amount.is_zero() {
        work(amount);
    }
    now() - release
}

/// Takes the page faults that would otherwise be part of the first job. The guarantee is for a job
/// that starts after an idle period, so this must be over by `idle_from`.
fn warm_up(workers: Workers, idle_from: Duration) {
    if matches!(workers, Workers::Children) {
        settle_in();
    }
    job(Duration::from_micros(1), Duration::ZERO);
    assert!(now() < idle_from, "warming up took {:?} too long", now() - idle_from);
}

fn send(pipe: &mut PipeWriter, time: Duration) {
    pipe.write_all(&(time.as_nanos() as u64).to_ne_bytes()).unwrap();
}

fn receive(pipe: &mut PipeReader) -> Duration {
    let mut bytes = [0; 8];
    pipe.read_exact(&mut bytes).unwrap();
    Duration::from_nanos(u64::from_ne_bytes(bytes))
}

pub fn run(options: &Options, start: Duration) -> Vec<Duration> {
    let &Options { work, period, jobs, via, stream } = options;
    let releases = (0..jobs).map(|job| start + period * job).inspect(|&release| sleep_until(release));
    let Some(workers) = via else {
        let mut send = stream.then(crate::network::stream);
        return releases
            .inspect(|_| send.iter_mut().for_each(|send| send()))
            .map(|release| job(work, release))
            .collect();
    };

    let (mut responses, response) = std::io::pipe().unwrap();
    let hire = |_| {
        let ((mut orders, order), mut response) = (std::io::pipe().unwrap(), response.try_clone().unwrap());
        let serve = move || {
            warm_up(workers, start - 2 * period);
            // A release at zero sends it home.
            for release in std::iter::repeat_with(|| receive(&mut orders)).take_while(|time| !time.is_zero())
            {
                send(&mut response, job(work, release));
            }
        };
        match workers {
            Workers::Threads => drop(std::thread::spawn(serve)),
            Workers::Children => fork(serve),
        }
        order
    };
    let mut orders: Vec<_> = (0..WORKERS).map(hire).collect();
    warm_up(workers, start - 2 * period);
    releases.enumerate().for_each(|(job, release)| send(&mut orders[job % WORKERS], release));
    // Collecting takes CPU time, which the last job may still need.
    sleep_until(start + period * jobs);
    let times = (0..jobs).map(|_| receive(&mut responses)).collect();
    orders.iter_mut().for_each(|order| send(order, Duration::ZERO));
    times
}
