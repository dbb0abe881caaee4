//! Workloads that take something and keep it.

use std::fs::File;
use std::io::Write;
use std::mem::forget;
use std::net::{TcpStream, UdpSocket};
use std::ptr::null_mut;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Resource {
    /// In MiB
    Memory,
    /// Full pipes, of 64 KiB of kernel memory each
    Pipes,
    /// As many as it is allowed, up to this many more than its first
    Threads,
    Descriptors,
    Sockets,
    /// Half of them timerfds, and half POSIX timers
    Timers,
    Semaphores,
    /// In MiB
    SharedMemory,
    MessageQueues,
    /// Datagrams of 1,000 bytes, sent to itself and left unread
    Datagrams,
    /// A connection to this port, with as much unsent data as it takes
    Unsent,
}

fn checked(result: i32) -> i32 {
    assert!(result >= 0, "{}", std::io::Error::last_os_error());
    result
}

fn timer(number: usize) {
    // SAFETY: the only pointer is to room for the new timer's id.
    checked(unsafe {
        match number % 2 {
            0 => libc::timerfd_create(libc::CLOCK_MONOTONIC, 0),
            _ => libc::timer_create(libc::CLOCK_MONOTONIC, null_mut(), &mut null_mut()),
        }
    });
}

fn share(bytes: usize) {
    // SAFETY: the segment is new, and as long as what is written.
    unsafe {
        libc::shmat(checked(libc::shmget(libc::IPC_PRIVATE, bytes, 0o600)), null_mut(), 0)
            .write_bytes(1, bytes)
    }
}

fn fill_pipe() {
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(&[0; 64 << 10]).unwrap();
    forget((reader, writer));
}

fn sleep() -> ! {
    loop {
        std::thread::park();
    }
}

pub fn hold(what: Resource, amount: usize) -> ! {
    let socket = || UdpSocket::bind("127.0.0.1:0").unwrap();
    let times = |take: &dyn Fn()| (0..amount).for_each(|_| take());
    match what {
        Resource::Memory => times(&|| forget(std::hint::black_box(vec![1u8; 1 << 20]))),
        Resource::Pipes => times(&fill_pipe),
        Resource::Threads => {
            times(&|| drop(std::thread::Builder::new().stack_size(64 << 10).spawn(|| sleep())))
        }
        Resource::Descriptors => times(&|| forget(File::open("/dev/null").unwrap())),
        Resource::Sockets => times(&|| forget(socket())),
        Resource::Timers => (0..amount).for_each(timer),
        // SAFETY: this takes no pointer.
        Resource::Semaphores => _ = checked(unsafe { libc::semget(libc::IPC_PRIVATE, amount as i32, 0o600) }),
        // SAFETY: this takes no pointer.
        Resource::MessageQueues => times(&|| _ = checked(unsafe { libc::msgget(libc::IPC_PRIVATE, 0o600) })),
        Resource::SharedMemory => share(amount << 20),
        Resource::Datagrams => {
            let socket = socket();
            times(&|| _ = socket.send_to(&[0; 1000], socket.local_addr().unwrap()).unwrap());
            forget(socket);
        }
        Resource::Unsent => {
            let mut stream = TcpStream::connect(("127.0.0.1", amount as u16)).unwrap();
            stream.set_nonblocking(true).unwrap();
            while stream.write(&[0; 64 << 10]).is_ok() {}
            forget(stream);
        }
    }
    println!();
    sleep()
}
