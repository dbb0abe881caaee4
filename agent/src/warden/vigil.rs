//! Looking at paths when the kernel will not say that there is cause to.
//!
//! Memory, descriptors, sockets and traffic change too often for a hook that judges each change to
//! be cheap, so limits on them are polled.

use super::Warden;
use crate::now;
use crate::reading::Depth;
use pathwarden_policies::PathName;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// A round is put off by this for each path in it, which bounds the CPU that polling takes.
const PAUSE_PER_PATH: Duration = Duration::from_millis(2);
/// The first round is of paths with a polled limit. The second is of all with any limit, in case
/// the kernel's word is lost, or a real-time thread has run unmetered.
const LEAST_PAUSES: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(1)];

#[derive(Default)]
struct Round {
    members: BTreeSet<PathName>,
    due: Option<Duration>,
    is_running: bool,
}

#[derive(Default)]
pub(super) struct Vigil {
    rounds: [Round; 2],
    alarms: BTreeSet<(Duration, PathName)>,
    alarm_of: BTreeMap<PathName, Duration>,
}

impl Vigil {
    pub(super) fn keep(
        &mut self,
        name: &PathName,
        alarm: Option<Duration>,
        is_polled: bool,
        is_limited: bool,
    ) {
        if let Some(old) = self.alarm_of.remove(name) {
            self.alarms.remove(&(old, name.clone()));
        }
        self.alarm_of.extend(alarm.map(|alarm| (name.clone(), alarm)));
        self.alarms.extend(alarm.map(|alarm| (alarm, name.clone())));
        for (index, belongs) in [is_polled, is_limited].into_iter().enumerate() {
            let members = &mut self.rounds[index].members;
            let _ = if belongs { members.insert(name.clone()) } else { members.remove(name) };
            self.schedule(index);
        }
    }

    pub(super) fn forget(&mut self, name: &PathName) {
        self.keep(name, None, false, false);
    }

    fn schedule(&mut self, index: usize) {
        let Round { members, due, is_running } = &mut self.rounds[index];
        let pause = LEAST_PAUSES[index].max(PAUSE_PER_PATH * members.len() as u32);
        *due = (!members.is_empty() && !*is_running).then(|| due.unwrap_or_else(|| now() + pause));
    }

    fn set_running(&mut self, index: usize, is_running: bool) {
        (self.rounds[index].is_running, self.rounds[index].due) = (is_running, None);
        self.schedule(index);
    }

    pub(super) fn next_alarm(&self) -> Option<Duration> {
        self.rounds.iter().filter_map(|round| round.due).chain(self.alarms.first().map(|alarm| alarm.0)).min()
    }
}

impl Warden {
    pub(super) fn keep_vigil(&mut self) {
        let at = now();
        while let Some((_, name)) = self.vigil.alarms.first().filter(|alarm| alarm.0 <= at).cloned() {
            self.vigil.forget(&name);
            self.sample(&name);
        }
        for index in 0..LEAST_PAUSES.len() {
            if self.vigil.rounds[index].due.is_some_and(|due| due <= at) {
                self.start_round(index);
            }
        }
    }

    fn start_round(&mut self, index: usize) {
        let members = self.vigil.rounds[index].members.iter().filter_map(|name| self.paths.get(name));
        let mut names: Vec<_> = members.flat_map(|path| self.paths_under(&path.cgroup)).collect();
        names.sort_by_key(|name| &self.paths[name].cgroup);
        names.dedup();
        let survey = self
            .survey(names, |name, path| self.spell(name).map(|_| Depth::needed_by(&path.settings().limits)));
        let desk = self.desk.clone();
        let started = std::thread::Builder::new().name("vigil".into()).spawn(move || {
            let _ = survey.take::<()>(&desk, |_, _| None);
            desk.tell(move |warden| warden.vigil.set_running(index, false));
        });
        self.vigil.set_running(index, started.is_ok());
    }
}
