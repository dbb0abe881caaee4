//! Reading many paths, or much of one. That is done on the asker's thread, and handed to the loop
//! in small parts, so that it delays no action.

use crate::caller::Caller;
use crate::control::{self, stopping};
use crate::desk::Desk;
use crate::reading::Subject;
use crate::recording;
use crate::warden::{Warden, require_root};
use pathwarden_api::{Call, Events, Failure, Listed, Owners, PathView, Recording, Shown};
use pathwarden_bpf::Accounts;
use pathwarden_policies::{OwnerName, PathName};
use serde::Serialize;
use serde_json::{Value, json};
use std::sync::Arc;

const PATHS_AT_ONCE: usize = 32;

/// What to read, inner paths first. A path that has no cgroup has only a name.
pub struct Survey {
    pub subjects: Vec<(PathName, Option<Subject>)>,
    pub accounts: Option<Arc<Accounts>>,
}

pub fn ask<T: Send + 'static>(
    desk: &Desk,
    work: impl FnOnce(&mut Warden) -> T + Send + 'static,
) -> Result<T, Failure> {
    desk.ask(work).blocking_recv().map_err(stopping)
}

impl Survey {
    /// Returns what `each` makes of each path, once the ledger has its reading.
    pub fn take<T: Send + 'static>(
        self,
        desk: &Desk,
        each: fn(&Warden, &PathName) -> Option<T>,
    ) -> Result<Vec<T>, Failure> {
        let mut results = Vec::new();
        for part in self.subjects.chunks(PATHS_AT_ONCE) {
            let read = |subject: &Subject| subject.read(self.accounts.as_deref());
            let readings: Vec<_> =
                part.iter().map(|(name, subject)| (name.clone(), subject.as_ref().map(read))).collect();
            results.extend(ask(desk, move |warden| {
                let enter = |(name, reading)| {
                    warden.enter_reading(&name, reading);
                    each(warden, &name)
                };
                readings.into_iter().filter_map(enter).collect::<Vec<_>>()
            })?);
        }
        Ok(results)
    }
}

pub fn paths(desk: &Desk) -> Result<Vec<PathView>, Failure> {
    let mut paths = ask(desk, |warden| warden.survey_of_all(None))?.take(desk, Warden::view)?;
    paths.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(paths)
}

fn owners(desk: &Desk, only: Option<OwnerName>) -> Result<Owners, Failure> {
    let wanted = only.clone();
    ask(desk, move |warden| warden.survey_of_all(wanted.as_ref()))?.take::<()>(desk, |_, _| None)?;
    ask(desk, move |warden| warden.owners(only.as_ref()))?
}

/// What a call that only reads is answered with.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Found {
    Listed(Listed),
    Recording(Recording),
    Other(Value),
}

pub fn answer(desk: &Desk, call: Call, caller: &Caller) -> Result<Found, Failure> {
    Ok(Found::Other(match call {
        Call::List {} => {
            return Ok(Found::Listed(Listed {
                paths: paths(desk)?,
                templates: ask(desk, |warden| warden.templates())?,
            }));
        }
        Call::Record { seconds, cgroup } => {
            require_root(caller, "record the schedule")?;
            return recording::record(desk, seconds, cgroup).map(Found::Recording);
        }
        Call::Show { name } => {
            let views = ask(desk, move |warden| warden.survey_of(&name))??.take(desk, Warden::view)?;
            let path = views.into_iter().last().ok_or_else(|| Failure::refused("the path has just gone"))?;
            json!(Shown { path })
        }
        Call::Owners { name } => json!(owners(desk, name)?),
        Call::Events { after, .. } => {
            let events = ask(desk, move |warden| warden.events_after(after))?;
            json!(Events { events: events.into_iter().map(Arc::unwrap_or_clone).collect() })
        }
        Call::Status {} => json!(ask(desk, Warden::status)?),
        Call::GetInterfaceDescription { interface } => control::describe(interface)?,
        Call::GetInfo {} => control::service_info(),
        _ => return Err(Failure::invalid("this call reads nothing")),
    }))
}
