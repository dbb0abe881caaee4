use super::{host, packets_in_the_stack};
use libbpf_rs::query::{LinkInfo, LinkInfoIter, LinkTypeInfo};
use pathwarden_tests::frames::Frame;
use pathwarden_tests::wire::{GATE_PINS, STRANGERS, TRUSTED, Wire, half_open};
use pathwarden_tests::*;
use rustix::process::Signal;

const SHUT: &str = "net.listen=tcp/80 net.syn.untrusted.rate=0";

/// The kinds of link that are attached to an interface, by the kernel's word.
fn hooks() -> Vec<&'static str> {
    let kind = |link: LinkInfo| match link.info {
        LinkTypeInfo::Xdp(link) if link.ifindex != 0 => Some("xdp"),
        LinkTypeInfo::Tcx(link) if link.ifindex != 0 => Some("tcx"),
        _ => None,
    };
    LinkInfoIter::default().filter_map(kind).collect()
}

fn drops_early(wire: &Wire) -> bool {
    let before = packets_in_the_stack();
    (0..10).for_each(|_| wire.send(&Frame::syn((STRANGERS[0], 5000).into(), 80)));
    packets_in_the_stack() == before
}

#[test]
fn the_front_follows_its_interface_and_evicts_nobody() {
    let (_lab, mut wire, agent) = host("");
    assert!(hooks().is_empty(), "naming an interface attached something");
    let _server = agent.path("web", SHUT).serve("80");
    assert!(hooks() == ["xdp"] && drops_early(&wire));

    drop(wire);
    assert!(pathctl("status").succeeded().contains("near not attached: it does not exist"));
    wire = Wire::lay();
    wait_until("it is back", ms(1000), || drops_early(&wire));
    pathctl("release web").succeeded();
    assert!(hooks().is_empty() && !drops_early(&wire));

    wire.occupy_xdp();
    agent.path("web", SHUT);
    assert!(hooks() == ["tcx"] && drops_early(&wire) && wire.fetches(TRUSTED[0], 80));
    assert!(pathctl("status").succeeded().contains("near at tcx: XDP is taken"));
    agent.end(Signal::TERM);
    assert!(hooks().is_empty() && wire.fetches(STRANGERS[0], 80));
    assert!(shell("bpftool net show dev near").contains("driver id"), "the other program has gone");
}

#[test]
fn a_restart_or_an_upgrade_leaves_no_gap_and_keeps_counters_and_penalties() {
    let (_lab, wire, agent) = host("");
    let _server = agent.path("web", &format!("{SHUT} net.syn.penalised.rate=0")).serve("80");
    pathctl("penalty add 198.51.100.99").succeeded();
    let (before, syn) = (packets_in_the_stack(), Frame::syn((STRANGERS[0], 5000).into(), 80));
    let (agent, sent) = wire.flooding(
        1000,
        || syn.clone(),
        || {
            agent.end(Signal::KILL);
            Agent::start().end(Signal::USR1);
            // To the next agent, pins under another name are those of another build.
            shell(&format!("cd {GATE_PINS}; mv [0-9a-f]*-*/ older"));
            Agent::start()
        },
    );
    assert_eq!((packets_in_the_stack() - before, half_open("").len()), (0, 0));
    assert_eq!(
        (hooks(), shell("bpftool cgroup show /sys/fs/cgroup").matches(" gate").count()),
        (vec!["xdp"], 1)
    );
    assert!(!std::path::Path::new(GATE_PINS).join("older").exists());
    // What the older build counted after the last agent had left is lost.
    let counted = agent.metrics().sum(r#"net_verdicts_total{verdict="over_syn_rate"}"#);
    assert!(counted > 20.0 && counted <= sent.into(), "{counted} of {sent}");
    assert!(pathctl("penalty list").succeeded().contains("198.51.100.99"));
}
