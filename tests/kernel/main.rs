//! Tests on a real kernel. The first module in a test's name is the machine it needs, which
//! `guest/run-tests` boots.

mod deployed;
mod domains;
mod fleet;
mod network;
mod one_cpu;
mod stock;
mod stress;
mod systemd;
mod tools;
mod two_cpus;
