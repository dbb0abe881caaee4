//! The budget that would have served a recorded workload. Times are in nanoseconds.
//!
//! Work is counted when it was asked for, not when it got to run, so a busy host does not hide it.

use pathwarden_api::Run;
use std::collections::HashMap;

/// What one thread did between waking and sleeping again.
#[derive(Debug, Clone, Copy)]
pub struct Job {
    pub release: u64,
    pub work: u64,
    pub end: u64,
}

/// By their release.
pub fn jobs<'a>(runs: impl Iterator<Item = &'a Run>) -> Vec<Job> {
    let (mut jobs, mut latest) = (Vec::<Job>::new(), HashMap::new());
    for run in runs {
        if run.woke || !latest.contains_key(&run.thread) {
            latest.insert(run.thread, jobs.len());
            jobs.push(Job { release: run.ready, work: 0, end: 0 });
        }
        let job = &mut jobs[latest[&run.thread]];
        (job.work, job.end) = (job.work + run.length(), run.end);
    }
    jobs.sort_by_key(|job| job.release);
    jobs
}

fn percentile(mut values: Vec<u64>, percent: usize) -> Option<u64> {
    values.sort_unstable();
    values.get((values.len() * percent).div_ceil(100).checked_sub(1)?).copied()
}

/// The time between its spells of work, if most of them keep to one.
pub fn own_period(jobs: &[Job]) -> Option<u64> {
    const FEWEST: usize = 4;

    let mut busy_until = 0;
    let begins_spell = |job: &&Job| {
        let is_first = job.release > busy_until;
        busy_until = busy_until.max(job.end);
        is_first
    };
    let starts: Vec<_> = jobs.iter().filter(begins_spell).map(|job| job.release).collect();
    let gaps: Vec<_> = starts.windows(2).map(|pair| pair[1] - pair[0]).collect();
    let usual = percentile(gaps.clone(), 50).filter(|_| gaps.len() >= FEWEST)?;
    // A job that was kept waiting runs into the next, and so skips a start.
    let is_regular =
        |gap: &&u64| gap.abs_diff((**gap + usual / 2) / usual * usual) <= usual / 20 && **gap > usual / 2;
    (gaps.iter().filter(is_regular).count() * 10 >= gaps.len() * 9).then_some(usual)
}

/// The work that arrives within one `period` of a wake-up, 99 times in 100. One thread cannot use
/// more than the period, however much it has to do.
pub fn peak(jobs: &[Job], period: u64) -> u64 {
    // Those under way when the recording began were released some time before.
    let jobs = &jobs[jobs.partition_point(|job| job.release == 0)..];
    let sums = jobs.iter().scan(0, |sum, job| Some(std::mem::replace(sum, *sum + job.work.min(period))));
    let before: Vec<_> = sums.chain([jobs.iter().map(|job| job.work.min(period)).sum()]).collect();
    // A little short of the period, so that the next of a periodic series is not counted for being early.
    let window = |(first, job): (usize, &Job)| {
        before[jobs.partition_point(|other| other.release < job.release + period * 9 / 10)] - before[first]
    };
    percentile(jobs.iter().enumerate().map(window).collect(), 99).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn series(releases: impl IntoIterator<Item = u64>, work: u64) -> Vec<Job> {
        releases.into_iter().map(|release| Job { release, work, end: release + work }).collect()
    }

    #[test]
    fn a_period_is_found_through_jitter_and_skipped_starts() {
        let jobs = series((1..100).filter(|n| n % 7 != 0).map(|n| n * 1000 + n % 2 * 10), 300);
        assert_eq!((own_period(&jobs), peak(&jobs, 1000)), (Some(1010), 300));
    }

    #[test]
    fn requests_that_come_in_clumps_have_no_period_and_need_more_than_their_mean() {
        let jobs = series(
            (1..200).flat_map(|n| [0, 110, 370].map(|after| n * 10_000 + n * n % 97 * 50 + after)),
            100,
        );
        assert_eq!((own_period(&jobs), peak(&jobs, 1000)), (None, 300));
    }
}
