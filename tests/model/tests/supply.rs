//! The supply bound under the agent's own admission, with paths coming, changing and going.

use fastrand::Rng;
use pathwarden_model::{Machine, Supply};
use pathwarden_policies::admission::{Book, Deployment, Request, Servers};
use pathwarden_policies::{Algorithm, Bandwidth, CgroupPath, Cpu, CpuSet, PathName, Reservation};
use pathwarden_tests::supply::worst_deficit;
use pathwarden_tests::{ms, us};
use std::collections::BTreeMap;
use std::time::Duration;

/// Budgets and zero-lag times are whole nanoseconds.
const ROUNDING: Duration = Duration::from_nanos(100);

struct Host {
    machine: Machine,
    book: Book,
    deployment: Deployment<(Cpu, usize)>,
    online: CpuSet,
    requests: BTreeMap<PathName, Request>,
    moves: usize,
    splits: usize,
}

impl Host {
    /// All of every CPU may be reserved, which leaves no slack to hide a fault.
    fn new(cpus: u32) -> Self {
        let (machine, deployment, requests) = Default::default();
        let book = Book::new(Bandwidth::percent(100));
        Self { machine, book, deployment, online: (0..cpus).collect(), requests, moves: 0, splits: 0 }
    }

    fn release(&mut self, path: &PathName) {
        self.book.release(path);
        self.book.commit();
        self.requests.remove(path);
        let Ok(()) = self.deployment.stop(&mut self.machine, path);
    }

    /// Creates or changes a path. A refusal changes nothing.
    fn set(&mut self, path: &PathName, reservation: Reservation, cpus: &CpuSet) {
        let cgroup = CgroupPath::root().child_for(path);
        let request = Request { reservation, cgroup, cpus: cpus.common(&self.online), caps: Vec::new() };
        self.book.release(path);
        let Ok(moves) = self.book.admit(path, &request) else { return self.book.roll_back() };
        self.book.commit();

        let (machine, reservable, servers) =
            (&mut self.machine, self.book.reservable(), self.book.granted(path, &[]));
        let Ok(()) = self.deployment.stop(machine, path);
        for step in &moves {
            let Ok(()) = self.deployment.shift(machine, reservable, step);
        }
        let Ok(_) = self.deployment.start(machine, reservable, path, &request.cgroup, &servers);
        self.moves += moves.len();
        self.splits += usize::from(servers.len() > 1);
        self.requests.insert(path.clone(), request);
    }

    fn lose_cpu(&mut self, lost: Cpu) {
        self.online = self.online.iter().copied().filter(|&cpu| cpu != lost).collect();
        let mut displaced = Vec::new();
        for (path, mut request) in self.requests.clone() {
            request.cpus = request.cpus.common(&self.online);
            let servers = self.book.granted(&path, &[]);
            if !self.book.keep(&path, &request, servers) {
                self.release(&path);
                displaced.push((path, request));
            }
        }
        self.book.commit();
        displaced.iter().for_each(|(path, request)| self.set(path, request.reservation, &request.cpus));
        assert_eq!(self.book.booked_on(lost), Bandwidth::ZERO);
    }

    fn run_for(&mut self, span: Duration) {
        self.machine.run_for(span);
        let Ok(()) = self.deployment.sweep(&mut self.machine);
    }

    /// Creates, changes, releases, wakes or sends to sleep one of `paths`.
    fn churn(&mut self, random: &mut Rng, paths: usize, largest: f64) {
        let path = name(random.usize(..paths));
        match random.u32(..10) {
            0 => self.release(&path),
            1..=2 => self.machine.sleep(&path),
            3..=6 => self.machine.wake(&path),
            _ => self.set_at_random(random, &path, largest),
        }
    }

    fn set_at_random(&mut self, random: &mut Rng, path: &PathName, largest: f64) {
        let period = us(500 << random.u32(..8)) + us(random.u64(..500));
        let wide = random.u32(..200) < 2 + 40 / self.online.len() as u32;
        let budget =
            period.mul_f64(if wide { 1.0 + random.f64() } else { largest * random.f64() }).max(us(100));
        let parallel = (random.u32(..20) == 0).then_some(2);
        let confined = random.u32(..5) == 0;
        let cpus = self.online.iter().copied().filter(|_| !confined || random.bool()).collect();
        self.set(path, Reservation { budget, period, algorithm: Algorithm::Hard, parallel }, &cpus);
    }

    fn worst_deficit(self) -> Duration {
        let missed = self.machine.shortfall;
        let deficit =
            |supply: &Supply| worst_deficit(&supply.runs, supply.server.budget, supply.server.period);
        self.machine.finish().iter().map(deficit).fold(missed, Duration::max)
    }
}

fn name(number: usize) -> PathName {
    format!("p{number}").parse().unwrap()
}

fn churned(seed: u64, forgets_lag: bool) -> Host {
    let mut random = Rng::with_seed(seed);
    let mut host = Host::new(random.u32(1..=4));
    host.machine.forgets_lag = forgets_lag;
    for _ in 0..1000 {
        host.churn(&mut random, 12, 0.7);
        host.run_for(us(random.u64(..3000)));
    }
    host
}

#[test]
fn random_admitted_sets_hold_the_supply_bound_through_churn() {
    let (mut moves, mut splits) = (0, 0);
    for seed in 0..200 {
        let host = churned(seed, false);
        (moves, splits) = (moves + host.moves, splits + host.splits);
        let deficit = host.worst_deficit();
        assert!(deficit <= ROUNDING, "seed {seed}: {deficit:?}");
    }
    assert!(moves > 1000 && splits > 1000, "only {moves} moves and {splits} splits were tried");
}

#[test]
fn without_zero_lag_times_churn_steals_from_neighbours() {
    assert!((0..200).any(|seed| churned(seed, true).worst_deficit() > us(100)));
}

#[test]
fn changing_a_reservation_at_any_pace_gains_nothing() {
    for seed in 0..50 {
        let (mut random, mut host) = (Rng::with_seed(seed), Host::new(2));
        while host.machine.now() < ms(2000) {
            let period = ms(random.u64(1..=20));
            if random.bool() {
                host.release(&name(0));
            }
            let reservation =
                Reservation { budget: period / 5, period, algorithm: Algorithm::Hard, parallel: None };
            host.set(&name(0), reservation, &host.online.clone());
            host.run_for(us(random.u64(..100 << (seed % 8))));
        }
        let elapsed = host.machine.now();
        let had: Duration = host.machine.finish().iter().map(Supply::had).sum();
        assert!(had <= elapsed / 5 + ms(4), "seed {seed}: {had:?} in {elapsed:?}");
    }
}

#[test]
fn the_bound_holds_for_4096_reservations_on_256_cpus_through_churn_and_cpu_loss() {
    let (mut random, mut host) = (Rng::with_seed(256), Host::new(256));
    for number in (0..4096).cycle().take(4 * 4096) {
        if !host.requests.contains_key(&name(number)) {
            host.set_at_random(&mut random, &name(number), 0.02);
        }
    }
    assert_eq!(host.requests.len(), 4096);

    for step in 1..=400 {
        (0..10).for_each(|_| host.churn(&mut random, 4096, 0.6));
        if step % 50 == 0 {
            host.lose_cpu(step / 2);
        }
        host.run_for(ms(1));
    }
    let booked: Bandwidth = host.online.iter().map(|&cpu| host.book.booked_on(cpu)).sum();
    assert!(
        booked.cpus() > 0.9 * 248.0 && host.moves > 100 && host.splits > 40,
        "{booked} {} {}",
        host.moves,
        host.splits
    );
    let deficit = host.worst_deficit();
    assert!(deficit <= ROUNDING, "{deficit:?}");
}
