use super::{cookie_setting, host, packets_in_the_stack, served};
use pathwarden_tests::frames::{ACK, Frame, RST};
use pathwarden_tests::wire::{STRANGERS, TRUSTED, exchange, forged, half_open, within};
use pathwarden_tests::*;
use rustix::process::Signal;
use std::net::IpAddr;
use std::thread::sleep;

const CAP: &str = "net.syn.untrusted.half_open=64";

#[test]
fn under_a_forged_flood_nginx_holds_64_half_open_and_serves_honest_clients() {
    let (_lab, wire, agent) = host("");
    let web =
        agent.path("web", &format!("{CAP} net.syn.untrusted.overflow=drop net.syn.untrusted.rate=2000/s"));
    let (_nginx, port) = (nginx::start(&web), nginx::PORT);
    wire.under_attack(port, 1000, || {
        assert_eq!(served(&wire, &TRUSTED, port, 100), 100);
        assert_eq!(
            (half_open("").len(), served(&wire, &STRANGERS, port, 2), cookie_setting()),
            (64, 0, "1".into())
        );

        pathctl("set web net.syn.untrusted.overflow=").succeeded();
        sleep(ms(50));
        assert_eq!((served(&wire, &TRUSTED, port, 100), served(&wire, &STRANGERS, port, 200)), (100, 200));
        assert_eq!((half_open("").len(), cookie_setting()), (64, "2".into()));
    });
    assert!(pathctl("status").succeeded().contains("SYN cookies"));
    let metrics = agent.metrics();
    let counted = |labels: &str| metrics.sum(&format!("net_verdicts_total{{path=\"web\",{labels}}}"));
    assert_eq!(counted(r#"class="untrusted",verdict="admitted""#), 64.0);
    assert_eq!(counted(r#"class="trusted""#), 200.0);
    assert!(
        counted(r#"verdict="over_half_open",dropped="true""#) > 1000.0
            && counted(r#"verdict="cookie""#) > 1000.0
    );

    // They are undone once the flood is over, also if the agent has crashed meanwhile.
    agent.end(Signal::KILL);
    let _agent = Agent::start();
    sleep(ms(71_000));
    assert_eq!((cookie_setting(), half_open("").len()), ("1".into(), 0));

    pathctl("set web net.syn.untrusted.count_only=true").succeeded();
    wire.under_attack(port, 1000, || sleep(ms(200)));
    assert!(half_open("").len() > 150, "the control did not pass the cap");
    assert!(pathctl("show web").succeeded().contains("(only counted)"));
}

#[test]
fn cookies_work_with_mptcp_a_strict_firewall_nat_and_a_container() {
    let (_lab, wire, agent) = host("");
    shell(
        "ip netns add box
        ip link add dock type veth peer name eth0 netns box
        ip link set dock up; ip address add 203.0.113.129/30 dev dock
        ip -n box -batch - <<<'link set eth0 up
            address add 203.0.113.130/30 dev eth0
            route add default via 203.0.113.129'
        echo 1 >/proc/sys/net/ipv4/ip_forward
        strict='chain c { type filter hook prerouting priority 0; meta l4proto tcp ct state invalid drop; }'
        nft -f - <<<\"table ip t { $strict
            chain d { type nat hook prerouting priority -100; tcp dport 8000 dnat to 203.0.113.130:80; }; }\"
        ip netns exec world nft -f - <<<\"table ip t { $strict
            chain s { type nat hook postrouting priority 100; ip saddr 198.51.100.11 snat to 198.51.100.10 random; }; }\"
        echo 0 >/proc/sys/net/netfilter/nf_conntrack_tcp_loose",
    );
    let behind_nat: IpAddr = "198.51.100.11".parse().unwrap();
    let (multipath, boxed) =
        (agent.path("multipath", CAP), agent.path("boxed", &format!("{CAP} net.listen=tcp/8000")));
    let _servers = [
        multipath.serve("80 --mptcp"),
        boxed.serve("80 --namespace box"),
        boxed.script("exec ip netns exec box sleep 100"),
    ];
    for (port, prefix) in [(8000, "ip netns exec box"), (80, "")] {
        assert_eq!(cookie_setting(), "1", "another namespace's flood changed the host");
        wire.under_attack(port, 1000, || {
            sleep(ms(500));
            assert_eq!(served(&wire, &[STRANGERS[0], behind_nat, TRUSTED[0]], port, 150), 150, "{port}");
            assert_eq!(half_open(prefix).len(), 64, "{port}");
        });
    }
    // The published port is dropped at before NAT.
    pathctl("set boxed net.syn.untrusted.rate=0").succeeded();
    let before = packets_in_the_stack();
    wire.under_attack(8000, 1000, || sleep(ms(200)));
    assert!(packets_in_the_stack() - before < 10);

    agent.end(Signal::KILL);
    pathctl("off").succeeded();
    assert_eq!([cookie_setting(), within("box", cookie_setting)], ["1", "1"]);
    shell(
        "nft flush ruleset; echo 0 >/proc/sys/net/ipv4/ip_forward; echo 1 >/proc/sys/net/netfilter/nf_conntrack_tcp_loose",
    );
}

#[test]
fn slots_come_back_when_their_requests_end_and_at_no_other_time() {
    let (_lab, wire, agent) = host("");
    let web = agent.path("web", &format!("{CAP} net.syn.untrusted.overflow=drop"));
    let (mut server, mut random) = (web.serve("80"), fastrand::Rng::with_seed(1));
    let sizes = || {
        shell(
            "for map in /sys/fs/bpf/pathwarden-gate/{penalties,*-*/{chunks,claims,by_cgroup}}; do bpftool -j map show pinned $map; done",
        )
    };
    let before = sizes();
    let is_open = || (sleep(ms(30)), wire.fetches(STRANGERS[0], 80)).1;
    let mut fill = || {
        let syns: Vec<_> = (0..500).map(|_| Frame::syn(forged(&mut random), 80)).collect();
        syns.iter().for_each(|syn| wire.send(syn));
        assert_eq!((half_open("").len(), is_open()), (64, false));
        syns
    };

    let syns = fill();
    for (flags, sequence) in [(ACK, 1001), (RST, 1 << 31), (RST | ACK, 1 << 30)] {
        syns.iter().for_each(|syn| wire.send(&Frame { flags, sequence, ..syn.clone() }));
    }
    assert_eq!((half_open("").len(), is_open()), (64, false), "after forged ACKs and resets");
    wire.send(&Frame { flags: RST, sequence: 1001, ..syns[17].clone() });
    assert!((0..5).all(|_| is_open()), "after a real reset");

    fill();
    sleep(ms(66_000));
    assert!(half_open("").is_empty() && is_open(), "after the timeout");

    fill();
    drop(server);
    server = web.serve("80");
    wait_until("the old listener's requests have gone", ms(5000), is_open);
    assert!(server.is_running());
    assert_eq!(sizes(), before);
}

#[test]
fn each_class_has_its_own_rates_and_open_connections_go_on() {
    let (_lab, wire, agent) = host("class.partners = \"198.51.100.11\"");
    let web = agent.path("web", "net.syn.untrusted.rate=100/s net.syn.untrusted.burst=20");
    let _server = web.serve("80");
    let open = wire.connect(STRANGERS[0], 80, ms(500)).unwrap();
    sleep(ms(100));
    wire.under_attack(80, 2000, || sleep(ms(900)));
    assert_near("a burst and 0.9 s", &[half_open("").len() as f64], &[110.0], 3.0);
    pathctl("set web net.syn.untrusted.rate=0").succeeded();
    assert!(exchange(&open).is_ok() && !wire.fetches(STRANGERS[0], 80) && wire.fetches(TRUSTED[0], 80));

    pathctl("set web net.input.untrusted.packets=200/s net.input.partners.bytes=100kB/s").succeeded();
    let clients =
        [STRANGERS[1], "198.51.100.11".parse().unwrap(), TRUSTED[0]].map(|client| wire.datagrams(client, 80));
    let echoes = || {
        sleep(ms(200));
        let began = now();
        for step in 1..=1000 {
            clients.iter().for_each(|client| _ = client.send(&[0; 972]).unwrap());
            sleep((began + ms(step)).saturating_sub(now()));
        }
        clients
            .each_ref()
            .map(|client| std::iter::from_fn(|| client.recv(&mut [0; 1000]).ok()).count() as f64)
    };
    assert_near("with their bursts", &echoes(), &[220.0, 115.0, 1000.0], 3.0);
    pathctl("set web net.input.untrusted.count_only=true").succeeded();
    assert_near("when one only counts", &echoes(), &[1000.0, 115.0, 1000.0], 3.0);
    let counted = agent.metrics().sum(r#"net_verdicts_total{verdict="over_packet_rate",dropped="false"}"#);
    assert_near("what it would have dropped", &[counted], &[780.0], 3.0);
}

#[test]
fn a_port_is_dropped_at_early_only_while_it_is_the_paths() {
    let (_lab, wire, agent) = host("");
    let server = agent.path("web", "net.syn.untrusted.rate=0").serve("80");
    let reaching = |frame: &Frame| {
        let before = packets_in_the_stack();
        (0..20).for_each(|_| wire.send(frame));
        packets_in_the_stack() - before
    };
    let syn = Frame::syn((STRANGERS[0], 5000).into(), 80);
    let passing_through = Frame { destination: "203.0.113.77:80".parse().unwrap(), ..syn.clone() };
    assert_eq!([&syn, &syn, &passing_through].map(reaching), [1, 0, 20]);

    drop(server);
    let _stranger = Cgroup::make("other").serve("80");
    assert!(wire.fetches(STRANGERS[0], 80));
    // As for a socket that systemd opened.
    pathctl("set web net.listen=tcp/80").succeeded();
    assert!(!wire.fetches(STRANGERS[0], 80) && wire.fetches(TRUSTED[0], 80));
    pathctl("create rival net.listen=tcp/203.0.113.1:80").failed(1, "path \"web\" has tcp/80");
    pathctl("create rival cgroup=/other net.syn.trusted.rate=9/s").succeeded();
    assert!(wire.fetches(TRUSTED[0], 80));
    assert!(agent.status()["problems"][0].as_str().unwrap().contains("shares tcp/80"));
    pathctl("set web net.listen=").succeeded();
    assert!(wire.fetches(STRANGERS[0], 80));
}
