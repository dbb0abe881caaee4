//! The TOML files, read together as one configuration.

mod reader;

use crate::domains::{self, Confinement};
use crate::owners::{Holdings, OwnerSettings, Tenancy};
use crate::{
    HostSettings, Invalid, Keys, MAX_PATHS, MAX_RESERVED_PATHS, OwnerName, PathName, PathSettings,
    TemplateSettings, invalid,
};
use reader::{Reader, Table};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;

pub const MAX_BYTES: usize = 16 << 20;
/// In an error, what follows this is copied from a file, and may be a secret.
pub const EXCERPT: &str = ", in the line ";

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
            .check(paths.clone(), network.link_rate)
            .and_then(|()| domains::check(paths, &network.sources))
            .map_err(|(name, fault)| self.paths[name].location.error(fault))?;
        for (name, Entry { keys, settings, location }) in &self.paths {
            Confinement::refuse_in(keys).map_err(|fault| location.error(fault))?;
            network.check_each(name, keys, settings).map_err(|fault| location.error(fault))?;
        }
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
