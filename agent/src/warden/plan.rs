//! Entering paths in the admission book.

use super::{Path, Warden};
use crate::cgroups;
use pathwarden_policies::admission::{Move, Refusal, Request, Server};
use pathwarden_policies::{CgroupPath, PathName};
use std::collections::{BTreeMap, BTreeSet};

/// What has changed in the book, for `deploy` to carry out.
#[derive(Default)]
pub(super) struct Plan {
    /// Paths whose state in the kernel may be out of date.
    pub touched: BTreeSet<PathName>,
    /// Those of them that gave up their servers.
    pub rebooked: BTreeSet<PathName>,
    /// Paths with other settings, whose booking may be as it was.
    pub restated: BTreeSet<PathName>,
    /// Paths that change because their workloads have.
    pub implied: BTreeSet<PathName>,
    pub moves: Vec<Move>,
    pub refused: Vec<(PathName, Refusal)>,
    /// Cgroups that paths have left, above which less may need withholding.
    pub vacated: Vec<CgroupPath>,
    pub has_new_terms: bool,
    /// Whether there may be room that there was not.
    pub has_freed: bool,
}

impl Path {
    pub(super) fn request(&self) -> Option<Request> {
        let (cgroup, caps) = (self.cgroup.clone(), self.caps.clone());
        Some(Request { reservation: self.reservation()?, cpus: cgroups::cpus(&cgroup), cgroup, caps })
    }
}

impl Warden {
    /// The servers that `name` has for this very request, from this agent or an earlier one.
    fn servers_for(&self, name: &PathName, request: &Request) -> Option<Vec<Server>> {
        match (self.book.get(name), self.kernel.paths.get(name)) {
            (Some(booking), _) => {
                let same = booking.reservation == request.reservation && booking.cgroup == request.cgroup;
                same.then(|| booking.servers.clone())
            }
            (None, Some((_, installed))) => {
                (*installed == Some(request.reservation)).then(|| self.kernel.deployment.servers(name))
            }
            (None, None) => None,
        }
    }

    pub(super) fn unbook(&mut self, name: &PathName, plan: &mut Plan) {
        plan.has_freed |= self.book.get(name).is_some();
        self.book.release(name);
        plan.touched.insert(name.clone());
        plan.rebooked.insert(name.clone());
    }

    /// Books `paths`. Those whose servers still fit keep them; the rest are admitted by class, then by age.
    pub(super) fn book_all(&mut self, paths: &BTreeMap<PathName, Path>, plan: &mut Plan) {
        let mut pending = Vec::new();
        for (name, path) in paths {
            plan.touched.insert(name.clone());
            let request = path.request();
            let may_keep = request.as_ref().filter(|_| !plan.rebooked.contains(name));
            let servers = may_keep.and_then(|request| Some((request, self.servers_for(name, request)?)));
            if !servers.is_some_and(|(request, servers)| self.book.keep(name, request, servers)) {
                self.unbook(name, plan);
                let rank = (self.terms.tenancy.class_of(&path.settings().owner), path.definition.born);
                pending.extend(request.map(|request| (rank, name, request)));
            }
        }
        pending.sort_by_key(|&(rank, name, _)| (rank, name));
        for (_, name, request) in pending {
            match self.book.admit(name, &request) {
                Ok(moves) => plan.moves.extend(moves),
                Err(refusal) => plan.refused.push((name.clone(), refusal)),
            }
        }
    }

    pub(super) fn copies_of<'a>(
        &self,
        names: impl IntoIterator<Item = &'a PathName>,
    ) -> BTreeMap<PathName, Path> {
        names.into_iter().filter_map(|name| Some((name.clone(), self.paths.get(name)?.clone()))).collect()
    }

    /// Makes the book's changes stand, and offers what they have freed to the paths that wait.
    pub(super) fn commit(&mut self, plan: &mut Plan) {
        if plan.has_freed {
            let waiting = self.copies_of(self.unadmitted.keys().filter(|name| !plan.touched.contains(name)));
            self.book_all(&waiting, plan);
        }
        self.book.commit();
        let refused: BTreeMap<_, _> =
            plan.refused.iter().map(|(name, refusal)| (name, refusal.to_string())).collect();
        for name in &plan.touched {
            let Some(reason) = refused.get(name) else {
                self.unadmitted.remove(name);
                continue;
            };
            if self.unadmitted.insert(name.clone(), reason.clone()).is_none() {
                tracing::warn!(path = %name, "not admitted: {reason}");
            }
        }
    }
}
