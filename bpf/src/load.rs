//! Loading, attaching and pinning.

use crate::generated::accounts::AccountsSkelBuilder;
use crate::generated::scheduler::{OpenSchedulerSkel, SchedulerSkelBuilder};
use crate::plumbing::log_libbpf;
use anyhow::{Context, Result, ensure};
use libbpf_rs::skel::{OpenSkel, Skel, SkelBuilder};
use libbpf_rs::{AsRawLibbpf, MapCore, OpenObject, libbpf_sys};
use pathwarden_policies::{CgroupPath, MAX_CPUS, WAKE_BOUNDS_MICROS};
use scx_utils::{NR_CPU_IDS, Topology, compat, scx_ops_attach, scx_ops_load, scx_ops_open};
use std::fs::{self, File};
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

/// Pins live in a folder named after the BPF object, so another build never mistakes them for its own.
pub(crate) fn pins_of_this_build(pins: &Path) -> PathBuf {
    pins.join(env!("BPF_BUILD_ID"))
}

fn make_folder(pins: &Path) -> Result<PathBuf> {
    let folder = pins_of_this_build(pins);
    fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    Ok(folder)
}

fn describe_host(open: &mut OpenSchedulerSkel) -> Result<()> {
    ensure!(*NR_CPU_IDS <= MAX_CPUS, "this host can have {} CPUs, and the limit is {MAX_CPUS}", *NR_CPU_IDS);
    let constants = open.maps.rodata_data.as_mut().context("the scheduler has no constants")?;
    constants.nr_cpus = *NR_CPU_IDS as u32;
    constants.wake_bounds_ns = WAKE_BOUNDS_MICROS.map(|bound| bound * 1000);
    for (&id, cpu) in &Topology::new().context("cannot read the CPU topology")?.all_cpus {
        constants.cache_of_cpu[id] = cpu.llc_id as u32;
        constants.node_of_cpu[id] = cpu.node_id as u32;
    }
    Ok(())
}

/// Makes the scheduler the host's, and pins it under `pins`, which must be on a BPF file system.
/// `make_way` runs once it has passed the verifier, to remove any scheduler that it replaces.
/// The accounts must be pinned under `accounts` already.
pub fn attach(pins: &Path, accounts: &Path, make_way: impl FnOnce() -> Result<()>) -> Result<()> {
    log_libbpf();
    let mut object = MaybeUninit::<OpenObject>::uninit();
    let options: Option<libbpf_sys::bpf_object_open_opts> = None;
    let mut open = scx_ops_open!(SchedulerSkelBuilder::default(), &mut object, pathwarden, options)?;
    describe_host(&mut open)?;
    let maps = &mut open.maps;
    for map in [
        &mut maps.accounts,
        &mut maps.interrupts,
        &mut maps.bell,
        &mut maps.rings,
        &mut maps.moments,
        &mut maps.bindings,
    ] {
        map.reuse_pinned_map(pins_of_this_build(accounts).join(map.name()))?;
    }

    let ops = open.struct_ops.pathwarden_mut();
    // Without these three, the kernel gives such tasks a slice of its own, outside every budget.
    ops.flags =
        *compat::SCX_OPS_ENQ_LAST | *compat::SCX_OPS_ENQ_EXITING | *compat::SCX_OPS_ENQ_MIGRATION_DISABLED;
    ops.flags |= *compat::SCX_OPS_ALLOW_QUEUED_WAKEUP;
    // The scheduler follows hotplug itself, so a change since opening is no reason to refuse.
    ops.hotplug_seq = 0;

    let mut skeleton = scx_ops_load!(open, pathwarden, uei)?;
    // The macro attaches this map itself, after the hooks.
    // SAFETY: the pointer is that of a map in the live skeleton.
    unsafe {
        libbpf_sys::bpf_map__set_autoattach(skeleton.maps.pathwarden.as_libbpf_object().as_ptr(), false)
    };
    make_way()?;
    let mut link = scx_ops_attach!(skeleton, pathwarden)?;

    let folder = make_folder(pins)?;
    let (maps, links) = (&mut skeleton.maps, &mut skeleton.links);
    // Timers and task work stop when nothing in user space holds their map.
    for map in [
        &mut maps.timers,
        &mut maps.returns,
        &mut maps.events,
        &mut maps.paths,
        &mut maps.withheld,
        &mut maps.throttling,
    ] {
        map.pin(folder.join(map.name()))?;
    }
    let hooks = [
        &mut links.on_cgroup_move,
        &mut links.on_signal,
        &mut links.on_softirqs_done,
        &mut links.on_hotplug_step,
        &mut links.on_hotplug_result,
    ];
    for (number, hook) in hooks.into_iter().enumerate() {
        hook.as_mut().context("a hook is not attached")?.pin(folder.join(format!("hook-{number}")))?;
    }
    skeleton.progs.control.pin(folder.join("control"))?;
    // Last, so that a crash before this leaves nothing in force.
    link.pin(folder.join("scheduler"))?;
    Ok(())
}

/// Attaches the accounting hooks, and pins them under `pins`. `make_way` is as for [`attach`].
pub fn attach_accounts(pins: &Path, make_way: impl FnOnce() -> Result<()>) -> Result<()> {
    log_libbpf();
    let mut object = MaybeUninit::<OpenObject>::uninit();
    let mut skeleton = AccountsSkelBuilder::default().open(&mut object)?.load()?;
    make_way()?;

    let folder = make_folder(pins)?;
    let root = File::open(CgroupPath::MOUNT)?;
    for mut map in
        skeleton.object_mut().maps_mut().filter(|map| !map.name().as_encoded_bytes().contains(&b'.'))
    {
        map.pin(folder.join(map.name()))?;
    }
    // The program that the agent calls goes last, so that its pin shows that the rest are there.
    let mut programs: Vec<_> = skeleton.object_mut().progs_mut().collect();
    programs.sort_by_key(|program| program.name() == "errand");
    for mut program in programs {
        let pin = folder.join(program.name());
        let pinned = match program.name().to_str() {
            Some("errand" | "hardirq_begins" | "hardirq_ends") => program.pin(&pin),
            Some(name) if crate::recorder::HOOKS.contains(&name) => program.pin(&pin),
            Some("packet_received" | "packet_sent") => {
                program.attach_cgroup(root.as_raw_fd()).and_then(|mut link| link.pin(&pin))
            }
            _ => program.attach().and_then(|mut link| link.pin(&pin)),
        };
        pinned.with_context(|| format!("cannot attach {}", program.name().display()))?;
    }
    Ok(())
}
