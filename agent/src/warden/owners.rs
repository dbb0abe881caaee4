//! Changing owners, and saying what owners and templates have used.

use super::Warden;
use super::change::{Edits, Mode};
use super::terms::Terms;
use crate::definition::{Definition, born_now};
use crate::ledger::{Figures, Sums, add};
use crate::record::{Kind, Record};
use pathwarden_api::{Edit, Failure, OwnerView, Owners, TemplateView};
use pathwarden_policies::config::Entry;
use pathwarden_policies::owners::{Allowance, OwnerSettings};
use pathwarden_policies::{OwnerName, PathName, Settings};
use std::collections::{BTreeMap, BTreeSet};
use strum::IntoEnumIterator;

pub(super) fn no_owner(name: &OwnerName) -> Failure {
    Failure::NotFound {
        message: format!("there is no owner \"{name}\"; `pathctl owner list` shows those there are"),
    }
}

impl Warden {
    fn put_owner(
        &mut self,
        name: &OwnerName,
        record: Option<Record>,
        dry_run: bool,
    ) -> Result<Owners, Failure> {
        let mut records = self.owner_records.clone();
        let old = records.remove(name);
        records.extend(record.clone().map(|record| (name.clone(), record)));
        let terms = Terms::of(&self.config, &records)?;
        if let Some(owner) = terms.owners.get(name) {
            self.config.check_owner(name, &owner.settings).map_err(Failure::invalid)?;
        }
        self.change(Edits::new(), terms.clone(), Mode::asked(dry_run), |store| {
            store.replace(name, old.as_ref(), record.as_ref())
        })?;
        if !dry_run {
            tracing::info!(owner = %name, settings = ?record.as_ref().map(|record| &*record.settings), "set");
            self.owner_records = records;
        }
        let view =
            terms.owners.get(name).map(|owner| self.describe_owner(name, Some(owner), &Figures::new()));
        Ok(Owners {
            owners: view.into_iter().collect(),
            templates: Vec::new(),
            host_cpu_seconds: BTreeMap::new(),
        })
    }

    pub(super) fn create_owner(
        &mut self,
        Edit { name, settings, dry_run }: Edit<OwnerName>,
    ) -> Result<Owners, Failure> {
        OwnerSettings::from_keys(&settings)?;
        if self.terms.owners.contains_key(&name) {
            return Err(Failure::refused(format!(
                "owner \"{name}\" already exists; `pathctl owner set` changes it"
            )));
        }
        if self.owner_records.contains_key(&name) {
            return Err(Failure::refused(super::requests::dormant_override("owner", &name)));
        }
        self.put_owner(&name, Some(Record::new(Kind::Owner, born_now(), settings)), dry_run)
    }

    pub(super) fn set_owner(
        &mut self,
        Edit { name, settings, dry_run }: Edit<OwnerName>,
    ) -> Result<Owners, Failure> {
        OwnerSettings::check_names(&settings)?;
        self.terms.owners.get(&name).ok_or_else(|| no_owner(&name))?;
        self.put_owner(&name, Record::changed(self.owner_records.get(&name), born_now(), &settings), dry_run)
    }

    pub(super) fn release_owner(&mut self, name: &OwnerName, dry_run: bool) -> Result<Owners, Failure> {
        if let Some(Entry { location, .. }) = self.config.owners.get(name) {
            return Err(Failure::refused(format!(
                "owner \"{name}\" is defined at {location}; remove it there and reload"
            )));
        }
        self.owner_records.get(name).ok_or_else(|| no_owner(name))?;
        self.put_owner(name, None, dry_run)
    }

    /// Drops the figures of owners and templates that have gone.
    pub(super) fn prune_ledger(&mut self) {
        let exists = |owner: &OwnerName| {
            owner.is_root()
                || self.terms.owners.contains_key(owner)
                || self.holdings.of(owner) != Default::default()
        };
        let books = self.ledger.edit();
        books.owners.retain(|owner, _| exists(owner));
        books
            .templates
            .retain(|name, _| self.terms.templates.contains_key(name) || self.instances.contains_key(name));
        books.templates.values_mut().for_each(|owners| owners.retain(|owner, _| exists(owner)));
    }

    fn describe_owner(
        &self,
        name: &OwnerName,
        definition: Option<&Definition<OwnerSettings>>,
        levels: &Figures,
    ) -> OwnerView {
        let (holding, settings) =
            (self.holdings.of(name), definition.map(|owner| owner.settings.clone()).unwrap_or_default());
        OwnerView {
            name: name.clone(),
            file: definition.and_then(|owner| Some(owner.location.as_ref()?.to_string())),
            class: settings.class,
            settings: definition.map(|owner| owner.keys.clone()).unwrap_or_default(),
            overrides: definition.map(|owner| owner.overrides.clone()).unwrap_or_default(),
            quota: settings.quota.in_base(),
            held: Allowance::iter()
                .map(|allowance| (allowance, allowance.in_base(holding.of(allowance))))
                .collect(),
            usage: self.ledger.owners.get(name).unwrap_or(&Sums::default()).usage(levels),
        }
    }

    /// The levels of all paths, summed by `key`.
    fn levels_by<K: Ord>(&self, key: impl Fn(crate::ledger::Payer) -> Option<K>) -> BTreeMap<K, Figures> {
        let mut sums = BTreeMap::<K, Figures>::new();
        for (name, path) in &self.paths {
            key(path.payer())
                .into_iter()
                .for_each(|key| add(sums.entry(key).or_default(), &self.own_levels(name, path)));
        }
        sums
    }

    pub fn templates(&self) -> Vec<TemplateView> {
        let mut levels = self.levels_by(|payer| Some((payer.template?, payer.owner)));
        let counted = self
            .ledger
            .templates
            .iter()
            .flat_map(|(name, owners)| owners.keys().map(move |owner| (name, owner)));
        let unused =
            self.terms.templates.iter().filter(|(name, _)| !self.ledger.templates.contains_key(name));
        let all: BTreeSet<_> =
            counted.chain(unused.map(|(name, template)| (name, &template.settings.path.owner))).collect();
        let view = |(name, owner): (&PathName, &OwnerName)| {
            let sums = self
                .ledger
                .templates
                .get(name)
                .and_then(|owners| owners.get(owner))
                .cloned()
                .unwrap_or_default();
            let is_reserved = self
                .terms
                .templates
                .get(name)
                .is_some_and(|template| template.settings.path.reservation.is_some());
            TemplateView {
                name: name.clone(),
                owner: owner.clone(),
                running: self.instances.get(name).and_then(|owners| owners.get(owner)).copied().unwrap_or(0),
                started: sums.started,
                usage: sums.usage(&levels.remove(&(name.clone(), owner.clone())).unwrap_or_default()),
                shortfall_seconds: sums.shortfall(is_reserved),
                wakes: sums.wakes(),
                actions: sums.actions,
            }
        };
        all.into_iter().map(view).collect()
    }

    pub fn owners(&mut self, only: Option<&OwnerName>) -> Result<Owners, Failure> {
        self.sample_host();
        let is_wanted = |owner: &OwnerName| only.is_none_or(|only| only == owner);
        let (root, mut levels) =
            (OwnerName::default(), self.levels_by(|payer| Some(payer.owner).filter(is_wanted)));
        let mut names: BTreeSet<_> =
            self.terms.owners.keys().chain(self.holdings.owners()).chain([&root]).collect();
        let mut templates = self.templates();
        if let Some(only) = only {
            names = [names.take(only).ok_or_else(|| no_owner(only))?].into();
            templates.retain(|template| template.owner == *only);
        }
        let view = |name| {
            self.describe_owner(name, self.terms.owners.get(name), &levels.remove(name).unwrap_or_default())
        };
        Ok(Owners {
            owners: names.into_iter().map(view).collect(),
            templates,
            host_cpu_seconds: self.ledger.host.view(),
        })
    }
}
