//! Loading the gate, or taking over one that is pinned.

use crate::intf::{gate_address, gate_chunk, gate_counters, gate_endpoint, gate_host, gate_meter};
use crate::paths::Posted;
use crate::skeleton::gate::GateSkelBuilder;
use crate::table::{Table, Tables};
use anyhow::{Context, Result};
use libbpf_rs::skel::{OpenSkel, Skel, SkelBuilder};
use libbpf_rs::{MapCore, MapHandle};
use pathwarden_bpf::Accounts;
use pathwarden_bpf::plumbing::{Ring, log_libbpf};
use pathwarden_policies::PathName;
use pathwarden_policies::network::{ClassName, Sources};
use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

/// Its layout is the same in every build.
pub(crate) const PENALTIES: &str = "penalties";

pub type Pleas = Ring<crate::Plea>;

/// Dropping this leaves it in force.
pub struct Gate {
    pub(crate) pins: PathBuf,
    pub(crate) folder: PathBuf,
    pub(crate) tables: Tables,
    pub(crate) by_cgroup: Table<u64, u32>,
    pub(crate) counters: Table<u32, gate_counters>,
    pub(crate) chunks: Table<u64, gate_chunk>,
    pub(crate) claims: Table<gate_endpoint, u32>,
    pub(crate) links: Table<u32, gate_meter>,
    pub(crate) penalties: Table<gate_address, u64>,
    pub(crate) trees: Table<u32, u32>,

    pub(crate) posted: BTreeMap<PathName, Posted>,
    /// By the gate's number for each.
    pub(crate) classes: Vec<Option<ClassName>>,
    pub(crate) sources: Option<Sources>,
}

fn load(pins: &Path, folder: &Path, interrupts: &MapHandle) -> Result<()> {
    log_libbpf();
    let mut object = MaybeUninit::uninit();
    let mut open = GateSkelBuilder::default().open(&mut object)?;
    open.maps.interrupts.reuse_fd(interrupts.as_fd())?;
    let mut key = [0; 16];
    fs::File::open("/dev/urandom")?.read_exact(&mut key)?;
    let key = u128::from_ne_bytes(key);
    open.maps.rodata_data.as_mut().context("the gate has no constants")?.cookie_key =
        [key as u64, (key >> 64) as u64];
    let draft = pins.join("draft");
    let _ = fs::remove_dir_all(&draft);
    fs::create_dir_all(&draft)?;
    open.maps.penalties.set_pin_path(pins.join(PENALTIES))?;
    let mut skeleton = open.load()?;

    for mut map in skeleton.object_mut().maps_mut() {
        if map.name() != PENALTIES && !map.name().as_encoded_bytes().contains(&b'.') {
            map.pin(draft.join(map.name()))?;
        }
    }
    skeleton.maps.bss_tables.pin(draft.join("tables"))?;
    for mut program in skeleton.object_mut().progs_mut() {
        let pin = draft.join(program.name());
        match program.name().to_str() {
            Some("request_made") => program.attach().and_then(|mut link| link.pin(&pin)),
            _ => program.pin(&pin),
        }?;
    }
    Ok(fs::rename(draft, folder)?)
}

impl Gate {
    /// Takes over this build's gate under `pins`, or loads one. A new one is in force from
    /// [`Gate::attach`], and an older build's until then.
    pub fn open(pins: &Path, accounts: &Accounts) -> Result<Self> {
        // It writes to a map of the accounts, so it is loaded again when they are.
        let interrupts = accounts.interrupts()?;
        let folder = pins.join(format!("{}-{}", env!("BPF_BUILD_ID"), interrupts.info()?.info.id));
        if !folder.exists() {
            load(pins, &folder, &interrupts)
                .context("the kernel would not take the gate; the agent's log has its reasons")?;
        }
        let mut gate = Self {
            tables: Tables::open(&folder.join("tables"))?,
            by_cgroup: Table::open(&folder, "by_cgroup")?,
            counters: Table::open(&folder, "counters")?,
            chunks: Table::open(&folder, "chunks")?,
            claims: Table::open(&folder, "claims")?,
            links: Table::open(&folder, "links")?,
            penalties: Table::open(pins, PENALTIES)?,
            trees: Table::open(&folder, "sources")?,
            pins: pins.to_owned(),
            folder,
            posted: BTreeMap::new(),
            classes: Vec::new(),
            sources: None,
        };
        gate.recall_classes();
        gate.recall_paths();
        gate.recall_penalties();
        Ok(gate)
    }

    pub fn pleas(&self) -> Result<Pleas> {
        Ring::open(&self.folder.join("pleas"))
    }

    pub(crate) fn edit_host(&self, edit: impl FnOnce(&mut gate_host)) {
        let mut host = self.tables.host.get(0);
        edit(&mut host);
        self.tables.host.put(0, host);
    }
}
