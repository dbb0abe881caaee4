//! Settings as text. Files, `pathctl` and the API all arrive in this form.

use crate::{Invalid, invalid};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ops::Deref;
use std::str::FromStr;

/// Dotted keys and their values.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Keys(BTreeMap<String, String>);

/// What is wrong with one key.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}: {reason}", key.escape_debug())]
pub struct KeyError {
    pub key: String,
    pub reason: Invalid,
}

impl KeyError {
    pub(crate) fn new(key: &str, reason: impl Into<String>) -> Self {
        Self { key: key.to_owned(), reason: Invalid(reason.into()) }
    }
}

/// `KEY=VALUE` on a command line.
#[derive(Debug, Clone)]
pub struct Assignment(String, String);

impl FromStr for Assignment {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let Some((key, value)) = text.split_once('=') else {
            invalid!("expected KEY=VALUE, as in cpu.reserve=2ms/10ms");
        };
        Ok(Self(key.trim().to_owned(), value.trim().to_owned()))
    }
}

/// The keys that one kind of table takes.
pub(crate) struct Vocabulary {
    pub known: &'static [&'static str],
    /// First words of keys that the design reserves and this release does not have.
    pub unbuilt: &'static [&'static str],
}

impl Vocabulary {
    pub(crate) fn check(&self, key: &str) -> Result<(), KeyError> {
        const CLOSE: f64 = 0.85;
        const LONGEST_COMPARED: usize = 64;

        if self.known.contains(&key) {
            return Ok(());
        }
        if key.split('.').next().is_some_and(|word| self.unbuilt.contains(&word)) {
            return Err(KeyError::new(key, "this key is not built yet"));
        }
        let typed: String = key.to_lowercase().chars().take(LONGEST_COMPARED).collect();
        let scored = self.known.iter().map(|known| (strsim::jaro_winkler(&typed, known), known));
        Err(match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((score, known)) if score > CLOSE => {
                KeyError::new(key, format!("unknown key; did you mean {known}?"))
            }
            _ => KeyError::new(key, format!("unknown key; the keys are {}", self.known.join(", "))),
        })
    }
}

impl Keys {
    pub fn from_assignments(assignments: impl IntoIterator<Item = Assignment>) -> Result<Self, KeyError> {
        let mut keys = Self::default();
        assignments.into_iter().try_for_each(|Assignment(key, value)| keys.add(key, value))?;
        Ok(keys)
    }

    pub(crate) fn add(&mut self, key: String, value: String) -> Result<(), KeyError> {
        if self.0.contains_key(&key) {
            return Err(KeyError::new(&key, "this key is given twice"));
        }
        self.0.insert(key, value);
        Ok(())
    }

    /// These keys after `changes`, in which an empty value takes the key away.
    pub fn changed(&self, changes: &Self) -> Self {
        let mut keys = self.0.clone();
        keys.extend(changes.0.clone());
        keys.retain(|_, value| !value.trim().is_empty());
        Self(keys)
    }

    pub(crate) fn read<T>(
        &self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, Invalid>,
    ) -> Result<Option<T>, KeyError> {
        let parsed = self.0.get(key).map(|text| parse(text)).transpose();
        parsed.map_err(|reason| KeyError { key: key.to_owned(), reason })
    }
}

impl Deref for Keys {
    type Target = BTreeMap<String, String>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
