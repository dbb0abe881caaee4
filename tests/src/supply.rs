//! Judging a recorded run against the supply bound.

use serde::{Deserialize, Serialize};
use std::time::Duration;

/// One stretch on a CPU: the clock and the CPU time had so far, at each end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub start: Duration,
    pub had_at_start: Duration,
    pub end: Duration,
    pub had_at_end: Duration,
}

/// The most by which any window of `runs` falls short of (Q/P)·(t − 2(P − Q)).
///
/// The worst window opens as a run ends and closes as one starts, so one pass covers them all.
pub fn worst_deficit(runs: &[Run], budget: Duration, period: Duration) -> Duration {
    let (budget, period) = (budget.as_nanos() as i128, period.as_nanos() as i128);
    // How far supply is behind a steady Q/P, times P.
    let behind =
        |at: Duration, had: Duration| at.as_nanos() as i128 * budget - had.as_nanos() as i128 * period;
    let mut least_behind = i128::MAX;
    let mut worst = 0;
    for pair in runs.windows(2) {
        least_behind = least_behind.min(behind(pair[0].end, pair[0].had_at_end));
        worst = worst
            .max(behind(pair[1].start, pair[1].had_at_start) - least_behind - 2 * (period - budget) * budget);
    }
    Duration::from_nanos((worst / period) as u64)
}

/// The most CPU time had in one stretch, the switches into and out of it included.
pub fn longest_run(runs: &[Run]) -> Duration {
    runs.windows(2).map(|pair| pair[1].had_at_start - pair[0].had_at_start).max().unwrap()
}

pub fn longest_gap(runs: &[Run]) -> Duration {
    runs.windows(2).map(|pair| pair[1].start - pair[0].end).max().unwrap()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ms;

    fn runs_of_2ms_at(starts: &[u64]) -> Vec<Run> {
        let run = |(index, &start): (usize, &u64)| {
            let had = ms(2 * index as u64);
            Run { start: ms(start), had_at_start: had, end: ms(start + 2), had_at_end: had + ms(2) }
        };
        starts.iter().enumerate().map(run).collect()
    }

    #[test]
    fn the_worst_lawful_schedule_passes_and_any_later_one_fails() {
        assert_eq!(worst_deficit(&runs_of_2ms_at(&[0, 18, 28, 38]), ms(2), ms(10)), ms(0));
        assert_eq!(worst_deficit(&runs_of_2ms_at(&[0, 18, 28, 43]), ms(2), ms(10)), ms(1));
    }
}
