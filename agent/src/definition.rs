//! What a path is meant to be, from its file and its stored record together.

use crate::store::{Birth, Kind, Record};
use pathwarden_api::{Failure, Origin};
use pathwarden_policies::config::{FilePath, Location};
use pathwarden_policies::{Keys, PathName, PathSettings};
use std::time::SystemTime;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Definition {
    pub origin: Origin,
    pub location: Option<Location>,
    pub keys: Keys,
    pub overrides: Vec<String>,
    pub settings: PathSettings,
    pub born: Birth,
}

pub fn born_now() -> Birth {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as Birth
}

impl Definition {
    /// `None` if nothing defines the path. An override alone does not.
    pub fn of(
        name: &PathName,
        file: Option<(&FilePath, Birth)>,
        record: Option<&Record>,
    ) -> Result<Option<Self>, Failure> {
        let own = record.filter(|record| record.kind != Kind::Override);
        match (file, own) {
            (None, None) => Ok(None),
            (None, Some(record)) => Ok(Some(Self {
                origin: if record.kind == Kind::Path { Origin::Command } else { Origin::Run },
                location: None,
                settings: PathSettings::from_keys(&record.settings)?,
                keys: record.settings.clone(),
                overrides: Vec::new(),
                born: record.born,
            })),
            (Some((file, _)), Some(_)) => Err(Failure::invalid(
                file.location
                    .error(format!("path \"{name}\" was already made with pathctl; release it first")),
            )),
            (Some((file, born)), None) => {
                let overrides = record.map(|record| record.settings.clone()).unwrap_or_default();
                let keys = file.keys.changed(&overrides);
                let settings = PathSettings::from_keys(&keys).map_err(|error| {
                    Failure::invalid(format!(
                        "path \"{name}\", from {} and pathctl set: {error}",
                        file.location
                    ))
                })?;
                let (location, overrides) =
                    (Some(file.location.clone()), overrides.keys().cloned().collect());
                Ok(Some(Self { origin: Origin::File, location, keys, overrides, settings, born }))
            }
        }
    }
}
