//! Typed settings, and the one place where text is validated into them.

use crate::domains::{ClientSettings, DomainSettings};
use crate::keys::Vocabulary;
use crate::limits::{self, Action, Limits};
use crate::network::{NetSettings, NetworkSettings};
use crate::owners::{Class, Quota};
use crate::units::{parse_count, parse_truth};
use crate::workloads::Selector;
use crate::{Bandwidth, CgroupPath, Ending, Invalid, KeyError, Keys, OwnerName, Reservation, invalid};
use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddr};
use strum::IntoEnumIterator;

/// What one kind of table says.
pub trait Settings: Sized {
    const NOUN: &str;
    #[doc(hidden)]
    const KEYS: Vocabulary;

    #[doc(hidden)]
    fn read(keys: &Keys) -> Result<Self, KeyError>;

    /// Checks that each key exists, whatever its value. An empty value may name a table of keys.
    fn check_names(keys: &Keys) -> Result<(), KeyError> {
        let clears_table = |(key, value): &(&String, &String)| value.is_empty() && Self::KEYS.has(key, false);
        keys.iter().filter(|pair| !clears_table(pair)).try_for_each(|(key, _)| Self::KEYS.check(key))
    }

    fn from_keys(keys: &Keys) -> Result<Self, KeyError> {
        Self::check_names(keys)?;
        Self::read(keys)
    }
}

/// A path has all but the last two of these, and a template those from "owner" on.
const PATH_KEYS: &[&str] = &[
    "cgroup",
    "unit",
    "user",
    "container",
    "pod",
    "vm",
    "each",
    "net.listen",
    "client.listen",
    "client.class",
    "domain.kind",
    "domain.undeclared",
    "domain.workers",
    "domain.on_kill",
    "domain.inherit",
    "domain.terminal",
    "domain.edge.NAME.unix",
    "domain.edge.NAME.port",
    "domain.edge.NAME.prefix",
    "domain.edge.NAME.rate",
    "domain.user",
    "domain.read",
    "domain.write",
    "owner",
    "protect",
    "cpu.reserve",
    "cpu.period",
    "cpu.algorithm",
    "cpu.parallel",
    "limit.RESOURCE.max",
    "limit.RESOURCE.action",
    "limit.RESOURCE.dry_run",
    "limit.RESOURCE.grace",
    "limit.RESOURCE.then",
    "limit.RESOURCE.rate",
    "destroy.signal",
    "destroy.grace",
    "destroy.deadline",
    "destroy.hook.NAME",
    "destructor.NAME",
    "net.syn.NAME.half_open",
    "net.syn.NAME.overflow",
    "net.syn.NAME.rate",
    "net.syn.NAME.burst",
    "net.syn.NAME.count_only",
    "net.input.NAME.packets",
    "net.input.NAME.bytes",
    "net.input.NAME.count_only",
    "net.egress.reserve",
    "net.egress.max",
    "net.penalty",
    "concurrency",
    "namespaces",
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PathSettings {
    /// With neither of these two, the agent makes the cgroup.
    pub cgroup: Option<CgroupPath>,
    pub selector: Option<Selector>,
    /// Whether each match gets a path with these keys. This one then has no cgroup, and claims nothing.
    pub each: bool,
    pub owner: OwnerName,
    pub protect: bool,
    pub reservation: Option<Reservation>,
    pub limits: Limits,
    pub ending: Ending,
    pub net: NetSettings,
    pub domain: Option<DomainSettings>,
    pub client: Option<ClientSettings>,
}

impl PathSettings {
    /// Whether the agent makes its cgroup.
    pub fn is_own(&self) -> bool {
        self.cgroup.is_none() && self.selector.is_none()
    }

    /// Whether the scheduler measures one of its limits.
    pub fn is_metered(&self) -> bool {
        self.limits.keys().any(|resource| resource.is_metered())
    }

    /// Whether it is a domain, or a path that crosses them.
    pub fn is_in_graph(&self) -> bool {
        self.domain.is_some() || self.client.is_some()
    }

    /// Whether the gate must know of it.
    pub fn is_gated(&self) -> bool {
        let NetSettings { listen, lanes, floor, ceiling, .. } = &self.net;
        let may_stop =
            || self.limits.values().any(|limit| limit.actions().any(|action| action == Action::StopInput));
        !listen.is_empty() || !lanes.is_empty() || floor.or(*ceiling).is_some() || may_stop()
    }
}

impl Settings for PathSettings {
    const NOUN: &str = "path";
    const KEYS: Vocabulary = Vocabulary { known: PATH_KEYS.split_at(PATH_KEYS.len() - 2).0, unbuilt: &[] };

    fn read(keys: &Keys) -> Result<Self, KeyError> {
        let (protect, limits) = (keys.read("protect", parse_truth)?.unwrap_or(false), limits::read(keys)?);
        if let Some((resource, _)) =
            limits.iter().find(|(resource, limit)| protect && limit.does_harm(**resource))
        {
            let reason = format!("a protected path is never a victim, so limit.{resource} may only log");
            return Err(KeyError::new("protect", reason));
        }
        let settings = Self {
            cgroup: keys.read("cgroup", parse_cgroup)?,
            selector: Selector::read(keys)?,
            each: keys.read("each", parse_truth)?.unwrap_or(false),
            owner: keys.read("owner", |text| text.trim().parse())?.unwrap_or_default(),
            protect,
            reservation: read_reservation(keys)?,
            domain: DomainSettings::read(keys, protect)?,
            client: ClientSettings::read(keys, &limits)?,
            limits,
            ending: Ending::from_keys(keys)?,
            net: NetSettings::read(keys)?,
        };
        if !settings.each {
            return Ok(settings);
        }
        if settings.domain.is_some() {
            return Err(KeyError::new(
                "each",
                "edges lead to a domain by its name, so it cannot be for each",
            ));
        }
        if !settings.net.listen.is_empty() {
            return Err(KeyError::new(
                "each",
                "a port belongs to one path, so net.listen cannot be for each",
            ));
        }
        let missing = || KeyError::new("each", "this has no effect without unit, user, container, pod or vm");
        let selector = Some(settings.selector.ok_or_else(missing)?);
        Ok(Self { selector, each: true, owner: settings.owner, ..Self::read(&Keys::default())? })
    }
}

/// Settings for short-lived paths.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TemplateSettings {
    pub path: PathSettings,
    /// How many of its paths may live at once.
    pub concurrency: Option<u64>,
    /// Patterns for the namespaces whose pods may pick it.
    pub namespaces: BTreeSet<String>,
}

impl TemplateSettings {
    /// Those of a template's `keys` that its paths have.
    pub fn path_keys(keys: Keys) -> Keys {
        keys.without("concurrency").without("namespaces")
    }
}

impl Settings for TemplateSettings {
    const NOUN: &str = "template";
    const KEYS: Vocabulary = Vocabulary { known: PATH_KEYS.split_at(23).1, unbuilt: &[] };

    fn read(keys: &Keys) -> Result<Self, KeyError> {
        Ok(Self {
            path: PathSettings::read(keys)?,
            concurrency: keys.read("concurrency", parse_count)?,
            namespaces: keys.read_list("namespaces", |text| Ok(text.to_owned()))?,
        })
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
        return keys.needless("cpu", "cpu.reserve").map(|()| None);
    };
    let parallel = keys.read("cpu.parallel", |text| reservation.parse_parallel(text))?;
    Ok(Some(Reservation { algorithm, parallel, ..reservation }))
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HostSettings {
    /// How much of each CPU may be reserved.
    pub reservable: Bandwidth,
    pub metrics: Option<SocketAddr>,
    pub classes: BTreeMap<Class, Quota>,
    pub network: NetworkSettings,
}

impl Default for HostSettings {
    fn default() -> Self {
        Self::read(&Keys::default()).expect("every key is optional")
    }
}

impl Settings for HostSettings {
    const NOUN: &str = "host";
    const KEYS: Vocabulary = Vocabulary {
        known: &[
            "reservable",
            "metrics.listen",
            "class.CLASS.quota.cpu",
            "class.CLASS.quota.memory",
            "class.CLASS.quota.threads",
            "class.CLASS.quota.paths",
            "network.interfaces",
            "network.hook",
            "network.link_rate",
            "network.class.NAME",
        ],
        unbuilt: &["rule"],
    };

    fn read(keys: &Keys) -> Result<Self, KeyError> {
        let quota = |class| Ok((class, Quota::read(keys, &format!("class.{class}.quota"))?));
        Ok(Self {
            reservable: keys.read("reservable", parse_reservable)?.unwrap_or(Bandwidth::percent(90)),
            metrics: keys
                .read("metrics.listen", parse_listen)?
                .unwrap_or(Some((Ipv4Addr::LOCALHOST, 19741).into())),
            classes: Class::iter().map(quota).collect::<Result<_, _>>()?,
            network: NetworkSettings::read(keys)?,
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
pub(crate) mod tests {
    use super::*;
    use crate::Algorithm;

    pub(crate) fn keys(line: &str) -> Keys {
        Keys::from_assignments(line.split_whitespace().map(|word| word.parse().unwrap())).unwrap()
    }

    #[test]
    fn an_empty_value_takes_away_a_whole_table() {
        let (before, changes) =
            (keys("limit.memory.max=1G limit.memory.action=kill owner=a"), keys("limit.memory="));
        assert_eq!(
            (PathSettings::check_names(&changes), before.changed(&changes)),
            (Ok(()), keys("owner=a"))
        );
    }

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
            ("limit.memroy.max=1G", "limit.memroy.max: unknown key; did you mean limit.memory.max?"),
            ("limit.memory=1G", "limit.memory: unknown key; did you mean limit.memory.max?"),
            ("protect=true limit.memory.max=1G", "protect: a protected path is never a victim"),
            ("destroy.signal=SIGKILL", "destroy.signal: \"KILL\" is not a signal to stop with"),
            ("pod=web", "pod: \"web\" is not NAMESPACE/NAME"),
            ("unit=backup.timer", "unit: a timer has no processes"),
            ("unit=a,b", "unit: \"a,b\" is not one unit's name"),
            ("container=web,app=shop", "container: \"web\" is not LABEL=VALUE"),
            ("unit=web cgroup=/web", "cgroup: a path has one workload"),
            ("cgroup=/web each=true", "each: this has no effect without"),
            ("unit=web* each=true cpu.reserve=2ms", "cpu.reserve: \"2ms\" is a time"),
            ("net.listen=80", "net.listen: \"80\" is not a protocol and port"),
            ("net.syn.untrusted.burst=5", "net.syn.untrusted.burst: this has no effect without"),
            ("net.egress.reserve=2MB/s net.egress.max=8Mbit", "net.egress.reserve: 2MB/s is more than"),
            ("cgroup=/ cgroup=/a", "cgroup: this key is given twice"),
            ("cgroup=/", "cgroup: the root cgroup"),
        ] {
            let error = settings(line).unwrap_err().to_string();
            assert!(error.starts_with(message), "{line}: {error}");
        }
    }
}
