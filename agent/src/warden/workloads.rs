//! Following workloads as they come and go, and the cluster's word on pods.

use super::change::{Edits, Mode};
use super::matching::{Matcher, Matches};
use super::terms::Terms;
use super::{Answer, Warden};
use crate::cgroups;
use crate::cluster::News;
use crate::directory::{Directory, Finding};
use crate::inputs::Input;
use anyhow::{Context, Result};
use pathwarden_api::Changed;
use pathwarden_bpf::CgroupId;
use pathwarden_policies::workloads::pods;
use pathwarden_policies::{Bandwidth, CgroupPath, PathName};
use std::rc::Rc;
use std::time::Duration;
use tokio::sync::oneshot;

impl Warden {
    /// Adds what follows from `edits` for the paths with selectors. `None` if nothing can.
    pub(super) fn match_up(
        &mut self,
        edits: &mut Edits,
        terms: &Rc<Terms>,
        mode: Mode,
    ) -> Result<Option<Matches>> {
        let kinds: Vec<_> =
            edits.values().filter_map(|new| Some(new.as_ref()?.settings.selector.as_ref()?.kind)).collect();
        let is_own = |(name, new): (&PathName, &Option<_>)| {
            let old = self.paths.get(name).map(|path| &path.definition);
            old.into_iter().chain(new).all(|definition| definition.settings.is_own())
        };
        let is_apart = !edits.is_empty() && Rc::ptr_eq(terms, &self.terms) && edits.iter().all(is_own);
        if is_apart || (kinds.is_empty() && self.matches.places.is_empty() && self.cluster.is_none()) {
            return Ok(None);
        }
        if self.directory.is_none() {
            let directory = Directory::open(self.desk.clone()).context("cannot watch for workloads")?;
            self.inputs.add(&directory, Input::Workloads)?;
            self.directory = Some(directory);
        }
        self.directory.iter_mut().for_each(|directory| kinds.iter().for_each(|&kind| directory.want(kind)));

        // No file or record defines the path for a match, and that is no reason for it to go.
        edits.retain(|name, new| new.is_some() || !self.matches.sources.contains_key(name));
        let Some(directory) = &self.directory else { return Ok(None) };
        let (more, matches) = Matcher::run(self, directory, terms, edits, mode != Mode::Lenient);
        edits.extend(more);
        Ok(Some(matches))
    }

    pub(super) fn close_idle_directory(&mut self) {
        let is_idle = self.matches.places.is_empty() && self.cluster.is_none();
        self.directory.take_if(|_| is_idle).into_iter().for_each(|directory| self.inputs.remove(directory));
        for (changed, reply) in self.waiting.extract_if(.., |_| is_idle) {
            let _ = reply.send(Answer::From(Duration::ZERO, serde_json::json!(changed)));
        }
    }

    pub(super) fn follow_workloads(&mut self) {
        self.directory.iter_mut().for_each(Directory::follow);
        self.match_again();
    }

    pub fn learn(&mut self, cgroup: &CgroupPath, id: CgroupId, finding: Finding) {
        self.directory.iter_mut().for_each(|directory| directory.learn(cgroup, id, finding.clone()));
        self.match_again();
    }

    pub fn hear(&mut self, news: News) {
        if self.cluster.as_mut().is_some_and(|cluster| cluster.hear(news)) {
            self.match_again();
        }
    }

    pub(super) fn match_again(&mut self) {
        let (changed, in_force) =
            match self.change(Edits::new(), self.terms.clone(), Mode::Lenient, |_| Ok(())) {
                Ok(outcome) => outcome,
                Err(failure) => {
                    self.matches.problems = vec![format!("selectors are not followed: {failure}")];
                    Default::default()
                }
            };
        for path in &changed.paths {
            tracing::info!(path = %path.name, cgroup = path.cgroup.as_ref().map(CgroupPath::as_str), state = %path.state, "matched");
        }
        changed.released.iter().for_each(|name| tracing::info!(path = %name, "its workload has gone"));
        for (asked, reply) in std::mem::take(&mut self.waiting) {
            let _ = reply.send(self.once_matched((asked, in_force)));
        }
    }

    /// The reply to a change. It waits while the names that its selectors need are being asked for.
    pub(super) fn once_matched(&mut self, (mut changed, in_force): (Changed, Duration)) -> Answer {
        let selectors: Vec<_> = changed
            .paths
            .iter()
            .map(|path| &path.name)
            .filter(|name| self.matches.places.contains_key(name))
            .collect();
        if !selectors.is_empty() && self.directory.as_ref().is_some_and(Directory::is_asking) {
            let (reply, answer) = oneshot::channel();
            self.waiting.push((changed, reply));
            return Answer::Later(answer);
        }
        if !selectors.is_empty() {
            let mut names: std::collections::BTreeSet<_> =
                changed.paths.iter().map(|path| &path.name).collect();
            let made: Vec<_> = self
                .matches
                .sources
                .iter()
                .filter(|(_, source)| names.contains(source))
                .map(|pair| pair.0)
                .collect();
            names.extend(made);
            changed.paths = names.into_iter().filter_map(|name| self.view(name)).collect();
        }
        Answer::From(in_force, serde_json::json!(changed))
    }

    pub(super) fn offer_cpu(&mut self) {
        let Some(cluster) = &mut self.cluster else { return };
        let is_pod = |(_, source): &(_, &PathName)| self.terms.templates.contains_key(source);
        let bookings = self.matches.sources.iter().filter(is_pod).filter_map(|(name, _)| self.book.get(name));
        let reservable =
            if self.attachment.check().is_ok() { self.book.reservable() } else { Bandwidth::ZERO };
        let free: Vec<_> =
            cgroups::online_cpus().iter().map(|&cpu| reservable - self.book.booked_on(cpu)).collect();
        let templates = self.terms.templates.values().map(|template| &template.settings);
        cluster.offer(pods::capacity(
            &free,
            reservable,
            bookings.map(|booking| booking.reservation.bandwidth()),
            templates,
        ));
    }
}
