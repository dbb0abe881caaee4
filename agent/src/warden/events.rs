//! Verdicts on paths, and the events that record them.

use super::Warden;
use crate::ledger::{Figures, Payer};
use pathwarden_api::Event;
use pathwarden_policies::PathName;
use pathwarden_policies::domains::Undeclared;
use pathwarden_policies::limits::{Action, Breach, Resource};
use serde_json::json;
use std::collections::BTreeMap;
use std::time::SystemTime;

/// The rule behind the end of a job whose command has exited.
pub(super) const EXIT: &str = "exit";

/// What is to be done to a path, and why.
#[derive(Clone)]
pub(super) struct Verdict {
    pub rule: String,
    pub action: Action,
    pub dry_run: bool,
    /// The measure and the limit.
    pub figures: Option<(f64, f64)>,
    uid: Option<u32>,
}

impl Verdict {
    pub(super) fn of_breach(resource: Resource, breach: &Breach) -> Self {
        let figures =
            Some((resource.unit().in_base(breach.measured), resource.unit().in_base(breach.limit.max)));
        Self {
            rule: resource.table(),
            action: breach.latest,
            dry_run: breach.limit.dry_run,
            figures,
            uid: None,
        }
    }

    pub(super) fn of_request(action: Action, uid: u32, dry_run: bool) -> Self {
        Self { rule: "request".into(), action, dry_run, figures: None, uid: Some(uid) }
    }

    /// For a job whose command has exited.
    pub(super) fn of_exit() -> Self {
        Self { rule: EXIT.into(), action: Action::Kill, dry_run: false, figures: None, uid: None }
    }

    /// For a connection that no edge allows.
    pub(super) fn of_stray(treatment: Undeclared) -> Self {
        let action = if treatment == Undeclared::Refuse { Action::Deny } else { Action::Log };
        Self { rule: "domain.undeclared".into(), action, ..Self::of_exit() }
    }

    pub(super) fn inherited(&self) -> Self {
        Self { rule: "parent".into(), figures: None, ..self.clone() }
    }
}

impl Warden {
    pub(super) fn draft(&self, name: &PathName, verdict: &Verdict) -> Event {
        let Verdict { rule, action, dry_run, figures, uid } = verdict.clone();
        let (measured, limit) = figures.unzip();
        let (path, owner) = (name.clone(), self.paths[name].settings().owner.clone());
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
        Event {
            sequence: 0,
            time,
            path,
            owner,
            rule,
            action,
            dry_run,
            measured,
            limit,
            uid,
            penalised: false,
            reclaimed: BTreeMap::new(),
            problems: Vec::new(),
        }
    }

    pub(super) fn publish(&mut self, payer: &Payer, cost: Figures, event: &mut Event) {
        self.ledger.record(&event.path.clone(), payer, cost, Some(event));
        tracing::warn!(
            event = event.sequence,
            path = %event.path,
            owner = %event.owner,
            rule = %event.rule,
            action = %event.action,
            dry_run = event.dry_run,
            measured = event.measured,
            limit = event.limit,
            uid = event.uid,
            reclaimed = %json!(event.reclaimed),
            problems = %json!(event.problems),
            "action"
        );
        self.desk.latest_event.send_replace(event.sequence);
    }
}
