use crate::commands::RUN_FAILED;
use clap::{Args, CommandFactory, Parser, Subcommand};
use pathwarden_api::host;
use pathwarden_policies::{Assignment, PathName};
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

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
  cgroup         An existing cgroup; without it, the agent makes one";

const OVERVIEW: &str = "\
Examples:
  pathctl run cpu.reserve=2ms/10ms -- some-program
  pathctl create web cgroup=/system.slice/nginx.service cpu.reserve=50%

Exit status: 0 done, 1 refused or failed, 2 bad usage or value, 3 no agent.";

/// Gives cgroups guaranteed CPU time, through the Pathwarden agent
#[derive(Parser)]
#[command(version, after_help = OVERVIEW)]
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

#[derive(Subcommand)]
pub enum Command {
    /// Run a command in a path that lasts as long as it does
    ///
    /// pathctl becomes the command, so the terminal, signals and exit status are the command's own.
    /// When it exits, whatever it left running is killed. If its settings cannot be put in force,
    /// it is not run.
    ///
    /// Exit status: the command's; 125 if pathctl failed, 126 if the command cannot be run, 127 if
    /// it was not found.
    #[command(after_help = KEYS)]
    Run {
        /// The path's name [default: the command's]
        #[arg(long)]
        name: Option<PathName>,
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
    /// KEY= takes a key away. On a path from a file, a key that is set overrides the file's, and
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
    /// List the paths
    List,
    /// Show one path's settings, servers and CPU time
    Show { name: PathName },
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
    /// Return to the stock scheduler until `pathctl on`; works without the agent
    Off(Trial),
    /// Undo `pathctl off`
    On(Trial),
}

/// Prints help or a usage error. Under `run`, 2 could be the command's status, so it is not used.
pub fn explain(error: &clap::Error) -> ExitCode {
    let _ = error.print();
    let lenient = Arguments::command().ignore_errors(true).try_get_matches();
    let running = lenient.is_ok_and(|matches| matches.subcommand_name() == Some("run"));
    ExitCode::from(if running && error.use_stderr() { RUN_FAILED } else { error.exit_code() as u8 })
}
