use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Counters that start again from zero with each new source, and how far they have been read.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Feed<K: Ord> {
    pub source: Option<(u64, u64)>,
    seen: BTreeMap<K, u64>,
}

impl<K: Ord> Default for Feed<K> {
    fn default() -> Self {
        Self { source: None, seen: BTreeMap::new() }
    }
}

impl<K: Ord + Copy> Feed<K> {
    /// Returns how much each has grown. A reading that was overtaken by a later one adds nothing.
    pub fn observe(&mut self, source: (u64, u64), mut readings: BTreeMap<K, u64>) -> BTreeMap<K, u64> {
        if self.source.replace(source) != Some(source) {
            self.seen.clear();
        }
        for (key, reading) in &mut readings {
            let seen = self.seen.entry(*key).or_default();
            *reading = reading.saturating_sub(*seen);
            *seen += *reading;
        }
        readings
    }
}

pub fn add<K: Ord + Copy>(sums: &mut BTreeMap<K, u64>, amounts: &BTreeMap<K, u64>) {
    amounts.iter().for_each(|(key, amount)| *sums.entry(*key).or_default() += amount);
}
