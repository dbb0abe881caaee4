//! The command-line client of the Pathwarden agent.

mod arguments;
mod check;
mod commands;
mod confine;
mod doctor;
mod print;
mod schedule;
mod switch;
mod top;

use arguments::Arguments;
use clap::{CommandFactory, Parser};
use commands::RUN_FAILED;
use std::process::ExitCode;

fn main() -> ExitCode {
    match Arguments::try_parse() {
        Ok(arguments) => commands::execute(arguments),
        Err(error) => explain(&error),
    }
}

/// Prints help or a usage error. Under `run`, 2 could be the command's status, so it is not used.
fn explain(error: &clap::Error) -> ExitCode {
    let _ = error.print();
    let lenient = Arguments::command().ignore_errors(true).try_get_matches();
    let running = lenient.is_ok_and(|matches| matches.subcommand_name() == Some("run"));
    ExitCode::from(if running && error.use_stderr() { RUN_FAILED } else { error.exit_code() as u8 })
}
