//! What paths take from the network and send to it.

mod endpoint;
mod rates;
mod rules;
mod sources;

pub use endpoint::{Endpoint, Protocol};
pub use rates::{ByteRate, Rate};
pub use rules::{InputRule, Lane, NetSettings, Overflow, SynRule, Verdict};
pub(crate) use rules::{MAX_ENDPOINTS, count_within};
pub use sources::{ClassName, MAX_CLASSES, MAX_PREFIXES, Sources, number_of};
pub(crate) use sources::{bounds, parse_prefix};

use crate::units::parse_word;
use crate::{Invalid, KeyError, Keys, PathName, PathSettings, Settings, invalid};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use strum::{Display, EnumIter};

pub const MAX_GATED_PATHS: usize = 4096;
const MAX_INTERFACES: usize = 1024;

/// Where on an interface packets are dropped.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, Display, EnumIter)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Hook {
    #[default]
    Xdp,
    Tcx,
}

/// The host's `[network]` table.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NetworkSettings {
    pub interfaces: BTreeSet<String>,
    /// The one to try first.
    pub hook: Hook,
    /// Without one, each interface's driver is asked.
    pub link_rate: Option<ByteRate>,
    pub sources: Sources,
}

fn parse_interface(text: &str) -> Result<String, Invalid> {
    let is_odd = |c: char| !c.is_ascii_graphic() || "/:*?\"\\".contains(c);
    if text.len() > 15 || text.contains(is_odd) || text.starts_with(['.', '-']) {
        invalid!("{text:?} is not an interface's name: give each in full, as in \"eth0\"");
    }
    Ok(text.to_owned())
}

impl NetworkSettings {
    pub(crate) fn read(keys: &Keys) -> Result<Self, KeyError> {
        let interfaces = keys.read_list("network.interfaces", parse_interface)?;
        if interfaces.len() > MAX_INTERFACES {
            return Err(KeyError::new("network.interfaces", format!("there are more than {MAX_INTERFACES}")));
        }
        Ok(Self {
            interfaces,
            hook: keys.read("network.hook", |text| parse_word(text, "a hook"))?.unwrap_or_default(),
            link_rate: keys.read("network.link_rate", ByteRate::parse_positive)?,
            sources: Sources::read(keys)?,
        })
    }

    /// Checks `paths` against these settings and each other, in order. A fault names its path.
    /// `link` is the slowest interface's rate, where that is known.
    pub fn check<'a>(
        &self,
        paths: impl Iterator<Item = (&'a PathName, &'a PathSettings)>,
        link: Option<ByteRate>,
    ) -> Result<(), (&'a PathName, Invalid)> {
        let mut ledger = Claims { network: self, link, gated: 0, reserved: 0, ports: BTreeMap::new() };
        paths
            .filter(|(_, settings)| settings.is_gated())
            .try_for_each(|(name, settings)| ledger.add(name, &settings.net).map_err(|fault| (name, fault)))
    }

    /// Checks what every match of a path with `each` would be given, since there may be none yet.
    pub fn check_each(&self, name: &PathName, keys: &Keys, settings: &PathSettings) -> Result<(), Invalid> {
        if !settings.each {
            return Ok(());
        }
        let model = PathSettings::from_keys(&keys.clone().without("each")).map_err(|error| error.reason)?;
        self.check(std::iter::once((name, &model)), self.link_rate).map_err(|(_, fault)| fault)
    }
}

/// What the paths so far have asked for.
struct Claims<'a, 'b> {
    network: &'b NetworkSettings,
    link: Option<ByteRate>,
    gated: usize,
    reserved: u64,
    ports: BTreeMap<Endpoint, &'a PathName>,
}

impl<'a> Claims<'a, '_> {
    fn add(&mut self, name: &'a PathName, net: &NetSettings) -> Result<(), Invalid> {
        self.gated += 1;
        if self.gated > MAX_GATED_PATHS {
            invalid!("more than {MAX_GATED_PATHS} paths have net settings or stop-input");
        }
        net.lanes.keys().try_for_each(|class| self.network.sources.check_class(name, class))?;
        if net.answers_in_xdp() && (self.network.interfaces.is_empty() || self.network.hook == Hook::Tcx) {
            invalid!(
                "\"{name}\" cannot use xdp-cookie: name an interface in network.interfaces, and leave network.hook at xdp"
            );
        }
        for &endpoint in &net.listen {
            let mut others = self.ports.range(endpoint.on_any_address()..);
            let first = others.next().filter(|(other, _)| other.overlaps(&endpoint));
            if let Some((other, holder)) = first.or(self.ports.get_key_value(&endpoint)) {
                invalid!("\"{name}\" cannot listen on {endpoint}: path \"{holder}\" has {other}");
            }
            self.ports.insert(endpoint, name);
        }
        net.floor.map_or(Ok(()), |floor| self.reserve(name, floor))
    }

    /// The rest of a link goes on headers, and on traffic that reserved nothing.
    fn reserve(&mut self, name: &PathName, floor: ByteRate) -> Result<(), Invalid> {
        if self.network.interfaces.is_empty() {
            invalid!("\"{name}\" cannot reserve {floor} of no link: name one in network.interfaces");
        }
        if let Some(link) = self.link {
            let (most, held) = (ByteRate(link.0 / 5 * 4), ByteRate(self.reserved));
            let left = ByteRate(most.0.saturating_sub(held.0));
            if floor > left {
                invalid!(
                    "cannot reserve {floor} for \"{name}\": {most} of a link of {link} can be reserved, and other paths hold {held}; the most that fits is {left}"
                );
            }
        }
        self.reserved += floor.0;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use crate::config::tests::parse;

    #[test]
    fn paths_that_contradict_the_network_or_each_other_are_refused() {
        let two = |first, second| {
            format!(
                "[path.a]\n{first}\n[path.b]\n{second}\n[network]\ninterfaces = [\"eth0\"]\nlink_rate = \"80Mbit/s\""
            )
        };
        for (first, second, message) in [
            ("net.listen = [\"tcp/80\"]", "net.listen = [\"TCP/80\"]", "path \"a\" has tcp/80"),
            ("net.listen = [\"tcp/80\"]", "net.listen = \"tcp/192.0.2.1:80\"", "path \"a\" has tcp/80"),
            ("net.listen = [\"udp/[::1]:53\"]", "net.listen = [\"udp/53\"]", "path \"a\" has udp/[::1]:53"),
            ("", "unit = 'x*'\neach = true\nnet.syn.trustd.rate = '5/s'", "which no network.class defines"),
            ("", "net.syn.partnres.rate = \"5/s\"", "which no network.class defines"),
            (
                "net.egress.reserve = \"5MB/s\"",
                "net.egress.reserve = \"4MB/s\"",
                "the most that fits is 3MB/s",
            ),
        ] {
            let error = parse(&[&two(first, second)]).unwrap_err();
            assert!(error.starts_with("0.toml:3: ") && error.contains(message), "{error}");
        }
        let apart = two("net.listen = \"tcp/192.0.2.1:80, udp/80\"", "net.listen = \"tcp/192.0.2.2:80\"");
        assert_eq!(parse(&[&apart]).unwrap().paths.len(), 2);
    }
}
