//! Confining this process, which is about to become a domain's command.

use crate::commands::Exit;
use anyhow::{Context, Result, ensure};
use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr, Scope,
    path_beneath_rules,
};
use nix::unistd::{Gid, Uid, User};
use pathwarden_api::{Origin, PathView};
use pathwarden_policies::domains::Confinement;
use pathwarden_policies::{PathName, PathSettings, Settings};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};
use std::collections::BTreeMap;
use std::fs;

/// Linux 6.12's, which can keep signals inside.
const LANDLOCK: ABI = ABI::V6;
/// What any program needs. Those that a host lacks are passed over.
const READABLE: [&str; 10] =
    ["/bin", "/dev/random", "/dev/urandom", "/etc", "/lib", "/lib64", "/proc", "/sbin", "/sys", "/usr"];
const WRITABLE: [&str; 2] = ["/dev/null", "/dev/zero"];

/// Ways into another process or the kernel that a service without privilege would still have.
const FORBIDDEN: [libc::c_long; 14] = [
    libc::SYS_add_key,
    libc::SYS_bpf,
    libc::SYS_io_uring_setup,
    libc::SYS_keyctl,
    libc::SYS_mount,
    libc::SYS_perf_event_open,
    libc::SYS_pidfd_getfd,
    libc::SYS_process_vm_readv,
    libc::SYS_process_vm_writev,
    libc::SYS_ptrace,
    libc::SYS_request_key,
    libc::SYS_setns,
    libc::SYS_unshare,
    libc::SYS_userfaultfd,
];

fn identity(name: &PathName, user: Option<&String>) -> Result<(Uid, Gid)> {
    let own = |id| (Uid::from_raw(id), Gid::from_raw(id));
    let Some(user) = user else { return Ok(own(Confinement::own_id(name))) };
    if let Ok(id) = user.parse() {
        return Ok(User::from_uid(Uid::from_raw(id))?.map_or(own(id), |found| (found.uid, found.gid)));
    }
    let found = User::from_name(user)?.with_context(|| format!("domain.user: there is no user {user:?}"))?;
    Ok((found.uid, found.gid))
}

fn restrict_files(Confinement { read, write, .. }: &Confinement) -> Result<()> {
    let (reading, all) = (AccessFs::from_read(LANDLOCK), AccessFs::from_all(LANDLOCK));
    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    ruleset
        .handle_access(all)?
        .scope(Scope::Signal)?
        .create()?
        .add_rules(path_beneath_rules(READABLE, reading))?
        .add_rules(path_beneath_rules(read, reading))?
        .add_rules(path_beneath_rules(WRITABLE, all))?
        .add_rules(path_beneath_rules(write, all))?
        .restrict_self()?;
    Ok(())
}

fn refuse_calls(rules: BTreeMap<libc::c_long, Vec<SeccompRule>>, error: libc::c_int) -> Result<()> {
    let refusal = SeccompAction::Errno(error.cast_unsigned());
    let filter =
        SeccompFilter::new(rules, SeccompAction::Allow, refusal, std::env::consts::ARCH.try_into()?)?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}

/// Without privilege, any other namespace needs a user namespace first.
fn restrict_calls() -> Result<()> {
    let flag = libc::CLONE_NEWUSER as u64;
    let has_flag = SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::MaskedEq(flag), flag)?;
    let mut rules = BTreeMap::from(FORBIDDEN.map(|call| (call, Vec::new())));
    rules.insert(libc::SYS_clone, vec![SeccompRule::new(vec![has_flag])?]);
    refuse_calls(rules, libc::EPERM)?;
    // A filter cannot read this one's flags. At this error, C libraries go back to the older call.
    refuse_calls([(libc::SYS_clone3, Vec::new())].into(), libc::ENOSYS)
}

fn confine(name: &PathName, confinement: &Confinement) -> Result<()> {
    let (uid, gid) = identity(name, confinement.user.as_ref())?;
    for place in &confinement.read {
        ensure!(place.exists(), "domain.read: there is no {place:?}");
    }
    for place in confinement.write.iter().filter(|place| !place.exists()) {
        fs::create_dir(place)
            .and_then(|()| std::os::unix::fs::lchown(place, Some(uid.into()), Some(gid.into())))
            .with_context(|| format!("domain.write: cannot make {place:?}"))?;
    }
    restrict_files(confinement).context("Landlock")?;
    restrict_calls().context("seccomp")?;
    nix::unistd::setgroups(&[])?;
    nix::unistd::setresgid(gid, gid, gid)?;
    Ok(nix::unistd::setresuid(uid, uid, uid)?)
}

pub fn if_domain(path: &PathView) -> Result<(), Exit> {
    if path.domain.is_none() || path.origin != Origin::Run {
        return Ok(());
    }
    let domain = PathSettings::from_keys(&path.settings).map_err(Exit::failed)?.domain;
    domain
        .map_or(Ok(()), |domain| confine(&path.name, &domain.confinement))
        .map_err(|error| Exit::failed(format!("cannot confine \"{}\": {error:#}", path.name)))
}
