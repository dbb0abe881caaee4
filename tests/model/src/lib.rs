//! The scheduler's server rules, compiled for the host from the headers that BPF uses, and a
//! simulation of many CPUs around them. It shows that the rules and admission are sound; only the
//! kernel tests show that the scheduler follows them.

mod machine;
mod rules;

pub use machine::{Machine, Supply};
pub use rules::Queue;
