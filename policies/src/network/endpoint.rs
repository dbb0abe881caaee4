use crate::units::parse_word;
use crate::{Invalid, invalid};
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use strum::{Display, EnumIter};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Display, EnumIter)]
#[strum(serialize_all = "lowercase")]
pub enum Protocol {
    Tcp,
    Udp,
}

/// Where a path's clients send to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Endpoint {
    pub protocol: Protocol,
    pub port: u16,
    /// `None` stands for all.
    pub address: Option<IpAddr>,
}

impl Endpoint {
    pub(super) fn on_any_address(self) -> Self {
        Self { address: None, ..self }
    }

    pub(super) fn overlaps(&self, other: &Self) -> bool {
        self == other || self.on_any_address() == *other || other.on_any_address() == *self
    }
}

impl FromStr for Endpoint {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (first, second) = text.split_once('/').map_or(("", ""), |(a, b)| (a.trim(), b.trim()));
        // Docker puts the protocol last.
        let (protocol, place) =
            if second.starts_with(char::is_alphabetic) { (second, first) } else { (first, second) };
        let (address, port) = match (place.parse(), place.parse::<SocketAddr>()) {
            (Ok(port @ 1..), _) => (None, port),
            (_, Ok(both)) if both.port() > 0 => (Some(both.ip().to_canonical()), both.port()),
            _ => invalid!(
                "{text:?} is not a protocol and port, as in tcp/80, udp/192.0.2.1:53 or tcp/[2001:db8::1]:80"
            ),
        };
        let address = address.filter(|address| !address.is_unspecified());
        Ok(Self { protocol: parse_word(protocol, "a protocol")?, port, address })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.address {
            Some(address) => write!(out, "{}/{}", self.protocol, SocketAddr::new(address, self.port)),
            None => write!(out, "{}/{}", self.protocol, self.port),
        }
    }
}
