//! What a cgroup's name says of the workload in it.

use super::Kind;
use crate::CgroupPath;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Runtime {
    Docker,
    Podman,
    Containerd,
}

/// Whoever made the cgroup may have to be asked for the workload's name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Clue {
    Unit(String),
    User(u32),
    Container(Runtime, String),
    /// By its uid.
    Pod(String),
    Vm,
}

/// Whether the children of `cgroup`, whose parent holds workloads, can be workloads too. Nothing
/// inside a unit or a container can: it could call its own cgroups anything.
pub fn holds_workloads(cgroup: &CgroupPath) -> bool {
    let leaf = cgroup.leaf();
    match leaf.rsplit_once('.') {
        Some((_, suffix)) => suffix == "slice" || suffix == "partition" || leaf == "k8s.io",
        None if cgroup.lineage().count() <= 2 => leaf != "pathwarden",
        None => cgroup.as_str().starts_with("/kubepods/") && !is_id(leaf),
    }
}

fn is_id(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn pod(cgroup: &CgroupPath) -> Option<Clue> {
    let name = cgroup
        .leaf()
        .strip_suffix(".slice")
        .map_or(cgroup.leaf(), |slice| slice.rsplit('-').next().unwrap_or(slice));
    let uid = name.strip_prefix("pod").filter(|_| cgroup.as_str().contains("kubepods"))?;
    Some(Clue::Pod(uid.replace('_', "-")))
}

fn container(cgroup: &CgroupPath) -> Option<Clue> {
    let (leaf, parent) = (cgroup.leaf(), cgroup.parent()?);
    let (runtime, id) = match leaf.trim_end_matches(".scope").rsplit_once('-').filter(|(_, id)| is_id(id)) {
        Some(("docker", id)) => (Runtime::Docker, id),
        Some(("libpod", id)) => (Runtime::Podman, id),
        Some(("cri-containerd" | "nerdctl", id)) => (Runtime::Containerd, id),
        Some(_) => return None,
        None if parent.is_root() || parent.leaf().ends_with(".slice") || holds_workloads(cgroup) => {
            return None;
        }
        None if parent.leaf() == "docker" => (Runtime::Docker, Some(leaf).filter(|id| is_id(id))?),
        None => (Runtime::Containerd, leaf),
    };
    Some(Clue::Container(runtime, id.to_owned()))
}

impl Clue {
    /// Of a cgroup whose parent holds workloads.
    pub fn all_in(cgroup: &CgroupPath) -> impl Iterator<Item = Self> + use<> {
        let (leaf, unit) = (cgroup.leaf(), cgroup.unit());
        let user = unit.and_then(|unit| unit.strip_prefix("user-")?.strip_suffix(".slice")?.parse().ok());
        let is_vm = leaf.starts_with(r"machine-qemu\x2d") || leaf.ends_with(".libvirt-qemu");
        let other = is_vm
            .then_some(Self::Vm)
            .or(user.map(Self::User))
            .or_else(|| pod(cgroup))
            .or_else(|| container(cgroup));
        unit.map(|unit| Self::Unit(unit.to_owned())).into_iter().chain(other)
    }

    pub fn kind(&self) -> Kind {
        match self {
            Self::Unit(_) => Kind::Unit,
            Self::User(_) => Kind::User,
            Self::Container(..) => Kind::Container,
            Self::Pod(_) => Kind::Pod,
            Self::Vm => Kind::Vm,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The last clue in a cgroup, if a walk from the root would reach it.
    fn clue(text: &str) -> Option<Clue> {
        let cgroup: CgroupPath = text.parse().unwrap();
        Clue::all_in(&cgroup).last().filter(|_| cgroup.lineage().skip(1).all(|above| holds_workloads(&above)))
    }

    #[test]
    fn workloads_are_known_under_either_cgroup_driver() {
        let id = "0f".repeat(32);
        let container = |runtime| Clue::Container(runtime, id.clone());
        for (cgroup, expected) in [
            ("/system.slice/system-a.slice/a@1.service", Clue::Unit("a@1.service".into())),
            ("/user.slice/user-1000.slice", Clue::User(1000)),
            ("/system.slice/docker-ID.scope", container(Runtime::Docker)),
            ("/docker/ID", container(Runtime::Docker)),
            ("/machine.slice/libpod-ID.scope", container(Runtime::Podman)),
            ("/libpod_parent/libpod-ID", container(Runtime::Podman)),
            ("/default/web", Clue::Container(Runtime::Containerd, "web".into())),
            ("/kubepods/burstable/pod12-ab/ID", container(Runtime::Containerd)),
            ("/kubepods/burstable/pod12-ab", Clue::Pod("12-ab".into())),
            ("/kubepods.slice/kubepods-pod12_ab.slice", Clue::Pod("12-ab".into())),
            (r"/machine.slice/machine-qemu\x2d1\x2ddb.scope", Clue::Vm),
            ("/machine/qemu-1-db.libvirt-qemu", Clue::Vm),
        ] {
            assert_eq!(clue(&cgroup.replace("ID", &id)), Some(expected), "{cgroup}");
        }
    }

    #[test]
    fn a_tenant_cannot_pass_its_own_cgroup_off_as_a_workload() {
        for cgroup in [
            "/user.slice/user-1000.slice/user@1000.service/app.slice/nginx.service",
            "/machine.slice/libpod-ID.scope/system.slice/nginx.service",
            "/kubepods/pod12/ID/pod34",
            "/docker/ID/ID",
            "/libpod_parent/libpod-conmon-ID",
            "/pathwarden/web",
        ] {
            assert_eq!(clue(&cgroup.replace("ID", &"0f".repeat(32))), None, "{cgroup}");
        }
    }
}
