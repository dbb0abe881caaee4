//! A path's `net` table.

use super::{ByteRate, ClassName, Endpoint, Rate};
use crate::units::{parse_count, parse_duration, parse_truth, parse_word};
use crate::{Invalid, KeyError, Keys, invalid};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use strum::{Display, EnumIter};

const MAX_HALF_OPEN: u64 = 4096;
const MAX_BURST: u64 = 1_000_000;
pub(crate) const MAX_ENDPOINTS: usize = 16;

/// What becomes of a SYN when its class has all the half-open connections that it may.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Display, EnumIter)]
#[strum(serialize_all = "kebab-case")]
pub enum Overflow {
    #[default]
    Cookie,
    XdpCookie,
    Drop,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SynRule {
    pub half_open: Option<u64>,
    pub overflow: Overflow,
    pub rate: Option<Rate>,
    pub burst: Option<u64>,
    pub count_only: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct InputRule {
    pub packets: Option<Rate>,
    pub bytes: Option<ByteRate>,
    pub count_only: bool,
}

/// What the gate makes of a packet.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Verdict {
    Admitted,
    Cookie,
    Passed,
    OverSynRate,
    OverHalfOpen,
    OverPacketRate,
    OverByteRate,
    Stopped,
}

/// The rules for one source class.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Lane {
    pub syn: SynRule,
    pub input: InputRule,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NetSettings {
    pub listen: BTreeSet<Endpoint>,
    pub lanes: BTreeMap<ClassName, Lane>,
    pub floor: Option<ByteRate>,
    pub ceiling: Option<ByteRate>,
    /// How long a client is penalised for, when a limit ends the path that serves it.
    pub penalty: Option<Duration>,
}

pub(crate) fn count_within(least: u64, most: u64) -> impl FnOnce(&str) -> Result<u64, Invalid> {
    move |text| match parse_count(text)? {
        count if (least..=most).contains(&count) => Ok(count),
        count => invalid!("{count} is outside the range, {least} to {most}"),
    }
}

impl Lane {
    /// Whether one of its rules has this for an outcome.
    pub fn can_give(&self, verdict: Verdict) -> bool {
        let Self { syn, input } = self;
        match verdict {
            Verdict::OverSynRate => syn.rate.is_some(),
            Verdict::OverHalfOpen => syn.half_open.is_some(),
            Verdict::Cookie => syn.half_open.is_some() && syn.overflow != Overflow::Drop,
            Verdict::OverPacketRate => input.packets.is_some(),
            Verdict::OverByteRate => input.bytes.is_some(),
            Verdict::Admitted | Verdict::Passed | Verdict::Stopped => false,
        }
    }

    pub fn drops(&self, verdict: Verdict) -> bool {
        match verdict {
            Verdict::Admitted | Verdict::Cookie | Verdict::Passed => false,
            Verdict::OverSynRate | Verdict::OverHalfOpen => !self.syn.count_only,
            Verdict::OverPacketRate | Verdict::OverByteRate => !self.input.count_only,
            Verdict::Stopped => true,
        }
    }

    fn read(keys: &Keys, class: &ClassName) -> Result<Self, KeyError> {
        let (syn, input) =
            (|field| format!("net.syn.{class}.{field}"), |field| format!("net.input.{class}.{field}"));
        for (key, needed) in [(syn("overflow"), syn("half_open")), (syn("burst"), syn("rate"))] {
            if keys.contains_key(&key) && !keys.contains_key(&needed) {
                return Err(KeyError::new(&key, format!("this has no effect without {needed}")));
            }
        }
        Ok(Self {
            syn: SynRule {
                half_open: keys.read(&syn("half_open"), count_within(0, MAX_HALF_OPEN))?,
                overflow: keys
                    .read(&syn("overflow"), |text| parse_word(text, "a way to overflow"))?
                    .unwrap_or_default(),
                rate: keys.read(&syn("rate"), str::parse)?,
                burst: keys.read(&syn("burst"), count_within(1, MAX_BURST))?,
                count_only: keys.read(&syn("count_only"), parse_truth)?.unwrap_or(false),
            },
            input: InputRule {
                packets: keys.read(&input("packets"), str::parse)?,
                bytes: keys.read(&input("bytes"), str::parse)?,
                count_only: keys.read(&input("count_only"), parse_truth)?.unwrap_or(false),
            },
        })
    }
}

impl NetSettings {
    pub fn answers_in_xdp(&self) -> bool {
        self.lanes.values().any(|lane| lane.syn.overflow == Overflow::XdpCookie)
    }

    pub fn parse_penalty(text: &str) -> Result<Duration, Invalid> {
        match parse_duration(text)? {
            span if (1..=30 * 86_400).contains(&span.as_secs()) => Ok(span),
            _ => invalid!("{:?} is outside the range of a penalty, 1s to 30d", text.trim()),
        }
    }

    pub(crate) fn read(keys: &Keys) -> Result<Self, KeyError> {
        let mut lanes = BTreeMap::new();
        for (key, _) in keys.within("net.syn").chain(keys.within("net.input")) {
            let class = ClassName::in_key(key)?;
            lanes.insert(class.clone(), Lane::read(keys, &class)?);
        }
        let net = Self {
            listen: keys.read_list("net.listen", str::parse)?,
            lanes,
            floor: keys.read("net.egress.reserve", ByteRate::parse_positive)?,
            ceiling: keys.read("net.egress.max", ByteRate::parse_positive)?,
            penalty: keys.read("net.penalty", Self::parse_penalty)?,
        };
        if net.listen.len() > MAX_ENDPOINTS {
            return Err(KeyError::new(
                "net.listen",
                format!("a path can state at most {MAX_ENDPOINTS} ports"),
            ));
        }
        match net.floor.zip(net.ceiling) {
            Some((floor, ceiling)) if floor > ceiling => Err(KeyError::new(
                "net.egress.reserve",
                format!("{floor} is more than net.egress.max, {ceiling}"),
            )),
            _ => Ok(net),
        }
    }
}
