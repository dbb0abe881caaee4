//! The functions of `include/pathwarden.h`, which says what each needs of its arguments.

use crate::buffer::{self, Draft, Mapping};
use crate::hooks::{ASSOCIATE, DISSOCIATE, ask_buffer};
use std::cell::RefCell;
use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::io::{self, ErrorKind};
use std::mem::ManuallyDrop;
use std::os::fd::{BorrowedFd, IntoRawFd};
use std::os::unix::ffi::OsStrExt;

thread_local! {
    static LATEST_ERROR: RefCell<Option<io::Error>> = const { RefCell::new(None) };
    static EXPLANATION: RefCell<CString> = RefCell::default();
}

fn reply(work: impl FnOnce() -> io::Result<c_int>) -> c_int {
    work().unwrap_or_else(|error| {
        let code = error.raw_os_error().unwrap_or(match error.kind() {
            ErrorKind::PermissionDenied => libc::EPERM,
            ErrorKind::InvalidInput => libc::EINVAL,
            ErrorKind::NotFound => libc::ENOENT,
            ErrorKind::ResourceBusy => libc::EBUSY,
            ErrorKind::ConnectionRefused => libc::ECONNREFUSED,
            _ => libc::EIO,
        });
        let _ = LATEST_ERROR.try_with(|latest| latest.replace(Some(error)));
        // SAFETY: this is the calling thread's errno.
        unsafe { *libc::__errno_location() = code };
        -1
    })
}

fn with_descriptor(number: c_int, work: impl FnOnce(BorrowedFd) -> io::Result<c_int>) -> c_int {
    reply(|| match number {
        ..0 => Err(io::Error::from_raw_os_error(libc::EBADF)),
        // SAFETY: it is only handed to system calls, which refuse one that is not open.
        _ => work(unsafe { BorrowedFd::borrow_raw(number) }),
    })
}

fn text(string: &CStr) -> io::Result<&str> {
    string.to_str().map_err(|error| io::Error::new(ErrorKind::InvalidInput, error))
}

/// # Safety
///
/// `list` is null, or points at strings up to a null one.
unsafe fn strings<'a>(list: *const *const c_char) -> Vec<&'a CStr> {
    // SAFETY: no entry is read after the null one.
    let entry = |at| unsafe {
        (!list.is_null() && !(*list.add(at)).is_null()).then(|| CStr::from_ptr(*list.add(at)))
    };
    (0..).map_while(entry).collect()
}

#[unsafe(no_mangle)]
extern "C" fn path_error() -> *const c_char {
    let words = LATEST_ERROR.with_borrow(|latest| latest.as_ref().map(ToString::to_string));
    EXPLANATION.set(words.and_then(|words| CString::new(words).ok()).unwrap_or_default());
    EXPLANATION.with_borrow(|words| words.as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn path_enter(connection: c_int) -> c_int {
    with_descriptor(connection, |connection| crate::enter(connection).map(|()| 0))
}

#[unsafe(no_mangle)]
extern "C" fn path_leave() -> c_int {
    reply(|| crate::leave().map(|()| 0))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn path_create(name: *const c_char, settings: *const *const c_char) -> c_int {
    // SAFETY: the header asks for a string and a list of them.
    let (name, settings) = unsafe { (CStr::from_ptr(name), strings(settings)) };
    let pair = |setting| {
        let refusal = || io::Error::new(ErrorKind::InvalidInput, format!("{setting:?} is not KEY=VALUE"));
        text(setting)?.split_once('=').ok_or_else(refusal)
    };
    reply(|| {
        crate::create(text(name)?, &settings.into_iter().map(pair).collect::<io::Result<Vec<_>>>()?)
            .map(|()| 0)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn path_destructor(
    path: *const c_char,
    name: *const c_char,
    command: *const c_char,
) -> c_int {
    // SAFETY: the header asks for strings.
    let [path, name, command] = [path, name, command].map(|string| text(unsafe { CStr::from_ptr(string) }));
    reply(|| crate::add_destructor(path?, name?, command?).map(|()| 0))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn path_handoff(owner: *const c_char, arguments: *const *const c_char) -> libc::pid_t {
    // SAFETY: the header asks for a string and a list of them.
    let (owner, arguments) = unsafe { (CStr::from_ptr(owner), strings(arguments)) };
    let mut words = arguments.iter().map(|word| OsStr::from_bytes(word.to_bytes()));
    reply(|| {
        let program = words.next().ok_or(ErrorKind::InvalidInput)?;
        Ok(crate::handoff(text(owner)?, program).args(words).spawn()?.id().cast_signed())
    })
}

#[unsafe(no_mangle)]
extern "C" fn iobuffer_allocate(size: usize, data: &mut *mut c_void) -> c_int {
    reply(|| {
        let Draft { file, mapping } = Draft::allocate(size)?;
        *data = ManuallyDrop::new(mapping).start;
        Ok(file.into_raw_fd())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn iobuffer_lock(draft: c_int, data: *mut c_void) -> c_int {
    with_descriptor(draft, |draft| {
        if !data.is_null() {
            drop(Mapping { start: data, length: buffer::size_of(draft)? });
        }
        Ok(buffer::lock(draft)?.into_raw_fd())
    })
}

#[unsafe(no_mangle)]
extern "C" fn iobuffer_map(buffer: c_int, data: &mut *const c_void, size: &mut usize) -> c_int {
    with_descriptor(buffer, |buffer| {
        let mapping = ManuallyDrop::new(Mapping::of_locked(buffer)?);
        (*data, *size) = (mapping.start, mapping.length);
        Ok(0)
    })
}

#[unsafe(no_mangle)]
extern "C" fn iobuffer_associate(buffer: c_int) -> c_int {
    with_descriptor(buffer, |buffer| ask_buffer(buffer, ASSOCIATE).map(|()| 0))
}

#[unsafe(no_mangle)]
extern "C" fn iobuffer_dissociate(buffer: c_int) -> c_int {
    with_descriptor(buffer, |buffer| ask_buffer(buffer, DISSOCIATE).map(|()| 0))
}
