//! Times, sizes, counts and amounts of CPU, as people write them.

use crate::{Invalid, invalid};
use rust_decimal::Decimal;
use rust_decimal::prelude::ToPrimitive;
use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub, SubAssign};
use std::str::FromStr;
use std::time::Duration;

const BILLION: u64 = 1_000_000_000;

/// Splits `2.5 ms` into its number and its unit.
fn quantity(text: &str) -> Result<(Decimal, &str), Invalid> {
    let text = text.trim();
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    if unit.starts_with(',') {
        invalid!("{text:?} has a comma: write decimals with a point, and no separator for thousands");
    }
    match Decimal::from_str(number) {
        Ok(number) => Ok((number, unit.trim())),
        Err(_) if text.starts_with('-') => invalid!("{text:?} is negative"),
        Err(_) => invalid!("{text:?} does not start with a number"),
    }
}

fn scaled(text: &str, number: Decimal, factor: u64) -> Result<u64, Invalid> {
    let value = number.checked_mul(factor.into()).and_then(|value| value.round().to_u64());
    value.ok_or_else(|| Invalid(format!("{text:?} is too large")))
}

pub fn parse_duration(text: &str) -> Result<Duration, Invalid> {
    let (number, unit) = quantity(text)?;
    let nanoseconds = match unit.to_lowercase().as_str() {
        "ns" | "nsec" => 1,
        // The micro sign and the Greek letter look alike.
        "us" | "usec" | "\u{b5}s" | "\u{3bc}s" => 1_000,
        "ms" | "msec" => 1_000_000,
        "s" | "sec" => BILLION,
        "min" => 60 * BILLION,
        "h" => 3600 * BILLION,
        "d" => 86_400 * BILLION,
        "" => invalid!("{:?} has no unit: write {number}us, {number}ms or {number}s", text.trim()),
        "m" => invalid!("{:?} is ambiguous as a time: write {number}ms or {number}min", text.trim()),
        _ => invalid!("{:?} has the unknown unit {unit:?}: use ns, us, ms, s, min, h or d", text.trim()),
    };
    scaled(text, number, nanoseconds).map(Duration::from_nanos)
}

/// `M`, `Mi` and `MiB` are powers of 1,024, as the kernel has them. `MB` is a power of 1,000.
pub fn parse_bytes(text: &str) -> Result<u64, Invalid> {
    let (number, unit) = quantity(text)?;
    let unit = unit.to_lowercase();
    let power = unit.chars().next().and_then(|prefix| "kmgt".find(prefix));
    let factor = match (power, &unit[usize::from(power.is_some())..]) {
        (None, "" | "b") => 1,
        (Some(power), "" | "i" | "ib") => 1024u64.pow(power as u32 + 1),
        (Some(power), "b") => 1000u64.pow(power as u32 + 1),
        _ => invalid!("{:?} is not a size: use K, M, G or T, as in 512M", text.trim()),
    };
    scaled(text, number, factor)
}

/// A whole number as Kubernetes prints it, where 1000 is `1k` and 1024 may be `1Ki`.
pub fn parse_quantity(text: &str) -> Option<u64> {
    parse_bytes(&format!("{text}B")).ok()
}

pub fn parse_count(text: &str) -> Result<u64, Invalid> {
    match quantity(text)? {
        (number, "") if number.fract().is_zero() => scaled(text, number, 1),
        _ => invalid!("{:?} is not a whole number", text.trim()),
    }
}

pub(crate) fn parse_truth(text: &str) -> Result<bool, Invalid> {
    match text.trim().to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => invalid!("{text:?} is neither true nor false"),
    }
}

/// One of an enumeration's words, in either case and with either dash.
pub(crate) fn parse_word<T: strum::IntoEnumIterator + fmt::Display>(
    text: &str,
    what: &str,
) -> Result<T, Invalid> {
    let typed = text.trim().replace('_', "-");
    T::iter().find(|word| word.to_string().eq_ignore_ascii_case(&typed)).ok_or_else(|| {
        let words: Vec<_> = T::iter().map(|word| word.to_string()).collect();
        Invalid(format!("{text:?} is not {what}: use {}", words.join(", ")))
    })
}

/// `duration` in the largest unit that it fills, exactly, so that it can be typed back.
pub fn show_duration(duration: Duration) -> String {
    let (scale, unit) = match duration.as_nanos() {
        0..1_000_000 => (3, "us"),
        1_000_000..1_000_000_000 => (6, "ms"),
        _ => (9, "s"),
    };
    format!("{}{unit}", Decimal::from_i128_with_scale(duration.as_nanos() as i128, scale).normalize())
}

/// An amount of CPU time per unit of time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bandwidth(u64);

impl Bandwidth {
    pub const ZERO: Self = Self(0);

    pub const fn percent(percent: u64) -> Self {
        Self(percent * (BILLION / 100))
    }

    /// Rounded down, so that thirds of a CPU add up to no more than they should.
    pub fn of(budget: Duration, period: Duration) -> Self {
        Self((budget.as_nanos() * u128::from(BILLION) / period.as_nanos()).try_into().unwrap_or(u64::MAX))
    }

    /// The time that this bandwidth amounts to over `period`.
    pub fn over(self, period: Duration) -> Duration {
        let nanoseconds = period.as_nanos() * u128::from(self.0) / u128::from(BILLION);
        Duration::from_nanos(nanoseconds.try_into().unwrap_or(u64::MAX))
    }

    pub const fn from_billionths(billionths: u64) -> Self {
        Self(billionths)
    }

    pub fn billionths(self) -> u64 {
        self.0
    }

    pub fn cpus(self) -> f64 {
        self.0 as f64 / BILLION as f64
    }
}

impl FromStr for Bandwidth {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (number, unit) = quantity(text)?;
        let billionths = match unit {
            "" => BILLION,
            "%" => BILLION / 100,
            "m" => BILLION / 1000,
            _ if parse_duration(text).is_ok() => {
                invalid!("{:?} is a time: give the period too, as in {number}{unit}/100ms", text.trim())
            }
            _ => invalid!("{:?} is not an amount of CPU: write 0.5, 500m, 50% or 5ms/10ms", text.trim()),
        };
        scaled(text, number, billionths).map(Self)
    }
}

impl fmt::Display for Bandwidth {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        Decimal::from_i128_with_scale(self.0.into(), 9).round_dp(6).normalize().fmt(out)
    }
}

impl Add for Bandwidth {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

/// Stops at zero: what is left of an overbooked CPU is nothing.
impl Sub for Bandwidth {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl AddAssign for Bandwidth {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Bandwidth {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl Sum for Bandwidth {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Add::add)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_usual_spelling_of_a_time_reads_the_same() {
        for text in
            ["2ms", " 2 ms ", "2MS", "2000us", "2000µs", "2000μs", "0.002s", ".002 s", "2.0ms", "2\u{a0}ms"]
        {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(2)), "{text}");
        }
    }

    #[test]
    fn every_usual_spelling_of_a_size_reads_the_same() {
        for text in ["512M", "512m", "512 MiB", "512Mi", "0.5G", "524288K", "536870912", "536.870912MB"] {
            assert_eq!(parse_bytes(text), Ok(512 << 20), "{text}");
        }
        assert!(["1,024M", "5 é", "M", "1Mbit", "-1"].iter().all(|text| parse_bytes(text).is_err()));
    }

    #[test]
    fn a_bad_time_is_refused_with_its_cause() {
        for (text, cause) in [
            ("2", "no unit"),
            ("500m", "ambiguous"),
            ("1,5ms", "comma"),
            ("-1ms", "negative"),
            ("2 parsecs", "unknown unit"),
            ("ms", "number"),
            ("99999999999999999999s", "too large"),
        ] {
            assert!(parse_duration(text).unwrap_err().0.contains(cause), "{text}");
        }
    }

    #[test]
    fn a_shown_time_can_be_typed_back() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let time = Duration::from_nanos(random.u64(..) >> random.u32(20..64));
            assert_eq!(parse_duration(&show_duration(time)), Ok(time));
        }
    }

    #[test]
    fn every_usual_spelling_of_half_a_cpu_reads_the_same() {
        for text in ["0.5", ".5", "500m", "50%", "50 %"] {
            assert_eq!(text.parse(), Ok(Bandwidth::percent(50)), "{text}");
        }
    }
}
