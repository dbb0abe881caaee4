//! Splitting a reservation into servers, and choosing their CPUs. The emptiest CPU goes first,
//! which keeps latency low and leaves the fair tier some of every CPU.

use super::{Book, Move, Request, Server};
use crate::{Bandwidth, Cpu, Reservation};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

/// Re-packing is tried on this many of the emptiest CPUs.
const REPACK_TARGETS: usize = 16;

pub(super) fn place(book: &Book, request: &Request) -> Option<(Vec<Server>, Vec<Move>)> {
    let Reservation { budget, period, parallel, .. } = request.reservation;
    let cpus = emptiest_first(book, request);
    let fits = |server: &Server| server.bandwidth() <= book.free_on(server.cpu);
    match parallel {
        Some(count @ 2..) => {
            let part =
                |index| if index == 0 { budget - budget / count * (count - 1) } else { budget / count };
            let servers: Vec<_> = (0..count)
                .zip(cpus)
                .map(|(index, cpu)| Server { cpu, budget: part(index), period })
                .collect();
            (servers.len() == count as usize && servers.iter().all(fits)).then_some((servers, Vec::new()))
        }
        None if request.reservation.bandwidth() > book.reservable() => {
            Some((spread(book, request, &cpus)?, Vec::new()))
        }
        // One thread cannot use two servers that overlap in time, so this is never split.
        _ => cpus.into_iter().take(REPACK_TARGETS).find_map(|cpu| {
            let moves = make_room(book, cpu, request.reservation.bandwidth())?;
            Some((vec![Server { cpu, budget, period }], moves))
        }),
    }
}

pub(super) fn emptiest_first(book: &Book, request: &Request) -> Vec<Cpu> {
    let mut cpus: Vec<Cpu> = request.cpus.iter().copied().collect();
    cpus.sort_by_cached_key(|&cpu| Reverse(book.free_on(cpu)));
    cpus
}

/// Makes each server as large as fits, so that few threads can use most of the reservation.
fn spread(book: &Book, request: &Request, cpus: &[Cpu]) -> Option<Vec<Server>> {
    let Reservation { budget: mut rest, period, .. } = request.reservation;
    let mut servers = Vec::new();
    for &cpu in cpus {
        let mut budget = book.free_on(cpu).over(period).min(rest);
        if budget < rest {
            budget = budget.min(rest.saturating_sub(Reservation::MIN_BUDGET));
        }
        if budget < Reservation::MIN_BUDGET {
            return None;
        }
        servers.push(Server { cpu, budget, period });
        rest -= budget;
        if rest.is_zero() {
            return Some(servers);
        }
    }
    None
}

/// Moves servers off `target`, largest first, until `needed` is free there. Each goes only where
/// there is room already, so that it can start before its old place is given up.
fn make_room(book: &Book, target: Cpu, needed: Bandwidth) -> Option<Vec<Move>> {
    let mut free = book.free_on(target);
    let mut moves = Vec::new();
    if free >= needed {
        return Some(moves);
    }
    let mut added: BTreeMap<Cpu, Bandwidth> = BTreeMap::new();
    for (path, bandwidth) in book.holders_on(target) {
        let booking = book.get(path)?;
        let room = |cpu: Cpu| book.free_on(cpu) - added.get(&cpu).copied().unwrap_or_default();
        let open =
            |&cpu: &Cpu| room(cpu) >= bandwidth && booking.servers.iter().all(|server| server.cpu != cpu);
        let Some(to) = booking.cpus.iter().copied().filter(open).min_by_key(|&cpu| room(cpu)) else {
            continue;
        };
        *added.entry(to).or_default() += bandwidth;
        moves.push(Move { path: path.clone(), from: target, to });
        free += bandwidth;
        if free >= needed {
            return Some(moves);
        }
    }
    None
}

/// The largest budget below the one requested, in whole microseconds, that would be admitted.
pub(super) fn most_that_fits(book: &Book, request: &Request) -> Option<Duration> {
    let Reservation { budget, period, parallel, .. } = request.reservation;
    let rooms = request.caps.iter().map(|cap| (cap.bandwidth - book.booked_under(&cap.cgroup)).over(period));
    let ceiling = rooms.fold(budget, Duration::min).as_micros() as u64;
    let least = (Reservation::MIN_BUDGET * parallel.unwrap_or(1)).as_micros() as u64;
    let one_cpu = book.reservable().over(period).as_micros() as u64;

    let mut trial = request.clone();
    let mut largest = |mut low: u64, mut high: u64| {
        let mut best = None;
        while low <= high {
            let middle = low.midpoint(high);
            trial.reservation.budget = Duration::from_micros(middle);
            match place(book, &trial) {
                Some(_) => (best, low) = (Some(trial.reservation.budget), middle + 1),
                None => high = middle - 1,
            }
        }
        best
    };
    // A budget above one CPU may be split, so it can fit where a smaller one does not.
    largest(least.max(one_cpu + 1), ceiling).or_else(|| largest(least, ceiling.min(one_cpu)))
}
