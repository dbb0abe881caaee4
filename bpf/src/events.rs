use crate::CgroupId;
use crate::generated::intf;
use crate::load::pins_of_this_build;
use crate::plumbing::{Ring, text};
use anyhow::Result;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Event {
    /// The kernel has unloaded the scheduler, for this reason.
    Exit(String),
    /// A thread of the path on this cgroup may use none of its servers' CPUs.
    Stranded(CgroupId),
}

/// What the scheduler has to report.
pub struct Events(Ring<intf::pw_event>);

fn decode(event: intf::pw_event) -> Event {
    match event.kind as u32 {
        intf::pw_event_kind_PW_EVENT_STRANDED => Event::Stranded(event.cgroup_id),
        _ => Event::Exit(text(&event.reason).trim_end_matches([':', ' ', '\n']).to_owned()),
    }
}

impl Events {
    pub fn open(pins: &Path) -> Result<Self> {
        Ring::open(&pins_of_this_build(pins).join("events")).map(Self)
    }

    pub fn drain(&self) -> Result<Vec<Event>> {
        Ok(self.0.drain()?.into_iter().map(decode).collect())
    }
}

impl AsFd for Events {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
