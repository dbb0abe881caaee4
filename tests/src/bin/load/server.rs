//! A server on one port, of TCP and UDP and both families. It echoes datagrams.

use rustix::net::{self, AddressFamily, SocketFlags, SocketType, ipproto, sockopt};
use std::io::{Read, Write};
use std::net::{Ipv6Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::OwnedFd;
use std::process::Command;

#[derive(clap::Args)]
pub struct Options {
    port: u16,
    #[arg(long)]
    mptcp: bool,
    /// Enter this network namespace first
    #[arg(long)]
    namespace: Option<String>,
    /// Send without end, instead of a page for each request
    #[arg(long)]
    stream: bool,
    /// Hand each connection to this command, as its standard input
    #[arg(last = true)]
    command: Vec<String>,
}

fn answer(mut stream: TcpStream, is_endless: bool) {
    while is_endless && stream.write_all(&[0; 16384]).is_ok() {}
    while stream.read(&mut [0; 4096]).is_ok_and(|length| length > 0) {
        let _ = stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n");
    }
}

pub fn serve(Options { port, mptcp, namespace, stream, command }: Options) -> ! {
    let bind = || {
        let (address, protocol) =
            (SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)), mptcp.then_some(ipproto::MPTCP));
        let socket =
            net::socket_with(AddressFamily::INET6, SocketType::STREAM, SocketFlags::CLOEXEC, protocol)
                .unwrap();
        sockopt::set_socket_reuseaddr(&socket, true).and_then(|()| net::bind(&socket, &address)).unwrap();
        net::listen(&socket, 4096).unwrap();
        (TcpListener::from(socket), UdpSocket::bind(address).unwrap())
    };
    let (listener, echo) = namespace.map_or_else(bind, |name| pathwarden_tests::wire::within(&name, bind));
    std::thread::spawn(move || {
        let mut datagram = [0; 9000];
        while let Ok((length, sender)) = echo.recv_from(&mut datagram) {
            let _ = echo.send_to(&datagram[..length], sender);
        }
    });
    println!();
    loop {
        let (connection, _) = listener.accept().unwrap();
        match command.split_first() {
            Some((program, arguments)) => {
                drop(Command::new(program).args(arguments).stdin(OwnedFd::from(connection)).status())
            }
            None => drop(std::thread::spawn(move || answer(connection, stream))),
        }
    }
}
