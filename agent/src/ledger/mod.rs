//! What each path, template and owner has used since boot, and the actions taken on them.

mod account;
mod feed;
mod host;

pub use account::{Account, NESTING_LEVELS};
pub use feed::add;

use crate::{now, store};
use host::HostAccount;
use pathwarden_api::{ActionCount, Cause, Event, Measure, Usage, Wakes};
use pathwarden_bpf::HostTime;
use pathwarden_policies::{OwnerName, PathName};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;
use strum::IntoEnumIterator;

/// The ledger is saved this long after it changes, for the next agent.
const SAVE_DELAY: Duration = Duration::from_secs(1);
/// Or this long, if all that has changed is how far the kernel's counters have been read. The next
/// agent can read those again.
const LAZY_SAVE_DELAY: Duration = Duration::from_secs(600);
const EVENTS_KEPT: usize = 1024;

/// In nanoseconds, bytes and ones.
pub type Figures = BTreeMap<Measure, u64>;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Sums {
    pub totals: Figures,
    shortfall: BTreeMap<Cause, u64>,
    /// By bucket, and in the place after the last, their total time.
    wakes: BTreeMap<usize, u64>,
    pub actions: Vec<ActionCount>,
    /// Paths, of a template.
    pub started: u64,
}

impl Sums {
    fn add(&mut self, more: &Self) {
        add(&mut self.totals, &more.totals);
        add(&mut self.shortfall, &more.shortfall);
        add(&mut self.wakes, &more.wakes);
        self.started += more.started;
        for new in &more.actions {
            let is_alike = |old: &&mut ActionCount| {
                (&old.rule, old.action, old.dry_run) == (&new.rule, new.action, new.dry_run)
            };
            match self.actions.iter_mut().find(is_alike) {
                Some(old) => old.count += new.count,
                None => self.actions.push(new.clone()),
            }
        }
    }

    pub fn usage(&self, levels: &Figures) -> Usage {
        let scaled = |(&measure, &amount): (&Measure, &u64)| {
            (measure, amount as f64 / if measure.is_time() { 1e9 } else { 1.0 })
        };
        self.totals.iter().chain(levels).map(scaled).collect()
    }

    pub fn wakes(&self) -> Option<Wakes> {
        let mut counts: Vec<_> = self.wakes.values().copied().collect();
        Some(Wakes { total_seconds: counts.pop()? as f64 / 1e9, counts })
    }

    /// Nothing, unless the path is `reserved`.
    pub fn shortfall(&self, reserved: bool) -> BTreeMap<Cause, f64> {
        let lost = |cause| (cause, self.shortfall.get(&cause).map_or(0.0, |&lost| lost as f64 / 1e9));
        Cause::iter().filter(|_| reserved).map(lost).collect()
    }
}

/// Who answers for a path.
#[derive(Debug, Clone)]
pub struct Payer {
    pub owner: OwnerName,
    pub template: Option<PathName>,
}

/// Its parts are shared, so that a copy for saving is quickly made.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Books {
    pub paths: BTreeMap<PathName, Arc<Account>>,
    pub owners: BTreeMap<OwnerName, Sums>,
    pub templates: BTreeMap<PathName, BTreeMap<OwnerName, Sums>>,
    pub host: HostAccount,
    pub events: VecDeque<Arc<Event>>,
}

impl Books {
    fn post(&mut self, Payer { owner, template }: &Payer, more: &Sums) {
        self.host.claim(&more.totals);
        self.owners.entry(owner.clone()).or_default().add(more);
        if let Some(template) = template {
            self.templates.entry(template.clone()).or_default().entry(owner.clone()).or_default().add(more);
        }
    }

    fn write(&self) {
        store::write(&Ledger::file(), self).unwrap_or_else(|error| tracing::warn!("{error:#}"));
    }
}

pub struct Ledger {
    books: Books,
    save_at: Option<Duration>,
    saving: Option<JoinHandle<()>>,
}

impl std::ops::Deref for Ledger {
    type Target = Books;

    fn deref(&self) -> &Books {
        &self.books
    }
}

impl Ledger {
    fn file() -> PathBuf {
        Path::new(pathwarden_host::RUNTIME_DIR).join("counters.json")
    }

    pub fn open() -> Self {
        let file = Self::file();
        let books = if file.exists() { store::read(&file) } else { Ok(Books::default()) };
        let books = books
            .inspect_err(|error| tracing::warn!("counters start from zero: {}: {error:#}", file.display()));
        Self { books: books.unwrap_or_default(), save_at: None, saving: None }
    }

    fn save_within(&mut self, delay: Duration) {
        self.save_at = self.save_at.into_iter().chain([now() + delay]).min();
    }

    pub fn edit(&mut self) -> &mut Books {
        self.save_within(SAVE_DELAY);
        &mut self.books
    }

    pub fn observe_host(&mut self, time: Option<HostTime>) {
        let is_turning_point = self.books.host.observe(time);
        self.save_within(if is_turning_point { SAVE_DELAY } else { LAZY_SAVE_DELAY });
    }

    /// Whatever `work` adds to the path's account is added to its payer's too.
    pub fn charge<T>(&mut self, path: &PathName, payer: &Payer, work: impl FnOnce(&mut Account) -> T) -> T {
        let account = Arc::make_mut(self.books.paths.entry(path.clone()).or_default());
        let before = account.landmarks();
        let (outcome, more) = (work(account), std::mem::take(&mut account.unposted));
        let delay = if account.landmarks() == before && !account.conduct.has_breaches() {
            LAZY_SAVE_DELAY
        } else {
            SAVE_DELAY
        };
        if !more.totals.is_empty() || !more.shortfall.is_empty() {
            self.books.post(payer, &more);
        }
        self.save_within(delay);
        outcome
    }

    pub fn count_start(&mut self, payer: &Payer) {
        self.edit().post(payer, &Sums { started: 1, ..Sums::default() });
    }

    /// Charges `totals` and the event's action, to a path that may have gone. Numbers the event.
    pub fn record(&mut self, path: &PathName, payer: &Payer, totals: Figures, event: Option<&mut Event>) {
        let books = self.edit();
        let mut more = Sums { totals, ..Sums::default() };
        if let Some(event) = event {
            event.sequence = books.events.back().map_or(1, |last| last.sequence + 1);
            more.actions.push(ActionCount {
                rule: event.rule.clone(),
                action: event.action,
                dry_run: event.dry_run,
                count: 1,
            });
            books.events.drain(..books.events.len().saturating_sub(EVENTS_KEPT - 1));
            books.events.push_back(Arc::new(event.clone()));
        }
        books.paths.get_mut(path).into_iter().for_each(|account| Arc::make_mut(account).sums.add(&more));
        books.post(payer, &more);
    }

    pub fn save_at(&self) -> Option<Duration> {
        self.save_at
    }

    /// Saves on another thread, unless the last save is still going on.
    pub fn start_saving(&mut self) {
        self.save_at = Some(now() + SAVE_DELAY);
        if self.saving.as_ref().is_none_or(JoinHandle::is_finished) {
            let copy = self.books.clone();
            self.saving = std::thread::Builder::new().spawn(move || copy.write()).ok();
            self.save_at.take_if(|_| self.saving.is_some());
        }
    }

    pub fn save(&mut self) {
        self.saving.take().map(JoinHandle::join);
        self.books.write();
    }
}
