//! Workloads for the guest. One prints a byte when it is in memory, reads its start time from
//! standard input, and prints any measurements as JSON.

mod busy;
mod holding;
mod network;
mod periodic;
mod server;
mod system;

use clap::{Parser, Subcommand};
use pathwarden_policies::Reservation;
use pathwarden_policies::units::parse_duration;
use std::io::Write;
use std::time::Duration;

#[derive(Parser)]
struct Arguments {
    /// Run under SCHED_DEADLINE, with this budget and period
    #[arg(long, global = true, value_parser = |text: &str| Reservation::parse(text, None))]
    deadline: Option<Reservation>,
    #[command(subcommand)]
    load: Load,
}

#[derive(Subcommand)]
enum Load {
    /// Threads that never stop
    Spin { threads: usize },
    /// Threads that run for 200 µs and sleep for 100 µs
    Nap { threads: usize },
    /// Sleep across every tick, and spin between them
    Dodge,
    /// Spin from each FROM-TO after the start, and otherwise sleep
    Spells { spells: Vec<String> },
    /// Call sched_yield without end
    Yield,
    /// A child in each of the cgroups /p0, /p1 and so on, whose threads sleep for 20 µs without end
    Relay { children: usize, threads: usize },
    /// A child in each of the paths p0, p1 and so on, that wakes every 5 s; then print another byte
    Tenants { children: usize },
    /// Fork short-lived children without end
    Fork,
    /// Fork without end in every child too
    Bomb,
    /// Open thousands of sockets and close them without end, which leaves the kernel a backlog to free
    Litter,
    /// Write to a file without end, holding its lock nearly all the time
    Scribble { file: String },
    /// Spin, and report each stretch on the CPU
    Record {
        #[arg(value_parser = parse_duration)]
        span: Duration,
    },
    /// Pass a byte to a child and back, and report the mean round trip
    Pipe { rounds: u32 },
    /// Take some of a resource, print another byte, and sleep
    Hold { what: holding::Resource, amount: usize },
    /// Fetch nginx's page without end, with a pause after every few
    Browse,
    /// Listen, print another byte, and answer clients
    Serve(server::Options),
    /// Send datagrams to itself without end, each of which is a softirq
    Chatter,
    /// Flood the control socket and the metrics port, and hold silent and slow connections to both
    Pester,
    /// Connect to the agent and exit, leaving a child to ask for a job, and report the reply
    Bequeath,
    /// Run a job every period, and report each one's response time
    Periodic(periodic::Options),
}

fn main() {
    let Arguments { deadline, load } = Arguments::parse();
    system::settle_in();
    let bequest = matches!(load, Load::Bequeath).then(network::bequeath);
    println!();
    std::io::stdout().flush().unwrap();
    let line = std::io::stdin().lines().next().and_then(Result::ok);
    let start = Duration::from_nanos(line.map_or(0, |line| line.parse().unwrap()));
    if let Some(reservation) = deadline {
        system::use_sched_deadline(reservation);
    }

    let report = match load {
        Load::Periodic(options) => serde_json::json!(periodic::run(&options, start)),
        Load::Record { span } => serde_json::json!(busy::record(start, span)),
        Load::Pipe { rounds } => serde_json::json!(busy::pipe(rounds)),
        Load::Spin { threads } => busy::in_threads(threads, busy::burn),
        Load::Nap { threads } => busy::in_threads(threads, busy::nap),
        Load::Yield => busy::in_threads(1, rustix::thread::sched_yield),
        Load::Relay { children, threads } => serde_json::json!(busy::relay(children, threads)),
        Load::Tenants { children } => busy::tenants(children),
        Load::Fork => busy::in_threads(1, busy::fork_and_wait),
        Load::Bomb => busy::in_threads(1, busy::multiply),
        Load::Litter => busy::in_threads(1, busy::litter),
        Load::Hold { what, amount } => holding::hold(what, amount),
        Load::Browse => network::browse(),
        Load::Serve(options) => server::serve(options),
        Load::Chatter => network::chatter(),
        Load::Pester => network::pester(),
        Load::Bequeath => network::ask_for_a_job(bequest.unwrap()),
        Load::Spells { spells } => busy::in_spells(start, &spells),
        Load::Dodge => busy::dodge(),
        Load::Scribble { file } => busy::scribble(&file),
    };
    std::io::stdout().write_all(report.to_string().as_bytes()).unwrap();
}
