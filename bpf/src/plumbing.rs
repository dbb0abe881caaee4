//! Moving the structures of an `intf.h` in and out of the kernel, and attaching pinned programs.

use anyhow::Result;
use bytemuck::{Pod, pod_read_unaligned};
use libbpf_rs::{MapHandle, PrintLevel, RingBuffer, RingBufferBuilder, libbpf_sys};
use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

pub fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos() as u64
}

/// The text in a C array that may be cut short or not be UTF-8.
pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

/// Runs a `SEC("syscall")` program on `argument`, and returns that as the program left it.
pub fn call<T: Pod>(program: &OwnedFd, mut argument: T) -> io::Result<T> {
    let mut options = libbpf_sys::bpf_test_run_opts {
        sz: size_of::<libbpf_sys::bpf_test_run_opts>() as _,
        ctx_in: (&raw mut argument).cast(),
        ctx_size_in: size_of::<T>() as u32,
        ..Default::default()
    };
    // SAFETY: the options point at `argument`, which outlives the call; the kernel writes back into it.
    let failure = unsafe { libbpf_sys::bpf_prog_test_run_opts(program.as_raw_fd(), &mut options) };
    checked(failure).and(checked(options.retval as i32)).map(|_| argument)
}

/// What libbpf returns, as a result.
pub fn checked(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::from_raw_os_error(-result)) } else { Ok(result) }
}

/// Attaches `program` to a `target`, which is a descriptor or an interface, for as long as the link is open.
pub fn link(program: &OwnedFd, target: i32, kind: u32, flags: u32) -> io::Result<OwnedFd> {
    let sz = size_of::<libbpf_sys::bpf_link_create_opts>() as _;
    let options = libbpf_sys::bpf_link_create_opts { sz, flags, ..Default::default() };
    // SAFETY: the call only reads the options, and returns a new descriptor.
    unsafe {
        let link = checked(libbpf_sys::bpf_link_create(program.as_raw_fd(), target, kind, &options))?;
        Ok(OwnedFd::from_raw_fd(link))
    }
}

/// The same, for as long as `pin` stays.
pub fn pin_link(program: &OwnedFd, target: i32, kind: u32, flags: u32, pin: &Path) -> io::Result<()> {
    let (pin, link) = (CString::new(pin.as_os_str().as_bytes())?, link(program, target, kind, flags)?);
    // SAFETY: the call only reads the name.
    checked(unsafe { libbpf_sys::bpf_obj_pin(link.as_raw_fd(), pin.as_ptr()) }).map(drop)
}

/// Sends libbpf's warnings, and with them the verifier's reasons, to the log.
pub fn log_libbpf() {
    let log = |level, message: String| match level {
        PrintLevel::Warn => tracing::warn!("{}", message.trim_end()),
        _ => tracing::debug!("{}", message.trim_end()),
    };
    libbpf_rs::set_print(Some((PrintLevel::Info, log)));
}

/// A pinned ring buffer. Its records wait in the kernel while no agent runs.
pub struct Ring<T> {
    ring: RingBuffer<'static>,
    received: Receiver<T>,
    _map: MapHandle,
}

impl<T: Pod> Ring<T> {
    pub fn open(pin: &Path) -> Result<Self> {
        let map = MapHandle::from_pinned_path(pin)?;
        let (sender, received) = channel();
        let mut builder = RingBufferBuilder::new();
        builder.add(&map, move |bytes| sender.send(pod_read_unaligned(bytes)).map_or(-1, |()| 0))?;
        Ok(Self { ring: builder.build()?, received, _map: map })
    }

    pub fn drain(&self) -> Result<Vec<T>> {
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
