//! One CPU on the instruction clock, where timings repeat whatever the host is doing.

mod algorithms;
mod supply;
