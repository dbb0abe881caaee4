//! The workloads on this host, by their cgroups. It is kept only while some selector needs it.
//!
//! The cgroup tree says when they come and go. Names that had to be asked for are saved, so that a
//! restart lets go of no workload while it asks again.

mod identify;

use crate::desk::Desk;
use crate::watch::Watcher;
use crate::{cgroups, store};
use pathwarden_bpf::CgroupId;
use pathwarden_host as host;
use pathwarden_policies::CgroupPath;
use pathwarden_policies::workloads::{Clue, Kind, Selector, Workload, holds_workloads};
use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;
use tokio::sync::Semaphore;

/// A runtime can make a cgroup before it has recorded whose it is. The pause doubles.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(120);

static ASKING: Semaphore = Semaphore::const_new(4);

/// What came of asking, or why nothing did.
pub type Finding = Result<Option<Workload>, String>;

struct Place {
    id: CgroupId,
    /// Whether it was made while the directory was kept.
    is_new: bool,
    unasked: Vec<Clue>,
    workloads: Vec<Workload>,
}

pub struct Directory {
    watcher: Watcher,
    desk: Desk,
    places: BTreeMap<CgroupPath, Place>,
    by_name: BTreeMap<String, BTreeSet<CgroupPath>>,
    wanted: BTreeSet<Kind>,
    saved: BTreeMap<CgroupId, Workload>,
    /// Those being asked about for the first time.
    pending: BTreeSet<CgroupId>,
    failures: BTreeMap<CgroupPath, String>,
}

fn file() -> PathBuf {
    Path::new(host::RUNTIME_DIR).join("workloads.json")
}

/// Asks until there is an answer, or the cgroup has gone.
async fn ask(desk: Desk, cgroup: CgroupPath, id: CgroupId, clue: Clue) {
    let mut pause = FIRST_PAUSE;
    while cgroups::id(&cgroup) == Some(id) {
        let (turn, asked, clue) = (ASKING.acquire().await, cgroup.clone(), clue.clone());
        let Ok(finding) = tokio::task::spawn_blocking(move || identify::identify(&asked, &clue)).await else {
            return;
        };
        let (is_answered, cgroup) = (finding.is_ok(), cgroup.clone());
        desk.tell(move |warden| warden.learn(&cgroup, id, finding.map_err(|error| format!("{error:#}"))));
        drop(turn);
        if is_answered {
            return;
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

impl Directory {
    pub fn open(desk: Desk) -> std::io::Result<Self> {
        let (places, by_name, wanted, pending, failures) = Default::default();
        let (watcher, saved) = (Watcher::new()?, store::read(&file()).unwrap_or_default());
        let mut directory = Self { watcher, desk, places, by_name, wanted, saved, pending, failures };
        directory.survey(&CgroupPath::root(), false);
        let living: BTreeSet<_> = directory.places.values().map(|place| place.id).collect();
        directory.saved.retain(|id, _| living.contains(id));
        Ok(directory)
    }

    pub fn follow(&mut self) {
        for cgroup in self.watcher.drain().folders {
            self.survey(&cgroup, true);
        }
    }

    fn survey(&mut self, top: &CgroupPath, is_new: bool) {
        let known = self.places.get_key_value(top).into_iter().chain(self.places.range(top.descendants()));
        let gone: Vec<_> = known
            .filter(|(cgroup, place)| cgroups::id(cgroup) != Some(place.id))
            .map(|pair| pair.0.clone())
            .collect();
        gone.iter().for_each(|cgroup| self.forget(cgroup));
        cgroups::walk_workloads(top, &mut |cgroup| {
            let Some(id) = cgroups::id(cgroup).filter(|_| !self.places.contains_key(cgroup)) else { return };
            if holds_workloads(cgroup) {
                self.watcher.watch(cgroup);
                self.watcher.renew(cgroup);
            }
            let unasked = Clue::all_in(cgroup).collect();
            self.places.insert(cgroup.clone(), Place { id, is_new, unasked, workloads: Vec::new() });
            self.inquire(cgroup);
        });
    }

    fn forget(&mut self, cgroup: &CgroupPath) {
        let Some(Place { id, workloads, .. }) = self.places.remove(cgroup) else { return };
        if holds_workloads(cgroup) {
            self.watcher.unwatch(cgroup);
        }
        for name in workloads.iter().flat_map(Workload::names) {
            if self.by_name.get_mut(name).is_some_and(|cgroups| cgroups.remove(cgroup) && cgroups.is_empty())
            {
                self.by_name.remove(name);
            }
        }
        self.saved.remove(&id);
        self.pending.remove(&id);
        self.failures.remove(cgroup);
    }

    /// No runtime is troubled until some selector is for its kind of workload.
    pub fn want(&mut self, kind: Kind) {
        if self.wanted.insert(kind) {
            self.places.keys().cloned().collect::<Vec<_>>().iter().for_each(|cgroup| self.inquire(cgroup));
        }
    }

    fn inquire(&mut self, cgroup: &CgroupPath) {
        let Some(Place { id, unasked, .. }) = self.places.get_mut(cgroup) else { return };
        let (id, clues) =
            (*id, unasked.extract_if(.., |clue| self.wanted.contains(&clue.kind())).collect::<Vec<_>>());
        for clue in clues {
            match (clue, self.saved.get(&id)) {
                (Clue::Unit(name), _) => self.enter(cgroup, Workload::named(Kind::Unit, name)),
                (_, Some(workload)) => self.enter(cgroup, workload.clone()),
                (clue, None) => {
                    self.pending.insert(id);
                    tokio::spawn(ask(self.desk.clone(), cgroup.clone(), id, clue));
                }
            }
        }
    }

    fn enter(&mut self, cgroup: &CgroupPath, workload: Workload) {
        let Some(place) = self.places.get_mut(cgroup).filter(|place| !place.workloads.contains(&workload))
        else {
            return;
        };
        workload
            .names()
            .for_each(|name| _ = self.by_name.entry(name.clone()).or_default().insert(cgroup.clone()));
        place.workloads.push(workload);
    }

    pub fn learn(&mut self, cgroup: &CgroupPath, id: CgroupId, finding: Finding) {
        if self.places.get(cgroup).is_none_or(|place| place.id != id) {
            return;
        }
        // One miss is usual for a workload that is still starting.
        let is_first = self.pending.remove(&id);
        self.failures.remove(cgroup);
        match finding {
            Ok(Some(workload)) => {
                self.saved.insert(id, workload.clone());
                store::write(&file(), &self.saved).unwrap_or_else(|error| tracing::warn!("{error:#}"));
                self.enter(cgroup, workload);
            }
            Err(failure) if !is_first => drop(self.failures.insert(cgroup.clone(), failure)),
            _ => {}
        }
    }

    pub fn is_asking(&self) -> bool {
        !self.pending.is_empty()
    }

    pub fn is_new(&self, cgroup: &CgroupPath) -> bool {
        self.places.get(cgroup).is_some_and(|place| place.is_new)
    }

    /// The oldest first.
    pub fn matches(&self, selector: &Selector) -> Vec<(&CgroupPath, &Workload)> {
        let candidates: Vec<_> = match selector.literal() {
            Some(name) => self
                .by_name
                .get(name)
                .into_iter()
                .flatten()
                .filter_map(|cgroup| self.places.get_key_value(cgroup))
                .collect(),
            None => self.places.iter().collect(),
        };
        let mut found: Vec<_> = candidates
            .into_iter()
            .filter_map(|(cgroup, place)| {
                Some((place.id, cgroup, place.workloads.iter().find(|workload| selector.matches(workload))?))
            })
            .collect();
        found.sort_by_key(|found| found.0);
        found.into_iter().map(|(_, cgroup, workload)| (cgroup, workload)).collect()
    }

    /// Each pod's cgroup and uid.
    pub fn pods(&self) -> impl Iterator<Item = (&CgroupPath, String)> {
        self.places.keys().filter_map(|cgroup| match Clue::all_in(cgroup).last()? {
            Clue::Pod(uid) => Some((cgroup, uid)),
            _ => None,
        })
    }

    pub fn problems(&self) -> impl Iterator<Item = String> {
        self.failures
            .iter()
            .map(|(cgroup, failure)| format!("cannot learn the name of the workload in {cgroup}: {failure}"))
    }
}

impl AsFd for Directory {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.watcher.as_fd()
    }
}
