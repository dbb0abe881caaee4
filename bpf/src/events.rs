use crate::generated::intf;
use crate::load::pins_of_this_build;
use crate::{CgroupId, text};
use anyhow::Result;
use libbpf_rs::{MapHandle, RingBuffer, RingBufferBuilder};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::sync::mpsc::{Receiver, channel};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Event {
    /// The kernel has unloaded the scheduler, for this reason.
    Exit(String),
    /// A thread of the path on this cgroup may use none of its servers' CPUs.
    Stranded(CgroupId),
}

/// What the scheduler has to report. Events wait in the kernel while no agent runs.
pub struct Events {
    ring: RingBuffer<'static>,
    received: Receiver<Event>,
    _map: MapHandle,
}

fn decode(bytes: &[u8]) -> Event {
    assert!(bytes.len() >= size_of::<intf::pw_event>());
    // SAFETY: the bytes are long enough, and every pattern of them is a valid event.
    let event = unsafe { bytes.as_ptr().cast::<intf::pw_event>().read_unaligned() };
    match event.kind as u32 {
        intf::pw_event_kind_PW_EVENT_STRANDED => Event::Stranded(event.cgroup_id),
        _ => Event::Exit(text(&event.reason).trim_end_matches([':', ' ', '\n']).to_owned()),
    }
}

impl Events {
    pub fn open(pins: &Path) -> Result<Self> {
        let map = MapHandle::from_pinned_path(pins_of_this_build(pins).join("events"))?;
        let (sender, received) = channel();
        let mut builder = RingBufferBuilder::new();
        builder.add(&map, move |bytes| sender.send(decode(bytes)).map_or(-1, |()| 0))?;
        Ok(Self { ring: builder.build()?, received, _map: map })
    }

    pub fn drain(&self) -> Result<Vec<Event>> {
        self.ring.consume()?;
        Ok(self.received.try_iter().collect())
    }
}

/// Readable while events wait.
impl AsFd for Events {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the ring owns this descriptor for as long as it lives.
        unsafe { BorrowedFd::borrow_raw(self.ring.epoll_fd()) }
    }
}
