//! Typed settings, and the one place where text is validated into them.

use crate::keys::Vocabulary;
use crate::{Bandwidth, CgroupPath, Invalid, KeyError, Keys, Reservation, invalid};
use std::net::{Ipv4Addr, SocketAddr};

const PATH_KEYS: Vocabulary = Vocabulary {
    known: &["cgroup", "cpu.reserve", "cpu.period", "cpu.algorithm", "cpu.parallel"],
    unbuilt: &["unit", "container", "pod", "vm", "user", "owner", "protect", "limit", "net"],
};

const HOST_KEYS: Vocabulary = Vocabulary {
    known: &["reservable", "metrics.listen"],
    unbuilt: &["owner", "template", "network", "rule"],
};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PathSettings {
    /// Without one, the agent makes the cgroup.
    pub cgroup: Option<CgroupPath>,
    pub reservation: Option<Reservation>,
}

impl PathSettings {
    /// Checks that each key exists, whatever its value.
    pub fn check_names(keys: &Keys) -> Result<(), KeyError> {
        keys.keys().try_for_each(|key| PATH_KEYS.check(key))
    }

    pub fn from_keys(keys: &Keys) -> Result<Self, KeyError> {
        Self::check_names(keys)?;
        Ok(Self { cgroup: keys.read("cgroup", parse_cgroup)?, reservation: read_reservation(keys)? })
    }
}

fn parse_cgroup(text: &str) -> Result<CgroupPath, Invalid> {
    let cgroup: CgroupPath = text.parse()?;
    if cgroup.is_root() {
        invalid!("the root cgroup is the whole host: name a cgroup below it");
    }
    Ok(cgroup)
}

fn read_reservation(keys: &Keys) -> Result<Option<Reservation>, KeyError> {
    let period = keys.read("cpu.period", Reservation::parse_period)?;
    let algorithm = keys.read("cpu.algorithm", str::parse)?.unwrap_or_default();
    let Some(reservation) = keys.read("cpu.reserve", |text| Reservation::parse(text, period))? else {
        return match keys.keys().find(|key| key.starts_with("cpu.")) {
            Some(key) => Err(KeyError::new(key, "this has no effect without cpu.reserve")),
            None => Ok(None),
        };
    };
    let parallel = keys.read("cpu.parallel", |text| reservation.parse_parallel(text))?;
    Ok(Some(Reservation { algorithm, parallel, ..reservation }))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct HostSettings {
    /// How much of each CPU may be reserved.
    pub reservable: Bandwidth,
    pub metrics: Option<SocketAddr>,
}

impl Default for HostSettings {
    fn default() -> Self {
        Self { reservable: Bandwidth::percent(90), metrics: Some((Ipv4Addr::LOCALHOST, 19741).into()) }
    }
}

impl HostSettings {
    pub(crate) fn from_keys(keys: &Keys) -> Result<Self, KeyError> {
        keys.keys().try_for_each(|key| HOST_KEYS.check(key))?;
        let default = Self::default();
        Ok(Self {
            reservable: keys.read("reservable", parse_reservable)?.unwrap_or(default.reservable),
            metrics: keys.read("metrics.listen", parse_listen)?.unwrap_or(default.metrics),
        })
    }
}

fn parse_reservable(text: &str) -> Result<Bandwidth, Invalid> {
    let reservable = text.parse()?;
    if reservable > Bandwidth::percent(95) {
        invalid!(
            "{text:?} is {reservable} CPUs, and at most 95% of each can be reserved: write a share, as in \"90%\""
        );
    }
    Ok(reservable)
}

fn parse_listen(text: &str) -> Result<Option<SocketAddr>, Invalid> {
    let text = text.trim().to_lowercase();
    let address = match text.split_once(':') {
        None if text == "off" => return Ok(None),
        Some(("", port)) => format!("[::]:{port}"),
        Some(("localhost", port)) => format!("127.0.0.1:{port}"),
        _ => text.clone(),
    };
    match address.parse() {
        Ok(address) => Ok(Some(address)),
        Err(_) => invalid!("{text:?} is not an IP address and port, as in \"127.0.0.1:19741\", or \"off\""),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Algorithm;

    fn settings(line: &str) -> Result<PathSettings, KeyError> {
        PathSettings::from_keys(&Keys::from_assignments(line.split(' ').map(|word| word.parse().unwrap()))?)
    }

    #[test]
    fn an_amount_of_cpu_is_spread_over_the_period() {
        for (line, shown) in [
            ("cpu.reserve=2ms/10ms", "2ms/10ms"),
            ("cpu.reserve=1.5", "15ms/10ms"),
            ("cpu.reserve=500m cpu.period=1ms", "500us/1ms"),
            ("cpu.reserve=20% cpu.period=1s", "200ms/1s"),
        ] {
            let reservation = settings(line).unwrap().reservation.unwrap();
            assert_eq!((reservation.to_string().as_str(), reservation.algorithm), (shown, Algorithm::Floor));
        }
    }

    #[test]
    fn a_bad_setting_names_its_key_and_cause() {
        for (line, message) in [
            ("cpu.reserve=0ms/10ms", "cpu.reserve: a budget of zero"),
            ("cpu.reserve=2/10ms", "cpu.reserve: \"2\" has no unit"),
            ("cpu.reserve=2ms", "cpu.reserve: \"2ms\" is a time"),
            ("cpu.reserve=49us/10ms", "cpu.reserve: a budget of 49us"),
            ("cpu.reserve=1ms/5s", "cpu.reserve: a period of 5s"),
            ("cpu.reserve=2000", "cpu.reserve: \"2000\" is more than 1024 CPUs"),
            ("cpu.reserve=1ms/5ms cpu.period=6ms", "cpu.reserve: \"1ms/5ms\" has its own period"),
            ("cpu.reserve=1% cpu.parallel=3", "cpu.parallel: 100us/10ms over 3 servers"),
            ("cpu.reserv=1", "cpu.reserv: unknown key; did you mean cpu.reserve?"),
            ("cpu.algorithm=hard", "cpu.algorithm: this has no effect without cpu.reserve"),
            ("net.listen=tcp/80", "net.listen: this key is not built yet"),
            ("cgroup=/ cgroup=/a", "cgroup: this key is given twice"),
            ("cgroup=/", "cgroup: the root cgroup"),
        ] {
            let error = settings(line).unwrap_err().to_string();
            assert!(error.starts_with(message), "{line}: {error}");
        }
    }
}
