//! Rates of packets and of bytes, as people write them.

use crate::units::{parse_bytes, parse_count};
use crate::{Invalid, invalid};
use rust_decimal::Decimal;
use std::fmt;
use std::str::FromStr;

/// Packets an hour.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rate(u64);

impl Rate {
    pub fn per_second(self) -> f64 {
        self.0 as f64 / 3600.0
    }
}

impl FromStr for Rate {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (count, span) = text.split_once('/').unwrap_or((text, ""));
        let count = parse_count(count)?;
        let spans_an_hour = match span.trim().to_lowercase().as_str() {
            "s" | "sec" | "second" => 3600,
            "min" | "minute" => 60,
            "h" | "hour" => 1,
            "" if count == 0 => 1,
            _ => invalid!("{:?} is not a rate: write {count}/s, {count}/min or {count}/h", text.trim()),
        };
        if count > 100_000_000 {
            invalid!("{:?} is above the most, 100000000/s", text.trim());
        }
        Ok(Self(count * spans_an_hour))
    }
}

/// Bytes a second.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ByteRate(pub u64);

impl ByteRate {
    pub(super) fn parse_positive(text: &str) -> Result<Self, Invalid> {
        match text.parse()? {
            Self(0) => invalid!("a rate of zero would let nothing out; leave the key out for none"),
            rate => Ok(rate),
        }
    }
}

impl FromStr for ByteRate {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        let amount = text.strip_suffix("/s").or(text.strip_suffix("/sec")).map(str::trim_end);
        // tc reads "mbps" as bytes, and everyone else "Mbps" as bits.
        let in_bits =
            ["bit", "bits", "bps"].into_iter().find_map(|unit| amount.unwrap_or(text).strip_suffix(unit));
        let rate = match (in_bits, amount) {
            (Some(bits), _) if !text.ends_with("mbps") && !text.ends_with("gbps") => {
                parse_bytes(&format!("{bits}B"))? / 8
            }
            (None, Some(bytes)) if !bytes.ends_with('b') => parse_bytes(bytes)?,
            _ if text == "0" => 0,
            _ => invalid!("{text:?} does not say bytes or bits a second: write as in 1MB/s or 8Mbit/s"),
        };
        if rate != 0 && !(1000..=125_000_000_000).contains(&rate) {
            invalid!("{text:?} is outside the range, 1kB/s to 1Tbit/s");
        }
        Ok(Self(rate))
    }
}

impl fmt::Display for ByteRate {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}MB/s", Decimal::from_i128_with_scale(self.0.into(), 6).normalize())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_usual_spelling_of_a_rate_reads_the_same() {
        for text in ["1MB/s", "1 MB /s", "1000kB/s", "8Mbit", "8mbit", "8 Mbit/s", "8Mbps", "0.008Gbit/sec"] {
            assert_eq!(text.parse(), Ok(ByteRate(1_000_000)), "{text}");
        }
        for text in ["10/s", "10 / sec", "600/min", "36000/H"] {
            assert_eq!(text.parse::<Rate>().unwrap().per_second(), 10.0, "{text}");
        }
    }

    #[test]
    fn a_rate_that_could_mean_two_things_is_refused() {
        assert!(
            ["1Mb/s", "1mb/s", "1mbps", "1MB", "1000"].iter().all(|text| text.parse::<ByteRate>().is_err())
        );
        assert!(["10", "10/m", "1,000/s"].iter().all(|text| text.parse::<Rate>().is_err()));
    }
}
