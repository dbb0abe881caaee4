use super::host;
use pathwarden_tests::wire::{STRANGERS, TRUSTED, Wire};
use pathwarden_tests::*;
use std::io::Read;
use std::net::TcpStream;
use std::time::Duration;

/// The megabytes a second that the first stream brings, and the rest between them.
fn rates(streams: &[TcpStream], span: Duration) -> [f64; 2] {
    let mut buffer = vec![0; 1 << 20];
    let mut drain = |span| {
        let (began, mut bytes) = (now(), [0.0; 2]);
        while now() < began + span {
            std::thread::sleep(ms(10));
            for (number, mut stream) in streams.iter().enumerate() {
                bytes[number.min(1)] += stream.read(&mut buffer).unwrap_or(0) as f64;
            }
        }
        bytes.map(|bytes| bytes / 1e6 / (now() - began).as_secs_f64())
    };
    be_realtime(true);
    let rates = (drain(ms(1500)), drain(span)).1;
    be_realtime(false);
    rates
}

fn open(wire: &Wire, client: std::net::IpAddr, port: u16) -> TcpStream {
    let stream = wire.connect(client, port, ms(20_000)).unwrap();
    stream.set_nonblocking(true).unwrap();
    stream
}

#[test]
fn a_reserved_stream_keeps_its_rate_beside_64_greedy_clients() {
    let (_lab, wire, agent) = host("link_rate = \"40Mbit/s\"");
    // The link's real bottleneck, beyond the guest's interface.
    shell(
        "modprobe ifb numifbs=0; ip -n world link add neck up type ifb
        tc -n world -batch - <<<'qdisc add dev neck root tbf rate 40mbit burst 32k latency 50ms
            qdisc add dev far ingress
            filter add dev far ingress matchall action mirred egress redirect dev neck'",
    );
    let (video, files) = (agent.path("video", "cpu.reserve=1ms/10ms"), Cgroup::make("files"));
    let _servers = [video.serve("81 --stream"), files.serve("80 --stream")];
    let mut streams = vec![open(&wire, TRUSTED[0], 81)];
    streams.extend((0..64).map(|_| open(&wire, STRANGERS[0], 80)));
    let unreserved = rates(&streams, ms(1000));
    assert!(unreserved[0] < 0.5 && unreserved[1] > 4.0, "the control: {unreserved:?}");

    pathctl("set video net.egress.reserve=1MB/s net.egress.max=1MB/s").succeeded();
    rates(&streams, ms(3000));
    let _hogs = Cgroup::make("hogs").spin(2);
    let [stream, rest] = rates(&streams, ms(10_000));
    assert_near("the stream", &[stream], &[1.0], 0.01);
    assert!(rest > 3.3, "the rest had {rest} MB/s");
    pathctl("create more net.egress.reserve=4MB/s").failed(1, "the most that fits is 3MB/s");
}

#[test]
fn a_ceiling_holds_under_any_qdisc_and_only_the_default_one_is_replaced() {
    let (_lab, wire, agent) = host("link_rate = \"100Mbit/s\"");
    let root = || shell("tc qdisc show dev near root").split(' ').nth(1).unwrap().to_owned();
    let _server = agent.path("video", "net.egress.max=500kB/s").serve("81 --stream");
    let streams = [open(&wire, TRUSTED[1], 81)];
    assert_eq!(root(), "fq");
    // It arrives in lumps of up to 64 kB.
    assert_near("paced", &rates(&streams, ms(15_000))[..1], &[0.5], 0.01);
    pathctl("off").succeeded();
    assert_eq!(root(), "noqueue");

    shell("tc qdisc add dev near root tbf rate 100mbit burst 64k latency 50ms");
    pathctl("on").succeeded();
    assert_near("policed", &rates(&streams, ms(20_000))[..1], &[0.5], 0.025);
    pathctl("set video net.egress.reserve=100kB/s").failed(1, "a tbf qdisc that somebody chose");
    assert_eq!(root(), "tbf");
}
