//! The two programs' command lines.

#[path = "../../../cli/src/arguments.rs"]
pub mod arguments;
#[path = "../../../agent/src/options.rs"]
pub mod options;
