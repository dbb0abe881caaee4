//! Who is at the other end of the control socket, by the kernel's word.

use crate::cgroups;
use crate::record::{Process, User};
use nix::unistd::{Gid, Group, Uid};
use pathwarden_policies::CgroupPath;
use pathwarden_policies::owners::Credentials;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, PidfdFlags};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;
use std::{fs, io};
use tokio::net::UnixStream;

pub struct Caller {
    pub user: User,
    /// The process that connected. `None` if it has gone, or is outside the agent's pid namespace.
    process: Option<Process>,
    groups: Vec<u32>,
    /// Empty until [`Caller::look_up`].
    pub credentials: Credentials,
}

/// Whether the process behind `pidfd` exits within `patience`.
pub fn exits(pidfd: impl AsFd, patience: Duration) -> bool {
    let patience = Timespec::try_from(patience).ok();
    rustix::io::retry_on_intr(|| {
        rustix::event::poll(&mut [PollFd::new(&pidfd, PollFlags::IN)], patience.as_ref())
    }) != Ok(0)
}

impl Process {
    /// Fails if it has exited, even where another has its pid by now.
    pub fn open(self) -> io::Result<OwnedFd> {
        let pidfd = Pid::from_raw(self.pid)
            .and_then(|pid| rustix::process::pidfd_open(pid, PidfdFlags::empty()).ok());
        let is_same = |pidfd: &OwnedFd| rustix::fs::fstat(pidfd).is_ok_and(|file| file.st_ino == self.inode);
        pidfd
            .filter(|pidfd| is_same(pidfd) && !exits(pidfd, Duration::ZERO))
            .ok_or_else(|| io::Error::other("it has exited"))
    }
}

/// Its supplementary groups when it connected. More than fit here count as none.
fn peer_groups(stream: &UnixStream) -> Vec<u32> {
    let mut groups = vec![0u32; 4096];
    let mut bytes = size_of_val(groups.as_slice()) as libc::socklen_t;
    // SAFETY: the kernel writes at most `bytes` bytes, and the vector has that many.
    let failed = unsafe {
        libc::getsockopt(
            stream.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERGROUPS,
            groups.as_mut_ptr().cast(),
            &mut bytes,
        )
    };
    groups[..if failed == 0 { bytes as usize / size_of::<u32>() } else { 0 }].to_vec()
}

impl Caller {
    pub fn of(stream: &UnixStream) -> io::Result<Self> {
        let peer = stream.peer_cred()?;
        let pidfd = nix::sys::socket::getsockopt(stream, nix::sys::socket::sockopt::PeerPidfd).ok();
        let inode = pidfd.and_then(|pidfd| rustix::fs::fstat(pidfd).ok()).map(|file| file.st_ino);
        Ok(Self {
            user: User { uid: peer.uid(), gid: peer.gid() },
            process: peer.pid().filter(|&pid| pid > 0).zip(inode).map(|(pid, inode)| Process { pid, inode }),
            groups: if peer.uid() == 0 { Vec::new() } else { peer_groups(stream) },
            credentials: Credentials::default(),
        })
    }

    /// The same caller with its names, which can take as long as a directory server does.
    pub fn look_up(&self) -> Self {
        let user =
            nix::unistd::User::from_uid(Uid::from_raw(self.user.uid)).ok().flatten().map(|user| user.name);
        let group = |gid: u32| {
            [
                Some(gid.to_string()),
                Group::from_gid(Gid::from_raw(gid)).ok().flatten().map(|group| group.name),
            ]
        };
        let credentials = Credentials {
            user: user.into_iter().chain([self.user.uid.to_string()]).collect(),
            groups: self.groups.iter().copied().chain([self.user.gid]).flat_map(group).flatten().collect(),
        };
        Self { credentials, groups: self.groups.clone(), ..*self }
    }

    pub fn is_root(&self) -> bool {
        self.user.uid == 0
    }

    /// Runs `look` on its pid, and fails unless that was still this caller's throughout.
    pub fn inspect<T>(&self, look: impl FnOnce(Process) -> Option<T>) -> io::Result<T> {
        let process = self
            .process
            .ok_or_else(|| io::Error::other("it has exited, or is outside the agent's pid namespace"))?;
        let seen = look(process);
        // It could have handed the connection on, and become a program that belongs to somebody else.
        let is_theirs = self.is_root()
            || fs::metadata(format!("/proc/{}", process.pid)).is_ok_and(|found| found.uid() == self.user.uid);
        process.open()?;
        seen.filter(|_| is_theirs).ok_or_else(|| io::Error::other("it is no longer the caller's"))
    }

    pub fn cgroup(&self) -> io::Result<CgroupPath> {
        self.inspect(|process| cgroups::of_process(process.pid))
    }

    /// Whether anything but its user and groups confines it, which a command run on its behalf would escape.
    pub fn is_sandboxed(&self) -> io::Result<bool> {
        self.inspect(|Process { pid, .. }| {
            let status = procfs::process::Process::new(pid).ok()?.status().ok()?;
            // PID 1 is the measure, since the agent's service has a narrower view of the file systems.
            let identify = |file: String| fs::metadata(file).ok().map(|found| (found.dev(), found.ino()));
            let differs =
                |part: &&str| identify(format!("/proc/{pid}/{part}")) != identify(format!("/proc/1/{part}"));
            let label = fs::read_to_string(format!("/proc/{pid}/attr/current")).unwrap_or_default();
            let is_confined = !["", "kernel\0"].contains(&label.as_str()) && !label.contains("unconfined");
            let is_apart = ["root", "ns/mnt", "ns/net", "ns/pid", "ns/ipc", "ns/user"].iter().any(differs);
            Some(is_apart || is_confined || status.seccomp > Some(0) || status.nonewprivs > Some(0))
        })
    }
}
