//! From TOML to dotted keys, with the line of each.

use super::{ConfigError, EXCERPT, Entry, Location, SourceFile};
use crate::keys::is_list;
use crate::{Invalid, KeyError, Keys, Settings, invalid};
use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// Keys, each with the place where it was written.
#[derive(Default)]
pub(super) struct Table {
    keys: Keys,
    locations: BTreeMap<String, Location>,
}

impl Table {
    pub(super) fn validate<S: Settings>(&self) -> Result<S, ConfigError> {
        S::from_keys(&self.keys).map_err(|error| self.locations[&error.key].error(&error))
    }
}

pub(super) struct Reader<'a> {
    file: &'a SourceFile,
    newlines: Vec<usize>,
}

impl<'a> Reader<'a> {
    pub(super) fn new(file: &'a SourceFile) -> Self {
        Self { file, newlines: file.text.match_indices('\n').map(|(at, _)| at).collect() }
    }

    fn at(&self, offset: usize) -> Location {
        Location { file: self.file.name.clone(), line: self.newlines.partition_point(|&at| at < offset) + 1 }
    }

    pub(super) fn locate<T>(&self, item: &Spanned<T>) -> Location {
        self.at(item.span().start)
    }

    pub(super) fn document(&self) -> Result<DeTable<'a>, ConfigError> {
        DeTable::parse(&self.file.text).map(Spanned::into_inner).map_err(|error| {
            let location = self.at(error.span().map_or(0, |span| span.start));
            let line = self.file.text.lines().nth(location.line - 1).unwrap_or_default();
            let excerpt: String = line.trim().chars().take(80).collect();
            location.error(format!("not valid TOML: {}{EXCERPT}{excerpt:?}", error.message()))
        })
    }

    pub(super) fn read_entries<N: FromStr<Err = Invalid> + Ord + fmt::Display, S: Settings>(
        &self,
        at: Location,
        tables: &DeValue,
        entries: &mut BTreeMap<N, Entry<S>>,
    ) -> Result<(), ConfigError> {
        let noun = S::NOUN;
        let DeValue::Table(tables) = tables else {
            return Err(at.error(format!("write each {noun} as a table, [{noun}.NAME]")));
        };
        for (name, body) in tables {
            let location = self.locate(name);
            let name: N = name.get_ref().parse().map_err(|error| location.error(error))?;
            let DeValue::Table(body) = body.get_ref() else {
                return Err(location
                    .error(format!("{noun}.{name} must be a table: write [{noun}.NAME] above its keys")));
            };
            if let Some(first) = entries.get(&name) {
                return Err(
                    location.error(format!("{noun} \"{name}\" is already defined at {}", first.location))
                );
            }
            let mut table = Table::default();
            for (key, value) in body {
                self.flatten::<S>(key.get_ref().to_string(), self.locate(key), value.get_ref(), &mut table)?;
            }
            entries.insert(name, Entry { settings: table.validate()?, keys: table.keys, location });
        }
        Ok(())
    }

    /// Spells nested tables as dotted keys, and lists with commas, as on a command line.
    pub(super) fn flatten<S: Settings>(
        &self,
        key: String,
        at: Location,
        value: &DeValue,
        table: &mut Table,
    ) -> Result<(), ConfigError> {
        match value {
            DeValue::Table(inner) if !inner.is_empty() || S::KEYS.has(&key, false) => {
                inner.iter().try_for_each(|(name, value)| {
                    self.flatten::<S>(
                        format!("{key}.{}", name.get_ref()),
                        self.locate(name),
                        value.get_ref(),
                        table,
                    )
                })
            }
            _ => {
                let text = match value {
                    DeValue::Array(items) if is_list(&key) => {
                        let items = items.iter().map(|item| as_text(item.get_ref()));
                        items.collect::<Result<Vec<_>, _>>().map(|items| items.join(","))
                    }
                    _ => as_text(value),
                };
                let text = text.map_err(|reason| at.error(KeyError { key: key.clone(), reason }))?;
                if let Err(error) = table.keys.add(key.clone(), text) {
                    return Err(at.error(format!("{error}; the first is at {}", table.locations[&key])));
                }
                table.locations.insert(key, at);
                Ok(())
            }
        }
    }
}

fn as_text(value: &DeValue) -> Result<String, Invalid> {
    Ok(match value {
        DeValue::String(text) => text.to_string(),
        DeValue::Integer(number) => number.to_string(),
        DeValue::Float(number) => {
            number.as_str().parse::<f64>().map_or_else(|_| number.to_string(), |n| n.to_string())
        }
        DeValue::Boolean(truth) => truth.to_string(),
        DeValue::Table(_) => String::new(),
        DeValue::Array(_) | DeValue::Datetime(_) => {
            invalid!("expected a string or a number, not {}", value.type_str())
        }
    })
}
