//! Source classes, and the prefixes that make them up.

use crate::keys::items;
use crate::{Invalid, KeyError, Keys, PathName, invalid, text_type};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use std::net::{IpAddr, Ipv4Addr};
use std::str::FromStr;
use std::sync::Arc;

pub const MAX_CLASSES: usize = 8;
pub const MAX_PREFIXES: usize = 100_000;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct ClassName(String);

text_type!(ClassName);

impl FromStr for ClassName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let name = crate::name::checked(text, "a class's name")?.to_lowercase();
        match name.replace("penalized", "penalised") {
            usual if usual != text => invalid!("write the class {text:?} as {usual:?}"),
            name => Ok(Self(name)),
        }
    }
}

impl ClassName {
    /// The three that every host has, in the order that the gate numbers them.
    pub fn built_in() -> [Self; 3] {
        ["untrusted", "trusted", "penalised"].map(|name| Self(name.to_owned()))
    }

    pub fn is_trusted(&self) -> bool {
        self.0 == "trusted"
    }

    pub fn is_penalised(&self) -> bool {
        self.0 == "penalised"
    }

    /// The third word of `key`.
    pub(super) fn in_key(key: &str) -> Result<Self, KeyError> {
        key.split('.')
            .nth(2)
            .unwrap_or_default()
            .parse()
            .map_err(|reason| KeyError { key: key.to_owned(), reason })
    }
}

/// An address as a number, with IPv4 mapped into IPv6.
pub fn number_of(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().to_bits(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

/// Every address's class, by the longest prefix that holds it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sources {
    classes: Vec<ClassName>,
    ranges: Arc<[(u128, usize)]>,
}

pub(crate) fn parse_prefix(text: &str) -> Result<IpNet, Invalid> {
    let Ok(prefix) = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)) else {
        invalid!("{text:?} is neither an address nor a prefix, as in 192.0.2.0/24 or 2001:db8::/32");
    };
    if prefix != prefix.trunc() {
        invalid!("{text:?} has bits past its length: write {} or {}", prefix.trunc(), prefix.addr());
    }
    Ok(prefix)
}

pub(crate) fn bounds(prefix: IpNet) -> (u128, u128) {
    (number_of(prefix.network()), number_of(prefix.broadcast()))
}

/// Turns spans that nest, sorted with outer ones first, into ranges that do not.
fn flatten(spans: &[((u128, u128), usize)]) -> Vec<(u128, usize)> {
    let (mut ranges, mut open) = (vec![(0, 0)], vec![(u128::MAX, 0)]);
    let mut begin = |start, class| {
        ranges.pop_if(|last| last.0 == start);
        if ranges.last().is_none_or(|last| last.1 != class) {
            ranges.push((start, class));
        }
    };
    for span in spans.iter().map(Some).chain([None]) {
        let next = span.map_or(u128::MAX, |((first, _), _)| *first);
        while let Some((last, _)) = open.pop_if(|(last, _)| *last < next) {
            begin(last + 1, open[open.len() - 1].1);
        }
        if let Some(&((first, last), class)) = span {
            begin(first, class);
            open.push((last, class));
        }
    }
    ranges
}

impl Sources {
    pub(super) fn read(keys: &Keys) -> Result<Self, KeyError> {
        let (mut classes, mut prefixes) = (ClassName::built_in().to_vec(), Vec::new());
        for (key, list) in keys.within("network.class") {
            let name = ClassName::in_key(key)?;
            let class = classes.iter().position(|known| *known == name).unwrap_or(classes.len());
            classes.extend((class == classes.len()).then_some(name));
            if classes.len() > MAX_CLASSES {
                return Err(KeyError::new(
                    key,
                    format!("there can be {MAX_CLASSES} classes, with the three built in"),
                ));
            }
            for item in items(list) {
                if prefixes.len() == MAX_PREFIXES {
                    return Err(KeyError::new(key, format!("there are more than {MAX_PREFIXES} prefixes")));
                }
                let prefix = parse_prefix(item).map_err(|reason| KeyError { key: key.clone(), reason })?;
                prefixes.push((bounds(prefix), class, key, item));
            }
        }
        prefixes.sort_by_key(|&((first, last), ..)| (first, !last));
        if let Some(pair) = prefixes.windows(2).find(|pair| pair[0].0 == pair[1].0 && pair[0].1 != pair[1].1)
        {
            return Err(KeyError::new(pair[1].2, format!("{} is in {} too", pair[1].3, pair[0].2)));
        }

        // No IPv6 prefix takes in IPv4, although its numbers do.
        let all_ipv4 = (number_of(Ipv4Addr::UNSPECIFIED.into()), number_of(Ipv4Addr::BROADCAST.into()));
        let mut spans = vec![(all_ipv4, 0)];
        spans.extend(prefixes.into_iter().map(|(span, class, ..)| (span, class)));
        spans.sort_by_key(|&((first, last), _)| (first, !last));
        Ok(Self { classes, ranges: flatten(&spans).into() })
    }

    /// The built-in ones come first.
    pub fn classes(&self) -> &[ClassName] {
        &self.classes
    }

    pub(crate) fn check_class(&self, path: &PathName, class: &ClassName) -> Result<(), Invalid> {
        if !self.classes.contains(class) {
            let known = Vec::from_iter(self.classes.iter().map(ClassName::as_str)).join(", ");
            invalid!(
                "\"{path}\" names the class \"{class}\", which no network.class defines; there are {known}"
            );
        }
        Ok(())
    }

    /// Where each run of addresses starts, from zero, and the index of its class.
    pub fn ranges(&self) -> &[(u128, usize)] {
        &self.ranges
    }

    pub fn class_of(&self, address: IpAddr) -> &ClassName {
        let after = self.ranges.partition_point(|&(start, _)| start <= number_of(address));
        &self.classes[self.ranges[after - 1].1]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::tests::keys;
    use std::collections::BTreeMap;

    #[test]
    fn the_longest_prefix_wins() {
        let mut random = fastrand::Rng::with_seed(1);
        // Few bits vary, so that prefixes nest and touch both ends.
        let address = |random: &mut fastrand::Rng| -> IpAddr {
            let bits = [0, u128::MAX][random.usize(..2)] ^ (random.u128(..) & (7 << 125 | 7 << 96 | 7));
            if random.bool() {
                Ipv4Addr::from_bits((bits >> 96) as u32).into()
            } else {
                std::net::Ipv6Addr::from_bits(bits).into()
            }
        };
        for _ in 0..200 {
            let mut classes = BTreeMap::new();
            for _ in 0..random.usize(..12) {
                let (start, length) =
                    (address(&mut random), [0, 1, 2, 3, 30, 31, 32, 126, 128][random.usize(..9)]);
                let prefix = IpNet::new(start, length).unwrap_or(start.into()).trunc();
                classes.insert(prefix, ["untrusted", "trusted", "own"][random.usize(..3)]);
            }
            let given = classes.iter().fold(Keys::default(), |given, (prefix, class)| {
                let key = format!("network.class.{class}");
                let list = format!("{},{prefix}", given.get(&key).map_or("", String::as_str));
                given.with(&key, list)
            });
            let sources = Sources::read(&given).unwrap();
            for _ in 0..100 {
                let address = address(&mut random);
                let holding = classes.iter().filter(|(prefix, _)| prefix.contains(&address));
                let expected = holding
                    .max_by_key(|(prefix, _)| prefix.prefix_len())
                    .map_or("untrusted", |found| found.1);
                assert_eq!(sources.class_of(address).as_str(), expected, "{address} in {classes:?}");
            }
        }
    }

    #[test]
    fn a_doubtful_prefix_is_refused() {
        for (line, cause) in [
            ("network.class.trusted=192.0.2.1/24", "write 192.0.2.0/24 or 192.0.2.1"),
            ("network.class.a=192.0.2.0/24 network.class.b=192.0.2.0/24", "is in network.class.a too"),
            ("network.class.trusted=example.org", "neither an address nor a prefix"),
            ("network.class.Penalized=::1", "as \"penalised\""),
        ] {
            assert!(Sources::read(&keys(line)).unwrap_err().to_string().contains(cause), "{line}");
        }
    }
}
