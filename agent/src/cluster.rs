//! This host as a Kubernetes node: what its pods ask for, and the CPU that it offers them.
//!
//! `kubectl` does the talking, with a pod's own credentials or any kubeconfig. Nothing in the cluster
//! waits on the agent, so pods start whether it runs or not.

use crate::desk::Desk;
use crate::store;
use anyhow::{Context, Result, bail};
use pathwarden_host as host;
use pathwarden_policies::units::parse_quantity;
use pathwarden_policies::workloads::pods::{ANNOTATION, Claim, RESOURCE};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufReader, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::Duration;

const RETRY: Duration = Duration::from_secs(5);
/// A kubelet that registers its node again sets the offer to zero.
const REMINDER: Duration = Duration::from_secs(60);
const WATCHING: &str = "follow this node's pods";

pub enum News {
    /// By the pod's uid. `None` if it has no annotation, or has gone.
    Pod(String, Option<Claim>),
    /// How one kind of attempt went.
    Attempt(&'static str, Result<()>),
}

pub struct Cluster {
    pub claims: BTreeMap<String, Claim>,
    /// The pods with claims that the present watch has told of.
    listed: BTreeSet<String>,
    failures: BTreeMap<&'static str, String>,
    offers: Sender<u64>,
    offered: Option<u64>,
}

fn file() -> PathBuf {
    Path::new(host::RUNTIME_DIR).join("pods.json")
}

fn claim(pod: &Value) -> Option<Claim> {
    let text = |value: &Value| value.as_str().map(|text| text.trim().to_owned());
    let amount = |container: &Value| parse_quantity(container["resources"]["limits"][RESOURCE].as_str()?);
    let (metadata, containers) = (&pod["metadata"], pod["spec"]["containers"].as_array()?);
    Some(Claim {
        namespace: text(&metadata["namespace"])?,
        name: text(&metadata["name"])?,
        template: text(&metadata["annotations"][ANNOTATION])?,
        millicpus: containers.iter().filter_map(amount).fold(0, u64::saturating_add),
    })
}

/// Lists the node's pods, and then follows them until the server hangs up.
fn watch(node: &str, tell: &impl Fn(News)) -> Result<()> {
    let mut command = Command::new("kubectl");
    command.args(["get", "pods", "--all-namespaces", "--watch", "--output-watch-events", "--output=json"]);
    command.arg(format!("--field-selector=spec.nodeName={node}")).env_remove("NOTIFY_SOCKET");
    let mut complaints = tempfile::tempfile_in(host::RUNTIME_DIR)?;
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(complaints.try_clone()?);
    let die_with_us =
        || Ok(rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?);
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    let mut kubectl = unsafe { command.pre_exec(die_with_us) }.spawn().context("kubectl")?;

    let events =
        serde_json::Deserializer::from_reader(BufReader::new(kubectl.stdout.take().context("kubectl")?));
    for event in events.into_iter::<Value>().map_while(Result::ok) {
        let Some(uid) = event["object"]["metadata"]["uid"].as_str() else { continue };
        tell(News::Pod(uid.to_owned(), claim(&event["object"]).filter(|_| event["type"] != "DELETED")));
    }
    if !kubectl.wait()?.success() {
        let mut said = String::new();
        std::io::Seek::rewind(&mut complaints).and_then(|()| complaints.read_to_string(&mut said))?;
        bail!("kubectl: {}", said.lines().last().unwrap_or_default());
    }
    Ok(())
}

fn advertise(node: &str, offers: &Receiver<u64>, tell: &impl Fn(News)) {
    let Ok(mut offer) = offers.recv() else { return };
    loop {
        offer = offers.try_iter().last().unwrap_or(offer);
        let patch = json!({ "status": { "capacity": { RESOURCE: offer.to_string() }, "allocatable": { RESOURCE: offer.to_string() } } });
        let mut command = Command::new("kubectl");
        command.args([
            "patch",
            "--subresource=status",
            "--type=merge",
            "--patch",
            &patch.to_string(),
            "--",
            "node",
            node,
        ]);
        let outcome = host::output_of(&mut command).map(drop).map_err(Into::into);
        let pause = if outcome.is_ok() { REMINDER } else { RETRY };
        tell(News::Attempt("offer CPU to the cluster", outcome));
        match offers.recv_timeout(pause) {
            Ok(newer) => offer = newer,
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}

impl Cluster {
    /// Starts from what the last agent knew, so that no pod loses its path meanwhile.
    pub fn join(node: &str, desk: &Desk) -> std::io::Result<Self> {
        let teller = |desk: Desk| move |news| desk.tell(|warden| warden.hear(news));
        let ((offers, inbox), name, tell) = (channel(), node.to_owned(), teller(desk.clone()));
        std::thread::Builder::new().name("offers".into()).spawn(move || advertise(&name, &inbox, &tell))?;
        let (name, tell) = (node.to_owned(), teller(desk.clone()));
        std::thread::Builder::new().name("pods".into()).spawn(move || {
            loop {
                tell(News::Attempt(WATCHING, watch(&name, &tell)));
                std::thread::sleep(RETRY);
            }
        })?;
        let claims = store::read(&file()).unwrap_or_default();
        Ok(Self { claims, listed: BTreeSet::new(), failures: BTreeMap::new(), offers, offered: None })
    }

    /// Returns whether any pod's claim has changed.
    pub fn hear(&mut self, news: News) -> bool {
        if let News::Attempt(WATCHING, outcome) = &news {
            // The rest were deleted while nobody watched.
            let listed = std::mem::take(&mut self.listed);
            self.claims.retain(|uid, _| outcome.is_err() || listed.is_empty() || listed.contains(uid));
        }
        match news {
            News::Attempt(deed, Ok(())) => drop(self.failures.remove(deed)),
            News::Attempt(deed, Err(error)) => {
                drop(self.failures.insert(deed, format!("cannot {deed}: {error:#}")))
            }
            News::Pod(uid, claim) => {
                self.failures.remove(WATCHING);
                self.listed.remove(&uid);
                self.listed.extend(claim.as_ref().map(|_| uid.clone()));
                if self.claims.get(&uid) != claim.as_ref() {
                    self.claims.remove(&uid);
                    self.claims.extend(claim.map(|claim| (uid, claim)));
                    store::write(&file(), &self.claims).unwrap_or_else(|error| tracing::warn!("{error:#}"));
                    return true;
                }
            }
        }
        false
    }

    pub fn offer(&mut self, millicpus: u64) {
        if self.offered.replace(millicpus) != Some(millicpus) {
            let _ = self.offers.send(millicpus);
        }
    }

    pub fn problems(&self) -> impl Iterator<Item = String> {
        self.failures.values().cloned()
    }
}
