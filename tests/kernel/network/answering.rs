use super::{cookie_setting, host, packets_in_the_stack, served};
use pathwarden_tests::frames::{ACK, Frame, SYN};
use pathwarden_tests::wire::{STRANGERS, TRUSTED, forged, half_open};
use pathwarden_tests::*;
use rustix::process::Signal;
use std::io::Read;
use std::thread::sleep;

const RULES: &str = "net.syn.untrusted.half_open=64 net.syn.untrusted.overflow=xdp-cookie";

#[test]
fn xdp_cookies_serve_honest_clients_through_a_flood_with_no_agent() {
    let (_lab, wire, agent) = host("");
    wire.listen_with("pass");
    let web = agent.path("web", RULES);
    let _servers = [web.serve("80"), web.serve("81 --stream")];
    shell(
        "nft -f - <<<'table inet t { chain c { type filter hook input priority 0; ct state invalid drop; }; }'",
    );
    agent.end(Signal::KILL);
    for rate in [1000, 40_000] {
        wire.under_attack(80, rate, || {
            sleep(ms(100));
            assert_eq!((served(&wire, &STRANGERS, 80, 20), served(&wire, &TRUSTED, 80, 4)), (20, 4));
        });
        assert_eq!((half_open("").len(), cookie_setting()), (64, "1".into()));
    }
    // These are from new sources. A SYN that repeats a half-open request is the kernel's to answer.
    let (before, mut random) = (packets_in_the_stack(), fastrand::Rng::with_seed(2));
    wire.flooding(1000, || Frame::syn(forged(&mut random), 80), || sleep(ms(200)));
    assert!(packets_in_the_stack() - before < 10);

    for client in STRANGERS {
        let mut stream = wire.connect(client, 81, ms(500)).unwrap();
        stream.read_exact(&mut vec![0; 1 << 20]).unwrap();
        let terms = shell(&format!("ss -Htnio dport {}", stream.local_addr().unwrap().port()));
        let mss = if client.is_ipv4() { " mss:1448 " } else { " mss:1428 " };
        assert!(terms.contains(" ts sack ") && terms.contains(",9 ") && terms.contains(mss), "{terms}");
    }
    shell("ip netns exec world sysctl -q net.ipv4.tcp_timestamps=0");
    assert_eq!(served(&wire, &STRANGERS, 80, 4), 4);

    let cookies = Agent::start().metrics().sum(r#"net_verdicts_total{path="web",verdict="cookie"}"#);
    assert!(cookies > 5000.0, "{cookies}");
    shell("nft flush ruleset");
}

#[test]
fn only_a_fresh_unaltered_xdp_cookie_makes_a_connection() {
    let (_lab, wire, agent) = host("");
    wire.listen_with("pass");
    let _server = agent.path("web", &RULES.replace("64", "0")).serve("80");
    let mut random = fastrand::Rng::with_seed(3);
    let ack_for = |source| {
        let reply = wire.reply_to(&Frame::syn(source, 80)).unwrap();
        assert_eq!((reply[13], &reply[8..12]), (SYN | ACK, &1001_u32.to_be_bytes()[..]));
        let cookie = u32::from_be_bytes(reply[4..8].try_into().unwrap());
        Frame { flags: ACK, sequence: 1001, acknowledged: cookie.wrapping_add(1), ..Frame::syn(source, 80) }
    };
    let connects = |ack: &Frame| {
        wire.send(ack);
        !shell(&format!("ss -Htn state established dport {}", ack.source.port())).is_empty()
    };

    let acks: Vec<_> = (0..6).map(|_| ack_for(forged(&mut random))).collect();
    for ack in &acks[..2] {
        let stamp = vec![1, 1, 8, 10, 0, 0, 0, 1, 0x40, 0, 0, 0x17];
        let altered = [
            Frame { acknowledged: ack.acknowledged ^ 1, ..ack.clone() },
            Frame { acknowledged: ack.acknowledged ^ 1 << 20, ..ack.clone() },
            Frame { sequence: 1002, ..ack.clone() },
            Frame { source: (ack.source.ip(), ack.source.port() ^ 1).into(), ..ack.clone() },
            Frame { tcp_options: stamp, ..ack.clone() },
        ];
        altered.iter().for_each(|altered| assert!(!connects(altered), "{altered:?}"));
        assert!(connects(ack));
    }
    sleep(ms(25_000));
    assert!(acks[2..4].iter().all(connects));
    sleep(ms(36_000));
    assert!(!acks[4..].iter().any(connects));

    // Its listener is on every address, and still no packet for another host is answered.
    let passing = Frame {
        destination: "203.0.113.77:80".parse().unwrap(),
        ..Frame::syn((STRANGERS[0], 999).into(), 80)
    };
    assert_eq!(wire.reply_to(&passing), None);
    assert_eq!(cookie_setting(), "1");
    shell("ss -KHtn state connected sport 80");
}

#[test]
fn xdp_cookies_are_refused_where_they_cannot_work_and_give_way_if_that_comes_later() {
    let (lab, wire, _agent) = host("");
    let (web, create) = (Cgroup::make("web"), format!("create web cgroup=/web {RULES}"));
    let refused = |cause| pathctl(&create).failed(1, cause);
    refused("the peer of near would lose the answers");
    wire.listen_with("pass");
    wire.occupy_xdp();
    refused("another program has the XDP hook of near");
    shell(
        "ip link set near xdpdrv off; modprobe nf_conntrack; sysctl -q net.netfilter.nf_conntrack_tcp_loose=0",
    );
    refused("nf_conntrack_tcp_loose is 0");
    shell("sysctl -q net.netfilter.nf_conntrack_tcp_loose=1");
    (web.serve("80 --mptcp"), refused("uses MPTCP"));
    let boxed = web.script("exec ip netns exec world sleep 100");
    sleep(ms(300));
    refused("another network namespace");
    drop(boxed);

    pathctl(&create).succeeded();
    let _server = web.serve("80 --mptcp");
    wire.under_attack(80, 1000, || {
        sleep(ms(300));
        assert_eq!((served(&wire, &STRANGERS, 80, 10), cookie_setting()), (10, "2".into()));
    });
    shell("sysctl -q net.netfilter.nf_conntrack_tcp_loose=0");
    assert!(pathctl("status").succeeded().contains("xdp-cookie falls back"));
    shell("sysctl -q net.netfilter.nf_conntrack_tcp_loose=1");
    lab.configure("network.toml", "");
    pathctl("reload").failed(1, "name an interface");
}
