//! Ethernet frames, built by hand so that they can have any shape.

use crate::wire::{self, NEAR_MAC};
use std::net::{IpAddr, SocketAddr};

pub const SYN: u8 = 0x02;
pub const RST: u8 = 0x04;
pub const ACK: u8 = 0x10;
pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
const FRAGMENT: u8 = 44;

#[derive(Debug, Clone)]
pub struct Frame {
    pub source: SocketAddr,
    pub destination: SocketAddr,
    pub protocol: u8,
    pub flags: u8,
    pub sequence: u32,
    pub acknowledged: u32,
    pub tcp_options: Vec<u8>,
    pub payload: usize,
    /// The type of each VLAN tag. They are priority tags, which the stack takes without a device.
    pub tags: Vec<u16>,
    /// Words of IPv4 options, or IPv6 destination-option headers.
    pub extensions: usize,
    /// How many fragments it goes in. One, in IPv6, is an atomic fragment.
    pub fragments: usize,
}

fn checksum(bytes: &[u8]) -> [u8; 2] {
    let sum: u32 =
        bytes.chunks(2).map(|pair| u32::from(pair[0]) << 8 | u32::from(*pair.get(1).unwrap_or(&0))).sum();
    let sum = (sum & 0xffff) + (sum >> 16);
    (!((sum + (sum >> 16)) as u16)).to_be_bytes()
}

fn octets(address: SocketAddr) -> Vec<u8> {
    match address.ip() {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    }
}

fn word(number: usize) -> [u8; 2] {
    (number as u16).to_be_bytes()
}

impl Frame {
    /// To a port of the guest.
    pub fn syn(source: SocketAddr, port: u16) -> Self {
        Self {
            source,
            destination: wire::server(source.ip(), port),
            protocol: TCP,
            flags: SYN,
            sequence: 1000,
            acknowledged: 1,
            tcp_options: Vec::new(),
            payload: 0,
            tags: Vec::new(),
            extensions: 0,
            fragments: 0,
        }
    }

    fn segment(&self) -> Vec<u8> {
        let mut bytes = [self.source.port().to_be_bytes(), self.destination.port().to_be_bytes()].concat();
        if self.protocol == TCP {
            bytes.extend(self.sequence.to_be_bytes());
            bytes.extend(self.acknowledged.to_be_bytes());
            bytes.extend([(5 + self.tcp_options.len() as u8 / 4) << 4, self.flags, 255, 255, 0, 0, 0, 0]);
            bytes.extend(&self.tcp_options);
        } else {
            bytes.extend([word(8 + self.payload), [0, 0]].concat());
        }
        bytes.resize(bytes.len() + self.payload, b'x');
        let ends = [octets(self.source), octets(self.destination)].concat();
        let sum = checksum(&[&ends[..], &[0, self.protocol], &word(bytes.len()), &bytes].concat());
        bytes[if self.protocol == TCP { 16 } else { 6 }..][..2].copy_from_slice(&sum);
        bytes
    }

    fn packet(&self, part: &[u8], offset: usize, has_more: bool) -> Vec<u8> {
        let (ends, id) =
            ([octets(self.source), octets(self.destination)].concat(), self.source.port().to_be_bytes());
        if self.source.is_ipv4() {
            let (words, place) = (5 + self.extensions, word((offset / 8) | (usize::from(has_more) << 13)));
            let start = [
                [0x40 | words as u8, 0],
                word(words * 4 + part.len()),
                id,
                place,
                [64, self.protocol],
                [0, 0],
            ];
            let mut header = [start.concat(), ends, vec![1; self.extensions * 4]].concat();
            let sum = checksum(&header);
            header[10..12].copy_from_slice(&sum);
            return [&header, part].concat();
        }
        let (mut next, mut rest) = (self.protocol, part.to_vec());
        if self.fragments > 0 {
            rest =
                [&[[next, 0], word(offset | usize::from(has_more)), [0, 0], id].concat()[..], &rest].concat();
            next = FRAGMENT;
        }
        for _ in 0..self.extensions {
            rest = [&[next, 0, 1, 4, 0, 0, 0, 0][..], &rest].concat();
            next = 60;
        }
        [&[[0x60, 0], [0, 0], word(rest.len()), [next, 64]].concat()[..], &ends, &rest].concat()
    }

    /// What goes on the wire.
    pub fn all(&self) -> Vec<Vec<u8>> {
        let (segment, kind) = (self.segment(), if self.source.is_ipv4() { 0x0800 } else { 0x86dd });
        let tags: Vec<_> = self.tags.iter().flat_map(|&tag| [tag.to_be_bytes(), [0, 0]].concat()).collect();
        let link = [&NEAR_MAC[..], &[2, 0, 0, 0, 0, 2], &tags, &word(kind)].concat();
        let size = segment.len().div_ceil(self.fragments.max(1)).next_multiple_of(8);
        let frame = |(at, part): (usize, &[u8])| {
            [link.clone(), self.packet(part, at * size, (at + 1) * size < segment.len())].concat()
        };
        segment.chunks(size).enumerate().map(frame).collect()
    }

    /// The same packet in every shape that must not change its verdict, each from a port of its own.
    pub fn shapes(&self) -> Vec<Self> {
        let fast_open = [34, 10, 1, 2, 3, 4, 5, 6, 7, 8, 1, 1];
        let mut shapes = vec![
            self.clone(),
            Self { tags: vec![0x8100], ..self.clone() },
            Self { tags: vec![0x88a8, 0x8100], ..self.clone() },
            Self { tags: vec![0x88a8, 0x8100, 0x8100], extensions: 1, ..self.clone() },
            Self { tags: vec![0x8100; 6], ..self.clone() },
            Self { extensions: 7, ..self.clone() },
            Self { extensions: 10, ..self.clone() },
            Self { fragments: 1, ..self.clone() },
            Self { fragments: 3, payload: 100, ..self.clone() },
            Self { flags: self.flags | 0xc0, ..self.clone() },
            Self { tcp_options: fast_open.to_vec(), payload: 100, ..self.clone() },
            Self { payload: 8800, ..self.clone() },
        ];
        shapes.iter_mut().zip(0..).for_each(|(shape, step)| shape.source.set_port(self.source.port() + step));
        shapes
    }
}
