//! Where `xdp-cookie` cannot work. The gate checks the same at each SYN, and falls back on the
//! kernel's cookies; this gives the operator the reason.

use crate::cgroups;
use crate::interfaces::{self, Interface};
use crate::warden::{Path, Warden};
use anyhow::{Result, bail, ensure};
use pathwarden_api::Failure;
use pathwarden_policies::network::{Hook, NetworkSettings};
use pathwarden_policies::{CgroupPath, PathName};
use pathwarden_xdp::Driver;
use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;

/// These bound the loop's work. A server opens its listeners early.
const PROCESSES_SEEN: usize = 16;
const DESCRIPTORS_SEEN: usize = 256;

fn is_zero(setting: &str) -> bool {
    fs::read_to_string(format!("/proc/sys/net/{setting}")).is_ok_and(|value| value.trim() == "0")
}

fn uses_mptcp(process: &str) -> bool {
    let descriptors = fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten();
    descriptors.take(DESCRIPTORS_SEEN).any(|descriptor| {
        let (link, mut protocol) = (descriptor.path(), [0; 32]);
        // Only a socket is asked, since a file's own file system could keep us waiting.
        fs::read_link(&link).is_ok_and(|target| target.as_os_str().as_encoded_bytes().starts_with(b"socket:"))
            && rustix::fs::getxattr(link, "system.sockprotoname", &mut protocol).is_ok()
            && protocol.starts_with(b"MPTCP")
    })
}

fn check_processes(cgroup: &CgroupPath) -> Result<()> {
    let namespace = |process: &str| Some(fs::metadata(format!("/proc/{process}/ns/net")).ok()?.ino());
    let processes: Vec<_> = cgroups::processes(cgroup)
        .iter()
        .take(PROCESSES_SEEN)
        .map(|pid| pid.as_raw_pid().to_string())
        .collect();
    let namespaces: Vec<_> = processes.iter().filter_map(|process| namespace(process)).collect();
    ensure!(
        namespaces.is_empty() || namespace("self").is_some_and(|ours| namespaces.contains(&ours)),
        "its processes are in another network namespace"
    );
    match processes.iter().find(|process| uses_mptcp(process)) {
        Some(process) => bail!("its process {process} uses MPTCP"),
        None => Ok(()),
    }
}

impl Warden {
    fn check_host_answers(&self, settings: &NetworkSettings) -> Result<()> {
        ensure!(!is_zero("ipv4/tcp_syncookies"), "net.ipv4.tcp_syncookies is 0");
        ensure!(
            !is_zero("netfilter/nf_conntrack_tcp_loose"),
            "net.netfilter.nf_conntrack_tcp_loose is 0, so conntrack would reject a handshake that it has not seen"
        );
        for Interface { name, index, .. } in interfaces::present(settings) {
            let driver = Driver::of(index)?;
            let is_ours =
                self.network.gate.as_ref().and_then(|(gate, _)| gate.hook_on(index)) == Some(Hook::Xdp);
            let is_virtual = !std::path::Path::new(&format!("/sys/class/net/{name}/device")).exists();
            ensure!(driver.has_xdp, "the driver of {name} has no XDP");
            ensure!(!driver.is_taken || is_ours, "another program has the XDP hook of {name}");
            ensure!(
                !is_virtual || driver.sends_frames,
                "the peer of {name} would lose the answers, since it has neither GRO nor an XDP program"
            );
        }
        Ok(())
    }

    /// Only what is newly asked for is refused.
    pub(super) fn check_answering(
        &self,
        staged: &BTreeMap<PathName, Path>,
        settings: &NetworkSettings,
    ) -> Result<(), Failure> {
        let answers = |path: &Path| path.settings().net.answers_in_xdp();
        let asking =
            staged.iter().filter(|(name, path)| answers(path) && !self.paths.get(*name).is_some_and(answers));
        asking.enumerate().try_for_each(|(number, (name, path))| {
            let host = if number == 0 { self.check_host_answers(settings) } else { Ok(()) };
            host.and_then(|()| check_processes(&path.cgroup)).map_err(|error| {
                path.definition
                    .refusal(format!("\"{name}\" cannot use xdp-cookie: {error}; use overflow=cookie"))
            })
        })
    }

    pub(super) fn answering_problem(&self) -> Option<String> {
        self.network.wiring.as_ref().filter(|wiring| wiring.answers)?;
        let error = self.check_host_answers(&self.terms.network).err()?;
        Some(format!("xdp-cookie falls back on the kernel's cookies: {error}"))
    }
}
