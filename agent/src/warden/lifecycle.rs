//! Starting, with whatever an earlier agent left in force, and stopping.

use super::Warden;
use super::change::{Edits, Mode};
use super::plan::Plan;
use super::terms::Terms;
use crate::Options;
use crate::accounting::Accounting;
use crate::attachment::Attachment;
use crate::cluster::Cluster;
use crate::desk::Desk;
use crate::home::Home;
use crate::inputs::{Input, Inputs};
use crate::ledger::Ledger;
use crate::store::Store;
use crate::watch::Watcher;
use anyhow::{Context, Result};
use pathwarden_host::{self as host, knobs};
use pathwarden_policies::admission::Book;
use pathwarden_policies::{Bandwidth, HostSettings, OwnerName};
use std::collections::BTreeSet;

impl Warden {
    pub fn start(options: &Options, desk: Desk) -> Result<Self> {
        let mut store = Store::open(&options.state_dir)?;
        let mut warden = Self {
            config_dir: options.config.clone(),
            config: Default::default(),
            good_config: store.good_config(),
            config_problem: None,
            records: store.paths().context("cannot read the stored paths")?,
            owner_records: store.owners().context("cannot read the stored owners")?,
            store,
            terms: Terms::of(&Default::default(), &Default::default())?,
            holdings: Default::default(),
            metered: 0,
            instances: Default::default(),
            tenures: Default::default(),
            by_id: Default::default(),
            unjudged: Default::default(),
            unsettled: Default::default(),
            quota_knobs: Default::default(),
            troubles: Default::default(),
            vigil: Default::default(),
            reaps: Default::default(),
            counter: 0,
            is_off: host::OffSwitch::of_this_host().is_off(),
            accounting: Accounting::inherit(),
            paths: Default::default(),
            by_cgroup: Default::default(),
            book: Book::new(HostSettings::default().reservable),
            unadmitted: Default::default(),
            cut: Default::default(),
            jobs: Default::default(),
            orphans: Default::default(),
            matches: Default::default(),
            directory: None,
            cluster: options.kubernetes_node.as_ref().map(|node| Cluster::join(node, &desk)).transpose()?,
            waiting: Vec::new(),
            reload_systemd_at: None,
            attachment: Attachment::inherit(),
            network: Default::default(),
            graph: Default::default(),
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
        warden.inputs.add(&warden.desk, Input::Desk)?;
        warden.desk.latest_event.send_replace(warden.ledger.events.back().map_or(0, |event| event.sequence));
        warden.home.close_workshops();
        warden.give_back_knobs(|_, _| true);
        warden.inherit()?;
        warden.sample_host();
        warden.load_settings()?;
        warden.tidy()?;
        warden.resume_jobs();
        // What fell due while no agent ran is acted on here.
        warden.act();
        warden.give_back_knobs(|id, knob| {
            let of_path = warden.by_id.get(&id).map(|name| &warden.tenures[name].turned);
            let of_owner = || warden.quota_knobs.values().find(|quota| quota.0 == id).map(|quota| &quota.1);
            of_path.or_else(of_owner).is_some_and(|turned| turned.contains_key(&knob))
        });
        Ok(warden)
    }

    fn give_back_knobs(&self, is_wanted: impl Fn(u64, knobs::Knob) -> bool) {
        knobs::give_back_unless(is_wanted)
            .unwrap_or_else(|error| tracing::error!("cannot put a cgroup's setting back: {error}"));
    }

    fn inherit(&mut self) -> Result<()> {
        match &self.accounting.hooks {
            Some(hooks) => self.inputs.add(&hooks.bell, Input::Bell)?,
            // A scheduler meters into the accounts that it was loaded with.
            None => self.attachment.live = None,
        }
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
            let cgroup = defined.map(|definition| self.home.cgroup_for(&found.name, &definition.settings));
            let cgroup =
                cgroup.unwrap_or_else(|| self.home.cgroup_of(&OwnerName::default()).child_for(&found.name));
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
        } else if !self.needs_scheduler() {
            self.attachment.detach()?;
        }
        match self.accounting.accounts() {
            Some(accounts) => accounts
                .cgroups()
                .into_iter()
                .filter(|id| !self.by_id.contains_key(id))
                .for_each(|id| accounts.close_account(id)),
            None => host::detach_accounts()?,
        }
        self.home.residents().iter().for_each(|cgroup| self.orphan(cgroup));
        self.ledger.edit().paths.retain(|name, _| self.paths.contains_key(name));
        self.deploy(Plan::default());
        Ok(())
    }

    /// Leaves everything in force for the next agent.
    pub fn step_aside(&mut self) {
        self.sample_all();
        self.ledger.save();
        tracing::info!("exiting; reservations and limits stay in force");
    }

    /// Returns the host to stock. Definitions stay stored, and processes go on.
    pub fn shut_down(&mut self) -> Result<()> {
        self.lose_scheduler();
        self.close_gate();
        self.lose_hooks();
        self.ledger.save();
        self.home.close_workshops();
        let returned = host::return_to_stock();
        self.home.leave();
        tracing::info!("stopped");
        returned.context("cannot return the host to stock")
    }
}
