//! A link from the guest's interface `near` to `far`, in a network namespace that stands for the world.

use crate::frames::Frame;
use crate::{ms, now, shell};
use libbpf_rs::{Program, libbpf_sys};
use rustix::net::{self, AddressFamily, SocketType, sockopt};
use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, UdpSocket};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

pub const NEAR_MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];
pub const TRUSTED: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::new(192, 0, 2, 10)), ipv6(0xa, 10)];
/// Honest clients of the untrusted class.
pub const STRANGERS: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::new(198, 51, 100, 10)), ipv6(0xb, 10)];
pub const NETWORK: &str =
    "[network]\ninterfaces = [\"near\"]\nclass.trusted = [\"192.0.2.0/24\", \"2001:db8:a::/48\"]\n";
pub const GATE_PINS: &str = "/sys/fs/bpf/pathwarden-gate";

const fn ipv6(subnet: u16, host: u16) -> IpAddr {
    IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, subnet, 0, 0, 0, 0, host))
}

/// The guest's address in `client`'s family.
pub fn server(client: IpAddr, port: u16) -> SocketAddr {
    SocketAddr::new(if client.is_ipv4() { Ipv4Addr::new(203, 0, 113, 1).into() } else { ipv6(0, 1) }, port)
}

/// An untrusted source that nothing answers for.
pub fn forged(random: &mut fastrand::Rng) -> SocketAddr {
    let address = match random.bool() {
        true => Ipv4Addr::new(198, 51, 100, random.u8(128..255)).into(),
        false => ipv6(random.u16(0x100..), random.u16(..)),
    };
    SocketAddr::new(address, random.u16(1024..))
}

/// Does `work` in a namespace that `ip netns` made. The sockets that it makes stay there.
pub fn within<T: Send>(namespace: &str, work: impl FnOnce() -> T + Send) -> T {
    let namespace = File::open(format!("/run/netns/{namespace}")).unwrap();
    let visit = || {
        rustix::thread::move_into_link_name_space(namespace.as_fd(), None).unwrap();
        work()
    };
    std::thread::scope(|scope| scope.spawn(visit).join().unwrap())
}

/// The sources of the half-open connections that `ss` lists, when it is run after `prefix`.
pub fn half_open(prefix: &str) -> Vec<SocketAddr> {
    let listing = shell(&format!("{prefix} ss -Htn state syn-recv"));
    let peer = |line: &str| line.split_whitespace().nth(3).unwrap().parse::<SocketAddr>().unwrap();
    listing.lines().map(peer).map(|peer| SocketAddr::new(peer.ip().to_canonical(), peer.port())).collect()
}

/// Asks for a page on a connection that is open, and reads the start of the reply.
pub fn exchange(mut stream: &TcpStream) -> io::Result<()> {
    let mut reply = [0; 8192];
    stream.write_all(b"GET /page HTTP/1.1\r\nHost: server\r\n\r\n")?;
    match stream.read(&mut reply).map(|_| reply.starts_with(b"HTTP/1.1 200"))? {
        true => Ok(()),
        false => Err(io::ErrorKind::InvalidData.into()),
    }
}

/// One of the gate's pinned programs.
pub fn gate_program(name: &str) -> OwnedFd {
    let folders = std::fs::read_dir(GATE_PINS).unwrap().flatten().map(|entry| entry.path().join(name));
    Program::fd_from_pinned_path(folders.into_iter().find(|pin| pin.exists()).unwrap()).unwrap()
}

/// Has the kernel run an XDP program on `frame`. Returns whether it drops it, and the mean time.
pub fn try_frame(program: &OwnedFd, frame: &[u8], repeat: i32) -> (bool, Duration) {
    let mut options = libbpf_sys::bpf_test_run_opts {
        sz: size_of::<libbpf_sys::bpf_test_run_opts>() as _,
        data_in: frame.as_ptr().cast(),
        data_size_in: frame.len() as u32,
        repeat,
        ..Default::default()
    };
    // SAFETY: the options point at `frame`, which the kernel only reads.
    assert_eq!(unsafe { libbpf_sys::bpf_prog_test_run_opts(program.as_raw_fd(), &mut options) }, 0);
    (options.retval == 1, Duration::from_nanos(options.duration.into()))
}

fn attach_xdp(link: &str, program: &str) {
    std::fs::write("/run/pass.o", include_bytes!(concat!(env!("OUT_DIR"), "/pass.bpf.o"))).unwrap();
    shell(&format!("ip -force {link} xdpdrv object /run/pass.o program {program}"));
}

/// It hears frames of `protocol`, and none with zero.
fn raw_socket(interface: &CStr, protocol: u16) -> OwnedFd {
    within("world", || {
        let raw = net::socket_with(AddressFamily::PACKET, SocketType::RAW, net::SocketFlags::CLOEXEC, None)
            .unwrap();
        // SAFETY: zeroes are a value of the structure, and the kernel only reads it.
        let bound = unsafe {
            let mut address: libc::sockaddr_ll = std::mem::zeroed();
            address.sll_family = libc::AF_PACKET as u16;
            address.sll_protocol = protocol.to_be();
            address.sll_ifindex = libc::if_nametoindex(interface.as_ptr()) as i32;
            libc::bind(raw.as_raw_fd(), (&raw const address).cast(), size_of_val(&address) as u32)
        };
        assert_eq!(bound, 0);
        sockopt::set_socket_send_buffer_size_force(&raw, 1 << 28).unwrap();
        raw
    })
}

pub struct Wire {
    raw: OwnedFd,
}

impl Wire {
    pub fn lay() -> Self {
        shell(
            "ip netns add world
            ip link add near address 02:00:00:00:00:01 mtu 9000 type veth peer name far mtu 9000 netns world
            ip -batch - <<<'link set near up
                address add 203.0.113.1/24 dev near
                address add 2001:db8::1/64 dev near nodad
                route add default via 203.0.113.2 mtu 1500
                route add default via 2001:db8::2 mtu 1500'
            ip -n world -batch - <<<'link set far up
                link set lo up
                route add blackhole ::/0
                address add 203.0.113.2/24 dev far
                address add 192.0.2.10 dev far
                address add 198.51.100.10 dev far
                address add 198.51.100.11 dev far
                address add 2001:db8::2/64 dev far nodad
                address add 2001:db8:a::a dev far nodad
                address add 2001:db8:b::a dev far nodad'",
        );
        let wire = Self { raw: raw_socket(c"far", 0) };
        // Until the link has come up and the neighbours have met, packets are lost.
        for client in TRUSTED {
            let is_refused = || {
                wire.connect(client, 9, ms(200))
                    .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
            };
            crate::wait_until("the link is up", ms(30_000), is_refused);
        }
        wire
    }

    /// Attaches somebody else's XDP program to `near`.
    pub fn occupy_xdp(&self) {
        attach_xdp("link set near", "pass");
    }

    /// Gives `far` the XDP program `pass` or `sink`. Without one it loses what XDP sends back.
    pub fn listen_with(&self, program: &str) {
        attach_xdp("-n world link set far", program);
    }

    /// Sends a segment, and returns the TCP header of the first reply to its port.
    pub fn reply_to(&self, frame: &Frame) -> Option<Vec<u8>> {
        let ear = raw_socket(c"far", libc::ETH_P_ALL as u16);
        sockopt::set_socket_timeout(&ear, sockopt::Timeout::Recv, Some(ms(50))).unwrap();
        self.send(frame);
        let (at, mut heard) = (if frame.source.is_ipv4() { 34 } else { 54 }, [0; 200]);
        while let Ok((length, _)) = net::recv(&ear, &mut heard, net::RecvFlags::empty()) {
            if length >= at + 20 && heard[at + 2..at + 4] == frame.source.port().to_be_bytes() {
                return Some(heard[at..length].to_vec());
            }
        }
        None
    }

    /// Sends frames from another of the world's interfaces.
    pub fn aim(&mut self, interface: &CStr) {
        self.raw = raw_socket(interface, 0);
    }

    /// A frame that the far end drops is no error.
    pub fn send_bytes(&self, frame: &[u8]) {
        let _ = net::send(&self.raw, frame, net::SendFlags::empty());
    }

    pub fn send(&self, frame: &Frame) {
        frame.all().iter().for_each(|bytes| self.send_bytes(bytes));
    }

    /// Sends what `make` gives at `rate` a second, for as long as `work` takes. Also returns how many.
    pub fn flooding<T>(
        &self,
        rate: u32,
        mut make: impl FnMut() -> Frame + Send,
        work: impl FnOnce() -> T,
    ) -> (T, u32) {
        struct Raise<'a>(&'a AtomicBool);
        impl Drop for Raise<'_> {
            fn drop(&mut self) {
                self.0.store(true, Ordering::Relaxed);
            }
        }
        let (is_over, began) = (AtomicBool::new(false), now());
        std::thread::scope(|scope| {
            let flood = scope.spawn(|| {
                let mut sent = 0;
                while !is_over.load(Ordering::Relaxed) {
                    self.send(&make());
                    sent += 1;
                    std::thread::sleep((began + ms(1000) * sent / rate).saturating_sub(now()));
                }
                sent
            });
            let outcome = {
                let _end = Raise(&is_over);
                work()
            };
            (outcome, flood.join().unwrap())
        })
    }

    /// Escort's attack: forged SYNs.
    pub fn under_attack<T>(&self, port: u16, rate: u32, work: impl FnOnce() -> T) -> T {
        let mut random = fastrand::Rng::with_seed(1);
        self.flooding(rate, move || Frame::syn(forged(&mut random), port), work).0
    }

    pub fn connect(&self, from: IpAddr, port: u16, patience: Duration) -> io::Result<TcpStream> {
        let family = if from.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let socket = within("world", || {
            net::socket_with(family, SocketType::STREAM, net::SocketFlags::CLOEXEC, None)
        })?;
        for timeout in [sockopt::Timeout::Send, sockopt::Timeout::Recv] {
            sockopt::set_socket_timeout(&socket, timeout, Some(patience))?;
        }
        net::bind(&socket, &SocketAddr::new(from, 0))?;
        net::connect(&socket, &server(from, port))?;
        Ok(socket.into())
    }

    /// Whether a client gets a page without sending its SYN twice.
    pub fn fetches(&self, from: IpAddr, port: u16) -> bool {
        self.connect(from, port, ms(500)).and_then(|stream| exchange(&stream)).is_ok()
    }

    /// A socket that sends to `port`, and never waits.
    pub fn datagrams(&self, from: IpAddr, port: u16) -> UdpSocket {
        let socket = within("world", || UdpSocket::bind((from, 0)).unwrap());
        sockopt::set_socket_recv_buffer_size_force(&socket, 1 << 26).unwrap();
        socket.connect(server(from, port)).and_then(|()| socket.set_nonblocking(true)).unwrap();
        socket
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        shell("ip link del near || true; ip -all netns delete; echo 1 >/proc/sys/net/ipv4/tcp_syncookies");
        // Requests outlive their listener, and the next test would count them.
        crate::wait_until("no request is left", ms(70_000), || {
            shell("ss -KHtn state syn-recv || true").is_empty()
        });
    }
}
