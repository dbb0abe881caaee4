//! What a pod may have by annotation, and how much CPU its node offers the cluster's scheduler.

use crate::{Bandwidth, Invalid, PathName, TemplateSettings, invalid};
use serde::{Deserialize, Serialize};

pub const ANNOTATION: &str = "pathwarden.io/template";
pub const RESOURCE: &str = "pathwarden.io/millicpus";

const MILLICPU: u64 = 1_000_000;

/// What an annotated pod asks for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    pub namespace: String,
    pub name: String,
    pub template: String,
    /// How much of [`RESOURCE`] the cluster has set aside for it.
    pub millicpus: u64,
}

fn millicpus(template: &TemplateSettings) -> u64 {
    template.path.reservation.map_or(0, |reservation| reservation.bandwidth().billionths().div_ceil(MILLICPU))
}

impl Claim {
    /// Without its request, a pod would take CPU that the cluster had promised to another.
    pub fn check(&self, name: &PathName, template: &TemplateSettings) -> Result<(), Invalid> {
        if !template
            .namespaces
            .iter()
            .any(|pattern| wildmatch::WildMatch::new(pattern).matches(&self.namespace))
        {
            invalid!("template \"{name}\" does not list its namespace");
        }
        match (millicpus(template), self.millicpus) {
            (needed, has) if has < needed => {
                invalid!("template \"{name}\" needs {RESOURCE}: {needed} in its limits, and it has {has}")
            }
            _ => Ok(()),
        }
    }
}

/// The node's capacity in [`RESOURCE`], given what is `free` on each CPU and what pods `hold`.
///
/// The cluster sees one sum, and a reservation that fits one CPU must have one. So the offer stops
/// just short of the first pod, of any of `templates`, that would fit the sum and no CPU.
pub fn capacity<'a>(
    free: &[Bandwidth],
    reservable: Bandwidth,
    held: impl Iterator<Item = Bandwidth>,
    templates: impl Iterator<Item = &'a TemplateSettings>,
) -> u64 {
    let free: Vec<u64> = free.iter().map(|free| free.billionths() / MILLICPU).collect();
    let short_of_a_misfit = |template: &TemplateSettings| {
        let (size, reservation) = (millicpus(template), template.path.reservation?);
        let servers = u64::from(reservation.parallel.unwrap_or(1));
        let part = Some(size.div_ceil(servers)).filter(|&part| part * MILLICPU <= reservable.billionths())?;
        let places = |pods: u64| free.iter().map(|free| (free / part).min(pods)).sum::<u64>();
        (1..).find(|&pods| places(pods) < pods * servers).map(|misfit| misfit * size - 1)
    };
    let offered = templates.filter(|template| !template.namespaces.is_empty()).filter_map(short_of_a_misfit);
    offered.fold(free.iter().sum(), u64::min)
        + held.map(|held| held.billionths().div_ceil(MILLICPU)).sum::<u64>()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Settings;
    use crate::settings::tests::keys;

    fn template(line: &str) -> TemplateSettings {
        TemplateSettings::from_keys(&keys(line)).unwrap()
    }

    #[test]
    fn an_annotation_alone_grants_nothing() {
        let check = |line, millicpus| {
            let claim =
                Claim { namespace: "shop-eu".into(), name: "web".into(), template: "t".into(), millicpus };
            claim.check(&"t".parse().unwrap(), &template(line)).map_err(|error| error.0)
        };
        assert_eq!(check("cpu.reserve=0.2 namespaces=blog,shop-*", 200), Ok(()));
        assert!(check("cpu.reserve=0.2", 200).unwrap_err().contains("does not list its namespace"));
        assert!(
            check("cpu.reserve=0.2 namespaces=*", 199)
                .unwrap_err()
                .contains("200 in its limits, and it has 199")
        );
    }

    #[test]
    fn a_node_offers_no_room_that_is_scattered_over_its_cpus() {
        let offer = |free: &[u64], held: &[u64], line| {
            let free: Vec<_> = free.iter().copied().map(Bandwidth::percent).collect();
            let held = held.iter().copied().map(Bandwidth::percent);
            capacity(&free, Bandwidth::percent(90), held, [template(line)].iter())
        };
        assert_eq!(offer(&[90, 90], &[], "cpu.reserve=0.3 namespaces=*"), 1800);
        assert_eq!(offer(&[90, 90], &[], "cpu.reserve=0.6 namespaces=*"), 1799);
        assert_eq!(offer(&[30, 30], &[60, 60], "cpu.reserve=0.6 namespaces=*"), 1799);
        assert_eq!(offer(&[90, 10], &[], "cpu.reserve=0.4 cpu.parallel=2 namespaces=*"), 399);
        assert_eq!(offer(&[90, 90], &[], "cpu.reserve=1.5 namespaces=*"), 1800);
    }
}
