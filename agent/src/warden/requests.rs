//! What each call on the control socket does.

use super::Warden;
use super::change::{Edits, Mode, Outcome};
use super::plan::Plan;
use crate::control;
use crate::definition::born_now;
use crate::store::{Kind, Record};
use pathwarden_api::{Call, Edit, Failure, Listed, Shown};
use pathwarden_policies::{PathName, PathSettings};
use serde_json::{Value, json};
use std::time::Duration;

fn not_found(name: &PathName) -> Failure {
    Failure::NotFound {
        message: format!("there is no path \"{name}\"; `pathctl list` shows those there are"),
    }
}

impl Warden {
    /// Returns the reply, and the time before which it must not be sent: when the change is in force.
    pub fn serve(&mut self, call: Call, caller: Option<i32>) -> Result<(Value, Duration), Failure> {
        let at_once = |reply| Ok((reply, Duration::ZERO));
        let outcome = match call {
            Call::Create(edit) => self.create(edit, Kind::Path),
            Call::Set(edit) => self.set(edit),
            Call::Run { name, program, settings, dry_run } => {
                let name = name.unwrap_or_else(|| self.free_name(&program));
                self.start_job(Edit { name, settings, dry_run }, caller)
            }
            Call::Release { name, dry_run } => self.release(&name, Mode::asked(dry_run)),
            Call::Reload { dry_run } => self.reload(Mode::asked(dry_run)),
            Call::Switch { on } => return self.switch(on).map(|in_force| (json!({}), in_force)),
            Call::List {} => return at_once(json!(Listed { paths: self.list() })),
            Call::Show { name } => {
                self.sample(&name);
                return at_once(json!(Shown { path: self.view(&name).ok_or_else(|| not_found(&name))? }));
            }
            Call::Status {} => return at_once(json!(self.status())),
            Call::GetInfo {} => return at_once(control::service_info()),
            Call::GetInterfaceDescription { interface } => return at_once(control::describe(interface)?),
        };
        outcome.map(|(changed, in_force)| (json!(changed), in_force))
    }

    /// Makes `record` the one that `name` has.
    pub(super) fn put_record(&mut self, name: &PathName, record: Option<Record>, mode: Mode) -> Outcome {
        let edits = Edits::from([(name.clone(), self.define(name, record.as_ref())?)]);
        let old = self.records.get(name).cloned();
        let outcome = self.change(edits, self.book.reservable(), mode, |store| {
            store.replace(name, old.as_ref(), record.as_ref())
        })?;
        if mode == Mode::DryRun {
            return Ok(outcome);
        }
        match record {
            Some(record) => {
                tracing::info!(path = %name, settings = ?*record.settings, "set");
                self.records.insert(name.clone(), record);
            }
            None => {
                tracing::info!(path = %name, "{}", if self.paths.contains_key(name) { "overrides dropped" } else { "released" });
                self.records.remove(name);
                self.jobs.remove(name);
            }
        }
        Ok(outcome)
    }

    pub(super) fn create(&mut self, Edit { name, settings, dry_run }: Edit, kind: Kind) -> Outcome {
        PathSettings::from_keys(&settings)?;
        if self.paths.contains_key(&name) {
            return Err(Failure::refused(format!(
                "path \"{name}\" already exists; `pathctl set` changes it"
            )));
        }
        if self.records.contains_key(&name) {
            return Err(Failure::refused(dormant_override(&name)));
        }
        self.put_record(&name, Some(Record { kind, born: born_now(), settings }), Mode::asked(dry_run))
    }

    fn set(&mut self, Edit { name, settings: changes, dry_run }: Edit) -> Outcome {
        PathSettings::check_names(&changes)?;
        let born = self.paths.get(&name).ok_or_else(|| not_found(&name))?.definition.born;
        let mut record = self.records.get(&name).cloned().unwrap_or(Record {
            kind: Kind::Override,
            born,
            settings: Default::default(),
        });
        record.settings = record.settings.changed(&changes);
        if matches!(record.kind, Kind::Job(_)) {
            super::jobs::check_keys(&record.settings)?;
        }
        let says_something = record.kind != Kind::Override || !record.settings.is_empty();
        self.put_record(&name, says_something.then_some(record), Mode::asked(dry_run))
    }

    fn release(&mut self, name: &PathName, mode: Mode) -> Outcome {
        if let Some(path) = self.config.paths.get(name) {
            let location = &path.location;
            return Err(Failure::refused(format!(
                "path \"{name}\" is defined at {location}; remove it there and reload"
            )));
        }
        self.records.get(name).ok_or_else(|| not_found(name))?;
        self.put_record(name, None, mode)
    }

    fn switch(&mut self, on: bool) -> Result<Duration, Failure> {
        let switch = &self.attachment.switch;
        let turned = if on { switch.turn_on() } else { switch.turn_off() };
        turned.map_err(|error| Failure::refused(format!("cannot record the switch: {error}")))?;
        tracing::info!("switched {}", if on { "on" } else { "off" });
        self.attachment.retry_at_once();
        let in_force = self.deploy(Plan::default());
        match self.attachment.absence() {
            Some(reason) if on => Err(Failure::refused(format!("Pathwarden is on, but {reason}"))),
            _ => Ok(in_force),
        }
    }
}

pub(super) fn dormant_override(name: &PathName) -> String {
    format!(
        "no file defines path \"{name}\" any more, and its overrides are kept; `pathctl release {name}` drops them"
    )
}
