//! Limits: a resource, a maximum and an action.

mod breach;
mod resource;

pub use breach::{Breach, Finding};
pub use resource::{Resource, Unit};

use crate::units::{parse_duration, parse_truth, parse_word};
use crate::{Bandwidth, Invalid, KeyError, Keys, invalid};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;
use strum::{Display, EnumIter, IntoEnumIterator};

/// From the mildest to the harshest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display, EnumIter)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Action {
    Log,
    Deny,
    Throttle,
    StopInput,
    Freeze,
    Destroy,
    Kill,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limit {
    /// Nanoseconds, bytes or a count.
    pub max: u64,
    pub action: Action,
    /// What follows if the path is still over after this long.
    pub then: Option<(Duration, Action)>,
    pub dry_run: bool,
    /// The CPU that `throttle` leaves, in billionths.
    rate: u64,
}

pub type Limits = BTreeMap<Resource, Limit>;

impl Limit {
    pub fn rate(&self) -> Bandwidth {
        Bandwidth::from_billionths(self.rate)
    }

    /// Its first action and any second, unless it is a dry run.
    pub fn actions(&self) -> impl Iterator<Item = Action> + use<> {
        let real = !self.dry_run;
        [Some(self.action), self.then.map(|then| then.1)].into_iter().flatten().filter(move |_| real)
    }

    pub fn only_logs(&self) -> bool {
        self.actions().all(|action| action == Action::Log)
    }

    /// Whether the kernel itself keeps `resource` from passing the maximum.
    pub fn is_ceiling(&self, resource: Resource) -> bool {
        match (resource, self.actions().next()) {
            (Resource::Memory, Some(action)) => matches!(action, Action::Deny | Action::Kill),
            (Resource::Threads, Some(action)) => action != Action::Log,
            _ => false,
        }
    }

    /// Whether it can stop, slow or end a process. Denied memory ends in the kernel's OOM killer.
    pub fn does_harm(&self, resource: Resource) -> bool {
        self.actions().any(|action| action > Action::Deny)
            || (resource == Resource::Memory && self.is_ceiling(resource))
    }
}

fn parse_action(resource: Resource, text: &str) -> Result<Action, Invalid> {
    let action = parse_word(text, "an action")?;
    match resource.obstacle_to(action) {
        Some(reason) => {
            invalid!("{action} cannot work on {resource}, because {reason}: use {}", choices(resource))
        }
        None => Ok(action),
    }
}

fn choices(resource: Resource) -> String {
    let workable = Action::iter().filter(|&action| resource.obstacle_to(action).is_none());
    workable.map(|action| action.to_string()).collect::<Vec<_>>().join(", ")
}

fn parse_escalation(resource: Resource, first: Action, text: &str) -> Result<Action, Invalid> {
    match parse_action(resource, text)? {
        _ if first >= Action::Destroy => invalid!("nothing is left to act on after {first}"),
        Action::Deny => invalid!("deny cannot follow another action: the path is already past the limit"),
        then if then <= first => invalid!("{then} is no harsher than {first}"),
        then => Ok(then),
    }
}

fn parse_rate(text: &str) -> Result<Bandwidth, Invalid> {
    match text.parse()? {
        rate if rate < Bandwidth::percent(1) => {
            invalid!("{text:?} is below the least, 1%: use freeze to stop a path")
        }
        rate => Ok(rate),
    }
}

fn read_limit(keys: &Keys, resource: Resource) -> Result<Option<Limit>, KeyError> {
    let table = resource.table();
    let Some((some_key, _)) = keys.within(&table).next() else { return Ok(None) };
    let key = |field: &str| format!("{table}.{field}");
    let needs = |given: &str, missing: &str| {
        KeyError::new(given, format!("this has no effect without {}", key(missing)))
    };

    let max =
        keys.read(&key("max"), |text| resource.parse_max(text))?.ok_or_else(|| needs(some_key, "max"))?;
    let action = match keys.read(&key("action"), |text| parse_action(resource, text))? {
        Some(action) => action,
        None if resource.obstacle_to(Action::Deny).is_none() => Action::Deny,
        None => {
            let reason = format!(
                "say what happens at the limit: set {} to one of {}",
                key("action"),
                choices(resource)
            );
            return Err(KeyError::new(&key("max"), reason));
        }
    };
    let then = keys.read(&key("then"), |text| parse_escalation(resource, action, text))?;
    let then = match (keys.read(&key("grace"), parse_duration)?, then) {
        (Some(_), None) => return Err(needs(&key("grace"), "then")),
        (None, Some(_)) => return Err(needs(&key("then"), "grace")),
        (grace, then) => grace.zip(then),
    };
    let rate = keys.read(&key("rate"), parse_rate)?;
    let throttles = action == Action::Throttle || then.is_some_and(|then| then.1 == Action::Throttle);
    if rate.is_some() && !(throttles && resource.unit() == Unit::Time) {
        return Err(KeyError::new(&key("rate"), "this is only for a limit on time that throttles"));
    }
    let dry_run = keys.read(&key("dry_run"), parse_truth)?.unwrap_or(false);
    Ok(Some(Limit { max, action, then, dry_run, rate: rate.unwrap_or(Bandwidth::percent(10)).billionths() }))
}

pub(crate) fn read(keys: &Keys) -> Result<Limits, KeyError> {
    if keys.within("limit").next().is_none() {
        return Ok(Limits::new());
    }
    let limits = Resource::iter()
        .filter_map(|resource| Some(read_limit(keys, resource).transpose()?.map(|limit| (resource, limit))));
    limits.collect()
}

/// `keys`, with no limit looser than one in `floor`: the lower maximum, and the harsher actions.
pub fn tightened(mut keys: Keys, floor: &Keys) -> Result<Keys, KeyError> {
    let own = read(&keys)?;
    for (resource, least) in read(floor)?.into_iter().filter(|(_, limit)| !limit.only_logs()) {
        let (table, own) = (resource.table(), own.get(&resource));
        let max = format!("{table}.max");
        let lower = if own.is_some_and(|own| own.max < least.max) { &keys } else { floor }[&max].clone();
        // A throttle is only as harsh as its rate, and a later action only as its grace is short.
        let first = own.and_then(|own| own.actions().next()).filter(|&first| first != Action::Throttle);
        if first < least.actions().last() {
            keys = keys.changed(&Keys::default().with(&table, ""));
            keys = floor.within(&table).fold(keys, |keys, (key, value)| keys.with(key, value));
        }
        keys = keys.with(&max, lower);
    }
    Ok(keys)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::tests::keys;

    #[test]
    fn a_limit_that_cannot_work_is_refused_with_its_cause() {
        for (line, message) in [
            ("limit.cpu_time.max=1s limit.cpu_time.action=deny", "deny cannot work on cpu_time"),
            (
                "limit.sockets.max=5 limit.sockets.action=throttle",
                "use log, stop-input, freeze, destroy, kill",
            ),
            ("limit.cpu_time.max=1s", "say what happens at the limit"),
            ("limit.memory.action=kill", "no effect without limit.memory.max"),
            ("limit.memory.max=512", "below the least"),
            ("limit.threads.max=1.5", "not a whole number"),
            ("limit.threads.max=9 limit.threads.then=kill", "no effect without limit.threads.grace"),
            ("limit.threads.max=9 limit.threads.then=log limit.threads.grace=1s", "no harsher than deny"),
            ("limit.threads.max=9 limit.threads.rate=5%", "only for a limit on time"),
        ] {
            let error = read(&keys(line)).unwrap_err().to_string();
            assert!(error.contains(message), "{line}: {error}");
        }
    }

    #[test]
    fn a_tightened_limit_has_the_lower_maximum_and_the_harsher_action() {
        let floor = keys("limit.sockets.max=10 limit.sockets.action=freeze");
        for (asked, max, action) in [
            ("", 10, Action::Freeze),
            ("limit.sockets.max=99 limit.sockets.action=kill", 10, Action::Kill),
            ("limit.sockets.max=5 limit.sockets.action=log", 5, Action::Freeze),
            ("limit.sockets.max=5 limit.sockets.action=kill limit.sockets.dry_run=yes", 5, Action::Freeze),
        ] {
            let limit = read(&tightened(keys(asked), &floor).unwrap()).unwrap()[&Resource::Sockets];
            assert_eq!((limit.max, limit.action, limit.dry_run), (max, action, false), "{asked}");
        }
    }

    #[test]
    fn a_harsher_step_does_not_buy_off_another() {
        let limit = |resource, fields: &str| {
            keys(&fields.split(' ').map(|field| format!("limit.{resource}.{field} ")).collect::<String>())
        };
        for (resource, floor, asked) in [
            ("sockets", "max=9 action=log grace=1s then=kill", "max=9 action=stop-input"),
            ("run_time", "max=1s action=throttle", "max=1s action=throttle rate=100 grace=999d then=kill"),
        ] {
            assert_eq!(
                tightened(limit(resource, asked), &limit(resource, floor)),
                Ok(limit(resource, floor))
            );
        }
    }
}
