//! The TOML files, read together as one configuration.

use crate::keys::is_list;
use crate::owners::{Holdings, OwnerSettings, Tenancy};
use crate::{
    HostSettings, Invalid, KeyError, Keys, MAX_PATHS, MAX_RESERVED_PATHS, OwnerName, PathName, PathSettings,
    Settings, TemplateSettings, invalid,
};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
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

/// One named table.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry<S> {
    pub keys: Keys,
    pub settings: S,
    pub location: Location,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Config {
    pub host: HostSettings,
    pub paths: BTreeMap<PathName, Entry<PathSettings>>,
    pub owners: BTreeMap<OwnerName, Entry<OwnerSettings>>,
    pub templates: BTreeMap<PathName, Entry<TemplateSettings>>,
}

impl Config {
    pub fn parse(files: &[SourceFile]) -> Result<Self, ConfigError> {
        let (mut host, mut config) = (Table::default(), Self::default());
        for file in files {
            let reader = Reader::new(file);
            for (key, value) in &reader.document()? {
                let (at, value) = (reader.locate(key), value.get_ref());
                match key.get_ref().as_ref() {
                    "path" => reader.read_entries(at, value, &mut config.paths)?,
                    "owner" => reader.read_entries(at, value, &mut config.owners)?,
                    "template" => reader.read_entries(at, value, &mut config.templates)?,
                    name => reader.flatten::<HostSettings>(name.to_owned(), at, value, &mut host)?,
                }
            }
        }
        config.host = host.validate()?;
        check_paths(&config.paths)?;
        config.check_references()?;
        config.check_network()?;
        Ok(config)
    }

    fn check_network(&self) -> Result<(), ConfigError> {
        let network = &self.host.network;
        let paths = self.paths.iter().map(|(name, entry)| (name, &entry.settings));
        network
            .check(paths, network.link_rate)
            .map_err(|(name, fault)| self.paths[name].location.error(fault))?;
        self.templates.iter().try_for_each(|(name, entry)| {
            let alone = std::iter::once((name, &entry.settings.path));
            network.check(alone, network.link_rate).map_err(|(_, fault)| entry.location.error(fault))
        })
    }

    /// Files name only what files define, so that they can be checked without the agent.
    fn check_references(&self) -> Result<(), ConfigError> {
        let templates =
            self.templates.iter().map(|(name, entry)| (name, &entry.settings.path, &entry.location));
        let paths = self.paths.iter().map(|(name, entry)| (name, &entry.settings, &entry.location));
        for (name, PathSettings { owner, .. }, location) in paths.chain(templates) {
            if !owner.is_root() && !self.owners.contains_key(owner) {
                return Err(
                    location.error(format!("\"{name}\" belongs to owner \"{owner}\", which no file defines"))
                );
            }
        }
        for (name, template) in &self.templates {
            if let Some(path) = self.paths.get(name) {
                return Err(template
                    .location
                    .error(format!("\"{name}\" is already a path, at {}", path.location)));
            }
        }
        for (name, owner) in &self.owners {
            self.check_owner(name, &owner.settings).map_err(|error| owner.location.error(error))?;
        }
        Ok(())
    }

    pub fn check_owner(&self, name: &OwnerName, owner: &OwnerSettings) -> Result<(), Invalid> {
        if name.is_root() {
            invalid!("\"root\" owns the paths that name no owner, and has no settings");
        }
        match owner.templates.iter().find(|template| !self.templates.contains_key(template)) {
            Some(template) => {
                invalid!("owner \"{name}\" lists the template \"{template}\", which no file defines")
            }
            None => Ok(()),
        }
    }

    /// Whether these files keep their own quotas, whatever `pathctl` has added.
    pub fn check_quotas(&self) -> Result<(), Invalid> {
        let owners = self.owners.iter().map(|(name, owner)| (name.clone(), owner.settings.clone()));
        let tenancy = Tenancy { owners: owners.collect(), classes: self.host.classes.clone() };
        let mut holdings = Holdings::default();
        for (name, path) in &self.paths {
            tenancy
                .check_path(name, &path.settings)
                .map_err(|error| Invalid(path.location.error(error).to_string()))?;
            holdings.add(&path.settings);
        }
        tenancy.check_quotas(&holdings, (&tenancy, &Holdings::default()))
    }
}

fn check_paths(paths: &BTreeMap<PathName, Entry<PathSettings>>) -> Result<(), ConfigError> {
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
    fn validate<S: Settings>(&self) -> Result<S, ConfigError> {
        S::from_keys(&self.keys).map_err(|error| self.locations[&error.key].error(&error))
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

    fn read_entries<N: FromStr<Err = Invalid> + Ord + fmt::Display, S: Settings>(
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
    fn flatten<S: Settings>(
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

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub(crate) fn parse(texts: &[&str]) -> Result<Config, String> {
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
            (&["[rule.indexer]"], "0.toml:1: rule.indexer: this key is not built yet"),
            (&["[template.cgi]\ncgroup = \"/a\""], "0.toml:2: cgroup: unknown key"),
            (&["[template.a]\n[path.a]"], "0.toml:1: \"a\" is already a path, at 0.toml:2"),
            (
                &["[path.a]\nowner = \"shpo\""],
                "0.toml:1: \"a\" belongs to owner \"shpo\", which no file defines",
            ),
            (&["[owner.a]\ntemplates = [\"cgi\"]"], "0.toml:1: owner \"a\" lists the template \"cgi\""),
            (&["[PATH.web]\nunit = \"a\""], "0.toml:2: PATH.web.unit: unknown key; keys are in lower case"),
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
