use super::host;
use pathwarden_tests::frames::Frame;
use pathwarden_tests::wire::{STRANGERS, TRUSTED, exchange, forged};
use pathwarden_tests::*;
use std::io::Read;
use std::thread::sleep;

#[test]
fn stop_input_turns_clients_away_until_the_path_is_within_its_limit() {
    let (_lab, wire, agent) = host("");
    let _server = agent.path("web", &limit("sockets", "5", "stop-input")).serve("80");
    let echoes = || {
        let client = wire.datagrams(TRUSTED[0], 80);
        (client.send(b"x"), sleep(ms(20)), client.recv(&mut [0]).is_ok()).2
    };
    let open: Vec<_> = (0..4).map(|_| wire.connect(TRUSTED[1], 80, ms(300)).unwrap()).collect();
    agent.await_event("web", "stop-input");
    assert!(!wire.fetches(TRUSTED[0], 80) && !echoes() && exchange(&open[0]).is_err());
    // It can still learn that its clients have left.
    drop(open);
    wait_until("it is served again", ms(2000), || wire.fetches(TRUSTED[0], 80));
    assert!(echoes());
}

#[test]
fn a_client_whose_request_is_killed_is_penalised_for_a_while() {
    let template =
        "[template.cgi]\nlimit.cpu_time = { max = \"20ms\", action = \"kill\" }\nnet.penalty = \"20s\"";
    let (_lab, wire, agent) = host(template);
    pathctl("penalty add 198.51.100.10").failed(1, "no path has a rule");
    let web = agent.path("web", "net.syn.penalised.rate=0");
    let _servers = [web.serve("80"), web.serve("81 -- pathctl run --template cgi -- sha256sum /dev/zero")];
    for client in [TRUSTED, STRANGERS].concat() {
        assert_eq!(wire.connect(client, 81, ms(5000)).unwrap().read(&mut [0]).unwrap_or(0), 0);
    }
    wait_until("all are recorded", ms(2000), || agent.events().len() == 4);
    assert_eq!(
        Vec::from_iter(agent.events().iter().map(|event| event["penalised"] == true)),
        [false, false, true, true]
    );
    let bystander = "198.51.100.11".parse().unwrap();
    let served =
        || [TRUSTED[0], STRANGERS[0], STRANGERS[1], bystander].map(|client| wire.fetches(client, 80));
    assert_eq!(served(), [true, false, false, true]);

    pathctl("penalty add 192.0.2.10").failed(1, "trusted");
    pathctl_as(1000, "penalty list").failed(1, "only root");
    pathctl("penalty add 198.51.100.11 --for 5s").succeeded();
    assert!(pathctl("penalty clear 2001:db8:b::77").succeeded().contains("2001:db8:b::/64"));
    assert_eq!(served(), [true, false, true, false]);
    agent.end(rustix::process::Signal::KILL);
    sleep(ms(20_000));
    assert_eq!(served(), [true; 4]);
}

#[test]
fn a_flood_is_charged_to_its_path_and_not_to_the_request_that_it_interrupts() {
    let (_lab, wire, agent) = host("");
    let _server = agent.path("web", "net.syn.untrusted.rate=1000000/s").serve("80");
    let request = agent.path("request", &limit("cpu_time", "10s", "kill"));
    let run = || {
        let before = request.usage();
        let ended = request.script("for ((i = 0; i < 10000; i++)); do :; done").wait();
        (ended.success(), request.usage() - before)
    };
    let (_, alone) = (run(), run()).1;
    pathctl(&format!("set request limit.cpu_time.max={}us", alone.mul_f64(1.1).as_micros())).succeeded();

    // Queued first and let out by a timer, the flood lands on whatever is running.
    shell("tc -n world qdisc add dev far root tbf rate 8bit burst 10k limit 10m");
    let mut random = fastrand::Rng::with_seed(1);
    (0..10_000).for_each(|_| wire.send(&Frame::syn(forged(&mut random), 80)));
    shell("tc -n world qdisc change dev far root tbf rate 8mbit burst 10k limit 10m");
    wire.send(&Frame::syn(forged(&mut random), 80));
    let (survived, flooded) = run();
    assert!(survived && flooded > alone.mul_f64(1.2), "{survived}: {flooded:?} against {alone:?}");
    let charged = ["web", "request"].map(|path| agent.usage(path, "cpu_receiving_seconds"));
    assert!(charged[0] > 0.8 * (flooded - alone).as_secs_f64() && charged[1] == 0.0, "{charged:?}");
}
