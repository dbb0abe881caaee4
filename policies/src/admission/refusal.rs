use super::placement::{emptiest_first, most_that_fits};
use super::{Book, Cap, Request};
use crate::{Bandwidth, Cpu, MAX_RESERVED_PATHS, PathName, Reservation};

/// How many CPUs, and holders of each, a refusal names.
const SHOWN: usize = 3;

/// Why a reservation does not fit: the arithmetic, and the most that would.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(String);

impl Refusal {
    pub(super) fn too_many(path: &PathName) -> Self {
        Self(format!(
            "cannot reserve CPU for \"{path}\": {MAX_RESERVED_PATHS} paths, the most there can be, have a reservation"
        ))
    }

    pub(super) fn no_room(book: &Book, path: &PathName, request: &Request, cap: Option<&Cap>) -> Self {
        let reason = match cap {
            Some(Cap { cgroup, bandwidth }) => {
                let booked = book.booked_under(cgroup);
                format!("cpu.max of {cgroup} allows {bandwidth}, of which {booked} is reserved")
            }
            None => cpu_arithmetic(book, request),
        };
        let remedy = match most_that_fits(book, request) {
            Some(budget) => {
                format!("the most that fits is {}", Reservation { budget, ..request.reservation })
            }
            None => "nothing fits at this period".to_owned(),
        };
        Self(format!(
            "cannot reserve {} CPU for \"{path}\": {reason}; {remedy}",
            request.reservation.bandwidth()
        ))
    }
}

fn cpu_arithmetic(book: &Book, request: &Request) -> String {
    let cpus = emptiest_first(book, request);
    let servers = request.reservation.parallel.unwrap_or(1) as usize;
    if cpus.is_empty() {
        return "none of its CPUs is online".to_owned();
    }
    if servers > cpus.len() {
        return format!(
            "cpu.parallel asks for {servers} CPUs and it may use {} ({})",
            cpus.len(),
            request.cpus
        );
    }
    let mut reason = cpus.iter().take(SHOWN).map(|&cpu| describe(book, cpu)).collect::<Vec<_>>().join(", ");
    if cpus.len() > SHOWN {
        let total: Bandwidth = cpus.iter().map(|&cpu| book.free_on(cpu)).sum();
        reason += &format!(", and all its CPUs ({}) have {total} left between them", request.cpus);
    }
    reason
}

fn describe(book: &Book, cpu: Cpu) -> String {
    let holders = book.holders_on(cpu);
    let mut named: Vec<_> =
        holders.iter().take(SHOWN).map(|(path, held)| format!("{path} holds {held}")).collect();
    if holders.len() > SHOWN {
        named.push(format!("and {} more", holders.len() - SHOWN));
    }
    let held = if named.is_empty() { String::new() } else { format!(" ({})", named.join(", ")) };
    format!("CPU {cpu} has {} left of {}{held}", book.free_on(cpu), book.reservable())
}
