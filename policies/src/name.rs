use crate::{Invalid, invalid, text_type};
use serde::{Deserialize, Serialize};
use std::str::FromStr;

const MAX_LENGTH: usize = 100;

/// A path's or a template's name. It is safe as it stands in a file name, a metric label and a terminal.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct PathName(String);

text_type!(PathName);

/// An owner's name, which is as safe.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct OwnerName(String);

text_type!(OwnerName);

/// The owner of the paths that name none. It has no settings.
impl Default for OwnerName {
    fn default() -> Self {
        Self("root".to_owned())
    }
}

impl OwnerName {
    pub fn is_root(&self) -> bool {
        self.0 == "root"
    }
}

fn is_allowed(character: char) -> bool {
    character.is_ascii_alphanumeric() || "-_.@".contains(character)
}

impl PathName {
    /// `word`, `word-2`, `word-3` and so on, without the characters that a name cannot have.
    pub fn suggestions(word: &str) -> impl Iterator<Item = Self> {
        let kept = word.chars().filter(|&c| is_allowed(c));
        let stem: String = kept.skip_while(|c| !c.is_ascii_alphanumeric()).take(MAX_LENGTH / 2).collect();
        let stem = if stem.is_empty() { "job".to_owned() } else { stem };
        (1..).map(move |number| Self(if number == 1 { stem.clone() } else { format!("{stem}-{number}") }))
    }

    /// The name of the path for one `workload` that this one matches. If the workload's own name
    /// will not do as it stands, a checksum of it keeps the path apart from others.
    pub fn for_workload(&self, workload: &str) -> Self {
        let whole = format!("{self}@{}", workload.replacen('/', "@", 1));
        if whole.len() <= MAX_LENGTH && whole.chars().all(is_allowed) {
            return Self(whole);
        }
        let kept: String = whole.chars().filter(|&c| is_allowed(c)).take(MAX_LENGTH - 9).collect();
        Self(format!("{kept}-{:08x}", crc32fast::hash(whole.as_bytes())))
    }

    /// The name of one of this template's paths.
    pub fn instance(&self, number: u64) -> Self {
        let suffix = format!("@{number}");
        Self(format!("{}{suffix}", &self.0[..self.0.len().min(MAX_LENGTH - suffix.len())]))
    }
}

pub(crate) fn checked(text: &str, what: &str) -> Result<String, Invalid> {
    if text.len() > MAX_LENGTH {
        invalid!("{what} has at most {MAX_LENGTH} characters, and this has {}", text.len());
    }
    if !text.starts_with(|c: char| c.is_ascii_alphanumeric()) || !text.chars().all(is_allowed) {
        invalid!("{text:?} is not {what}: start with a letter or digit, and use only those and - _ . @");
    }
    Ok(text.to_owned())
}

impl FromStr for PathName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        checked(text, "a path name").map(Self)
    }
}

impl FromStr for OwnerName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        checked(text, "an owner's name").map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_could_escape_a_file_or_a_label_are_refused() {
        for text in ["", ".", "..", "a/b", "a b", "a\"b", "a\nb", "-x", "é", "a=b", &"x".repeat(101)] {
            assert!(text.parse::<PathName>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn every_suggestion_is_a_name() {
        for word in ["stress-ng", "./\u{1b}[2J x", "", "---", &"y".repeat(500)] {
            for name in PathName::suggestions(word).take(3).flat_map(|name| [name.for_workload(word), name]) {
                assert_eq!(name.as_str().parse(), Ok(name.clone()));
            }
        }
    }
}
