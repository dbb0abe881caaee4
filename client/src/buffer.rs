//! IOBuffers: blocks of memory that pass between domains as descriptors, and cannot change once locked.

use crate::hooks::{ASSOCIATE, DISSOCIATE, ask_buffer};
use rustix::fs::{MemfdFlags, SealFlags};
use rustix::mm::{self, MapFlags, ProtFlags};
use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::ops::{Deref, DerefMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

/// The hooks know a buffer by this.
const NAME: &str = "pathwarden";
const SIZED: SealFlags = SealFlags::SHRINK.union(SealFlags::GROW);
const LOCKED: SealFlags = SIZED.union(SealFlags::WRITE);

pub(crate) struct Mapping {
    pub start: *mut c_void,
    pub length: usize,
}

// SAFETY: it is plain memory, which this value alone unmaps.
unsafe impl Send for Mapping {}
// SAFETY: a shared reference only reads it.
unsafe impl Sync for Mapping {}

pub(crate) fn size_of(file: BorrowedFd) -> io::Result<usize> {
    Ok(rustix::fs::fstat(file)?.st_size as usize)
}

impl Mapping {
    fn of(file: BorrowedFd, access: ProtFlags) -> io::Result<Self> {
        let length = size_of(file)?;
        // SAFETY: the kernel chooses the place.
        let start = unsafe { mm::mmap(std::ptr::null_mut(), length, access, MapFlags::SHARED, file, 0)? };
        Ok(Self { start, length })
    }

    pub(crate) fn of_locked(file: BorrowedFd) -> io::Result<Self> {
        if !rustix::fs::fcntl_get_seals(file)?.contains(LOCKED) {
            return Err(rustix::io::Errno::BUSY.into());
        }
        Self::of(file, ProtFlags::READ)
    }

    fn bytes(&self) -> &[u8] {
        // SAFETY: the file cannot shrink. It is locked, or else nobody else has it.
        unsafe { std::slice::from_raw_parts(self.start.cast(), self.length) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and no reference into it is left.
        let _ = unsafe { mm::munmap(self.start, self.length) };
    }
}

/// Returns a descriptor that only reads. The kernel refuses while a writable mapping is left.
pub(crate) fn lock(file: BorrowedFd) -> io::Result<OwnedFd> {
    rustix::fs::fcntl_add_seals(file, LOCKED)?;
    Ok(File::open(format!("/proc/self/fd/{}", file.as_raw_fd()))?.into())
}

/// A buffer that is being written.
pub struct Draft {
    pub(crate) file: OwnedFd,
    pub(crate) mapping: Mapping,
}

impl Draft {
    /// It starts as zeroes, and must not be empty.
    pub fn allocate(bytes: usize) -> io::Result<Self> {
        let file = rustix::fs::memfd_create(NAME, MemfdFlags::CLOEXEC | MemfdFlags::NOEXEC_SEAL)?;
        rustix::fs::ftruncate(&file, bytes as u64)?;
        rustix::fs::fcntl_add_seals(&file, SIZED)?;
        Ok(Self { mapping: Mapping::of(file.as_fd(), ProtFlags::READ | ProtFlags::WRITE)?, file })
    }

    /// From now on nobody can change it, its writer included.
    pub fn lock(self) -> io::Result<Buffer> {
        drop(self.mapping);
        Buffer::open(lock(self.file.as_fd())?)
    }
}

impl Deref for Draft {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.mapping.bytes()
    }
}

impl DerefMut for Draft {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the mapping is writable, and this is the only reference into it.
        unsafe { std::slice::from_raw_parts_mut(self.mapping.start.cast(), self.mapping.length) }
    }
}

/// A locked buffer. Pass its descriptor over a Unix socket.
pub struct Buffer {
    file: OwnedFd,
    mapping: Mapping,
}

impl Buffer {
    /// Fails with `EBUSY` if it is not locked, since its contents could then change after they were checked.
    pub fn open(file: OwnedFd) -> io::Result<Self> {
        Ok(Self { mapping: Mapping::of_locked(file.as_fd())?, file })
    }

    /// Charges all of it to the path that this thread is bound to, until it is dissociated or freed.
    pub fn associate(&self) -> io::Result<()> {
        ask_buffer(self.as_fd(), ASSOCIATE)
    }

    pub fn dissociate(&self) -> io::Result<()> {
        ask_buffer(self.as_fd(), DISSOCIATE)
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.mapping.bytes()
    }
}

impl AsFd for Buffer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
