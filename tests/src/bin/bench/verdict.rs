//! What the front costs a packet, beside xdp-filter.

use crate::{at_most, millis, publish, row, timed};
use libbpf_rs::{MapCore, MapFlags, ObjectBuilder};
use pathwarden_tests::frames::{ACK, Frame};
use pathwarden_tests::wire::{NETWORK, Wire, forged, gate_program, try_frame};
use pathwarden_tests::*;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::os::fd::{AsFd, OwnedFd};

const PORT: u16 = 2000;

/// One of xdp-filter's builds, dropping TCP to `PORT`.
fn xdp_filter(build: &str) -> OwnedFd {
    const TCP_DESTINATION: u64 = 6;
    let file = format!("/usr/lib/x86_64-linux-gnu/bpf/xdpfilt_alw_{build}.o");
    let object = ObjectBuilder::default().open_file(file).unwrap().load().unwrap();
    let ports = object.maps().find(|map| map.name() == "filter_ports").unwrap();
    let (key, flags) = (u32::from(PORT.to_be()).to_ne_bytes(), TCP_DESTINATION.to_ne_bytes().to_vec());
    ports.update_percpu(&key, &[flags], MapFlags::ANY).unwrap();
    object.progs().next().unwrap().as_fd().try_clone_to_owned().unwrap()
}

/// The mean nanoseconds, over sources of one family.
fn cost(program: &OwnedFd, ipv4: bool, (flags, port, is_dropped): (u8, u16, bool)) -> f64 {
    let mut random = fastrand::Rng::with_seed(1);
    let sources = std::iter::repeat_with(|| forged(&mut random)).filter(|source| source.is_ipv4() == ipv4);
    let time = |source| {
        let (dropped, time) = try_frame(program, &Frame { flags, ..Frame::syn(source, port) }.all()[0], 1000);
        assert_eq!(dropped, is_dropped);
        time.as_nanos() as f64
    };
    sources.take(100).map(time).sum::<f64>() / 100.0
}

fn large_settings() -> String {
    let mut random = fastrand::Rng::with_seed(2);
    // These are only ever looked up. None holds a source of the frames.
    let prefix = |number: u32| match number % 2 {
        0 => format!("{}/28", Ipv4Addr::from_bits(random.u32(1 << 24..190 << 24) & !15)),
        _ => format!("{}/64", Ipv6Addr::from_bits(0x2001_0db8 << 96 | u128::from(random.u32(..)) << 64)),
    };
    let prefixes: Vec<_> = (0..99_998).map(prefix).collect();
    let path = |n| {
        format!(
            "[path.p{n}]\ncgroup = \"/p{n}\"\nnet.listen = \"tcp/{}\"\nnet.syn.untrusted.rate = 0\n",
            3000 + n
        )
    };
    format!("{NETWORK}class.partners = {prefixes:?}\n{}", (0..4095).map(path).collect::<String>())
}

pub fn run() {
    let (lab, wire) = (Lab::start(), Wire::lay());
    lab.configure("network.toml", NETWORK);
    let agent = Agent::start();
    let _server = agent.path("web", "net.syn.untrusted.rate=0").serve(&PORT.to_string());
    let (syn, established) = ((frames::SYN, PORT, true), (ACK, PORT, false));
    let mut rows = Vec::new();
    let mut measure = |name: &str, program: &OwnedFd, packet| {
        // Its listener is learnt, for a while, from the first packet of each family.
        wire::STRANGERS.iter().for_each(|&source| wire.send(&Frame::syn((source, 5000).into(), PORT)));
        let costs = [true, false].map(|ipv4| cost(program, ipv4, packet));
        rows.push(vec![name.to_owned(), format!("{:.0} ns", costs[0]), format!("{:.0} ns", costs[1])]);
        costs
    };
    let all = measure("xdp-filter, all features: drop", &xdp_filter("all"), syn);
    let tcp = measure("xdp-filter, TCP only: pass", &xdp_filter("tcp"), (ACK, 80, false));
    let front = gate_program("front_xdp");
    let drop = measure("drop a SYN", &front, syn);
    let pass = measure("pass an established packet", &front, established);
    pathctl("create other net.input.untrusted.packets=10/s").succeeded();
    let beside = measure("the same, when another path has a packet rate", &front, established);
    pathctl("release other").succeeded();
    lab.configure("network.toml", &large_settings());
    let reload = timed(|| pathctl("reload").succeeded());
    let large = measure("drop a SYN, with 100,000 prefixes and 4,096 paths", &front, syn);

    publish(Some(1), &["program and packet", "IPv4", "IPv6"], rows);
    let worst = |ours: [f64; 2], theirs: [f64; 2]| (ours[0] / theirs[0]).max(ours[1] / theirs[1]);
    at_most("a drop against xdp-filter with all features", worst(drop, all), 0.5);
    at_most("a pass against its TCP-only build", worst(pass, tcp), 1.0);
    at_most("the same, when another path has a packet rate", worst(beside, tcp), 1.0);
    at_most("a drop with large tables against all features", worst(large, all), 1.0);
    let bytes = shell("bpftool map show name nodes | grep -o 'memlock [0-9]*' | sort -nk2 | tail -1");
    let megabytes = bytes["memlock ".len()..].trim().parse::<f64>().unwrap() / 1e6;
    let rows = [("memory for the prefixes", format!("{megabytes:.1} MB")), ("the reload", millis(reload))];
    publish(
        None,
        &["100,000 prefixes and 4,096 paths", ""],
        rows.map(|(label, cell)| row(label, [cell])).into(),
    );
}
