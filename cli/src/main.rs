//! The command-line client of the Pathwarden agent.

mod arguments;
mod check;
mod commands;
mod doctor;
mod print;
mod switch;

use clap::Parser;
use std::process::ExitCode;

fn main() -> ExitCode {
    match arguments::Arguments::try_parse() {
        Ok(arguments) => commands::execute(arguments),
        Err(error) => arguments::explain(&error),
    }
}
