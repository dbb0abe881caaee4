//! The TOML files, read together as one configuration.

use crate::{
    HostSettings, Invalid, KeyError, Keys, MAX_PATHS, MAX_RESERVED_PATHS, PathName, PathSettings, invalid,
};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

pub const MAX_BYTES: usize = 16 << 20;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceFile {
    pub name: String,
    pub text: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Location {
    pub file: String,
    pub line: usize,
}

impl fmt::Display for Location {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}", self.file.escape_debug(), self.line)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{location}: {message}")]
pub struct ConfigError {
    pub location: Location,
    pub message: String,
}

impl Location {
    pub fn error(&self, message: impl ToString) -> ConfigError {
        ConfigError { location: self.clone(), message: message.to_string() }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FilePath {
    pub keys: Keys,
    pub settings: PathSettings,
    pub location: Location,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Config {
    pub host: HostSettings,
    pub paths: BTreeMap<PathName, FilePath>,
}

impl Config {
    pub fn parse(files: &[SourceFile]) -> Result<Self, ConfigError> {
        let mut host = Table::default();
        let mut paths = BTreeMap::new();
        for file in files {
            let reader = Reader::new(file);
            for (key, value) in &reader.document()? {
                match (key.get_ref().as_ref(), value.get_ref()) {
                    ("path", DeValue::Table(tables)) => reader.read_paths(tables, &mut paths)?,
                    ("path", _) => {
                        return Err(reader.locate(key).error("write each path as a table, [path.NAME]"));
                    }
                    (name, value) => reader.flatten(name.to_owned(), reader.locate(key), value, &mut host)?,
                }
            }
        }
        check_together(&paths)?;
        Ok(Self { host: host.validate(HostSettings::from_keys)?, paths })
    }
}

fn check_together(paths: &BTreeMap<PathName, FilePath>) -> Result<(), ConfigError> {
    if let Some(path) = paths.values().nth(MAX_PATHS) {
        return Err(path.location.error(format!("there are more than {MAX_PATHS} paths")));
    }
    if let Some(path) =
        paths.values().filter(|path| path.settings.reservation.is_some()).nth(MAX_RESERVED_PATHS)
    {
        return Err(path.location.error(format!("more than {MAX_RESERVED_PATHS} paths have a reservation")));
    }
    let mut holders = BTreeMap::new();
    for (name, path) in paths {
        if let Some(cgroup) = &path.settings.cgroup
            && let Some(holder) = holders.insert(cgroup, name)
        {
            return Err(path.location.error(format!("cgroup {cgroup} already belongs to path \"{holder}\"")));
        }
    }
    Ok(())
}

/// Keys, each with the place where it was written.
#[derive(Default)]
struct Table {
    keys: Keys,
    locations: BTreeMap<String, Location>,
}

impl Table {
    fn validate<T>(&self, read: impl FnOnce(&Keys) -> Result<T, KeyError>) -> Result<T, ConfigError> {
        read(&self.keys).map_err(|error| self.locations[&error.key].error(&error))
    }
}

struct Reader<'a> {
    file: &'a SourceFile,
    newlines: Vec<usize>,
}

impl<'a> Reader<'a> {
    fn new(file: &'a SourceFile) -> Self {
        Self { file, newlines: file.text.match_indices('\n').map(|(at, _)| at).collect() }
    }

    fn at(&self, offset: usize) -> Location {
        Location { file: self.file.name.clone(), line: self.newlines.partition_point(|&at| at < offset) + 1 }
    }

    fn locate<T>(&self, item: &Spanned<T>) -> Location {
        self.at(item.span().start)
    }

    fn document(&self) -> Result<DeTable<'a>, ConfigError> {
        DeTable::parse(&self.file.text).map(Spanned::into_inner).map_err(|error| {
            let location = self.at(error.span().map_or(0, |span| span.start));
            let line = self.file.text.lines().nth(location.line - 1).unwrap_or_default();
            let excerpt: String = line.trim().chars().take(80).collect();
            location.error(format!("not valid TOML: {}, in {excerpt:?}", error.message()))
        })
    }

    fn read_paths(
        &self,
        tables: &DeTable,
        paths: &mut BTreeMap<PathName, FilePath>,
    ) -> Result<(), ConfigError> {
        for (name, body) in tables {
            let location = self.locate(name);
            let name: PathName = name.get_ref().parse().map_err(|error| location.error(error))?;
            let DeValue::Table(body) = body.get_ref() else {
                return Err(
                    location.error(format!("path.{name} must be a table: write [path.NAME] above its keys"))
                );
            };
            if let Some(first) = paths.get(&name) {
                return Err(
                    location.error(format!("path \"{name}\" is already defined at {}", first.location))
                );
            }
            let mut table = Table::default();
            for (key, value) in body {
                self.flatten(key.get_ref().to_string(), self.locate(key), value.get_ref(), &mut table)?;
            }
            let settings = table.validate(PathSettings::from_keys)?;
            paths.insert(name, FilePath { keys: table.keys, settings, location });
        }
        Ok(())
    }

    /// Spells nested tables as dotted keys, the form they have on a command line.
    fn flatten(
        &self,
        key: String,
        at: Location,
        value: &DeValue,
        table: &mut Table,
    ) -> Result<(), ConfigError> {
        match value {
            DeValue::Table(inner) if inner.is_empty() && matches!(key.as_str(), "cpu" | "metrics") => Ok(()),
            DeValue::Table(inner) if !inner.is_empty() => inner.iter().try_for_each(|(name, value)| {
                self.flatten(format!("{key}.{}", name.get_ref()), self.locate(name), value.get_ref(), table)
            }),
            _ => {
                let text =
                    as_text(value).map_err(|reason| at.error(KeyError { key: key.clone(), reason }))?;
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

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(texts: &[&str]) -> Result<Config, String> {
        let file = |(number, text): (usize, &&str)| SourceFile {
            name: format!("{number}.toml"),
            text: text.to_string(),
        };
        Config::parse(&texts.iter().enumerate().map(file).collect::<Vec<_>>())
            .map_err(|error| error.to_string())
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved_or_laid_out() {
        let web = |text| parse(&[text]).unwrap().paths.into_values().next().unwrap().settings;
        let clean = web("[path.web]\ncpu.reserve = \"15ms/10ms\"\ncpu.algorithm = \"hard\"\n");
        for text in [
            "\u{feff}[path.web]\r\ncpu.reserve = \"15 ms / 10 ms\"\r\ncpu.algorithm = \"HARD\"",
            "[path.web.cpu]\nreserve = 1.5\nalgorithm = 'hard'",
            "path.web.cpu = { reserve = \"1500m\", algorithm = \"hard\" } # note",
            "[path.\"web\"]\n\"cpu.reserve\" = 15e-1\n\"cpu.algorithm\" = \"hard\"",
        ] {
            assert_eq!(web(text), clean, "{text}");
        }
    }

    #[test]
    fn an_error_names_the_file_the_line_and_the_cause() {
        for (texts, message) in [
            (&["\n[path.web\n"][..], "0.toml:2: not valid TOML"),
            (&["[path.web]\ncpu.reserve = 2ms/10ms"], "0.toml:2: not valid TOML"),
            (&["", "[path.web]\n\ncpu.reserve = \"2/10ms\""], "1.toml:3: cpu.reserve: \"2\" has no unit"),
            (&["[path.web]\ncgrop = \"/a\""], "0.toml:2: cgrop: unknown key; did you mean cgroup?"),
            (&["[path.web]", "\n[path.web]"], "1.toml:2: path \"web\" is already defined at 0.toml:1"),
            (
                &["reservable = \"50%\"", "reservable = \"60%\""],
                "1.toml:1: reservable: this key is given twice",
            ),
            (&["reservable = 90"], "0.toml:1: reservable: \"90\" is 90 CPUs"),
            (&["[template.cgi]"], "0.toml:1: template.cgi: this key is not built yet"),
            (&["[[path]]"], "0.toml:1: write each path as a table"),
            (
                &["[path.a]\ncgroup = \"/x\"\n[path.b]\ncgroup = \"x/\""],
                "0.toml:3: cgroup /x already belongs",
            ),
        ] {
            let error = parse(texts).unwrap_err();
            assert!(error.starts_with(message), "{error}");
        }
    }

    #[test]
    fn too_many_reservations_are_refused() {
        let text: String =
            (0..=MAX_RESERVED_PATHS).map(|n| format!("[path.p{n}]\ncpu.reserve = 0.01\n")).collect();
        assert!(parse(&[&text]).unwrap_err().contains("more than 4096 paths have a reservation"));
    }
}
