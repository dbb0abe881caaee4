//! The command line. The manual pages and completions are made from this too.

use clap::{Args, Parser, Subcommand};
use pathwarden_host as host;
use pathwarden_policies::units::parse_duration;
use pathwarden_policies::{Assignment, OwnerName, PathName, Reservation};
use std::ffi::OsString;
use std::net::{AddrParseError, IpAddr};
use std::path::PathBuf;
use std::time::Duration;

const KEYS: &str = "\
Keys:
  cpu.reserve    A budget and period (2ms/10ms), or an amount of CPU (1.5, 500m, 50%)
  cpu.period     The period for an amount of CPU [default: 10ms]
  cpu.algorithm  What it gets past its budget [default: floor]
                   floor  its weighted share, where that is more
                   hard   nothing
                   iris   idle time, in proportion to its reservation
                   cbs    idle time, against a deadline that ages
  cpu.parallel   Split the reservation equally over this many CPUs
  cgroup         An existing cgroup; without it or a selector, the agent makes one
  unit, user, container, pod, vm
                 A selector: a name, with * and ? for a pattern. A pod is NAMESPACE/NAME,
                 and a container may be LABEL=VALUE
  each           true: a path for each match, and not only for the oldest
  owner          Who it is charged to [default: root]
  protect        true: never kill, freeze or throttle it

  limit.R.max     The most of a resource R: cpu_time, run_time, wall_time, memory, kernel_memory,
                  socket_buffers, threads, descriptors, sockets, timers, semaphores,
                  shared_memory, block_io, net_bytes or net_packets
  limit.R.action  log, deny, throttle, stop-input, freeze, destroy or kill
                  [default for memory and threads: deny]
  limit.R.then    A harsher action, if it is still over after limit.R.grace
  limit.R.rate    The CPU that throttle leaves [default: 10%]
  limit.R.dry_run true: only record what would be done

  destroy.signal, destroy.grace  How destroy asks it to stop, and how long it waits [TERM, 10s]
  destroy.hook.NAME              A shell command that destroy runs afterwards
  destructor.NAME                One that runs after destroy, kill or the end of a job
  destroy.deadline               How long each of those may take [default: 5s]

  net.syn.C.half_open    The most half-open connections from a source class C, such as untrusted
  net.syn.C.overflow     What further SYNs get: cookie, xdp-cookie or drop [default: cookie]
  net.syn.C.rate, .burst       SYNs from C (1000/s), and how many may come at once
  net.input.C.packets, .bytes  All that C may send it (5000/s, 10MB/s)
  net.syn.C.count_only, net.input.C.count_only  true: drop nothing, and count what would be
  net.listen             Its ports (tcp/80,udp/53), where its own sockets do not show them
  net.egress.reserve, .max     The least and the most that it sends (1MB/s, 8Mbit/s)
  net.penalty            How long its client is penalised for, when a limit ends it

  domain.kind            multiplexed or dedicated: it is a service that works for other paths
  domain.edge.D.unix, .port, .prefix, .rate  How it may connect to the path or service D
  domain.undeclared      log or refuse any other connection [default: log]
  domain.workers         The most connections that one path may have to it
  domain.on_kill         The signal for a worker whose path is killed, or none [default: term]
  domain.inherit         false: its threads never run on the paths that they serve
  domain.terminal        true: IOBuffers go no further
  domain.user, .read, .write   For run: its user, and what it may open beyond the system's files
  client.listen, .class  The connections to domains that are this path's (tcp/443, trusted)";

const OWNER_KEYS: &str = "\
Keys:
  users, groups  Who may manage its paths, by name or number, with commas between
  templates      The templates that they may run
  class          Who keeps a reservation when CPUs are short: critical, standard or best-effort
  quota.cpu, quota.memory, quota.threads, quota.paths
                 The most that its paths may have between them";

const WORKLOAD: &str = "A path; or a systemd unit, or a cgroup that starts with /, which need not be one";

const OVERVIEW: &str = "\
Examples:
  pathctl run cpu.reserve=2ms/10ms -- some-program
  pathctl create web unit=nginx cpu.reserve=50%
  pathctl run limit.cpu_time.max=2s limit.cpu_time.action=kill -- some-script

Exit status: 0 done, 1 refused or failed, 2 bad usage or value, 3 no agent.";

/// Gives cgroups guaranteed CPU time and holds them to limits, through the Pathwarden agent
#[derive(Parser)]
#[command(name = "pathctl", version, after_help = OVERVIEW)]
pub struct Arguments {
    /// The agent's control socket
    #[arg(long, global = true, value_name = "FILE", env = "PATHWARDEN_SOCKET", default_value = host::SOCKET)]
    pub socket: PathBuf,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Args, Clone, Copy)]
pub struct Trial {
    /// Say what would happen, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Args, Clone, Copy)]
pub struct Reach {
    /// End the paths nested inside too
    #[arg(long)]
    pub recursive: bool,
    #[command(flatten)]
    pub trial: Trial,
}

#[derive(Subcommand)]
pub enum OwnerCommand {
    /// Make an owner that survives reboots
    #[command(after_help = OWNER_KEYS)]
    Create {
        name: OwnerName,
        #[arg(value_name = "KEY=VALUE")]
        settings: Vec<Assignment>,
        #[command(flatten)]
        trial: Trial,
    },
    /// Change an owner; KEY= takes a key away
    #[command(after_help = OWNER_KEYS)]
    Set {
        name: OwnerName,
        #[arg(value_name = "KEY=VALUE", required = true)]
        settings: Vec<Assignment>,
        #[command(flatten)]
        trial: Trial,
    },
    /// List the owners, and where the host's CPU time went
    List,
    /// Show one owner's quotas, and all that its paths have used
    Show { name: OwnerName },
    /// Remove an owner that has no paths
    Release {
        name: OwnerName,
        #[command(flatten)]
        trial: Trial,
    },
    /// Kill all of an owner's paths
    Kill {
        name: OwnerName,
        #[command(flatten)]
        reach: Reach,
    },
}

/// Takes an IPv6 client as it is listed, too.
fn parse_client(text: &str) -> Result<IpAddr, AddrParseError> {
    text.strip_suffix("/64").map_or_else(|| text.parse(), |prefix| prefix.parse().map(IpAddr::V6))
}

#[derive(Subcommand)]
pub enum PenaltyCommand {
    /// Put a client in the penalised class; an IPv6 address stands for its /64
    Add {
        #[arg(value_parser = parse_client)]
        address: IpAddr,
        /// How long the penalty lasts
        #[arg(long = "for", value_name = "TIME", default_value = "10min")]
        duration: String,
        #[command(flatten)]
        trial: Trial,
    },
    /// List the penalised clients, and how long each has left
    List,
    /// Lift one client's penalty, or all
    Clear {
        #[arg(value_parser = parse_client)]
        address: Option<IpAddr>,
        #[command(flatten)]
        trial: Trial,
    },
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a command in a path that lasts as long as it does
    ///
    /// pathctl becomes the command, so the terminal, signals and exit status are the command's own.
    /// When it exits, whatever it left running is killed. If its settings cannot be put in force,
    /// it is not run. A command with domain.kind is confined: it has a user of its own, Landlock and seccomp.
    ///
    /// Exit status: the command's; 125 if pathctl failed, 126 if the command cannot be run, 127 if
    /// it was not found.
    #[command(after_help = KEYS)]
    Run {
        /// The path's name [default: the command's]
        #[arg(long)]
        name: Option<PathName>,
        /// Take the settings from this template, and count the path under it
        #[arg(long)]
        template: Option<PathName>,
        #[arg(value_name = "KEY=VALUE")]
        settings: Vec<Assignment>,
        #[arg(last = true, required = true, value_name = "COMMAND")]
        command: Vec<OsString>,
        #[command(flatten)]
        trial: Trial,
    },
    /// Make a path that survives reboots
    #[command(after_help = KEYS)]
    Create {
        name: PathName,
        #[arg(value_name = "KEY=VALUE")]
        settings: Vec<Assignment>,
        #[command(flatten)]
        trial: Trial,
    },
    /// Change a path while it runs
    ///
    /// KEY= takes a key away, and limit.memory= all of that limit. On a path from a file, a key that is set overrides the file's, and
    /// KEY= goes back to the file's.
    #[command(after_help = KEYS)]
    Set {
        name: PathName,
        #[arg(value_name = "KEY=VALUE", required = true)]
        settings: Vec<Assignment>,
        #[command(flatten)]
        trial: Trial,
    },
    /// Remove a path; its processes go on
    Release {
        name: PathName,
        #[command(flatten)]
        trial: Trial,
    },
    /// Ask a path's processes to stop, wait, run its hooks, and reclaim what it held
    Destroy {
        name: PathName,
        #[command(flatten)]
        reach: Reach,
    },
    /// Kill a path's processes at once, and reclaim what it held
    Kill {
        name: PathName,
        #[command(flatten)]
        reach: Reach,
    },
    /// Show the latest actions: each one's rule, measure, limit and what it reclaimed
    Events {
        /// Go on printing them as they happen; with --json, one object to a line
        #[arg(long, short)]
        follow: bool,
    },
    /// Manage owners: groups of paths, with quotas and the users who may manage them
    #[command(subcommand)]
    Owner(OwnerCommand),
    /// Manage the clients that each path's rules for the penalised class apply to
    #[command(subcommand)]
    Penalty(PenaltyCommand),
    /// List the paths and templates
    List,
    /// Show one path's settings, servers and all that it has used
    Show { name: PathName },
    /// Draw the domains, their edges, and the paths that cross them
    Graph {
        /// Print it for Graphviz
        #[arg(long, conflicts_with = "json")]
        dot: bool,
    },
    /// Watch paths, owners and the workloads that are not paths yet
    ///
    /// Keys: arrows, Page Up, Page Down, Home and End move; s sorts by the next column; o shows
    /// owners or paths; / filters by name; q quits. It works without the agent too.
    Top {
        /// Start with owners
        #[arg(long)]
        owners: bool,
        /// The time between readings
        #[arg(long, value_name = "TIME", default_value = "2s", value_parser = parse_duration)]
        interval: Duration,
    },
    /// Watch a workload, and say what CPU it wanted, what it got and who was in the way
    Why {
        #[arg(help = WORKLOAD)]
        name: String,
        /// How long to watch, up to a minute
        #[arg(long = "for", value_name = "TIME", default_value = "2s", value_parser = parse_duration)]
        span: Duration,
    },
    /// Watch a workload, and propose a reservation for it
    Suggest {
        #[arg(help = WORKLOAD)]
        name: String,
        /// How long to watch, up to a minute
        #[arg(long = "for", value_name = "TIME", default_value = "10s", value_parser = parse_duration)]
        span: Duration,
        /// The period to propose [default: the workload's own, or else 10ms]
        #[arg(long, value_name = "TIME", value_parser = Reservation::parse_period)]
        period: Option<Duration>,
    },
    /// Record the schedule, as a Perfetto trace and an SVG timeline with budgets and deadlines
    Trace {
        /// Draw only these paths, units or cgroups [default: the busiest]
        names: Vec<String>,
        /// How long to record, up to a minute
        #[arg(long = "for", value_name = "TIME", default_value = "100ms", value_parser = parse_duration)]
        span: Duration,
        /// Write STEM.json and STEM.svg
        #[arg(long, short, value_name = "STEM", default_value = "schedule")]
        output: PathBuf,
    },
    /// Show the scheduler's state, what is reserved, and any problems
    Status,
    /// Check configuration files, without root or the agent
    Check {
        /// Files, or folders of *.toml files, read together as one configuration
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
    },
    /// Make the agent read its files again: all of them, or none
    Reload(Trial),
    /// Check that this host can keep reservations, and say what to do if not
    Doctor,
    /// Return the host to stock until `pathctl on`; works without the agent
    Off(Trial),
    /// Undo `pathctl off`
    On(Trial),
}
