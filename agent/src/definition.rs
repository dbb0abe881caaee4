//! What a path or an owner is meant to be, from its file and its stored record together.

use crate::record::{Birth, Kind, Provenance, Record};
use pathwarden_api::{Failure, Origin};
use pathwarden_policies::config::{Entry, Location};
use pathwarden_policies::{KeyError, Keys, PathSettings, Settings};
use std::fmt::Display;
use std::time::SystemTime;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Definition<S = PathSettings> {
    pub origin: Origin,
    pub location: Option<Location>,
    pub keys: Keys,
    pub overrides: Vec<String>,
    pub settings: S,
    pub born: Birth,
    pub provenance: Provenance,
}

pub fn born_now() -> Birth {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as Birth
}

impl<S: Settings> Definition<S> {
    /// `None` if nothing defines it. An override alone does not.
    pub fn of(
        name: &impl Display,
        file: Option<(&Entry<S>, Birth)>,
        record: Option<&Record>,
    ) -> Result<Option<Self>, Failure> {
        let (noun, own) = (S::NOUN, record.filter(|record| record.kind != Kind::Override));
        match (file, own) {
            (None, None) => Ok(None),
            (None, Some(record)) => Ok(Some(Self {
                origin: if matches!(record.kind, Kind::Job(_)) { Origin::Run } else { Origin::Command },
                location: None,
                settings: S::from_keys(&record.settings)?,
                keys: record.settings.clone(),
                overrides: Vec::new(),
                born: record.born,
                provenance: record.provenance.clone(),
            })),
            (Some((file, _)), Some(_)) => Err(Failure::invalid(
                file.location
                    .error(format!("{noun} \"{name}\" was already made with pathctl; release it first")),
            )),
            (Some((file, born)), None) => {
                let overrides = record.map(|record| record.settings.clone()).unwrap_or_default();
                let keys = file.keys.changed(&overrides);
                let settings = S::from_keys(&keys).map_err(|error| {
                    Failure::invalid(format!(
                        "{noun} \"{name}\", from {} and pathctl set: {error}",
                        file.location
                    ))
                })?;
                let (location, overrides) =
                    (Some(file.location.clone()), overrides.keys().cloned().collect());
                let provenance = Provenance::default();
                Ok(Some(Self { origin: Origin::File, location, keys, overrides, settings, born, provenance }))
            }
        }
    }

    pub fn for_match(keys: Keys, born: Birth, location: Option<Location>) -> Result<Self, KeyError> {
        let (settings, overrides, provenance) = (S::from_keys(&keys)?, Vec::new(), Provenance::default());
        Ok(Self { origin: Origin::Match, location, keys, overrides, settings, born, provenance })
    }

    /// A refusal, with the place in a file if it has one.
    pub fn refusal(&self, cause: impl Display) -> Failure {
        match &self.location {
            Some(location) => Failure::refused(location.error(cause)),
            None => Failure::refused(cause),
        }
    }
}
