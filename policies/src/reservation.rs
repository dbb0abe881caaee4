use crate::units::{parse_duration, parse_word, show_duration};
use crate::{Bandwidth, Invalid, MAX_CPUS, invalid};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

/// What a path may have once its budget is spent.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumIter,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Algorithm {
    /// Its weighted share, where that is more.
    #[default]
    Floor,
    /// Nothing.
    Hard,
    /// Idle time, in proportion to bandwidth.
    Iris,
    /// Idle time, against a deadline that ages.
    Cbs,
}

impl FromStr for Algorithm {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        parse_word(text, "an algorithm")
    }
}

/// What a turn on a CPU was granted as.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Tier {
    Guaranteed,
    Fair,
    Reclaimed,
    /// Outside every tier, for a task that has starved or must let go of something.
    Rescue,
}

/// A budget every period, shared by all of a path's threads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Reservation {
    pub budget: Duration,
    pub period: Duration,
    pub algorithm: Algorithm,
    /// The number of equal servers, if the operator chose it.
    pub parallel: Option<u32>,
}

impl Reservation {
    pub const MIN_BUDGET: Duration = Duration::from_micros(50);
    pub const MIN_PERIOD: Duration = Duration::from_micros(500);
    pub const MAX_PERIOD: Duration = Duration::from_secs(4);
    pub const DEFAULT_PERIOD: Duration = Duration::from_millis(10);

    pub fn bandwidth(&self) -> Bandwidth {
        Bandwidth::of(self.budget, self.period)
    }

    pub fn parse_period(text: &str) -> Result<Duration, Invalid> {
        let period = parse_duration(text)?;
        if !(Self::MIN_PERIOD..=Self::MAX_PERIOD).contains(&period) {
            let [period, least, most] = [period, Self::MIN_PERIOD, Self::MAX_PERIOD].map(show_duration);
            invalid!("a period of {period} is outside {least} to {most}");
        }
        Ok(period)
    }

    /// Reads `2ms/10ms`, or an amount of CPU to be spread over `period`.
    pub fn parse(text: &str, period: Option<Duration>) -> Result<Self, Invalid> {
        let (budget, period) = match text.split_once('/') {
            Some((budget, own)) => {
                let (budget, own) = (parse_duration(budget)?, Self::parse_period(own)?);
                if let Some(other) = period.filter(|&other| other != own) {
                    invalid!(
                        "{text:?} has its own period, and cpu.period says {}: drop one",
                        show_duration(other)
                    );
                }
                (budget, own)
            }
            None => {
                let period = period.unwrap_or(Self::DEFAULT_PERIOD);
                (text.parse::<Bandwidth>()?.over(period), period)
            }
        };
        let least = show_duration(Self::MIN_BUDGET);
        if budget.is_zero() {
            invalid!("a budget of zero reserves nothing: give at least {least}, or leave the key out");
        }
        if budget < Self::MIN_BUDGET {
            invalid!(
                "a budget of {} is below the least, {least}: use a longer period",
                show_duration(budget)
            );
        }
        if budget > period * MAX_CPUS as u32 {
            invalid!("{text:?} is more than {MAX_CPUS} CPUs");
        }
        Ok(Self { budget, period, algorithm: Algorithm::default(), parallel: None })
    }

    pub(crate) fn parse_parallel(&self, text: &str) -> Result<u32, Invalid> {
        let Some(servers) = text.trim().parse().ok().filter(|&count| (1..=MAX_CPUS as u32).contains(&count))
        else {
            invalid!("{text:?} is not a number of servers from 1 to {MAX_CPUS}");
        };
        if self.budget / servers < Self::MIN_BUDGET {
            invalid!(
                "{self} over {servers} servers leaves each less than {}",
                show_duration(Self::MIN_BUDGET)
            );
        }
        Ok(servers)
    }
}

impl fmt::Display for Reservation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}/{}", show_duration(self.budget), show_duration(self.period))
    }
}
