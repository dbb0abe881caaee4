//! The scheduler's server rules, compiled for the host from the headers that BPF uses, and a
//! simulation of many CPUs around them. It shows that the rules and admission are sound; only the
//! kernel tests show that the scheduler follows them.

mod machine;
mod rules;

pub use machine::{Machine, Supply};
pub use rules::Queue;

/// The keyed hash in the gate's cookies.
pub fn siphash([first, second]: [u64; 2], words: &[u64]) -> u64 {
    unsafe extern "C" {
        fn siphash_of(key0: u64, key1: u64, words: *const u64, count: u64) -> u64;
    }
    // SAFETY: it reads that many words.
    unsafe { siphash_of(first, second, words.as_ptr(), words.len() as u64) }
}
