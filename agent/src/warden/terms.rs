//! All that paths are admitted against: the host's settings, the owners and the templates.

use crate::definition::Definition;
use crate::record::Record;
use pathwarden_api::Failure;
use pathwarden_policies::config::{Config, Entry};
use pathwarden_policies::network::NetworkSettings;
use pathwarden_policies::owners::{OwnerSettings, Tenancy};
use pathwarden_policies::{Bandwidth, OwnerName, PathName, TemplateSettings};
use std::collections::BTreeMap;
use std::rc::Rc;

#[derive(PartialEq)]
pub(super) struct Terms {
    pub reservable: Bandwidth,
    pub network: NetworkSettings,
    pub tenancy: Tenancy,
    pub owners: BTreeMap<OwnerName, Definition<OwnerSettings>>,
    pub templates: BTreeMap<PathName, Entry<TemplateSettings>>,
}

impl Terms {
    pub(super) fn of(config: &Config, records: &BTreeMap<OwnerName, Record>) -> Result<Rc<Self>, Failure> {
        let mut owners = BTreeMap::new();
        for name in config.owners.keys().chain(records.keys()) {
            let definition = Definition::<OwnerSettings>::of(
                name,
                config.owners.get(name).map(|entry| (entry, 0)),
                records.get(name),
            )?;
            owners.extend(definition.map(|definition| (name.clone(), definition)));
        }
        let settings = owners.iter().map(|(name, owner)| (name.clone(), owner.settings.clone())).collect();
        let tenancy = Tenancy { owners: settings, classes: config.host.classes.clone() };
        Ok(Rc::new(Self {
            reservable: config.host.reservable,
            network: config.host.network.clone(),
            tenancy,
            owners,
            templates: config.templates.clone(),
        }))
    }
}
