use super::{Facts, dry_run_note, explained};
use pathwarden_api::{NetworkView, Penalty, VerdictCount};
use pathwarden_policies::network::Verdict;

pub fn penalties(penalties: &[Penalty], deed: &str, dry_run: bool) -> String {
    let line = |Penalty { address, remaining_seconds }: &Penalty| {
        format!("{address}{}: {deed} {remaining_seconds:.0}s", if address.is_ipv6() { "/64" } else { "" })
    };
    let none = penalties.is_empty().then(|| "No client is penalised.".to_owned());
    penalties.iter().map(line).chain(none).chain(dry_run_note(dry_run)).collect::<Vec<_>>().join("\n")
}

impl Facts {
    pub(super) fn add_verdicts(&mut self, verdicts: &[VerdictCount]) {
        let part = |VerdictCount { verdict, dropped, packets, .. }: &VerdictCount| {
            let note = if *verdict > Verdict::Passed && !dropped { " (only counted)" } else { "" };
            format!("{verdict} {packets}{note}")
        };
        let line = |counts: &[VerdictCount]| {
            format!("{}: {}", counts[0].class, counts.iter().map(part).collect::<Vec<_>>().join(", "))
        };
        self.add_each("packets from", verdicts.chunk_by(|a, b| a.class == b.class).map(line));
    }

    pub(super) fn add_network(&mut self, NetworkView { interfaces, cookies }: &NetworkView) {
        let lines = interfaces.iter().map(|interface| {
            let hook = interface.hook.map_or_else(|| "not attached".to_owned(), |hook| format!("at {hook}"));
            explained(format!("{} {hook}", interface.name), interface.reason.as_ref())
        });
        self.add_each("interfaces", lines);
        self.add_each(
            "SYN cookies",
            cookies.iter().map(|inode| format!("for every SYN in net:[{inode}], since a class was full")),
        );
    }
}
