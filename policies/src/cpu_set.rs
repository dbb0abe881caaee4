use crate::{Invalid, MAX_CPUS, invalid};
use std::collections::BTreeSet;
use std::fmt;
use std::ops::Deref;
use std::str::FromStr;

pub type Cpu = u32;

/// Some CPUs, read and written as the kernel lists them: `0-3,8`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct CpuSet(BTreeSet<Cpu>);

impl CpuSet {
    pub fn common(&self, other: &Self) -> Self {
        Self(&self.0 & &other.0)
    }
}

impl Deref for CpuSet {
    type Target = BTreeSet<Cpu>;

    fn deref(&self) -> &BTreeSet<Cpu> {
        &self.0
    }
}

impl FromIterator<Cpu> for CpuSet {
    fn from_iter<I: IntoIterator<Item = Cpu>>(cpus: I) -> Self {
        Self(cpus.into_iter().collect())
    }
}

impl FromStr for CpuSet {
    type Err = Invalid;

    fn from_str(list: &str) -> Result<Self, Invalid> {
        let mut cpus = BTreeSet::new();
        for range in list.trim().split_terminator(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            match (first.parse::<Cpu>(), last.parse::<Cpu>()) {
                (Ok(first), Ok(last)) if (last as usize) < MAX_CPUS => cpus.extend(first..=last),
                _ => invalid!("{list:?} is not a list of CPUs below {MAX_CPUS}"),
            }
        }
        Ok(Self(cpus))
    }
}

impl fmt::Display for CpuSet {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cpus: Vec<Cpu> = self.iter().copied().collect();
        let runs = cpus.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        out.write_str(&runs.collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_reads_back_as_it_was_written() {
        for list in ["", "0", "0-3,8,10-11"] {
            assert_eq!(format!("{list}\n").parse::<CpuSet>().unwrap().to_string(), list);
        }
    }
}
