//! Taking the files into use.

use super::Warden;
use super::change::{Edits, Mode, Outcome};
use super::terms::Terms;
use crate::definition::{Definition, born_now};
use crate::metrics::Endpoint;
use crate::record::Record;
use crate::store::GoodConfig;
use pathwarden_api::Failure;
use pathwarden_host::files;
use pathwarden_policies::PathName;
use pathwarden_policies::config::{Config, SourceFile};
use std::collections::BTreeSet;
use std::net::SocketAddr;

impl Warden {
    /// The definition that `name` has with the files in use and `record`.
    pub(super) fn define(
        &self,
        name: &PathName,
        record: Option<&Record>,
    ) -> Result<Option<Definition>, Failure> {
        define(name, &self.config, &self.good_config, record)
    }

    pub(super) fn read_files(&self) -> Result<Vec<SourceFile>, Failure> {
        match self.config_dir.try_exists() {
            Ok(false) => Ok(Vec::new()),
            _ => files::read(std::slice::from_ref(&self.config_dir)).map_err(Failure::invalid),
        }
    }

    pub(super) fn use_files(&mut self, files: Vec<SourceFile>, mode: Mode) -> Outcome {
        let config = Config::parse(&files).map_err(Failure::invalid)?;
        config.check_quotas().map_err(Failure::refused)?;
        let terms = Terms::of(&config, &self.owner_records)?;
        let today = born_now();
        let born = config
            .paths
            .keys()
            .map(|name| (name.clone(), self.good_config.born.get(name).copied().unwrap_or(today)));
        let good = GoodConfig { born: born.collect(), files };

        let mut edits = Edits::new();
        let names: BTreeSet<&PathName> =
            config.paths.keys().chain(self.paths.keys()).chain(self.records.keys()).collect();
        for name in names {
            let definition = define(name, &config, &good, self.records.get(name))?;
            let old = self.paths.get(name).map(|path| &path.definition);
            // One that has only moved in its file is no change.
            let moved = old
                .zip(definition.as_ref())
                .map(|(old, new)| Definition { location: new.location.clone(), ..old.clone() });
            if definition.as_ref() != moved.as_ref().or(old) {
                edits.insert(name.clone(), definition);
            }
        }
        if mode == Mode::Lenient {
            self.adopt(&mut edits);
        }

        let (old_address, unsaved) = (self.config.host.metrics, good != self.good_config);
        if mode != Mode::DryRun {
            self.serve_metrics(config.host.metrics);
        }
        let outcome = match &self.metrics {
            Err(problem) if mode == Mode::Strict && config.host.metrics != old_address => {
                Err(Failure::refused(problem))
            }
            _ => self.change(edits, terms, mode, |store| {
                match unsaved.then(|| store.save_good_config(&good)) {
                    // A full disk must not keep reservations from coming back at boot.
                    Some(Err(error)) if mode == Mode::Lenient => {
                        tracing::error!("{error:#}");
                        Ok(())
                    }
                    saved => saved.unwrap_or(Ok(())),
                }
            }),
        };
        match (&outcome, mode) {
            (_, Mode::DryRun) => {}
            (Ok(_), _) => {
                for (name, entry) in &config.paths {
                    self.paths
                        .get_mut(name)
                        .into_iter()
                        .for_each(|path| path.definition.location = Some(entry.location.clone()));
                }
                (self.config, self.good_config, self.config_problem) = (config, good, None);
                self.store.check_config_again();
            }
            (Err(_), _) => self.serve_metrics(old_address),
        }
        outcome
    }

    fn serve_metrics(&mut self, address: Option<SocketAddr>) {
        if self.metrics.as_ref().is_ok_and(|open| open.as_ref().map(|endpoint| endpoint.asked) == address) {
            return;
        }
        // The new address may overlap the old, so that closes first.
        self.metrics = Ok(None);
        let opened = address.map(|address| Endpoint::open(address, self.desk.clone())).transpose();
        self.metrics =
            opened.map_err(|error| format!("{error:#}")).inspect_err(|problem| tracing::error!("{problem}"));
    }

    pub(super) fn reload(&mut self, mode: Mode) -> Outcome {
        let outcome = self.read_files().and_then(|files| self.use_files(files, mode));
        if let (Err(failure), Mode::Strict | Mode::Lenient) = (&outcome, mode) {
            let problem =
                format!("the last good settings are in use, because the files were refused: {failure}");
            tracing::error!("{problem}");
            self.config_problem = Some(problem);
        }
        outcome
    }

    pub fn reload_and_log(&mut self) {
        if let Ok((changed, _)) = self.reload(Mode::Strict) {
            tracing::info!(changed = changed.paths.len(), released = changed.released.len(), "reloaded");
        }
    }
}

fn define(
    name: &PathName,
    config: &Config,
    good: &GoodConfig,
    record: Option<&Record>,
) -> Result<Option<Definition>, Failure> {
    Definition::of(name, config.paths.get(name).zip(good.born.get(name).copied()), record)
}
