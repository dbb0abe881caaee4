//! What each call that changes something does.

use super::Warden;
use super::access::require_root;
use super::change::{Edits, Mode, Outcome};
use super::events::Verdict;
use super::owners::no_owner;
use super::plan::Plan;
use crate::caller::Caller;
use crate::cgroups;
use crate::definition::born_now;
use crate::record::{Kind, Record};
use pathwarden_api::{Call, Edit, End, Event, Events, Failure};
use pathwarden_policies::limits::Action;
use pathwarden_policies::{OwnerName, PathName, PathSettings, Settings};
use serde_json::{Value, json};
use std::fmt::Display;
use std::time::Duration;
use tokio::sync::oneshot;

pub enum Answer {
    /// A reply that is not to be sent before this time, when the change is in force.
    From(Duration, Value),
    /// The events, once each of these endings is over.
    Once(Vec<oneshot::Receiver<Event>>),
    Later(oneshot::Receiver<Answer>),
}

pub(super) fn not_found(name: &PathName) -> Failure {
    Failure::NotFound {
        message: format!("there is no path \"{name}\"; `pathctl list` shows those there are"),
    }
}

fn at_once(reply: impl serde::Serialize) -> Answer {
    Answer::From(Duration::ZERO, json!(reply))
}

impl Warden {
    pub fn serve(&mut self, call: Call, caller: &Caller) -> Result<Answer, Failure> {
        match &call {
            Call::Create(_) | Call::Set(_) | Call::Release { .. } => self.check_unrestrained(caller)?,
            Call::Run(_) | Call::Destroy(_) | Call::Kill(_) | Call::KillOwner(_) => {}
            Call::Reload { .. } => require_root(caller, "reload")?,
            Call::Switch { .. } => require_root(caller, "turn Pathwarden off or on")?,
            Call::Penalise { .. } | Call::Pardon { .. } | Call::Penalties {} => {
                require_root(caller, "see or change penalties")?
            }
            _ => require_root(caller, "change owners")?,
        }
        let is_trial = call.is_trial();
        let outcome = match call {
            Call::Create(Edit { name, settings, dry_run }) => {
                let mut record = Record::new(Kind::Path, born_now(), settings.clone());
                self.vet(caller, &name, &mut record, &settings)?;
                self.create(&name, record, dry_run)
            }
            Call::Set(edit) => self.set(edit, caller),
            Call::Run(job) => self.start_job(job, caller),
            Call::Release { name, dry_run } => self.release(&name, Mode::asked(dry_run), caller),
            Call::Reload { dry_run } => self.reload(Mode::asked(dry_run)),
            Call::Switch { on } => return self.switch(on).map(|in_force| Answer::From(in_force, json!({}))),
            Call::Destroy(end) => return self.end_path(end, Action::Destroy, caller),
            Call::Kill(end) => return self.end_path(end, Action::Kill, caller),
            Call::KillOwner(end) => return self.kill_owner(end, caller),
            Call::CreateOwner(edit) => return self.create_owner(edit).map(at_once),
            Call::SetOwner(edit) => return self.set_owner(edit).map(at_once),
            Call::ReleaseOwner { name, dry_run } => return self.release_owner(&name, dry_run).map(at_once),
            Call::Penalise { address, duration, dry_run } => {
                return self.penalise(address.to_canonical(), &duration, dry_run).map(at_once);
            }
            Call::Pardon { address, dry_run } => return self.pardon(address, dry_run).map(at_once),
            Call::Penalties {} => return Ok(at_once(self.penalties())),
            _ => return Err(Failure::invalid("this call changes nothing")),
        };
        let (mut changed, in_force) = outcome?;
        if is_trial {
            return Ok(at_once(changed));
        }
        // Only now is it known whether the kernel has taken the limits.
        self.act();
        for path in &mut changed.paths {
            let is_stale = path.reason.is_some()
                || path.cgroup.clone().is_some_and(|cgroup| self.troubles.contains_key(&cgroup));
            is_stale.then(|| self.view(&path.name)).flatten().into_iter().for_each(|fresh| *path = fresh);
        }
        Ok(self.once_matched((changed, in_force)))
    }

    /// Makes `record` the one that `name` has.
    pub(super) fn put_record(&mut self, name: &PathName, record: Option<Record>, mode: Mode) -> Outcome {
        let edits = Edits::from([(name.clone(), self.define(name, record.as_ref())?)]);
        let old = self.records.get(name).cloned();
        let outcome = self.change(edits, self.terms.clone(), mode, |store| {
            store.replace(name, old.as_ref(), record.as_ref())
        })?;
        if mode == Mode::DryRun {
            return Ok(outcome);
        }
        // The events say what became of a template's paths, which are too many to log.
        let is_instance = record.iter().chain(&old).any(|record| record.provenance.template.is_some());
        match &record {
            _ if is_instance => {}
            Some(record) => tracing::info!(path = %name, settings = ?*record.settings, "set"),
            None if self.paths.contains_key(name) => tracing::info!(path = %name, "overrides dropped"),
            None => tracing::info!(path = %name, "released"),
        }
        match record {
            Some(record) => drop(self.records.insert(name.clone(), record)),
            None => drop((self.records.remove(name), self.stop_following(name))),
        }
        Ok(outcome)
    }

    pub(super) fn create(&mut self, name: &PathName, record: Record, dry_run: bool) -> Outcome {
        PathSettings::check_names(&record.settings)?;
        if self.paths.contains_key(name) {
            return Err(Failure::refused(format!(
                "path \"{name}\" already exists; `pathctl set` changes it"
            )));
        }
        if self.records.contains_key(name) {
            return Err(Failure::refused(dormant_override("path", name)));
        }
        self.put_record(name, Some(record), Mode::asked(dry_run))
    }

    /// A job's settings may be all that holds a user, so only root redefines one.
    fn check_redefinition(&self, caller: &Caller, name: &PathName) -> Result<(), Failure> {
        self.check_path(caller, name)?;
        if let Some(source) = self.matches.sources.get(name) {
            return Err(Failure::refused(format!(
                "path \"{name}\" is made from \"{source}\"; change that, or give the workload a path of its own"
            )));
        }
        match self.is_job(name) || self.paths.get(name).is_some_and(|path| path.settings().protect) {
            true => require_root(caller, "change or release a job or a protected path"),
            false => Ok(()),
        }
    }

    fn set(&mut self, Edit { name, settings: changes, dry_run }: Edit, caller: &Caller) -> Outcome {
        PathSettings::check_names(&changes)?;
        let born = self.paths.get(&name).ok_or_else(|| not_found(&name))?.definition.born;
        self.check_redefinition(caller, &name)?;
        let mut record = Record::changed(self.records.get(&name), born, &changes);
        if let Some(record) = &mut record {
            self.vet(caller, &name, record, &changes)?;
            if matches!(record.kind, Kind::Job(_)) {
                super::jobs::check_keys(&record.settings)?;
            }
        }
        self.put_record(&name, record, Mode::asked(dry_run))
    }

    fn release(&mut self, name: &PathName, mode: Mode, caller: &Caller) -> Outcome {
        if let Some(path) = self.config.paths.get(name) {
            let location = &path.location;
            return Err(Failure::refused(format!(
                "path \"{name}\" is defined at {location}; remove it there and reload"
            )));
        }
        if !self.records.contains_key(name) && !self.paths.contains_key(name) {
            return Err(not_found(name));
        }
        self.check_redefinition(caller, name)?;
        self.put_record(name, None, mode)
    }

    fn end_path(
        &mut self,
        End { name, recursive, dry_run }: End,
        action: Action,
        caller: &Caller,
    ) -> Result<Answer, Failure> {
        let path = self.paths.get(&name).ok_or_else(|| not_found(&name))?;
        let made = self
            .matches
            .sources
            .iter()
            .filter(|(_, source)| path.settings().each && **source == name)
            .map(|pair| pair.0);
        let names: Vec<_> =
            made.chain([&name]).filter(|name| self.tenures.contains_key(name)).cloned().collect();
        if names.is_empty() {
            return Err(Failure::refused(format!(
                "path \"{name}\" has no cgroup at present, and so no processes"
            )));
        }
        self.end_paths(&names, recursive, Verdict::of_request(action, caller.user.uid, dry_run), caller)
    }

    fn kill_owner(
        &mut self,
        End { name: owner, recursive, dry_run }: End<OwnerName>,
        caller: &Caller,
    ) -> Result<Answer, Failure> {
        if !owner.is_root() {
            self.terms.owners.get(&owner).ok_or_else(|| no_owner(&owner))?;
        }
        self.check_owner(caller, &owner)?;
        let owned = self.paths.iter().filter(|(_, path)| path.settings().owner == owner && path.id.is_some());
        let names: Vec<_> = owned.map(|(name, _)| name.clone()).collect();
        let answer = self.end_paths(
            &names,
            recursive,
            Verdict::of_request(Action::Kill, caller.user.uid, dry_run),
            caller,
        )?;
        // Releasing a path does not put its processes out of its owner's reach.
        let home = (caller.is_root() && !dry_run).then(|| self.home.cgroup_of(&owner));
        let released = self
            .orphans
            .keys()
            .filter(|cgroup| cgroup.parent() == home && self.paths_under(cgroup).is_empty());
        released
            .filter(|cgroup| self.shield(cgroup).is_none())
            .for_each(|cgroup| drop(cgroups::write(cgroup, "cgroup.kill", "1")));
        Ok(answer)
    }

    /// Ends all of `names`, or none.
    fn end_paths(
        &mut self,
        names: &[PathName],
        recursive: bool,
        verdict: Verdict,
        caller: &Caller,
    ) -> Result<Answer, Failure> {
        for name in names {
            let (cgroup, action) = (&self.paths[name].cgroup, verdict.action);
            let inside = self.paths_under(cgroup);
            inside.iter().try_for_each(|inner| self.check_path(caller, inner))?;
            if let Some(shield) = self.shield(cgroup) {
                return Err(Failure::refused(format!("cannot {action} \"{name}\": it holds {shield}")));
            }
            if let Some(inner) = inside.iter().find(|inner| !recursive && names.binary_search(inner).is_err())
            {
                return Err(Failure::refused(format!(
                    "path \"{inner}\" is inside \"{name}\"; add --recursive to {action} that too"
                )));
            }
        }
        if !verdict.dry_run {
            return Ok(Answer::Once(self.end(names, &verdict)));
        }
        let events = self
            .doomed_with(names, &verdict)
            .iter()
            .map(|(name, verdict)| self.draft(name, verdict))
            .collect();
        Ok(Answer::From(Duration::ZERO, json!(Events { events })))
    }

    fn switch(&mut self, on: bool) -> Result<Duration, Failure> {
        let switch = &self.attachment.switch;
        let turned = if on { switch.turn_on() } else { switch.turn_off() };
        turned.map_err(|error| Failure::refused(format!("cannot record the switch: {error}")))?;
        tracing::info!("switched {}", if on { "on" } else { "off" });
        self.attachment.retry_at_once();
        (self.accounting.failure, self.network.failure) = (None, None);
        let in_force = self.deploy(Plan::default());
        match self.attachment.absence().or(self.accounting.failure.clone()).or(self.network.failure.clone()) {
            Some(reason) if on => Err(Failure::refused(format!("Pathwarden is on, but {reason}"))),
            _ => Ok(in_force),
        }
    }
}

pub(super) fn dormant_override(noun: &str, name: &impl Display) -> String {
    let command = if noun == "path" { "release" } else { "owner release" };
    format!(
        "no file defines {noun} \"{name}\" any more, and its overrides are kept; `pathctl {command} {name}` drops them"
    )
}
