//! Starting, with whatever an earlier agent left in force, and stopping.

use super::Warden;
use super::change::{Edits, Mode};
use super::plan::Plan;
use crate::Options;
use crate::attachment::Attachment;
use crate::daemon::Desk;
use crate::home::Home;
use crate::inputs::{Input, Inputs};
use crate::ledger::Ledger;
use crate::store::Store;
use crate::watch::Watcher;
use anyhow::{Context, Result};
use pathwarden_api::host;
use pathwarden_policies::admission::Book;
use pathwarden_policies::{Bandwidth, HostSettings};
use std::collections::BTreeSet;

impl Warden {
    pub fn start(options: &Options, desk: Desk) -> Result<Self> {
        let mut store = Store::open(&options.state_dir)?;
        let mut warden = Self {
            config_dir: options.config.clone(),
            config: Default::default(),
            good_config: store.good_config(),
            config_problem: None,
            records: store.records().context("cannot read the stored paths")?,
            store,
            paths: Default::default(),
            by_cgroup: Default::default(),
            book: Book::new(HostSettings::default().reservable),
            unadmitted: Default::default(),
            cut: Default::default(),
            jobs: Default::default(),
            orphans: Default::default(),
            attachment: Attachment::inherit(),
            kernel: Default::default(),
            ledger: Ledger::open(),
            cgroup_names: Default::default(),
            home: Home::of_this_host(),
            watcher: Watcher::new().context("cannot watch cgroups")?,
            inputs: Inputs::new().context("cannot listen for kernel events")?,
            desk,
            metrics: Ok(None),
        };
        warden.store.problems().for_each(|problem| tracing::error!("{problem}"));
        warden.inputs.add(&warden.watcher, Input::Cgroups)?;
        warden.inherit_scheduler()?;
        warden.load_settings()?;
        warden.tidy()?;
        warden.resume_jobs();
        Ok(warden)
    }

    fn inherit_scheduler(&mut self) -> Result<()> {
        let Some(live) = &self.attachment.live else { return Ok(()) };
        self.inputs.add(&live.events, Input::Scheduler)?;
        // It may have been ejected while no agent ran.
        self.follow_scheduler();
        if self.attachment.live.is_some() && host::ours_is_loaded() {
            tracing::info!("scheduler adopted");
        } else {
            self.attachment.live = None;
            self.attachment.retry_at_once();
        }
        Ok(())
    }

    fn load_settings(&mut self) -> Result<()> {
        if self.reload(Mode::Lenient).is_err() {
            let problem = self.config_problem.take();
            self.use_files(self.good_config.files.clone(), Mode::Lenient)
                .context("the stored settings contradict each other")?;
            self.config_problem = problem;
        }
        Ok(())
    }

    /// Takes charge of the paths in an inherited scheduler. Those that nothing defines now are to go.
    pub(super) fn adopt(&mut self, edits: &mut Edits) {
        self.kernel = Default::default();
        let Some(scheduler) = self.attachment.scheduler() else { return };
        for id in scheduler.cgroups() {
            let Ok(Some(found)) = scheduler.installed(id) else { continue };
            // A crash can leave one name on two cgroups. `tidy` removes the other.
            if self.kernel.paths.contains_key(&found.name) {
                continue;
            }
            let defined = edits.entry(found.name.clone()).or_default().as_ref();
            let cgroup = defined.and_then(|definition| definition.settings.cgroup.clone());
            let cgroup = cgroup.unwrap_or_else(|| self.home.cgroup_for(&found.name));
            for server in &found.servers {
                self.kernel.deployment.adopt(&found.name, &cgroup, server.server, server.id, server.end);
            }
            self.kernel.paths.insert(found.name, (id, Some(found.reservation)));
        }
    }

    /// Removes what earlier agents left that no path needs.
    fn tidy(&mut self) -> Result<()> {
        if let Some(scheduler) = self.attachment.scheduler() {
            let known: BTreeSet<_> = self.kernel.paths.values().map(|placed| placed.0).collect();
            scheduler
                .cgroups()
                .into_iter()
                .filter(|id| !known.contains(id))
                .try_for_each(|id| scheduler.remove_path(id))?;
            let known: BTreeSet<_> = self.kernel.withheld.values().collect();
            let stale = scheduler.withholding().into_iter().filter(|id| !known.contains(id));
            stale.into_iter().try_for_each(|id| scheduler.withhold(id, Bandwidth::ZERO))?;
        } else if self.book.is_empty() || self.attachment.switch.is_off() {
            self.attachment.detach()?;
        }
        self.home.residents().iter().for_each(|cgroup| self.orphan(cgroup));
        self.ledger.keep_only(|name| self.paths.contains_key(name));
        self.deploy(Plan::default());
        Ok(())
    }

    /// Leaves everything in force for the next agent.
    pub fn step_aside(&mut self) {
        self.sample_all();
        self.ledger.save();
        tracing::info!("exiting; reservations stay in force");
    }

    /// Returns the host to stock. Definitions stay stored, and processes go on.
    pub fn shut_down(&mut self) -> Result<()> {
        self.sample_all();
        self.attachment.detach()?;
        self.note_all_standings();
        self.ledger.save();
        self.home.leave();
        tracing::info!("stopped");
        Ok(())
    }
}
