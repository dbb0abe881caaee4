use crate::Queue;
use pathwarden_policies::admission::{Server, Servers};
use pathwarden_policies::{Cpu, PathName};
use pathwarden_tests::supply::Run;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

/// What one server, and those that took over from it, supplied over one spell of work.
pub struct Supply {
    pub path: PathName,
    pub server: Server,
    pub runs: Vec<Run>,
}

impl Supply {
    fn record(&mut self, start: u64, end: u64) {
        let (start, end) = (Duration::from_nanos(start), Duration::from_nanos(end));
        let had = self.had();
        self.runs.push(Run { start, had_at_start: had, end, had_at_end: had + (end - start) });
    }

    pub fn had(&self) -> Duration {
        self.runs.last().map_or(Duration::ZERO, |run| run.had_at_end)
    }
}

struct Seat {
    path: PathName,
    server: Server,
    start: u64,
    /// The spell that it is supplying; `None` while its path sleeps, and once it has stopped.
    spell: Option<usize>,
    /// Set once it is handing over.
    successor: Option<(Cpu, usize)>,
}

#[derive(Default)]
struct Processor {
    queue: Queue,
    seats: Vec<Seat>,
}

/// CPUs that run servers and nothing else. A path has work for all its servers unless it sleeps.
#[derive(Default)]
pub struct Machine {
    now: u64,
    cpus: BTreeMap<Cpu, Processor>,
    live: BTreeMap<PathName, Vec<(Cpu, usize)>>,
    handing_over: Option<(Cpu, usize)>,
    spells: Vec<Supply>,
    /// Stretches of supply, gathered from all CPUs before they are put in order.
    stretches: Vec<(u64, u64, usize)>,
    /// Time owed for missed deadlines.
    pub shortfall: Duration,
    /// Frees a stopped server's bandwidth at once, to show what zero-lag times prevent.
    pub forgets_lag: bool,
}

impl Machine {
    pub fn run_for(&mut self, span: Duration) {
        let end = self.now + span.as_nanos() as u64;
        for Processor { queue, seats } in self.cpus.values_mut() {
            let mut now = self.now;
            while now < end {
                let earliest = queue.earliest(now);
                let until = queue.next_event(now).min(end);
                match earliest.map(|number| (number, seats[number].spell)) {
                    None => now = until,
                    Some((number, None)) => queue.dequeue(number),
                    Some((number, _)) if queue.deadline(number) <= now => {
                        self.shortfall += Duration::from_nanos(queue.miss(number, now));
                    }
                    Some((number, Some(spell))) => {
                        queue.charge(number, until - now);
                        self.stretches.push((now, until, spell));
                        now = until;
                    }
                }
            }
        }
        self.stretches.sort_unstable();
        self.stretches.drain(..).for_each(|(start, end, spell)| self.spells[spell].record(start, end));
        self.now = end;
    }

    fn seat(&mut self, (cpu, number): (Cpu, usize)) -> &mut Seat {
        &mut self.cpus.entry(cpu).or_default().seats[number]
    }

    fn queue(&mut self, cpu: Cpu) -> &mut Queue {
        &mut self.cpus.entry(cpu).or_default().queue
    }

    /// A spell is judged from when its server may first run.
    fn open_spell(&mut self, id: (Cpu, usize)) -> usize {
        let now = self.now;
        let seat = self.seat(id);
        let mut supply = Supply { path: seat.path.clone(), server: seat.server, runs: Vec::new() };
        supply.record(seat.start.max(now), seat.start.max(now));
        self.spells.push(supply);
        self.spells.len() - 1
    }

    fn close_spell(&mut self, id: (Cpu, usize)) {
        let now = self.now;
        let seat = self.seat(id);
        if let (Some(spell), None) = (seat.spell.take(), seat.successor) {
            let supply = &mut self.spells[spell];
            if supply.runs.last().is_some_and(|run| run.end <= Duration::from_nanos(now)) {
                supply.record(now, now);
            }
        }
    }

    pub fn sleep(&mut self, path: &PathName) {
        self.live.get(path).cloned().unwrap_or_default().into_iter().for_each(|id| self.close_spell(id));
    }

    pub fn wake(&mut self, path: &PathName) {
        // In order of age, so a successor joins its predecessor's spell.
        let mut inherited = BTreeMap::new();
        for id in self.live.get(path).cloned().unwrap_or_default() {
            if self.seat(id).spell.is_some() {
                continue;
            }
            let spell = inherited.remove(&id).unwrap_or_else(|| self.open_spell(id));
            self.seat(id).spell = Some(spell);
            inherited.extend(self.seat(id).successor.map(|successor| (successor, spell)));
            let (now, queue) = (self.now, self.queue(id.0));
            if !queue.is_queued(id.1) {
                queue.wake(id.1, now);
            }
        }
    }

    /// Ends every spell, and returns them all.
    pub fn finish(mut self) -> Vec<Supply> {
        self.live.keys().cloned().collect::<Vec<_>>().iter().for_each(|path| self.sleep(path));
        self.spells
    }
}

impl Servers for Machine {
    type Id = (Cpu, usize);
    type Error = Infallible;

    fn now(&self) -> Duration {
        Duration::from_nanos(self.now)
    }

    fn start(&mut self, path: &PathName, server: Server, start: Duration) -> Result<Self::Id, Infallible> {
        let start = self.now.max(start.as_nanos() as u64);
        let Processor { queue, seats } = self.cpus.entry(server.cpu).or_default();
        let id =
            (server.cpu, queue.add(server.budget.as_nanos() as u64, server.period.as_nanos() as u64, start));
        queue.enqueue(id.1);
        seats.push(Seat { path: path.clone(), server, start, spell: None, successor: None });
        self.live.entry(path.clone()).or_default().push(id);
        self.seat(id).spell = match self.handing_over.take() {
            Some(old) => {
                self.seat(old).successor = Some(id);
                self.seat(old).spell
            }
            None => Some(self.open_spell(id)),
        };
        Ok(id)
    }

    fn stop(&mut self, id: Self::Id) -> Result<Duration, Infallible> {
        self.close_spell(id);
        let path = self.seat(id).path.clone();
        self.live.entry(path).or_default().retain(|&live| live != id);
        self.queue(id.0).dequeue(id.1);
        Ok(Duration::from_nanos(if self.forgets_lag { 0 } else { self.queue(id.0).zero_lag(id.1) }))
    }

    fn hand_over(&mut self, id: Self::Id, not_before: Duration) -> Result<Duration, Infallible> {
        self.handing_over = Some(id);
        Ok(Duration::from_nanos(self.queue(id.0).hand_over(id.1, not_before.as_nanos() as u64)))
    }
}
