//! Asking whoever made a cgroup what its workload is called. Any of this can be slow.

use crate::cgroups;
use anyhow::{Context, Result};
use pathwarden_host::{output_of, systemd};
use pathwarden_policies::CgroupPath;
use pathwarden_policies::workloads::{Clue, Kind, Runtime, Workload};
use serde::Deserialize;
use std::collections::BTreeMap;
use std::process::Command;

const CONTAINERD_TASKS: &str = "/run/containerd/io.containerd.runtime.v2.task";
/// The kubelet keeps a folder NAMESPACE_NAME_UID here for each pod, for log collectors to read.
const POD_LOGS: &str = "/var/log/pods";
const LIBVIRT_PIDS: &str = "/run/libvirt/qemu";

fn names_in(folder: &str) -> impl Iterator<Item = String> {
    std::fs::read_dir(folder)
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().into_string().ok())
}

/// What the three runtimes print, as far as it matters.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Container {
    name: Option<String>,
    labels: Option<BTreeMap<String, String>>,
}

fn container(runtime: Runtime, id: &str) -> Result<Option<Workload>> {
    const FORMAT: &str = r#"{"Name": {{json .Name}}, "Labels": {{json .Config.Labels}} }"#;

    // The other two only talk to a daemon. Podman mounts its own storage, which the agent's service may not.
    let (program, options) = match runtime == Runtime::Podman && systemd::is_running() {
        true => (
            "systemd-run",
            &["--quiet", "--pipe", "--collect", "--property=RuntimeMaxSec=60", "--slice=pathwarden.slice"][..],
        ),
        false => ("timeout", &["--signal=KILL", "60"][..]),
    };
    let mut command = Command::new(program);
    command.args(options);
    match runtime {
        Runtime::Docker => command.args(["docker", "container", "inspect", "--format", FORMAT, id]),
        Runtime::Podman => command.args(["podman", "container", "inspect", "--format", FORMAT, id]),
        Runtime::Containerd => {
            let has_task = |namespace: &String| {
                names_in(&format!("{CONTAINERD_TASKS}/{namespace}")).any(|task| task == id)
            };
            let Some(namespace) = names_in(CONTAINERD_TASKS).find(has_task) else { return Ok(None) };
            command.args(["ctr", "--namespace", &namespace, "containers", "info", id])
        }
    };
    let Container { name, labels } = serde_json::from_slice(&output_of(&mut command)?)?;
    let labels = labels.unwrap_or_default();
    let name = name
        .as_ref()
        .or(labels.get("nerdctl/name"))
        .map_or(id, |name| name.trim_start_matches('/'))
        .to_owned();
    let short = id.get(..12).filter(|_| id.len() == 64);
    let aliases = [id].into_iter().chain(short).map(String::from).collect();
    Ok(Some(Workload { kind: Kind::Container, name, aliases, labels }))
}

fn pod(uid: &str) -> Result<Workload> {
    let name = names_in(POD_LOGS)
        .find_map(|folder| Some(folder.strip_suffix(uid)?.strip_suffix('_')?.replacen('_', "/", 1)));
    Ok(Workload::named(Kind::Pod, name.with_context(|| format!("{POD_LOGS} has no folder for it"))?))
}

/// The cgroup's own name has the domain's cut short, and without most punctuation.
fn vm(cgroup: &CgroupPath) -> Result<Workload> {
    let name = names_in(LIBVIRT_PIDS).find_map(|file| {
        let name = file.strip_suffix(".pid")?;
        let pid = std::fs::read_to_string(format!("{LIBVIRT_PIDS}/{file}")).ok()?.trim().parse().ok()?;
        cgroups::of_process(pid)?.is_within(cgroup).then(|| name.to_owned())
    });
    Ok(Workload::named(Kind::Vm, name.with_context(|| format!("{LIBVIRT_PIDS} has no process in it"))?))
}

fn user(uid: u32) -> Result<Workload> {
    let name = nix::unistd::User::from_uid(uid.into())?.map_or_else(|| uid.to_string(), |user| user.name);
    Ok(Workload { aliases: vec![uid.to_string()], ..Workload::named(Kind::User, name) })
}

/// `None` if it proves to be no workload.
pub fn identify(cgroup: &CgroupPath, clue: &Clue) -> Result<Option<Workload>> {
    match clue {
        Clue::Unit(name) => Ok(Some(Workload::named(Kind::Unit, name))),
        Clue::User(uid) => user(*uid).map(Some),
        Clue::Container(runtime, id) => container(*runtime, id),
        Clue::Pod(uid) => pod(uid).map(Some),
        Clue::Vm => vm(cgroup).map(Some),
    }
}
