//! Moving the structures of `intf.h` in and out of the kernel.

use crate::generated::intf;
use anyhow::Result;
use libbpf_rs::{MapHandle, RingBuffer, RingBufferBuilder, libbpf_sys};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

/// # Safety
///
/// The type holds only integers, so that every pattern of bytes is a value of it.
pub(crate) unsafe trait Plain: Copy + 'static {
    fn zeroed() -> Self {
        // SAFETY: zeroes are a pattern of bytes.
        unsafe { std::mem::zeroed() }
    }

    fn read(bytes: &[u8]) -> Self {
        assert!(bytes.len() >= size_of::<Self>());
        // SAFETY: the bytes are long enough.
        unsafe { bytes.as_ptr().cast::<Self>().read_unaligned() }
    }
}

macro_rules! plain {
    // SAFETY: `intf.h` has only integers, and arrays and structures of them.
    ($($type:ty),*) => { $(unsafe impl Plain for $type {})* };
}
plain!(u64, intf::pw_command, intf::pw_event, intf::pw_throttling, intf::pw_errand, intf::pw_ipc_object);

pub(crate) fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos() as u64
}

/// The text in a C array that may be cut short or not be UTF-8.
pub(crate) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

/// Runs a `SEC("syscall")` program on `argument`, and returns that as the program left it.
pub(crate) fn call<T: Plain>(program: &OwnedFd, mut argument: T) -> io::Result<T> {
    let mut options = libbpf_sys::bpf_test_run_opts {
        sz: size_of::<libbpf_sys::bpf_test_run_opts>() as _,
        ctx_in: (&raw mut argument).cast(),
        ctx_size_in: size_of::<T>() as u32,
        ..Default::default()
    };
    // SAFETY: the options point at `argument`, which outlives the call; the kernel writes back into it.
    let failure = unsafe { libbpf_sys::bpf_prog_test_run_opts(program.as_raw_fd(), &mut options) };
    match if failure < 0 { failure } else { options.retval as i32 } {
        0 => Ok(argument),
        error => Err(io::Error::from_raw_os_error(-error)),
    }
}

/// A pinned ring buffer. Its records wait in the kernel while no agent runs.
pub(crate) struct Ring<T> {
    ring: RingBuffer<'static>,
    received: Receiver<T>,
    _map: MapHandle,
}

impl<T: Plain> Ring<T> {
    pub(crate) fn open(pin: &Path) -> Result<Self> {
        let map = MapHandle::from_pinned_path(pin)?;
        let (sender, received) = channel();
        let mut builder = RingBufferBuilder::new();
        builder.add(&map, move |bytes| sender.send(T::read(bytes)).map_or(-1, |()| 0))?;
        Ok(Self { ring: builder.build()?, received, _map: map })
    }

    pub(crate) fn drain(&self) -> Result<Vec<T>> {
        self.ring.consume()?;
        Ok(self.received.try_iter().collect())
    }
}

/// Readable while records wait.
impl<T> AsFd for Ring<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the ring owns this descriptor for as long as it lives.
        unsafe { BorrowedFd::borrow_raw(self.ring.epoll_fd()) }
    }
}
