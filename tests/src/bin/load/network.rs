//! Workloads on the guest's own sockets.

use pathwarden_tests::{ms, nginx};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::unix::net::UnixStream;

pub fn browse() -> ! {
    let (mut stream, mut reply) = (TcpStream::connect(nginx::ADDRESS).unwrap(), [0; 8192]);
    loop {
        for _ in 0..20 {
            stream.write_all(b"GET /page HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
            assert!(stream.read(&mut reply).unwrap() > 4096 && reply.starts_with(b"HTTP/1.1 200"));
        }
        std::thread::sleep(ms(4));
    }
}

pub fn chatter() -> ! {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.connect(socket.local_addr().unwrap()).unwrap();
    loop {
        socket.send(&[0]).and_then(|_| socket.recv(&mut [0])).unwrap();
    }
}

/// Returns what passes 10,000 bytes over a TCP connection to this process.
pub fn stream() -> impl FnMut() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (mut near, (mut far, _)) =
        (TcpStream::connect(listener.local_addr().unwrap()).unwrap(), listener.accept().unwrap());
    near.set_nodelay(true).unwrap();
    move || near.write_all(&[0; 10_000]).and_then(|()| far.read_exact(&mut [0; 10_000])).unwrap()
}

fn control() -> UnixStream {
    UnixStream::connect("/run/pathwarden/control").unwrap()
}

/// Returns only in a child, once the agent has taken its parent's connection.
pub fn bequeath() -> UnixStream {
    let connection = control();
    std::thread::sleep(ms(100));
    // SAFETY: with one thread, the child's copy of the process is whole.
    if unsafe { libc::fork() } != 0 {
        std::process::exit(0);
    }
    connection
}

pub fn ask_for_a_job(mut connection: UnixStream) -> serde_json::Value {
    connection.write_all(b"{\"method\":\"io.pathwarden.Run\",\"parameters\":{\"program\":\"x\"}}\0").unwrap();
    serde_json::Deserializer::from_reader(connection).into_iter().next().unwrap().unwrap()
}

pub fn pester() -> ! {
    let metrics = || TcpStream::connect("127.0.0.1:19741").unwrap();
    let _silent: Vec<_> = (0..8).map(|_| (control(), metrics())).collect();
    for method in ["List", "Status", "Owners", "Events", "Kill"].repeat(4) {
        let (mut asking, call) =
            (control(), format!("{{\"method\":\"io.pathwarden.{method}\"}}\0").repeat(50));
        let mut replies = asking.try_clone().unwrap();
        std::thread::spawn(move || while asking.write_all(call.as_bytes()).is_ok() {});
        // Those who ask for the owners never read.
        if method != "Owners" {
            std::thread::spawn(move || std::io::copy(&mut replies, &mut std::io::sink()));
        }
    }
    for _ in 0..4 {
        std::thread::spawn(move || {
            loop {
                let mut scrape = metrics();
                let _ = scrape
                    .write_all(b"GET /metrics HTTP/1.0\r\n\r\n")
                    .and_then(|()| scrape.read_to_end(&mut Vec::new()));
            }
        });
    }
    let mut slow = (control(), metrics());
    println!();
    loop {
        let _ = slow.0.write_all(b" ").and(slow.1.write_all(b"G"));
        std::thread::sleep(ms(20));
    }
}
