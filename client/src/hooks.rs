//! The calls that the domains' hooks answer in the kernel. None involves the agent.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixDatagram;
use std::sync::OnceLock;

const LEVEL: libc::c_int = 0x7077;
const ENTER: libc::c_int = 1;
const LEAVE: libc::c_int = 2;
pub const ASSOCIATE: libc::Ioctl = 0x7077c1;
pub const DISSOCIATE: libc::Ioctl = 0x7077c2;

/// A hook can answer only with an error, so one of those stands for success.
fn answer() -> io::Result<()> {
    let error = io::Error::last_os_error();
    match error.raw_os_error() {
        Some(libc::EISCONN) => Ok(()),
        // The kernel's own answers, when no hook is attached.
        Some(libc::ENOPROTOOPT | libc::ENOTTY) => Err(io::Error::from_raw_os_error(libc::EOPNOTSUPP)),
        _ => Err(error),
    }
}

fn ask_socket(socket: BorrowedFd, option: libc::c_int) -> io::Result<()> {
    let mut length = 0;
    // SAFETY: with a length of zero, no value is written.
    unsafe { libc::getsockopt(socket.as_raw_fd(), LEVEL, option, std::ptr::null_mut(), &mut length) };
    answer()
}

pub fn ask_buffer(buffer: BorrowedFd, request: libc::Ioctl) -> io::Result<()> {
    // SAFETY: these requests take no argument.
    unsafe { libc::ioctl(buffer.as_raw_fd(), request, 0) };
    answer()
}

/// Binds this thread to the path of `connection`, until it leaves or uses another connection.
///
/// It fails with `EOPNOTSUPP` on a host with no domains, and `EPERM` outside one. With `ENOENT`, the
/// connection has no path or is another domain's, and the thread has left the path that it had.
pub fn enter(connection: impl AsFd) -> io::Result<()> {
    ask_socket(connection.as_fd(), ENTER)
}

/// Charges what this thread does next to its domain.
pub fn leave() -> io::Result<()> {
    static ANY: OnceLock<UnixDatagram> = OnceLock::new();
    let socket = match ANY.get() {
        Some(socket) => socket,
        None => UnixDatagram::unbound().map(|socket| ANY.get_or_init(|| socket))?,
    };
    ask_socket(socket.as_fd(), LEAVE)
}
