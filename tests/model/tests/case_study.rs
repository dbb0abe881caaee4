//! The case study in section 5 of the paper that brought these algorithms to MINIX 3.

use pathwarden_model::Queue;

const MS: u64 = 1_000_000;

#[test]
fn two_hard_servers_follow_the_published_schedule_event_for_event() {
    let mut queue = Queue::default();
    let (t1, t2) = (queue.add(3 * MS, 9 * MS, 0), queue.add(2 * MS, 3 * MS, 0));
    queue.wake(t1, 0);
    queue.wake(t2, 0);

    let mut events = Vec::new();
    let mut now = 0;
    while now <= 8 * MS {
        // The second task blocks at 4 and unblocks at 5. Every other event is the rules' own.
        match now / MS {
            4 => queue.dequeue(t2),
            5 => queue.wake(t2, now),
            _ => {}
        }
        let running = queue.earliest(now).unwrap();
        let mut state = |server| (queue.left(server) / MS as i64, queue.deadline(server) / MS);
        events.push((now / MS, running, state(t1), state(t2)));

        let outside = [4 * MS, 5 * MS].into_iter().find(|&time| time > now).unwrap_or(u64::MAX);
        let next = queue.next_event(now).min(outside);
        queue.charge(running, next - now);
        now = next;
    }

    #[rustfmt::skip]
    assert_eq!(events, [
        // time, who runs, then budget left and deadline of each server
        (0, t2, (3, 9), (2, 3)),
        (2, t1, (3, 9), (0, 3)),  // the second is spent, and recharges until 3
        (3, t2, (2, 9), (2, 6)),  // it is replenished, and preempts
        (4, t1, (2, 9), (1, 6)),  // it blocks
        (5, t2, (1, 9), (2, 8)),  // it unblocks with too much budget for its deadline: rule 3
        (7, t1, (1, 9), (0, 8)),  // spent again
        (8, t2, (0, 9), (2, 11)), // the first is spent as the second is replenished
    ]);
}
