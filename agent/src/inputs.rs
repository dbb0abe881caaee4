//! Everything the kernel can tell the agent, behind one wait.

use pathwarden_policies::PathName;
use rustix::event::{Timespec, epoll};
use rustix::net::netlink::{KOBJECT_UEVENT, SocketAddrNetlink};
use rustix::net::{AddressFamily, RecvFlags, SocketFlags, SocketType};
use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::time::Duration;

/// The most urgent first.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Input {
    Bell,
    Pleas,
    Cgroups,
    Workloads,
    Scheduler,
    Devices,
    /// The process that `pathctl run` became has exited.
    JobEnded(PathName),
    Desk,
}

pub struct Inputs {
    epoll: OwnedFd,
    devices: OwnedFd,
    meanings: BTreeMap<RawFd, Input>,
}

impl Inputs {
    pub fn new() -> io::Result<Self> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let devices =
            rustix::net::socket_with(AddressFamily::NETLINK, SocketType::DGRAM, flags, Some(KOBJECT_UEVENT))?;
        rustix::net::bind(&devices, &SocketAddrNetlink::new(0, 1))?;
        let mut inputs =
            Self { epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?, devices, meanings: BTreeMap::new() };
        inputs.meanings.insert(register(&inputs.epoll, inputs.devices.as_fd())?, Input::Devices);
        Ok(inputs)
    }

    pub fn add(&mut self, source: impl AsFd, meaning: Input) -> io::Result<()> {
        self.meanings.insert(register(&self.epoll, source.as_fd())?, meaning);
        Ok(())
    }

    /// Closing `source` does this too, unless a child that has yet to exec holds a copy.
    pub fn remove(&mut self, source: impl AsFd) {
        self.meanings.remove(&source.as_fd().as_raw_fd());
        let _ = epoll::delete(&self.epoll, source);
    }

    pub fn wait(&self, patience: Option<Duration>) -> Vec<Input> {
        let mut ready = Vec::with_capacity(self.meanings.len());
        let patience = patience.and_then(|patience| Timespec::try_from(patience).ok());
        let _ = epoll::wait(&self.epoll, rustix::buffer::spare_capacity(&mut ready), patience.as_ref());
        let meaning = |event: &epoll::Event| self.meanings.get(&(event.data.u64() as RawFd)).cloned();
        let mut inputs: Vec<_> = ready.iter().filter_map(meaning).collect();
        inputs.sort();
        inputs
    }

    /// For each part of a device's path, whether such a device has come or gone since this was last asked.
    pub fn changes_under<const N: usize>(&self, parts: [&str; N]) -> [bool; N] {
        let mut changed = [false; N];
        let mut message = [0; 256];
        loop {
            match rustix::net::recv(&self.devices, &mut message, RecvFlags::empty()) {
                Ok((length, _)) => {
                    let message = String::from_utf8_lossy(&message[..length]);
                    changed = std::array::from_fn(|at| changed[at] || message.contains(parts[at]));
                }
                // Some were lost.
                Err(rustix::io::Errno::NOBUFS) => changed = [true; N],
                Err(_) => return changed,
            }
        }
    }
}

fn register(epoll: &OwnedFd, source: BorrowedFd) -> io::Result<RawFd> {
    epoll::add(epoll, source, epoll::EventData::new_u64(source.as_raw_fd() as u64), epoll::EventFlags::IN)?;
    Ok(source.as_raw_fd())
}
