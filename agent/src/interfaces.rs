//! The network interfaces that the settings name, as they are now.

use pathwarden_policies::network::{ByteRate, NetworkSettings};
use std::fs;

const ETHERNET: u64 = 1;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Interface {
    pub name: String,
    pub index: u32,
    /// A driver knows none while its link is down, and a virtual one may never.
    pub rate: Option<ByteRate>,
}

/// The interface, or why nothing can be attached to it.
pub fn find(name: &str, settings: &NetworkSettings) -> Result<Interface, &'static str> {
    let number =
        |file| fs::read_to_string(format!("/sys/class/net/{name}/{file}")).ok()?.trim().parse::<u64>().ok();
    let index = number("ifindex").ok_or("it does not exist")? as u32;
    if number("type") != Some(ETHERNET) {
        return Err("it is not Ethernet, so its packets are judged at the socket alone");
    }
    let by_driver =
        || number("speed").filter(|&megabits| megabits > 0).map(|megabits| ByteRate(megabits * 125_000));
    Ok(Interface { name: name.to_owned(), index, rate: settings.link_rate.or_else(by_driver) })
}

pub fn present(settings: &NetworkSettings) -> Vec<Interface> {
    settings.interfaces.iter().filter_map(|name| find(name, settings).ok()).collect()
}

/// The rate that reservations are admitted against.
pub fn slowest(settings: &NetworkSettings) -> Option<ByteRate> {
    settings.link_rate.or_else(|| present(settings).into_iter().filter_map(|interface| interface.rate).min())
}
