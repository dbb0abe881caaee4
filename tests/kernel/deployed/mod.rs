//! The package on a whole Debian host, beside the real programs.

mod arrival;
mod monitoring;
mod package;
mod selectors;
mod service;
