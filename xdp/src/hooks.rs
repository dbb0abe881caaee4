//! Attaching the gate's programs. A link is pinned under its program's name, and an interface's
//! index if it has one. One that is there already is given the program in one step, so there is
//! neither a gap nor a second.

use crate::Gate;
use crate::lanes::byte_meter;
use anyhow::{Context, Result};
use libbpf_rs::libbpf_sys::{self, BPF_TCX_EGRESS, BPF_TCX_INGRESS, BPF_XDP};
use libbpf_rs::query::LinkTypeInfo;
use libbpf_rs::{Link, Program};
use pathwarden_bpf::plumbing::{checked, pin_link};
use pathwarden_policies::CgroupPath;
use pathwarden_policies::network::{ByteRate, Hook};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};

/// XDP_FLAGS_DRV_MODE. Generic XDP copies each packet, and is slower than tcx.
const NATIVE: u32 = 1 << 2;

/// What is to be attached, besides the gate itself. Interfaces go by index.
#[derive(Default)]
pub struct Wants {
    pub ceilings: bool,
    pub fronts: BTreeSet<u32>,
    pub hook: Hook,
    /// Whether the front is to send cookies.
    pub answers: bool,
    /// The rate to hold each link to.
    pub shapers: BTreeMap<u32, ByteRate>,
}

/// libbpf would warn of one that is not there.
fn open(pin: &Path) -> Option<Link> {
    pin.exists().then(|| Link::open(pin).ok())?
}

/// Unpinning alone would leave it attached for a moment longer.
fn unlink(pin: &Path) -> Result<()> {
    if let Some(link) = open(pin) {
        let _ = link.detach();
        fs::remove_file(pin)?;
    }
    Ok(())
}

/// What an interface's driver says of its XDP hook.
pub struct Driver {
    pub has_xdp: bool,
    pub is_taken: bool,
    /// For a virtual device, whether its peer takes what XDP sends back.
    pub sends_frames: bool,
}

impl Driver {
    pub fn of(interface: u32) -> Result<Self> {
        // NETDEV_XDP_ACT_BASIC and NETDEV_XDP_ACT_NDO_XMIT.
        const BASIC: u64 = 1;
        const TRANSMITS: u64 = 4;
        let mut found = libbpf_sys::bpf_xdp_query_opts {
            sz: size_of::<libbpf_sys::bpf_xdp_query_opts>() as _,
            ..Default::default()
        };
        // SAFETY: it writes within the size that the options state.
        checked(unsafe { libbpf_sys::bpf_xdp_query(interface.cast_signed(), 0, &mut found) })?;
        Ok(Self {
            has_xdp: found.feature_flags & BASIC != 0,
            is_taken: found.attach_mode != 0,
            sends_frames: found.feature_flags & TRANSMITS != 0,
        })
    }
}

impl Gate {
    fn pin(&self, program: &str, interface: u32) -> PathBuf {
        self.pins.join(format!("link-{program}-{interface}"))
    }

    fn link(&self, name: &str, interface: u32, kind: u32) -> Result<PathBuf> {
        self.link_at(self.pin(name, interface), name, interface, kind)
    }

    fn link_at(&self, pin: PathBuf, name: &str, interface: u32, kind: u32) -> Result<PathBuf> {
        let program = Program::fd_from_pinned_path(self.folder.join(name))?;
        let is_updated = open(&pin).is_some_and(|link| {
            let (link, program) = (link.as_fd().as_raw_fd(), program.as_raw_fd());
            // SAFETY: it takes two descriptors and no options.
            checked(unsafe { libbpf_sys::bpf_link_update(link, program, std::ptr::null()) }).is_ok()
        });
        if !is_updated {
            // Its interface has gone, and another has the index.
            unlink(&pin)?;
            let root = File::open(CgroupPath::MOUNT)?;
            let target = if interface == 0 { root.as_raw_fd() } else { interface.cast_signed() };
            pin_link(&program, target, kind, if kind == BPF_XDP { NATIVE } else { 0 }, &pin)?;
        }
        Ok(pin)
    }

    /// Another program on the XDP hook makes the kernel refuse ours, and stays.
    fn link_front(&self, interface: u32, Wants { hook, answers, .. }: &Wants) -> Result<Vec<PathBuf>> {
        // First, so that no cookie comes back to nothing.
        let finisher = answers.then(|| self.link("finisher", interface, BPF_TCX_INGRESS)).transpose()?;
        let program = if *answers { "front_answering" } else { "front_xdp" };
        let link_native = || self.link_at(self.pin("front_xdp", interface), program, interface, BPF_XDP).ok();
        match (*hook == Hook::Xdp).then(link_native).flatten() {
            Some(front) => Ok(finisher.into_iter().chain([front]).collect()),
            None => Ok(vec![self.link("front_tcx", interface, BPF_TCX_INGRESS)?]),
        }
    }

    fn link_shaper(&self, interface: u32, rate: ByteRate) -> Result<PathBuf> {
        let meter = byte_meter(Some(rate));
        if self.links.get(interface).cost != meter.cost {
            self.links.put(interface, &meter)?;
        }
        self.link("shaper", interface, BPF_TCX_EGRESS)
    }

    /// Attaches this and nothing else, and removes any other build. Returns the interfaces that failed.
    pub fn attach(&self, wants: &Wants) -> Result<BTreeMap<u32, anyhow::Error>> {
        let mut kept = BTreeSet::from([self.folder.clone()]);
        for (name, kind, is_wanted) in [
            ("socket_closes", libbpf_sys::BPF_CGROUP_INET_SOCK_RELEASE, true),
            ("gate", libbpf_sys::BPF_CGROUP_INET_INGRESS, true),
            ("ceiling", libbpf_sys::BPF_CGROUP_INET_EGRESS, wants.ceilings),
        ] {
            kept.extend(
                is_wanted.then(|| self.link(name, 0, kind)).transpose().context("cannot attach the gate")?,
            );
        }
        let mut failures = BTreeMap::new();
        let fronts = wants.fronts.iter().map(|&interface| (interface, self.link_front(interface, wants)));
        let shapers = wants
            .shapers
            .iter()
            .map(|(&interface, &rate)| (interface, self.link_shaper(interface, rate).map(|pin| vec![pin])));
        for (interface, linked) in fronts.chain(shapers) {
            kept.extend(linked.map_err(|error| failures.insert(interface, error)).unwrap_or_default());
        }
        for (interface, _) in
            self.links.entries().into_iter().filter(|link| !wants.shapers.contains_key(&link.0))
        {
            self.links.remove(interface);
        }
        Self::remove_all_but(&self.pins, &kept)?;
        Ok(failures)
    }

    fn remove_all_but(pins: &Path, kept: &BTreeSet<PathBuf>) -> Result<()> {
        for entry in fs::read_dir(pins).into_iter().flatten() {
            let entry = entry?;
            match entry.path() {
                pin if kept.contains(&pin) => {}
                pin if pin.is_dir() => fs::remove_dir_all(pin)?,
                pin if entry.file_name().as_encoded_bytes().starts_with(b"link-") => unlink(&pin)?,
                _ => {}
            }
        }
        Ok(())
    }

    /// Detaches whichever build is under `pins`.
    pub fn detach(pins: &Path) -> Result<()> {
        Self::remove_all_but(pins, &BTreeSet::new())
    }

    /// Where the kernel says that the front is attached on an interface.
    pub fn hook_on(&self, interface: u32) -> Option<Hook> {
        let hook = |name| match open(&self.pin(name, interface))?.info().ok()?.info {
            LinkTypeInfo::Xdp(link) if link.ifindex != 0 => Some(Hook::Xdp),
            LinkTypeInfo::Tcx(link) if link.ifindex != 0 => Some(Hook::Tcx),
            _ => None,
        };
        hook("front_xdp").or_else(|| hook("front_tcx"))
    }
}
