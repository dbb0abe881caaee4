use super::placement::place;
use super::{Cap, Move, Refusal, Request, Server};
use crate::{Bandwidth, CgroupPath, Cpu, CpuSet, MAX_RESERVED_PATHS, PathName, Reservation};
use std::collections::BTreeMap;
use std::time::Duration;

/// An admitted reservation. Its servers are on distinct CPUs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Booking {
    pub reservation: Reservation,
    pub cgroup: CgroupPath,
    /// Where its servers may be moved.
    pub cpus: CpuSet,
    pub servers: Vec<Server>,
}

#[derive(Debug, Default)]
struct Load {
    total: Bandwidth,
    holders: BTreeMap<PathName, Bandwidth>,
}

#[derive(Debug)]
enum Undo {
    Booking(PathName, Option<Booking>),
    Reservable(Bandwidth),
}

/// Every admitted reservation. Changes stand from [`Book::commit`], or go with [`Book::roll_back`].
#[derive(Debug)]
pub struct Book {
    reservable: Bandwidth,
    bookings: BTreeMap<PathName, Booking>,
    loads: BTreeMap<Cpu, Load>,
    subtrees: BTreeMap<CgroupPath, Bandwidth>,
    journal: Vec<Undo>,
}

impl Book {
    pub fn new(reservable: Bandwidth) -> Self {
        let (bookings, loads, subtrees, journal) = Default::default();
        Self { reservable, bookings, loads, subtrees, journal }
    }

    pub fn reservable(&self) -> Bandwidth {
        self.reservable
    }

    pub fn get(&self, path: &PathName) -> Option<&Booking> {
        self.bookings.get(path)
    }

    pub fn is_empty(&self) -> bool {
        self.bookings.is_empty()
    }

    pub fn booked_on(&self, cpu: Cpu) -> Bandwidth {
        self.loads.get(&cpu).map_or(Bandwidth::ZERO, |load| load.total)
    }

    pub(super) fn free_on(&self, cpu: Cpu) -> Bandwidth {
        self.reservable - self.booked_on(cpu)
    }

    /// The paths with a server on `cpu`, largest first.
    pub(super) fn holders_on(&self, cpu: Cpu) -> Vec<(&PathName, Bandwidth)> {
        let holders = self.loads.get(&cpu).into_iter().flat_map(|load| &load.holders);
        let mut holders: Vec<_> = holders.map(|(path, &bandwidth)| (path, bandwidth)).collect();
        holders.sort_by_key(|&(_, bandwidth)| std::cmp::Reverse(bandwidth));
        holders
    }

    /// The sum of the reservations on `cgroup` and below it.
    pub fn booked_under(&self, cgroup: &CgroupPath) -> Bandwidth {
        self.subtrees.get(cgroup).copied().unwrap_or_default()
    }

    /// Books `request` for a path that has no booking. Returns the moves that make room, in order.
    pub fn admit(&mut self, path: &PathName, request: &Request) -> Result<Vec<Move>, Refusal> {
        if self.bookings.len() >= MAX_RESERVED_PATHS {
            return Err(Refusal::too_many(path));
        }
        let room = |cap: &Cap| cap.bandwidth - self.booked_under(&cap.cgroup);
        let tightest = request.caps.iter().min_by_key(|cap| room(cap));
        let capped = tightest.filter(|cap| room(cap) < request.reservation.bandwidth());
        let (servers, moves) = match (place(self, request), capped) {
            (Some(placement), None) => placement,
            _ => return Err(Refusal::no_room(self, path, request, capped)),
        };
        for Move { path, from, to } in &moves {
            let mut booking = self.bookings[path].clone();
            booking
                .servers
                .iter_mut()
                .filter(|server| server.cpu == *from)
                .for_each(|server| server.cpu = *to);
            self.put(path, Some(booking));
        }
        let Request { reservation, cgroup, cpus, .. } = request.clone();
        self.put(path, Some(Booking { reservation, cgroup, cpus, servers }));
        Ok(moves)
    }

    /// Books `servers` where they already are, if they still make up `request` and fit.
    pub fn keep(&mut self, path: &PathName, request: &Request, servers: Vec<Server>) -> bool {
        self.release(path);
        let fits = |server: &Server| {
            request.cpus.contains(&server.cpu) && server.bandwidth() <= self.free_on(server.cpu)
        };
        let whole =
            servers.iter().map(|server| server.budget).sum::<Duration>() == request.reservation.budget;
        let kept = whole && servers.iter().all(fits);
        if kept {
            let Request { reservation, cgroup, cpus, .. } = request.clone();
            self.put(path, Some(Booking { reservation, cgroup, cpus, servers }));
        }
        kept
    }

    pub fn release(&mut self, path: &PathName) -> Option<Booking> {
        self.put(path, None)
    }

    /// Returns the paths on CPUs that are then overbooked, which must be admitted again.
    pub fn set_reservable(&mut self, reservable: Bandwidth) -> Vec<PathName> {
        self.journal.push(Undo::Reservable(std::mem::replace(&mut self.reservable, reservable)));
        let overbooked = self.loads.values().filter(|load| load.total > reservable);
        overbooked.flat_map(|load| load.holders.keys().cloned()).collect()
    }

    /// `path`'s servers as they may run. A cap lowered after admission wins, and cuts every
    /// reservation under it in proportion.
    pub fn granted(&self, path: &PathName, caps: &[Cap]) -> Vec<Server> {
        let part = |cap: &Cap| cap.bandwidth.cpus() / self.booked_under(&cap.cgroup).cpus();
        let part = caps.iter().map(part).fold(1.0, f64::min);
        let cut = |server: &Server| Server {
            budget: server.budget.mul_f64(part).max(Duration::from_nanos(1)),
            ..*server
        };
        self.get(path).into_iter().flat_map(|booking| &booking.servers).map(cut).collect()
    }

    pub fn commit(&mut self) {
        self.journal.clear();
    }

    pub fn roll_back(&mut self) {
        while let Some(undo) = self.journal.pop() {
            match undo {
                Undo::Booking(path, booking) => drop(self.replace(&path, booking)),
                Undo::Reservable(reservable) => self.reservable = reservable,
            }
        }
    }

    fn put(&mut self, path: &PathName, booking: Option<Booking>) -> Option<Booking> {
        let old = self.replace(path, booking);
        self.journal.push(Undo::Booking(path.clone(), old.clone()));
        old
    }

    fn replace(&mut self, path: &PathName, booking: Option<Booking>) -> Option<Booking> {
        let old = self.bookings.remove(path);
        if let Some(old) = &old {
            for server in &old.servers {
                let load = self.loads.entry(server.cpu).or_default();
                load.total -= server.bandwidth();
                load.holders.remove(path);
            }
            for cgroup in old.cgroup.lineage() {
                match self.booked_under(&cgroup) - old.reservation.bandwidth() {
                    Bandwidth::ZERO => self.subtrees.remove(&cgroup),
                    rest => self.subtrees.insert(cgroup, rest),
                };
            }
        }
        if let Some(new) = booking {
            for server in &new.servers {
                let load = self.loads.entry(server.cpu).or_default();
                load.total += server.bandwidth();
                load.holders.insert(path.clone(), server.bandwidth());
            }
            for cgroup in new.cgroup.lineage() {
                *self.subtrees.entry(cgroup).or_default() += new.reservation.bandwidth();
            }
            self.bookings.insert(path.clone(), new);
        }
        old
    }
}
