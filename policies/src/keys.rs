//! Settings as text. Files, `pathctl` and the API all arrive in this form.

use crate::limits::Resource;
use crate::owners::Class;
use crate::{Invalid, invalid};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::str::FromStr;
use strum::VariantNames;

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

/// Whether a file may give `key` as an array.
pub(crate) fn is_list(key: &str) -> bool {
    ["users", "groups", "templates", "namespaces", "net.listen", "network.interfaces"].contains(&key)
        || ["client.listen", "client.class", "domain.read", "domain.write"].contains(&key)
        || key.starts_with("network.class.")
}

pub(crate) fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// The keys that one kind of table takes.
pub struct Vocabulary {
    /// A word in capitals stands for any resource, class or name.
    pub known: &'static [&'static str],
    /// First words of keys that the design reserves and this release does not have.
    pub unbuilt: &'static [&'static str],
}

/// The words that may stand where a known key has `word`, given what was `typed` there.
fn alternatives<'a>(word: &'a str, typed: &'a str) -> Vec<&'a str> {
    let is_name = !typed.is_empty() && typed.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    match word {
        "RESOURCE" => Resource::VARIANTS.to_vec(),
        "CLASS" => Class::VARIANTS.to_vec(),
        "NAME" if is_name => vec![typed],
        _ => vec![word],
    }
}

impl Vocabulary {
    /// Whether `key` is a known one; or, if not `whole`, a table of them.
    pub(crate) fn has(&self, key: &str, whole: bool) -> bool {
        self.known.iter().any(|known| {
            let mut words = known.split('.');
            key.split('.')
                .all(|typed| words.next().is_some_and(|word| alternatives(word, typed).contains(&typed)))
                && words.next().is_none() == whole
        })
    }

    /// The known key that is most like `key`, word by word.
    fn nearest(&self, key: &str) -> Option<String> {
        const CLOSE: f64 = 0.85;
        const LONGEST_COMPARED: usize = 64;

        let key: String = key.to_lowercase().chars().take(LONGEST_COMPARED).collect();
        let likest = |typed: &str, choices: Vec<String>| {
            let scored =
                choices.into_iter().rev().map(|choice| (strsim::jaro_winkler(typed, &choice), choice));
            scored.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or_default()
        };
        let spell = |known: &&str| {
            let pairs = known.split('.').zip(key.split('.').chain(std::iter::repeat("")));
            let words = pairs.map(|(word, typed)| {
                likest(typed, alternatives(word, typed).into_iter().map(String::from).collect()).1
            });
            words.collect::<Vec<_>>().join(".")
        };
        let (score, nearest) = likest(&key, self.known.iter().map(spell).collect());
        (score > CLOSE).then_some(nearest)
    }

    pub(crate) fn check(&self, key: &str) -> Result<(), KeyError> {
        if self.has(key, true) {
            return Ok(());
        }
        let mut words = key.split('.');
        let (first, second) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
        let hint = match self.nearest(key) {
            _ if self.unbuilt.contains(&first) => {
                return Err(KeyError::new(key, "this key is not built yet"));
            }
            Some(near) if first == "limit" && !Resource::VARIANTS.contains(&second) => {
                format!("did you mean {near}? The resources are {}", Resource::VARIANTS.join(", "))
            }
            Some(near) => format!("did you mean {near}?"),
            None if first.contains(char::is_uppercase) => {
                format!("keys are in lower case, as in {}", first.to_lowercase().escape_debug())
            }
            None => format!("the keys are {}", self.known.join(", ")),
        };
        Err(KeyError::new(key, format!("unknown key; {hint}")))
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

    /// These keys after `changes`, in which an empty value takes away a key, or a table of them.
    pub fn changed(&self, changes: &Self) -> Self {
        let mut keys = self.clone();
        for (key, _) in changes.iter().filter(|(_, value)| value.trim().is_empty()) {
            keys.0.remove(key);
            self.within(key).for_each(|(inner, _)| drop(keys.0.remove(inner)));
        }
        keys.0.extend(changes.0.clone().into_iter().filter(|(_, value)| !value.trim().is_empty()));
        keys
    }

    /// The keys in the dotted `table`.
    pub fn within(&self, table: &str) -> impl Iterator<Item = (&String, &String)> + use<'_> {
        self.0.range(format!("{table}.")..format!("{table}/"))
    }

    /// Refuses any key in `table`, for want of the one that is `needed`.
    pub(crate) fn needless(&self, table: &str, needed: &str) -> Result<(), KeyError> {
        let refuse =
            |(key, _): (&String, _)| Err(KeyError::new(key, format!("this has no effect without {needed}")));
        self.within(table).next().map_or(Ok(()), refuse)
    }

    pub fn with(mut self, key: &str, value: impl ToString) -> Self {
        self.0.insert(key.to_owned(), value.to_string());
        self
    }

    pub fn without(mut self, key: &str) -> Self {
        self.0.remove(key);
        self
    }

    pub(crate) fn read<T>(
        &self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, Invalid>,
    ) -> Result<Option<T>, KeyError> {
        let parsed = self.0.get(key).map(|text| parse(text)).transpose();
        parsed.map_err(|reason| KeyError { key: key.to_owned(), reason })
    }

    pub(crate) fn read_list<T: Ord>(
        &self,
        key: &str,
        parse: fn(&str) -> Result<T, Invalid>,
    ) -> Result<BTreeSet<T>, KeyError> {
        Ok(self.read(key, |list| items(list).map(parse).collect())?.unwrap_or_default())
    }
}

impl Deref for Keys {
    type Target = BTreeMap<String, String>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
