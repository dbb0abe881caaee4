//! One source class of one path: its rules as meters and slots, and its counters.

use crate::Gate;
use crate::intf::{self, gate_counters, gate_lane, gate_meter};
use crate::table::tick;
use anyhow::Result;
use bytemuck::{Zeroable, bytes_of, pod_read_unaligned};
use libbpf_rs::{MapCore, MapFlags};
use pathwarden_policies::network::{ByteRate, Lane, Overflow, Rate, Verdict};
use std::collections::BTreeMap;

/// Without a burst of its own, a rate lets through what it would in this long, and at least ten packets.
const BURST_SECONDS: f64 = 0.1;
const LEAST_BURST: f64 = 10.0;
const PACKET_BYTES: f64 = 1500.0;

const VERDICTS: [(Verdict, intf::gate_verdict); intf::gate_verdict_NR_VERDICTS as usize] = [
    (Verdict::Stopped, intf::gate_verdict_STOPPED),
    (Verdict::OverSynRate, intf::gate_verdict_OVER_SYN_RATE),
    (Verdict::OverHalfOpen, intf::gate_verdict_OVER_HALF_OPEN),
    (Verdict::OverPacketRate, intf::gate_verdict_OVER_PACKET_RATE),
    (Verdict::OverByteRate, intf::gate_verdict_OVER_BYTE_RATE),
    (Verdict::Cookie, intf::gate_verdict_COOKIE),
    (Verdict::Admitted, intf::gate_verdict_ADMITTED),
    (Verdict::Passed, intf::gate_verdict_PASSED),
];

fn meter(per_second: Option<f64>, least_burst: f64, burst: Option<u64>) -> gate_meter {
    let (cost, slack_ns) = match per_second {
        None => (0, 0),
        Some(0.0) => (0, i64::MIN),
        Some(rate) => {
            let burst = burst.map_or((rate * BURST_SECONDS).max(least_burst), |burst| burst as f64);
            // With less, its clock could not keep up between two ticks.
            let tick_ns = tick().as_nanos() as i64;
            let cost = 1e9 / rate * f64::from(1 << intf::gate_limits_COST_SHIFT);
            (cost.round() as u64, (((burst - 1.0) * 1e9 / rate) as i64).max(tick_ns))
        }
    };
    gate_meter { cost, slack_ns, clock_ns: 0 }
}

pub(crate) fn byte_meter(rate: Option<ByteRate>) -> gate_meter {
    meter(rate.map(|rate| rate.0 as f64), LEAST_BURST * PACKET_BYTES, None)
}

pub(crate) fn packet_meter(rate: Option<Rate>, burst: Option<u64>) -> gate_meter {
    meter(rate.map(Rate::per_second), LEAST_BURST, burst)
}

fn translate(lane @ Lane { syn, input }: &Lane) -> gate_lane {
    gate_lane {
        syns: packet_meter(syn.rate, syn.burst),
        packets: packet_meter(input.packets, None),
        bytes: byte_meter(input.bytes),
        capped: syn.half_open.is_some().into(),
        half_open: syn.half_open.unwrap_or(0) as u32,
        cookies: match syn.overflow {
            Overflow::Cookie if !syn.count_only => intf::gate_cookies_KERNEL_COOKIES,
            Overflow::XdpCookie if !syn.count_only => intf::gate_cookies_OUR_COOKIES,
            _ => intf::gate_cookies_NO_COOKIES,
        },
        drops: VERDICTS.iter().filter(|(verdict, _)| lane.drops(*verdict)).map(|(_, bit)| 1 << bit).sum(),
        ..Zeroable::zeroed()
    }
}

impl Gate {
    /// One whose rule is as it was keeps its state.
    pub(crate) fn post_lane(&self, index: u32, rule: Option<&Lane>) -> Result<()> {
        let (old, new) = (self.tables.lanes.get(index), rule.map_or(Zeroable::zeroed(), translate));
        let terms = |lane: &gate_lane| {
            let meters = [lane.syns, lane.packets, lane.bytes].map(|meter| (meter.cost, meter.slack_ns));
            (meters, lane.capped, lane.half_open, lane.cookies, lane.drops)
        };
        if terms(&old) == terms(&new) {
            return Ok(());
        }
        let [had, needs] = [old, new].map(|lane| lane.half_open.div_ceil(intf::gate_limits_SLOTS_PER_CHUNK));
        let key = |chunk| u64::from(index) << 32 | u64::from(chunk);
        (had..needs).try_for_each(|chunk| self.chunks.put(key(chunk), &Zeroable::zeroed()))?;
        self.tables.lanes.put(index, new);
        (needs..had).for_each(|chunk| _ = self.chunks.remove(key(chunk)));
        Ok(())
    }

    pub(crate) fn clear_counters(&self, index: u32) -> Result<()> {
        let zeroes = vec![vec![0; size_of::<gate_counters>()]; libbpf_rs::num_possible_cpus()?];
        Ok(self.counters.0.update_percpu(bytes_of(&index), &zeroes, MapFlags::ANY)?)
    }

    pub(crate) fn read_counters(&self, index: u32) -> BTreeMap<Verdict, u64> {
        let by_cpu =
            self.counters.0.lookup_percpu(bytes_of(&index), MapFlags::ANY).ok().flatten().unwrap_or_default();
        let total = |at: usize| {
            by_cpu.iter().map(|bytes| pod_read_unaligned::<gate_counters>(bytes).packets[at]).sum()
        };
        VERDICTS.iter().map(|&(verdict, at)| (verdict, total(at as usize))).collect()
    }
}
