//! One CPU on the instruction clock, where timings repeat whatever the host is doing.

mod algorithms;
mod commands;
mod host_rules;
mod lifecycle;
mod metrics;
mod settings;
mod supply;
mod throttled;
