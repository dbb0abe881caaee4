use super::host;
use pathwarden_tests::frames::{Frame, UDP};
use pathwarden_tests::wire::{NETWORK, STRANGERS, TRUSTED, gate_program, half_open, try_frame};
use pathwarden_tests::*;
use std::collections::BTreeSet;

#[test]
fn a_syn_has_the_same_verdict_in_any_shape_at_either_hook() {
    let (lab, wire, agent) = host("");
    let _server = agent.path("web", "net.listen=tcp/80 net.syn.untrusted.rate=0").serve("80");
    let mut admitted = BTreeSet::new();
    for (hook, port) in [("xdp", 5000), ("tcx", 6000)] {
        lab.configure("network.toml", &format!("{NETWORK}hook = \"{hook}\""));
        pathctl("reload").succeeded();
        assert_eq!(agent.status()["network"]["interfaces"][0]["hook"], hook);
        // Nothing answers for these, so what is admitted stays half-open.
        for source in
            ["192.0.2.200", "2001:db8:a::200", "198.51.100.200", "2001:db8:b::200"].iter().enumerate()
        {
            let shapes =
                Frame::syn((source.1.parse::<std::net::IpAddr>().unwrap(), port).into(), 80).shapes();
            shapes.iter().for_each(|shape| wire.send(shape));
            admitted.extend(shapes.iter().map(|shape| shape.source).filter(|_| source.0 < 2));
        }
        assert_eq!(BTreeSet::from_iter(half_open("")), admitted, "{hook}");
    }
    assert_eq!(agent.metrics().sum(r#"net_verdicts_total{verdict="over_syn_rate"}"#), admitted.len() as f64);
}

#[test]
fn no_other_traffic_is_dropped_whatever_its_bytes() {
    const PORT: u16 = 0xbeef;
    let (_lab, wire, agent) = host("");
    let strictest = "net.input.untrusted.packets=0 net.syn.untrusted.rate=0";
    let _server =
        agent.path("web", &format!("net.listen=tcp/{PORT},udp/{PORT} {strictest}")).serve(&PORT.to_string());
    let (front, mut random) = (gate_program("front_xdp"), fastrand::Rng::with_seed(1));
    let drops = |frame: &[u8]| try_frame(&front, frame, 1).0;
    let shapes = |port| {
        let syns = STRANGERS.map(|source| Frame::syn((source, 5000).into(), port));
        syns.into_iter()
            .flat_map(|syn| [Frame { protocol: UDP, ..syn.clone() }.shapes(), syn.shapes()].concat())
    };
    for shape in shapes(PORT) {
        let is_plain =
            shape.fragments < 2 && shape.tags.len() <= 4 && (shape.source.is_ipv4() || shape.extensions <= 8);
        assert!(shape.all().iter().all(|frame| drops(frame) == is_plain), "{shape:?}");
    }

    let others: Vec<_> = shapes(80).flat_map(|shape| shape.all()).filter(|frame| frame.len() < 300).collect();
    for _ in 0..5000 {
        let mut frame = random.choice(&others).unwrap().clone();
        frame.truncate(random.usize(14..frame.len() * 2));
        for _ in 0..random.choice([0, 1, 3, 100]).unwrap() {
            let at = random.usize(12..frame.len());
            frame[at] = random.u8(..);
        }
        assert!(!drops(&frame) || frame.windows(2).any(|pair| pair == PORT.to_be_bytes()), "{frame:02x?}");
    }

    shell("ip neighbour flush all; ip -n world neighbour flush all");
    assert!(TRUSTED.iter().all(|&client| wire.fetches(client, PORT)), "neighbours did not find each other");
}

/// A frame, and its source, protocol and port if it is a whole TCP or UDP packet at its last hop.
type Sample = (Vec<u8>, Option<(String, &'static str, u16)>);

fn read_capture(file: &std::path::Path) -> Vec<Sample> {
    let fields = "frame.protocols ip.src ipv6.src tcp.dstport udp.dstport ip.flags.mf ip.frag_offset ipv6.fraghdr.more ipv6.fraghdr.offset ipv6.routing.segleft";
    let listing = shell(&format!(
        "tshark -nr {} -Tfields -Eoccurrence=f -e {}",
        file.display(),
        fields.replace(' ', " -e ")
    ));
    let capture = std::fs::read(file).unwrap();
    let mut rest = &capture[24..];
    let sample = |line: &str| {
        let length = u32::from_le_bytes(rest[8..12].try_into().unwrap()) as usize;
        let (frame, fields) =
            (&rest.split_off(..16 + length).unwrap()[16..], line.split('\t').collect::<Vec<_>>());
        let is_whole =
            fields[5..].iter().all(|field| ["", "0", "False"].contains(field)) && !fields[0].contains("icmp");
        let port =
            [("tcp", fields[3]), ("udp", fields[4])].into_iter().find(|port| is_whole && !port.1.is_empty());
        (
            frame.to_vec(),
            port.map(|(protocol, port)| (fields[1..3].concat(), protocol, port.parse().unwrap())),
        )
    };
    listing.lines().map(sample).collect()
}

/// `CAPTURES` names a folder of pcap files, which tshark reads. Without it, the frames are our own.
#[test]
fn frames_are_classified_as_another_reader_has_them() {
    let samples: Vec<Sample> = match std::env::var("CAPTURES").ok().filter(|folder| !folder.is_empty()) {
        Some(folder) => {
            let files = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
            files
                .filter(|file| file.extension().is_some_and(|kind| kind == "pcap"))
                .flat_map(|file| read_capture(&file))
                .collect()
        }
        None => {
            let syns = [STRANGERS, TRUSTED]
                .concat()
                .into_iter()
                .zip(80..)
                .map(|(source, port)| Frame::syn((source, 5000).into(), port));
            syns.map(|syn| {
                (syn.all().remove(0), Some((syn.source.ip().to_string(), "tcp", syn.destination.port())))
            })
            .collect()
        }
    };
    let (sources, ports): (BTreeSet<_>, BTreeSet<_>) = samples
        .iter()
        .filter_map(|sample| sample.1.clone())
        .map(|(source, protocol, port)| (source, (protocol, port)))
        .unzip();
    let classes = ["a", "b", "c"];
    let class_of = |source| classes[sources.iter().position(|known| known == source).unwrap() % 3];

    let lab = Lab::start();
    let mut settings = String::new();
    for class in classes {
        settings += &format!(
            "network.class.{class} = {:?}\n",
            Vec::from_iter(sources.iter().filter(|source| class_of(*source) == class))
        );
    }
    for (protocol, port) in &ports {
        settings += &format!("[path.{protocol}{port}]\nnet.listen = \"{protocol}/{port}\"\n");
        settings.extend(classes.map(|class| format!("net.input.{class}.packets = 0\n")));
    }
    lab.configure("captures.toml", &settings);
    let (agent, front) = (Agent::start(), gate_program("front_xdp"));
    samples.iter().for_each(|(frame, reading)| {
        assert_eq!(try_frame(&front, frame, 1).0, reading.is_some(), "{frame:02x?}")
    });

    let metrics = agent.metrics();
    for (&(protocol, port), class) in ports.iter().flat_map(|port| classes.map(|class| (port, class))) {
        let readings = samples.iter().filter_map(|sample| sample.1.as_ref());
        let expected = readings
            .filter(|reading| (class_of(&reading.0), reading.1, reading.2) == (class, protocol, port))
            .count();
        assert_eq!(
            metrics.sum(&format!("net_verdicts_total{{path=\"{protocol}{port}\",class=\"{class}\"}}")),
            expected as f64
        );
    }
}
