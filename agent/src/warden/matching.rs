//! Which workload each selector has, and the paths that are made for matches.
//!
//! This is worked out afresh from the definitions and the directory, so it does not depend on what
//! came first. A cgroup goes to the path that names it most exactly: by `cgroup`, then by a selector,
//! then by its pod's annotation, and last to one with `each`.

use super::Warden;
use super::change::Edits;
use super::terms::Terms;
use crate::cluster::Cluster;
use crate::definition::Definition;
use crate::directory::Directory;
use crate::interfaces;
use pathwarden_api::Origin;
use pathwarden_policies::owners::Holdings;
use pathwarden_policies::workloads::Selector;
use pathwarden_policies::workloads::pods::Claim;
use pathwarden_policies::{CgroupPath, Invalid, PathName, TemplateSettings};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
pub(super) struct Matches {
    /// The cgroup of every path that has a selector.
    pub places: BTreeMap<PathName, CgroupPath>,
    /// What made each path that nothing defines by name.
    pub sources: BTreeMap<PathName, PathName>,
    pub notes: BTreeMap<PathName, String>,
    pub problems: Vec<String>,
    /// The edits that nobody asked for. Those that do not fit wait, and refuse nothing.
    pub implied: BTreeSet<PathName>,
    /// How many have a path from each template.
    pods: BTreeMap<PathName, u64>,
}

impl Matches {
    pub(super) fn pods_of(&self, template: &PathName) -> u64 {
        self.pods.get(template).copied().unwrap_or(0)
    }
}

pub(super) struct Matcher<'a> {
    warden: &'a Warden,
    directory: &'a Directory,
    terms: &'a Terms,
    asked: &'a Edits,
    /// Whether what is asked for is refused as a whole if it does not fit.
    is_strict: bool,
    taken: BTreeMap<CgroupPath, PathName>,
    holdings: Holdings,
    edits: Edits,
    found: Matches,
}

impl<'a> Matcher<'a> {
    /// Returns the edits that follow from those `asked` for. None of those is of a path for a match.
    pub(super) fn run(
        warden: &'a Warden,
        directory: &'a Directory,
        terms: &'a Terms,
        asked: &'a Edits,
        is_strict: bool,
    ) -> (Edits, Matches) {
        let named = asked
            .iter()
            .filter_map(|(name, new)| Some((new.as_ref()?.settings.cgroup.clone()?, name.clone())));
        let (taken, holdings, edits, found) =
            (named.collect(), warden.holdings.clone(), Edits::new(), Matches::default());
        let mut matcher = Self { warden, directory, terms, asked, is_strict, taken, holdings, edits, found };

        let names: BTreeSet<_> = warden.matches.places.keys().chain(asked.keys()).collect();
        let selecting = names.into_iter().filter_map(|name| {
            let definition = matcher.definition(name)?;
            Some((name, definition, definition.settings.selector.as_ref()?))
        });
        let (mut each, mut single): (Vec<_>, Vec<_>) =
            selecting.partition(|(_, definition, _)| definition.settings.each);
        [&mut single, &mut each].into_iter().for_each(|all| {
            all.sort_by_key(|(_, definition, selector)| (selector.literal().is_none(), definition.born))
        });

        single
            .into_iter()
            .for_each(|(name, definition, selector)| matcher.match_one(name, definition, selector));
        warden.cluster.iter().for_each(|cluster| matcher.match_pods(cluster));
        each.into_iter()
            .for_each(|(name, definition, selector)| matcher.match_each(name, definition, selector));
        let ended = warden.matches.sources.keys().filter(|name| !matcher.found.sources.contains_key(name));
        matcher.edits.extend(ended.filter(|name| !asked.contains_key(name)).map(|name| (name.clone(), None)));
        (matcher.edits, matcher.found)
    }

    /// What a file or a command will have defined by this name.
    fn definition(&self, name: &PathName) -> Option<&'a Definition> {
        let standing = || self.warden.paths.get(name).map(|path| &path.definition);
        self.asked
            .get(name)
            .map_or_else(standing, Option::as_ref)
            .filter(|found| found.origin != Origin::Match)
    }

    fn holder(&self, cgroup: &CgroupPath) -> Option<&PathName> {
        let stays = |name: &&PathName| {
            !self.asked.contains_key(name) && !self.warden.matches.places.contains_key(name)
        };
        self.taken.get(cgroup).or(self.warden.by_cgroup.get(cgroup).filter(stays))
    }

    fn is_as_wanted(&self, name: &PathName, definition: &Definition) -> bool {
        self.warden.paths.get(name).is_some_and(|path| path.definition == *definition)
    }

    fn place(&mut self, name: &PathName, definition: &Definition, cgroup: Option<&CgroupPath>) {
        let cgroup = cgroup.cloned().unwrap_or_else(|| CgroupPath::nowhere(name));
        let source = self.found.sources.get(name).unwrap_or(name);
        if self.warden.matches.places.get(name) != Some(&cgroup) || !self.is_as_wanted(name, definition) {
            self.found.implied.extend((!self.asked.contains_key(source)).then(|| name.clone()));
            self.edits.insert(name.clone(), Some(definition.clone()));
        }
        self.taken.insert(cgroup.clone(), name.clone());
        self.found.places.insert(name.clone(), cgroup);
    }

    /// Of several matches it has the oldest, so that a replacement takes over when that one goes.
    fn match_one(&mut self, name: &PathName, definition: &Definition, selector: &Selector) {
        let all = self.directory.matches(selector);
        let free: Vec<_> = all.iter().filter(|(cgroup, _)| self.holder(cgroup).is_none()).collect();
        let note = match (&free[..], all.first().and_then(|(cgroup, _)| self.holder(cgroup))) {
            ([], None) => Some(format!("nothing that runs matches {selector}")),
            ([], Some(holder)) => Some(format!("what matches {selector} belongs to path \"{holder}\"")),
            ([_], _) => None,
            ([(_, oldest), ..], _) => Some(format!(
                "{selector} has {} matches, and this is only the oldest, {:?}; each=true makes a path for each",
                free.len(),
                oldest.name
            )),
        };
        self.found.notes.extend(note.map(|note| (name.clone(), note)));
        self.place(name, definition, free.first().map(|(cgroup, _)| *cgroup));
    }

    fn match_each(&mut self, source: &PathName, definition: &Definition, selector: &Selector) {
        self.place(source, definition, None);
        let all = self.directory.matches(selector);
        let (is_unmatched, made) = (all.is_empty(), self.found.sources.len());
        let keys = definition.keys.clone().without("each");
        let Ok(model) = Definition::for_match(keys, definition.born, definition.location.clone()) else {
            return;
        };
        for (cgroup, workload) in all {
            if let Err(cause) = self.derive(source, source.for_workload(&workload.name), &model, cgroup) {
                self.found.problems.push(format!(
                    "{} {:?} has no path from \"{source}\": {cause}",
                    workload.kind, workload.name
                ));
            }
        }
        if self.found.sources.len() == made {
            let which = if is_unmatched { "runs" } else { "it can have" };
            self.found.notes.insert(source.clone(), format!("nothing that {which} matches {selector}"));
        }
    }

    fn match_pods(&mut self, cluster: &Cluster) {
        let mut pods: Vec<_> = self
            .directory
            .pods()
            .filter_map(|(cgroup, uid)| Some((cgroup, cluster.claims.get(&uid)?)))
            .collect();
        // At a template's concurrency, those that have a path keep it.
        pods.sort_by_key(|(cgroup, _)| !self.warden.by_cgroup.contains_key(cgroup));
        for (cgroup, claim) in pods {
            if let Err(cause) = self.match_pod(cgroup, claim) {
                self.found
                    .problems
                    .push(format!("pod {}/{} has no path: {cause}", claim.namespace, claim.name));
            }
        }
    }

    fn match_pod(&mut self, cgroup: &CgroupPath, claim: &Claim) -> Result<(), Invalid> {
        let (source, pod) = (claim.template.parse()?, format!("{}/{}", claim.namespace, claim.name));
        let template = self
            .terms
            .templates
            .get(&source)
            .ok_or_else(|| Invalid(format!("there is no template \"{source}\"")))?;
        claim.check(&source, &template.settings)?;
        let running = self.found.pods_of(&source) + self.warden.jobs_of(&source);
        if template.settings.concurrency.is_some_and(|most| running >= most) {
            return Err(Invalid(format!("template \"{source}\" is at its concurrency")));
        }
        // When CPUs are short, a pod is the youngest in its class.
        let keys = TemplateSettings::path_keys(template.keys.clone()).with("pod", &pod);
        let model = Definition::for_match(keys, u64::MAX, Some(template.location.clone()))
            .map_err(|error| error.reason)?;
        let made = self.found.sources.len();
        self.derive(&source, source.for_workload(&pod), &model, cgroup)?;
        *self.found.pods.entry(source).or_default() += (self.found.sources.len() - made) as u64;
        Ok(())
    }

    fn derive(
        &mut self,
        source: &PathName,
        name: PathName,
        model: &Definition,
        cgroup: &CgroupPath,
    ) -> Result<(), Invalid> {
        if self.holder(cgroup).is_some() {
            return Ok(());
        }
        if self.definition(&name).is_some()
            || self.found.places.contains_key(&name)
            || self.terms.templates.contains_key(&name)
        {
            return Err(Invalid(format!("the name \"{name}\" is taken")));
        }
        let is_checked_with_its_source = self.is_strict && self.asked.contains_key(source);
        if !is_checked_with_its_source && !self.is_as_wanted(&name, model) {
            self.find_room(&name, model)?;
        }
        self.found.sources.insert(name.clone(), source.clone());
        self.place(&name, model, Some(cgroup));
        Ok(())
    }

    /// A workload that appears by itself must not take its owner past a quota, or overbook a link.
    fn find_room(
        &mut self,
        name: &PathName,
        Definition { settings, .. }: &Definition,
    ) -> Result<(), Invalid> {
        let Terms { tenancy, network, .. } = self.terms;
        let mut holdings = self.holdings.clone();
        self.warden.paths.get(name).into_iter().for_each(|old| holdings.remove(old.settings()));
        holdings.add(settings);
        tenancy.check_path(name, settings)?;
        tenancy.check_quotas(&holdings, (tenancy, &self.holdings))?;
        if settings.is_gated() {
            let staying = self
                .warden
                .paths
                .iter()
                .filter(|(other, _)| *other != name && !self.edits.contains_key(other));
            let coming = self.edits.iter().filter_map(|(other, new)| Some((other, &new.as_ref()?.settings)));
            let all =
                staying.map(|(other, path)| (other, path.settings())).chain(coming).chain([(name, settings)]);
            network.check(all, interfaces::slowest(network)).map_err(|(_, fault)| fault)?;
        }
        self.holdings = holdings;
        Ok(())
    }
}
