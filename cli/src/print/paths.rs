use super::usage::figure;
use super::{Facts, budget, cpus, dry_run_note, explained, plain, table, time, total};
use pathwarden_api::{Cause, Changed, Measure, Origin, PathView, TemplateView};
use pathwarden_policies::PathName;

fn shortfall(path: &PathView) -> f64 {
    path.shortfall_seconds.values().sum()
}

pub fn changed(changed: &Changed, dry_run: bool) -> String {
    let line = |path: &PathView| {
        let reserved = path.reservation.as_ref().map(|r| format!("{} {} ", budget(r), r.algorithm));
        let state = explained(path.state, path.reason.as_ref());
        let place = path.cgroup.as_ref().map(|cgroup| format!("on {cgroup}, "));
        plain(&format!("{}: {}{}{state}", path.name, reserved.unwrap_or_default(), place.unwrap_or_default()))
    };
    let mut lines: Vec<_> = changed.paths.iter().map(line).collect();
    lines.extend(changed.released.iter().map(|name| format!("{name}: released")));
    if lines.is_empty() {
        lines.push("No path changes.".to_owned());
    }
    lines.extend(dry_run_note(dry_run));
    lines.join("\n")
}

pub(super) fn templates(templates: &[TemplateView]) -> Option<String> {
    let row = |template: &TemplateView| {
        let actions: u64 = template.actions.iter().map(|taken| taken.count).sum();
        let [running, started, actions] =
            [template.running, template.started, actions].map(|number| Some(number.to_string()));
        let used = figure(&template.usage, Measure::CpuUsageSeconds);
        [Some(template.name.to_string()), Some(template.owner.to_string()), running, started, actions, used]
    };
    (!templates.is_empty()).then(|| {
        table(["TEMPLATE", "OWNER", "RUNNING", "STARTED", "ACTIONS", "USED"], templates.iter().map(row))
    })
}

pub fn list(paths: &[PathView], all_templates: &[TemplateView]) -> String {
    let row = |path: &PathView| {
        let reservation = path.reservation.as_ref();
        [
            Some(path.name.to_string()),
            Some(path.owner.to_string()),
            Some(
                path.breaches
                    .values()
                    .max()
                    .map_or_else(|| path.state.to_string(), |action| format!("{} ({action})", path.state)),
            ),
            reservation.map(budget),
            reservation.map(|reservation| reservation.algorithm.to_string()),
            figure(&path.usage, Measure::CpuUsageSeconds),
            reservation.map(|_| total(shortfall(path))),
            figure(&path.usage, Measure::MemoryUserBytes),
            path.cgroup.as_ref().map(ToString::to_string),
        ]
    };
    let heading = ["NAME", "OWNER", "STATE", "RESERVE", "ALGORITHM", "USED", "SHORTFALL", "MEMORY", "CGROUP"];
    let paths = match paths {
        [] => "No paths. Make one with `pathctl create` or `pathctl run`.".to_owned(),
        _ => table(heading, paths.iter().map(row)),
    };
    [paths].into_iter().chain(templates(all_templates)).collect::<Vec<_>>().join("\n\n")
}

pub fn show(path: &PathView) -> String {
    let mut facts = Facts::default();
    facts.add("path", &path.name);
    facts.add("state", explained(path.state, path.reason.as_ref()));
    facts.add("owner", &path.owner);
    facts.add_each("template", &path.template);
    facts.add_each("cgroup", &path.cgroup);
    let command = if path.origin == Origin::Run { "pathctl run" } else { "pathctl create" };
    facts.add("from", path.source.as_ref().map(PathName::as_str).or(path.file.as_deref()).unwrap_or(command));
    facts.add_settings(&path.settings, &path.overrides);
    if let Some(reservation) = &path.reservation {
        facts.add(
            "reservation",
            format!("{} = {} CPU, {}", budget(reservation), cpus(reservation.cpus), reservation.algorithm),
        );
        let servers = reservation
            .servers
            .iter()
            .map(|server| format!("{} on CPU {}", time(server.budget_seconds), server.cpu));
        let servers: Vec<_> = servers.collect();
        facts.add(
            "servers",
            explained(servers.len(), Some(&servers.join(", ")).filter(|list| !list.is_empty())),
        );
    }
    facts.add_each(
        "over",
        path.breaches.iter().map(|(resource, action)| format!("{}: {action}", resource.table())),
    );
    facts.add_usage(&path.usage);
    facts.add_domains(path);
    facts.add_wakes(path);
    facts.add_verdicts(&path.verdicts);
    facts.add_each("shortfall", path.reservation.as_ref().map(|_| total(shortfall(path))));
    for (cause, &lost) in path.shortfall_seconds.iter().filter(|(_, lost)| **lost > 0.0) {
        let intruder = path.intruder.as_ref().filter(|_| *cause == Cause::Realtime);
        facts.add(
            &format!("  {cause}"),
            total(lost) + &intruder.map(|name| format!(", last to {name:?}")).unwrap_or_default(),
        );
    }
    facts.add_each(
        "actions",
        path.actions.iter().map(|taken| {
            format!(
                "{} × {}{} for {}",
                taken.count,
                taken.action,
                if taken.dry_run { " (dry run)" } else { "" },
                taken.rule
            )
        }),
    );
    facts.into_text()
}
