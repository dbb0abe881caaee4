//! One CPU on the instruction clock, where timings repeat whatever the host is doing.

mod algorithms;
mod commands;
mod endings;
mod examples;
mod host_rules;
mod ledger;
mod lifecycle;
mod limits;
mod metrics;
mod owners;
mod requests;
mod settings;
mod stress;
mod supply;
mod throttled;
