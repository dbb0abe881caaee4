//! Single rules: debt, missed deadlines, the ordered queue and the sharing of idle time.

use pathwarden_model::Queue;

const MS: u64 = 1_000_000;

#[test]
fn an_overrun_is_repaid_from_later_budgets_even_across_a_sleep() {
    let mut queue = Queue::default();
    let server = queue.add(2 * MS, 10 * MS, 0);
    queue.wake(server, 0);
    queue.charge(server, 5 * MS);
    queue.dequeue(server);
    queue.wake(server, 12 * MS);
    assert_eq!(queue.earliest(19 * MS), None);
    assert_eq!(queue.earliest(20 * MS), Some(server));
    assert_eq!(queue.left(server), MS as i64);
}

#[test]
fn debt_is_capped_at_two_seconds_of_bandwidth() {
    let mut queue = Queue::default();
    let server = queue.add(MS, 10 * MS, 0);
    queue.wake(server, 0);
    queue.charge(server, 60_000 * MS);
    assert_eq!(queue.zero_lag(server), 2010 * MS);
}

#[test]
fn a_missed_deadline_is_owed_and_not_caught_up() {
    let mut queue = Queue::default();
    let server = queue.add(2 * MS, 10 * MS, 0);
    queue.wake(server, 0);
    assert_eq!(queue.miss(server, 100 * MS), 20 * MS);
    assert_eq!((queue.left(server), queue.deadline(server)), (2 * MS as i64, 110 * MS));
}

#[test]
fn the_queue_always_yields_the_earliest_deadline_and_ties_by_arrival() {
    let mut random = fastrand::Rng::with_seed(3);
    let mut queue = Queue::default();
    let mut expected = std::collections::BTreeSet::new();
    for _ in 0..20_000 {
        if random.u32(0..100) < 52 {
            let period = random.u64(1..200) * MS;
            let server = queue.add(MS, period, 0);
            queue.wake(server, 0);
            expected.insert((period, server));
        } else if let Some(&entry) = expected.iter().nth(random.usize(..=expected.len()) * random.usize(..2))
        {
            queue.dequeue(entry.1);
            expected.remove(&entry);
        }
        assert_eq!(queue.earliest(0), expected.first().map(|entry| entry.1));
    }
}

/// Shares of idle time, of which there is one millisecond in every `scarcity`.
fn reclaimed(servers: &[(u64, u64, bool)], scarcity: u64) -> Vec<f64> {
    const TURNS: u64 = 200_000;
    let mut queue = Queue::default();
    for &(budget, period, postpones) in servers {
        let server = queue.add(budget, period, 0);
        queue.spare_wake(server, postpones, 0);
    }
    let mut turns = vec![0; servers.len()];
    for turn in 0..TURNS {
        let server = queue.spare_earliest(turn * scarcity * MS).expect("a CPU idled");
        queue.spare_charge(server, servers[server].2, MS);
        turns[server] += 1;
    }
    turns.into_iter().map(|count| f64::from(count) / TURNS as f64).collect()
}

#[test]
fn idle_time_goes_in_proportion_to_bandwidth_whatever_the_periods_and_however_scarce() {
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let server = |_| {
            let period = random.u64(1..30) * MS;
            (period * random.u64(5..20) / 100, period, random.bool())
        };
        let servers: Vec<_> = (0..4).map(server).collect();
        let bandwidths: Vec<f64> = servers.iter().map(|server| server.0 as f64 / server.1 as f64).collect();
        let expected: Vec<f64> =
            bandwidths.iter().map(|bandwidth| bandwidth / bandwidths.iter().sum::<f64>()).collect();
        pathwarden_tests::assert_near(
            &format!("seed {seed}"),
            &reclaimed(&servers, [1, 20][seed as usize % 2]),
            &expected,
            0.01,
        );
    }
}
