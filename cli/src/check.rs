//! Validating files, with no agent.

use crate::commands::{Exit, Session};
use crate::print;
use pathwarden_host::files;
use pathwarden_policies::config::{Config, Entry};
use pathwarden_policies::owners::OwnerSettings;
use pathwarden_policies::{PathSettings, Settings};
use serde_json::{Value, json};
use std::path::PathBuf;

fn limits(path: &PathSettings) -> Value {
    let limits = path.limits.iter().map(|(resource, limit)| {
        let (grace, then) = limit.then.map(|(grace, then)| (grace.as_secs_f64(), then)).unzip();
        let max = resource.unit().in_base(limit.max);
        (resource.to_string(), json!({ "max": max, "action": limit.action, "dry_run": limit.dry_run, "grace_seconds": grace, "then": then }))
    });
    limits.collect()
}

pub fn check(session: &Session, places: &[PathBuf]) -> Result<(), Exit> {
    let files = files::read(places).map_err(Exit::bad_usage)?;
    let config = Config::parse(&files).map_err(Exit::bad_usage)?;
    config.check_quotas().map_err(Exit::bad_usage)?;
    let paths = config.paths.iter().map(|(name, path)| {
            // With `each`, these are what every match gets.
            let (each, settings) = (path.settings.each, PathSettings::from_keys(&path.keys.clone().without("each")));
            let settings = settings.as_ref().unwrap_or(&path.settings);
            let reservation = settings.reservation.map(|reservation| {
                json!({
                    "budget_seconds": reservation.budget.as_secs_f64(),
                    "period_seconds": reservation.period.as_secs_f64(),
                    "algorithm": reservation.algorithm,
                    "parallel": reservation.parallel,
                })
            });
            json!({ "name": name, "cgroup": settings.cgroup, "selector": settings.selector.as_ref().map(ToString::to_string), "each": each, "owner": settings.owner, "reservation": reservation, "limits": limits(settings) })
        });
    let owners = config.owners.iter().map(|(name, entry)| {
            let OwnerSettings { users, groups, templates, class, quota } = &entry.settings;
            json!({ "name": name, "users": users, "groups": groups, "templates": templates, "class": class, "quota": quota.in_base() })
        });
    let templates = config.templates.iter().map(|(name, Entry { settings, .. })| {
            json!({ "name": name, "owner": settings.path.owner, "concurrency": settings.concurrency, "limits": limits(&settings.path) })
        });
    let summary = json!({
        "reservable": config.host.reservable.cpus(),
        "metrics": config.host.metrics,
        "paths": paths.collect::<Value>(),
        "owners": owners.collect::<Value>(),
        "templates": templates.collect::<Value>(),
    });
    session.print(&summary, |_| print::checked(&config))
}
