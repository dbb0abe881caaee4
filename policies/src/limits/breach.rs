//! When a limit's actions fall due.

use super::{Action, Limit};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// How a resource stands against its limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Finding {
    Unknown,
    Within,
    Over(u64),
}

impl Finding {
    pub fn of(measured: Option<u64>, limit: &Limit) -> Self {
        measured.map_or(
            Self::Unknown,
            |amount| if amount > limit.max { Self::Over(amount) } else { Self::Within },
        )
    }
}

/// A limit that has been passed, and what has been done about it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Breach {
    pub limit: Limit,
    pub since: Duration,
    pub latest: Action,
    /// When the latest action fell due.
    pub measured: u64,
}

impl Breach {
    /// Brings `standing` up to date, and returns it if an action has just fallen due.
    pub fn judge(
        standing: &mut Option<Self>,
        limit: &Limit,
        finding: Finding,
        now: Duration,
    ) -> Option<Self> {
        standing.take_if(|breach| breach.limit != *limit);
        let measured = match (finding, *standing) {
            (Finding::Over(measured), _) => measured,
            // It can do nothing to mend its ways.
            (_, Some(breach)) if breach.in_effect() >= Some(Action::Freeze) => breach.measured,
            (Finding::Within, _) => return standing.take().and(None),
            (Finding::Unknown, _) => return None,
        };
        let (since, latest) = match (*standing, limit.then) {
            (None, _) => (now, limit.action),
            (Some(breach), Some((_, then))) if breach.escalates_at().is_some_and(|due| due <= now) => {
                (breach.since, then)
            }
            _ => return None,
        };
        Some(*standing.insert(Self { limit: *limit, since, latest, measured }))
    }

    pub fn escalates_at(&self) -> Option<Duration> {
        self.limit.then.filter(|&(_, then)| then != self.latest).map(|(grace, _)| self.since + grace)
    }

    /// The action that is really in effect.
    pub fn in_effect(&self) -> Option<Action> {
        (!self.limit.dry_run).then_some(self.latest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limits::{Resource, read};
    use crate::settings::tests::keys;

    #[test]
    fn each_action_falls_due_once_and_only_a_path_that_stays_over_is_escalated() {
        let line = "limit.timers.max=5 limit.timers.action=log limit.timers.grace=3s limit.timers.then=kill";
        let limit = read(&keys(line)).unwrap()[&Resource::Timers];
        let mut standing = None;
        let by_second = [Some(5), Some(6), Some(7), Some(2), Some(6), None, Some(6), None, Some(9), Some(9)];
        let due = by_second.into_iter().zip(0..).filter_map(|(measured, second)| {
            let finding = Finding::of(measured, &limit);
            let due = Breach::judge(&mut standing, &limit, finding, Duration::from_secs(second))?;
            Some((second, (due.latest, due.measured)))
        });
        assert_eq!(
            due.collect::<Vec<_>>(),
            [(1, (Action::Log, 6)), (4, (Action::Log, 6)), (8, (Action::Kill, 9))]
        );
    }
}
