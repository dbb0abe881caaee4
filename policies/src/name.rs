use crate::{Invalid, invalid, text_type};
use serde::{Deserialize, Serialize};
use std::str::FromStr;

const MAX_LENGTH: usize = 100;

/// A path's name. It is safe as it stands in a file name, a metric label and a terminal.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct PathName(String);

text_type!(PathName);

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
}

impl FromStr for PathName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.len() > MAX_LENGTH {
            invalid!("a path name has at most {MAX_LENGTH} characters, and this has {}", text.len());
        }
        if !text.starts_with(|c: char| c.is_ascii_alphanumeric()) || !text.chars().all(is_allowed) {
            invalid!(
                "{text:?} is not a path name: start with a letter or digit, and use only those and - _ . @"
            );
        }
        Ok(Self(text.to_owned()))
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
            for name in PathName::suggestions(word).take(3) {
                assert_eq!(name.as_str().parse(), Ok(name.clone()));
            }
        }
    }
}
