//! Two CPUs on the real clock. Periods are long, because emulated wake-ups jitter by milliseconds.

mod disruption;
mod fairness;
mod operations;
mod servers;
mod stack;
