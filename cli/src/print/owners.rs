use super::usage::{bytes, figure};
use super::{Facts, cpus, dry_run_note, paths, table, total};
use pathwarden_api::{Measure, OwnerView, Owners};
use pathwarden_policies::OwnerName;
use pathwarden_policies::owners::Allowance;

/// What it holds, and any quota.
fn standing(owner: &OwnerView, allowance: Allowance) -> Option<String> {
    let show = |amount: &f64| match allowance {
        Allowance::Cpu => cpus(*amount).to_string(),
        Allowance::Memory => bytes(*amount),
        Allowance::Threads | Allowance::Paths => amount.to_string(),
    };
    let quota = owner.quota.get(&allowance).map(|most| format!(" of {}", show(most)));
    Some(show(owner.held.get(&allowance)?) + &quota.unwrap_or_default())
}

pub fn owners(all: &Owners) -> String {
    let row = |owner: &OwnerView| {
        let [paths, reserved] =
            [Allowance::Paths, Allowance::Cpu].map(|allowance| standing(owner, allowance));
        let [used, memory, threads] = [Measure::CpuUsageSeconds, Measure::MemoryUserBytes, Measure::Threads]
            .map(|measure| figure(&owner.usage, measure));
        [Some(owner.name.to_string()), Some(owner.class.to_string()), paths, reserved, used, memory, threads]
    };
    let whole: f64 = all.host_cpu_seconds.values().sum();
    let host = all.host_cpu_seconds.iter().map(|(row, &time)| {
        [
            Some(row.to_string()),
            Some(total(time)),
            (whole > 0.0).then(|| format!("{:.2}%", time / whole * 100.0)),
        ]
    });
    let heading = ["OWNER", "CLASS", "PATHS", "RESERVED", "USED", "MEMORY", "THREADS"];
    format!(
        "{}\n\n{}",
        table(heading, all.owners.iter().map(row)),
        table(["HOST CPU", "TIME", "SHARE"], host)
    )
}

pub fn owner(one: &Owners) -> String {
    let mut facts = Facts::default();
    for owner in &one.owners {
        facts.add("owner", &owner.name);
        facts.add("class", owner.class);
        facts.add_each("from", &owner.file);
        facts.add_settings(&owner.settings, &owner.overrides);
        facts.add_each(
            "claims",
            owner
                .held
                .keys()
                .filter_map(|&allowance| Some(format!("{allowance} {}", standing(owner, allowance)?))),
        );
        facts.add_usage(&owner.usage);
    }
    [facts.into_text()].into_iter().chain(paths::templates(&one.templates)).collect::<Vec<_>>().join("\n\n")
}

pub fn changed_owner(name: &OwnerName, owner: Option<&OwnerView>, dry_run: bool) -> String {
    let quotas = |owner: &OwnerView| -> String {
        owner
            .quota
            .keys()
            .filter_map(|&allowance| Some(format!(", {allowance} {}", standing(owner, allowance)?)))
            .collect()
    };
    let state =
        owner.map_or_else(|| "released".to_owned(), |owner| format!("{}{}", owner.class, quotas(owner)));
    [format!("owner {name}: {state}")].into_iter().chain(dry_run_note(dry_run)).collect::<Vec<_>>().join("\n")
}
